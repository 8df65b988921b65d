"""The interface to torchsde: an SDE object for users, and torchsde's solvers as samplers."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ipmf.core.process import Process
from ipmf.core.samplers import follow_bridges, uniform_grid
from ipmf.errors import InputError
from ipmf.noise import Noise

METHODS = {
    "euler": ("ito", 1),
    "milstein": ("ito", 1),
    "heun": ("stratonovich", 2),
    "midpoint": ("stratonovich", 2),
    "srk": ("ito", 2),
}
"""Each method's calculus, and its number of drift calls per step."""
Slopes = Callable[[Tensor, Tensor], list[Tensor]]


class SDE(nn.Module):
    """A process for `torchsde.sdeint`, on flat values (n, size). `sde_type` may be set to either calculus."""

    noise_type = "diagonal"

    def __init__(self, drift: Callable[[Tensor, Tensor], Tensor], epsilon: float, slopes: Slopes) -> None:
        """`drift` is in Stratonovich form. `slopes(y, t)` gives two derivatives of `y` by the noise."""
        super().__init__()
        self.drift, self.epsilon, self.slopes = drift, epsilon, slopes
        self.sde_type = "ito"

    def f(self, t: Tensor, y: Tensor) -> Tensor:
        ito_correction = self.epsilon * self.slopes(y, t)[1] / 2 if self.sde_type == "ito" else 0
        return self.drift(y, torch.as_tensor(t)) + ito_correction

    def g(self, t: Tensor, y: Tensor) -> Tensor:
        return self.epsilon**0.5 * self.slopes(y, t)[0]


def solve(process: Process, x: Tensor, steps: int, noise: Noise, *, method: str) -> Tensor:
    """Run one of torchsde's fixed-step solvers with exactly `steps` network calls."""
    import torchsde

    sde_type, calls = METHODS[method]
    if steps % calls:
        raise InputError(
            f"torchsde's {method} makes {calls} network calls a step, so steps must be a multiple "
            f"of {calls}, not {steps}."
        )
    count = steps // calls
    # An SDE solver leaves its last increment of noise in the result, which ruins a picture.
    # So for pictures, the last step's calls go to Brownian-bridge steps instead.
    solved = count - 1 if process.bounded else count
    if solved:
        sde = _Stepwise(process, x.shape, count, sde_type)
        flat, span = x.flatten(1), x.new_tensor([0, solved])
        path = torchsde.sdeint(sde, flat, span, bm=_Increments(flat, noise), method=method, dt=1)
        x = path[-1].view_as(x)
    if process.bounded:
        x = follow_bridges(process, x, uniform_grid(steps)[-calls - 1 :], noise)
    return x


class _Stepwise:
    """The process with time counted in whole steps, since rounding a fractional dt adds a tiny extra step."""

    noise_type = "additive"

    def __init__(self, process: Process, shape: torch.Size, count: int, sde_type: str) -> None:
        self.process, self.shape, self.count, self.sde_type = process, shape, count, sde_type
        self.last: tuple[float, Tensor, Tensor] | None = None

    def f(self, t: Tensor, y: Tensor) -> Tensor:
        # torchsde asks twice for the same drift: in its opening checks, and within each step of srk.
        if self.last is None or self.last[0] != float(t) or self.last[1] is not y:
            drift = self.process.drift(y.reshape(self.shape), float(t) / self.count)
            self.last = float(t), y, drift.flatten(1) / self.count
        return self.last[2]

    def g_prod(self, t: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self.process.reference.increment(1 / self.count, v.reshape(self.shape)).flatten(1)


class _Increments:
    """Brownian motion for a solver that asks for each unit interval once, fed by our keyed noise."""

    levy_area_approximation = "space-time"

    def __init__(self, like: Tensor, noise: Noise) -> None:
        self.like, self.noise, self.shape = like, noise, like.shape

    def __call__(self, t: Tensor, u: Tensor, return_U: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        increment = self.noise(self.like)
        if return_U:  # The integral of the motion over the interval, given its increment.
            return increment, increment / 2 + self.noise(self.like) / 12**0.5
        return increment
