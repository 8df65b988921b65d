"""The pairs that a direction learns from: the start's, or simulated ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ipmf.couplings import Start
from ipmf.couplings.starts import Pairs
from ipmf.hardware import autocast, rows_per_call
from ipmf.model import Model
from ipmf.settings import Settings
from ipmf.spaces.marginal import Marginal

_POOL_BATCHES = 32
_SPARE = 4
_POOL_VALUES = 2**26  # In one end of a pool: 256 MiB.


@dataclass(frozen=True)
class PairSource:
    """Makes pairs a pool at a time, so memory is bounded and no pair is seen more than `reuse` times."""

    model: Model
    marginals: Sequence[Marginal]
    starts: Sequence[Start]
    """For each direction."""
    settings: Settings

    def batches(self, origin: int, simulated: bool, steps_left: int) -> Iterator[Pairs]:
        """One pool's batches of (x_0, x_1), for the direction that leaves from `origin`."""
        size, reuse = self.settings.batch_size, self.settings.reuse
        room = _POOL_VALUES // (size * math.prod(self.model.space.shape))
        wanted = max(_POOL_BATCHES, self.settings.match_size // size)
        count = max(1, min(wanted, room, math.ceil(steps_left / reuse)))
        fresh = max(1, size - round(self.settings.anchor * size)) if simulated else 0  # Of each batch.
        pieces = [*self._started(origin, count * (size - fresh))]
        if simulated and self.model.solver.online:
            kept = _shuffled(pieces, count, reuse) if pieces else None
            for _ in range(count * reuse):
                yield _joined([*self._simulated(origin, fresh), *([next(kept)] if kept else [])])
        else:
            pieces += self._simulated(origin, count * fresh)
            yield from _shuffled(pieces, count, reuse)

    def _started(self, origin: int, count: int) -> Iterator[Pairs]:
        # A small match has chance imbalances, which a network would learn. So match more, and keep some.
        match_size = self.settings.match_size
        drawn = max(count, min(match_size, _SPARE * count, _POOL_VALUES // math.prod(self.model.space.shape)))
        ends = [self._draw(side, drawn).split(match_size) for side in (origin, 1 - origin)] if count else []
        for x_0, x_1 in zip(*ends, strict=True):
            x_0, x_1 = self.starts[origin](x_0, x_1, self.model.state_epsilon)
            yield x_0[:count], x_1[:count]

    def _simulated(self, origin: int, count: int) -> Iterator[Pairs]:
        """IPMF's IPF projection runs real samples of the destination back. IMF only ever runs forward."""
        model, settings = self.model, self.settings
        side = 0 if settings.schedule == "imf" else 1 - origin
        rows = max(settings.batch_size // settings.accumulate, rows_per_call(model.space.shape, model.device))
        for real in self._draw(side, count).split(rows) if count else ():
            with autocast(model.device, settings.dtype):
                made = model.simulate(real, side, torch.randn_like, settings.simulation_steps)
            yield (real, made) if side == origin else (made, real)

    def _draw(self, side: int, count: int) -> Tensor:
        return self.marginals[side].draw(count).to(self.model.device)


def _joined(pieces: Sequence[Pairs]) -> Pairs:
    x_0, x_1 = (torch.cat(end) for end in zip(*pieces, strict=True))
    return x_0, x_1


def _shuffled(pieces: list[Pairs], batches: int, rounds: int) -> Iterator[Pairs]:
    x_0, x_1 = _joined(pieces)
    pieces.clear()  # Or the pool would be held twice.
    for _ in range(rounds):
        for rows in torch.randperm(len(x_0), device=x_0.device).chunk(batches):
            yield x_0[rows], x_1[rows]
