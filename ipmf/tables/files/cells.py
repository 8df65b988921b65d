"""The cells of delimited text: split into blocks and grids, and parsed as the numbers that people type."""

import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ipmf.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

FIRST_BLOCK, BLOCK = 2**18, 2**22
"""Block sizes in characters. The table's layout is detected from the first block."""
_FEWEST_ROWS = 32  # The fewest rows in any block but the last.
_DELIMITERS = "\t;|,"  # The comma is last because it may be a decimal mark beside any of the others.
_AS_TEXT = {"dtype": object, "na_filter": False, "skipinitialspace": True, "skip_blank_lines": False}
_END = "\x1a"  # DOS's end-of-file mark, which no cell holds.
_SPACED = re.compile(r'" "|\de[-+]\d\d -?\d')  # Space-delimited cells, as R and NumPy write them.
_QUOTED = re.compile(r'"(?<![^\s;|,]")(?:[^"]+|"")++"')

MOST_NUMBERS_AMONG_WORDS = 0.1
"""The largest share of numbers in a column of words, since a firm or a book may be named by a number."""
_SPACERS = " '\u00a0\u202f\u2009\u2019"
_SIGN = "[-+\u2212]?"
_OTHER = {".": ",", ",": "."}
# Groups must be of three digits: pandas' own `thousands` would read "1,2" as 12.
_PATTERNS = {
    mark: re.compile(
        rf"{_SIGN}(?=[{mark}]?\d)(\d*|[1-9]\d?\d?([{other}{_SPACERS}]\d{{3}})+)([{mark}]\d*)?([eE]{_SIGN}\d+)?",
        re.ASCII,
    )
    for mark, other in _OTHER.items()
}
_QUANTITY = re.compile(
    rf"[^\w=@]*\d[\d.,{_SPACERS}]*([eE]{_SIGN}\d+)?\D*|[A-Z]{{1,3}}\W{{1,2}}\d+[.,][\d.,]+"
)
_MONTH = "(Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATE = re.compile(rf"\d\d?[ -]{_MONTH}|\d\d?\.\d\d?\.(\d\d|\d{{4}})|\d{{4}}\.\d\d?\.\d\d?")
_MOMENT = re.compile(rf"\d[-/]\d\d?[-/]\d|^(19|20)\d\d-?([01]\d|Q\d|W\d\d)$|\d:\d\d\b|{_MONTH}\W+\d")
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?"}
_CODE = re.compile(r"0\d+")


class Block(NamedTuple):
    text: str
    rows_above: int


def encoding_of(path: Path) -> str:
    """Detect the file's encoding. Parts in plain ASCII tell nothing, so they are not kept in memory."""
    from bs4 import UnicodeDammit

    telling = b"".join(part for part in _parts(path) if not part.isascii())
    decoded = UnicodeDammit(telling or b"\n", user_encodings=["utf-8", "windows-1252"])
    if decoded.contains_replacement_characters:
        raise InputError(f"{path} holds bytes that cannot be decoded as text. Save it as CSV in UTF-8.")
    return str(decoded.original_encoding)


def most_rows(path: Path) -> int:
    return 1 + sum(part.count(b"\n") + part.count(b"\r") for part in _parts(path))


def _parts(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, 2**20), b"")


def blocks(path: Path, encoding: str) -> Iterator[Block]:
    """Yield the file's text as one or more blocks of rows, never splitting within quotes."""
    lines, size, quotes, rows, above = list[str](), 0, 0, 0, 0
    with path.open(encoding=encoding, newline="") as file:
        for line in file:
            if "\0" in line:
                raise InputError(f"{path} is not a text file. Save it as CSV in UTF-8.")
            if size > (BLOCK if above else FIRST_BLOCK) and rows >= _FEWEST_ROWS and not quotes % 2:
                yield Block("".join(lines).removeprefix("\ufeff"), above)
                lines, size, rows, above = [], 0, 0, above + rows
            lines.append(line)
            size, quotes = size + len(line), quotes + line.count('"')
            rows += not quotes % 2
    yield Block("".join(lines).removeprefix("\ufeff").removesuffix(_END), above)


