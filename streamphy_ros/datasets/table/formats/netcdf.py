"""Point, trajectory and profile NetCDF, ragged or not, with a row for each measurement."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ....core.config import Table
from ....core.errors import StreamphyError
from ...gridded import open_netcdf, seconds
from ...gridded.missing import masked
from .. import columns
from ..cells import is_flagged
from ..sheet import INVALID, Sheet

KIND = "NetCDF"
MAX_CELLS = 100_000_000  # of one variable, with its padding
STANDARD_NAMES = {
    "time": "time",
    "lat": "latitude",
    "lon": "longitude",
    "depth": "depth",
    "z": "altitude",
}
BAD_MEANING = re.compile(r"bad|fail|suspect|missing|questionable|invalid|reject", re.I)


def read(path: Path, settings: Table) -> Sheet:
    data = open_netcdf(path)
    flags = {flag for name in data.variables for flag in _flag_names(data, str(name))}
    units = {
        str(name): str(variable.attrs.get("units", ""))
        for name, variable in data.variables.items()
        if name not in flags and _is_data(str(name), variable)
    }
    return Sheet(units, partial(_rows, data), _roles(data, units))


def _is_data(name: str, variable: xr.Variable) -> bool:
    if name.upper().startswith(("HISTORY", "SCIENTIFIC")) or name.upper().endswith("_QC"):
        return False
    return variable.ndim > 0 or variable.dtype.kind in "fM"


def _roles(data: xr.Dataset, units: dict[str, str]) -> dict[str, str]:
    """Those that the attributes give, where the usual name does not say the same."""
    roles = {}
    for role, standard in STANDARD_NAMES.items():
        names = [name for name in units if data[name].attrs.get("standard_name") == standard]
        if names:
            roles[role] = [*columns.spelt_as(role, names), *names][0]
    for name in units:
        attrs = data[name].attrs
        if attrs.get("cf_role") in ("trajectory_id", "timeseries_id"):
            roles["platform"] = name
        if str(attrs.get("positive")).lower() == "down" and columns.spelt_as("z", [name]):
            roles.setdefault("depth", name)
    pressures = [name for name in units if units[name].lower() in ("decibar", "dbar")]
    if pressures and not columns.spelt_as("depth", list(units)):  # about a metre each
        roles.setdefault("depth", min(pressures, key=len))
    return roles


def _flag_names(data: xr.Dataset, name: str) -> list[str]:
    ancillary = str(data[name].attrs.get("ancillary_variables", "")).split()
    usual = ["position_qc"] if name.lower() in ("latitude", "longitude") else []
    usual.append(f"{name.lower()}_qc")
    return [
        str(other)
        for other, variable in data.variables.items()
        if str(other).lower() in usual or (other in ancillary and "flag_meanings" in variable.attrs)
    ]


def _is_bad(flags: xr.Variable) -> xr.Variable:
    """By the flags' stated meanings, or else by the usual numbers."""
    attrs = flags.attrs
    meanings = str(attrs.get("flag_meanings", "")).split()
    codes = attrs.get("flag_values", attrs.get("flag_masks", []))
    codes = np.array(
        re.findall(r"-?\d+", codes) if isinstance(codes, str) else np.ravel(codes), int
    )
    cells = _cells(flags)
    if not meanings or len(meanings) != len(codes):
        return flags.copy(data=is_flagged(cells).reshape(flags.shape))
    bad = codes[[bool(BAD_MEANING.search(meaning)) for meaning in meanings]]
    numbers = pd.to_numeric(cells, errors="coerce")
    if "flag_values" in attrs:
        found = numbers.isin(bad)
    else:
        found = numbers.fillna(0).astype(int) & np.bitwise_or.reduce(bad) > 0
    return flags.copy(data=found.to_numpy().reshape(flags.shape))


def _cells(variable: xr.Variable) -> pd.Series:
    values = np.ravel(variable.values)
    if values.dtype.kind in "OSU":
        return pd.Series(
            [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values]
        )
    return pd.Series(values)


def _screened(data: xr.Dataset, name: str) -> xr.Variable:
    """INVALID where a flag, the valid range or common sense says so."""
    variable = data[name].variable.compute()
    if variable.dtype.kind == "O" and hasattr(variable.values.flat[0], "calendar"):
        stamps_us = np.round(seconds(data[name]) * 1e6).astype("M8[us]")
        variable = xr.Variable(variable.dims, stamps_us.reshape(variable.shape))
    numeric = variable.dtype.kind in "fiu"
    bad = variable.notnull() & (masked(data[name], data).variable if numeric else variable).isnull()
    for flags in _flag_names(data, name):
        if set(data[flags].dims) <= set(variable.dims):
            bad |= variable.notnull() & _is_bad(data[flags].variable)
    return variable.where(~bad, INVALID) if numeric else variable.where(~bad)


def _by_sample(data: xr.Dataset, variable: xr.Variable, dims: tuple[str, ...]) -> xr.Variable:
    """Repeat what a ragged array gives once for each profile or station, for each of its samples."""
    links = []
    for link in data.variables.values():
        if "sample_dimension" in link.attrs:
            counts = link.fillna(0).values.astype(int)
            samples = link.attrs["sample_dimension"]
            index = np.repeat(np.arange(len(counts)), counts)
            links.append(
                (link.dims[0], xr.Variable(samples, np.resize(index, data.sizes[samples])))
            )
        elif "instance_dimension" in link.attrs:
            links.append((link.attrs["instance_dimension"], link.fillna(0).astype(int)))
    for instances, index in links * len(links):  # stations hold profiles, which hold samples
        leads_on = index.dims[0] in dims or any(index.dims[0] == other for other, _ in links)
        if instances in variable.dims and instances not in dims and leads_on:
            variable = variable.isel({instances: index})
    return variable


def _rows(data: xr.Dataset, names: list[str]) -> pd.DataFrame:
    """A row for each element of the first variable. Those on other dimensions are left out."""
    first = data[names[0]]
    if first.size > MAX_CELLS:
        raise StreamphyError(f"'{names[0]}' has over {MAX_CELLS:,} values; replay it in parts")
    frame = {}
    for name in names:
        variable = _by_sample(data, _screened(data, name), first.dims)
        lone = [dim for dim in variable.dims if dim not in first.dims and variable.sizes[dim] == 1]
        variable = variable.squeeze(lone)
        if set(variable.dims) <= set(first.dims):
            frame[name] = _cells(variable.set_dims(dict(first.sizes)).transpose(*first.dims))
    return pd.DataFrame(frame)
