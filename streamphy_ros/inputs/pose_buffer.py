"""Recent poses of one topic, and the pose between them at a reading's time."""

import bisect
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ..core.arrays import Array
from ..core.errors import StreamphyError
from .frames import PX4_SPHERE, WGS84, shifted, valid_fixes
from .messages import Pose, Vector

KEPT_POSES = 6000  # poses: two minutes at 50 Hz, or months of hourly fixes
MAX_GAP_S = 2.0  # or three usual intervals, if that is longer
UNKNOWN_RATE_GAP_S = 30.0  # until_s there are enough poses to tell their usual interval
RECENT_POSES = 9  # which tell that interval
NEAR_S = 0.25  # a lone pose serves readings this close to it
# The columns of a table of poses.
POSITION = slice(0, 3)
ORIENTATION = slice(3, 7)
RESETS = 7


@dataclass(frozen=True)
class Poses:
    """Positions (N, 3), geodetic if `datum` is set, and quaternions (N, 4). NaN is unknown."""

    positions: Array
    orientations: Array
    datum: str = ""

    @classmethod
    def unknown(cls, count: int) -> "Poses":
        return cls(np.full((count, 3), np.nan), np.full((count, 4), np.nan))

    @classmethod
    def unrotated(cls, positions: Array, datum: str = "") -> "Poses":
        return cls(positions, np.tile([0.0, 0, 0, 1], (len(positions), 1)), datum)

    @property
    def located(self) -> Array:
        """Which of them have a horizontal position."""
        x, y = self.positions[:, :2].T
        return valid_fixes(x, y) if self.datum else np.isfinite(x + y)

    def take(self, index: Array | slice) -> "Poses":
        return Poses(self.positions[index], self.orientations[index], self.datum)

    def rotate(self, vectors: Array) -> Array:
        """Vectors (N, 3) in the vehicle's axes, as east, north and up."""
        known = np.linalg.norm(self.orientations, axis=1) > 0.1
        result = np.full(vectors.shape, np.nan)
        if known.any():
            result[known] = Rotation.from_quat(self.orientations[known]).apply(vectors[known])
        return result

    def translate(self, enu: Array) -> "Poses":
        positions = shifted(self.positions, enu) if self.datum else self.positions + enu
        return Poses(positions, self.orientations, self.datum)


