"""Invented fleets: where and when readings are taken, in the unit cube and from time 0 to 1."""

from typing import NamedTuple

import numpy as np

from streamphy_ros.core.arrays import Array

from .chance import Chance


class Fleet(NamedTuple):
    """V vehicles or stations, with N readings each."""

    times: Array  # (V, N)
    positions: Array  # (V, N, 3)


def invent_fleet(rng: Chance, layered: bool) -> Fleet:
    total = int(rng.scale(12, 200) if rng.maybe(0.08) else rng.scale(200, 9000))
    kind = rng.choice(["vehicles", "network", "frames"], p=[0.78, 0.14, 0.08])
    if kind == "vehicles":
        count = rng.choice([1, 1, 1, 1, 1, 1, 2, 2, 3, 5, 10])
        length = max(total // count, 8)
        route = _ROUTES[rng.choice(len(_ROUTES), p=[0.36, 0.24, 0.08, 0.14, 0.1, 0.08])]
        positions = np.array(
            [_flown(rng, route(rng, _pace(rng, length)), layered) for _ in range(count)]
        )
        if count > 1 and rng.maybe(0.35):
            positions = _abreast(rng, positions)
    else:
        count = int(rng.scale(5, 200))
        length = max(total // count, 2)
        positions = rng.random((count, 1 if kind == "network" else length, 3))
        positions = np.broadcast_to(positions ** rng.choice([1, 1, 2]), (count, length, 3)).copy()
    positions[..., :2] = (positions[..., :2] - 0.5) * (1, min(rng.scale(0.2, 3), 1))
    positions[..., :2] = (
        positions[..., :2] @ (rng.rotation() if rng.maybe(0.7) else np.eye(2)) + 0.5
    )
    if kind == "vehicles" and rng.maybe(0.09):
        positions = _after_transit(rng, positions)
    if not layered:
        positions[..., 2] = 0.5
    return Fleet(_stamps(rng, count, length, kind == "vehicles"), positions)


def _zigzag(phase: Array) -> Array:
    return 1 - np.abs(phase % 2 - 1)


def _pace(rng: Chance, length: int) -> Array:
    """The share of the route that is done at each reading. Speed varies, and a vehicle may hover."""
    speed = np.exp(rng.choice([0, 0.15, 0.6]) * rng.red_noise(length, length / 30))
    for _ in range(rng.choice([0, 0, 0, 1, 4])):
        start = int(rng.integers(length)) if rng.maybe(0.5) else 0
        speed[start : start + int(length * rng.scale(0.01, 0.2))] = 0.002
    return np.cumsum(speed) / speed.sum()


def _lawnmower(rng: Chance, done: Array) -> Array:
    lines = max(2, int(len(done) ** 0.5 * rng.scale(0.08, 0.9)))
    laps = rng.choice([1, 1, 1, 1.5, 2, 3, 5])
    line = np.floor(done * lines * 0.9999)
    across = (line + rng.random()) / lines * laps
    route = np.column_stack(
        [_zigzag(done * lines), _zigzag(across) if rng.maybe(0.6) else across % 1]
    )
    if laps == 2 and rng.maybe(0.4):  # tie lines
        route[done > 0.5] = route[done > 0.5, ::-1]
    return route


def _wander(rng: Chance, done: Array) -> Array:
    heading = np.cumsum(rng.red_noise(len(done), 3)) * rng.scale(2, 20) / len(done) ** 0.5
    steps = np.diff(done, prepend=0)[:, None] * np.column_stack([np.cos(heading), np.sin(heading)])
    return _zigzag(rng.random(2) + np.cumsum(steps, 0) * rng.scale(3, 40))


def _circles(rng: Chance, done: Array) -> Array:
    angle = 2 * np.pi * done * rng.scale(3, 25)
    radius = 0.5 - rng.uniform(0, 0.45) * _zigzag(done * rng.integers(1, 5))
    return 0.5 + radius[:, None] * np.column_stack(
        [np.cos(angle), np.sin(angle * rng.choice([1, 0.37]))]
    )


def _streets(rng: Chance, done: Array) -> Array:
    """A few corners, driven round and round or back and forth."""
    corners = rng.random((rng.integers(3, 14), 2))
    corners = np.vstack([corners, corners[:1]])
    reached = np.append(0, np.cumsum(np.hypot(*np.diff(corners, axis=0).T)))
    laps = done * rng.scale(1, 15)
    along = reached[-1] * (laps % 1 if rng.maybe(0.5) else _zigzag(laps))
    return np.column_stack([np.interp(along, reached, axis) for axis in corners.T])


def _voyage(rng: Chance, done: Array) -> Array:
    """One long track that seldom meets itself."""
    heading = rng.scale(0.3, 2.5) * rng.red_noise(len(done), len(done) / rng.scale(3, 30))
    steps = np.diff(done, prepend=0)[:, None] * np.column_stack([np.cos(heading), np.sin(heading)])
    route = np.cumsum(steps, 0)
    return (route - route.min(0)) / np.ptp(route, axis=0).max()


def _transect(rng: Chance, done: Array) -> Array:
    return np.column_stack([_zigzag(done * rng.scale(4, 30)), np.full(len(done), 0.5)])


_ROUTES = (_lawnmower, _wander, _circles, _streets, _voyage, _transect)


def _flown(rng: Chance, route: Array, layered: bool) -> Array:
    """Add heights (dives, a stepped climb, held levels, a slow drift) and the error of keeping course."""
    done = np.linspace(0, 1, len(route))
    kind = rng.choice(4, p=[0.35, 0.25, 0.25, 0.15])
    if kind == 0:
        height = 1 - _zigzag(done * rng.scale(4, max(len(route) / 15, 5))) ** rng.choice([1, 1, 3])
    elif kind == 1:
        steps = rng.integers(3, 20)
        height = _zigzag(np.floor(done * steps) / steps * rng.choice([1, 1, 2, 3]))
    elif kind == 2:
        levels = rng.random(rng.integers(3, 25)) ** rng.choice([1, 3])
        levels[::2] *= rng.integers(2)  # back at the surface in between
        changes = np.sort(rng.random(len(levels) - 1))
        ramps = np.clip((done[:, None] - changes) / rng.scale(0.001, 0.03), 0, 1)
        height = 1 - (levels[0] + ramps @ np.diff(levels)) / levels.max()
    else:
        height = _zigzag(0.5 + 0.4 * rng.red_noise(len(route), len(route) / rng.scale(3, 50)))
    wobble = np.column_stack([rng.red_noise(len(route), rng.scale(1, 50)) for _ in range(3)])
    return np.column_stack([route, height]) + rng.choice([0, 1, 1]) * rng.scale(2e-4, 6e-3) * wobble


def _abreast(rng: Chance, positions: Array) -> Array:
    """All fly the first one's route, side by side or mirrored, so they meet a feature together."""
    count = len(positions)
    positions[1:, :, :2] = positions[0, :, :2]
    if rng.maybe(0.5):
        positions[1::2, :, 1] = 1 - positions[1::2, :, 1]
    spacing = min(rng.scale(0.1, 3), 1)  # in widths of the route
    positions[..., 1] += spacing * np.arange(count)[:, None]
    positions[..., 1] /= 1 + spacing * (count - 1)
    return positions


def _after_transit(rng: Chance, positions: Array) -> Array:
    """Replace the first part of each track by a straight approach from far away."""
    count = int(positions.shape[1] * rng.uniform(0.1, 0.85))
    way = np.append(rng.rotation()[0], 0) * rng.scale(1, 150)
    positions[:, :count] = positions[:, [count]] + np.linspace(1, 0, count + 1)[:-1, None] * way
    return positions


def _stamps(rng: Chance, count: int, length: int, moving: bool) -> Array:
    gaps = np.ones(length)
    if rng.maybe(0.2):  # pauses, as between flights
        gaps[rng.integers(length, size=rng.integers(1, 6))] = length * rng.scale(0.02, 1)
    times = np.tile(np.cumsum(gaps), (count, 1))
    if rng.maybe(0.5 if moving else 0.2):
        times += rng.random((count, 1))
    if moving and rng.maybe(0.15):  # the vehicles set off in turn
        times += rng.uniform(0, times.max(), (count, 1))
    return (times - times.min()) / np.ptp(times)
