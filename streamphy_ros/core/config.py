"""The one configuration of nodes and replay. Its keys are also the nodes' ROS parameters."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from .files import share
from .schema import Schema

Point = Annotated[list[float], Field(min_length=2, max_length=3)]
Backend = Literal["auto", "onnxruntime", "tensorrt", "torch"]


class Wind(Schema):
    """Where to find the wind or current. Known message types need only `topic`."""

    topic: str = ""
    speed: str | None = None  # with `direction`: degrees clockwise, that the wind comes from
    direction: str | None = None
    x: str | None = None  # with `y`: the velocity towards east and north, or forward and left
    y: str | None = None
    onboard: bool | None = None  # measured on the moving vehicle, in its own axes


class Columns(Schema):
    """Columns of a table, or fields of a message, where their names are not the usual ones."""

    time: str | None = None
    date: str | None = None  # where `time` holds only the time of day
    lat: str | None = None
    lon: str | None = None
    x: str | None = None
    y: str | None = None
    z: str | None = None
    depth: str | None = None
    platform: str | None = None
    heading: str | None = None  # clockwise from north
    pitch: str | None = None  # nose up
    roll: str | None = None  # right side down


class Source(Schema):
    """One sensor. In a table, `field` is a column and there is no topic."""

    topic: str = ""
    field: str | list[str] = ""
    variable: str | None = None
    vehicle: str | None = None
    units: str | None = None
    sigma: PositiveFloat | None = None
    delay_s: float = Field(0.0, ge=-3600, le=3600)
    offset: tuple[float, float, float] = (0, 0, 0)  # forward, left and up from the position
    position: str | None = None  # a topic, or tf:FRAME
    attitude: str | None = None  # a topic, where `position` carries none
    origin: Point | str | None = None  # of a local position: lat, lon[, alt], or a topic
    mooring: Point | None = None  # lat, lon[, z]
    fixed: Point | None = None  # x, y[, z] in the map frame
    altitude: Literal["ellipsoid", "sea_level", "home"] | None = None
    wind: Wind | None = None
    columns: Columns = Columns()

    @model_validator(mode="after")
    def _one_position(self) -> "Source":
        given = [key for key in (self.position, self.mooring, self.fixed) if key is not None]
        if len(given) > 1:
            raise ValueError("give only one of position, mooring and fixed")
        return self

    @property
    def fields(self) -> list[str]:
        return [self.field] if isinstance(self.field, str) else self.field


class Variable(Schema):
    """A quantity to map."""

    name: str
    units: str = ""
    nonnegative: bool = False
    direction: bool | None = None  # an angle that wraps round; by default the name and units tell


class Placement(Schema):
    """Where a metric model lies in the map frame: map = offset + scale · rotation · model."""

    offset: tuple[float, float] = (0, 0)
    rotation_deg: float = 0.0  # anticlockwise from east
    scale: PositiveFloat = 1.0


class Table(Schema):
    """How to read a table, where that cannot be told from the file."""

    columns: list[str] | None = None  # for a file with no header
    missing: list[str] = []
    day_first: bool | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None  # of a workbook


class Clock(Schema):
    """What takes a log's times to UTC."""

    file: str = ""  # by default, each log that holds readings
    time_zone: str | None = None  # of times that state none
    offset_s: float | None = None  # added to every time


class Advice(Schema):
    """Where to sample next."""

    objective: Literal["map", "peak", "threshold"] = "map"
    reach: PositiveFloat | None = None  # default: a sixth of the map's longer side
    speed: PositiveFloat | None = None
    fence: Annotated[list[tuple[float, float]], Field(min_length=3)] | None = None
    heights: tuple[float, float] | None = None


class Simulator(Schema):
    """The simulated fleet that stands in for real sensors."""

    scenario: Literal["uavs", "buoys"] = "uavs"
    vehicles: int | None = Field(None, ge=1, le=50)
    seed: int = Field(7, ge=0)
    adaptive: bool = False


class Player(Schema):
    """The bag that the player node publishes."""

    bag: str = ""
    rate: PositiveFloat = 1.0
    loop: bool = False


class Config(Schema):
    """Every setting, as a YAML file or a node's parameters give it."""

    model: str = ""
    backend: Backend = "auto"
    frame_id: str = "map"
    origin: Point | None = None  # lat, lon[, height] of the map frame; default: the first reading
    geoid_offset_m: float = 0.0  # the ellipsoid height of sea level
    placement: Placement = Placement()
    dims: Literal[2, 3] | None = None
    bounds: list[tuple[float, float]] | None = None
    shape: list[PositiveInt] | None = None
    variables: list[Variable] = Field([], max_length=16)
    sources: list[Source] = Field([], max_length=500)
    table: Table = Table()
    clocks: list[Clock] = []
    reorder_window_s: NonNegativeFloat | None = None
    rate: float = Field(10.0, gt=0, le=1000)  # maps a second, at most
    color_range: tuple[float, float] | None = None
    threshold: float | None = None
    horizon: int = Field(10, ge=1, le=200)  # forecast steps
    forecast_step_s: PositiveFloat | None = None  # with no model
    advice: Advice = Advice()
    state_file: str = "auto"
    save_period_s: PositiveFloat = 30.0
    simulator: Simulator = Simulator()
    player: Player = Player()

    def clock(self, path: Path, has_readings: bool = True) -> Clock:
        """A log's clock. An entry that names the file wins, and so does a later one."""
        general = [clock for clock in self.clocks if has_readings and not clock.file]
        named = [clock for clock in self.clocks if clock.file and path.match(clock.file)]
        merged: dict[str, Any] = {}
        for clock in general + named:
            merged |= clock.model_dump(exclude_none=True)
        return Clock(**merged)

    @classmethod
    def load(cls, name: str | Path | None) -> "Config":
        """Read a file, or a shipped configuration by name."""
        if not name:
            return cls()
        shipped = share() / "config" / f"{str(name).removesuffix('.yaml')}.yaml"
        path = Path(name).expanduser()
        config = cls.read(shipped if shipped.is_file() and not path.is_file() else path)
        if config.model and path.is_file() and (path.parent / config.model).is_dir():
            config.model = str(path.parent / config.model)
        return config
