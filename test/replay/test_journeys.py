"""From a log to the results folder, as a user would."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from rosbags.highlevel import AnyReader

from streamphy_ros import Estimator
from streamphy_ros.simulation.sampling import STANDARD
from support import EPOCH, HOME, hill, survey, unseen, write_bag

TIME, POINTS, VALUES = survey(200)
LON, LAT = HOME(*POINTS.T, inverse=True)
TABLE = pd.DataFrame({"time": TIME + EPOCH, "lat": LAT, "lon": LON, "temperature": VALUES})


def metrics(out):
    return json.loads((out / "metrics.json").read_text())


def test_one_survey_in_every_format_gives_one_field(tmp_path, cli):
    TABLE.to_csv(tmp_path / "log.csv", index=False)
    TABLE.assign(time=pd.to_datetime(TABLE.time, unit="s")).to_xarray().to_netcdf(
        tmp_path / "log.nc"
    )
    bags = [
        write_bag(tmp_path / name, TIME + EPOCH, POINTS, VALUES, kind)
        for name, kind in [("a", "mcap"), ("b", "sqlite3"), ("c.bag", "ros1")]
    ]
    fields = []
    for log in [tmp_path / "log.csv", tmp_path / "log.nc", *bags]:
        cli("replay", log, "--value", "temperature", "--every", 50, "--out", tmp_path / "out")
        fields.append(xr.load_dataset(tmp_path / "out/field.nc"))
        xr.testing.assert_allclose(fields[-1], fields[0], atol=1e-4)
    data = fields[-1]
    assert data.temperature.dims == ("time", "lat", "lon") and data.temperature.units == "degC"
    assert data.time.values[0] == np.datetime64(int(EPOCH), "s") and "WGS 84" in data.crs.crs_wkt
    at_readings = data.temperature_survey.interp(lat=xr.DataArray(LAT), lon=xr.DataArray(LON))
    assert np.abs(at_readings - VALUES).max() < 0.3 and data.temperature_survey.isnull().any()


def test_frames_hold_all_readings_up_to_their_time_and_scores_are_recomputable(tmp_path, cli):
    pd.DataFrame({"time": TIME, "x": POINTS[:, 0], "y": POINTS[:, 1], "t": VALUES}).to_csv(
        tmp_path / "log.csv", index=False
    )
    printed = cli(
        "replay",
        tmp_path / "log.csv",
        "--value",
        "t",
        "--every",
        20,
        "--start",
        10,
        "--out",
        tmp_path,
    )
    frame = xr.load_dataset(tmp_path / "field.nc").sel(time=50)
    estimator, used = Estimator([frame.x[[0, -1]], frame.y[[0, -1]]], frame.t.shape), slice(20, 101)
    estimator.update(TIME[used], POINTS[used], VALUES[used])
    np.testing.assert_allclose(frame.t, estimator.field().mean, atol=1e-4)
    predictions = pd.read_csv(tmp_path / "predictions.csv").query("protocol == 'ahead'")
    scores = metrics(tmp_path)["variables"]["t"]["ahead"]["methods"]
    for method, column in [("streamphy", "mean"), ("kriging", "kriging")]:
        assert scores[method]["rmse"] == pytest.approx(
            np.sqrt(np.mean((predictions[column] - predictions.observed) ** 2))
        )
    assert scores["streamphy"]["rmse"] < scores["last_value"]["rmse"] and "x from 'x'" in printed


def test_noise_is_not_sold_as_a_map(tmp_path, cli):
    TABLE.assign(temperature=np.random.default_rng(0).normal(size=200)).to_csv(
        tmp_path / "log.csv", index=False
    )
    assert "does not beat" in cli(
        "replay", tmp_path / "log.csv", "--value", "temperature", "--every", 99, "--out", tmp_path
    )


def test_a_model_is_scored_against_a_true_grid(tmp_path, cli):
    record = unseen("vorticity", 20)
    frames = record.sample(STANDARD["uniform 1%"], 0.02, np.random.default_rng(0))
    rows = np.concatenate([np.column_stack([np.full(len(p), t), p, v]) for t, p, v in frames])
    pd.DataFrame(rows, columns=["time", "x", "y", "vorticity"]).to_csv(
        tmp_path / "log.csv", index=False
    )
    coordinates = {"time": record.times, "y": record.grid.axes[1], "x": record.grid.axes[0]}
    xr.DataArray(record.truth.reshape(20, 64, 64), coordinates, name="vorticity").to_netcdf(
        tmp_path / "truth.nc"
    )
    cli(
        "replay",
        tmp_path / "log.csv",
        "--model",
        "vorticity",
        "--truth",
        tmp_path / "truth.nc",
        "--out",
        tmp_path,
    )
    scores = metrics(tmp_path)["variables"]["vorticity"]
    assert "kriging" in scores["truth"]["clearly_beats"] and "model" in metrics(tmp_path)["sha256"]
    assert np.all(np.less(*scores["forecast"]["rmse"].values()))
    result = json.loads(
        cli("evaluate", tmp_path / "truth.nc", "--model", "vorticity", "--pattern", "slab")
    )
    assert (
        result["vrmse"] < 0.2
        and result["baselines"]["streamphy"]["rmse"] < result["baselines"]["kriging"]["rmse"]
    )


def test_geotiff_bag_and_separate_missions(tmp_path, cli):
    rasterio = pytest.importorskip("rasterio")
    logs = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for log in logs:
        TABLE.to_csv(log, index=False)
    printed = cli(
        "replay",
        *logs,
        "--value",
        "temperature",
        "--every",
        50,
        "--separate",
        "--geotiff",
        "--mcap",
        "--out",
        tmp_path,
    )
    with rasterio.open(tmp_path / "2_b/survey.tif") as image:
        assert next(image.sample([(LON[50], LAT[50])]))[0] == pytest.approx(
            hill(POINTS[50]), abs=0.3
        )
    with AnyReader([tmp_path / "1_a/field.mcap"]) as bag:
        assert {
            type(bag.deserialize(data, c.msgtype)).__name__.split("__")[-1]
            for c, _, data in bag.messages()
        } == {"Image", "PointCloud2"}
    assert "Pooled" in printed


def test_errors_are_one_line_and_keep_earlier_results(tmp_path, cli):
    bag = write_bag(tmp_path / "bag", TIME + EPOCH, POINTS, VALUES)
    assert "/temperature.temperature" in cli("replay", bag, "--out", tmp_path / "out")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/field.nc").write_text("earlier")
    for words, cause in [
        ([bag, "--value", "/gas"], "/fix, /temperature"),
        ([bag, "--value", "/fix.height"], "altitude"),
        ([bag, "--model", "nothing"], "plume, vorticity"),
        ([bag, "--value", "/temperature", "--model", "plume"], "cannot convert 'degC' to 'ppm'"),
        ([bag, "--value", "/temperature", "--every", 1e-4], "raise --every"),
        ([tmp_path / "absent.csv"], "does not exist"),
    ]:
        assert cause in cli("replay", *words, "--out", tmp_path / "out", fails=True)
    assert [file.read_text() for file in (tmp_path / "out").iterdir()] == ["earlier"]


def test_the_report_in_a_browser_shows_hostile_names_as_text(tmp_path, cli):
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("chromedriver is not installed")
    name = '=</script><img src=x onerror="document.title=1">'
    TABLE.rename(columns={"temperature": name}).to_csv(tmp_path / "log.csv", index=False)
    cli(
        "replay",
        tmp_path / "log.csv",
        "--value",
        name,
        "--every",
        25,
        "--threshold",
        16,
        "--out",
        tmp_path,
    )
    assert pd.read_csv(tmp_path / "predictions.csv").variable[0] == f"'{name}"
    options = webdriver.ChromeOptions()
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking "
        "disable-component-update disable-sync"
    )
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.get((tmp_path / "report.html").as_uri())
        slide = (
            "const s = document.getElementById('time'); s.value = arguments[0]; "
            "s.oninput(); return document.querySelector('canvas').toDataURL()"
        )
        assert browser.execute_script(slide, 1) != browser.execute_script(slide, 3)
        assert name in browser.find_element("tag name", "h1").text and not browser.find_elements(
            "tag name", "img"
        )
        assert "Probability above 16" in browser.find_element("id", "maps").text
        assert not browser.get_log("browser") and not browser.execute_script(
            "return performance.getEntriesByType('resource').length"
        )
