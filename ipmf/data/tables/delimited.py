"""CSV and TSV as people and spreadsheets save them. What could mean two things is refused."""

import io
import re
import statistics
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ipmf.data.samples import Layout, Table, names_an_id
from ipmf.data.tables.numerals import is_number, parse
from ipmf.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_DELIMITERS = "\t;|,"  # The comma is last because it may be a decimal mark beside any of the others.
_MISSING = {"", "na", "n/a", "nan", "null", "none", "inf", "infinity"}
_AS_TEXT = {"dtype": object, "na_filter": False, "skipinitialspace": True, "skip_blank_lines": False}
_END = "\x1a"  # DOS's end-of-file mark, which no cell holds.
_QUOTED = re.compile(r'"(?<![^\s;|,]")(?:[^"]+|"")++"')


def read_delimited(path: Path) -> Table:
    from bs4 import UnicodeDammit

    raw = path.read_bytes() or b"\n"  # No bytes at all would be logged as a failure to decode.
    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"])
    delimiter, grid = _read_cells(path, decoded.unicode_markup or "")
    width, titles = statistics.mode(grid.count(axis=1).iloc[::-1]), 0
    while titles < len(grid) - 1 and _is_title(grid.iloc[titles].dropna(), grid.iloc[titles + 1], width):
        titles += 1
    header = _find_header(path, grid.iloc[titles:], width, delimiter)
    body = _name_columns(path, grid.iloc[titles + bool(header) :], header)
    labels = {name: list(body[name]) for name in header if _is_label(name, body[name])}
    numeric = body.drop(columns=list(labels))
    mark, values = _read_numbers(path, numeric, delimiter)
    _refuse_bookkeeping(path, body, labels, values)

    encoding = str(decoded.original_encoding).title()
    notices = {
        f"not UTF-8, so read as {encoding}": not encoding.startswith("Utf"),
        "some characters could not be decoded": decoded.contains_replacement_characters,
        f"{titles} row(s) above the table passed over": titles,
        f"{', '.join(map(repr, labels))} kept as text, not modelled": labels,
    }
    return Table(
        str(path),
        values,
        tuple(numeric) if header else None,
        layout=Layout(tuple(header), dict(labels), delimiter, mark),
        notices=tuple(f"{path}: {notice}" for notice, applies in notices.items() if applies),
    )


def _read_cells(path: Path, text: str) -> tuple[str, "DataFrame"]:
    """The delimiter that most rows contain, and the cells by row number, less empty rows and columns.

    Past the end of a short row, cells are None.
    """
    import pandas as pd

    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as CSV in UTF-8.")
    text = re.sub(r'\A"?sep=.?["\t;|,]*(?=[\r\n])', "", text.removesuffix(_END))
    lines = _QUOTED.sub("_", text).replace("\r", "\n").split("\n")
    for delimiter in _DELIMITERS:
        votes = [delimiter in line for line in lines if line.strip(f' "{delimiter}')]
        if 2 * sum(votes) + sum(votes[-1:]) > len(votes):  # The last row breaks a tie.
            break
    # pandas pads short rows with empty cells, so each row's true end is marked. It takes an index from a
    # long first row, so a blank one leads, which also numbers the others from 1.
    marked = io.StringIO(re.sub(r"\r\n?|\n", rf"{_END}\g<0>", f"\n{text}") + _END)
    names = range(1 + max(line.count(delimiter) for line in lines))
    try:
        raw = pd.read_csv(marked, sep=delimiter, names=names, **_AS_TEXT).to_numpy()
    except pd.errors.ParserError as error:
        raise InputError(f"{path}: {str(error).strip()}. Look for an unclosed quote.") from error
    cells = np.vectorize(lambda cell: cell.replace(_END, "").strip(), otypes=[object])(raw)
    present, filled = np.logical_or.accumulate(raw[:, ::-1] != "", axis=1)[:, ::-1], cells != ""
    if not filled.any():
        raise InputError(f"{path} is empty. It needs one row of numbers for each sample.")
    cells[~present] = None
    return delimiter, pd.DataFrame(cells[:, filled.any(0)], dtype=object)[filled.any(1)]


def _is_title(row: "Series", following: "Series", width: int) -> bool:
    if row[0].startswith("#") and len(row) != width:
        return True
    if is_number(row[0]) or row[0].lower() in _MISSING:
        return False
    filled = sum(map(bool, row))
    above_words = not any(map(is_number, following.dropna()))
    if filled >= width:
        return above_words and (width == 1 or following.name > row.name + 1 or len(row) > width)
    return above_words or filled == 1


def _find_header(path: Path, grid: "DataFrame", width: int, delimiter: str) -> list[str]:
    """The first row if it names the columns, and nothing if it is a sample."""
    top, below, place = list(grid.iloc[0].dropna()), grid.iloc[1:], f"{path}, row {grid.index[0]}, column 1"
    counting = [str(index) for index in range(width)]  # The names that pandas gives.
    fractions = (cell and not re.fullmatch(r"-?\d*", cell) for cell in below.to_numpy().flat)
    numbered = width > 1 and top == counting and any(fractions)
    led_by_id = names_an_id(top[0]) and all(top[1:]) and (top[0] or all(below[0]))
    if not top[0] and any(map(is_number, top)):  # Or a first sample that lacks a value.
        led_by_id = led_by_id and top[1:] == counting[:-1]
    worded = not any(map(is_number, top)) and not {cell.lower() for cell in top} <= _MISSING
    if worded or numbered or led_by_id:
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
    """Such as 0,1,2 above counts, or years or wavelengths above fractions."""
    if not all(map(str.isdecimal, top)):
        return False
    numbers, unlike = list(map(int, top)), not any(map(str.isdecimal, following))
    if numbers == list(range(len(top))):
        return len(top) > 1 or unlike
    return len(top) > 2 and unlike and numbers == sorted(set(numbers))


