"""Conventions of time: what counts as a date, and the units that files count in."""

import numpy as np

# Stamps before 1973 are taken for an uptime or a simulation's clock, not a date.
CALENDAR_FROM_S = 1e8
CALENDAR_UNTIL_S = 1e11  # the year 5138
MAX_STAMP_US = 2.0**53  # float64 holds every whole number up to this
DAY_S = 86400

_UNIT_SYMBOLS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "h": 3600, "hr": 3600, "d": DAY_S}
_UNIT_PREFIXES = {
    "nano": 1e-9, "nsec": 1e-9, "micro": 1e-6, "usec": 1e-6, "µs": 1e-6, "milli": 1e-3, "msec": 1e-3,
    "sec": 1, "min": 60, "hour": 3600, "day": DAY_S,
}  # fmt: skip


def seconds_per(unit: str) -> float | None:
    """The length of a unit such as "ms" or "hours", or None if it is no unit of time."""
    for prefix, seconds in _UNIT_PREFIXES.items():
        if unit.startswith(prefix):
            return seconds
    return _UNIT_SYMBOLS.get(unit)


def ticks_per_second(stamp: float) -> float:
    """Tell by its size whether a count since 1970 is in seconds, or milli-, micro- or nanoseconds."""
    for ticks in (1, 1e3, 1e6):
        if stamp < CALENDAR_UNTIL_S * ticks:
            return ticks
    return 1e9


def period(first_s: float, last_s: float) -> str:
    """For a message: two dates, or two counts of seconds."""
    if not CALENDAR_FROM_S <= abs(last_s) < CALENDAR_UNTIL_S:
        return f"{first_s:.10g} s to {last_s:.10g} s"
    first, last = np.array([first_s, last_s]).round().astype("M8[s]")
    return f"{first}Z to {last}Z"
