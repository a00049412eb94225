"""`streamphy train`, from files to a model folder, within a time limit."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from streamphy_ros.core.config import Config
from streamphy_ros.core.errors import StreamphyError
from streamphy_ros.inputs.variables import Variables
from streamphy_ros.model.model import Model
from streamphy_ros.model.replacement import replacing

from . import assessment
from .budget import Budget
from .data import gridded, scattered
from .data.batches import Batches, validation_batches
from .data.dataset import Dataset
from .draft import Draft
from .fitting import checkpoints, distributed, imputation
from .fitting.batch_filter import BatchFilter
from .fitting.train_estimator import train_networks
from .fitting.train_forecaster import train_tempo
from .recipe import Recipe

# Shares of the time that is left when a stage begins.
GRIDDING_SHARE = 0.55
FILTER_SHARE = 0.55
# Exporting and scoring come last, and take a time that shrinks little with the budget.
FINISHING_S = 12
FINISHING_SHARE = 0.09
SHORT_BUDGET_S = 200  # with less, validation uses fewer episodes
MIN_FORECAST_S = 3.0
MIN_REFIT_S = 2


def train(
    paths: Sequence[Path],
    names: Sequence[str],
    out: Path,
    minutes: float = 10.0,
    recipe: Recipe | None = None,
    base: Model | None = None,
    command: str = "",
    began: float | None = None,
    forecast_only: bool = False,
) -> Model | None:
    """Train a model into `out`, or fine-tune `base`. Under torchrun only one process returns it."""
    if forecast_only and not base:
        raise StreamphyError(
            "--forecast-only keeps the rest of a model; name that model with --from"
        )
    recipe = recipe or Recipe.parse(base.manifest.recipe if base else None, "the model")
    deadline_s = (began or time.monotonic()) + 60 * minutes
    torch.manual_seed(recipe.seed)
    with distributed.session(), ExitStack() as stack:
        folder = None if distributed.rank() else stack.enter_context(replacing(out, paths))
        budget = Budget(deadline_s, recipe.steps)
        dataset = _load_dataset(paths, names, recipe, base, budget)
        settings = [names, recipe, base.manifest if base else None, forecast_only]
        budget = replace(budget, checkpoints=checkpoints.folder(out, paths, settings))
        rng = np.random.default_rng([recipe.seed, distributed.rank()])
        draft = _fit(dataset, recipe, base, forecast_only, budget, rng)
        if folder is None:
            return None
        model = _finish(draft, dataset, recipe, folder, budget, rng)
        if not forecast_only:
            model = assessment.with_imputation_variance(model, dataset)
        model.manifest.command = " && ".join(filter(None, [model.manifest.command, command]))
        model.save()
    checkpoints.clear(out)
    return Model.load(out)


def _load_dataset(
    paths: Sequence[Path], names: Sequence[str], recipe: Recipe, base: Model | None, budget: Budget
) -> Dataset:
    """Whole frames on a grid, scaled as `base` scales them."""
    if base:
        mapped = Variables(Config(), base).names
        if [name.lower() for name in mapped] != [n.rpartition(".")[2].lower() for n in names]:
            raise StreamphyError(f"that model maps {', '.join(mapped)}; give those as --value")
    if gridded.is_gridded(paths[0], recipe):
        dataset = gridded.load(paths, names, recipe, base.manifest.variables if base else None)
    else:
        gridding = budget.share(GRIDDING_SHARE)
        dataset = scattered.load(paths, names, recipe, gridding, base)
        dataset = distributed.broadcast(dataset)
    if imputation.is_sparse(dataset):
        dataset = imputation.complete(dataset, np.random.default_rng(recipe.seed))
    return dataset


def _fit(
    dataset: Dataset,
    recipe: Recipe,
    base: Model | None,
    forecast_only: bool,
    budget: Budget,
    rng: np.random.Generator,
) -> Draft:
    """Fit the filter, train StreamPhy's networks through it, and then train TempO."""
    training, validation = dataset.split()
    batches = _validation_batches(validation, recipe, budget)
    budget = budget.less(FINISHING_S + FINISHING_SHARE * budget.remaining_s)
    if base:
        draft = Draft.from_model(base, dataset, forecast_only)
    else:
        draft = Draft.from_data(training, batches, recipe, budget.share(FILTER_SHARE))
    draft.extend_trained_period(dataset)
    manifest = draft.manifest
    batch_filter = BatchFilter(draft.state_space, training, manifest.cycles_s, recipe.noise)

    if not forecast_only:
        manifest.step_s = dataset.step_s
        manifest.noise = recipe.noise
        share = budget.share(1 - recipe.forecast.share)
        train_networks(draft.networks, batch_filter, training, batches, recipe, share, rng)
        assessment.judge_networks(draft, batch_filter, batches)

    if recipe.forecast.share and distributed.broadcast(budget.allows(MIN_FORECAST_S)):
        batch_filter.std_scale = manifest.network_std_scale
        estimator = (batch_filter, draft.networks if manifest.networks else None)
        draft.tempo = train_tempo(draft.tempo, training, validation, estimator, recipe, budget, rng)
    return draft


def _validation_batches(validation: Dataset, recipe: Recipe, budget: Budget) -> Batches:
    repeats = 3 if budget.allows(SHORT_BUDGET_S) else 1
    return validation_batches(validation, recipe, repeats)


def _finish(
    draft: Draft,
    dataset: Dataset,
    recipe: Recipe,
    folder: Path,
    budget: Budget,
    rng: np.random.Generator,
) -> Model:
    """Export the model into `folder`, and score it as a vehicle would run it."""
    model = draft.export(dataset, recipe, folder)
    _, validation = dataset.split()
    assessment.assess(model, validation, recipe, budget)
    # With no networks on top of the filter, a short dataset can give it all of its frames.
    filter_alone = not model.manifest.networks
    if filter_alone and dataset.is_short and budget.remaining_s > MIN_REFIT_S:
        model = replace(model, state_space=draft.refitted(dataset, rng))
    return model
