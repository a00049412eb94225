"""The same flight in each format."""

import functools
import gzip
import operator
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr

import logs
from logs import DATES, FLIGHT, START_S, STEPS, as_table, assert_flight, recording
from streamphy_ros import StreamphyError
from streamphy_ros.cli.main import main
from streamphy_ros.core.config import Config
from streamphy_ros.core.readings import SOURCE, VALUE, WIND
from streamphy_ros.datasets.table import formats
from streamphy_ros.datasets.table.log import TableLog
from support import real

AUTOPILOTS = {
    "old.ulg": (logs.write_ulog, "gas.ppm"),
    "new.ulg": (functools.partial(logs.write_ulog, renamed=True), "gas.ppm"),
    "log.BIN": (logs.write_dataflash, "GAS.PPM"),
    "13:59.tlog": (logs.write_tlog, "NAMED_VALUE_FLOAT.CH4"),
}


def text_file(path, lines, encoding="utf-8"):
    path.write_text("\n".join(lines) + "\n", encoding)
    return path


def rows(table, separator=","):
    return table.to_csv(sep=separator, header=False, index=False).splitlines()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings(tmp_path, encoding):
    path = text_file(tmp_path / "log.csv", ["time,lat,lon,Höhe,Temp °C", *rows(FLIGHT)], encoding)
    found = recording(path, value="Temp °C")
    assert_flight(found)
    assert found.georeferencer.variables[0].units == "°C"


def test_valid_utf_8_is_never_taken_for_something_else(tmp_path):
    path = text_file(tmp_path / "log.csv", ["time,lat,lon,alt,NO₂", *rows(FLIGHT[:2])])
    assert_flight(recording(path, value="NO₂"), FLIGHT[:2])


def test_a_card_that_lost_power(tmp_path):
    lines = rows(FLIGHT)
    lines[30] = lines[30][:-3] + "\0" * 200 + lines.pop(31)
    path = text_file(tmp_path / "log.csv", [",".join(FLIGHT), *lines, "\0" * 200])
    assert_flight(recording(path), FLIGHT.drop(30))


def test_a_long_title_and_tagged_rows(tmp_path):
    title = [f"Setting {number}:\t{number}\t1.5" for number in range(300)]
    header = ["Timezone:\tEurope/Zurich", "DATAH\tDATE\tTIME\tLAT\tLON\tALT\tCO2\tCH4"]
    header.append("DATAU\tdate\ttime\tdeg\tdeg\tm\tppm\tppm")
    local = DATES + pd.Timedelta(hours=2)
    table = pd.DataFrame({"tag": "DATA", "date": local.dt.date, "clock": local.dt.time})
    table = table.join(FLIGHT[["lat", "lon", "alt"]]).assign(co2=420, ch4=FLIGHT.ch4)
    assert_flight(recording(text_file(tmp_path / "log.data", title + header + rows(table, "\t"))))


def test_sessions_with_their_own_statistics_and_order_of_columns(tmp_path):
    lines = ["sep=,", "MEASUREMENT DATA FILE EXPORT"]
    for start, order in [(0, 1), (20, 1), (40, -1)]:
        table = FLIGHT[start : start + 20].iloc[:, ::order]
        lines += ["", ",MEAN VALUE:,2.1,0.3,9", ",SERIAL NUMBER:,20A01,20A01,20A02", ""]
        lines += [",".join(table), *rows(table)]
    found = recording(text_file(tmp_path / "log.csv", lines))
    assert_flight(found)
    assert not +found.rejected


def test_a_file_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 1000)
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 300))
    for path in (tmp_path / "log.csv.gz", logs.saved(tmp_path, FLIGHT)):
        with pytest.raises(StreamphyError, match="GiB; replay it in parts"):
            recording(path)


def icartt_lines(index=1001):
    ch4 = (FLIGHT.ch4 * 1000).mask(STEPS == 0, -5555).mask(STEPS == 1, -7777).mask(STEPS == 2, -88)
    comments = [
        "LLOD_FLAG: -88",
        *["OTHER_COMMENTS: at 20 °C"] * 300,
        "Start, Lat, Lon, GPS_Alt, CH4",
    ]
    header = ["Name", "Institute", "Source", "Mission", "1, 1", "2024, 05, 21, 2024, 06, 01", "1"]
    header += ["Start, seconds", "4", "1, 1, 1, 0.001", "-9999, -9999, -9999, -5555"]
    header += [
        "Lat, degN",
        "Lon, degE",
        "GPS_Alt, km",
        "CH4, ppmv",
        "0",
        str(len(comments)),
        *comments,
    ]
    table = FLIGHT.assign(time=FLIGHT.time % 86400, alt=FLIGHT.alt / 1000, ch4=ch4)
    return [f"{len(header) + 1}, {index}", *header, *rows(table)]


