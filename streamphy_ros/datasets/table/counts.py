"""Times that are written as numbers: counts in some unit, or the bare digits of a date or clock."""

import re

import numpy as np
import pandas as pd

from ...core.arrays import Array
from ...core.errors import StreamphyError
from ...core.times import CALENDAR_FROM_S, DAY_S, seconds_per, ticks_per_second
from . import columns, dates
from .cells import TOLERATED, Cells, finite
from .stamps import Stamps

COMPACT_DATE = r"(19|20)\d\d[01]\d[0-3]\d((\d\d){2,3})?"  # 20240531, perhaps with 1400 or 140000
COMPACT_LAYOUTS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
SPREADSHEET_DAYS = (30_000, 60_000)  # since 1899: from 1982 to 2064
ROUND_STEPS = (1, 2, 2.5, 5, 10)  # times a power of ten: how often loggers sample


def read(cells: Cells, name: str, order: str, has_days: bool) -> Stamps:
    """From a count, in stated units or in those that its size suggests, or from bare digits."""
    values = finite(cells.numbers(name))
    origin = f"'{name}'"
    known = values[np.isfinite(values)]
    if not known.any():
        return Stamps(values, origin)
    stated, _, since = cells.sheet.units[name].partition(" since ")
    factor = seconds_per(stated.lower() or _last_word(name))
    if factor and re.match(r"\s*\d", since):
        epoch = pd.Timestamp(since)
        zone = "UTC" if epoch.tzinfo else ""
        return Stamps(values * factor + epoch.timestamp(), origin, dated=True, zone=zone)
    is_date = "date" in name.lower() or name == cells.roles.get("date")
    if layout := _compact_layout(known, is_date, order):
        text = pd.Series(np.nan_to_num(values)).astype("int64").astype(str).str.zfill(6)
        seconds = dates.unix_s(pd.to_datetime(text, format=layout, errors="coerce"))
        return Stamps(seconds + values % 1, origin, dated=True)
    typical = np.median(dates.sample(pd.Series(known[known != 0])).astype(float))
    if not factor:
        if (is_date and typical < 1e6) or _may_be_spreadsheet_days(known):
            raise StreamphyError(
                f"column '{name}' may count seconds or spreadsheet days; format it as dates, or head "
                f"it '{name} (s)', '{name} (days since 1899-12-30)' or '{name} (ddmmyy)'"
            )
        if shift := _clock_digits(known, cells.heading(name), has_days):
            digits = np.where(_is_hhmmss(values * shift), values * shift, np.nan)
            hour, rest = np.divmod(digits, 1e4)
            return Stamps(3600 * hour + 60 * (rest // 100) + rest % 100, origin, of_day=True)
    per_second = 1 / factor if factor else ticks_per_second(typical)
    seconds = values / per_second
    if typical / per_second >= CALENDAR_FROM_S and (factor or not may_be_ticks(seconds, 1e4)):
        seconds[values == 0] = np.nan  # a receiver that has no time yet
        return Stamps(seconds, origin, dated=True, zone="UTC")
    return Stamps(seconds, origin, of_day=since == "midnight", assumed_units=not factor)


def _last_word(name: str) -> str:
    word = "".join(columns.words(name)[-1:])
    return "" if word == "day" else word  # "time of day" counts no days


def _compact_layout(known: Array, is_date: bool, order: str) -> str | None:
    """The format of dates that are written as digits alone, or None if these are counts."""
    some = [f"{value // 1:06.0f}" for value in known[:: max(len(known) // dates.SAMPLE_CELLS, 1)]]
    digits = int(np.median([len(text) for text in some]))
    if digits == 6 and is_date and order:
        return "".join(f"%{part}" for part in order)
    are_dates = np.mean([bool(re.fullmatch(COMPACT_DATE, text)) for text in some]) > 1 - TOLERATED
    return COMPACT_LAYOUTS.get(digits) if are_dates and (digits > 8 or is_date) else None


def _may_be_spreadsheet_days(known: Array) -> bool:
    low, high = SPREADSHEET_DAYS
    in_range = low < known.min() and known.max() < high
    too_dense_for_seconds = 0 < np.ptp(known) < 1e-3 * len(known)
    return in_range and too_dense_for_seconds and len(np.unique(known % 1)) > 1


def _clock_digits(known: Array, heading: str, has_days: bool) -> int:
    """What makes hhmmss of times of day that are written as digits alone, or 0 for a count."""
    if layout := re.search("hhmm(ss)?", heading.lower()):
        return 1 if layout[1] else 100
    valid = known[_is_hhmmss(known)]
    if len(valid) < (1 - TOLERATED) * len(known) or valid.max() < 100:
        return 0
    # A count would have gone through 60 to 99 on its way to the next hundred.
    skips = np.ptp(valid // 100) > 0 and len(np.unique(valid % 100)) > 5
    if valid.max() > 2400 and (skips or (has_days and valid.min() > DAY_S)):
        return 1
    if has_days:
        raise StreamphyError(
            f"column '{heading}' may count seconds or hold times of day; head it '{heading} (s)', "
            f"'{heading} (hhmmss)' or '{heading} (hhmm)'"
        )
    return 0


def _is_hhmmss(values: Array) -> Array:
    return (values >= 0) & (values <= 24e4) & (values % 100 < 60) & (values % 1e4 < 6000)


def may_be_ticks(seconds: Array, least_s: float) -> bool:
    """Whether the steps are long, even and round, as those of a count of milliseconds would be."""
    steps = np.diff(seconds[: dates.SAMPLE_CELLS])
    steps = steps[steps > 0]
    if not len(steps) or np.median(steps) < least_s:
        return False
    leading = steps / 10 ** np.floor(np.log10(np.median(steps)))
    return any(np.mean(np.abs(leading / step - 1) < 0.05) > 0.75 for step in ROUND_STEPS)
