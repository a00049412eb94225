"""What the benchmarks share: the real data's place, a timer, and Markdown tables."""

import os
import time
from pathlib import Path

import numpy as np

from streamphy_ros.files import staged
from streamphy_ros.model.folder import Model
from streamphy_ros.scoring.evaluation import records
from streamphy_ros.simulation.systems import simulate

DATA = Path(os.environ.get("STREAMPHY_DATA", Path(__file__).parents[2] / "shared" / "data"))
CACHE = Path(os.environ.get("STREAMPHY_CACHE", Path(__file__).parent / "cache"))
CACHE.mkdir(exist_ok=True)


def simulated(kind, runs, seed, viscosity=None):
    """A simulated data set, solved once. Seed 0 is for training, and seed 1 for testing."""
    path = CACHE / f"{kind}-{runs}-{seed}-{viscosity}.nc"
    if not path.exists():
        with staged(CACHE) as scratch:
            options = {"viscosity": viscosity} if viscosity else {}
            simulate(kind, runs, seed, **options).to_netcdf(scratch / path.name)
    return path


def unseen_runs(name, count, length=64):
    return list(records(simulated(name, 40, 1), Model.load(name), count, length))


def table(header, rows):
    def cell(value):
        return f"{value:.3g}" if isinstance(value, float | np.floating) else str(value)

    for row in [header, ["---"] * len(header)]:
        print("| " + " | ".join(row) + " |")
    for row in rows:
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
    print()


def milliseconds(function, repeats):
    """Median time of function(0), function(1), and so on."""
    times = []
    for index in range(repeats):
        began = time.perf_counter()
        function(index)
        times.append(time.perf_counter() - began)
    return 1000 * float(np.median(times))


def trained(name, paths, values, minutes, recipe=None):
    """A model that is trained once, and then kept in the cache."""
    from streamphy_training.pipeline import train

    folder = CACHE / name
    return Model.load(folder) if folder.exists() else train(paths, values, folder, minutes, recipe)
