"""Batches of a coupling's pairs, and the replay buffer that supplies them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_GATHERED = 32  # Batches copied at once: each copy waits for cores that may be loading images.


@dataclass(frozen=True)
class Batch:
    """Row i of `x_0` is coupled with row i of `x_1`. The direction in training goes from `x_0` to `x_1`."""

    x_0: Tensor
    x_1: Tensor
    condition: Tensor | None = None
    """The label or covariate that each pair shares: a code, or features once a solver receives it."""

    def __len__(self) -> int:
        return len(self.x_0)

    def __getitem__(self, rows: Tensor | slice) -> "Batch":
        fields = (each for each in vars(self).values() if each is not None)
        # `index_select` copies whole rows, in half the time of indexing.
        return Batch(*(x[rows] if isinstance(rows, slice) else x.index_select(0, rows) for x in fields))

    @classmethod
    def cat(cls, batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        fields = zip(*(vars(batch).values() for batch in batches), strict=True)
        return cls(*(torch.cat(parts) for parts in fields if any(part is not None for part in parts)))

    def split(self, size: int) -> list["Batch"]:
        return [self[first : first + size] for first in range(0, len(self), size)]

    def chunk(self, parts: int) -> list["Batch"]:
        return self.split(math.ceil(len(self) / parts))

    def shuffled(self, parts: int, rounds: int) -> Iterator["Batch"]:
        """Yield every pair `rounds` times, shuffled into `parts` batches in each round."""
        size = math.ceil(len(self) / parts)
        for _ in range(rounds):
            for rows in torch.randperm(len(self), device=self.x_0.device).split(_GATHERED * size):
                yield from self[rows].split(size)


@dataclass(frozen=True)
class ReplayBuffer:
    """A source of `count * reuse` batches. A solver chooses whether their pairs are stored or streamed."""

    draw: Callable[[int], Batch]
    """Draws a given number of pairs of the current coupling."""
    fresh: int
    """The number of pairs from `draw` in each batch."""
    anchors: Batch | None
    """Pairs of the initial coupling, enough to fill the rest of `count` batches."""
    count: int
    reuse: int

    def stored(self) -> Iterator[Batch]:
        """Draw all pairs at once, and return batches that use each pair `reuse` times."""
        anchors = [self.anchors] if self.anchors else []
        return Batch.cat([*anchors, self.draw(self.count * self.fresh)]).shuffled(self.count, self.reuse)

    def streamed(self) -> Iterator[Batch]:
        """Draw each batch as it is needed."""
        anchors = self.anchors.shuffled(self.count, self.reuse) if self.anchors else None
        for _ in range(self.count * self.reuse):
            yield Batch.cat([self.draw(self.fresh), *([next(anchors)] if anchors else [])])
