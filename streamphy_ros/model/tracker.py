"""StreamPhy with a Kalman filter in its loop: predict, assimilate, encode, remember.

Steps lie on a lattice anchored at the earliest stamp; step k ends at anchor + k steps. Inside a
step the state is the linear blend of its two ends, and readings there observe that blend.
"""

import functools
from dataclasses import dataclass, replace
from types import ModuleType

import numpy as np

from ..arrays import Array
from ..readings import ANONYMOUS, CHANNEL, NO_ROWS, PLACE, SIGMA, SOURCE, TIME, VALUE, X, pool
from ..runtime import Runtime
from ..screening import CONTEXT, Sensors, spikes
from . import hippo, kalman
from .folder import Model
from .kalman import Tensor

NETWORK_GAP = 4  # empty steps that the networks cross before the filter goes on alone
GAP_MEMORY = 0.995  # per step; draws a long silence back to the prior, whatever the dynamics


def log_variances(xp: ModuleType, covariance: Tensor) -> Tensor:
    return xp.log(covariance.diagonal() + 1e-6) / 4


def updated_surprise(surprise: Tensor, squared: Array) -> Tensor:
    """Running mean of squared innovations (..., N) in error bars. A few readings move it little."""
    count = squared.shape[-1]
    return surprise + (np.minimum(squared, 100).sum(-1) - count * surprise) / (4 * count + 120)


@dataclass(frozen=True)
class Belief:
    """What is decoded: the coefficients, their covariance, and the networks' view if they ran."""

    mean: Array
    covariance: Array
    hidden: Array | None = None


@dataclass(frozen=True)
class TrackerState:
    anchor: float
    step: int
    belief: Belief
    memory: Array  # HiPPO's X
    drift: Array  # the networks' correction to the next prediction
    sensors: tuple[Sensors, ...]
    tail: Array  # the last readings
    idle: int = 0  # steps since a reading
    spikes: int = 0
    surprise: float = 0.0
    error: float = np.nan  # recent mean squared innovation of the first variable, in its units


@dataclass(frozen=True)
class Transition:
    """One step, with both of its ends as known after its readings."""

    state: TrackerState
    start: Belief
    cross: Array  # covariance of the end with the start

    def belief(self, fraction: float) -> Belief:
        start, end, a = self.start, self.state.belief, fraction
        if a >= 1:
            return end
        covariance = (1 - a) ** 2 * start.covariance + a**2 * end.covariance
        hidden = end.hidden
        if hidden is not None and start.hidden is not None:
            hidden = (1 - a) * start.hidden + a * hidden
        mean = (1 - a) * start.mean + a * end.mean
        return Belief(mean, covariance + a * (1 - a) * (self.cross + self.cross.T), hidden)


