"""The discrete part of a table: which columns are categories, and their one-hot encoding."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from ipmf.data.samples import Table, listed
from ipmf.tables.files.cells import is_code, is_date
from ipmf.tables.files.text import texts, with_numbers

CHOSEN = 2.0
"""The value of an active one-hot column: a row's level, or a missing cell. Inactive ones are 0."""

MOST_LEVELS = 64
_LEAST_REPEATED = 0.9  # The least share of a category's filled cells whose level occurs more than once.


@dataclass(frozen=True)
class OneHotColumns:
    """A row holds its numbers and then a code for each category: its level's index, or -1 if unknown.
    The code is NaN for a missing cell, unless that is one of the levels.

    A state holds its numbers, a one-hot column for each level, and a flag for each column in `gaps`.
    """

    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The levels of each category. The empty one stands for a missing cell."""
    gaps: Sequence[int] = ()
    """The columns of numbers that had missing cells in training."""
    complete: Sequence[str] = ()
    """The categories that had none. Format 3 does not say."""

    def __bool__(self) -> bool:
        return bool(self.categories or self.gaps)

    @property
    def sizes(self) -> list[int]:
        """The number of one-hot columns of each category, and then the number of missing flags."""
        return [*map(len, self.categories.values()), len(self.gaps)]

    @property
    def level_columns(self) -> list[str]:
        """What a raw result calls each level's one-hot column."""
        return [f"{name}[{level}]" for name, levels in self.categories.items() for level in levels]

    def names(self, numbers: Sequence[str]) -> list[str]:
        """Name the one-hot columns, given the names of the numbers."""
        levels = [
            f"{name!r} = {level!r}" if level else f"missing {name!r}"
            for name, each in self.categories.items()
            for level in each
        ]
        return levels + [f"missing {numbers[column]}" for column in self.gaps]

    def never_missing(self, numbers: int) -> list[bool]:
        """Whether each cell of a row with so many `numbers` was filled throughout training."""
        of_numbers = [column not in self.gaps for column in range(numbers)]
        return of_numbers + [name in self.complete for name in self.categories]

    def coordinates(self, numbers: Tensor, codes: Tensor) -> Tensor:
        levels = [
            codes[:, index, None] == torch.arange(size, device=codes.device)
            for index, size in enumerate(self.sizes[:-1])
        ]
        return CHOSEN * torch.cat([*levels, numbers[:, [*self.gaps]].isnan()], 1).to(numbers.dtype)

    def groups(self, codes: Tensor, labels: Tensor | None) -> list[Tensor]:
        """Number all the categories' levels in turn, and then the labels. Return each row's numbers."""
        columns = [*codes.unbind(1), *([] if labels is None else [labels.to(codes.device)])]
        firsts = accumulate(self.sizes[:-1], initial=0)
        return [first + column.long() for first, column in zip(firsts, columns, strict=False)]

    def rows(self, numbers: Tensor, one_hot: Tensor) -> Tensor:
        """Decode `one_hot` into missing cells among `numbers`, followed by each category's code."""
        *levels, flags = one_hot.split(self.sizes, 1)
        if self.gaps:  # A column that is never missing reads an appended flag of 0.
            place = {column: index for index, column in enumerate(self.gaps)}
            places = [place.get(column, len(place)) for column in range(numbers.shape[1])]
            missing = torch.cat([flags, torch.zeros_like(flags[:, :1])], 1)[:, places] > CHOSEN / 2
            numbers = numbers.masked_fill(missing, torch.nan)
        return torch.cat([numbers, *(each.argmax(1, keepdim=True).to(numbers.dtype) for each in levels)], 1)


@dataclass(frozen=True)
class Roles:
    categories: Mapping[str, Sequence[str]]
    """The levels of each category. A level that only one row has is left out, and counts as unknown."""
    copied: Sequence[str]

    @classmethod
    def of(cls, sides: Sequence[Table], aside: Collection[str], allowed: Collection[str] | None) -> "Roles":
        """Classify the text columns that are not `aside`. If given, only `allowed` ones are categories."""
        categories, copied = {}, []
        words = dict.fromkeys(name for side in sides for name in side.words if name not in aside)
        numbers = {name for side in sides for name in side.columns or () if _holds_numbers(side, name, words)}
        for name in words:
            found = [Counter(texts(side.column(name))) for side in sides if name in side.words]
            counts = found[0] | found[-1]  # Not their sum, since both sides may be one table.
            is_shared = name not in numbers and all(name in side.column_names for side in sides)
            is_boolean = any(name in side.words and name in (side.columns or ()) for side in sides)
            if is_shared and numbers and (allowed is None or name in allowed) and _is_category(counts):
                categories[name] = sorted(level for level, count in counts.items() if count > 1)
            elif any(map(is_code, counts)) or not (name in numbers or is_boolean):
                copied.append(name)
        return cls(categories, copied)

    def numbers_of(self, sides: Sequence[Table]) -> list[Table]:
        """Keep only each side's numbers, including any column that is empty on one side."""
        bare = [side.without([*self.categories, *self.copied]) for side in sides]
        return [with_numbers(own, other.columns or ()) for own, other in zip(bare, bare[::-1], strict=True)]


def _holds_numbers(side: Table, name: str, words: Collection[str]) -> bool:
    """Readers take an empty column for numbers, but it may be among another side's `words`."""
    return name not in side.words and (name not in words or any(texts(side.column(name))))


def _is_category(counts: Counter[str]) -> bool:
    filled = {level: count for level, count in counts.items() if level}
    repeated = [count for count in filled.values() if count > 1]
    return (
        0 < len(repeated) <= MOST_LEVELS
        and sum(repeated) >= _LEAST_REPEATED * sum(filled.values())
        and not any(map(is_code, filled))
        and 2 * sum(map(is_date, filled)) < len(filled)
    )


def codes_of(
    table: Table, categories: Mapping[str, Sequence[str]]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the codes of each category, under the table's own name for it, and notices of unknown cells."""
    import pandas as pd

    names = {name.strip().casefold(): name for name in table.column_names}
    codes, notices = {}, []
    for category, levels in categories.items():
        name = category if category in names.values() else names.get(category.strip().casefold(), category)
        if (column := table.column(name)) is None:
            notices.append(f"{table.name} lacks the category {name!r}, so its cells count as missing")
        cells = np.full(len(table), "", object) if column is None else texts(column)
        if {*levels} - {""} <= {"True", "False"}:
            cells = np.where(cells == "1", "True", np.where(cells == "0", "False", cells))
        folded = Counter(level.casefold() for level in levels)  # Case matters only if it tells two apart.
        spelling = {level.casefold(): level for level in levels if folded[level.casefold()] == 1}
        cells = np.array([spelling.get(cell.casefold(), cell) for cell in cells], object)
        found = pd.Index(levels, dtype=object).get_indexer(cells)
        codes[name] = np.where((found < 0) & (cells == ""), np.nan, found)
        if unknown := sorted({*cells[codes[name] < 0]}):
            notices.append(
                f"{table.name}: the model knows no {listed(unknown)} in {name!r}, and picks a level"
            )
    return codes, notices
