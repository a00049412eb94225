"""The scores that a replay reports."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from replays import POINTS, TABLE, TIMES_S, VALUES, read_metrics, replayed
from streamphy_ros import Estimator
from streamphy_ros.simulation.sampling import STANDARD
from support import unseen


def test_frames_hold_all_readings_up_to_their_time_and_scores_are_recomputable(tmp_path, cli):
    log = tmp_path / "log.csv"
    table = pd.DataFrame({"time": TIMES_S, "x": POINTS[:, 0], "y": POINTS[:, 1], "t": VALUES})
    table.to_csv(log, index=False)
    printed = cli("replay", log, "--value", "t", "--every", 20, "--start", 10, "--out", tmp_path)
    frame = xr.load_dataset(tmp_path / "field.nc").sel(time=50)
    estimator = Estimator([frame.x[[0, -1]], frame.y[[0, -1]]], frame.t.shape)
    used = slice(20, 101)
    estimator.update(TIMES_S[used], POINTS[used], VALUES[used])
    np.testing.assert_allclose(frame.t, estimator.field().mean, atol=1e-4)
    predictions = pd.read_csv(tmp_path / "predictions.csv").query("protocol == 'ahead'")
    scores = read_metrics(tmp_path)["variables"]["t"]["ahead"]["methods"]
    for method, column in [("streamphy", "mean"), ("kriging", "kriging")]:
        rmse = np.sqrt(np.mean((predictions[column] - predictions.observed) ** 2))
        assert scores[method]["rmse"] == pytest.approx(rmse)
    assert scores["streamphy"]["rmse"] < scores["last_value"]["rmse"]
    assert "x from 'x'" in printed


def test_a_baseline_that_cannot_be_solved_does_not_cost_the_map(tmp_path, cli, monkeypatch):
    def singular(*_, **__):
        raise np.linalg.LinAlgError

    monkeypatch.setattr("streamphy_ros.evaluation.kriging.cho_factor", singular)
    data, printed = replayed(cli, tmp_path, TABLE[:60])
    assert 12 < data.temperature[-1].median() < 18
    assert "kriging baseline could not be solved" in printed
    assert pd.read_csv(tmp_path / "predictions.csv").kriging.isna().all()


def test_noise_is_not_sold_as_a_map(tmp_path, cli):
    noise = np.random.default_rng(0).normal(size=200)
    _, printed = replayed(cli, tmp_path, TABLE.assign(temperature=noise))
    assert "does not beat" in printed


def test_a_model_is_scored_against_a_true_grid(tmp_path, cli):
    episode = unseen("vorticity", 20)
    frames = episode.sample(STANDARD["uniform 1%"], 0.02, np.random.default_rng(0))
    rows = np.concatenate([np.column_stack([np.full(len(p), t), p, v]) for t, p, v in frames])
    log = tmp_path / "log.csv"
    pd.DataFrame(rows, columns=["time", "x", "y", "vorticity"]).to_csv(log, index=False)
    truth = tmp_path / "truth.nc"
    time = ("time", episode.times, {"units": "s"})
    coordinates = {"time": time, "y": episode.grid.axes[1], "x": episode.grid.axes[0]}
    xr.DataArray(episode.truth.reshape(20, 64, 64), coordinates, name="vorticity").to_netcdf(truth)
    cli("replay", log, "--model", "vorticity", "--truth", truth, "--out", tmp_path)
    scores = read_metrics(tmp_path)["variables"]["vorticity"]
    assert "kriging" in scores["truth"]["clearly_beats"]
    assert "model" in read_metrics(tmp_path)["sha256"]
    assert np.all(np.less(*scores["forecast"]["rmse"].values()))
    result = json.loads(cli("evaluate", truth, "--model", "vorticity", "--pattern", "slab"))
    assert result["vrmse"] < 0.2
    assert result["baselines"]["streamphy"]["rmse"] < result["baselines"]["kriging"]["rmse"]