def _name_columns(path: Path, body: "DataFrame", header: list[str]) -> "DataFrame":
    lengths = body.count(axis=1)
    names = header or [str(index + 1) for index in range(lengths.iloc[0])]
    for row, length in lengths[lengths != len(names)].items():
        cure = "Quote cells that contain the delimiter, and fill in or remove short rows."
        raise InputError(f"{path}, row {row}: {length} cells, not {len(names)}. {cure}")
    if "" in names[1:]:
        raise InputError(f"{path}, column {names.index('', 1) + 1} has no name in the header. Give it one.")
    body = body.iloc[:, : len(names)].set_axis(names, axis=1)
    for name in body.columns[body.columns.duplicated()]:
        raise InputError(f"{path} has two columns named {name!r}. Rename one.")
    return body


def _is_label(name: str, column: "Series") -> bool:
    """Ids, and columns of words. Cells such as "5 kg" or "USD 5" are faulty numbers, not words."""
    given = (cell for cell in column if cell.lower() not in _MISSING)
    words = (re.match(r"[^\W\d]|[=@']", cell) and not re.search(r"\d[.,]\d", cell) for cell in given)
    return names_an_id(name) or (bool(next(words, None)) and all(words))


def _read_numbers(path: Path, numeric: "DataFrame", delimiter: str) -> tuple[str, np.ndarray]:
    """The decimal mark under which every cell is a number, and those numbers."""
    if numeric.empty:
        raise InputError(f"{path} has no column of numbers. Separate them by commas, semicolons or tabs.")
    cells = numeric.to_numpy()

    def refusal(faults: np.ndarray, fault: str, cure: str) -> InputError:
        row, column = np.argwhere(faults)[0]
        fault = f"{cells[row, column]!r} {fault}" if cells[row, column] else "the cell is empty"
        return InputError(
            f"{path}, row {numeric.index[row]}, column {numeric.columns[column]!r}: {fault}. {cure}"
        )

    # Only where semicolons hint at decimal commas might a point be a thousands separator.
    marks = ".," if delimiter == ";" or "," in "".join(cells.flat) else "."
    readings = {mark: parse(cells, mark) for mark in marks}
    faults = {mark: ~np.isfinite(values) for mark, values in readings.items()}
    mark = min(marks, key=lambda mark: faults[mark].sum())
    if faults[mark].any():
        raise refusal(faults[mark], "is not a number like the others", "Correct it or remove the row.")
    if not faults[marks[-1]].any() and (differ := readings[mark] != readings[marks[-1]]).any():
        cure = "Remove thousands separators, or add a trailing zero to a decimal."
        raise refusal(differ, "may hold a decimal mark or a thousands separator", cure)
    return mark, readings[mark]


def _refuse_bookkeeping(
    path: Path, body: "DataFrame", labels: dict[str, list[str]], values: np.ndarray
) -> None:
    """Row counters and totals are numbers, but not samples."""
    first, counts = body.columns[0], [str(index) for index in range(len(body) + 1)]
    counted = len(body) >= 5 and list(body[first]) in (counts[:-1], counts[1:])
    if counted and first not in labels and values.shape[1] > 1:
        cure = "Name it 'id' in a header row, or write its values with a decimal mark if they are data."
        raise InputError(f"{path}, column {first!r} only counts the rows. {cure}")
    said = any(re.fullmatch(r"(?i)(grand )?(totals?|sum|mean|average):?", c[-1]) for c in labels.values())
    enough = (np.count_nonzero(values[:-1], axis=0) > 3).all()  # To rule out chance without such a word.
    if said or (enough and np.allclose(values[:-1].sum(0), values[-1], rtol=1e-6, atol=0)):
        raise InputError(f"{path}, row {body.index[-1]} sums up the rows above it. Remove it.")


def encode_delimited(path: Path, values: np.ndarray, like: Table) -> bytes:
    """Write `values` under the names and beside the labels of `like`, in its dialect."""
    import pandas as pd

    if values.ndim > 2:
        raise InputError(f"{path} cannot hold samples of shape {values.shape[1:]}. Use .npy.")
    layout, frame = like.layout, pd.DataFrame(values)
    for position, name in enumerate(layout.header):
        if name in layout.labels:
            frame.insert(position, name, [*map(_as_text, layout.labels[name])])
    delimiter = "\t" if path.suffix.lower() == ".tsv" else layout.delimiter.replace("\t", ",")
    dialect = {"sep": delimiter, "decimal": "." if delimiter == "," else layout.decimal, "na_rep": "nan"}
    header = [*map(_as_text, layout.header)] or False
    text = frame.to_csv(header=header, index=False, lineterminator="\r\n", **dialect)
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # Excel needs the mark to see UTF-8.


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@")) and not is_number(cell) else cell
