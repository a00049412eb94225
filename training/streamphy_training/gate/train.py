"""Train the gate: `python -m streamphy_training.gate.train streamphy_ros/model`."""

import argparse
import multiprocessing
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from tqdm import tqdm, trange

from streamphy_ros.core.arrays import Array
from streamphy_ros.model.gate import GRAPH, WEIGHTS

from ..export import write_graph
from ..fitting.optimiser import optimisers
from .examples import QUESTIONS, invent_example
from .network import Gate

SURVEYS = 16_000
STEPS = 4000  # more fit the invented surveys better, and real ones worse
HELD_OUT = 0.05  # of the surveys
BATCH_SURVEYS = 256
BATCH_QUESTIONS = 4  # of each
LEARNING_RATE = 4e-3
BACKTEST_NOISE = 0.15  # added to the experts' features, so that no survey is learned by heart
COVERAGE = 0.965  # by two error bars
HOPELESS = 8  # times a good expert's error; a place that all experts miss by more counts for less
HORIZON = 4  # the feature of a place that is above 0 in the future
FUTURE_WEIGHT = 2.5  # on the coverage there, where surprises are likeliest
LINEAR_FROM = 15  # errors this many times a good expert's are no longer squared
Examples = Sequence[Tensor]  # the parts of `GateInputs`, then the rest of an `Example`, by survey


def _arrays(seed: tuple[int, int]) -> list[Array]:
    with threadpool_limits(1):
        inputs, *answers = invent_example(seed)
    return [*inputs._replace(local=inputs.local.astype("f2")), *answers]


def invent(count: int, seed: int) -> Examples:
    with multiprocessing.get_context("spawn").Pool() as pool:
        made = pool.imap(_arrays, [(seed, index) for index in range(count)], 10)
        examples = list(tqdm(made, "Inventing surveys", count))
    return [torch.from_numpy(np.stack(part)) for part in zip(*examples, strict=True)]


def losses(
    gate: Gate, examples: Examples, surveys: Tensor, questions: Tensor, noise: float
) -> Tensor:
    """CRPS, squared error, the error bar's quantile loss, and the share within two bars."""
    estimates, local, place, experts, truth, target, scale = examples
    asked = (surveys[:, None], questions)
    features = experts[surveys, None]
    features = features + noise * torch.randn_like(features)
    mean, std, _ = gate.learned(estimates[asked], local[asked].float(), place[asked], features)
    usual_miss = (estimates[asked].flatten(-2) - target[asked][..., None]).abs().median(-1).values
    scale = torch.maximum(scale[asked], usual_miss / HOPELESS)
    miss = mean - target[asked]
    error = mean.detach() - truth[asked]
    crps = (_crps(miss, std.detach()) + _crps(error, std)) / scale
    squared = 2 * torch.nn.functional.huber_loss(miss / scale, 0 * miss, delta=LINEAR_FROM)
    # The pinball loss of log |error| puts the bar at a quantile, alike in quiet and in wild places.
    excess = torch.log(error.abs() / (2 * std) + 1e-2)
    weight = torch.where(place[asked][..., HORIZON] > 0, FUTURE_WEIGHT, 1)
    pinball = (weight * torch.maximum(COVERAGE * excess, (COVERAGE - 1) * excess)).mean()
    return torch.stack([crps.mean(), squared, pinball, (excess < 0).float().mean()])


def _crps(error: Tensor, std: Tensor) -> Tensor:
    z = error / std
    density = torch.exp(-(z**2).clamp(max=100) / 2) / np.sqrt(2 * np.pi)
    return std * (z * torch.erf(z / np.sqrt(2)) + 2 * density - 1 / np.sqrt(np.pi))


def fit(examples: Examples, steps: int, seed: int) -> Gate:
    torch.manual_seed(seed)
    gate = Gate()
    steppers = optimisers(gate)
    held_out = max(1, int(HELD_OUT * len(examples[0])))
    for step in trange(steps, desc="Training the gate", mininterval=30):
        surveys = torch.randint(held_out, len(examples[0]), (BATCH_SURVEYS,))
        questions = torch.randint(QUESTIONS, (BATCH_SURVEYS, BATCH_QUESTIONS))
        crps, squared, pinball, _ = losses(gate, examples, surveys, questions, BACKTEST_NOISE)
        gate.zero_grad()
        # Squared error keeps the mean a mean: CRPS alone would smooth rare, large values away.
        (crps + 0.6 * squared + 3 * pinball).backward()
        torch.nn.utils.clip_grad_norm_(gate.parameters(), 1.0)
        for stepper in steppers:
            stepper.param_groups[0]["lr"] = LEARNING_RATE * min(step / 100, 1 - step / steps)
            stepper.step()
    with torch.no_grad():
        batches = torch.arange(held_out).split(50)
        scores = [losses(gate, examples, batch, torch.arange(QUESTIONS), 0) for batch in batches]
    crps, squared, _, coverage = torch.stack(scores).mean(0).tolist()
    print(f"Held out: CRPS {crps:.4f}, squared error {squared:.4f}, coverage {coverage:.1%}")
    return gate


def save(gate: Gate, folder: Path) -> None:
    """Write the graph and the weights, both rounded to float16."""
    gate.half().float()
    write_graph(folder, GRAPH, gate, gate.graph())
    weights = {name: weight.half().numpy() for name, weight in gate.state_dict().items()}
    np.savez_compressed(folder / WEIGHTS, **weights)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the gate on invented surveys.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--surveys", type=int, default=SURVEYS)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)  # so that the result does not depend on the number of cores
    examples = invent(args.surveys, args.seed)
    torch.set_flush_denormal(True)
    save(fit(examples, args.steps, args.seed), args.folder)


if __name__ == "__main__":
    main()
