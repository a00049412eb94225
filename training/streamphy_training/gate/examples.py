"""Training examples: an invented survey, what is asked of it, and what its experts say."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter
from scipy.spatial import cKDTree

from streamphy_ros.core import readings
from streamphy_ros.core.arrays import Array
from streamphy_ros.core.readings import POSITION, VALUE
from streamphy_ros.estimation import cells as store
from streamphy_ros.estimation.cells import TIME_S
from streamphy_ros.estimation.experts.panel import GateInputs, consult
from streamphy_ros.estimation.experts.survey import Survey

from .chance import Chance
from .fields import World, invent_world
from .tracks import Fleet, invent_fleet

QUESTIONS = 96  # of each survey
UNIT = np.array([1, 1, 0.1])  # the cube in metres; the experts are blind to its size
REVISITED = 0.4  # share of a survey, from which it can show whether its field changes
CROSSED = 0.1  # likewise, whether all of it drifts


class Example(NamedTuple):
    """The gate's inputs for one survey, and the normalised truth."""

    inputs: GateInputs
    truth: Array  # (QUESTIONS,), which the error bar has to cover
    target: Array  # what the mean should be; see `Mission.lasting`
    error: Array  # (QUESTIONS,): a good expert's, in hindsight; it puts all surveys on one scale


class Questions(NamedTuple):
    """Places and times of one kind, in the unit cube, and the values there."""

    positions: Array
    times: Array
    truth: Array
    target: Array


@dataclass(frozen=True)
class Mission:
    """An invented survey's cells, and the field that they sampled."""

    rng: Chance
    world: World
    cells: Array
    noise: float

    def recorded(self, indices: Array, count: int) -> Questions:
        cells = self.cells[self.rng.choice(indices, count)]
        values = cells[:, VALUE]
        times = cells[:, TIME_S] / self.world.duration_s
        return Questions(cells[:, POSITION] / UNIT, times, values, values)

    def mapped(self, positions: Array, times: Array | float) -> Questions:
        times = np.broadcast_to(times, len(positions))
        field = self.world(positions, times)
        return Questions(
            positions, times, field + self.rng.normal(0, self.noise, len(field)), field
        )

    def lasting(self, known: Array, crossed: bool, positions: Array, time: float) -> Questions:
        """A feature lasts until revisits show change: time widens its bar, but keeps its value.

        A change that all places share cannot be told from a gradient, unless the track `crossed`.
        """
        then = self.nearest_times(known, positions)
        now = np.full(len(positions), time)
        shared = now if crossed else then
        seen = self.world(positions, then, shared)
        truth = self.world(positions, now, shared) if self.rng.maybe(0.5) else seen
        return Questions(positions, now, truth + self.rng.normal(0, self.noise, len(now)), seen)

    def nearest_times(self, known: Array, positions: Array) -> Array:
        """When a vehicle was nearest to each position."""
        _, nearest = cKDTree(self.cells[known, POSITION] / UNIT).query(positions)
        return self.cells[known[nearest], TIME_S] / self.world.duration_s

    def between(self, known: Array, count: int) -> Array:
        """Places in the area flown: between two readings, or a little way from one."""
        ends = [self.recorded(known, count).positions for _ in range(2)]
        share = np.where(self.rng.random((count, 1)) < 0.6, 0.5, 0.08) * self.rng.random((count, 1))
        positions = ends[0] + share * (ends[1] - ends[0])
        positions[:, :2] += self.rng.normal(0, self.rng.scale(0.005, 0.08), (count, 2))
        return positions

    def findings(self, known: Array, count: int) -> Questions:
        """Readings, and above all the unusual ones, since those are what a survey is flown for."""
        values = self.cells[known, VALUE]
        size = np.abs(values - np.median(values))
        size += np.median(size) + 1e-12
        return self.recorded(self.rng.choice(known, count, p=size / size.sum()), count)

    def around_findings(self, known: Array, count: int) -> Array:
        positions = self.findings(known, count).positions
        positions[:, :2] += self.rng.normal(0, self.rng.scale(0.005, 0.05), (count, 2))
        return positions


def invent_example(seed: tuple[int, int]) -> Example:
    rng = Chance(np.random.PCG64(seed))
    layered = rng.maybe(0.33)
    fleet = invent_fleet(rng, layered)
    world = invent_world(rng, fleet.positions.reshape(-1, 3), layered)
    cells, noise = _measure(rng, fleet, world)
    mission = Mission(rng, world, cells, noise)
    ask = (_live, _gaps, _whole_survey)[rng.choice(3, p=[0.58, 0.3, 0.12])]
    known, groups = ask(mission)
    positions, times, truth, target = map(np.concatenate, zip(*groups, strict=True))

    settled = int(len(known) * rng.uniform(0.94, 1)) + 1
    consultation = consult(cells[known[:settled]], cells[known[settled:]])
    times_s = None if ask is _whole_survey else times * world.duration_s
    inputs = consultation.inputs(positions * UNIT, times_s)
    truth, target = (
        np.array([truth, target]) - consultation.survey.centre
    ) / consultation.survey.unit
    squares = (inputs.estimates.reshape(QUESTIONS, -1) - truth[:, None]) ** 2
    parts = np.split(squares, np.cumsum([len(group.truth) for group in groups])[:-1])
    error = [np.full(len(part), np.sqrt(_good(part) * _good(squares))) for part in parts]
    return Example(
        inputs, truth.astype("f4"), target.astype("f4"), np.concatenate(error).astype("f4")
    )


