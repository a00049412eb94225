"""What a column's name says: its role, such as time or latitude, and its units."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from ...core.errors import StreamphyError
from ...core.units import known
from .dates import STATED_ZONE
from .sheet import Sheet

# Words that may stand before any spelling.
PREFIXES = (
    r"gps\d?|gnss|nav|ins|osd|custom|pld|field|header|abs|pose|position|pos|drone|uav|aircraft|ship"
    "|boat|local|utc|system|sys|sample|log|pc|rtc|iso"
)
TICKS = r"(utc|gmt|local|iso|unix|epoch|boot|start)?([mun]?s(ec)?s?|(milli|micro)?seconds|min|h)?"
DEGREES = r"(decimal|dd|wgs84)?(deg|degrees|rad|e7)?(north|east|[nsew])?"
LENGTH = r"(msl|amsl|asl|agl|ato|rel|relative|gps|baro)?(m|mm|cm|km|meters|metres|ft|feet)?"
ANGLE = r"(true)?(deg|degrees|rad)?"
# For each role: its spellings, the best first, and what may follow them.
ROLES = {
    "time": (
        "time timestamp datetime datetimestamp utc validtime juld stamp epoch epochtime unixtime "
        "unixtimestamp times realtimeclock updatetime timeofday zeit uhrzeit zeitstempel heure hora "
        "seconds secs elapsed elapsedtime millis micros",
        TICKS,
    ),
    "date": ("date datum fecha", "(utc|gmt|local)?"),
    "zone": ("timezone tz", ""),
    "fraction": ("nanoseconds nanosec nsecs fractsec", ""),
    "gps_week": ("gwk gpsweek", ""),
    "gps_ms": ("gms", ""),
    "lat": ("lat latitude breitengrad latitud", DEGREES),
    "lon": ("lon longitude lng long längengrad longitud", DEGREES),
    "north_south": ("ns nors latdir latdirection lathem lathemisphere latref latituderef", ""),
    "east_west": ("ew eorw londir londirection lonhem lonhemisphere lonref longituderef", ""),
    "fix": ("fixtype fix fixquality fixstatus gpsquality gpsqual gpsfit gpsvalid gpsstatus statusstatus", ""),
    "satellites": ("nsats sats satellites numsats numsatellites satellitesused", ""),
    "x": ("x east easting", LENGTH),
    "y": ("y north northing", LENGTH),
    "depth": ("depth tiefe", LENGTH),
    "z": (
        "alt altitude height elevation ele höhe z heightabovetakeoff heightaboveground relalt "
        "relativealt relativealtitude altitudeabovesealevel mslalt mslaltitude",
        LENGTH,
    ),
    "heading": ("heading hdg trueheading compassheading yaw", ANGLE),
    "pitch": ("pitch", ANGLE),
    "roll": ("roll", ANGLE),
    "platform": ("platform vehicle station buoy sensorid sensor uav drone robot", "(id|number)?"),
    "sigma": ("sigma", ""),
}  # fmt: skip
# Where no spelling matches, a name with this word in it does, if there is only one.
WORDS = {"lat": {"lat", "latitude"}, "lon": {"lon", "lng", "longitude"}}
ELSEWHERE = {"home", "target", "ref", "origin", "err", "error", "std", "sd", "acc", "accel"}
# NDBC spells the month MM and the minute mm, so letter case counts first.
DATE_PARTS = {
    "year": ["YY", "YYYY", "year", "yy", "yyyy", "yr"],
    "month": ["MM", "month", "mo", "mm"],
    "day": ["DD", "day", "dd", "dy"],
    "hour": ["hh", "hour", "hr"],
    "minute": ["mm", "minute", "mn", "min"],
    "second": ["ss", "second", "sec"],
}
FORMER_NAMES = {"wdir": "wd", "pres": "bar"}  # NDBC's
ENCLOSED_UNITS = re.compile(r"(.+?)\s*(?:[(\[（［](.*)[)\]）］]|\s/\s+(.+))")
TRAILING_UNITS = re.compile(r"(.+?)[ _,]+(pp[mb]v?|deg_?[cf]|°[cf]?|psu|hpa|[mµu]?[gs]/\w+)", re.I)

_PATTERNS = {
    role: re.compile(f"((?:{PREFIXES}){{0,3}}?)({'|'.join(spellings.split())}){suffix}")
    for role, (spellings, suffix) in ROLES.items()
}


def name_and_units(heading: str) -> tuple[str, str]:
    """Units in brackets or after a slash are no part of the name. Others stay in it."""
    enclosed = ENCLOSED_UNITS.fullmatch(heading)
    name, units = (enclosed[1], enclosed[2] or enclosed[3] or "") if enclosed else (heading, "")
    trailing = TRAILING_UNITS.fullmatch(name)
    return name, trailing[2] if trailing and not known(units) else units


def plain(name: str) -> str:
    """A name in lower case, without enclosed units, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name_and_units(re.sub(r" #\d+$", "", name))[0].lower())


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def spelt_as(role: str, columns: Sequence[str]) -> list[str]:
    """The columns whose names are spellings of this role, the best first."""
    ranks = {}
    for column in columns:
        name = STATED_ZONE.sub("", column) if role in ("time", "date") else column
        if match := _PATTERNS[role].fullmatch(plain(name) or plain(column)):
            spelling = ROLES[role][0].split().index(match[2])
            # A height above the ground follows the terrain, so any other is better.
            ranks[column] = "agl" in match[0], bool(match[1]), spelling, len(match[0])
    return sorted(ranks, key=ranks.__getitem__)


