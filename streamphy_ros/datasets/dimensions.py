"""Whether a survey needs a third dimension."""

import numpy as np
from scipy.spatial import cKDTree

from ..core.arrays import Array
from ..core.readings import CHANNEL, TIME_US, VALUE, X, Y, Z

MIN_READINGS = 20  # to tell an effect of height
HEIGHT_SAMPLE = 4000  # readings that are tested for an effect of height
NEIGHBOURHOODS = 500  # among those, which together cover them twenty times
MIN_HEIGHT_RANGE_M = 0.5
CURTAIN_ASPECT = 0.3  # of a curtain's thickness to its length, at most
MIN_EXPLAINED = 0.12  # share of the local variance that height has to explain, beyond chance


def varies_with_height(rows: Array) -> bool:
    """Whether height says something about the value that x, y and time do not.

    The test is the partial correlation of height and value, among neighbours in x, y and time.
    """
    own = rows[:, CHANNEL] == rows[0, CHANNEL]
    with_height = np.flatnonzero(own & np.isfinite(rows[:, Z]))
    if len(with_height) < max(MIN_READINGS, own.sum() / 2):
        return False
    count = min(len(with_height), HEIGHT_SAMPLE)
    known = rows[np.random.default_rng(0).choice(with_height, count, replace=False)]
    if np.ptp(np.quantile(known[:, Z], [0.05, 0.95])) < MIN_HEIGHT_RANGE_M:
        return False
    if _is_curtain(known):
        return True
    points = np.column_stack([_unit_span(known[:, X : Y + 1]), _unit_span(known[:, TIME_US])])
    neighbours = max(8, len(known) // 25)
    _, near = cKDTree(points).query(points[:NEIGHBOURHOODS], neighbours)
    # Remove each neighbourhood's linear trend, so that a steady climb is no effect of height.
    design = _centred(points[near])
    inverse = np.linalg.pinv(design)

    def residual(column: int) -> Array:
        local = _centred(known[near, column])
        return local - (design @ (inverse @ local[..., None]))[..., 0]

    height = residual(Z)
    value = residual(VALUE)
    explained = (height * value).sum(1) ** 2 / ((height**2).sum(1) + 1e-12)
    by_chance = 3 / neighbours
    return bool(explained.sum() > (MIN_EXPLAINED + by_chance) * (value**2).sum() + 1e-30)


def _is_curtain(rows: Array) -> bool:
    """Whether the readings fill a vertical plane, of which a flat map would show one line."""
    flat = rows[:, X : Y + 1] - rows[:, X : Y + 1].mean(0)
    across, along = (flat @ np.linalg.eigh(flat.T @ flat)[1]).T
    if np.allclose(along, 0):  # a single profile
        return False
    height = rows[:, Z] - np.polyval(np.polyfit(along, rows[:, Z], 1), along)
    return bool(
        across.std() < CURTAIN_ASPECT * along.std()
        and height.std() > across.std() + MIN_HEIGHT_RANGE_M
    )


def _unit_span(columns: Array) -> Array:
    return columns / (np.ptp(columns, axis=0).max() or 1)


def _centred(neighbourhoods: Array) -> Array:
    return neighbourhoods - neighbourhoods.mean(1, keepdims=True)
