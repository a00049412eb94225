"""One update and a whole map with error bars, beside the peers; and how the cost grows.

The field is unseen vorticity, interpolated to 256×256. The peers get their kernels tuned
beforehand, outside the timing, and read one frame. Ours learn as they go, inside the timing.
"""

import time
import warnings

import gpytorch
import numpy as np
import torch
from pykrige.ok import OrdinaryKriging
from scipy.ndimage import map_coordinates
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from common import milliseconds, table, unseen_runs
from streamphy_ros import Estimator
from streamphy_ros.scoring.metrics import rmse
from streamphy_ros.simulation.missions import Uavs
from streamphy_training.recipe import Recipe
from streamphy_training.streamphy import StreamPhy

RUN, OTHER = (run.truth.reshape(-1, 64, 64) for run in unseen_runs("vorticity", 2))
GRID = Estimator.load("vorticity", (256, 256)).area.grid()
NOISE = 0.017


def value(frame, points):
    return map_coordinates(frame, 64 * points.T[::-1], mode="grid-wrap")


def sample(frame, count, seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, 63 / 64, (count, 2))
    return points, value(frame, points) + rng.normal(0, NOISE, count)


def peers():
    """Each takes (time, points, values) and returns the mean, having computed a variance too."""
    kernel = kernels.ConstantKernel() * kernels.Matern(0.2, nu=2.5)
    kernel = (
        GaussianProcessRegressor(kernel, alpha=NOISE**2).fit(*sample(OTHER[25], 655, 0)).kernel_
    )
    nodes = torch.tensor(GRID.points).float()

    class Exact(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(torch.zeros(len(x)), self.kernel(x))

    @torch.no_grad()
    def with_gpytorch(_, points, values):
        gp = Exact(
            torch.tensor(points).float(),
            torch.tensor(values).float(),
            gpytorch.likelihoods.GaussianLikelihood(),
        )
        gp.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(2.5))
        gp.likelihood.noise, gp.kernel.outputscale, gp.kernel.base_kernel.lengthscale = (
            NOISE**2,
            kernel.k1.constant_value,
            kernel.k2.length_scale,
        )
        with gpytorch.settings.fast_pred_var():
            answers = [gp.eval()(part) for part in nodes.split(2048)]
            return np.concatenate(
                [(answer.mean + 0 * answer.variance).numpy() for answer in answers]
            )

    def with_sklearn(_, points, values):
        gp = GaussianProcessRegressor(kernel, alpha=NOISE**2, optimizer=None).fit(points, values)
        return np.concatenate(
            [gp.predict(part, return_std=True)[0] for part in np.array_split(GRID.points, 32)]
        )

    def with_pykrige(_, points, values):
        return (
            OrdinaryKriging(*points.T, values, "gaussian", [0.7, 0.25, NOISE**2])
            .execute("grid", *GRID.axes)[0]
            .ravel()
        )

    paper = StreamPhy(
        (256, 256), 1, 1, Recipe.load("published").networks.model_copy(update={"axis_rank": 128})
    )
    index = torch.tensor(np.indices((256, 256)).reshape(2, -1))

    @torch.no_grad()
    def as_published(_, points, values):
        tables, cells = paper.tables(), torch.tensor(points.T * 255).long()
        encoded = paper.encoder(
            torch.cat(
                [
                    *(t[c] for t, c in zip(tables, cells, strict=True)),
                    torch.tensor(values).float()[:, None].expand(-1, 3),
                ],
                1,
            )[None]
        )
        hidden = paper.update(torch.zeros(1, 32, 64), encoded, torch.zeros(1, 3))[1]
        paper.decoder(
            hidden[None],
            [t[i][None] for t, i in zip(tables, index, strict=True)],
            torch.zeros(1, 1, 256**2, 2),
        )
        return np.full(256**2, np.nan)  # untrained at this size, so it has no error to report

    return {
        "GPyTorch": with_gpytorch,
        "scikit-learn": with_sklearn,
        "PyKrige": with_pykrige,
        "StreamPhy as published, eager torch, mean only": as_published,
    }


def streaming(estimator):
    def step(when, points, values):
        estimator.update(when, points, values)
        return estimator.field().mean.ravel()

    return step


def side_by_side():
    methods = {
        "Ours, with a model": streaming(Estimator.load("vorticity", (256, 256))),
        "Ours, no model": streaming(Estimator(GRID.bounds, (256, 256))),
    }
    rows = []
    for name, method in (methods | peers()).items():
        times, errors = [], []
        for frame in range(40) if name in methods else range(23, 27):
            readings, began = sample(RUN[frame], 655, frame), time.perf_counter()
            mean = method(frame, *readings)
            times.append(1000 * (time.perf_counter() - began))
            errors += [rmse(mean, value(RUN[frame], GRID.points))] * (23 <= frame < 27)
        rows.append(
            [name, f"{np.median(times[1:]):.1f}", f"{np.mean(times[1:]):.1f}", np.mean(errors)]
        )
    table(["655 readings to 256×256", "Median, ms", "Mean, ms", "RMSE"], rows)


def makers(side):
    return [
        lambda: Estimator.load("vorticity", (side, side)),
        lambda: Estimator(GRID.bounds, (side, side)),
    ]


def growth():
    def cost(make, count):
        step, frames = streaming(make()), [sample(RUN[k], count, k) for k in range(12)]
        return milliseconds(lambda k: step(k, *frames[k]), 12)

    cases = [(64, count) for count in (1, 100, 10_000, 100_000)] + [
        (side, 100) for side in (256, 1024)
    ]
    table(
        ["Grid", "Readings a step", "With a model, ms", "No model, ms"],
        (
            [f"{side}²", f"{count:,}", *(cost(make, count) for make in makers(side))]
            for side, count in cases
        ),
    )


def single_calls():
    """Three UAVs over a plume, one reading at a time, early and late in a long mission."""
    fleet, rows = Uavs(1), []
    reports = [fleet.tick() for _ in range(10_000)]
    readings = [
        np.concatenate([vars(r)[key] for r in reports]) for key in ("times", "points", "values")
    ]
    for name, estimator in [
        ("With a model", Estimator.load("plume", (64, 64))),
        ("No model", Estimator(fleet.world.grid.bounds, (64, 64))),
    ]:

        def update(index, estimator=estimator):
            estimator.update(*(part[index] for part in readings))

        for done, total in [(0, 6000), (6000, 30_000)]:
            update(slice(done, total - 3020))
            began = time.perf_counter()
            for index in range(total - 3020, total - 20):
                update(index)
            each = (time.perf_counter() - began) / 3
            calls = [
                (lambda k, e=estimator, n=total: (update(n - 20 + k), e.field()), 20),
                (lambda _, e=estimator: e.suggest((200, 150), 100), 9),
                (lambda _, e=estimator: e.forecast(40), 2),
            ]
            rows.append(
                [name, f"{total:,}", each, *(f"{milliseconds(*call):.1f}" for call in calls)]
            )
    table(
        [
            "ms",
            "Readings so far",
            "`update` of one (mean)",
            "then `field`",
            "`suggest`",
            "`forecast(40)`",
        ],
        rows,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    side_by_side()
    growth()
    single_calls()
