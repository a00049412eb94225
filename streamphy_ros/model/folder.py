"""A trained model, and its folder: a manifest, arrays and ONNX graphs, never a pickle."""

import dataclasses
import functools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..arrays import Array
from ..errors import StreamphyError, reading
from ..files import share
from ..grid import Grid
from .manifest import FORMAT, Manifest, upgrade

MANIFEST = "manifest.yaml"
ARRAYS = "arrays.npz"
WEIGHTS = "weights.npz"
GRAPHS = ("encode", "update", "decode", "tempo_encode", "tempo_flow", "tempo_decode")
# Stamps before 1973 are taken for an uptime or a simulation's clock, not a date.
CALENDAR_FROM_S = 1e8


@dataclasses.dataclass(frozen=True, eq=False)
class Filter:
    """A linear-Gaussian model of W wet cells and C variables, with R whitened coefficients."""

    mean: Array  # (W, C)
    basis: Array  # (W, C, R); the last modes are a cosine and a sine for each cycle
    residual: Array  # (W, C) variance that the basis leaves out
    dynamics: Array  # (R, R)
    process: Array  # (R, R)
    # The noise levels that suit the filter once the networks correct it.
    network_process: Array  # (R, R)
    network_noise_gain: Array  # ()

    def start(self, cycles_s: list[float], times: Array) -> tuple[Array, Array]:
        """The prior mean (..., R) and covariance. A cycle's phase is known only from a date."""
        rank, count = len(self.dynamics), 2 * len(cycles_s)
        mean, variance = np.zeros((*np.shape(times), rank)), np.ones(rank)
        if count and np.all(times > CALENDAR_FROM_S):
            mean[..., -count:], variance[-count:] = harmonics(cycles_s, times), 0.2
        return mean, np.diag(variance)


def harmonics(cycles_s: list[float], times: Array) -> Array:
    """Cosine and sine of each cycle (..., 2 * cycles), with unit variance."""
    phase = 2 * np.pi * np.asarray(times)[..., None] / np.array(cycles_s)
    pairs = np.stack([np.cos(phase), np.sin(phase)], -1)
    return np.sqrt(2) * pairs.reshape(*np.shape(times), 2 * len(cycles_s))


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    manifest: Manifest
    grid: Grid
    wet: Array  # bool, shaped like the grid; False on land
    filter: Filter
    folder: Path

    @classmethod
    def load(cls, name: str | Path) -> "Model":
        """Open a folder, or a shipped model by name."""
        folder = locate(name)
        with reading(inside(folder, MANIFEST), "YAML"):
            data = yaml.safe_load((folder / MANIFEST).read_bytes())
            if data["format"] > FORMAT:
                raise StreamphyError(
                    f"{folder} has model format {data['format']}, and this version reads up to "
                    f"{FORMAT}; upgrade streamphy_ros"
                )
            upgrade(data)
        manifest = Manifest.parse(data, folder / MANIFEST)
        with reading(inside(folder, ARRAYS), "NumPy data"), np.load(folder / ARRAYS) as arrays:
            wet = arrays["wet"].astype(bool)
            grid = Grid(tuple(arrays[axis] for axis in "xyz"[: wet.ndim]), manifest.geographic)
            parts = {f.name: arrays[f.name].astype(float) for f in dataclasses.fields(Filter)}
            shape = (wet.sum(), len(manifest.variables), len(parts["dynamics"]))
            if parts["basis"].shape != shape or wet.shape != grid.shape:
                raise ValueError("its shapes disagree with the manifest")
            if not all(np.isfinite(part).all() for part in parts.values()):
                raise ValueError("it holds NaN")
        return cls(manifest, grid, wet, Filter(**parts), folder)

    def save(self) -> None:
        parts = {**vars(self.filter), "basis": self.filter.basis.astype("f2")}
        axes: dict[str, Any] = dict(zip("xyz", self.grid.axes, strict=False))
        np.savez_compressed(self.folder / ARRAYS, wet=self.wet, **axes, **parts)
        (self.folder / MANIFEST).write_text(self.manifest.to_yaml(), encoding="utf-8")

    @functools.cached_property
    def units(self) -> tuple[Array, Array, Array]:
        """Offset, scale and least allowed value (C,) of the variables."""
        rows = [
            (v.offset, v.scale, 0 if v.nonnegative else -np.inf) for v in self.manifest.variables
        ]
        offset, scale, floor = np.array(rows).T
        return offset, scale, floor

    def physical(self, mean: Array, std: Array) -> tuple[Array, Array]:
        """Turn a normalised mean and error bar (..., C) into the variables' units."""
        offset, scale, floor = self.units
        return np.maximum(offset + scale * mean, floor), scale * std

    def spread(self, values: Array) -> Array:
        """Lay wet cells (W, ...) out on the grid, with NaN on land."""
        field = np.full((*self.wet.shape, *values.shape[1:]), np.nan, values.dtype)
        field[self.wet] = values
        return field


def locate(name: str | Path) -> Path:
    shipped = {path.parent.name: path.parent for path in share().glob(f"models/*/{MANIFEST}")}
    folder = Path(name).expanduser()
    if (folder / MANIFEST).is_file():
        return folder
    if isinstance(name, str) and name in shipped:
        return shipped[name]
    raise StreamphyError(
        f"no model at '{name}'; give a folder made by `streamphy train`, "
        f"or a shipped name: {', '.join(sorted(shipped))}"
    )


def inside(folder: Path, name: str) -> Path:
    """A model's file, which may not be a link to somewhere else."""
    if (folder / name).resolve().parent != (folder / MANIFEST).resolve().parent:
        raise StreamphyError(f"{folder / name} links outside the model; copy the file in")
    return folder / name


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """Give a scratch folder that becomes the model `out` only if the block succeeds.

    Files that the user keeps in an older model's folder are carried over.
    """
    out = out.resolve()
    if out.exists() and not (out / ARRAYS).is_file() and (out.is_file() or any(out.iterdir())):
        raise StreamphyError(f"{out} exists and is not a model; choose another --out")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        new, old = Path(scratch) / "new", Path(scratch) / "old"
        new.mkdir()
        yield new
        ours = {MANIFEST, ARRAYS, WEIGHTS, *(f"{graph}.onnx" for graph in GRAPHS)}
        try:
            if out.exists():
                os.rename(out, old)
        finally:  # also on Ctrl-C, so that one whole model remains
            os.rename(new, out)
            for file in old.iterdir() if old.exists() else ():
                if file.name not in ours and file.suffix != ".engine":
                    file.rename(out / file.name)