def test_icartt(tmp_path):
    found = recording(text_file(tmp_path / "flight.ict", icartt_lines(), "cp1252"))
    assert_flight(found, FLIGHT[3:])
    assert found.rejected["bad_value"] == 3
    assert found.georeferencer.variables[0].units == "ppmv"
    with pytest.raises(StreamphyError, match="only 1001"):
        recording(text_file(tmp_path / "profiles.ict", icartt_lines(2110)))


def test_a_missing_library_is_named_with_its_install_command(tmp_path, monkeypatch, capsys):
    text_file(tmp_path / "log.ict", icartt_lines())
    logs.write_dataflash(tmp_path / "log.bin")
    for name, library, extra in [
        ("log.ict", "icartt", "icartt"),
        ("log.bin", "pymavlink", "ardupilot"),
    ]:
        monkeypatch.setitem(sys.modules, library, None)
        monkeypatch.delitem(sys.modules, f"{formats.__name__}.{extra}", raising=False)
        assert main(["replay", str(tmp_path / name), "--out", str(tmp_path)]) == 1
        assert f'pip install ".[{extra}]"' in capsys.readouterr().err


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Flown on a calm day"])
    for name in ("first", "second"):
        sheet = book.create_sheet(name)
        sheet.append(["Methane survey"])
        sheet.append(["Date", "Time", "lat", "lon", "alt", "ch4\n(ppm)"])
        for date, (_, *cells) in zip(DATES, FLIGHT.to_numpy(), strict=True):
            sheet.append([date.date(), date.time(), *cells])
        book.save(tmp_path / f"{name}.xlsx")
    assert_flight(recording(tmp_path / "first.xlsx"))
    assert_flight(recording(tmp_path / "second.xlsx", table={"sheet": "second"}))
    with pytest.raises(StreamphyError, match="`table.sheet` .* first, second"):
        recording(tmp_path / "second.xlsx")


def test_gpx(tmp_path):
    points = [
        f'<trkpt lat="{row.lat}" lon="{row.lon}"><ele>{row.alt}</ele><time>{date:%FT%T}Z</time>'
        f"<extensions><g:Point><g:wtemp>{row.ch4}</g:wtemp><g:depth>7</g:depth></g:Point></extensions></trkpt>"
        for date, row in zip(DATES, FLIGHT.itertuples(), strict=True)
    ]
    head = '<?xml version="1.0" encoding="UTF-16"?><gpx version="1.1" xmlns:g="urn:g"><trk><trkseg>'
    lines = [head, *points[:9], "</trkseg><trkseg>", *points[9:], "</trkseg></trk></gpx>"]
    assert_flight(recording(text_file(tmp_path / "track.gpx", lines, "utf-16"), value="wtemp"))


def test_nmea_through_midnight(tmp_path):
    def sentence(body):
        return f"${body}*{functools.reduce(operator.xor, body.encode()):02X}"

    lines = []
    late = FLIGHT.assign(time=FLIGHT.time + 36000, lon=-FLIGHT.lon)
    for step, row in enumerate(late.itertuples()):
        date = pd.Timestamp(row.time, unit="s")
        place = f"47{row.lat % 1 * 60:08.5f},N,008{-row.lon % 1 * 60:08.5f},W"
        fixed = step >= 5
        lines.append(
            sentence(f"GNGGA,{date:%H%M%S}.00,{place},{fixed:d},09,0.9,{row.alt},M,48,M,,")
        )
        if step % 7 == 6:
            lines.append(sentence(f"GNRMC,{date:%H%M%S}.00,A,{place},2.0,90.0,{date:%d%m%y},,,A"))
        lines += [sentence(f"YXMTW,{row.ch4},C"), "$YXMTW,77,C*00", "!AIVDM,1,1", "$GPGGA,23"]
        lines.append(f"{date} " + sentence(f"WIXDR,P,1.01,B,BARO,C,{row.ch4},C,AIR"))
    path = text_file(tmp_path / "boat.txt", lines)
    for value in ("MTW", "XDR.AIR"):
        found = recording(path, value=value)
        assert_flight(found, late[5:])
        assert found.georeferencer.variables[0].units == "degC"


