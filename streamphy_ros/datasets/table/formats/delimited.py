"""Delimited text as people save it: any separator, a title above the header, a row of units."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd

from ....core import units
from ....core.config import Table
from ....core.errors import StreamphyError
from .. import columns, dates
from ..cells import THOUSANDS
from ..sheet import Sheet
from .rows import Layout, read_rows, split, uncommented

KIND = "CSV"
SEPARATORS = ("\t", ";", "|", ",", " ")
SAMPLE_LINES = 2000  # in which the header is looked for
SAMPLE_CHARACTERS = 2**21
WIDTH_LINES = 50  # among those, which tell the number of columns
HEADER_LINES = 5  # above the data, at most, for the names, the units and the like
NUMERIC = re.compile(r"[-+−]?[.,]?\d|nan?$|inf$|.*\d:\d\d(?!$)|.*\d\d:\d\d:\d\d", re.I)
OPEN_QUOTE = re.compile(r'(^|[\t;|,])"[^"]*$')
STATED_ZONE = re.compile(r"time ?zone\b.*", re.I)
# Another number, as in "missing values: 0", is more likely a count.
STATED_FILL = re.compile(
    r"(?:missing|fill|no.?data|bad).?(?:value|flag|data)?s?\W*?(-\d[\d.e-]*|99[9.]*\b)", re.I
)
# NDBC marks missing values with nines, and how many depends on the column.
NDBC_FILLS = {
    **dict.fromkeys(("WSPD", "GST", "WVHT", "DPD", "APD", "VIS", "TIDE", "PTDY"), (99,)),
    **dict.fromkeys(("WDIR", "WD", "MWD", "ATMP", "WTMP", "DEWP"), (999,)),
    **dict.fromkeys(("PRES", "BAR"), (9999,)),
}


def read(text: str, settings: Table) -> Sheet:
    lines = text[:SAMPLE_CHARACTERS].split("\n", SAMPLE_LINES)[:SAMPLE_LINES]
    _join_broken_cells(lines)
    layout = _layout(lines, settings.columns)
    mark = settings.decimal or _decimal_mark(lines[layout.skipped :], layout.separator)
    layout = replace(layout, decimal_comma=mark == ",")
    stated = _names_and_units(layout)
    title = "\n".join(lines[: layout.skipped])
    fills = dict.fromkeys(stated, tuple(pd.to_numeric(STATED_FILL.findall(title), "coerce")))
    return Sheet(
        stated,
        partial(read_rows, text, layout, list(stated)),
        fills=fills | NDBC_FILLS if {"MM", "DD", "hh"} <= set(stated) else fills,
        time_zone=dates.stated_zone(" ".join(STATED_ZONE.findall(title))),
        decimal_comma=layout.decimal_comma,
    )


def _join_broken_cells(lines: list[str]) -> None:
    """Put a quoted cell with a line break on one line, and keep the lines' numbers."""
    for index in reversed(range(len(lines) - 1)):
        first, second = lines[index : index + 2]
        if first.count('"') % 2 and second.count('"') % 2 and OPEN_QUOTE.search(first):
            lines[index : index + 2] = f"{first} {second}", ""


def _decimal_mark(lines: list[str], separator: str) -> str:
    """A comma only where that is sure. Otherwise each column's cells have to tell."""
    cells = [cell for line in lines[:WIDTH_LINES] for cell in split(line, separator)]
    commas = [cell for cell in cells if re.fullmatch(r"[-+−]?[\d.]*,\d+", cell)]
    sure = [cell for cell in commas if separator == ";" or not re.fullmatch(THOUSANDS, cell)]
    return "," if sure else "."


def _count_numbers(row: list[str]) -> int:
    return sum(bool(NUMERIC.match(cell)) for cell in row)


def _layout(lines: list[str], given: list[str] | None) -> Layout:
    """By the first separator that gives a header with known names, or else any header."""
    widths = [(sep, width) for sep in SEPARATORS for width in _widths(lines, sep)]
    if not widths:
        raise StreamphyError(
            "there are no rows of numbers in columns; give a table with a position and a value"
        )
    layouts = []
    for separator, width in widths:
        for above, first in itertools.islice(_blocks(lines, separator, width), HEADER_LINES):
            if given and len(given) == width:
                return Layout(separator, given, first)
            if not given and (layout := _header(above, separator, width, first)):
                if len(columns.recognised(layout.headings)) > 1:
                    return layout
                layouts.append(layout)
    width = widths[0][1]
    if given:
        raise StreamphyError(f"`table.columns` names {len(given)} columns, but there are {width}")
    if not layouts:
        raise StreamphyError(
            f"there is no header; name its {width} columns under `table: {{columns: [...]}}` in --config"
        )
    return max(layouts, key=lambda layout: bool(columns.recognised(layout.headings)))


def _widths(lines: list[str], separator: str) -> list[int]:
    """The lengths of the rows that hold most of the numbers. One may be a long title's."""
    numbers = Counter[int]()
    filled = [line for line in lines if line.strip(",;\t ")]
    for line in filled[:: -1 - len(filled) // WIDTH_LINES]:
        row = split(line, separator)
        numbers[len(row)] += _count_numbers(row)
    return [width for width, _ in (+numbers).most_common(2) if width > 1]


def _blocks(lines: list[str], separator: str, width: int) -> Iterator[tuple[list[list[str]], int]]:
    """For each run of data, up to a long one: the rows of text above it, and its first line."""
    above: list[list[str]] = []
    run = 0
    for index, line in enumerate(lines):
        row = split(line, separator)
        if _is_data(row, width):
            if not run:
                yield above[-HEADER_LINES:], index
            above = []
            run += 1
            if run > WIDTH_LINES:
                return
        elif any(row):
            above.append(row)
            run = 0


def _is_data(row: list[str], width: int) -> bool:
    if len(row) <= width / 2 or row[0].startswith("#"):
        return False
    has_numbers = _count_numbers(row) > 1 or (len(row) == width and row[0][:1].isdigit())
    # Headings and units may hold numbers too, such as 660nm and 1e-3.
    words = [cell for cell in row if not NUMERIC.match(cell)]
    return has_numbers and "degrees_north" not in row and len(set(columns.recognised(words))) < 3


def _header(above: list[list[str]], separator: str, width: int, first: int) -> Layout | None:
    """The names are in the row with most known ones, and a row below that may hold units."""
    rows = [uncommented(row, separator) for row in above]
    rows = [
        row
        for row in rows
        if 2 * _count_numbers(row) < len(row) >= width - 1 and sum(map(bool, row)) > 1
    ]
    if not rows:
        return None
    scores = [
        (len(columns.recognised(row)), -sum(map(units.known, row)), index)
        for index, row in enumerate(rows)
    ]
    index = max(scores)[-1]
    return Layout(separator, rows[index], first, rows[index + 1] if rows[index + 1 :] else ())


def _names_and_units(layout: Layout) -> dict[str, str]:
    """Where names are alike they keep their units, and if that is not enough they get numbers."""
    pairs = [columns.name_and_units(heading) for heading in layout.headings]
    bare = Counter(name for name, _ in pairs)
    whole = Counter(layout.headings)
    result = {}
    for index, (heading, (name, enclosed)) in enumerate(zip(layout.headings, pairs, strict=True)):
        if not name:
            name = f"column {index + 1}"
        elif whole[heading] > 1:
            name = f"{heading} #{layout.headings[: index + 1].count(heading)}"
        elif bare[name] > 1:
            name = heading
        below = layout.stated[index].strip("()[]") if index < len(layout.stated) else ""
        result[name] = enclosed or ("" if below == "-" else below)
    return result
