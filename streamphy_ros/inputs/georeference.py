"""The last stage of every input: measurements with poses become an estimator's rows."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ..core import readings
from ..core.arrays import Array
from ..core.config import Config, Source
from ..core.errors import StreamphyError
from ..model.model import Model
from .frames import MapFrame, valid_fixes, with_height
from .pose_buffer import Poses
from .projected_frame import ProjectedFrame
from .variables import Variables

MAX_PLATFORMS = 10_000


@dataclass(frozen=True)
class Measurements:
    """N measurements of one field of one source."""

    source: Source
    field: str
    times_s: Array
    values: Array
    poses: Poses
    sigma: Array | float = 0.0
    units: str = ""  # as the data states them
    platforms: Array | None = None  # names (N,), where one source carries several
    wind: Array | None = None  # (N, 2), east and north

    def take(self, index: Array | slice) -> "Measurements":
        return replace(
            self,
            times_s=self.times_s[index],
            values=self.values[index],
            poses=self.poses.take(index),
            sigma=self.sigma[index] if isinstance(self.sigma, np.ndarray) else self.sigma,
            platforms=None if self.platforms is None else self.platforms[index],
            wind=None if self.wind is None else self.wind[index],
        )


class Georeferencer:
    """Puts measurements in the estimator's domain, and gives them a channel and a source id."""

    def __init__(self, config: Config, model: Model | None, default_dims: int = 2) -> None:
        self.config = config
        self.rejected = Counter[str]()
        self.map_frame = MapFrame(config, bool(model and model.grid.geographic))
        if model and model.projection:
            self.map_frame = ProjectedFrame(config, model.projection)
        self.names: dict[int, str] = {}  # of each source id
        self.vehicles: dict[int, str] = {}
        self.variables = Variables(config, model)
        self.dims = stated_dims(config, model) or default_dims

    def rows(self, batch: Measurements) -> Array:
        source = batch.source
        sigma = np.where(np.asarray(batch.sigma) > 0, batch.sigma, source.sigma or 0)
        channels = self.variables.convert(source, batch.field, batch.values, sigma, batch.units)
        positions = self._positions(source, batch.poses)[:, : self.dims]
        wind = None if batch.wind is None else self._wind(np.nan_to_num(batch.wind), positions)
        ids = self._ids(source, batch.platforms)
        located = np.isfinite(positions[:, :2]).all(1)
        self.rejected["no_position"] += int(np.count_nonzero(~located))
        parts = []
        for channel, values, noise in channels:
            packed = readings.pack(batch.times_s, positions, values[:, None], noise, ids, wind)
            rows = packed[located, 0]
            rows[:, readings.CHANNEL] = channel
            parts.append(rows)
        return np.concatenate(parts)

    def flatten(self, rows: Array) -> None:
        """Map in two dimensions from now on, and drop the heights of these earlier rows."""
        self.dims = 2
        rows[:, readings.Z] = 0

    def _positions(self, source: Source, poses: Poses) -> Array:
        """Where the sensor itself was, in the domain."""
        forward, left, up = source.offset
        if forward or left:
            lever_arm = np.tile(np.array(source.offset, float), (len(poses.positions), 1))
            poses = poses.translate(poses.rotate(lever_arm))
        elif up:  # this needs no attitude
            poses = replace(poses, positions=poses.positions + source.offset)
        positions = poses.positions
        if poses.datum:
            positions = self._from_earth(positions, source.altitude or poses.datum)
        return self.map_frame.to_domain(positions)

    def _wind(self, wind: Array, positions: Array) -> Array:
        """From east and north to the domain's axes."""
        if isinstance(self.map_frame, ProjectedFrame):
            return self.map_frame.domain.along_axes(wind, positions)
        return wind @ self.map_frame.rotation

    def _from_earth(self, positions: Array, datum: str) -> Array:
        valid = valid_fixes(positions[:, 0], positions[:, 1])
        positions = np.where(valid[:, None], positions, np.nan)
        if datum == "ellipsoid":
            positions[:, 2] -= self.config.geoid_offset_m
        elif datum == "home":  # these heights count from the map frame's zero
            if valid.any() and not self.map_frame.on_earth:  # anchor it at sea level
                self.map_frame.from_earth(positions[valid][:1] * (1, 1, 0))
            if self.map_frame.origin:
                positions[:, 2] += self.map_frame.origin[2]
        positions[valid] = self.map_frame.from_earth(positions[valid])
        return positions

    def _ids(self, source: Source, platforms: Array | None) -> Array | int:
        if platforms is None and not (source.topic or source.vehicle):
            return readings.ANONYMOUS
        found, which = np.unique([""] if platforms is None else platforms, return_inverse=True)
        ids = [self._register(source, str(platform)) for platform in found]
        return np.array(ids)[which]

    def _register(self, source: Source, platform: str) -> int:
        name = " ".join(filter(None, [source.topic or source.vehicle, platform]))
        source_id = readings.source_id(name)
        if source_id not in self.names:
            if len(self.names) >= MAX_PLATFORMS:
                raise StreamphyError(f"over {MAX_PLATFORMS:,} platforms; check `columns.platform`")
            self.names[source_id] = name
            self.vehicles[source_id] = platform or source.vehicle or source.position or source.topic
        return source_id


def stated_dims(config: Config, model: Model | None) -> int | None:
    """The map's number of dimensions, if the model or the configuration decides it."""
    if model:
        return len(model.grid.axes)
    axes = config.bounds or config.shape
    return len(axes) if axes else config.dims


def stationary_poses(source: Source, count: int) -> Poses | None:
    """The poses of a source that does not move, or None if it does."""
    if source.fixed:
        return Poses.unrotated(np.tile(with_height(source.fixed), (count, 1)))
    if source.mooring:
        lat, lon, height = with_height(source.mooring)
        return Poses.unrotated(np.tile([lon, lat, height], (count, 1)), "sea_level")
    return None
