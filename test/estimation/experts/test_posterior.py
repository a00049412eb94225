import functools

import numpy as np
import pandas as pd
import pyproj
import pytest
from scipy.spatial import cKDTree

from streamphy_ros import Estimator
from streamphy_ros.evaluation.metrics import coverage, rmse
from streamphy_ros.replay.composite import composite_map
from support import hill, real, survey


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e4, 1e8)])
def test_a_survey_is_mapped_in_any_units(scale, offset):
    time, points, values = survey(1500)
    estimator = Estimator([(0, 100), (0, 100)], (150, 150))
    estimator.update(time, points, offset + scale * values)
    field = estimator.field()
    nodes = estimator.grid.points
    mean = (field.mean.ravel() - offset) / scale
    std = field.std.ravel() / scale
    truth = hill(nodes, time[-1])
    assert rmse(mean, truth) < 0.15 * truth.std() and coverage(mean, std, truth) > 0.9
    exact_mean, exact_std = estimator.query(nodes[::50])
    assert np.all(np.abs(field.mean.ravel()[::50] - exact_mean) < 1.5 * exact_std)
    assert np.median(field.std.ravel()[::50] / exact_std) == pytest.approx(1, abs=0.1)


def test_layers_in_three_dimensions_and_two_variables():
    def sea(points):
        return np.column_stack(
            [np.tanh(points[:, 2] + 3) + points[:, 0] / 2000, points[:, 1] / 100]
        )

    points = np.random.default_rng(0).uniform((0, 0, -8), (900, 900, 0), (250, 3))
    values = sea(points)
    values[::2, 1] = np.nan
    estimator = Estimator([(0, 900), (0, 900), (-8, 0)], (9, 6, 7))
    estimator.update(np.arange(250), points, values)
    assert not estimator.rejected
    assert rmse(estimator.field().mean, sea(estimator.grid.points).reshape(9, 6, 7, 2)) < 0.1


def test_the_area_grows_and_keeps_what_was_mapped():
    time, points, values = survey()
    estimator = Estimator()
    estimator.update(time, points, values)
    assert estimator.field().axes[0][-1] < 130
    estimator.update(time + 150, points + (400, 0), hill(points + (400, 0)))
    assert estimator.field().axes[0][0] < 0 < 500 < estimator.field().axes[0][-1]
    assert rmse(estimator.query(points)[0], values) < 0.4


def test_levels_lie_where_the_readings_are():
    time, points, values = survey(900)
    depth = 20 * np.abs(np.sin(time / 9)) ** 12
    estimator = Estimator()
    estimator.update(time, np.column_stack([points, -depth]), values + depth)
    levels = estimator.field().axes[2]
    assert (levels[0], levels[-1]) == (-depth.max(), 0)
    assert np.count_nonzero(levels > -5) >= 8


def test_far_from_a_lone_track_the_map_is_marked_unexplored():
    estimator = Estimator([(0, 100), (0, 100)], (11, 11))
    x = np.linspace(0, 100, 200)
    estimator.update(x, np.column_stack([x, np.full(200, 30)]), np.sin(x / 10))
    assert estimator.field().explored.all(1).tolist() == [row == 3 for row in range(11)]


def test_each_point_may_have_its_own_time():
    time, points, _ = survey(600)
    estimator = Estimator()
    estimator.update(time, points, time / 30)
    mean, std = estimator.query(points[::50], time[::50])
    np.testing.assert_allclose(mean, time[::50] / 30, atol=0.1)
    np.testing.assert_allclose(
        estimator.query(points[100], time[100]), [mean[[2]], std[[2]]], rtol=1e-3
    )


def test_memory_is_capped():
    estimator = Estimator()
    estimator.reorder_buffer.method.capacity = 2000
    time, points, values = survey(20_000)
    estimator.update(time, points, values)
    (history,) = estimator.reorder_buffer.posterior().state.histories
    assert len(history.settled) <= 2000
    assert rmse(estimator.query(points[-300:])[0], hill(points[-300:], time[-1])) < 0.3


def test_a_current_carries_the_field_along():
    rng = np.random.default_rng(0)
    errors = []
    positions = rng.uniform(0, 100, (25, 2))
    for wind in (None, (1.0, 0.5)):
        estimator = Estimator([(0, 100), (0, 100)])
        for time in range(0, 120, 5):
            estimator.update(
                time, positions, hill(2 * (positions - time * np.array([1, 0.5]))), wind=wind
            )
        errors.append(rmse(estimator.query(positions, 130)[0], hill(2 * (positions - (130, 65)))))
    assert errors[1] < 0.5 * errors[0]


