"""Spreads out a small table's rows, so that a network cannot learn them by heart."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ipmf.data.marginal import Marginal
from ipmf.data.problem import Problem
from ipmf.data.space import Extent
from ipmf.noise import generator

_NEIGHBOURS, _BANDWIDTH = 12, 0.5
_FEW_VALUES = 16  # A column with no more distinct values than this is left as it is.
_MOST_ROWS = 4096


def smoothed(problem: Problem) -> Problem:
    """Smooth each small side of the problem, unless it is noise or a Dataset with its own transforms."""
    labelled = bool(problem.conditions and problem.conditions.labels)
    varies = [problem.runs_user_code and side.runs_user_code for side in problem.samples]
    varies[0] |= problem.space.from_noise
    marginals = tuple(
        _among_neighbours(each, labelled) if (each.count or math.inf) <= _MOST_ROWS and not fresh else each
        for each, fresh in zip(problem.marginals, varies, strict=True)
    )
    return replace(problem, marginals=marginals)


def _among_neighbours(marginal: Marginal, labelled: bool) -> Marginal:
    """Replace each row by a Gaussian with the shape of its neighbourhood.

    The noise lies in the span of the neighbours, so it keeps clusters and linear relations. The row is drawn
    towards their mean just enough to preserve the variance.
    """
    assert marginal.rows is not None
    rows = np.sort(marginal.rows)
    states = marginal.supply(0)[0](rows)
    x = states.flatten(1)
    distances = torch.cdist(x, x)
    if marginal.conditions is not None:  # Neighbours have the same label, or a like covariate.
        codes = marginal.conditions[rows]
        distances += distances.max() * (codes[:, None] - codes).abs()
    neighbours = distances.topk(min(_NEIGHBOURS, len(x)), largest=False).indices
    if labelled:  # A label may have too few rows of its own.
        neighbours = neighbours.where(codes[neighbours] == codes[:, None], neighbours[:, :1])
    is_varied = (x.sort(0).values.diff(dim=0) > 0).sum(0) >= min(_FEW_VALUES, len(x) // 2)

    def load(indices: np.ndarray, extent: Extent = "crop") -> Tensor:
        own = torch.from_numpy(rows.searchsorted(indices))
        near = neighbours[own]
        count = near.shape[1]
        weights = _BANDWIDTH * torch.randn(near.shape, generator=generator()) / math.sqrt(count)
        kept = math.sqrt(1 - _BANDWIDTH**2)
        weights += (1 - kept) / count - weights.mean(1, keepdim=True)
        mixed = kept * x[own] + embedding_bag(near, x, mode="sum", per_sample_weights=weights)
        return mixed.where(is_varied, x[own]).view(-1, *states.shape[1:])

    return marginal.through(load, marginal.held_out)
