"""How rows become states: numbers are shifted and scaled, together or by column; one-hot columns follow.

A single scale changes only the unit of epsilon, never the problem.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from ipmf.data.annotations import annotation
from ipmf.data.arrays import ArraySpace, LatentSpace, align, check_finite, sampled, with_rows
from ipmf.data.layouts import as_table
from ipmf.data.ranges import rounded_outwards
from ipmf.data.samples import Samples, Schema, Table
from ipmf.data.space import Encoded, Postprocess, Space
from ipmf.data.sparse import SparseRows
from ipmf.errors import InputError
from ipmf.tables.categories import OneHotColumns, codes_of
from ipmf.tables.files.frames import with_labels
from ipmf.tables.files.text import (
    example_of,
    texts,
    with_cells,
    with_codes,
    with_columns,
    with_levels,
    with_numbers,
)
from ipmf.tables.marginals import MarginalMaps
from ipmf.tables.scales import ColumnScales
from ipmf.tables.summary import Bounds, ColumnSummary, column_moments, filled_in

OTHER_SCALE = 20
"""Samples are on another scale if their spread differs from the training data's by this factor."""
_FEWEST_COMPARED, _MOST_NAMED = 16, 6


@dataclass(frozen=True)
class VectorSpace(ArraySpace):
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
    choices: OneHotColumns = field(default_factory=OneHotColumns, repr=False)
    fills: tuple[Sequence[float], ...] = field(default=(), repr=False)
    """The mean of each side, which stands in for a missing number. Formats 1 and 2 have none."""
    dialect: tuple[str, ...] = ()
    """The delimiter and the decimal mark, if it was trained on delimited text."""
    kind: ClassVar[str] = "vectors"

    def __post_init__(self) -> None:
        stored: Sequence[Any] = self.bounds  # A model file stores them as dicts.
        object.__setattr__(self, "bounds", tuple(Bounds(**b) if isinstance(b, dict) else b for b in stored))
        if isinstance(self.scales, dict):
            object.__setattr__(self, "scales", ColumnScales(**self.scales))
        if isinstance(self.choices, dict):
            object.__setattr__(self, "choices", OneHotColumns(**self.choices))

    @property
    def number_shape(self) -> tuple[int, ...]:
        """The shape of a sample's numbers, without its one-hot columns."""
        return (len(self.offset),) if self.choices else self.shape

    @property
    def unit_shape(self) -> tuple[int, ...]:
        """The shape in which `offset` and `scales` apply to a sample."""
        return self.number_shape

    @property
    def names(self) -> list[str]:
        """The names of a state's columns, for messages."""
        numbers = [*map(repr, self.columns or ())] or [f"column {index}" for index in range(len(self.offset))]
        return numbers + self.choices.names(numbers)

    @property
    def allows_missing(self) -> bool:
        return bool(self.choices.gaps)

    @property
    def relaxed(self) -> Space:
        return LatentSpace(self.shape, self.scale) if self.choices else self

    @property
    def invertible(self) -> Space:
        has_levels = self.choices.categories and not self.from_noise
        return RawVectorSpace(**vars(self)) if has_levels else self

    @property
    def schema(self) -> Schema:
        return Schema(self.carried, self.columns or (), (*self.choices.categories,), self.dialect)

    @property
    def plot_limits(self) -> tuple[float, ...]:
        return self.range

    def accept(self, samples: Samples, side: int) -> Table:
        """Return `samples` as rows of the model's numbers, in its order, and then its categories' codes."""
        if samples.as_table and len(self.shape) > 1:
            samples = samples.as_table()
        if not isinstance(samples, Table):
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
        for name in self.choices.level_columns:  # Those of a raw result would now be out of date.
            if name in (samples.columns or ()) and name not in (self.columns or ()):
                samples = with_cells(samples, name, np.full(len(samples), np.nan)).without([name])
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

    def noise(self, count: int, seed: int, labels: Mapping[str, Any]) -> Table:
        values = np.random.default_rng(seed).standard_normal((count, *self.shape))
        table = Table("the noise", values, self.columns)
        if not self.columns:
            return table
        examples = {name: [example_of(levels)] * count for name, levels in self.choices.categories.items()}
        table = with_labels(table, examples)
        given = {name: annotation(table, values, "condition").tolist() for name, values in labels.items()}
        return with_labels(table, given) if given else table

    def with_column(self, samples: Samples, name: str, values: np.ndarray) -> Samples:
        return with_cells(cast(Table, samples), name, values if values.dtype.kind in "iuf" else texts(values))

    def tensor_shape(self, side: int) -> tuple[int, ...]:
        return (len(self.offset) + len(self.choices.categories),) if self._has_one_hot(side) else self.shape

    def _has_one_hot(self, t: float) -> bool:
        return bool(self.choices) and not (self.from_noise and t == 0)

    def to_units(self, states: Tensor, t: float = 1) -> Tensor:
        if not self.choices:
            return self._to_numbers(states, t)
        numbers, rest = states.tensor_split([len(self.offset)], 1)
        return self.choices.rows(self._to_numbers(numbers, t), rest)

    def keeping_gaps(self, y: Tensor, x: Tensor) -> Tensor:
        if self.on_grid or self.from_noise or not self.fills:
            return y
        unknown = torch.tensor(self.choices.never_missing(len(self.offset)), device=x.device)
        return y.masked_fill(x.isnan() & unknown.view(x.shape[1:]), torch.nan)

    def _to_numbers(self, states: Tensor, t: float) -> Tensor:
        offset, scale = self._units_at(t, states)
        values = states * scale + offset
        if not self.scales or (self.from_noise and t == 0):
            return values
        straight = self.scales.straightened(values)
        return values.lerp(straight, t) if self.from_noise and t < 1 else straight

    def from_units(self, values: Tensor, t: float = 1) -> Tensor:
        """Undo `to_units`. If the source is noise, this holds only at t = 0 and t = 1."""
        if self.from_noise and self.scales and not self.scales.is_linear and 0 < t < 1:
            raise InputError(
                "Between noise and a column with a heavy tail or tight clusters there are no units. Set "
                "standardise=False."
            )
        if not self.choices:
            return self._from_numbers(values, t)
        if not self._has_one_hot(t):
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
        scale = like.new_tensor(self.scales.spreads if self.scales else self.scale)
        scale = scale.view(self.unit_shape) if self.scales else scale
        return (t * offset, 1 - t + t * scale) if self.from_noise else (offset, scale)

    def slopes(self, values: Tensor) -> tuple[Tensor | float, Tensor | float]:
        return self.scales.slopes(values) if self.scales else (self.scale, 0.0)

    def decode_batch(
        self, states: Tensor, batch: Encoded, t: float | None = None, postprocess: Postprocess = None
    ) -> Iterator[Any]:
        if self.from_noise and self.choices and batch.side == 1:
            raise InputError("Noise has no categories or missing cells, so this model only generates.")
        return super().decode_batch(states, batch, t, postprocess)

    def migrated(self, sides: Sequence[Samples]) -> "VectorSpace":
        return self if self.fills or self.on_grid else self.refitted([*map(as_table, sides)])

    def refitted(self, tables: Sequence[Table]) -> "VectorSpace":
        """Keep this space's encoding, and refit its per-side statistics to these tables."""
        tables = [self.numbers_of(table) for table in tables]
        return self.with_sides(tables, [*map(ColumnSummary.of, tables)])

    def with_sides(self, tables: Sequence[Table], found: Sequence[ColumnSummary]) -> "VectorSpace":
        """Record each side's statistics: the range, spreads, bounds and fills."""
        rows = filled_in([each.rows for each in found])
        return replace(
            self,
            range=rounded_outwards(min(each.min() for each in rows), max(each.max() for each in rows)),
            spreads=tuple(map(typical_spread, rows)),
            bounds=tuple(
                Bounds.of(each, table.result_type) for each, table in zip(found, tables, strict=True)
            ),
            fills=tuple(column_moments(found)[0].tolist()),
        )

    # Postprocessing.

    def postprocessors(self, stored: Sequence[Mapping[str, Tensor]]) -> list[nn.Module]:
        found = [*map(MarginalMaps.restored, stored)]
        if not all(each.fits(len(self.offset), sum(self.choices.sizes)) for each in found):
            raise InputError("its correction does not fit its columns.")
        return [*found]

    def postprocesses(self, requested: bool | None, fitted: bool) -> bool:
        if requested and not self.bounds:
            raise InputError(
                "This model records no bounds: it is of format 1, or was trained elsewhere. Train it with "
                "ipmf.fit to keep them."
            )
        return fitted if requested is None else requested

    def postprocess(
        self, states: Tensor, side: int, postprocessor: nn.Module | None, labels: Tensor | None = None
    ) -> Tensor:
        """Map each column to its distribution at `side`, if the maps are fitted, and keep to its support."""
        count = len(self.offset)
        if isinstance(postprocessor, MarginalMaps) and self.choices:
            states = torch.cat([states[:, :count], states[:, count:] + postprocessor.biases.to(states)], 1)
        rows = self.to_units(states, side)
        numbers, codes = rows.flatten(1).tensor_split([count], 1)
        numbers = numbers if postprocessor is None else postprocessor(numbers)
        if isinstance(postprocessor, MarginalMaps) and postprocessor.support:
            numbers = postprocessor.support(numbers, self.choices.groups(codes, labels), self.bounds[side])
        else:
            numbers = self.bounds[side].kept(numbers)
        return torch.cat([numbers, codes], 1) if self.choices.categories else numbers.view_as(rows)

    def part_way(self, states: Tensor, y: Tensor, side: int, weight: float) -> Tensor:
        """Numbers keep to the bounds that both sides share. Categories and missing cells are those of `y`."""
        count, between = len(self.offset), super().part_way(states, y, side, weight)
        kept = Bounds.shared(*self.bounds).kept
        if self.on_grid:
            return kept(between.movedim(1, -1)).movedim(-1, 1)
        return torch.cat([kept(between.flatten(1)[:, :count]), y.flatten(1)[:, count:]], 1).view_as(y)

    # Messages.

    def describe(self, with_range: bool = True) -> str:
        count = len(self.choices.categories)
        values = ", values between {:g} and {:g}".format(*self.range) if self.range and with_range else ""
        values += f", and {count} {'category' if count == 1 else 'categories'}" if count else ""
        return f"{self._describe_shape()}{values}{', from noise' * self.from_noise}"

    def _describe_shape(self) -> str:
        return f"vectors of shape {self.number_shape}"

    def describe_noise(self, epsilon: float) -> str | None:
        if not self.scales:
            return None
        if self.scales.is_shared:
            return f"{epsilon:g} of the mean variance of the columns' logarithms"
        columns = zip(self.names[:_MOST_NAMED], self.scales.spreads, self.scales.knees, strict=False)
        shown = ", ".join(
            f"{spread * epsilon**0.5:.2g} for {'the logarithm of ' * bool(knee)}{name}"
            for name, spread, knee in columns
        )
        share = f"{epsilon:g} of each {'channel' if self.on_grid else 'column'}'s own variance"
        more = ", and so on" * (len(self.offset) > _MOST_NAMED)
        return f"{share if self.range else 'one for each column'}; as standard deviations, {shown}{more}"

    def notices(self, batch: Encoded) -> list[str]:
        """Check the whole table's scale with its first batch."""
        return [] if batch.indices[0] else self.scale_warnings(cast(Table, batch.samples), batch.side)

    def scale_warnings(self, table: Table, side: int) -> list[str]:
        """Warn of rows that are on another scale than the training rows of that side, or far outside them."""
        if not self.range or (self.from_noise and side == 0):
            return []
        (low, high), rows = self.range, sampled(table)[:, : len(self.offset)]
        least, most = 2 * low - high, 2 * high - low
        compared = self.spreads and len(rows) >= _FEWEST_COMPARED
        spreads = [self.spreads[side], typical_spread(*filled_in([rows]))] if compared else [0, 0]
        narrow, wide = sorted(spreads)
        if ((rows < least) | (rows > most)).any(1).mean() > 0.5 or 0 < OTHER_SCALE * narrow < wide:
            return [f"{table.name} may be on another scale than the model's {self.describe()}"]
        values = table.values
        values = values.matrix.data if isinstance(values, SparseRows) else values[:, : self.number_shape[0]]
        ends = (extreme.reduce(values, None) for extreme in (np.fmin, np.fmax) if values.size)
        far = [value for value in ends if value < least or value > most]
        return [
            f"{table.name} holds {value:.10g}, far outside the model's {self.describe()}" for value in far
        ]


