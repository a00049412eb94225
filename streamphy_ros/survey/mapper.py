"""The no-model estimator: bins and learned scales for each variable, folded step by step."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import ThreadpoolController

from ..arrays import Array
from ..grid import Grid
from ..mapper import Condition
from ..readings import CHANNEL, NO_ROWS, SOURCE, TIME, VALUE
from ..screening import CONTEXT, Sensors, spikes
from . import bins as binning
from .fitting import fit, prior
from .kernel import Kernel, moments
from .process import LEAST_WIDENING, Process

CAPACITY = 700  # bins for each variable
MIN_STEP, MAX_STEP = 8, 1024  # readings; steps lengthen as the mission goes on
EXPERIENCED = 2000  # readings, after which the scales are learned again less often
REFIT_STEPS = 16
CHECKED = 160  # readings of a step that are checked against their prediction
UNKNOWN_STD = 1e6  # before the first reading

# NumPy and SciPy each bring a pool of BLAS threads. Used in turn, as here, one spins while the
# other works, which takes over twice as long as a single thread.
one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")


@dataclass(frozen=True)
class Channel:
    """All that is kept of one variable."""

    bins: Array
    kernel: Kernel | None
    sensors: Sensors
    tail: Array  # the last readings
    nonnegative: bool
    count: int = 0
    fitted_count: int = 0
    unfitted_steps: int = 0
    spikes: int = 0
    widening: float = (
        LEAST_WIDENING  # what recent predictions' error bars should have been multiplied by
    )
    error: float = np.nan  # their mean squared error


@dataclass(frozen=True)
class SurveyState:
    anchor: float
    channels: tuple[Channel, ...]


class Survey:
    def __init__(self, nonnegative: Sequence[bool]) -> None:
        self.floor = np.where(nonnegative, 0, -np.inf)

    def start(self) -> SurveyState:
        empty = (binning.NO_BINS, None, Sensors.none(), NO_ROWS)
        return SurveyState(np.nan, tuple(Channel(*empty, bool(floor == 0)) for floor in self.floor))

    def cut(self, state: SurveyState, rows: Array) -> tuple[int, float] | None:
        # Steps end between stamps. Each waits for half a step more, which absorbs most disorder.
        total = max(channel.count for channel in state.channels)
        size = min(max(total // 8, MIN_STEP), MAX_STEP) * len(state.channels)
        if len(rows) < size:
            return None
        count = int(np.searchsorted(rows[:, TIME], rows[size - 1, TIME], "right"))
        return (count, rows[count + size // 2, TIME]) if count + size // 2 < len(rows) else None

    def advance(self, state: SurveyState, rows: Array, ahead: Array) -> SurveyState:
        return self._fold(state, rows, ahead, _close)

    def posterior(self, state: SurveyState, rows: Array, now: float) -> "SurveyPosterior":
        return SurveyPosterior(self._fold(state, rows, NO_ROWS, _hold), self.floor)

    @one_thread
    def _fold(
        self, state: SurveyState, rows: Array, ahead: Array, how: Callable[..., Channel]
    ) -> SurveyState:
        if not len(rows):
            return state
        anchor = rows[0, TIME] if np.isnan(state.anchor) else state.anchor
        channels = []
        for index, channel in enumerate(state.channels):
            own, after = (part[part[:, CHANNEL] == index] for part in (rows, ahead[:CONTEXT]))
            if len(own):
                channel, own = _screen(channel, own, after)
            channels.append(how(channel, own, anchor) if len(own) else channel)
        return SurveyState(anchor, tuple(channels))


def _screen(channel: Channel, rows: Array, ahead: Array) -> tuple[Channel, Array]:
    """Drop spikes, judged against the bulk of the new readings and all of the old."""
    low, centre, high = np.quantile(rows[:, VALUE], [0.15, 0.5, 0.85])
    spread = (high - low) / 2
    if channel.count:
        centre, known = moments(channel.bins)
        spread = max(spread, known)
    lone = spikes(
        rows, np.concatenate([channel.tail, ahead]), centre, spread or max(abs(centre), 1)
    )
    rows = rows[~lone]
    return replace(channel, spikes=channel.spikes + int(lone.sum()), tail=rows[-CONTEXT:]), rows


def _absorb(channel: Channel, rows: Array, anchor: float) -> Channel:
    trusted = rows[~np.isin(rows[:, SOURCE], channel.sensors.distrusted)]
    bins = np.concatenate([channel.bins, binning.from_rows(trusted, anchor)])
    if len(bins) > CAPACITY:
        bins = binning.compress(bins, CAPACITY, (channel.kernel or prior(bins)).scales)
    return replace(channel, bins=bins, count=channel.count + len(rows))


def _hold(channel: Channel, rows: Array, anchor: float) -> Channel:
    """Take in the open step. The scales stay, unless it outweighs all that they were fitted on."""
    channel = _absorb(channel, rows, anchor)
    if channel.kernel is None or channel.count > 2.5 * channel.fitted_count:
        return replace(channel, kernel=fit(channel.bins, channel.kernel))
    return channel


def _close(channel: Channel, rows: Array, anchor: float) -> Channel:
    """Check the last state's predictions of a closed step, take it in, and learn the scales."""
    if channel.kernel is not None:
        sample = rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:CHECKED])]
        mean, std = Process(channel.bins, channel.kernel).predict(binning.from_rows(sample, anchor))
        residual = sample[:, VALUE] - mean
        sensors = channel.sensors.updated(sample, residual, std, channel.nonnegative)
        good = ~np.isin(sample[:, SOURCE], sensors.distrusted)
        if good.any():
            error = float(np.mean(residual[good] ** 2))
            # Move towards the factor that would have put 95% inside two error bars.
            wanted = np.clip(np.quantile(np.abs(residual / std)[good], 0.95) / 2, 0.5, 4)
            rate = 0.4 if wanted > channel.widening else 0.2  # quick to doubt, slow to trust
            widening = max(
                float(channel.widening * (wanted / channel.widening) ** rate), LEAST_WIDENING
            )
            error = error if np.isnan(channel.error) else (4 * channel.error + error) / 5
            channel = replace(channel, widening=widening, error=error)
        faulty = np.isin(channel.bins[:, SOURCE], sensors.distrusted)
        bins = channel.bins if faulty.all() else channel.bins[~faulty]
        channel = replace(channel, sensors=sensors, bins=bins)
    channel = _absorb(channel, rows, anchor)
    growth = 1.25 if channel.count < EXPERIENCED else 2
    if channel.count < growth * channel.fitted_count and channel.unfitted_steps < REFIT_STEPS:
        return replace(channel, unfitted_steps=channel.unfitted_steps + 1)
    kernel = fit(channel.bins, channel.kernel)
    return replace(channel, kernel=kernel, fitted_count=channel.count, unfitted_steps=0)


