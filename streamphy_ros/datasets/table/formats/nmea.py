"""NMEA 0183 sentences. One without a time takes that of the last sentence that had one."""

import calendar
import datetime
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
import pynmea2

from ....core.config import Table
from ....core.times import DAY_S
from ..sheet import Sheet, interleaved

KIND = "NMEA"
FIXES = ("RMC", "GGA", "GLL")
FIELDS = [
    ("fix", {"lat": "lat", "lon": "lon"}),
    ("GGA", {"z": "altitude"}),
    ("HDT", {"heading": "heading"}),
    ("MWD", {"wind speed": "wind_speed_meters", "wind direction": "direction_true"}),
]
NO_VALUES = ("timestamp", "datestamp", "lat", "lon")
UNITS = {"C": "degC", "M": "m", "f": "ft", "B": "bar"}
SPEED_UNITS = {"N": "knots", "K": "km/h", "M": "m/s"}


def read(text: str, settings: Table) -> Sheet:
    rows = defaultdict(list)  # by type of sentence
    units = {}
    now_s = np.nan  # counted from the first midnight
    midnight_s = 0.0  # the Unix time of that
    for sentence in _sentences(text):
        clock = getattr(sentence, "timestamp", None)
        if isinstance(clock, datetime.time):
            clock_s = 3600 * clock.hour + 60 * clock.minute + clock.second + clock.microsecond / 1e6
            now_s = clock_s + DAY_S * np.nan_to_num(np.round((now_s - clock_s) / DAY_S))
            if day := _date(sentence):
                dated_s = calendar.timegm(day.timetuple()) + clock_s
                midnight_s = midnight_s or dated_s - now_s
                now_s = dated_s - midnight_s
        row = {"time": now_s}
        for name, value, unit in _values(sentence):
            row[name] = value
            units[name] = unit
        rows[sentence.sentence_type].append(row)
    tables = [pd.DataFrame(each) for each in rows.values()]
    tables = [table.assign(time=table["time"] + midnight_s) for table in tables]
    units["time"] = "s" if midnight_s else "seconds since midnight"
    return interleaved(tables, units, FIELDS)


def _sentences(text: str) -> Iterator[pynmea2.TalkerSentence]:
    """Those that are whole. A logger may have put its own time before each."""
    has_checksums = "*" in text
    for line in text.split("\n"):
        with suppress(ValueError):
            sentence = pynmea2.parse(line[line.index("$") :], check=has_checksums)
            if isinstance(sentence, pynmea2.TalkerSentence):
                yield sentence


def _date(sentence: pynmea2.TalkerSentence) -> datetime.date | None:
    with suppress(AttributeError, TypeError, ValueError):
        if getattr(sentence, "is_valid", True) and isinstance(sentence.datestamp, datetime.date):
            return sentence.datestamp
    return None


def _values(sentence: pynmea2.TalkerSentence) -> Iterator[tuple[str, float, str]]:
    """Columns, numbers and units."""
    kind = sentence.sentence_type
    if kind in FIXES:
        if not sentence.is_valid:
            return
        with suppress(AttributeError, ValueError):
            yield from [("fix.lat", sentence.latitude, ""), ("fix.lon", sentence.longitude, "")]
    cells = [*sentence.data, ""]
    if kind == "XDR":  # in fours: type, value, units, name
        fields = list(zip(cells[3::4], cells[1::4], cells[2::4], strict=False))
    else:
        names = [field[1] for field in sentence.fields]
        fields = list(zip(names, cells, cells[1:], strict=False))
    for name, cell, following in fields:
        with suppress(ValueError):
            if name not in NO_VALUES:
                letters = SPEED_UNITS if "speed" in name or "spd" in name else UNITS
                yield f"{kind}.{name}", float(cell), letters.get(following, "")
