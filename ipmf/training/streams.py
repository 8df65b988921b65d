"""Seeded streams of samples, which threads prepare while the network trains."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from ipmf import background
from ipmf.hardware import core_count, to_device
from ipmf.noise import borrowed_generators, derive_seed, own_generator, reseed

_MOST_LOADERS = 8

Rows = Sequence[Tensor]
"""Tensors of one length, whose rows belong together."""


def loaders(device: torch.device) -> AbstractContextManager[Executor]:
    """Open the threads for one stream. Beside an accelerator, most of the cores are free for them."""
    return background.workers(1 if device.type == "cpu" else max(1, min(_MOST_LOADERS, core_count() // 2)))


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
    pending: deque[Callable[[], Rows]] = field(default_factory=deque)
    """The chunks from the one in use onwards."""

    def expect(self, count: int) -> None:
        """Prefetch the next `count` rows."""
        taken = self.taken.setdefault(self.name, 0)
        for number in range(taken // self.size + len(self.pending), -(-(taken + count) // self.size)):
            seed = derive_seed(self.seed, self.name, number)
            if self.worker:
                self.pending.append(self.worker.submit(self._make, seed).result)
            else:
                self.pending.append(partial(self._make_on_demand, seed))

    def take(self, count: int) -> Rows:
        """Take the next `count` rows, on the device."""
        self.expect(count)
        parts = []
        while count:
            chunk = [to_device(each, self.device) for each in self.pending.popleft()()]
            first = self.taken[self.name] % self.size
            last = min(self.size, first + count)
            parts.append([each[first:last] for each in chunk])
            self.taken[self.name], count = self.taken[self.name] + last - first, count - (last - first)
            if last < self.size:
                self.pending.appendleft(chunk.copy)
        return parts[0] if len(parts) == 1 else [torch.cat(each) for each in zip(*parts, strict=True)]

    def _make(self, seed: int) -> Rows:
        with own_generator(seed):
            return self.make(self.size)

    def _make_on_demand(self, seed: int) -> Rows:
        with borrowed_generators():
            reseed(seed, "user")
            return self._make(seed)
