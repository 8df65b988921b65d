"""How signals, volumes and latents become states: channels first, with a shift and a scale for each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from ipmf.data import layouts
from ipmf.data.arrays import align, check_finite, chunks
from ipmf.data.ranges import rounded_outwards
from ipmf.data.samples import Samples, Table
from ipmf.data.space import Encoded
from ipmf.errors import InputError
from ipmf.fields.support import Constants
from ipmf.tables.scales import ColumnScales, are_unlike
from ipmf.tables.space import OTHER_SCALE, VectorSpace
from ipmf.tables.summary import Bounds, ColumnSummary


@dataclass(frozen=True)
class FieldSpace(VectorSpace):
    """States are (channels, *grid). Its `offset`, `scales` and `bounds` have an entry for each channel.

    Its `spreads` are the root mean square of each side's states.
    """

    layout: str = field(kw_only=True)
    kind: ClassVar[str] = "fields"
    on_grid = True
    rows_per_key: ClassVar[int] = 1

    @property
    def names(self) -> list[str]:
        return [f"channel {index}" for index in range(self.shape[0])]

    @property
    def unit_shape(self) -> tuple[int, ...]:
        return self.shape[0], *[1] * (len(self.shape) - 1)

    def accept(self, samples: Samples, side: int) -> Table:
        table = layouts.channels_first(layouts.as_table(samples).without(self.aside), self.layout)
        table = align(table, self.shape, None, "the model, with channels first,")
        check_finite(table, "only a table of rows may have missing cells")
        return table

    def noise(self, count: int, seed: int, labels: Mapping[str, Any]) -> Table:
        noise = super().noise(count, seed, labels)
        return replace(noise, values=layouts.in_layout(noise.values, self.layout))

    def postprocessors(self, stored: Sequence[Mapping[str, Tensor]]) -> list[nn.Module]:
        found = [Constants(**each) for each in stored]
        if any({each.is_constant.shape, each.values.shape} != {self.shape} for each in found):
            raise InputError("its constant places do not fit its grid.")
        return [*found]

    def postprocesses(self, requested: bool | None, fitted: bool) -> bool:
        return requested is not False

    def postprocess(
        self, states: Tensor, side: int, postprocessor: nn.Module | None, labels: Tensor | None = None
    ) -> Tensor:
        """Keep each channel within the bounds of `side`, and any places that are constant there."""
        y = self.bounds[side].kept(self.to_units(states, side).movedim(1, -1)).movedim(-1, 1)
        return y if postprocessor is None else postprocessor(y)

    def _describe_shape(self) -> str:
        name = ("signals", "fields", "volumes")[len(self.shape) - 2]
        return f"{name} of {' x '.join(map(str, self.shape[1:]))}, {self.shape[0]} channel(s)"

    def notices(self, batch: Encoded) -> list[str]:
        if batch.indices[0] or (self.from_noise and batch.side == 0):
            return []
        narrow, wide = sorted([self.spreads[batch.side], float(batch.states.square().mean().sqrt())])
        notice = f"{batch.samples.name} may be on another scale than the model's {self.describe()}"
        return [notice] if 0 < OTHER_SCALE * narrow < wide else []

    def to_images(self, states: Tensor) -> Tensor:
        return super().to_images(states) / max([1, *self.spreads])

    def slopes(self, values: Tensor) -> tuple[Tensor | float, Tensor | float]:
        slope = values.new_tensor(self.scales.spreads).view(self.unit_shape) if self.scales else self.scale
        return slope, 0.0


def fit_field_space(
    given: Sequence[Table], layout: str, standardise: bool | None, imposed: FieldSpace | None
) -> FieldSpace:
    """Return the space that centres each channel. An `imposed` one keeps its encoding, and gets new bounds.

    If `standardise` is None, channels get their own scales only when a single scale would not suit them all.
    """
    source, target = tables = [layouts.channels_first(table, layout) for table in given]
    shape = source.values.shape[1:]
    align(target, shape, None, f"{source.name}, with channels first,")
    found, between = zip(*map(_summary, tables), strict=True)
    means, variances = (np.array([getattr(each, name) for each in found]) for name in ("mean", "variance"))
    # A pattern that all samples share sets no scale, unless there is nothing else.
    spreads, whole = np.sqrt(np.mean(between, 0)), np.sqrt(variances.mean(0))
    spreads = np.where(spreads > 0, spreads, np.where(whole > 0, whole, np.ptp(means, axis=0)))
    scale = math.sqrt(np.mean(spreads**2)) or 1.0
    space = imposed or FieldSpace(shape, means.mean(0).tolist(), scale, (), layout=layout)
    if not imposed and (are_unlike(spreads) if standardise is None else standardise):
        space = replace(space, scale=1.0, scales=ColumnScales(spreads.tolist(), [0.0] * shape[0]))
    align(source, space.shape, None, "the init model, with channels first,")
    units = np.array(space.scales.spreads if space.scales else space.scale)
    squares = (variances + (means - space.offset) ** 2) / np.where(units > 0, units, math.inf) ** 2
    least, most = min(each.least.min() for each in found), max(each.most.max() for each in found)
    return replace(
        space,
        layout=layout,
        range=rounded_outwards(least, most),
        spreads=tuple(np.sqrt(squares.mean(1)).tolist()),
        bounds=tuple(_bounds(each, table.values.dtype) for each, table in zip(found, tables, strict=True)),
    )


def _summary(table: Table) -> tuple[ColumnSummary, np.ndarray]:
    """Summarise each channel as a column, over all places. Also return its variance between samples."""
    check_finite(table, "only a table of rows may have missing cells")
    channels, parts = table.values.shape[1], []
    first = table.values[0].astype(float).ravel()
    sums = np.zeros((2, len(first)))
    for _, chunk in chunks(table):
        sums += [(chunk - first).sum(0), np.square(chunk - first).sum(0)]
        x = chunk.reshape(len(chunk), channels, -1).swapaxes(0, 1).reshape(channels, -1)
        is_whole = (x == x.round()).all(1)
        parts.append([x.min(1), x.max(1), x.mean(1), x.var(1), is_whole, [x.shape[1]] * channels])
    lows, highs, means, variances, whole, counts = np.array(parts).swapaxes(0, 1)
    least, most, mean = lows.min(0), highs.max(0), np.average(means, 0, counts)
    variance = np.average(variances + (means - mean) ** 2, 0, counts) * (least < most)
    missing, rows = np.zeros(channels, bool), np.array([least, most])
    found = ColumnSummary(least, most, mean, variance, whole.all(0), missing, counts.sum(0), rows)
    shift, square = sums / len(table)
    return found, (square - shift**2).clip(0).reshape(channels, -1).mean(1)


def _bounds(found: ColumnSummary, dtype: np.dtype) -> Bounds:
    """Find each channel's natural bounds. Integers also stay within their type."""
    bounds = replace(Bounds.of(found, np.dtype(float)), decimals=())
    if dtype.kind not in "iu" or dtype.itemsize > 4:
        return bounds
    limits = np.iinfo(dtype)
    return replace(
        bounds,
        least=[limits.min if each is None else each for each in bounds.least],
        most=[limits.max if each is None else each for each in bounds.most],
    )
