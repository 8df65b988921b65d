"""Iterative Proportional Markovian Fitting (Kholkin et al. 2026): three projections, taken in turn.

A direction is named by its `origin`, the side that it leaves from: 0 is the source and 1 the target.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from ipmf import brownian
from ipmf.batch import Batch
from ipmf.roles import Learner, Trainer


def ipmf(trainer: Trainer) -> None:
    """Fit both directions to the starting coupling, and then each, over and over, to the other's pairs."""
    for iteration in trainer.iterations():
        coupling = trainer.start if iteration == 0 else partial(ipf_projection, trainer)
        for learner in trainer.turns():
            markovian_projection(learner, trainer.batches(coupling))


def ipf_projection(trainer: Trainer, origin: int, count: int) -> Batch:
    """Keep the opposite process's transitions, but start it from real samples. That mends a marginal.

    One-directional IMF has no such step: it only ever starts from the source.
    """
    side = 1 - origin if trainer.bidirectional else 0
    real, condition = trainer.draw(side, count)
    simulated = trainer.simulate(real, side, condition)
    return Batch(real, simulated, condition) if side == origin else Batch(simulated, real, condition)


def markovian_projection(learner: Learner, batches: Iterable[Sequence[Batch]]) -> None:
    """Fit the Markov process that is nearest to the pairs' reciprocal process. That improves the coupling.

    The solver's loss sees each pair through `reciprocal_projection`, and predicts its far end.
    """
    for batch_of_each_direction in batches:
        learner.step(batch_of_each_direction)


def reciprocal_projection(x_0: Tensor, x_1: Tensor, t: Tensor, epsilon: float) -> Tensor:
    """Keep each pair's ends, and put a Brownian bridge between them. Returns its state at `t`, (n,)."""
    return brownian.sample(x_0, x_1, brownian.per_sample(t, x_0), epsilon, torch.randn_like(x_0))
