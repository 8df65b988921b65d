"""Runs a network of fixed size over a larger image, without seams.

Overlapping predictions are blended at every call of the sampler, on one shared state, so tiles
never get the chance to disagree (after MultiDiffusion, Bar-Tal et al. 2023).
"""

import math
from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

from ipmf.hardware import batch_multiplier

_Network = Callable[..., Tensor]
_PIXELS_PER_CALL = 2**17


def tiled(network: _Network, largest: tuple[int, ...]) -> _Network:
    """Wrap `network`, which takes pictures (n, c, h, w) up to the size `largest`, to take any size.

    Its further arguments are tensors (n, ...), or maps of the pictures' size, which are tiled too.
    """

    def predict(x: Tensor, *conditions: Tensor) -> Tensor:
        size = tuple(map(min, x.shape[2:], largest))
        if x.shape[2:] == size:
            return network(x, *conditions)
        windows = [(..., rows, columns) for rows, columns in product(*map(_spans, x.shape[2:], size))]
        taper = torch.outer(*map(_taper, size)).to(x)
        total, weight = torch.zeros_like(x), x.new_zeros(x.shape[2:])
        per_call = max(1, batch_multiplier(x.device) * _PIXELS_PER_CALL // (len(x) * math.prod(size)))
        for first in range(0, len(windows), per_call):
            group = windows[first : first + per_call]
            parts = ([each[w] if each.ndim == 4 else each for w in group] for each in (x, *conditions))
            tiles = network(*map(torch.cat, parts))
            for window, tile in zip(group, tiles.split(len(x)), strict=True):
                total[window] += taper * tile
                weight[window] += taper
        return total / weight

    return predict


def _spans(length: int, tile: int) -> list[slice]:
    """Evenly spread tiles that cover `length` and overlap by at least a half."""
    gaps = math.ceil((length - tile) / max(1, tile // 2))
    starts = [round(index * (length - tile) / max(1, gaps)) for index in range(gaps + 1)]
    return [slice(start, start + tile) for start in starts]


def _taper(length: int) -> Tensor:
    return torch.sin(math.pi * (torch.arange(length) + 0.5) / length).square()
