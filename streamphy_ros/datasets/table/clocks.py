"""Each row's time, from the best of the columns that hold one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from ...core.errors import StreamphyError
from ...core.times import CALENDAR_FROM_S, DAY_S
from . import columns, counts, dates
from .cells import Cells, finite, labels
from .sheet import Sheet
from .stamps import MAX_RESOLUTION_S, Stamps, once_set, refined

NUMBER = r"[-+]?[\d,' ]*\.?[\d,]*([eE][-+]?\d+)?"
TIME_WORDS = {"time", "timestamp", "datetime", "clock", "utc", "doy", "julian"}
SHORT_NAMES = ("t", "ts", "tsec", "tms", "sec", "ms")
GPS_EPOCH_S = 315_964_800 - 18  # less the leap seconds, as they have been since 2017
WEEK_S = 7 * DAY_S
CLOCK_PARTS_S = {"hour": 3600, "minute": 60, "second": 1}
ORDERS: dict[bool | None, str] = {True: "dmy", False: "mdy"}  # by `table.day_first`


def candidates(sheet: Sheet, roles: dict[str, str], values: list[str]) -> tuple[list[str], bool]:
    """The columns that may hold the time, and whether their names leave a doubt."""
    free = [name for name in sheet.columns if name not in values]
    names = columns.spelt_as("time", free)
    if names or {"year", "hour"} <= set(roles):
        return names, False
    if "t" in free:
        return ["t"], False
    worded = [name for name in free if TIME_WORDS & set(columns.words(name))]
    return worded + [name for name in free if columns.plain(name) in SHORT_NAMES], True


def read(cells: Cells, names: list[str], doubtful: bool) -> Stamps | None:
    """An absolute time wins over an elapsed one, which may still fill its gaps and refine it."""
    names = [name for name in names if name in cells.frame]
    fractions = [name for name in names if "fract" in cells.sheet.units[name].lower()]
    errors: list[StreamphyError] = []
    dated = _attempt(errors, _days, cells)
    days = dated if dated and dated.dated and not np.nansum(dated.seconds % DAY_S) else None
    whole = [name for name in names if name not in fractions]
    clocks = [_attempt(errors, _column, cells, name, days is not None) for name in whole]
    found = [stamps for stamps in clocks if stamps and not (doubtful and _goes_up_and_down(stamps))]
    found += filter(None, [_clock_parts(cells), _gps_time(cells), None if days else dated])
    found.sort(key=lambda stamps: stamps.rank, reverse=True)  # which the dates then leave tied
    found = [_on_days(stamps, days) for stamps in found] if days else found
    best = max(found, key=lambda stamps: stamps.rank, default=None)
    if errors and not (best and best.dated):
        raise errors[0]
    if best is None:
        return days
    for other in found:
        best = best if other is best else refined(best, other)
    if fraction := [*fractions, cells.roles.get("fraction")][0]:
        best = _with_fraction(best, cells, fraction)
    if best.of_day:
        return replace(best, seconds=dates.unwrapped(best.seconds))
    return replace(best, seconds=once_set(best.seconds)) if best.dated else best


def _attempt(
    errors: list[StreamphyError], reader: Callable[..., Stamps | None], *arguments: object
) -> Stamps | None:
    """A column that cannot be read matters only if no other gives the date."""
    try:
        return reader(*arguments)
    except StreamphyError as error:
        errors.append(error)
        return None


def _with_fraction(stamps: Stamps, cells: Cells, name: str) -> Stamps:
    if np.nansum(stamps.seconds % 1):
        return stamps
    per_second = 1 if "fract" in cells.heading(name).lower() else 1e9
    fraction_s = np.nan_to_num(finite(cells.numbers(name))) / per_second
    return replace(stamps, seconds=stamps.seconds + fraction_s)


def _days(cells: Cells) -> Stamps | None:
    """From columns of year, month and day, or from one of dates, which may hold the time too."""
    if "year" not in cells.roles:
        return _column(cells, cells.roles["date"]) if "date" in cells.roles else None
    parts, origin = _parts(cells, ("year", "month", "day"))
    parts["year"] = dates.full_year(parts["year"].to_numpy())
    seconds = dates.unix_s(pd.to_datetime(parts, errors="coerce"))
    return Stamps(seconds, origin, dated=True, zone=_zone(cells, ""))


def _clock_parts(cells: Cells) -> Stamps | None:
    if "hour" not in cells.roles:
        return None
    parts, origin = _parts(cells, tuple(CLOCK_PARTS_S))
    seconds = parts.to_numpy() @ [CLOCK_PARTS_S[part] for part in parts]
    return Stamps(seconds, origin, of_day=True)


def _parts(cells: Cells, roles: tuple[str, ...]) -> tuple[pd.DataFrame, str]:
    names = {role: cells.roles[role] for role in roles if role in cells.roles}
    parts = pd.DataFrame({role: finite(cells.numbers(name)) for role, name in names.items()})
    return parts, ", ".join(f"'{name}'" for name in names.values())


def _zone(cells: Cells, heading: str) -> str:
    """As a heading, a column of its own or the title states it."""
    named = (
        set(labels(cells.frame[cells.roles["zone"]], lower=False))
        if "zone" in cells.roles
        else set()
    )
    return (
        dates.stated_zone(heading) or " or ".join(sorted(named - {""})[:2]) or cells.sheet.time_zone
    )


def _goes_up_and_down(stamps: Stamps) -> bool:
    """As a temperature or a travel time does, and a clock does not."""
    steps_s = np.diff(stamps.seconds[np.isfinite(stamps.seconds)])
    is_count = not (stamps.dated or stamps.of_day)
    return is_count and abs(np.sign(steps_s).sum()) <= np.count_nonzero(steps_s) / 2


def _on_days(stamps: Stamps, days: Stamps) -> Stamps:
    """Times with the dates that stand beside them."""
    if stamps.dated:
        # Spreadsheets and databases put a bare time of day on their own first day.
        if not np.any(days.seconds > CALENDAR_FROM_S) or np.any(stamps.seconds > DAY_S):
            return stamps
        stamps = replace(stamps, seconds=stamps.seconds % DAY_S, of_day=True)
    days_s = pd.Series(days.seconds).ffill().to_numpy()
    steps_s = np.diff(stamps.seconds)[np.diff(days_s) > 0]
    runs_on = np.any(stamps.seconds > DAY_S) or np.all(steps_s < MAX_RESOLUTION_S)
    if runs_on and np.all(steps_s > 0) and not stamps.of_day:  # through midnight
        days_s = np.nanmin(days_s)
    origin = f"{days.origin} and {stamps.origin}"
    zone = stamps.zone or days.zone
    return Stamps(days_s + stamps.seconds, origin, True, False, zone, stamps.assumed_units)


def _gps_time(cells: Cells) -> Stamps | None:
    if not {"gps_week", "gps_ms"} <= set(cells.roles):
        return None
    week = cells.numbers(cells.roles["gps_week"])
    seconds = GPS_EPOCH_S + WEEK_S * week + cells.numbers(cells.roles["gps_ms"]) / 1e3
    origin = f"'{cells.roles['gps_week']}' and '{cells.roles['gps_ms']}'"
    return Stamps(finite(np.where(week > 0, seconds, np.nan)), origin, dated=True, zone="UTC")


def _column(cells: Cells, name: str, has_days: bool = False) -> Stamps:
    column = cells.frame[name]
    if column.dtype.kind == "M":
        return Stamps(dates.unix_s(column), f"'{name}'", dated=True, zone="UTC")
    heading = cells.heading(name)
    zone = _zone(cells, heading)
    order = ORDERS.get(cells.settings.day_first) or dates.stated_order(heading)
    some = cells.present(dates.sample(column))
    if column.dtype.kind in "fiu" or some.empty or some.str.fullmatch(NUMBER).mean() > 0.5:
        stamps = counts.read(cells, name, order, has_days)
        return replace(stamps, zone=stamps.zone or zone)
    written = dates.read_iso(column)
    if written is None:
        written = dates.read_text(column, heading, order)
        seconds = pd.Series(written.seconds, column.index)
        cells.check_read(name, seconds, "a date; write times as 2024-05-31T14:00:00Z")
    zone = written.zone or zone
    return Stamps(written.seconds, f"'{name}'", written.dated, not written.dated, zone)
