"""PX4's ULog. A column is TOPIC.FIELD, or TOPIC[1].FIELD for a topic's second instance."""

from pathlib import Path

import numpy as np
from pyulog import ULog
from scipy.spatial.transform import Rotation

from ....core.arrays import Array
from ....core.config import Table
from ....inputs.messages import PX4_2D_FIX
from ..sheet import Sheet, interleaved

KIND = "ULog"
RECEIVERS = ("vehicle_gps_position", "sensor_gps")
OLD_GPS = {"lat": "lat", "lon": "lon", "z": "alt"}
NEW_GPS = {"lat": "latitude_deg", "lon": "longitude_deg", "z": "altitude_msl_m"}  # from 1.15
ANGLES = ("heading", "pitch", "roll")
UNITS = {
    **{f"{gps}.{field}": "degE7" for gps in RECEIVERS for field in ("lat", "lon")},
    **{f"{gps}.alt": "mm" for gps in RECEIVERS},
    **{f"vehicle_local_position.{axis}": "m" for axis in "xyz"},
    **{f"vehicle_attitude.{angle}": "deg" for angle in ANGLES},
}
# By topic, the fields of each role.
FIELDS = [
    *((gps, fields | {"fix": "fix_type"}) for gps in RECEIVERS for fields in (NEW_GPS, OLD_GPS)),
    ("vehicle_global_position", OLD_GPS),
    ("vehicle_local_position", {"x": "y", "y": "x", "depth": "z", "z": "z"}),  # north, east, down
    ("vehicle_attitude", {angle: angle for angle in ANGLES}),
    *(
        (topic, {"wind x": "windspeed_east", "wind y": "windspeed_north"})
        for topic in ("wind", "wind_estimate", "estimator_wind")
    ),
]


def read(path: Path, settings: Table) -> Sheet:
    with path.open("rb") as file:
        log = ULog(file)
    topics = {
        f"{topic.name}[{topic.multi_id}]" if topic.multi_id else topic.name: dict(topic.data)
        for topic in log.data_list
    }
    if "q[0]" in topics.get("vehicle_attitude", ()):
        topics["vehicle_attitude"] |= _angles(topics["vehicle_attitude"])
    boot_us = _boot_us([topics[name] for name in RECEIVERS if name in topics])
    tables = [
        {"time": (fields.pop("timestamp").astype(float) + boot_us) / 1e6}
        | {f"{name}.{field}": values for field, values in fields.items()}
        for name, fields in topics.items()
    ]
    return interleaved(tables, UNITS, FIELDS)


def _boot_us(receivers: list[dict[str, Array]]) -> float:
    """The Unix time at which the autopilot's clock started, or 0 if no receiver knew."""
    for fields in receivers:
        if "time_utc_usec" in fields:
            utc_us = fields["time_utc_usec"].astype(float)
            known = (utc_us > 0) & (fields.get("fix_type", PX4_2D_FIX) >= PX4_2D_FIX)
            if known.any():
                return float(np.median((utc_us - fields["timestamp"])[known]))
    return 0.0


def _angles(attitude: dict[str, Array]) -> dict[str, Array]:
    quaternions = np.column_stack([attitude[f"q[{index}]"] for index in (1, 2, 3, 0)])
    known = np.linalg.norm(quaternions, axis=1) > 0
    angles = np.full((len(known), 3), np.nan)
    if known.any():
        angles[known] = Rotation.from_quat(quaternions[known]).as_euler("ZYX", degrees=True)
    return dict(zip(ANGLES, angles.T, strict=True))
