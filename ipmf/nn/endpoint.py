"""Preconditioning: lets a network work at unit scale whatever the data, the time and epsilon."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ipmf.core.reference import BrownianBridge, as_column
from ipmf.nn.layers import for_each_row
from ipmf.noise import Noise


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
        """Return placeholder moments, for use until saved weights are loaded."""
        return cls(torch.zeros(shape), torch.ones(()))


@dataclass(frozen=True)
class Wiring:
    """How a network is called, beyond `network(x, t)`."""

    latent_size: int = 0
    """The size of the network's third argument, a latent; 0 if it takes none."""
    time_shift: float = 0.0
    """An offset added to `t`, which tells a network that serves both directions which one is meant."""
    preconditioned: bool = True
    """Whether to precondition. If not, the network sees the raw state and gives the drift, as in DSBM."""
    latent_map: bool = False
    """Whether the latent is a map with one number for each pixel, instead of a vector."""

    def latents(self, x: Tensor, noise: Noise) -> tuple[Tensor, ...]:
        """Draw the network's arguments after `x` and `t`: a latent, or nothing."""
        if self.latent_map:
            return (noise(x[:, :1]),)
        return (noise(x.new_zeros(x.shape[0], self.latent_size)),) if self.latent_size else ()


_PLAIN = Wiring()


class Endpoint(nn.Module):
    """Predicts X_1 from X_t: the best guess for independent Gaussian ends, corrected by `network`.

    The network's input and output have unit variance. Pass `spread` to a loss as its `unit`.

    Example:
        >>> network = Endpoint(MLP(6), Moments.of(source), Moments.of(target), reference)
        >>> loss = matching_loss(network, x_0, x_1, reference, unit=network.spread)
    """

    mean_0: Tensor
    mean_1: Tensor
    variance_0: Tensor
    variance_1: Tensor

    def __init__(
        self,
        network: nn.Module,
        origin: Moments,
        destination: Moments,
        reference: BrownianBridge,
        wiring: Wiring = _PLAIN,
    ) -> None:
        super().__init__()
        self.network, self.reference, self.wiring = network, reference, wiring
        self.latents, self.preconditioned = wiring.latents, wiring.preconditioned
        self.draws = bool(wiring.latent_size or wiring.latent_map)
        """Whether it draws an endpoint from a latent. If so, it defines no drift."""
        for end, moments in enumerate((origin, destination)):
            self.register_buffer(f"mean_{end}", moments.mean.clone())
            self.register_buffer(f"variance_{end}", moments.variance.clone())

    def set_moments(self, origin: Moments, destination: Moments) -> None:
        for end, moments in enumerate((origin, destination)):
            self.get_buffer(f"mean_{end}").copy_(moments.mean)
            self.get_buffer(f"variance_{end}").copy_(moments.variance)

    def forward(self, x_t: Tensor, t: Tensor, *latent: Tensor, condition: Tensor | None = None) -> Tensor:
        """Predict X_1. `condition` holds the features of each row's condition, or one row for all."""
        time = as_column(t, x_t)
        if not self.preconditioned:
            return x_t.addcmul(1 - time, self._output(x_t, t, latent, condition))
        total = self._unexplained(time) + time**2 * self.variance_1
        centred = x_t - self.mean_0.lerp(self.mean_1, time)
        guess = self.mean_1.addcmul(time * self.variance_1 / total, centred)
        return guess.addcmul(self.spread(time), self._output(centred * total.rsqrt(), t, latent, condition))

    def _output(self, x: Tensor, t: Tensor, latent: tuple[Tensor, ...], condition: Tensor | None) -> Tensor:
        return self.network(x, t + self.wiring.time_shift, *latent, **for_each_row(condition, x)).to(x.dtype)

    def spread(self, t: Tensor) -> Tensor:
        """The standard deviation of X_1 about the Gaussian guess: the natural unit of an error."""
        if not self.preconditioned:
            return (1 - t) * (1 + self.reference.epsilon_like(t) * t / (1 - t)).sqrt()
        unexplained = self._unexplained(t)
        return (self.variance_1 * unexplained / (unexplained + t**2 * self.variance_1)).sqrt()

    def _unexplained(self, t: Tensor) -> Tensor:
        """The variance of X_t given X_1."""
        return (1 - t) ** 2 * self.variance_0 + self.reference.variance(t)


class BareEndpoint(Endpoint):
    """Holds a network that was trained elsewhere, and predicts X_1 itself in its owner's units."""

    unit: Tensor
    """The length of one unit of state along each coordinate, in the network's own units."""

    def __init__(self, network: nn.Module, origin: Moments, *rest: Any) -> None:
        super().__init__(network, origin, *rest)
        self.register_buffer("unit", torch.ones_like(origin.mean))

    def forward(self, x_t: Tensor, t: Tensor, *latent: Tensor, condition: Tensor | None = None) -> Tensor:
        return self._output(x_t * self.unit, t, latent, condition) / self.unit
