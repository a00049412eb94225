"""Backtests: hide some of a survey's readings, and let each candidate expert predict them."""

import numpy as np

from ...core.arrays import Array
from .evidence import LEVELLED_ESTIMATES, SQUARED_RADIUS, gather
from .lattice import Lattice, Scale, neighbours
from .process import Process
from .survey import LATEST, RAW, SAMPLE_TIME, WEIGHT, Level, Survey

OLDER = 3000  # samples that stand for all before the latest
# Among the latest, backtests predict the end, stretches, single readings, and the extremes.
PROBES = (32, 120, 16, 8)
STRETCHES = 90


def thinned(samples: Array) -> Array:
    """The latest samples, and a bounded draw from the older ones, which carries their weight."""
    older, latest = np.split(samples, [max(len(samples) - LATEST, 0)])
    if len(older) <= OLDER:
        return samples
    drawn = older[np.sort(np.random.default_rng(0).choice(len(older), OLDER, replace=False))]
    drawn[:, WEIGHT] *= len(older) / OLDER
    return np.concatenate([drawn, latest])


def run(
    samples: Array, scales: tuple[Scale, ...], survey: Survey, prior: Process
) -> tuple[list[Array], Array]:
    """Each backtest's errors (scales, estimates, probes), and the neighbours' squared radii."""
    probes, hidden = _probes(samples)
    kept = samples[~hidden] if not hidden.all() else samples[:1]
    level = Level(kept)
    kept = level.removed(kept)
    asked = samples[np.concatenate(probes)]
    cells = [
        neighbours(Lattice(kept, scale, survey), None, scale.coordinates(asked, survey))
        for scale in scales
    ]
    evidence = gather(np.concatenate(cells), np.tile(asked[:, SAMPLE_TIME], len(scales)))
    estimates = evidence.estimates.reshape(-1, len(scales), len(asked))
    estimates[LEVELLED_ESTIMATES] += level(asked[:, SAMPLE_TIME])
    mean, _ = prior.given(kept).at(asked)
    errors = prior.appended(estimates, mean) - asked[:, RAW]
    by_backtest = np.split(errors.swapaxes(0, 1), np.cumsum(PROBES)[:-1], axis=-1)
    return by_backtest, evidence.geometry[SQUARED_RADIUS].reshape(len(scales), -1)


def _probes(samples: Array) -> tuple[list[Array], Array]:
    """The samples that each backtest predicts, and all that are hidden for it."""
    older = max(len(samples) - LATEST, 0)
    samples = samples[older:]
    count = len(samples)
    index = np.arange(count)
    rng = np.random.default_rng(0)
    end = index >= int(0.96 * count)
    stretches = (index * min(STRETCHES, count) // count % 6 == 2) & ~end
    hidden = end | stretches
    shown = index[~hidden] if not hidden.all() else index
    singles = rng.choice(shown, min(PROBES[2], 1 + count // 20))
    most_extreme = shown[np.argsort(-np.abs(samples[shown, RAW]), kind="stable")]
    extremes = most_extreme[: 3 * min(PROBES[3], 1 + count // 50) : 3]
    hidden[singles] = hidden[extremes] = True
    groups = (index[end], index[stretches] if stretches.any() else singles, singles, extremes)
    probes = [
        older + group[np.linspace(0, len(group) - 1, size).round().astype(int)]
        for group, size in zip(groups, PROBES, strict=True)
    ]
    return probes, np.pad(hidden, (older, 0))
