"""Puts columns in unlike units on one scale, so that each gets a reference noise that suits it.

White noise on the rescaled columns is a reference process like any other, so the result is a true bridge.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_UNLIKE = 4  # Columns need their own scales if their RMS spread exceeds this many times the narrowest.
_HEAVY = 8  # A tail is heavy if the 99th percentile of the positive values exceeds this many medians.


@dataclass(frozen=True)
class ColumnScales:
    """A column x becomes `x / spread`; or, where it has a knee, `asinh(x / knee) / spread`.

    That is linear below the knee and logarithmic above it. A column with no spread is a constant.
    """

    spreads: Sequence[float]
    knees: Sequence[float]
    """Each column's knee, or 0 if it has none."""

    @classmethod
    def of(cls, sides: Sequence[np.ndarray]) -> "ColumnScales":
        """Fit the scales to the flattened rows of each side."""
        knees = [_knee([side[:, column] for side in sides]) for column in range(sides[0].shape[1])]
        bent = [cls([1.0] * len(knees), knees).bent(torch.from_numpy(side)).numpy() for side in sides]
        spreads, apart = _spreads(bent), np.ptp([side[0] for side in bent], axis=0)
        return cls(np.where(spreads > 0, spreads, apart).tolist(), knees)

    def are_needed(self, sides: Sequence[np.ndarray]) -> bool:
        """Whether one white noise would suit some column badly."""
        spreads = _spreads(sides)
        return any(self.knees) or bool((_UNLIKE * spreads[spreads > 0] < np.sqrt(np.mean(spreads**2))).any())

    def bent(self, x: Tensor) -> Tensor:
        knees = self._knees(x)
        return torch.where(knees > 0, (x / knees.where(knees > 0, 1)).asinh(), x) if any(self.knees) else x

    def straightened(self, x: Tensor) -> Tensor:
        """Undo `bent`."""
        knees = self._knees(x)
        return torch.where(knees > 0, knees * x.where(knees > 0, 0).sinh(), x) if any(self.knees) else x

    def slopes(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The first and second derivatives of values with respect to their states."""
        spreads, knees = values.new_tensor(self.spreads).view(values.shape[1:]), self._knees(values)
        return spreads * torch.where(knees > 0, values.hypot(knees), 1), spreads**2 * values * (knees > 0)

    def _knees(self, like: Tensor) -> Tensor:
        return like.new_tensor(self.knees).view(like.shape[1:])


def _spreads(sides: Sequence[np.ndarray]) -> np.ndarray:
    return np.sqrt(np.mean([(side - side[0]).var(0) for side in sides], axis=0))  # Exactly 0 for a constant.


def _knee(sides: Sequence[np.ndarray]) -> float:
    """Return the lower quartile of the positive values of a non-negative, heavy-tailed column, or else 0."""
    positive = [side[side > 0] for side in sides if (side > 0).any()]
    heavy = any(np.quantile(side, 0.99) > _HEAVY * np.median(side) for side in positive)
    if not heavy or any((side < 0).any() for side in sides):
        return 0.0
    return float(min(np.quantile(side, 0.25) for side in positive))