def test_a_daily_cycle_is_forecast():
    rng = np.random.default_rng(0)
    sites = rng.uniform(0, 100, (12, 2))
    estimator = Estimator()

    def warmth(hour):
        return hill(sites) + 5 * np.sin(2 * np.pi * hour / 24)

    for hour in range(5 * 24):
        estimator.update(3600 * hour, sites, warmth(hour) + rng.normal(0, 0.2, 12))
    assert rmse(estimator.query(sites, 3600 * 126)[0], warmth(126)) < 1.5


def test_old_days_and_a_leap_of_the_clock_do_not_blur_today():
    rng = np.random.default_rng(0)
    estimator = Estimator([(0, 100), (0, 100)], (20, 20))
    errors = []
    for start_s in (0, 1.7e9, 1.7e9 + 86_400):
        for frame in range(12):
            points = rng.uniform(0, 100, (1000, 2))
            values = hill(points + 5 * frame) + rng.normal(0, 0.1, 1000)
            estimator.update(start_s + 4 * frame, points, values)
        errors.append(rmse(estimator.field().mean.ravel(), hill(estimator.grid.points + 55)))
    assert max(errors) < 0.1


FAULTS = {
    "stuck": lambda values, time, rng: 15.5,
    "drifting": lambda values, time, rng: values + time / 40,
    "noisy": lambda values, time, rng: values + rng.normal(0, 3, len(values)),
}


@functools.cache
def error_among_ten(fault, seed):
    """The RMSE of the last three maps, with buoy 3 healthy (None) or faulty."""
    rng = np.random.default_rng(seed)
    estimator = Estimator([(0, 100), (0, 100)], (20, 20))
    phases = rng.uniform(0, 6, (10, 2))
    rates = rng.uniform(0.02, 0.1, (10, 2))
    times = np.arange(150)
    points = 50 + 50 * np.sin(phases + rates * times[:, None, None])
    values = np.array([hill(points[time], 5 * time) for time in times])
    values += rng.normal(0, 0.1, values.shape)
    if fault:
        values[:, 3] = FAULTS[fault](values[:, 3], times, rng)
    errors = []
    for time in times:
        estimator.update(time, points[time], values[time], source=[f"buoy {k}" for k in range(10)])
        if time in (89, 119, 149):
            errors.append(
                rmse(estimator.field().mean.ravel(), hill(estimator.grid.points, 5 * time))
            )
            named = [estimator.sources[k] for k in estimator.condition.distrusted]
            assert named == ["buoy 3"] * bool(fault)
    return np.mean(errors)


@pytest.mark.parametrize("fault", FAULTS)
def test_one_faulty_sensor_in_ten_is_named_and_does_little_harm(fault):
    # What any one buoy adds to one map is a matter of luck, so several fleets and maps are averaged.
    healthy, faulty = (
        sum(error_among_ten(kind, seed) for seed in range(4)) for kind in (None, fault)
    )
    assert faulty < 1.2 * healthy


def test_a_warming_methane_sensor_is_not_mapped_as_an_enhancement():
    log = pd.read_csv(real("logs/nmt_uav_methane_wind_level0.csv")).dropna(subset="CH4")
    time = log.Seconds.to_numpy()
    gas = log.CH4.to_numpy()
    points = np.column_stack(
        pyproj.Proj(proj="aeqd", lat_0=log.Lat.iloc[0], lon_0=log.Lon.iloc[0])(log.Lon, log.Lat)
    )
    estimator = Estimator(nonnegative=True)
    crossings = (gas - pd.Series(gas).rolling(61, 1, True).median() > 0.15).to_numpy()
    for part in (time < 270, time >= 270):
        estimator.update(time[part], points[part], gas[part])
        background = estimator.field().background
        assert abs(estimator.query(points[0])[0] - background) < 0.03
        grid = estimator.grid
        layer = composite_map(estimator.reorder_buffer.posterior(), grid).enhancement.ravel()
        enhancement = layer[cKDTree(grid.points).query(points)[1]]
        assert abs(enhancement[0]) < 0.03
    assert gas[-1] - gas[0] > 0.25
    assert enhancement[crossings].mean() > 0.06
