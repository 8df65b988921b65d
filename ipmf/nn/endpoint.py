"""Preconditioning, which lets a network work at unit scale whatever the data, the time and epsilon."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ipmf.core.process import LAST_TIME
from ipmf.core.reference import Reference, as_column
from ipmf.nn.gradient import GradientMLP
from ipmf.nn.layers import for_each_row
from ipmf.nn.potential import Potential
from ipmf.noise import Noise, borrowed_generators, derive_seed


@dataclass(frozen=True)
class Moments:
    """One marginal's mean (*shape) and its variance, averaged over coordinates (a scalar)."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, samples: Tensor) -> "Moments":
        # The floor keeps a marginal that is a single point from dividing by zero.
        """Estimate the moments of `samples` (n, *shape)."""
        return cls(samples.mean(0), samples.var(0, correction=0).mean().clamp_min(1e-6))

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> "Moments":
        """Return placeholder moments for samples of `shape`, for use until saved weights are loaded."""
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
    draws_itself: bool = False
    """Whether the network takes no latent, and draws from torch's global generator."""

    def latents(self, x: Tensor, noise: Noise) -> tuple[Tensor, ...]:
        """Draw the network's arguments after `x` and `t`: a latent, or nothing."""
        if self.latent_map:
            return (noise(x[:, :1]),)
        return (noise(x.new_zeros(x.shape[0], self.latent_size)),) if self.latent_size else ()


_PLAIN = Wiring()


class Endpoint(nn.Module):
    """Predicts X_1 from X_t: the conditional mean for independent Gaussian ends, corrected by `network`.

    The network's input and output have unit variance. Pass `spread` to a loss as its `unit`.

    Args:
        network: `network(x, t)` maps (n, *shape) and (n,) to (n, *shape).
        origin: The moments of the marginal at time 0.
        destination: The moments of the marginal at time 1.
        reference: The process that joins the ends.
        wiring: How the network is called. The default is `network(x, t)`, with no latent.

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
        reference: Reference,
        wiring: Wiring = _PLAIN,
    ) -> None:
        super().__init__()
        self.time_change = None if reference.is_brownian else reference.time_change
        self.network, self.wiring = network, wiring
        self.reference = reference.brownian if self.time_change else reference
        self.latents, self.preconditioned = wiring.latents, wiring.preconditioned
        self.draws = bool(wiring.latent_size or wiring.latent_map)
        """Whether it draws an endpoint from a latent. If so, it defines no drift."""
        for end, moments in enumerate((origin, destination)):
            self.register_buffer(f"mean_{end}", moments.mean.clone())
            self.register_buffer(f"variance_{end}", moments.variance.clone())

    def set_moments(self, origin: Moments, destination: Moments) -> None:
        """Replace the moments at time 0 by `origin`, and those at time 1 by `destination`."""
        for end, moments in enumerate((origin, destination)):
            self.get_buffer(f"mean_{end}").copy_(moments.mean)
            self.get_buffer(f"variance_{end}").copy_(moments.variance)

    def noised(self, x_0: Tensor, share: float, noise: Noise) -> Tensor:
        """Replace that `share` of the variance of states `x_0` by `noise`, and keep the origin's moments."""
        mean = self.mean_0 if self.mean_0.shape == x_0.shape[1:] else self.mean_0.mean((1, 2), keepdim=True)
        return mean.lerp(x_0, (1 - share) ** 0.5) + (share * self.variance_0).sqrt() * noise(x_0)

    def forward(self, x_t: Tensor, t: Tensor, *latent: Tensor, condition: Tensor | None = None) -> Tensor:
        """Predict X_1.

        Args:
            x_t: The states, (n, *shape).
            t: Their times, (n,).
            *latent: The network's latent, if it takes one.
            condition: The features of each row's condition, (n, k), or (1, k) for all rows.

        Returns:
            The predicted states at time 1, (n, *shape).
        """
        if self.time_change:
            x_t, t = x_t / as_column(self.time_change.scale(t), x_t), self.time_change.brownian_time(t)
        time = as_column(t, x_t)
        if not self.preconditioned:
            return x_t.addcmul(1 - time, self._output(x_t, t, latent, condition))
        total = self._variance_given_end(time) + time**2 * self.variance_1
        centred = x_t - self.mean_0.lerp(self.mean_1, time)
        guess = self.mean_1.addcmul(time * self.variance_1 / total, centred)
        return guess.addcmul(self._spread(time), self._output(centred * total.rsqrt(), t, latent, condition))

    def _output(self, x: Tensor, t: Tensor, latent: tuple[Tensor, ...], condition: Tensor | None) -> Tensor:
        return self.network(x, t + self.wiring.time_shift, *latent, **for_each_row(condition, x)).to(x.dtype)

    def spread(self, t: Tensor) -> Tensor:
        """Return the standard deviation of X_1 about the Gaussian prediction, at times `t` (n, 1, ...)."""
        return self._spread(self.time_change.brownian_time(t).clamp(max=LAST_TIME) if self.time_change else t)

    def _spread(self, t: Tensor) -> Tensor:
        if not self.preconditioned:
            return (1 - t) * (1 + self.reference.epsilon_like(t) * t / (1 - t)).sqrt()
        unexplained = self._variance_given_end(t)
        return (self.variance_1 * unexplained / (unexplained + t**2 * self.variance_1)).sqrt()

    def _variance_given_end(self, t: Tensor) -> Tensor:
        """The variance of X_t given X_1."""
        return (1 - t) ** 2 * self.variance_0 + self.reference.variance(t)


