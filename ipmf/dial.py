"""Maps the similarity dial to an epsilon level and an interpolation weight. See docs/tradeoff.md.

The centre is the model's own bridge. Below it are the epsilon levels: bridges of larger epsilons, between the
same marginals. Above it the latents go only part of the way to the end that the model's own bridge draws.
"""

import numbers

from torch import Tensor

from ipmf.errors import InputError

CENTRE = 0.5
_LOOSENINGS = (2, 4)
_LEAST_WEIGHT = 0.52
LEVELS = len(_LOOSENINGS)


def checked(similarity: object) -> float:
    if isinstance(similarity, bool) or not (
        isinstance(similarity, numbers.Real) and 0 <= float(similarity) <= 1
    ):
        raise InputError(f"similarity must be a number from 0 to 1, not {similarity!r}.")
    return float(similarity)


def level_at(similarity: float) -> int:
    """Return the nearest epsilon level, counting from 1; or 0 for the model's own bridge."""
    return max(0, round(LEVELS * (1 - similarity / CENTRE)))


def weight_at(similarity: float) -> float:
    """Return the interpolation weight: the fraction of the way that the latents move."""
    return min(1, 1 - (1 - _LEAST_WEIGHT) * (similarity - CENTRE) / (1 - CENTRE))


def cost_of(x: Tensor, y: Tensor) -> float:
    """Return the mean variance of each coordinate's move. A shift of them all would not change the plan."""
    return float((y - x).var(0, correction=0).mean())


def level_epsilons(epsilon: float, cost: float) -> list[float]:
    """Return each level's epsilon, for a bridge whose `cost_of` is `cost`.

    A small epsilon adds about itself to that cost, so only one of the cost's own size loosens a bridge.
    """
    return [float(f"{factor * (epsilon + cost / 4):.3g}") for factor in _LOOSENINGS]
