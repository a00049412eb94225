"""Sensor delay, for readings that come with their own position: in tables, clouds and reports.

The same trajectories place readings that come with none, as in a log beside a flight log.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..core.arrays import Array
from ..core.readings import pool
from .pose_buffer import KEPT_POSES, NEAR_S, ORIENTATION, POSITION, Poses, interpolate, max_gap_s


class DelayLine:
    """Moves each reading back to where its platform was `delay_s` before the reading's stamp.

    Points of one platform that share a stamp move together, as their mean does.
    """

    def __init__(self, near_s: float = NEAR_S) -> None:
        self.near_s = near_s
        self.trajectories: dict[str, tuple[Array, Array]] = {}  # times, and a table of poses
        self.until_s = -np.inf

    def record(self, stamps_s: Array, poses: Poses, platforms: Array | None) -> None:
        """Extend the platforms' trajectories."""
        usable = np.isfinite(stamps_s) & poses.located
        table = np.column_stack([poses.positions, poses.orientations, np.zeros(len(stamps_s))])
        for name, own in _by_platform(platforms, np.flatnonzero(usable)):
            known_s, rows = self.trajectories.get(name, (stamps_s[:0], table[:0]))
            known_s = np.append(known_s[-KEPT_POSES:], stamps_s[own])
            known_s, group = np.unique(known_s, return_inverse=True)
            rows = np.concatenate([rows[-KEPT_POSES:], table[own]])
            if poses.datum:
                rows[:, 0] = np.unwrap(rows[:, 0], period=360)
            _, means = pool(group, rows, np.ones(len(rows)))
            self.trajectories[name] = (known_s, means)
            self.until_s = max(self.until_s, known_s[-1])

    def delayed(
        self, delay_s: float, stamps_s: Array, poses: Poses, platforms: Array | None
    ) -> Poses:
        """The poses `delay_s` before these, which are recorded or unknown. NaN off the trajectory."""
        result = replace(Poses.unknown(len(stamps_s)), datum=poses.datum)
        located = poses.located
        for name, own in _by_platform(platforms, np.arange(len(stamps_s))):
            if name not in self.trajectories:
                continue
            known_s, table = self.trajectories[name]
            gap_s = max_gap_s(known_s)
            geodetic = bool(poses.datum)
            then = interpolate(
                known_s, table, stamps_s[own] - delay_s, gap_s, geodetic, self.near_s
            )
            now = interpolate(known_s, table, stamps_s[own], gap_s, geodetic)
            positions = poses.positions[own]
            positions[~located[own]] = np.nan
            result.positions[own] = then[:, POSITION] + np.nan_to_num(positions - now[:, POSITION])
            result.orientations[own] = then[:, ORIENTATION]
        if poses.datum:
            result.positions[:, 0] = (result.positions[:, 0] + 180) % 360 - 180
        return result


def _by_platform(platforms: Array | None, indices: Array) -> Iterator[tuple[str, Array]]:
    if not len(indices):
        return
    if platforms is None:
        yield "", indices
        return
    indices = indices[np.argsort(platforms[indices], kind="stable")]
    names, starts = np.unique(platforms[indices], return_index=True)
    yield from zip(map(str, names), np.split(indices, starts[1:]), strict=True)
