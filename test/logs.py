"""One short flight, as a table and as autopilots write it, and a way to read any of them."""

import struct
from contextlib import ExitStack

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from streamphy_ros.core.config import Config
from streamphy_ros.core.readings import POSITION, TIME_US, VALUE
from streamphy_ros.datasets.recording import open_log, read

START_S = 1_716_299_970  # 2024-05-21T13:59:30Z
BOOT_S = START_S - 20
STEPS = np.arange(60)
FLIGHT = pd.DataFrame(
    {
        "time": START_S + STEPS,
        "lat": (47.3 + 2e-4 * (STEPS // 15)).round(7),
        "lon": (8.5 + 2e-4 * np.abs((STEPS + 15) % 30 - 15)).round(7),
        "alt": 420.0 + 40 * (STEPS % 2),
        "ch4": 2 + STEPS % 7 / 8 + STEPS % 2,
    }
)
DATES = pd.to_datetime(FLIGHT["time"], unit="s")
HEADING_DEG = 90.0
WIND = (3.0, -4.0)  # east and north


def recording(*paths, value="ch4", track=None, **settings):
    config = Config.parse({"dims": 3, **settings}, "test")
    with ExitStack() as stack:
        logs = [open_log(path, config, [], stack) for path in paths]
        track = track and open_log(track, config, [], stack)
        return read(logs, config, None, [value] if value else [], None, track=track)


def as_table(found):
    """A recording in the columns of FLIGHT."""
    lon, lat, alt = found.georeferencer.map_frame.to_earth(found.rows[:, POSITION]).T
    columns = [found.rows[:, TIME_US] / 1e6, lat, lon, alt, found.rows[:, VALUE]]
    return pd.DataFrame(dict(zip(FLIGHT, columns, strict=True)))


def assert_flight(found, expected=FLIGHT):
    table = as_table(found)
    for name, tolerance in {
        "time": 1e-3,
        "lat": 1e-7,
        "lon": 1e-7,
        "alt": 1e-3,
        "ch4": 1e-5,
    }.items():
        np.testing.assert_allclose(table[name], expected[name], 0, tolerance, err_msg=name)


def saved(folder, table, name="log.csv", **options):
    table.to_csv(folder / name, index=False, **options)
    return folder / name


def _fixes():
    """Seconds from boot, a fix type, and the row. The first three have no fix, and an old place."""
    for second in range(3):
        yield 10 + second, 1, FLIGHT.iloc[-1]
    for _, row in FLIGHT.iterrows():
        yield row["time"] - BOOT_S, 3, row


def write_ulog(path, renamed=False):
    """`renamed` is as from firmware 1.15. The methane is in `gas.ppm`."""
    place = "int32_t lat;int32_t lon;int32_t alt"
    if renamed:
        place = "double latitude_deg;double longitude_deg;double altitude_msl_m"
    formats = {
        "vehicle_gps_position": f"uint64_t time_utc_usec;{place};uint8_t fix_type",
        "vehicle_attitude": "float[4] q",
        "wind": "float windspeed_east;float windspeed_north",
        "gas": "float ppm",
    }

    def message(kind, payload):
        return struct.pack("<Hc", len(payload), kind) + payload

    def data(topic, boot_s, layout, *values):
        number = list(formats).index(topic)
        return message(b"D", struct.pack(f"<HQ{layout}", number, round(boot_s * 1e6), *values))

    parts = [b"ULog\x01\x12\x35\x01" + bytes(8)]
    for name, fields in formats.items():
        parts.append(message(b"F", f"{name}:uint64_t timestamp;{fields};".encode()))
    for number, name in enumerate(formats):
        parts.append(message(b"A", struct.pack("<BH", 0, number) + name.encode()))
    x, y, z, w = Rotation.from_euler("z", HEADING_DEG, degrees=True).as_quat()
    for boot_s, fix, row in _fixes():
        utc_us = round((BOOT_S + boot_s) * 1e6) if fix > 1 else 0
        whole = round(row.lat * 1e7), round(row.lon * 1e7), round(row.alt * 1e3)
        layout, place = ("QdddB", (row.lat, row.lon, row.alt)) if renamed else ("QiiiB", whole)
        parts.append(data("vehicle_gps_position", boot_s, layout, utc_us, *place, fix))
        parts.append(data("vehicle_attitude", boot_s, "4f", w, x, y, z))
        parts.append(data("wind", boot_s, "2f", *WIND))
        parts.append(data("gas", boot_s, "f", row.ch4))
    path.write_bytes(b"".join(parts))
    return path


def write_dataflash(path):
    """The methane is in `GAS.PPM`, and a second sensor reads 0."""
    formats = {  # ArduPilot's letters for the types, Python's, and the fields
        "FMT": ("BBnNZ", "BB4s16s64s", "Type,Length,Name,Format,Columns"),
        "FMTU": ("QBNN", "QB16s16s", "TimeUS,FmtType,UnitIds,MultIds"),
        "GPS": ("QBIHLLe", "QBIHiii", "TimeUS,Status,GMS,GWk,Lat,Lng,Alt"),
        "ATT": ("QccC", "QhhH", "TimeUS,Roll,Pitch,Yaw"),
        "XKF2": ("Qcc", "Qhh", "TimeUS,VWE,VWN"),
        "GAS": ("QBf", "QBf", "TimeUS,I,PPM"),
    }
    numbers = {name: 128 + index for index, name in enumerate(formats)}

    def message(name, *values):
        return struct.pack(f"<BBB{formats[name][1]}", 0xA3, 0x95, numbers[name], *values)

    parts = []
    for name, (types, layout, fields) in formats.items():
        length = struct.calcsize(f"<BBB{layout}")
        parts.append(message("FMT", numbers[name], length, *map(str.encode, (name, types, fields))))
    parts.append(message("FMTU", 0, numbers["GAS"], b"s#-", b"F--"))
    for boot_s, fix, row in _fixes():
        boot_us = round(boot_s * 1e6)
        gps_s = BOOT_S + boot_s - 315_964_800 + 18 if fix > 1 else 0
        week, week_ms = divmod(round(gps_s * 1000), 604_800_000)
        place = round(row.lat * 1e7), round(row.lon * 1e7), round(row.alt * 100)
        parts.append(message("GPS", boot_us, fix, week_ms, week, *place))
        parts.append(message("ATT", boot_us, 0, 0, round(HEADING_DEG * 100)))
        parts.append(message("XKF2", boot_us, *(round(100 * part) for part in WIND)))
        parts.append(message("GAS", boot_us, 0, row.ch4))
        parts.append(message("GAS", boot_us, 1, 0))
    path.write_bytes(b"".join(parts))
    return path


def write_tlog(path, systems=(1,)):
    """The methane is in `NAMED_VALUE_FLOAT.CH4`. The GPS speaks MAVLink 1, and the rest 2."""
    from pymavlink.dialects.v20 import ardupilotmega as dialect

    parts = []
    for system in systems:
        link = dialect.MAVLink(None, system, 1)
        for boot_s, fix, row in _fixes():
            place = round(row.lat * 1e7), round(row.lon * 1e7), round(row.alt * 1e3)
            bearing = np.degrees(np.arctan2(*np.negative(WIND)))
            messages = [
                link.gps_raw_int_encode(0, fix, *place, 0, 0, 0, 0, 9),
                link.attitude_encode(0, 0, 0, np.radians(HEADING_DEG), 0, 0, 0),
                link.wind_encode(bearing, np.hypot(*WIND), 0),
                link.scaled_pressure_encode(0, 960, 0, 2150),
                link.named_value_float_encode(0, b"CH4", row.ch4),
                link.named_value_float_encode(0, b"CO2", 420),
            ]
            stamp = struct.pack(">Q", round((BOOT_S + boot_s) * 1e6))
            parts += [stamp + each.pack(link, each is messages[0]) for each in messages]
    path.write_bytes(b"".join(parts))
    return path
