"""A sensor's log and a flight log are joined by time, as live topics are."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import logs
from logs import DATES, FLIGHT, START_S, STEPS, assert_flight, recording, saved
from replays import read_metrics
from streamphy_ros import StreamphyError
from streamphy_ros.core.readings import WIND, X, Y, ordered
from support import EPOCH, Message, header, pose, survey, through, write_bag

SENSOR = FLIGHT[["time", "ch4"]]
TRACK = FLIGHT.drop(columns="ch4")
HALFWAY = FLIGHT.rolling(2).mean()[1:]


@pytest.fixture
def track(tmp_path):
    return saved(tmp_path, TRACK, "track.csv")


def test_two_files_interleaved_rows_and_slow_gps(tmp_path, track):
    sensor = HALFWAY[["time", "ch4"]]
    assert_flight(recording(saved(tmp_path, sensor), track), HALFWAY)
    assert_flight(recording(track, saved(tmp_path, sensor)), HALFWAY)
    assert_flight(recording(saved(tmp_path, sensor), track=track), HALFWAY)
    interleaved = pd.concat([TRACK.assign(sensor="gps"), sensor.assign(sensor="gas")])
    assert_flight(recording(saved(tmp_path, interleaved.sort_values("time"))), HALFWAY)
    both = pd.concat([FLIGHT, HALFWAY]).sort_values("time")
    assert_flight(recording(saved(tmp_path, pd.concat([FLIGHT, sensor]))), both)


def test_a_gap_in_the_track_is_not_bridged(tmp_path):
    kept = (STEPS < 20) | (STEPS > 30)
    found = recording(saved(tmp_path, SENSOR), saved(tmp_path, TRACK[kept], "track.csv"))
    assert_flight(found, FLIGHT[kept])
    assert found.rejected["no_position"] == 11


def test_several_flights(tmp_path, track):
    first = saved(tmp_path, TRACK[:30], "first.csv")
    second = saved(tmp_path, TRACK[30:], "second.csv")
    assert_flight(recording(saved(tmp_path, SENSOR), first, second))
    with pytest.raises(StreamphyError, match="both give its position"):
        recording(saved(tmp_path, SENSOR), first, track)


def test_vehicles_keep_their_own_tracks(tmp_path):
    north = FLIGHT.assign(time=FLIGHT.time + 0.5, lat=FLIGHT.lat + 0.01)
    fleet = pd.concat([FLIGHT.assign(uav="a"), north.assign(uav="b")]).sort_values("time")
    tracks = saved(tmp_path, fleet.drop(columns="ch4"), "tracks.csv")
    assert_flight(recording(saved(tmp_path, fleet[["time", "uav", "ch4"]]), tracks), fleet)
    with pytest.raises(StreamphyError, match="tracks of 2 platforms"):
        recording(saved(tmp_path, SENSOR), tracks)
    lost = fleet.assign(lat=fleet.lat.where(fleet.uav == "a"))
    assert_flight(recording(saved(tmp_path, lost)), FLIGHT)


def test_which_log_gives_what(tmp_path, track):
    coarse = saved(tmp_path, FLIGHT.assign(lat=47, alt=0))
    assert_flight(recording(coarse, track=track))
    with pytest.raises(StreamphyError, match="track.csv has none of the values.*--position"):
        recording(coarse, track)
    assert_flight(recording(saved(tmp_path, FLIGHT.assign(lat=0, lon=0, alt=0)), track))
    sonde = saved(tmp_path, SENSOR.assign(depth=STEPS))
    assert_flight(recording(sonde, track), FLIGHT.assign(alt=-STEPS))
    with pytest.raises(StreamphyError, match="no position"):  # another vehicle's, for all we know
        recording(saved(tmp_path, SENSOR), saved(tmp_path, FLIGHT, "other.csv"))


def test_named_columns_and_a_delay_reach_the_track(tmp_path):
    track = saved(tmp_path, TRACK.rename(columns={"lat": "a", "lon": "b"}), "track.csv")
    source = {"field": "ch4", "delay_s": 3, "columns": {"lat": "a", "lon": "b"}}
    late = saved(tmp_path, SENSOR.assign(time=SENSOR.time + 3))
    assert_flight(recording(late, track, value=None, sources=[source]))


def test_clocks(tmp_path, track):
    local = DATES + pd.Timedelta(hours=2)
    sensor = saved(tmp_path, SENSOR.assign(time=local))
    periods = "15:59:30Z to 2024-05-21T16:00:29Z.*track.csv.*13:59:30Z to 2024-05-21T14:00:29Z"
    with pytest.raises(StreamphyError, match=periods):
        recording(sensor, track)
    for clock in [{"time_zone": "Europe/Zurich"}, {"time_zone": "UTC+2"}, {"offset_s": -7200}]:
        assert_flight(recording(sensor, track, clocks=[clock]))
    dateless = saved(tmp_path, SENSOR.assign(time=(DATES + pd.Timedelta(hours=10)).dt.time))
    assert_flight(recording(dateless, track, clocks=[{"time_zone": "Australia/Brisbane"}]))
    elapsed = saved(tmp_path, SENSOR.assign(time=STEPS))
    assert_flight(recording(elapsed, track, clocks=[{"offset_s": START_S}]))
    assert_flight(
        recording(
            saved(tmp_path, SENSOR), saved(tmp_path, TRACK.assign(time=DATES.dt.time), "a.csv")
        )
    )
    local_track = saved(tmp_path, TRACK.assign(time=local), "local.csv")
    clock = {"file": "local.csv", "time_zone": "CEST"}
    assert_flight(recording(saved(tmp_path, SENSOR), local_track, clocks=[clock]))


def test_logs_with_and_without_dates_are_not_merged(tmp_path):
    with pytest.raises(StreamphyError, match="a.csv has no dates"):
        recording(saved(tmp_path, FLIGHT), saved(tmp_path, FLIGHT.assign(time=STEPS), "a.csv"))


def test_a_bag_as_the_track(tmp_path):
    times_s, points, values = survey(40)
    bag = write_bag(tmp_path / "bag", EPOCH + times_s, points, values)
    sensor = saved(tmp_path, pd.DataFrame({"time": EPOCH + times_s, "ch4": values}))
    expected = recording(bag, value="/temperature")
    assert_flight(recording(sensor, bag), logs.as_table(expected))


def test_onboard_wind_is_corrected_as_it_is_live(tmp_path):
    heading = np.radians(6.0 * STEPS)
    x = 5.0 * STEPS
    east, north = np.subtract(logs.WIND, (5, 0))
    forward = east * np.sin(heading) + north * np.cos(heading)
    left = north * np.sin(heading) - east * np.cos(heading)
    motion = pd.DataFrame({"time": FLIGHT.time, "x": x, "y": 0, "heading": np.degrees(heading)})
    sensor = SENSOR.assign(u=forward, v=left)
    sensor["speed (knots)"] = np.hypot(forward, left) * 3600 / 1852
    sensor["from"] = np.degrees(np.arctan2(left, -forward))
    vector = {"x": "u", "y": "v", "onboard": True}

    events = []
    for row, (_, air) in zip(motion.itertuples(), sensor.iterrows(), strict=True):
        events.append(("/p", pose(row.time, row.x, heading=90 - row.heading)))
        events.append(("/t", Message(header=header(row.time), data=air.ch4, u=air.u, v=air.v)))
    live = ordered(through(events, {"wind": vector})[0])
    np.testing.assert_allclose(live[1:, WIND], [logs.WIND] * 59, atol=1e-9)

    merged = [saved(tmp_path, sensor.merge(motion), "merged.csv")]
    apart = [saved(tmp_path, sensor), saved(tmp_path, motion, "motion.csv")]
    for wind in (vector, {"speed": "speed", "direction": "from", "onboard": True}):
        for paths in (merged, apart):
            rows = recording(*paths, sources=[{"wind": wind}]).rows
            np.testing.assert_allclose(rows[:, WIND], live[:, WIND], atol=1e-9)
            np.testing.assert_allclose(rows[:, [X, Y]], live[:, [X, Y]])
    with pytest.raises(StreamphyError, match="heading"):
        recording(saved(tmp_path, sensor.merge(TRACK)), sources=[{"wind": vector}])


def test_a_methane_log_and_an_autopilot_log_give_the_map_of_a_merged_table(cli, tmp_path):
    def replayed(name, *words):
        printed = cli("replay", *words, "--value", "ch4", "--every", 99, "--out", tmp_path / name)
        return xr.load_dataset(tmp_path / name / "field.nc"), printed

    (tmp_path / "wind.yaml").write_text("sources: [{wind: {x: u, y: v}}]")
    merged = saved(tmp_path, FLIGHT.assign(u=logs.WIND[0], v=logs.WIND[1]), "merged.csv")
    expected, _ = replayed("merged", merged, "--config", tmp_path / "wind.yaml")
    sensor = saved(tmp_path, SENSOR.assign(time=DATES + pd.Timedelta(hours=-7, seconds=4)))
    clock = ["--time-zone", "UTC-7", "--clock-offset", "-4"]
    flight = logs.write_ulog(tmp_path / "flight.ulg")
    joined, printed = replayed("joined", sensor, "--position", flight, *clock)
    xr.testing.assert_allclose(joined, expected, rtol=1e-3, atol=1e-3)  # text rounds by nanometres
    assert "log.csv: value from 'ch4', time from 'time' (UTC-7, moved by -4 s)" in printed
    assert "lat from 'vehicle_gps_position.lat' (1e-7 degrees)" in printed
    assert len(read_metrics(tmp_path / "joined")["sha256"]) == 2


def test_separate_missions_share_a_track(cli, tmp_path, track):
    sensors = [saved(tmp_path, SENSOR[:8], "a.csv"), saved(tmp_path, SENSOR[50:], "b.csv")]
    cli("replay", track, *sensors, "--value", "ch4", "--every", 99, "--separate", "--out", tmp_path)
    assert [read_metrics(tmp_path / name)["readings"] for name in ("1_a", "2_b")] == [8, 10]


def test_a_static_survey_is_mapped(cli, tmp_path):
    table = FLIGHT[["lat", "lon"]].assign(ch4=1e4 * (FLIGHT.lon - 8.5))
    cli("replay", saved(tmp_path, table), "--value", "ch4", "--out", tmp_path)
    field = xr.load_dataset(tmp_path / "field.nc")
    assert field.sizes["time"] == 1
    assert field.ch4_survey.sel(lat=47.3003, lon=8.502, method="nearest") == pytest.approx(
        20, abs=1
    )
