"""CSV and TSV as people and spreadsheets save them. What could mean two things is refused."""

import codecs
import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ipmf.data.samples import Layout, Table, names_an_id
from ipmf.data.tables.numerals import MARKS, is_number, parse
from ipmf.errors import InputError

_DELIMITERS = "\t;|,"  # The comma is last because it may be a decimal mark beside any of the others.
_MISSING = {"", "na", "n/a", "nan", "null", "none", "inf", "infinity"}


class _Row(NamedTuple):
    number: int
    cells: list[str]


def read_delimited(path: Path) -> Table:
    text, notices = _decode(path)
    delimiter, rows = _split(path, text)
    header, titles, body = _find_header(path, rows, delimiter)
    if titles:
        notices.append(f"{path}: {len(titles)} row(s) above the table passed over")
    names = header or [str(index + 1) for index in range(len(body[0].cells))]
    for row in body:
        if len(row.cells) != len(names):
            cure = "Quote cells that contain the delimiter, and fill in or remove short rows."
            raise InputError(f"{path}, row {row.number}: {len(row.cells)} cells, not {len(names)}. {cure}")
    if "" in names[1:]:
        raise InputError(f"{path}, column {names.index('', 1) + 1} has no name in the header. Give it one.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")

    cells = {name: [row.cells[index] for row in body] for index, name in enumerate(names)}
    labels = {name: column for name, column in cells.items() if header and _is_label(name, column)}
    numeric = {name: column for name, column in cells.items() if name not in labels}
    if not numeric:
        raise InputError(f"{path} has no column of numbers. Separate them by commas, semicolons or tabs.")
    if labels:
        notices.append(f"{path}: {', '.join(map(repr, labels))} kept as text, not modelled")
    if names[0] in numeric and len(numeric) > 1 and _counts_rows(numeric[names[0]]):
        raise InputError(
            f"{path}, column {names[0]!r} only counts the rows. Name it 'id' in a header row, or write "
            "its values with a decimal mark if they are data."
        )
    mark, values = _read_numbers(path, numeric, [row.number for row in body], delimiter)
    if _ends_in_summary(values, [column[-1] for column in labels.values()]):
        raise InputError(f"{path}, row {body[-1].number} sums up the rows above it. Remove it.")
    layout = Layout(tuple(header), dict(labels), delimiter, mark)
    return Table(str(path), values, tuple(numeric) if header else None, layout=layout, notices=tuple(notices))


def _decode(path: Path) -> tuple[str, list[str]]:
    raw = path.read_bytes()
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text, notices = raw.decode("utf-16" if wide else "utf-8-sig"), []
    except UnicodeDecodeError:
        text, notices = raw.decode("cp1252", "replace"), [f"{path}: not UTF-8, so read as Windows-1252"]
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV in UTF-8.")
    return text.removesuffix("\x1a"), notices


def _split(path: Path, text: str) -> tuple[str, list[_Row]]:
    """The delimiter that most rows contain, and the rows, without empty rows and empty columns."""
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(
                f"{path}, row {reader.line_num}: {error}. Look for an unclosed quote."
            ) from error
        rows = [row for row in rows if any(row.cells) and not re.fullmatch("sep=.?", row.cells[0])]
        if 2 * sum(len(row.cells) > 1 for row in rows) >= len(rows) and rows and len(rows[-1].cells) > 1:
            break
        if 2 * sum(len(row.cells) > 1 for row in rows) > len(rows):
            break
    if not rows:
        raise InputError(f"{path} is empty. It needs one row of numbers for each sample.")
    used = {index for row in rows for index, cell in enumerate(row.cells) if cell}
    return delimiter, [
        _Row(n, [cell for index, cell in enumerate(cells) if index in used]) for n, cells in rows
    ]


def _find_header(path: Path, rows: list[_Row], delimiter: str) -> tuple[list[str], list[_Row], list[_Row]]:
    """The header (empty if there is none), the titles above it and the body below it."""
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    first = 0
    while first < len(rows) - 1 and _is_title(rows[first], rows[first + 1], width):
        first += 1
    titles, top, below = rows[:first], rows[first].cells, rows[first + 1 :]
    fractions = any(not re.fullmatch(r"-?\d*", cell) for row in below for cell in row.cells)
    numbered = width > 1 and fractions and top == [str(index) for index in range(width)]  # From pandas.
    led_by_id = names_an_id(top[0]) and all(top[1:]) and (top[0] or all(row.cells[0] for row in below))
    if not top[0] and any(map(is_number, top)):  # Or a first sample that lacks a value.
        led_by_id = led_by_id and top[1:] == [str(index) for index in range(width - 1)]
    worded = not any(map(is_number, top)) and not {cell.lower() for cell in top} <= _MISSING
    if worded or numbered or led_by_id:
        if not below:
            raise InputError(f"{path} has a header but no samples. Add one row of numbers for each.")
        return top, titles, below
    if (
        delimiter == ","
        and width == 2
        and all(parse(",".join(row.cells), ",") is not None for row in rows[first:])
    ):
        raise InputError(
            f"{path}, row {rows[first].number}, column 1: {','.join(top)!r} may be one number or two. Use "
            "decimal points, or add a header that names two columns."
        )
    if _may_be_names(top, below):
        raise InputError(
            f"{path}, row {rows[first].number}, column 1: this row may be a sample or the columns' names. "
            "Add or change a header so that its names are words."
        )
    return [], titles, rows[first:]


