"""Score a stored model on validation data, through the code that a vehicle runs."""

import itertools

import numpy as np
from scipy.optimize import minimize

from streamphy_ros import Estimator
from streamphy_ros.arrays import Array
from streamphy_ros.forecaster import Forecaster
from streamphy_ros.model.folder import Model
from streamphy_ros.model.manifest import Weights
from streamphy_ros.scoring.flights import Record, fly, reconstruct
from streamphy_ros.scoring.metrics import vrmse

from .descent import Budget
from .history import RECORD, History
from .recipe import Recipe
from .records import expected_patterns

HISTORY_FRAMES = 15
LEADS = 40
MARGIN = 0.98  # TempO has to beat the filter by this much, so that luck does not choose it
SPREAD_CELLS = 300


def _record(history: History, model: Model, rows: Array) -> Record:
    offset, scale, _ = model.units
    times = history.times[rows[0]] + history.step_s * np.arange(len(rows))
    return Record(history.grid, history.wet, times, offset + scale * history.frames[rows])


def against_no_model(
    model: Model, history: History, recipe: Recipe, budget: Budget
) -> dict[str, float]:
    """VRMSE with the model and without, on the same records, for as many as time allows."""
    rng, errors = np.random.default_rng(recipe.seed + 2), []
    patterns = itertools.cycle(expected_patterns(recipe).values())
    for rows, pattern in zip(
        history.windows(5 if budget.steps else 20, RECORD, rng), patterns, strict=False
    ):
        record = _record(history, model, rows)
        readings = record.sample(pattern, recipe.noise * model.units[1], rng)
        cells = rng.permutation(len(record.points))[:500]
        plain = Estimator(history.grid.bounds, nonnegative=list(model.units[2] == 0))
        estimates = [
            reconstruct(e, record, readings, cells)[0] for e in (Estimator(model=model), plain)
        ]
        errors.append([vrmse(mean, record.truth[:, cells]) for mean in estimates])
        if budget.spent:
            break
    ours, theirs = np.exp(np.log(errors).mean(0)).tolist()
    return {"model": round(ours, 4), "no_model": round(theirs, 4), "records": len(errors)}


def calibrate_forecast(
    model: Model, history: History, recipe: Recipe, budget: Budget
) -> dict[str, list[float]]:
    """Decide whether TempO is used, and fit its spread by lead. Return each method's RMSE by lead."""
    tempo, (_, scale, _) = model.manifest.tempo, model.units
    assert tempo is not None
    rng, forecaster = np.random.default_rng(recipe.seed + 3), Forecaster(model)
    known = min(HISTORY_FRAMES, history.longest // 2)
    leads = min(LEADS, max(history.longest - known - 10, history.longest // 3))
    patterns = itertools.cycle(expected_patterns(recipe).values())
    squares, samples = [], []
    for rows, pattern in zip(
        history.windows(5 if budget.steps else 300, known + leads, rng), patterns, strict=False
    ):
        record, estimator = _record(history, model, rows), Estimator(model=model)
        fly(estimator, record.sample(pattern, recipe.noise * scale, rng)[:known])
        steps = itertools.islice(forecaster.spreads(estimator.ensemble().frames), leads)
        mean, parts = (np.stack(part)[..., history.wet, :] for part in zip(*steps, strict=True))
        plain = np.stack([estimator.query(record.points, time)[0] for time in record.times[known:]])
        guesses = [model.physical(mean, mean)[0], plain, estimator.query(record.points)[0][None]]
        errors = [
            (g.reshape(len(g), *mean.shape[1:]) - record.truth[known:]) / scale for g in guesses
        ]
        squares.append(np.nanmean(np.square(errors), axis=(2, 3)))
        cells = rng.permutation(len(record.points))[:SPREAD_CELLS]
        sample = np.concatenate([errors[0][:, None] ** 2, parts], 1)[:, :, cells]
        samples.append(sample.reshape(leads, 5, -1))
        if budget.spent and len(squares) >= 3:
            break
    rmse = np.exp(np.log(np.array(squares) + 1e-12).mean(0) / 2)
    tempo.used = bool(np.log(rmse[0] / rmse[1]).mean() < np.log(MARGIN))
    tempo.spread = [_fit_spread(lead[0], lead[1:]) for lead in np.concatenate(samples, 2)]
    return dict(zip(("tempo", "filter", "persistence"), rmse.round(4).tolist(), strict=True))


def _fit_spread(squared: Array, parts: Array) -> Weights:
    """The likeliest weights with which the variances (4, N) add up to the squared errors."""
    known = np.isfinite(squared)
    squared, parts = squared[known], parts[:, known]

    def misfit(logs: Array) -> tuple[float, Array]:
        total = np.exp(logs) @ parts
        slope = np.exp(logs) * (parts @ ((1 - squared / total) / total)) / len(total)
        return float(np.mean(np.log(total) + squared / total)), slope

    logs = minimize(misfit, np.full(4, -1.0), jac=True, bounds=[(-9, 9)] * 4).x
    # A miss is worse than a wide bar, and new runs differ more than validation runs do.
    widening = max(1, np.quantile(squared / (np.exp(logs) @ parts), 0.97) / 4)
    a, b, c, d = (float(f"{weight:.3g}") for weight in widening * np.exp(logs))
    return a, b, c, d
