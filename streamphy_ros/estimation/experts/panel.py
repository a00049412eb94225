"""One variable's experts, and the gate's inputs from them.

Choosing experts and pooling all history is slow, so a `Panel` is built only when a batch of readings
settles. A `Consultation` adds the readings since, at a cost that does not grow with the mission.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.readings import POSITION, VALUE
from .. import crossovers
from ..cells import TIME_S, by_track
from . import backtests, bank, sensor_lag
from .evidence import (
    LEVELLED_ESTIMATES,
    RAW_ESTIMATES,
    ROUGH,
    TIME_TO_NEAREST,
    TYPICAL_VARIANCES,
    gather,
)
from .explored import Explored
from .lattice import FOREVER, Lattice, Scale, neighbours
from .process import Process
from .survey import LATEST, RAW, SAMPLE_TIME, Level, Survey

TINY = 1e-9  # a normalised variance below anything that float32 resolves
# Recent cells get a new panel if they are too many, or lie this far beyond the survey, in its sizes.
SETTLED_PER_RECENT = 4
MAX_GROWTH = 0.5
MAX_DEPARTURE = 1e4  # or this many standard deviations from its values
FURTHEST = 50  # survey sizes and durations; beyond, float32 could not tell neighbours apart
EVEN_SHARE = 0.01  # of the consensus, which otherwise follows the backtests
WITNESSES = 1000
LAG_CONTEXT = 2000  # settled cells along which recent ones may be moved back


class GateInputs(NamedTuple):
    """For Q places and J experts. Values are normalised."""

    estimates: Array  # (Q, J, ESTIMATES)
    local: Array  # (Q, J, features)
    place: Array  # (Q, features); the first is the logarithm of the local variance
    experts: Array  # (J, features)


class Panel:
    """The experts chosen for some cells, each with those cells on its lattice."""

    def __init__(self, cells: Array) -> None:
        self.verdict = crossovers.judge(cells)
        self.trusted = self.verdict.corrected(cells)
        self.lags = sensor_lag.estimate(self.trusted)
        self.cells = sensor_lag.undo(self.trusted, self.lags)
        self.survey = Survey.of(self.cells)
        self.explored = Explored.around(self.cells)
        samples = self.survey.samples(self.cells)
        few = backtests.thinned(samples)
        prior = Process.prior(few, self.survey)
        self.bank = bank.choose(few, self.survey, prior)
        self.process = prior.given(few)
        self.level = Level(samples)
        self.lattice = _lattices(self.level.removed(samples), self.survey)
        self.constant = not np.ptp(self.cells[:, VALUE])
        self.unusual = _unusual(self.cells)
        values = samples[:, RAW] - samples[:, RAW].mean()
        shape = [np.arcsinh(np.mean(values**3)), np.log(np.mean(values**4) + 0.1) / 2]
        revisited = 4 * np.sqrt(self.survey.revisited) - 2
        size = np.log(min(len(cells), LATEST)) / 4 - 1.5
        noise = np.log(prior.kernel.noise) / 4 + 1
        self.traits = np.array([*shape, size, self.survey.layered, revisited, noise])

    def corrected(self, recent: Array) -> Array:
        """Later cells, with the corrections that the panel's own had."""
        recent = self.verdict.corrected(recent)
        context = self.trusted[-LAG_CONTEXT:] if self.lags else recent[:0]
        return sensor_lag.undo(np.concatenate([context, recent]), self.lags)[len(context) :]


