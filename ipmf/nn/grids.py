"""Layers and reshaping for batches (n, c, *grid), whose grid has one, two or three axes."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle

_Module = TypeVar("_Module", bound=nn.Module)
CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
TRANSPOSED = {1: nn.ConvTranspose1d, 2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}
_FOLDS = {1: ("n c (l p)", "n (c p) l"), 3: ("n c (d p) (h q) (w r)", "n (c p q r) d h w")}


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
