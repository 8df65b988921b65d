"""Chooses between a direction's potential and its network.

A potential is exactly the bridge to the law that it produces, so its only error is in that marginal. A
network errs in its coupling too. So the potential wins a tie, and goes for good once it clearly loses.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_NEIGHBOURS, _BLOCK = (8, 32, 128), 256
_STANDARD_ERRORS = 3


def network_wins(of_potential: Tensor, of_network: Callable[[], Tensor], real: Tensor) -> bool:
    """Given their outputs. The network's cost more, and are made only if the potential's are wrong."""
    mismatch = neighbour_mismatch(of_potential.flatten(1), real.flatten(1))
    if mismatch.max() <= _STANDARD_ERRORS:
        return False
    lead = mismatch - neighbour_mismatch(of_network().flatten(1), real.flatten(1))
    return bool(lead.max() > _STANDARD_ERRORS and lead.sum() > 0)


def neighbour_mismatch(y: Tensor, real: Tensor) -> Tensor:
    """How far the share of a sample's neighbours that are of its own kind exceeds a half (Schilling 1986).

    Few neighbours see fine structure, and many the shape at large. The unit is the standard error of the
    difference between two such figures.
    """
    if not y.isfinite().all():
        return torch.full((len(_NEIGHBOURS),), math.inf)
    pooled = torch.cat([y, real]) - real.mean(0)
    is_real = torch.arange(len(pooled)) >= len(y)
    alike = torch.zeros(max(_NEIGHBOURS))
    for part, kinds in zip(pooled.split(_BLOCK), is_real.split(_BLOCK), strict=True):
        distances = torch.addmm(pooled.square().sum(1), part, pooled.T, alpha=-2)
        nearest = distances.topk(len(alike) + 1, largest=False).indices[:, 1:]
        alike += (is_real[nearest] == kinds[:, None]).sum(0)
    return torch.stack(
        [(alike[:count].mean() / len(pooled) - 0.5) * math.sqrt(len(pooled) * count) for count in _NEIGHBOURS]
    )
