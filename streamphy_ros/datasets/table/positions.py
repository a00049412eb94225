"""Each row's horizontal position, however the file writes its coordinates."""

import re

import numpy as np

from ...core.arrays import Array
from ...core.errors import StreamphyError
from ...core.units import is_angle
from ...inputs.frames import displacement
from ...inputs.pose_buffer import Poses
from ..track import vectors
from . import dates
from .cells import NO_FIX, Cells, finite, labels
from .counts import may_be_ticks
from .stamps import Stamps

PART = r"(\d+(?:[.,]\d+)?)"
SEXAGESIMAL = rf"^([NSEWnsew+-]?)\s*{PART}(?:[^\d.,]+{PART})?(?:[^\d.,]+{PART})?\W*([NSEWnsew]?)$"
NOT_DECIMAL = r"\d\s*[°º:'′NSEWnsew]\W*$|^[NSEWnsew]\s*\d|\d[°º: ]+\d"
E7 = "1e-7 degrees"
MINUTES = "degrees and minutes"
# Other units: how a heading states them, and how many make a degree.
UNITS = {
    E7: (r"e-?7|10\^-7", 1e7),
    "1e-6 degrees": (r"e-?6|10\^-6|micro", 1e6),
    "radians": (r"\brad", np.pi / 180),
    "semicircles": ("semicircle", 2**31 / 180),
    MINUTES: ("ddmm", 100),
}
HEMISPHERES = {"lat": ("north_south", "s", "south"), "lon": ("east_west", "w", "west")}
STATED_HEMISPHERE = re.compile(r"(?:[\W_]|[Dd]eg(?:rees?)?)([SW]|(?i:south|west))$")  # not "degs"
MAX_FIX_STATES = 10  # a column with more numbers its fixes
MIN_SATELLITES = 3
SAMPLE_ROWS = 2000  # that tell the units, and the speed
MAX_DEGREES_SPAN = 2.0  # x and y that span less, far from their zero, are no metres
MIN_SPEED = 0.05  # m/s, of something that moves
MAX_SPEED = 400.0


def read(cells: Cells, named_axes: bool) -> Poses | None:
    """Poses at height 0, or None with no such columns. Axes that the user named are metres."""
    if {"lat", "lon"} <= set(cells.roles):
        poses = vectors(*_degrees(cells), "sea_level")
    elif {"x", "y"} <= set(cells.roles):
        poses = _from_axes(cells, named_axes)
    else:
        return None
    poses.positions[_no_fix(cells)] = np.nan
    return poses


def _from_axes(cells: Cells, named: bool) -> Poses:
    stated = cells.stated_units(cells.roles["x"])
    x, y = (cells.quantity(role, "deg" if is_angle(stated) else "m") for role in "xy")
    if is_angle(stated) or (not (named or stated) and _look_like_degrees(x, y)):
        cells.take("x", "taken as longitude")
        cells.take("y", "taken as latitude")
        return vectors(x, y, "sea_level")
    return vectors(x, y)


def _degrees(cells: Cells) -> tuple[Array, Array]:
    lat = _written(cells, "lat")
    lon = _written(cells, "lon")
    name = cells.roles["lat"]
    heading = cells.heading(name).lower().replace("_", " ")
    stated = [units for units, (pattern, _) in UNITS.items() if re.search(pattern, heading)]
    units = stated[0] if stated else _apparent_units(cells, lat, lon)
    north = _signed(cells, "lat", lat, units)
    return _signed(cells, "lon", lon, units), north


def _written(cells: Cells, role: str) -> Array:
    """A coordinate's numbers, from cells such as 47°18'05"N too."""
    name = cells.roles[role]
    if not dates.sample(cells.frame[name]).str.contains(NOT_DECIMAL).any():
        return finite(cells.numbers(name))
    text = cells.present(cells.frame[name])
    parts = text.str.replace("−", "-").str.extract(SEXAGESIMAL)
    degrees, minutes, seconds = (parts[i].str.replace(",", ".").astype(float) for i in (1, 2, 3))
    values = degrees + minutes.fillna(0) / 60 + seconds.fillna(0) / 3600
    cells.check_read(name, values, "a coordinate; write it in decimal degrees")
    negative = (parts[0] + parts[4]).str.contains("[-SWsw]", na=False)
    return values.mask(negative, -values).reindex(cells.frame.index).to_numpy()


