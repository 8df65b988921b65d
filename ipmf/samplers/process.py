"""The SDE that a trained endpoint predictor defines."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ipmf import brownian
from ipmf.noise import Noise

Predictor = Callable[..., Tensor]
"""Maps `x_t` (n, ...) and `t` (n,) to the expected endpoint; or, given a latent too, to a draw of it."""

LAST_TIME = 0.998
"""The drift is a ratio 0 / 0 at t = 1, so networks are neither trained nor asked beyond this."""


@dataclass(frozen=True)
class Process:
    """dX = (predict(X, t) - X) / (1 - t) dt + sqrt(epsilon) dW, always from time 0 to time 1."""

    predict: Predictor
    epsilon: float
    bounded: bool = False
    """Whether the endpoint is known to lie in [-1, 1], as pixels do."""
    latents: Callable[[Tensor, Noise], tuple[Tensor, ...]] | None = None
    """Draws what `predict` takes after the state and the time."""

    def endpoint(self, x_t: Tensor, t: brownian.Time, noise: Noise = torch.zeros_like) -> Tensor:
        latent = self.latents(x_t, noise) if self.latents else ()
        x_1 = self.predict(x_t, x_t.new_ones(x_t.shape[0]) * _capped(t), *latent)
        return x_1.clamp(-1, 1) if self.bounded else x_1

    def drift(self, x_t: Tensor, t: brownian.Time) -> Tensor:
        return brownian.drift(x_t, self.endpoint(x_t, t), _capped(t))


def _capped(t: brownian.Time) -> brownian.Time:
    """A tensor stays one, or tracing would fix its value."""
    return t.clamp(max=LAST_TIME) if isinstance(t, Tensor) else min(t, LAST_TIME)
