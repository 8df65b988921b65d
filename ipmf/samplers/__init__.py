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
    "half-noise": native.half_noise,
    "euler": native.euler,
    **{f"torchsde:{method}": partial(sde.solve, method=method) for method in sde.METHODS},
}
