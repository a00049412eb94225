"""A whole map from far fewer places than it has nodes: coarse first, and finer where it matters."""

from collections.abc import Callable

import numpy as np
from scipy.interpolate import PchipInterpolator

from ...core.arrays import Array
from ...core.grid import Grid

COARSEST_NODES = {2: 12, 3: 10}  # along the longer horizontal side, at least
# A node is worked out where interpolating it may be wrong by this share of its error bar,
TOLERANCE = 0.4
# or where a reading differs from the map by this many error bars.
READING_BARS = 3
Estimate = Callable[[Array], tuple[Array, Array]]


def refined_map(
    estimate: Estimate, grid: Grid, positions: Array, values: Array
) -> tuple[Array, Array]:
    """Mean and error bar on a grid. The readings at `positions` show what lies between nodes."""
    dims = len(grid.axes)
    inside = grid.contains(positions[:, :dims])
    positions = positions[inside, :dims]
    values = values[inside]
    stride = 2 ** max(int(np.log2((max(grid.shape[-2:]) - 1) / COARSEST_NODES[dims])), 0)
    level = _thinned(grid, stride)
    mean, std = (part.reshape(level.shape) for part in estimate(level.points))
    if stride > 1:
        positions, values = _kept(estimate, level, mean, std, positions, values)
    while stride > 1:
        stride //= 2
        coarse = level
        level = _thinned(grid, stride)
        linear = coarse.resample(mean, level)
        mean = _monotone_cubic(coarse, mean, level)
        std = np.exp(coarse.resample(np.log(std), level))
        needed = np.abs(mean - linear) > TOLERANCE * std
        nodes, miss = _misses(level, mean, std, positions, values)
        needed.flat[nodes[miss > READING_BARS]] = True
        needed &= ~_shared_nodes(coarse, level)
        std = np.hypot(std, mean - linear)
        if needed.any():
            mean[needed], std[needed] = estimate(level.points[needed.ravel()])
    return mean, std


def _misses(
    grid: Grid, mean: Array, std: Array, positions: Array, values: Array
) -> tuple[Array, Array]:
    """The nodes around each reading, and by how many error bars the map misses it."""
    nodes, weights = grid.corners(positions)
    # Error bars are wide around a hotspot, which is no reason to draw it coarsely.
    bar = np.minimum(std.take(nodes[:, 0]), np.median(std))
    return nodes, np.abs((mean.take(nodes) * weights).sum(1) - values) / bar


def _kept(
    estimate: Estimate, grid: Grid, mean: Array, std: Array, positions: Array, values: Array
) -> tuple[Array, Array]:
    """The readings, less those of cells whose worst miss is only noise, or out of date."""
    nodes, miss = _misses(grid, mean, std, positions, values)
    order = np.argsort(-miss, kind="stable")[: np.count_nonzero(miss > READING_BARS)]
    cells, first = np.unique(nodes[order, 0], return_index=True)
    worst = positions[order[first]]
    _, departure = _misses(grid, mean, std, worst, estimate(worst)[0])
    kept = ~np.isin(nodes[:, 0], cells[departure < 1])
    return positions[kept], values[kept]


def _thinned(grid: Grid, stride: int) -> Grid:
    """Every so many nodes horizontally, with both edges, and every level."""
    flat = (np.append(axis[:-1:stride], axis[-1]) for axis in grid.axes[:2])
    return Grid((*flat, *grid.axes[2:]))


def _monotone_cubic(coarse: Grid, values: Array, fine: Grid) -> Array:
    for dim, old, new in zip((-1, -2), coarse.axes, fine.axes, strict=False):
        values = PchipInterpolator(old, values, axis=dim)(new)
    return values


def _shared_nodes(coarse: Grid, fine: Grid) -> Array:
    return np.isin(fine.axes[0], coarse.axes[0]) & np.isin(fine.axes[1], coarse.axes[1])[:, None]
