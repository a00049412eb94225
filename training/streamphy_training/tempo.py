"""TempO's networks: an autoencoder, and a time-conditioned Fourier neural operator on its latents.

Frames are (B, *grid, C) and latents (B, L, Z), with the L latent cells flattened.
"""

import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .recipe import ForecastRecipe
from .streamphy import Block, zeroed

MAX_LATENT_CELLS = 320
MAX_CHANNELS = 32
MAX_MODES = 128


class PatchAutoencoder(nn.Module):
    """The principal components of small patches. Fitted in closed form, and nearly lossless."""

    components: Tensor

    def __init__(self, shape: tuple[int, ...], variables: int, channels: int | None = None) -> None:
        super().__init__()
        self.shape, self.variables = shape, variables
        sizes = (
            s for s in itertools.count(1) if np.ceil(np.divide(shape, s)).prod() <= MAX_LATENT_CELLS
        )
        size = next(sizes)
        self.patch = [min(size, n) for n in shape]
        self.latent_shape = tuple(-(-n // p) for n, p in zip(shape, self.patch, strict=True))
        width = math.prod(self.patch) * variables
        self.register_buffer("components", torch.eye(width)[:, :channels])

    @property
    def channels(self) -> int:
        return self.components.shape[1]

    def fit(self, frames: Tensor, change: float) -> None:
        """Keep the components that lose a negligible share of the mean squared `change` a step."""
        patches = self.encode(frames).flatten(0, 1).double()
        variances, vectors = torch.linalg.eigh(patches.T @ patches / len(patches))
        dropped = int((variances.cumsum(0) / len(variances) < 1e-5 * change).sum())
        self.components = vectors[:, dropped:].flip(1)[:, :MAX_CHANNELS].half().float()

    def encode(self, frames: Tensor) -> Tensor:
        dims = len(self.shape)
        spare = [
            k * p - n for k, p, n in zip(self.latent_shape, self.patch, self.shape, strict=True)
        ]
        if any(spare):
            frames = functional.pad(frames, [0, 0, *(v for s in spare[::-1] for v in (0, s))])
        sizes = [size for pair in zip(self.latent_shape, self.patch, strict=True) for size in pair]
        order = [0, *range(1, 2 * dims, 2), *range(2, 2 * dims + 2, 2), 2 * dims + 1]
        patches = frames.reshape(-1, *sizes, self.variables).permute(order)
        return (
            patches.reshape(-1, math.prod(self.latent_shape), len(self.components))
            @ self.components
        )

    def decode(self, latents: Tensor) -> Tensor:
        dims = len(self.shape)
        # Rounding leaves the components not quite orthonormal; this undoes it to first order.
        gram = self.components.T @ self.components
        patches = latents @ (2 * self.components.T - gram @ self.components.T)
        patches = patches.reshape(-1, *self.latent_shape, *self.patch, self.variables)
        order = [0, *(axis for k in range(1, dims + 1) for axis in (k, k + dims)), 2 * dims + 1]
        padded = [k * p for k, p in zip(self.latent_shape, self.patch, strict=True)]
        frames = patches.permute(order).reshape(-1, *padded, self.variables)
        return frames[(slice(None), *(slice(n) for n in self.shape))]


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.layers = nn.Sequential(first, nn.GroupNorm(8, width), nn.ReLU(), second)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # Written out, since nn.MultiheadAttention exports with a fixed batch size.
        self.project, self.out = nn.Conv2d(width, 3 * width, 1), nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        width, rows, columns = map(int, x.shape[1:])
        heads = self.project(x).reshape(-1, 3, 4, width // 4, rows * columns).transpose(3, 4)
        attended = functional.scaled_dot_product_attention(*heads.contiguous().unbind(1))
        return x + self.out(attended.transpose(2, 3).reshape(-1, width, rows, columns))


class AttentionAutoencoder(nn.Module):
    """The paper's autoencoder (appendix D): residual and attention blocks, 4 times coarser.

    The paper gives no widths and no latent channels. We take 16 and 32, and 4 channels a variable.
    """

    def __init__(self, shape: tuple[int, ...], variables: int) -> None:
        super().__init__()
        self.shape, self.latent_shape = shape, tuple(-(-n // 4) for n in shape)
        self.channels = 4 * variables
        self.down = nn.Sequential(
            nn.Conv2d(variables, 16, 4, 2, 1), Residual(16), nn.Conv2d(16, 32, 4, 2, 1),
            Residual(32), Attention(32), nn.Conv2d(32, 4 * variables, 1),
        )  # fmt: skip
        self.up = nn.Sequential(
            nn.Conv2d(4 * variables, 32, 1), Attention(32), Residual(32),
            nn.ConvTranspose2d(32, 16, 4, 2, 1), Residual(16), nn.ConvTranspose2d(16, variables, 4, 2, 1),
        )  # fmt: skip

    def encode(self, frames: Tensor) -> Tensor:
        padding = [0, -self.shape[1] % 4, 0, -self.shape[0] % 4]
        return (
            self.down(functional.pad(frames.permute(0, 3, 1, 2), padding))
            .flatten(2)
            .transpose(1, 2)
        )

    def decode(self, latents: Tensor) -> Tensor:
        frames = self.up(latents.transpose(1, 2).reshape(-1, self.channels, *self.latent_shape))
        return frames[..., : self.shape[0], : self.shape[1]].permute(0, 2, 3, 1)


def fourier_matrix(shape: tuple[int, ...], periodic: list[bool], modes: int) -> Tensor:
    """Cosines and sines (2M, L) of the lowest modes. A real product exports; an FFT does not.

    An axis that is not periodic gets a longer period, which is the same as padding with zeros.
    """
    periods = np.array([n if wraps else n * 1.25 for n, wraps in zip(shape, periodic, strict=True)])
    ranges = [range(-min(modes, (n - 1) // 2), min(modes, (n - 1) // 2) + 1) for n in shape]
    half = [k for k in itertools.product(*ranges) if k >= (0,) * len(shape)]
    kept = sorted((k for k in half if math.hypot(*k) <= modes + 0.5), key=lambda k: math.hypot(*k))
    phase = (
        2
        * np.pi
        * (np.array(kept[:MAX_MODES]) / periods)
        @ np.indices(shape).reshape(len(shape), -1)
    )
    waves = np.stack([np.cos(phase), np.sin(phase)], 1) * np.sqrt(2 / periods.prod())
    return torch.tensor(waves.reshape(-1, waves.shape[-1])).half().float()


class FourierLayer(nn.Module):
    """Mixes channels mode by mode with complex weights, then cell by cell. Takes (L, B, W)."""

    def __init__(self, modes: int, width: int) -> None:
        super().__init__()
        self.mixing = nn.Parameter(torch.randn(modes, width, 2 * width) * 0.3 / width**0.5)
        self.block = Block(width)

    def forward(self, x: Tensor, waves: Tensor, condition: Tensor) -> Tensor:
        modes, width = self.mixing.shape[:2]
        spectrum = (waves @ x.flatten(1)).reshape(modes, -1, width)
        cos, sin = (spectrum @ self.mixing).reshape(modes, 2, -1, 2, width).unbind(1)
        mixed = torch.stack([cos[:, :, 0] - sin[:, :, 1], sin[:, :, 0] + cos[:, :, 1]], 1)
        spatial = torch.addmm(x.flatten(1), waves.T, mixed.reshape(2 * modes, -1))
        return self.block(spatial.reshape(len(x), -1, width) + condition)


class Flow(nn.Module):
    """The velocity v(z, t | reference, earlier, offset), and the size of its likely error."""

    waves: Tensor
    sizes: Tensor  # (2, Z): typical latents, and typical changes in a step

    def __init__(
        self, shape: tuple[int, ...], periodic: list[bool], channels: int, recipe: ForecastRecipe
    ) -> None:
        super().__init__()
        self.recipe, width = recipe, recipe.width
        self.register_buffer(
            "waves", fourier_matrix(shape, periodic, recipe.modes), persistent=False
        )
        self.register_buffer("sizes", torch.ones(2, channels))
        lanes = 1 if recipe.fold_channels else channels
        self.lift = nn.Linear(3 * lanes, width)
        self.position = nn.Parameter(0.02 * torch.randn(math.prod(shape), 1, width))
        self.condition = nn.Sequential(
            nn.Linear(3, 32), nn.SiLU(), nn.Linear(32, recipe.depth * width)
        )
        self.layers = nn.ModuleList(
            FourierLayer(len(self.waves) // 2, width) for _ in range(recipe.depth)
        )
        self.project = zeroed(nn.Linear(width, lanes))
        self.doubt = nn.Sequential(nn.Linear(width, 16), nn.SiLU(), zeroed(nn.Linear(16, 1)))

    def forward(
        self, state: Tensor, reference: Tensor, earlier: Tensor, conditions: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`conditions` (B, 3) are the flow's time, the offset, and the start's error bar."""
        typical, change = self.sizes
        if self.recipe.path == "last-frame":
            parts = [state / typical, (reference - earlier) / change, (state - reference) / change]
        else:
            parts = [state / typical, reference / typical, earlier / typical]
        x = torch.stack(parts, -1).transpose(0, 1)
        time, offset, doubt = conditions.unbind(1)
        condition = self.condition(
            torch.stack([3 * time, offset.log(), torch.log1p(50 * doubt)], 1)
        )
        if self.recipe.fold_channels:
            # Channel folding (section 3.1): each channel is a sample of its own. We read the paper's
            # axis T as these three inputs, which the lifting layer mixes.
            x = x.flatten(1, 2)
            condition = condition[:, None].expand(-1, len(typical), -1).flatten(0, 1)
        x = self.lift(x.flatten(2)) + self.position
        for layer, part in zip(self.layers, condition.split(self.recipe.width, 1), strict=True):
            x = layer(x, self.waves, part)
        velocity = self.project(x).reshape(len(x), -1, len(typical)).transpose(0, 1)
        log_size = self.doubt(x.detach().tanh()).reshape(
            len(x), -1, len(typical) // self.project.out_features
        )
        return velocity * change, torch.exp(4 * log_size.transpose(0, 1).clamp(-3, 1) - 2) * change


class Tempo(nn.Module):
    autoencoder: PatchAutoencoder | AttentionAutoencoder

    def __init__(
        self,
        autoencoder: PatchAutoencoder | AttentionAutoencoder,
        periodic: list[bool],
        recipe: ForecastRecipe,
    ) -> None:
        super().__init__()
        self.autoencoder = autoencoder
        self.flow = Flow(autoencoder.latent_shape, periodic, autoencoder.channels, recipe)
