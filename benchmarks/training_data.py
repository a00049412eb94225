"""Training on less usual data: real buoys, 3-D sound speed, a tenth of the points, and stations."""

import sys

import numpy as np
import pandas as pd
import xarray as xr

import stations
from common import CACHE, DATA, simulated, table, trained, unseen_runs
from streamphy_ros import Estimator
from streamphy_ros.model.folder import Model
from streamphy_ros.scoring import kriging
from streamphy_ros.scoring.evaluation import records
from streamphy_ros.scoring.flights import fly, reconstruct
from streamphy_ros.scoring.metrics import coverage, rmse, vrmse
from streamphy_ros.simulation.sampling import STANDARD
from streamphy_training.recipe import Recipe


def recipe(**settings):
    return Recipe(forecast={"share": 0}, **settings)


def tuned_kriging(cases, tuning, guess):
    """Each case is (known inputs, values, wanted inputs, truth), with time last among the inputs."""

    def errors(some, *parameters):
        return np.concatenate(
            [kriging.predict(a, values, b, *parameters) - truth for a, values, b, truth in some]
        )

    return errors(
        cases, *kriging.tune(lambda *p: np.nanmean(errors(tuning, *p) ** 2), np.log(guess), 60)[1:]
    )


def buoys():
    """The Pacific grid up to 1990, then TAO's monthly anomalies from 1993 at a third of the buoys."""
    grid = xr.load_dataset(DATA / "grids" / "pacific_sst_anom_monthly_1970-2003.nc")
    grid.sel(time=slice("1990")).to_netcdf(CACHE / "pacific-1990.nc")
    model = trained(
        "pacific-1990",
        [CACHE / "pacific-1990.nc"],
        ["sst_anom"],
        1,
        recipe(sampling="stations", ratio=0.02, noise=0.35),
    )
    log = pd.read_csv(
        DATA / "logs" / "tao-all2.dat.gz", sep=r"\s+", header=None, na_values="."
    ).iloc[:, [1, 2, 5, 6, 11]]
    log = log.set_axis(["year", "month", "lat", "lon", "sst"], axis=1).dropna()
    log["lat"], log["lon"] = log.lat.round(), (log.lon % 360 / 5).round() * 5
    months = log.groupby(["year", "month", "lon", "lat"], as_index=False).sst.mean()
    site = months.groupby(["lon", "lat"])
    months = months.assign(
        site=site.ngroup(),
        sst=months.sst - months.groupby(["lon", "lat", "month"]).sst.transform("mean"),
    )[site.sst.transform("size") > 48]
    months["step"] = 12 * (months.year - 70) + months.month - 1
    estimator, ours, cases = Estimator(model=model), [], {}
    for step, now in months[months.year > 90].groupby("step"):
        read, hidden = now[now.site % 3 > 0], now[now.site % 3 == 0]
        estimator.update(step * model.manifest.step_s, read[["lon", "lat"]], read.sst)
        known = months[(months.site % 3 > 0) & months.step.between(step - 3, step)]
        cases[step] = (
            known[["lon", "lat", "step"]].to_numpy(float),
            known.sst.to_numpy(),
            hidden[["lon", "lat", "step"]].to_numpy(float),
            hidden.sst.to_numpy(),
        )
        ours.append([*estimator.query(hidden[["lon", "lat"]]), hidden.sst])
    mean, std, truth = np.concatenate(ours[24:], 1)
    cases = list(cases.values())
    kriged = tuned_kriging(cases[24:], cases[:24], [30, 5, 3, 0.1])
    inside = coverage(mean, np.hypot(std, 0.35 * model.units[1]), truth)
    table(
        ["Hidden TAO buoys", "Climatology", "Kriging", "Ours", "Within 2 bars"],
        [["RMSE, °C", rmse(0, truth), rmse(kriged, 0), rmse(mean, truth), f"{inside:.1%}"]],
    )


def sound_speed():
    """Mackenzie's equation on HYCOM's Malacca Strait at every second cell; 21 days, then 7."""
    t, s = (
        xr.load_dataset(DATA / "grids" / f"hycom_malacca_{file}_2017-02.nc4")[name][
            :, :33:2, ::2, ::2
        ]
        for file, name in [("temp", "water_temp"), ("salinity", "salinity")]
    )
    d, s = t.depth, s - 35
    speed = (
        1448.96
        + 4.591 * t
        - 5.304e-2 * t**2
        + 2.374e-4 * t**3
        + 1.34 * s
        + 1.63e-2 * d
        + 1.675e-7 * d**2
        - 1.025e-2 * t * s
        - 7.139e-13 * t * d**3
    )
    speed = speed.rename("speed").assign_attrs(units="m/s")
    speed[:21].to_netcdf(CACHE / "speed-past.nc")
    speed.to_netcdf(CACHE / "speed.nc")
    model = trained(
        "sound-speed",
        [CACHE / "speed-past.nc"],
        ["speed"],
        1.5,
        recipe(sampling="uniform", ratio=0.01, noise=0.005),
    )
    (record,), rng = records(CACHE / "speed.nc", model, 1, 28), np.random.default_rng(0)
    readings, level = (
        record.sample(STANDARD["uniform 1%"], 0.005 * model.units[1], rng),
        np.nonzero(record.wet)[0],
    )
    mean, std = (
        part[..., 0] for part in reconstruct(Estimator(model=model), record, readings[21:])
    )
    truth, inputs = record.truth[..., 0], np.column_stack([record.points[:, :2], level])
    slot = {tuple(point): index for index, point in enumerate(record.points)}

    def case(day, first, cells):
        climate, days = truth[:first].mean(0), range(max(first, day - 2), day + 1)
        read = [[slot[tuple(point)] for point in readings[k][1]] for k in days]
        known = np.concatenate(
            [
                np.column_stack([inputs[at], np.full(len(at), k)])
                for at, k in zip(read, days, strict=True)
            ]
        )
        values = np.concatenate(
            [readings[k][2][:, 0] - climate[at] for at, k in zip(read, days, strict=True)]
        )
        return (
            known,
            values,
            np.column_stack([inputs, np.full(len(inputs), day)])[cells],
            (truth[day] - climate)[cells],
        )

    kriged = tuned_kriging(
        [case(day, 21, slice(None)) for day in range(21, 28)],
        [case(day, 17, slice(None, None, 20)) for day in (18, 20)],
        [0.6, 0.6, 3, 5, 0.05],
    )
    errors = [truth[:21].mean(0) - truth[21:], kriged.reshape(7, -1), mean - truth[21:]]
    groups = {"all": level >= 0} | {
        f"{-z + 0:g} m": level == k for k, z in list(enumerate(model.grid.axes[2]))[::-1]
    }
    rows = [
        [
            name,
            *(rmse(e[:, k], 0) for e in errors),
            f"{coverage(mean[:, k], std[:, k], truth[21:, k]):.0%}",
        ]
        for name, k in groups.items()
    ]
    table(["RMSE, m/s, at depth", "Climatology", "3-D kriging", "Ours", "Within 2 bars"], rows)