def max_gap_s(times_s: Array) -> float:
    """How far apart two poses may be, to interpolate between them."""
    gaps_s = np.diff(times_s)
    if len(gaps_s) < 2:
        return UNKNOWN_RATE_GAP_S
    median_s = float(np.sort(gaps_s)[(len(gaps_s) - 1) // 2])
    return max(MAX_GAP_S, 3 * median_s)


def interpolate(
    known: Array, table: Array, times_s: Array, gap_s: float, geodetic: bool, near_s: float = NEAR_S
) -> Array:
    """Rows of a table of poses at `times_s`, given its sorted `known` times. NaN where none is near."""
    after = np.minimum(np.searchsorted(known, times_s), len(known) - 1)
    before = np.maximum(after - 1, 0)
    t0 = known[before]
    t1 = known[after]
    a = table[before]
    b = table[after]
    nearest = np.where(np.abs(times_s - t1) <= np.abs(times_s - t0), after, before)
    lone = table[nearest]
    lone[~(np.abs(times_s - known[nearest]) <= near_s)] = np.nan
    between = (t0 <= times_s) & (times_s < t1) & (t1 - t0 <= gap_s) & (a[:, RESETS] == b[:, RESETS])
    opposed = (a[:, ORIENTATION] * b[:, ORIENTATION]).sum(1) < 0
    b[opposed, ORIENTATION] *= -1  # q and -q are the same rotation
    if geodetic:
        b[:, 0] -= 360 * np.round((b[:, 0] - a[:, 0]) / 360)
    blend = a + (b - a) * ((times_s - t0) / np.where(between, t1 - t0, 1))[:, None]
    return np.where(between[:, None], blend, lone)


class PoseBuffer:
    """The recent poses of one topic, which all share one datum."""

    def __init__(self, static: bool = False, near_s: float = NEAR_S) -> None:
        self.times_s: list[float] = []
        self.rows: list[tuple[float, ...]] = []
        self.static = static
        self.near_s = near_s
        self.datum = ""
        self.earth = WGS84  # on which local metres lie
        self.unreferenced = False  # local, from an autopilot that may yet say where its zero is

    def add(self, time_s: float, pose: Pose) -> None:
        if math.isfinite(pose.position[0]):
            if self.times_s and pose.datum != self.datum and np.isfinite(self._positions).any():
                raise StreamphyError("it mixes local and global positions; publish them apart")
            self.datum = pose.datum
            self.earth = PX4_SPHERE if pose.px4 else WGS84
            self.unreferenced = pose.reference is not None and not pose.datum
        index = bisect.bisect(self.times_s, time_s)
        self.times_s.insert(index, time_s)
        self.rows.insert(index, (*pose.position, *pose.orientation, pose.resets))
        if len(self.times_s) > 2 * KEPT_POSES:
            del self.times_s[:KEPT_POSES]
            del self.rows[:KEPT_POSES]

    def georeference(self, zero: Vector, datum: str) -> None:
        """Put the local poses so far on the Earth, now that their frame's zero is known."""
        positions = shifted(np.tile(zero, (len(self.rows), 1)), self._positions, self.earth)
        pairs = zip(positions.tolist(), self.rows, strict=True)
        self.rows = [(*position, *row[POSITION.stop :]) for position, row in pairs]
        self.datum = datum
        self.unreferenced = False

    @property
    def _positions(self) -> Array:
        return np.array(self.rows)[:, POSITION]

    @property
    def until_s(self) -> float:
        if not self.times_s:
            return -np.inf
        return np.inf if self.static else self.times_s[-1]

    @property
    def max_gap_s(self) -> float:
        return max_gap_s(np.array(self.times_s[-RECENT_POSES:]))

    def at(self, times_s: Array) -> Poses:
        if not self.times_s or not np.isfinite(times_s).any():
            return Poses.unknown(len(times_s))
        if self.static:
            rows = np.tile(self.rows[-1], (len(times_s), 1))
        else:
            first = max(bisect.bisect_left(self.times_s, np.nanmin(times_s)) - 1, 0)
            needed = slice(first, bisect.bisect_left(self.times_s, np.nanmax(times_s)) + 1)
            known = np.array(self.times_s[needed])
            table = np.array(self.rows[needed], float)
            rows = interpolate(known, table, times_s, self.max_gap_s, bool(self.datum), self.near_s)
        return Poses(rows[:, POSITION], rows[:, ORIENTATION], self.datum)


class Link(NamedTuple):
    """A frame's poses in its parent frame."""

    parent: str
    buffer: PoseBuffer


class TfBuffer:
    """A TF tree, kept as one pose buffer for each child frame."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.links: dict[str, Link] = {}  # by child frame

    def reset(self) -> None:
        """Forget all but the static transforms, which are not sent again."""
        self.links = {child: link for child, link in self.links.items() if link.buffer.static}

    def add(self, parent: str, child: str, time_s: float, pose: Pose, static: bool) -> None:
        parent = parent.lstrip("/")
        child = child.lstrip("/")
        if child not in self.links or self.links[child].parent != parent:
            self.links[child] = Link(parent, PoseBuffer(static))
        self.links[child].buffer.add(time_s, pose)

    def chain(self, frame: str) -> list[PoseBuffer] | None:
        """The links from a frame up to the map frame, if they are all known."""
        buffers: list[PoseBuffer] = []
        while frame != self.root:
            if frame not in self.links or len(buffers) > len(self.links):
                return None
            frame, buffer = self.links[frame]
            buffers.append(buffer)
        return buffers

    def until_s(self, frame: str) -> float:
        chain = self.chain(frame)
        if chain is None:
            return -np.inf
        return min((buffer.until_s for buffer in chain), default=np.inf)

    def at(self, frame: str, times_s: Array) -> Poses:
        chain = self.chain(frame)
        if chain is None:
            chain = [PoseBuffer()]  # which knows no pose
        poses = Poses.unrotated(np.zeros((len(times_s), 3)))
        positions = poses.positions
        orientations = poses.orientations
        for buffer in chain:
            link = buffer.at(times_s)
            positions = link.positions + link.rotate(positions)
            known = np.isfinite(positions[:, 0])
            if known.any():
                outer = Rotation.from_quat(link.orientations[known])
                inner = Rotation.from_quat(orientations[known])
                orientations[known] = (outer * inner).as_quat()
        return Poses(positions, orientations)
