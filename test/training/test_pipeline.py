"""From data to a model that maps and forecasts."""

import json
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
import xarray as xr
import yaml

from streamphy_ros import Estimator, Forecaster
from streamphy_ros.evaluation.gridded import records
from streamphy_ros.evaluation.metrics import coverage, vrmse
from streamphy_ros.model.model import Model
from streamphy_training.export import restore
from support import ROOT, real
from tiny import TINY, train_command, waves


def test_three_dimensions_land_and_a_variable_that_is_never_read(train):
    data = waves(levels=[0.0, 1, 5]).where(lambda d: (d.x > 12) | (d.depth < 3))
    model = train(data.isel(time=slice(100)), value=("u", "v"))
    estimator = Estimator(model=model)
    truth = data.isel(time=110, depth=slice(None, None, -1))
    nodes = np.flatnonzero(model.valid_mask)[::9]
    values = np.column_stack([truth.u.values.take(nodes), np.full(len(nodes), np.nan)])
    estimator.update(0, model.grid.points[nodes], values)
    np.testing.assert_allclose(estimator.field().mean[..., 1], truth.v, atol=2)
    assert np.array_equal(np.isnan(estimator.forecast(2).std[-1, ..., 0]), ~model.valid_mask)
    assert np.isfinite(estimator.query([estimator.suggest((30, 20, -5), 25)])).all()


def test_training_is_repeatable_fine_tunes_and_exports_again(train, cli):
    first = train(waves())
    with np.load(first.folder / "weights.npz") as stored:
        weights = dict(stored)
    (first.folder / "notes.txt").write_text("mine")
    with np.load(train(waves()).folder / "weights.npz") as again:
        assert all(np.array_equal(again[key], weights[key]) for key in weights)
    tuned = train(waves() * 1.1, "--from", first.folder)
    assert tuned.manifest.variables == first.manifest.variables
    assert (tuned.folder / "notes.txt").exists()
    scores = tuned.manifest.scores["validation"]
    assert scores["model"] < scores["no_model"]
    (tuned.folder / "update.onnx").unlink()
    cli("export", tuned.folder)
    assert (tuned.folder / "update.onnx").exists()
    frames = waves().u.values
    error = np.abs(Forecaster(tuned).rollout(frames[:10], 2) - frames[10:12]).mean()
    persistence_error = np.abs(frames[9] - frames[10:12]).mean()
    assert error < persistence_error / 2


def test_an_older_model_gets_a_new_forecaster_and_keeps_its_estimator(train, tmp_path):
    old = Model.load(ROOT / "test/samples/format-1/model")
    data = waves().isel(y=slice(6), x=slice(8)).rename(u="wave")
    times = data.time.copy(data=data.time.values / 10)
    data = data.assign_coords(time=times, y=data.y / 5, x=data.x / 5)
    words = "--from", old.folder, "--forecast-only"
    tuned = restore(train(data, *words, value=["wave"]))[1]
    assert tuned.transport is None and tuned.flow.recipe.batch == 16
    new = train(data, *words, value=["wave"], forecast={"transport": True})
    assert restore(new)[1].transport and new.manifest.recipe["forecast"]["width"] == 4
    new.manifest.weak = old.manifest.weak  # training judges it against no model afresh
    fields = []
    for model in (old, new):
        estimator = Estimator(model=model)
        estimator.update([0, 1, 2], [(1, 1), (5, 2), (3, 4)], [0.3, -0.2, 0.1])
        fields.append(estimator.field())
    np.testing.assert_allclose(fields[0].mean, fields[1].mean, atol=1e-5)
    np.testing.assert_allclose(fields[0].std, fields[1].std, atol=1e-5)


def test_networks_that_learned_nothing_are_neither_claimed_nor_run(tmp_path, cli):
    waves(40).to_netcdf(tmp_path / "data.nc")
    networks = TINY["networks"] | {"learning_rate": 1e-9}
    recipe = TINY | {"assimilate": False, "networks": networks, "forecast": {"share": 0}}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    words = ["--value", "u", "--out", tmp_path / "model", "--recipe", tmp_path / "recipe.yaml"]
    printed = cli("train", tmp_path / "data.nc", *words)
    assert "networks: used" not in printed and "lost to no model" in printed
    estimator = Estimator.load(tmp_path / "model")
    assert not estimator.runtime.sessions
    points = estimator.model.grid.points
    for index, frame in enumerate(waves(8).u.values):
        estimator.update(10 * index, points[index % 2 :: 2], frame.ravel()[index % 2 :: 2])
    assert np.abs(estimator.field().mean - frame).mean() < frame.std() / 2


