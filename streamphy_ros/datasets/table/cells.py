"""Numbers and words from a sheet's cells. What could be read two ways is an error."""

import numpy as np
import pandas as pd

from ...core import units
from ...core.arrays import Array
from ...core.config import Table
from ...core.errors import StreamphyError
from ...core.readings import COLUMNS, UNDECLARED_FILL, VALUE
from ...estimation.screening import FILL_VALUES, impossible
from . import columns
from .sheet import INVALID, Sheet

MISSING = {
    "", "na", "n/a", "nan", "nat", "null", "none", "mm", "//", "-", "--", "---", ".", "?", "#n/a",
    "missing", "no data", "nodata", "no fix",
}  # fmt: skip
NO_FIX = {"v", "void", "false", "invalid", "no", "none", "no fix", "nofix", "no_fix"}
SURE_FILLS = (-999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -9.99e-29)
# These are fill values only where no other value comes half as low.
LOW_FILLS = (-99, -99.9, -99.99, -99.999, -999.999, -7777, -8888, -32767, -32768, -9999999)
# Argo, OceanSITES, QARTOD and WOCE agree on these: suspect, bad, missing.
BAD_FLAGS = ("3", "4", "9", "suspect", "fail", "bad", "missing")
FLAG_NAMES = ("{}qc", "{}flag", "{}qcflag", "{}qualityflag", "{}qartod", "qc{}", "flag{}")
TOLERATED = 0.05  # share of unreadable cells that are counted as rejected instead of stopping
THOUSANDS = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"


