"""Open NetCDF, HDF5 and NumPy files as data sets that follow the CF conventions."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import xarray as xr

from ...core.errors import StreamphyError, file_errors
from .axes import Axes

NUMPY_SUFFIXES = (".npy", ".npz")
UNNAMED = "phony_dim"  # how the NetCDF library calls the dimensions of plain HDF5
# CF's attributes, and how they are spelt in lower case with no underscores.
SPELLINGS = {
    "units": ("units", "unit"),
    "calendar": ("calendar", "calendartype"),
    "scale_factor": ("scalefactor",),
    "add_offset": ("addoffset",),
    "missing_value": ("missingvalue", "fillvalue", "nodata", "nodatavalue"),
}


def open_netcdf(path: str | Path, decode_times: bool = True) -> xr.Dataset:
    """Still unread. Values will be unpacked, and NaN where they equal a declared fill value."""
    with file_errors(path, "NetCDF"):
        raw = xr.open_dataset(path, engine="netcdf4", decode_cf=False, cache=False)
        for variable in raw.variables.values():
            _respell(variable.attrs)
        return xr.decode_cf(raw, decode_times=decode_times, decode_timedelta=False)


def _respell(attrs: dict[Hashable, object]) -> None:
    plain = {str(k).lower().replace("_", ""): v for k, v in attrs.items() if k != "_FillValue"}
    for name, spellings in SPELLINGS.items():
        for spelling in plain.keys() & spellings:
            attrs.setdefault(name, plain[spelling])


def open_gridded(
    path: Path, name: str, axes: Sequence[str] | None, step_s: float | None
) -> xr.Dataset:
    """Open NetCDF, HDF5, `.npz` or `.npy`, whose one array is called `name`.

    `axes` and `step_s` describe the arrays of a file that does not name its own axes.
    """
    if path.suffix in NUMPY_SUFFIXES:
        if axes is None:
            raise StreamphyError(
                f"{path} does not name its axes; give NetCDF, or train with a recipe that "
                "names them: `axes: [run, time, y, x]`"
            )
        dataset = _open_numpy(path, name)
    else:
        dataset = open_netcdf(path, decode_times=False)
        with file_errors(path, "NetCDF"):
            dataset = _with_wrf_times(dataset)
    if axes is None or any(_names_its_axes(dataset, key) for key in dataset.data_vars):
        return dataset
    with file_errors(path, "gridded data"):
        named = _with_axes(dataset, axes, path)
    bare = all(str(dim).startswith(UNNAMED) for dim in dataset.dims)
    if bare and "time" in named.dims and "time" not in named.coords:
        named["time"] = ("time", np.arange(named.sizes["time"]) * (step_s or 1.0), {"units": "s"})
    return named


def _open_numpy(path: Path, name: str) -> xr.Dataset:
    with file_errors(path, "NumPy data"):
        stored = np.load(path, mmap_mode="r")
        arrays = {name: stored} if path.suffix == ".npy" else dict(stored)
    return xr.Dataset(
        {k: ([f"{UNNAMED}_{k}_{axis}" for axis in range(a.ndim)], a) for k, a in arrays.items()}
    )


def _with_wrf_times(dataset: xr.Dataset) -> xr.Dataset:
    """WRF writes its dates as text, such as 2024-05-21_00:00:00."""
    text = dataset.get("Times")
    if text is None or text.ndim != 1 or text.dtype.kind not in "SUO":
        return dataset
    return dataset.assign_coords({text.dims[0]: np.char.replace(text.values.astype(str), "_", "T")})


def _names_its_axes(dataset: xr.Dataset, name: Hashable) -> bool:
    with suppress(StreamphyError):
        return bool(Axes.of(dataset, name))
    return False


def _with_axes(dataset: xr.Dataset, axes: Sequence[str], path: Path) -> xr.Dataset:
    """The arrays that have as many dimensions as `axes`, and their coordinates, on those axes."""
    fields = [key for key, array in dataset.data_vars.items() if array.ndim == len(axes)]
    if not fields:
        raise StreamphyError(
            f"no array in {path} has the recipe's axes {axes}; fix `axes` or give other data"
        )
    renamed = dict(zip(dataset[fields[0]].dims, axes, strict=True))
    variables = {}
    for key, stored in dataset.variables.items():
        variable = stored.to_base_variable()
        if key in fields:
            variable.dims = axes
        elif key in axes and key not in renamed:
            variable.dims = (key,)
        else:
            variable.dims = [renamed.get(dim, dim) for dim in variable.dims]
        variables[renamed.get(key, key)] = variable
    return xr.Dataset(variables, attrs=dataset.attrs)
