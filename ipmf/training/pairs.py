"""Pairs a pool at a time, so that memory is bounded and none is seen more than `reuse` times."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ipmf.batch import Batch, Pool
from ipmf.couplings import Start
from ipmf.hardware import autocast, rows_per_call
from ipmf.model import Model
from ipmf.roles import Coupling
from ipmf.settings import Settings
from ipmf.spaces.marginal import Marginal

_POOL_BATCHES = 32
_SPARE = 4
_POOL_VALUES = 2**26  # In one end of a pool: 256 MiB.


@dataclass(frozen=True)
class PairSource:
    model: Model
    marginals: Sequence[Marginal]
    starts: Sequence[Start]
    """For each direction."""
    settings: Settings

    def draw(self, side: int, count: int) -> Tensor:
        return self.marginals[side].draw(count).to(self.model.device)

    @torch.no_grad()
    def simulate(self, x: Tensor, side: int) -> Tensor:
        model, settings = self.model, self.settings
        rows = max(settings.batch_size // settings.accumulate, rows_per_call(model.space.shape, model.device))
        steps, ends = settings.simulation_steps, []
        for part in x.split(rows):
            with autocast(model.device, settings.precision):
                ends.append(model.simulate(part, side, torch.randn_like, steps))
        return torch.cat(ends)

    def start(self, origin: int, count: int) -> Batch:
        # A small match has chance imbalances, which a network would learn. So match more, and keep some.
        match_size = self.settings.match_size
        drawn = max(count, min(match_size, _SPARE * count, self._room))
        parts = (self.draw(side, drawn).split(match_size) for side in (origin, 1 - origin))
        start, epsilon = self.starts[origin], self.model.state_epsilon
        return Batch.cat([Batch(*start(x_0, x_1, epsilon))[:count] for x_0, x_1 in zip(*parts, strict=True)])

    def batches(self, coupling: Coupling, origin: int, first_fit: bool, steps_left: int) -> Iterator[Batch]:
        """One pool's, for the direction that leaves from `origin`."""
        size, reuse = self.settings.batch_size, self.settings.reuse
        wanted = max(_POOL_BATCHES, self.settings.match_size // size)
        count = max(1, min(wanted, self._room // size, math.ceil(steps_left / reuse)))
        anchored = 0 if first_fit else min(size - 1, round(self.settings.anchor * size))
        anchors = self.start(origin, count * anchored) if anchored else None
        pool = Pool(partial(coupling, origin), size - anchored, anchors, count, reuse)
        batches = pool.stored() if first_fit else self.model.solver.batches(pool)
        del anchors, pool  # Or they would be held twice.
        yield from batches

    @property
    def _room(self) -> int:
        return _POOL_VALUES // math.prod(self.model.space.shape)
