"""How a mission is scored: ahead of its readings, with parts left out, and against a truth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Array
from ..estimator import Estimator
from ..grid import Grid
from ..readings import CHANNEL, PLACE, SIGMA, SOURCE, TIME, VALUE, X
from .trials import OURS, Trial, add_baselines, summarise, thinned

CUTS, TARGETS, FOLDS, FOLD_READINGS = 16, 100, 4, 700
TRUTH_FRAMES, TRUTH_TARGETS, FORECAST_STARTS = 24, 4096, 8
MIN_READINGS = 12
Stop = tuple[float, Callable[[Estimator], None]]  # do this once all readings up to a stamp are in


@dataclass
class Protocol:
    method: str
    trials: list[Trial] = field(default_factory=list)
    tuning: list[Trial] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)

    def scores(self, start_us: float) -> dict[str, Any]:
        if not self.trials:
            return {}
        add_baselines(self.trials, self.tuning or self.trials)
        return summarise(self.trials, start_us, self.method)


def _until(rows: Array, stamp: float) -> Array:
    return rows[: np.searchsorted(rows[:, TIME], stamp, "right")]


def _predict(trial: Trial, estimator: Estimator, noisy: bool = True) -> None:
    """Query a trial's targets, in a few groups by time, and no earlier than the newest reading."""
    targets, guess = trial.targets, np.empty((2, len(trial.targets)))
    distinct = len(np.unique(targets[:, TIME]))
    for part in np.array_split(np.arange(len(targets)), min(distinct, 4)):
        when = max(float(np.median(targets[part, TIME])) / 1e6, estimator.time or -np.inf)
        answer = estimator.query(targets[part, X : X + (estimator.area.dims or 2)], when)
        guess[:, part] = np.reshape(answer, (2, len(part), -1))[..., int(targets[0, CHANNEL])]
    if noisy:  # a reading strays from the field by its sensor's noise
        model, channel = estimator.model, int(targets[0, CHANNEL])
        usual = model.manifest.noise * model.units[1][channel] if model else 0
        guess[1] = np.hypot(guess[1], np.where(targets[:, SIGMA] > 0, targets[:, SIGMA], usual))
    trial.guesses[OURS] = guess[0], guess[1]


def _lag_us(rows: Array) -> float:
    """How long a source's last value takes to go stale: to lose a third of the variance."""
    sources, counts = np.unique(rows[:, SOURCE], return_counts=True)
    own, lag = rows[rows[:, SOURCE] == sources[counts.argmax()]], 0.0
    longest, sample = np.ptp(rows[:, TIME]) / 40, thinned(own, 2000)
    gaps = np.diff(np.unique(own[:, TIME]))
    while len(gaps) and lag < longest:
        earlier = np.maximum(np.searchsorted(own[:, TIME], sample[:, TIME] - lag) - 1, 0)
        if np.mean((sample[:, VALUE] - own[earlier, VALUE]) ** 2) > own[:, VALUE].var() / 3:
            break
        lag = min(max(2 * lag, np.median(gaps)), longest)
    return lag


def ahead(rows: Array) -> Protocol:
    lag, stamps = _lag_us(rows), rows[:, TIME]
    protocol = Protocol(
        f"At up to {CUTS} moments, each method predicts readings that start more than "
        f"{lag / 1e6:.3g} s later. "
        "The baselines are tuned at moments in between."
    )
    cuts = np.unique(stamps[np.linspace(0.1 * len(rows), len(rows) - 1, 2 * CUTS + 1).astype(int)])
    for index, cut in enumerate(cuts if len(rows) >= MIN_READINGS else []):
        if (first := np.searchsorted(stamps, cut + lag, "right")) < len(rows):
            last = np.searchsorted(stamps, stamps[first] + max(lag, np.ptp(stamps) / 60), "right")
            trial = Trial(_until(rows, cut), thinned(rows[first:last], TARGETS))
            if index % 2:
                protocol.tuning.append(trial)
            else:
                protocol.trials.append(trial)
                protocol.stops.append((cut, partial(_predict, trial)))
    return protocol


