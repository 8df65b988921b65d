"""The SDE that a trained endpoint predictor defines."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ipmf import brownian
from ipmf.lightsb.potential import Potential
from ipmf.noise import Noise

Predictor = Callable[..., Tensor]
"""Maps `x_t` (n, ...) and `t` (n,) to the expected endpoint; or, given a latent too, to a draw of it."""

LAST_TIME = 0.998
"""The drift is a ratio 0 / 0 at t = 1, so networks are neither trained nor asked beyond this."""


@dataclass(frozen=True)
class Process:
    """dX = (endpoint(X, t) - X) / (1 - t) dt + sqrt(epsilon) dW, always from time 0 to time 1."""

    predict: Predictor
    epsilon: float
    bounded: bool = False
    """Whether the endpoint is known to lie in [-1, 1], as pixels do."""
    latents: Callable[[Tensor, Noise], tuple[Tensor, ...]] | None = None
    """Draws what `predict` takes after the state and the time."""
    potential: Potential | None = None
    """With one, `predict` gives only what is added to its endpoint."""

    def endpoint(self, x_t: Tensor, t: brownian.Time, noise: Noise = torch.zeros_like) -> Tensor:
        x_1 = self.predicted(x_t, t, noise)
        if self.potential:
            x_1 = x_1 + self.potential(x_t, x_t.new_ones(1) * _capped(t))
        return x_1.clamp(-1, 1) if self.bounded else x_1

    def predicted(self, x_t: Tensor, t: brownian.Time, noise: Noise = torch.zeros_like) -> Tensor:
        latent = self.latents(x_t, noise) if self.latents else ()
        return self.predict(x_t, x_t.new_ones(x_t.shape[0]) * _capped(t), *latent)

    def since(self, start: float) -> "Process":
        """What is left of it after that time, on a clock that runs from 0 to 1 again."""
        if not start:
            return self
        return Process(lambda x, t: self.endpoint(x, start + (1 - start) * t[0]), self.epsilon * (1 - start))

    def drift(self, x_t: Tensor, t: brownian.Time) -> Tensor:
        return brownian.drift(x_t, self.endpoint(x_t, t), _capped(t))


def _capped(t: brownian.Time) -> brownian.Time:
    """A tensor stays one, or tracing would fix its value."""
    return t.clamp(max=LAST_TIME) if isinstance(t, Tensor) else min(t, LAST_TIME)
