import numpy as np
import pytest

from streamphy_ros.core.config import Config
from streamphy_ros.inputs.frames import MapFrame


@pytest.mark.parametrize("origin", [[0, 0], [47.3, 8.5], [-35, 179.99], [89.99, 3]])
def test_near_and_far_points_return_from_the_earth(origin):
    frame = MapFrame(Config(origin=origin))
    points = np.random.default_rng(0).normal(size=(500, 3)) * np.geomspace(1, 1e6, 500)[:, None]
    np.testing.assert_allclose(frame.from_earth(frame.to_earth(points)), points, 0, 1e-4)
