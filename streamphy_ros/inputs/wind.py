"""The wind or current at a reading's time, from a fixed or an onboard sensor."""

import math
from collections import defaultdict
from typing import Any

from ..core.arrays import Array
from ..core.config import Source, Wind
from . import messages
from .frames import displacement
from .messages import Pose
from .pose_buffer import PoseBuffer, Poses
from .pose_lookup import PoseLookup

WIND_LASTS_S = 30.0  # a lone wind message serves readings this close to it
VELOCITY_WINDOW_S = 0.5  # over which the vehicle's own velocity is measured


class WindLookup:
    """Buffers each wind topic's velocities, and interpolates them as positions are."""

    def __init__(self, frame_id: str, poses: PoseLookup) -> None:
        self.frame_id = frame_id
        self.poses = poses
        self.onboard: set[str] = set()  # the topics that are in a vehicle's axes
        self.buffers: dict[str, PoseBuffer] = defaultdict(lambda: PoseBuffer(near_s=WIND_LASTS_S))

    def reset(self) -> None:
        self.buffers.clear()

    def add(self, topic: str, wind: Wind, time_s: float, message: Any) -> None:
        onboard = bool(wind.onboard)
        if wind.speed and wind.direction:
            speed = messages.number(message, wind.speed)
            direction = messages.number(message, wind.direction)
            x, y = messages.from_bearing(speed, direction, onboard)
        elif wind.x and wind.y:
            x = messages.number(message, wind.x)
            y = messages.number(message, wind.y)
        else:
            x, y, usually_onboard = messages.wind(message, self.frame_id)
            if wind.onboard is None:
                onboard = usually_onboard
        if onboard:
            self.onboard.add(topic)
        if math.isfinite(x + y):
            self.buffers[topic].add(time_s, Pose((float(x), float(y), 0.0)))

    def at(self, source: Source, times_s: Array, poses: Poses) -> Array | None:
        """The true wind (N, 2), east and north, or None if the source measures none."""
        if source.wind is None:
            return None
        topic = source.wind.topic or source.topic
        wind = self.buffers[topic].at(times_s).positions
        if topic in self.onboard:
            return true_wind(wind, poses, self.poses.at(source, times_s - VELOCITY_WINDOW_S))
        return wind[:, :2]


def true_wind(apparent: Array, poses: Poses, before: Poses) -> Array:
    """The apparent wind (N, 3), turned east and north, plus the vehicle's own velocity.

    `before` are the poses VELOCITY_WINDOW_S earlier.
    """
    if poses.datum:
        moved = displacement(before.positions, poses.positions)
    else:
        moved = (poses.positions - before.positions)[:, :2]
    return poses.rotate(apparent)[:, :2] + moved / VELOCITY_WINDOW_S
