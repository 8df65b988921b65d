"""The network for images."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from einops import rearrange, reduce
from torch import Tensor, nn
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle, silu

from ipmf.networks.layers import TIME_FEATURES, TimeEmbedding, zeroed


class Block(nn.Module):
    """Two convolutions around a scale and shift by the context, added to the input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.modulate = zeroed(nn.Linear(TIME_FEATURES, 2 * width))
        self.second = zeroed(nn.Conv2d(width, width, 3, padding=1))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        gain, shift = rearrange(self.modulate(context), "n (two c) -> two n c 1 1", two=2)
        return x + self.second(silu(shift.addcmul(self.first(silu(x)), 1 + gain)))


class UNet(nn.Module):
    """A U-Net that spends its work at low resolution.

    It begins by folding `patch` x `patch` pixels into channels, and each further entry of `widths`
    halves the resolution. The mean of the coarsest features joins the time as context on the way
    up, so that every pixel knows of the whole picture. There are no normalisation layers: they are
    slow on a CPU, and residual branches that start at zero train well without them.
    """

    def __init__(self, shape: tuple[int, ...], widths: Sequence[int], patch: int, depth: int) -> None:
        super().__init__()
        folded = shape[0] * patch**2
        self.patch = patch
        self.multiple = patch * 2 ** (len(widths) - 1)
        self.time = TimeEmbedding()
        self.enter = nn.Conv2d(folded, widths[0], 3, padding=1)
        self.encoder = nn.ModuleList(
            _Stage(width, depth if level else depth - 1) for level, width in enumerate(widths[:-1])
        )
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.middle = _Stage(widths[-1], 2 * depth)
        self.summary = nn.Linear(widths[-1], TIME_FEATURES)
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in pairwise(widths))
        self.decoder = nn.ModuleList(_Stage(width, depth) for width in widths[:-1])
        self.leave = zeroed(nn.Conv2d(widths[0], folded, 3, padding=1))
        self.gate = zeroed(nn.Linear(TIME_FEATURES, 1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        padded = pad(x, (0, -width % self.multiple, 0, -height % self.multiple))
        hidden = self.enter(pixel_unshuffle(padded, self.patch).contiguous(memory_format=torch.channels_last))
        context, skips = self.time(t), []
        for stage, down in zip(self.encoder, self.down, strict=True):
            skips.append(stage(hidden, context))
            hidden = down(skips[-1])
        hidden = self.middle(hidden, context)
        context = context + self.summary(reduce(hidden, "n c h w -> n c", "mean"))
        for up, stage in zip(reversed(self.up), reversed(self.decoder), strict=True):
            hidden = stage(up(hidden) + skips.pop(), context)
        out = pixel_shuffle(self.leave(hidden), self.patch)[..., :height, :width]
        return out + rearrange(self.gate(context), "n 1 -> n 1 1 1") * x


class _Stage(nn.ModuleList):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__(Block(width) for _ in range(depth))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        for block in self:
            x = block(x, context)
        return x
