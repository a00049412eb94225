"""Reconstruction error over five sampling patterns, beside tuned classical methods and the paper.

Real series are split 80/20 in time. Everything is chosen on the end of the first part.
Trained models are kept in the cache, so a second run only scores them.
"""

import dataclasses
import sys

import numpy as np
import xarray as xr

from common import CACHE, DATA, simulated, table, trained
from streamphy_ros import Estimator
from streamphy_ros.model.folder import Model
from streamphy_ros.scoring import kriging
from streamphy_ros.scoring.evaluation import records
from streamphy_ros.scoring.flights import Record, reconstruct
from streamphy_ros.scoring.metrics import coverage, vrmse
from streamphy_ros.simulation.sampling import STANDARD
from streamphy_training import loading, reconstruction
from streamphy_training.basis import Choice, Fitter
from streamphy_training.filtering import BatchFilter
from streamphy_training.recipe import Recipe
from streamphy_training.records import validation_batches

# Training runs, and the minutes that each shipped model's StreamPhy had.
SIMULATED = {"vorticity": ("vorticity", 800, 18), "plume": ("concentration", 1500, 21)}
REAL = {
    "era5": ("t2m", "era5_t2m_uk_2019-03.nc", 1),
    "ncep": ("slp", "ncep_slp_natlantic_daily_2001-2010.nc", 1.5),
    "pacific": ("sst_anom", "pacific_sst_anom_monthly_1970-2003.nc", 1),
}
RECORDS, CELLS, KRIGED = 10, 400, 350
PUBLISHED = Recipe.load("published").model_copy(
    update={"forecast": Recipe().forecast.model_copy(update={"share": 0})}
)


def prepared(name):
    """The variable, the training and test files, our model, and the published one."""
    if name in SIMULATED:
        value, runs, minutes = SIMULATED[name]
        past, future, ours = simulated(name, runs, 0), simulated(name, 40, 1), Model.load(name)
    else:
        (value, file, minutes), past, future = (
            REAL[name],
            CACHE / f"{name}-past.nc",
            CACHE / f"{name}-future.nc",
        )
        data = xr.load_dataset(DATA / "grids" / file)
        cut = int(0.8 * data.sizes["time"])
        data.isel(time=slice(cut)).to_netcdf(past)
        data.isel(time=slice(cut, None)).to_netcdf(future)
        ours = trained(f"ours-{name}", [past], [value], minutes)
    return (
        value,
        past,
        future,
        ours,
        trained(f"published-{name}", [past], [value], minutes, PUBLISHED),
    )


def eof_filters(model, training, validation):
    """For each pattern, the EOF Kalman filter with the best rank and dynamics."""
    fitter, batches = (
        Fitter(training, np.random.default_rng(0)),
        validation_batches(validation, Recipe()),
    )
    filters = [
        fitter.fit(Choice(rank, 0, ridge, ()))
        for rank in (32, 96, 192)
        for ridge in (1e-3, 0.1, 1e3)
    ]
    scores = [
        reconstruction.scores(BatchFilter(fitted, training, [], 0.02), batches, None)
        for fitted in filters
    ]
    plain = model.manifest.model_copy(
        update={"networks": False, "cycles_s": [], "weak": False, "usual_surprise": 1e9}
    )
    return {
        name: dataclasses.replace(
            model, manifest=plain, filter=filters[np.argmin([s[name] for s in scores])]
        )
        for name in STANDARD
    }


def kriged(record, readings, climate, cells, logs, smooth, frames):
    """Space-time kriging of the anomaly from the training mean, from the latest readings."""
    slot = {tuple(point): index for index, point in enumerate(record.points)}
    parts = [
        np.column_stack([p, np.full(len(p), k), v[:, 0] - climate[[slot[tuple(q)] for q in p]]])
        for k, (_, p, v) in enumerate(readings)
    ]
    guesses = []
    for frame in frames:
        known, wanted = (
            np.concatenate(parts[: frame + 1])[-KRIGED:],
            np.column_stack([record.points[cells], np.full(len(cells), frame)]),
        )
        guesses.append(
            climate[cells]
            + (
                kriging.predict(known[:, :-1], known[:, -1], wanted, logs, smooth)
                if len(known)
                else 0
            )
        )
    return np.array(guesses)[..., None]


def tuned_kriging(held, pattern, climate, noise, rng):
    cases = [(r, r.sample(pattern, noise, rng), rng.permutation(len(r.points))[:200]) for r in held]

    def loss(logs, smooth):
        frames = [1, len(held[0].times) // 2]
        return np.mean(
            [
                np.nanmean(
                    (
                        kriged(r, read, climate, cells, logs, smooth, frames)
                        - r.truth[frames][:, cells]
                    )
                    ** 2
                )
                for r, read, cells in cases
            ]
        )

    return kriging.tune(loss, np.log([*np.ptp(held[0].grid.bounds, axis=1) / 5, 8, 0.01]), 45)[1:]


def rows(name):
    value, past, future, ours, published = prepared(name)
    training, validation = loading.load([past], [value], Recipe(), ours.manifest.variables).split()
    rng, (offset, scale, floor) = np.random.default_rng(0), ours.units
    eof, test = eof_filters(ours, training, validation), list(records(future, ours, RECORDS))
    climate = (offset + scale * eof["track"].filter.mean)[:, 0]
    held = [
        Record(
            ours.grid,
            ours.wet,
            training.step_s * np.arange(len(r)),
            offset + scale * training.frames[r],
        )
        for r in validation.windows(3, 24, rng)
    ]
    errors, inside = [], []
    for key, pattern in STANDARD.items():
        parameters, found = tuned_kriging(held, pattern, climate, 0.02 * scale, rng), []
        for record in test * (RECORDS // len(test)):
            readings, cells = (
                record.sample(pattern, 0.02 * scale, rng),
                rng.permutation(len(record.points))[:CELLS],
            )
            estimates = [
                reconstruct(Estimator(model=model), record, readings, cells)
                for model in (eof[key], published, ours)
            ]
            means = [
                np.maximum(kriged(record, readings, climate, cells, *parameters, range(24)), floor),
                *(mean for mean, _ in estimates),
            ]
            found.append(
                [
                    *(vrmse(mean, record.truth[:, cells]) for mean in means),
                    coverage(*estimates[-1], record.truth[:, cells]),
                ]
            )
        *scores, covered = np.mean(found, 0)
        errors.append(scores)
        inside.append(f"{covered:.1%}")
    for method, row in zip(
        ["kriging", "EOF Kalman filter", "published StreamPhy", "**ours**"],
        np.transpose(errors),
        strict=True,
    ):
        yield [name, method, *row, np.exp(np.log(row).mean())]
    yield [name, "ours: within 2 bars", *inside, ""]


if __name__ == "__main__":
    table(
        ["Data", "Method", *STANDARD, "Geometric mean"],
        (row for name in sys.argv[1:] or [*SIMULATED, *REAL] for row in rows(name)),
    )
