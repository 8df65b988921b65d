"""Rows for training, made ahead of the steps that use them, and the same in every run of a seed."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from ipmf.hardware import sent
from ipmf.noise import borrowed_generators, derive_seed, own_generator
from ipmf.training.runtime.seeding import reseed

Rows = Sequence[Tensor]
"""Tensors of one length, whose rows belong together."""


@dataclass
class Stream:
    """An endless sequence of rows, in chunks that are each seeded by their number.

    So a row depends neither on when it was made nor on how many are taken at a time, and a count of those
    taken is all that resuming needs.
    """

    name: str
    make: Callable[[int], Rows]
    size: int
    """The number of rows in a chunk."""
    seed: int
    taken: dict[str, int]
    """The number of rows taken from each stream of the run, by name."""
    device: torch.device
    worker: Executor | None
    """Prefetches chunks. If None, each is made on demand, with global generators seeded for user code."""
    coming: deque[Callable[[], Rows]] = field(default_factory=deque)
    """The chunks from the one in use onwards."""

    def expect(self, count: int) -> None:
        """Prefetch the next `count` rows."""
        taken = self.taken.setdefault(self.name, 0)
        for number in range(taken // self.size + len(self.coming), -(-(taken + count) // self.size)):
            seed = derive_seed(self.seed, self.name, number)
            self.coming.append(
                self.worker.submit(self._apart, seed).result if self.worker else partial(self._here, seed)
            )

    def take(self, count: int) -> Rows:
        """Take the next `count` rows, on the device."""
        self.expect(count)
        parts = []
        while count:
            chunk = [sent(each, self.device) for each in self.coming.popleft()()]
            first = self.taken[self.name] % self.size
            last = min(self.size, first + count)
            parts.append([each[first:last] for each in chunk])
            self.taken[self.name], count = self.taken[self.name] + last - first, count - (last - first)
            if last < self.size:
                self.coming.appendleft(chunk.copy)
        return parts[0] if len(parts) == 1 else [torch.cat(each) for each in zip(*parts, strict=True)]

    def _apart(self, seed: int) -> Rows:
        with own_generator(seed):
            return self.make(self.size)

    def _here(self, seed: int) -> Rows:
        with borrowed_generators():
            reseed(seed, "user")
            return self._apart(seed)
