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
        ahead = np.concatenate([f for f, _ in itertools.islice(self.members(pair[None]), steps)])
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
        widening = float(np.interp(self.doubt(ensemble), *np.transpose(self.tempo.widening)))
        return self._physical(np.stack(means), widening**0.5 * np.sqrt(variances))

    def doubt(self, ensemble: Array) -> float:
        """The start's error bar, normalised: how far the other members lie from the first."""
        last = ensemble[:, 1][:, self.model.wet] / self.model.units[1]
        return float(np.sqrt(np.sum((last - last[0]) ** 2) / max(last[1:].size, 1)))

    def parts(self, ensemble: Array) -> Iterator[tuple[Array, Array]]:
        """Yield what calibration weighs at each lead: three guesses and five variances.

        The guesses, as departures from the climate, are the first member, the mean of all members,
        and the linear dynamics; far ahead, a blend of them beats any one. The variances are the
        spread that grows from the other members, the spread that noise in the flow adds, the mean
        of each over the map, which covers errors in unexpected places, and the network's own.
        """
        model, (offset, scale, _) = self.model, self.model.units
        start = (ensemble[0, 1][model.wet] - offset) / scale - model.filter.mean
        coefficients = self._projection @ start.ravel()
        # The network's error bar levels off for a field stronger than its training data.
        strength = np.maximum(np.mean(start**2, 0) / 2, 1)
        for frames, error_bar in self.members(ensemble, NOISY_MEMBERS):
            coefficients = model.filter.dynamics @ coefficients
            guesses = np.stack([frames[0], frames.mean(0), self.climate]) - self.climate
            guesses[2, model.wet] = model.filter.basis @ coefficients
            squares = (frames[1:] - frames[0]) ** 2
            local = np.stack([squares[:-NOISY_MEMBERS].mean(0), squares[-NOISY_MEMBERS:].mean(0)])
            level = local[:, model.wet].mean(1).reshape(2, *[1] * model.wet.ndim, -1)
            variances = [
                local,
                np.broadcast_to(level, local.shape),
                strength * error_bar[None] ** 2,
            ]
            yield guesses, np.concatenate(variances) + 1e-12

    @functools.cached_property
    def _projection(self) -> Array:
        """From a frame's departure from the climate to the filter's likeliest coefficients."""
        fitted = self.model.filter
        basis = fitted.basis.reshape(fitted.mean.size, -1)
        weighted = basis.T / (fitted.residual.ravel() + 0.01)
        return np.linalg.solve(weighted @ basis + np.eye(len(weighted)), weighted)

    def members(self, ensemble: Array, noisy: int = 0) -> Iterator[tuple[Array, Array]]:
        """Yield normalised frames step after step, and the network's error bar on the first member.

        `noisy` more copies of the first member get noise in the flow.
        """
        tempo, run, (offset, scale, _) = self.tempo, self.runtime.run, self.model.units
        assert tempo is not None
        frames = np.nan_to_num((ensemble - offset) / scale).astype("f4")
        doubt, which = self.doubt(ensemble), np.append(np.arange(len(frames)), np.zeros(noisy, int))
        earlier, reference = (run("tempo_encode", frames=frames[which, k])[0] for k in (0, 1))
        rng = np.random.default_rng(0)

        def noise() -> Array:
            return rng.standard_normal(np.shape(reference)).astype("f4")

        gusts = noise()
        gusts[: len(frames)] = 0
        bound = np.abs(reference).max() + self._largest_latent

        def network(state: Array, last: Array, before: Array, t: float, lead: int) -> list[Array]:
            conditions = np.tile(np.array([t, lead, doubt], "f4"), (len(state), 1))
            velocity, *sizes = run(
                "tempo_flow", state=state, reference=last, earlier=before, conditions=conditions
            )
            return [velocity, *map(np.nan_to_num, sizes)]

        def solve(velocity: flow.Velocity, start: Array) -> Array:
            # Far from its training data the network can run away. Such a member stands still for
            # a step, which keeps a rollout of any length finite.
            end = flow.integrate(velocity, start, tempo.solver, tempo.calls)
            sound = np.abs(end).max((1, 2), keepdims=True) < bound
            return np.where(sound, end, start)

        for latents, _, *error_bars in flow.rollout(
            network, earlier, reference, tempo.path, tempo.longest, solve, noise, gusts
        ):
            ahead = run("tempo_decode", latents=latents)[0].clip(*self._limits)
            yield ahead, error_bars[0][0] if error_bars else np.zeros_like(ahead[0])

    @functools.cached_property
    def _largest_latent(self) -> float:
        """That of a frame at the limits. The paper's paths also pass through noise."""
        extremes = np.stack([np.broadcast_to(limit, self.climate.shape) for limit in self._limits])
        return float(np.abs(self.runtime.run("tempo_encode", frames=extremes)[0]).max()) + 10

    def _physical(self, mean: Array, std: Array) -> tuple[Array, Array]:
        land = np.where(self.model.wet, 0, np.nan)[..., None]
        return self.model.physical(mean + land, std + land)
