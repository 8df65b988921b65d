"""The probability-flow ODE (Song et al. 2021), which has the bridge's marginals and no noise."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ipmf.core.process import Process
from ipmf.errors import InputError, check_integer

CALLS = 32
"""The default number of network calls. A step makes one in each direction."""


def probability_flow(
    ahead: Process,
    back: Process,
    x: Tensor,
    calls: int = CALLS,
    times: Sequence[float] = (1.0,),
    since: float = 0.0,
) -> list[Tensor]:
    """Carry `x` from time `since` along the ODE, and return its states at `times`.

    The velocity is half the difference between the drifts of `ahead` and of the opposite direction, `back`.
    It is taken in the middle of each step, so the error is of second order. The grid crowds towards both ends
    alike, so the way back retraces the way there.
    """
    check_integer("calls", calls, 2)
    if not all(since <= time <= 1 for time in times):
        raise InputError(f"times must lie from {since:g} to 1, unlike {times!r}.")
    steps = calls // 2
    grid = [1 - (1 - since) * math.cos(math.pi / 2 * index / steps) ** 2 for index in range(1, steps + 1)]
    velocity, path = torch.zeros_like(x), {since: x}
    for t, u in pairwise([since, *grid]):
        middle, guess = (t + u) / 2, x + (u - t) / 2 * velocity
        velocity = (ahead.drift(guess, middle) - back.drift(guess, 1 - middle)) / 2
        path |= {time: x + (time - t) * velocity for time in times if t < time <= u}
        x = x + (u - t) * velocity
    return [path[time] for time in times]
