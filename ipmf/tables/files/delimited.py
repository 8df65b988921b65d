"""Reads and writes CSV and TSV as people and spreadsheets save them. Ambiguous input is refused."""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from packaging.version import Version

from ipmf.data.samples import UNKNOWN, Layout, Schema, Table
from ipmf.errors import InputError
from ipmf.tables.files import cells
from ipmf.tables.files.cells import is_code, is_missing, is_number, parse
from ipmf.tables.files.frames import as_frame, of_draws
from ipmf.tables.files.header import counts_rows, labels_of, split_header

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_TOTAL, _MEAN = re.compile(r"(?i)(grand )?(totals?|sum|mean|average):?"), re.compile(r"(?i)mean|average")
_FORMULA = re.compile(r"'*\s*[=+@-]")
_LEADING_ZERO = re.compile(r"0(?<![\w.+-]0)\d")
_CURE = "Match the header, quote cells that contain the delimiter, and fill in short rows."


class _LateCodesError(Exception):
    """Raised with the names of columns that looked like numbers in the first rows, but hold codes."""


def read_delimited(path: Path, schema: Schema = UNKNOWN) -> Table:
    try:
        return _read(path, schema)
    except _LateCodesError as late:
        return read_delimited(path, replace(schema, carried=[*schema.carried, *map(_unguarded, late.args)]))
    except UnicodeError as error:
        raise InputError(
            f"{path} holds bytes that cannot be decoded ({error}). Save it as CSV in UTF-8."
        ) from error


def _read(path: Path, schema: Schema) -> Table:
    encoding = cells.encoding_of(path)
    blocks = cells.blocks(path, encoding)
    first = next(blocks)
    delimiter = cells.delimiter_of(path, first.text)
    grid = cells.read_cells(path, first, delimiter)
    if not (filled := cells.filled_columns(grid)):
        raise InputError(f"{path} is empty. It needs one row of numbers for each sample.")
    titles, header, body = split_header(
        path, grid[filled].set_axis(range(len(filled)), axis=1), delimiter, schema
    )
    names = header or [str(index + 1) for index in range(body.iloc[0].count())]
    rows = _Rows(path, delimiter, names, filled[: len(names)], schema)
    body = rows.named(body)
    rows.ids, words = labels_of(header, body, schema)
    texts = {*map(_unguarded, rows.ids + words)} - {*schema.numbers} | schema.texts
    rows.labels = {name: [] for name in header if _unguarded(name) in texts}
    rows.has_header = bool(header)
    rows.add(body)
    for block in blocks:
        rows.add_block(block)
    values = rows.values[: rows.count]
    _refuse_bookkeeping(rows, body, values)

    notices = {
        f"not UTF-8, so read as {encoding.title()}": not encoding.lower().startswith("utf"),
        f"{titles} row(s) above the table passed over": titles,
        "empty columns within the table passed over": rows.places[-1] - rows.places[0] >= len(names),
    }
    labels = {_unguarded(name): [*map(_unguarded, column)] for name, column in rows.labels.items()}
    header = [*map(_unguarded, header)]
    return Table(
        str(path),
        values,
        tuple(name for name in header if name not in labels) or None,
        layout=Layout(
            tuple(header), labels, delimiter, rows.mark or ".", dialect=(delimiter, *(rows.mark or ""))
        ),
        notices=tuple(f"{path}: {notice}" for notice, applies in notices.items() if applies),
        words=tuple(name for name in labels if name not in map(_unguarded, rows.ids)),
    )


