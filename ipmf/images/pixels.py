"""Operations on pictures as states, (channels, height, width)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, normalize, pad

from ipmf.noise import generator

_LEAST_CONTRAST = 1e-4
_FLAT = 1e-4  # The squared slope of the grain in a clear sky, in pictures of unit spread.
_SHARPENING = 1.4  # The squared slope may grow by this factor before that counts as new texture.
_WINDOW = 7
# The ridge, as a share of the picture's variance. A window flatter than this follows the whole picture's fit.
_RIDGE = 3e-3
_GROUP = 3  # The number of channels fitted together. The work grows with its square.


def padded(state: Tensor, size: Sequence[int]) -> Tensor:
    """Pad a state to at least `size` by repeating its last row and column."""
    short = [max(0, needed - found) for needed, found in zip(size, state.shape[-2:], strict=True)]
    return pad(state, (0, short[1], 0, short[0]), mode="replicate") if any(short) else state


def random_crop(state: Tensor, size: Sequence[int]) -> Tensor:
    if state.shape[1:] != tuple(size):
        for axis, length in enumerate(size, 1):
            first = torch.randint(state.shape[axis] - length + 1, (), generator=generator())
            state = state.narrow(axis, int(first), length)
    return state


def contrast(sides: Sequence[Tensor]) -> float:
    """Return the fainter side's local contrast, since noise wipes out whatever is fainter than itself.

    The result is at least an eighth of the stronger side's contrast, since that side needs some noise too.
    """
    faint, strong = sorted(map(_local_contrast, sides))
    return max(_LEAST_CONTRAST, faint, strong / 8)


def _local_contrast(images: Tensor) -> float:
    """The variance between neighbouring pixels, in a typical image."""
    steps = [images.diff(dim=axis).square().mean((1, 2, 3)) / 2 for axis in (2, 3) if images.shape[axis] > 1]
    return float(torch.stack(steps).mean(0).median()) if steps else 0.0


def structure(x: Tensor, y: Tensor) -> Tensor:
    """The correlation between two pictures' edge strengths, averaged over pairs: 1 if all stay in place."""
    return (edge_strengths(x) * edge_strengths(y)).sum(1).mean()


def edge_strengths(images: Tensor) -> Tensor:
    """Map pictures (n, c, h, w) to edge strengths: rows of zero mean and unit length, or 0 if edgeless."""
    grey = images.mean(1)
    squares = grey.diff(dim=1)[:, :, 1:].square() + grey.diff(dim=2)[:, 1:].square()
    strengths = (squares + 1e-12).sqrt().flatten(1)  # The root of zero has no gradient.
    return normalize(strengths - strengths.mean(1, keepdim=True), eps=1e-5)


def new_texture(base: Tensor, output: Tensor) -> Tensor:
    """Return the log of the rise in local contrast, which a streak raises most where all was smooth."""

    def local(x: Tensor) -> Tensor:
        padded = pad(x, (0, 1, 0, 1), "replicate")
        slopes = padded.diff(dim=2)[..., :-1].square() + padded.diff(dim=3)[:, :, :-1].square()
        return avg_pool2d(slopes.mean(1, keepdim=True), 5, 2, 2, count_include_pad=False) + _FLAT

    return (local(output) / (_SHARPENING * local(base))).log().relu()


def with_detail(output: Tensor, small: Tensor, large: Tensor) -> Tensor:
    """Upsample `output` (c, h, w), the translation of `small`, guided by `large`, the input at full size.

    Within each small window, the output is nearly an affine function of the input's channels. That function
    is fitted at the small size, and applied at the large one (a guided filter: He, Sun and Tang 2013).
    """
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
        (local_mean(each[:, None] * x) - local_mean(each)[:, None] * local_mean(x)).permute(2, 3, 0, 1)
        for each in (y, x)
    )
    ridge = (_RIDGE * x.square().mean() + 1e-6) * torch.eye(len(x)).to(x)
    faint = ridge / 100
    overall = torch.linalg.solve(own.mean((0, 1)) + faint, cross.mean((0, 1)) + faint, left=False)
    slopes = torch.linalg.solve(own + ridge, cross + overall @ ridge, left=False)
    return local_mean(slopes.permute(2, 3, 0, 1))


def local_mean(planes: Tensor, side: int = _WINDOW) -> Tensor:
    """Average over a square of that odd `side` around each pixel, repeating the border."""
    return avg_pool2d(pad(planes, [side // 2] * 4, mode="replicate"), side, 1)


def _enlarged(plane: Tensor, like: Tensor) -> Tensor:
    return interpolate(plane[None, None], like.shape[1:], mode="bilinear")[0, 0]
