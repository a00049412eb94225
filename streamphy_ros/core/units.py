"""Conversion between the units that field sensors use."""

import math
import re

from .errors import StreamphyError

COMPASS = "degt degm degn degtrue degmag degmagnetic"
ANGLES = {f"deg degs {COMPASS}": (1.0, 0.0), "rad radian radians": (math.degrees(1), 0.0)}
# For each kind of quantity: spellings -> (factor, offset) to its first unit.
_KINDS: list[dict[str, tuple[float, float]]] = [
    {
        "k kelvin degk": (1, 0),
        "c degc celsius degcelsius": (1, 273.15),
        "f degf fahrenheit": (5 / 9, 459.67 * 5 / 9),
    },
    {
        "pa pascal": (1, 0),
        "hpa mbar mb millibar": (100, 0),
        "kpa": (1e3, 0),
        "dbar decibar": (1e4, 0),
        "bar": (1e5, 0),
    },
    {"1 fraction": (1, 0), "% percent": (1e-2, 0), "ppm ppmv": (1e-6, 0), "ppb ppbv": (1e-9, 0)},
    {
        "m meter meters metre metres": (1, 0),
        "km": (1e3, 0),
        "cm": (1e-2, 0),
        "mm": (1e-3, 0),
        "ft feet foot": (0.3048, 0),
    },
    {
        "m/s ms-1": (1, 0),
        "cm/s cms-1": (1e-2, 0),
        "km/h kph": (1 / 3.6, 0),
        "mph": (0.44704, 0),
        "kt kts kn knot knots": (1852 / 3600, 0),
    },
    {"kg/m3 kgm-3": (1, 0), "g/m3 mg/l": (1e-3, 0), "mg/m3": (1e-6, 0), "ug/m3": (1e-9, 0)},
    {"v volt": (1, 0), "mv": (1e-3, 0)},
    {"1 fraction": (1, 0), "% percent %rh": (1e-2, 0)},  # humidity, which is no mole fraction
    {"ppmm ppm-m ppmxm": (1, 0), "ppbm ppb-m": (1e-3, 0)},  # along a laser's path
    ANGLES,
    {"psu pss-78": (1, 0)},
    {"1/s s-1": (1, 0)},
]
_SCALES = [
    {spelling: scale for spellings, scale in kind.items() for spelling in spellings.split()}
    for kind in _KINDS
]


def _plain(units: str) -> str:
    text = re.sub(r"degrees?|[°º]", "deg", units.lower()).replace("µ", "u").replace("³", "3")
    return re.sub(r"[\s_*^·.]", "", text)


def known(units: str) -> bool:
    return any(_plain(units) in kind for kind in _SCALES)


def convertible(given: str, wanted: str) -> bool:
    return any(_plain(given) in kind and _plain(wanted) in kind for kind in _SCALES)


def is_angle(units: str) -> bool:
    return _plain(units) in " ".join(ANGLES).split()


def is_compass(units: str) -> bool:
    """Plain degrees may be a temperature or a latitude. These are surely a direction."""
    return _plain(units) in COMPASS.split()


def conversion(given: str, wanted: str) -> tuple[float, float]:
    """(factor, offset) that take values to `wanted`. A standard deviation takes only the factor."""
    source = _plain(given)
    target = _plain(wanted)
    if not given or not wanted or source == target:
        return 1.0, 0.0
    for kind in _SCALES:
        if source in kind and target in kind:
            factor = kind[source][0] / kind[target][0]
            return factor, (kind[source][1] - kind[target][1]) / kind[target][0]
    raise StreamphyError(f"cannot convert '{given}' to '{wanted}'; set the source's `units`")
