"""A module for each format, whose `read(path or text, settings)` gives a sheet.

Each is imported on use, since some need an extra.
"""

import gzip
import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bs4.dammit import UnicodeDammit

from ....core.config import Table
from ....core.errors import StreamphyError, file_errors
from ..sheet import Sheet

MAX_BYTES = 2**31
MAX_XML_BYTES = 2**28  # of GPX or a workbook, which take far more memory for their size
# Binary formats go by their suffix.
BINARY = {
    "netcdf": (".nc", ".nc4", ".cdf", ".netcdf"),
    "spreadsheet": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "px4": (".ulg",),
    "ardupilot": (".bin", ".tlog"),
}
# Text goes by its suffix, or by how it starts. Any other is a delimited table.
TEXT = {
    "icartt": (".ict", r"\d+[ ,]+(1001|2110|2310)(,\s*V\S*)?[ ,]*\n"),
    "seabird": (".cnv", r"\*(?s:.*)\n# name 0 ="),
    "gpx": (".gpx", r"\s*<(?s:.*)<gpx\b"),
    "nmea": (".nmea", r'(?s:.*)(?<!")\$[A-Z]{2}(RMC|GGA|GLL),.*\n[^$]*\$[A-Z]'),
}
START_CHARACTERS = 20_000
ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # where no byte order mark tells


def open_sheet(path: Path, settings: Table) -> Sheet:
    suffix = path.suffix.lower()
    binary = [name for name, suffixes in BINARY.items() if suffix in suffixes]
    with file_errors(path, "data"):
        if suffix not in BINARY["netcdf"]:  # of which only some variables are read
            is_xml = suffix in (".gpx", *BINARY["spreadsheet"])
            _check_size(path, path.stat().st_size, MAX_XML_BYTES if is_xml else MAX_BYTES)
        text = "" if binary else _text(path)
    if not (binary or text):
        raise StreamphyError(f"{path} is empty, with no rows to read")
    start = text[:START_CHARACTERS]
    textual = [name for name, (own, rule) in TEXT.items() if suffix == own or re.match(rule, start)]
    module = importlib.import_module(f".{[*binary, *textual, 'delimited'][0]}", __name__)
    with reading(path, module.KIND):
        return module.read(path if binary else text, settings)


@contextmanager
def reading(path: Path, kind: str = "data") -> Iterator[None]:
    """Name the file in any error."""
    with file_errors(path, kind):
        try:
            yield
        except StreamphyError as error:
            if str(path) in str(error):
                raise
            raise StreamphyError(f"{path}: {error}") from None


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise StreamphyError(f"{path} holds over {limit / 2**30:g} GiB; replay it in parts")


def _text(path: Path) -> str:
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as file:
            data = file.read(MAX_BYTES + 1)
        _check_size(path, len(data), MAX_BYTES)
    else:
        data = path.read_bytes()
    text = UnicodeDammit(data, user_encodings=ENCODINGS).unicode_markup or ""
    if "\0" in text:  # a logger that loses power leaves zeros, after half a line
        *cut, last = re.split("\0{2,}", text)
        text = "".join([*(part[: part.rfind("\n") + 1] for part in cut), last]).replace("\0", "")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
