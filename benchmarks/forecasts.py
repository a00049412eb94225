"""The shipped forecasters, on runs that nothing was trained or tuned on; and NCEP pressure."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

from common import DATA, table, unseen_runs
from streamphy_ros import Estimator, Forecaster
from streamphy_ros.model.folder import Model
from streamphy_ros.scoring.flights import fly
from streamphy_ros.simulation.sampling import STANDARD


def from_full_frames(runs):
    runs, forecaster = [run.truth.reshape(-1, 64, 64) for run in runs], Forecaster.load("vorticity")
    truth, ahead = (
        np.array(runs)[:, 10:],
        np.array([forecaster.rollout(run[:10], 40) for run in runs]),
    )
    pearson = min(
        np.corrcoef(a[-1].ravel(), b[-1].ravel())[0, 1] for a, b in zip(ahead, truth, strict=True)
    )
    squared = (ahead - truth) ** 2
    table(
        ["Next-step MSE", "40-step MSE", "Least Pearson at step 40"],
        [[squared[:, 0].mean(), squared.mean(), f"{pearson:.5f}"]],
    )


def from_readings(name, runs, pattern, leads):
    model, rng, squares = Model.load(name), np.random.default_rng(0), []
    for run in runs:
        estimator, truth = Estimator(model=model), run.truth[15 : 15 + leads, :, 0]
        fly(estimator, run.sample(STANDARD[pattern], 0.02 * model.units[1], rng)[:15])
        ahead = estimator.forecast(leads)
        guesses = [
            ahead.mean,
            [estimator.field(time).mean for time in ahead.times],
            [estimator.field().mean] * leads,
        ]
        errors = [np.reshape(guess, truth.shape) - truth for guess in guesses]
        std = ahead.std.reshape(truth.shape)
        squares.append(np.mean(np.square([*errors, std, np.abs(errors[0]) < 2 * std]), -1))
    by_lead, inside = np.mean(squares, 0)[:4], np.mean(squares, (0, 2))[4]
    ours, plain, stay, spread = np.sqrt(by_lead.mean(1))
    ratios = np.sqrt(by_lead[0] / by_lead[1:3].min(0))
    return [
        f"`{name}`, {pattern}",
        leads,
        ours,
        plain,
        stay,
        f"{np.sum(ratios < 1)} of {leads}",
        ratios.max(),
        spread / ours,
        f"{inside:.1%}",
    ]


def shipped():
    vorticity, plume = unseen_runs("vorticity", 30), unseen_runs("plume", 40)
    from_full_frames(vorticity)
    cases = [("vorticity", vorticity, pattern, 10) for pattern in STANDARD]
    cases += [("plume", plume, pattern, 40) for pattern in STANDARD]
    header = [
        "From 15 frames",
        "Steps",
        "RMSE",
        "Filter's own",
        "Persistence",
        "Leads won",
        "Worst ratio",
        "Spread / error",
        "Within 2 bars",
    ]
    table(header, (from_readings(*case) for case in cases))


def ncep(folder):
    """Train on 2001-2008, and forecast 2009-2010 from full frames."""
    from streamphy_training.pipeline import train

    data = xr.load_dataset(DATA / "grids" / "ncep_slp_natlantic_daily_2001-2010.nc").slp
    past, future = data.sel(time=slice("2008")), data.sel(time=slice("2009", None))
    past.to_netcdf(folder / "past.nc")
    forecaster, frames = (
        Forecaster(train([folder / "past.nc"], ["slp"], folder / "model", 2)),
        future.values,
    )
    climate = past.groupby("time.month").mean().sel(month=future["time.month"]).values
    starts, leads = np.arange(8, len(frames) - 5, 4)[:, None], np.arange(1, 6)
    guesses = {
        f"Ours ({forecaster.method})": np.array(
            [forecaster.rollout(frames[k - 7 : k + 1], 5) for k in starts[:, 0]]
        ),
        "Persistence": frames[starts],
        "Monthly climatology": climate[starts + leads],
    }
    rows = [
        [name, *np.sqrt(np.mean((guess - frames[starts + leads]) ** 2, (0, 2, 3))) / 100]
        for name, guess in guesses.items()
    ]
    table(["RMSE, hPa", *(f"Day {lead}" for lead in leads)], rows)


if __name__ == "__main__":
    if "ncep" in sys.argv:
        with tempfile.TemporaryDirectory() as scratch:
            ncep(Path(scratch))
    else:
        shipped()