def _good(squares: Array) -> float:
    return float(np.sqrt(np.quantile(squares.mean(0), 0.1))) + 1e-4


def _live(mission: Mission) -> tuple[Array, list[Questions]]:
    """The next readings, the map now and later, and the places that were visited."""
    rng = mission.rng
    times = mission.cells[:, TIME_S]
    end = len(times) if rng.maybe(0.15) else int(len(times) * rng.uniform(0.15, 0.97))
    cut = min(np.searchsorted(times, times[max(end - 1, 1)], "right"), len(times) - 1)
    known = np.arange(cut)
    now = times[cut - 1] / mission.world.duration_s
    coming = np.arange(cut, min(cut + 1 + int(len(times) * rng.uniform(0.02, 0.08)), len(times)))
    revisited = Survey.of(mission.cells[known]).revisited
    lasting = partial(mission.lasting, known, revisited > CROSSED)
    mapped = mission.mapped if revisited > REVISITED else lasting
    return known, [
        mission.recorded(coming, 42),
        mapped(mission.between(known, 18), now),
        mapped(mission.findings(known, 14).positions, now),
        mapped(mission.around_findings(known, 14), now),
        mapped(mission.between(known, 8), now * (1 + rng.scale(0.01, 30))),
    ]


def _gaps(mission: Mission) -> tuple[Array, list[Questions]]:
    """Stretches that were left out, and the map in the past."""
    rng = mission.rng
    index = np.arange(len(mission.cells))
    stretches = min(int(rng.scale(25, 150)), len(index))
    hidden = index * stretches // len(index) % 5 == rng.integers(5)
    known = index[~hidden]
    past = mission.recorded(known, 12).times
    return known, [
        mission.recorded(index[hidden], 76),
        mission.mapped(mission.between(known, 12), past),
        mission.mapped(*mission.findings(known, 8)[:2]),
    ]


def _whole_survey(mission: Mission) -> tuple[Array, list[Questions]]:
    """The field at each place, as it was whenever a vehicle was nearest."""
    known = np.arange(len(mission.cells))
    positions = np.vstack([mission.between(known, 44), mission.around_findings(known, 20)])
    return known, [
        mission.mapped(positions, mission.nearest_times(known, positions)),
        mission.mapped(*mission.findings(known, 32)[:2]),
    ]


def _measure(rng: Chance, fleet: Fleet, world: World) -> tuple[Array, float]:
    """The fleet's readings as sorted cells, through imperfect sensors; and the size of their noise."""
    count, length = fleet.times.shape
    values = world(fleet.positions.reshape(-1, 3), fleet.times.ravel()).reshape(count, length)
    spread = 1.5 * np.median(np.abs(values - np.median(values))) + 1e-9
    if rng.maybe(0.3):
        keep = np.exp(-1 / rng.scale(0.3, max(0.5, min(length / 40, 25))))
        values = values[:, :1] + lfilter([1 - keep], [1, -keep], values - values[:, :1])
    noise = spread * rng.scale(0.003, 1.5)
    memory = rng.choice([0.01, 0.01, 0.01, rng.scale(1, 30)])
    errors = np.array([rng.red_noise(length, memory) for _ in range(count)])
    if rng.maybe(0.2):  # counting noise, which grows with the signal
        errors *= np.sqrt(1 + np.abs(values - np.median(values)) / (spread * rng.scale(1, 10)))
    elif rng.maybe(0.3):
        errors *= np.exp(0.5 * rng.red_noise(length, rng.scale(0.1, 100)) - 0.25)
    values = values + noise * errors
    if rng.maybe(0.25):  # each sensor wanders, as with the vehicle's height or the sun on it
        size = spread * rng.scale(0.03, 0.7)
        memory = max(length * rng.scale(0.003, 0.2), 1)
        wander = np.array([rng.red_noise(length, memory) for _ in range(count)])
        values += size * gaussian_filter1d(wander, memory * rng.scale(0.01, 0.5))
        noise = np.hypot(noise, size)
    if count > 1 and rng.maybe(0.6):  # offsets between sensors, and their drift
        offsets, drifts = spread * rng.scale(0.01, 0.4) * rng.standard_normal((2, count, 1))
        values += offsets + 0.5 * drifts * fleet.times
        noise = np.hypot(noise, offsets.std())
    if rng.maybe(0.1):
        resolution = spread * rng.scale(0.02, 0.5)
        values = resolution * np.round(values / resolution)

    wind = None
    if rng.maybe(0.7 if world.carried else 0.1):
        wind = world.wind / world.duration_s * (1 + 0.2 * rng.standard_normal((values.size, 2)))
    sources = np.repeat(1 + np.arange(count), length) if rng.maybe(0.85) else readings.ANONYMOUS
    positions = fleet.positions.reshape(-1, 3) * UNIT
    rows = readings.pack(
        world.duration_s * fleet.times.ravel(),
        positions,
        values.reshape(-1, 1),
        None,
        sources,
        wind,
    )
    return store.from_rows(readings.ordered(rows[:, 0]), 0), float(noise)
