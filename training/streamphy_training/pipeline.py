"""`streamphy train`, from files to a model folder, within a time limit."""

import dataclasses
import hashlib
import json
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

from streamphy_ros.errors import StreamphyError
from streamphy_ros.model import manifest as schema
from streamphy_ros.model.folder import CALENDAR_FROM_S, Filter, Model, replacing

from . import assessment, cluster, completion, forecasting, loading, reconstruction, scattered
from .basis import Choice, Fitter
from .descent import Budget
from .export import export, restore
from .filtering import BatchFilter
from .history import History
from .recipe import Recipe
from .records import validation_batches
from .streamphy import StreamPhy

NETWORK_MARGIN = 0.99  # the networks have to beat the filter alone by this much
MIN_FORECAST_S = 3.0


def train(
    paths: Sequence[Path],
    names: Sequence[str],
    out: Path,
    minutes: float = 10.0,
    recipe: Recipe | None = None,
    base: Model | None = None,
    command: str = "",
    began: float | None = None,
) -> Model | None:
    """Train a model into `out`, or fine-tune `base`. Under torchrun only one process returns it."""
    recipe = recipe or Recipe.parse(base and base.manifest.recipe, "the model")
    deadline = (began or time.monotonic()) + 60 * minutes
    torch.manual_seed(recipe.seed)
    with cluster.session(), ExitStack() as stack:
        folder = None if cluster.rank() else stack.enter_context(replacing(out))
        budget = Budget(deadline, recipe.steps)
        history = _history(paths, names, recipe, base, budget)
        checkpoints = _checkpoints(out, paths, names, recipe, base)
        model = _fit(
            history, recipe, base, dataclasses.replace(budget, checkpoints=checkpoints), folder
        )
        if model is None:
            return None
        model.manifest.command = command
        model.save()
    shutil.rmtree(checkpoints.parent)
    return Model.load(out)


def _history(
    paths: Sequence[Path], names: Sequence[str], recipe: Recipe, base: Model | None, budget: Budget
) -> History:
    like, grid = (base.manifest.variables, base.grid) if base else (None, None)
    if like and [v.name.lower() for v in like] != [
        name.rpartition(".")[2].lower() for name in names
    ]:
        raise StreamphyError(
            f"that model maps {', '.join(v.name for v in like)}; give those as --value"
        )
    if loading.is_gridded(paths[0], names, recipe):
        history = loading.load(paths, names, recipe, like)
    else:
        history = cluster.agreed(
            scattered.load(paths, names, recipe, budget.share(0.55), like, grid)
        )
    if completion.is_sparse(history):
        history = completion.complete(history, np.random.default_rng(recipe.seed))
    return history


def _checkpoints(out: Path, paths: Sequence[Path], *settings: object) -> Path:
    """A folder beside `out` that only the same data and settings find again."""
    files = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    described = [s.manifest if isinstance(s, Model) else s for s in settings]
    key = hashlib.sha256(repr([files, described]).encode()).hexdigest()[:16]
    folder = out.resolve().with_name(f".{out.resolve().name}.resume") / key
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _choose(
    fitter: Fitter, batches: reconstruction.Batches, recipe: Recipe, budget: Budget
) -> Choice:
    assert budget.checkpoints is not None
    saved = budget.checkpoints / "choice.json"
    if cluster.agreed(saved.exists()):
        rank, taper, ridge, cycles, shrink = json.loads(saved.read_text())
        return Choice(rank, taper, ridge, tuple(cycles), shrink)
    choice = cluster.agreed(reconstruction.choose_filter(fitter, batches, recipe, budget))
    if not cluster.rank():
        saved.write_text(json.dumps(dataclasses.astuple(choice)))
    return choice


