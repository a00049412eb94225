"""The no-model estimate of the field, at any place and any time."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from ...core.arrays import Array
from ...core.grid import Grid
from ...core.readings import POSITION, VALUE
from ...model import gate
from ...runtime import Runtime
from ..interface import Condition
from .explored import BLANK_FROM
from .panel import Consultation, Panel, consult
from .refinement import refined_map
from .state import ExpertState

UNKNOWN_STD = 1e6  # before the first reading
BACKGROUND_PLACES = 48
CLEAN_QUANTILE = 0.4  # of the map at places that were visited
ERROR_LENGTH = 0.1  # of the survey's size: the distance over which errors are alike
ERROR_NUGGET = 0.05


class ExpertPosterior:
    """A `Posterior` from each variable's experts. Times may be one, or one for each point."""

    def __init__(
        self,
        state: ExpertState,
        floor: Array,
        runtime: Runtime,
        panels: Sequence[Callable[[Array], Panel]],
    ) -> None:
        self.state = state
        self.floor = floor
        self.runtime = runtime
        self._panels = panels

    @functools.cached_property
    def consultations(self) -> list[Consultation | None]:
        """None for a variable with no reading yet."""
        return [
            consult(history.settled, history.recent, panel) if history.count else None
            for history, panel in zip(self.state.histories, self._panels, strict=True)
        ]

    @property
    def condition(self) -> Condition:
        panels = [experts.panel for experts in self.consultations if experts]
        distrusted = {source for panel in panels for source in panel.verdict.distrusted}
        lags = {
            source: (lag.delay_s, lag.response_s)
            for panel in panels
            for source, lag in panel.lags.items()
        }
        return Condition(self.state.spikes, tuple(sorted(distrusted)), lags=lags)

    @property
    def step_s(self) -> float:
        """A round fiftieth of the mission."""
        spans_s = [
            experts.newest * experts.survey.clock.duration_s
            for experts in self.consultations
            if experts
        ]
        return float(f"{max(spans_s, default=0) / 50:.1g}") or 1.0

    def at(self, points: Array, time_us: float | Array) -> tuple[Array, Array]:
        return self._each((len(points),), lambda experts: self._estimate(experts, points, time_us))

    def on(self, grid: Grid, time_us: float | None, levelled: bool = False) -> tuple[Array, Array]:
        """With no time, the whole survey's map: as measured, or less the common level."""

        def whole_map(experts: Consultation) -> tuple[Array, Array]:
            readings = experts.witnesses
            estimate = functools.partial(
                self._estimate, experts, time_us=time_us, levelled=levelled
            )
            return refined_map(estimate, grid, readings[:, POSITION], readings[:, VALUE])

        return self._each(grid.shape, whole_map)

    def explored(self, grid: Grid) -> Array:
        """Whether each node (*grid.shape, C) is near enough to the readings to be shown."""
        positions = _three_axes(grid.points)
        shown = [
            experts.explored.beyond(positions) < BLANK_FROM
            if experts
            else np.zeros(len(positions), bool)
            for experts in self.consultations
        ]
        return np.stack(shown, -1).reshape(*grid.shape, -1)

    def background(self, time_us: float | None, levelled: bool = False) -> Array:
        levels = np.zeros(len(self.floor))
        for channel, experts in enumerate(self.consultations):
            if experts:
                cells = experts.panel.cells
                visited = cells[
                    np.linspace(0, len(cells) - 1, BACKGROUND_PLACES).astype(int), POSITION
                ]
                mean, _ = self._estimate(experts, visited, time_us, levelled)
                levels[channel] = np.quantile(mean, CLEAN_QUANTILE)
        return np.maximum(levels, self.floor)

    def covariance(self, points: Array, time_us: float) -> Array:
        """The gate gives no correlations, so they fall off with distance alone."""
        experts = self.consultations[0]
        if experts is None:
            return np.eye(len(points))
        positions = _three_axes(points)
        std = self._estimate(experts, points, time_us)[1] / experts.explored.inflation(positions)
        size = np.maximum(
            experts.survey.size, np.ptp(positions[:, :2], axis=0).max() * np.array([1, 1, 0])
        )
        distance = cdist(positions / size, positions / size) / ERROR_LENGTH
        correlation = np.exp(-(distance**2) / 2) + ERROR_NUGGET * np.eye(len(points))
        return correlation * std * std[:, None]

    def _seconds(self, time_us: float | Array) -> Array:
        return (np.asarray(time_us) - self.state.anchor_us) / 1e6

    def _each(
        self, shape: tuple[int, ...], estimate: Callable[[Consultation], tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        unknown = (np.zeros(shape), np.full(shape, UNKNOWN_STD))
        parts = [estimate(experts) if experts else unknown for experts in self.consultations]
        means, stds = zip(*parts, strict=True)
        return np.maximum(np.stack(means, -1), self.floor), np.stack(stds, -1)

    def _estimate(
        self,
        experts: Consultation,
        points: Array,
        time_us: float | Array | None,
        levelled: bool = False,
    ) -> tuple[Array, Array]:
        positions = _three_axes(points)
        times_s = None if time_us is None else np.broadcast_to(self._seconds(time_us), len(points))
        mean, std = np.empty((2, len(points)))
        for start in range(0, len(points), gate.MAX_PLACES):
            part = slice(start, start + gate.MAX_PLACES)
            inputs = experts.inputs(
                positions[part], None if times_s is None else times_s[part], levelled
            )
            mean[part], std[part] = self.runtime.run(gate.GRAPH, **inputs._asdict())
        survey = experts.survey
        std = np.hypot(survey.unit * std, experts.least_std)
        return survey.centre + survey.unit * mean, std * experts.explored.inflation(positions)


def _three_axes(points: Array) -> Array:
    return np.pad(points, [(0, 0), (0, 3 - points.shape[1])])
