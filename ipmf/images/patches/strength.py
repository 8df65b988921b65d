"""Chooses how much of a decoder's change is applied.

With few pictures, a decoder also learns chance differences between the two samples. Cross-validation tells
those from a real gap.
"""

import torch
from torch import Tensor

_FOLDS = 4
_DOUBT = 3.0  # Standard errors taken off the gap. The folds share pictures, so the true error is larger.


def discriminant(first: Tensor, second: Tensor) -> Tensor:
    """Return the ridge linear discriminant of two sets of rows, which points towards the second."""
    covariance = torch.cat([first, second]).double().T.cov()
    ridge = (covariance.diag() + 1e-6).diag()
    return torch.linalg.solve(covariance + ridge, (second.mean(0) - first.mean(0)).double()).float()


def strength(base: Tensor, move: Tensor, real: Tensor) -> float:
    """Return the largest share of the change, up to 1, that surely takes outputs no further from real ones.

    Each argument has a row of features for each picture, and no picture twice. `base` holds recoloured
    pictures, `move` what the decoder adds to some of them, and `real` real ones. Each picture is measured
    along the linear discriminant between `base` and `real` that the other folds give.
    """
    if min(len(base), len(real)) < _FOLDS:
        return 0.0
    of_base, of_real, moved = [], [], 0.0
    for fold in range(_FOLDS):
        own, other = (torch.arange(len(each)) % _FOLDS == fold for each in (base, real))
        direction = discriminant(base[~own], real[~other])
        origin = base[~own].mean(0)
        of_base.append((base[own] - origin) @ direction)
        of_real.append((real[other] - origin) @ direction)
        moved += float(move.mean(0) @ direction) / _FOLDS
    first, second = torch.cat(of_base), torch.cat(of_real)
    error = (first.var() / len(first) + second.var() / len(second)).sqrt()
    # A move of twice the gap ends as far past the real pictures as it began before them.
    share = 2 * (second.mean() - first.mean() - _DOUBT * error) / moved
    return float(share.clamp(0, 1)) if moved > 0 else 0.0
