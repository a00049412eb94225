"""GPX tracks, or else waypoints, with the values in their extensions."""

import re
from typing import Any

import gpxpy
import pandas as pd

from ....core.config import Table
from ....core.errors import StreamphyError
from ..sheet import Sheet

KIND = "GPX"
UNITS = {"ele": "m", "atemp": "degC", "wtemp": "degC", "depth": "m"}  # Garmin's


def read(text: str, settings: Table) -> Sheet:
    document = gpxpy.parse(re.sub(r"<\?xml.*?\?>", "", text, count=1).lstrip())  # it is decoded
    points = list(document.walk(only_points=True)) or document.waypoints
    if not points:
        raise StreamphyError("there is no track and no waypoint")
    frame = pd.DataFrame(map(_row, points)).dropna(axis=1, how="all")
    frame.index += 1
    roles = {role: role for role in ("time", "lat", "lon", "fix") if role in frame}
    if "ele" in frame:
        roles["z"] = "ele"
    # An echo sounder's depth is of the water, not of the sensor, so no other name has a role.
    units = {name: UNITS.get(name, "") for name in frame}
    return Sheet(units, frame.__getitem__, roles, usual_names=False, time_zone="UTC")


def _row(point: Any) -> dict[str, object]:
    leaves = [leaf for extension in point.extensions for leaf in extension.iter() if not len(leaf)]
    return {
        **{str(leaf.tag).rpartition("}")[2]: leaf.text for leaf in leaves},
        "time": point.time and point.time.isoformat(),
        "lat": point.latitude,
        "lon": point.longitude,
        "ele": point.elevation,
        "fix": point.type_of_gpx_fix,
    }
