"""Invented fields over the unit cube, during a survey that lasts from time 0 to 1."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamphy_ros.core.arrays import Array
from streamphy_ros.core.times import DAY_S

from .chance import Chance

Field = Callable[[Array, Array], Array]  # of positions (N, 3) and times (N,)
NEVER = 1e9
WAVES = 48
SHORT_S = 1e4


@dataclass(frozen=True)
class World:
    """A field, and the wind (2,) that a vehicle would measure in it."""

    parts: list[Field]
    shared: list[Field]  # changes in time that all places share
    transform: Callable[[Array], Array]
    wind: Array
    carried: bool  # whether the background moves with it
    duration_s: float

    def __call__(self, positions: Array, times: Array, shared_times: Array | None = None) -> Array:
        values = [part(positions, times) for part in self.parts]
        when = times if shared_times is None else shared_times
        return self.transform(np.sum(values + [part(positions, when) for part in self.shared], 0))


def invent_world(rng: Chance, sites: Array, layered: bool) -> World:
    """Sources lie near `sites` more often than by luck, since surveys are flown where they are."""
    still = rng.maybe(0.42)
    carried = not still and rng.maybe(0.15)
    wind = rng.rotation()[0] * rng.scale(0.3, 20 if carried else 300)
    parts = _background(rng, still, wind * rng.uniform(0.85, 1.05) if carried else np.zeros(2))
    if rng.maybe(0.08):  # and nothing else
        return World(parts[: rng.integers(1, 3)], [], lambda total: total, wind, carried, SHORT_S)
    shared = [_drift(rng)] if rng.maybe(0.2) else []
    cycles = rng.scale(1, 40)
    if not still and rng.maybe(0.6):
        shared.append(_common_change(rng, cycles))
    duration_s = DAY_S * cycles if rng.maybe(0.1 if still else 0.4) else SHORT_S
    if layered and rng.maybe(0.7):
        parts.append(_layers(rng, still))
    if rng.maybe(0.25):
        parts.append(_front(rng, still))
    if rng.maybe(0.6):
        strength = rng.scale(1, 3000)
        plumes = rng.maybe(0.55)
        for _ in range(rng.choice([1, 1, 1, 2, 3, 6, 10])):
            centre = rng.choice(sites) + rng.normal(0, rng.choice([0, 0.02, 0.2]), 3)
            shape = _plume(rng, centre, wind, still) if plumes else _hotspot(rng, centre)
            parts.append(_source(rng, shape, strength * rng.scale(0.2, 1), still))
    sign = 1 if rng.maybe(0.8) else -1
    skew = rng.scale(0.2, 1) if rng.maybe(0.2) else 0

    def transform(total: Array) -> Array:
        return sign * (total + np.exp(skew * total.clip(-5, 5)) * 2 * skew)

    return World(parts, shared, transform, wind, carried, duration_s)


def _waves(
    rng: Chance, length: float, period: float, height: float = NEVER, tail: float | None = None
) -> Field:
    """A field of unit variance. A low `tail` makes it rough, and a high one smooth."""
    tail = tail or rng.choice([1.2, 2, 3, 6, 100, 100])
    stretch = rng.scale(1, 5) ** 0.5 if rng.maybe(0.3) else 1
    heavy = np.sqrt(tail / rng.chisquare(tail, (WAVES, 1))).clip(max=100)
    numbers = rng.standard_normal((WAVES, 4)) / (length * stretch, length / stretch, height, period)
    numbers *= heavy
    numbers[:, :2] = numbers[:, :2] @ rng.rotation()
    phases = rng.uniform(0, 2 * np.pi, WAVES)

    def field(positions: Array, times: Array) -> Array:
        angles = np.column_stack([positions, times]) @ numbers.T + phases
        return np.cos(angles.astype("f4")).sum(1, dtype=float) * np.sqrt(2 / WAVES)

    return field


def _scaled(size: float, field: Field, velocity: Array | tuple[float, float] = (0, 0)) -> Field:
    shift = np.append(velocity, 0)
    return lambda positions, times: size * field(positions - times[:, None] * shift, times)


def _background(rng: Chance, still: bool, carried: Array) -> list[Field]:
    length = rng.scale(0.08, 1)
    size = 1.0
    period = rng.scale(0.05, 30)
    parts = []
    for _ in range(rng.choice([1, 2, 3, 3, 4])):
        field = _waves(
            rng, length, NEVER if still or rng.maybe(0.25) else period, rng.scale(0.1, 10)
        )
        parts.append(_scaled(size, field, carried))
        ratio = rng.scale(2.5, 8)
        length /= ratio
        size /= ratio ** rng.uniform(-0.15, 1.2)
        period /= ratio ** rng.uniform(0, 1.5)
    return parts


def _common_change(rng: Chance, cycles: float) -> Field:
    """Weather, or a daily cycle, which each place feels in its own measure."""
    weather = _waves(rng, rng.scale(2, 100), rng.scale(0.01, 1))
    response = _waves(rng, rng.scale(0.02, 0.5), NEVER)
    size = rng.scale(0.1, 10)
    cycle = rng.choice([0, 0, 1, 3])
    contrast = rng.scale(0.02, 0.4)
    frequency = 2 * np.pi * cycles

    def field(positions: Array, times: Array) -> Array:
        local = response(positions, times)
        change = weather(positions, times) + cycle * np.sin(frequency * times + contrast * local)
        return size * change * (1 + contrast * local)

    return field


def _drift(rng: Chance) -> Field:
    """A slow change that is the same everywhere, as when a sensor warms up."""
    wander = _waves(rng, NEVER, rng.scale(0.05, 1))
    size = rng.scale(0.3, 30)
    trend = rng.normal(0, 4)
    settling = rng.scale(0.1, 5)

    def field(positions: Array, times: Array) -> Array:
        warming = np.expm1(-times / settling) / np.expm1(-1 / settling)
        return size * (trend * warming + 0.5 * wander(positions, times))

    return field


def _layers(rng: Chance, still: bool) -> Field:
    """A profile with a sharp step, such as a thermocline, which heaves. One side may be patchy."""
    profile = _waves(rng, NEVER, NEVER, rng.scale(0.1, 1))
    heave = _waves(rng, rng.scale(0.03, 1), NEVER if still else rng.scale(0.005, 3))
    size = rng.scale(0.5, 30)
    swell = rng.scale(0.003, 0.1)
    height = rng.choice([rng.uniform(0.3, 1), rng.uniform(0.9, 1.05)])
    patches = _waves(rng, rng.scale(0.02, 0.5), NEVER if still else rng.scale(0.003, 1))
    patchiness = rng.choice([0, rng.scale(0.1, 1)])
    thickness = rng.scale(0.01, 0.3)

    def field(positions: Array, times: Array) -> Array:
        lifted = positions + np.outer(heave(positions, times), (0, 0, swell))
        step = 1 + np.tanh((lifted[:, 2] - height) / thickness)
        step *= np.exp(patchiness * patches(positions, times))
        return size * (step + 0.4 * profile(lifted, times))

    return field


def _front(rng: Chance, still: bool) -> Field:
    side = _waves(
        rng, rng.scale(0.2, 2), NEVER if still else rng.scale(0.2, 100), rng.scale(0.3, 10)
    )
    size = rng.scale(0.5, 20)
    sharpness = rng.scale(3, 100)
    offset = rng.normal(0, 0.6)
    return lambda positions, times: size * np.tanh(sharpness * (side(positions, times) + offset))


def _hotspot(rng: Chance, centre: Array) -> Field:
    """A round or drawn-out patch, with a Gaussian's edge or the long skirts of radiation."""
    width = rng.scale(0.0007, 0.1)
    axes = rng.rotation() / (width, width * rng.choice([1, rng.scale(1, 1000)]))
    depth = rng.scale(0.1, 3)
    skirts = rng.maybe(0.35)

    def field(positions: Array, times: Array) -> Array:
        offset = positions - centre
        squared = ((offset[:, :2] @ axes) ** 2).sum(1) + (offset[:, 2] / depth) ** 2
        return 1 / (1 + squared) if skirts else np.exp(-np.minimum(squared, 100) / 2)

    return field


