"""A trained model: its manifest, its grid and its linear state-space model."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyproj
import yaml

from ..core.arrays import Array
from ..core.errors import StreamphyError, file_errors
from ..core.files import writing
from ..core.grid import Grid
from ..core.times import CALENDAR_FROM_S
from .folder import ARRAYS, GRAPHS, MANIFEST, WEIGHTS, inside, locate, verify
from .manifest import FORMAT, Manifest, upgrade
from .projection import Projection

DATED_CYCLE_VARIANCE = 0.2  # the prior's, once a date gives a cycle's phase


@dataclasses.dataclass(frozen=True, eq=False)
class StateSpaceModel:
    """A linear-Gaussian model of W valid cells and C variables, with R whitened coefficients."""

    mean: Array  # (W, C)
    basis: Array  # (W, C, R); the last modes are a cosine and a sine for each cycle
    residual: Array  # (W, C) variance that the basis leaves out
    dynamics: Array  # (R, R)
    process: Array  # (R, R)
    # The noise levels that suit the filter once the networks correct it.
    network_process: Array  # (R, R)
    network_noise_gain: Array  # ()

    def prior(self, cycles_s: list[float], times_s: Array | float) -> tuple[Array, Array]:
        """The prior mean (..., R) and covariance. A cycle's phase is known only from a date."""
        rank = len(self.dynamics)
        count = 2 * len(cycles_s)
        mean = np.zeros((*np.shape(times_s), rank))
        variance = np.ones(rank)
        if count and np.all(times_s > CALENDAR_FROM_S):
            mean[..., -count:] = harmonics(cycles_s, times_s)
            variance[-count:] = DATED_CYCLE_VARIANCE
        return mean, np.diag(variance)


def harmonics(cycles_s: list[float], times_s: Array | float) -> Array:
    """Cosine and sine of each cycle (..., 2 * cycles), with unit variance."""
    phase = 2 * np.pi * np.asarray(times_s)[..., None] / np.array(cycles_s)
    pairs = np.stack([np.cos(phase), np.sin(phase)], -1)
    return np.sqrt(2) * pairs.reshape(*np.shape(times_s), 2 * len(cycles_s))


class Normalisation(NamedTuple):
    """A model works on (value - offset) / scale. Each array is (C,), in the variables' units."""

    offset: Array
    scale: Array
    floor: Array  # the least allowed value


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A trained model, as its folder holds it. A runtime runs its graphs."""

    manifest: Manifest
    grid: Grid
    valid_mask: Array  # bool, shaped like the grid; False on land
    state_space: StateSpaceModel
    folder: Path

    @classmethod
    def load(cls, name: str | Path, *, check_graphs: bool = True) -> "Model":
        """Open a folder, or a shipped model by name, unless its checksums show damage."""
        folder = locate(name)
        manifest = _read_manifest(folder)
        graphs = graph_names(manifest) if check_graphs else []
        verify(folder, [MANIFEST, ARRAYS, WEIGHTS], "copy the model again, or train a new one")
        verify(folder, [f"{graph}.onnx" for graph in graphs], f"run `streamphy export {name}`")
        grid, valid_mask, state_space = _read_arrays(folder, manifest)
        return cls(manifest, grid, valid_mask, state_space, folder)

    def save(self) -> None:
        """Complete a folder that holds the graphs and weights."""
        parts = {**vars(self.state_space), "basis": self.state_space.basis.astype("f2")}
        axes: dict[str, Any] = dict(zip("xyz", self.grid.axes, strict=False))
        with writing(self.folder):
            np.savez_compressed(self.folder / ARRAYS, wet=self.valid_mask, **axes, **parts)
            (self.folder / MANIFEST).write_text(self.manifest.to_yaml(), encoding="utf-8")

    @property
    def graphs(self) -> list[str]:
        return graph_names(self.manifest)

    @functools.cached_property
    def projection(self) -> Projection | None:
        return Projection(pyproj.CRS(self.manifest.crs)) if self.manifest.crs else None

    def from_earth(self, points: Array) -> Array:
        """Longitudes, latitudes and perhaps heights (N, D), on a projected or geographic grid."""
        return self.projection.from_earth(points) if self.projection else self.grid.wrap(points)

    @functools.cached_property
    def normalisation(self) -> Normalisation:
        rows = [
            (v.offset, v.scale, 0 if v.nonnegative else -np.inf) for v in self.manifest.variables
        ]
        return Normalisation(*np.array(rows).T)

    def physical(self, mean: Array, std: Array) -> tuple[Array, Array]:
        """Turn a normalised mean and std (..., C) into the variables' units."""
        offset, scale, floor = self.normalisation
        return np.maximum(offset + scale * mean, floor), scale * std

    def to_grid(self, values: Array) -> Array:
        """Lay valid cells (W, ...) out on the grid, with NaN on land."""
        field = np.full((*self.valid_mask.shape, *values.shape[1:]), np.nan, values.dtype)
        field[self.valid_mask] = values
        return field


def graph_names(manifest: Manifest) -> list[str]:
    return [graph for graph in GRAPHS if manifest.tempo or not graph.startswith("tempo")]


def _read_manifest(folder: Path) -> Manifest:
    with file_errors(inside(folder, MANIFEST), "YAML"):
        data = yaml.safe_load((folder / MANIFEST).read_bytes())
        if data["format"] > FORMAT:
            raise StreamphyError(
                f"{folder} has model format {data['format']}, and this version reads up to "
                f"{FORMAT}; upgrade streamphy_ros"
            )
        upgrade(data)
    return Manifest.parse(data, folder / MANIFEST)


def _read_arrays(folder: Path, manifest: Manifest) -> tuple[Grid, Array, StateSpaceModel]:
    """The grid, its valid mask and the state-space model."""
    with file_errors(inside(folder, ARRAYS), "NumPy data"), np.load(folder / ARRAYS) as arrays:
        valid_mask = arrays["wet"].astype(bool)
        axes = tuple(arrays[axis] for axis in "xyz"[: valid_mask.ndim])
        grid = Grid(axes, manifest.geographic)
        names = [field.name for field in dataclasses.fields(StateSpaceModel)]
        parts = {name: arrays[name].astype(float) for name in names}
        shape = (valid_mask.sum(), len(manifest.variables), len(parts["dynamics"]))
        if parts["basis"].shape != shape or valid_mask.shape != grid.shape:
            raise ValueError("its shapes disagree with the manifest")
        if not all(np.isfinite(part).all() for part in parts.values()):
            raise ValueError("it holds NaN")
    return grid, valid_mask, StateSpaceModel(**parts)
