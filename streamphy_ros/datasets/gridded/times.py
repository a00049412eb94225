"""A time axis in seconds, from any CF calendar."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...core.arrays import Array
from ...core.errors import StreamphyError
from ...core.times import DAY_S, MAX_STAMP_US, seconds_per
from .axes import SINCE_A_DATE, stated_units

GREGORIAN_CYCLE_S = 146_097 * DAY_S  # 400 years, after which the calendar repeats
CALENDARS = {"360": "360_day", "365": "noleap", "gregorian_proleptic": "proleptic_gregorian"}
MONTHS_SINCE = re.compile(r"(month|year)s? since +(\d+)-(\d+)(?:-(\d+))?")


class Times(NamedTuple):
    """The two differ where a model's calendar lacks days of the real one, or adds some."""

    stamps_s: Array  # Unix time of the same date, or the file's own count if it has no dates
    elapsed_s: Array  # in the file's own calendar, where its steps are even


def read_times(time: xr.DataArray, step_s: float | None) -> Times:
    """A count with no units is refused, unless `step_s` says how long its usual step is."""
    units = stated_units(time).lower()
    if time.dtype.kind not in "fiu":
        return _from_dates(time)
    counts = time.values.astype(float)
    if months := MONTHS_SINCE.match(units):
        counted_s = _from_months(counts, *months.groups("1"))
    elif SINCE_A_DATE.search(units):
        return _from_dates(_decoded(time))
    elif factor := re.fullmatch(r"\w+( since .*)?", units) and seconds_per(units.split()[0]):
        counted_s = counts * factor
    elif step_s and units in ("", "1"):
        gaps = np.diff(np.unique(counts))
        counted_s = counts * step_s / (np.median(gaps) if len(gaps) else 1)
    else:
        stated = f"units '{units}'" if units else "no units"
        raise StreamphyError(
            f"the time axis '{time.name}' has {stated}; give it units such as 's' or "
            "'days since 2000-01-01', or none and a `step_s` in the recipe"
        )
    return Times(counted_s, counted_s)


def seconds(time: xr.DataArray) -> Array:
    """The `stamps_s` of any time variable, flattened."""
    return read_times(time, None).stamps_s.ravel()


def near_present(stamps_s: Array) -> Array:
    """Move years that an estimator cannot count to, such as a model's year 1, keeping the dates."""
    if np.abs(stamps_s).max() < MAX_STAMP_US / 1e6:
        return stamps_s
    return stamps_s - GREGORIAN_CYCLE_S * np.round(stamps_s.mean() / GREGORIAN_CYCLE_S)


def _decoded(time: xr.DataArray) -> xr.DataArray:
    calendar = str(time.attrs.get("calendar", "standard")).lower()
    step, epoch = SINCE_A_DATE.split(stated_units(time), maxsplit=1)
    attrs = {
        "units": f"{step.lower()} since {epoch}",
        "calendar": CALENDARS.get(calendar, calendar),
    }
    try:
        with warnings.catch_warnings():  # that dates beyond NumPy's range come as cftime's
            warnings.simplefilter("ignore", xr.SerializationWarning)
            return xr.decode_cf(xr.Dataset({"dates": (time.dims, time.values, attrs)})).dates.load()
    except (ValueError, OverflowError) as error:
        raise StreamphyError(
            f"the time axis '{time.name}' has units '{attrs['units']}' and calendar '{calendar}', "
            "which give no dates; write them as CF does"
        ) from error


def _from_dates(time: xr.DataArray) -> Times:
    dates = time.values.ravel()
    if hasattr(dates[0], "calendar"):
        return _from_calendar(dates)
    if dates.dtype.kind != "M":
        parsed = pd.to_datetime(dates.astype(str), format="ISO8601", utc=True, errors="coerce")
        if parsed.hasnans:
            raise StreamphyError(
                f"the time axis '{time.name}' holds '{dates[parsed.isna()][0]}'; "
                "write dates as 2024-05-31T14:00"
            )
        dates = parsed.tz_localize(None).values
    stamps_s = (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return Times(stamps_s, stamps_s)


def _from_calendar(dates: Array) -> Times:
    """Days that the real month lacks, such as 30 February, share its last day."""
    midnight = {"day": 1, "hour": 0, "minute": 0, "second": 0, "microsecond": 0}
    epoch = dates[0].replace(year=1970, month=1, **midnight)
    elapsed_s = np.array([(date - epoch).total_seconds() for date in dates])
    rows = [(12 * d.year + d.month - 1, d.day - 1, d.daysinmonth) for d in dates]
    months, days, own_days = np.transpose(rows)
    start_s, length_s = _month_s(months)
    within_s = days * DAY_S + elapsed_s % DAY_S
    last_day_s = length_s - DAY_S
    sharing = np.maximum(own_days - last_day_s / DAY_S, 1)
    squeezed_s = last_day_s + (within_s - last_day_s) / sharing
    return Times(start_s + np.minimum(within_s, np.maximum(squeezed_s, last_day_s)), elapsed_s)


def _from_months(counts: Array, unit: str, year: str, month: str, day: str) -> Array:
    """Whole counts are calendar months or years; a fraction is of the month that it falls in."""
    months = 12 * int(year) + int(month) - 1 + counts * (12 if unit == "year" else 1)
    start_s, length_s = _month_s(np.floor(months))
    return start_s + months % 1 * length_s + (int(day) - 1) * DAY_S


def _month_s(months: Array) -> tuple[Array, Array]:
    """The Unix time and the length of months that are counted from January of the year 0."""
    edges = (months[:, None] - 12 * 1970 + np.arange(2)).astype(int).astype("M8[M]")
    start_s, end_s = edges.astype("M8[s]").astype(float).T
    return start_s, end_s - start_s
