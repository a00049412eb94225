"""The variables of a gridded file, read on demand as frames on a rectilinear grid."""

import functools
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ...core.arrays import Array
from ...core.errors import StreamphyError, file_errors
from ...core.grid import Grid
from ...core.units import conversion
from ...inputs import directions
from .axes import Axes, stated_units
from .files import open_gridded
from .horizontal import read_plane
from .missing import masked
from .times import near_present, read_times
from .vertical import read_levels

PARTS = dict(zip(directions.PARTS, (np.sin, np.cos), strict=True))


def find(dataset: xr.Dataset, name: str) -> tuple[str, str] | None:
    """The variable of this name in any letter case, or else the direction that it is a part of."""
    for part in ("", *PARTS):
        matches = [str(key) for key in dataset.data_vars if f"{key}{part}".lower() == name.lower()]
        exact = [key for key in matches if key + part == name]
        if exact or len(matches) == 1:
            return (exact or matches)[0], part
    return None


class Field:
    """One variable, or the sine or cosine of a direction: NAME_sin or NAME_cos.

    `step_s` is the usual step of a time axis that has no units. `source` is named in errors.
    """

    def __init__(
        self, dataset: xr.Dataset, name: str, source: Path, step_s: float | None = None
    ) -> None:
        found = find(dataset, name)
        if found is None:
            known = ", ".join(map(str, dataset.data_vars))
            raise StreamphyError(f"{source} has no variable '{name}'; give --value one of: {known}")
        key, self._part = found
        self._dataset = dataset
        self._variable = dataset[key]
        self._source = source
        self.name = key + self._part
        self.units = "" if self._part else stated_units(self._variable)
        with file_errors(source, "gridded data"):
            axes = Axes.of(dataset, key)
            times = read_times(axes.time, step_s)
            self._plane = read_plane(dataset, self._variable, axes)
            self._levels = read_levels(dataset, axes) if "z" in axes.dims else None
        self._dims = axes.dims
        order = np.unique(times.elapsed_s, return_index=True)[1]
        self._frames = order[np.isfinite(times.elapsed_s[order])]
        self.times_s: Array = times.stamps_s[self._frames]
        self.elapsed_s: Array = times.elapsed_s[self._frames]
        self.runs: int = self._variable.sizes.get(axes.dims.get("run"), 1)
        heights = (self._levels.heights_m,) if self._levels else ()
        self.grid = Grid((*self._plane.grid.axes, *heights), self._plane.grid.geographic)
        self.projection = self._plane.projection

    @property
    def earth_points(self) -> Array | None:
        """Every node's longitude, latitude and perhaps height, if the grid lies on the Earth."""
        if self.projection:
            return self.projection.to_earth(self.grid.points)
        return self.grid.points if self.grid.geographic else None

    def read(self, run: int, times: slice) -> Array:
        """Frames (T, [z,] y, x), with NaN for what is missing."""
        with file_errors(self._source, "gridded data"):
            frames = self._stored(run, times)
            if self._part:
                frames = PARTS[self._part](frames * self._radians)
            if self._levels:
                frames = self._levels.regrid(frames)
            return self._plane.regrid(frames)

    def _stored(self, run: int, times: slice) -> Array:
        """Frames on the file's own cells."""
        dims = self._dims
        index: dict[Hashable, Any] = dict.fromkeys(set(self._variable.dims) - set(dims.values()), 0)
        index |= {dims["time"]: self._frames[times], dims.get("run", "run"): run}
        block = self._variable.reset_coords(drop=True).isel(index, missing_dims="ignore")
        order = [dims[axis] for axis in ("version", "time", "z", "y", "x") if axis in dims]
        frames = masked(block, self._dataset).transpose(*order).values
        if "version" in dims:
            return functools.reduce(lambda a, b: np.where(np.isnan(a), b, a), frames)
        return frames

    @functools.cached_property
    def _radians(self) -> float:
        """The unit of a direction. One that states none is judged by frames from all its times."""
        units = stated_units(self._variable)
        if not units:
            sample = self._stored(0, slice(None, None, 1 + len(self._frames) // 8))
            units = directions.usual_units(self.name, sample.ravel())
        return conversion(units, "rad")[0]


class Fields:
    """The variables of a gridded file that `units` names, read on demand in those units."""

    def __init__(
        self,
        path: str | Path,
        units: dict[str, str],
        axes: Sequence[str] | None = None,
        step_s: float | None = None,
    ) -> None:
        dataset = open_gridded(Path(path), next(iter(units)), axes, step_s)
        self.fields = [Field(dataset, name, Path(path), step_s) for name in units]
        first = self.fields[0]
        self.grid = shared_grid(self.fields)
        self.times = near_present(first.times_s)
        self.runs = first.runs
        self.earth_points = first.earth_points
        self._conversions = [
            conversion(field.units, wanted)
            for field, wanted in zip(self.fields, units.values(), strict=True)
        ]

    def read(self, run: int, times: slice) -> Array:
        """Frames (T, [z,] y, x, C)."""
        factor, offset = np.transpose(self._conversions)
        return np.stack([field.read(run, times) for field in self.fields], -1) * factor + offset


def shared_grid(fields: Sequence[Field]) -> Grid:
    first = fields[0]
    for field in fields[1:]:
        same = field.grid.shape == first.grid.shape and field.projection == first.projection
        if not (same and all(map(np.allclose, field.grid.axes, first.grid.axes))):
            raise StreamphyError(
                "the files or variables lie on different grids; regrid them to one"
            )
    return first.grid
