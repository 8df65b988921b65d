"""Estimates how much each source sample grows, by unbalanced optimal transport."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ipmf.spaces.base import Loader
from ipmf.spaces.marginal import Marginal
from ipmf.training.request import Request

_ROWS, _MOST_VALUES = 2048, 2**24  # Of a side, in one plan.
_ENTROPY, _RELAXATION = 0.02, 0.1  # Over the mean cost between unrelated samples.


def with_growth(request: Request) -> Request:
    """Turn `weights="unbalanced"` into a request to estimate them."""
    is_asked = isinstance(request.weights, str) and request.weights == "unbalanced"
    return replace(request, weights=None, estimate_masses=growth) if is_asked else request


def growth(encode: Loader, count: int, target: Marginal) -> np.ndarray:
    """What each source sample sends, in a plan that meets the target but only leans towards the source."""
    rows = min(_ROWS, max(64, _MOST_VALUES // target.held_out[0].numel()))
    masses = np.empty(count)
    for part in np.array_split(torch.randperm(count).numpy(), -(-count // rows)):
        masses[part] = _sent(encode(part), target.draw_up_to(2 * rows)) * len(part)
    return masses


def _sent(x: Tensor, y: Tensor) -> np.ndarray:
    import ot

    cost = torch.cdist(x.flatten(1), y.flatten(1)).square().double().numpy()
    cost = (cost - cost.min(0)) / (cost.mean() or 1)  # The target is met exactly, so this changes nothing.
    uniform = ot.unif(len(x)), ot.unif(len(y))
    return ot.unbalanced.sinkhorn_unbalanced(
        *uniform, cost, _ENTROPY, (_RELAXATION, np.inf), stopThr=1e-4
    ).sum(1)
