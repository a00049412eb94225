"""Every value of a projected or curvilinear grid lies at its own latitude and longitude."""

import numpy as np
import pyproj
import pytest
import xarray as xr

from grids import POLAR, START_S, frames_of, known, nodes_of, on_nodes, opened, projected
from streamphy_ros import StreamphyError

X = 5000.0 * np.arange(14)
Y = 5000.0 * np.arange(11)
STEREOGRAPHIC = "+proj=stere +lat_0=90 +lat_ts=60 +lon_0=58 +R=6371000"
LAMBERT = "+proj=lcc +lat_0=40 +lat_1=30 +lat_2=60 +lon_0=-98 +R=6370000"
ROTATED = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 39.25,
    "grid_north_pole_longitude": -162.0,
}
UTM = {
    "grid_mapping_name": "transverse_mercator",
    "longitude_of_central_meridian": 9.0,
    "scale_factor_at_central_meridian": 0.9996,
    "false_easting": 500.0,
}


def wkt(code):
    return {"crs_wkt": pyproj.CRS(code).to_wkt()}


def with_nodes(data, lon, lat):
    return data.assign(nav_lon=(("y", "x"), lon), nav_lat=(("y", "x"), lat))


def roms(lon, lat):
    data = on_nodes(lon, lat, ("ocean_time", "eta_rho", "xi_rho"))
    cells = ("eta_rho", "xi_rho")
    staggered = (("eta_u", "xi_u"), lon[:, 1:])
    return data.assign(lon_u=staggered, lon_rho=(cells, lon), lat_rho=(cells, lat))


def turned(angle_deg, lon=5, lat=60):
    crs = f"+proj=aeqd +lon_0={lon} +lat_0={lat} +ellps=WGS84"
    cells = (X - 3e4 + 1j * (Y[:, None] - 2e4)) * np.exp(1j * np.radians(angle_deg))
    return pyproj.Proj(crs)(cells.real, cells.imag, inverse=True)


def wrf(crs, scale=1, **attrs):
    lon, lat = nodes_of(crs, scale * X + 9e5, scale * Y - 2e6)
    dims = ("Time", "south_north", "west_east")
    data = on_nodes(lon, lat, dims).drop_vars("Time").assign_attrs(attrs)
    data["Times"] = ("Time", [f"2024-05-21_0{hour}:00:00".encode() for hour in range(3)])
    data["XTIME"] = ("Time", [0, 60, 120], {"units": "minutes since simulation start"})
    data["T"] = data.v
    return data.assign_coords(
        XLONG=(dims, np.float32([lon] * 3)), XLAT=(dims, np.float32([lat] * 3))
    )


def polar(mapping=POLAR):
    return projected(STEREOGRAPHIC, X - 1.5e6, Y - 1.4e6, mapping, "km", 1000)


def unmapped():
    return with_nodes(polar().drop_vars("crs"), *nodes_of(STEREOGRAPHIC, X - 1.5e6, Y - 1.4e6))


def rotated_pole():
    data = projected(pyproj.CRS.from_cf(ROTATED), X / 1e5 - 9, Y / 1e5 + 5, ROTATED, "degrees")
    data.x.attrs["standard_name"] = "grid_longitude"
    return data


KINDS = {
    "polar, in km": polar,
    "a PROJ string": lambda: polar({"proj4": STEREOGRAPHIC}),
    "north first": lambda: projected(32632, X + 4e5, 5.2e6 - Y, wkt(32632), units=""),
    "false easting in km": lambda: projected(32632, X + 4e5, Y + 5e6, UTM, "kilometers", 1000),
    "feet": lambda: projected(2263, X + 9e5, Y + 2e5, wkt(2263), "US_survey_foot"),
    "no mapping": unmapped,
    "a wrong mapping": lambda: unmapped().assign(crs=((), 0, wkt(3413))),
    "rotated pole": rotated_pole,
    "WRF, Lambert": lambda: wrf(LAMBERT, 40, MAP_PROJ=1, TRUELAT1=30, TRUELAT2=60, STAND_LON=-98),
    "WRF, polar": lambda: wrf(STEREOGRAPHIC, 40, MAP_PROJ=2, TRUELAT1=60, TRUELAT2=0, STAND_LON=58),
    "WRF, Mercator": lambda: wrf("+proj=merc +lon_0=171.7 +R=6370000"),
    "WRF, no attributes": lambda: wrf(LAMBERT),
    "ROMS": lambda: roms(*turned(30)),
    "ROMS, northwards": lambda: roms(*turned(90)),
    "ROMS, westwards": lambda: roms(*turned(160, lat=-40)),
    "ROMS, on the equator": lambda: roms(*turned(-50, lon=180, lat=0)),
    "ROMS, at the pole": lambda: roms(*turned(30, lat=89.9)),
    "ROMS, at the south pole": lambda: roms(*turned(30, lat=-88)),
    "ROMS, transposed": lambda: roms(*turned(30)).assign(v=lambda data: data.v.T),
}


