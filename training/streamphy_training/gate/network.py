"""The gate: a network over a set of experts, which weighs their estimates and gives the error bar."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from streamphy_ros.estimation.experts.bank import ESTIMATES, EXPERTS

from ..export import Graph

WIDTH = 64
LOCAL_FEATURES = 26
PLACE_FEATURES = 9
EXPERT_FEATURES = 92
LOG_SIZE, PROCESS_STD, PROCESS_FIELD_SHARE = 0, 7, 8  # features of a place: half a logarithm each
REVISITED = -2  # a feature of the experts: 0 where a quarter of the survey is revisited, 1 at 56%
# A process with a fitted kernel is too sure of a real field, and the gate learns to believe it.
PROCESS_INFLATION = 1.6


class Gate(nn.Module):
    """It treats all experts alike, so their order does not matter."""

    def __init__(self) -> None:
        super().__init__()
        self.local = nn.Linear(LOCAL_FEATURES, WIDTH)
        self.place = nn.Linear(PLACE_FEATURES, WIDTH, bias=False)
        self.expert = _mlp(EXPERT_FEATURES, WIDTH // 2, WIDTH)
        self.encode = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, WIDTH))
        self.attention = nn.Linear(WIDTH, 1)
        self.context = _mlp(2 * WIDTH, WIDTH, WIDTH)
        self.compare = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())
        self.logits = nn.Linear(WIDTH, ESTIMATES)
        self.log_std = _mlp(2 * WIDTH + 1, WIDTH, 1)

    @classmethod
    def load(cls, path: Path) -> "Gate":
        gate = cls()
        with np.load(path) as stored:
            gate.load_state_dict({name: torch.tensor(stored[name]).float() for name in stored})
        return gate

    def graph(self) -> Graph:
        def inputs(n: int) -> dict[str, Tensor]:
            return {
                "estimates": torch.rand(n, EXPERTS, ESTIMATES),
                "local": torch.rand(n, EXPERTS, LOCAL_FEATURES),
                "place": torch.rand(n, PLACE_FEATURES),
                "experts": torch.rand(EXPERTS, EXPERT_FEATURES),
            }

        return self, inputs, ["mean", "std"]

    def forward(
        self, estimates: Tensor, local: Tensor, place: Tensor, experts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Mean and error bar (...,), from the parts of `GateInputs`.

        Where revisits can show change, the bar is at least the process's, times that one's weight.
        """
        mean, std, process_weight = self.learned(estimates, local, place, experts)
        process_std = torch.exp(2 * (place[..., LOG_SIZE] + place[..., PROCESS_STD]))
        field_share = torch.exp(2 * place[..., PROCESS_FIELD_SHARE])
        inflation = torch.sqrt(1 + (PROCESS_INFLATION**2 - 1) * field_share)
        revisited = experts[:, REVISITED].mean().clamp(0, 1)
        return mean, torch.maximum(std, revisited * process_weight * inflation * process_std)

    def learned(
        self, estimates: Tensor, local: Tensor, place: Tensor, experts: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The network's own mean and error bar, and the weight that it gives the process."""
        each = self.encode(
            self.local(local) + self.place(place).unsqueeze(-2) + self.expert(experts)
        )
        active = each.relu()
        attended = self.attention(active).transpose(-1, -2).softmax(-1) @ active
        context = self.context(torch.cat([attended, active.mean(-2, keepdim=True)], -1))
        each = self.compare(each + context)
        weights = self.logits(each).flatten(-2).softmax(-1)
        mean = (weights * estimates.flatten(-2)).sum(-1)

        log_size = 2 * place[..., LOG_SIZE]
        disagreement = (weights * (estimates.flatten(-2) - mean.unsqueeze(-1)) ** 2).sum(-1)
        disagreement = torch.log(disagreement.detach() * torch.exp(-2 * log_size) + 1e-2) / 4
        weights = weights.reshape(estimates.shape)
        trusted = weights.sum(-1).unsqueeze(-2) @ each
        summary = torch.cat(
            [trusted.squeeze(-2), context.squeeze(-2), disagreement.unsqueeze(-1)], -1
        )
        std = torch.exp(log_size + 2 * self.log_std(summary).squeeze(-1).clamp(-4, 5))
        return mean, std, weights[..., -1].sum(-1)


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
