"""Train the estimator: choose its filter, and train the networks through it."""

import dataclasses
import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from streamphy_ros.core.times import CALENDAR_FROM_S, DAY_S
from streamphy_ros.model.model import StateSpaceModel

from ..budget import Budget
from ..data.batches import Batch, Batches, training_batch
from ..data.dataset import SHORT_DATASET_FRAMES, Dataset
from ..networks.streamphy import StreamPhy
from ..recipe import Recipe
from .basis import BasisFitter, FilterSettings
from .batch_filter import BatchFilter, Result, errors, vrmse
from .loop import train_loop

YEAR_S = 365.2425 * DAY_S
MIN_CYCLES = 1.9  # that the data has to span
MIN_STEPS_PER_CYCLE = 3
RANK_PENALTY = 1.006  # for each doubling, since the rank slows every step on the vehicle

# The settings to start from, and the changes to try, with the most telling first.
LONG_DATASET_START = FilterSettings(rank=128, taper=0.0, ridge=1e-3, cycles_s=())
LONG_DATASET_CHANGES = [
    ("taper", 0.25),
    ("shrink", 0.1),
    ("ridge", 0.01),
    ("rank", 256),
    ("shrink", 0.0),
    ("ridge", 0.3),
    ("taper", 0.5),
    ("taper", 1.0),
    ("rank", 64),
]
SHORT_DATASET_START = FilterSettings(rank=256, taper=0.25, ridge=0.3, cycles_s=(), shrink=0.2)
SHORT_DATASET_CHANGES = [
    ("taper", 0.5),
    ("shrink", 0.7),
    ("ridge", 3.0),
    ("rank", 512),
    ("shrink", 0.0),
    ("ridge", 0.03),
    ("taper", 0.12),
    ("taper", 1.0),
    ("rank", 128),
]

# The weights in the loss, beside log VRMSE.
FRAME_WEIGHT = 0.25  # of each frame's log MSE, so that a cold start does not hide the steady state
STD_WEIGHT = 0.04
INNOVATION_WEIGHT = 0.05
STUDENT_T_DOF = 12
TUNE_NOISE_EVERY = 3  # steps


@torch.no_grad()
def _scores(batches: Batches, estimate: Callable[[Batch], Result]) -> dict[str, float]:
    return {
        name: float(np.mean([vrmse(batch, estimate(batch)).item() for batch in group]))
        for name, group in batches.items()
    }


def scores(
    batch_filter: BatchFilter, batches: Batches, networks: StreamPhy | None
) -> dict[str, float]:
    return _scores(batches, lambda batch: batch_filter.run(batch, networks))


def climatology_scores(batch_filter: BatchFilter, batches: Batches) -> dict[str, float]:
    """The scores of the training data's mean, which makes no use of any reading."""
    return _scores(batches, batch_filter.climatology)


def overall(by_pattern: dict[str, float]) -> float:
    """The geometric mean, so that sparse patterns do not drown out dense ones."""
    return float(np.exp(np.mean(np.log(list(by_pattern.values())))))


def possible_cycles(dataset: Dataset) -> tuple[float, ...]:
    """Daily and yearly periods, with one overtone, that the data resolves and repeats."""
    if dataset.times.max() < CALENDAR_FROM_S:
        return ()
    span_s = dataset.frame_count * dataset.step_s
    repeated_s = [period_s for period_s in (DAY_S, YEAR_S) if span_s > MIN_CYCLES * period_s]
    periods_s = [period_s / harmonic for period_s in repeated_s for harmonic in (1, 2)]
    shortest_s = MIN_STEPS_PER_CYCLE * dataset.step_s
    return tuple(period_s for period_s in periods_s if period_s > shortest_s)


def choose_filter(
    fitter: BasisFitter, batches: Batches, recipe: Recipe, budget: Budget
) -> FilterSettings:
    """Change one setting at a time, and keep what helps, while time remains."""
    dataset = fitter.dataset
    long = dataset.frame_count > SHORT_DATASET_FRAMES
    start = LONG_DATASET_START if long else SHORT_DATASET_START
    changes: list[tuple[str, object]] = [("cycles_s", possible_cycles(dataset))]
    changes += LONG_DATASET_CHANGES if long else SHORT_DATASET_CHANGES
    fixed = recipe.model_dump(include=set(vars(start)), exclude_none=True)
    if "cycles_s" in fixed:
        fixed["cycles_s"] = tuple(fixed["cycles_s"])
    changes = [(key, value) for key, value in changes if key not in fixed]

    def cost(settings: FilterSettings) -> float:
        state_space = fitter.fit(settings)
        batch_filter = BatchFilter(state_space, dataset, list(settings.cycles_s), recipe.noise)
        penalty = RANK_PENALTY ** math.log2(settings.rank)
        return overall(scores(batch_filter, batches, None)) * penalty

    best = dataclasses.replace(start, **fixed)
    costs = {best: cost(best)}
    slowest_s = 0.0
    for key, value in tqdm(changes, desc="Choosing the filter"):
        began_s = time.monotonic()
        candidate = FilterSettings(**{**vars(best), key: value})
        if candidate not in costs and budget.allows(slowest_s):
            costs[candidate] = cost(candidate)
            best = min(costs, key=costs.__getitem__)
            slowest_s = max(slowest_s, time.monotonic() - began_s)
    return best


def without_assimilation(dataset: Dataset) -> StateSpaceModel:
    """A filter that sees nothing, which leaves the networks to do all, as in the paper."""
    shape = dataset.frames.shape[1:]
    one = np.ones((1, 1))
    zero = np.zeros(shape)
    return StateSpaceModel(
        mean=zero,
        basis=zero[..., None],
        residual=zero + 0.1,
        dynamics=np.zeros((1, 1)),
        process=one,
        network_process=one,
        network_noise_gain=np.array(1.0),
    )


def train_networks(
    networks: StreamPhy,
    batch_filter: BatchFilter,
    dataset: Dataset,
    batches: Batches,
    recipe: Recipe,
    budget: Budget,
    rng: np.random.Generator,
) -> None:
    def loss(step: int, progress: float) -> Tensor:
        batch = training_batch(dataset, recipe, step, rng)
        tune = step % TUNE_NOISE_EVERY == 0
        result = batch_filter.run(batch, networks, tune)
        error, known = errors(batch, result)
        total = vrmse(batch, result).log()
        frame_mse = error.square().mean((1, 2, 3)) + 1e-7
        total = total + FRAME_WEIGHT * frame_mse.log().mean()
        total = total + STD_WEIGHT * (_nll(error.detach(), result.variance + 1e-5) * known).mean()
        if tune and any(len(entries) for entries in batch.entries):
            innovations = torch.cat(result.innovations, 1).detach()
            variances = torch.cat(result.innovation_variances)
            total = total + INNOVATION_WEIGHT * _nll(innovations, variances).mean()
        return total

    def validate() -> float:
        return overall(scores(batch_filter, batches, networks))

    train_loop("StreamPhy", networks, loss, validate, budget, recipe.networks.learning_rate)


def _nll(error: Tensor, variance: Tensor) -> Tensor:
    """Twice the negative log-likelihood of a Student-t, which outliers sway less than a Gaussian."""
    dof = STUDENT_T_DOF
    return variance.log() + (dof + 1) * torch.log1p(error.square() / variance / dof)
