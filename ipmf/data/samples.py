"""The containers that input is read into. Each remembers how to give results back in the input's form."""

import re
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from ipmf.data.sparse import SparseRows, as_matrix, is_sparse, joined
from ipmf.errors import InputError

_ID_NAME = re.compile(r"(?i:|id|index|idx|name|label|barcode|unnamed: 0(\.\d+)*|.*[_ .-]id)|.*[a-z]I[dD]")
_FEWEST_IDS, _LONG_ID = 32, 100_000
_MOST_CODES = 32


def names_an_id(column: str) -> bool:
    return _ID_NAME.fullmatch(column) is not None


@dataclass(frozen=True)
class Schema:
    """What is known of a table before it is read, from the user or from a model's training."""

    carried: Collection[str] = ()
    """Columns to keep as they are, whatever they hold."""
    numbers: Collection[str] = ()
    categories: Collection[str] = ()
    dialect: Sequence[str] = ()
    """The delimiter and the decimal mark of the training files."""

    @property
    def texts(self) -> set[str]:
        return {*self.carried, *self.categories}

    def is_id(self, name: str, numbers: Callable[[], np.ndarray]) -> bool:
        """Whether a column is an id. A name such as PERSONID or lipid leaves that to its `numbers`."""
        if name in self.numbers or name in self.categories:
            return False
        if names_an_id(name) or not name.lower().endswith("id"):
            return names_an_id(name)
        if self.numbers:  # Training did not model it.
            return True
        values = (found := numbers())[~np.isnan(found)]
        if (count := len(np.unique(values))) < 3 or (values % 1).any():
            return False
        return bool(
            count == len(values) >= _FEWEST_IDS or (np.diff(values) >= 0).all() or values.min() >= _LONG_ID
        )


UNKNOWN = Schema()


