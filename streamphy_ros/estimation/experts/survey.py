"""A variable's cells in units of their own survey, so that nothing depends on the user's units."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from ...core.arrays import Array
from ...core.readings import POSITION, VALUE, WIND
from ..cells import COUNT, SCATTER, TIME_S, VARIANCE, extent, spacing
from .levelling import common_level

WIND_KNOTS = 32
PAUSE = 0.05  # of the time spent reading: a longer gap counts only by its logarithm
LATEST = 9000  # cells that stand for the survey as it is now
ANOTHER_TIME = 0.1  # of the survey's duration
# The columns of a table of samples. LEVELLED is the value less the common level at its time.
SAMPLE_POSITION = slice(0, 3)
SAMPLE_TIME, RAW, LEVELLED, WITHIN, WEIGHT = range(3, 8)  # WITHIN is the variance inside a cell


@dataclass(frozen=True)
class Clock:
    """Mission time, from 0 to 1. Long pauses are shortened, so a night does not dwarf two flights."""

    knots_s: Array
    skipped_s: Array  # by then
    duration_s: float  # less all that is skipped

    @classmethod
    def of(cls, times_s: Array, cadence_s: float) -> "Clock":
        gaps_s = np.diff(times_s)
        longest_s = np.inf
        for _ in range(12):  # towards the fixed point; each turn may shrink it twentyfold
            longest_s = max(PAUSE * np.minimum(gaps_s, longest_s).sum(), 3 * cadence_s)
        pauses = np.flatnonzero(gaps_s > longest_s)
        cut_s = gaps_s[pauses] - longest_s * (1 + np.log(gaps_s[pauses] / longest_s))
        knots_s = np.append(0, np.column_stack([times_s[pauses], times_s[pauses + 1]]))
        skipped_s = np.append(0, np.column_stack([np.cumsum(cut_s) - cut_s, np.cumsum(cut_s)]))
        return cls(knots_s, skipped_s, float(times_s[-1] - skipped_s[-1]) or 60.0)

    def __call__(self, times_s: Array) -> Array:
        return (times_s - np.interp(times_s, self.knots_s, self.skipped_s)) / self.duration_s

    def seconds(self, times: Array) -> Array:
        """The inverse."""
        counted_s = times * self.duration_s
        return counted_s + np.interp(counted_s, self.knots_s - self.skipped_s, self.skipped_s)


@dataclass(frozen=True)
class Survey:
    """The size and the scales of a set of cells. Normalised, its extent and duration are 1."""

    origin: Array  # (3,)
    size: Array  # (3,)
    clock: Clock
    centre: float
    unit: float
    stated_variance: float  # the usual one
    spacing: float  # between neighbouring readings, normalised
    cadence: float  # between distinct stamps, normalised
    revisited: float  # the share of readings with a nearest neighbour from another time
    layered: bool  # whether heights differ
    wind: Array  # (2,), the mean, normalised
    wind_times: Array  # knots of the next
    wind_run: Array  # (knots, 2): how far the air has moved

    @classmethod
    def of(cls, cells: Array) -> "Survey":
        size = extent(cells[:, POSITION])
        layered = bool(size[2] > 1e-9 * size[0])
        size[:2] = size[0] or size[2] or 1.0
        size[2] = size[2] if layered else size[0]
        gaps_s = np.diff(cells[-LATEST:, TIME_S])
        gaps_s = gaps_s[gaps_s > 0]
        cadence_s = float(np.quantile(gaps_s, 0.75)) if len(gaps_s) else np.inf
        clock = Clock.of(cells[:, TIME_S], cadence_s)
        centre, unit = _centre_and_unit(cells)
        windy = cells[cells[:, WIND].any(1)]
        speeds = windy[:, WIND] * clock.duration_s / size[0]
        return cls(
            origin=cells[:, POSITION].min(0),
            size=size,
            clock=clock,
            centre=centre,
            unit=unit,
            stated_variance=float(np.median(cells[:, VARIANCE])),
            spacing=spacing(cells[:, POSITION]) / size[0] or 1.0,
            cadence=min(cadence_s / clock.duration_s, 1.0),
            revisited=_revisited(cells[:, POSITION] / size, clock(cells[:, TIME_S])),
            layered=layered,
            wind=speeds.mean(0) if len(windy) else np.zeros(2),
            **_wind_run(clock(windy[:, TIME_S]), speeds),
        )

    def coordinates(self, positions: Array, times_s: Array) -> Array:
        """Normalised x, y, z and time (N, 4)."""
        return np.column_stack([(positions - self.origin) / self.size, self.clock(times_s)])

    def samples(self, cells: Array) -> Array:
        """The table that experts read. LEVELLED starts equal to RAW."""
        values = (cells[:, VALUE] - self.centre) / self.unit
        within = cells[:, SCATTER] / cells[:, COUNT] / self.unit**2
        # A reading that states more noise than is usual here counts for less.
        usual = self.stated_variance + (0.02 * self.unit) ** 2
        weight = cells[:, COUNT] * (usual + self.stated_variance) / (usual + cells[:, VARIANCE])
        where = self.coordinates(cells[:, POSITION], cells[:, TIME_S])
        return np.column_stack([where, values, values, within, weight])

    def blown(self, times: Array) -> Array:
        """How far (N, 2) the air has moved by normalised times."""
        return np.column_stack([np.interp(times, self.wind_times, run) for run in self.wind_run.T])


class Level:
    """The common level of some samples, at any time."""

    def __init__(self, samples: Array) -> None:
        self.knots, self.values = common_level(
            samples[:, SAMPLE_POSITION], samples[:, SAMPLE_TIME], samples[:, RAW]
        )

    def __call__(self, times: Array) -> Array:
        return np.interp(times, self.knots, self.values)

    def removed(self, samples: Array) -> Array:
        samples = samples.copy()
        samples[:, LEVELLED] = samples[:, RAW] - self(samples[:, SAMPLE_TIME])
        return samples


def _centre_and_unit(cells: Array) -> tuple[float, float]:
    """The median and standard deviation of the readings. With no spread yet, a cautious guess."""
    centre = float(np.median(cells[:, VALUE]))
    count = float(cells[:, COUNT].sum())
    spread = float(np.sqrt(cells[:, VALUE].var() + np.mean(cells[:, SCATTER] / cells[:, COUNT])))
    guess = max(abs(centre), 1.0)
    if spread <= 1e-12 * abs(centre):
        return centre, guess / count**0.5
    return centre, spread + guess * 0.1 ** min(count, 30)


def _revisited(positions: Array, times: Array) -> float:
    some = np.random.default_rng(0).permutation(len(times))[:1000]
    _, nearest = cKDTree(positions[some]).query(positions[some], 4)
    then = np.append(times[some], np.nan)[nearest]
    apart = np.abs(then - times[some, None]) > ANOTHER_TIME + 3 / len(times)
    return float(apart.any(1).mean())


def _wind_run(times: Array, speeds: Array) -> dict[str, Array]:
    """The integral of the wind, which blows on as it last did."""
    if not len(times):
        return {"wind_times": np.zeros(1), "wind_run": np.zeros((1, 2))}
    parts = np.array_split(np.arange(len(times)), min(WIND_KNOTS, len(times)))
    knots = np.array([*(times[part[0]] for part in parts), times[-1] + 1e3])
    means = np.array([speeds[part].mean(0) for part in parts])
    run = np.cumsum(np.diff(knots)[:, None] * means, axis=0)
    return {"wind_times": knots, "wind_run": np.vstack([np.zeros(2), run])}
