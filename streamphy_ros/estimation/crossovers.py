"""Judge sensors by crossovers: readings of the same place by different sources.

A sensor that no other has checked is believed, however much it differs from the rest of the map.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..core.arrays import Array
from ..core.readings import ANONYMOUS, POSITION, SOURCE, VALUE, X, Y
from .cells import TIME_S, VARIANCE, by_track, extent, lattice_groups

LATEST = 6000  # cells that are compared, so that a sensor can fail and recover
NEIGHBOURS = 10
SAME_TIME = 0.25  # of the period compared
MIN_CROSSINGS = 8
DISTRICTS = 8  # along the survey's side
MIN_DISTRICTS = 4  # in which a sensor is contradicted
MIN_VISITED = 0.4  # or, if that is fewer, this share of those that it visited
MIN_CONTRADICTED = (0.3, 0.5)  # share of its crossings; between these, ten times the others' share
ROAMING_DISTRICTS = 5  # shared with others, in the latest quarter of the period
MIN_WITNESSES = 2  # other sources; between just two, there is no telling which is wrong
FAULT_RATIO = 4  # of a faulty sensor's usual discrepancy to that among the others
GROSS = 0.5  # of the field's standard deviation; a smaller discrepancy does little harm
STEADY = 0.3  # a discrepancy that strays from a line by less than this share of itself is an offset


class Offset(NamedTuple):
    """A sensor's error at two times. It drifts evenly between them, and is held beyond."""

    times_s: Array
    sizes: Array
    scatter: float  # of the crossings about it

    @classmethod
    def fitted(cls, times_s: Array, differences: Array, period_s: Array) -> "Offset":
        """Tukey's resistant line through sorted crossings, over a period."""
        early, _, late = np.array_split(np.column_stack([times_s, differences]), 3)
        span_s, change = np.median(late, 0) - np.median(early, 0)
        rate = change / span_s if span_s > np.ptp(period_s) / 4 else 0.0
        level = differences - rate * times_s
        middle = np.median(level)
        return cls(period_s, middle + rate * period_s, float(np.median(np.abs(level - middle))))

    def __call__(self, times_s: Array) -> Array:
        return np.interp(times_s, self.times_s, self.sizes)


@dataclass(frozen=True)
class Verdict:
    """Sources that the others contradict: `offsets` can be subtracted, and the `faulty` cannot."""

    faulty: tuple[int, ...] = ()
    offsets: dict[int, Offset] = field(default_factory=dict)
    roaming: tuple[int, ...] = ()  # sources that are moving over ground which others also cover

    @property
    def distrusted(self) -> tuple[int, ...]:
        return (*self.faulty, *self.offsets)

    def corrected(self, cells: Array) -> Array:
        """The cells, less the offsets and without the faulty sources'."""
        if not self.distrusted:
            return cells
        cells = cells[~np.isin(cells[:, SOURCE], self.faulty)]
        for source, offset in self.offsets.items():
            own = cells[:, SOURCE] == source
            cells[own, VALUE] -= offset(cells[own, TIME_S])
            cells[own, VARIANCE] += offset.scatter**2
        return cells


def judge(cells: Array) -> Verdict:
    cells = cells[-LATEST:]
    cells = cells[cells[:, SOURCE] != ANONYMOUS]
    if len(np.unique(cells[:, SOURCE])) <= MIN_WITNESSES:
        return Verdict()
    first, second = _crossovers(cells)
    times_s = cells[first, TIME_S]
    own = cells[first, SOURCE]
    other = cells[second, SOURCE]
    differences = cells[first, VALUE] - cells[second, VALUE]
    size = extent(cells[:, POSITION])[0] or 1.0
    district = lattice_groups(
        (cells[:, X : Y + 1] - cells[0, X : Y + 1]) * (DISTRICTS / size) + 0.5
    )
    faulty = []
    offsets = {}
    sources, counts = np.unique(own, return_counts=True)
    for source in sources[counts >= MIN_CROSSINGS]:
        its = own == source
        among_others = np.abs(differences[~its & (other != source)])
        if len(among_others) < MIN_CROSSINGS:
            continue
        # Zero is no yardstick: clean air reads alike everywhere, and a plume's edge does not.
        limit = FAULT_RATIO * max(np.median(among_others), among_others.mean() / 2)
        limit = max(limit, GROSS * cells[cells[:, SOURCE] != source, VALUE].std())
        contradicted = its & (np.abs(differences) > limit)
        if len(np.unique(other[contradicted])) < MIN_WITNESSES:
            continue
        read = cells[:, SOURCE] == source
        # A disagreement in one corner is no reason to discount what a sensor found elsewhere.
        districts = len(np.unique(district[first[contradicted]]))
        widespread = districts >= min(MIN_DISTRICTS, MIN_VISITED * len(np.unique(district[read])))
        share = np.clip(10 * np.mean(among_others > limit), *MIN_CONTRADICTED)
        offset = Offset.fitted(times_s[its], differences[its], cells[[0, -1], TIME_S])
        worst = np.abs(offset(times_s[its])).max()
        if np.ptp(cells[read, VALUE]) == 0:  # it is stuck, so it has no finding to lose
            faulty.append(int(source))
        elif widespread and worst > limit and offset.scatter < min(STEADY * worst, limit / 2):
            offsets[int(source)] = offset
        elif widespread and contradicted.sum() > share * its.sum():
            faulty.append(int(source))
    return Verdict(tuple(faulty), offsets, _roaming(cells[:, SOURCE], district))


def _roaming(sources: Array, district: Array) -> tuple[int, ...]:
    ids, source = np.unique(sources, return_inverse=True)
    visits = np.zeros((len(ids), district.max() + 1), bool)
    visits[source, district] = True
    lately = np.zeros_like(visits)
    latest = slice(3 * len(sources) // 4, None)
    lately[source[latest], district[latest]] = True
    shared = np.count_nonzero(lately & (visits.sum(0) > 1), axis=1)
    roams = (shared >= ROAMING_DISTRICTS) & (shared > 0.75 * lately.sum(1))
    return tuple(map(int, ids[roams]))


def _crossovers(cells: Array) -> tuple[Array, Array]:
    """Pairs of cells from different sources, no further apart than a vehicle's own readings are."""
    tracks = by_track(cells)
    steps = np.abs(np.diff(tracks[:, POSITION], axis=0))[np.diff(tracks[:, SOURCE]) == 0]
    size = extent(cells[:, POSITION])
    step = np.median(steps[:, :2].max(1)) if len(steps) else 0.0
    radius = np.clip(step, size[0] / 1000, size[0] / 30)
    scales = np.array([radius, radius, size[2] / 50, SAME_TIME * np.ptp(cells[:, TIME_S])])
    coordinates = np.column_stack([cells[:, POSITION], cells[:, TIME_S]]) / (scales + 1e-9)
    itself = np.arange(len(cells))
    distance, nearest = cKDTree(coordinates).query(coordinates, NEIGHBOURS, distance_upper_bound=1)
    nearest = np.where(np.isfinite(distance), nearest, itself[:, None])
    foreign = cells[nearest, SOURCE] != cells[:, [SOURCE]]
    first = np.flatnonzero(foreign.any(1))
    return first, nearest[first, foreign[first].argmax(1)]
