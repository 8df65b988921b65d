"""The discrete part of a row: its categories, and which of its numbers are missing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

CHOSEN = 2.0
"""The coordinate of a level that is chosen, or of a cell that is missing. The others are 0."""


@dataclass(frozen=True)
class Choices:
    """A row holds its numbers and then a code for each category: its level's index, or -1 if unknown.

    A state holds its numbers, then a coordinate for each level, then one for each column in `gaps`.
    """

    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The levels of each category. The empty one stands for a missing cell."""
    gaps: Sequence[int] = ()
    """The columns of numbers that had missing cells in training."""

    def __bool__(self) -> bool:
        return bool(self.categories or self.gaps)

    @property
    def sizes(self) -> list[int]:
        """The number of coordinates of each category, and lastly of all gaps."""
        return [*map(len, self.categories.values()), len(self.gaps)]

    def names(self, numbers: Sequence[str]) -> list[str]:
        """Name the coordinates, given the names of the numbers."""
        levels = [
            f"{name!r} = {level!r}" if level else f"missing {name!r}"
            for name, each in self.categories.items()
            for level in each
        ]
        return levels + [f"missing {numbers[column]}" for column in self.gaps]

    def coordinates(self, numbers: Tensor, codes: Tensor) -> Tensor:
        levels = [
            codes[:, index, None] == torch.arange(size, device=codes.device)
            for index, size in enumerate(self.sizes[:-1])
        ]
        return CHOSEN * torch.cat([*levels, numbers[:, [*self.gaps]].isnan()], 1).to(numbers.dtype)

    def rows(self, numbers: Tensor, coordinates: Tensor) -> Tensor:
        """Join `numbers` with the likeliest choices."""
        *levels, gaps = coordinates.split(self.sizes, 1)
        if self.gaps:  # Columns with no gap look at a last coordinate of 0.
            place = {column: index for index, column in enumerate(self.gaps)}
            places = [place.get(column, len(place)) for column in range(numbers.shape[1])]
            missing = torch.cat([gaps, torch.zeros_like(gaps[:, :1])], 1)[:, places] > CHOSEN / 2
            numbers = numbers.masked_fill(missing, torch.nan)
        return torch.cat([numbers, *(each.argmax(1, keepdim=True).to(numbers.dtype) for each in levels)], 1)
