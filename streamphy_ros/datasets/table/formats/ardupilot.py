"""ArduPilot's onboard `.bin`, and a ground station's MAVLink `.tlog`. A column is TYPE.FIELD."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pymavlink import DFReader, mavutil

from ....core.config import Table
from ....core.errors import StreamphyError
from ..sheet import Sheet, interleaved

KIND = "ArduPilot data"
MAVLINK_2 = b"\xfd"  # a message's first byte. That version's parser reads both.
# The fields of the name and the number, in messages that carry any sensor's value.
NAMED_VALUES = {
    "NAMED_VALUE_FLOAT": ("name", "value"),
    "NAMED_VALUE_INT": ("name", "value"),
    "NVF": ("Name", "Value"),
}
# Types with nothing to map. Those of the control loops are most of a log.
SKIPPED = re.compile(
    r"FMTU?|UNIT|MULT|PARM|PARAM_VALUE|BAD_DATA|UNKNOWN.*|(IMU|IMT|ACC|GYR|RCO|RCI)\w?|ISB.|RATE|PI[DQ].|PSC."
    r"|(XK|NK|EK)(?!F2).*"
)
SCALED_UNITS = {"cdegC": (0.01, "degC"), "cdeg": (0.01, "deg"), "c%": (0.01, "%")}
SPELLINGS = {"degheading": "deg", "deglatitude": "deg", "deglongitude": "deg"}
# By message type, the fields of each role.
FIELDS = [
    ("GPS", {"lat": "Lat", "lon": "Lng", "z": "Alt", "fix": "Status"}),
    ("POS", {"lat": "Lat", "lon": "Lng", "z": "Alt"}),
    ("GPS_RAW_INT", {"lat": "lat", "lon": "lon", "z": "alt", "fix": "fix_type"}),
    ("GLOBAL_POSITION_INT", {"lat": "lat", "lon": "lon", "z": "alt"}),
    ("ATT", {"heading": "Yaw", "pitch": "Pitch", "roll": "Roll"}),
    ("ATTITUDE", {"heading": "yaw", "pitch": "pitch", "roll": "roll"}),
    *((kind, {"wind x": "VWE", "wind y": "VWN"}) for kind in ("XKF2", "NKF2", "EKF2")),
    ("WIND", {"wind speed": "speed", "wind direction": "direction"}),
    ("WIND_COV", {"wind x": "wind_y", "wind y": "wind_x"}),
]


def read(path: Path, settings: Table) -> Sheet:
    numbers: dict[str, array[float]] = defaultdict(lambda: array("d"))  # rows: a time, the fields
    fields: dict[str, dict[str, str]] = {}  # and their units
    vehicles = set()
    for message in _messages(path):
        kind = message.get_type()
        if kind in ("GPS_RAW_INT", "GLOBAL_POSITION_INT"):
            vehicles.add(message.get_srcSystem())
        name = _stream(message, kind)
        if name not in fields:
            fields[name] = _numeric_fields(message)
        numbers[name].extend([message._timestamp, *(getattr(message, f) for f in fields[name])])
    if len(vehicles) > 1:
        raise StreamphyError(f"it holds {len(vehicles)} vehicles; give each one's own log")
    if not numbers:
        raise StreamphyError("it holds no ArduPilot or MAVLink message")
    return _sheet(numbers, fields)


def _messages(path: Path) -> Iterator[Any]:
    """`mavlink_connection` would take some paths for a network address, or a program to run."""
    if path.suffix.lower() == ".bin":
        with closing(DFReader.DFReader_binary(str(path))) as log:
            wanted = {kind for kind in log.name_to_id if not SKIPPED.fullmatch(kind)}
            yield from iter(partial(log.recv_match, type=wanted), None)
    else:
        with closing(mavutil.mavlogfile(str(path))) as log:
            log.auto_mavlink_version(MAVLINK_2)
            yield from (m for m in iter(log.recv_msg, None) if not SKIPPED.fullmatch(m.get_type()))


def _stream(message: Any, kind: str) -> str:
    """BARO, or BARO[1] for the second barometer, or NAMED_VALUE_FLOAT.CH4."""
    if kind in NAMED_VALUES:
        return f"{kind}.{getattr(message, NAMED_VALUES[kind][0])}"
    key = message.fmt.instance_field if hasattr(message, "fmt") else message._instance_field
    instance = getattr(message, key) if key else 0
    return f"{kind}[{instance}]" if instance else kind


def _numeric_fields(message: Any) -> dict[str, str]:
    kind = message.get_type()
    names = NAMED_VALUES[kind][1:] if kind in NAMED_VALUES else message.get_fieldnames()
    unit = message.fmt.get_unit if hasattr(message, "fmt") else message.fieldunits_by_name.get
    return {
        name: unit(name) or "" for name in names if isinstance(getattr(message, name), int | float)
    }


def _sheet(numbers: dict[str, "array[float]"], fields: dict[str, dict[str, str]]) -> Sheet:
    tables = []
    units = dict.fromkeys(("ATT.Yaw", "ATT.Pitch", "ATT.Roll"), "deg")  # old logs state none
    scales = {}
    for name, stated in fields.items():
        times_s, *table = np.array(numbers[name]).reshape(-1, len(stated) + 1).T
        tables.append({"time": times_s})
        for (field, unit), values in zip(stated.items(), table, strict=True):
            column = name if re.match("|".join(NAMED_VALUES), name) else f"{name}.{field}"
            tables[-1][column] = values
            scales[column], unit = SCALED_UNITS.get(unit, (1, SPELLINGS.get(unit, unit)))
            units[column] = unit or units.get(column, "")
    return replace(interleaved(tables, units, FIELDS), scales=scales)
