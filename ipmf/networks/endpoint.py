"""Preconditioning: lets a network work at unit scale whatever the data, the time and epsilon."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ipmf import brownian


@dataclass(frozen=True)
class Moments:
    """One marginal's mean (*shape) and its variance, averaged over coordinates (a scalar)."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, samples: Tensor) -> "Moments":
        # The floor keeps a marginal that is a single point from dividing by zero.
        return cls(samples.mean(0), samples.var(0, correction=0).mean().clamp_min(1e-6))

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> "Moments":
        """Stands in until saved weights are loaded."""
        return cls(torch.zeros(shape), torch.ones(()))


class Endpoint(nn.Module):
    """Predicts X_1 from X_t: the best guess for independent Gaussian ends, corrected by `network`."""

    mean_0: Tensor
    mean_1: Tensor
    variance_0: Tensor
    variance_1: Tensor

    def __init__(self, network: nn.Module, origin: Moments, destination: Moments, epsilon: float) -> None:
        super().__init__()
        self.network = network
        self.epsilon = epsilon
        for end, moments in enumerate((origin, destination)):
            self.register_buffer(f"mean_{end}", moments.mean.clone())
            self.register_buffer(f"variance_{end}", moments.variance.clone())

    def forward(self, x_t: Tensor, t: Tensor) -> Tensor:
        time = brownian.per_sample(t, x_t)
        total = self._unexplained(time) + time**2 * self.variance_1
        centred = x_t - self.mean_0.lerp(self.mean_1, time)
        guess = self.mean_1.addcmul(time * self.variance_1 / total, centred)
        return guess.addcmul(self.spread(time), self.network(centred * total.rsqrt(), t).to(x_t.dtype))

    def spread(self, t: Tensor) -> Tensor:
        """The standard deviation of X_1 about the Gaussian guess: the natural unit of an error."""
        unexplained = self._unexplained(t)
        return (self.variance_1 * unexplained / (unexplained + t**2 * self.variance_1)).sqrt()

    def _unexplained(self, t: Tensor) -> Tensor:
        """The variance of X_t given X_1."""
        return (1 - t) ** 2 * self.variance_0 + brownian.variance(t, self.epsilon)
