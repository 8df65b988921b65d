"""Transports a batch along a process, with a sampler that is chosen by name."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from ipmf.core import samplers, sde
from ipmf.core.process import Network, Process
from ipmf.core.reference import BrownianBridge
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
    reference: BrownianBridge,
    steps: int = 16,
    *,
    sampler: str = "splitting",
    noise: Noise = torch.randn_like,
    differentiable: bool = False,
) -> Tensor:
    """Transport `x_0` from time 0 to time 1.

    Args:
        network: `network(x_t, t)` predicts X_1. A `Process` adds clipping, latents or a potential.
        x_0: Samples of the side that the network leaves from, (n, ...).
        reference: The process that the network was trained with.
        steps: The number of network calls.
        sampler: "splitting", "bridge", "half-noise", "euler", or torchsde's, such as "torchsde:heun".
        noise: Draws standard normal noise like its argument.
        differentiable: Whether gradients flow through the simulation.

    Returns:
        The states at time 1, (n, ...).

    Example:
        >>> x_1 = simulate(network, x_0, BrownianBridge(0.5), steps=16)
    """
    check_choice("sampler", sampler, SAMPLERS)
    check_integer("steps", steps, 1)
    process = network if isinstance(network, Process) else Process(network, reference)
    with nullcontext() if differentiable else torch.no_grad():
        return SAMPLERS[sampler](process, x_0, steps, noise)


def whole_steps(calls: int, sampler: str | None) -> int:
    """Round a number of network calls up to whole steps of that sampler."""
    library, _, method = (sampler or "").partition(":")
    return calls + -calls % (sde.METHODS[method][1] if library == "torchsde" else 1)