def errors(fields):
    return frames_of(fields)[0].ravel() - known(*fields.earth_points.T)


@pytest.mark.parametrize("kind", KINDS)
def test_cells_are_kept_and_lie_in_their_place(tmp_path, kind):
    fields = opened(tmp_path, KINDS[kind]())
    assert fields.grid.shape == (11, 14)
    assert fields.times.tolist() == [START_S, START_S + 3600, START_S + 7200]
    assert np.abs(errors(fields)).max() < 0.002  # some 200 m


def test_axes_in_metres_stay_the_files_own(tmp_path):
    bounds = opened(tmp_path, unmapped()).grid.bounds
    np.testing.assert_allclose(bounds, [(-1.5e6, -1.435e6), (-1.4e6, -1.35e6)], atol=50)


def test_a_recipes_axes_do_not_hide_what_the_file_says(tmp_path):
    fields = opened(tmp_path, wrf(LAMBERT), axes=["time", "y", "x"])
    assert fields.times[1] == START_S + 3600 and np.abs(errors(fields)).max() < 0.002


def test_axes_that_the_recipe_names_keep_their_coordinates(tmp_path):
    data = on_nodes(*turned(0), ("time", "row", "column"))
    data.v.attrs["units"] = "K"
    fields = opened(tmp_path, data, axes=["time", "y", "x"])
    assert fields.times[1] == START_S + 3600 and fields.fields[0].units == "K"


def test_a_grid_that_follows_a_bay_is_interpolated(tmp_path):
    angle, radius = np.meshgrid(np.linspace(0, 3, 60), np.linspace(0.3, 0.6, 15))
    data = roms(5 + 2 * radius * np.cos(angle), 60 + radius * np.sin(angle))
    data.v[:, :, 50:] = np.nan
    fields = opened(tmp_path, data)
    east, north = ((fields.earth_points - (5, 60)) / (2, 1)).T
    radii = np.hypot(east, north)
    angles = np.arctan2(north, east)
    within = (abs(radii - 0.45) < 0.15) & (angles > 0) & (angles < 2.48)
    beyond = (abs(radii - 0.45) > 0.17) | (angles > 2.55) | (angles < -0.05)
    assert within.sum() > 500 and np.abs(errors(fields)[within]).max() < 0.002
    assert np.isnan(errors(fields)[beyond]).all()


def test_a_global_ocean_grid_is_interpolated_to_degrees(tmp_path):
    lon, lat = np.meshgrid(73 + 4.0 * np.arange(90), np.linspace(-70, 70, 36))
    lat = lat + 0.1 * lat.clip(0) * np.sin(np.radians(lon))
    data = with_nodes(on_nodes(lon, lat), (lon + 180) % 360 - 180, lat)
    data.v[:] = lat + 10 * np.cos(np.radians(lon))
    fields = opened(tmp_path, data)
    lon, lat = fields.earth_points.T
    error = frames_of(fields)[0].ravel() - lat - 10 * np.cos(np.radians(lon))
    assert fields.grid.geographic and np.abs(error[np.abs(lat) < 60]).max() < 0.1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: polar({"grid_mapping_name": "cubed_sphere"}), "grid mapping 'crs'"),
        (lambda: polar().drop_vars(["x", "y"]), "do not say where"),
        (lambda: rotated_pole().drop_vars("crs"), "do not say where"),
        (lambda: roms(*np.zeros((2, 3, 4))), "span no area"),
        (
            lambda: wrf(LAMBERT).assign(XLAT=lambda d: d.XLAT + xr.Variable("Time", [0, 0, 1])),
            "changes with time",
        ),
    ],
)
def test_cells_of_no_known_place_are_refused(tmp_path, make, cause):
    with pytest.raises(StreamphyError, match=cause):
        opened(tmp_path, make())
