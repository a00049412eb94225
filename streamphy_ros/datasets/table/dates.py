"""Dates, times of day and time zones, as people and instruments write them."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from dateutil import parser

from ...core.arrays import Array
from ...core.errors import StreamphyError
from ...core.times import DAY_S

# Hours ahead of UTC. Each of the others means different things in different countries.
ABBREVIATIONS = {
    "Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1,
    "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "SAST": 2, "HKT": 8, "SGT": 8, "AWST": 8, "JST": 9,
    "KST": 9, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "EST": -5,
    "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8,
    "HST": -10,
}  # fmt: skip
AMBIGUOUS = ("AST", "ADT", "BST", "CST", "IST")
OFFSET = r"(?:UTC|GMT)?\s*([-+])(\d\d?):?(\d\d)?"
ZONE_NAMES = "|".join([*ABBREVIATIONS, *AMBIGUOUS])
STATED_ZONE = re.compile(
    r"(?i:UTC|GMT) ?[-+]\d\d?(?::?\d\d)?|[-+]\d\d:\d\d|\b[A-Z][a-z]+/[A-Z][a-z][\w/]+"
    rf"|(?<![A-Za-z])(?:(?i:UTC|GMT)|{ZONE_NAMES})(?![A-Za-z])"
)
CLOCK = r"\d:\d\d?"
# A time is cut at its first colon. Each half repeats so often that it is quick to read once.
HEAD = r"^(?P<before>.*?)T?(?:(?P<hour>\d{1,3}):)?$"
TAIL = (
    r"^(?P<minute>\d\d?)(?::(?P<second>\d\d?))?(?:[.,:](?P<fraction>\d+))?\s*"
    r"(?:(?P<half>[AaPp])\.?[Mm]\b\.?)?\s*"
    rf"(?P<zone>(?:UTC|GMT)?\s*[-+]\d\d?:?(?:\d\d)?|(?:{ZONE_NAMES}|(?!OCT)[A-Z]{{2,4}}T|\w+/[A-Z][\w/]+)\b)?"
    r"(?:\s*\(.*\)|(?<=\d)\s*[A-Z]{3,4}$)?"
    r"(?P<after>.*)$"
)
DOTTED_CLOCK = r"(?<=\d)[\s_T](\d\d?)[.-]?(\d\d)[.-]?(\d\d)(?!\d)"
ISO = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[-+]\d\d:?\d\d)?)?"
ISO_CLOCK = r"\d\d:\d\d:\d\d(\.\d+)?"
NUMERIC_DAY = re.compile(r"(?:[^\W\d]+\W+)?(\d{1,4})([/.-]) ?(\d\d?)\2 ?(\d{1,4})[\s,._-]*")
SAMPLE_CELLS = 50  # that tell how a column writes its times


@dataclass(frozen=True)
class Written:
    """Seconds since 1970 as a clock in `zone` shows them; or since midnight, if not `dated`."""

    seconds: Array
    dated: bool = True
    zone: str = ""


def sample(cells: pd.Series) -> pd.Series:
    """The text of some cells that are not empty, from all along a column."""
    some = cells.iloc[:: max(len(cells) // SAMPLE_CELLS, 1)]
    return sample(cells.dropna()) if some.hasnans else some.astype(str)


def unix_s(dates: pd.Series) -> Array:
    return (dates.to_numpy("M8[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def stated_zone(heading: str) -> str:
    """An offset says more than the "UTC" or the name beside it."""
    return max(STATED_ZONE.findall(heading), key=len, default="")


def stated_order(heading: str) -> str:
    """Such as "mdy", from a heading that holds MM/DD/YYYY."""
    layout = re.search(r"\b(y+|d+|m+)\W?(m+|d+)\W?(d+|y+)", heading.lower())
    order = "".join(part[0] for part in layout.groups()) if layout else ""
    return order if order in ("dmy", "mdy", "ymd") else ""


def time_zone(name: str) -> tzinfo | None:
    """From an offset such as UTC+2, an abbreviation, or a name such as Europe/Zurich."""
    if name.upper() in ABBREVIATIONS:
        return timezone(timedelta(hours=ABBREVIATIONS[name.upper()]))
    with suppress(KeyError, ValueError, OSError):
        if offset := re.fullmatch(OFFSET, name.upper()):
            size = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return timezone(-size if offset[1] == "-" else size)
        return ZoneInfo(name)
    return None


def to_utc(seconds: Array, name: str) -> Array:
    zone = time_zone(name)
    if zone is None:
        raise StreamphyError(
            f"'{name}' names no one time zone; give --time-zone as Europe/Zurich or UTC+2"
        )
    if isinstance(zone, timezone):
        return seconds - zone.utcoffset(None).total_seconds()
    known = np.isfinite(seconds)
    shown = pd.Series(np.round(seconds[known] * 1e6).astype("M8[us]"))
    try:
        local = shown.dt.tz_localize(zone, ambiguous="infer", nonexistent="NaT")
    except Exception:  # its class depends on pandas's version
        raise StreamphyError(
            f"some times fall in the hour that repeats when summer time ends in {name}; "
            "give --time-zone as an offset, such as UTC+2"
        ) from None
    result = seconds.copy()
    result[known] = unix_s(local)
    return result


def read_iso(cells: pd.Series) -> Written | None:
    """The fast way, for a column that is all in one form of ISO 8601."""
    some = sample(cells)
    dated = bool(some.str.fullmatch(ISO).all())
    if not (dated or some.str.fullmatch(ISO_CLOCK).all()):
        return None
    zoned = set(some.str.extract(ISO)[0].notna())
    text = cells if dated else "1970-01-01 " + cells
    seconds = unix_s(pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True, cache=False))
    if len(zoned) > 1 or text[np.isnan(seconds)].notna().any():
        return None
    return Written(seconds, dated, "UTC" if any(zoned) else "")


def read_text(cells: pd.Series, heading: str, order: str) -> Written:
    """Any other way of writing them. NaN where a cell is no time."""
    text = cells.fillna("").astype(str)
    if not sample(cells).str.contains(":").any():  # as in 31.5.2024 14.00.00, or 20240531_140000
        text = text.str.replace(DOTTED_CLOCK, r" \1:\2:\3", regex=True)
    strings = text.tolist()
    cuts = [string.find(":") + 1 or len(string) for string in strings]
    heads, head = _extracted([s[:cut] for s, cut in zip(strings, cuts, strict=True)], HEAD)
    tails, tail = _extracted([s[cut:] for s, cut in zip(strings, cuts, strict=True)], TAIL)
    clock_s = _clock_s(heads, head, tails, tail, heading)
    after, afters = pd.factorize(tails["after"].fillna(""))
    day, pairs = pd.factorize(head * len(afters) + after[tail])
    days = heads["before"].fillna("").to_numpy(object)[pairs // len(afters)]
    days = pd.Series(days + " " + afters.to_numpy(object)[pairs % len(afters)]).str.strip()
    has_day = days.ne("").to_numpy()[day]
    if has_day.sum() > cells.count() / 2:
        clock_s[heads["hour"].isna().to_numpy()[head]] = 0
        written = Written(_days_s(days, order, str(cells.name))[day] + clock_s)
    else:
        written = Written(np.where(has_day, np.nan, clock_s), dated=False)
    codes, zones = pd.factorize(tails["zone"])
    if unclear := [zone for zone in zones if not isinstance(time_zone(zone), timezone)]:
        return replace(written, zone=unclear[0])
    offsets_s = np.array([*(to_utc(np.zeros(1), zone)[0] for zone in zones), 0])
    seconds = written.seconds + offsets_s[codes][tail]
    return Written(seconds, written.dated, "UTC" if len(zones) else "")


def _extracted(strings: list[str], pattern: str) -> tuple[pd.DataFrame, Array]:
    """The pattern's groups for each distinct string, and which of those each string is."""
    codes, distinct = pd.factorize(np.array(strings, object))
    return pd.Series(distinct).str.strip().str.extract(pattern), codes


