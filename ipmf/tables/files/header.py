"""Finds the title rows, the column names and the text columns in the first rows of a CSV."""

import re
import statistics
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from ipmf.data.samples import names_an_id
from ipmf.errors import InputError
from ipmf.tables.files.cells import MOST_NUMBERS_AMONG_WORDS, is_code, is_missing, is_number, is_quantity

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_PLACEHOLDER = re.compile(r"[^\w=@]*|[<#]\D.*")  # Such as ?, <LOD or #DIV/0!
_LEVEL = re.compile(r"\d+[A-Za-z]+")  # Such as 6h or 10x.
_OLD_ROW_NUMBERS = re.compile(r"X(\.\d+)?|\.\.\.\d+|level_0")  # What R and pandas call them on reading.


def split_header(path: Path, grid: "DataFrame", delimiter: str) -> tuple[int, list[str], "DataFrame"]:
    """Return the number of title rows, the column names if there are any, and the rows below them."""
    width, titles = statistics.mode(grid.count(axis=1).iloc[::-1]), 0
    while titles < len(grid) - 1 and _is_title(grid.iloc[titles].dropna(), grid.iloc[titles + 1], width):
        titles += 1
    header = _find_header(path, grid.iloc[titles:], width, delimiter)
    body = grid.iloc[titles + bool(header) :]
    if header and len(header) == width - 1 and _are_row_names(body.iloc[:, 0], delimiter):
        header = ["", *header]  # R's write.table puts no cell above the row names.
    if "" in header[1:]:
        raise InputError(f"{path}, column {header.index('', 1) + 1} has no name in the header. Give it one.")
    for name, count in Counter(header).most_common(1):
        if count > 1:
            raise InputError(f"{path} has two columns named {name!r}. Rename one.")
    return titles, header, body


def labels_of(header: list[str], body: "DataFrame") -> list[str]:
    """Find the columns to keep as text: ids, words, dates, codes and row numbers saved twice."""
    cells = body.to_numpy().T
    return [
        name
        for name, column in zip(header, cells, strict=False)
        if names_an_id(name)
        or _are_words(column)
        or any(map(is_code, column))
        or (not header[0] and _OLD_ROW_NUMBERS.fullmatch(name) and counts_rows(column))
    ]


def counts_rows(column: Iterable[str]) -> bool:
    cells = list(column)
    return any(cells == [*map(str, range(first, first + len(cells)))] for first in (0, 1))


def _are_row_names(column: "Series", delimiter: str) -> bool:
    """Whether an unnamed first column holds row names.

    Between commas, whole numbers qualify only if they count the rows: the extra cell may otherwise come from
    a decimal comma.
    """
    whole, counted = all(map(str.isdecimal, column)), len(column) >= 5 and counts_rows(column)
    return column.is_unique and (_are_words(column) or (whole and (delimiter != "," or counted)))


def _has_no_value(cell: str) -> bool:
    return is_missing(cell) or cell.lower() in ("inf", "infinity")


def _are_words(column: Iterable[str]) -> bool:
    cells = list(column)
    numbers = (cell for cell in cells if is_number(cell))
    if any(islice(numbers, int(MOST_NUMBERS_AMONG_WORDS * len(cells)), None)):
        return False
    given = [cell for cell in cells if not _has_no_value(cell) and not _PLACEHOLDER.fullmatch(cell)]
    levels = 2 * len(set(given)) <= len(given) and all(map(_LEVEL.fullmatch, given))
    return levels or 2 * sum(map(is_quantity, given)) < len(given)


def _is_title(row: "Series", following: "Series", width: int) -> bool:
    if row[0].startswith("#") and len(row) != width:
        return True
    if is_number(row[0]) or _has_no_value(row[0]):
        return False
    filled = sum(map(bool, row))
    above_words = not any(map(is_number, following.dropna()))
    if filled >= width:
        return above_words and (width == 1 or following.name > row.name + 1 or len(row) > width)
    return above_words or filled == 1


def _find_header(path: Path, grid: "DataFrame", width: int, delimiter: str) -> list[str]:
    """Return the first row if it names the columns, or an empty list if it is a sample."""
    top, below, place = list(grid.iloc[0].dropna()), grid.iloc[1:], f"{path}, row {grid.index[0]}, column 1"
    counting = [str(index) for index in range(width)]  # The names that pandas gives.
    fractions = (cell and not re.fullmatch(r"-?\d*", cell) for cell in below.to_numpy().flat)
    numbered = width > 1 and top == counting and any(fractions)
    led_by_id = names_an_id(top[0]) and all(top[1:]) and (top[0] or all(below[0]))
    if not top[0] and any(map(is_number, top)):  # This may be a sample that lacks its first value.
        led_by_id = led_by_id and top[1:] == counting[:-1]
    worded = not any(map(is_number, top)) and not all(map(_has_no_value, top))
    years = top[1:] if width > 2 and all(re.fullmatch(r"(19|20)\d\d", cell) for cell in top[1:]) else None
    by_year = not is_number(top[0]) and years and years == sorted(set(years))
    if worded or numbered or led_by_id or by_year:
        if below.empty:
            raise InputError(f"{path} has a header but no samples. Add one row of numbers for each.")
        return top
    joined = (",".join(cell for cell in row if cell is not None) for row in grid.to_numpy())
    if delimiter == "," and width == 2 and all(is_number(row, ",") for row in joined):
        cure = "Use decimal points, or add a header that names two columns."
        raise InputError(f"{place}: {','.join(top)!r} may be one number or two. {cure}")
    if not below.empty and _may_be_names(top, below.iloc[0].dropna()):
        cure = "Add or change a header so that its names are words."
        raise InputError(f"{place}: this row may be a sample or the columns' names. {cure}")
    return []


def _may_be_names(top: list[str], following: "Series") -> bool:
    """Whether integers may be a header, such as 0,1,2 above counts, or years or wavelengths above floats."""
    if not all(map(str.isdecimal, top)):
        return False
    numbers, unlike = list(map(int, top)), not any(map(str.isdecimal, following))
    if numbers == list(range(len(top))):
        return len(top) > 1 or unlike
    return len(top) > 2 and unlike and numbers == sorted(set(numbers))
