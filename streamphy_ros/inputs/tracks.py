"""Recent poses of one topic, and the pose between them at a reading's time."""

import bisect
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from ..arrays import Array
from .messages import Pose
from .site import shifted

KEPT = 6000  # poses: two minutes at 50 Hz, or months of hourly fixes
MAX_GAP_S = 2.0  # or three usual intervals, if that is longer
NEAR_S = 0.25  # a lone pose serves readings this close to it
PLACE, TURN, SHIFT, RESETS = slice(0, 3), slice(3, 7), slice(7, 10), 10


@dataclass(frozen=True)
class Poses:
    """Places (N, 3), geodetic if `datum` is set, and quaternions (N, 4). NaN is unknown."""

    places: Array
    turns: Array
    datum: str = ""

    def turned(self, vectors: Array) -> Array:
        """Vectors (N, 3) in the vehicle's axes, as east, north and up."""
        known = np.linalg.norm(self.turns, axis=1) > 0.1
        result = np.full(vectors.shape, np.nan)
        if known.any():
            result[known] = Rotation.from_quat(self.turns[known]).apply(vectors[known])
        return result

    def moved(self, enu: Array) -> "Poses":
        return Poses(
            shifted(self.places, enu) if self.datum else self.places + enu, self.turns, self.datum
        )


class Track:
    def __init__(self, static: bool = False, near_s: float = NEAR_S) -> None:
        self.times: list[float] = []
        self.rows: list[tuple[float, ...]] = []
        self.static, self.near_s, self.datum = static, near_s, ""

    def add(self, time: float, pose: Pose) -> None:
        index = bisect.bisect(self.times, time)
        self.times.insert(index, time)
        self.rows.insert(index, (*pose.place, *pose.turn, *pose.shift, pose.resets))
        self.datum = pose.datum
        if len(self.times) > 2 * KEPT:
            del self.times[:KEPT], self.rows[:KEPT]

    @property
    def until(self) -> float:
        return -np.inf if not self.times else np.inf if self.static else self.times[-1]

    @property
    def max_gap(self) -> float:
        gaps = np.diff(self.times[-9:])
        return (
            max(MAX_GAP_S, 3 * float(np.sort(gaps)[(len(gaps) - 1) // 2]))
            if len(gaps) > 1
            else 30.0
        )

    def at(self, times: Array) -> Poses:
        if not self.times or not len(times):
            return Poses(np.full((len(times), 3), np.nan), np.full((len(times), 4), np.nan))
        last = len(self.times) - 1
        after = [
            last if self.static else min(bisect.bisect_left(self.times, t), last) for t in times
        ]
        pairs = [(max(index - 1, 0), index) for index in after]
        t0, t1 = np.array([(self.times[a], self.times[b]) for a, b in pairs]).T
        a, b = np.array([(self.rows[a], self.rows[b]) for a, b in pairs]).swapaxes(0, 1)
        between = (t0 <= times) & (times <= t1) & (t1 - t0 <= self.max_gap) & (t1 > t0)
        between &= a[:, RESETS] == b[:, RESETS]
        nearer: Array = np.abs(times - t1) <= np.abs(times - t0)
        lone = a.copy()
        lone[nearer | self.static] = b[nearer | self.static]
        if not self.static:
            lone[np.abs(times - np.where(nearer, t1, t0)) > self.near_s] = np.nan
        b[:, TURN] *= np.where((a[:, TURN] * b[:, TURN]).sum(1, keepdims=True) < 0, -1, 1)
        if self.datum:
            b[:, 0] -= 360 * np.round((b[:, 0] - a[:, 0]) / 360)
        blend = a + (b - a) * ((times - t0) / np.where(between, t1 - t0, 1))[:, None]
        rows = np.where((between & (times < t1) & (not self.static))[:, None], blend, lone)
        poses = Poses(rows[:, PLACE], rows[:, TURN], self.datum)
        return poses.moved(rows[:, SHIFT]) if np.nan_to_num(rows[:, SHIFT]).any() else poses


class Frames:
    """A TF tree, kept as one track for each child frame."""

    def __init__(self, root: str) -> None:
        self.root, self.links = root, dict[str, tuple[str, Track]]()

    def add(self, parent: str, child: str, time: float, pose: Pose, static: bool) -> None:
        parent, child = parent.lstrip("/"), child.lstrip("/")
        if self.links.get(child, ("",))[0] != parent:
            self.links[child] = (parent, Track(static))
        self.links[child][1].add(time, pose)

    def chain(self, frame: str) -> list[Track] | None:
        """The links from a frame up to the map frame, if they are all known."""
        tracks: list[Track] = []
        while frame != self.root:
            if frame not in self.links or len(tracks) > len(self.links):
                return None
            frame, track = self.links[frame]
            tracks.append(track)
        return tracks

    def until(self, frame: str) -> float:
        chain = self.chain(frame)
        return -np.inf if chain is None else min((track.until for track in chain), default=np.inf)

    def at(self, frame: str, times: Array) -> Poses:
        chain = self.chain(frame)
        places, turns = np.zeros((len(times), 3)), np.tile([0.0, 0, 0, 1], (len(times), 1))
        for track in [Track()] if chain is None else chain:
            link = track.at(times)
            places = link.places + link.turned(places)
            known = np.isfinite(places[:, 0])
            if known.any():
                composed = Rotation.from_quat(link.turns[known]) * Rotation.from_quat(turns[known])
                turns[known] = composed.as_quat()
        return Poses(places, turns)
