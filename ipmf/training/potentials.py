"""Gives a run's directions their potentials, each of which serves until its network is better."""

import math
import time
from collections.abc import Sequence

import torch

from ipmf.lightsb.fitting import fit_potential
from ipmf.lightsb.potential import Potential
from ipmf.lightsb.selection import network_wins
from ipmf.model import DIRECTIONS, Model
from ipmf.settings import Settings
from ipmf.spaces.marginal import Marginal
from ipmf.training.runtime.display import Display
from ipmf.training.runtime.distributed import Distributed
from ipmf.training.runtime.seeding import reseed

_FITTED_ROWS, _JUDGED_ROWS = 65536, 4096
_TIME_SHARE = 0.12  # Of a timed run, for each potential.


def fit(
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
    """Selecting costs about as much as an iteration, so it grows rarer."""
    return iteration in (0, 2, 8, 32)


def select(model: Model, marginals: Sequence[Marginal], distributed: Distributed, display: Display) -> None:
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
    of_potential = model.carry(x, origin, seed)
    return network_wins(of_potential, lambda: model.networks_only.carry(x, origin, seed), real)
