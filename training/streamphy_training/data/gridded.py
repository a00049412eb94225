"""Read gridded files into a `Dataset`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from streamphy_ros.core.arrays import Array
from streamphy_ros.core.errors import StreamphyError
from streamphy_ros.core.grid import Grid
from streamphy_ros.datasets.gridded.axes import holds_a_grid
from streamphy_ros.datasets.gridded.fields import Field, find, shared_grid
from streamphy_ros.datasets.gridded.files import NUMPY_SUFFIXES, open_gridded, open_netcdf
from streamphy_ros.datasets.gridded.times import near_present
from streamphy_ros.inputs import directions
from streamphy_ros.model.manifest import ModelVariable

from ..recipe import Recipe
from .dataset import Dataset, chunks, describe, normalise, scratch_array

Series = list[Field]  # the variables of one stretch of time
LONGEST_BRIDGED_GAP = 4  # steps
STEP_TOLERANCE = 0.15  # relative; a gap this near the time step counts as one step


def is_gridded(path: Path, recipe: Recipe) -> bool:
    """Logs are not, nor is NetCDF of stations, tracks or a mesh."""
    if path.suffix in NUMPY_SUFFIXES:
        return True
    try:
        data = open_netcdf(path, decode_times=False)
    except StreamphyError:  # the reader of logs takes it, or says what is wrong with it
        return False
    with data:
        return bool(recipe.axes) or holds_a_grid(data)


def load(
    paths: Sequence[Path],
    names: Sequence[str],
    recipe: Recipe,
    like: list[ModelVariable] | None = None,
) -> Dataset:
    """Files may divide the data by time, by run or by variable. `like` fixes the scaling."""
    files = {path: open_gridded(path, names[0], recipe.axes, recipe.step_s) for path in paths}
    if like:
        columns = [_column(files, variable.name, recipe) for variable in like]
    else:
        columns = [column for name in names for column in _channels(files, name, recipe)]
    pieces = _pieces(columns, names)
    grid = shared_grid([field for piece in pieces for field in piece])
    step_s = _step_s(pieces, recipe)
    frames, valid_mask = _read(pieces, grid)
    if not valid_mask.any():
        raise StreamphyError(
            f"every value of {', '.join(names)} is missing or outside its valid range; check the file"
        )
    runs_of = [piece[0] for piece in pieces for _ in range(piece[0].runs)]
    positions, runs = _even_steps(np.concatenate([run.elapsed_s for run in runs_of]), step_s)
    frames = _frames_at(positions, frames, valid_mask)
    times_s = near_present(np.concatenate([run.times_s for run in runs_of]))
    times_s = np.interp(positions, np.arange(len(times_s)), times_s)
    variables = like or [
        describe(frames[..., channel], field.name, field.units, recipe.nonnegative)
        for channel, field in enumerate(pieces[0])
    ]
    normalise(frames, variables)
    projection = pieces[0][0].projection
    return Dataset(
        grid, valid_mask, variables, step_s, frames, times_s, runs, projection=projection
    )


def _channels(files: dict[Path, xr.Dataset], name: str, recipe: Recipe) -> list[list[Field]]:
    """A variable's column, or a direction's two."""
    column = _column(files, name, recipe)
    if directions.is_direction(column[0].name, column[0].units):
        return [_column(files, column[0].name + part, recipe) for part in directions.PARTS]
    return [column]


def _column(files: dict[Path, xr.Dataset], name: str, recipe: Recipe) -> list[Field]:
    """One variable from each file that holds it, in order of time."""
    holders = [path for path in files if find(files[path], name)] or files
    fields = [Field(files[path], name, path, recipe.step_s) for path in holders]
    return sorted(fields, key=lambda field: field.elapsed_s[0])


def _pieces(columns: list[list[Field]], names: Sequence[str]) -> list[Series]:
    if len({tuple((f.runs, *f.elapsed_s) for f in column) for column in columns}) > 1:
        raise StreamphyError(f"{', '.join(names)} cover different times; crop them to the same")
    if any(len({field.units for field in column}) > 1 for column in columns):
        raise StreamphyError("the files give one variable in different units; convert them to one")
    return [list(piece) for piece in zip(*columns, strict=True)]


def _step_s(pieces: list[Series], recipe: Recipe) -> float:
    """The recipe's time step, or else the usual gap between frames."""
    gaps_s = np.concatenate([np.diff(piece[0].elapsed_s) for piece in pieces])
    if not len(gaps_s):  # a file for each frame
        gaps_s = np.diff(np.unique([piece[0].elapsed_s for piece in pieces]))
    if not len(gaps_s):
        raise StreamphyError("the data holds a single time; training needs a series")
    median_s = np.sort(gaps_s)[len(gaps_s) // 2]
    return recipe.step_s or float(gaps_s[np.abs(gaps_s / median_s - 1) < STEP_TOLERANCE].mean())


def _read(pieces: list[Series], grid: Grid) -> tuple[Array, Array]:
    """Frames (F, *grid, C), and the mask of nodes where every variable has a value."""
    channels = len(pieces[0])
    # Each block is (variables, run, frames), small enough to read at once.
    blocks = [
        (piece, run, part)
        for piece in pieces
        for run in range(piece[0].runs)
        for part in chunks(len(piece[0].times_s), len(grid.points) * channels)
    ]
    count = sum(part.stop - part.start for _, _, part in blocks)
    frames = scratch_array((count, *grid.shape, channels))
    row = 0
    seen: Array = np.zeros(frames.shape[1:], bool)
    for piece, run, part in blocks:
        block = np.stack([field.read(run, part) for field in piece], -1)
        frames[row : row + len(block)] = block
        seen |= np.isfinite(block).any(0)
        row += len(block)
    return frames, np.all(seen, axis=-1)


def _even_steps(times_s: Array, step_s: float) -> tuple[Array, list[range]]:
    """The fractional frame number at each step, and the runs between long gaps and restarts."""
    gaps = np.diff(times_s) / step_s
    cuts = np.flatnonzero((gaps <= 0) | (gaps > LONGEST_BRIDGED_GAP)) + 1
    positions = []
    for rows in np.split(np.arange(len(times_s)), cuts):
        if np.any(np.abs(gaps[rows[:-1]] - 1) > STEP_TOLERANCE):
            lattice_s = np.arange(times_s[rows[0]], times_s[rows[-1]] + step_s / 2, step_s)
            rows = np.interp(lattice_s, times_s[rows], rows).round(9)
        positions.append(rows)
    ends = np.cumsum([len(rows) for rows in positions])
    runs = [range(end - len(rows), end) for end, rows in zip(ends, positions, strict=True)]
    return np.concatenate(positions), runs


def _frames_at(positions: Array, frames: Array, valid_mask: Array) -> Array:
    """The valid cells (F, W, C), interpolated to fractional frame numbers."""
    even = scratch_array((len(positions), int(valid_mask.sum()), frames.shape[-1]))
    for part in chunks(len(positions), frames[0].size):
        below = positions[part].astype(int)
        weight = positions[part] % 1
        even[part] = frames[below][:, valid_mask]
        for row in np.flatnonzero(weight):
            frame = even[part][row]
            frame += weight[row] * (frames[below[row] + 1][valid_mask] - frame)
    return even
