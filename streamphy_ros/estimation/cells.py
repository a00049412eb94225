"""The readings of one variable, in bounded memory.

A cell is one reading, or several that were merged. Cells are the rows of one matrix, sorted by time.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
from scipy.spatial import cKDTree

from ..core import readings
from ..core.arrays import Array
from ..core.readings import ANONYMOUS, POSITION, SOURCE, VALUE, pool

# A cell has a reading's columns, as means, with these differences.
TIME_S = readings.TIME_US  # since the mission's first reading
VARIANCE = readings.SIGMA  # the sensor's stated noise, squared
COUNT = 10
SCATTER = 11  # the sum of squares about the mean value
NO_CELLS = np.empty((0, 12))
T = TypeVar("T")

KEPT_SHARE = 0.75  # of the capacity, after compressing
UNTOUCHED_SHARE = 0.15  # of the capacity: the newest cells, which are never merged
BINS_PER_AGE = (64, 8, 1)  # time bins for each factor of e in age, as history coarsens
SOURCES_APART = 6  # doublings of the cell size during which sources are not mixed
HASH = np.array(
    [1, 0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0xD6E8FEB86659FD93], "u8"
)


class LastResult(Generic[T]):
    """Calls a function of cells again only for other cells. Arrays in a state never change."""

    def __init__(self, function: Callable[[Array], T]) -> None:
        self.function = function
        self._last: tuple[Array, T] | None = None

    def __call__(self, cells: Array) -> T:
        if self._last is None or self._last[0] is not cells:
            self._last = None  # so that two large results are never held at once
            self._last = (cells, self.function(cells))
        return self._last[1]


def from_rows(rows: Array, anchor_us: float) -> Array:
    cells = np.column_stack([rows, np.ones(len(rows)), np.zeros(len(rows))])
    cells[:, TIME_S] = (rows[:, readings.TIME_US] - anchor_us) / 1e6
    cells[:, VARIANCE] **= 2
    return cells


def by_track(cells: Array) -> Array:
    """One source's cells after another's, each still in order of time."""
    return cells[np.argsort(cells[:, SOURCE], kind="stable")]


def lattice_groups(coordinates: Array) -> Array:
    """Number points (N, up to 5) by the unit cube that each lies in."""
    corners = np.floor(coordinates).astype("i8").view("u8")
    return np.unique(corners @ HASH[: coordinates.shape[1]], return_inverse=True)[1]


def extent(positions: Array) -> Array:
    """The size along x, y and z. Both horizontal axes get the longer one's."""
    size = np.ptp(positions, axis=0)
    size[:2] = size[:2].max()
    return size


def spacing(positions: Array) -> float:
    """The usual horizontal distance between neighbouring positions; 0 if there is only one."""
    size = extent(positions)[0]
    if not size:
        return 0.0
    # A hover, or a mooring's GPS noise, would otherwise outvote the rest of the survey.
    _, first = np.unique(lattice_groups(positions[:, :2] * (2**15 / size)), return_index=True)
    distinct = positions[np.sort(first), :2]
    tree = cKDTree(distinct, balanced_tree=False, compact_nodes=False)
    distances = tree.query(distinct[:: 1 + len(distinct) // 300], 2)[0]
    return float(np.quantile(distances[:, 1], 0.75))


def merge(cells: Array, groups: Array) -> Array:
    """Pool cells by group number, keeping the exact count, mean and scatter."""
    count, merged = pool(groups, cells, cells[:, COUNT])
    offset = cells[:, VALUE] - merged[groups, VALUE]
    merged[:, COUNT] = count
    merged[:, SCATTER] = np.bincount(groups, cells[:, SCATTER] + cells[:, COUNT] * offset**2)
    merged[groups, SOURCE] = cells[:, SOURCE]
    merged[groups[merged[groups, SOURCE] != cells[:, SOURCE]], SOURCE] = ANONYMOUS
    return merged


def compress(cells: Array, capacity: int) -> Array:
    """Past `capacity`, coarsen the oldest history in time, and then the flattest places in space."""
    if len(cells) <= capacity:
        return cells
    old, new = np.split(cells, [-int(UNTOUCHED_SHARE * capacity)])
    target = int(KEPT_SHARE * capacity) - len(new)
    size = extent(old[:, POSITION])
    step = np.array([*[min(spacing(old[:, POSITION]), size[0] / 512)] * 2, size[2] / 256])
    step[step == 0] = 1

    def groups_of(step: Array, bins_per_age: float, by_source: bool) -> Array:
        log_age = np.log(cells[-1, TIME_S] - old[:, TIME_S] + 1e-6)
        columns = [old[:, POSITION] / step, bins_per_age * log_age]
        return lattice_groups(np.column_stack([*columns, old[:, SOURCE]] if by_source else columns))

    for bins_per_age in BINS_PER_AGE:
        if len(old) > target:
            groups = groups_of(step, bins_per_age, True)
            time_s = np.bincount(groups, old[:, TIME_S]) / np.bincount(groups)
            old = _merge_first(old, groups, time_s, len(old) - target)
    doublings = 0
    while len(old) > target:
        doublings += 1
        groups = groups_of(step * 2.0**doublings, BINS_PER_AGE[-1], doublings <= SOURCES_APART)
        _, mean = pool(groups, old[:, [VALUE]], old[:, COUNT])
        roughness = np.bincount(groups, (old[:, VALUE] - mean[groups, 0]) ** 2)
        # The rougher half of what could merge at this size waits for the flat places to coarsen.
        mergeable = len(old) - len(roughness)
        old = _merge_first(old, groups, roughness, min(len(old) - target, (mergeable + 1) // 2))
    return np.concatenate([old[np.argsort(old[:, TIME_S], kind="stable")], new])


def _merge_first(cells: Array, groups: Array, priority: Array, excess: int) -> Array:
    """Merge whole groups, lowest `priority` first, until there are `excess` fewer cells."""
    sizes = np.bincount(groups)
    order = np.argsort(priority, kind="stable")
    order = order[sizes[order] > 1]
    chosen = np.zeros(len(sizes), bool)
    chosen[order[: np.searchsorted(np.cumsum(sizes[order] - 1), excess) + 1]] = True
    merging = chosen[groups]
    if not merging.any():
        return cells
    merged = merge(cells[merging], (np.cumsum(chosen) - 1)[groups[merging]])
    return np.concatenate([cells[~merging], merged])
