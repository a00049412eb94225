"""What an estimation method offers: `Survey` needs no model, and `Tracker` runs one.

Times are microseconds, as in `readings`. States are immutable, so that steps can be replayed.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from .arrays import Array
from .grid import Grid


@dataclass(frozen=True)
class Condition:
    """What an estimator has noticed about its readings."""

    spikes: int = 0
    distrusted: tuple[int, ...] = ()  # ids of sources that are down-weighted
    surprise: float = 0.0  # above 1, readings differ from the model's training data
    no_model_weight: float = 0.0  # share of the estimate that then comes from `Survey`


class Posterior(Protocol):
    @property
    def condition(self) -> Condition: ...

    @property
    def step_s(self) -> float:
        """A natural spacing for forecasts."""

    def at(self, points: Array, time: float) -> tuple[Array, Array]:
        """Mean and error bar (N, C)."""

    def on(self, grid: Grid, time: float) -> tuple[Array, Array]:
        """Mean and error bar (*grid.shape, C)."""

    def background(self, time: float) -> Array:
        """The level (C,) above which the field counts as enhancement."""

    def covariance(self, points: Array, time: float) -> Array:
        """Error covariance (N, N) of the first variable, up to scale, with noise on the diagonal."""


class Mapper(Protocol):
    def start(self) -> Any: ...

    def cut(self, state: Any, rows: Array) -> tuple[int, float] | None:
        """How many sorted rows make the next closed step, and the last stamp that bears on it."""

    def advance(self, state: Any, rows: Array, ahead: Array) -> Any:
        """Fold in one step. `ahead` are the rows after it, up to that last stamp."""

    def posterior(self, state: Any, rows: Array, now: float) -> Posterior:
        """The estimate given a state and the rows of the open step."""
