"""Past logs, station networks and irregular meshes, as frames on a grid of their own."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from streamphy_ros import Estimator
from streamphy_ros.core.arrays import Array
from streamphy_ros.core.config import Config
from streamphy_ros.core.errors import StreamphyError
from streamphy_ros.core.grid import Grid
from streamphy_ros.core.readings import CHANNEL, POSITION, TIME_US, VALUE, X
from streamphy_ros.datasets.recording import open_log, read
from streamphy_ros.estimation.output_grid import OutputGrid
from streamphy_ros.inputs.georeference import Georeferencer
from streamphy_ros.model.model import Model

from ..budget import Budget
from ..recipe import Recipe
from .dataset import Dataset, describe, normalise

FRAMES_PER_LOG = 100  # sets the time step of a moving sensor's log
MAX_MOVING_SENSORS = 5  # with more readings to a stamp, each stamp is a frame
MESH_READINGS = 350  # with more to a stamp, a frame is binned instead of estimated
RUN_GAP = 20  # steps of silence that end a run
MAX_FRAMES = 20_000
GRID_MARGIN = 0.03  # of each side
MIN_ASPECT = 0.2  # for the margin, a horizontal side counts as this share of the longer one
MIN_HEIGHT_M = 1  # likewise, for the vertical side


@dataclass
class _Frames:
    """Frames (M, C) on every node of a grid, as they are made."""

    total_variance: Array  # of their errors, summed over the frames
    means: list[Array] = field(default_factory=list)
    times_s: list[float] = field(default_factory=list)
    runs: list[range] = field(default_factory=list)


def load(
    paths: Sequence[Path],
    names: Sequence[str],
    recipe: Recipe,
    budget: Budget,
    base: Model | None,
) -> Dataset:
    """Read logs and grid them. `base` fixes the scaling and the grid."""
    logs, georeferencer = _read_logs(paths, names, recipe)
    if base:
        grid = base.grid
        if georeferencer.map_frame.on_earth:
            for rows in logs:
                rows[:, POSITION] = base.from_earth(rows[:, POSITION])
    else:
        positions = np.concatenate(logs)[:, X : X + georeferencer.dims]
        grid = _grid_around(positions, georeferencer.map_frame.on_earth)
    channels = len(georeferencer.variables)  # a direction takes two

    longest = max(logs, key=len)
    stamps_us = np.unique(longest[:, TIME_US])
    readings_per_stamp = len(longest) / len(stamps_us) / channels
    step_us = _step_us(stamps_us, readings_per_stamp, recipe)
    is_mesh = readings_per_stamp > MESH_READINGS
    gridder = _Gridder(grid, channels, step_us, is_mesh, bool(recipe.nonnegative))
    frames = gridder.frames(_split_at_gaps(logs, step_us), budget)

    values = np.array(frames.means)
    valid = np.isfinite(values).any(0).all(1)
    values = values[:, valid]
    like = base.manifest.variables if base else None
    variables = like or [
        describe(values[..., channel], v.name, v.units, recipe.nonnegative)
        for channel, v in enumerate(georeferencer.variables)
    ]
    normalise(values, variables)
    scale = np.array([v.scale for v in variables])
    return Dataset(
        grid=grid,
        valid_mask=valid.reshape(grid.shape),
        variables=variables,
        step_s=step_us / 1e6,
        frames=values,
        times=np.array(frames.times_s),
        runs=frames.runs,
        imputation_variance=frames.total_variance[valid] / len(values) / scale**2,
        projection=base.projection if base else None,
    )


def _read_logs(
    paths: Sequence[Path], names: Sequence[str], recipe: Recipe
) -> tuple[list[Array], Georeferencer]:
    """Each log's rows, in earth coordinates where it has them, and the last one's georeferencer."""
    config = Config.load(recipe.config)
    logs = []
    with ExitStack() as stack:
        for path in paths:
            recording = read([open_log(path, config, [], stack)], config, None, list(names), None)
            georeferencer = recording.georeferencer
            rows = recording.rows
            rows[:, POSITION] = georeferencer.map_frame.to_earth(rows[:, POSITION])
            config.dims = 3 if georeferencer.dims == 3 else 2
            rows[:, X + config.dims : X + 3] = 0
            logs.append(rows[np.isfinite(rows).all(1)])
    return logs, georeferencer


def _grid_around(positions: Array, geographic: bool) -> Grid:
    if geographic:  # unwrap longitudes about the first
        positions[:, 0] = (positions[:, 0] - positions[0, 0] + 180) % 360 - 180 + positions[0, 0]
    low = positions.min(0)
    high = positions.max(0)
    sides = high - low
    min_side = MIN_ASPECT * sides[:2].max()
    min_sides = [min_side, min_side, MIN_HEIGHT_M][: len(sides)]
    margin = GRID_MARGIN * np.maximum(sides, min_sides)
    if not margin.all():
        raise StreamphyError("all readings are from one place; a model needs readings over an area")
    bounds = np.column_stack([low - margin, high + margin])
    return Grid(OutputGrid(bounds, None).around([]).axes, geographic)


def _step_us(stamps_us: Array, readings_per_stamp: float, recipe: Recipe) -> float:
    if recipe.step_s:
        return 1e6 * recipe.step_s
    if len(stamps_us) < 2:
        raise StreamphyError("the data holds a single time; training needs a series")
    interval_us = np.median(np.diff(stamps_us))
    if readings_per_stamp > MAX_MOVING_SENSORS:
        return interval_us
    return max(interval_us, np.ptp(stamps_us) / FRAMES_PER_LOG)


def _split_at_gaps(logs: list[Array], step_us: float) -> list[Array]:
    runs = []
    for rows in logs:
        gaps = np.flatnonzero(np.diff(rows[:, TIME_US]) > RUN_GAP * step_us)
        runs += np.split(rows, gaps + 1)
    return runs


@dataclass(frozen=True)
class _Gridder:
    """Turns readings into frames: a mesh by averaging, and the rest by the no-model estimator."""

    grid: Grid
    channels: int
    step_us: float
    is_mesh: bool
    nonnegative: bool

    def frames(self, runs: list[Array], budget: Budget) -> _Frames:
        total = sum(int(np.ptp(rows[:, TIME_US]) / self.step_us) + 1 for rows in runs)
        if total > MAX_FRAMES:
            raise StreamphyError(
                f"the logs span {total:,} steps, over {MAX_FRAMES:,}; raise `step_s` in the recipe"
            )
        frames = _Frames(np.zeros((len(self.grid.points), self.channels)))
        with tqdm(total=total, desc="Gridding the readings", unit=" frames", mininterval=1) as bar:
            for rows in runs:
                start = len(frames.means)
                for time_s, mean, variance in self._run_frames(rows):
                    frames.times_s.append(time_s)
                    frames.means.append(mean)
                    frames.total_variance += variance
                    bar.update()
                    if budget.spent and len(frames.means) >= FRAMES_PER_LOG:
                        break
                frames.runs.append(range(start, len(frames.means)))
        count = len(frames.means)
        if count < total:
            tqdm.write(
                f"Time allowed only {count:,} of {total:,} frames; raise --minutes to use them all."
            )
        return frames

    def _run_frames(self, rows: Array) -> Iterator[tuple[float, Array, Array | float]]:
        """The time, mean and variance at the end of each step of one run."""
        grid = self.grid
        position = slice(X, X + len(grid.axes))
        rows[:, position] = grid.wrap(rows[:, position])
        times_us = rows[:, TIME_US]
        ends_us = np.arange(times_us[0], times_us[-1] + self.step_us, self.step_us).round()
        steps = np.split(rows, np.searchsorted(times_us, ends_us, "right"))
        estimator = Estimator(
            grid.bounds, grid.shape, nonnegative=[self.nonnegative] * self.channels
        )
        max_variance = rows[:, VALUE].var()
        for end_s, step_rows in zip(ends_us / 1e6, steps, strict=False):
            if self.is_mesh:
                yield end_s, self._binned(step_rows), 0.0
            else:
                estimator.add(step_rows)
                estimate = estimator.field(end_s)
                mean = estimate.mean.reshape(-1, self.channels).astype("f4")
                variance = estimate.std.reshape(mean.shape) ** 2
                yield end_s, mean, np.minimum(variance, max_variance)

    def _binned(self, rows: Array) -> Array:
        """Each node's weighted mean of the readings around it; NaN where there are none."""
        cells, weights = self.grid.corners(rows[:, X : X + len(self.grid.axes)])
        entries = (cells * self.channels + rows[:, CHANNEL, None].astype(int)).ravel()
        size = len(self.grid.points) * self.channels
        total = np.bincount(entries, (weights * rows[:, VALUE, None]).ravel(), size)
        weight = np.bincount(entries, weights.ravel(), size)
        mean = total / np.where(weight > 1e-6, weight, np.nan)
        return mean.reshape(-1, self.channels).astype("f4")
