"""The map keeps what was measured, however the survey is turned, scaled and paced."""

from functools import partial

import numpy as np
import pytest
from scipy.interpolate import griddata

from flights import PLACES, Flight, lanes, patch, rolling
from streamphy_ros.evaluation.metrics import coverage, rmse

SETTINGS = {"plain": (0, 1, 1), "small and fast": (33, 0.05, 0.1), "large and slow": (118, 40, 600)}


@pytest.fixture(params=SETTINGS)
def flight(request):
    return partial(Flight, *SETTINGS[request.param])


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def test_a_hotspot_that_was_passed_once_is_there_at_the_end(flight, rng):
    path = lanes(3000, 18)
    values = 2 + 80 * patch(path, (420, 180), 30) + rng.normal(0, 0.05, len(path))
    survey = flight().read(path, values)
    assert survey.mean(path[values.argmax()]) > 0.8 * values.max()
    assert survey.estimator.field().mean.max() > 0.7 * values.max()


def test_around_a_hotspot_the_map_is_as_good_as_linear_interpolation(flight, rng):
    path = lanes(3000, 22)
    ratios = []
    for centre in rng.uniform(200, 800, (4, 2)):
        around = centre + rng.uniform(-80, 80, (150, 2))
        truth = 60 * patch(around, centre, 28)
        values = 60 * patch(path, centre, 28) + rng.normal(0, 0.05, len(path))
        ours = flight().read(path, values).mean(around)
        ratios.append(rmse(ours, truth) / rmse(griddata(path, values, around), truth))
    assert np.mean(ratios) < 1.2


def test_a_bump_that_two_vehicles_meet_together_is_not_taken_for_a_change_in_time(flight, rng):
    path = np.stack([lanes(250, 2, 0, 400), lanes(250, 2, 800, 400)], 1).reshape(-1, 2)
    values = 2 + 20 * patch(path, (650, 400), 150) + rng.normal(0, 0.05, len(path))
    survey = flight().read(path, values, np.arange(500) // 2, source=list("ab") * 250)
    assert survey.mean((650, 400)) > 0.7 * 22


def test_a_plume_one_reading_wide_is_kept(flight, rng):
    path = lanes(1100, 11)
    values = 2 + 60 * np.exp(-((path[:, 0] - 341) ** 2) / 20) + rng.normal(0, 0.02, len(path))
    crossings = values > 30
    assert flight().read(path, values).mean(path[crossings]).mean() > 0.5 * values[crossings].mean()


def test_puffs_keep_their_mass(flight, rng):
    path = lanes(2200, 14)
    inside = np.abs(path[:, 0] - 600) < 120
    puffs = np.where(inside & (rng.random(len(path)) < 0.12), rng.lognormal(2, 1, len(path)), 0)
    survey = flight().read(path, puffs + rng.normal(0, 0.02, len(path)))
    assert survey.mean(path[inside]).mean() == pytest.approx(puffs[inside].mean(), rel=0.4)


def test_wind_does_not_blow_a_steady_leak_away(flight, rng):
    path = lanes(2000, 14)
    downwind = path[:, 1] - 250
    width = 10 + 0.1 * downwind.clip(0)
    values = np.where(
        downwind > 0, 500 / width * np.exp(-(((path[:, 0] - 400) / width) ** 2) / 2), 0
    )
    wind = rng.normal((0, 5), 0.5, path.shape)
    survey = flight().read(path, values + rng.normal(0, 0.02, len(path)), wind=wind)
    assert survey.mean(path[values.argmax()]) > 0.6 * values.max()


def test_dense_soundings_are_resolved(flight, rng):
    coarse = rolling(rng, 250)
    fine = rolling(rng, 22)
    path = lanes(30_000, 90)
    values = 5 * coarse(path) + fine(path) + rng.normal(0, 0.05, len(path))
    truth = 5 * coarse(PLACES) + fine(PLACES)
    survey = flight().read(path, values)
    assert rmse(survey.mean(PLACES), truth) < 1.2 * rmse(griddata(path, values, PLACES), truth)
    assert max(survey.estimator.field().mean.shape) == 129


@pytest.mark.parametrize("transit_m", [0, 60_000])
def test_an_easy_field_is_mapped_closely_even_after_a_transit(flight, rng, transit_m):
    field = rolling(rng, 200)
    way = np.column_stack([np.arange(-transit_m, 0, 6.0), np.full(transit_m // 6, 40)])
    path = np.vstack([way, lanes(2000, 12)])
    mean, std = flight().read(path, field(path) + rng.normal(0, 0.02, len(path))).query(PLACES)
    assert rmse(mean, field(PLACES)) < (0.05 if transit_m else 0.03)
    assert coverage(mean, std, field(PLACES)) > 0.9
    assert transit_m or np.median(std) < 0.07


def test_the_one_vehicle_that_crosses_a_front_is_believed(flight, rng):
    strips = [lanes(1200, 5, 250 * k, 250 * (k + 1)) for k in range(4)]
    path = np.stack(strips, 1).reshape(-1, 2)
    values = 30 + 0.2 * rolling(rng, 300)(path) - 3 * np.tanh((path[:, 1] - 850) / 15)
    survey = flight().read(path, values, np.arange(len(path)) // 4, source=list("abcd") * 1200)
    assert survey.mean(path[-1]) == pytest.approx(values[-1], abs=0.3)
    assert survey.mean((300, 940)) < 28
    assert not survey.estimator.condition.distrusted


def test_an_event_at_one_mooring_shows_and_so_does_its_past(flight, rng):
    sites = rng.uniform(0, 1000, (25, 2))
    survey = flight()
    for step in range(120):
        values = 10 + 0.2 * np.sin(step / 10) + rng.normal(0, 0.05, 25)
        values[0] += 15 if step >= 70 else 0
        survey.read(sites, values, step, source=range(25))
    assert survey.mean(sites[[0, 0]], np.array([30, 119])) == pytest.approx([10, 25], abs=1)
    assert not survey.estimator.condition.distrusted


@pytest.mark.parametrize("kind", ["hover", "line"])
def test_what_was_not_explored_is_not_claimed(flight, rng, kind):
    path = rng.normal(500, 0.5, (2000, 2)) if kind == "hover" else lanes(1000, 1)
    survey = flight().read(path, path[:, 1] / 100 + rng.normal(0, 0.02, len(path)))
    assert coverage(*survey.query(PLACES), PLACES[:, 1] / 100) > 0.8
    assert survey.query(path[:5])[1].max() < 0.1


def test_fill_values_and_lone_far_positions_are_rejected(flight, rng):
    field = rolling(rng, 200)
    path = lanes(2400, 14)
    values = 20 + field(path) + rng.normal(0, 0.02, len(path))
    values[[0, 700, 2399]] = 9999
    values[1000:1050] = -999
    path[300::600] = rng.uniform(2e6, 9e6, (4, 2))
    survey = flight().read(path, values)
    assert survey.estimator.rejected == {"spike": 57}
    assert rmse(survey.mean(PLACES), 20 + field(PLACES)) < 0.05
    assert np.ptp(survey.estimator.field().axes[0]) < 2000 * survey.metres