def test_evaluate_reads_what_train_reads_without_torch(train, tmp_path, cli):
    values = waves(30).u.transpose("x", "y", "time").values
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "a.npz", u=values)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["u"] = values
    named = waves(30).assign_coords(x=np.arange(12.0), y=np.arange(9.0))
    named.to_netcdf(tmp_path / "a.nc")
    model = train(tmp_path / "a.npy", axes=["x", "y", "time"], step_s=10, forecast={"share": 0})
    code = (
        "import sys; sys.modules['torch'] = None; from streamphy_ros.cli.main import main; "
        "sys.exit(main(['evaluate', 'a.npy', '--model', 'model', '--ratio', '0.1']))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["vrmse"] < 0.2
    expected = next(records(tmp_path / "a.npy", model, 1))
    for name in ("a.npz", "a.h5", "a.nc"):
        record = next(records(tmp_path / name, model, 1))
        np.testing.assert_array_equal(record.truth, expected.truth)
        np.testing.assert_array_equal(record.times, expected.times)
    assert "name its axes" in cli("evaluate", tmp_path / "a.npy", "--model", "plume", fails=True)


@pytest.mark.parametrize("form", ["holes", "log", "stations"])
def test_sparse_data_alone(train, tmp_path, form):
    data = waves(100)
    rng = np.random.default_rng(0)
    sparse = data[["u"]].where(rng.random(data.u.shape) < 0.3)
    if form == "log":
        sparse.to_dataframe().dropna().to_csv(tmp_path / "log.csv")
        sparse = tmp_path / "log.csv"
    elif form == "stations":
        stations = data[["u"]].stack(station=("y", "x")).reset_index("station")
        sparse = stations.isel(station=rng.permutation(108)[:40])
    ratio = 0.05 if form == "holes" else 0.002
    model = train(sparse, forecast={"share": 0}, sampling="stations", ratio=ratio)
    truth = waves(140).u.values[120:]
    estimator = Estimator(model=model)
    positions = np.stack(np.meshgrid(data.x, data.y), -1).reshape(-1, 2)
    for index, frame in enumerate(truth):
        estimator.update(10 * index, positions[5::25], frame.ravel()[5::25])
    mean, std = estimator.query(positions)
    assert vrmse(mean[None, :, None], truth[-1].reshape(1, -1, 1)) < 0.35
    assert coverage(mean, std, truth[-1].ravel()) > 0.88


def test_ctrl_c_leaves_no_half_model_and_training_resumes(tmp_path):
    words = [sys.executable, *train_command(tmp_path, steps=25)]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(tmp_path.glob(".model.resume/*/StreamPhy.pt")):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    assert not (tmp_path / "model").exists()
    again = subprocess.run(words, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert "Resuming StreamPhy" in again.stdout
    assert [path.name for path in tmp_path.glob("*model*")] == ["model"]


def test_two_processes_under_torchrun(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--master-port=29617",
    ]
    done = subprocess.run(
        launcher + train_command(tmp_path),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0 and done.stdout.count("Wrote model") == 1, done.stderr
    assert Model.load(tmp_path / "model").manifest.tempo


def test_a_folder_that_is_not_a_model_is_never_replaced(tmp_path, cli):
    waves().to_netcdf(tmp_path / "data.nc")
    words = ["train", tmp_path / "data.nc", "--value"]
    assert "not a model" in cli(*words, "u", "--out", tmp_path, fails=True)
    assert "u, v" in cli(*words, "w", "--out", tmp_path / "m", fails=True)


@pytest.mark.parametrize("kind", ["plume", "vorticity", "shallow-water", "reaction-diffusion"])
def test_simulate(tmp_path, cli, kind):
    cli("simulate", kind, "--out", tmp_path / "a.nc", "--runs", 2, "--frames", 3)
    for values in xr.load_dataset(tmp_path / "a.nc").values():
        assert values.dims == ("run", "time", "y", "x") and np.isfinite(values).all()
        assert (values[0] != values[1]).any() and (values[0, 0] != values[0, 2]).any()


def test_era5_in_one_minute(tmp_path, cli):
    data = xr.load_dataset(real("grids/era5_t2m_uk_2019-03.nc"))
    data.isel(time=slice(595)).to_netcdf(tmp_path / "train.nc")
    words = ["--value", "t2m", "--out", tmp_path / "model", "--minutes", 1]
    cli("train", tmp_path / "train.nc", *words)
    rng = np.random.default_rng(0)
    errors = []
    inside = []
    for start in range(595, 720, 24):
        day = data.t2m.isel(time=slice(start, start + 24))
        truth = day.reset_coords(drop=True).sortby("latitude")
        log = truth.to_dataframe().groupby("time").sample(49, random_state=rng)
        (log + rng.normal(0, 0.02 * float(data.t2m.std()), log.shape)).to_csv(tmp_path / "log.csv")
        cli("replay", tmp_path / "log.csv", "--model", tmp_path / "model", "--out", tmp_path)
        field = xr.load_dataset(tmp_path / "field.nc")
        errors.append(vrmse(field.t2m.values.reshape(24, -1, 1), truth.values.reshape(24, -1, 1)))
        inside.append(coverage(field.t2m.values, field.t2m_std.values, truth.values))
    print(f"VRMSE {np.mean(errors):.3f}, coverage {np.mean(inside):.3f}")
    assert np.mean(errors) <= 0.22 and 0.9 <= np.mean(inside) <= 0.99
    warnings = json.loads((tmp_path / "metrics.json").read_text())["warnings"]
    assert not any("training period" in line for line in warnings)
