"""Readings from a bag, through the same message synchronizer as a live node's."""

import functools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ...core.arrays import Array
from ...core.config import Source
from ...core.errors import StreamphyError
from ...core.times import CALENDAR_FROM_S
from ...inputs import messages, pointcloud
from ...inputs.georeference import Georeferencer
from ...inputs.message_sync import READINGS, TF, TF_STATIC, MessageSynchronizer
from ..track import ATTITUDE, HEIGHT, POSITION, Track, attitudes, vectors
from .reader import BagReader

DRAIN_EVERY = 2000  # messages
# Types that hold nothing to map, and are not worth decoding.
SKIPPED_TYPES = (
    "Image",
    "LaserScan",
    "OccupancyGrid",
    "MarkerArray",
    "TFMessage",
    "Log",
    "ParameterEvent",
)
PLAIN_NAMES = ("data", "raw", "value")
HEIGHT_FIELD = re.compile(r"(^|\.)(z|alt|altitude|altitude_msl_m|hgt|height|depth)$")


class BagLog:
    """A bag's topics as sources, and its messages as readings."""

    def __init__(self, path: Path, definitions: Sequence[Path], stack: ExitStack) -> None:
        self.path = path
        self.reader = BagReader(path, definitions, stack)
        self.notes = list[str]()
        self.leap_s = 0.0  # what the clocks gained by being set; known once `rows` has run
        self.types = {c.topic: c.msgtype for c in self.reader.connections}
        self.sample = functools.cache(self._sample)

    def _sample(self, topic: str) -> Any:
        """A topic's first message, or None if it cannot be decoded."""
        try:
            connection, _, data = next(self.reader.messages([topic]))
            return self.reader.decode(connection, data)
        except Exception:
            return None

    def _readable(self) -> list[str]:
        return [
            t
            for t, kind in self.types.items()
            if not kind.endswith(SKIPPED_TYPES) and self.sample(t) is not None
        ]

    def mappable(self) -> list[str]:
        names = []
        for topic in self._readable():
            message = self.sample(topic)
            if pointcloud.is_cloud(message):
                fields = [field.name for field in message.fields]
            else:
                fields = list(messages.numeric_fields(message))
            names += [f"{topic}.{field}" for field in fields]
        return names

    def _matches(self, name: str) -> list[str]:
        if name in self.types:
            return [name]
        namespace = "" if name.startswith("/") else "(.*/)?"
        pattern = namespace + re.escape(name) + r"(_v\d+)?"
        return [topic for topic in self.types if re.fullmatch(pattern, topic)]

    def has(self, value: str) -> bool:
        return bool(self._matches(value.partition(".")[0]))

    def topic(self, name: str) -> str:
        """The bag's topic of that name, with or without its namespace or a PX4 version suffix."""
        matches = self._matches(name)
        if len(matches) != 1:
            raise StreamphyError(
                f"{self.path} has no single topic '{name}'; choose from: {', '.join(matches or self.types)}"
            )
        if self.sample(matches[0]) is None:
            raise StreamphyError(
                f"cannot decode {matches[0]}, of type {self.types[matches[0]]}; give its .msg files with "
                "--msg, from the version that the sender ran (px4_msgs must match the firmware)"
            )
        return matches[0]

    def _pose(self, topic: str) -> messages.Pose | None:
        """The first pose of a topic that says where the vehicle is, not just its attitude."""
        try:
            pose = messages.pose(self.sample(topic))
        except (StreamphyError, AttributeError, TypeError):
            return None
        if pose and (pose.datum or np.isfinite(pose.position[0]) or "position" in topic):
            return pose
        return None

    def sources(self, values: list[str], position: str | None) -> list[Source]:
        return [self._source(value, position, several=len(values) > 1) for value in values]

    def _source(self, value: str, position: str | None, several: bool) -> Source:
        """The source that TOPIC or TOPIC.FIELD describes."""
        name, _, field = value.partition(".")
        topic = self.topic(name)
        message = self.sample(topic)
        if pointcloud.is_cloud(message):
            return Source(topic=topic, field=field)
        field = field or messages.usual_field(message)
        prefixes = (f"{field}.", f"{field}[")
        parts = [path for path in messages.numeric_fields(message) if path.startswith(prefixes)]
        if not parts:
            messages.number(message, field)  # raises if there is no such field
        if not position:
            position = None if self._pose(topic) else self._position()
        # Two topics of `temperature` are one variable, but two of plain `data` need not be.
        variable = None
        if several and field in PLAIN_NAMES:
            words = [word for word in topic.split("/") if word and word not in PLAIN_NAMES]
            variable = words[-1] if words else None
        self.notes.append(
            f"{self.path.name}: {field} from {topic}, position from {position or topic}"
        )
        return Source(topic=topic, field=parts or field, position=position, variable=variable)

    def completed(self, source: Source) -> Source:
        """A configured source with its field spelled out, which then names the variable."""
        message = self.sample(self.topic(source.topic))
        if source.field or pointcloud.is_cloud(message):
            return source
        return source.model_copy(update={"field": messages.usual_field(message)})

    def _position(self) -> str:
        poses = {topic: pose for topic in self._readable() if (pose := self._pose(topic))}
        choices = [topic for topic, pose in poses.items() if pose.datum] or list(poses)
        if len(choices) == 1:
            return choices[0]
        if choices:
            raise StreamphyError(
                f"{self.path} has several positions; give --position one of: {', '.join(poses)}"
            )
        raise StreamphyError(
            f"{self.path} has no position topic; give --position tf:FRAME, or a `mooring` in --config"
        )

    def track(self, source: Source, middle_s: float | None) -> Track:
        """The poses of a position topic, for a source in another log."""
        topic = self.topic(source.position or self._position())
        times_s = []
        poses = []
        for connection, arrival_ns, data in self.reader.messages([topic]):
            message = self.reader.decode(connection, data)
            stamp_s = messages.stamp(message)
            times_s.append(stamp_s if stamp_s > CALENDAR_FROM_S else arrival_ns / 1e9)
            poses.append(messages.pose(message) or messages.Pose(messages.NO_POSITION))
        datum = max(pose.datum for pose in poses)
        positions = np.array(
            [p.position if p.datum == datum else messages.NO_POSITION for p in poses]
        )
        orientations = np.array([pose.orientation for pose in poses])
        quantities = {
            POSITION: vectors(positions[:, 0], positions[:, 1], datum=datum),
            HEIGHT: vectors(positions[:, 2]),
            ATTITUDE: attitudes(orientations),
        }
        self.notes.append(f"{self.path.name}: position from {topic}")
        return Track.of(self.path.name, np.array(times_s), quantities)

    def maps_height(self, sources: list[Source]) -> bool:
        return any(HEIGHT_FIELD.search(field) for source in sources for field in source.fields)

    def rows(self, sources: list[Source], georeferencer: Georeferencer) -> Iterator[Array]:
        config = georeferencer.config.model_copy(update={"sources": sources})
        synchronizer = MessageSynchronizer(config, georeferencer)
        routes = self._routes(synchronizer)
        stream = tqdm(
            self.reader.messages(routes),
            self.path.name,
            self._count(routes),
            unit=" messages",
            disable=None,
            leave=False,
        )
        for count, (connection, arrival_ns, data) in enumerate(stream, 1):
            try:
                message = self.reader.decode(connection, data)
            except Exception as error:
                synchronizer.refuse(connection.topic, error)
                continue
            synchronizer.feed(routes[connection.topic], message, arrival_ns / 1e9)
            if count % DRAIN_EVERY == 0:
                yield synchronizer.drain(arrival_ns / 1e9)
        yield synchronizer.drain()
        self.leap_s = synchronizer.clock.leap_s
        self.notes += synchronizer.warnings.values()

    def _routes(self, synchronizer: MessageSynchronizer) -> dict[str, str]:
        """For each of the bag's topics that is needed, its name in the configuration."""
        routes = {}
        for name in synchronizer.handlers:
            if name in synchronizer.required:
                routes[self.topic(name)] = name
            elif name in synchronizer.origins.substitutes.values():
                routes |= {t: name for t in self._matches(name) if self.sample(t) is not None}
            elif name == READINGS:
                continue
            elif self._matches(name):
                routes[self.topic(name)] = name
            else:
                self.notes.append(f"{self.path.name} has no topic {name}, so it was not used")
        clouds = any(self.types[topic].endswith("PointCloud2") for topic in routes)
        if synchronizer.needs_tf or clouds:
            routes |= {topic: topic for topic in (TF, TF_STATIC) if topic in self.types}
        return routes

    def _count(self, topics: Collection[str]) -> int:
        return sum(c.msgcount for c in self.reader.connections if c.topic in topics)

    def clouds(self, name: str, most: int) -> Iterator[tuple[float, dict[str, Array]]]:
        """At most that many evenly spaced clouds of a topic, with their stamps."""
        topic = self.topic(name)
        if not self.types[topic].endswith("PointCloud2"):
            raise StreamphyError(
                f"{topic} is not a PointCloud2; give truth as a cloud with x, y and value"
            )
        stride = 1 + self._count([topic]) // most
        for count, (connection, arrival_ns, data) in enumerate(self.reader.messages([topic])):
            if count % stride == 0:
                cloud = self.reader.decode(connection, data)
                yield messages.stamp(cloud) or arrival_ns / 1e9, pointcloud.decode(cloud)
