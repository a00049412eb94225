"""One map from all of a survey's readings."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..core.arrays import Array
from ..core.grid import Grid
from ..core.readings import POSITION
from ..estimation.cells import extent
from ..estimation.experts.posterior import ExpertPosterior

SURVEY_REACH = 0.11  # of the map's size: cells further than this from any reading are unvisited


class Composite(NamedTuple):
    """Maps (*grid.shape, C), NaN where no vehicle came near."""

    mean: Array
    std: Array
    enhancement: Array  # above the background as it was at each reading's time


def composite_map(posterior: ExpertPosterior, grid: Grid) -> Composite:
    """The experts that ignore time give it, so changes in time widen its error bar."""
    mean, std = posterior.on(grid, None)
    levelled, _ = posterior.on(grid, None, levelled=True)
    composite = Composite(mean, std, levelled - posterior.background(None, levelled=True))
    dims = len(grid.axes)
    size = extent(grid.bounds.T)
    for channel, history in enumerate(posterior.state.histories):
        tree = cKDTree(history.cells[:, POSITION][:, :dims] / size)
        distance, _ = tree.query(grid.points / size, distance_upper_bound=SURVEY_REACH)
        for layer in composite:
            layer[np.isinf(distance).reshape(grid.shape), channel] = np.nan
    return composite
