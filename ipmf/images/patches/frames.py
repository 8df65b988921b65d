"""Makes a deterministic output move with its input, so that the frames of a video agree."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from ipmf.images.pixels import local_mean

_KERNEL, _BLUR, _FREQUENCY = 15, 5, 15.0


class Grain(nn.Module):
    """Stands in for the noise that a decoder draws its textures from, and is a function of the picture.

    It scrambles the contours of the blurred brightness, which a sensor's noise hardly moves.
    """

    kernel: Tensor

    def __init__(self) -> None:
        super().__init__()
        kernel = torch.randn(1, 1, _KERNEL, _KERNEL) / _KERNEL
        self.register_buffer("kernel", kernel - kernel.mean())

    def forward(self, x: Tensor) -> Tensor:
        """Map pictures (n, c, h, w) of about unit spread to grain (n, 1, h, w) of unit spread."""
        contours = (_FREQUENCY * local_mean(local_mean(x.mean(1, keepdim=True), _BLUR), _BLUR)).sin()
        grain = conv2d(pad(contours, [_KERNEL // 2] * 4, "replicate"), self.kernel)
        return grain * (local_mean(grain.square(), _KERNEL) + 1e-2).rsqrt()


def cycle_spun(function: Callable[..., Tensor], count: int, *maps: Tensor) -> Tensor:
    """Average a strided network over `count` shifts of `maps`, to hide its grid (Coifman and Donoho 1995)."""
    shifts = range(-count // 2, count // 2)
    outputs = (_shifted(function(*(_shifted(each, shift) for each in maps)), -shift) for shift in shifts)
    return reduce(torch.add, outputs) / count


def _shifted(x: Tensor, shift: int) -> Tensor:
    """Shift down and to the right. Negative padding crops, where a slice would fix an exported size."""
    most = abs(shift)
    return pad(pad(x, [most] * 4, "replicate"), [shift - most, -shift - most] * 2)
