"""Figures on batches of samples (n, ...), taken in float64."""

import torch
from torch import Tensor

_BLOCK = 2048  # Rows of a distance matrix held at once.


def transport_cost(x: Tensor, y: Tensor) -> float:
    """The mean of |x - y|^2 / 2 over pairs."""
    return float((x.double() - y.double()).square().sum()) / (2 * len(x))


def energy_distance(x: Tensor, y: Tensor) -> float:
    """E|x - y| - E|x - x'| / 2 - E|y - y'| / 2, without bias: about zero, either side, for one law."""
    x, y = x.double().flatten(1), y.double().flatten(1)
    x, y = x - y.mean(0), y - y.mean(0)
    within = sum(_total_distance(z, z) / (len(z) * (len(z) - 1)) for z in (x, y))
    return _total_distance(x, y) / (len(x) * len(y)) - within / 2


def _total_distance(x: Tensor, y: Tensor) -> float:
    return sum(float(torch.cdist(block, y).sum()) for block in x.split(_BLOCK))