def _apparent_units(cells: Cells, lat: Array, lon: Array) -> str:
    """Empty for degrees. Numbers too large for those must fit one other way of writing."""
    some = np.flatnonzero(np.abs(lat * lon) > 0)
    some = some[:: max(len(some) // SAMPLE_ROWS, 1)]
    # Distinct ones, since some loggers repeat a large number for as long as they have no fix.
    lat, lon = np.unique(np.abs([lat[some], lon[some]]), axis=1)
    if np.sum((lat <= 90) & (lon <= 360)) >= len(lat) / 2:
        return ""
    north = np.median(lat)
    east = np.median(lon)
    may_be_swapped = north <= 180 and east <= 90
    below_sixty = np.mean((lat % 100 < 60) & (lon % 100 < 60)) > 0.9
    if north <= 9000 and east <= 18000 and below_sixty and not may_be_swapped:
        return MINUTES
    if cells.roles["lat"].endswith("position_lat"):  # from a Garmin FIT file
        return "semicircles"
    too_large_for_e6 = north > 90e6 or east > 180e6
    if too_large_for_e6 and north <= 90e7 and east <= 360e7:
        return E7
    names = cells.roles
    raise StreamphyError(
        f"'{names['lat']}' and '{names['lon']}' hold numbers such as {north:.10g} and {east:.10g}, "
        "which are no degrees; name them the other way round, or as `x` and `y`, under `columns`, "
        f"or head the first '{names['lat']} (ddmm)', '(degE7)' or '(degE6)'"
    )


def _signed(cells: Cells, role: str, values: Array, units: str) -> Array:
    """Degrees north or east."""
    if units:
        values = values / UNITS[units][1]
    if units == MINUTES:
        values = np.trunc(values) + np.fmod(values, 1) * 100 / 60
    name = cells.take(role, units)
    hemisphere, *negative = HEMISPHERES[role]
    letters = cells.frame.get(cells.roles.get(hemisphere))
    if letters is not None and letters.dtype.kind not in "fiub":
        flipped = np.isin(labels(letters), negative)
        if flipped.any():
            cells.take(hemisphere)
            return np.where(flipped, -np.abs(values), values)
    stated = STATED_HEMISPHERE.search(cells.heading(name))
    if stated and stated[1].lower() in negative and not np.any(values < 0):
        cells.take(role, f"{units or 'degrees'} {negative[1]}")
        return -values
    return values


def _no_fix(cells: Cells) -> Array:
    """Rows whose receiver had no fix, and so wrote an old position or an invented one."""
    bad = np.zeros(len(cells), bool)
    if "fix" in cells.roles and cells.frame[cells.roles["fix"]].nunique() <= MAX_FIX_STATES:
        name = cells.take("fix")
        status = labels(cells.frame[name])
        bad |= np.isin(status, [*_codes_without_fix(name, set(np.unique(status))), *NO_FIX])
    if "satellites" in cells.roles and cells.frame[cells.roles["satellites"]].dtype.kind in "fiu":
        satellites = cells.numbers(cells.take("satellites"))
        bad |= (satellites < MIN_SATELLITES) & np.any(satellites >= MIN_SATELLITES)
    return bad


def _codes_without_fix(name: str, found: set[str]) -> list[str]:
    if "-1" in found or name.endswith("status.status"):  # ROS's, where 0 is a fix
        return ["-1"]
    if "3" in found or "type" in name.lower() or name.rpartition(".")[2] == "Status":
        return ["0", "1"]  # autopilots', where 2 and 3 are fixes in as many dimensions
    return ["0"] if found - {"0", ""} else []  # NMEA's, unless it was never set


def _look_like_degrees(x: Array, y: Array) -> bool:
    known = np.isfinite(x + y) & ((x != 0) | (y != 0))
    if not known.any():
        return False
    x = x[known]
    y = y[known]
    span = max(np.ptp(x), np.ptp(y))
    on_earth = np.abs(x).max() <= 180 and np.abs(y).max() <= 90
    return on_earth and 0 < span < min(MAX_DEGREES_SPAN, np.hypot(x[0], y[0]) / 10)


def check_speed(stamps: Stamps, poses: Poses) -> None:
    """Refuse a count that was taken for seconds, if a track on the Earth says that it is not."""
    if not (stamps.assumed_units and poses.datum):
        return
    rows = np.flatnonzero(poses.located & np.isfinite(stamps.seconds))[:SAMPLE_ROWS]
    steps_s = np.diff(stamps.seconds[rows])
    if len(rows) < 10 or np.mean(steps_s > 0) < 0.9:
        return
    path = displacement(poses.positions[rows[:-1]], poses.positions[rows[1:]])
    steps_m = np.hypot(*path.T)
    is_track = np.median(steps_m) < np.ptp(path.cumsum(0), axis=0).max() / 10
    speed = np.median(steps_m) / np.median(steps_s)
    crawls = 0 < speed < MIN_SPEED and may_be_ticks(stamps.seconds[rows], 40)
    if is_track and (crawls or speed > MAX_SPEED):
        raise StreamphyError(
            f"if {stamps.origin} counts seconds, the track moves at {speed:.2g} m/s; "
            "add its units to its heading, as in 'time (ms)', 'time (s)' or 'time (hours)'"
        )
