"""Closed loop on unseen runs: following `suggest` against the best of several lawnmowers."""

import sys

import numpy as np

from common import table, unseen_runs
from streamphy_ros import Estimator
from streamphy_ros.simulation.missions import TICK_S, Uavs, World

# Speed, sensor noise, seconds between goals, and reach. Plume UAVs read at 5 Hz, for four minutes.
SETTINGS = {"plume": (15.0, 0.04, 4.0, 100.0), "vorticity": (0.25, 0.017, 1.0, 0.4)}
LANES = {1: (2, 3, 5, 8), 3: (1, 2, 3)}
FOUND_M = 20.0


def mission(
    name, run, seed, vehicles, lanes, model=True, objective=None, frames=None, anywhere=False
):
    """The fields and truths, once a step. With an `objective`, vehicles start as mowers, then steer."""
    speed, noise, step, reach = SETTINGS[name]
    truth = run.truth.reshape(len(run.truth), *run.grid.shape)
    fleet = Uavs(seed, vehicles, lanes, World(iter(truth), run.grid, step))
    fleet.speed, fleet.noise, fleet.positions = speed, noise, None
    if anywhere:  # not just on the first lane, which lies by the source
        fleet.starts += np.random.default_rng(seed).uniform(0, 1e5, vehicles)
    estimator = (
        Estimator.load(name)
        if model
        else Estimator(run.grid.bounds, (16, 22), nonnegative=name == "plume")
    )
    for frame in range(frames or len(truth) - 1):
        for _ in range(round(step / TICK_S) if frame else 1):
            report = fleet.tick()
            estimator.update(report.times, report.points, report.values)
        if objective:
            fleet.goals = dict(
                enumerate(
                    estimator.suggest(fleet.positions, reach, speed=speed, objective=objective)
                )
            )
        yield estimator.field(), run.grid.resample(truth[frame], estimator.area.grid())


def error(name, runs, *settings, **options):
    return np.mean(
        [
            np.sqrt(
                np.mean(
                    [(f.mean - t) ** 2 for f, t in mission(name, run, seed, *settings, **options)]
                )
            )
            for seed, run in enumerate(runs)
        ]
    )


def whole_map(name, vehicles, model, count):
    runs, options = unseen_runs(name, count), {"model": model, "frames": None if model else 40}
    mown = {lanes: error(name, runs, vehicles, lanes, **options) for lanes in LANES[vehicles]}
    lanes = min(mown, key=mown.get)  # chosen in hindsight
    steered = error(name, runs, vehicles, lanes, objective="map", **options)
    return [
        f"`{name}`" + ", no model" * (not model),
        vehicles,
        mown[lanes],
        steered,
        f"{1 - steered / mown[lanes]:.0%}",
    ]


def source_time(run, seed, lanes, objective):
    """When the estimate's peak comes within 20 m of the true one, to stay there for three frames."""
    near = []
    for field, truth in mission("plume", run, seed, 1, lanes, objective=objective, anywhere=True):
        near.append(
            np.hypot(*(run.points[field.mean.argmax()] - run.points[truth.argmax()])) < FOUND_M
        )
        if near[-3:] == [True] * 3:
            break
    return 4.0 * (len(near) - 3)


def source(count=20):
    runs = list(enumerate(unseen_runs("plume", count)))
    mown = min(
        np.median([source_time(run, seed, lanes, None) for seed, run in runs]) for lanes in LANES[1]
    )
    table(
        ["Median seconds to find the source", "Best lawnmower", "Objective `peak`"],
        [
            [
                "one vehicle",
                mown,
                np.median([source_time(run, seed, 5, "peak") for seed, run in runs]),
            ]
        ],
    )


def exceedance():
    rows, edges = [], np.linspace(0, 1, 11)
    for name, threshold in [("plume", 3.0), ("vorticity", 0.5)]:
        pairs = [
            (f.exceedance(threshold).ravel(), t.ravel() > threshold)
            for seed, run in enumerate(unseen_runs(name, 12))
            for f, t in mission(name, run, seed, 3, 3)
        ]
        chance, happened = np.concatenate(pairs, 1)
        bins = np.digitize(chance, edges[1:-1])
        rows.append(
            [
                f"`{name}`",
                threshold,
                *(
                    f"{happened[bins == k].mean() - chance[bins == k].mean():+.2f}"
                    for k in range(10)
                ),
            ]
        )
    table(["Observed minus stated", "Threshold", *(f"{low:.1f}" for low in edges[:-1])], rows)


def maps(model=True):
    cases = [
        (name, vehicles, model, 10 if model else 5)
        for name in list(SETTINGS)[: 1 + model]
        for vehicles in LANES
    ]
    table(
        ["Field", "Vehicles", "Best lawnmower, RMSE", "Following `suggest`", "Gain"],
        (whole_map(*case) for case in cases),
    )


def no_model():
    maps(False)


if __name__ == "__main__":
    for part in (maps, no_model, source, exceedance):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
