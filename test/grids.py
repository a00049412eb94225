"""Gridded files of a field that is known at every latitude and longitude."""

import numpy as np
import pyproj
import xarray as xr

from streamphy_ros.datasets.gridded import Fields

HOURS = {"units": "hours since 2024-05-21"}
START_S = 1716249600
POLAR = {
    "grid_mapping_name": "polar_stereographic",
    "straight_vertical_longitude_from_pole": 58.0,
    "latitude_of_projection_origin": 90.0,
    "standard_parallel": 60.0,
    "earth_radius": 6371000.0,
}


def known(lon, lat, hours=0):
    """Smooth over the whole Earth, and changing by about 1 in 100 km."""
    lon, lat = np.radians([lon, lat])
    return np.sin(60 * np.cos(lat) * np.sin(lon) + hours / 3) + np.cos(60 * lat - hours / 5)


def on_nodes(lon, lat, dims=("time", "y", "x"), frames=3):
    values = [known(lon, lat, hours) for hours in range(frames)]
    return xr.Dataset({"v": (dims, values)}, {dims[0]: (dims[0], range(frames), HOURS)})


def nodes_of(crs, x, y):
    return pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*np.meshgrid(x, y))


def projected(crs, x, y, mapping, units="m", metres=1, frames=3):
    """`x` and `y` are in the projection's units, and `metres` of those make one of the file's."""
    data = on_nodes(*nodes_of(crs, x, y), frames=frames)
    data["crs"] = ((), 0, mapping)
    data.v.attrs["grid_mapping"] = "crs"
    attrs = {"units": units} if units else {}
    return data.assign_coords(x=("x", x / metres, attrs), y=("y", y / metres, attrs))


def plain(values=None, **attrs):
    values = 280 + np.random.default_rng(0).normal(size=(8, 5, 6)) if values is None else values
    frames, rows, columns = values.shape
    time = ("time", np.arange(frames), HOURS)
    axes = {"time": time, "lat": 48.0 + np.arange(rows), "lon": 1.0 * np.arange(columns)}
    return xr.Dataset({"v": (tuple(axes), values, attrs)}, axes)


def opened(folder, data, **options):
    data.to_netcdf(folder / "grid.nc")
    return Fields(folder / "grid.nc", {"v": ""}, **options)


def frames_of(fields):
    return fields.read(0, slice(None))[..., 0]
