"""The SDE that a trained network defines."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from ipmf.core.reference import BrownianBridge, Reference, Time
from ipmf.errors import InputError
from ipmf.noise import Noise

Network = Callable[..., Tensor]
"""Maps `x_t` (n, ...) and `t` (n,) to the mean of X_1, or with a latent to a draw of X_1."""

LAST_TIME = 0.998
"""The drift is a ratio 0 / 0 at t = 1, so networks are neither trained nor called beyond this."""


class ClosedForm(Protocol):
    """A bridge that is known exactly, such as a potential of `ipmf.nn`."""

    def __call__(self, x_t: Tensor, t: Tensor) -> Tensor:
        """The mean of X_1."""

    def sample(self, x_t: Tensor, noise: Noise, t: float = 0.0) -> Tensor:
        """A draw of X_1."""


@dataclass(frozen=True)
class Process:
    """The reference's bridge towards the predicted end, from time 0 to time 1.

    For Brownian motion, that is dX = (endpoint(X, t) - X) / (1 - t) dt + sqrt(epsilon) dW.
    """

    network: Network
    """`network(x_t, t)` predicts X_1."""
    reference: Reference
    """The process that the network was trained with."""
    bounded: bool = False
    """Whether X_1 is known to lie in [-1, 1], as pixels do."""
    latents: Callable[[Tensor, Noise], tuple[Tensor, ...]] | None = None
    """Draws the arguments that `network` takes after the state and the time."""
    potential: ClosedForm | None = None
    """A closed-form bridge. If it is given, `network` predicts only a correction to its mean."""

    def as_brownian(self) -> "Process":
        """Return the process with the same ends whose reference is Brownian motion."""
        if self.reference.is_brownian or not (change := self.reference.time_change):
            return self
        network = self.network if is_closed_form(self.network) else change.on_brownian(self.network)
        return replace(self, network=network, reference=self.reference.brownian)

    def endpoint(self, x_t: Tensor, t: Time, noise: Noise = torch.zeros_like) -> Tensor:
        """Predict X_1 (n, ...) from `x_t` (n, ...) at one time `t`. `noise` draws any latent."""
        x_1 = self.predicted(x_t, t, noise)
        if self.potential:
            x_1 = x_1 + self.potential(x_t, x_t.new_ones(1) * _capped(t))
        return x_1.clamp(-1, 1) if self.bounded else x_1

    def predicted(self, x_t: Tensor, t: Time, noise: Noise = torch.zeros_like) -> Tensor:
        """Return the network's output, without the potential or clipping. Arguments are as in `endpoint`."""
        latent = self.latents(x_t, noise) if self.latents else ()
        return self.network(x_t, x_t.new_ones(x_t.shape[0]) * _capped(t), *latent)

    def drift(self, x_t: Tensor, t: Time) -> Tensor:
        """Return the drift (n, ...) at the states `x_t` (n, ...) and one time `t`."""
        if not self.reference.is_brownian and (change := self.reference.time_change):
            return change.drift(x_t, t, self.as_brownian().drift)  # type: ignore[type-var]
        return self.reference.drift(x_t, self.endpoint(x_t, t), _capped(t))

    def since(self, start: float) -> "Process":
        """Return the process after time `start`, on a clock that runs from 0 to 1 again."""
        if not start:
            return self
        if not self.reference.is_brownian:
            raise InputError("Only a Brownian process can begin part of the way.")
        reference = BrownianBridge(self.reference.epsilon * (1 - start))
        return Process(lambda x, t: self.endpoint(x, start + (1 - start) * t[0]), reference)


def is_closed_form(network: Network) -> bool:
    """A potential is fitted to the coupling alone, and so is on the Brownian clock whatever the reference."""
    return getattr(network, "closed_form", False) is True


def _capped(t: Time) -> Time:
    """Cap `t` at LAST_TIME. A tensor stays a tensor, or tracing would fix its value."""
    return t.clamp(max=LAST_TIME) if isinstance(t, Tensor) else min(t, LAST_TIME)