def _fit(
    history: History, recipe: Recipe, base: Model | None, budget: Budget, folder: Path | None
) -> Model | None:
    training, validation = history.split()
    channels, rng = len(history.variables), np.random.default_rng([recipe.seed, cluster.rank()])
    batches = validation_batches(
        validation, recipe, 1 if budget.seconds < 200 and not budget.steps else 3
    )
    # Exporting and scoring come last, and take a time that shrinks little with the budget.
    learning = dataclasses.replace(budget, deadline=budget.deadline - 14 - 0.05 * budget.seconds)

    choice, tempo = None, None
    if base:
        if base.grid.shape != history.grid.shape or not np.array_equal(base.wet, history.wet):
            raise StreamphyError(
                f"the data is not on the grid of {base.folder}; drop --from or regrid"
            )
        fitted, cycles, choices = base.filter, base.manifest.cycles_s, base.manifest.choices
        networks, tempo = restore(base)
    else:
        fitted, cycles, choices = reconstruction.without_assimilation(history), [], {}
        if recipe.assimilate:
            fitter = Fitter(training, np.random.default_rng(recipe.seed))
            choice = _choose(fitter, batches, recipe, learning.share(0.55))
            fitted, cycles, choices = fitter.fit(choice), list(choice.cycles_s), dict(vars(choice))
            del fitter
        networks = StreamPhy(history.wet.shape, channels, len(fitted.dynamics), recipe.networks)

    runner = BatchFilter(fitted, training, cycles, recipe.noise)
    alone = reconstruction.scores(runner, batches, None)
    filter_calibration = reconstruction.calibrate(runner, batches, None)
    share = learning.share(1 - recipe.forecast.share)
    reconstruction.train_networks(networks, runner, training, batches, recipe, share, rng)
    together = reconstruction.scores(runner, batches, networks)
    helped = reconstruction.overall(together) < NETWORK_MARGIN * reconstruction.overall(alone)
    helped = cluster.agreed(helped or not recipe.assimilate)
    calibration = (
        reconstruction.calibrate(runner, batches, networks) if helped else filter_calibration
    )
    runner.std_scale = calibration[0]
    process, gain = (part.detach().cpu().numpy() for part in runner.tuned_noise(networks))
    fitted = dataclasses.replace(fitted, network_process=process, network_noise_gain=gain)

    if recipe.forecast.share and cluster.agreed(budget.steps or learning.seconds > MIN_FORECAST_S):
        fresh = tempo is None
        if tempo is None:
            tempo, periodic = forecasting.build(
                training, recipe.forecast, np.random.default_rng(recipe.seed)
            )
            choices = {**choices, "periodic": periodic}
        estimator = (runner, networks if helped else None)
        forecasting.train_tempo(
            tempo, training, validation, estimator, recipe, learning, rng, fresh
        )
    if folder is None:
        return None

    plan, dated = recipe.forecast, history.times.max() > CALENDAR_FROM_S
    manifest = schema.Manifest(
        variables=history.variables,
        geographic=history.grid.geographic,
        step_s=history.step_s,
        noise=recipe.noise,
        cycles_s=cycles,
        networks=helped,
        memory=networks.recipe.memory,
        filter_std_scale=filter_calibration[0],
        network_std_scale=calibration[0],
        usual_surprise=calibration[1],
        tempo=schema.Tempo(path=plan.path, solver=plan.solver, calls=plan.calls) if tempo else None,
        trained_period_s=(history.times.min(), history.times.max()) if dated else None,
        recipe=recipe.model_copy(update={"networks": networks.recipe}).model_dump(
            exclude_none=True
        ),
        choices=choices,
        scores={
            "filter": {name: round(score, 4) for name, score in alone.items()},
            "networks": {name: round(score, 4) for name, score in together.items()},
        },
    )
    export(folder, channels, networks, tempo)
    model = Model(manifest, history.grid, history.wet, fitted, folder)
    if tempo:
        manifest.scores["forecast"] = assessment.calibrate_forecast(
            model, validation, recipe, budget.share(0.5)
        )
    compared = assessment.against_no_model(model, validation, recipe, budget.share(0.35))
    manifest.scores["validation"] = compared
    manifest.weak = recipe.assimilate and compared["model"] > compared["no_model"]
    if choice and not helped and budget.seconds > 2 and sum(map(len, history.runs)) < 2000:
        # Nothing was learned on top of this filter, so a short history can give it all its frames.
        model = dataclasses.replace(model, filter=_refit(history, choice, model, rng))
    # Frames that were filled in are smoother than the truth, which validating on them cannot show.
    residual = model.filter.residual + history.doubt / calibration[0] ** 2
    return dataclasses.replace(model, filter=dataclasses.replace(model.filter, residual=residual))


def _refit(history: History, choice: Choice, model: Model, rng: np.random.Generator) -> Filter:
    refitted = Fitter(history, rng).fit(choice)
    return refitted if refitted.dynamics.shape == model.filter.dynamics.shape else model.filter