class Tracker:
    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.runtime, manifest = model, runtime, model.manifest
        self.step_us = round(manifest.step_s * 1e6)
        self.dims = len(model.grid.axes)
        self.slot = np.where(model.wet.ravel(), np.cumsum(model.wet) - 1, -1)
        self.nodes = np.argwhere(model.wet).astype("i4")
        self.basis32 = model.filter.basis.astype("f4")
        offset, scale, floor = model.units
        self.floor = ((floor - offset) / scale).astype("f4")

    def start(self) -> TrackerState:
        belief = Belief(*self.model.filter.start([], np.array(0.0)))
        shape = self.model.manifest.memory
        memory = np.zeros((1, shape.order, shape.width), "f4")
        sensors = (Sensors.none(),) * len(self.model.manifest.variables)
        return TrackerState(np.nan, -1, belief, memory, 0 * belief.mean, sensors, NO_ROWS)

    def locate(self, anchor: float, time: float) -> tuple[int, float]:
        """The step that holds a time, and the fraction of it in (0, 1] that has passed."""
        step, remaining = divmod(int(anchor) - int(time), self.step_us)
        return -step, 1 - remaining / self.step_us

    def cut(self, state: TrackerState, rows: Array) -> tuple[int, float] | None:
        anchor = rows[0, TIME] if np.isnan(state.anchor) else state.anchor
        end = anchor + self.locate(anchor, rows[0, TIME])[0] * self.step_us
        return (
            (int(np.searchsorted(rows[:, TIME], end, "right")), end)
            if rows[-1, TIME] > end
            else None
        )

    def stencil(self, points: Array) -> tuple[Array, Array]:
        """Wet cells and weights (N, 2^D) around points. Weights are zero on land and outside."""
        cells, weights = self.model.grid.corners(points)
        cells = self.slot[cells]
        weights = (weights + 1e-12) * (cells >= 0) * self.model.grid.contains(points)[:, None]
        return cells.clip(0), weights / np.maximum(weights.sum(1, keepdims=True), 1e-30)

    def assimilate(self, state: TrackerState, rows: Array) -> tuple[Transition, Array]:
        """Go to the end of the step that holds these rows. Also return those that were used."""
        if np.isnan(state.anchor):
            prior = self.model.filter.start(self.model.manifest.cycles_s, rows[0, TIME] / 1e6)
            state = replace(state, anchor=rows[0, TIME], belief=Belief(*prior))
        state = self.coast(state, self.locate(state.anchor, rows[0, TIME])[0] - 1)
        lone = np.zeros(len(rows), bool)
        for index, variable in enumerate(self.model.manifest.variables):
            own, before = rows[:, CHANNEL] == index, state.tail[state.tail[:, CHANNEL] == index]
            # Nothing inside the training range, or near it, is a spike.
            spread = max(variable.scale, (variable.high - variable.low) / 8)
            lone[own] = spikes(rows[own], before, (variable.high + variable.low) / 2, spread)
        state = replace(state, spikes=state.spikes + int(lone.sum()), tail=rows[-CONTEXT:].copy())
        rows = rows[~lone] if lone.any() else rows
        return self.transition(state, rows), rows

    def coast(self, state: TrackerState, step: int) -> TrackerState:
        """Cross empty steps up to `step`: a few with the networks, and the rest in one leap."""
        while state.step < step and state.idle < NETWORK_GAP:
            state = self.transition(state, NO_ROWS).state
        if state.step >= step:
            return state
        count, belief, shape = step - state.step, state.belief, self.model.manifest.memory
        leap = kalman.leap(*self._silence, count)
        carry = hippo.discretise(shape.order, "exponential", min(count, 1000))[0]
        return replace(
            state,
            step=step,
            belief=Belief(*kalman.predict(belief.mean, belief.covariance, *leap)),
            memory=(carry @ state.memory).astype("f4"),
            drift=0 * state.drift,
            idle=state.idle + count,
        )

    @functools.cached_property
    def _silence(self) -> tuple[Array, Array]:
        fitted, keep = self.model.filter, GAP_MEMORY**2
        process = keep * fitted.process + (1 - keep) * np.eye(len(fitted.process))
        return GAP_MEMORY * fitted.dynamics, process

    def transition(self, state: TrackerState, rows: Array) -> Transition:
        fitted, start = self.model.filter, state.belief
        silent = not len(rows) and state.idle >= NETWORK_GAP
        networks = self.model.manifest.networks and not silent
        dynamics, process = fitted.dynamics, fitted.network_process if networks else fitted.process
        if silent:
            dynamics, process = self._silence
        cross = dynamics @ start.covariance
        mean, covariance = start.mean, start.covariance
        if state.step >= 0:
            mean = dynamics @ mean + state.drift * np.sqrt(fitted.process.diagonal())
            covariance = cross @ dynamics.T + process
        change, encoded = 0 * mean, np.zeros((1, state.memory.shape[2]), "f4")
        state = replace(state, step=state.step + 1, idle=0 if len(rows) else state.idle + 1)
        rows = self._corrected(state, rows)
        if len(rows):
            seen = self._observe(state, rows)
            a, rank = seen.fraction[:, None], len(mean)
            inside = bool(a.min() < 1)
            basis, prior, joint = seen.basis, mean, covariance
            if inside:
                basis, prior = np.hstack([a * basis, (1 - a) * basis]), np.append(mean, start.mean)
                joint = np.block([[covariance, cross], [cross.T, start.covariance]])
            innovations = seen.values - seen.climate - basis @ prior
            state = self._monitor(
                state, seen, innovations, kalman.variance(basis, joint) + seen.noise
            )
            change, covariance = kalman.assimilate(np, joint, basis, innovations, seen.noise)
            if inside:
                start = Belief(start.mean + change[rank:], covariance[rank:, rank:], start.hidden)
                cross, change = covariance[:rank, rank:], change[:rank]
                covariance = covariance[:rank, :rank].copy()
            if networks:
                encoded = self._encode(seen, innovations)
        mean, hidden, memory, drift = mean + change, None, state.memory, 0 * mean
        if networks:
            summary = np.concatenate([mean, change, log_variances(np, covariance)])
            memory, hidden, pull, nudge, drift = self.runtime.run(
                "update",
                memory=memory,
                encoded=encoded,
                summary=summary[None].clip(-1e3, 1e3).astype("f4"),
            )
            mean, drift = kalman.refine(mean, covariance, pull[0], nudge[0]), drift[0]
        belief = Belief(mean, covariance, hidden)
        return Transition(replace(state, belief=belief, memory=memory, drift=drift), start, cross)

    def _observe(self, state: TrackerState, rows: Array) -> "Observations":
        """Pool a step's readings by cell: what the basis leaves out there does not average away."""
        manifest, fitted = self.model.manifest, self.model.filter
        offset, scale, _ = self.model.units
        channel = rows[:, CHANNEL].astype(int)
        values = (rows[:, VALUE] - offset[channel]) / scale[channel]
        sigma = np.where(rows[:, SIGMA] > 0, rows[:, SIGMA] / scale[channel], manifest.noise)
        fraction = 1 + (rows[:, TIME] - state.anchor - state.step * self.step_us) / self.step_us
        cells, weights = self.stencil(rows[:, X : X + self.dims])
        nearest = cells[np.arange(len(rows)), weights.argmax(1)]
        keys, first, group = np.unique(nearest * len(scale) + channel, True, True)
        precision, means = pool(
            group,
            np.column_stack([values, 1 - fraction, rows[:, PLACE]]),
            np.maximum(sigma, 1e-3) ** -2,
        )
        if len(keys) < len(rows):
            cells, weights = self.stencil(means[:, 2 : 2 + self.dims])
        else:
            cells, weights = cells[first], weights[first]
        entries = cells * len(scale) + channel[first, None]
        gain = fitted.network_noise_gain if manifest.networks else 1
        basis = self.basis32.reshape(-1, fitted.basis.shape[-1])
        return Observations(
            rows[first],
            nearest[first],
            means[:, 0],
            1 - means[:, 1],
            (fitted.mean.take(entries) * weights).sum(1),
            np.einsum("nk,nkr->nr", weights.astype("f4"), basis.take(entries, 0)).astype(float),
            1 / precision + gain * (fitted.residual.take(entries) * weights).sum(1),
        )

    def _encode(self, seen: "Observations", innovations: Array) -> Array:
        signals = np.zeros((len(innovations), len(self.model.manifest.variables), 3), "f4")
        own = np.column_stack([seen.values, innovations, np.ones(len(innovations))])
        signals[np.arange(len(own)), seen.rows[:, CHANNEL].astype(int)] = own.clip(-100, 100)
        nodes = self.nodes[seen.cells]
        return self.runtime.run("encode", nodes=nodes, signals=signals.reshape(len(own), -1))[0]

    def _corrected(self, state: TrackerState, rows: Array) -> Array:
        """Take each source's steady bias out of its readings."""
        if not any(len(sensors.ids) for sensors in state.sensors):
            return rows
        rows = rows.copy()
        for index, sensors in enumerate(state.sensors):
            own = (rows[:, CHANNEL] == index) & np.isin(rows[:, SOURCE], sensors.ids)
            rows[own, VALUE] -= sensors.bias[np.searchsorted(sensors.ids, rows[own, SOURCE])]
            faulty = own & np.isin(rows[:, SOURCE], sensors.distrusted)
            rows[faulty, SIGMA] = 30 * self.model.manifest.variables[index].scale
        return rows

    def _monitor(
        self, state: TrackerState, seen: "Observations", innovations: Array, expected: Array
    ) -> TrackerState:
        """Judge the model and each sensor by how well these readings were predicted."""
        scale = self.model.units[1]
        channel = seen.rows[:, CHANNEL]
        if state.belief.hidden is not None:  # inside a plume, the networks expect larger errors
            expected = (
                expected
                * self.roughness(state.belief, seen.cells)[
                    np.arange(len(channel)), channel.astype(int)
                ]
            )
        surprise = float(updated_surprise(state.surprise, innovations**2 / expected))
        trusted = seen.noise < 10
        if (first := trusted & (channel == 0)).any():
            error = float(np.mean(innovations[first] ** 2) * scale[0] ** 2)
            error = error if np.isnan(state.error) else (4 * state.error + error) / 5
            state = replace(state, error=error)
        sensors = list(state.sensors)
        if np.any(seen.rows[:, SOURCE] != ANONYMOUS):
            # A distrusted sensor is still judged as if it were sound, so that it can recover.
            std = np.sqrt(
                expected - np.where(trusted, 0, seen.noise - self.model.manifest.noise**2)
            )
            for index, variable in enumerate(self.model.manifest.variables):
                own = channel == index
                residual, bar = (part[own] * variable.scale for part in (innovations, std))
                sensors[index] = sensors[index].updated(
                    seen.rows[own], residual, bar, variable.nonnegative
                )
        return replace(state, surprise=surprise, sensors=tuple(sensors))

    def roughness(self, belief: Belief, cells: Array) -> Array:
        """By how much (M, C) the networks raise the filter's variance; at least 1."""
        return np.maximum(self._corrections(belief, cells, *self._linear(belief, cells))[1], 1)

    def _linear(self, belief: Belief, cells: Array | slice) -> tuple[Array, Array]:
        fitted = self.model.filter
        mean, basis = fitted.mean[cells].astype("f4"), self.basis32[cells]
        basis = basis.reshape(-1, basis.shape[-1])
        mean += (basis @ belief.mean.astype("f4")).reshape(mean.shape)
        variance = np.einsum("ij,ij->i", basis @ belief.covariance.astype("f4"), basis).clip(0)
        return mean, np.sqrt(variance.reshape(mean.shape) + fitted.residual[cells], dtype="f4")

    def _corrections(
        self, belief: Belief, cells: Array | slice, mean: Array, std: Array
    ) -> list[Array]:
        assert belief.hidden is not None
        estimate = np.hstack([mean, std])
        return self.runtime.run(
            "decode", hidden=belief.hidden, nodes=self.nodes[cells], estimate=estimate
        )

    def decode(self, belief: Belief, cells: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Normalised mean and error bar (M, C) at wet cells."""
        manifest, (mean, std) = self.model.manifest, self._linear(belief, cells)
        if belief.hidden is None:
            return np.maximum(mean, self.floor), std * manifest.filter_std_scale
        correction, factor = self._corrections(belief, cells, mean, std)
        return np.maximum(mean + correction, self.floor), std * np.sqrt(
            factor
        ) * manifest.network_std_scale


@dataclass(frozen=True)
class Observations:
    """One step's readings, normalised, with one for each cell and variable."""

    rows: Array  # a reading that stands for each
    cells: Array
    values: Array
    fraction: Array  # of the step
    climate: Array  # the model's mean there
    basis: Array
    noise: Array  # variance
