"""The estimator with a model: the tracker, and the no-model survey for when the model is wrong."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array
from ..grid import Grid
from ..mapper import Condition
from ..readings import NO_ROWS
from ..survey.mapper import Survey, SurveyPosterior, SurveyState
from .tracker import Belief, Tracker, TrackerState, Transition

# The survey starts and stops at these multiples of the most surprise seen on validation data.
LEAN_FROM, LEAN_UNTIL = 1.5, 0.7


@dataclass(frozen=True)
class ModelState:
    tracker: TrackerState
    survey: SurveyState | None = None


class ModelMapper:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker, self.model = tracker, tracker.model
        self.survey = Survey([v.nonnegative for v in self.model.manifest.variables])
        self._last: tuple[TrackerState, Array, tuple[Transition, Array]] | None = None

    def _assimilate(self, state: TrackerState, rows: Array) -> tuple[Transition, Array]:
        """A step that closes has often just been shown, with the very same readings."""
        if not (self._last and self._last[0] is state and np.array_equal(self._last[1], rows)):
            self._last = state, rows, self.tracker.assimilate(state, rows)
        return self._last[2]

    def start(self) -> ModelState:
        return ModelState(self.tracker.start())

    def cut(self, state: ModelState, rows: Array) -> tuple[int, float] | None:
        return self.tracker.cut(state.tracker, rows)

    def _survey(self, state: ModelState, after: TrackerState) -> SurveyState | None:
        manifest = self.model.manifest
        needed = after.surprise / manifest.usual_surprise > (
            LEAN_UNTIL if state.survey else LEAN_FROM
        )
        return (state.survey or self.survey.start()) if needed or manifest.weak else None

    def advance(self, state: ModelState, rows: Array, ahead: Array) -> ModelState:
        transition, used = self._assimilate(state.tracker, rows)
        survey = self._survey(state, transition.state)
        return ModelState(transition.state, survey and self.survey.advance(survey, used, NO_ROWS))

    def posterior(self, state: ModelState, rows: Array, now: float) -> "ModelPosterior":
        if not len(rows):  # before the first reading
            belief = state.tracker.belief
            prior = replace(state.tracker, anchor=now, step=0, idle=1_000)
            return ModelPosterior(
                self.tracker, Transition(prior, belief, belief.covariance), belief, None
            )
        transition, used = self._assimilate(state.tracker, rows)
        survey = self.survey.posterior(state.survey, used, now) if state.survey else None
        adjacent = transition.state.step == state.tracker.step + 1 and state.tracker.step >= 0
        earlier = state.tracker.belief if adjacent else transition.state.belief
        return ModelPosterior(self.tracker, transition, earlier, survey)


class ModelPosterior:
    def __init__(
        self, tracker: Tracker, current: Transition, earlier: Belief, survey: SurveyPosterior | None
    ) -> None:
        self.tracker, self.model, self.current, self.earlier = (
            tracker,
            tracker.model,
            current,
            earlier,
        )
        self.survey, self._ahead, self.step_s = survey, current, tracker.model.manifest.step_s
        state, usual = current.state, self.model.manifest.usual_surprise
        self.widening = (1 + 2 * max(state.surprise - usual, 0) / max(usual, 1)) ** 0.5
        weight = 0.0
        if survey:  # each counts by how well it has lately predicted the readings
            ratio = (survey.state.channels[0].error / (state.error + 1e-30)) ** 2
            weight = float(np.nan_to_num(1 / (1 + ratio)))  # none, until it has predicted any
        distrusted = {int(i) for sensors in state.sensors for i in sensors.distrusted}
        self.condition = Condition(
            state.spikes, tuple(sorted(distrusted)), state.surprise / usual, weight
        )
        self._frame = functools.lru_cache(1)(self._decode)

    @property
    def step_end(self) -> float:
        return self.current.state.anchor + self.current.state.step * self.tracker.step_us

    def _belief(self, time: float) -> Belief:
        step, fraction = self.tracker.locate(self.current.state.anchor, time)
        ahead = self._ahead if self._ahead.state.step <= step else self.current
        if step > ahead.state.step:
            ahead = self.tracker.transition(self.tracker.coast(ahead.state, step - 1), NO_ROWS)
            # Going on from here equals a leap only up to rounding, so only network steps are kept.
            self._ahead = ahead if ahead.state.belief.hidden is not None else self._ahead
        return ahead.belief(fraction)

    def _decode(self, time: float) -> tuple[Array, Array]:
        return self.tracker.decode(self._belief(time))

    def _finish(
        self, mean: Array, std: Array, fallback: Callable[[SurveyPosterior], tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        mean, std = self.model.physical(mean, std * self.widening)
        if self.survey is None:
            return mean, std
        weight, (other, other_std) = self.condition.no_model_weight, fallback(self.survey)
        variance = (1 - weight) * std**2 + weight * other_std**2
        return mean + weight * (other - mean), np.sqrt(variance)

    def at(self, points: Array, time: float) -> tuple[Array, Array]:
        cells, weights = self.tracker.stencil(points)
        if cells.size < len(self.tracker.nodes):
            needed, cells = np.unique(cells, return_inverse=True)
            parts = self.tracker.decode(self._belief(time), needed)
        else:
            parts = self._frame(time)
        weights = np.where(weights.any(1, keepdims=True), weights, np.nan)[:, None]
        mean, std = ((weights @ part[cells.reshape(len(points), -1)])[:, 0] for part in parts)
        return self._finish(mean, std, lambda survey: survey.at(points, time))

    def on(self, grid: Grid, time: float) -> tuple[Array, Array]:
        native = self.model.grid
        mean, std = map(self.model.spread, self._frame(time))

        def fallback(survey: SurveyPosterior) -> tuple[Array, Array]:
            other, other_std = survey.at(native.points[self.model.wet.ravel()], time)
            return self.model.spread(other), self.model.spread(other_std)

        mean, std = self._finish(mean, std, fallback)
        return native.resample(mean, grid), native.resample(std, grid)

    def background(self, time: float) -> Array:
        if self.survey is None:
            return np.zeros(len(self.model.manifest.variables))
        return self.condition.no_model_weight * self.survey.background(time)

    def covariance(self, points: Array, time: float) -> Array:
        cells, weights = self.tracker.stencil(points)
        nearest, belief = cells[np.arange(len(cells)), weights.argmax(1)], self._belief(time)
        basis, fitted = self.model.filter.basis[nearest, 0], self.model.filter
        covariance = basis @ belief.covariance @ basis.T + np.diag(fitted.residual[nearest, 0])
        # The filter knows the correlations. The networks know where the error really is.
        scale = self.tracker.decode(belief, nearest)[1][:, 0] / np.sqrt(covariance.diagonal())
        scale *= weights.any(1)
        return covariance * scale * scale[:, None] + self.model.manifest.noise**2 * np.eye(
            len(cells)
        )

    def ensemble(self, members: int) -> Array:
        """The last two frames (members, 2, *grid, C). The first member is the estimate itself."""
        belief = self.current.state.belief
        (before, _), (mean, std) = self.tracker.decode(self.earlier), self.tracker.decode(belief)
        root = np.linalg.cholesky(belief.covariance + 1e-9 * np.eye(len(belief.mean)))
        modes = self.tracker.basis32.reshape(mean.size, -1) @ root.astype("f4")
        draws = modes @ np.random.default_rng(0).standard_normal((len(root), members), "f4")
        draws /= np.linalg.norm(modes, axis=1, keepdims=True) + 1e-12
        draws[:, 0] = 0
        draws = draws.reshape(*mean.shape, -1) * std[..., None]
        draws *= self.widening * np.sqrt(np.mean(std**2) / (np.mean(draws[..., 1:] ** 2) + 1e-20))
        offset, scale, floor = self.model.units
        frames = np.maximum(offset + scale * np.stack([before, mean], 1), floor)[:, None]
        frames = frames + scale * np.moveaxis(draws, -1, 1)[:, :, None]
        return np.moveaxis(self.model.spread(frames.astype("f4")), (-3, -2), (0, 1))
