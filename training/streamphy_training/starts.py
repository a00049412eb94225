"""What TempO learns to forecast from: true frames, and the estimator's reconstructions of them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from streamphy_ros.arrays import Array

from .descent import Budget
from .filtering import BatchFilter
from .history import History, chunks, scratch_array
from .recipe import Recipe
from .records import training_batch
from .streamphy import StreamPhy
from .tempo import Tempo

MAX_VALUES = 2**27  # of all reconstructions together
Reconstructor = tuple[BatchFilter, StreamPhy | None]


@dataclass(frozen=True)
class Starts:
    """Latents to forecast from, how uncertain they are, and the frames that they stand for."""

    earlier: Tensor
    reference: Tensor
    doubt: Tensor
    rows: Array

    def draw(self, count: int, leads: int, history: History, rng: np.random.Generator) -> "Starts":
        """Some of those whose run goes on for `leads` more frames; there may be none."""
        stops = np.array([run.stop for run in history.runs])
        room = stops[np.searchsorted(stops, self.rows, "right")] - self.rows
        usable = np.flatnonzero(room > leads)
        which = rng.choice(usable, min(count, len(usable)), replace=False)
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


@torch.no_grad()
def encoded(tempo: Tempo, history: History) -> Array:
    shape = tempo.autoencoder.encode(true_frames(history, slice(1))).shape[1:]
    latents = scratch_array((len(history.frames), *shape))
    for part in chunks(len(latents), 16 * history.wet.size):
        latents[part] = tempo.autoencoder.encode(true_frames(history, part)).cpu().numpy()
    return latents


def exact(latents: Array, windows: Array) -> Starts:
    """The first two true frames of each window."""
    earlier, reference = torch.as_tensor(latents[windows.T[:2]])
    return Starts(earlier, reference, torch.zeros(len(windows)), windows[:, 1])


@torch.no_grad()
def reconstructions(
    tempo: Tempo,
    history: History,
    estimator: Reconstructor,
    recipe: Recipe,
    budget: Budget,
    rng: np.random.Generator,
) -> Starts:
    """Run the estimator over records for a while, and keep pairs of its last frames."""
    (runner, networks), parts, rows = estimator, [], []
    for turn in range(budget.steps or 2000):
        batch = training_batch(history, recipe, turn, rng, length=int(rng.integers(6, 22)))
        last = np.arange(batch.rows.shape[1])[-5:]
        mean, variance = runner.frames(batch, networks, last)
        latents = tempo.autoencoder.encode(on_grid(history, mean.flatten(0, 1)))
        doubt = variance[1:].mean((2, 3)).sqrt().flatten()
        parts.append((latents[: len(doubt)], latents[-len(doubt) :], doubt))
        rows.append(batch.rows.T[last[1:]].ravel())
        if budget.spent or turn * latents.numel() > MAX_VALUES:
            break
    earlier, reference, doubt = map(torch.cat, zip(*parts, strict=True))
    return Starts(earlier, reference, doubt, np.concatenate(rows))
