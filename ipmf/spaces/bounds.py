"""Finds the constraints that all training values of a column obey, and applies them to outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ipmf.data.samples import Table
from ipmf.spaces.columns import chunks


@dataclass(frozen=True)
class Bounds:
    """The bounds of each column of one side. None means unbounded."""

    least: Sequence[float | None]
    most: Sequence[float | None]
    whole: Sequence[bool]

    @classmethod
    def of(cls, table: Table) -> "Bounds":
        """Detect the columns that are non-negative, within [0, 1] or constant, and those of whole numbers."""
        found = np.array([(x.min(0), x.max(0), (x == x.round()).all(0)) for _, x in chunks(table)])
        ends = [*zip(found[:, 0].min(0).tolist(), found[:, 1].max(0).tolist(), strict=True)]
        return cls(
            [low if low == high else 0.0 if low >= 0 else None for low, high in ends],
            [high if low == high else 1.0 if 0 <= low < high <= 1 else None for low, high in ends],
            [bool(column.all()) for column in found[:, 2].T],
        )

    def kept(self, rows: np.ndarray) -> np.ndarray:
        flat = rows.reshape(len(rows), len(self.whole))
        flat = np.where(self.whole, flat.round() + 0, flat)  # Adding 0 turns -0 into 0.
        return flat.clip(*self._ends()).reshape(rows.shape).astype(rows.dtype)

    def outside(self, rows: np.ndarray) -> np.ndarray:
        """For each column, the share of `rows` that lie beyond its bounds, once whole numbers are rounded."""
        flat, (least, most) = rows.reshape(len(rows), len(self.whole)), self._ends()
        flat = np.where(self.whole, flat.round(), flat)
        return ((flat < least) | (flat > most)).mean(0) * (least < most)

    def describe(self, column: int) -> str:
        """Describe a column's constraints. The text is empty if it has none."""
        least, most = self.least[column], self.most[column]
        span = (
            ""
            if least is None
            else "constant"
            if least == most
            else "within [0, 1]"
            if most
            else "non-negative"
        )
        return " and ".join(filter(None, [span, "whole" * (self.whole[column] and span != "constant")]))

    def report(self, names: Sequence[str], outside: np.ndarray, most: int = 6) -> str:
        """Describe the constrained columns, beginning with those that have the most outputs out of bounds."""
        found = [column for column in np.argsort(-outside, kind="stable") if self.describe(column)]
        shown = [
            f"{names[column]} is {self.describe(column)}"
            + f" ({outside[column]:.1%} outside)" * bool(outside[column])
            for column in found[:most]
        ]
        return "; ".join(shown) + (f"; and {len(found) - most:,} more" if len(found) > most else "")

    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        least, most = (np.array(each, float) for each in (self.least, self.most))
        return np.nan_to_num(least, nan=-np.inf), np.nan_to_num(most, nan=np.inf)
