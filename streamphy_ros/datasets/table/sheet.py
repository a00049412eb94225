"""What every file format is read as: named columns, and what the file says about them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ...core.arrays import Array

INVALID = np.inf  # a value that the file marks as bad. NaN is a cell with no value.


@dataclass(frozen=True)
class Sheet:
    """Rows may be interleaved, each with only some of the columns."""

    units: Mapping[str, str]  # of every column, in their order; empty if unknown
    read: Callable[[list[str]], pd.DataFrame]  # at least these columns, indexed by line or record
    roles: Mapping[str, str] = field(default_factory=dict)  # that the format defines
    usual_names: bool = True  # whether a column's name may tell other roles
    fills: Mapping[str, Sequence[float]] = field(default_factory=dict)
    scales: Mapping[str, float] = field(default_factory=dict)
    time_zone: str = ""
    decimal_comma: bool = False

    @property
    def columns(self) -> list[str]:
        return list(self.units)


def interleaved(
    tables: Sequence[Mapping[str, Array]],
    units: Mapping[str, str],
    layouts: Sequence[tuple[str, Mapping[str, str]]],
) -> Sheet:
    """The sheet of a log of messages, from a table for each type, with its "time" in seconds.

    Its other columns are TYPE.FIELD. A layout gives a type, and its fields for some roles. The first
    that the log has in full decides those roles.
    """
    every = {name: units.get(name, "") for table in tables for name in table}
    roles = {"time": "time"}
    for kind, fields in layouts:
        layout = {role: f"{kind}.{name}" for role, name in fields.items()}
        if not roles.keys() & layout.keys() and every.keys() >= set(layout.values()):
            roles |= layout

    def read(names: list[str]) -> pd.DataFrame:
        parts = [pd.DataFrame({n: table[n] for n in names if n in table}) for table in tables]
        wanted = [part for part in parts if len(part.columns) > 1]
        return pd.concat(wanted or parts, ignore_index=True)

    return Sheet(every | {"time": units.get("time", "s")}, read, roles, usual_names=False)
