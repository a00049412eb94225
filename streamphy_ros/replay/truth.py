"""The true field, where it is known: read from `--truth`, and laid on a replay's frames."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from ..core import readings
from ..core.arrays import Array
from ..core.errors import StreamphyError
from ..core.grid import Grid
from ..core.readings import CHANNEL, TIME_US, VALUE, X
from ..datasets import gridded
from ..datasets.bag.log import BagLog
from ..datasets.recording import Recording
from ..datasets.sources import Log
from ..evaluation.episodes import Frame
from .maps import Maps, shown_frames

MAX_FRAMES = 400
MAX_CELLS = 20_000
MAX_DISTANCE = 0.1  # of the map's size: a cell further from any true value is left blank


def read_truth(name: str, logs: list[Log], recording: Recording) -> list[Array]:
    """Rows for each time at which the whole field is known. `name` is a file or a topic."""
    bags = [log for log in logs if isinstance(log, BagLog)]
    if bags and not Path(name).exists():
        frames = _from_bags(name, bags, recording)
    else:
        frames = _from_file(name, recording)
    dims = recording.georeferencer.dims
    truth = []
    for time_s, positions, values in frames:
        if np.isfinite(values).any():
            chosen = np.random.default_rng(0).permutation(len(positions))[:MAX_CELLS]
            rows = readings.pack(time_s, positions[chosen, :dims], values[chosen])
            truth.append(rows[np.isfinite(rows[..., VALUE])])
    return truth


def _from_bags(topic: str, bags: list[BagLog], recording: Recording) -> Iterator[Frame]:
    map_frame = recording.georeferencer.map_frame
    for bag in bags:
        for time_s, columns in bag.clouds(topic, MAX_FRAMES):
            if not {"x", "y", "z", "value"} <= set(columns):
                raise StreamphyError(f"{topic} needs fields x, y, z and value")
            positions = np.column_stack([columns[axis] for axis in "xyz"])
            yield time_s, map_frame.to_domain(positions), columns["value"][:, None]


def _from_file(name: str, recording: Recording) -> Iterator[Frame]:
    georeferencer = recording.georeferencer
    map_frame = georeferencer.map_frame
    dims = georeferencer.dims
    fields = gridded.Fields(name, {v.name: v.units for v in georeferencer.variables})
    if len(fields.grid.axes) != dims or fields.runs > 1:
        raise StreamphyError(
            f"{name} must hold one {dims}-D run, like the map; select it, or set `dims`"
        )
    positions = np.pad(fields.grid.points, [(0, 0), (0, 3 - dims)])
    if fields.earth_points is not None and map_frame.on_earth:
        positions[:, :dims] = fields.earth_points
        positions = map_frame.to_domain(map_frame.from_earth(positions))
    times_s = fields.times
    first_s, last_s = recording.rows[[0, -1], TIME_US] / 1e6
    end_s = last_s + (last_s - first_s) / 4  # forecasts reach beyond the last reading
    during = np.flatnonzero((times_s >= first_s) & (times_s <= end_s))
    if not len(during):
        raise StreamphyError(f"{name} has no time within the log's; give truth for the same period")
    for index in during[:: 1 + len(during) // MAX_FRAMES]:
        values = fields.read(0, slice(index, index + 1))
        yield times_s[index], positions, values.reshape(len(positions), -1)


def truth_on_frames(truth: Sequence[Array], maps: Maps) -> Array | None:
    """The truth nearest to each shown frame, shaped like `maps.mean`. None if a variable has none."""
    times_s = np.array([frame[0, TIME_US] for frame in truth]) / 1e6
    spacing_s = np.median(np.diff(times_s)) if len(times_s) > 1 else 0
    channels = maps.mean.shape[-1]
    result = np.full(maps.mean.shape, np.nan, "f4")
    for index in shown_frames(len(maps.times_s)):
        offsets_s = np.abs(times_s - maps.times_s[index])
        if offsets_s.min() > spacing_s:
            continue
        frame = truth[offsets_s.argmin()]
        for channel in range(channels):
            own = frame[frame[:, CHANNEL] == channel]
            if len(own):
                result[index, ..., channel] = _nearest_values(own, maps.grid)
    has_truth = np.isfinite(result).reshape(-1, channels).any(0)
    return result if has_truth.all() else None


def _nearest_values(rows: Array, grid: Grid) -> Array:
    size = np.ptp(grid.bounds, axis=1)
    distance, nearest = cKDTree(rows[:, X : X + len(size)] / size).query(grid.points / size)
    return np.where(distance < MAX_DISTANCE, rows[nearest, VALUE], np.nan).reshape(grid.shape)
