"""The pairs that a direction learns from: the start's, or the opposite network's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ipmf.couplings import Start
from ipmf.couplings.starts import Pairs
from ipmf.data.marginal import Marginal
from ipmf.model import Model
from ipmf.training.learner import autocast
from ipmf.training.settings import Settings

_POOL_BATCHES = 32
_SPARE = 4
_POOL_VALUES = 2**26  # In one end of a pool: 256 MiB.
_CALL_VALUES, _CALL_ROWS = 2**19, 2048  # In one network call on a CPU, to stay within its cache.


@dataclass(frozen=True)
class PairSource:
    """Makes pairs a pool at a time, so memory is bounded and no pair is seen more than `reuse` times."""

    model: Model
    marginals: Sequence[Marginal]
    starts: Sequence[Start]
    """For each direction."""
    settings: Settings

    def batches(self, origin: int, simulated: bool, steps_left: int) -> Iterator[Pairs]:
        """One pool's batches of (x_0, x_1), where x_1 is real data from the direction's destination."""
        size, reuse = self.settings.batch_size, self.settings.reuse
        room = _POOL_VALUES // (size * math.prod(self.model.space.shape))
        wanted = max(_POOL_BATCHES, self.settings.match_size // size)
        count = size * max(1, min(wanted, room, math.ceil(steps_left / reuse)))
        from_start = min(count - 1, round(self.settings.anchor * count)) if simulated else count
        pieces = [*self._started(origin, from_start), *self._simulated(origin, count - from_start)]
        x_0, x_1 = (torch.cat(end) for end in zip(*pieces, strict=True))
        for _ in range(reuse):
            for rows in torch.randperm(count, device=x_0.device).split(size):
                yield x_0[rows], x_1[rows]

    def _started(self, origin: int, count: int) -> Iterator[Pairs]:
        # A small match has chance imbalances, which a network would learn. So match more, and keep some.
        match_size = self.settings.match_size
        drawn = max(count, min(match_size, _SPARE * count, _POOL_VALUES // math.prod(self.model.space.shape)))
        ends = [self._draw(side, drawn).split(match_size) for side in (origin, 1 - origin)] if count else []
        for x_0, x_1 in zip(*ends, strict=True):
            x_0, x_1 = self.starts[origin](x_0, x_1, self.model.state_epsilon)
            yield x_0[:count], x_1[:count]

    def _simulated(self, origin: int, count: int) -> Iterator[Pairs]:
        """The IPF projection: real samples of the destination, run back by the opposite network."""
        if count:
            device, rows = (
                self.model.device,
                min(_CALL_ROWS, _CALL_VALUES // math.prod(self.model.space.shape)),
            )
            rows = max(self.settings.batch_size, rows if device.type == "cpu" else 8 * rows)
            for x_1 in self._draw(1 - origin, count).split(rows):
                with autocast(device, getattr(torch, self.settings.precision)):
                    x_0 = self.model.simulate(
                        x_1, 1 - origin, torch.randn_like, self.settings.simulation_steps
                    )
                yield x_0, x_1

    def _draw(self, side: int, count: int) -> Tensor:
        return self.marginals[side].draw(count).to(self.model.device)