def cnv(path, columns, *stated):
    names = [f"# name {number} = {name}" for number, name in enumerate(columns)]
    header = ["* Sea-Bird SBE 9 Data File:", *names, *stated, "# bad_flag = -9.990e-29", "*END*"]
    header.insert(-1, "# start_time = May 21 2024 13:59:30 [NMEA time, header]")
    table = pd.DataFrame(columns).to_numpy()
    return text_file(path, header + ["".join(f"{cell:11.9g}" for cell in row) for row in table])


def test_a_thermosalinograph(tmp_path):
    columns = {
        "timeJ: Julian Days": (142 + FLIGHT.time % 86400 / 86400).round(6),
        "latitude: Latitude [deg]": FLIGHT.lat,
        "longitude: Longitude [deg]": FLIGHT.lon,
        "t090C: Temperature [ITS-90, deg C]": FLIGHT.ch4.mask(STEPS == 0, -9.99e-29),
        "flag:  0.000e+00": np.where(STEPS == 1, -9.99e-29, 0),
    }
    found = recording(cnv(tmp_path / "ship.cnv", columns), value="t090C")
    assert_flight(found, FLIGHT[2:].assign(alt=0))
    assert found.georeferencer.variables[0].units == "degC"


def test_a_cast_with_its_place_in_the_header(tmp_path):
    columns = {"prDM: Pressure, Digiquartz [db]": STEPS, "sal00: Salinity [PSU]": FLIGHT.ch4}
    stated = [
        "* NMEA Latitude = 47 18.00 S",
        "* NMEA Longitude = 008 30.00 W",
        "# interval = seconds: 1",
    ]
    found = recording(cnv(tmp_path / "cast.cnv", columns, *stated), value="sal00")
    assert_flight(found, FLIGHT.assign(lat=-47.3, lon=-8.5, alt=-STEPS))


def points():
    data = xr.Dataset({name: ("obs", FLIGHT[name]) for name in FLIGHT})
    data.time.attrs["units"] = "seconds since 1970-01-01"
    return data


@pytest.mark.parametrize(
    ("name", "attrs", "good", "bad"),
    [
        ("ch4_qc", {}, 1, 4),
        ("CH4_QC", {}, b"1", b"4"),
        ("state", {"flag_values": [4, 1], "flag_meanings": "good bad"}, 4, 1),
        ("state", {"flag_masks": [1, 2], "flag_meanings": "sunlit sensor_failure"}, 1, 3),
    ],
)
def test_netcdf_quality_flags(tmp_path, name, attrs, good, bad):
    data = points().assign({name: ("obs", np.where(STEPS < 6, bad, good), attrs)})
    data.ch4.attrs["ancillary_variables"] = name
    data.to_netcdf(tmp_path / "log.nc")
    found = recording(tmp_path / "log.nc")
    assert_flight(found, FLIGHT[6:])
    assert found.rejected["bad_value"] == 6


def test_netcdf_packing_valid_range_and_standard_names(tmp_path):
    data = (
        points()
        .rename(lat="a", lon="b", time="c")
        .assign(ch4=("obs", FLIGHT.ch4.mask(STEPS < 6, 30)))
    )
    for name, standard in zip("abc", ("latitude", "longitude", "time"), strict=True):
        data[name].attrs["standard_name"] = standard
    data.ch4.attrs["valid_range"] = np.array([0, 5000], "i2")
    packing = {"dtype": "i2", "scale_factor": 0.001, "_FillValue": -1}
    data.assign(depth=("bin", [1.0, 2.0])).to_netcdf(tmp_path / "log.nc", encoding={"ch4": packing})
    assert_flight(recording(tmp_path / "log.nc"), FLIGHT[6:])


