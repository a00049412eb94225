"""Queues in which readings wait until the poses around their time have arrived."""

from collections import Counter, deque
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.config import Source
from ..core.errors import StreamphyError
from . import messages
from .delay import DelayLine
from .georeference import Measurements
from .messages import Measurement, Pose
from .pose_buffer import Poses, TfBuffer
from .pose_lookup import PoseLookup
from .wind import WindLookup

TIMEOUT_S = 5.0  # how long a reading waits for the pose after it, beyond the usual gap
MAX_WAITING = 50_000  # readings of one source


class Waiting(NamedTuple):
    """What one sensor message held."""

    time_s: float
    arrival_s: float
    measured: list[Measurement]  # one for each of the source's fields
    pose: Pose | None
    platform: str


class SensorQueue:
    """One source's messages, which leave joined to their poses and wind."""

    def __init__(
        self, source: Source, poses: PoseLookup, winds: WindLookup, rejected: Counter[str]
    ) -> None:
        self.source = source
        self.poses = poses
        self.winds = winds
        self.rejected = rejected
        self.waiting: deque[Waiting] = deque()
        self._self_located = not (source.position or source.mooring or source.fixed)

    def add(self, message: Any, time_s: float, arrival_s: float) -> None:
        source = self.source
        measured = [
            messages.measurement(message, path or messages.usual_field(message))
            for path in source.fields
        ]
        pose = _own_pose(source, message) if self._self_located else None
        if pose and pose.px4:  # it has resets and a reference to follow, like a position topic
            self.poses.add(source.topic, time_s, message)
            pose = None
        platform = ""
        if source.columns.platform:
            platform = str(messages.get(message, source.columns.platform))
        if len(self.waiting) >= MAX_WAITING:
            self.waiting.popleft()
            self.rejected["no_position"] += 1
        self.waiting.append(Waiting(time_s - source.delay_s, arrival_s, measured, pose, platform))

    def pop(self, now_s: float) -> list[Measurements]:
        """What has its poses by now, or has timed out: a batch for each field and unit."""
        ready = self._pop_ready(now_s)
        if not ready:
            return []
        source = self.source
        times_s = np.array([item.time_s for item in ready])
        poses = self._poses(ready, times_s)
        platforms = np.array([item.platform for item in ready]) if source.columns.platform else None
        wind = self.winds.at(source, times_s, poses)
        batches = []
        for index, field in enumerate(source.fields):
            measured = [item.measured[index] for item in ready]
            values, sigma, units = map(np.array, zip(*measured, strict=True))
            for unit in np.unique(units):
                batch = Measurements(
                    source, field, times_s, values, poses, sigma, str(unit), platforms, wind
                )
                batches.append(batch.take(units == unit))
        return batches

    def _pop_ready(self, now_s: float) -> list[Waiting]:
        source = self.source
        topics = [topic for topic in (source.position, source.attitude) if topic]
        if self._self_located and not self.waiting[0].pose:
            topics.append(source.topic)
        until_s = self.poses.until_s(source, topics)
        timeout_s = _timeout_s(source) + self.poses.max_gap_s(topics)
        ready = []
        while self.waiting:
            oldest = self.waiting[0]
            if not (oldest.time_s <= until_s or oldest.arrival_s + timeout_s < now_s):
                break
            ready.append(self.waiting.popleft())
        return ready

    def _poses(self, ready: list[Waiting], times_s: Array) -> Poses:
        first = ready[0].pose
        if first is None:
            return self.poses.at(self.source, times_s)
        own = [item.pose or first for item in ready]
        positions = np.array([pose.position for pose in own], float)
        orientations = np.array([pose.orientation for pose in own])
        return self.poses.completed(
            self.source, Poses(positions, orientations, first.datum), times_s
        )


class Pending(NamedTuple):
    """A batch whose positions are in this TF frame."""

    frame: str
    arrival_s: float
    batch: Measurements


class TransformQueue:
    """Readings that came with their own positions, which may still need TF or a delay."""

    def __init__(self, tf: TfBuffer) -> None:
        self.tf = tf
        self._pending: list[Pending] = []
        self._delay_lines: dict[tuple[str, float], DelayLine] = {}

    def add(self, frame: str, arrival_s: float, batches: list[Measurements]) -> None:
        for batch in batches:
            if batch.source.delay_s:
                stamps_s = batch.times_s + batch.source.delay_s
                self._delay_line(batch.source).record(stamps_s, batch.poses, batch.platforms)
            self._pending.append(Pending(frame, arrival_s, batch))

    def pop(self, now_s: float) -> list[Measurements]:
        """The batches that need wait no longer, in the map frame."""
        ready = []
        waiting = []
        for pending in self._pending:
            if self._must_wait(pending, now_s):
                waiting.append(pending)
            else:
                ready.append(self._transformed(pending.batch, pending.frame))
        self._pending = waiting
        return ready

    def _must_wait(self, pending: Pending, now_s: float) -> bool:
        source = pending.batch.source
        until_s = self.tf.until_s(pending.frame)
        if source.delay_s < 0:
            until_s = min(until_s, self._delay_line(source).until_s)
        newest_s = pending.batch.times_s.max(initial=-np.inf)
        return until_s < newest_s and now_s < pending.arrival_s + _timeout_s(source)

    def _transformed(self, batch: Measurements, frame: str) -> Measurements:
        poses = batch.poses
        if batch.source.delay_s:
            stamps_s = batch.times_s + batch.source.delay_s
            line = self._delay_line(batch.source)
            poses = line.delayed(batch.source.delay_s, stamps_s, poses, batch.platforms)
        if frame != self.tf.root:
            link = self.tf.at(frame, batch.times_s)
            poses = link.translate(link.rotate(poses.positions))
        return replace(batch, poses=poses)

    def _delay_line(self, source: Source) -> DelayLine:
        key = (source.topic, source.delay_s)
        return self._delay_lines.setdefault(key, DelayLine())


def _timeout_s(source: Source) -> float:
    """A negative delay puts a reading among poses that have yet to come."""
    return TIMEOUT_S + max(-source.delay_s, 0)


def _own_pose(source: Source, message: Any) -> Pose:
    """The position in a sensor's own message."""
    names = source.columns
    east = names.lon or names.x
    north = names.lat or names.y
    if east and north:
        up = 0.0
        if names.depth:
            up = -messages.number(message, names.depth)
        elif names.z:
            up = messages.number(message, names.z)
        position = (messages.number(message, east), messages.number(message, north), up)
        return Pose(position, datum="sea_level" if names.lat else "")
    pose = messages.pose(message)
    if pose is None:
        raise StreamphyError("it holds no position; give the source a `position` or a `mooring`")
    return pose
