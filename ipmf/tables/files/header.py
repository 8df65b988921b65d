"""Finds the title rows, the column names and the text columns in the first rows of a CSV."""

import re
import statistics
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ipmf.data.samples import Schema, names_an_id
from ipmf.errors import InputError
from ipmf.tables.files.cells import (
    MOST_NUMBERS_AMONG_WORDS,
    is_code,
    is_missing,
    is_number,
    is_quantity,
    parse,
)

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_FEWEST_COMPARED = 5  # The rows that must lie below one, to show that it is unlike them.
_PLACEHOLDER = re.compile(r"[^\w=@]*|[<#]\D.*")  # Such as ?, <LOD or #DIV/0!
_LEVEL = re.compile(r"\d+[A-Za-z]+")  # Such as 6h or 10x.
_OLD_ROW_NUMBERS = re.compile(r"X(\.\d+)?|\.\.\.\d+|level_0")  # What R and pandas call them on reading.


def split_header(
    path: Path, grid: "DataFrame", delimiter: str, schema: Schema
) -> tuple[int, list[str], "DataFrame"]:
    """Return the number of title rows, the column names if there are any, and the rows below them."""
    width, titles = statistics.mode(grid.count(axis=1).iloc[::-1]), 0
    known, rows = [*schema.numbers], grid.to_numpy()
    if all(map(is_number, known)):  # A sample may hold such names too, so they must be first and in order.
        named = [0] if known and [*filter({*known}.__contains__, rows[0])] == known else []
    else:
        named = [row for row, cells in enumerate(rows) if {*cells} >= {*known}]
    if named:
        titles, header = named[0], [*grid.iloc[named[0]].dropna()]
    else:
        while titles < len(grid) - 1 and _is_title(grid.iloc[titles].dropna(), grid.iloc[titles + 1], width):
            titles += 1
        is_bare = schema.dialect[:1] == (delimiter,) and not schema.numbers  # Training had no header.
        header = _find_header(path, grid.iloc[titles:], width, delimiter, is_bare)
    body = grid.iloc[titles + bool(header) :]
    if body.empty:
        raise InputError(f"{path} has a header but no samples. Add one row of numbers for each.")
    if header and len(header) == width - 1 and _are_row_names(body.iloc[:, 0], delimiter):
        header = ["", *header]  # R's write.table puts no cell above the row names.
    if "" in header[1:]:
        raise InputError(f"{path}, column {header.index('', 1) + 1} has no name in the header. Give it one.")
    for name, count in Counter(header).most_common(1):
        if count > 1:
            raise InputError(f"{path} has two columns named {name!r}. Rename one.")
    return titles, header, body


def labels_of(header: list[str], body: "DataFrame", schema: Schema) -> tuple[list[str], list[str]]:
    """Find the ids, and the other columns of text: words, dates, codes and row numbers saved twice."""
    ids, others = [], []
    for name, column in zip(header, body.to_numpy().T, strict=False):
        if schema.is_id(name, partial(parse, column, ".")):
            ids.append(name)
        elif (
            _are_words(column)
            or any(map(is_code, column))
            or (not header[0] and _OLD_ROW_NUMBERS.fullmatch(name) and counts_rows(column))
        ):
            others.append(name)
    return ids, others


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
    above_words = all(_is_word(cell) for cell in following.dropna() if cell)
    if filled >= width:
        return above_words and (width == 1 or following.name > row.name + 1 or len(row) > width)
    return above_words or filled == 1


def _is_word(cell: str) -> bool:
    return not (is_number(cell) or _has_no_value(cell) or _PLACEHOLDER.fullmatch(cell))


def _is_worded(row: list[str]) -> bool:
    return not any(map(is_number, row)) and not all(map(_has_no_value, row))


def _find_header(path: Path, grid: "DataFrame", width: int, delimiter: str, is_bare: bool) -> list[str]:
    """Return the first row if it names the columns, or an empty list if it is a sample."""
    top, below, place = list(grid.iloc[0].dropna()), grid.iloc[1:], f"{path}, row {grid.index[0]}, column 1"
    counting = [str(index) for index in range(width)]  # The names that pandas gives.
    fractions = (cell and not re.fullmatch(r"-?\d*", cell) for cell in below.to_numpy().flat)
    numbered = width > 1 and top == counting and any(fractions)
    led_by_id = names_an_id(top[0]) and all(top[1:]) and (top[0] or all(below[0]))
    if not top[0] and any(map(is_number, top)):  # This may be a sample that lacks its first value.
        led_by_id = led_by_id and top[1:] == counting[:-1]
    is_mixed = any(map(_is_word, top)) and any(map(is_number, top))
    if _is_worded(top) or numbered or led_by_id or (is_mixed and _mixes_names(top, below)):
        return top
    joined = (",".join(cell for cell in row if cell is not None) for row in grid.to_numpy())
    if not is_bare and delimiter == "," and width == 2 and all(is_number(row, ",") for row in joined):
        cure = "Use decimal points, or add a header that names two columns."
        raise InputError(f"{place}: {','.join(top)!r} may be one number or two. {cure}")
    is_unclear = is_mixed and len(below) >= _FEWEST_COMPARED
    if is_unclear or (not below.empty and _may_be_names(top, below.iloc[0].dropna())):
        cure = "Add or change a header so that its names are words."
        raise InputError(f"{place}: this row may be a sample or the columns' names. {cure}")
    return []


def _mixes_names(top: list[str], below: "DataFrame") -> bool:
    """Whether a row of words and numbers is surely a header, as "gene,400,500" is above small fractions."""
    words, numbers, far, coarse = 0, [], [], []
    for cell, column in zip(top, below.fillna("").to_numpy().T, strict=False):
        own, *rest = min(
            (parse(np.append(cell, column), mark) for mark in ".,"), key=lambda x: np.isnan(x).sum()
        )
        values = np.array(rest)[~np.isnan(rest)]
        is_numeric = len(values) >= max(_FEWEST_COMPARED, len(column) / 2)
        words += is_numeric and _is_word(cell) and not is_quantity(cell)
        if is_number(cell):
            numbers.append(own)
            far.append(is_numeric and abs(own - np.median(values)) > 2 * np.ptp(values))
            coarse.append(is_numeric and cell.isdecimal() and (values % 1 != 0).mean() > 0.9)
    rise = len(numbers) > 1 and numbers == sorted(set(numbers))
    are_years = rise and all(number in range(1900, 2100) for number in numbers)
    return words > 1 or are_years or all(far) or (rise and len(numbers) > 2 and all(coarse))


def _may_be_names(top: list[str], following: "Series") -> bool:
    """Whether integers may be a header, such as 0,1,2 above counts, or years or wavelengths above floats."""
    if not all(map(str.isdecimal, top)):
        return False
    numbers, unlike = list(map(int, top)), not any(map(str.isdecimal, following))
    if numbers == list(range(len(top))):
        return len(top) > 1 or unlike
    return len(top) > 2 and unlike and numbers == sorted(set(numbers))
