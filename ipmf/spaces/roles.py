"""Decides what each column of text is: a category to model, a number, or something to copy."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ipmf.data.samples import Table, listed
from ipmf.data.tables.numerals import is_code, is_date
from ipmf.data.tables.words import texts, with_numbers

MOST_LEVELS = 64
_LEAST_REPEATED = 0.9  # The least share of a category's filled cells whose level other rows have too.


@dataclass(frozen=True)
class Roles:
    categories: Mapping[str, Sequence[str]]
    """The levels of each category. A level of a single row is not among them, and counts as unknown."""
    copied: Sequence[str]

    @classmethod
    def of(cls, sides: Sequence[Table], aside: Collection[str], allowed: Collection[str] | None) -> "Roles":
        """Look at the text that is not set `aside`. If given, only the columns `allowed` are categories."""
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
        """Return the sides with only their numbers, among which is a column that one side has left empty."""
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
        codes[name] = pd.Index(levels, dtype=object).get_indexer(cells)
        if unknown := sorted({*cells[codes[name] < 0]} - {""}):
            notices.append(
                f"{table.name}: the model knows no {listed(unknown)} in {name!r}, and picks a level"
            )
    return codes, notices
