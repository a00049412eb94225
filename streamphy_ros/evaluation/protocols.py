"""How a recording is scored: ahead of its readings, with parts left out, and against a truth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.readings import CHANNEL, SIGMA, SOURCE, TIME_US, VALUE, X
from ..estimation.estimator import Estimator
from .baselines import add_baselines
from .cases import OURS, HoldoutCase, thinned
from .summary import summarise

MIN_READINGS = 12
TARGETS = 100  # in a case, at most
CUTS = 16
LAG_READINGS = 2000
FOLDS = 4
FOLD_CASES = 12
FOLD_READINGS = 700
FRAME_READINGS = 8  # a log with more readings than this for each stamp comes in frames
TRUTH_FRAMES = 24
TRUTH_TARGETS = 4096


class ScheduledQuery(NamedTuple):
    """Something to ask an estimator once it has every reading up to a stamp."""

    stamp_us: float
    action: Callable[[Estimator], None]


@dataclass
class HoldoutProtocol:
    """Cases to score, cases to tune the baselines on, and the queries that playback must run."""

    description: str
    cases: list[HoldoutCase] = field(default_factory=list)
    tuning: list[HoldoutCase] = field(default_factory=list)
    queries: list[ScheduledQuery] = field(default_factory=list)

    def scores(self, start_us: float) -> dict[str, Any]:
        if not self.cases:
            return {}
        add_baselines(self.cases, self.tuning or self.cases)
        return summarise(self.cases, start_us, self.description)


def ahead(rows: Array) -> HoldoutProtocol:
    """Cut the recording at several moments, and predict readings that come a while after each."""
    lag_us = _decorrelation_lag_us(rows)
    protocol = HoldoutProtocol(
        f"At up to {CUTS} moments, each method predicts readings that start more than "
        f"{lag_us / 1e6:.3g} s later. The baselines are tuned at moments in between."
    )
    if len(rows) < MIN_READINGS:
        return protocol
    stamps_us = rows[:, TIME_US]
    window_us = max(lag_us, np.ptp(stamps_us) / 60)
    cuts = np.linspace(0.1 * len(rows), len(rows) - 1, 2 * CUTS + 1).astype(int)
    for index, cut_us in enumerate(np.unique(stamps_us[cuts])):
        first = np.searchsorted(stamps_us, cut_us + lag_us, "right")
        if first == len(rows):
            break
        targets = _until(rows[first:], stamps_us[first] + window_us)
        case = HoldoutCase(_until(rows, cut_us), thinned(targets, TARGETS))
        if index % 2:
            protocol.tuning.append(case)
        else:
            protocol.cases.append(case)
            protocol.queries.append(ScheduledQuery(cut_us, partial(_predict, case)))
    return protocol


def _decorrelation_lag_us(rows: Array) -> float:
    """The lag at which the busiest source's mean squared change reaches a third of its variance."""
    sources, counts = np.unique(rows[:, SOURCE], return_counts=True)
    own = rows[rows[:, SOURCE] == sources[counts.argmax()]]
    sample = thinned(own, LAG_READINGS)
    gaps_us = np.diff(np.unique(own[:, TIME_US]))
    longest_us = np.ptp(rows[:, TIME_US]) / 40
    lag_us = 0.0
    while len(gaps_us) and lag_us < longest_us:
        earlier = np.maximum(np.searchsorted(own[:, TIME_US], sample[:, TIME_US] - lag_us) - 1, 0)
        if np.mean((sample[:, VALUE] - own[earlier, VALUE]) ** 2) > own[:, VALUE].var() / 3:
            break
        lag_us = min(max(2 * lag_us, np.median(gaps_us)), longest_us)
    return lag_us


@dataclass(frozen=True)
class _Budget:
    """How many readings a left-out case may know: the latest, or a sample of the whole past."""

    count: int
    latest: bool

    @classmethod
    def of(cls, has_model: bool, framed: bool) -> "_Budget":
        if has_model:
            return cls(10 * FOLD_READINGS, latest=True)
        if framed:
            return cls(2 * FOLD_READINGS, latest=True)
        return cls(FOLD_READINGS, latest=False)

    def select(self, rows: Array) -> Array:
        if self.latest and len(rows):  # whole frames, since a part of one is a strip in x
            rows = rows[rows[:, TIME_US] >= rows[-self.count :][0, TIME_US]]
        return thinned(rows, self.count)


