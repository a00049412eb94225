"""A vertical axis as heights in metres: from depths, pressures or terrain-following levels."""

import re
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import cf_xarray  # noqa: F401  (it adds `Dataset.cf`)
import numpy as np
import xarray as xr

from ...core.arrays import Array
from ...core.errors import StreamphyError
from .axes import Axes, scale_to, stated_units

GRAVITY = 9.81  # m/s², as in WRF
DBAR_PA = 1e4  # about a metre of sea water
SEA_LEVEL_PA = 101_325
TROPOPAUSE_PA = 22_632


class Levels(NamedTuple):
    """Ascending heights, and what takes frames (T, z, y, x) from the file's levels to them."""

    heights_m: Array
    regrid: Callable[[Array], Array]


def read_levels(dataset: xr.Dataset, axes: Axes) -> Levels:
    z = dataset[axes.dims["z"]]
    if "formula_terms" in z.attrs or str(z.name).startswith("bottom_top"):
        # These are as large as a frame, so they are computed anew for each use.
        columns = partial(_columns, dataset, axes)
        heights_m = np.nanquantile(np.unique(columns()), np.linspace(0, 1, len(z)))
        return Levels(heights_m, lambda frames: _interpolated(frames, columns(), heights_m))
    heights_m, order = np.unique(_heights_m(z), return_index=True)
    return Levels(heights_m, lambda frames: frames[:, order])


def _heights_m(z: xr.DataArray) -> Array:
    values = z.values.astype(float)
    name = f"{z.name} {z.attrs.get('standard_name', '')}".lower()
    if pascals := scale_to(z, "Pa"):
        in_water = pascals == DBAR_PA or "sea_water" in name
        return -values * pascals / DBAR_PA if in_water else _pressure_altitude_m(values * pascals)
    metres = scale_to(z, "m")
    if not metres and not re.search(r"^z |depth|height|alt", name):
        raise _no_heights(z.name, f"their units are '{stated_units(z)}'")
    down = str(z.attrs.get("positive", "down" if "depth" in name else "up")).lower() == "down"
    return values * (metres or 1) * (-1 if down else 1)


def _no_heights(dim: Hashable, cause: str) -> StreamphyError:
    return StreamphyError(
        f"the levels along '{dim}' have no known heights, since {cause}; "
        "give them in m or hPa, or select one level"
    )


def _pressure_altitude_m(pascals: Array) -> Array:
    """In the International Standard Atmosphere, taken as isothermal above 11 km."""
    below = 44_330.8 * (1 - (pascals / SEA_LEVEL_PA) ** 0.190263)
    above = 11_000 + 6341.6 * np.log(TROPOPAUSE_PA / pascals)
    return np.where(pascals > TROPOPAUSE_PA, below, above)


def _columns(dataset: xr.Dataset, axes: Axes) -> Array:
    """The height (z, y, x) of every node, with the sea or the atmosphere at rest."""
    dim = axes.dims["z"]
    first = dataset.isel({axes.dims["time"]: slice(1)})
    try:
        heights = _wrf_heights(first, dim) if "bottom_top" in str(dim) else _cf_heights(first, dim)
        return heights.squeeze().transpose(*(axes.dims[axis] for axis in "zyx")).values
    except (KeyError, ValueError, NotImplementedError) as error:
        cause = "the file lacks the terms that give them for this variable's own cells"
        raise _no_heights(dim, cause) from error


def _wrf_heights(dataset: xr.Dataset, dim: Hashable) -> xr.DataArray:
    faces = dataset["PHB"] / GRAVITY
    if dim in faces.dims:
        return faces
    stagger = "bottom_top_stag"
    centres = (faces.isel({stagger: slice(1, None)}) + faces.isel({stagger: slice(-1)})) / 2
    return centres.rename({stagger: dim})


def _cf_heights(dataset: xr.Dataset, dim: Hashable) -> xr.DataArray:
    z = dataset[dim]
    if "ocean" not in z.attrs["standard_name"] and "height" not in z.attrs["standard_name"]:
        raise NotImplementedError("pressures that move with the weather")
    words = z.attrs["formula_terms"].replace(":", " ").split()
    terms = dict(zip(words[::2], words[1::2], strict=True))
    needed = dataset[[name for term, name in terms.items() if term != "eta"]].copy()
    if "eta" in terms:
        # cf_xarray insists on the standard names, which ROMS leaves out.
        depth = needed[terms["depth"]]
        depth.attrs["standard_name"] = "sea_floor_depth_below_geoid"
        needed[terms["eta"]] = (0 * depth).assign_attrs(
            standard_name="sea_surface_height_above_geoid"
        )
    needed.cf.decode_vertical_coords(outnames={dim: "heights"})
    return needed["heights"]


def _interpolated(frames: Array, columns: Array, heights_m: Array) -> Array:
    """Linear within each column; NaN from half a layer below it, and from a layer above."""
    if np.nanmean(columns[0]) > np.nanmean(columns[-1]):
        frames = frames[:, ::-1]
        columns = columns[::-1]
    result = np.empty(frames.shape, "f4")
    y, x = np.indices(columns.shape[1:])
    for level, height_m in enumerate(heights_m):
        below = ((columns <= height_m).sum(0) - 1).clip(0, len(columns) - 2)
        low = columns[below, y, x]
        with np.errstate(divide="ignore", invalid="ignore"):  # a dry column has no depth
            weight = (height_m - low) / (columns[below + 1, y, x] - low)
        weight = np.where((weight >= -0.5) & (weight <= 2), weight.clip(0, 1), np.nan)
        result[:, level] = (1 - weight) * frames[:, below, y, x] + weight * frames[
            :, below + 1, y, x
        ]
    return result
