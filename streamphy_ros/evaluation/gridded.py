"""`streamphy evaluate`: sample gridded data as vehicles would, and score a model on the rest."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..core import readings
from ..core.arrays import Array
from ..core.errors import StreamphyError
from ..datasets import gridded
from ..estimation.estimator import Estimator
from ..model.model import Model
from ..simulation import sampling
from . import metrics
from .baselines import add_baselines
from .cases import OURS, HoldoutCase
from .episodes import Episode, Frame, reconstruct
from .summary import summarise

EPISODE_FRAMES = 24
COMPARED_CELLS = 500  # for each frame, in the comparison with the baselines


def records(
    path: Path, model: Model, count: int, length: int = EPISODE_FRAMES
) -> Iterator[Episode]:
    """Up to `count` episodes spread over the data, in the model's units."""
    manifest = model.manifest
    units = {variable.name: variable.units for variable in manifest.variables}
    axes = manifest.recipe.get("axes")
    step_s = manifest.step_s if axes else manifest.recipe.get("step_s")  # for times with no units
    fields = gridded.Fields(path, units, axes, step_s)
    grid = fields.grid
    times = fields.times
    if len(grid.axes) != len(model.grid.axes):
        raise StreamphyError(
            f"{path} is {len(grid.axes)}-D and the model is {len(model.grid.axes)}-D; "
            "give data like its own"
        )
    nodes = model.grid.wrap(grid.points)
    if fields.earth_points is not None and (model.projection or model.grid.geographic):
        nodes = model.from_earth(fields.earth_points)
    inside = model.grid.contains(nodes).reshape(grid.shape)
    length = min(length, len(times))
    starts = [
        (run, start)
        for run in range(fields.runs)
        for start in range(0, len(times) - length + 1, length)
    ]
    for index in np.unique(np.linspace(0, len(starts) - 1, count).round().astype(int)):
        run, start = starts[index]
        window = slice(start, start + length)
        frames = fields.read(run, window)
        valid_mask = np.isfinite(frames).any((0, -1)) & inside
        if not valid_mask.any():
            raise StreamphyError(
                f"{path} has no values inside the model's domain; give data like its own"
            )
        yield Episode(grid, valid_mask, times[window], frames[:, valid_mask], nodes)


def overlap_warning(model: Model, first_s: float, last_s: float) -> list[str]:
    period_s = model.manifest.trained_period_s
    if period_s and first_s <= period_s[1] and last_s >= period_s[0]:
        return ["These readings overlap the model's training period, so the scores flatter it."]
    return []


def evaluate(path: Path, name: str, pattern: str, ratio: float, count: int) -> dict[str, Any]:
    if ratio > 1:
        raise StreamphyError("--ratio is a share of the cells; give 0.03 for 3%")
    model = Model.load(name)
    noise = model.manifest.noise * model.normalisation.scale
    rng = np.random.default_rng(0)
    scores = []
    cases: list[HoldoutCase] = []
    tuning: list[HoldoutCase] = []
    warnings: set[str] = set()
    for episode in records(path, model, count):
        frames = episode.sample(sampling.pattern(pattern, ratio), noise, rng)
        mean, std = reconstruct(Estimator(model=model), episode, frames)
        scores.append(_scores(mean, std, episode.truth))
        for index, case in _holdout_cases(episode, frames, mean, std, rng):
            if index % 4 == 3:
                tuning.append(case)
            else:
                cases.append(case)
        warnings.update(overlap_warning(model, episode.times[0], episode.times[-1]))

    result: dict[str, Any] = {"pattern": pattern, "ratio": ratio, "records": len(scores)}
    for key in scores[0]:
        column = np.array([score[key] for score in scores])
        result[key] = float(column.mean())
        result[f"{key}_interval"] = metrics.interval(column)
    if cases:
        add_baselines(cases, tuning or cases)
        compared = summarise(cases, start_us=0, description="")
        result["baselines"] = {
            method: {key: score[key] for key in ("rmse", "crps", "coverage")}
            for method, score in compared["methods"].items()
        }
        for rival in compared["loses_to"]:
            warnings.add(f"The map does not beat {rival.replace('_', ' ')}.")
    return {**result, "warnings": sorted(warnings)}


def _scores(mean: Array, std: Array, truth: Array) -> dict[str, float]:
    return {
        "rmse": metrics.rmse(mean, truth),
        "vrmse": metrics.vrmse(mean, truth),
        "vrmse_per_frame": metrics.frame_vrmse(mean, truth),
        "crps": float(np.nanmean(metrics.crps(mean, std, truth))),
        "coverage": metrics.coverage(mean, std, truth),
    }


def _holdout_cases(
    episode: Episode, frames: list[Frame], mean: Array, std: Array, rng: np.random.Generator
) -> Iterator[tuple[int, HoldoutCase]]:
    """The index of each odd frame, and a case of its first variable with our prediction."""
    rows = [_rows(*frame) for frame in frames]
    for index in range(1, len(frames), 2):
        truth = episode.truth[index]
        cells = rng.permutation(np.flatnonzero(np.isfinite(truth[:, 0])))[:COMPARED_CELLS]
        known = np.concatenate(rows[: index + 1])
        if len(known) and len(cells):
            targets = _rows(episode.times[index], episode.points[cells], truth[cells])
            ours = (mean[index, cells, 0], std[index, cells, 0])
            yield index, HoldoutCase(known, targets, {OURS: ours})


def _rows(time_s: float, points: Array, values: Array) -> Array:
    rows = readings.pack(time_s, points, values[:, :1])[:, 0]
    return rows[np.isfinite(rows[:, readings.VALUE])]
