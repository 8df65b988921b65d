"""Estimates how much each source sample grows, by unbalanced optimal transport."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ipmf.errors import TrainingError
from ipmf.spaces.base import Loader
from ipmf.spaces.marginal import Marginal
from ipmf.training.request import Request

_ROWS, _MOST_VALUES = 2048, 2**24  # The most source rows, and source values, in one plan.
_ENTROPY, _RELAXATION = 0.02, 0.1  # As multiples of the mean cost between unrelated samples.
# Costs are clipped here: a sample this far off sends almost no mass, and further off its kernel underflows.
_MOST_COST = 2


def with_growth(request: Request) -> Request:
    """Turn `weights="unbalanced"` into a request to estimate the source's weights."""
    is_asked = isinstance(request.weights, str) and request.weights == "unbalanced"
    return replace(request, weights=None, estimate_masses=growth) if is_asked else request


def growth(encode: Loader, count: int, target: Marginal) -> np.ndarray:
    """Estimate each source sample's mass, from a plan that relaxes only the source marginal."""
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
    with warnings.catch_warnings(record=True) as warned:  # POT reports a failure only as a warning.
        warnings.simplefilter("always")
        plan = ot.unbalanced.sinkhorn_unbalanced(
            *uniform, cost.clip(max=_MOST_COST), _ENTROPY, (_RELAXATION, np.inf), reg_type="kl", stopThr=1e-4
        )
    failures = [each for each in warned if issubclass(each.category, UserWarning | RuntimeWarning)]
    if failures or not np.allclose(plan.sum(0), uniform[1], rtol=1e-3, atol=0):
        reason = failures[0].message if failures else "its plan misses the target"
        raise TrainingError(f"Growth could not be estimated ({reason}). Give the weights yourself.")
    return plan.sum(1)
