"""An autoencoder whose code keeps distances, for small pictures of shapes and for generating from noise."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ipmf.data.marginal import Marginal
from ipmf.encoders.base import Encoder
from ipmf.hardware import laid_out
from ipmf.nn.grids import CONVOLUTIONS, TRANSPOSED, channels_last, cut, folded, padded, unfolded
from ipmf.nn.layers import zeroed

_COARSEST = 4  # The longest side of the map that the code is read from.
_NOISE = 0.1  # Noise added to the code in training, so that the decoder tolerates a bridge's small errors.
_DISTANCE_WEIGHT = 0.2
_MOST_PICTURES = 1024  # The most pictures drawn from a side to estimate the mean and spread.


class Autoencoder(Encoder):
    """A convolutional autoencoder on pixel patches. Codes roughly keep distances, and so transport costs."""

    name, summary = "autoencoder", "an autoencoder's code of {size} numbers"
    keeps_residual = False

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, ...], size: int, scale: float, width: int) -> None:
        super().__init__(shape, size, scale)
        channels, patch = shape[0], 2 if max(shape[1:]) <= 16 else 4
        halvings = max(0, math.ceil(math.log2(max(shape[1:]) / patch / _COARSEST)))
        widths = [width + width // 2 * level for level in range(halvings + 1)]
        self.multiple = patch * 2**halvings
        coarse = widths[-1], *(math.ceil(side / self.multiple) for side in shape[1:])
        axes = len(shape) - 1
        convolution, block, values = CONVOLUTIONS[axes], partial(_Block, axes), channels * patch**axes
        self.patch = patch
        self.down = nn.Sequential(
            convolution(values, width, 1),
            block(width),
            *(each for a, b in pairwise(widths) for each in (convolution(a, b, 2, 2), block(b))),
            nn.Flatten(),
            nn.Linear(math.prod(coarse), size),
        )
        self.up = nn.Sequential(
            nn.Linear(size, math.prod(coarse)),
            nn.Unflatten(1, coarse),
            *(each for b, a in pairwise(widths[::-1]) for each in (block(b), TRANSPOSED[axes](b, a, 2, 2))),
            block(width),
            block(width),
            zeroed(convolution(width, values, 3, padding=1)),
        )
        channels_last(self, axes)
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, sides: Sequence[Marginal], inherited: bool = False, guided: bool = False) -> None:
        if inherited:
            return
        pictures = torch.cat([side.draw_up_to(_MOST_PICTURES) for side in sides])
        self.mean.copy_(pictures.mean(0))
        self.spread.copy_((pictures - self.mean).square().mean().sqrt().clamp_min(1e-3))

    def encode(self, x: Tensor) -> Tensor:
        patches = folded(padded((x - self.mean) / self.spread, self.multiple), self.patch)
        return self.down(laid_out(patches)).to(x.dtype)

    def decode(self, z: Tensor, x: Tensor, origin: int, t: float = 1.0) -> Tensor:
        return self.mean + self.spread * cut(unfolded(self.up(z), self.patch), self.shape[1:])

    def loss(self, x: Tensor) -> dict[str, Tensor]:
        """Compute the loss on a batch: its reconstruction error, and the distortion of its distances."""
        z = self.encode(x)
        y = self.decode(z + _NOISE * torch.randn_like(z), x, 0)
        # Outputs are clipped, so going past black or white is no error where the picture is at that end.
        error = (torch.where(x.abs() >= self.limit, x * (x * y).clamp(max=1), y) - x) / self.spread
        found, wanted = (_distances(each) / math.sqrt(2 * self.size) for each in (z, x / self.scale))
        reconstruction, distortion = error.square().mean(), (found - wanted).square().mean()
        drift = z.mean(0).square().mean()  # Distances leave the code's centre free.
        return {
            "loss": reconstruction + _DISTANCE_WEIGHT * (distortion + drift / 100),
            "reconstruction": reconstruction,
            "distortion": distortion,
        }


class _Block(nn.Module):
    def __init__(self, axes: int, width: int) -> None:
        super().__init__()
        self.first = CONVOLUTIONS[axes](width, width, 3, padding=1)
        self.second = zeroed(CONVOLUTIONS[axes](width, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(silu(self.first(silu(x))))


def _distances(batch: Tensor) -> Tensor:
    """Return the distances between all pairs of samples, as (n, n)."""
    rows = (batch - batch.mean(0)).flatten(1)
    return torch.cdist(rows, rows)
