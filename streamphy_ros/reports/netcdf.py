"""Maps as CF NetCDF, placed on the Earth where the mission was."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import xarray as xr

from .. import __version__
from ..arrays import Array
from ..config import Variable
from ..errors import StreamphyError
from ..files import staged
from ..grid import Grid
from ..inputs.site import Site
from ..mission import Mission
from ..model.folder import CALENDAR_FROM_S


def safe_name(name: str) -> str:
    """NetCDF takes no slash or control character in a name, and few as its first."""
    name = re.sub(r"[/\x00-\x1f\x7f]", "_", name.strip())
    return name if re.match(r"\w", name) else f"_{name}"


class Layout:
    """The output's grid: the estimator's own, or one of latitude and longitude laid over it."""

    def __init__(self, grid: Grid, site: Site, has_model: bool) -> None:
        self.source, self.site, self.grid = grid, site, grid
        self.regrid = site.on_earth and not has_model
        if self.regrid:
            earth = self._earth(grid)
            earth[:, 0] = (earth[:, 0] - earth[0, 0] + 180) % 360 - 180 + earth[0, 0]
            earth[:, 0] += 360 * (earth[:, 0].min() < -180)
            self.grid = Grid.regular(
                np.column_stack([earth.min(0), earth.max(0)]), grid.shape, True
            )
            places = np.pad(self.grid.points, [(0, 0), (0, 3 - len(grid.axes))])
            points = site.to_domain(site.from_earth(places))[:, : len(grid.axes)]
            self.cells, self.weights = grid.corners(points)
            self.weights[~grid.contains(points)] = np.nan

    def _earth(self, grid: Grid) -> Array:
        return self.site.to_earth(self.site.to_map(grid.points))

    def __call__(self, frames: Array) -> Array:
        """Frames (T, *source.shape) on the output's grid."""
        if not self.regrid:
            return frames
        return np.array(
            [(frame.take(self.cells) * self.weights).sum(1) for frame in frames], "f4"
        ).reshape(frames.shape)

    def dataset(
        self, times: Array, variables: Sequence[Variable], layers: dict[str, tuple[str, Array]]
    ) -> xr.Dataset:
        """`layers` maps a suffix to a description and values ([T,] *source.shape, C)."""
        names = [safe_name(variable.name) for variable in variables]
        vertical = "level" if "z" in names else "z"
        flat = ("lon", "lat") if self.grid.geographic else ("x", "y")
        dims = (*flat, vertical)[: len(self.grid.axes)]
        data = xr.Dataset(attrs={"Conventions": "CF-1.8", "source": f"streamphy_ros {__version__}"})
        described: dict[str, dict[str, Any]] = {
            "lon": {"standard_name": "longitude", "units": "degrees_east", "axis": "X"},
            "lat": {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"},
            "x": {"standard_name": "projection_x_coordinate", "units": "m", "axis": "X"},
            "y": {"standard_name": "projection_y_coordinate", "units": "m", "axis": "Y"},
            vertical: {"long_name": "height", "units": "m", "axis": "Z", "positive": "up"},
        }
        for dim, axis in zip(dims, self.grid.axes, strict=True):
            data.coords[dim] = (dim, axis, described[dim])
        units = (
            "seconds since 1970-01-01 00:00:00" if np.abs(times).max() > CALENDAR_FROM_S else "s"
        )
        data.coords["time"] = (
            "time",
            times,
            {"standard_name": "time", "units": units, "axis": "T"},
        )
        if self.site.on_earth:
            data["crs"] = ((), 0, self._crs().to_cf())
        if self.site.on_earth and not self.grid.geographic:
            plane = Grid(self.grid.axes[:2])
            for name, values in zip(("lon", "lat"), self._earth(plane).T, strict=True):
                data.coords[name] = (
                    ("y", "x"),
                    values.reshape(plane.shape),
                    {"units": described[name]["units"]},
                )
        for suffix, (description, values) in layers.items():
            for index, (name, variable) in enumerate(zip(names, variables, strict=True)):
                attrs = {"long_name": f"{variable.name}{description}"} | (
                    {"units": variable.units} if variable.units else {}
                )
                part, key = (
                    values[..., index].astype("f4"),
                    name + "_value" * (name in data.coords or name == "crs") + suffix,
                )
                if part.ndim == 1:
                    data[key] = ("time", part, attrs)
                    continue
                attrs |= {"grid_mapping": "crs"} if self.site.on_earth else {}
                timed = part.ndim > len(dims)
                data[key] = (
                    ("time",) * timed + dims[::-1],
                    self(part) if timed else self(part[None])[0],
                    attrs,
                )
        return data

    def _crs(self) -> pyproj.CRS:
        if self.grid.geographic or self.site.origin is None:
            return pyproj.CRS.from_epsg(4326)
        # A placed model's own axes are an oblique projection about its zero, turned and scaled.
        lon, lat = self.site.to_earth(self.site.to_map(np.zeros((1, 2))))[0]
        place = self.site.placement
        return pyproj.CRS(
            proj="omerc",
            lat_0=lat,
            lonc=lon,
            alpha=1e-6,
            gamma=place.rotation_deg + 1e-6,
            k_0=1 / place.scale,
            ellps="WGS84",
        )


def write(data: xr.Dataset, path: Path) -> None:
    encoding = {name: {"_FillValue": None} for name in data.coords}
    data.to_netcdf(path, engine="netcdf4", encoding=encoding)


def write_snapshot(path: Path, mission: Mission) -> None:
    if mission.estimator.time is None:
        raise StreamphyError("there is no map yet")
    field, grid = mission.estimator.field(), mission.estimator.area.grid()
    mean, std = (part.reshape(1, *grid.shape, -1) for part in (field.mean, field.std))
    times = np.array([field.time + mission.intake.clock.leap])
    layers = {"": ("", mean), "_std": (", standard deviation of the estimate", std)}
    with staged(path.parent) as scratch:
        write(
            Layout(grid, mission.site, bool(mission.model)).dataset(
                times, mission.variables, layers
            ),
            scratch / path.name,
        )
