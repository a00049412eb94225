"""Read any mix of logs as one recording."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..core.arrays import Array
from ..core.config import Config, Source
from ..core.errors import StreamphyError
from ..core.files import sha256
from ..core.readings import MAX_MAGNITUDE, NO_ROWS, TIME_US, VALUE, ordered
from ..core.times import CALENDAR_FROM_S, DAY_S, MAX_STAMP_US, period
from ..inputs.georeference import Georeferencer, stated_dims
from ..model.model import Model
from .bag.log import BagLog
from .bag.reader import SUFFIXES, files
from .dimensions import varies_with_height
from .sources import Log, assigned
from .table.log import TableLog

MAX_READINGS = 20_000_000
MIN_READINGS = 20  # to tell stray stamps
STRAY_SPANS = 100  # a stamp is stray this many recording lengths, and a day, from the others
RECENT_S = 1e9  # 2001. Beside older logs, one from 1970 may really be that old.


@dataclass
class Recording:
    """Sorted rows, in the estimator's domain, and what is known about where they came from."""

    rows: Array
    georeferencer: Georeferencer
    notes: list[str] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)

    @property
    def rejected(self) -> Counter[str]:
        return self.georeferencer.rejected


def open_log(path: Path, config: Config, definitions: Sequence[Path], stack: ExitStack) -> Log:
    path = path.parent if path.name == "metadata.yaml" else path
    if path.is_dir() or path.suffix in SUFFIXES:
        return BagLog(path, definitions, stack)
    return TableLog(path, config)


def read(
    logs: Sequence[Log],
    config: Config,
    model: Model | None,
    values: list[str],
    position: str | None,
    crop: Callable[[Array], Array] = np.asarray,
    track: Log | None = None,
) -> Recording:
    """Merge the logs. Unless something states the map's dimensions, the readings decide them.

    `position` is a bag's topic, and `track` a log that places all the tables' readings.
    """
    inputs = assigned(logs, config, model, values, position)
    logs = list(dict.fromkeys([*logs, *filter(None, [track])]))
    config = config.model_copy(update={"sources": [s for _, sources in inputs for s in sources]})
    georeferencer = Georeferencer(config, model, default_dims=3)
    rows = _clean(_all_rows(inputs, track, georeferencer), georeferencer.rejected)
    if unused := [log for log, sources in inputs if not (sources or log.notes)]:
        raise StreamphyError(
            f"{unused[0].path} has none of the values, and was not needed for positions; give it "
            f"with --position, or choose from: {', '.join(unused[0].mappable())}"
        )
    notes: list[str] = []
    for log in logs:  # a track may serve another mission next
        notes += dict.fromkeys(log.notes)
        log.notes.clear()
    if not len(rows):
        counts = [f"{count} with {reason}" for reason, count in (+georeferencer.rejected).items()]
        causes = counts or ["the values are all missing"]
        raise StreamphyError(
            f"found no usable reading ({'; '.join(causes + notes)}); "
            "check the value and the position"
        )
    rows = crop(rows)
    if not stated_dims(config, model) and (_maps_height(inputs) or not varies_with_height(rows)):
        georeferencer.flatten(rows)
    notes += _map_notes(rows, georeferencer)
    damage = [line for log in logs if isinstance(log, BagLog) for line in log.reader.damage]
    hashes = {f"{n}: {log.path.name}": sha256(*files(log.path)) for n, log in enumerate(logs, 1)}
    return Recording(rows, georeferencer, notes, damage, hashes)


def _all_rows(
    inputs: list[tuple[Log, list[Source]]], track: Log | None, georeferencer: Georeferencer
) -> Array:
    logs = [log for log, _ in inputs]
    parts = [NO_ROWS]
    typical_s = {}  # of each log
    count = 0
    for log, sources in inputs:
        first = len(parts)
        for rows in filter(len, _stream(log, sources, logs, track, georeferencer)):
            parts.append(rows)
            count += len(rows)
            if count > MAX_READINGS:
                raise StreamphyError(
                    f"the logs hold over {MAX_READINGS:,} readings; replay them in parts"
                )
        if isinstance(log, BagLog):  # a clock that was set in the recording was wrong before that
            shift_s = log.leap_s + (georeferencer.config.clock(log.path).offset_s or 0)
            for rows in parts[first:]:
                rows[:, TIME_US] += round(shift_s * 1e6)
        if parts[first:]:
            typical_s[log.path] = float(np.median(parts[-1][:, TIME_US])) / 1e6
    _check_one_clock(typical_s)
    return np.concatenate(parts)


def _stream(
    log: Log,
    sources: list[Source],
    logs: list[Log],
    track: Log | None,
    georeferencer: Georeferencer,
) -> Iterable[Array]:
    if isinstance(log, TableLog):
        return log.rows(sources, georeferencer, logs, track)
    if sources and track:
        raise StreamphyError(f"{log.path} is a bag, so --position has to be one of its topics")
    return log.rows(sources, georeferencer) if sources else []


def _check_one_clock(stamps_s: dict[Path, float]) -> None:
    """From a typical stamp of each log."""
    undated = [path for path, stamp_s in stamps_s.items() if 0 <= stamp_s < CALENDAR_FROM_S]
    dated_s = [stamp_s for stamp_s in stamps_s.values() if stamp_s >= CALENDAR_FROM_S]
    if undated and min(dated_s, default=0) > RECENT_S:
        raise StreamphyError(
            f"{undated[0]} has no dates, and other logs have; "
            f"give --clock-offset {undated[0].name}=SECONDS since 1970, or --separate"
        )


def _maps_height(inputs: list[tuple[Log, list[Source]]]) -> bool:
    """Whether height is itself a value to be mapped, and so not an axis."""
    return any(isinstance(log, BagLog) and log.maps_height(sources) for log, sources in inputs)


def _map_notes(rows: Array, georeferencer: Georeferencer) -> list[str]:
    variables = georeferencer.variables
    notes = [
        f"{name} is a direction in {variables.angle_units.get(name) or 'deg'}, "
        "and is mapped as its sine and cosine."
        for name in variables.directions
    ]
    if np.ptp(rows[:, TIME_US]):
        notes.append(f"The readings run from {period(*rows[[0, -1], TIME_US] / 1e6)}.")
    return [*notes, f"The map is {georeferencer.dims}-D."]


def _clean(rows: Array, rejected: Counter[str]) -> Array:
    """Sort, and drop what has no time or value, repeats, and a few stamps far from all others."""
    limits = [("bad_time", TIME_US, MAX_STAMP_US), ("bad_value", VALUE, MAX_MAGNITUDE)]
    for reason, column, limit in limits:
        rows = _kept(rows, np.abs(rows[:, column]) < limit, reason, rejected)
    count = len(rows)
    rows = ordered(rows)
    rejected["duplicate"] += count - len(rows)
    if len(rows) >= MIN_READINGS:
        trimmed = 1 + len(rows) // 100
        early_us = rows[trimmed, TIME_US]
        late_us = rows[-1 - trimmed, TIME_US]
        margin_us = max(STRAY_SPANS * (late_us - early_us), DAY_S * 1e6)
        near = (rows[:, TIME_US] > early_us - margin_us) & (rows[:, TIME_US] < late_us + margin_us)
        rows = _kept(rows, near, "stray_stamp", rejected)
    return rows


def _kept(rows: Array, sound: Array, reason: str, rejected: Counter[str]) -> Array:
    rejected[reason] += int(np.count_nonzero(~sound))
    return rows if sound.all() else rows[sound]
