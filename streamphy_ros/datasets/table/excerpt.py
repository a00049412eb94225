"""What one source needs of a sheet: its cells, their times, and the vehicle's track."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...core.config import Clock, Source, Table
from ...core.errors import StreamphyError
from ..track import POSITION, Track, is_stationary, needs_attitude
from . import clocks, columns, dates, positions
from .cells import Cells, labels
from .quantities import quantities
from .sheet import Sheet
from .stamps import Stamps

WIND_KEYS = ({"speed", "direction"}, {"x", "y"})
WIND_ROLES = ("wind speed", "wind direction", "wind x", "wind y")
ATTITUDE_ROLES = ("heading", "pitch", "roll")
PLACE_ROLES = ("lat", "lon", "x", "y", "north_south", "east_west", "fix", "satellites")


def named_columns(source: Source) -> dict[str, str]:
    """By role, the columns that the configuration names."""
    named = source.columns.model_dump(exclude_none=True)
    if source.wind:
        wind = source.wind.model_dump(include={"speed", "direction", "x", "y"}, exclude_none=True)
        if set(wind) not in WIND_KEYS:
            raise StreamphyError("in a table, `wind` needs speed and direction, or x and y")
        named |= {f"wind {key}": name for key, name in wind.items()}
    return named


@dataclass(frozen=True)
class Excerpt:
    """With no `times`, the rows are a static field, and the track's stamps are 0."""

    cells: Cells
    times: Stamps | None
    track: Track

    @classmethod
    def of(
        cls,
        name: str,
        sheet: Sheet,
        source: Source,
        values: list[str],
        named: Mapping[str, str],
        settings: Table,
    ) -> "Excerpt":
        """`values` are the columns to map, if any. `named` are those that the user gave roles."""
        given = {role: columns.find(sheet.columns, column) for role, column in named.items()}
        roles = columns.roles(sheet, given, values or source.fields)
        roles = {role: roles[role] for role in roles if _is_needed(role, source, given)}
        if "time" in given or "time" in sheet.roles:
            timing, doubtful = [roles["time"]], False
        else:
            timing, doubtful = clocks.candidates(sheet, roles, values)
        first = values or [roles[role] for role in ("lat", "x") if role in roles]
        cells = Cells(sheet, roles, [*first, *timing], settings)
        times = clocks.read(cells, timing, doubtful)
        poses = positions.read(cells, named_axes="x" in given)
        if times and poses:
            positions.check_speed(times, poses)
        platforms = None
        if "platform" in cells.roles:
            platforms = labels(cells.frame[cells.take("platform")], lower=False)
        stamps_s = times.seconds if times else np.zeros(len(cells))
        return cls(
            cells, times, Track.of(name, stamps_s, quantities(cells, poses, source), platforms)
        )

    @property
    def is_placed(self) -> bool:
        return POSITION in self.track.quantities

    def in_utc(self, clock: Clock, middle_s: float | None = None) -> "Excerpt":
        if not self.times:
            return self
        times = self.times.utc(clock, middle_s)
        return Excerpt(self.cells, times, replace(self.track, stamps_s=times.seconds))

    def check_static(self, source: Source, joined: bool) -> None:
        """Refuse rows with no time if they need one, or if they seem to have one after all."""
        sheet = self.cells.sheet
        frame = sheet.read(
            [*self.cells.frame, *(c for c in sheet.columns if c not in self.cells.frame)]
        )
        likely = [c for c in frame if dates.sample(frame[c]).str.contains(dates.CLOCK).mean() > 0.5]
        if likely or joined or is_stationary(source) or source.delay_s:
            raise StreamphyError(
                f"there is no time column among {', '.join(likely or sheet.columns)}; name it "
                "under `columns.time` of a source in --config"
            )

    def described(self, joined: bool = False) -> list[str]:
        """What each column was taken for."""
        taken = {"time": self.times.origin} if self.times else {}
        taken |= {
            r: how for r, how in self.cells.taken.items() if not (joined and r in PLACE_ROLES)
        }
        return [f"{role.replace('_', '-')} from {how}" for role, how in taken.items()]


def _is_needed(role: str, source: Source, given: Mapping[str, str]) -> bool:
    if role in ATTITUDE_ROLES:
        return needs_attitude(source)
    if role in WIND_ROLES:  # a wind that the user names wins over the autopilot's
        return role in given or not source.wind
    return not (role in PLACE_ROLES and is_stationary(source))
