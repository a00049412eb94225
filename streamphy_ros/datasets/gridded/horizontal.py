"""Where a variable's cells lie: in degrees, in a projection, or in metres of no known place."""

import re

import numpy as np
import pyproj
import xarray as xr

from ...core.arrays import Array
from ...core.errors import StreamphyError
from ...core.grid import Grid
from ...model.projection import Projection
from .axes import Axes, scale_to, stated_units
from .crs import declared_crs, in_metres
from .curvilinear import curvilinear
from .plane import Plane

MAX_MISMATCH = 1.0  # cells, between a declared projection and the file's latitudes and longitudes
COMPARED_NODES = 1000


def read_plane(dataset: xr.Dataset, variable: xr.DataArray, axes: Axes) -> Plane:
    if axes.lon is not None and axes.lat is not None and axes.lon.ndim == axes.lat.ndim == 1:
        return Plane.geographic(axes.lon.values.astype(float), axes.lat.values.astype(float))
    x, y = (variable[axes.dims[axis]] for axis in "xy")
    nodes = _nodes(axes)
    try:
        crs = declared_crs(dataset, variable, scale_to(x, "m") or 1)
    except StreamphyError:
        if nodes is None:
            raise
        crs = None
    projection = Projection(in_metres(crs)) if crs and crs.is_projected else None
    metres = _metres(x, y, crs)
    if nodes is not None and not (projection and metres and _agree(projection, metres, nodes)):
        return curvilinear(nodes, projection, metres)
    if metres:
        return Plane.metric(*metres, projection)
    return _without_lengths(x, y, crs)


def _nodes(axes: Axes) -> Array | None:
    """The longitude and latitude (y, x, 2) of every cell, if the file gives them."""
    if axes.lon is None or axes.lat is None:
        return None
    first, last = (
        np.stack([_on_cells(part, axes, frame) for part in (axes.lon, axes.lat)], -1)
        for frame in (0, -1)
    )
    if not np.allclose(first, last, rtol=0, atol=1e-4, equal_nan=True):
        raise StreamphyError(f"'{axes.lon.name}' changes with time; regrid to a fixed grid")
    return first


def _on_cells(coordinate: xr.DataArray, axes: Axes, frame: int) -> Array:
    once = coordinate.isel({axes.dims["time"]: frame}, missing_dims="ignore").squeeze()
    return once.transpose(axes.dims["y"], axes.dims["x"]).values.astype(float)


def _metres(x: xr.DataArray, y: xr.DataArray, crs: pyproj.CRS | None) -> tuple[Array, Array] | None:
    """The axes in metres, if they are lengths. Feet, or no units, are the projection's own."""
    x_scale, y_scale = (scale_to(axis, "m") for axis in (x, y))
    if crs and crs.is_projected and x.name in x.coords:
        own = crs.axis_info[0]
        in_feet = "foot" in own.unit_name and re.search("foot|feet|ft", stated_units(x).lower())
        if in_feet or not stated_units(x):
            x_scale = y_scale = own.unit_conversion_factor
    if not (x_scale and y_scale):
        return None
    return x.values.astype(float) * x_scale, y.values.astype(float) * y_scale


def _agree(projection: Projection, metres: tuple[Array, Array], nodes: Array) -> bool:
    every = slice(None, None, 1 + nodes.size // COMPARED_NODES)
    gaps = projection.from_earth(nodes.reshape(-1, 2)[every]) - Grid(metres).points[every]
    return not np.nanmedian(np.hypot(*gaps.T)) > MAX_MISMATCH * np.abs(np.diff(metres[0])).mean()


def _without_lengths(x: xr.DataArray, y: xr.DataArray, crs: pyproj.CRS | None) -> Plane:
    """Degrees, perhaps about a rotated pole, or else numbers that are taken as they stand."""
    values = (x.values.astype(float), y.values.astype(float))
    rotated = x.attrs.get("standard_name") == "grid_longitude"
    if crs and crs.is_geographic and crs.is_derived:
        return curvilinear(Projection(crs).to_earth(Grid(values).points).reshape(len(y), -1, 2))
    if rotated or (crs and (crs.is_projected or x.name not in x.coords)):
        raise StreamphyError(
            f"'{x.name}' and '{y.name}' do not say where the cells lie; "
            "add their latitudes and longitudes, or a grid mapping and axes in its units"
        )
    if (crs and crs.is_geographic) or stated_units(x).startswith("degree"):
        return Plane.geographic(*values)
    return Plane.metric(*values)
