"""Ways to carry a batch along a `Process` with a given number of network calls."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from ipmf.noise import Noise
from ipmf.samplers import native, sde
from ipmf.samplers.process import Process

Sampler = Callable[[Process, Tensor, int, Noise], Tensor]

SAMPLERS: dict[str, Sampler] = {
    "bridge": native.bridge,
    "splitting": native.splitting,
    "half-noise": native.half_noise,
    "euler": native.euler,
    **{f"torchsde:{method}": partial(sde.solve, method=method) for method in sde.METHODS},
}


def whole_steps(calls: int, sampler: str | None) -> int:
    """A default number of network calls, rounded up to whole steps of that sampler."""
    library, _, method = (sampler or "").partition(":")
    return calls + -calls % (sde.METHODS[method][1] if library == "torchsde" else 1)
