"""Training data: normalised frames on an even time step, in a file that may exceed memory."""

import dataclasses
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamphy_ros.core.arrays import Array
from streamphy_ros.core.errors import StreamphyError
from streamphy_ros.core.files import writing
from streamphy_ros.core.grid import Grid
from streamphy_ros.model.manifest import ModelVariable
from streamphy_ros.model.projection import Projection

EPISODE_FRAMES = 24
VALIDATION_SHARE = 0.125
MAX_VALIDATION_RUNS = 60
MIN_RUNS_TO_HOLD_OUT = 8  # with fewer, the end of each run is held out instead
MIN_RUN_FRAMES = 3
SHORT_DATASET_FRAMES = 2000
CHUNK_VALUES = 2**23


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """F frames of C variables at the W valid cells of a grid."""

    grid: Grid
    valid_mask: Array  # bool, shaped like the grid
    variables: list[ModelVariable]
    step_s: float
    frames: Array  # (F, W, C) float32; NaN is missing
    times: Array  # (F,) seconds
    runs: list[range]  # unbroken stretches of frames
    imputation_variance: Array | float = 0.0  # (W, C) of the error where frames were filled in
    projection: Projection | None = None  # of a metric grid that lies on the Earth

    def split(self) -> tuple["Dataset", "Dataset"]:
        """Training and validation parts: the last runs, or the end of a long series."""
        if len(self.runs) >= MIN_RUNS_TO_HOLD_OUT:
            held = min(round(VALIDATION_SHARE * len(self.runs)), MAX_VALIDATION_RUNS)
            training_runs = self.runs[:-held]
            validation_runs = self.runs[-held:]
        else:
            training_runs = []
            validation_runs = []
            for run in self.runs:
                held = max(MIN_RUN_FRAMES, round(VALIDATION_SHARE * len(run)))
                training_runs.append(run[:-held])
                validation_runs.append(run[-held:])
        training = dataclasses.replace(self, runs=training_runs)
        validation = dataclasses.replace(self, runs=validation_runs)
        if min(training.longest, validation.longest) < MIN_RUN_FRAMES:
            raise StreamphyError("training needs at least 6 frames in a row; give a longer series")
        return training, validation

    @property
    def longest(self) -> int:
        return max(map(len, self.runs), default=0)

    @property
    def frame_count(self) -> int:
        return sum(map(len, self.runs))

    @property
    def is_short(self) -> bool:
        return self.frame_count < SHORT_DATASET_FRAMES

    def windows(self, count: int, length: int, rng: np.random.Generator) -> Array:
        """Frame numbers (count, length) of distinct random windows; fewer or shorter if need be."""
        length = min(length, self.longest)
        starts = np.concatenate([np.arange(r.start, r.stop - length + 1) for r in self.runs])
        chosen = rng.choice(starts, min(count, len(starts)), replace=False)
        return chosen[:, None] + np.arange(length)


def scratch_array(shape: tuple[int, ...]) -> Array:
    """A float32 array backed by a temporary file, so that it need not fit in memory."""
    with writing(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as file:
        # Claim the space now: a mapped page that finds the disk full kills the process with SIGBUS.
        os.posix_fallocate(file.fileno(), 0, 4 * math.prod(shape))
        return np.memmap(file, "f4", "r+", shape=shape).view(np.ndarray)


def chunks(count: int, values_each: int) -> Iterator[slice]:
    size = max(1, CHUNK_VALUES // values_each)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def normalise(frames: Array, variables: list[ModelVariable]) -> None:
    offset = np.array([v.offset for v in variables])
    scale = np.array([v.scale for v in variables])
    for part in chunks(len(frames), frames[0].size):
        frames[part] = (frames[part] - offset) / scale


def describe(frames: Array, name: str, units: str, nonnegative: bool | None) -> ModelVariable:
    """The range and scale of one variable's frames (F, W)."""
    parts = [frames[part] for part in chunks(len(frames), frames.shape[1])]
    sample = frames[:: 1 + frames.size // CHUNK_VALUES].astype(float)
    low = float(np.nanmin([np.fmin.reduce(part, None) for part in parts]))
    high = float(np.nanmax([np.fmax.reduce(part, None) for part in parts]))
    if not high > low:
        raise StreamphyError(f"'{name}' is constant, so there is nothing to learn; check --value")
    scale = float(np.nanstd(sample)) or high - low
    if nonnegative is None:  # a concentration piles up at zero; a temperature only passes it
        nonnegative = bool(low >= 0 and np.nanquantile(sample, 0.05) < 0.01 * scale)
    offset = float(np.nanmean(sample))
    return ModelVariable(
        name=name,
        units=units,
        offset=offset,
        scale=scale,
        low=low,
        high=high,
        nonnegative=nonnegative,
    )
