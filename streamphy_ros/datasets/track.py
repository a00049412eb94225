"""Where a vehicle was, how it was turned and what wind it met, at the times of readings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Array
from ..core.config import Source
from ..core.errors import StreamphyError
from ..core.times import period
from ..inputs.delay import DelayLine
from ..inputs.georeference import stationary_poses
from ..inputs.pose_buffer import NEAR_S, Poses
from ..inputs.wind import VELOCITY_WINDOW_S, WIND_LASTS_S, true_wind

# What a track may hold. Each is kept as poses, so that it is interpolated as live poses are.
POSITION, HEIGHT, DEPTH, ATTITUDE, WIND = "position", "height", "depth", "attitude", "wind"
MAX_OVERLAP = 0.01  # share of the readings that two tracks may both place


@dataclass(frozen=True)
class Track:
    """One log's rows. A quantity is NaN in the rows that lack it."""

    name: str
    stamps_s: Array
    quantities: dict[str, Poses]
    platforms: Array | None = None

    @classmethod
    def of(
        cls,
        name: str,
        stamps_s: Array,
        quantities: dict[str, Poses],
        platforms: Array | None = None,
    ) -> "Track":
        """Without the quantities that no row has."""
        known = {key: poses for key, poses in quantities.items() if poses.located.any()}
        return cls(name, stamps_s, known, platforms)

    def platforms_of(self, rows: Array) -> Array | None:
        return None if self.platforms is None else self.platforms[rows]

    def period(self, rows: Array) -> str:
        return period(np.nanmin(self.stamps_s[rows]), np.nanmax(self.stamps_s[rows]))

    def own(self, quantity: str, rows: Array, delay_s: float) -> Poses:
        """For some of its own rows, `delay_s` before each."""
        every = self.quantities[quantity]
        poses = every if len(rows) == len(self.stamps_s) else every.take(rows)
        if not delay_s and (poses.located.all() or not self._is_one_path(quantity)):
            return poses
        platforms = self.platforms_of(rows)
        return self._interpolated(quantity, self.stamps_s[rows], poses, platforms, delay_s)

    def at(self, quantity: str, stamps_s: Array, platforms: Array | None) -> Poses:
        unknown = replace(Poses.unknown(len(stamps_s)), datum=self.quantities[quantity].datum)
        return self._interpolated(quantity, stamps_s, unknown, platforms, 0)

    def _is_one_path(self, quantity: str) -> bool:
        """Not so for the levels of a profile, or unnamed stations, which share their stamps."""
        poses = self.quantities[quantity]
        rows = np.flatnonzero(poses.located)
        platforms = self.platforms_of(rows)
        path = self.at(quantity, self.stamps_s[rows], platforms)
        return np.isclose(path.positions, poses.positions[rows], 1e-9).all(1).mean() > 0.5

    def _interpolated(
        self, quantity: str, stamps_s: Array, poses: Poses, platforms: Array | None, delay_s: float
    ) -> Poses:
        known = self.quantities[quantity]
        named = self.platforms
        if named is not None:
            names = np.unique(named[known.located])
            if platforms is None or not np.isin(platforms, names).any():
                if len(names) > 1:
                    raise StreamphyError(
                        f"{self.name} holds the tracks of {len(names)} platforms; "
                        "give the readings a `platform` column with the same names"
                    )
                named = None
        line = DelayLine(WIND_LASTS_S if quantity == WIND else NEAR_S)
        line.record(self.stamps_s, known, named)
        return line.delayed(delay_s, stamps_s, poses, None if named is None else platforms)


def is_stationary(source: Source) -> bool:
    return bool(source.mooring or source.fixed)


def is_onboard(source: Source) -> bool:
    return bool(source.wind and source.wind.onboard)


def needs_attitude(source: Source) -> bool:
    return is_onboard(source) or any(source.offset[:2])


def vectors(first: Array, second: Array | float = 0.0, datum: str = "") -> Poses:
    positions = np.zeros((len(first), 3))
    positions[:, 0] = first
    positions[:, 1] = second
    return Poses(positions, np.broadcast_to(np.nan, (len(first), 4)), datum)


def attitudes(orientations: Array) -> Poses:
    return replace(vectors(0 * orientations[:, 0]), orientations=orientations)


@dataclass(frozen=True)
class Join:
    """Some rows of a log, which take what they lack from other logs' tracks."""

    source: Source
    own: Track
    rows: Array
    tracks: Sequence[Track]

    def poses_and_wind(self) -> tuple[Poses, Array | None]:
        delay_s = self.source.delay_s
        poses = self._horizontal(delay_s)
        vertical = self._lookup(DEPTH, delay_s) or self._lookup(HEIGHT, delay_s)
        if vertical:
            positions = np.column_stack([poses.positions[:, :2], vertical.positions[:, 0]])
            poses = replace(poses, positions=positions)
        turned = self._lookup(ATTITUDE, delay_s)
        if turned:
            poses = replace(poses, orientations=turned.orientations)
        elif needs_attitude(self.source) and not is_stationary(self.source):
            raise StreamphyError(
                "onboard wind and `offset` need the vehicle's heading; name its column under "
                "`columns.heading`, or give the flight log with --position"
            )
        wind = self._lookup(WIND, delay_s)
        if wind and is_onboard(self.source):
            before = self._horizontal(delay_s + VELOCITY_WINDOW_S)
            return poses, true_wind(wind.positions, poses, before)
        return poses, wind.positions[:, :2] if wind else None

    def _horizontal(self, delay_s: float) -> Poses:
        poses = stationary_poses(self.source, len(self.rows)) or self._lookup(POSITION, delay_s)
        assert poses
        if self.tracks and len(self.rows) and not poses.located.any():
            periods = [
                f"{t.name} from {t.period(t.quantities[POSITION].located)}" for t in self.tracks
            ]
            raise StreamphyError(
                f"its readings run from {self.own.period(self.rows)}, and {', '.join(periods)}, so they "
                "do not overlap; give --time-zone or --clock-offset"
            )
        return poses

    def _lookup(self, quantity: str, delay_s: float) -> Poses | None:
        """A track knows best where the vehicle was, and the sensor's log all else."""
        tracks = [track for track in self.tracks if quantity in track.quantities]
        if quantity in self.own.quantities and not (tracks and quantity in (POSITION, HEIGHT)):
            return self.own.own(quantity, self.rows, delay_s)
        times_s = self.own.stamps_s[self.rows] - delay_s
        platforms = self.own.platforms_of(self.rows)
        result = None
        for track in tracks:
            poses = track.at(quantity, times_s, platforms)
            found = poses.located
            if result is None or not result.located.any():
                result = poses
            elif found.any():
                if np.mean(found & result.located) > MAX_OVERLAP or poses.datum != result.datum:
                    raise StreamphyError(
                        f"{track.name} and another log both give its {quantity}; "
                        "choose one with --position"
                    )
                result.positions[found] = poses.positions[found]
                result.orientations[found] = poses.orientations[found]
        return result
