"""An autoencoder whose code keeps distances, for small pictures of shapes and for generating from noise."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from ipmf.encoders.base import Encoder
from ipmf.hardware import laid_out
from ipmf.nn.layers import zeroed
from ipmf.spaces.marginal import Marginal

_COARSEST = 4  # The longest side of the map that the code is read from.
_NOISE = 0.1  # Noise added to the code in training, so that the decoder tolerates a bridge's small errors.
_DISTANCE_WEIGHT = 0.2
_MOST_PICTURES = 1024  # The most pictures drawn from a side to estimate the mean and spread.


class Autoencoder(Encoder):
    """A convolutional autoencoder on pixel patches. Codes roughly keep distances, and so transport costs."""

    name, summary = "autoencoder", "an autoencoder's code of {size} numbers"
    carries = False

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, ...], size: int, scale: float, width: int) -> None:
        super().__init__(shape, size, scale)
        channels, patch = shape[0], 2 if max(shape[1:]) <= 16 else 4
        halvings = max(0, math.ceil(math.log2(max(shape[1:]) / patch / _COARSEST)))
        widths, self.multiple = (
            [width + width // 2 * level for level in range(halvings + 1)],
            patch * 2**halvings,
        )
        coarse = widths[-1], *(math.ceil(side / self.multiple) for side in shape[1:])
        self.down = nn.Sequential(
            nn.PixelUnshuffle(patch),
            nn.Conv2d(channels * patch**2, width, 1),
            _Block(width),
            *(each for a, b in pairwise(widths) for each in (nn.Conv2d(a, b, 2, 2), _Block(b))),
            nn.Flatten(),
            nn.Linear(math.prod(coarse), size),
        )
        self.up = nn.Sequential(
            nn.Linear(size, math.prod(coarse)),
            nn.Unflatten(1, coarse),
            *(
                each
                for b, a in pairwise(widths[::-1])
                for each in (_Block(b), nn.ConvTranspose2d(b, a, 2, 2))
            ),
            _Block(width),
            _Block(width),
            zeroed(nn.Conv2d(width, channels * patch**2, 3, padding=1)),
            nn.PixelShuffle(patch),
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, sides: Sequence[Marginal], inherited: bool = False, guided: bool = False) -> None:
        if inherited:
            return
        pictures = torch.cat([side.draw_up_to(_MOST_PICTURES) for side in sides])
        self.mean.copy_(pictures.mean(0))
        self.spread.copy_((pictures - self.mean).square().mean().sqrt().clamp_min(1e-3))

    def encode(self, x: Tensor) -> Tensor:
        below, beside = (-side % self.multiple for side in self.shape[1:])
        return self.down(laid_out(pad((x - self.mean) / self.spread, (0, beside, 0, below)))).to(x.dtype)

    def decode(self, z: Tensor, x: Tensor, origin: int, t: float = 1.0) -> Tensor:
        return self.mean + self.spread * self.up(z)[..., : self.shape[1], : self.shape[2]]

    def loss(self, x: Tensor) -> dict[str, Tensor]:
        """Compute the loss on a batch: its reconstruction error, and the distortion of its distances."""
        z = self.encode(x)
        y = self.decode(z + _NOISE * torch.randn_like(z), x, 0)
        # Outputs are clipped, so going past black or white is no error where the picture is at that end.
        error = (torch.where(x.abs() >= 1, x * (x * y).clamp(max=1), y) - x) / self.spread
        found, wanted = (_distances(each) / math.sqrt(2 * self.size) for each in (z, x / self.scale))
        reconstruction, distortion = error.square().mean(), (found - wanted).square().mean()
        drift = z.mean(0).square().mean()  # Distances leave the code's centre free.
        return {
            "loss": reconstruction + _DISTANCE_WEIGHT * (distortion + drift / 100),
            "reconstruction": reconstruction,
            "distortion": distortion,
        }


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(width, width, 3, padding=1), zeroed(nn.Conv2d(width, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(silu(self.first(silu(x))))


def _distances(batch: Tensor) -> Tensor:
    """Return the distances between all pairs of samples, as (n, n)."""
    rows = (batch - batch.mean(0)).flatten(1)
    return torch.cdist(rows, rows)
