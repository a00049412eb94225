"""A table, however it was saved, gives the same readings or a message that names the cause."""

import random
import re

import numpy as np
import pytest

from fuzz import accepted_share, mutated
from streamphy_ros import Estimator, StreamphyError
from streamphy_ros.core.config import Config
from streamphy_ros.core.readings import TIME_US, VALUE, Z
from streamphy_ros.datasets.recording import read
from streamphy_ros.datasets.table.log import TableLog
from support import real

CLEAN = "time,lat,lon,temp\n" + "".join(
    f"2024-05-13T10:00:{k:02}Z,47.40{k}1,8.50{k % 3}1,{15 + k / 4}\n" for k in range(8)
)
BODY = CLEAN.partition("\n")[2]


def rows_of(path, value="temp", **settings):
    config = Config.parse(settings, "test")
    return read([TableLog(path, config)], config, None, [value], None)


def parsed(tmp_path, text, *args, **settings):
    (tmp_path / "log.csv").write_bytes(text.encode())
    return rows_of(tmp_path / "log.csv", *args, **settings).rows


def dated(layout):
    return re.sub(r"2024-05-13T10:00:(\d\d)Z", layout, CLEAN)


VARIANTS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title and empty rows": "Flight 3, lake survey\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "other names": "Timestamp, Latitude (deg), LONGITUDE, Temp [°C]\n" + BODY,
    "units row": "time,lat,lon,temp\nUTC,degrees_north,degrees_east,degC\n" + BODY,
    "newest first": "time,lat,lon,temp\n" + "\n".join(BODY.split()[::-1]),
    "repeated header and gaps": CLEAN + "time,lat,lon,temp\n2024-05-13T10:01:00Z,47.4,8.5,NA\n"
    "2024-05-13T10:01:01Z,47.4,8.5,-9999\n2024-05-13T1",
    "numbers among the units": "time,lat,lon,temp,sal,turb\nUTC,degrees_north,degrees_east,C,1e-3,1\n"
    + BODY,
    "a line break in a heading": 'time,lat,lon,"temp\n（°C）"\n' + BODY,
    "a line break in a note": "note,time,lat,lon,temp\n"
    + '"calm,\nsunny"'
    + re.sub("(?m)^2", ",2", BODY),
    "warming up": "time,lat,lon,temp\n" + "2024-05-13T09:00:00Z,,,\n" * 9 + BODY,
    "comments and a signature": CLEAN.replace("\n2", "\n# leg 1, 2\n2") + "hQEMA5x7/Qk\n" * 300,
    "another zone": dated(r"2024-05-13 12:00:\1+02:00"),
    "day first": dated(r"13/05/2024 10:00:\1"),
    "month first": dated(r"5/13/2024 10:00:\1 AM"),
    "dotted": dated(r"13.05.2024 10:00:\1"),
    "month by name": dated(r"13 May 2024 10:00:\1"),
    "compact": dated(r"202405131000\1"),
    "milliseconds": dated(r"17155944\g<1>000"),
    "date and time apart": dated(r"2024-05-13,10:00:\1").replace("time", "Date,Time"),
    "date in parts": dated(r"2024,5,13,10,0,\1").replace(
        "time", "year,month,day,hour,minute,second"
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_give_the_same_readings(tmp_path, name):
    np.testing.assert_array_equal(parsed(tmp_path, VARIANTS[name]), parsed(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (dated(r"01/02/2024 10:00:\1"), "day_first"),
        (re.sub(r",1\d\.\d+\n", ',"1,250"\n', CLEAN), "table.decimal"),
        (CLEAN.replace(".", ","), "decimal commas|no header"),
        (BODY, "no header"),
        (CLEAN.replace("lat", "a"), "no position"),
        (CLEAN.replace("time", "a"), "no time"),
        (CLEAN.replace("temp", "a"), "no column 'temp'"),
        (CLEAN.replace("15.", "x"), "line 2: 'x0' in column 'temp'"),
        (dated(r"45425.41\1"), "spreadsheet days"),
        ("", "no rows"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, text, cause):
    with pytest.raises(StreamphyError, match=cause):
        parsed(tmp_path, text)


def test_buoy_text(tmp_path):
    text = (
        "#YY  MM DD hh mm WD WSPD BAR\n#yr  mo dy hr mn degT m/s hPa\n"
        "2019 04 02 13 50 99 99.0 999.0\n2019 04 02 13 40 999 MM 9999.0\n"
        "2019 04 02 13 30 // 2.0 1007.8\n"
    )
    moored = {"sources": [{"mooring": [44.6, -124.3]}]}
    sine, cosine = parsed(tmp_path, text, "WDIR", **moored)
    assert sine[TIME_US] == 1554213000e6
    assert np.degrees(np.arctan2(sine[VALUE], cosine[VALUE])) == pytest.approx(99)
    assert list(parsed(tmp_path, text, "WSPD", **moored)[:, VALUE]) == [2]
    assert list(parsed(tmp_path, text, "PRES", **moored)[:, VALUE]) == [1007.8, 999]


def test_real_logs():
    auv = rows_of(real("logs/ntnu_auv_AUVData.csv"), "salinity")
    assert auv.georeferencer.dims == 3
    assert "lat from 'lat'" in auv.notes[0]
    assert "depth from 'depth'" in auv.notes[0]
    assert np.ptp(auv.rows[:, Z]) > 20
    assert np.corrcoef(auv.rows[:, Z], auv.rows[:, VALUE])[0, 1] < 0
    assert rows_of(real("logs/ntnu_auv_AUVData.csv"), "depth").georeferencer.dims == 2
    argo = rows_of(real("logs/argo_2902696_prof.nc"), "temp")
    assert argo.georeferencer.dims == 3
    assert argo.rows[:, VALUE].min() > 2
    assert argo.rows[:, VALUE].max() < 33
    for name in ("46097.txt", "46097h201908qc.txt"):
        buoy = rows_of(real(f"logs/ndbc/{name}"), "WTMP", sources=[{"mooring": [44.6, -124.3]}])
        assert 7 < buoy.rows[:, VALUE].min() < buoy.rows[:, VALUE].max() < 20
        assert buoy.georeferencer.variables[0].units == "degC"
    columns = ["row", "yy", "mm", "dd", "date", "lat", "lon", "u", "v", "humidity", "air", "sea"]
    tao = rows_of(real("logs/tao-all2.dat.gz"), "sea", table={"columns": columns})
    assert len(tao.rows) > 150_000
    assert tao.rows[0, TIME_US] == 321235200e6


def test_damaged_logs(tmp_path):
    text = "time,lat,lon,t\n" + "".join(
        f"2024-05-01 10:00:{k:02},47.00{k},8.00{k % 3},{15 + k / 7:.2f}\n" for k in range(9)
    )

    def attempt(seed):
        (tmp_path / "log.csv").write_bytes(mutated(text.encode(), random.Random(seed)))
        estimator = Estimator(shape=(8, 8))
        taken = estimator.add(rows_of(tmp_path / "log.csv", "t").rows)
        assert len(taken) > 0
        return estimator

    assert accepted_share(attempt) > 0.4
