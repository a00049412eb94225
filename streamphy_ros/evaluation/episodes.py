"""Sample a known field as vehicles would, and reconstruct it from those readings."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array
from ..core.grid import Grid
from ..estimation.estimator import Estimator
from ..simulation.sampling import Pattern

Frame = tuple[float, Array, Array]  # time in seconds, points (N, D), values (N, C)


@dataclass(frozen=True)
class Episode:
    """A known field over consecutive frames, at the W valid cells of a grid."""

    grid: Grid
    valid_mask: Array
    times: Array
    truth: Array  # (T, W, C)
    nodes: Array | None = None  # in a model's coordinates, where those are not the grid's

    @functools.cached_property
    def points(self) -> Array:
        return (self.grid.points if self.nodes is None else self.nodes)[self.valid_mask.ravel()]

    def sample(
        self, pattern: Pattern, noise: float | Array, rng: np.random.Generator
    ) -> list[Frame]:
        """Noisy readings of each frame, at the cells that the pattern visits."""
        visited = pattern(self.valid_mask, len(self.times), rng)
        frames = []
        for time_s, truth, cells in zip(self.times, self.truth, visited, strict=True):
            values = truth[cells] + noise * rng.standard_normal(truth[cells].shape)
            frames.append((time_s, self.points[cells], values))
        return frames


def feed_frames(estimator: Estimator, readings: Sequence[Frame]) -> None:
    for frame in readings:
        estimator.update(*frame)


def reconstruct(
    estimator: Estimator,
    episode: Episode,
    readings: Sequence[Frame],
    cells: Array | slice = slice(None),
) -> tuple[Array, Array]:
    """Mean and std (T, M, C) at the episode's cells, after each frame's readings."""
    estimates = []
    for time_s, points, values in readings:
        estimator.update(time_s, points, values)
        estimates.append(estimator.query(episode.points[cells], time_s))
    both: Array = np.array(estimates).reshape(len(readings), 2, -1, episode.truth.shape[-1])
    return both[:, 0], both[:, 1]