def _may_be_names(top: list[str], below: list[_Row]) -> bool:
    """Such as 0,1,2 above counts, or years or wavelengths above fractions."""
    if not below or not all(cell.isdecimal() for cell in top):
        return False
    numbers = [int(cell) for cell in top]
    unlike = not any(cell.isdecimal() for cell in below[0].cells)
    if numbers == list(range(len(top))):
        return len(top) > 1 or unlike
    return len(top) > 2 and unlike and numbers == sorted(set(numbers))


def _is_title(row: _Row, following: _Row, width: int) -> bool:
    if row.cells[0].startswith("#") and len(row.cells) != width:
        return True
    if not row.cells[0] or is_number(row.cells[0]) or row.cells[0].lower() in _MISSING:
        return False
    filled = sum(map(bool, row.cells))
    above_words = not any(map(is_number, following.cells))
    if filled >= width:
        return above_words and (width == 1 or following.number > row.number + 1 or len(row.cells) > width)
    return above_words or filled == 1


def _is_label(name: str, column: list[str]) -> bool:
    """Ids, and columns of words. Cells such as "5 kg" or "USD 5" are faulty numbers, not words."""
    if names_an_id(name):
        return True
    words = [cell for cell in column if cell.lower() not in _MISSING]
    return bool(words) and all(
        re.match(r"[^\W\d]|[=@']", cell) and not re.search(r"\d[.,]\d", cell) for cell in words
    )


def _counts_rows(column: list[str]) -> bool:
    counts = ([str(start + index) for index in range(len(column))] for start in (0, 1))
    return len(column) >= 5 and column in counts


def _ends_in_summary(values: np.ndarray, last_labels: list[str]) -> bool:
    if any(re.fullmatch(r"(?i)(grand )?(totals?|sum|mean|average):?", label) for label in last_labels):
        return True
    # Without such a word it takes several rows to rule out chance.
    return bool((np.count_nonzero(values[:-1], axis=0) > 3).all()) and np.allclose(
        values[:-1].sum(0), values[-1], rtol=1e-6, atol=0
    )


def _read_numbers(
    path: Path, columns: dict[str, list[str]], numbers: list[int], delimiter: str
) -> tuple[str, np.ndarray]:
    """The decimal mark under which every cell is a number, and those numbers (rows, columns)."""

    def read(mark: str) -> np.ndarray:
        return np.array([[parse(cell, mark) for cell in column] for column in columns.values()], float).T

    def locate(faults: np.ndarray) -> tuple[str, str]:
        row, column = np.argwhere(faults)[0]
        name = list(columns)[column]
        return f"{path}, row {numbers[row]}, column {name!r}", columns[name][row]

    # Only where semicolons hint at decimal commas might a point be a thousands separator.
    doubtful = delimiter == ";" or any("," in cell for column in columns.values() for cell in column)
    readings = {mark: read(mark) for mark in (MARKS if doubtful else MARKS[:1])}
    whole = [mark for mark, values in readings.items() if np.isfinite(values).all()]
    if not whole:
        place, cell = locate(
            min((~np.isfinite(values) for values in readings.values()), key=np.count_nonzero)
        )
        fault = f"{cell!r} is not a number like the others" if cell else "the cell is empty"
        raise InputError(f"{place}: {fault}. Correct it or remove the row.")
    if len(whole) == 2 and (differ := readings["."] != readings[","]).any():
        place, cell = locate(differ)
        raise InputError(
            f"{place}: {cell!r} may hold a decimal mark or a thousands separator. Remove thousands "
            "separators, or add a trailing zero to a decimal."
        )
    return whole[0], readings[whole[0]]


def encode_delimited(path: Path, values: np.ndarray, like: Table) -> bytes:
    """Write `values` under the names and beside the labels of `like`, in its dialect."""
    if values.ndim > 2:
        raise InputError(f"{path} cannot hold samples of shape {values.shape[1:]}. Use .npy.")
    layout = like.layout
    delimiter = "\t" if path.suffix.lower() == ".tsv" else layout.delimiter.replace("\t", ",")
    decimal = "." if delimiter == "," else layout.decimal
    numbers = [[str(value).replace(".", decimal) for value in column] for column in np.atleast_2d(values.T)]
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter)
    if layout.header:
        named = iter(numbers)
        numbers = [
            [*map(_as_text, layout.labels[n])] if n in layout.labels else next(named) for n in layout.header
        ]
        writer.writerow(map(_as_text, layout.header))
    writer.writerows(zip(*numbers, strict=True))
    text = buffer.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # Excel needs the mark to see UTF-8.


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@")) and not is_number(cell) else cell
