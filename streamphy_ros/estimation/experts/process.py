"""One Gaussian process over the whole survey, on a few hundred pooled cells.

The local experts see 16 cells each. This sees all, so it averages noise out, follows a drift, and
carries a profile to where nothing was read.
"""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas, cholesky, lapack

from ...core.arrays import Array
from ...core.readings import pool
from ...core.times import DAY_S
from ..cells import lattice_groups
from . import kernel as kernels
from .evidence import OVERSHOOT
from .survey import RAW, SAMPLE_TIME, WEIGHT, WITHIN, Survey

FITTED = 200  # samples from which the kernel is fitted
CELLS = 512
RECENT_CELLS = 64
SHORTEST = 1 / 30  # a component's length counts as no less in shaping the cells
INDEPENDENT = 0.9  # the share of a cell's scatter that its mean is taken to average out
MIN_DAYS = 1.5  # for a daily cycle to be looked for
BLOCK = 64  # places at a time, which then stay in the cache


@dataclass(frozen=True)
class Process:
    """A posterior. With L the Cholesky factor of its cells' covariance, `whitening` is L⁻¹."""

    kernel: kernels.Kernel
    survey: Survey
    cell_size: Array  # (4,)
    points: Array  # (cells, 8)
    whitening: Array
    innovations: Array  # L⁻¹ times the cells' values

    @classmethod
    def prior(cls, samples: Array, survey: Survey) -> "Process":
        """With the kernel and the cell size that suit these samples, but given none of them yet."""
        some = samples[np.random.default_rng(0).permutation(len(samples))[:FITTED]]
        components = [kernels.BROAD, kernels.LASTING, kernels.COMMON, kernels.PASSING]
        if survey.wind.any():
            components.append(kernels.BLOWN)
        if survey.clock.duration_s > MIN_DAYS * DAY_S:
            components.append(kernels.DAILY)
        kernel = kernels.fit(tuple(components), _points(some, survey), some[:, RAW])
        steepness = np.sqrt(
            sum(c.variance * np.maximum(c.lengths, SHORTEST) ** -2 for c in kernel.components)
        )
        shape = 1 / steepness[[0, 0, 1, 2]]
        first_guess = shape * np.ptp(samples[:, :4] / shape, axis=0).max() / CELLS + 1e-12
        size = _cells(samples, first_guess, CELLS)[0]
        return cls(kernel, survey, size, _points(some[:0], survey), np.zeros((0, 0)), np.zeros(0))

    def given(self, samples: Array) -> "Process":
        """After more samples: a block update of the factor."""
        if not len(samples):
            return self
        _, groups = _cells(samples, self.cell_size, RECENT_CELLS if len(self.points) else CELLS)
        weight, cells = pool(groups, samples, samples[:, WEIGHT])
        points = _points(cells, self.survey)
        scatter = (samples[:, RAW] - cells[groups, RAW]) ** 2 + samples[:, WITHIN]
        within = samples[:, WEIGHT] @ scatter / max(weight.sum() - len(cells), 1)
        averaged = INDEPENDENT * min(within, self.kernel.noise) * (1 - 1 / weight)

        cross = self.whitening @ self._covariance(points, self.points, "f8").T
        covariance = self._covariance(points, points, "f8") - cross.T @ cross
        factor = cholesky(covariance + np.diag(self.kernel.noise - averaged), lower=True)
        inverse = lapack.dtrtri(factor, lower=True)[0]
        whitening = np.block(
            [[self.whitening, np.zeros_like(cross)], [-inverse @ cross.T @ self.whitening, inverse]]
        )
        innovations = inverse @ (cells[:, RAW] - self.innovations @ cross)
        return replace(
            self,
            points=np.vstack([self.points, points]),
            whitening=whitening,
            innovations=np.append(self.innovations, innovations),
        )

    def at(self, where: Array) -> tuple[Array, Array]:
        """The field's mean and variance at normalised x, y, z and time (Q, 4)."""
        covariance = self._covariance(_points(where, self.survey), self.points, "f4")
        whitened = blas.strmm(1, self._upper, covariance.T, trans_a=True, overwrite_b=True)
        variance = self.kernel.variance - np.einsum("cq,cq->q", whitened, whitened)
        mean = self.innovations.astype("f4") @ whitened
        return mean, np.maximum(variance, kernels.JITTER * self.kernel.variance)

    def appended(self, estimates: Array, mean: Array) -> Array:
        """Experts' estimates (6, experts, Q), and as a seventh of each, this process's mean (Q,).

        That may run wild where it extrapolates, so only a daily cycle takes it far from the others.
        """
        daily = sum(c.variance for c in self.kernel.components if kernels.HOUR in c.axes)
        low = estimates.min((0, 1))
        high = estimates.max((0, 1))
        slack = math.sqrt(2 * daily) + OVERSHOOT * (high - low)
        held = mean.clip(low - slack, high + slack)
        return np.concatenate([estimates, np.broadcast_to(held, estimates[:1].shape)])

    @functools.cached_property
    def _upper(self) -> Array:
        return self.whitening.T.astype("f4", order="F")

    def _covariance(self, first: Array, second: Array, dtype: str) -> Array:
        blocks = np.array_split(first, 1 + len(first) // BLOCK)
        return np.vstack([self.kernel(block, second, dtype) for block in blocks])


def _points(where: Array, survey: Survey) -> Array:
    times = where[:, SAMPLE_TIME]
    hour = 2 * np.pi * survey.clock.seconds(times) / DAY_S
    carried = where[:, :2] - survey.blown(times)
    return np.column_stack([where[:, :4], carried, np.cos(hour), np.sin(hour)])


def _cells(samples: Array, size: Array, most: int) -> tuple[Array, Array]:
    """The cell size, from `size` up, that leaves at most so many cells; and each sample's cell."""
    where = samples[:, :4] - samples[:, :4].min(0)
    while (count := (groups := lattice_groups(where / size)).max() + 1) > most:
        size = size * max(np.sqrt(count / most), 1.05)
    return size, groups
