"""What `manifest.yaml` in a model's folder holds."""

from contextlib import suppress
from typing import Any

import pyproj
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from ..core.schema import Schema
from .hippo import Rule
from .rollout import Path, Solver

FORMAT = 2


class ModelVariable(Schema):
    """One field. The model works on (value - offset) / scale."""

    name: str
    units: str = ""
    offset: float = 0.0
    scale: PositiveFloat = 1.0
    low: float = -1.0
    high: float = 1.0
    nonnegative: bool = False


class Memory(Schema):
    """The HiPPO memory's size, and how it is discretised."""

    order: int = Field(8, ge=1, le=256)
    width: int = Field(32, ge=1, le=4096)
    rule: Rule = "exponential"


class TempoSettings(Schema):
    """How to run the forecaster's graphs, and how its spread is calibrated by lead time."""

    path: Path
    solver: Solver
    calls: int = Field(ge=1, le=1000)
    longest: int = Field(4, ge=1)  # rollout that it was tuned on
    used: bool = False
    # For each lead time, the weights of the predictions and of the variances in `TempoForecaster.parts`.
    blend: list[list[NonNegativeFloat]] = [[1, 0, 0]]
    spread: list[list[NonNegativeFloat]] = [[1, 1, 0, 0, 0]]
    # Factors on the variance, by the std at the forecast's start, ascending. They are interpolated.
    widening: list[tuple[NonNegativeFloat, PositiveFloat]] = Field([(0, 1)], min_length=1)

    @model_validator(mode="after")
    def _one_row_a_lead(self) -> "TempoSettings":
        blend_widths = {len(row) for row in self.blend}
        spread_widths = {len(row) for row in self.spread}
        if len(self.blend) != len(self.spread) or blend_widths != {3} or spread_widths != {5}:
            raise ValueError("blend and spread need 3 and 5 weights for each lead time")
        return self


class Manifest(Schema):
    """A model's variables, time step and calibration, and a record of how it was trained."""

    format: int = FORMAT
    variables: list[ModelVariable] = Field(min_length=1)
    geographic: bool
    crs: str | None = None  # as WKT, for a grid in the metres of a map projection
    step_s: float = Field(ge=1e-6)
    noise: PositiveFloat  # of a reading that states none, in units of `scale`
    cycles_s: list[PositiveFloat] = []
    networks: bool = False  # whether they beat the filter alone on validation data
    memory: Memory = Memory()
    filter_std_scale: PositiveFloat = 1.0
    network_std_scale: PositiveFloat = 1.0
    usual_surprise: PositiveFloat = 1.0  # the NIS that is normal for this model
    weak: bool = False  # it lost to the no-model estimate on validation data, so both always run
    tempo: TempoSettings | None = None
    trained_period_s: tuple[float, float] | None = None  # Unix time, for data with dates
    command: str = ""
    recipe: dict[str, Any] = {}
    choices: dict[str, Any] = {}
    scores: dict[str, Any] = {}

    @field_validator("crs")
    @classmethod
    def _projected(cls, crs: str | None) -> str | None:
        with suppress(pyproj.exceptions.CRSError):
            if crs is None or pyproj.CRS.from_wkt(crs).is_projected:
                return crs
        raise ValueError("it is not the WKT of a map projection")


def upgrade(data: dict[str, Any]) -> None:
    """Bring an older manifest, as read from YAML, to the current format."""
    if data["format"] == 1 and data.get("tempo"):  # its flow has no transport, and so no error bar
        data["tempo"]["spread"] = [[*row, 0] for row in data["tempo"]["spread"]]
        data["recipe"]["forecast"]["transport"] = False
    data["format"] = FORMAT
