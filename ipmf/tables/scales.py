"""Puts columns in unlike units on one scale, so that each gets a reference noise that suits it.

White noise on the rescaled columns is a reference process like any other, so the result is a true bridge.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor

from ipmf.tables import clusters
from ipmf.tables.outliers import find_outliers

_UNLIKE = 4  # Columns need their own scales if their RMS spread exceeds this many times the narrowest.
_HEAVY = 8  # A tail is heavy if the 99th percentile of the positive values exceeds this many medians.
_MOST_TIERS = 6  # More distinct values than this beyond a gap are a cluster like any other.


@dataclass(frozen=True)
class ColumnScales:
    """A column x becomes `x / spread`; or, where it has a knee, `asinh((x - centre) / knee) / spread`.

    That is linear within the knee and logarithmic beyond it. A column with no spread is a constant.
    """

    spreads: Sequence[float]
    knees: Sequence[float]
    """Each column's knee, or 0 if it has none."""
    centres: Sequence[float] = ()
    """Each column's centre. If there are none, all are 0."""
    quantiles: Sequence[Sequence[float]] = ()
    """For each column of tight clusters, where `clusters.stretched` has its steps. Others have none."""

    @classmethod
    def of(cls, sides: Sequence[np.ndarray]) -> "ColumnScales":
        """Fit the scales to the flattened rows of each side."""
        bends = [_bend([side[:, column] for side in sides]) for column in range(sides[0].shape[1])]
        knees, centres = map(list, zip(*bends, strict=True))
        unit = cls([1.0] * len(knees), knees, centres if any(centres) else ())
        bent = [unit.bent(torch.from_numpy(side)).numpy() for side in sides]
        spreads, apart = _spreads(bent), np.ptp([side[0] for side in bent], axis=0)
        spreads = np.where(spreads > 0, spreads, apart)
        quantiles = [  # Two sides that lie far apart are no clusters.
            clusters.quantiles_of(np.concatenate(each)) if any(map(clusters.quantiles_of, each)) else []
            for each in zip(*(side.T for side in bent), strict=True)
        ]
        spreads = np.where(centres, 1, spreads).tolist()  # Outliers set no spread.
        return replace(unit, spreads=spreads, quantiles=quantiles if any(quantiles) else ())

    @classmethod
    def shared(cls, sides: Sequence[np.ndarray]) -> "ColumnScales | None":
        """Fit one logarithmic scale to all columns, as to counts of genes. None if their tail is light."""
        if not (knee := _knee([side.ravel() for side in sides])):
            return None
        spread = math.sqrt(np.mean(_spreads([np.arcsinh(side / knee) for side in sides]) ** 2)) or 1.0
        return cls([spread] * sides[0].shape[1], [knee] * sides[0].shape[1])

    @property
    def logarithmic(self) -> list[bool]:
        """Whether each column is bent for its heavy tail."""
        return [bool(knee and not centre) for knee, centre in zip_longest(self.knees, self.centres)]

    @property
    def is_linear(self) -> bool:
        return not (any(self.knees) or self.quantiles)

    @property
    def is_shared(self) -> bool:
        return len(self.knees) > 1 and all(self.knees) and len({*self.spreads}) == 1

    def are_needed(self, sides: Sequence[np.ndarray]) -> bool:
        """Whether one white noise would suit some column badly."""
        return any(self.knees) or are_unlike(_spreads(sides))

    def bent(self, x: Tensor) -> Tensor:
        return self._in_clusters(clusters.stretched, self._compressed(x))

    def _in_clusters(self, change: Callable[[Tensor, Sequence[float], float], Tensor], x: Tensor) -> Tensor:
        """Apply `change` to each column of tight clusters."""
        if not self.quantiles:
            return x
        columns = zip(x.flatten(1).unbind(1), self.quantiles, self.spreads, strict=True)
        return torch.stack([change(*each) if each[1] else each[0] for each in columns], 1).view_as(x)

    def _compressed(self, x: Tensor) -> Tensor:
        if not any(self.knees):
            return x
        knees, centres = self._bends(x)
        return torch.where(knees > 0, ((x - centres) / knees.where(knees > 0, 1)).asinh(), x)

    def straightened(self, x: Tensor) -> Tensor:
        """Undo `bent`."""
        x = self._in_clusters(clusters.unstretched, x)
        if not any(self.knees):
            return x
        knees, centres = self._bends(x)
        return torch.where(knees > 0, centres + knees * x.where(knees > 0, 0).sinh(), x)

    def slopes(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The first and second derivatives of values with respect to their states."""
        spreads = values.new_tensor(self.spreads).view(values.shape[1:])
        knees, centres = self._bends(values)
        apart = values - centres
        first, second = torch.where(knees > 0, apart.hypot(knees), 1), apart * (knees > 0)
        compressed, rise, bend = self._compressed(values).flatten(1), torch.ones_like(first), 0 * first
        for column, each in enumerate(self.quantiles):
            if each:
                found = clusters.slopes(compressed[:, column], each, self.spreads[column])
                rise.flatten(1)[:, column], bend.flatten(1)[:, column] = found
        return spreads * first / rise, (spreads / rise) ** 2 * (second - first * bend / rise)

    def _bends(self, like: Tensor) -> Tensor:
        centres = self.centres or [0.0] * len(self.knees)
        return like.new_tensor([self.knees, centres]).view(2, *like.shape[1:])


def are_unlike(spreads: np.ndarray) -> bool:
    """Whether some standard deviation is far narrower than the rest."""
    return bool((_UNLIKE * spreads[spreads > 0] < np.sqrt(np.mean(spreads**2))).any())


def _spreads(sides: Sequence[np.ndarray]) -> np.ndarray:
    return np.sqrt(np.mean([(side - side[0]).var(0) for side in sides], axis=0))  # Exactly 0 for a constant.


def _bend(sides: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return a column's knee and centre. With a few outliers, such as -999, it is centred on the inliers."""
    for side in sides:
        far = find_outliers(side)[0]
        is_tiered = 0 < len(np.unique(side[far])) <= _MOST_TIERS and not _knee([side[~far]])
        if is_tiered and len(rest := np.unique(side[~far])) > 1:
            return float(rest.std()), float(rest.mean())
    return _knee(sides), 0.0


def _knee(sides: Sequence[np.ndarray]) -> float:
    """Return the lower quartile of the positive values of a non-negative, heavy-tailed column, or else 0.

    It is rounded, so as not to be one row's own value.
    """
    positive = [side[side > 0] for side in sides if (side > 0).any()]
    heavy = any(np.quantile(side, 0.99) > _HEAVY * np.median(side) for side in positive)
    if not heavy or any((side < 0).any() for side in sides):
        return 0.0
    return float(f"{min(np.quantile(side, 0.25) for side in positive):.1g}")
