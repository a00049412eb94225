"""Training files as users have them."""

import h5py
import numpy as np
import pytest
import xarray as xr

from streamphy_ros import StreamphyError
from streamphy_training.data.gridded import is_gridded, load
from streamphy_training.recipe import Recipe

DAYS = {"units": "days since 2000-01-01"}


def plain():
    values = 280 + np.random.default_rng(0).normal(size=(8, 3, 4)).round(2)
    return xr.DataArray(
        values,
        {"time": ("time", np.arange(8.0), DAYS), "lat": [48.0, 49, 50], "lon": [-2.0, -1, 0, 1]},
        name="t",
    )


def loaded(tmp_path, *parts, names=("t",), **recipe):
    paths = [tmp_path / f"{index}.nc" for index in range(len(parts))]
    for part, path in zip(parts, paths, strict=True):
        part.to_netcdf(path)
    return load(paths, names, Recipe(**recipe))


def physical(dataset):
    return dataset.frames[..., 0] * dataset.variables[0].scale + dataset.variables[0].offset


@pytest.mark.parametrize(
    "change",
    [
        lambda a: [a.isel(lat=slice(None, None, -1))],
        lambda a: [a.transpose("lon", "lat", "time").rename(time="valid_time", lat="Latitude")],
        lambda a: [a.assign_coords(lon=a.lon % 360).sortby("lon")],
        lambda a: [a.expand_dims(expver=[1])],
        lambda a: [xr.concat([a.where(a.time < 5), a.where(a.time >= 5)], "expver")],
        lambda a: [a[5:], a[:5]],
        lambda a: [a[[k]] for k in range(8)],
    ],
)
def test_layouts_give_one_dataset(tmp_path, change):
    dataset = loaded(tmp_path, *change(plain()))
    assert dataset.grid.bounds.tolist() == [[-2, 1], [48, 50]] and dataset.grid.geographic
    assert dataset.step_s == 86400 and dataset.runs == [range(8)]
    np.testing.assert_allclose(physical(dataset), plain().values.reshape(8, -1), atol=1e-4)


def test_packing_fill_values_land_and_depth(tmp_path):
    data = plain().expand_dims(depth=[0.0, 10], axis=1).copy()
    data[:, 1, 0, 0] = np.nan
    data[3, 0, 1, 1] = np.nan
    packed = data.copy()
    packed.encoding = {
        "dtype": "i2",
        "scale_factor": 0.01,
        "add_offset": 273.15,
        "_FillValue": -32767,
    }
    for variant in (packed, data.fillna(9.97e36)):
        dataset = loaded(tmp_path, variant)
        assert list(dataset.grid.axes[2]) == [-10, 0]
        assert not dataset.valid_mask[0, 0, 0]
        assert dataset.valid_mask.sum() == 23
        assert np.isnan(dataset.frames).sum() == 1 and dataset.variables[0].scale < 1.2


def test_calendars_and_uneven_steps(tmp_path):
    noleap = plain().assign_coords(
        time=("time", 55.0 + np.arange(8), {**DAYS, "calendar": "noleap"})
    )
    dataset = loaded(tmp_path, noleap)
    assert dataset.step_s == 86400 and dataset.runs == [range(8)]  # no frame for 29 February
    assert dataset.times[3:5].astype("M8[s]").astype(str).tolist() == [
        "2000-02-28T00:00:00",
        "2000-03-01T00:00:00",
    ]
    dataset = loaded(
        tmp_path, plain().assign_coords(time=("time", [0.0, 1, 2, 4, 5, 40, 41, 42], DAYS))
    )
    assert dataset.runs == [range(6), range(6, 9)]
    np.testing.assert_allclose(dataset.frames[3], dataset.frames[[2, 4]].mean(0), atol=1e-4)


def test_a_direction_is_learned_as_a_vector(tmp_path):
    bearings = (20 * (plain() - 280) % 360).rename("wind_dir").assign_attrs(units="degrees")
    dataset = loaded(tmp_path, bearings, names=["wind_dir"])
    assert [v.name for v in dataset.variables] == ["wind_dir_sin", "wind_dir_cos"]
    sines = np.sin(np.radians(bearings.values)).reshape(8, -1)
    np.testing.assert_allclose(physical(dataset), sines, atol=1e-5)
    assert dataset.variables[1].offset > 0.9


@pytest.mark.parametrize(
    ("positions", "values", "gridded"),
    [
        ("j i", "time j i", True),
        ("Time j i", "Time j i", True),
        ("station", "time station", False),
        ("drifter time", "drifter time", False),
        ("time", "time level", False),
    ],
)
def test_grids_are_told_from_stations_and_tracks(tmp_path, positions, values, gridded):
    dims = {"lon": positions.split(), "lat": positions.split(), "t": values.split()}
    arrays = {name: (own, np.ones([3] * len(own))) for name, own in dims.items()}
    xr.Dataset(arrays, {"time": ("time", range(3), DAYS)}).to_netcdf(tmp_path / "data")
    assert is_gridded(tmp_path / "data", Recipe()) == gridded


def test_arrays_whose_axes_the_recipe_names(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 4, 3, 6))
    np.save(tmp_path / "a.npy", values)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["t"] = values
    for path in (tmp_path / "a.npy", tmp_path / "a.h5"):
        dataset = load([path], ["t"], Recipe(axes=["run", "x", "y", "time"], step_s=0.5))
        assert dataset.runs == [range(6), range(6, 12)] and dataset.step_s == 0.5
        np.testing.assert_allclose(
            physical(dataset), values.transpose(0, 3, 2, 1).reshape(12, -1), atol=1e-5
        )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda a: a.rename("other"), "no variable 't'.*other"),
        (lambda a: a.expand_dims(band=[1, 5]), "axis 'band'"),
        (lambda a: a.assign_attrs(valid_range=[0, 40]), "outside its valid range"),
        (lambda a: a[0], "no time"),
        (lambda a: a * 0, "constant"),
    ],
)
def test_what_cannot_be_used_is_named(tmp_path, change, cause):
    with pytest.raises(StreamphyError, match=cause):
        loaded(tmp_path, change(plain()))
