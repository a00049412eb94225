"""Readings from a sheet, placed by its own positions or by the tracks of other logs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from ...core.arrays import Array
from ...core.config import Config, Source
from ...core.errors import StreamphyError
from ...core.times import CALENDAR_FROM_S, DAY_S
from ...inputs.georeference import Georeferencer, Measurements
from ..track import Join, Track, is_stationary
from . import columns
from .cells import finite
from .excerpt import Excerpt, named_columns
from .formats import open_sheet, reading

BATCH_ROWS = 16_384  # few enough to stay in the processor's cache


class TrackLog(Protocol):
    """A log that may say where a source in another log was."""

    def has(self, value: str) -> bool: ...

    def track(self, source: Source, middle_s: float | None) -> Track | None: ...


class TableLog:
    """A sheet's columns as sources, and its rows as readings or as a track."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path = path
        self.config = config
        self.notes = list[str]()
        self.sheet = open_sheet(path, config.table)

    def has(self, value: str) -> bool:
        return bool(columns.matches(self.sheet.columns, value))

    def mappable(self) -> list[str]:
        roles = columns.roles(self.sheet, {}, [])
        labelling = ("time", "date", "platform", "lat", "lon", "x", "y", *columns.DATE_PARTS)
        used = [roles.get(role) for role in labelling]
        return [name for name in self.sheet.columns if name not in used]

    def sources(self, values: list[str], position: str | None) -> list[Source]:
        return [Source(field=value, position=position) for value in values]

    def completed(self, source: Source) -> Source:
        """A source with the units that its column states, which tell whether it is a direction."""
        if source.units or not source.field or len(source.fields) > 1:
            return source
        with reading(self.path):
            column = columns.find(self.sheet.columns, source.fields[0])
        return source.model_copy(update={"units": self.sheet.units[column] or None})

    @np.errstate(invalid="ignore")  # NumPy 1 warns of a remainder of NaN
    def track(self, source: Source, middle_s: float | None) -> Track | None:
        """Its positions, if any, for a source in another log whose times lie around `middle_s`."""
        named = {role: name for role, name in named_columns(source).items() if self.has(name)}
        with reading(self.path):
            excerpt = Excerpt.of(self.path.name, self.sheet, source, [], named, self.config.table)
            excerpt = excerpt.in_utc(self.config.clock(self.path, has_readings=False), middle_s)
        if not (excerpt.times and excerpt.is_placed):
            return None
        self.notes.append(f"{self.path.name}: {', '.join(excerpt.described())}")
        return excerpt.track

    def rows(
        self,
        sources: list[Source],
        georeferencer: Georeferencer,
        logs: Sequence[TrackLog],
        chosen: TrackLog | None,
    ) -> Iterator[Array]:
        """Placed by the `chosen` log; or else by the sheet, or by other `logs` where it cannot."""
        default = georeferencer.variables.names[0]
        for source in sources:
            for batch in self.measurements(source, default, georeferencer.rejected, logs, chosen):
                with reading(self.path):
                    for start in range(0, len(batch.values), BATCH_ROWS):
                        yield georeferencer.rows(batch.take(slice(start, start + BATCH_ROWS)))

    @np.errstate(invalid="ignore")
    def measurements(
        self,
        source: Source,
        default: str,
        rejected: Counter[str],
        logs: Sequence[TrackLog] = (),
        chosen: TrackLog | None = None,
    ) -> list[Measurements]:
        """One batch for each of the source's fields. An unnamed field is the column `default`."""
        fields = [field or default for field in source.fields]
        # A log with the same column is another sensor's, perhaps on another vehicle.
        others = [chosen] if chosen else [log for log in logs if not log.has(fields[0])]
        clock = self.config.clock(self.path)
        with reading(self.path):
            names = [columns.find(self.sheet.columns, field) for field in fields]
            named = {
                role: name
                for role, name in named_columns(source).items()
                if self.has(name) or not any(log.has(name) for log in others)
            }
            own = Excerpt.of(self.path.name, self.sheet, source, names, named, self.config.table)
            middle_s = _middle_s([own.in_utc(clock).track]) if others else None
        tracks = []
        if not is_stationary(source) and (chosen or not own.is_placed):
            tracks = [track for log in others if (track := log.track(source, middle_s))]
        with reading(self.path):
            if not tracks and (chosen or not (own.is_placed or is_stationary(source))):
                raise StreamphyError(_why_unplaced(own, names[0], bool(others), bool(chosen)))
            if not own.times:
                own.check_static(source, bool(tracks))
            own = own.in_utc(clock, _middle_s(tracks))
            pairs = zip(source.fields, names, strict=True)
            batches = [_batch(source, *pair, own, tracks, rejected) for pair in pairs]
        taken = [*(f"value from '{name}'" for name in names), *own.described(bool(tracks))]
        self.notes.append(f"{self.path.name}: {', '.join(taken)}")
        if not own.times:
            self.notes.append(f"{self.path.name} has no time column, so it is a static field.")
        return batches


def _why_unplaced(own: Excerpt, value: str, has_others: bool, chosen: bool) -> str:
    if chosen:
        return (
            "--position needs a log with times and fixes, and a source that is not moored or fixed"
        )
    cause = "there is no position (lat and lon, or x and y)"
    if own.cells.taken.keys() & {"lat", "x"}:
        cause = "no row has a fix"
    return (
        f"{cause}{', and no other log has a track for it' * has_others}; give the flight log with "
        "--position, or in --config name those `columns` or give "
        f"`sources: [{{field: {value}, mooring: [LAT, LON]}}]`"
    )


def _batch(
    source: Source, field: str, name: str, own: Excerpt, tracks: list[Track], rejected: Counter[str]
) -> Measurements:
    cells = own.cells
    values = cells.measured(name)
    # An empty cell is no reading: sensors of different rates often share a table.
    present = np.isfinite(values)
    timed = np.isfinite(own.track.stamps_s)
    rejected["bad_value"] += int(np.count_nonzero(np.isinf(values) & timed))
    rejected["bad_time"] += int(np.count_nonzero(present & ~timed))
    rows = np.flatnonzero(present & timed)
    times_s = own.track.stamps_s[rows] - source.delay_s
    poses, wind = Join(source, own.track, rows, tracks).poses_and_wind()
    sigma = finite(cells.numbers(cells.take("sigma")))[rows] if "sigma" in cells.roles else 0.0
    units = cells.sheet.units[name]
    platforms = own.track.platforms_of(rows)
    batch = Measurements(source, field, times_s, values[rows], poses, sigma, units, platforms, wind)
    if np.all(times_s[1:] >= times_s[:-1]):
        return batch
    return batch.take(np.argsort(times_s, kind="stable"))  # the first anchors the map frame


def _middle_s(tracks: Sequence[Track]) -> float | None:
    """The middle of tracks that are dated and last under a day, which can date a time of day."""
    stamps_s = np.concatenate([np.empty(0), *(track.stamps_s for track in tracks)])
    stamps_s = stamps_s[stamps_s > CALENDAR_FROM_S]
    return float(np.median(stamps_s)) if len(stamps_s) and np.ptp(stamps_s) < DAY_S else None