def _plume(rng: Chance, centre: Array, wind: Array, still: bool) -> Field:
    """A Gaussian plume that widens downwind, and meanders."""
    heading = np.arctan2(wind[1], wind[0])
    meander = _waves(rng, 1, rng.scale(0.002, 0.5))
    swing = rng.scale(0.01, 0.05) if still else rng.scale(0.02, 0.7)
    width = rng.scale(0.003, 0.03)
    opening = rng.scale(0.02, 0.3)
    rise = rng.scale(1, 6)
    upwind = rng.choice([0, 0, rng.uniform(0, 0.6)])

    def field(positions: Array, times: Array) -> Array:
        offset = positions - centre + upwind * np.array([np.cos(heading), np.sin(heading), 0])
        angle = heading + swing * meander(positions, times)
        along = offset[:, 0] * np.cos(angle) + offset[:, 1] * np.sin(angle)
        across = offset[:, 1] * np.cos(angle) - offset[:, 0] * np.sin(angle)
        spread = width + opening * along.clip(0)
        squared = across**2 + along.clip(max=0) ** 2 + (offset[:, 2] / rise) ** 2
        return np.sqrt(width / spread) * np.exp(-np.minimum(squared / spread**2, 100) / 2)

    return field


def _source(rng: Chance, shape: Field, strength: float, still: bool) -> Field:
    """A steady source, or one that comes in puffs, or that starts during the survey."""
    gust = _waves(rng, rng.scale(0.01, 0.5), rng.scale(0.0001, 0.1), rng.scale(0.05, 1), tail=3)
    intermittency = 0 if still or rng.maybe(0.4) else rng.uniform(0.2, 1.6)
    calm_below = rng.uniform(-1, 1.2) if intermittency and rng.maybe(0.4) else -np.inf
    start = rng.uniform(0.2, 0.9) if not still and rng.maybe(0.15) else -np.inf

    def field(positions: Array, times: Array) -> Array:
        gusts = gust(positions, times)
        puffs = np.where((gusts > calm_below) & (times > start), np.exp(intermittency * gusts), 0)
        return strength * shape(positions, times) * puffs

    return field
