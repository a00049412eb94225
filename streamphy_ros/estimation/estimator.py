"""The estimator that nodes, replay and the Python API all drive."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import numpy.typing as npt

from .. import runtime
from ..core import readings
from ..core.arrays import Array
from ..core.errors import StreamphyError
from ..core.grid import Grid
from ..core.readings import (
    CHANNEL,
    MAX_MAGNITUDE,
    MAX_VARIABLES,
    NO_ROWS,
    POSITION,
    TIME_US,
    VALUE,
    WIND,
    X,
)
from ..core.times import MAX_STAMP_US
from ..model.model import Model
from ..model.projection import Projection, are_degrees
from . import planning
from .experts.filter import ExpertFilter
from .experts.posterior import ExpertPosterior
from .interface import Condition, StreamingFilter
from .learned.fallback import FilterWithFallback
from .learned.filter import GRAPHS, LearnedKalmanFilter
from .learned.posterior import ModelPosterior
from .learned.tempo import TempoForecaster
from .output_grid import OutputGrid
from .reorder_buffer import ReorderBuffer, Step
from .results import Ensemble, Field, Forecast

MEMBERS = 10
MAX_COORDINATE = 1e9
MAX_SPREADS = 1e4  # from the training mean; more would overflow the networks
MAX_SOURCES = 10_000
MAX_FORECAST_STEPS = 10_000
MAX_FORECAST_VALUES = 2**28
P = ParamSpec("P")
R = TypeVar("R")


def check_steps(steps: int, cells: int) -> None:
    most = min(MAX_FORECAST_STEPS, MAX_FORECAST_VALUES // cells)
    if not isinstance(steps, int | np.integer) or not 1 <= steps <= most:
        raise StreamphyError(
            f"steps must be a whole number from 1 to {most} on this grid, not {steps}"
        )


def _locked(
    method: Callable[Concatenate["Estimator", P], R],
) -> Callable[Concatenate["Estimator", P], R]:
    @functools.wraps(method)
    def call(self: "Estimator", /, *args: P.args, **kwargs: P.kwargs) -> R:
        with self._lock:
            return method(self, *args, **kwargs)

    return call


class Estimator:
    """Turns readings into a field with error bars. Threads may share it; their calls take turns.

    With no model, `bounds` are (low, high) for x, y and optionally z. Without them the area
    follows the readings. The number of axes and of variables is then fixed by the first update.
    `shape` is the output grid's (ny, nx) or (nz, ny, nx). Readings that arrive more than
    `reorder_window` seconds late are dropped; by default at least 64 steps and 60 s are kept.
    """

    def __init__(
        self,
        bounds: npt.ArrayLike | None = None,
        shape: Sequence[int] | None = None,
        *,
        nonnegative: bool | Sequence[bool] = False,
        reorder_window: float | None = None,
        model: Model | None = None,
        backend: str = "onnxruntime",
    ) -> None:
        self.model = model
        self._projection: Projection | None = None  # see `load`
        self._backend = backend
        self._window = reorder_window
        self._lock = threading.RLock()
        self._nonnegative = np.atleast_1d(nonnegative)
        if len(self._nonnegative) > MAX_VARIABLES:
            raise StreamphyError(f"an estimator maps at most {MAX_VARIABLES} variables")
        self.output_grid = (
            OutputGrid(bounds, shape) if model is None else OutputGrid.of(model.grid, shape)
        )
        self._kalman = None
        if model:
            graphs = GRAPHS if model.manifest.networks else []
            self._kalman = LearnedKalmanFilter(model, runtime.load(backend, model, graphs))
        self.reset()

    @classmethod
    def load(
        cls,
        model: str | Path,
        shape: Sequence[int] | None = None,
        *,
        reorder_window: float | None = None,
        backend: str = "onnxruntime",
    ) -> "Estimator":
        """Use a shipped model by name, or a model's folder.

        One on a projected grid takes longitude and latitude, as well as the projection's metres.
        """
        loaded = Model.load(model)
        estimator = cls(None, shape, reorder_window=reorder_window, model=loaded, backend=backend)
        estimator._projection = loaded.projection
        return estimator

    def _located(self, points: npt.ArrayLike, dims: int = 0) -> tuple[Array, Projection | None]:
        """Points (N, D) in the domain, and the projection that took them there from degrees."""
        given = readings.as_points(points, dims or self.output_grid.dims or np.shape(points)[-1])
        if self._projection and are_degrees(given):
            return self._projection.from_earth(given), self._projection
        return given, None

    @_locked
    def reset(self) -> None:
        """Forget every reading."""
        self.sources: dict[int, str] = {}  # the names behind the ids in `condition.distrusted`
        self._start(len(self.model.manifest.variables if self.model else self._nonnegative))

    @_locked
    def snapshot(self, reorderable: bool = True) -> dict[str, Any]:
        """What `restore` takes. No part of it changes afterwards, so another thread may write it.

        One that is not `reorderable` takes no late readings, but is smaller and restores at once.
        """
        settled, rows = (
            self.reorder_buffer.oldest() if reorderable else self.reorder_buffer.latest()
        )
        return {
            "settled": settled.state,
            "settled_until": settled.seen_until_us,
            "rows": rows,
        }

    @_locked
    def restore(self, saved: dict[str, Any]) -> None:
        settled = Step(NO_ROWS, saved["settled_until"], saved["settled"])
        self.reorder_buffer.resume(settled, saved["rows"])

    def _start(self, channels: int) -> None:
        method: StreamingFilter
        if self._kalman:
            method = FilterWithFallback(self._kalman)
            self.runtime = self._kalman.runtime
        else:
            nonnegative = np.broadcast_to(self._nonnegative, channels).tolist()
            method = ExpertFilter(nonnegative, self._backend)
            self.runtime = method.runtime
        self.channels = channels
        self.reorder_buffer = ReorderBuffer(method, self._window)

    @property
    @_locked
    def time(self) -> float | None:
        """The newest reading's time."""
        newest_us = self.reorder_buffer.newest_us
        return float(newest_us / 1e6) if np.isfinite(newest_us) else None

    @property
    @_locked
    def grid(self) -> Grid:
        """Where `field` gives its values."""
        if self.output_grid.fixed:
            return self.output_grid.fixed
        posterior = self.reorder_buffer.posterior()
        assert isinstance(posterior, ExpertPosterior)
        return self.output_grid.around(posterior.state.histories)

    @property
    @_locked
    def condition(self) -> Condition:
        return self.reorder_buffer.posterior().condition

    @property
    @_locked
    def rejected(self) -> Counter[str]:
        """How many readings were not used, by reason."""
        return Counter(spike=self.condition.spikes) + self.reorder_buffer.rejected

    @_locked
    def update(
        self,
        time: npt.ArrayLike,
        points: npt.ArrayLike,
        values: npt.ArrayLike,
        *,
        sigma: npt.ArrayLike | None = None,
        source: object | Sequence[object] | None = None,
        wind: npt.ArrayLike | None = None,
    ) -> None:
        """Take readings: seconds, one or (N,); points (N, D), x first; values (N,) or (N, C).

        `sigma` is the sensor's noise, `source` its name, and `wind` (east, north) the flow that
        carries the field. Each is given once or for every point. Unusable readings are counted in
        `rejected`; among several variables, NaN just means that one was not measured.
        """
        if not np.size(points) and not np.size(values):
            return
        positions, projection = self._located(points)
        table = readings.as_values(values, len(positions))
        count = table.shape[1]
        if count != self.channels:
            if (
                self.model
                or self.time is not None
                or len(self._nonnegative) > 1
                or not 0 < count <= MAX_VARIABLES
            ):
                raise StreamphyError(f"values must have {self.channels} column(s), not {count}")
            self._start(count)
        rows = readings.pack(time, positions, table, sigma, self._identify(source), wind)
        if projection and wind is not None:
            rows[..., WIND] = projection.along_axes(rows[:, 0, WIND], positions)[:, None]
        if count > 1:
            measured = ~np.isnan(table)
            measured[:, 0] |= ~measured.any(1)
            rows = rows[measured]
        self.output_grid.fix_dims(positions.shape[1])
        self.add(rows.reshape(-1, rows.shape[-1]))

    def _identify(self, source: object) -> int | Array:
        if source is None:
            return readings.ANONYMOUS
        names, which = np.unique(np.asarray(source, str), return_inverse=True)
        ids = [readings.source_id(name) for name in names]
        if len(self.sources) + len(set(ids) - self.sources.keys()) > MAX_SOURCES:
            raise StreamphyError(f"more than {MAX_SOURCES:,} sources; name sensors, not readings")
        self.sources.update(zip(ids, map(str, names), strict=True))
        return np.array(ids)[which]

    @_locked
    def add(self, rows: Array) -> Array:
        """Take readings that are already packed as in `readings`. Return those accepted."""
        return self.reorder_buffer.add(self.usable(rows))

    @_locked
    def usable(self, rows: Array) -> Array:
        """The rows that are finite and in the domain. The others are counted as rejected."""
        limits = np.full(rows.shape[1], MAX_MAGNITUDE)
        limits[TIME_US] = MAX_STAMP_US
        limits[POSITION] = MAX_COORDINATE
        sound = np.abs(rows) < limits
        if not sound.all():
            reasons = {"bad_time": sound[:, TIME_US], "bad_position": sound[:, POSITION].all(1)}
            rows = self._keep(rows, {**reasons, "bad_value": sound[:, VALUE:].all(1)})
        if self._kalman and len(rows):
            grid = self._kalman.model.grid
            rows = rows.copy()
            positions = rows[:, X : X + len(grid.axes)]
            positions[:] = grid.wrap(positions)
            offset, scale, _ = (
                part[rows[:, CHANNEL].astype(int)] for part in self._kalman.model.normalisation
            )
            reasons = {
                "outside_domain": grid.contains(positions),
                "bad_value": np.abs(rows[:, VALUE] - offset) < MAX_SPREADS * scale,
            }
            if self._kalman.observation_model.has_land:
                reasons["on_land"] = self._kalman.observation_model.stencil(positions)[1].any(1)
            rows = self._keep(rows, reasons)
        return rows

    def _keep(self, rows: Array, checks: dict[str, Any]) -> Array:
        kept = np.ones(len(rows), bool)
        for reason, passed in checks.items():
            self.reorder_buffer.rejected[reason] += int(np.count_nonzero(kept & ~passed))
            kept &= passed
        return rows[kept]

    def _stamps_us(self, time: npt.ArrayLike | None) -> Array:
        """The times to answer for. A model keeps no past; with no model, any time will do."""
        if self.time is None:
            return np.zeros(np.shape(0 if time is None else time))
        newest_us = self.reorder_buffer.newest_us
        stamps_us = np.array(newest_us) if time is None else readings.microseconds(time)
        if not np.all(np.abs(stamps_us) < MAX_STAMP_US):
            raise StreamphyError("a time must be a finite number of seconds")
        if not self.model:
            return stamps_us
        if np.any(stamps_us < newest_us - 1):
            raise StreamphyError(
                f"time {stamps_us.min() / 1e6} is not at or after the newest reading's, {self.time}"
            )
        return np.maximum(stamps_us, newest_us)

    def _squeeze(self, values: Array) -> Array:
        return values[..., 0] if self.channels == 1 else values

    @_locked
    def query(
        self, points: npt.ArrayLike, time: npt.ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """Mean and error bar at points (N, D). NaN outside a model's domain.

        `time` is one or (N,), by default the newest reading's. Only with no model may it be past.
        """
        positions, _ = self._located(points)
        mean, std = np.full((2, len(positions), self.channels), np.nan)
        known = (np.abs(positions) < MAX_COORDINATE).all(1)
        stamps_us = self._stamps_us(time)
        if stamps_us.shape not in ((), (1,), (len(positions),)):
            raise StreamphyError(f"time must be given once, or for all {len(positions)} points")
        stamps_us = np.broadcast_to(stamps_us, len(positions))[known]
        if known.any():
            positions = self.model.grid.wrap(positions[known]) if self.model else positions[known]
            mean[known], std[known] = self.reorder_buffer.posterior().at(positions, stamps_us)
        return self._squeeze(mean), self._squeeze(std)

    @_locked
    def field(self, time: float | None = None) -> Field:
        """The whole map, at the newest reading's time or as `query` allows."""
        posterior = self.reorder_buffer.posterior()
        grid = self.grid
        stamp_us = float(self._stamps_us(time))
        mean, std = map(self._squeeze, posterior.on(grid, stamp_us))
        background = self._squeeze(posterior.background(stamp_us))
        explored = self._squeeze(posterior.explored(grid))
        return Field(mean, std, grid.axes, stamp_us / 1e6, background, explored)

    @functools.cached_property
    def tempo(self) -> TempoForecaster | None:
        return TempoForecaster.if_used(self.model, self._backend)

    @_locked
    def ensemble(self, members: int = MEMBERS) -> Ensemble:
        """Plausible last two frames on the model's grid, at the end of the current step."""
        posterior = self.reorder_buffer.posterior()
        if not isinstance(posterior, ModelPosterior):
            raise StreamphyError("an ensemble needs a model; use Estimator.load")
        return Ensemble(posterior.ensemble(members), posterior.step_end_us / 1e6)

    @_locked
    def forecast(self, steps: int = 40, step: float | None = None) -> Forecast:
        """The next `steps` frames. With no model they lie `step` seconds apart, if that is given."""
        posterior = self.reorder_buffer.posterior()
        grid = self.grid
        check_steps(steps, len(grid.points) * self.channels)
        if step is not None and (self.model or not step > 0):
            raise StreamphyError(
                "`step` must be positive, and is only for an estimator with no model"
            )
        start = (
            posterior.step_end_us
            if isinstance(posterior, ModelPosterior)
            else float(self._stamps_us(None))
        )
        stamps_us = start + np.rint(1e6 * (step or posterior.step_s)) * np.arange(1, steps + 1)
        trusted = self.time is not None and posterior.condition.no_model_weight < 0.5
        if trusted and self.tempo:
            native = self.tempo.model.grid
            method = "tempo"
            parts = self.tempo.forecast(self.ensemble().frames, steps)
            mean, std = (
                np.stack([native.resample(frame, grid) for frame in part]) for part in parts
            )
        else:
            method = "filter"
            mean, std = map(np.stack, zip(*(posterior.on(grid, t) for t in stamps_us), strict=True))
        mean, std, explored = map(self._squeeze, (mean, std, posterior.explored(grid)))
        return Forecast(mean, std, grid.axes, stamps_us / 1e6, method, explored)

    @_locked
    def suggest(
        self,
        position: npt.ArrayLike,
        reach: float = 50.0,
        *,
        speed: float | None = None,
        objective: str = "map",
        threshold: float | None = None,
        fence: npt.ArrayLike | None = None,
        heights: tuple[float, float] | None = None,
    ) -> Array:
        """The point within `reach` most worth flying to; for positions (V, D), one for each.

        `objective` is "map" (least error overall), "peak" (where the field may be highest) or
        "threshold" (where it is nearest `threshold`). The field is taken as it will be half way
        there at `speed`, or one step ahead. `fence` is a polygon, and `heights` a range of z.
        """
        starts, projection = self._located(position)
        if not (
            np.isfinite(starts).all()
            and len(starts)
            and 0 < reach < np.inf
            and (speed is None or speed > 0)
        ):
            raise StreamphyError("positions must be finite, and reach and speed positive")
        self.output_grid.fix_dims(starts.shape[1])
        posterior = self.reorder_buffer.posterior()
        grid = self._advice_grid(starts, reach)
        valid_mask = None
        if self.model and not self.model.valid_mask.all():
            valid_mask = self.model.valid_mask
        polygon = None if fence is None else self._located(fence, 2)[0]
        limits = planning.Limits(grid, valid_mask, polygon, heights)
        lead_s = reach / speed / 2 if speed else posterior.step_s
        ahead_us = float(self._stamps_us(None)) + round(1e6 * lead_s)
        goals = planning.suggest(
            posterior, ahead_us, grid.wrap(starts), reach, limits, objective, threshold
        )
        goals = projection.to_earth(goals) if projection else goals + starts - grid.wrap(starts)
        return goals.reshape(np.shape(position))

    def _advice_grid(self, starts: Array, reach: float) -> Grid:
        """Where goals may lie. A grid that follows the readings is widened, so that it can grow."""
        if self.model:
            return self.model.grid
        grid = self.grid
        if self.output_grid.fixed:
            return grid
        box = grid.bounds if self.time is not None else np.column_stack([starts[0]] * 2)
        low = np.minimum(box[:, 0], starts.min(0) - reach / 2)
        high = np.maximum(box[:, 1], starts.max(0) + reach / 2)
        return Grid.regular(np.column_stack([low, high]), grid.shape)
