"""Sea-Bird's `.cnv`, from a cast or a thermosalinograph."""

import re

import numpy as np
import pandas as pd

from ....core.config import Table
from ....core.errors import StreamphyError
from ....core.times import DAY_S
from ..sheet import Sheet
from .rows import Layout, read_rows

KIND = "Sea-Bird .cnv"
DEPTHS = (
    "depSM",
    "depFM",
    "depSF",
    "depFF",
    "prDM",
    "prdM",
    "prSM",
    "prM",
    "pr",
)  # a decibar is a metre
EPOCHS = {
    "timeY": "1970-01-01",
    "timeK": "2000-01-01",
    "timeQ": "2000-01-01",
    "timeN": "2000-01-01",
}
ELAPSED_S = {"timeS": 1, "timeM": 60, "timeH": 3600}
JULIAN_DAYS = ("timeJ", "timeJV2", "timeSCP")
SPELLINGS = {"db": "dbar", "deg C": "degC", "deg F": "degF"}


def read(text: str, settings: Table) -> Sheet:
    header, end, _ = text.partition("*END*")
    if not end:
        raise StreamphyError("the header has no *END*; check that the file is whole")
    stated = {
        key.strip(): value.strip() for key, value in re.findall(r"^[*#]+(.*?)=(.*)", header, re.M)
    }
    units: dict[str, str] = {}
    for number, name, description in re.findall(r"^# name (\d+) = (.+?):(.*)", header, re.M):
        enclosed = "".join(re.findall(r"\[(?:.*, )?(.*?)\]", description)[:1])
        units[f"{name} #{number}" if name in units else name] = SPELLINGS.get(enclosed, enclosed)
    names = list(units)
    frame = read_rows(text, Layout(" ", names, header.count("\n") + 1), names, names)
    frame = frame.apply(pd.to_numeric, errors="coerce")
    frame = frame[frame[names[-1]].notna()]  # cut off, or two wide numbers have run together
    bad = float(stated.get("bad_flag", "nan"))
    scans = frame["flag"] != bad if "flag" in frame else slice(None)
    frame = frame.assign(time=_times(frame.mask(frame == bad), stated))[scans]
    for name in ("latitude", "longitude"):
        place = stated.get(f"NMEA {name.title()}")
        if place and name not in frame:
            frame[name] = place
    roles = {"time": "time"}
    if depths := [name for name in DEPTHS if name in frame]:
        roles["depth"] = depths[0]
    every = dict.fromkeys(frame, "") | units
    return Sheet(every, frame.__getitem__, roles, fills=dict.fromkeys(names, (bad,)))


def _times(frame: pd.DataFrame, stated: dict[str, str]) -> pd.Series:
    for name, epoch in EPOCHS.items():
        if name in frame:
            return pd.to_datetime(frame[name], unit="s", origin=epoch)
    written = stated.get("start_time") or stated.get("NMEA UTC (Time)") or stated.get("System UTC")
    if not written:
        raise StreamphyError("the header has no start_time; convert it again with one")
    start = pd.Timestamp(written.partition("[")[0])
    elapsed = [frame[name] * factor for name, factor in ELAPSED_S.items() if name in frame]
    days = [frame[name] for name in JULIAN_DAYS if name in frame]
    if days and not elapsed:
        new_year = pd.Timestamp(start.year, 1, 1)
        wrapped = days[0] < start.day_of_year - 180
        year_days = 365 + start.is_leap_year
        # Six decimals of a day are good to a tenth of a second.
        return new_year + pd.to_timedelta(
            ((days[0] - 1 + wrapped * year_days) * DAY_S).round(1), "s"
        )
    kind, _, interval = stated.get("interval", "").partition(":")
    step_s = float(interval) if kind == "seconds" else 0
    counted = pd.Series(step_s * np.arange(len(frame)), frame.index)
    return start + pd.to_timedelta([*elapsed, counted][0], "s")
