"""What each position of the similarity dial does. See docs/steering.md.

The centre is the model's own bridge, and above it outputs stop short. Below it, noise replaces some of a
picture's latents before they set out. A table has epsilon levels there: bridges of larger epsilons.
"""

import numbers
from typing import NamedTuple

import torch
from torch import Tensor

from ipmf.errors import InputError
from ipmf.noise import Noise

CENTRE = 0.5
_LOOSENINGS = (2, 4)
_LEAST_WEIGHT, _MOST_NOISE = 0.52, 0.25
_GROWTH = 0.4
LEVELS = len(_LOOSENINGS)


class Position(NamedTuple):
    weight: float = 1.0
    """The fraction of the way that outputs go."""
    noise: float = 0.0
    """The share of the inputs' variance that noise replaces."""
    draw: Noise = torch.randn_like
    """Draws that noise. It has its own stream, so that the bridge's noise is the same at every position."""

    @property
    def local_weight(self) -> float:
        """The weight for a decoder of patches. It may hardly heed noise, so its change grows with it."""
        return self.weight * (1 + _GROWTH * self.noise**0.5)


AS_TRAINED = Position()


def checked(similarity: object) -> float:
    if isinstance(similarity, bool) or not (
        isinstance(similarity, numbers.Real) and 0 <= float(similarity) <= 1
    ):
        raise InputError(f"similarity must be a number from 0 to 1, not {similarity!r}.")
    return float(similarity)


def position_at(similarity: float) -> Position:
    above = (similarity - CENTRE) / (1 - CENTRE)
    return Position(min(1, 1 - (1 - _LEAST_WEIGHT) * above), _MOST_NOISE * min(0, above) ** 2)


def level_at(similarity: float) -> int:
    """Return the nearest epsilon level, counting from 1; or 0 for the model's own bridge."""
    return max(0, round(LEVELS * (1 - similarity / CENTRE)))


def cost_of(x: Tensor, y: Tensor) -> float:
    """Return the mean variance of each coordinate's move. A shift of them all would not change the plan."""
    return float((y - x).var(0, correction=0).mean())


def level_epsilons(epsilon: float, cost: float) -> list[float]:
    """Return each level's epsilon, for a bridge whose `cost_of` is `cost`.

    A small epsilon adds about itself to that cost, so only one of the cost's own size loosens a bridge.
    """
    return [float(f"{factor * (epsilon + cost / 4):.3g}") for factor in _LOOSENINGS]