class SurveyPosterior:
    def __init__(self, state: SurveyState, floor: Array) -> None:
        self.state, self.floor = state, floor
        distrusted = {int(i) for channel in state.channels for i in channel.sensors.distrusted}
        self.condition = Condition(sum(c.spikes for c in state.channels), tuple(sorted(distrusted)))

    @functools.cached_property
    def processes(self) -> list[Process | None]:
        return [
            Process(c.bins, c.kernel, c.widening) if c.kernel else None for c in self.state.channels
        ]

    @property
    def step_s(self) -> float:
        """A round twentieth of the time scale or of the mission, whichever is shorter."""
        spans = [
            min(c.kernel.scales[3], np.ptp(c.bins[:, TIME]))
            for c in self.state.channels
            if c.kernel
        ]
        return float(f"{min(spans, default=0) / 20:.1g}") or 1.0

    def _seconds(self, time: float) -> float:
        return (time - self.state.anchor) / 1e6

    @one_thread
    def _stack(
        self, shape: tuple[int, ...], decode: Callable[[Process], tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        unknown = np.zeros(shape), np.full(shape, UNKNOWN_STD)
        means, stds = zip(*(decode(p) if p else unknown for p in self.processes), strict=True)
        return np.maximum(np.stack(means, -1), self.floor), np.stack(stds, -1)

    def at(self, points: Array, time: float) -> tuple[Array, Array]:
        return self._stack((len(points),), lambda p: p.at(_places(points), self._seconds(time)))

    def on(self, grid: Grid, time: float) -> tuple[Array, Array]:
        return self._stack(grid.shape, lambda p: p.on(grid, self._seconds(time)))

    @one_thread
    def background(self, time: float) -> Array:
        levels = [p.background(self._seconds(time)) if p else 0.0 for p in self.processes]
        return np.maximum(levels, self.floor)

    @one_thread
    def covariance(self, points: Array, time: float) -> Array:
        process = self.processes[0]
        if process is None:
            return np.eye(len(points))
        return process.covariance(_places(points), self._seconds(time))


def _places(points: Array) -> Array:
    return np.pad(points, [(0, 0), (0, 3 - points.shape[1])])