class Consultation:
    """A panel, brought up to date with the cells that came after it."""

    def __init__(self, panel: Panel, recent: Array) -> None:
        self.panel = panel
        self.survey = panel.survey
        self.recent = panel.corrected(recent)
        self.explored = panel.explored.including(self.recent[:, POSITION])
        self.least_std = _least_std(
            self.survey, len(panel.cells) + len(self.recent), panel.constant
        )
        newest_s = max(panel.cells[-1, TIME_S], self.recent[:, TIME_S].max(initial=0))
        self.newest = float(self.survey.clock(np.array(newest_s)))
        samples = panel.level.removed(self.survey.samples(self.recent))
        self._lattice = _lattices(samples, self.survey) if len(samples) else None
        self.process = panel.process.given(samples)

    @property
    def witnesses(self) -> Array:
        """A bounded number of cells to check a map against: the latest, and the most unusual."""
        latest = self.panel.cells[-WITNESSES:]
        return np.concatenate([self.panel.unusual, latest, self.recent])

    def inputs(self, positions: Array, times_s: Array | None, levelled: bool = False) -> GateInputs:
        """At positions (Q, 3). With no times, over the whole survey, `levelled` or as measured."""
        timeless = times_s is None
        chosen = self.panel.bank.time_blind() if timeless else self.panel.bank
        where = self.survey.coordinates(
            positions, np.zeros(len(positions)) if times_s is None else times_s
        )
        where = where.clip(-FURTHEST, FURTHEST)
        times = where[:, SAMPLE_TIME]
        found = {scale: self._neighbours(scale, where) for scale in set(chosen.scales)}
        cells = np.concatenate([found[scale] for scale in chosen.scales])
        evidence = gather(cells, np.tile(times, bank.EXPERTS))
        estimates, variances, geometry, departures = (
            part.reshape(len(part), bank.EXPERTS, -1) for part in evidence
        )
        if timeless:
            geometry[TIME_TO_NEAREST] = 1
            kept = estimates[LEVELLED_ESTIMATES if levelled else RAW_ESTIMATES]
            estimates = np.tile(kept, (2, 1, 1))
            guess = estimates[ROUGH].mean(0)
            guess_variance = np.ones_like(guess)
        else:
            estimates[LEVELLED_ESTIMATES] += self.panel.level(times).astype("f4")
            guess, guess_variance = self.process.at(where)
        estimates = self.process.appended(estimates, guess)

        # All is relative to the local variability, so a quiet place is judged as finely as a plume.
        log_variances = np.log(variances + TINY)
        reference = log_variances[TYPICAL_VARIANCES].mean((0, 1))
        size = np.exp(reference / 2)
        blend = chosen.stacking[:, 1].astype("f4") + np.float32(EVEN_SHARE / estimates[..., 0].size)
        consensus = np.einsum("je,ejq->q", blend / blend.sum(), estimates)
        guess_std = np.sqrt(guess_variance + np.float32(self.process.kernel.noise))
        local = [
            (log_variances - reference).clip(-12, 12) / 4,
            np.log(geometry) / 4,
            _signed_log((estimates - consensus) / size),
            _signed_log(departures / size),
            _signed_log((estimates[[ROUGH]] - estimates[-1]) / guess_std),
        ]
        ahead = np.maximum(times - self.newest, 0)
        place = [
            reference / 4,
            _signed_log(consensus),
            _signed_log(consensus / size) / 2,
            np.log(estimates[ROUGH].var(0) / size**2 + 1e-3) / 4,
            np.log1p(100 * ahead).clip(0, 8) / 2,
            np.log1p(ahead / self.survey.cadence).clip(0, 12) / 4,
            np.full(len(times), timeless),
            np.log(guess_std / size).clip(-6, 6) / 2,
            np.log(guess_variance / guess_std**2) / 2,
        ]
        return GateInputs(
            np.ascontiguousarray(estimates.T),
            np.ascontiguousarray(np.concatenate(local).T),
            np.array(place, "f4").T.copy(),
            self._expert_features(chosen),
        )

    def _neighbours(self, scale: Scale, where: Array) -> Array:
        coordinates = scale.coordinates(where, self.survey)
        recent = self._lattice(scale) if self._lattice else None
        return neighbours(self.panel.lattice(scale), recent, coordinates)

    def _expert_features(self, chosen: bank.Bank) -> Array:
        """Each expert's scale, its backtests against the best's, and what holds for the survey."""
        survey = self.survey
        scales = [
            [
                np.log(scale.horizontal) / 3 + 1,
                np.log(scale.horizontal / survey.spacing) / 3,
                np.log(scale.vertical) / 3 + 1 if survey.layered else 0,
                np.log(np.clip(scale.time, 3e-4, 1)) / 4,
                np.log(min(min(scale.time, 1) / survey.cadence, 1e4)) / 4 - 1,
                scale.time == FOREVER,
                scale.wind == "stretched",
                scale.wind == "carried",
            ]
            for scale in chosen.scales
        ]
        errors = np.log(np.hstack([chosen.mean_square, chosen.mean_absolute**2]) + TINY)
        best = errors.min((0, 2))
        behind = np.log1p(3 * (errors - best[:, None])).reshape(bank.EXPERTS, -1) / 2
        stacking = 3 * np.sqrt(chosen.stacking).reshape(bank.EXPERTS, -1)
        shared = np.tile([*best / 4, *self.panel.traits], (bank.EXPERTS, 1))
        return np.hstack([scales, behind, stacking, shared]).astype("f4")


def consult(
    settled: Array, recent: Array, panel_of: Callable[[Array], Panel] = Panel
) -> Consultation:
    """The experts for all these cells. `panel_of` may keep the panel of the settled ones."""
    if len(settled) >= SETTLED_PER_RECENT * len(recent):
        panel = panel_of(settled)
        where = panel.survey.coordinates(recent[:, POSITION], recent[:, TIME_S])
        departure = np.abs(recent[:, VALUE] - panel.survey.centre) / panel.survey.unit
        if np.all(np.abs(where - 0.5) < 0.5 + MAX_GROWTH) and np.all(departure < MAX_DEPARTURE):
            return Consultation(panel, recent)
    return Consultation(Panel(np.concatenate([settled, recent])), recent[:0])


def _lattices(samples: Array, survey: Survey) -> Callable[[Scale], Lattice]:
    return functools.cache(lambda scale: Lattice(samples, scale, survey))


def _unusual(cells: Array) -> Array:
    """The cells that differ most from those before and after them on their tracks."""
    tracks = by_track(cells)
    values = tracks[:, VALUE]
    departure = sum(np.abs(2 * values - np.roll(values, k) - np.roll(values, -k)) for k in (1, 8))
    return tracks[np.argsort(departure, kind="stable")[-WITNESSES:]]


def _least_std(survey: Survey, count: int, constant: bool) -> float:
    """A few readings show little of a field, or of a sensor's stated noise, however well they agree."""
    return float(
        np.hypot(
            survey.unit if constant else survey.unit / count,
            np.sqrt(survey.stated_variance / count),
        )
    )


def _signed_log(values: Array) -> Array:
    return np.copysign(np.log1p(np.abs(values)), values)