@pytest.mark.parametrize("layout", ["contiguous", "indexed", "profiles at stations"])
def test_ragged_arrays(tmp_path, layout):
    counts = np.array([5, 25, 10, 20])
    profile = np.repeat(np.arange(4), counts)
    place = profile // 2 if layout == "profiles at stations" else profile
    data = points().assign(time=("profile", DATES[:4]), alt=("obs", STEPS))
    places = FLIGHT[::15][: place.max() + 1]
    dim = "station" if layout == "profiles at stations" else "profile"
    data = data.assign(lat=(dim, places.lat), lon=(dim, places.lon))
    data["name"] = (dim, list("abcd")[: len(places)], {"cf_role": "timeseries_id"})
    if layout == "indexed":
        data["index"] = ("obs", profile, {"instance_dimension": "profile"})
    else:
        data["size"] = ("profile", counts, {"sample_dimension": "obs"})
    if dim == "station":
        data["index"] = ("profile", [0, 0, 1, 1], {"instance_dimension": "station"})
    data.to_netcdf(tmp_path / "casts.nc")
    found = recording(tmp_path / "casts.nc")
    lat, lon = places[["lat", "lon"]].to_numpy()[place].T
    assert_flight(found, FLIGHT.assign(time=START_S + profile, lat=lat, lon=lon, alt=STEPS))
    assert len(set(found.rows[:, SOURCE])) == len(places)


@pytest.mark.parametrize("name", AUTOPILOTS)
def test_autopilot_logs_give_values_and_wind(tmp_path, name):
    write, value = AUTOPILOTS[name]
    found = recording(write(tmp_path / name), value=value)
    assert_flight(found)
    assert found.rejected["no_position"] == 3
    np.testing.assert_allclose(found.rows[:, WIND], [logs.WIND] * 60, atol=1e-5)


@pytest.mark.parametrize("name", AUTOPILOTS)
def test_autopilot_logs_give_tracks_and_attitude(tmp_path, name):
    track = AUTOPILOTS[name][0](tmp_path / name)
    sensor = logs.saved(tmp_path, FLIGHT[["time", "ch4"]])
    assert_flight(recording(sensor, track))
    found = recording(sensor, track=track, sources=[{"offset": [0, 11.118, 0]}])
    assert_flight(found, FLIGHT.assign(lat=FLIGHT.lat + 1e-4))  # heading east, left is north


def test_mavlink_units_instances_and_vehicles(tmp_path):
    found = recording(logs.write_tlog(tmp_path / "log.tlog"), value="SCALED_PRESSURE.temperature")
    assert found.georeferencer.variables[0].units == "degC"
    np.testing.assert_allclose(found.rows[:, VALUE], 21.5)
    assert (
        not recording(logs.write_dataflash(tmp_path / "log.bin"), value="GAS[1].PPM")
        .rows[:, VALUE]
        .any()
    )
    with pytest.raises(StreamphyError, match="2 vehicles"):
        recording(logs.write_tlog(tmp_path / "log.tlog", systems=(1, 2)))


@pytest.mark.parametrize("suffix", [".ulg", ".bin", ".tlog", ".xlsx", ".nc"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, suffix):
    with pytest.raises(StreamphyError, match=f"log{suffix}"):
        recording(logs.saved(tmp_path, FLIGHT, f"log{suffix}"))


@pytest.mark.parametrize(
    ("name", "height", "fixes", "first", "place", "value", "count", "mean"),
    [
        ("sample_log_small.ulg", "vehicle_gps_position.alt", 32, "2021-04-21T06:30:58.6Z",
         (63.4170622, 10.4082151), "vehicle_air_data.baro_temp_celcius", 120, 36.561),
        ("log171.bin", "GPS.Alt", 1038, "2015-11-21T23:44:24.4Z",
         (-35.3623714, 149.1658533), "BARO.Temp", 2383, 29.080),
        ("vtol.tlog", "GPS_RAW_INT.alt", 799, "2018-08-08T14:06:01.9Z",
         (-35.3629847, 149.1649392), "SCALED_PRESSURE.temperature", 794, 35.0),
    ],
)  # fmt: skip
def test_real_autopilot_logs(name, height, fixes, first, place, value, count, mean):
    path = real(f"autopilot/{name}")
    track = as_table(recording(path, value=height))
    assert len(track) == fixes
    assert track.time[0] == pytest.approx(pd.Timestamp(first).timestamp(), abs=0.02)
    assert (track.lat[0], track.lon[0]) == pytest.approx(place, abs=1e-7)
    # Moored, the readings from before the first fix count too.
    values = recording(path, value=value, sources=[{"mooring": place}]).rows[:, VALUE]
    assert len(values) == count
    assert values.mean() == pytest.approx(mean, abs=1e-3)
    assert value in TableLog(path, Config()).mappable()
