"""Finds the constraints that all training values of a column obey, and applies them to outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ipmf.spaces.column_summary import ColumnSummary, are_like_genes

_MOST_DECIMALS = 6


@dataclass(frozen=True)
class Bounds:
    """The bounds of each column of one side. None means unbounded."""

    least: Sequence[float | None]
    most: Sequence[float | None]
    whole: Sequence[bool]
    decimals: Sequence[int] = ()
    """The decimal places that a column was rounded to, or 0 if it was not. Format 2 has none."""

    @classmethod
    def of(cls, found: ColumnSummary, dtype: np.dtype) -> "Bounds":
        """Detect the columns of one sign, those within [0, 1], the constants, and those that are rounded."""
        # A rare gene stays under 1 only by chance, so it takes the greatest value of the whole table.
        is_rare = are_like_genes([found.rows]) & ~found.whole
        greatest = np.where(is_rare, np.fmax.reduce(found.most), found.most)
        ends = [*zip(found.least.tolist(), greatest.tolist(), strict=True)]
        given, decimals = np.nan_to_num(found.rows), np.zeros(len(ends), int)
        for places in range(_MOST_DECIMALS, 0, -1):
            exact = given.round(places).astype(dtype) == given.astype(dtype)
            decimals[exact.all(0) & ~found.whole] = places
        is_constant = (found.least == found.most) & ((~np.isnan(found.rows)).sum(0) > 1)
        return cls(
            [
                low if same else 0.0 if low >= 0 else None
                for (low, _), same in zip(ends, is_constant, strict=True)
            ],
            [
                low if same else 1.0 if 0 <= low < high <= 1 else 0.0 if low < 0 >= high else None
                for (low, high), same in zip(ends, is_constant, strict=True)
            ],
            found.whole.tolist(),
            decimals.tolist(),
        )

    def kept(self, x: Tensor) -> Tensor:
        """Round and clip the rows `x` (n, columns). Gradients pass through the rounding."""
        if any(self.whole) or any(self.decimals):
            places = x.new_tensor(self.decimals or [0] * len(self.whole))
            rounded = (x.detach() * 10**places).round() / 10**places + 0  # Adding 0 turns -0 into 0.
            is_rounded = (places > 0) | torch.tensor(self.whole, device=x.device)
            x = torch.where(is_rounded, rounded + (x - x.detach()) if x.requires_grad else rounded, x)
        least = x.new_tensor([-math.inf if each is None else each for each in self.least])
        return x.clamp(least, x.new_tensor([math.inf if each is None else each for each in self.most]))

    def describe(self, column: int) -> list[str]:
        """Put a column's constraints into words."""
        least, most = self.least[column], self.most[column]
        low, high = -math.inf if least is None else least, math.inf if most is None else most
        facts = {
            "constant": low == high,
            "whole": self.whole[column],
            "non-negative": low >= 0,
            "non-positive": high <= 0,
            "at most 1": 0 <= low <= high <= 1,
        }
        return [fact for fact, holds in facts.items() if holds]
