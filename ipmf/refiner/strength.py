"""How much of a refiner's change held-out pictures bear out.

With few pictures a refiner learns how two samples differ by chance, which unseen pictures do not repeat.
"""

import torch
from torch import Tensor

_DOUBT = 2.0  # Standard errors.


def strength(base: Tensor, move: Tensor, real: Tensor, held_base: Tensor, held_real: Tensor) -> float:
    """The greatest share, up to 1, that surely leaves outputs no further from real pictures than none does.

    Each argument has a row of features for each picture: of decoded training pictures, of what refining adds
    to some of those, and of real ones; and then of held-out ones. All is measured along the discriminant.
    """
    covariance = torch.cat([base, real]).double().T.cov()
    ridge = (covariance.diag() + 1e-6).diag()
    direction = torch.linalg.solve(covariance + ridge, (real.mean(0) - base.mean(0)).double()).float()
    gap, moved = (held_real.mean(0) - held_base.mean(0)) @ direction, move.mean(0) @ direction
    # The spread of both sides together, since each alone is narrowed by having been fitted to.
    scores = torch.cat([base, real, held_base, held_real]) @ direction
    error = scores.std() * (1 / len(held_base) + 1 / len(held_real)) ** 0.5
    # A move of twice the gap ends as far past the real pictures as it began before them.
    return float((2 * (gap - _DOUBT * error) / moved).clamp(0, 1)) if moved > 0 else 0.0
