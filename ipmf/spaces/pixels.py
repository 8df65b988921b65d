"""Operations on pictures as states, (channels, height, width). The first three take batches too."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from ipmf.hardware import by_device
from ipmf.noise import generator

_LEAST_CONTRAST = 1e-4


def with_channels(state: Tensor, count: int) -> Tensor:
    """Give a state `count` channels: more by repeating them in turn, or fewer by averaging the repeats."""
    own = state.shape[-3]
    if own == count:
        return state
    if own < count:
        return state.index_select(-3, torch.arange(count, device=state.device) % own)
    return torch.stack([state[..., index::count, :, :].mean(-3) for index in range(count)], -3)


def resized(state: Tensor, size: tuple[int, ...]) -> Tensor:
    if state.shape[-2:] == size:
        return state
    if by_device(state.device, cpu=False, mps=True, cuda=False):  # MPS may lack antialiasing.
        return resized(state.cpu(), size).to(state.device)
    batch = interpolate(state if state.ndim == 4 else state[None], size, mode="bilinear", antialias=True)
    return batch if state.ndim == 4 else batch[0]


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
