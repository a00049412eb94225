"""A model on a projected grid takes latitude and longitude, and gives maps in their place."""

import json

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import xarray as xr

from grids import POLAR, START_S, known, nodes_of, projected
from streamphy_ros import Estimator
from streamphy_ros.core.config import Config, Source
from streamphy_ros.core.readings import POSITION, WIND
from streamphy_ros.inputs.georeference import Georeferencer, Measurements
from streamphy_ros.inputs.pose_buffer import Poses
from streamphy_training.pipeline import train
from streamphy_training.recipe import Recipe
from tiny import TINY

CRS = pyproj.CRS.from_cf(POLAR)
X = 2e4 * np.arange(9) - 1.5e6
Y = 2e4 * np.arange(7) - 1.4e6
LON, LAT = nodes_of(CRS, X, Y)
POINTS = np.column_stack([LON.ravel(), LAT.ravel()])
HOUR = 70
NOW_S = START_S + 3600 * HOUR


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("polar")
    projected(CRS, X, Y, POLAR, "km", 1000, frames=60).to_netcdf(folder / "data.nc")
    recipe = Recipe.parse(TINY | {"forecast": {"share": 0}}, "the test")
    return train([folder / "data.nc"], ["v"], folder / "model", recipe=recipe)


def test_the_python_api_takes_degrees_or_metres(model):
    estimator = Estimator.load(model.folder)
    estimator.update(NOW_S, POINTS[::3], known(*POINTS[::3].T, HOUR), wind=(1, 0))
    mean, _ = estimator.query(POINTS)
    np.testing.assert_allclose(mean, known(*POINTS.T, HOUR), atol=0.1)
    np.testing.assert_allclose(estimator.query(model.grid.points)[0], mean, atol=1e-4)
    assert np.isnan(estimator.query([(11, 40)])).all()
    goal = estimator.suggest(POINTS[30], reach=3e4)
    assert 0 < pyproj.Geod(ellps="WGS84").inv(*POINTS[30], *goal)[2] < 3.3e4


def test_a_replay_lies_at_its_latitude_and_longitude(model, tmp_path, cli):
    lon, lat = POINTS[::2].T
    times_s = NOW_S + np.arange(len(lon))
    log = pd.DataFrame({"time": times_s, "lat": lat, "lon": lon, "v": known(lon, lat, HOUR)})
    log.to_csv(tmp_path / "log.csv", index=False)
    out = tmp_path / "out"
    cli("replay", tmp_path / "log.csv", "--model", model.folder, "--out", out, "--geotiff")
    with xr.open_dataset(out / "field.nc") as data:
        np.testing.assert_allclose([data.lon, data.lat], [LON, LAT], atol=1e-6)
        np.testing.assert_allclose(data.v[-1], known(LON, LAT, HOUR), atol=0.1)
        survey = data.v_survey.values
    with rasterio.open(out / "survey.tif") as image:
        place = pyproj.Transformer.from_crs(4326, image.crs, always_xy=True).transform(*POINTS[12])
        assert next(image.sample([place]))[0] == pytest.approx(survey.flat[12])
    predictions = pd.read_csv(out / "predictions.csv")
    assert np.isin(predictions.lat.round(4), lat.round(4)).all()


def test_evaluation_on_a_grid_in_degrees(model, tmp_path, cli):
    lon = np.linspace(10.6, 12, 8)
    lat = np.linspace(71, 71.5, 6)
    values = [known(*np.meshgrid(lon, lat), HOUR + hour) for hour in range(6)]
    times = ("time", NOW_S + 3600 * np.arange(6), {"units": "s"})
    data = xr.DataArray(values, {"time": times, "lat": lat, "lon": lon}, name="v")
    data.to_netcdf(tmp_path / "a.nc")
    scores = json.loads(cli("evaluate", tmp_path / "a.nc", "--model", model.folder, "--ratio", 0.2))
    assert scores["rmse"] < 0.1


def test_fine_tuning_on_a_log_keeps_the_projection(model, tmp_path):
    hours = np.arange(HOUR, HOUR + 8).repeat(len(POINTS))
    lon, lat = np.tile(POINTS.T, 8)
    log = {"time": START_S + 3600 * hours, "lat": lat, "lon": lon, "v": known(lon, lat, hours)}
    pd.DataFrame(log).to_csv(tmp_path / "log.csv", index=False)
    tuned = train([tmp_path / "log.csv"], ["v"], tmp_path / "model", base=model)
    assert tuned.projection == model.projection
    assert tuned.manifest.scores["validation"]["model"] < 0.5


def test_local_metres_and_wind_turn_with_the_grid(model):
    lon, lat = POINTS[30]
    georeferencer = Georeferencer(Config(origin=(lat, lon, 12)), model)
    poses = Poses.unrotated(np.array([[0.0, 0, 0], [0, 1000, 0]]))
    wind = np.array([[0.0, 5], [0, 5]])
    rows = georeferencer.rows(
        Measurements(Source(), "v", np.zeros(2), np.ones(2), poses, wind=wind)
    )
    north = pyproj.Geod(ellps="WGS84").fwd(lon, lat, 0, 1000)[:2]
    expected = pyproj.Proj(CRS)(*np.transpose([(lon, lat), north]))
    np.testing.assert_allclose(rows[:, POSITION][:, :2].T, expected, rtol=0, atol=1)
    step = np.diff(expected)[:, 0]
    np.testing.assert_allclose(rows[0, WIND], 5 * step / np.hypot(*step), atol=0.01)
    frame = georeferencer.map_frame
    np.testing.assert_allclose(frame.from_earth(np.array([[lon, lat, 15]])), [[0, 0, 3]], atol=1e-6)
