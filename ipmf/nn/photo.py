"""The network for photographs."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, leaky_relu, pad, pixel_unshuffle, silu

from ipmf.hardware import by_device, full_precision, laid_out
from ipmf.nn.layers import zeroed

_DETAIL = 4  # Detail finer than this many pixels can be strengthened or faded in place.
_POSITION_GAIN = 4  # Lets the biases of positions learn as fast as the wide layers do.
_FEATURE_LIMIT = 4  # A soft bound on the root mean square of a light network's features.


class PhotoNet(nn.Module):
    """A U-Net at half resolution, which steers a thin layer at full resolution.

    It is trained on crops and run on whole pictures, so it must act alike everywhere: it pools nothing over
    the picture, and pads by repeating, which hides the border. It enlarges only by interpolation, since
    learnt upsampling draws a grid. `latent` is a map of noise, from which it can invent texture.
    """

    latent_map = True
    """The network's third argument is a latent with one number for each pixel."""

    def __init__(
        self,
        shape: tuple[int, ...],
        widths: Sequence[int],
        fine: int,
        latent: bool = True,
        light: bool = False,
        aligned: bool = False,
    ) -> None:
        """Build the layers. An `aligned` network learns a bias for each position.

        A `light` one, as refiners have, ends its blocks in a 1 x 1 convolution. It also limits its features
        and ends in a leaky ReLU: otherwise one large gradient step can kill its units for good.
        """
        super().__init__()
        self.light = light
        channels, self.multiple = shape[0], max(_DETAIL, 2 ** len(widths))
        self.enter = Conv(4 * (channels + 1), widths[0])
        self.down = nn.ModuleList(nn.Conv2d(narrow, wide, 2, 2) for narrow, wide in pairwise(widths))
        self.encoder = nn.ModuleList(_Block(width, light) for width in widths[1:])
        self.up = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise([fine, *widths]))
        self.decoder = nn.ModuleList(_Block(width, light) for width in widths)
        self.fine = Conv(channels, fine)
        self.leave = zeroed(nn.Conv2d(fine, channels + 1, 1))
        padded = [math.ceil(side / self.multiple) * self.multiple for side in shape[1:]]
        self.positions = nn.ParameterList(
            torch.zeros(1, width, *(side >> level for side in padded))
            for level, width in enumerate(widths if aligned else (), 1)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @staticmethod
    def sized(shape: tuple[int, ...], device: torch.device, width: int | None) -> dict[str, Any]:
        first = width or by_device(device, cpu=32, mps=48, cuda=64)
        widths = [first * (1 + level) for level in range(by_device(device, cpu=3, mps=4, cuda=4))]
        return {"widths": widths, "fine": max(math.ceil(first / 2), 2 * shape[0])}

    def forward(self, x: Tensor, t: Tensor, latent: Tensor, condition: Tensor | None = None) -> Tensor:
        height, width = x.shape[2:]
        below, beside = (
            (size + self.multiple - 1) // self.multiple * self.multiple - size for size in (height, width)
        )
        both = pad(torch.cat([x, latent], 1), (0, beside, 0, below), "replicate")
        x = laid_out(both[:, :-1])
        hidden = self._with_positions(self.enter(laid_out(pixel_unshuffle(both, 2))), 0)
        skips = [self.fine(x)]
        for level, (down, block) in enumerate(zip(self.down, self.encoder, strict=True), 1):
            skips.append(hidden)
            hidden = block(self._with_positions(down(hidden), level), t, condition)
        for block, up in zip(reversed(self.decoder), reversed(self.up), strict=True):
            hidden = block(hidden, t, condition)
            hidden = enlarged(up(limited(hidden) if self.light else hidden), 2) + skips.pop()
        out = self.leave(leaky_relu(hidden, 0.2) if self.light else silu(hidden))
        # Negative padding crops. A slice would fix the picture's size in an exported graph.
        return pad(out[:, 1:] + out[:, :1] * fine_detail(x), (0, -beside, 0, -below))

    def _with_positions(self, hidden: Tensor, level: int) -> Tensor:
        return hidden + _POSITION_GAIN * self.positions[level].to(hidden.dtype) if self.positions else hidden


class _Block(nn.Module):
    """Two convolutions around a shift by the time and any condition, added to the input."""

    def __init__(self, width: int, light: bool) -> None:
        super().__init__()
        self.first = Conv(width, width)
        self.second = zeroed(nn.Conv2d(width, width, 1) if light else Conv(width, width))
        self.shift = nn.Parameter(torch.zeros(width))

    def take_condition(self, size: int) -> None:
        self.given = nn.Parameter(torch.randn(size, len(self.shift)) / 2)

    def forward(self, x: Tensor, t: Tensor, condition: Tensor | None) -> Tensor:
        hidden, shift = self.first(silu(x)), torch.outer(t, self.shift)
        shift = shift if condition is None else shift + condition @ self.given
        return x + self.second(silu(hidden + shift.to(hidden.dtype)[..., None, None]))


class Conv(nn.Conv2d):
    """A 3 x 3 convolution that pads by repeating the border."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3)

    def forward(self, input: Tensor) -> Tensor:
        with full_precision(input.device):  # Autocast would pad in float32.
            padded = padded_channels_last(input) if input.is_cuda else pad(input, (1, 1, 1, 1), "replicate")
        return super().forward(padded)


def padded_channels_last(x: Tensor) -> Tensor:
    """Repeat the border of pictures as that of a volume (h, w, c). CUDA's own padding puts channels first."""
    return pad(x.movedim(1, -1)[:, None], (0, 0, 1, 1, 1, 1), "replicate")[:, 0].movedim(-1, 1)


def limited(x: Tensor, limit: float = _FEATURE_LIMIT) -> Tensor:
    """A soft form of pixel normalisation (Karras et al. 2018), which leaves small features as they are."""
    rows = x.movedim(1, -1)  # Otherwise the mean's gradient has channels first, which is five times slower.
    return (rows * (1 + (rows * rows).mean(-1, keepdim=True) / limit**2).rsqrt()).movedim(-1, 1)


def fine_detail(x: Tensor) -> Tensor:
    return x - enlarged(avg_pool2d(x, _DETAIL), _DETAIL)


def enlarged(x: Tensor, factor: int) -> Tensor:
    with full_precision(x.device):  # On CUDA, autocast would enlarge in float32.
        return interpolate(x, scale_factor=factor, mode="bilinear")
