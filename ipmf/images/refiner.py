"""What a model's refiners have in common, and the refiner that models of format 3 hold."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from ipmf.nn.grids import tiled
from ipmf.nn.photo import PhotoNet

_TILE = 1024  # The longest side that the network takes in one call.
# The weights of white noise and of its band-passed form, which then has a spread of about 1.3.
_GRAIN, _BLOTCHES = 0.5, 8.0


class Refiner(nn.Module):
    """Adds a change to a decoded picture. It begins at zero."""

    strength: Tensor
    """The share of the change that is applied."""
    centre: Tensor
    spread: Tensor
    """The destination's pixel mean and spread, so that the network works at one scale at any contrast."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("strength", torch.ones(()))
        self.register_buffer("centre", torch.zeros(channels, 1, 1))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, real: Tensor) -> None:
        self.centre.copy_(real.mean((0, 2, 3))[:, None, None])
        self.spread.copy_((real - self.centre).square().mean().sqrt().clamp_min(1e-3))


class PhotoRefiner(Refiner):
    """Corrects what `pca` or `colours` has decoded. If `aligned`, it learnt a bias for each position."""

    def __init__(self, shape: tuple[int, ...], widths: Sequence[int], aligned: bool) -> None:
        super().__init__(shape[0])
        self.aligned = aligned
        self.unet = PhotoNet(shape, widths, max(widths[0] // 2, 2 * shape[0]), light=True, aligned=aligned)

    def forward(
        self,
        base: Tensor,
        noise: Tensor | None,
        condition: Tensor | None = None,
        weight: float = 1.0,
        whole: bool = False,
    ) -> Tensor:
        """Compute the change to `base` (n, c, h, w), given `noise` (n, 1, h, w). `whole` disables tiling."""
        noise = torch.zeros_like(base[:, :1]) if noise is None else noise
        change = self.change if whole or self.aligned else tiled(self.change, (_TILE, _TILE))
        return weight * (self.strength * change(base, noise, *([] if condition is None else [condition])))

    def change(self, base: Tensor, noise: Tensor, condition: Tensor | None = None) -> Tensor:
        """Compute the change at full strength."""
        seen, t = (base - self.centre) / self.spread, base.new_ones(base.shape[0])
        latent = noise if self.aligned else with_blotches(noise)
        return 2 * self.spread * self.unet(seen, t, latent, condition).to(base.dtype)


def with_blotches(noise: Tensor) -> Tensor:
    """Strengthen the wavelengths near 9 pixels. From white noise, a network is slow to learn a pattern."""

    def blurred(x: Tensor, side: int) -> Tensor:
        return avg_pool2d(avg_pool2d(x, side, 1, side // 2), side, 1, side // 2)

    soft = blurred(noise, 3)
    return _GRAIN * noise + _BLOTCHES * (soft - blurred(soft, 5))
