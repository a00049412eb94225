"""An expert's view of the readings: pooled on a lattice of its own scale, and searchable."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial import cKDTree

from ...core.arrays import Array
from ..cells import lattice_groups
from .survey import LEVELLED, RAW, SAMPLE_TIME, WEIGHT, WITHIN, Survey

NEIGHBOURS = 16
SEARCH_SLACK = 0.25  # a neighbour may be this much further than the true one, which is far quicker
STRETCH = 2.5  # along the wind, cells are this much longer, and across it this much narrower
FOREVER = np.inf
# A table of pooled cells has a row for each of the lattice's four coordinates, and then these.
MEAN_RAW, MEAN_LEVELLED, CELL_VARIANCE, CELL_WEIGHT, CELL_TIME, CELL_DURATION = range(4, 10)
NO_CELL = np.array(
    [[0, 0, 0, 0, 0, 0, 0, 1e-12, 0, 0]], float
).T  # pads a search that finds too few


@dataclass(frozen=True)
class Scale:
    """The cell size of a lattice, in units of the survey's extent and duration."""

    horizontal: float
    vertical: float
    time: float = FOREVER
    wind: Literal["ignored", "stretched", "carried"] = "ignored"

    def coordinates(self, where: Array, survey: Survey) -> Array:
        """Normalised x, y, z and time (N, 4), counted in cells."""
        sizes = (self.horizontal, self.horizontal, self.vertical, self.time)
        cells = (where[:, :4] - (0, 0, 0, 1)) / sizes  # from the end, where float32 must be exact
        if self.wind == "carried":
            cells[:, :2] -= survey.blown(where[:, SAMPLE_TIME]) / self.horizontal
        elif self.wind == "stretched":
            east, north = survey.wind / np.hypot(*survey.wind)
            axes = [[east / STRETCH, -north * STRETCH], [north / STRETCH, east * STRETCH]]
            cells[:, :2] = cells[:, :2] @ axes
        return cells


class Lattice:
    """Samples pooled at one scale."""

    def __init__(self, samples: Array, scale: Scale, survey: Survey) -> None:
        coordinates = scale.coordinates(samples, survey)
        self.axes = np.flatnonzero([True, True, survey.layered, scale.time < FOREVER])
        groups = lattice_groups(coordinates[:, self.axes])
        weight = samples[:, WEIGHT]
        total = np.bincount(groups, weight)

        def mean(column: Array) -> Array:
            return np.bincount(groups, weight * column) / total

        table = np.zeros((len(NO_CELL), len(total)))
        for axis in self.axes:
            table[axis] = mean(coordinates[:, axis])
        table[MEAN_RAW] = mean(samples[:, RAW])
        table[MEAN_LEVELLED] = mean(samples[:, LEVELLED])
        table[CELL_TIME] = mean(samples[:, SAMPLE_TIME])
        departure = samples[:, RAW] - table[MEAN_RAW, groups]
        table[CELL_VARIANCE] = mean(departure**2 + samples[:, WITHIN])
        table[CELL_DURATION] = np.sqrt(
            mean((samples[:, SAMPLE_TIME] - table[CELL_TIME, groups]) ** 2)
        )
        table[CELL_WEIGHT] = total
        self.table = np.hstack([table, NO_CELL]).T.astype("f4", order="C")
        self.tree = cKDTree(table[self.axes].T, balanced_tree=False)

    def search(self, coordinates: Array) -> tuple[Array, Array]:
        """Distances (Q, K) and cells (Q, K, columns), nearest first."""
        distance, index = self.tree.query(coordinates[:, self.axes], NEIGHBOURS, eps=SEARCH_SLACK)
        return distance, self.table.take(index, 0)

    def distance_to_box(self, coordinates: Array) -> Array:
        points = coordinates[:, self.axes]
        return np.linalg.norm(points - points.clip(self.tree.mins, self.tree.maxes), axis=1)


def neighbours(settled: Lattice, recent: Lattice | None, coordinates: Array) -> Array:
    """The nearest cells (Q, K, columns) of both lattices, with coordinates relative to each point."""
    distance, cells = settled.search(coordinates)
    if recent is not None:
        near = np.flatnonzero(recent.distance_to_box(coordinates) < distance[:, -1])
        recent_distance, recent_cells = recent.search(coordinates[near])
        order = np.argsort(np.hstack([distance[near], recent_distance]), axis=1, kind="stable")
        both = np.concatenate([cells[near], recent_cells], axis=1)
        cells[near] = both[np.arange(len(near))[:, None], order[:, :NEIGHBOURS]]
    for axis in settled.axes:
        cells[..., axis] -= coordinates[:, axis, None].astype("f4")
    return cells
