"""Transports a batch along a process, with a sampler that is chosen by name."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from ipmf.core import samplers, sde
from ipmf.core.process import Network, Process
from ipmf.core.reference import Reference, check_reference
from ipmf.errors import check_choice, check_integer
from ipmf.noise import Noise

SAMPLERS: dict[str, Callable[[Process, Tensor, int, Noise], Tensor]] = {
    "bridge": samplers.bridge,
    "splitting": samplers.splitting,
    "half-noise": samplers.half_noise,
    "euler": samplers.euler,
    **{f"torchsde:{method}": partial(sde.solve, method=method) for method in sde.METHODS},
}


def simulate(
    network: Network | Process,
    x_0: Tensor,
    reference: Reference,
    steps: int = 16,
    *,
    sampler: str = "splitting",
    noise: Noise = torch.randn_like,
    differentiable: bool = False,
    path: bool = False,
) -> Tensor:
    """Transport `x_0` from time 0 to time 1.

    Args:
        network: `network(x_t, t)` predicts X_1. A `Process` adds clipping, latents or a potential.
        x_0: Samples of the side that the network leaves from, (n, ...).
        reference: The process that the network was trained with. Backward, that is `reference.reversed()`.
        steps: The number of network calls.
        sampler: "splitting", "bridge", "half-noise", "euler", or torchsde's, such as "torchsde:heun".
        noise: Draws standard normal noise like its argument.
        differentiable: Whether gradients flow through the simulation.
        path: Whether to return the states at `steps + 1` evenly spaced times. Given the two ends, those
            between are drawn exactly, whatever the sampler.

    Returns:
        The states at time 1, (n, ...); or with `path`, (steps + 1, n, ...), beginning with `x_0`.

    Example:
        >>> x_1 = simulate(network, x_0, BrownianBridge(0.5), steps=16)
    """
    check_choice("sampler", sampler, SAMPLERS)
    check_integer("steps", steps, 1)
    check_reference(reference)
    process = (
        replace(network, reference=reference) if isinstance(network, Process) else Process(network, reference)
    )
    with nullcontext() if differentiable else torch.no_grad():
        x_1 = SAMPLERS[sampler](process.as_brownian(), x_0, steps, noise)
        if not path:
            return x_1
        states = [x_0]
        for t, u in pairwise(samplers.uniform_grid(steps)[:-1]):
            states.append(reference.step(states[-1], x_1, t, u, noise(x_0)))
        return torch.stack([*states, x_1])


def whole_steps(calls: int, sampler: str | None) -> int:
    """Round a number of network calls up to whole steps of that sampler."""
    library, _, method = (sampler or "").partition(":")
    return calls + -calls % (sde.METHODS[method][1] if library == "torchsde" else 1)
