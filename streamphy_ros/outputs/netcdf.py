"""Maps as CF NetCDF, placed on the Earth where they were measured."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import xarray as xr

from .. import __version__
from ..core.arrays import Array
from ..core.config import Variable
from ..core.files import writing
from ..core.grid import Grid
from ..core.names import Names
from ..core.times import CALENDAR_FROM_S
from ..inputs import directions
from ..inputs.frames import MapFrame
from ..inputs.projected_frame import ProjectedFrame

Layers = dict[str, tuple[str, Array]]  # by suffix: a description, and ([T,] *source.shape, C)


def safe_name(name: str) -> str:
    """NetCDF takes no slash or control character in a name, and few as its first."""
    name = re.sub(r"[/\x00-\x1f\x7f]", "_", unicodedata.normalize("NFC", name).strip())
    return name if re.match(r"\w", name) else f"_{name}"


class Layout:
    """The output's grid: the estimator's own, or one of latitude and longitude laid over it."""

    def __init__(self, grid: Grid, map_frame: MapFrame, has_model: bool) -> None:
        self.source = grid
        self.map_frame = map_frame
        self.grid = grid
        self.regrid = map_frame.on_earth and not has_model
        if self.regrid:
            earth = self._earth(grid)
            # Keep longitudes continuous across the antimeridian.
            earth[:, 0] = (earth[:, 0] - earth[0, 0] + 180) % 360 - 180 + earth[0, 0]
            if earth[:, 0].min() < -180:
                earth[:, 0] += 360
            bounds = np.column_stack([earth.min(0), earth.max(0)])
            plane = Grid.regular(bounds[:2], grid.shape[-2:])
            heights = [np.interp(z, z[[0, -1]], bounds[2]) for z in grid.axes[2:]]
            self.grid = Grid((*plane.axes, *heights), geographic=True)
            positions = np.pad(self.grid.points, [(0, 0), (0, 3 - len(grid.axes))])
            points = map_frame.to_domain(map_frame.from_earth(positions))[:, : len(grid.axes)]
            self.cells, self.weights = grid.corners(points)
            self.weights[~grid.contains(points)] = np.nan

    def _earth(self, grid: Grid) -> Array:
        return self.map_frame.to_earth(self.map_frame.to_map(grid.points))

    def __call__(self, frames: Array) -> Array:
        """Frames (T, *source.shape) on the output's grid."""
        if not self.regrid:
            return frames
        regridded = [(frame.take(self.cells) * self.weights).sum(1) for frame in frames]
        return np.array(regridded, "f4").reshape(frames.shape)

    def dataset(self, times_s: Array, variables: Sequence[Variable], layers: Layers) -> xr.Dataset:
        """Every layer of every variable, named NAME and a suffix. A direction also gets its angle."""
        given = [variable.name for variable in variables]
        data, dims = self._coordinates(times_s, "level" if "z" in given else "z")
        reserved = {*map(str, data.coords), "crs"}

        def legal(name: str) -> str:
            return safe_name(name) + "_value" if safe_name(name) in reserved else safe_name(name)

        angles = directions.pairs(given)
        names = Names(legal, reserved)
        names.include([*given, *angles])
        keys: dict[tuple[str, str], str] = {}

        def add(variable: Variable, suffix: str, axes: Sequence[Any], values: Array) -> None:
            stem = names[variable.name]
            key = names.unused(stem + suffix) if suffix else stem
            keys[variable.name, suffix] = key
            data[key] = (axes, values, {"long_name": variable.name + layers[suffix][0]})
            if variable.units:
                data[key].attrs["units"] = variable.units
            if self.map_frame.on_earth and values.ndim > 1:
                data[key].attrs["grid_mapping"] = "crs"
            if suffix.endswith("_std"):
                mean_key = keys[variable.name, suffix.removesuffix("_std")]
                data[mean_key].attrs["ancillary_variables"] = key

        for suffix, (_, values) in layers.items():
            for index, variable in enumerate(variables):
                add(variable, suffix, *self._laid_out(values[..., index].astype("f4"), dims))
        with_std = [suffix for suffix in layers if f"{suffix}_std" in layers]
        for name, pair in angles.items():
            for suffix in with_std:
                both = (suffix, f"{suffix}_std")
                parts = [data[keys[given[index], part]] for part in both for index in pair]
                angle = directions.angle(*(part.values for part in parts))
                for part, values in zip(both, angle, strict=True):
                    add(Variable(name=name, units="degree"), part, parts[0].dims, values)
        return data

    def _laid_out(self, values: Array, dims: tuple[str, ...]) -> tuple[tuple[str, ...], Array]:
        """The dimensions and the output of a series, of frames, or of one map."""
        if values.ndim == 1:
            return ("time",), values
        if values.ndim > len(dims):
            return ("time", *dims), self(values)
        return dims, self(values[None])[0]

    def _coordinates(self, times_s: Array, vertical: str) -> tuple[xr.Dataset, tuple[str, ...]]:
        """A data set with no maps yet, and the dimensions of a map."""
        flat = ("lon", "lat") if self.grid.geographic else ("x", "y")
        dims = (*flat, vertical)[: len(self.grid.axes)]
        data = xr.Dataset(attrs={"Conventions": "CF-1.8", "source": f"streamphy_ros {__version__}"})
        described: dict[str, dict[str, Any]] = {
            "lon": {"standard_name": "longitude", "units": "degrees_east", "axis": "X"},
            "lat": {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"},
            "x": {"standard_name": "projection_x_coordinate", "units": "m", "axis": "X"},
            "y": {"standard_name": "projection_y_coordinate", "units": "m", "axis": "Y"},
            vertical: {"long_name": "height", "units": "m", "axis": "Z", "positive": "up"},
        }
        for dim, axis in zip(dims, self.grid.axes, strict=True):
            data.coords[dim] = (dim, axis, described[dim])
        # CF's time axis needs a date. Without one, this is a plain coordinate.
        clock = {"long_name": "elapsed time on the log's own clock", "units": "s"}
        if np.abs(times_s).max() > CALENDAR_FROM_S:
            since = "seconds since 1970-01-01 00:00:00"
            clock = {"standard_name": "time", "units": since, "axis": "T"}
        data.coords["time"] = ("time", times_s, clock)
        if self.map_frame.on_earth:
            data["crs"] = ((), 0, self._crs().to_cf())
        if self.map_frame.on_earth and not self.grid.geographic:
            plane = Grid(self.grid.axes[:2])
            for name, values in zip(("lon", "lat"), self._earth(plane).T, strict=True):
                units = {"units": described[name]["units"]}
                data.coords[name] = (("y", "x"), values.reshape(plane.shape), units)
        return data, dims[::-1]

    def _crs(self) -> pyproj.CRS:
        if isinstance(self.map_frame, ProjectedFrame):
            return self.map_frame.domain.crs
        if self.grid.geographic or self.map_frame.origin is None:
            return pyproj.CRS.from_epsg(4326)
        # A placed model's own axes are an oblique projection about its zero, rotated and scaled.
        lon, lat = self.map_frame.to_earth(self.map_frame.to_map(np.zeros((1, 2))))[0]
        placement = self.map_frame.placement
        return pyproj.CRS(
            proj="omerc",
            lat_0=lat,
            lonc=lon,
            alpha=1e-6,
            gamma=placement.rotation_deg + 1e-6,
            k_0=1 / placement.scale,
            ellps="WGS84",
        )


def write(data: xr.Dataset, path: Path) -> None:
    encoding = {name: {"_FillValue": None} for name in data.coords}
    with writing(path):
        data.to_netcdf(path, engine="netcdf4", encoding=encoding)
