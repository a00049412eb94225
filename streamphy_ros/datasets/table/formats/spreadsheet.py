"""Excel and OpenDocument workbooks. A worksheet is read as the text that it would be saved as."""

import csv
import io
from contextlib import suppress
from pathlib import Path

from python_calamine import CalamineWorkbook

from ....core.config import Table
from ....core.errors import StreamphyError
from .. import columns
from ..sheet import Sheet
from . import delimited

KIND = "Excel or OpenDocument"


def read(path: Path, settings: Table) -> Sheet:
    """The worksheet that is named, or else the only one that holds a survey."""
    book = CalamineWorkbook.from_path(str(path))
    names = book.sheet_names
    if settings.sheet in names or (len(names) == 1 and not settings.sheet):
        return _worksheet(book, settings.sheet or names[0], settings)
    surveys = {}
    for name in [] if settings.sheet else names:
        with suppress(StreamphyError):
            sheet = _worksheet(book, name, settings)
            if columns.recognised(sheet.columns):
                surveys[name] = sheet
    if len(surveys) != 1:
        raise StreamphyError(
            f"set `table.sheet` in --config to one of: {', '.join(surveys or names)}"
        )
    return surveys.popitem()[1]


def _worksheet(book: CalamineWorkbook, name: str, settings: Table) -> Sheet:
    text = io.StringIO()
    rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return delimited.read(text.getvalue(), settings)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return " ".join(value.split())
    return int(value) if isinstance(value, float) and value.is_integer() else value