def left_out(
    rows: Array, new_estimator: Callable[[], Estimator], has_model: bool
) -> HoldoutProtocol:
    """Hide whole vehicles or stations if there are several, or else stretches of the one track."""
    framed = len(np.unique(rows[:, TIME_US])) < len(rows) / FRAME_READINGS
    group = np.unique(rows[:, SOURCE], return_inverse=True)[1]
    if framed and not group.any():  # unnamed stations, slabs or profiles: each x is a group
        group = np.unique(rows[:, X], return_inverse=True)[1]
    groups = group.max() + 1
    budget = _Budget.of(has_model, framed)
    part = "A share of the vehicles or sites" if groups > 1 else "A twentieth of the track"
    protocol = HoldoutProtocol(
        f"{part} is hidden in turn, and predicted from at most {budget.count:,} other readings. "
        "The baselines are tuned on other such trials."
    )
    if len(rows) < FOLDS * MIN_READINGS:
        return protocol
    for fold in range(FOLDS):
        last = len(rows) * (fold + 2) // (FOLDS + 1) - 1
        past = _until(rows, rows[last, TIME_US])
        if groups > 1:
            hidden = group[: len(past)] % FOLDS == fold % groups
            window_us = 0 if framed else np.ptp(past[:, TIME_US]) / 100
            cases = _group_cases(budget.select(past[~hidden]), past[hidden], window_us)
        else:
            length = len(rows) // 20
            cases = [
                _stretch_case(past, length, budget),
                _stretch_case(past[: -2 * length], length, budget),
            ]
        _predict_in_turn(cases[::2], new_estimator())
        protocol.cases += cases[::2]
        protocol.tuning += cases[1::2]
    return protocol


def _group_cases(known: Array, hidden: Array, window_us: float) -> list[HoldoutCase]:
    """Cases at moments in the last two thirds of the known readings."""
    if len(known) < 2:
        return []
    stamps_us = hidden[:, TIME_US]
    late = hidden[stamps_us >= known[len(known) // 3, TIME_US]]
    cases = []
    for stamp_us in np.unique(thinned(late, FOLD_CASES)[:, TIME_US]):
        near = (stamps_us >= stamp_us) & (stamps_us <= stamp_us + window_us)
        cases.append(HoldoutCase(_until(known, stamp_us), thinned(hidden[near], TARGETS)))
    return cases


def _stretch_case(rows: Array, length: int, budget: _Budget) -> HoldoutCase:
    """Hide the last `length` readings. A filter can predict a stretch only from those before it."""
    return HoldoutCase(budget.select(rows[:-length]), thinned(rows[-length:], TARGETS))


def against_truth(rows: Array, truth: Sequence[Array]) -> HoldoutProtocol:
    """`truth` holds rows of this variable for each time at which the whole field is known."""
    protocol = HoldoutProtocol(
        f"Up to {TRUTH_FRAMES} frames, as each was estimated at the time. The baselines are "
        "tuned on frames in between."
    )
    first_us, last_us = rows[[0, -1], TIME_US]
    usable = [frame for frame in truth if len(frame) and first_us <= frame[0, TIME_US] <= last_us]
    stride = 1 + (len(usable) - 1) // TRUTH_FRAMES
    for index, frame in enumerate(usable):
        stamp_us = frame[0, TIME_US]
        case = HoldoutCase(_until(rows, stamp_us), thinned(frame, TRUTH_TARGETS))
        if index % stride == 0:
            protocol.cases.append(case)
            protocol.queries.append(ScheduledQuery(stamp_us, partial(_predict, case, noisy=False)))
        elif index % stride == stride // 2:
            protocol.tuning.append(case)
    if not protocol.tuning:
        protocol.description = (
            "Every frame, as it was estimated at the time. The baselines are tuned on "
            "these same frames."
        )
    return protocol


def _until(rows: Array, stamp_us: float) -> Array:
    return rows[: np.searchsorted(rows[:, TIME_US], stamp_us, "right")]


def _predict_in_turn(cases: list[HoldoutCase], estimator: Estimator) -> None:
    """Predict cases whose known readings each extend those of the case before."""
    added = 0
    for case in cases:
        estimator.add(case.known[added:])
        added = len(case.known)
        _predict(case, estimator)


def _predict(case: HoldoutCase, estimator: Estimator, noisy: bool = True) -> None:
    """Query a case's targets, each at its own time, but no earlier than the newest reading."""
    targets = case.targets
    channel = int(targets[0, CHANNEL])
    dims = estimator.output_grid.dims or 2
    times_s = np.maximum(targets[:, TIME_US] / 1e6, estimator.time or -np.inf)
    answer = estimator.query(targets[:, X : X + dims], times_s)
    mean, std = np.reshape(answer, (2, len(targets), -1))[..., channel]
    if noisy:  # a reading differs from the field by its sensor's noise
        model = estimator.model
        default = model.manifest.noise * model.normalisation.scale[channel] if model else 0
        std = np.hypot(std, np.where(targets[:, SIGMA] > 0, targets[:, SIGMA], default))
    case.predictions[OURS] = mean, std
