"""The spaces of samples that are arrays of numbers, and the checks of such arrays."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from ipmf.data.layouts import as_table
from ipmf.data.samples import Samples, Table, listed
from ipmf.data.space import Encoded, Extent, Loader, OnFault, Postprocess, Space
from ipmf.data.sparse import SparseRows
from ipmf.errors import InputError

CHUNK = 2**20
"""The number of values read at a time, so that a memory-mapped file is never read whole."""
_MOST_HASHED_DENSE = 2**28
_SAMPLED_ROWS, _ROWS_PER_BATCH = 4096, 4096
ROWS_PER_KEY = 64  # A noise stream for every row would cost more than the network does.


def with_rows(table: Table) -> Table:
    """Treat a flat array as n samples of one number each."""
    return table.reshaped(table.values[:, None], np.ravel) if table.values.ndim == 1 else table


def align(table: Table, shape: tuple[int, ...], columns: tuple[str, ...] | None, other: str) -> Table:
    """Put `table` in the order of `columns`, and check its `shape`. `other` names their owner in messages."""
    fitting = [how for how, width in table.alternatives.items() if (width,) == shape]
    hint = f"Did you mean {' or '.join(fitting)}?" if fitting else None
    if hint and table.values.shape[1:] != shape:
        raise InputError(
            f"{table.name} has {table.values.shape[1]} columns, and {other} has {shape[0]}. {hint}"
        )
    if columns and table.columns and columns not in (table.columns, table.other_columns):
        order = _order(table, table.columns, columns, other, hint)
        table = table.reshaped(table.values[:, order], lambda result: result[:, np.argsort(order)])
        table = replace(table, columns=columns)
    if table.values.shape[1:] != shape:
        raise InputError(
            f"Samples of {table.name} have shape {table.values.shape[1:]}, but those of {other} have "
            f"shape {shape}. A bridge joins samples of one shape."
        )
    return table


def _order(
    table: Table, own: Sequence[str], wanted: Sequence[str], other: str, hint: str | None
) -> list[int]:
    """Find the index in `own` of each `wanted` column. Case matters only if it tells two columns apart."""
    folded = [[name.strip().casefold() for name in names] for names in (own, wanted)]
    are_distinct = all(len({*a}) == len({*b}) for a, b in zip(folded, (own, wanted), strict=True))
    own_keys, wanted_keys = folded if set(own) != set(wanted) and are_distinct else (list(own), list(wanted))
    if own_keys == wanted_keys:
        return list(range(len(own)))
    position, known = {key: index for index, key in enumerate(own_keys)}, set(wanted_keys)
    if position.keys() != known:
        lacks = [name for name, key in zip(wanted, wanted_keys, strict=True) if key not in position]
        adds = [name for name, key in zip(own, own_keys, strict=True) if key not in known]
        raise InputError(
            f"Against the columns of {other}, {table.name} lacks [{listed(lacks)}] and adds "
            f"[{listed(adds)}]. " + (hint or "Give both the same column names, in any order.")
        )
    if twice := [name for name, count in (Counter(own) | Counter(wanted)).items() if count > 1]:
        raise InputError(
            f"The columns of {table.name} and of {other} are in different orders, and {listed(twice)} names "
            "more than one. Make the names unique, as AnnData's var_names_make_unique does."
        )
    return [position[key] for key in wanted_keys]


def chunks(table: Table, every: int = 1) -> Iterator[tuple[int, np.ndarray]]:
    """Yield every `every`-th chunk of flattened rows, with the index of its first row."""
    size = math.prod(table.values.shape[1:])
    rows = max(1, CHUNK // size)
    for start in range(0, len(table), every * rows):
        yield start, table.values[start : start + rows].reshape(-1, size).astype(np.float64)


def sampled(table: Table) -> np.ndarray:
    """Sample flattened rows from all over the table, with a fixed seed."""
    count = min(len(table), _SAMPLED_ROWS, max(256, 4 * CHUNK // math.prod(table.values.shape[1:])))
    rows = np.sort(np.random.default_rng(0).choice(len(table), count, replace=False))
    return table.values[rows].reshape(count, -1).astype(np.float64)


def place(table: Table, row: int, column: int) -> str:
    return f"row {row}, column {repr(table.columns[column]) if table.columns else column} (counting from 0)"


def check_finite(table: Table, reason: str | None = None) -> None:
    """Refuse infinite values. Missing ones are refused too if a `reason` is given."""
    is_bad = (lambda values: ~np.isfinite(values)) if reason else np.isinf
    if isinstance(table.values, SparseRows) and not is_bad(table.values.matrix.data).any():
        return
    for start, chunk in chunks(table):
        for row, column in np.argwhere(is_bad(chunk))[:1]:
            is_nan = np.isnan(chunk[row, column])
            value, why = ("NaN", f", and {reason}") if is_nan else ("an infinite value", "")
            raise InputError(
                f"{table.name} holds {value} at {place(table, start + row, column)}{why}. "
                "Remove that row or fill it in."
            )


class ArraySpace(Space):
    """A space whose samples are the rows of a `Table`. A subclass defines `to_units` and `from_units`."""

    rows_per_key: ClassVar[int] = ROWS_PER_KEY

    def accept(self, samples: Samples, side: int) -> Table:
        table = as_table(samples)
        if table.values.shape == (shape := self.tensor_shape(side)):
            table = table.reshaped(table.values[None], lambda result: result[0])
        table = align(with_rows(table) if shape == (1,) else table, shape, self.columns, "the model")
        check_finite(table, "this model has no way to fill in missing cells")
        return table

    def tensor_shape(self, side: int) -> tuple[int, ...]:
        return self.shape

    def encode(self, rows: np.ndarray | Tensor, t: float = 1) -> Tensor:
        if isinstance(rows, Tensor):
            return self.from_units(rows, t).float()
        parts = np.split(rows, range(self._chunk, len(rows), self._chunk))
        return torch.cat([self.encode(torch.from_numpy(np.array(part, np.float64)), t) for part in parts])

    def decode(self, states: Tensor, t: float = 1) -> np.ndarray:
        states = states.cpu()
        rows = np.empty((len(states), *self.to_units(states[:1], t).shape[1:]))
        for first in range(0, len(rows), self._chunk):
            part = slice(first, first + self._chunk)
            rows[part] = self.to_units(states[part].double(), t).numpy()
        return rows

    @property
    def _chunk(self) -> int:
        """The rows that are converted at a time, since each step makes a copy in float64."""
        return max(1, CHUNK // math.prod(self.shape))

    def encode_tensor(self, x: Tensor, side: int) -> Tensor:
        if x.shape[1:] != (shape := self.tensor_shape(side)):
            raise InputError(f"x has shape {tuple(x.shape)}, but the model takes a batch of shape {shape}.")
        return self.from_units(x, side)

    def decode_tensor(self, states: Tensor, x: Tensor, origin: int) -> Tensor:
        return self.to_units(states, 1 - origin)

    def encode_batches(
        self,
        samples: Samples,
        side: int,
        batch_size: int | None,
        on_fault: OnFault = None,
        multiplier: int = 1,
    ) -> Iterator[Encoded]:
        assert isinstance(samples, Table)
        wanted = batch_size or multiplier * min(_ROWS_PER_BATCH, self._chunk)
        size = self.rows_per_key * max(1, wanted // self.rows_per_key)
        for first in range(0, len(samples), size):
            rows = samples.values[first : first + size]
            indices = range(first, first + len(rows))
            keys = indices[:: self.rows_per_key]
            yield Encoded(samples, side, indices, rows, self.encode(rows, side), keys, self.rows_per_key)

    def loader(self, samples: Samples, side: int, cached: bool = True) -> Loader:
        table = self.accept(samples, side)

        def load(indices: np.ndarray, extent: Extent = "crop") -> Tensor:
            if table.afresh and len(indices):
                return self.encode(self.accept(table.afresh(indices), side).values, side)
            return self.encode(table.values[indices], side)

        return load

    def decode_batch(
        self, states: Tensor, batch: Encoded, t: float | None = None, postprocess: Postprocess = None
    ) -> Iterator[Any]:
        table, side = cast(Table, batch.samples), 1 - batch.side
        if not states.isfinite().all():
            raise InputError(f"The results for {table.name} overflow. It is too far from the training data.")
        if postprocess and t in (None, side):
            rows = self.rows_with_gaps(postprocess(states.double(), side).numpy(), batch.originals)
            return iter([table.as_stored(rows) if t is None else table.in_result_type(rows)])
        is_input = t == batch.side and not (self.from_noise and self.relaxed is not self)
        rows = batch.originals if is_input else self.decode(states, side if t is None else t)
        return iter([table.in_result_type(self.rows_with_gaps(rows, batch.originals))])

    def rows_with_gaps(self, rows: np.ndarray, originals: np.ndarray) -> np.ndarray:
        """`keeping_gaps`, for arrays."""
        if rows is originals or not np.isnan(originals).any():
            return rows
        return self.keeping_gaps(torch.from_numpy(rows), torch.tensor(np.array(originals, float))).numpy()


@dataclass(frozen=True)
class LatentSpace(ArraySpace):
    """The space that a bridge moves in, where that is not the data's own. Its states are centred."""

    shape: tuple[int, ...]
    scale: float

    @property
    def on_grid(self) -> bool:
        return len(self.shape) > 1

    def accept(self, samples: Samples, side: int) -> Table:
        try:
            return super().accept(samples, side)
        except InputError as error:
            raise InputError(f"{error} Give this model's latents, such as `encode` returns.") from error

    def describe(self, with_range: bool = True) -> str:
        return f"latents of shape {self.shape}"

    def as_dict(self) -> dict[str, Any]:
        """Describe it as the file format does, which has no separate name for latents."""
        stored: dict[str, Any] = {"kind": "vectors", "shape": self.shape, "offset": [0.0] * self.shape[0]}
        stored |= {"scale": self.scale, "range": (-3 * self.scale, 3 * self.scale)}
        layout = " ".join(["n", "c", *"dhw"[4 - len(self.shape) :]])
        return stored | {"kind": "fields", "layout": layout} if self.on_grid else stored


def fingerprint(table: Table, more: Iterable[str] = ()) -> str:
    """Return a checksum of the table's numbers, and of any `more` text."""
    digest = hashlib.blake2b(digest_size=8)
    if isinstance(table.values, SparseRows) and table.values.size > _MOST_HASHED_DENSE:
        for part in (table.values.matrix.indptr, table.values.matrix.indices, table.values.matrix.data):
            digest.update(np.ascontiguousarray(part).data)
    else:
        for _, chunk in chunks(table):
            digest.update(chunk.tobytes())
    for text in more:
        digest.update(text.encode())
    return digest.hexdigest()
