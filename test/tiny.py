"""Data and a recipe that train a model in seconds."""

import numpy as np
import xarray as xr
import yaml

TINY = {
    "steps": 3,
    "rank": 12,
    "taper": 0,
    "ridge": 0.001,
    "sampling": "uniform",
    "ratio": 0.1,
    "networks": {"width": 32, "batch": 4},
}


def waves(frames=120, levels=None):
    """Two travelling waves that every test here can learn; `v` follows from `u`."""
    rng = np.random.default_rng(0)
    phase = np.cumsum(0.3 + 0.05 * rng.normal(size=(2, frames)), 1)
    time = ("time", np.arange(frames) * 10.0, {"units": "s"})
    axes = {"time": time, "y": np.arange(9) * 5.0, "x": np.arange(12) * 5.0}
    grid = xr.Dataset({"a": ("time", phase[0]), "b": ("time", 1.7 * phase[1])}, axes)
    u = np.sin(grid.x / 12 - grid.a) + 0.5 * np.cos(grid.y / 9 + grid.b)
    if levels:
        u = u * xr.DataArray(1 + np.array(levels) / 9, {"depth": levels})
    return xr.Dataset({"u": u, "v": 100 - 20 * u}).transpose("time", ..., "y", "x")


def train_command(folder, **recipe):
    """Write data and a recipe. Return Python's arguments that train `model`, when run in `folder`."""
    waves().to_netcdf(folder / "data.nc")
    (folder / "recipe.yaml").write_text(yaml.safe_dump(TINY | recipe))
    options = ["--value", "u", "--out", "model", "--recipe", "recipe.yaml"]
    return ["-m", "streamphy_ros", "train", "data.nc", *options]
