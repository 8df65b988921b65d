"""Stretches a column of tight clusters, so that the reference noise is small within each of them.

Such a column gets its smoothed rank added to it. The rank rises in a soft step at each of some quantiles.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_STEPS, _FEWEST_STEPS, _VALUES_PER_STEP = 32, 8, 5
_TIGHT = 4  # Clusters are tight if a column is so many times wider than a Gaussian of its entropy.
_RISE = 12  # Of the whole rank, in standard deviations. Each of three clusters then has about one.
_NARROWEST = 1e-4  # The least width of a step, in standard deviations.
_HALVINGS = 32


def quantiles_of(values: np.ndarray) -> list[float]:
    """Return evenly spaced quantiles of `values`, or none if their clusters are not tight.

    Each is a mean of several values, so as not to be one row's own.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if (count := min(_STEPS, len(distinct) // _VALUES_PER_STEP)) < _FEWEST_STEPS:
        return []
    # A point mass is no cluster, so no value counts for more than a small part of a step.
    rising = distinct.repeat(counts.clip(max=max(1, len(values) // (count * _VALUES_PER_STEP))))
    quantiles = np.array([each.mean() for each in np.array_split(rising, count)])
    entropy = np.log(count * np.diff(np.unique(quantiles))).mean()
    is_tight = quantiles.std() > _TIGHT * math.exp(entropy) / math.sqrt(2 * math.pi * math.e)
    return quantiles.tolist() if is_tight else []


def stretched(x: Tensor, quantiles: Sequence[float], spread: float) -> Tensor:
    """Add the smoothed rank to the values `x` of a column, whose standard deviation is `spread`."""
    return x + _RISE * spread * _steps(x, quantiles, spread)[0].mean(-1)


def slopes(x: Tensor, quantiles: Sequence[float], spread: float) -> tuple[Tensor, Tensor]:
    """Return the first and second derivatives of `stretched`."""
    steps, widths = _steps(x, quantiles, spread)
    first = _RISE * spread * steps * (1 - steps) / widths
    return 1 + first.mean(-1), (first * (1 - 2 * steps) / widths).mean(-1)


def unstretched(y: Tensor, quantiles: Sequence[float], spread: float) -> Tensor:
    """Undo `stretched`, by bisection. A last step of Newton's method carries the gradient."""
    x = y.detach()
    for halving in range(1, _HALVINGS + 1):
        lower = x - _RISE * spread / 2**halving
        x = lower.where(stretched(lower, quantiles, spread) > y, x)
    return x - (stretched(x, quantiles, spread) - y) / slopes(x, quantiles, spread)[0]


def _steps(x: Tensor, quantiles: Sequence[float], spread: float) -> tuple[Tensor, Tensor]:
    """Return each step's height at `x`, (..., steps), and its width: the gap to its nearer neighbour."""
    places = x.new_tensor(quantiles)
    gaps = places.diff()
    widths = torch.cat([gaps[:1], gaps]).minimum(torch.cat([gaps, gaps[-1:]])).clamp_min(_NARROWEST * spread)
    return ((x[..., None] - places) / widths).sigmoid(), widths
