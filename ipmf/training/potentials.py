"""Potentials as the networks' rivals: each serves its direction until the network's outputs are better.

A potential is exactly the bridge to the law that it produces, so its only error is in that marginal. A
network errs in its coupling too. So the potential wins a tie, and goes for good once it clearly loses.
"""

import math
import time
from collections.abc import Sequence

import torch
from torch import Tensor

from ipmf.evaluation.metrics import neighbour_mismatch
from ipmf.lightsb.fitting import fit_potential
from ipmf.lightsb.potential import Potential
from ipmf.model import DIRECTIONS, Model
from ipmf.settings import Settings
from ipmf.spaces.marginal import Marginal
from ipmf.training.display import Display
from ipmf.training.distributed import Distributed
from ipmf.training.seeding import reseed

_FITTED_ROWS, _JUDGED_ROWS = 65536, 4096
_TIME_SHARE = 0.12  # Of a timed run, for each potential.
_STANDARD_ERRORS = 3


def enter(
    model: Model,
    marginals: Sequence[Marginal],
    settings: Settings,
    distributed: Distributed,
    display: Display,
) -> None:
    """Give each direction a potential."""

    def fitted() -> list[Potential]:
        reseed(settings.seed, "potentials")
        ends = [marginal.draw_up_to(_FITTED_ROWS).flatten(1) for marginal in marginals]
        ends = [end[torch.randperm(len(end))] for end in ends]  # A callable may give its samples in order.
        seconds = 60 * _TIME_SHARE * (settings.minutes or math.inf)
        return [
            fit_potential(x, y, model.state_epsilon, time.monotonic() + seconds)
            for x, y in (ends, ends[::-1])
        ]

    model.potentials = {
        origin: each.to(model.device) for origin, each in enumerate(distributed.on_rank_zero(fitted))
    }
    display.say("Fitted mixture potentials of {} / {} components.".format(*model.components))


def is_due(iteration: int) -> bool:
    """Judging costs about as much as an iteration, so it grows rarer."""
    return iteration in (0, 2, 8, 32)


def judge(model: Model, marginals: Sequence[Marginal], distributed: Distributed, display: Display) -> None:
    """Drop each potential that its network has overtaken."""
    for origin in distributed.on_rank_zero(
        lambda: [each for each in model.potentials if _loses(model, each, marginals)]
    ):
        del model.potentials[origin]
        display.say(f"The {DIRECTIONS[origin]} network has overtaken its potential.")


def _loses(model: Model, origin: int, marginals: Sequence[Marginal]) -> bool:
    count = min(_JUDGED_ROWS, *(marginal.count or _JUDGED_ROWS for marginal in marginals))
    x, real = (marginals[side].draw(count) for side in (origin, 1 - origin))
    seed = int(torch.randint(2**62, ()))

    def mismatch(contender: Model) -> Tensor:
        return neighbour_mismatch(contender.carry(x, origin, seed).flatten(1), real.flatten(1))

    of_potential = mismatch(model)
    if of_potential.max() <= _STANDARD_ERRORS:
        return False
    lead = of_potential - mismatch(model.networks_only)
    return bool(lead.max() > _STANDARD_ERRORS and lead.sum() > 0)