@dataclass(frozen=True)
class Layout:
    """What a table file holds besides its numbers, so that results can be written the same way."""

    header: tuple[str, ...] = ()
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Id and text columns, by name."""
    delimiter: str = ","
    decimal: str = "."
    dialect: tuple[str, ...] = ()
    """Of delimited text: its delimiter, and then its decimal mark if any number has shown that."""
    original: Any = None
    """Anything else that a reader keeps for the writer of the same format."""
    extras: tuple[str, ...] = ()
    """The names of the parts that only the original format can hold."""
    left: tuple[str, ...] = ()
    """The names of the parts of the file that were not read."""
    changed: Mapping[str, np.ndarray] = field(default_factory=dict)
    """In a result, the cells that take the place of those in `original`, by column."""


@dataclass(frozen=True)
class Table:
    """An array of numbers whose first axis counts samples."""

    name: str
    values: np.ndarray
    """Or `SparseRows` in its place. NaN is a missing cell."""
    columns: tuple[str, ...] | None = None
    restore: Callable[[np.ndarray], Any] = np.asarray
    layout: Layout = field(default_factory=Layout)
    notices: tuple[str, ...] = ()
    as_row: Callable[[], "Table"] | None = None
    """Reads flat, named values as a single sample, with the names as its columns."""
    other_columns: tuple[str, ...] | None = None
    """Alternative names that a model may know the columns by, in the same order."""
    alternatives: Mapping[str, int] = field(default_factory=dict)
    """The number of columns of each other matrix in the container, keyed by the text that selects it."""
    annotations: Any = field(default_factory=dict)
    """Named columns that may annotate the rows, such as a frame or an AnnData's obs."""
    words: tuple[str, ...] = ()
    """The names of the columns of text or of booleans, other than ids."""
    convert: Callable[[Any], Any] = lambda result: result
    """Turns a restored frame into the user's own kind of container."""
    afresh: Callable[[np.ndarray], "Table"] | None = None
    """For a Dataset with random transforms, reads the samples at some indices again."""
    rows: ClassVar[None] = None
    as_table: ClassVar[None] = None

    def __post_init__(self) -> None:
        if self.values.dtype.kind not in "biuf":
            raise InputError(f"{self.name} holds {self.values.dtype} values. It must hold real numbers.")
        if self.values.ndim == 0 or 0 in self.values.shape[1:]:
            raise InputError(f"{self.name} has shape {self.values.shape}. It must be (samples, ...).")

    def __len__(self) -> int:
        return len(self.values)

    @property
    def runs_user_code(self) -> bool:
        return self.afresh is not None

    @property
    def keys(self) -> Sequence[int]:
        return range(len(self))

    @property
    def result_type(self) -> np.dtype:
        """The dtype of results: that of the values if they are floats, and otherwise float64."""
        return self.values.dtype.newbyteorder("=") if self.values.dtype.kind == "f" else np.dtype(np.float64)

    def in_result_type(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            converted = rows.astype(self.result_type, copy=False)
        if np.isinf(converted).any():
            far = np.isinf(rows).any()
            cure = "Its values are too far from the training data's." if far else "Pass it as float64."
            raise InputError(f"The results for {self.name} overflow {self.result_type}. {cure}")
        return converted

    def as_stored(self, rows: np.ndarray) -> Any:
        """Make a part for `assemble` that is sparse if the table is."""
        from scipy.sparse import csr_matrix

        rows = self.in_result_type(rows)
        return csr_matrix(rows) if isinstance(self.values, SparseRows) else rows

    def assemble(self, parts: list[Any]) -> Any:
        """Join blocks of rows into one result, of the same kind as the input. This empties `parts`."""
        if parts and is_sparse(parts[0]):
            values = joined(parts)
            values.data = whole_like(values.data, self.values.dtype)
            return self.convert(self.restore(values))
        shape = (parts[0] if parts else self.values).shape[1:]
        values, last = np.empty((len(self), *shape), self.result_type), len(self)
        while parts:
            part = parts.pop()
            values[last - len(part) : last] = self.in_result_type(part)
            last -= len(part)
        return self.convert(self.restore(whole_like(values, self.values.dtype)))

    def reshaped(self, values: np.ndarray, undo: Callable[[np.ndarray], np.ndarray]) -> "Table":
        """Return this table with rearranged `values`. Its results pass through `undo` before `restore`."""
        return replace(self, values=values, restore=lambda result: self.restore(undo(result)))

    def column(self, name: str) -> Any:
        """Find the column `name` among the annotations, the text or the numbers. Return None if absent."""
        for columns in (self.annotations, self.layout.labels):
            for key in (key for key in columns if str(key) == name):
                return columns[key]
        if not self.columns or name not in self.columns:
            return None
        values = np.asarray(self.values[:, [self.columns.index(name)]])[:, 0]
        few = len(np.unique(values)) <= _MOST_CODES  # A file does not say which numbers are integers.
        return values.astype(np.int64) if few and (values % 1 == 0).all() else values

    @property
    def column_names(self) -> list[str]:
        return [*dict.fromkeys([*map(str, self.annotations), *self.layout.labels, *(self.columns or ())])]

    @property
    def ids(self) -> list[str]:
        others = (name for name in self.column_names if name not in (*(self.columns or ()), *self.words))
        return [name for name in others if names_an_id(name) or name.lower().endswith("id")]

    def part(self, chosen: np.ndarray, name: str) -> "Table":
        """Return a table of only the `chosen` rows, to train on."""
        named = [*dict.fromkeys([*map(str, self.annotations), *self.layout.labels])]
        columns = {key: self.column(key) for key in named}
        annotations = {key: (np.array(v) if isinstance(v, list) else v)[chosen] for key, v in columns.items()}
        return Table(
            name,
            self.values[chosen],
            self.columns,
            notices=self.notices,
            other_columns=self.other_columns,
            annotations=annotations,
        )

    def without(self, names: Container[str]) -> "Table":
        """Leave the columns in `names` out of the modelled values. They pass to results unchanged."""
        kept = [index for index, name in enumerate(self.columns or ()) if name not in names]
        if not self.columns or len(kept) == len(self.columns):
            return self

        def undo(result: Any) -> Any:
            if is_sparse(result):
                from scipy.sparse import hstack

                left = sorted({*range(self.values.shape[1])} - {*kept})
                return hstack([result, as_matrix(self.values[:, left])], "csr")[:, np.argsort(kept + left)]
            whole = np.array(self.values, result.dtype)
            whole[:, kept] = result
            return whole

        columns = tuple(self.columns[index] for index in kept)
        return replace(self.reshaped(self.values[:, kept], undo), columns=columns)


def whole_like(values: np.ndarray, like: np.dtype) -> np.ndarray:
    """If `like` is an integer or boolean type, cast `values` to it or to int64, unless that is lossy."""
    for dtype in (like, np.dtype(np.int64)) if like.kind in "biu" else ():
        with np.errstate(invalid="ignore"):
            converted = values.astype(dtype)
        if (converted == values).all():
            return converted
    return values


class Samples(Protocol):
    """Some of the user's samples, as they were read."""

    @property
    def name(self) -> str:
        """What messages call them."""

    @property
    def keys(self) -> Sequence[str | int]:
        """Each sample's file name or position, which seeds its noise."""

    @property
    def rows(self) -> Sequence[int] | None:
        """The samples' original positions, if some have been left out."""

    @property
    def notices(self) -> tuple[str, ...]:
        """What the user should know about how they were read."""

    @property
    def runs_user_code(self) -> bool:
        """Whether loading a sample runs user code, which must stay in the main thread."""

    @property
    def as_table(self) -> Callable[[], Table] | None:
        """Reads the same samples as a plain array, if they were given as one and read as something else."""

    @property
    def column_names(self) -> list[str]:
        """The names that `column` knows."""

    def __len__(self) -> int: ...

    def column(self, name: str) -> Any:
        """Return one value for each sample, or None if there is no such column."""

    def without(self, names: Container[str]) -> "Samples":
        """Leave these columns out of what is modelled."""

    def assemble(self, parts: list[Any]) -> Any:
        """Join the parts that a space has decoded into one result, in the form of the input."""


def listed(names: Iterable[object], most: int = 6) -> str:
    """Format `names` for a message: quote the first `most`, and count the rest."""
    shown = [*map(repr, names)]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
