"""What a table says of itself is honoured, and what is read is checked against common sense."""

import numpy as np
import pandas as pd
import pytest

from logs import DATES, FLIGHT, START_S, STEPS, as_table, assert_flight, recording, saved
from streamphy_ros import StreamphyError
from streamphy_ros.core.readings import TIME_US, VALUE, X, Y

PLACES = FLIGHT.drop(columns="time")
BOOT_US = 10**6 * (2000 + STEPS)  # which might be a Unix time


def written(layout, hours=0):
    return (DATES + pd.Timedelta(hours=hours)).dt.strftime(layout)


def timed(columns):
    return pd.concat([pd.DataFrame(columns), PLACES], axis=1)


def minutes(degrees):
    return (100 * (degrees // 1) + 60 * (degrees % 1)).round(6)


def sexagesimal(degrees, letter):
    return [
        f"{d // 1:.0f}°{d * 60 % 60 // 1:.0f}'{d * 3600 % 60:.4f}\"{letter}"
        for d in degrees + 1e-10
    ]


TIMES = {
    "elapsed beside absolute": {"time(millisecond)": 1000 * STEPS, "datetime(utc)": DATES},
    "microseconds from boot": {"timestamp": BOOT_US, "time_utc_usec": FLIGHT.time * 10**6},
    "ticks beside a date": {"timestamp": BOOT_US, "datetime": DATES},
    "GPS weeks": {"TimeUS": BOOT_US, "GMS": 1000 * (223188 + STEPS), "GWk": 2315},
    "epoch beside local": {
        "DATE": "2024-05-21",
        "TIME": written("%X", 2),
        "EPOCH_TIME": FLIGHT.time,
    },
    "absolute on some rows": {"millis": 1000 * STEPS, "gps_time": DATES.where(STEPS % 5 == 2)},
    "whole minutes, refined": {"time": written("%F %R"), "elapsed_s": STEPS},
    "zone in the heading": {"Date Time, GMT-07:00": written("%m/%d/%y %I:%M:%S %p", -7)},
    "zone as units": {"time (PDT)": written("%F %T", -7)},
    "zone by place": {"time [Europe/Zurich]": written("%F %T", 2)},
    "zone by name": {"time": written("%F %T CEST", 2)},
    "half-hour zone": {"time": written("%d %b %Y %T +0530", 5.5)},
    "JavaScript": {"time": written("%a %b %d %Y %T GMT+0200 (Central European Summer Time)", 2)},
    "ctime": {"time": written("%a %b %d %T %Y")},
    "dots in the clock": {"time": written("%d.%m.%Y %H.%M.%S")},
    "year first in the heading": {"Date (YY/MM/DD)": "24/05/21", "Time": written("%T")},
    "hhmmss": {"date": "2024-05-21", "time": written("%H%M%S.00")},
    "ddmmyy": {"date (ddmmyy)": 210524, "utc": written("%H%M%S")},
    "seconds of the day": {"date": 20240521, "time": FLIGHT.time % 86400},
    "prefixed": {
        "CUSTOM.date [local]": "5/21/2024",
        "CUSTOM.updateTime": written("%I:%M:%S.00 %p"),
    },
    "parts and a clock": {"year": 2024, "month": 5, "day": 21, "time": written("%T")},
    "a date and parts": {
        "date": "2024-05-21",
        "hh": DATES.dt.hour,
        "mm": DATES.dt.minute,
        "ss": DATES.dt.second,
    },
    "a database's time of day": {"date": "2024-05-21 00:00:00", "time": written("1899-12-30 %T")},
    "a column of zones": {"time": written("%F %T", 2), "timezone": "Europe/Zurich"},
    "an offset and its name": {"time": written("%F %T -0700 PDT", -7)},
    "a place in each cell": {"time": written("%F %T Europe/Zurich", 2)},
    "as in a file's name": {"time": written("%Y%m%d_%H%M%S")},
    "an unusual name": {"Analyzer Time": DATES},
    "counted from a date": {"time (hours since 2024-05-21 13:59:30)": STEPS / 3600},
}


@pytest.mark.parametrize("name", TIMES)
def test_times(tmp_path, name):
    assert_flight(recording(saved(tmp_path, timed(TIMES[name]))))


def test_a_stated_zone_settles_an_unclear_one_and_yields_to_a_clear_one(tmp_path):
    for cells in (written("%F %T BST", 1), written("%F %T+02:00", 2)):
        path = saved(tmp_path, timed({"time": cells}))
        assert_flight(recording(path, clocks=[{"time_zone": "Europe/London"}]))


def test_the_date_order_in_a_heading(tmp_path):
    for order, days in [("MM/DD/YYYY", -14), ("DD/MM/YYYY", 45)]:
        table = timed({f"Date ({order})": "5/7/2024", "Time": written("%T")})
        assert_flight(
            recording(saved(tmp_path, table)), FLIGHT.assign(time=FLIGHT.time + days * 86400)
        )


def test_fractions_of_a_second(tmp_path):
    whole_s = START_S + STEPS // 4
    clock = pd.to_datetime(whole_s, unit="s")
    for columns in [
        {"SECONDS": whole_s, "NANOSECONDS": STEPS % 4 * 250_000_000},
        {"Date": clock.date, "Time (HH:MM:SS)": clock.time, "Time (Fract. Sec)": STEPS % 4 / 4},
        {"time(millisecond)": 250 * STEPS, "datetime(utc)": clock},
    ]:
        assert_flight(
            recording(saved(tmp_path, timed(columns))), FLIGHT.assign(time=START_S + STEPS / 4)
        )


@pytest.mark.parametrize(
    ("cells", "first_s"),
    [(written("%M:%S.0"), 3570), (written("%T", 10), 86370), (written("%H%M%S"), 50370)],
)
def test_a_clock_with_no_date_runs_on(tmp_path, cells, first_s):
    assert_flight(
        recording(saved(tmp_path, timed({"time": cells}))), FLIGHT.assign(time=first_s + STEPS)
    )


@pytest.mark.parametrize("unset", ["1970-01-01", "1980-01-06", "2000-01-01"])
def test_rows_from_before_the_clock_was_set(tmp_path, unset):
    times = DATES.where(STEPS >= 35, pd.Timestamp(unset) + pd.to_timedelta(STEPS, "s"))
    found = recording(saved(tmp_path, timed({"time": times})))
    assert_flight(found, FLIGHT[35:])
    assert found.rejected["bad_time"] == 35


def test_surveys_years_apart_are_both_kept(tmp_path):
    table = FLIGHT.assign(time=FLIGHT.time - (STEPS < 10) * 3 * 365 * 86400)
    assert_flight(recording(saved(tmp_path, table)), table)


def renamed(**names):
    return FLIGHT.rename(columns=names)


E7 = FLIGHT.assign(lat=(FLIGHT.lat * 1e7).round(), lon=(FLIGHT.lon * 1e7).round())
POSITIONS = {
    "degs, which is not south": renamed(lat="lat (degs)", lon="lon (degs)")
    .assign(Altitude_AGL=9)
    .rename(columns={"alt": "GPS_ALT"}),
    "prefixes": renamed(lat="GPS_ABS_LAT", lon="GPS_ABS_LONG", alt="GPS_ALTITUDE"),
    "unusual names": renamed(lat="FMS_LAT", lon="FMS_LON").assign(home_lat=1, home_lon=2),
    "feet in the name": renamed(alt="alt_ft").assign(alt_ft=FLIGHT.alt / 0.3048),
    "feet above ground": FLIGHT.assign(alt=FLIGHT.alt / 0.3048).rename(
        columns={"alt": "Height (ft AGL)"}
    ),
    "1e-7 degrees and millimetres": E7.assign(alt=FLIGHT.alt * 1000),
    "1e-7 degrees and metres": E7,
    "degrees and minutes": FLIGHT.assign(lat=minutes(FLIGHT.lat), lon=minutes(FLIGHT.lon)),
    "minutes and a letter": FLIGHT.assign(
        lat=[f"{m}N" for m in minutes(FLIGHT.lat)], lon=[f"00{m}E" for m in minutes(FLIGHT.lon)]
    ),
    "seconds": FLIGHT.assign(lat=sexagesimal(FLIGHT.lat, "N"), lon=sexagesimal(FLIGHT.lon, "E")),
    "radians": FLIGHT.assign(lat=np.radians(FLIGHT.lat), lon=np.radians(FLIGHT.lon)).rename(
        columns={"lat": "lat (rad)", "lon": "lon (rad)"}
    ),
    "x and y in degrees": renamed(lat="y", lon="x"),
    "a sensor's own status": FLIGHT.assign(status=1 * (STEPS == 9), sats=9),
    "a fix that was never set": FLIGHT.assign(fix=0, sats=0),
}


@pytest.mark.parametrize("name", POSITIONS)
def test_positions(tmp_path, name):
    assert_flight(recording(saved(tmp_path, POSITIONS[name])))


@pytest.mark.parametrize(
    "table",
    [
        FLIGHT.assign(NS="S", EW="W"),
        FLIGHT.assign(a="S", b="W")[["time", "lat", "a", "lon", "b", "alt", "ch4"]],
        FLIGHT.assign(lat=-FLIGHT.lat, lat_dir="S", lon_dir="W"),
        FLIGHT.assign(lat=-minutes(FLIGHT.lat), lon=-minutes(FLIGHT.lon)),
        FLIGHT.assign(lat=sexagesimal(FLIGHT.lat, " S"), lon=[f"W {lon}" for lon in FLIGHT.lon]),
        renamed(lat="lat (°S)", lon="Longitude (degrees_west)"),
    ],
)
def test_hemispheres(tmp_path, table):
    assert_flight(
        recording(saved(tmp_path, table)), FLIGHT.assign(lat=-FLIGHT.lat, lon=-FLIGHT.lon)
    )


@pytest.mark.parametrize(
    "states",
    [
        {"Status": (1, 3), "NSats": (5, 12)},
        {"fix_type": (1, 2)},
        {"GPS Fix": (0, 1)},
        {"fix_quality": (0, 4)},
        {"GPS Status": ("V", "A")},
        {"gps_valid": (False, True)},
        {"field.status.status": (-1, 0)},
        {"satellites": (0, 9)},
        {"lat": ("No Data", FLIGHT.lat)},
        {"lat": (0, FLIGHT.lat), "lon": (0, FLIGHT.lon)},
    ],
)
def test_rows_with_no_fix(tmp_path, states):
    columns = {name: np.where(STEPS < 40, *pair) for name, pair in states.items()}
    found = recording(saved(tmp_path, FLIGHT.assign(**columns)))
    assert_flight(found, FLIGHT[40:])
    assert found.rejected["no_position"] == 40


@pytest.mark.parametrize("fill", [9999, 999.9, -999999, -99.9, -8888, -32768, -9.99e-29, 9.97e36])
def test_undeclared_fill_values(tmp_path, fill):
    filled = (STEPS >= 20) & (STEPS < 30)
    found = recording(saved(tmp_path, FLIGHT.assign(ch4=FLIGHT.ch4.mask(filled, fill))))
    assert_flight(found, FLIGHT[~filled])
    assert found.rejected["bad_value"] == 10


@pytest.mark.parametrize(
    "values",
    [
        np.where(STEPS == 30, 8765.4, 2),  # one whiff
        np.minimum(2 + 2e4 * np.exp(-(((STEPS - 30) / 5) ** 2)), 9999),  # a saturated sensor
        970 + STEPS,  # hPa
        -60 - STEPS,  # dBm
    ],
)
def test_a_finding_is_no_fill_value(tmp_path, values):
    table = FLIGHT.assign(ch4=values)
    assert_flight(recording(saved(tmp_path, table)), table)


def test_quality_flags_and_a_declared_fill_value(tmp_path):
    table = FLIGHT.assign(CH4_QC=np.where(STEPS < 6, 4, 1), ch4=FLIGHT.ch4.mask(STEPS == 6, -1))
    path = saved(tmp_path, table)
    path.write_text("# missing value: -1\n" + path.read_text())
    assert_flight(recording(path), FLIGHT[7:])


@pytest.mark.parametrize("heading", ["CH4 / ppb", "CH4 [ppb]", "ch4_ppb", "CH4 ppb"])
def test_units_in_a_heading(tmp_path, heading):
    table = FLIGHT.assign(ch4=1000 * FLIGHT.ch4).rename(columns={"ch4": heading})
    assert_flight(recording(saved(tmp_path, table), variables=[{"name": "ch4", "units": "ppm"}]))


def test_a_survey_with_no_time_is_static(tmp_path):
    found = recording(saved(tmp_path, PLACES.assign(T=STEPS % 2, travel_time=STEPS % 3)))
    assert not found.rows[:, TIME_US].any()
    assert sorted(found.rows[:, VALUE]) == sorted(FLIGHT.ch4)
    assert "static" in " ".join(found.notes)


def test_small_local_surveys_stay_in_metres(tmp_path):
    for x, y in [(STEPS / 60, STEPS % 8 / 8), (50 + STEPS / 6, 40 + STEPS % 8)]:
        rows = recording(saved(tmp_path, FLIGHT[["time", "ch4"]].assign(x=x, y=y))).rows
        np.testing.assert_allclose(rows[:, [X, Y]], np.column_stack([x, y]))


def test_a_missing_depth_is_not_taken_from_the_rest_of_its_profile(tmp_path):
    table = FLIGHT.assign(
        time=START_S + STEPS // 10, depth=np.where(STEPS == 3, np.nan, STEPS % 10)
    )
    assert as_table(recording(saved(tmp_path, table))).alt.isna().sum() == 1


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (timed({"time": written("%F %T IST")}), "'IST' names no one time zone"),
        (timed({"time": written("%b %d %T")}), "is not a date"),
        (timed({"time": STEPS, "datetime": written("05/07/2024 %T")}), "day_first"),
        (timed({"date": 210524, "time": written("%H%M%S")}), "ddmmyy"),
        (timed({"date": "2024-05-21", "time": 50400 + STEPS}), "seconds or hold times of day"),
        (timed({"timestamp": BOOT_US}), "counts seconds, the track moves at 1.5e-05 m/s"),
        (timed({"time": 14 + STEPS / 3600}), "counts seconds, the track moves at 5.4e.04 m/s"),
        (FLIGHT.assign(lat=FLIGHT.lon + 140, lon=FLIGHT.lat), "the other way round"),
        (FLIGHT.assign(lat=5_240_000 + STEPS, lon=462_000), "no degrees"),
        (FLIGHT.assign(fix_type=0), "no row has a fix"),
        (pd.concat([FLIGHT, FLIGHT.ch4], axis=1), "several columns may be 'ch4'.*ch4 #1, ch4 #2"),
    ],
)
def test_what_is_ambiguous_or_absurd_is_named(tmp_path, table, cause):
    with pytest.raises(StreamphyError, match=cause):
        recording(saved(tmp_path, table))
