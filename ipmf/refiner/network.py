"""One direction's refiner, as a model holds it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pad

from ipmf.networks.photo import PhotoNet
from ipmf.networks.tiling import tiled

_TILE = 1024  # The longest side that the network takes in one call.


class Refiner(nn.Module):
    """Adds a change to a decoded picture. It works on the picture shrunk by `shrink`, and begins at zero."""

    strength: Tensor
    """The share of its change that is applied, as held-out pictures have chosen."""
    centre: Tensor
    spread: Tensor
    """Of the destination's pixels, so that the network works at one scale however faint they are."""

    def __init__(self, shape: tuple[int, ...], widths: Sequence[int], shrink: int, aligned: bool) -> None:
        super().__init__()
        self.shrink, self.aligned = shrink, aligned
        self.unet = PhotoNet(shape, widths, max(widths[0] // 2, 2 * shape[0]), light=True, aligned=aligned)
        self.register_buffer("strength", torch.ones(()))
        self.register_buffer("centre", torch.zeros(shape[0], 1, 1))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, real: Tensor) -> None:
        self.centre.copy_(real.mean((0, 2, 3))[:, None, None])
        self.spread.copy_((real - self.centre).square().mean().sqrt().clamp_min(1e-3))

    def forward(
        self, base: Tensor, noise: Tensor, condition: Tensor | None = None, whole: bool = False
    ) -> Tensor:
        """The change to `base` (n, c, h, w), given `noise` (n, 1, h, w). `whole` rules out tiles."""
        inputs = (
            self.shrunk(base),
            self.shrink * self.shrunk(noise),
            *([] if condition is None else [condition]),
        )
        is_whole = whole or self.aligned
        change = self.strength * (self.change if is_whole else tiled(self.change, (_TILE, _TILE)))(*inputs)
        if self.shrink == 1:
            return change
        large = interpolate(change, scale_factor=self.shrink, mode="bicubic")
        return pad(large, (0, base.shape[3] - large.shape[3], 0, base.shape[2] - large.shape[2]))

    def change(self, small: Tensor, noise: Tensor, condition: Tensor | None = None) -> Tensor:
        """At full strength, to pictures that are already shrunk."""
        seen, t = (small - self.centre) / self.spread, small.new_ones(small.shape[0])
        return 2 * self.spread * self.unet(seen, t, noise, condition).to(small.dtype)

    def shrunk(self, x: Tensor) -> Tensor:
        if self.shrink == 1:
            return x
        return avg_pool2d(pad(x, (0, self.shrink - 1, 0, self.shrink - 1), "replicate"), self.shrink)
