"""The reference process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ipmf.errors import InputError, check_positive

Time = Tensor | float
"""One time for a whole batch, or a tensor (n,) with a time for each sample."""


class BrownianBridge:
    """The process dX = sqrt(epsilon) dW on [0, 1], pinned at both ends.

    Args:
        epsilon: The variance that the free process gains from time 0 to time 1. It is a number, or an array
            that broadcasts against one sample, with a variance for each coordinate.

    Example:
        >>> x_t = BrownianBridge(0.5).sample(x_0, x_1, t=torch.rand(len(x_0)))
    """

    def __init__(self, epsilon: float | Sequence[float] | Tensor) -> None:
        self.epsilon: float | Tensor
        if np.ndim(epsilon):
            self.epsilon = torch.as_tensor(epsilon, dtype=torch.float64).detach().cpu()
            if not ((self.epsilon > 0) & self.epsilon.isfinite()).all():
                raise InputError(f"Each epsilon must be a finite number above zero, unlike in {epsilon!r}.")
        else:
            value: Any = epsilon.item() if isinstance(epsilon, Tensor) else epsilon
            check_positive("epsilon", value)
            self.epsilon = float(value)

    def __repr__(self) -> str:
        return f"BrownianBridge({self.epsilon!r})"

    @property
    def mean_epsilon(self) -> float:
        """Epsilon, averaged over the coordinates."""
        return float(self.epsilon.mean()) if isinstance(self.epsilon, Tensor) else self.epsilon

    def epsilon_like(self, x: Tensor) -> float | Tensor:
        """Return epsilon: a float, or a tensor with the device and dtype of `x`."""
        return self.epsilon.to(x.dtype).to(x.device) if isinstance(self.epsilon, Tensor) else self.epsilon

    def variance(self, t: Tensor) -> Tensor:
        """Return the variance of X_t given both ends. `t` must broadcast against a batch, as (n, 1, ...)."""
        return self.epsilon_like(t) * t * (1 - t)

    def sample(self, x_0: Tensor, x_1: Tensor, t: Time, noise: Tensor | None = None) -> Tensor:
        """Draw X_t given X_0 and X_1. This is the reciprocal projection.

        Args:
            x_0: The states at time 0, (n, ...).
            x_1: The states at time 1, (n, ...).
            t: One time, or one for each sample, (n,).
            noise: Standard normal noise, (n, ...). By default torch's generator draws it.

        Returns:
            The states at time `t`, (n, ...).
        """
        return _pinned(x_0, x_1, per_sample(t, x_0), self.epsilon_like(x_0), noise)

    def step(self, x_t: Tensor, x_1: Tensor, t: Time, u: Time, noise: Tensor | None = None) -> Tensor:
        """Draw X_u given X_t and X_1.

        Args:
            x_t: The states at time `t`, (n, ...).
            x_1: The states at time 1, (n, ...).
            t: One time below 1, or one for each sample, (n,).
            u: The time to step to, from `t` to 1, in either form.
            noise: As in `sample`.

        Returns:
            The states at time `u`, (n, ...).
        """
        t, u = per_sample(t, x_t), per_sample(u, x_t)
        return _pinned(x_t, x_1, (u - t) / (1 - t), self.epsilon_like(x_t) * (1 - t), noise)

    def increment(self, duration: float, noise: Tensor) -> Tensor:
        """Scale standard normal `noise` (n, ...) to the free process's increment over `duration`."""
        return (self.epsilon_like(noise) * duration) ** 0.5 * noise

    def drift(self, x_t: Tensor, x_1: Tensor, t: Time) -> Tensor:
        """Return the drift from `x_t` towards `x_1`, all (n, ...). `t` is below 1: a number, or (n,)."""
        return (x_1 - x_t) / (1 - per_sample(t, x_t))


def per_sample(t: Time, like: Tensor) -> Time:
    """Reshape times (n,) so that they broadcast against the batch `like`."""
    return as_column(t, like) if isinstance(t, Tensor) else t


def as_column(t: Tensor, like: Tensor) -> Tensor:
    return t.reshape(-1, *[1] * (like.ndim - 1))


def _pinned(x_0: Tensor, x_1: Tensor, t: Time, epsilon: float | Tensor, noise: Tensor | None) -> Tensor:
    if isinstance(t, Tensor):
        t = t.to(x_0.dtype)
    if noise is None:
        noise = torch.randn_like(x_0)
    return x_0.lerp(x_1, t) + (epsilon * t * (1 - t)) ** 0.5 * noise
