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
    """Transport `x` along the probability-flow ODE.

    The velocity is half the difference between the two drifts. It is evaluated in the middle of each step, so
    the error is of second order. The time grid is symmetric, so the opposite flow retraces the same path.

    Args:
        ahead: The direction to follow.
        back: The opposite direction, whose reference is the `reversed` one.
        x: The states at time `since`, (n, ...).
        calls: The number of network calls. Each step makes two.
        times: The times to return, from `since` to 1.
        since: The time to begin at.

    Returns:
        The states (n, ...) at each of `times`.
    """
    check_integer("calls", calls, 2)
    if not all(since <= time <= 1 for time in times):
        raise InputError(f"times must lie from {since:g} to 1, unlike {times!r}.")
    if not ahead.reference.is_brownian and (change := ahead.reference.time_change):
        begin, clock = change.brownian_time(since), [*map(change.brownian_time, times)]
        found = probability_flow(
            ahead.as_brownian(), back.as_brownian(), x / change.scale(since), calls, clock, begin
        )
        return [change.scale(time) * each for time, each in zip(times, found, strict=True)]
    steps = calls // 2
    grid = [1 - (1 - since) * math.cos(math.pi / 2 * index / steps) ** 2 for index in range(1, steps + 1)]
    velocity, path = torch.zeros_like(x), {since: x}
    for t, u in pairwise([since, *grid]):
        middle, guess = (t + u) / 2, x + (u - t) / 2 * velocity
        velocity = (ahead.drift(guess, middle) - back.drift(guess, 1 - middle)) / 2
        path |= {time: x + (time - t) * velocity for time in times if t < time <= u}
        x = x + (u - t) * velocity
    return [path[time] for time in times]
