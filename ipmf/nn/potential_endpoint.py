"""Preconditioning for vectors: the network corrects a bridge that is known in closed form."""

import torch
from torch import Tensor, nn

from ipmf.core.reference import as_column
from ipmf.nn.endpoint import Endpoint, Moments
from ipmf.nn.potential import Potential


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
        total = self._unexplained(time) + time**2 * self.variance_1
        seen = (x_t - self.mean_0.lerp(self.mean_1, time)) * total.rsqrt()
        return self.gate * self.spread(time) * self._output(seen, t, latent, condition)

    def spread(self, t: Tensor) -> Tensor:
        """The standard deviation of X_1 given X_t, on the bridge between Gaussians like the two ends."""
        epsilon = self.reference.epsilon_like(t)
        root = (epsilon**2 + 4 * self.variance_0 * self.variance_1).sqrt()
        gain = 2 * self.variance_1 / (root + epsilon)
        return (epsilon * (1 - t) * gain / (t * gain + 1 - t)).sqrt()
