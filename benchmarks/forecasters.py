"""Our TempO, the published recipe and neuraloperator's FNO, each trained for the same time."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from neuralop.models import FNO
from scipy.ndimage import uniform_filter

from common import milliseconds, simulated, table
from streamphy_ros import Forecaster
from streamphy_ros.model import manifest
from streamphy_ros.model.folder import Model
from streamphy_ros.simulation.systems import SYSTEMS
from streamphy_training import export, forecasting, loading, reconstruction
from streamphy_training.descent import Budget, descend
from streamphy_training.recipe import Recipe
from streamphy_training.streamphy import StreamPhy

SECONDS = float(sys.argv[1]) if len(sys.argv) > 1 else 40
CASES = [
    ("vorticity", None),
    ("shallow-water", None),
    ("reaction-diffusion", None),
    ("vorticity", 1e-4),
]
RUNS, TEST_RUNS = 64, 3


def tempo(history, recipe, folder):
    rng, (training, validation) = np.random.default_rng(0), history.split()
    network = forecasting.build(training, recipe.forecast, rng)[0]
    forecasting.train_tempo(
        network, training, validation, None, recipe, Budget(time.monotonic() + SECONDS), rng
    )
    count = len(history.variables)
    export.export(folder, count, StreamPhy(history.wet.shape, count, 1, Recipe().networks), network)
    # Its 32 calls a frame stand in for dopri5's hundreds, which would take too long here.
    solver = (
        {"solver": "rk4", "calls": 8}
        if recipe.forecast.solver == "dopri5"
        else {"solver": "euler", "calls": 1}
    )
    settings = manifest.Manifest(
        variables=history.variables,
        geographic=False,
        step_s=1,
        noise=1,
        tempo={"path": recipe.forecast.path, "used": True, **solver},
    )
    return Forecaster(
        Model(
            settings,
            history.grid,
            history.wet,
            reconstruction.without_assimilation(history),
            folder,
        )
    )


def fno(history):
    """With every trick of ours that carries over: two frames, scaled changes, log loss, rollouts."""
    rng, (training, validation), count = (
        np.random.default_rng(0),
        history.split(),
        len(history.variables),
    )
    network = FNO(n_modes=(12, 12), in_channels=2 * count, out_channels=count, hidden_channels=16)
    network.state_dict = lambda **options: {
        k: v for k, v in FNO.state_dict(network, **options).items() if k != "_metadata"
    }
    change = float(np.diff(history.frames[:50], axis=0).std())

    def roll(frames, steps):
        before, last, ahead = *frames.movedim(-1, 2), []
        for _ in range(steps):
            before, last = (
                last,
                last + change * network(torch.cat([last, (last - before) / change], 1)),
            )
            ahead.append(last)
        return torch.stack(ahead).movedim(2, -1)

    def error(part, rows):
        frames = torch.stack([forecasting.true_frames(part, column) for column in rows.T])
        return (
            (roll(frames[:2], len(frames) - 2) - frames[2:])
            .square()
            .mean((1, 2, 3, 4))
            .log()
            .mean()
        )

    def loss(turn, progress):
        return error(training, training.windows(*((4, 3) if progress < 0.55 else (2, 6)), rng))

    held = validation.windows(6, 8, rng)
    descend(
        "FNO",
        network,
        loss,
        torch.no_grad()(lambda: error(validation, held).item()),
        Budget(time.monotonic() + SECONDS),
        3e-3,
    )
    offset, scale = np.array([(v.offset, v.scale) for v in history.variables]).T

    @torch.no_grad()
    def rollout(frames, steps):
        start = torch.tensor((frames[-2:, None].reshape(2, 1, 64, 64, -1) - offset) / scale).float()
        return offset + scale * roll(start, steps).numpy()

    return rollout


def ssim(a, b, span):
    def local(x):
        return uniform_filter(x, (0, 0, 7, 7, 0))

    ma, mb, c1, c2 = local(a), local(b), (0.01 * span) ** 2, (0.03 * span) ** 2
    va, vb, cross = local(a * a) - ma**2, local(b * b) - mb**2, local(a * b) - ma * mb
    return np.mean((2 * ma * mb + c1) * (2 * cross + c2) / (ma**2 + mb**2 + c1) / (va + vb + c2))


def scores(ahead, truth):
    """The paper's metrics over the rollout. Spectral MSE compares amplitude spectra."""
    mse, span = np.mean((ahead - truth) ** 2), np.ptp(truth)
    spectra = [np.abs(np.fft.fft2(part, axes=(2, 3), norm="ortho")) for part in (ahead, truth)]
    rfne = np.mean(np.sqrt(((ahead - truth) ** 2).sum((2, 3, 4)) / (truth**2).sum((2, 3, 4))))
    pearson = np.corrcoef(ahead.ravel(), truth.ravel())[0, 1]
    return [
        mse,
        np.mean((spectra[0] - spectra[1]) ** 2),
        rfne,
        10 * np.log10(span**2 / mse),
        f"{pearson:.4f}",
        f"{ssim(ahead, truth, span):.4f}",
    ]


def rows(scratch):
    for kind, viscosity in CASES:
        names = list(SYSTEMS[kind].units)
        history = loading.load([simulated(kind, RUNS, 0, viscosity)], names, Recipe())
        test = loading.load(
            [simulated(kind, TEST_RUNS, 1, viscosity)], names, Recipe(), history.variables
        )
        offset, scale = np.array([(v.offset, v.scale) for v in history.variables]).T
        runs = (offset + scale * test.frames).reshape(TEST_RUNS, -1, 64, 64, len(names))
        published = tempo(history, Recipe.load("published"), Path(tempfile.mkdtemp(dir=scratch)))
        methods = {
            "ours": tempo(history, Recipe(), Path(tempfile.mkdtemp(dir=scratch))).rollout,
            "published": published.rollout,
            "FNO": fno(history),
        }
        for method, rollout in methods.items():
            ahead = np.array([rollout(run[:10].squeeze(), 40) for run in runs]).reshape(
                runs[:, 10:].shape
            )
            yield [f"{kind} {viscosity or ''}".strip(), method, *scores(ahead, runs[:, 10:])]
        if (kind, viscosity) == CASES[0]:
            published.tempo.solver, shipped, start = (
                "dopri5",
                Forecaster.load("vorticity"),
                runs[0, :10, ..., 0],
            )
            fast, slow = (
                milliseconds(lambda _, f=f, s=start: f.rollout(s, 40), n)
                for f, n in [(shipped, 5), (published, 1)]
            )
            print(
                f"40 steps: shipped {fast:.0f} ms, published with dopri5 {slow:.0f} ms", flush=True
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        table(
            ["System", "Method", "MSE", "Spectral MSE", "RFNE", "PSNR", "Pearson", "SSIM"],
            rows(folder),
        )
