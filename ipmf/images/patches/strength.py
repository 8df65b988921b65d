"""Chooses how much of a decoder's change is applied.

With few pictures, a decoder also learns chance differences between the two samples, which held-out pictures
do not repeat.
"""

import torch
from torch import Tensor

_DOUBT = 2.0  # The number of standard errors taken off the held-out gap.


def discriminant(first: Tensor, second: Tensor) -> Tensor:
    """Return the ridge linear discriminant of two sets of rows, which points towards the second."""
    covariance = torch.cat([first, second]).double().T.cov()
    ridge = (covariance.diag() + 1e-6).diag()
    return torch.linalg.solve(covariance + ridge, (second.mean(0) - first.mean(0)).double()).float()


def strength(base: Tensor, move: Tensor, real: Tensor, held_base: Tensor, held_real: Tensor) -> float:
    """Return the largest share of the change, up to 1, that surely takes outputs no further from real ones.

    Each argument has a row of features for each picture. `base` holds recoloured training pictures, `move`
    what the decoder adds to some of them, and `real` real ones; `held_base` and `held_real` are held out.
    Distances are measured along the linear discriminant between `base` and `real`.
    """
    direction = discriminant(base, real)
    gap, moved = (held_real.mean(0) - held_base.mean(0)) @ direction, move.mean(0) @ direction
    # Use the spread of both sides together, since fitting the discriminant narrows that of each alone.
    scores = torch.cat([base, real, held_base, held_real]) @ direction
    error = scores.std() * (1 / len(held_base) + 1 / len(held_real)) ** 0.5
    # A move of twice the gap ends as far past the real pictures as it began before them.
    return float((2 * (gap - _DOUBT * error) / moved).clamp(0, 1)) if moved > 0 else 0.0
