"""Train TempO, on true frames and on the estimator's reconstructions of them."""

import itertools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from streamphy_ros.arrays import Array
from streamphy_ros.errors import StreamphyError
from streamphy_ros.model import flow

from . import paths
from .descent import Budget, descend
from .filtering import BatchFilter
from .history import History, chunks, scratch_array
from .recipe import ForecastRecipe, Recipe
from .records import training_batch
from .streamphy import StreamPhy
from .tempo import AttentionAutoencoder, Flow, PatchAutoencoder, Tempo

CONDITIONING_FRAMES = 15  # how far back the paper's paths draw their earlier frame in training
ROLLOUTS_FROM = 0.55  # share of the time spent on single steps first
VALIDATION_LEADS = 10


@dataclass(frozen=True)
class Starts:
    """Latents to forecast from, how uncertain they are, and the frames that they stand for."""

    earlier: Tensor
    reference: Tensor
    doubt: Tensor
    rows: Array

    def pick(self, which: Array) -> "Starts":
        return Starts(
            self.earlier[which], self.reference[which], self.doubt[which], self.rows[which]
        )


def on_grid(history: History, values: Tensor) -> Tensor:
    """Wet cells (B, W, C) as frames, with zeros on land and for what is missing."""
    frames = values.new_zeros(len(values), history.wet.size, values.shape[-1])
    frames[:, np.flatnonzero(history.wet)] = values.nan_to_num()
    return frames.unflatten(1, history.wet.shape)


def true_frames(history: History, rows: Array | slice) -> Tensor:
    return on_grid(history, torch.as_tensor(history.frames[rows]))


def periodic_axes(frames: Tensor) -> list[bool]:
    """An axis wraps if its two ends are as alike as neighbours at either end are."""

    def gap(axis: int, a: int, b: int) -> float:
        return (frames.select(axis, a) - frames.select(axis, b)).square().mean().item()

    return [gap(k, 0, -1) < gap(k, 0, 1) + gap(k, -1, -2) for k in range(1, frames.ndim - 1)]