def recognised(headings: Sequence[str]) -> list[str]:
    named = {name for role in ROLES for name in spelt_as(role, headings)}
    return [name for name in headings if name in named or plain(name) in ("yy", "year", "mm", "dd")]


def matches(columns: Sequence[str], name: str) -> list[str]:
    """The columns that a user may mean, whatever their case, spacing or units."""
    if name in columns or not plain(name):
        return [name] if name in columns else []
    spellings = (plain(name), FORMER_NAMES.get(plain(name)))
    alike = [column for column in columns if plain(column) in spellings]
    with_units = [c for c in columns if plain(TRAILING_UNITS.sub(r"\1", c)) in spellings]
    return alike or with_units or [column for column in columns if column.startswith(f"{name}.")]


def find(columns: Sequence[str], name: str) -> str:
    found = matches(columns, name)
    if len(found) != 1:
        problem = "several columns may be" if found else "there is no column"
        raise StreamphyError(f"{problem} '{name}'; choose from: {', '.join(found or columns)}")
    return found[0]


def roles(sheet: Sheet, given: Mapping[str, str], values: Sequence[str]) -> dict[str, str]:
    """Columns by role. Those in `values` are to be mapped, so their names give them none."""
    free = [column for column in sheet.columns if column not in [*values, *given.values()]]
    found = {**(_usual_roles(free) if sheet.usual_names else {}), **sheet.roles, **given}
    unused = _unused_axes(found, given, values)
    if "time" in given or "time" in sheet.roles:
        unused |= {"fraction", "gps_week", "gps_ms", *DATE_PARTS}
    return {role: name for role, name in found.items() if role not in unused}


def _usual_roles(columns: Sequence[str]) -> dict[str, str]:
    found = {role: names[0] for role in ROLES if (names := spelt_as(role, columns))}
    for role, wanted in WORDS.items():
        names = [c for c in columns if wanted & {*words(c)} and not ELSEWHERE & {*words(c)}]
        if len(names) == 1:
            found.setdefault(role, names[0])
    following = dict(itertools.pairwise(columns))
    for role, hemisphere in [("lat", "north_south"), ("lon", "east_west")]:
        if found.get(role) in following:  # it counts only if it holds such letters
            found.setdefault(hemisphere, following[found[role]])
    # Elsewhere a plain "Status" is as likely to be the sensor's.
    if "NSats" in columns and "Status" in columns:
        found["fix"] = "Status"
    parts = _date_parts(columns, DATE_PARTS)
    if {"year", "month", "day"} <= set(parts):
        return found | parts
    clock = _date_parts(columns, ("hour", "minute", "second"))
    return found | clock if "hour" in clock and ("minute" in clock or "date" in found) else found


def _date_parts(columns: Sequence[str], wanted: Iterable[str]) -> dict[str, str]:
    parts: dict[str, str] = {}
    for part in wanted:
        names = DATE_PARTS[part]
        unused = [column for column in columns if column not in parts.values()]
        exact = [name for name in names if name in unused]
        any_case = [column for name in names for column in unused if column.lower() == name]
        if found := exact or any_case:
            parts[part] = found[0]
    return parts


def _unused_axes(
    found: dict[str, str], given: Mapping[str, str], values: Sequence[str]
) -> set[str]:
    """Latitude and longitude win over local axes, and a height that is mapped is no axis."""
    geodetic = "lat" in found and "lon" in found and "x" not in given
    unused = {"x", "y"} if geodetic else {"lat", "lon", "north_south", "east_west"}
    leaves = [value.rpartition(".")[2] for value in values]
    maps_height = spelt_as("z", leaves) or spelt_as("depth", leaves) or found.get("depth") in values
    if maps_height and not given.keys() & {"z", "depth"}:
        unused |= {"z", "depth"}
    elif "z" in given:
        unused.add("depth")
    return unused
