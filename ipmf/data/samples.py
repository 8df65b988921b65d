"""The two forms that all input is read into, each remembering how to give results back in kind."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from ipmf.data.images.picture import Picture
from ipmf.data.tables.sparse import SparseRows, as_matrix, is_sparse, joined
from ipmf.errors import InputError

_ID_NAME = re.compile(r"(?i:|id|index|idx|name|label|barcode|unnamed: 0(\.\d+)*|.*[_ .-]id)|.*[a-z]I[dD]")
_MOST_CODES = 32


def names_an_id(column: str) -> bool:
    return _ID_NAME.fullmatch(column) is not None


@dataclass(frozen=True)
class Layout:
    """What a table file holds besides its numbers, so that results can be written the same way."""

    header: tuple[str, ...] = ()
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Id and text columns, by name."""
    delimiter: str = ","
    decimal: str = "."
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
        return [name for name in self.column_names if names_an_id(name) and name not in (self.columns or ())]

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

        return replace(
            self.reshaped(self.values[:, kept], undo), columns=tuple(self.columns[i] for i in kept)
        )


def whole_like(values: np.ndarray, like: np.dtype) -> np.ndarray:
    """If `like` is a type of integers or booleans, give `values` that type, or int64, where none changes."""
    for dtype in (like, np.dtype(np.int64)) if like.kind in "biu" else ():
        with np.errstate(invalid="ignore"):
            converted = values.astype(dtype)
        if (converted == values).all():
            return converted
    return values


@dataclass(frozen=True)
class ImageDataset:
    """Images that are decoded only when asked for."""

    name: str
    keys: Sequence[str | int]
    """Relative file names, or else indices. An image's noise is drawn from its key."""
    load: Callable[[int], Picture]
    restore: Callable[[list[Picture]], Any]
    from_array: bool = False
    notices: tuple[str, ...] = ()
    axes: str = "hwc"
    """The order of each image's axes, if the images came from an array."""
    to_files: bool = False
    """Whether results are written to files instead of being returned."""
    rows: Sequence[int] | None = None
    """The original indices of the images, if some have been left out."""
    runs_user_code: bool = False
    """Whether `load` runs user code, which may use the global generators and so stays in the main thread."""
    first: Table | None = None
    as_table: Callable[[], Table] | None = None
    """For a list of arrays, which a layout may show not to be images: its first item, and all of them."""

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def as_pil(self) -> bool:
        return not (self.from_array or self.to_files)

    def describe(self, index: int) -> str:
        key = self.keys[index]
        return f"{key} in {self.name}" if isinstance(key, str) else f"image {key} of {self.name}"

    def assemble(self, parts: list[Picture]) -> Any:
        return self.restore(list(parts))

    def select(self, indices: Sequence[int]) -> "ImageDataset":
        keys = [self.keys[index] for index in indices]
        rows = [self.rows[index] for index in indices] if self.rows else indices
        return replace(self, keys=keys, load=lambda index: self.load(indices[index]), rows=rows)

    def column(self, name: str) -> list[str] | None:
        """Return each file's subfolder, the only column that images have, or None for any other name."""
        if name not in self.column_names:
            return None
        for key in (key for key in self.keys if "/" not in str(key)):
            raise InputError(
                f"{key} in {self.name} lies in no subfolder, so it has no label. Move it into one."
            )
        return [str(key).partition("/")[0] for key in self.keys]

    @property
    def column_names(self) -> list[str]:
        return ["subfolder"] if any("/" in str(key) for key in self.keys) else []

    def without(self, names: Container[str]) -> "ImageDataset":
        return self


Samples = Table | ImageDataset


def holds_images(values: np.ndarray) -> bool:
    """Whether an array is a batch of images: four axes, or three with height and width of at least 8."""
    return values.ndim == 4 or (values.ndim == 3 and min(values.shape[1:]) >= 8)


def as_image_dataset(table: Table, channels: int | None = None) -> ImageDataset:
    """Interpret an array as images: (n, c, h, w), (n, h, w, c) or (n, h, w).

    Given the number of `channels` to expect, one image without the first axis is understood too.
    """
    values, shape = table.values, table.values.shape
    one = values.ndim == 2 or (values.ndim == 3 and (channels != 1 or shape[2] in (1, 3)))
    if channels and one:
        batch = table.reshaped(values[None], lambda result: result[0])
        return as_image_dataset(batch, channels if values.ndim == 3 else None)
    if values.ndim == 3:
        flat = table.reshaped(
            values[..., None], lambda result: result[..., 0] if result.shape[3] == 1 else result
        )
        return replace(stacked_pictures(flat), axes="hw")
    if values.ndim != 4:
        raise InputError(
            f"{table.name} has shape {shape}, but images are (n, c, h, w), (n, h, w, c) or (n, h, w)."
        )
    known = channels is not None and (shape[1] == channels) != (shape[3] == channels)
    if shape[1] == channels if known else shape[1] <= shape[3]:
        table = table.reshaped(np.moveaxis(values, 1, 3), lambda result: np.moveaxis(result, 3, 1))
        return replace(stacked_pictures(table), axes="chw")
    return stacked_pictures(table)


def stacked_pictures(table: Table) -> ImageDataset:
    """Read an array (n, h, w, c) as images."""

    def restore(pictures: list[Picture]) -> Any:
        if len({picture.pixels.shape for picture in pictures}) > 1:
            return [restore([picture])[0] for picture in pictures]
        return table.restore(np.stack([p.pixels for p in pictures]) if pictures else table.values.copy())

    return ImageDataset(
        table.name,
        range(len(table)),
        lambda index: Picture.of(table.values[index]),
        restore,
        True,
        table.notices,
    )


def listed(names: Iterable[object], most: int = 6) -> str:
    """Format `names` for a message: quote the first `most`, and count the rest."""
    shown = [*map(repr, names)]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