def tenth():
    """The same 300 vorticity runs and the same time, with all points and with a tenth of them."""
    data, rng = (
        xr.open_dataset(simulated("vorticity", 800, 0)).isel(run=slice(300)),
        np.random.default_rng(0),
    )
    rows, test = [], unseen_runs("vorticity", 8, 24)
    for name, share in [("all", 1), ("tenth", 0.1)]:
        data.where(rng.random(data.vorticity.shape, "f4") < share).to_netcdf(
            CACHE / f"vorticity-{name}.nc"
        )
        model = trained(
            f"vorticity-{name}",
            [CACHE / f"vorticity-{name}.nc"],
            ["vorticity"],
            2.5,
            recipe(rank=96, taper=0, ridge=1e-3),
        )
        found, draws = [], np.random.default_rng(1)
        for pattern, record in ((p, r) for p in STANDARD.values() for r in test):
            mean, std = reconstruct(
                Estimator(model=model), record, record.sample(pattern, 0.017, draws)
            )
            found.append([np.log(vrmse(mean, record.truth)), coverage(mean, std, record.truth)])
        rows.append([name, np.exp(np.mean(found, 0)[0]), f"{np.mean(found, 0)[1]:.1%}"])
    table(["Points", "VRMSE, five patterns", "Within 2 bars"], rows)


def network():
    """Three years of NOAA stations as a log; then the fourth, reading a tenth of the stations."""
    places, metres, values = stations.load()
    day, site = np.nonzero(np.isfinite(values[:1096]))
    epoch = pd.Timestamp("1990-01-01").timestamp()
    log = pd.DataFrame(
        {
            "time": epoch + 86400 * day,
            "lon": places[site, 0],
            "lat": places[site, 1],
            "tmax": values[day, site],
        }
    )
    log.to_csv(CACHE / "stations.csv", index=False)
    model = trained(
        "stations",
        [CACHE / "stations.csv"],
        ["tmax"],
        5,
        recipe(sampling="stations", ratio=0.004, noise=0.08),
    )
    active = np.random.default_rng(0).permutation(
        np.flatnonzero(np.isfinite(values[1096:]).mean(0) > 0.5)
    )
    read, hidden = np.split(active, [round(len(active) / 10)])
    rows = []
    for name, estimator, where in [
        ("No model", Estimator(), metres),
        ("Ours", Estimator(model=model), places),
    ]:
        found = []
        for day in range(1096, 1461):
            estimator.update(epoch + 86400 * day, where[read], values[day, read])
            found.append(estimator.query(where[hidden]))
        (mean, std), truth = np.swapaxes(found, 0, 1), values[1096:, hidden]
        rows.append([name, rmse(mean, truth), f"{coverage(mean, std, truth):.1%}"])
    table(["Hidden stations", "RMSE, °F", "Within 2 bars"], rows)


def wrong_world():
    """Shipped models on fields that training never showed them: RMSE after 20 frames."""
    changes = {
        "mean + 3 sd": lambda v: v + 3 * v.std(),
        "3 times the amplitude": lambda v: 3 * v,
        "mirrored in x": lambda v: v[..., ::-1],
    }
    rows = []
    for name, (what, change) in ((n, c) for n in ("plume", "vorticity") for c in changes.items()):
        model, found = Model.load(name), []
        for seed, run in enumerate(unseen_runs(name, 3, 20)):
            run.truth[:] = (
                change(run.truth.reshape(20, *model.grid.shape)).reshape(20, -1, 1).copy()
            )
            readings, answers = (
                run.sample(
                    STANDARD["uniform 1%"], 0.02 * model.units[1], np.random.default_rng(seed)
                ),
                [],
            )
            for estimator in (
                Estimator(run.grid.bounds, nonnegative=name == "plume"),
                Estimator(model=model),
            ):
                fly(estimator, readings)
                answers.append(estimator.query(run.points))
            found.append(
                [
                    *(rmse(mean, run.truth[-1, :, 0]) for mean, _ in answers),
                    coverage(*answers[1], run.truth[-1, :, 0]),
                ]
            )
        plain, ours, inside = np.mean(found, 0)
        rows.append([f"`{name}`", what, plain, ours, ours / plain, f"{inside:.1%}"])
    table(["Model", "Field", "No model", "With the model", "Ratio", "Within 2 bars"], rows)


if __name__ == "__main__":
    for part in (wrong_world, buoys, sound_speed, tenth, network):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