def _clock_s(
    heads: pd.DataFrame, head: Array, tails: pd.DataFrame, tail: Array, heading: str
) -> Array:
    hour = heads["hour"].astype(float).to_numpy()[head]
    minute, second = tails[["minute", "second"]].astype(float).to_numpy().T
    fraction = ("." + tails["fraction"].fillna("0")).astype(float).to_numpy()
    # Spreadsheets show a time with fractions of a second as mm:ss.0, and save it so.
    in_minutes = tails["fraction"].count() or re.search(r"(?<!:)mm:ss", heading.lower())
    if np.isnan(second).all() and (in_minutes or np.any(hour > 24)):
        return unwrapped(60 * hour + (minute + fraction)[tail], 3600)
    second = np.nan_to_num(second)
    within_s = np.where((minute < 60) & (second <= 60), 60 * minute + second + fraction, np.nan)
    half = tails["half"].map({"a": 0, "A": 0, "p": 12, "P": 12}).to_numpy(float)[tail]
    return 3600 * np.where(np.isnan(half), hour, hour % 12 + half) + within_s[tail]


def unwrapped(seconds: Array, period_s: float = DAY_S) -> Array:
    """Count on where a clock starts again, as it does at midnight."""
    result = seconds.copy()
    known = np.flatnonzero(np.isfinite(seconds))
    result[known[1:]] += period_s * np.cumsum(np.diff(seconds[known]) < -period_s / 2)
    return result


def _days_s(days: pd.Series, order: str, column: str) -> Array:
    """Unless it is stated, day and month are in the order that reads more of the dates."""
    orders = [order] if order else ["dmy", "mdy"]
    if np.isnan([_day_s(day, each) for day in sample(days) for each in orders]).all():
        return np.full(len(days), np.nan)  # without trying every cell of a long column
    readings = np.array([[_day_s(day, each) for day in days] for each in orders])
    counts = np.isfinite(readings).sum(1)
    differing = days[np.abs(readings[0] - readings[-1]) > 0]
    if counts[0] == counts[-1] and not differing.str.contains(".", regex=False).all():
        raise StreamphyError(
            f"'{differing.iloc[0]}' in column '{column}' may have the day or the month first; "
            "set `table.day_first` to true or false in --config"
        )
    return readings[counts.argmax()]


def _day_s(text: str, order: str) -> float:
    try:
        if numeric := NUMERIC_DAY.fullmatch(text):
            numbers = map(int, numeric.group(1, 3, 4))
            part = dict(zip("ymd" if len(numeric[1]) == 4 else order, numbers, strict=True))
            day = datetime(int(full_year(part["y"])), part["m"], part["d"])
        else:
            day = parser.parse(text, default=datetime(4, 1, 1), ignoretz=True)
    except (ValueError, OverflowError):
        return np.nan
    return (day - datetime(1970, 1, 1)).total_seconds() if day.year > 1000 else np.nan


def full_year(year: Array | int) -> Array:
    return year + np.select([np.less(year, 70), np.less(year, 100)], [2000, 1900])
