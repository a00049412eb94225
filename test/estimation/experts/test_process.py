import numpy as np
import pytest

from streamphy_ros.core import readings
from streamphy_ros.estimation import cells
from streamphy_ros.estimation.experts import kernel
from streamphy_ros.estimation.experts.process import Process
from streamphy_ros.estimation.experts.survey import RAW, Clock, Survey


def test_the_fit_finds_the_kernel_that_made_the_data():
    rng = np.random.default_rng(0)
    points = rng.random((300, 4))
    true = kernel.Kernel((kernel.Component(1.0, (0.1, 1.0, 0.5)),), 0.02)
    covariance = true(points, points, "f8") + true.noise * np.eye(300)
    found = kernel.fit(
        (kernel.LASTING,), points, np.linalg.cholesky(covariance) @ rng.normal(size=300)
    )
    assert found.components[0].lengths == pytest.approx((0.1, 1.0, 0.5), rel=0.4)
    assert found.noise == pytest.approx(0.02, rel=0.6)


def test_updating_in_blocks_equals_one_exact_solve():
    rng = np.random.default_rng(0)
    positions = rng.uniform(0, 100, (60, 3))
    values = np.sin(positions[:, :1] / 20) + rng.normal(0, 0.1, (60, 1))
    rows = readings.pack(np.arange(60.0), positions, values, None, readings.ANONYMOUS, None)
    table = cells.from_rows(rows[:, 0], 0)
    survey = Survey.of(table)
    samples = survey.samples(table)
    prior = Process.prior(samples, survey)
    asked = rng.random((9, 4))
    mean, variance = prior.given(samples[:45]).given(samples[45:]).at(asked)

    known = prior.kernel(samples, samples, "f8") + prior.kernel.noise * np.eye(60)
    cross = prior.kernel(asked, samples, "f8")
    weights = np.linalg.solve(known, cross.T).T
    np.testing.assert_allclose(mean, weights @ samples[:, RAW], atol=1e-3)
    np.testing.assert_allclose(
        variance, prior.kernel.variance - np.sum(weights * cross, 1), atol=1e-3
    )


def test_a_night_does_not_dwarf_two_flights():
    times_s = np.r_[np.arange(1000.0), 86_400 + np.arange(1000.0)]
    clock = Clock.of(times_s, 1.0)
    times = clock(times_s)
    assert (times[0], times[-1]) == (0, 1) and np.all(np.diff(times) > 0)
    assert 0.3 < times[999] < 0.45
    others_s = np.array([-5, 500, 40_000, 87_000, 1e6])
    np.testing.assert_allclose(clock.seconds(clock(others_s)), others_s)
