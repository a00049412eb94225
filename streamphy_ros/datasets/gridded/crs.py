"""The coordinate reference system that a file declares."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyproj
import xarray as xr

from ...core.errors import StreamphyError

Attributes = tuple[tuple[str, Any], ...]  # hashable, since building a CRS takes long
AS_TEXT = ("proj4", "proj4_params", "proj4text", "proj4string", "proj_params", "epsg_code")
WKT = ("crs_wkt", "spatial_ref")
WRF_RADIUS_M = 6_370_000


def declared_crs(dataset: xr.Dataset, variable: xr.DataArray, metres: float) -> pyproj.CRS | None:
    """From a CF grid mapping or WRF's attributes. `metres` is the unit of the file's x and y."""
    named = str({**variable.attrs, **variable.encoding}.get("grid_mapping", "")).partition(":")[0]
    for name in (named, *variable.coords):
        attrs = dataset[name].attrs if name in dataset.variables else {}
        if attrs.keys() & {"grid_mapping_name", *WKT, *AS_TEXT}:
            items = tuple((key, _hashable(value)) for key, value in attrs.items())
            return _from_mapping(str(name), items, metres)
    return _from_wrf(dataset.attrs)


def _hashable(value: Any) -> Any:
    return tuple(value.tolist()) if np.ndim(value) else np.asarray(value).item()


@functools.lru_cache(16)
def _from_mapping(name: str, items: Attributes, metres: float) -> pyproj.CRS:
    attrs = dict(items)
    for key in attrs.keys() & {"false_easting", "false_northing"}:
        attrs[key] *= metres
    for crs in _readings(attrs):
        return crs
    raise StreamphyError(
        f"the grid mapping '{name}' gives no projection that PROJ knows; add its `crs_wkt`"
    )


def _readings(attrs: dict[str, Any]) -> Iterator[pyproj.CRS]:
    """PROJ's own text comes first, since CF's attributes often leave out the Earth's shape."""
    for key in (*WKT, *AS_TEXT):
        with suppress(KeyError, pyproj.exceptions.CRSError):
            yield pyproj.CRS(attrs[key])
    with suppress(KeyError, pyproj.exceptions.CRSError):
        yield pyproj.CRS.from_cf(attrs)


def _from_wrf(attrs: dict[str, Any]) -> pyproj.CRS | None:
    """Lambert or polar stereographic. WRF's Mercator grids follow the meridians and parallels."""
    if not {"MAP_PROJ", "TRUELAT1", "TRUELAT2", "STAND_LON"} <= attrs.keys():
        return None
    first = float(attrs["TRUELAT1"])
    second = float(attrs["TRUELAT2"]) if abs(attrs["TRUELAT2"]) <= 90 else first
    kinds: dict[int, dict[str, Any]] = {
        1: {"proj": "lcc", "lat_0": first, "lat_1": first, "lat_2": second},
        2: {"proj": "stere", "lat_0": 90 if first > 0 else -90, "lat_ts": first},
    }
    parameters = kinds.get(int(attrs["MAP_PROJ"]))
    if parameters is None:
        return None
    return pyproj.CRS({**parameters, "lon_0": float(attrs["STAND_LON"]), "R": WRF_RADIUS_M})


def in_metres(crs: pyproj.CRS) -> pyproj.CRS:
    if crs.axis_info[0].unit_conversion_factor == 1:
        return crs
    with warnings.catch_warnings():  # that a PROJ string holds less than WKT
        warnings.simplefilter("ignore", UserWarning)
        parameters = crs.to_dict()
    parameters.pop("to_meter", None)
    return pyproj.CRS({**parameters, "units": "m"})
