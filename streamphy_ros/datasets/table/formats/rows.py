"""The rows of delimited text, parsed by pandas, once their layout is known."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from ....core.errors import StreamphyError
from ..cells import MISSING, NO_FIX
from ..columns import recognised

MAX_HEADERS = 1000  # that differ from the one before
BLOCK_CHARACTERS = 2**18
EMPTY = {spell(word) for word in MISSING - NO_FIX for spell in (str, str.upper, str.title)} | {
    "NaN"
}


@dataclass(frozen=True)
class Layout:
    """How a text is split, and where its rows of data start."""

    separator: str
    headings: list[str]
    skipped: int  # lines before the data
    stated: Sequence[str] = ()  # a row of units
    decimal_comma: bool = False


def split(line: str, separator: str) -> list[str]:
    """Where spaces separate, any run of white space is one separator."""
    if separator == " ":
        line = " ".join(line.split())
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def uncommented(row: list[str], separator: str) -> list[str]:
    row = [cell.lstrip("# ") for cell in row]
    return row[1:] if separator == " " and not row[0] else row  # the sign stood alone


def read_rows(text: str, layout: Layout, names: list[str], wanted: list[str]) -> pd.DataFrame:
    """The wanted ones of the layout's columns, which are called `names`, indexed by line number."""
    frames = []
    for section, body, start in _sections(text, layout):
        places = {names.index(name): name for name in wanted}
        if section.headings != layout.headings:
            moved = {layout.headings[place]: name for place, name in places.items()}
            once = [heading for heading in moved if section.headings.count(heading) == 1]
            places = {section.headings.index(heading): moved[heading] for heading in once}
        frames.append(_parsed(body, start, section, list(places)).rename(columns=places))
    return frames[0] if len(frames) == 1 else pd.concat(frames)


def _sections(text: str, layout: Layout) -> Iterator[tuple[Layout, str, int]]:
    """For each run of rows under one header: its layout, a text, and where in that it starts.

    Instruments repeat their title and header for each session, and may change the columns.
    """
    start = 0
    for _ in range(layout.skipped):
        start = text.index("\n", start) + 1
    anchor = max(recognised(layout.headings) or layout.headings, key=len)
    # Looking for one letter that the data seems to lack is ten times as fast.
    letter = min(anchor, key=text[start : start + 1000].count, default="#")
    repeats = text.find(letter, start) >= 0 and text.find(anchor, start) >= 0
    if not repeats and text.find("#", start) < 0:
        yield layout, text, start
        return
    lines = text.split("\n")
    labels = {_label(line, layout.separator) for line in lines[: layout.skipped]}
    sections = [layout]
    for index in [i for i in range(layout.skipped, len(lines)) if anchor in lines[i]]:
        headings = uncommented(split(lines[index] or "#", layout.separator), layout.separator)
        if 2 * len(set(headings) & set(layout.headings)) < len(set(layout.headings)):
            continue
        for near in range(index - layout.skipped, min(index + layout.skipped, len(lines))):
            if near == index or _label(lines[near], layout.separator) in labels:
                lines[near] = ""
        if headings != sections[-1].headings:
            sections.append(replace(layout, headings=headings, skipped=index))
        if len(sections) > MAX_HEADERS:
            raise StreamphyError(f"the header changes over {MAX_HEADERS:,} times; split the file")
    ends = [*(section.skipped for section in sections[1:]), len(lines)]
    for section, end in zip(sections, ends, strict=True):
        yield section, re.sub(r'(?m)^[ "]*#.*', "", "\n".join(lines[section.skipped : end])), 0


def _label(line: str, separator: str) -> str:
    """The first cell that is not empty, which tells a line of the title when it comes again."""
    return line.lstrip(f'{separator} "').partition(separator)[0]


class _Stream(io.TextIOBase):
    """A header, and then the rest of a text, which is never copied whole."""

    def __init__(self, header: str, text: str, start: int) -> None:
        starts = range(start, len(text), BLOCK_CHARACTERS)
        self.blocks = itertools.chain([header], (text[i : i + BLOCK_CHARACTERS] for i in starts))

    def read(self, size: int | None = None) -> str:
        return next(self.blocks, "")


def _parsed(text: str, start: int, layout: Layout, places: list[int]) -> pd.DataFrame:
    width = len(layout.headings)  # also a spare column, which only rows with too many cells fill
    header = layout.separator.join(map(str, range(width + 1))) + "\n"
    read_csv = partial(
        pd.read_csv,
        sep=r"\s+" if layout.separator == " " else layout.separator,
        decimal="," if layout.decimal_comma and layout.separator != "," else ".",
        usecols=[*places, width],
        index_col=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        na_values=EMPTY,
        keep_default_na=False,
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.DtypeWarning)
            frame = read_csv(_Stream(header, text, start))
    except pd.errors.DtypeWarning:  # a column holds numbers in some blocks, and text in others
        frame = read_csv(_Stream(header, text, start), low_memory=False)
    frame.columns = frame.columns.astype(int)
    frame.index += layout.skipped + 1
    excess = frame.pop(width).dropna().astype(str).str.strip().ne("")
    if excess.any():
        raise StreamphyError(
            f"line {excess.idxmax()} has more cells than the {width} headings; "
            "quote decimal commas, or separate with semicolons"
        )
    return frame
