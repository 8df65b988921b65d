"""Layers, reshaping and tiling for batches (n, c, *grid), whose grid has one, two or three axes."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import TypeVar

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad, pixel_shuffle, pixel_unshuffle

from ipmf.hardware import batch_multiplier, by_device, full_precision

CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
TRANSPOSED = {1: nn.ConvTranspose1d, 2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}
_FOLDS = {1: ("n c (l p)", "n (c p) l"), 3: ("n c (d p) (h q) (w r)", "n (c p q r) d h w")}

SEGMENTS = 16
"""The number of linear segments in a tone curve."""

_Module = TypeVar("_Module", bound=nn.Module)
_Network = Callable[..., Tensor]
_VALUES_PER_CALL = 3 * 2**17


def channels_last(module: _Module, axes: int) -> _Module:
    """Store the kernels of a network for pictures in the order that convolves them fastest."""
    return module.to(memory_format=torch.channels_last) if axes == 2 else module  # type: ignore[call-overload]


def padded(x: Tensor, multiple: int) -> Tensor:
    """Add zeros at the end of each axis of the grid, up to a `multiple`."""
    return pad(x, [each for side in reversed(x.shape[2:]) for each in (0, -side % multiple)])


def cut(x: Tensor, grid: Sequence[int]) -> Tensor:
    """Undo `padded`."""
    return x[(slice(None), slice(None), *map(slice, grid))]


def folded(x: Tensor, patch: int) -> Tensor:
    """Fold `patch` neighbours along each axis into channels."""
    if (axes := x.ndim - 2) == 2:
        return pixel_unshuffle(x, patch)
    return rearrange(x, " -> ".join(_FOLDS[axes]), **dict.fromkeys("pqr"[:axes], patch))


def unfolded(x: Tensor, patch: int) -> Tensor:
    if (axes := x.ndim - 2) == 2:
        return pixel_shuffle(x, patch)
    return rearrange(x, " -> ".join(_FOLDS[axes][::-1]), **dict.fromkeys("pqr"[:axes], patch))


def everywhere(values: Tensor, like: Tensor) -> Tensor:
    """Reshape `values` (n, c), so that they apply at every place of the batch `like`."""
    return values[(..., *[None] * (like.ndim - 2))]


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


def bend(curves: Tensor, x: Tensor) -> Tensor:
    """Return the offsets that tone curves add to pictures `x`. Beyond its ends a curve has slope 1."""
    values, bends = curves
    low, high = values[:, :1], values[:, -1:]
    place = ((x.flatten(2) - low) * (SEGMENTS / (high - low))).clamp(0, SEGMENTS)
    index = place.detach().nan_to_num().long().clamp_max(SEGMENTS - 1)
    start, rise = (each.expand(x.shape[0], -1, -1).gather(2, index) for each in (bends, bends.diff()))
    return start.addcmul(place - index, rise).view(x.shape)


def mixed(matrix: Tensor, x: Tensor) -> Tensor:
    """Multiply the channels of `x` (n, c, h, w) by one matrix, or by a matrix for each picture."""
    with full_precision(x.device):  # bfloat16 has too few levels for a clear sky.
        return (matrix @ x.flatten(2)).unflatten(2, x.shape[2:])


def tiled(network: _Network, largest: tuple[int, ...]) -> _Network:
    """Wrap `network`, which takes pictures (n, c, h, w) up to the size `largest`, to take any size.

    Overlapping predictions are blended at every call of the sampler, on one shared state, so the tiles
    cannot diverge (after MultiDiffusion, Bar-Tal et al. 2023).
    Its further arguments are tensors (n, ...), or maps of the pictures' size, which are tiled too.
    """

    def predict(x: Tensor, *conditions: Tensor) -> Tensor:
        size = tuple(map(min, x.shape[2:], largest))
        if x.shape[2:] == size:
            return network(x, *conditions)
        windows = [(..., rows, columns) for rows, columns in product(*map(_spans, x.shape[2:], size))]
        taper = torch.outer(*map(_taper, size)).to(x)
        total, weight = x[:, :0], x.new_zeros(x.shape[2:])
        per_call = max(1, batch_multiplier(x.device) * _VALUES_PER_CALL // math.prod([*x.shape[:2], *size]))
        for first in range(0, len(windows), per_call):
            group = windows[first : first + per_call]
            parts = ([each[w] if each.ndim == 4 else each for w in group] for each in (x, *conditions))
            tiles = network(*map(torch.cat, parts))
            total = total if first else x.new_zeros(len(x), tiles.shape[1], *x.shape[2:])
            for window, tile in zip(group, tiles.split(len(x)), strict=True):
                total[window] += taper * tile
                weight[window] += taper
        return total / weight

    return predict


def _spans(length: int, tile: int) -> list[slice]:
    """Evenly spread tiles that cover `length` and overlap by at least a half."""
    intervals = math.ceil((length - tile) / max(1, tile // 2))
    starts = [round(index * (length - tile) / max(1, intervals)) for index in range(intervals + 1)]
    return [slice(start, start + tile) for start in starts]


def _taper(length: int) -> Tensor:
    return torch.sin(math.pi * (torch.arange(length) + 0.5) / length).square()
