"""One faulty sensor among ten moving ones, with no model: RMSE early and late in a mission."""

import numpy as np

from common import table
from streamphy_ros import Estimator

FAULTS = {
    "none": lambda value, time, noise: value,
    "stuck": lambda value, time, noise: 15.5,
    "drifting": lambda value, time, noise: value + time / 40,
    "wildly noisy": lambda value, time, noise: value + 3 * noise,
}


def field(points, time):
    return 15 + 3 * np.sin(points[:, 0] / 30 + time / 180) * np.cos(points[:, 1] / 25)


def error(fault, seed):
    rng = np.random.default_rng(seed)
    estimator = Estimator([(0, 100), (0, 100)], (20, 20))
    phases = rng.uniform(0, 6, (10, 2))
    rates = rng.uniform(0.02, 0.1, (10, 2))
    squares = []
    for time in range(150):
        points = 50 + 50 * np.sin(phases + rates * time)
        values = field(points, time) + rng.normal(0, 0.1, 10)
        values[3] = fault(values[3], time, rng.normal())
        estimator.update(time, points, values, source=range(10))
        if time >= 50 and time % 10 == 9:
            truth = field(estimator.grid.points, time)
            squares.append((estimator.field().mean.ravel() - truth) ** 2)
    return [np.sqrt(np.mean(half)) for half in np.split(np.array(squares), 2)]


if __name__ == "__main__":
    errors = {
        name: np.mean([error(f, seed) for seed in range(12, 20)], 0) for name, f in FAULTS.items()
    }
    header = ["Fault", "RMSE, 50–100 s", "100–150 s", "Ratio, 50–100 s", "100–150 s"]
    table(header, ([name, *e, *e / errors["none"]] for name, e in errors.items()))
