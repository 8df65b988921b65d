"""How signals, volumes and latents become states: channels first, with a shift and a scale for each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from torch import Tensor

from ipmf.data import layouts
from ipmf.data.samples import Samples, Table
from ipmf.spaces.columns import align, check_finite
from ipmf.spaces.vectors import VectorSpace

_LONGEST_DRAWN = 256


@dataclass(frozen=True)
class FieldSpace(VectorSpace):
    """States are (channels, *grid). Its `offset`, `scales` and `bounds` have an entry for each channel.

    Its `spreads` are the root mean square of each side's states.
    """

    layout: str = field(kw_only=True)
    kind: ClassVar[str] = "fields"
    on_grid: ClassVar[bool] = True
    rows_per_key: ClassVar[int] = 1

    @classmethod
    def of_latents(cls, shape: Sequence[int], scale: float) -> "FieldSpace":
        layout = " ".join(["n", "c", *"dhw"[4 - len(shape) :]])
        return cls(tuple(shape), [0.0] * shape[0], scale, (-3 * scale, 3 * scale), layout=layout)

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

    def noise(self, count: int, seed: int) -> Table:
        noise = super().noise(count, seed)
        return replace(noise, values=layouts.in_layout(noise.values, self.layout))

    def kept(self, values: Tensor, side: int) -> Tensor:
        """Keep each channel within the bounds of `side`."""
        return self.bounds[side].kept(values.movedim(1, -1)).movedim(-1, 1)

    def slopes(self, values: Tensor) -> tuple[Tensor | float, Tensor | float]:
        return values.new_tensor(self.scales.spreads).view(
            self.unit_shape
        ) if self.scales else self.scale, 0.0

    def pictured(self, states: Tensor) -> Tensor:
        """Draw states as grey pictures: a signal's beginning, a row for each channel, or else one slice."""
        if len(self.shape) == 2:
            drawn = states[:, None, :_LONGEST_DRAWN, :_LONGEST_DRAWN]
            drawn = drawn.repeat_interleave(math.ceil(drawn.shape[3] / 2 / drawn.shape[2]), 2)
        else:
            drawn = states[:, :1] if len(self.shape) == 3 else states[:, :1, self.shape[1] // 2]
        return drawn / (3 * max(1, *self.spreads))
