"""What an expert says at a place: six estimates, and the local evidence of how good they are."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from .kriging import krige
from .lattice import CELL_DURATION, CELL_TIME, CELL_VARIANCE, CELL_WEIGHT, MEAN_LEVELLED, MEAN_RAW

# Smooth kriging, rough kriging and an average: of raw values, and then of levelled ones.
RAW_ESTIMATES, LEVELLED_ESTIMATES = slice(0, 3), slice(3, 6)
ROUGH = 1
TYPICAL_VARIANCES = [1, 5, 6]  # rough kriging's two, and the neighbours' own
SQUARED_RADIUS, TIME_TO_NEAREST = 3, 5  # in `geometry`
NEAREST = 3  # neighbours whose errors stand for the place's own
OVERSHOOT = 0.15  # of the neighbours' range
BLOCK = 768  # systems at a time, which then stay in the cache


class Evidence(NamedTuple):
    """For B places, or experts and places."""

    estimates: Array  # (6, B); the levelled ones lack the common level
    variances: Array  # (9, B): local measures of the field's variability
    geometry: Array  # (7, B): positive numbers that describe the neighbourhood
    departures: Array  # (2, B): of the nearest cell from the average, and the neighbours' skewness


def gather(cells: Array, times: Array) -> Evidence:
    """From neighbours (B, K, columns), nearest first, and the times (B,) asked for."""
    blocks = [
        _evidence(cells[start : start + BLOCK], times[start : start + BLOCK])
        for start in range(0, len(cells), BLOCK)
    ]
    return Evidence(*(np.concatenate(part, -1) for part in zip(*blocks, strict=True)))


def _evidence(cells: Array, times: Array) -> Evidence:
    # Farthest first, so that the last innovations are the nearest cells' leave-one-out errors.
    table = np.ascontiguousarray(cells[:, ::-1].T)
    offsets = table[:4]
    weight = table[CELL_WEIGHT]
    present = (weight > 1e-9).astype("f4")
    count = present.sum(0)
    squared = np.einsum("dkb,dkb->kb", offsets, offsets) * present
    radius = squared.max(0) + 1e-3
    share = weight / (1 + 4 * squared / radius)
    share /= share.sum(0)
    values = table[MEAN_RAW : MEAN_LEVELLED + 1]
    average = np.einsum("rkb,kb->rb", values, share)
    centred = (values - average[:, None]) * present

    solution = krige(offsets, centred, 0.3 + weight**-0.5)
    # Smooth kriging can overshoot wildly where it extrapolates.
    low = centred.min(1, keepdims=True)
    high = centred.max(1, keepdims=True)
    margin = OVERSHOOT * (high - low)
    kriged = solution.mean.clip(low - margin, high + margin)
    estimates = np.concatenate([kriged + average[:, None], average[:, None]], axis=1)
    errors = solution.innovations**2
    second_moment = np.einsum("kb,kb,kb->b", centred[0], centred[0], share)
    third_moment = np.einsum("kb,kb,kb->b", centred[0] * centred[0], centred[0], share)
    variances = [
        *(errors.sum(0) / count).reshape(4, -1) * np.tile(solution.variance, (2, 1)),
        *errors[-NEAREST:, 0].mean(0) * solution.variance,
        second_moment,
        np.einsum("kb,kb->b", table[CELL_VARIANCE], share),
        table[CELL_VARIANCE, -1],
    ]
    geometry = [
        *solution.variance,
        squared[-1] + 1e-3,
        radius,
        weight[-1],
        np.abs(table[CELL_TIME, -1] - times) + 1e-4,
        table[CELL_DURATION, -NEAREST:].mean(0) + 1e-4,
    ]
    departures = [centred[0, -1], np.cbrt(third_moment)]
    parts = (estimates.reshape(-1, len(times)), variances, geometry, departures)
    return Evidence(*(np.array(part, "f4") for part in parts))
