"""The times of a sheet's rows, and what takes them to UTC."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...core.arrays import Array
from ...core.config import Clock
from ...core.times import DAY_S
from . import dates

YEAR_S = 365 * DAY_S
MAX_RESOLUTION_S = 60  # of a clock that a finer one may refine


@dataclass(frozen=True)
class Stamps:
    """Seconds: since 1970 if `dated`, since midnight if `of_day`, or else from any start."""

    seconds: Array
    origin: str  # the columns, for the user
    dated: bool = False
    of_day: bool = False
    zone: str = ""  # if the file states one
    assumed_units: bool = False  # a plain count, taken for seconds

    @property
    def rank(self) -> tuple[bool, ...]:
        known = self.seconds[np.isfinite(self.seconds)]
        varies = bool(len(known) and np.ptp(known))
        return varies, self.dated, self.dated and bool(self.zone), self.of_day

    def utc(self, clock: Clock, middle_s: float | None = None) -> "Stamps":
        """Unix time. A time of day takes the date that brings it nearest to `middle_s`."""
        if self.of_day and middle_s is not None:
            on_day_s = self.seconds + middle_s // DAY_S * DAY_S
            stamps = replace(self, seconds=on_day_s, dated=True, of_day=False).utc(clock)
            days = np.round((middle_s - np.nanmedian(stamps.seconds)) / DAY_S)
            return replace(stamps, seconds=stamps.seconds + DAY_S * days)
        zone = self.zone
        if clock.time_zone and not dates.time_zone(zone):
            zone = clock.time_zone
        seconds = dates.to_utc(self.seconds, zone) if self.dated and zone else self.seconds
        how = (zone or "taken as UTC") if self.dated else "no date"
        if clock.offset_s:
            seconds = seconds + clock.offset_s
            how += f", moved by {clock.offset_s:g} s"
        return replace(self, seconds=seconds, origin=f"{self.origin} ({how})")


def refined(best: Stamps, other: Stamps) -> Stamps:
    """Give the rows that lack a time, or that share a coarse one, the time of another clock."""
    steps_s = np.abs(np.diff(best.seconds))
    if not best.dated or np.all(steps_s > 0):
        return best
    offsets_s = pd.Series(best.seconds - other.seconds)
    resolution_s = steps_s[steps_s > 0].min(initial=np.inf)
    finer = np.sum(np.diff(other.seconds) > 0) > np.sum(steps_s > 0)
    if not (finer and offsets_s.count()):
        return best
    if offsets_s.max() - offsets_s.min() <= 2 * resolution_s <= 2 * MAX_RESOLUTION_S:
        seconds = other.seconds + offsets_s.max()
        seconds = np.where(np.isnan(seconds), best.seconds, seconds)
    elif np.isnan(best.seconds).any():
        filled_s = other.seconds + offsets_s.ffill().bfill().to_numpy()
        seconds = np.where(np.isnan(best.seconds), filled_s, best.seconds)
    else:
        return best
    return replace(best, seconds=seconds, origin=f"{best.origin} and {other.origin}")


def once_set(seconds: Array) -> Array:
    """NaN for the times of a clock that had not been set: it starts at some New Year, years away."""
    if not np.fmax.reduce(seconds, initial=0) - np.fmin.reduce(seconds, initial=np.inf) > YEAR_S:
        return seconds
    days = np.nan_to_num(seconds // DAY_S).astype("M8[D]")
    # Zones move New Year to the day before, and GPS counts from 6 January.
    day_of_year = (days + 1 - (days + 1).astype("M8[Y]")).astype(int)
    suspect = np.isfinite(seconds) & np.isin(day_of_year, (0, 1, 5, 6))
    others = seconds[np.isfinite(seconds) & ~suspect]
    if not len(others):
        return seconds
    margin_s = max(YEAR_S, 100 * np.ptp(others))
    unset = suspect & ((seconds < others.min() - margin_s) | (seconds > others.max() + margin_s))
    return np.where(unset, np.nan, seconds) if len(np.unique(days[unset])) <= 2 else seconds
