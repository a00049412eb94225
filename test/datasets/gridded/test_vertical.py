"""Levels become heights in metres, upwards."""

import numpy as np
import pytest
import xarray as xr

from grids import frames_of, opened, plain
from streamphy_ros import StreamphyError


def on_levels(dim, levels, **attrs):
    """Each level holds its own number."""
    z = xr.DataArray(range(len(levels)), {dim: (dim, levels, attrs)}, [dim])
    return 0 * plain() + z


@pytest.mark.parametrize(
    ("dim", "levels", "attrs", "heights_m"),
    [
        ("level", [1000, 500, 100], {"units": "millibars"}, [111, 5574, 16180]),
        ("isobaric", [85000, 92500], {"units": "Pa", "positive": "down"}, [1457, 762]),
        ("pres", [5, 100], {"units": "dbar"}, [-5, -100]),
        ("z_t", [500, 1500], {"units": "centimeters", "positive": "DOWN"}, [-5, -15]),
        ("lev", [5, 15], {"units": "m", "standard_name": "depth"}, [-5, -15]),
        ("altitude", [1, 2], {"units": "km"}, [1000, 2000]),
    ],
)
def test_fixed_levels(tmp_path, dim, levels, attrs, heights_m):
    fields = opened(tmp_path, on_levels(dim, levels, **attrs))
    np.testing.assert_allclose(fields.grid.axes[2], sorted(heights_m), atol=1)
    assert frames_of(fields)[0, :, 0, 0].tolist() == np.argsort(heights_m).tolist()


def roms():
    """A field that equals its own height, over a sloping bottom."""
    s = (np.arange(10) + 0.5) / 10 - 1
    terms = "s: s_rho C: Cs_r eta: zeta depth: h depth_c: hc"
    data = on_levels("s_rho", s, standard_name="ocean_s_coordinate_g2", formula_terms=terms)
    data = data.assign(Cs_r=("s_rho", -(s**2)), hc=5.0, h=20 + 30 * data.lon + 0 * data.lat)
    heights = data.h * (5 * data.s_rho + data.h * data.Cs_r) / (5 + data.h)
    return data.assign(v=0 * data.v + heights)


def wrf():
    """A field that equals its own height, over a hill."""
    data = on_levels("bottom_top", range(10)).drop_vars("bottom_top")
    faces = 0 * plain().v + 40 * data.lon + xr.Variable("bottom_top_stag", 50 * np.arange(11))
    heights = 40 * data.lon + 50 * data.v + 25
    return data.assign(v=heights, PHB=9.81 * faces)


@pytest.mark.parametrize(("make", "column", "ground_m"), [(roms, 0, -20), (wrf, 5, 200)])
def test_levels_that_follow_the_terrain(tmp_path, make, column, ground_m):
    data = make()
    fields = opened(tmp_path, data)
    heights_m = fields.grid.axes[2]
    profile = frames_of(fields)[2, :, 1, column]
    own = data.v.isel(lon=column)
    expected = np.where(
        heights_m < ground_m, np.nan, heights_m.clip(own.min().item(), own.max().item())
    )
    assert np.isnan(expected).any()
    np.testing.assert_allclose(profile, expected, atol=1e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: on_levels("level", [1000, 925]),
        lambda: on_levels("lev", [0.99, 0.9], units="sigma_level", positive="down"),
        lambda: roms().drop_vars("h"),
        lambda: wrf().drop_vars("PHB"),
    ],
)
def test_levels_of_no_known_height_are_refused(tmp_path, make):
    with pytest.raises(StreamphyError, match="no known heights.*select one level"):
        opened(tmp_path, make())
