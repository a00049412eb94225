"""How far a place lies outside what was explored. Out there, the readings give no error bar."""

from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import Array
from ...core.readings import POSITION, VALUE
from ..cells import by_track

MIN_WIDTH = 0.01  # of the survey's length: a single line still explores this much to its sides
UNKNOWN_FROM = 1.0  # widths of the survey beyond its edge
BLANK_FROM = 2.0  # likewise; displays show nothing there
REACH_PER_SIGNAL = 4  # times the ratio of the readings' signal to their noise, in variance
MAX_REACH = 30
MAX_INFLATION = 1e6


@dataclass(frozen=True)
class Explored:
    """A box around the readings, turned along their principal horizontal axes."""

    axes: Array  # (3, 3)
    low: Array
    high: Array
    reach: float  # widths beyond the edge over which the error bar doubles

    @classmethod
    def around(cls, cells: Array) -> "Explored":
        """Readings that show only noise say nothing of the field's size, so their reach is short."""
        positions = cells[:, POSITION]
        values = by_track(cells)[:, VALUE]
        noise = np.sum(np.diff(values) ** 2) / 2
        signal = np.sum((values - values.mean()) ** 2) - noise
        reach = np.clip(REACH_PER_SIGNAL * signal / (noise + 1e-300), 1, MAX_REACH)
        centred = positions[:, :2] - positions[:, :2].mean(0)
        axes = np.eye(3)
        axes[:2, :2] = np.linalg.eigh(centred.T @ centred)[1]
        turned = positions @ axes
        return cls(axes, turned.min(0), turned.max(0), float(reach))

    def including(self, positions: Array) -> "Explored":
        turned = np.vstack([positions @ self.axes, self.low, self.high])
        return replace(self, low=turned.min(0), high=turned.max(0))

    def beyond(self, positions: Array) -> Array:
        """The distance outside the box, in its own widths along each direction."""
        turned = positions @ self.axes
        width = self.high - self.low
        least = MIN_WIDTH * width.max() or 1.0
        width[:2] = np.maximum(width[:2], least)
        width[2] = max(width[2], least / 100 if width[2] else least)
        return np.linalg.norm((turned - turned.clip(self.low, self.high)) / width, axis=1)

    def inflation(self, positions: Array) -> Array:
        """The factor on the error bar."""
        excess = np.maximum(self.beyond(positions) - UNKNOWN_FROM, 0) / self.reach
        return np.minimum(1 + excess**2, MAX_INFLATION)