def build(
    history: History, recipe: ForecastRecipe, rng: np.random.Generator
) -> tuple[Tempo, list[bool]]:
    count = min(400, 1 + 2**24 // history.wet.size)
    pairs = [true_frames(history, rows) for rows in history.windows(count, 2, rng).T]
    shape, variables = history.wet.shape, len(history.variables)
    autoencoder: PatchAutoencoder | AttentionAutoencoder
    if recipe.autoencoder == "patch":
        autoencoder = PatchAutoencoder(shape, variables)
        autoencoder.fit(pairs[0], (pairs[1] - pairs[0]).square().mean().item())
    elif len(shape) == 2:
        autoencoder = AttentionAutoencoder(shape, variables)
    else:
        raise StreamphyError("the paper's autoencoder is 2-D; set `forecast: {autoencoder: patch}`")
    periodic = periodic_axes(pairs[0])
    return Tempo(autoencoder, periodic, recipe), periodic


def _train_autoencoder(
    tempo: Tempo, history: History, budget: Budget, rng: np.random.Generator
) -> None:
    def error(rows: Array) -> Tensor:
        frames = true_frames(history, rows)
        return (tempo.autoencoder.decode(tempo.autoencoder.encode(frames)) - frames).square().mean()

    held = history.windows(32, 1, rng)[:, 0]
    descend(
        "autoencoder",
        tempo.autoencoder,
        lambda turn, progress: error(history.windows(8, 1, rng)[:, 0]).log(),
        lambda: error(held).item(),
        budget,
        3e-3,
    )


@torch.no_grad()
def _latents(tempo: Tempo, history: History) -> Array:
    shape = tempo.autoencoder.encode(true_frames(history, slice(1))).shape[1:]
    latents = scratch_array((len(history.frames), *shape))
    for part in chunks(len(latents), 16 * history.wet.size):
        latents[part] = tempo.autoencoder.encode(true_frames(history, part)).cpu().numpy()
    return latents


@torch.no_grad()
def reconstructions(
    tempo: Tempo,
    history: History,
    estimator: tuple[BatchFilter, StreamPhy | None],
    recipe: Recipe,
    budget: Budget,
    rng: np.random.Generator,
) -> Starts | None:
    """Run the estimator over records for a while, and keep pairs of its frames."""
    runner, networks = estimator
    parts = []
    ends = np.concatenate([np.full(len(run), run.stop) for run in history.runs])
    room = dict(zip(itertools.chain(*history.runs), ends, strict=True))
    for turn in range(budget.steps or 2000):
        batch = training_batch(history, recipe, turn, rng, length=int(rng.integers(6, 22)))
        last = np.arange(batch.rows.shape[1])[-5:]
        mean, variance = runner.frames(batch, networks, last)
        latents = tempo.autoencoder.encode(on_grid(history, mean.flatten(0, 1)))
        latents = latents.unflatten(0, mean.shape[:2])
        rows = batch.rows.T[last[1:]].ravel()
        found = Starts(
            latents[:-1].flatten(0, 1),
            latents[1:].flatten(0, 1),
            variance[1:].mean((2, 3)).sqrt().flatten(),
            rows,
        )
        parts.append(
            found.pick(np.flatnonzero([r + recipe.forecast.rollout < room[r] for r in rows]))
        )
        if budget.spent or turn * latents.numel() > 2**27:
            break
    rows = np.concatenate([part.rows for part in parts])
    earlier, reference, doubt = (
        torch.cat([vars(p)[k] for p in parts]) for k in ("earlier", "reference", "doubt")
    )
    return Starts(earlier, reference, doubt, rows) if len(rows) else None


def _network(module: Flow, doubt: Tensor) -> flow.Network:
    def run(
        state: Tensor, reference: Tensor, earlier: Tensor, t: float, offset: int
    ) -> tuple[Tensor, Tensor]:
        conditions = torch.stack([doubt * 0 + t, doubt * 0 + offset, doubt], 1)
        return module(state, reference, earlier, conditions)

    return run


def train_tempo(
    tempo: Tempo,
    training: History,
    validation: History,
    estimator: tuple[BatchFilter, StreamPhy | None] | None,
    recipe: Recipe,
    budget: Budget,
    rng: np.random.Generator,
    fresh: bool = True,
) -> None:
    """`fresh` is False when fine-tuning, which keeps the autoencoder and the scaling."""
    plan = recipe.forecast
    if plan.autoencoder == "attention" and fresh:
        _train_autoencoder(tempo, training, budget.share(0.35), rng)
    latents = _latents(tempo, training)
    if fresh:
        before, after = torch.as_tensor(latents[training.windows(1000, 2, rng).T])
        sizes = torch.stack([after, after - before]).square().mean((1, 2)).sqrt() + 1e-5
        # Whiten only half way, so that weak channels count without being blown up to noise.
        tempo.flow.sizes = (sizes * sizes.amax(1, keepdim=True)).sqrt()
        if plan.path != "last-frame":
            tempo.flow.sizes[1] = 1

    def exact(rows: Array) -> Starts:
        earlier, reference = torch.as_tensor(latents[rows.T[:2]])
        return Starts(earlier, reference, torch.zeros(len(rows)), rows[:, 1])

    estimated = held_estimates = None
    if estimator and plan.reconstructed and plan.path == "last-frame":
        estimated = reconstructions(tempo, training, estimator, recipe, budget.share(0.06), rng)
        held_estimates = reconstructions(
            tempo, validation, estimator, recipe, budget.share(0.005), rng
        )

    def errors(starts: Starts, leads: int, solver: str, calls: int) -> tuple[Tensor, Tensor]:
        """Squared errors and their predicted sizes (leads, B, L, Z)."""
        steps = flow.rollout(
            _network(tempo.flow, starts.doubt), starts.earlier, starts.reference, plan.path,
            partial(flow.integrate, solver=solver, calls=calls), lambda: torch.randn_like(starts.reference),
        )  # fmt: skip
        predicted, sizes = map(torch.stack, zip(*itertools.islice(steps, leads), strict=True))
        truth = torch.as_tensor(latents[starts.rows + 1 + np.arange(leads)[:, None]])
        return (predicted - truth).square(), sizes

    def rollout_loss(turn: int, progress: float) -> Tensor:
        leads = min(plan.rollout, training.longest - 2)
        from_estimates = estimated is not None and rng.random() < plan.reconstructed
        if progress < ROLLOUTS_FROM and fresh:
            leads = min(leads, 2 if from_estimates else 1)
        count = max(4, plan.batch // math.isqrt(leads))
        if estimated and from_estimates:
            starts = estimated.pick(rng.integers(len(estimated.rows), size=count))
        else:
            starts = exact(training.windows(count, leads + 2, rng))
        squared, sizes = errors(starts, leads, plan.solver, plan.calls)
        misfit = (sizes[0].log() + squared[0].detach().sqrt() / sizes[0]).mean()
        # Errors span decades between clean and noisy starts. Logarithms weigh them alike.
        error = squared.mean((2, 3))
        if from_estimates:
            error = error / (starts.doubt**2 + 1e-4)
        return (error.mean(1) + 1e-12).log().mean() + 0.05 * misfit

    def matching_loss(turn: int, progress: float) -> Tensor:
        rows = training.windows(plan.batch, CONDITIONING_FRAMES + 2, rng)
        offset = rng.integers(1, rows.shape[1] - 1, len(rows))
        earlier = torch.as_tensor(latents[rows[:, -2] - offset])
        reference, following = torch.as_tensor(latents[rows.T[-2:]])
        t = torch.rand(len(rows))
        state, velocity = paths.sample(plan.path, t, reference, following)
        conditions = torch.stack([t, torch.as_tensor(offset).float(), 0 * t], 1)
        return (tempo.flow(state, reference, earlier, conditions)[0] - velocity).square().mean()

    ours = plan.path == "last-frame"
    held = validation.windows(48 if ours else 4, 2 + (VALIDATION_LEADS if ours else 2), rng)
    checks = [(exact(held), held.shape[1] - 2)]
    if held_estimates:
        checks.append(
            (held_estimates.pick(rng.permutation(len(held_estimates.rows))[:128]), plan.rollout)
        )

    @torch.no_grad()
    def validate() -> float:
        solver = (plan.solver, plan.calls) if ours else ("euler", 8)
        logs = [errors(starts, leads, *solver)[0].mean().log() for starts, leads in checks]
        return float(torch.stack(logs).mean().exp().nan_to_num(1e30))

    loss = rollout_loss if ours else matching_loss
    descend("TempO", tempo.flow, loss, validate, budget, plan.learning_rate)