class RawVectorSpace(VectorSpace):
    """Its rows end in their categories' one-hot columns. A level alone does not tell where it came from."""

    def accept(self, samples: Samples, side: int) -> Table:
        names, table = self.choices.level_columns, super().accept(samples, side)
        given = [np.nan if (column := samples.column(name)) is None else column for name in names]
        raw = np.column_stack([np.broadcast_to(np.asarray(each, float), len(table)) for each in given])
        return with_columns(table, names, raw)

    def to_units(self, states: Tensor, t: float = 1) -> Tensor:
        return torch.cat([super().to_units(states, t), states[:, self._levels]], 1)

    def from_units(self, values: Tensor, t: float = 1) -> Tensor:
        rows, raw = values.tensor_split([-len(self.choices.level_columns)], 1)
        states, sizes = super().from_units(rows, t), self.choices.sizes[:-1]
        for rounded, exact in zip(states[:, self._levels].split(sizes, 1), raw.split(sizes, 1), strict=True):
            agrees = exact.isfinite().all(1) & (exact.argmax(1) == rounded.argmax(1))  # Unless it was edited.
            rounded[agrees] = exact[agrees]
        return states

    def keeping_gaps(self, y: Tensor, x: Tensor) -> Tensor:
        count = len(self.choices.level_columns)
        return torch.cat([super().keeping_gaps(y[:, :-count], x[:, :-count]), y[:, -count:]], 1)

    @property
    def _levels(self) -> slice:
        return slice(len(self.offset), len(self.offset) + len(self.choices.level_columns))


def typical_spread(rows: np.ndarray) -> float:
    """The root mean square of the columns' interquartile ranges."""
    return float(np.sqrt(np.square(np.subtract(*np.quantile(rows, [0.75, 0.25], axis=0))).mean()))
