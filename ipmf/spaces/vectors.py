"""How rows become states: a shift, and one scale for all columns or a scale for each; then their `Choices`.

A single scale changes only the unit of epsilon, never the problem.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ipmf.data.samples import ImageDataset, Samples, Table
from ipmf.data.tables.frames import with_labels
from ipmf.data.tables.words import example_of, with_codes, with_levels, with_numbers
from ipmf.errors import InputError
from ipmf.spaces.base import Encoded, Extent, Loader, OnFault
from ipmf.spaces.bounds import Bounds
from ipmf.spaces.choices import Choices
from ipmf.spaces.column_scales import ColumnScales
from ipmf.spaces.columns import CHUNK, align, check_finite, with_rows
from ipmf.spaces.roles import codes_of

_ROWS_PER_BATCH = 4096
ROWS_PER_KEY = 64  # A noise stream for every row would cost more than the network does.


@dataclass(frozen=True)
class VectorSpace:
    shape: tuple[int, ...]
    offset: Sequence[float] = field(repr=False)
    scale: float
    """The length, in the user's units, of one unit of state; or 1, with `scales`."""
    range: tuple[float, ...]
    """Round numbers that enclose the training values. Empty if the networks were trained elsewhere."""
    columns: tuple[str, ...] | None = None
    """The names of the columns of numbers."""
    spreads: tuple[float, ...] = ()
    """The `typical_spread` of each side. Format 1 has none."""
    from_noise: bool = False
    scales: ColumnScales | None = field(default=None, repr=False)
    """Per-column scales. If set, `offset` applies after bending, and epsilon is in each column's variance."""
    bounds: tuple[Bounds, ...] = field(default=(), repr=False)
    """The bounds of each side. Format 1 has none."""
    aside: tuple[str, ...] = ()
    """Columns that are copied, and not modelled: a row's label, weight or time, and those in `carried`."""
    carried: tuple[str, ...] = ()
    """Columns that are read as text: those that hold some, and those that the user asked to have copied."""
    choices: Choices = field(default_factory=Choices, repr=False)
    fills: tuple[Sequence[float], ...] = field(default=(), repr=False)
    """The mean of each side, which stands in for a missing number. Formats 1 and 2 have none."""
    any_size: ClassVar[bool] = False
    kind: ClassVar[str] = "vectors"
    tile: ClassVar[None] = None
    pixels: ClassVar[bool] = False
    on_grid: ClassVar[bool] = False
    rows_per_key: ClassVar[int] = ROWS_PER_KEY

    def __post_init__(self) -> None:
        stored: Sequence[Any] = self.bounds  # A model file stores them as dicts.
        object.__setattr__(self, "bounds", tuple(Bounds(**b) if isinstance(b, dict) else b for b in stored))
        if isinstance(self.scales, dict):
            object.__setattr__(self, "scales", ColumnScales(**self.scales))
        if isinstance(self.choices, dict):
            object.__setattr__(self, "choices", Choices(**self.choices))

    @property
    def number_shape(self) -> tuple[int, ...]:
        """The shape of a sample's numbers, without its choices."""
        return (len(self.offset),) if self.choices else self.shape

    @property
    def unit_shape(self) -> tuple[int, ...]:
        """The shape in which `offset` and `scales` apply to a sample."""
        return self.number_shape

    @property
    def names(self) -> list[str]:
        """The names of a state's coordinates, for messages."""
        numbers = [*map(repr, self.columns or ())] or [f"column {index}" for index in range(len(self.offset))]
        return numbers + self.choices.names(numbers)

    def accept(self, samples: Samples, side: int) -> Table:
        """Return `samples` as rows of the model's numbers, in its order, and then its categories' codes."""
        if isinstance(samples, ImageDataset) and samples.as_table and len(self.shape) > 1:
            samples = samples.as_table()
        if isinstance(samples, ImageDataset):
            raise InputError(
                f"{samples.name} holds images, but the model is for vectors of shape {self.shape}."
            )
        categories = self.choices.categories
        if self.from_noise and self.choices and side == 0:
            check_finite(noise := align(samples, self.shape, None, "the model's noise"), "noise has none")
            return with_levels(noise, [*categories], [*categories.values()]) if categories else noise
        if not categories:
            return self.numbers_of(samples)
        if samples.values.ndim == 1:
            samples = self.numbers_of(samples)
        codes, notices = codes_of(samples, categories)
        table = with_codes(self.numbers_of(samples.without(codes)), codes, [*categories.values()])
        return replace(table, notices=(*table.notices, *notices))

    def numbers_of(self, samples: Table) -> Table:
        """Return the table's columns of numbers, in the model's shape and order."""
        samples = with_numbers(samples.without([*self.aside, *self.choices.categories]), self.columns or ())
        table = with_rows(samples) if self.number_shape == (1,) else samples
        if table.as_row and table.values.ndim == 1 and self.columns:
            row = table.as_row()
            numbered = all(name.isdecimal() for name in row.columns or ()) and not self.columns[0].isdecimal()
            table = table if numbered else row.without(self.aside)
        if table.values.shape == self.number_shape:
            table = table.reshaped(table.values[None], lambda result: result[0])
        table = align(table, self.number_shape, self.columns, "the model")
        check_finite(table, None if self.fills else "this model has no way to fill in missing cells")
        return table

    def with_noise_source(self, target: Samples) -> "VectorSpace":
        return replace(self, from_noise=True)

    def noise(self, count: int, seed: int) -> Table:
        values = np.random.default_rng(seed).standard_normal((count, *self.shape))
        table = Table("the noise", values, self.columns)
        labels = {name: [example_of(levels)] * count for name, levels in self.choices.categories.items()}
        return with_labels(table, labels) if self.columns else table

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

    def tensor_shape(self, side: int) -> tuple[int, ...]:
        return (len(self.offset) + len(self.choices.categories),) if self._has_choices(side) else self.shape

    def _has_choices(self, t: float) -> bool:
        return bool(self.choices) and not (self.from_noise and t == 0)

    def to_units(self, states: Tensor, t: float = 1) -> Tensor:
        if not self.choices:
            return self._to_numbers(states, t)
        numbers, rest = states.tensor_split([len(self.offset)], 1)
        return self.choices.rows(self._to_numbers(numbers, t), rest)

    def _to_numbers(self, states: Tensor, t: float) -> Tensor:
        offset, scale = self._units_at(t, states)
        values = states * scale + offset
        if not self.scales or (self.from_noise and t == 0):
            return values
        straight = self.scales.straightened(values)
        return values.lerp(straight, t) if self.from_noise and t < 1 else straight

    def from_units(self, values: Tensor, t: float = 1) -> Tensor:
        """Undo `to_units`. If the source is noise, this holds only at t = 0 and t = 1."""
        if not self.choices:
            return self._from_numbers(values, t)
        if not self._has_choices(t):
            return values
        numbers, codes = values.tensor_split([len(self.offset)], 1)
        return torch.cat([self._from_numbers(numbers, t), self.choices.coordinates(numbers, codes)], 1)

    def _from_numbers(self, values: Tensor, t: float) -> Tensor:
        if self.fills:
            fill = values.new_tensor(self.fills[round(t)]).view(self.number_shape)
            values = torch.where(values.isnan(), 0 * fill if self.from_noise and t == 0 else fill, values)
        offset, scale = self._units_at(t, values)
        if self.scales and not (self.from_noise and t == 0):
            values, scale = self.scales.bent(values), scale.where(scale > 0, math.inf)
        return (values - offset) / scale

    def _units_at(self, t: float, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return the offset and scale at time `t`. Only a noise source's vary, blending into the target's."""
        offset = like.new_tensor(self.offset).view(self.unit_shape)
        scale = (
            like.new_tensor(self.scales.spreads).view(self.unit_shape)
            if self.scales
            else like.new_tensor(self.scale)
        )
        return (t * offset, 1 - t + t * scale) if self.from_noise else (offset, scale)

    def slopes(self, values: Tensor) -> tuple[Tensor | float, Tensor | float]:
        return self.scales.slopes(values) if self.scales else (self.scale, 0.0)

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

    def decode_batch(self, states: Tensor, batch: Encoded, t: float | None = None) -> Iterator[np.ndarray]:
        assert isinstance(batch.samples, Table)
        if self.from_noise and self.choices and batch.side == 1:
            raise InputError("Noise has no categories or missing cells, so this model only generates.")
        is_input = t == batch.side and not (self.from_noise and self.choices)
        rows = batch.originals if is_input else self.decode(states, 1 - batch.side if t is None else t)
        yield batch.samples.in_result_type(rows)

    def loader(self, samples: Samples, side: int, cached: bool = True) -> Loader:
        table = self.accept(samples, side)

        def load(indices: np.ndarray, extent: Extent = "crop") -> Tensor:
            if table.afresh and len(indices):
                return self.encode(self.accept(table.afresh(indices), side).values, side)
            return self.encode(table.values[indices], side)

        return load


def typical_spread(rows: np.ndarray) -> float:
    """The root mean square of the columns' interquartile ranges."""
    return float(np.sqrt(np.square(np.subtract(*np.quantile(rows, [0.75, 0.25], axis=0))).mean()))