@dataclass
class _Rows:
    """Gathers the samples below the header."""

    path: Path
    delimiter: str
    names: list[str]
    places: list[int]
    """The positions of the named columns in the file, which may have empty columns too."""
    schema: Schema
    ids: list[str] = field(default_factory=list)
    labels: dict[str, list[str]] = field(default_factory=dict)
    values: np.ndarray = field(init=False)
    count: int = 0
    has_header: bool = False
    mark: str | None = None
    """The decimal mark, once a number has shown it."""

    def named(self, body: "DataFrame") -> "DataFrame":
        lengths = body.count(axis=1)
        for row, length in lengths[lengths != len(self.names)].items():
            raise InputError(f"{self.path}, row {row}: {length} cells, not {len(self.names)}. {_CURE}")
        return body.iloc[:, : len(self.names)].set_axis(self.names, axis=1)

    def add(self, body: "DataFrame") -> None:
        numeric = body.drop(columns=[*self.labels])
        self._look_for_codes(numeric)
        mark, values = _read_numbers(self.path, numeric, self.delimiter, self.mark, self.schema)
        self._refuse_remarks(body[np.isnan(values).all(1)])
        self.mark = self.mark or (mark if re.search("[.,]", "".join(numeric.to_numpy().flat)) else None)
        self._extend(values)
        for name, column in self.labels.items():
            column += body[name].tolist()

    def _look_for_codes(self, numeric: "DataFrame") -> None:
        guessed = numeric.drop(columns=[*self.schema.numbers], errors="ignore")
        is_late = self.count and self.has_header
        if is_late and (coded := [name for name, column in guessed.items() if any(map(is_code, column))]):
            raise _LateCodesError(*coded)

    def _refuse_remarks(self, numberless: "DataFrame") -> None:
        """Refuse a row that holds one cell of text and nothing else, as a footnote or a heading does."""
        for row, line in numberless.iterrows():
            filled = line[line != ""]
            if len(filled) == 1 and (name := filled.index[0]) in self.labels:
                is_id = name in self.ids and not re.search(r"[\s:]", filled.iloc[0])
                if len(line) > 2 and not is_id:
                    raise InputError(
                        f"{self.path}, row {row}: {filled.iloc[0]!r} may be a remark or a sample. Remove the "
                        "row, or write NA in its empty cells."
                    )

    def add_block(self, block: cells.Block) -> None:
        """Add a block's rows. Parse it cell by cell unless pandas finds only full rows of plain numbers."""
        if self._add_plain(block.text):
            return
        grid = cells.read_cells(self.path, block, self.delimiter)
        for row in grid.index[grid.drop(columns=self.places, errors="ignore").to_numpy().astype(bool).any(1)]:
            raise InputError(
                f"{self.path}, row {row}: a cell outside the table's {len(self.names)} columns. {_CURE}"
            )
        if len(grid):
            self.add(self.named(grid.reindex(columns=self.places)))

    def _add_plain(self, text: str) -> bool:
        import pandas as pd

        place_of = dict(zip(self.names, self.places, strict=True))
        numeric = [place for name, place in place_of.items() if name not in self.labels]
        dialect = {"sep": self.delimiter, "decimal": self.mark or ".", "skipinitialspace": True}
        if self.delimiter == self.mark:
            return False
        try:
            as_text = {place_of[name]: str.strip for name in self.labels}
            exactly: dict[str, object] = {"na_filter": False, "low_memory": False}
            if Version(pd.__version__).release < (3, 1):  # Later versions always round correctly.
                exactly["float_precision"] = "round_trip"
            frame = pd.read_csv(io.StringIO(text), header=None, converters=as_text, **dialect, **exactly)
            values, last = frame[numeric].to_numpy(), frame[self.places[-1]]
        except (ValueError, KeyError):
            return False
        # Until the mark is known, a point may be a thousands separator.
        if values.dtype.kind not in ("if" if self.mark else "i") or not np.isfinite(values).all():
            return False
        counted = '"' not in text and text.count(self.delimiter) == frame.size - len(frame)
        padded = (last == "").any() and not counted  # pandas pads a short row with empty cells.
        if padded or (frame.drop(columns=self.places) != "").any(axis=None):
            return False
        whole = [place for place in numeric if frame[place].dtype.kind == "i"]
        if whole and _LEADING_ZERO.search(text):
            typed = pd.read_csv(io.StringIO(text), header=None, usecols=whole, dtype=object, **dialect)
            self._look_for_codes(typed.rename(columns=dict(zip(self.places, self.names, strict=True))))
        self._extend(values)
        for name, column in self.labels.items():
            column += frame[place_of[name]].tolist()
        return True

    def _extend(self, more: np.ndarray) -> None:
        """Append rows. Room for the whole file is allocated once, so the numbers are never held twice."""
        if not self.count:
            self.values = np.empty((cells.most_rows(self.path), more.shape[1]))
        self.values[self.count :][: len(more)] = more
        self.count += len(more)


def _read_numbers(
    path: Path, numeric: "DataFrame", delimiter: str, known: str | None, schema: Schema
) -> tuple[str, np.ndarray]:
    """Parse the cells. Return the decimal mark, which is detected unless `known`, and the numbers."""
    if numeric.empty:
        raise InputError(f"{path} has no column of numbers. Separate them by commas, semicolons or tabs.")
    texts = numeric.to_numpy()

    def refusal(faults: np.ndarray, fault: str, cure: str) -> InputError:
        row, column = np.argwhere(faults)[0]
        place = f"{path}, row {numeric.index[row]}, column {numeric.columns[column]!r}"
        return InputError(f"{place}: {texts[row, column]!r} {fault}. {cure}")

    # Only where semicolons hint at decimal commas might a point be a thousands separator.
    marks = known or (".," if delimiter == ";" or "," in "".join(texts.flat) else ".")
    readings = {mark: parse(texts, mark) for mark in marks}
    given = ~np.isnan(readings[marks[0]])
    given[~given] = [not is_missing(text) for text in texts[~given]]
    faults = {mark: given & ~np.isfinite(values) for mark, values in readings.items()}
    mark = min(marks, key=lambda mark: faults[mark].sum())
    if faults[mark].any():
        cure = "Correct it, or empty it if it is missing."
        raise refusal(faults[mark], "is not a number like the others", cure)
    if not faults[marks[-1]].any() and (differ := given & (readings[mark] != readings[marks[-1]])).any():
        if schema.dialect[1:] and all(schema.dialect[1] in text for text in texts[differ]):  # As in training.
            return schema.dialect[1], readings[schema.dialect[1]]
        cure = "Remove thousands separators, or add a trailing zero to a decimal."
        raise refusal(differ, "may hold a decimal mark or a thousands separator", cure)
    return mark, readings[mark]


