"""The probability-flow ODE (Song et al. 2021), which has the bridge's marginals and no noise."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ipmf.samplers.process import Process

CALLS = 32
"""By default. A step makes one in each direction."""


def probability_flow(
    ahead: Process, back: Process, x: Tensor, calls: int, times: Sequence[float], since: float = 0.0
) -> list[Tensor]:
    """Where `x` goes from time `since`. Its velocity is half the difference of the two directions' drifts.

    That is taken in the middle of each step, where the last velocity leads, so the error is of second order.
    The grid crowds towards both ends alike, so the way back retraces the way there.
    """
    steps = calls // 2
    grid = [1 - (1 - since) * math.cos(math.pi / 2 * index / steps) ** 2 for index in range(1, steps + 1)]
    velocity, path = torch.zeros_like(x), {since: x}
    for t, u in pairwise([since, *grid]):
        middle, guess = (t + u) / 2, x + (u - t) / 2 * velocity
        velocity = (ahead.drift(guess, middle) - back.drift(guess, 1 - middle)) / 2
        path |= {time: x + (time - t) * velocity for time in times if t < time <= u}
        x = x + (u - t) * velocity
    return [path[time] for time in times]
