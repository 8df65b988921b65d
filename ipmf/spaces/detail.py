"""Gives a translation that was made at a small size the fine detail of its large input.

Within each small window, the output is nearly an affine function of the input's channels. That function
is fitted at the small size, and applied at the large one (a guided filter: He, Sun and Tang 2013).
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

_WINDOW = 7
# The ridge, as a share of the picture's variance. A window flatter than this follows the whole picture's fit.
_RIDGE = 3e-3
_GROUP = 3  # The number of channels fitted together. The work grows with its square.


def with_detail(output: Tensor, small: Tensor, large: Tensor) -> Tensor:
    """Upsample `output` (c, h, w), the translation of `small`, guided by `large`, the input at full size."""
    result = torch.empty_like(large)
    for first in range(0, len(large), _GROUP):
        y, x, full = (each[first : first + _GROUP] for each in (output, small, large))
        gains = _local_gains(y, x)
        for index, (offset, row) in enumerate(zip(y - (gains * x).sum(1), gains, strict=True), first):
            plane = _enlarged(offset, full)
            for gain, channel in zip(row, full, strict=True):
                plane.addcmul_(_enlarged(gain, full), channel)
            result[index] = plane
    return result


def _local_gains(y: Tensor, x: Tensor) -> Tensor:
    """Return the least-squares slopes of `y` on `x` around each pixel, as (c, c, h, w)."""
    y, x = (each - each.mean((1, 2), keepdim=True) for each in (y, x))
    cross, own = (
        (_local_mean(each[:, None] * x) - _local_mean(each)[:, None] * _local_mean(x)).permute(2, 3, 0, 1)
        for each in (y, x)
    )
    ridge = (_RIDGE * x.square().mean() + 1e-6) * torch.eye(len(x)).to(x)
    faint = ridge / 100
    overall = torch.linalg.solve(own.mean((0, 1)) + faint, cross.mean((0, 1)) + faint, left=False)
    slopes = torch.linalg.solve(own + ridge, cross + overall @ ridge, left=False)
    return _local_mean(slopes.permute(2, 3, 0, 1))


def _local_mean(planes: Tensor) -> Tensor:
    return avg_pool2d(pad(planes, [_WINDOW // 2] * 4, mode="replicate"), _WINDOW, 1)


def _enlarged(plane: Tensor, like: Tensor) -> Tensor:
    return interpolate(plane[None, None], like.shape[1:], mode="bilinear")[0, 0]