class BareEndpoint(Endpoint):
    """Holds a network that was trained elsewhere, and predicts X_1 directly in the user's units."""

    unit: Tensor
    """The length of one unit of state along each coordinate, in the network's own units."""

    def __init__(self, network: nn.Module, origin: Moments, *rest: Any) -> None:
        super().__init__(network, origin, *rest)
        self.register_buffer("unit", torch.ones_like(origin.mean))

    def forward(self, x_t: Tensor, t: Tensor, *latent: Tensor, condition: Tensor | None = None) -> Tensor:
        if not self.wiring.draws_itself or torch.compiler.is_compiling():
            return (
                self._output(x_t * self.unit, t, latent * (not self.wiring.draws_itself), condition)
                / self.unit
            )
        with borrowed_generators():  # Its latent is only a seed.
            torch.manual_seed(derive_seed(float(latent[0].flatten()[:1].sum())))
            return self._output(x_t * self.unit, t, (), condition) / self.unit


class PotentialEndpoint(Endpoint):
    """Predicts X_1 from X_t: the potential's mean, plus the network's correction."""

    def __init__(self, plain: Endpoint, potential: Potential, gate: float) -> None:
        """Take over the network of `plain`. Unless that network's output starts at 0, `gate` must be 0."""
        ends = Moments(plain.mean_0, plain.variance_0), Moments(plain.mean_1, plain.variance_1)
        super().__init__(plain.network, *ends, plain.reference, plain.wiring)
        for name, module in plain.named_children():
            self.add_module(name, module)
        self.potential = potential.to(plain.mean_0.device)
        self.gate = nn.Parameter(plain.mean_0.new_tensor(gate))
        self.train(plain.training)

    @property
    def is_alone(self) -> bool:
        """Whether the network adds nothing, so that X_1 can be drawn from the potential in one step."""
        return not torch.compiler.is_compiling() and bool(self.gate == 0)

    def forward(self, x_t: Tensor, t: Tensor, *latent: Tensor, condition: Tensor | None = None) -> Tensor:
        return self.potential(x_t, t) + self.correction(x_t, t, *latent, condition=condition)

    def correction(self, x_t: Tensor, t: Tensor, *latent: Tensor, condition: Tensor | None = None) -> Tensor:
        time = as_column(t, x_t)
        total = self._variance_given_end(time) + time**2 * self.variance_1
        normalised = (x_t - self.mean_0.lerp(self.mean_1, time)) * total.rsqrt()
        return self.gate * self.spread(time) * self._output(normalised, t, latent, condition)

    def spread(self, t: Tensor) -> Tensor:
        """The standard deviation of X_1 given X_t, on the bridge between Gaussians like the two ends.

        A `GradientMLP` corrects a single Gaussian, by far more than the noise, so it keeps the wider unit.
        """
        if isinstance(self.network, GradientMLP):
            return self._spread(t)
        epsilon = self.reference.epsilon_like(t)
        root = (epsilon**2 + 4 * self.variance_0 * self.variance_1).sqrt()
        gain = 2 * self.variance_1 / (root + epsilon)
        return (epsilon * (1 - t) * gain / (t * gain + 1 - t)).sqrt()


class LinearDrift(nn.Module):
    """The drift `x @ matrix + shift`, given as the change that it makes to the predicted endpoint."""

    matrix: Tensor
    shift: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.zeros(size, size))
        self.register_buffer("shift", torch.zeros(size))

    def forward(self, x_t: Tensor, t: Tensor) -> Tensor:
        return ((1 - t[:, None]) * torch.addmm(self.shift, x_t.flatten(1), self.matrix)).view_as(x_t)
