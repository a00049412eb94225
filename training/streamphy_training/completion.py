"""Fill the holes in sparse gridded history, so that the rest of training sees whole frames.

A first guess smooths each frame's own values. Then, in turn, the frames give a basis and the basis
gives each frame's likeliest completion (expectation maximisation, without its covariance term).
"""

import dataclasses

import numpy as np
from scipy import ndimage

from streamphy_ros.arrays import Array
from streamphy_ros.model import kalman

from .basis import Choice, Fitter
from .history import History, scratch_array

SPARSE_FROM = 0.05  # share of values missing
SAMPLE_FRAMES = 3000
RANKS = (48, 96, 128)
CHECKED_SHARE = 0.1


def is_sparse(history: History) -> bool:
    return bool(np.isnan(history.frames[:: 1 + len(history.frames) // 200]).mean() > SPARSE_FROM)


def _smoothed(history: History, frame: Array, width: float) -> Array:
    weights, values = np.zeros((2, *history.wet.shape, frame.shape[1]), "f4")
    weights[history.wet], values[history.wet] = np.isfinite(frame), np.nan_to_num(frame)
    spans = [width] * history.wet.ndim + [0]
    weights, values = (
        ndimage.gaussian_filter(part, spans, mode="constant")[history.wet]
        for part in (weights, values)
    )
    return np.where(np.isfinite(frame), frame, values / (weights + 1e-3 * weights.mean() + 1e-9))


def complete(history: History, rng: np.random.Generator) -> History:
    """Return whole frames, with the variance that the filling leaves unknown as `doubt`."""
    pairs = history.windows(SAMPLE_FRAMES // 2, 2, rng)
    sparse = history.frames[pairs.ravel()]
    width = 0.5 * max(np.isfinite(sparse).mean(), 1e-4) ** (-1 / history.wet.ndim)
    sample = np.array([_smoothed(history, frame, width) for frame in sparse])
    runs, noise = [range(2 * k, 2 * k + 2) for k in range(len(pairs))], 0.01
    for rank in RANKS:
        draft = dataclasses.replace(
            history, frames=sample, times=history.times[pairs.ravel()], runs=runs
        )
        fitted = Fitter(draft, rng).fit(Choice(rank, 0.0 if len(sample) > 1000 else 0.25, 1e3, ()))
        mean, basis = fitted.mean.ravel(), fitted.basis.reshape(fitted.mean.size, -1)

        def fill(
            frame: Array, mean: Array = mean, basis: Array = basis, noise: float = noise
        ) -> Array:
            values = frame.ravel()
            known = np.flatnonzero(np.isfinite(values))
            innovations, noises = values[known] - mean[known], np.full(len(known), noise)
            change = kalman.assimilate(
                np, np.eye(basis.shape[1]), basis[known], innovations, noises
            )[0]
            return np.where(np.isfinite(values), values, mean + basis @ change).reshape(frame.shape)

        hidden = [
            np.where(rng.random(frame.shape) < CHECKED_SHARE, np.nan, frame)
            for frame in sparse[:200]
        ]
        misses = [
            (fill(part) - frame)[np.isnan(part)]
            for part, frame in zip(hidden, sparse, strict=False)
        ]
        noise = float(np.nanmean(np.concatenate(misses) ** 2)) + 1e-6
        if rank != RANKS[-1]:
            sample = np.array(list(map(fill, sparse)), "f4")
    frames = scratch_array(history.frames.shape)
    for row, frame in enumerate(history.frames):
        frames[row] = fill(frame)
    return dataclasses.replace(history, frames=frames, doubt=noise * np.isnan(sparse).mean(0))
