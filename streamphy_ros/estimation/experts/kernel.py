"""The covariance of the survey-wide Gaussian process, and its fit by marginal likelihood."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist

from ...core.arrays import Array

# A point's columns. CARRIED is x and y in the moving air, and HOUR a place on the day's circle.
AXES = (slice(0, 2), slice(2, 3), slice(3, 4), slice(4, 6), slice(6, 8))
HORIZONTAL, VERTICAL, TIME, CARRIED, HOUR = range(len(AXES))
SPACE_TIME = (HORIZONTAL, VERTICAL, TIME)


class Component(NamedTuple):
    """A stationary term: squared-exponential if `smooth`, or else Matérn 3/2."""

    variance: float
    lengths: tuple[float, float, float]
    axes: tuple[int, int, int] = SPACE_TIME
    smooth: bool = False


# The components before any reading is seen.
BROAD = Component(0.5, (0.25, 0.5, 3), smooth=True)
LASTING = Component(0.2, (0.03, 0.1, 10))
COMMON = Component(0.1, (30, 30, 0.3))
PASSING = Component(0.1, (0.3, 0.3, 0.02))
BLOWN = Component(0.2, (0.15, 0.5, 1), (CARRIED, VERTICAL, TIME), smooth=True)
DAILY = Component(0.2, (3, 1, 3), (HORIZONTAL, HOUR, TIME))
PRIOR_NOISE = 0.1
PRIOR_WIDTH = 2.5  # of each parameter's logarithm
LIMITS = (-9, 6)
JITTER = 1e-5  # of the variance: the least noise
STEPS = 14
MAX_STEP = 1.0
DAMPING = 0.3
CONVERGED = 0.1  # nats gained in a step


class Kernel(NamedTuple):
    """The sum of some components, a unit constant for the unknown mean, and noise."""

    components: tuple[Component, ...]
    noise: float

    @property
    def variance(self) -> float:
        return 1 + sum(component.variance for component in self.components)

    def __call__(self, first: Array, second: Array, dtype: str) -> Array:
        """The covariance (A, B) of the field at two sets of points."""
        squares = self.squares(first, second, dtype)
        total = np.ones((len(first), len(second)), dtype)
        for component in self.components:
            x, y, z = _scaled(squares, component)
            total += _covariance(x + y + z, component)[0]
        return total

    def squares(self, first: Array, second: Array, dtype: str) -> dict[int, Array]:
        """Squared distances (A, B) along each axis in use."""
        used = {axis for component in self.components for axis in component.axes}
        return {
            axis: cdist(first[:, AXES[axis]], second[:, AXES[axis]], "sqeuclidean").astype(dtype)
            for axis in used
        }

    def slopes(self, squares: dict[int, Array]) -> Array:
        """Each component's covariance (N, N), and its derivatives by the three log lengths."""
        slopes = []
        for component in self.components:
            x, y, z = _scaled(squares, component)
            covariance, decay = _covariance(x + y + z, component)
            slopes += [covariance, x * decay, y * decay, z * decay]
        return np.array(slopes)

    def with_logs(self, logs: Array) -> "Kernel":
        """The same kinds of component, with each one's variance and lengths, and then the noise."""
        table = np.exp(logs[:-1]).reshape(-1, 4)
        components = tuple(
            component._replace(variance=row[0], lengths=tuple(row[1:]))
            for component, row in zip(self.components, table.tolist(), strict=True)
        )
        return Kernel(components, float(np.exp(logs[-1]) + JITTER * (1 + table[:, 0].sum())))


def _scaled(squares: dict[int, Array], component: Component) -> list[Array]:
    pairs = zip(component.axes, component.lengths, strict=True)
    return [squares[axis] * length**-2 for axis, length in pairs]


def _covariance(squared: Array, component: Component) -> tuple[Array, Array]:
    """Also its slope by a log length, over the squared distance along that length's axis."""
    exponent = squared * 0.5 if component.smooth else np.sqrt(squared)
    np.minimum(exponent, 30, out=exponent)  # further on, denormal numbers would slow it all
    decay = np.exp(math.log(component.variance) - exponent)
    return decay if component.smooth else (1 + exponent) * decay, decay


def fit(components: tuple[Component, ...], points: Array, values: Array) -> Kernel:
    """The most probable kernel, by Levenberg-Marquardt steps on the average information."""
    best = Kernel(components, PRIOR_NOISE)
    squares = best.squares(points, points, "f4")
    prior = np.log(np.append([(c.variance, *c.lengths) for c in components], PRIOR_NOISE))
    logs = prior
    least = np.inf
    damping = DAMPING
    for _ in range(STEPS):
        kernel = best.with_logs(logs)
        slopes = kernel.slopes(squares)
        covariance = 1 + slopes[::4].sum(0, dtype=float) + kernel.noise * np.eye(len(values))
        factor, failed = lapack.dpotrf(covariance, lower=True)
        weights = lapack.dpotrs(factor, values, lower=True)[0]
        departure = (logs - prior) / PRIOR_WIDTH
        loss = (values @ weights + departure @ departure) / 2
        loss += np.inf if failed else np.log(factor.diagonal()).sum()
        if loss < least:
            if least - loss < CONVERGED:
                return kernel
            best, start, least = kernel, logs, loss
            gradient, information = _derivatives(slopes, kernel.noise, factor, weights)
            gradient -= departure / PRIOR_WIDTH
            damping = max(damping / 3, DAMPING)
        else:
            damping *= 10
        step = np.linalg.solve(information + damping * np.eye(len(logs)), gradient)
        logs = (start + step.clip(-MAX_STEP, MAX_STEP)).clip(*LIMITS)
    return best


def _derivatives(slopes: Array, noise: float, factor: Array, weights: Array) -> tuple[Array, Array]:
    """The log likelihood's gradient, and its average information matrix."""
    inverse = lapack.dpotri(factor, lower=True)[0]
    inverse += np.tril(inverse, -1).T
    moved = np.vstack([slopes @ weights.astype("f4"), noise * weights])
    traces = np.append(np.tensordot(slopes, inverse.astype("f4")), noise * inverse.trace())
    return (moved @ weights - traces) / 2, moved @ inverse @ moved.T / 2