def left_out(rows: Array, fresh: Callable[[], Estimator], has_model: bool) -> Protocol:
    """Hide whole vehicles or sites if there are several, or else stretches of the one track."""
    group, framed = (
        np.unique(rows[:, SOURCE], return_inverse=True)[1],
        len(np.unique(rows[:, TIME])) < len(rows) / 8,
    )
    if framed and not group.any():  # unnamed stations, slabs or profiles: each x is a site
        group = np.unique(rows[:, X], return_inverse=True)[1]
    several, most = bool(group.any()), FOLD_READINGS * (10 if has_model else 2 if framed else 1)
    whole = not (has_model or framed)
    protocol = Protocol(
        f"{'A share of the vehicles or sites' if several else 'A twentieth of the track'} is hidden in "
        f"turn, and predicted from at most {most:,} other readings. The baselines are tuned "
        "on other such trials."
    )
    for fold in range(FOLDS if len(rows) >= 4 * MIN_READINGS else 0):
        end = np.searchsorted(
            rows[:, TIME], rows[len(rows) * (fold + 2) // (FOLDS + 1) - 1, TIME], "right"
        )
        if several:
            known, targets = _hide(
                rows[:end], group[:end] % FOLDS == fold % (group.max() + 1), most, whole
            )
            trials = _moments(known, targets, 0 if framed else np.ptp(rows[:end, TIME]) / 100)
        else:  # an estimate is of its own time, so a stretch is predicted from those before it
            length = len(rows) // 20
            stops = (end, end - 2 * length)
            pairs = (_hide(rows[:k], np.arange(k) >= k - length, most, whole) for k in stops)
            trials = [Trial(known, thinned(targets, TARGETS)) for known, targets in pairs]
        _try(trials[::2], fresh())
        protocol.trials += trials[::2]
        protocol.tuning += trials[1::2]
    return protocol


def _hide(rows: Array, hidden: Array, most: int, whole: bool) -> tuple[Array, Array]:
    """The readings that stay known, thinned over the `whole` past or else the latest; and the rest."""
    return thinned(rows[~hidden], most) if whole else rows[~hidden][-most:], rows[hidden]


def _moments(known: Array, targets: Array, lasting_us: float) -> list[Trial]:
    """Trials at moments in the later part of the known readings."""
    if len(known) < 2:
        return []
    stamps, trials = targets[:, TIME], []
    for stamp in np.unique(thinned(targets[stamps >= known[len(known) // 3, TIME]], 12)[:, TIME]):
        near = (stamps >= stamp) & (stamps <= stamp + lasting_us)
        trials.append(Trial(_until(known, stamp), thinned(targets[near], TARGETS)))
    return trials


def _try(trials: list[Trial], estimator: Estimator) -> None:
    """Run trials whose known readings each extend the one's before."""
    done = 0
    for trial in trials:
        estimator.add(trial.known[done:])
        done = len(trial.known)
        _predict(trial, estimator)


def against_truth(rows: Array, truth: Sequence[Array]) -> Protocol:
    """`truth` holds rows of this variable for each time at which the whole field is known."""
    protocol = Protocol(
        f"Up to {TRUTH_FRAMES} frames, as each was estimated at the time. The baselines are "
        "tuned on frames in between."
    )
    usable = [
        frame for frame in truth if len(frame) and rows[0, TIME] <= frame[0, TIME] <= rows[-1, TIME]
    ]
    stride = 1 + (len(usable) - 1) // TRUTH_FRAMES if usable else 1
    for index, frame in enumerate(usable):
        trial = Trial(_until(rows, frame[0, TIME]), thinned(frame, TRUTH_TARGETS))
        if index % stride == 0:
            protocol.trials.append(trial)
            protocol.stops.append((frame[0, TIME], partial(_predict, trial, noisy=False)))
        elif index % stride == stride // 2:
            protocol.tuning.append(trial)
    if not protocol.tuning:
        protocol.method = (
            "Every frame, as it was estimated at the time. The baselines are tuned on "
            "these same frames."
        )
    return protocol


class Leads:
    """Forecasts against the truth, by lead time, beside persistence of the estimate."""

    def __init__(self, rows: Array, truth: Sequence[Array], horizon: int) -> None:
        self.truth, self.horizon, self.method = (
            [frame for frame in truth if len(frame)],
            horizon,
            "",
        )
        self.stamps = np.array([frame[0, TIME] for frame in self.truth])
        starts = self.stamps[
            (self.stamps > rows[len(rows) // 5, TIME]) & (self.stamps <= rows[-1, TIME])
        ][:-1]
        self.stops: list[Stop] = [
            (s, self._forecast) for s in starts[:: 1 + len(starts) // FORECAST_STARTS]
        ]
        self.errors: dict[int, list[list[float]]] = {}
        self.step: float | None = None

    def _forecast(self, estimator: Estimator) -> None:
        spacing = float(np.median(np.diff(self.stamps))) / 1e6
        ahead, now = (
            estimator.forecast(self.horizon, None if estimator.model else spacing),
            estimator.field(),
        )
        grid, self.method = Grid(ahead.axes), ahead.method
        self.step = estimator.model.manifest.step_s if estimator.model else spacing
        for lead, time in enumerate(ahead.times):
            nearest = np.abs(self.stamps - time * 1e6).argmin()
            if abs(self.stamps[nearest] / 1e6 - time) <= self.step / 2:
                frame = thinned(self.truth[nearest], TRUTH_TARGETS)
                frame = frame[grid.contains(frame[:, PLACE][:, : len(grid.axes)])]
                cells, weights = grid.corners(frame[:, PLACE][:, : len(grid.axes)])
                channel = int(self.truth[nearest][0, CHANNEL])
                mean, stay, std = (
                    (part.reshape(len(grid.points), -1)[cells, channel] * weights).sum(1)
                    for part in (ahead.mean[lead], now.mean, ahead.std[lead])
                )
                if np.isfinite(mean).any():
                    squares = [np.nanmean((guess - frame[:, VALUE]) ** 2) for guess in (mean, stay)]
                    self.errors.setdefault(lead + 1, []).append([*squares, np.nanmean(std**2)])

    def scores(self) -> dict[str, Any]:
        if not self.errors or self.step is None:
            return {}
        leads = sorted(self.errors)
        ours, stay, spread = np.sqrt([np.mean(self.errors[lead], 0) for lead in leads]).T.tolist()
        return {
            "method": self.method,
            "lead_s": [lead * self.step for lead in leads],
            "rmse": {OURS: ours, "persistence": stay},
            "spread": spread,
        }
