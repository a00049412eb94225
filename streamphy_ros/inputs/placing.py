"""The last stage of every input: measurements with poses become an estimator's rows."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from .. import readings
from ..arrays import Array
from ..config import Config, Source, Variable
from ..errors import StreamphyError
from ..model.folder import Model
from . import units
from .site import Site, valid_fixes
from .tracks import Poses

MAX_PLATFORMS = 10_000


@dataclass(frozen=True)
class Batch:
    """N measurements of one field of one source."""

    source: Source
    field: str
    times: Array
    values: Array
    poses: Poses
    sigma: Array | float = 0.0
    units: str = ""  # as the data states them
    platforms: Array | None = None  # names (N,), where one source carries several
    wind: Array | None = None  # (N, 2), east and north


def variable_name(source: Source, field: str) -> str:
    """A variable is called after its field, unless the source names it."""
    if source.variable:
        return (
            source.variable
            if len(source.fields) == 1
            else f"{source.variable}_{source.fields.index(field)}"
        )
    if not source.topic:
        return field or "value"
    return re.sub(r"\[(\d+)\]", r"_\1", field.rpartition(".")[2]) or "value"


class Placer:
    def __init__(self, config: Config, model: Model | None) -> None:
        self.config, self.rejected = config, Counter[str]()
        self.site = Site(config, bool(model and model.grid.geographic))
        self.names: dict[int, str] = {}  # of each source id
        self.vehicles: dict[int, str] = {}
        named = dict.fromkeys(variable_name(s, f) for s in config.sources for f in s.fields)
        if model:
            known = model.manifest.variables
            self.variables = [
                Variable(name=v.name, units=v.units, nonnegative=v.nonnegative) for v in known
            ]
        else:
            declared = [variable.model_copy() for variable in config.variables]
            self.variables = declared or [Variable(name=name) for name in named or ["value"]]
        self.dims = (
            len(model.grid.axes)
            if model
            else len(config.bounds or config.shape or []) or config.dims or 2
        )
        for source in config.sources:
            for field in source.fields:
                units.conversion(
                    source.units or "", self.variables[self.channel(source, field)].units
                )

    def channel(self, source: Source, field: str) -> int:
        name, names = variable_name(source, field), [variable.name for variable in self.variables]
        matches = [i for i, known in enumerate(names) if known.lower() == name.lower()]
        if not matches and (len(names) > 1 or len(source.fields) > 1):
            raise StreamphyError(
                f"'{name}' is not a variable here; set `variable` to one of: {', '.join(names)}"
            )
        return names.index(name) if name in names else [*matches, 0][0]

    def rows(self, batch: Batch) -> Array:
        source, count = batch.source, len(batch.times)
        channel = self.channel(source, batch.field)
        variable, given = self.variables[channel], source.units or batch.units
        variable.units = variable.units or given
        factor, offset = units.conversion(given, variable.units)
        places = self._places(source, batch.poses)
        wind = None if batch.wind is None else np.nan_to_num(batch.wind) @ self.site.rotation
        sigma = np.where(np.asarray(batch.sigma) > 0, batch.sigma, source.sigma or 0) * factor
        values = (batch.values * factor + offset)[:, None]
        ids = self._ids(source, batch.platforms)
        rows = readings.pack(batch.times, places[:, : self.dims], values, sigma, ids, wind)[:, 0]
        rows[:, readings.CHANNEL] = channel
        placed = np.isfinite(places[:, :2]).all(1)
        self.rejected["no_position"] += count - int(placed.sum())
        return rows[placed]

    def _places(self, source: Source, poses: Poses) -> Array:
        if source.offset[0] or source.offset[1]:
            poses = poses.moved(
                poses.turned(np.tile(np.array(source.offset, float), (len(poses.places), 1)))
            )
        elif source.offset[2]:
            poses = replace(poses, places=poses.places + source.offset)
        places = poses.places
        if poses.datum:
            datum, valid = source.altitude or poses.datum, valid_fixes(places[:, 0], places[:, 1])
            places = np.where(valid[:, None], places, np.nan)
            if datum == "ellipsoid":
                places[:, 2] -= self.config.geoid_offset_m
            elif datum == "home" and self.site.origin:
                places[:, 2] += self.site.origin[2]
            places[valid] = self.site.from_earth(places[valid])
        return self.site.to_domain(places)

    def _ids(self, source: Source, platforms: Array | None) -> Array | int:
        if platforms is None and not (source.topic or source.vehicle):
            return readings.ANONYMOUS
        found, which = np.unique([""] if platforms is None else platforms, return_inverse=True)
        ids = []
        for platform in map(str, found):
            name = " ".join(filter(None, [source.topic or source.vehicle, platform]))
            ids.append(readings.source_id(name))
            if ids[-1] not in self.names:
                if len(self.names) >= MAX_PLATFORMS:
                    raise StreamphyError(
                        f"over {MAX_PLATFORMS:,} platforms; check `columns.platform`"
                    )
                self.names[ids[-1]] = name
                self.vehicles[ids[-1]] = (
                    platform or source.vehicle or source.position or source.topic
                )
        return np.array(ids)[which]


def standing(source: Source, count: int) -> Poses | None:
    """The poses of a source that does not move."""
    place = source.fixed or (
        source.mooring and [source.mooring[1], source.mooring[0], *source.mooring[2:]]
    )
    if not place:
        return None
    places = np.tile([*place, 0.0][:3], (count, 1))
    return Poses(places, np.tile([0.0, 0, 0, 1], (count, 1)), "sea_level" if source.mooring else "")
