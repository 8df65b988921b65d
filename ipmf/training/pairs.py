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
_BANDS = 16  # That a covariate with many values is cut into, for the start.
_POOL_VALUES = 2**26  # In one end of a pool: 256 MiB.


@dataclass(frozen=True)
class PairSource:
    model: Model
    marginals: Sequence[Marginal]
    starts: Sequence[Start]
    """For each direction."""
    settings: Settings

    def draw(self, side: int, count: int) -> tuple[Tensor, Tensor | None]:
        x, condition = self.marginals[side].draw_labelled(count)
        return x.to(self.model.device), None if condition is None else condition.to(self.model.device)

    @torch.no_grad()
    def simulate(self, x: Tensor, side: int, condition: Tensor | None) -> Tensor:
        model, settings = self.model, self.settings
        rows = max(settings.batch_size // settings.accumulate, rows_per_call(model.space.shape, model.device))
        steps, ends = settings.simulation_steps, []
        for index, part in enumerate(x.split(rows)):
            given = model.given(condition, slice(index * rows, (index + 1) * rows))
            with autocast(model.device, settings.precision):
                ends.append(given.simulate(part, side, torch.randn_like, steps))
        return torch.cat(ends)

    def start(self, origin: int, count: int) -> Batch:
        # A small match has chance imbalances, which a network would learn. So match more, and keep some.
        match_size = self.settings.match_size
        drawn = max(count, min(match_size * max(1, self.model.condition_size), _SPARE * count, self._room))
        start, epsilon = self.starts[origin], self.model.state_epsilon
        if self.model.conditions:
            x_1, condition = self.draw(1 - origin, drawn)
            assert condition is not None
            x_0 = self.marginals[origin].draw_given(condition).to(x_1.device)
            groups = _alike(condition, bool(self.model.conditions.labels), match_size)
            pairs = Batch.cat(
                [Batch(*start(x_0[rows], x_1[rows], epsilon), condition[rows]) for rows in groups]
            )
            return pairs[torch.randperm(drawn)[:count]]
        parts = (self.draw(side, drawn)[0].split(match_size) for side in (origin, 1 - origin))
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


def _alike(codes: Tensor, labelled: bool, most: int) -> list[Tensor]:
    """Groups of at most `most` rows, with one label or nearly one value."""
    order, counts = codes.argsort(stable=True), codes.unique(return_counts=True)[1].tolist()
    groups = order.split(counts) if labelled or len(counts) <= _BANDS else order.chunk(_BANDS)
    return [rows for group in groups for rows in group[torch.randperm(len(group))].split(most)]