class Cells:
    """The columns of a sheet that one source needs, with the roles that they have."""

    def __init__(self, sheet: Sheet, roles: dict[str, str], names: list[str], settings: Table):
        self.sheet = sheet
        self.settings = settings
        wanted = [*names, *roles.values()]
        by_spelling = {columns.plain(column): column for column in sheet.columns}
        self.flags = {
            name: by_spelling[spelling]
            for name in wanted
            for form in FLAG_NAMES
            if (spelling := form.format(columns.plain(name))) in by_spelling
        }
        self.frame = sheet.read(list(dict.fromkeys([*wanted, *self.flags.values()])))
        self.roles = {role: name for role, name in roles.items() if name in self.frame}
        self.taken: dict[str, str] = {}  # for the user: what each role was read from, and how

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, role: str, how: str = "") -> str:
        """The role's column, which is noted as used."""
        name = self.roles[role]
        self.taken[role] = f"'{name}' ({how})" if how else f"'{name}'"
        return name

    def heading(self, name: str) -> str:
        """A column's name and units, in which to look for what it says of itself."""
        return f"{name} {self.sheet.units[name]}".strip()

    def present(self, cells: pd.Series) -> pd.Series:
        """The text of those that are not missing."""
        cells = cells.dropna().astype(str).str.strip()
        return cells[~cells.str.lower().isin(MISSING) & ~cells.isin(self.settings.missing)]

    def check_read(self, name: str, values: pd.Series, expected: str) -> None:
        """Stop if more than a few cells, other than missing ones, gave no value."""
        unread = self.frame[values.reindex(self.frame.index).isna()]
        alone = unread.count(axis=1).eq(1) & (self.frame.shape[1] > 1)  # as a footer's text is
        failed = self.present(unread.loc[~alone, name])
        count = values.count() + len(failed)
        if len(failed) > max(TOLERATED * count, min(1, count - 1), 0):
            raise StreamphyError(
                f"line {failed.index[0]}: '{failed.iloc[0][:80]}' in column '{name}' is not {expected}"
            )

    def numbers(self, name: str) -> Array:
        """Floats: NaN for an empty cell, and INVALID for one that is surely no value."""
        cells = self.frame[name]
        if cells.dtype.kind not in "fiub":
            cells = self._parsed(cells)
        values = cells.to_numpy(float)
        configured = pd.to_numeric(self.settings.missing, errors="coerce")
        fills = [*SURE_FILLS, *self.sheet.fills.get(name, ()), *configured]
        invalid = among(values, fills) | (np.abs(values) >= UNDECLARED_FILL)
        if name in self.flags:
            invalid |= is_flagged(self.frame[self.flags[name]]) & ~np.isnan(values)
        values = values * self.sheet.scales.get(name, 1)
        values[invalid] = INVALID
        return values

    def measured(self, name: str) -> Array:
        """The same, and INVALID too for a customary fill value that is far from the other values."""
        values = self.numbers(name)
        low = among(values, LOW_FILLS)
        if low.any():
            values[low & (2 * np.fmin.reduce(values[~low], initial=0) > values)] = INVALID
        if among(values, FILL_VALUES).any():
            finite = np.flatnonzero(np.isfinite(values))
            rows = np.zeros((len(finite), COLUMNS))
            rows[:, VALUE] = values[finite]
            values[finite[impossible(rows)]] = INVALID
        return values

    def stated_units(self, name: str) -> str:
        """Known units, from the start of those stated, as in "ft AGL", or the end of the name."""
        stated = self.sheet.units[name]
        options = [stated, *columns.words(stated)[:1]] if stated else columns.words(name)[1:][-1:]
        return next((option for option in options if units.known(option) and option != "1"), "")

    def quantity(self, role: str, wanted: str, usual: str = "") -> Array:
        """A role's values in these units, with NaN for what is missing or invalid."""
        name = self.roles[role]
        given = self.stated_units(name) or usual
        if not (self.sheet.units[name] or units.convertible(given, wanted)):
            given = usual  # the name's last word was something else
        factor, _ = units.conversion(given, wanted)
        self.take(role, given if factor != 1 else "")
        return finite(self.numbers(name) if role in ("x", "y") else self.measured(name)) * factor

    def _parsed(self, cells: pd.Series) -> pd.Series:
        text = self.present(cells).str.normalize("NFKC")
        text = text.replace({"−": "-", r"[\s']": ""}, regex=True)
        parsed = pd.to_numeric(self._with_points(text), errors="coerce").astype(float)
        self.check_read(
            str(cells.name), parsed, "a number; fix it, or list it under `table.missing`"
        )
        return parsed.fillna(INVALID).reindex(cells.index)

    def _with_points(self, text: pd.Series) -> pd.Series:
        """The numbers with decimal points, and with no thousands separators."""
        if (self.settings.decimal or self._decimal_mark(text)) == ".":
            return text.str.replace(",", "")
        thousands = r"\.(?=\d{3}[.,])"
        if self.settings.decimal or text.str.contains(r"\.\d{3},").any():  # then 1.234 is whole
            thousands += r"|\.(?=\d{3}$)"
        return text.replace({thousands: "", ",": "."}, regex=True)

    def _decimal_mark(self, text: pd.Series) -> str:
        commas = text[text.str.contains(",")]
        if not commas.str.fullmatch(THOUSANDS).all():
            return ","
        if commas.empty or text.str.contains(r"\.|,.*,").any():
            return "."
        if self.sheet.decimal_comma:
            return ","
        raise StreamphyError(
            f"line {commas.index[0]}: '{commas.iloc[0]}' in column '{text.name}' may hold a decimal "
            "comma or thousands; set `table.decimal` to ',' or '.'"
        )


def among(values: Array, marks: list[float] | tuple[float, ...]) -> Array:
    """As `np.isin`, and faster where the marks lie outside the values' range, as they mostly do."""
    low = np.fmin.reduce(values, initial=np.inf)
    high = np.fmax.reduce(values, initial=-np.inf)
    return np.isin(values, [mark for mark in marks if low <= mark <= high])


def finite(values: Array) -> Array:
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def labels(cells: pd.Series, lower: bool = True) -> Array:
    """Each cell as a word, which is empty if it is missing. A whole number has no decimals."""
    codes, found = pd.factorize(cells)
    names = [str(name).strip().removesuffix(".0") for name in found]
    return np.array([*(name.lower() if lower else name for name in names), ""])[codes]


def is_flagged(flags: pd.Series) -> Array:
    return np.isin(labels(flags), BAD_FLAGS)
