"""Which dimension of a variable is time, x, y or z, and which variables give their coordinates."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr
from cf_xarray.criteria import coordinate_criteria

from ...core import units
from ...core.errors import StreamphyError

_STAGGER = r"(_(rho|psi|[uvmct]|\d))?"
NAMES = {
    "lon": r"(nav_|geo|[xtu])?lon(g|gitude)?s?" + _STAGGER,
    "lat": r"(nav_|geo|[xtu])?lat(itude)?s?" + _STAGGER,
    "time": r"(valid_|ocean_|x)?time(_counter)?|t|date|juld",
    "x": r"x|easting|grid_longitude",
    "y": r"y|northing|grid_latitude",
    "z": r"z|depth[tuvw]?|height|alt(itude)?|(pressure_|[pz])?lev(el)?|s_(rho|w)|bottom_top(_stag)?",
    "run": r"run|member|number|realization|sample|record|trajectory|batch",
    "version": r"expver",  # ERA5's final and preliminary data, which fill each other's gaps
}
CF_ROLES = {"T": "time", "X": "x", "Y": "y", "Z": "z", "vertical": "z"}
UNIT_SYMBOLS = {"kilometer": "km", "kilometre": "km", "hectopascal": "hPa", "centimeter": "cm"}
SINCE_A_DATE = re.compile(r" +since +(?=.*\d)", re.IGNORECASE)
HORIZONTAL = {"lon": "x", "lat": "y"}


def role(name: Hashable, attrs: Mapping[Hashable, Any]) -> str | None:
    """What a coordinate gives, by its CF attributes or its name: a key of `NAMES`."""

    def meets(key: str) -> bool:
        return any(str(attrs.get(a)) in values for a, values in coordinate_criteria[key].items())

    def named(text: object) -> list[str]:
        return [key for key, pattern in NAMES.items() if re.fullmatch(pattern, str(text).lower())]

    found = [
        *named(attrs.get("standard_name")),
        *(key[:3] for key in ("longitude", "latitude") if meets(key)),
        *named(name),
        *(axis for key, axis in CF_ROLES.items() if meets(key)),
    ]
    return found[0] if found else None


def stated_units(variable: xr.DataArray) -> str:
    return str(variable.attrs.get("units", "")).strip()


def scale_to(coordinate: xr.DataArray, wanted: str) -> float | None:
    """The factor from a coordinate's units to `wanted`, if they measure the same thing."""
    given = stated_units(coordinate).lower().removesuffix("s")
    try:
        return units.conversion(UNIT_SYMBOLS.get(given, given) or "none", wanted)[0]
    except StreamphyError:
        return None


def _is_dated(variable: xr.DataArray) -> bool:
    return variable.dtype.kind == "M" or bool(SINCE_A_DATE.search(stated_units(variable)))


def holds_a_grid(dataset: xr.Dataset) -> bool:
    """False where positions belong to stations, tracks or the nodes of a mesh."""
    roles = {name: role(name, variable.attrs) for name, variable in dataset.variables.items()}
    clocks = [dataset[name] for name in roles if _is_dated(dataset[name]) or name == "time"]
    in_time = {dim for clock in clocks for dim in clock.dims}
    in_time |= {dim for dim in dataset.dims if role(dim, {}) == "time"}
    xs = [dataset[name] for name in roles if roles[name] in ("x", "lon")]
    ys = [dataset[name] for name in roles if roles[name] in ("y", "lat")]
    if not xs or any(x.name in dataset.dims for x in xs):
        return True
    planes = [{*x.dims, *y.dims} - in_time for x in xs for y in ys]
    series = [set(v.dims) for v in dataset.data_vars.values() if in_time.intersection(v.dims)]
    return any(len(plane) == 2 and plane < dims for plane in planes for dims in series)


@dataclass(frozen=True)
class Axes:
    """A variable's dimensions by role, less those of length one, and its coordinates."""

    dims: dict[str, Hashable]
    time: xr.DataArray
    lon: xr.DataArray | None  # along one dimension, or along y and x and perhaps time
    lat: xr.DataArray | None

    @classmethod
    def of(cls, dataset: xr.Dataset, name: Hashable) -> "Axes":
        variable = dataset[name]
        candidates = _coordinates(dataset, variable)
        lon, lat = (
            next((c for c in candidates if role(c.name, c.attrs) == key), None)
            for key in HORIZONTAL
        )
        roles = {dim: _own_role(variable[dim]) for dim in variable.dims}
        time = _time(candidates, roles)
        if time is not None:
            roles[time.dims[0]] = "time"
        if lon is not None and lat is not None:
            spanned = dict.fromkeys(dim for dim in (*lat.dims, *lon.dims) if roles[dim] != "time")
            unnamed = [dim for dim in spanned if roles[dim] is None]
            roles.update(zip(unnamed, (a for a in "yx" if a not in roles.values()), strict=False))
        dims = _by_role(variable, roles)
        return cls(dims, variable[dims["time"]] if time is None else time, lon, lat)


def _coordinates(dataset: xr.Dataset, variable: xr.DataArray) -> list[xr.DataArray]:
    """Whatever lies along the variable's dimensions; first those that it names as coordinates."""
    named = [*variable.dims, *str(variable.encoding.get("coordinates", "")).split()]
    return [
        dataset[name]
        for name in dict.fromkeys([*named, *dataset.variables])
        if name in dataset.variables
        and name != variable.name
        and set() < set(dataset.variables[name].dims) <= set(variable.dims)
    ]


def _own_role(coordinate: xr.DataArray) -> str | None:
    found = role(coordinate.name, coordinate.attrs)
    if found is None and _is_dated(coordinate):
        return "time"
    if found is None and ("positive" in coordinate.attrs or scale_to(coordinate, "Pa")):
        return "z"
    return HORIZONTAL.get(str(found), found)


def _time(candidates: list[xr.DataArray], roles: dict[Hashable, str | None]) -> xr.DataArray | None:
    """Dates win over counts, and the time that a forecast is for over the time of its making."""
    dims = [dim for dim in roles if roles[dim] == "time"] or list(roles)
    clocks = [
        c
        for c in candidates
        if c.ndim == 1 and c.dims[0] in dims and (_is_dated(c) or role(c.name, c.attrs) == "time")
    ]

    def rank(clock: xr.DataArray) -> tuple[bool, bool]:
        counted = clock.dtype.kind in "fiu" and not _is_dated(clock)
        return counted, clock.attrs.get("standard_name") == "forecast_reference_time"

    return min(clocks, key=rank, default=None)


def _by_role(variable: xr.DataArray, roles: dict[Hashable, str | None]) -> dict[str, Hashable]:
    dims: dict[str, Hashable] = {}
    for dim, axis in roles.items():
        if variable.sizes[dim] == 1 and axis != "time":
            continue
        if axis is None or axis in dims:
            raise StreamphyError(
                f"'{variable.name}' has an axis '{dim}' that is not time, x, y, z or run; "
                "select or merge it first, or name it under `axes` in the recipe"
            )
        dims[axis] = dim
    if missing := {"time", "x", "y"} - set(dims):
        raise StreamphyError(
            f"'{variable.name}' has axes {variable.dims} but no {' or '.join(sorted(missing))}; "
            "give a field on a grid over time"
        )
    return dims
