"""What each position of the similarity dial is. docs/tradeoff.md explains them.

The centre is the model's own bridge. Below it are the **rungs**: bridges of larger epsilons, between the same
marginals. Above it the model's own bridge is stopped early, which is the bridge to its marginal at that time.
"""

import numbers

from ipmf.errors import InputError

CENTRE = 0.5
_LOOSENINGS = (2, 4)
_LEAST_REACH = 0.52
RUNGS = len(_LOOSENINGS)


def checked(similarity: object) -> float:
    if (
        isinstance(similarity, bool)
        or not isinstance(similarity, numbers.Real)
        or not 0 <= float(similarity) <= 1
    ):
        raise InputError(f"similarity must be a number from 0 to 1, not {similarity!r}.")
    return float(similarity)


def rung_at(similarity: float) -> int:
    """Return the number of the nearest rung, counting from 1; or 0 for the model's own bridge."""
    return max(0, round(RUNGS * (1 - similarity / CENTRE)))


def reach_at(similarity: float) -> float:
    """Return the time at which the bridge is stopped."""
    return min(1, 1 - (1 - _LEAST_REACH) * (similarity - CENTRE) / (1 - CENTRE))


def rung_epsilons(epsilon: float, cost: float) -> list[float]:
    """Return each rung's epsilon, for a bridge whose mean squared move in each coordinate is `cost`.

    A small epsilon adds about itself to that cost, so only one of the cost's own size loosens a bridge.
    """
    return [float(f"{factor * (epsilon + cost / 4):.3g}") for factor in _LOOSENINGS]
