"""The horizontal part of a grid: ascending axes, and how the file's cells map onto them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.grid import Grid
from ...model.projection import Projection


class Plane(NamedTuple):
    """`regrid` takes values (..., y, x) from the file's cells to the grid's."""

    grid: Grid
    projection: Projection | None
    regrid: Callable[[Array], Array]

    @classmethod
    def metric(cls, x: Array, y: Array, projection: Projection | None = None) -> "Plane":
        x, columns = np.unique(x, return_index=True)
        y, rows = np.unique(y, return_index=True)
        return cls(Grid((x, y)), projection, lambda values: values.take(rows, -2).take(columns, -1))

    @classmethod
    def geographic(cls, lon: Array, lat: Array) -> "Plane":
        plane = cls.metric(_contiguous(lon), lat)
        return plane._replace(grid=Grid(plane.grid.axes, geographic=True))


def _contiguous(longitudes: Array) -> Array:
    """Renumber longitudes so that a region across 0° or 180° has no jump inside it."""
    ordered = np.unique(longitudes)
    gaps = np.diff(ordered)
    outer_gap = ordered[0] + 360 - ordered[-1]
    if gaps.max() <= 1.5 * max(np.median(gaps), outer_gap):
        return longitudes
    east_of_gap = longitudes > ordered[gaps.argmax()]
    if ordered[0] >= 0:
        return np.where(east_of_gap, longitudes - 360, longitudes)
    return np.where(east_of_gap, longitudes, longitudes + 360)