def delimiter_of(path: Path, text: str) -> str:
    """Detect the delimiter that most rows contain. A space seldom qualifies, since it may group digits."""
    lines, spaced = _lines(text), path.suffix.lower() == ".txt" or _SPACED.search(text) is not None
    commas = {line.count(",") for line in lines if line}
    for delimiter in _DELIMITERS + " " * spaced:
        votes = [delimiter in line.strip(" ") for line in lines if line.strip(f' "{delimiter}')]
        if delimiter not in lines[0] and len(commas) == 1 and "," in lines[0]:  # It is in the text of a cell.
            continue
        if 2 * sum(votes) + sum(votes[-1:]) > len(votes):  # The last row breaks a tie.
            return delimiter
    return ","


def read_cells(path: Path, block: Block, delimiter: str) -> "DataFrame":
    """Split a block into cells, indexed by row number. Drop empty rows, and pad short ones with None."""
    import pandas as pd

    text = re.sub(r'\A"?sep=.?["\t;|,]*(?=[\r\n])', "", block.text)
    # pandas pads short rows with empty cells, so each row's true end is marked. It would take an index from
    # a long first row, so a blank row is put first, which also numbers the others from 1.
    marked = io.StringIO(re.sub(r"\r\n?|\n", rf"{_END}\g<0>", f"\n{text}") + _END)
    names = range(1 + max(line.count(delimiter) for line in _lines(text)))
    try:
        raw = pd.read_csv(marked, sep=delimiter, names=names, **_AS_TEXT).to_numpy()
    except pd.errors.ParserError as error:
        reason = re.sub(r"(?<=row )\d+", lambda row: str(int(row[0]) + block.rows_above), str(error).strip())
        raise InputError(f"{path}: {reason}. Look for an unclosed quote.") from error
    cells = np.vectorize(lambda cell: cell.replace(_END, "").strip(), otypes=[object])(raw)
    present, filled = np.logical_or.accumulate(raw[:, ::-1] != "", axis=1)[:, ::-1], cells != ""
    cells[~present] = None
    return pd.DataFrame(cells, block.rows_above + np.arange(len(cells)), dtype=object)[filled.any(1)]


def filled_columns(grid: "DataFrame") -> list[int]:
    return np.flatnonzero(grid.to_numpy().astype(bool).any(0)).tolist()


def _lines(text: str) -> list[str]:
    return _QUOTED.sub("_", text).replace("\r", "\n").split("\n")


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def is_code(text: str) -> bool:
    """Whether `text` is digits with a leading zero, as a postcode may be and a quantity is not."""
    return _CODE.fullmatch(text) is not None


def is_date(text: str) -> bool:
    """Whether `text` holds a date or a time of day."""
    return bool(_DATE.fullmatch(text) or _MOMENT.search(text))


def is_number(text: str, marks: str = ".,") -> bool:
    return any(_PATTERNS[mark].fullmatch(text) for mark in marks)


def parse(cells: np.ndarray, mark: str) -> np.ndarray:
    """Parse `cells` with `mark` as the decimal mark. A cell that is not a number becomes NaN."""
    spelt = "\n".join(cell if _PATTERNS[mark].fullmatch(cell) else "nan" for cell in cells.flat)
    plain = spelt.translate(str.maketrans(f"{mark}\u2212", ".-", _OTHER[mark] + _SPACERS))
    return np.array(plain.split(), float).reshape(cells.shape)  # pandas' `to_numeric` loses the last digit.


def is_quantity(text: str) -> bool:
    """Whether `text` is a number, even a faulty one like "5 kg", "USD 5.50" or "1,23,456", and not a date."""
    return _QUANTITY.fullmatch(text) is not None and not _DATE.fullmatch(text)