def _refuse_bookkeeping(rows: _Rows, first_block: "DataFrame", values: np.ndarray) -> None:
    """Refuse a column that counts the rows, or a last row of totals: they are numbers, but not data."""
    path, first, labels = rows.path, rows.names[0], rows.labels
    is_guessed = first not in (*labels, *rows.schema.numbers) and (rows.has_header or not rows.schema.dialect)
    if len(values) >= 5 and is_guessed and values.shape[1] > 1 and counts_rows(first_block[first]):
        cure = "Name it 'id' in a header row, or write its values with a decimal mark if they are data."
        raise InputError(f"{path}, column {first!r} only counts the rows. {cure}")
    above = values[:-1]
    sums = above.sum(0, where=~np.isnan(above))
    enough = (np.count_nonzero(above, axis=0) > 3).all()  # Rules out a chance match with the sums.
    said = any(
        _names_a_footer(column, name in rows.schema.categories, values) for name, column in labels.items()
    )
    if said or (enough and np.allclose(sums, values[-1], rtol=1e-6, atol=0)):
        row = f"row {first_block.index[-1]}" if len(first_block) == len(values) else "the last row"
        raise InputError(f"{path}, {row} sums up the rows above it. Remove it.")


def _names_a_footer(column: list[str], is_category: bool, values: np.ndarray) -> bool:
    """Whether the last label is a summary's. Among levels, "average" needs the numbers to agree."""
    if is_category or not _TOTAL.fullmatch(column[-1]) or column.count(column[-1]) > 1:
        return False
    if not _MEAN.match(column[-1]) or 2 * len({*column}) > len(column):
        return True
    above = np.ma.masked_invalid(values[:-1])
    return bool(np.ma.mean(abs(np.ma.masked_invalid(values[-1]) - above.mean(0)) <= above.std(0) / 16) > 0.5)


def encode_delimited(path: Path, results: Sequence[Table], drawn: bool = False) -> bytes:
    """Encode the results as delimited text, with the column names, labels and dialect of their input."""
    layout, suffix, shape = results[0].layout, path.suffix.lower(), results[0].values.shape[1:]
    if len(shape) > 1:
        raise InputError(f"{path} cannot hold samples of shape {shape}. Use .npy.")
    numbered = tuple(f"x{index + 1}" for index in range(math.prod(shape))) if drawn else None
    frame = of_draws([as_frame(_guarded(each, numbered)) for each in results], drawn)
    if layout.header:  # Without one, a first row of whole numbers could be taken for it.
        frame = frame.apply(_whole_as_integers)
    is_blank = (frame.isna() | (frame == "")).sum(axis=1) >= frame.shape[1] - 1  # It would not be read back.
    delimiter = "\t" if suffix == ".tsv" else layout.delimiter
    if suffix == ".csv" and delimiter.isspace():
        delimiter = ","
    dialect = {"sep": delimiter, "decimal": "." if delimiter == "," else layout.decimal, "na_rep": ""}
    dialect |= {"na_rep": "NA"} if is_blank.any() or delimiter == " " or not layout.header else {}
    header = [*map(_as_text, frame.columns)] if layout.header or drawn else False
    text = frame.to_csv(header=header, index=False, lineterminator="\r\n", **dialect)
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # Excel needs a BOM to see UTF-8.


def _guarded(result: Table, numbered: tuple[str, ...] | None) -> Table:
    labels = {name: [_as_text(str(cell)) for cell in column] for name, column in result.layout.labels.items()}
    return replace(result, columns=result.columns or numbered, layout=replace(result.layout, labels=labels))


def _whole_as_integers(column: "Series") -> "Series":
    given = column.dropna()
    is_whole = column.dtype.kind == "f" and ((given % 1 == 0) & (given.abs() < 2**53)).all()
    return column.astype("Int64") if is_whole else column


def encode_frame(frame: "DataFrame", index_name: str) -> bytes:
    """Encode a frame of numbers as CSV, with its column names and its index."""
    names = [*map(str, frame.columns)]
    layout = Layout((index_name, *names), {index_name: [*map(str, frame.index)]})
    return encode_delimited(Path("frame.csv"), [Table("", frame.to_numpy(), (*names,), layout=layout)])


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running the cell as a formula. A cell that looks guarded is guarded again."""
    return f"'{cell}" if _FORMULA.match(cell) and not is_number(cell.lstrip("'")) else cell


def _unguarded(cell: str) -> str:
    """Undo `_as_text`."""
    return cell[1:] if cell.startswith("'") and _as_text(cell[1:]) == cell else cell
