"""ICARTT, the format of airborne campaigns, with one reading a row (index 1001)."""

import io
import warnings
from functools import partial

import icartt
import pandas as pd

from ....core.config import Table
from ....core.errors import StreamphyError
from ..sheet import Sheet
from .rows import Layout, read_rows

KIND = "ICARTT"
DETECTION_FLAGS = {"ULOD_FLAG": "-7777", "LLOD_FLAG": "-8888"}  # and their usual values


def read(text: str, settings: Table) -> Sheet:
    first = text.partition("\n")[0]
    if "1001" not in first:
        raise StreamphyError(
            "of ICARTT's layouts only 1001 is read, which the first line must state"
        )
    separator = "," if "," in first else " "
    header = icartt.Dataset()
    header.inputFhandle = io.StringIO(text)
    with warnings.catch_warnings():  # of what the standard asks for, and few files give
        warnings.simplefilter("ignore")
        header.readHeader(separator.strip() or None)
    keywords = header.normalComments.keywords
    flags = [*DETECTION_FLAGS.values()]
    flags += [flag for key in DETECTION_FLAGS for flag in ",".join(keywords[key].data).split(",")]
    time = header.independentVariable.shortname
    variables = header.dependentVariables
    units = {time: "seconds since {}-{}-{} 00:00Z".format(*header.dateOfCollection)}
    units |= {name: "" if v.units in (None, "none") else v.units for name, v in variables.items()}
    layout = Layout(separator, list(units), header.nHeaderFile)
    return Sheet(
        units,
        partial(read_rows, text, layout, list(units)),
        {"time": time},
        fills={name: pd.to_numeric([v.miss, *flags], "coerce") for name, v in variables.items()},
        scales={name: float(v.scale) for name, v in variables.items()},
    )
