"""Choose the experts for a survey, by their backtests."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from ...core.arrays import Array
from . import backtests
from .lattice import FOREVER, Scale
from .process import Process
from .survey import LATEST, SAMPLE_TIME, Survey

EXPERTS = 8  # that run at each place
ESTIMATES = 7  # of each: its own six, and the survey-wide process's
LADDER_RATIO = 3.5
FINEST = 0.7  # of the readings' spacing
COARSEST = 0.125
FILLED = 9  # the squared radius, in cells, within which neighbours cover an area rather than a line
LONGEST_PERIOD = 0.25
PERIODS = 4
WIDEST = 0.4
LAYERS = (1 / 8, 1 / 40, 1 / 250)
MAX_STACKED = 100  # estimates
RIDGE = 0.1  # spreads stacking weights over experts that are alike


@dataclass(frozen=True)
class Bank:
    """The chosen experts, and their errors (experts, backtests, ESTIMATES) in the backtests."""

    scales: tuple[Scale, ...]
    mean_square: Array
    mean_absolute: Array
    stacking: Array  # (experts, 2, ESTIMATES): the best blends for the end, and for stretches

    def time_blind(self) -> "Bank":
        """Only the experts that ignore time, repeated to make up the number."""
        kept = [index for index, scale in enumerate(self.scales) if scale.time == FOREVER]
        return self.subset(np.resize(kept, EXPERTS).tolist())

    def subset(self, indices: list[int]) -> "Bank":
        scales = tuple(self.scales[index] for index in indices)
        parts = (self.mean_square, self.mean_absolute, self.stacking)
        return Bank(scales, *(part[indices] for part in parts))


def choose(samples: Array, survey: Survey, prior: Process) -> Bank:
    """Some rungs of the ladder, and the candidates that weigh most in the backtests' best blends."""
    ladder, others = _candidates(survey, np.ptp(samples[-LATEST:, SAMPLE_TIME]))
    scales = (*ladder, *others)
    errors, squared_radii = backtests.run(samples, scales, survey, prior)
    end, stretches, *singles = errors
    blends = (end, stretches, np.concatenate(singles, -1))
    # The last estimate, the process's, is the same for all, so it is no reason to choose one.
    merit = np.tensordot((1, 2, 0.5), [_stacking(part[:, :-1]).sum(1) for part in blends], 1)
    least_error = np.mean(stretches[:, :-1] ** 2, -1).min(1) + 1e-12
    merit += 0.05 * least_error.min() / least_error
    merit[_needed_rungs(squared_radii[: len(ladder)])] = np.inf
    chosen = np.argsort(-merit, kind="stable")[:EXPERTS]
    return Bank(
        tuple(scales[index] for index in chosen),
        np.stack([np.mean(part[chosen] ** 2, -1) for part in errors], 1),
        np.stack([np.mean(np.abs(part[chosen]), -1) for part in errors], 1),
        np.stack([_stacking(part[chosen]) for part in (end, stretches)], 1),
    )


def _needed_rungs(squared_radii: Array) -> list[int]:
    """Backtests lie on the track, so they miss what it takes to fill the space between lines.

    That takes the finest rung whose cells cover an area, and the next. To keep what was measured
    takes the last rung, and one half way there.
    """
    filled = np.pad(squared_radii < FILLED, [(0, 1), (0, 0)])
    first = int(np.argmax(np.sum(filled[:-1] & ~filled[1:], axis=1)))
    last = len(squared_radii) - 1
    first = min(first, last - 2)
    return [first, first + 1, (first + last + 1) // 2, last]


def _stacking(errors: Array) -> Array:
    """Weights (experts, ESTIMATES), at least 0 and adding up to 1, whose blend errs least."""
    columns = errors.reshape(-1, errors.shape[-1]).T.astype(float)
    # Each probe counts by the root of its difficulty, so that one puff does not decide all.
    difficulty = np.median(np.abs(columns), axis=1, keepdims=True)
    columns /= np.sqrt(difficulty + np.median(difficulty) + 1e-9)
    squares = np.sum(columns**2, 0)
    useful = np.argsort(squares, kind="stable")[:MAX_STACKED]
    columns = columns[:, useful] / np.sqrt(squares.min() + 1e-18)
    system = np.vstack([columns, np.sqrt(RIDGE) * np.eye(len(useful)), np.ones(len(useful))])
    weights = np.zeros(len(squares))
    weights[useful] = nnls(system, np.append(np.zeros(len(system) - 1), 1), maxiter=10_000)[0]
    return (weights / weights.sum()).reshape(errors.shape[:2])


def _candidates(survey: Survey, backtested: float) -> tuple[list[Scale], list[Scale]]:
    """The ladder, of time-blind scales from coarse down to the readings' spacing; and the others."""
    finest = min(FINEST * survey.spacing, COARSEST / 6)
    steps = max(round(np.log(COARSEST / finest) / np.log(LADDER_RATIO)), 2)
    sizes = np.geomspace(COARSEST, finest, steps + 1).tolist()
    ladder = [Scale(size, max(size, LAYERS[-1])) for size in sizes]

    others = []
    shortest = np.clip(survey.cadence, 3e-4 * backtested, 0.01)
    periods = [*np.geomspace(shortest, LONGEST_PERIOD, PERIODS).tolist(), FOREVER]
    layers = LAYERS if survey.layered else LAYERS[:1]
    options = itertools.product(*map(enumerate, ([WIDEST, *sizes[:4]], layers, periods)))
    for (i, size), (j, layer), (k, period) in options:
        # In three dimensions, every other one is enough.
        wanted = (i + j + k) % 2 == 0 if survey.layered else period < FOREVER or size == WIDEST
        if wanted and Scale(size, layer, period) not in ladder:
            others.append(Scale(size, layer, period))
    if survey.wind.any():
        others += [Scale(size, LAYERS[0], FOREVER, "stretched") for size in sizes[:4]]
        others += [Scale(size, LAYERS[0], LONGEST_PERIOD, "carried") for size in sizes[:3]]
    return ladder, others
