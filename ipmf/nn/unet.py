"""The network for signals, images and volumes."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import layer_norm, scaled_dot_product_attention, silu

from ipmf.errors import InputError
from ipmf.hardware import by_device, laid_out
from ipmf.nn.grids import CONVOLUTIONS, TRANSPOSED, channels_last, cut, everywhere, folded, padded, unfolded
from ipmf.nn.layers import TIME_FEATURES, TimeEmbedding, check_latent, zeroed

LATENT_SIZE = 16
_HEAD_WIDTH = 64


class Block(nn.Module):
    """Two convolutions around a scale and shift by the context, added to the input."""

    def __init__(self, width: int, axes: int) -> None:
        super().__init__()
        self.first = CONVOLUTIONS[axes](width, width, 3, padding=1)
        self.modulate = zeroed(nn.Linear(TIME_FEATURES, 2 * width))
        self.second = zeroed(CONVOLUTIONS[axes](width, width, 3, padding=1))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        gain, shift = everywhere(self.modulate(context), x).chunk(2, 1)
        return x + self.second(silu(shift.addcmul(self.first(silu(x)), 1 + gain)))


class Attention(nn.Module):
    """Self-attention between all positions, added to the input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = math.gcd(width, max(1, width // _HEAD_WIDTH))
        self.enter, self.leave = nn.Linear(width, 3 * width), zeroed(nn.Linear(width, width))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        tokens = self.enter(layer_norm(x.flatten(2).mT, x.shape[1:2]))
        query, key, value = rearrange(tokens, "n i (three k c) -> three n k i c", three=3, k=self.heads)
        query, key = (layer_norm(each, each.shape[-1:]) for each in (query, key))  # Bounds the logits.
        mixed = scaled_dot_product_attention(query.to(value.dtype), key.to(value.dtype), value)
        return x + self.leave(rearrange(mixed, "n k i c -> n i (k c)")).mT.reshape(x.shape)


class UNet(nn.Module):
    """A U-Net `network(x, t)` for signals (n, c, l), pictures and volumes. Its initial output is zero.

    It works at low resolution, by first folding patches into channels. Each further entry of `widths`
    halves the resolution. The mean of the coarsest features joins the time as context on the way
    up, so that every pixel knows of the whole picture. The convolutions have no normalisation: it is
    slow on a CPU, and residual branches that start at zero train well without it. With `attention`,
    each block at the coarsest level is followed by self-attention.

    Args:
        shape: The shape of one sample: its channels, and then one to three axes.
        widths: The channels at each level. By default these and `patch` suit the shape, on a CPU.
        patch: The side of the patches that are folded.
        depth: The number of blocks at each level.
        attention: Whether the coarsest level has self-attention.
        latent: Whether it takes a third argument, a latent (n, 16), as a generator does.

    Example:
        >>> UNet((3, 32, 32))(torch.randn(8, 3, 32, 32), torch.rand(8)).shape
        torch.Size([8, 3, 32, 32])
    """

    def __init__(
        self,
        shape: Sequence[int],
        widths: Sequence[int] | None = None,
        patch: int | None = None,
        depth: int = 1,
        attention: bool = False,
        latent: bool = False,
    ) -> None:
        super().__init__()
        self.shape = tuple(shape)
        if len(shape) - 1 not in CONVOLUTIONS:
            raise InputError(f"A U-Net takes channels and one to three axes, not the shape {self.shape}.")
        if not (widths and patch):
            usual = self.sized(self.shape, torch.device("cpu"), None)
            widths, patch = list(widths or usual["widths"]), patch or int(usual["patch"])
        self.config = {
            "name": "unet",
            "widths": widths,
            "patch": patch,
            "depth": depth,
            "attention": attention,
        }
        axes = len(shape) - 1
        convolution, channels = CONVOLUTIONS[axes], shape[0] * patch**axes
        self.patch = patch
        self.multiple = patch * 2 ** (len(widths) - 1)
        self.time = TimeEmbedding()
        self.enter = convolution(channels, widths[0], 3, padding=1)
        self.encoder = nn.ModuleList(
            _Stage(width, axes, depth if level else depth - 1) for level, width in enumerate(widths[:-1])
        )
        self.down = nn.ModuleList(convolution(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.middle = _Stage(widths[-1], axes, 2 * depth, attention)
        self.summary = nn.Linear(widths[-1], TIME_FEATURES)
        self.up = nn.ModuleList(TRANSPOSED[axes](coarse, fine, 2, 2) for fine, coarse in pairwise(widths))
        self.decoder = nn.ModuleList(_Stage(width, axes, depth) for width in widths[:-1])
        self.leave = zeroed(convolution(widths[0], channels, 3, padding=1))
        self.gate = zeroed(nn.Linear(TIME_FEATURES, 1))
        if latent:  # Zero-initialised, so that adding a latent leaves a trained network unchanged.
            self.latent_enter = zeroed(nn.Linear(LATENT_SIZE, TIME_FEATURES, bias=False))
        channels_last(self, axes)

    @staticmethod
    def sized(shape: tuple[int, ...], device: torch.device, width: int | None) -> dict[str, Any]:
        """Return the default `widths`, `patch`, `depth` and `attention` for samples of `shape` on `device`.

        A `width` other than None sets the first level's channels.
        """
        side, usual = max(shape[1:]), by_device(device, cpu=32, mps=48, cuda=64)
        patch = 1 if side <= 12 else 2 if side <= by_device(device, cpu=48, mps=64, cuda=128) else 4
        coarsest = by_device(device, cpu=4, mps=4, cuda=8)
        levels = max(2, min(5, round(math.log2(side / patch / coarsest)) + 1))
        if len(shape) == 4:  # A thin volume would be padded many times over.
            levels = max(2, min(levels, (min(shape[1:]) // patch).bit_length()))
        # A first level that is narrower than its folded input would lose information.
        first = width or max(usual, 16 * math.ceil(shape[0] * patch ** (len(shape) - 1) / 12))
        widths = [max(first, min(first * 2**level, 4 * (width or usual))) for level in range(levels)]
        depth, attention = by_device(device, cpu=(1, False), mps=(2, False), cuda=(2, True))
        return {"widths": widths, "patch": patch, "depth": depth, "attention": attention}

    def forward(
        self, x: Tensor, t: Tensor, latent: Tensor | None = None, condition: Tensor | None = None
    ) -> Tensor:
        """Run the network.

        Args:
            x: The states, (n, *shape).
            t: Their times, (n,).
            latent: Noise (n, 16), if the network was built with `latent=True`.
            condition: The features of a condition, (n, k), which `ipmf.fit` supplies.

        Returns:
            A tensor shaped like `x`.
        """
        check_latent(self, latent)
        hidden = self.enter(laid_out(folded(padded(x, self.multiple), self.patch)))
        context, skips = self.time(t, condition), []
        if latent is not None:
            context = context + self.latent_enter(latent)
        for stage, down in zip(self.encoder, self.down, strict=True):
            skips.append(stage(hidden, context))
            hidden = down(skips[-1])
        hidden = self.middle(hidden, context)
        context = context + self.summary(hidden.mean([*range(2, x.ndim)]))
        for up, stage in zip(reversed(self.up), reversed(self.decoder), strict=True):
            hidden = stage(up(hidden) + skips.pop(), context)
        out = cut(unfolded(self.leave(hidden), self.patch), x.shape[2:])
        return out + everywhere(self.gate(context), x) * x


class _Stage(nn.ModuleList):
    def __init__(self, width: int, axes: int, depth: int, attention: bool = False) -> None:
        super().__init__()
        for _ in range(depth):
            self.extend([Block(width, axes), Attention(width)] if attention else [Block(width, axes)])

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        for block in self:
            x = block(x, context)
        return x
