"""Fill values are missing, and real extremes are not."""

import netCDF4
import numpy as np
import pytest

from grids import frames_of, opened, plain
from streamphy_ros.datasets.gridded import Fields

NOISE = np.random.default_rng(0).random((8, 12, 12))
PACKING = {"scale_factor": 0.01, "add_offset": 273.15}
LAND = np.s_[:, :3, :2]
ONCE = np.s_[3, 5, 5]


def read(folder, stored, **attrs):
    """Write these very numbers, with no fill value declared."""
    plain(stored).drop_vars("v").to_netcdf(folder / "grid.nc")
    with netCDF4.Dataset(folder / "grid.nc", "a") as file:
        variable = file.createVariable("v", stored.dtype, ("time", "lat", "lon"))
        variable[:] = stored
        variable.setncatts(attrs)
    return frames_of(Fields(folder / "grid.nc", {"v": ""}))


@pytest.mark.parametrize(
    ("stored", "fill", "where", "attrs"),
    [
        (280 + NOISE, -9999, LAND, {}),
        (280 + NOISE, 9999, ONCE, {}),
        ((30 * NOISE - 2).astype("f4"), -99.9, ONCE, {}),
        (1100 * NOISE, -999, ONCE, {}),
        (3000 * NOISE, 9999, LAND, {}),
        (NOISE.astype("f4"), 1e20, np.s_[2], {}),
        (NOISE, -1, LAND, {"FillValue": -1.0}),
        (280 + NOISE, 150, LAND, {"valid_range": [200.0, 330.0]}),
        (NOISE, -0.1, ONCE, {"valid_min": 0}),
        ((900 * NOISE).astype("i2"), -32767, ONCE, PACKING),
        ((30000 * NOISE - 20000).astype("i2"), -32767, LAND, {"scale_factor": 0.001}),
        ((900 * NOISE).astype("i2"), -9999, LAND, PACKING),
        ((900 * NOISE).astype("i2"), 901, ONCE, {**PACKING, "valid_range": np.int16([0, 900])}),
        ((900 * NOISE).astype("i2"), 901, ONCE, {**PACKING, "valid_range": [-3000, 900]}),
        ((900 * NOISE).astype("i2"), 1700, ONCE, {**PACKING, "valid_range": [270.0, 290.0]}),
        ((900 * NOISE).astype("i2"), 1700, ONCE, {**PACKING, "valid_range": [270, 290]}),
        ((99 * NOISE).astype("i1"), -3, ONCE, {"_Unsigned": "true", "valid_max": np.int8(-6)}),
    ],
)
def test_only_the_fill_is_missing(tmp_path, stored, fill, where, attrs):
    expected = stored * attrs.get("scale_factor", 1.0) + attrs.get("add_offset", 0)
    expected[where] = np.nan
    stored = stored.copy()
    stored[where] = fill
    np.testing.assert_allclose(read(tmp_path, stored, **attrs), expected, rtol=1e-6)


def test_a_file_may_use_several(tmp_path):
    stored = NOISE.copy()
    stored[0, 0, :3] = -9999, -999, 9999
    assert np.argwhere(np.isnan(read(tmp_path, stored)))[:, 2].tolist() == [0, 1, 2]


def hotspot(peak):
    y, x = np.indices((12, 12)) - 5
    return np.broadcast_to(peak * np.exp(-(x**2 + y**2)), NOISE.shape)


@pytest.mark.parametrize(
    ("stored", "attrs"),
    [
        (hotspot(9999), {}),
        (np.where(NOISE.max() == NOISE, 54321, NOISE), {}),
        (np.where(NOISE.max() == NOISE, 1000, 2).astype("i4"), {}),
        (np.maximum(990 + 20 * NOISE, 999), {}),  # a barometer
        (np.full_like(NOISE, 999), {}),
        (np.minimum(2e4 * NOISE, 9999), {}),  # saturated
        (np.where(NOISE.max() == NOISE, 32767, -32767 + 50 * NOISE).astype("i2"), PACKING),
        (
            np.where(NOISE > 0.5, 9000, -32767).astype("i2"),
            {"scale_factor": 1, "add_offset": 32767.0},
        ),
        (np.where(NOISE > 0.5, 0.1, 0).astype("f4"), {"valid_range": [0, 0.1]}),
    ],
)
def test_real_extremes_are_kept(tmp_path, stored, attrs):
    assert np.isfinite(read(tmp_path, stored, **attrs)).all()


def test_the_land_of_roms_is_missing(tmp_path):
    sea = NOISE[0] > 0.3
    data = plain(NOISE * sea).assign(mask_rho=(("lat", "lon"), 1.0 * sea))
    assert np.array_equal(np.isfinite(frames_of(opened(tmp_path, data))[1]), sea)
