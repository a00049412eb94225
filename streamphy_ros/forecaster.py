"""TempO without torch: roll full frames, or an ensemble of estimates, forward."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import numpy.typing as npt

from . import runtime
from .arrays import Array
from .errors import StreamphyError
from .model import flow
from .model.folder import Model
from .readings import numbers

GRAPHS = ["tempo_encode", "tempo_flow", "tempo_decode"]
MAX_VALUES = 2**28  # in one forecast
NOISY_MEMBERS = 6
FILTER_HISTORY = 8  # frames that the filter reads when it stands in


def check_steps(steps: int, cells: int) -> None:
    most = min(10_000, MAX_VALUES // cells)
    if not isinstance(steps, int | np.integer) or not 1 <= steps <= most:
        raise StreamphyError(
            f"steps must be a whole number from 1 to {most} on this grid, not {steps}"
        )


class Forecaster:
    def __init__(self, model: Model, backend: str = "onnxruntime") -> None:
        self.model, self.tempo = model, model.manifest.tempo
        self.runtime = runtime.load(backend, model, GRAPHS if self.tempo else [])
        variables = model.manifest.variables
        ranges = [((v.low - v.offset) / v.scale, (v.high - v.offset) / v.scale) for v in variables]
        low, high = np.array(ranges, "f4").T
        self.climate = np.nan_to_num(model.spread(model.filter.mean.astype("f4")))
        self._limits = 2 * low - high, 2 * high - low

    @classmethod
    def load(cls, model: str | Path, backend: str = "onnxruntime") -> "Forecaster":
        """Open a shipped model by name, or a folder."""
        return cls(Model.load(model), backend)

    @property
    def method(self) -> str:
        """ "tempo", or "filter" if TempO was not trained or lost to the filter on validation data."""
        return "tempo" if self.tempo and self.tempo.used else "filter"

    def rollout(self, history: npt.ArrayLike, steps: int = 40) -> Array:
        """Continue frames (T, [z,] y, x[, C]) on the model's grid and time step by `steps` more."""
        frames, model = numbers(history, "history"), self.model
        count = len(model.manifest.variables)
        shape = (*model.grid.shape, count) if count > 1 else model.grid.shape
        if frames.shape[1:] != shape or not len(frames):
            expected = ", ".join(map(str, shape))
            raise StreamphyError(f"history must have shape (T, {expected}), not {frames.shape}")
        check_steps(steps, frames[0].size)
        frames = frames.reshape(len(frames), *model.grid.shape, count)
        if not np.isfinite(frames[-2:, model.wet]).all():
            raise StreamphyError(
                "the last two frames have missing values; fill them with an Estimator"
            )
        if self.method == "filter":
            return self._filtered(frames[-FILTER_HISTORY:], steps).reshape(steps, *shape)
        pair = frames[[max(len(frames) - 2, 0), -1]]
        ahead = np.concatenate(list(itertools.islice(self.members(pair[None]), steps)))
        return self._physical(ahead, ahead)[0].reshape(steps, *shape)

    def _filtered(self, frames: Array, steps: int) -> Array:
        from .estimator import Estimator  # which imports this module

        estimator, model = Estimator(model=self.model), self.model
        for index, frame in enumerate(frames):
            time = index * model.manifest.step_s
            estimator.update(time, model.grid.points[model.wet.ravel()], frame[model.wet])
        return estimator.forecast(steps).mean

    def forecast(self, ensemble: Array, steps: int) -> tuple[Array, Array]:
        """Mean and calibrated error bar (steps, *grid, C) from `Estimator.ensemble().frames`."""
        assert self.tempo is not None
        means, variances, last = [], [], len(self.tempo.spread) - 1
        for lead, (guesses, spreads) in zip(range(steps), self.parts(ensemble), strict=False):
            blend, spread = self.tempo.blend[min(lead, last)], self.tempo.spread[min(lead, last)]
            means.append(self.climate + np.tensordot(np.array(blend, "f4"), guesses, 1))
            variances.append(np.tensordot(np.array(spread, "f4"), spreads, 1))
        return self._physical(np.stack(means), np.sqrt(variances))

    def parts(self, ensemble: Array) -> Iterator[tuple[Array, Array]]:
        """Yield what calibration weighs at each lead: three guesses and four variances.

        The guesses, as departures from the climate, are the first member, the mean of all members,
        and the linear dynamics; far ahead, a blend of them beats any one. The variances are the
        spread that grows from the other members, the spread that noise in the flow adds, and the
        mean of each over the map, which covers errors in unexpected places.
        """
        model, (offset, scale, _) = self.model, self.model.units
        start = (ensemble[0, 1][model.wet] - offset) / scale - model.filter.mean
        coefficients = self._projection @ start.ravel()
        for frames in self.members(ensemble, NOISY_MEMBERS):
            coefficients = model.filter.dynamics @ coefficients
            guesses = np.stack([frames[0], frames.mean(0), self.climate]) - self.climate
            guesses[2, model.wet] = model.filter.basis @ coefficients
            squares = (frames[1:] - frames[0]) ** 2
            local = np.stack([squares[:-NOISY_MEMBERS].mean(0), squares[-NOISY_MEMBERS:].mean(0)])
            level = local[:, model.wet].mean(1).reshape(2, *[1] * model.wet.ndim, -1)
            yield guesses, np.concatenate([local, np.broadcast_to(level, local.shape)]) + 1e-12

    @functools.cached_property
    def _projection(self) -> Array:
        """From a frame's departure from the climate to the filter's likeliest coefficients."""
        fitted = self.model.filter
        basis = fitted.basis.reshape(fitted.mean.size, -1)
        weighted = basis.T / (fitted.residual.ravel() + 0.01)
        return np.linalg.solve(weighted @ basis + np.eye(len(weighted)), weighted)

    def members(self, ensemble: Array, noisy: int = 0) -> Iterator[Array]:
        """Yield normalised frames, step after step. `noisy` more copies of the first get noise."""
        tempo, run, (offset, scale, _) = self.tempo, self.runtime.run, self.model.units
        assert tempo is not None
        frames = np.nan_to_num((ensemble - offset) / scale).astype("f4")
        wet = frames[:, 1][:, self.model.wet]
        doubt = np.sqrt(np.sum((wet - wet[0]) ** 2) / max(wet[1:].size, 1))
        which = np.append(np.arange(len(frames)), np.zeros(noisy, int))
        earlier, reference = (run("tempo_encode", frames=frames[which, k])[0] for k in (0, 1))
        rng = np.random.default_rng(0)

        def noise() -> Array:
            return rng.standard_normal(np.shape(reference)).astype("f4")

        gusts = noise()
        gusts[: len(frames)] = 0
        leap = np.abs(reference).max() + (1 if tempo.path == "last-frame" else 100)

        def network(state: Array, last: Array, before: Array, t: float, lead: int) -> list[Array]:
            conditions = np.tile(np.array([t, lead, doubt], "f4"), (len(state), 1))
            outputs = run(
                "tempo_flow", state=state, reference=last, earlier=before, conditions=conditions
            )
            return [outputs[0], np.nan_to_num(outputs[1])]

        def solve(velocity: flow.Velocity, start: Array) -> Array:
            # Far from its training data the network can run away. Such a member stands still for
            # a step, which keeps a rollout of any length finite.
            end = flow.integrate(velocity, start, tempo.solver, tempo.calls)
            sound = np.abs(end - start).max((1, 2), keepdims=True) < leap
            return np.where(sound, end, start)

        for latents, _ in flow.rollout(
            network, earlier, reference, tempo.path, solve, noise, gusts
        ):
            yield run("tempo_decode", latents=latents)[0].clip(*self._limits)

    def _physical(self, mean: Array, std: Array) -> tuple[Array, Array]:
        land = np.where(self.model.wet, 0, np.nan)[..., None]
        return self.model.physical(mean + land, std + land)
