"""A Schrödinger bridge in closed form, from a Gaussian-mixture potential (LightSB, Korotin et al. 2024).

The plan is `p(x_0) N(x_1 | x_0, epsilon) exp(|x_1|^2 / (2 epsilon)) v(x_1)`, normalised over x_1, where
v is a sum of Gaussians with means r_k and covariances `epsilon S_k`. Given x_0 it is a mixture of
`N(r_k + S_k x_0, epsilon S_k)`. Whatever v is, that is exactly the bridge to the law that it produces.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from ipmf.hardware import full_precision
from ipmf.noise import Noise

MOST_NUMBERS, FEWEST_SAMPLES = 256, 1024
"""The most values in a sample, and the fewest samples on each side, for a potential to be fitted."""
MOST_ELLIPSES = 32
"""The most elliptical components in a potential. A potential with more has spherical ones."""


class Potential(nn.Module, ABC):
    """A closed-form bridge, called like a network as `potential(x_t, t)`. Get one from `fit_potential`.

    It suspends autocast: its exponents are divided by epsilon, so bfloat16 would choose the wrong component.

    Args:
        components: The number of Gaussians in the mixture.
        size: The number of values in one sample.
        epsilon: The reference process's variance.
    """

    closed_form = True

    log_weights: Tensor
    means: Tensor
    gains: Tensor

    def __init__(self, components: int, size: int, epsilon: float) -> None:
        super().__init__()
        self.epsilon = epsilon
        self.register_buffer("log_weights", torch.zeros(components))
        self.register_buffer("means", torch.zeros(components, size))

    def forward(self, x_t: Tensor, t: Tensor) -> Tensor:
        """Return the mean of X_1 given `x_t`, both (n, ...). `t` is (n,), or (1,) for all rows."""
        with full_precision(x_t.device):
            return self._mean(x_t.flatten(1), t[:, None]).view_as(x_t)

    def sample(self, x_t: Tensor, noise: Noise, t: float = 0.0) -> Tensor:
        """Draw X_1 given X_t, exactly.

        Args:
            x_t: The states, (n, ...).
            noise: Draws standard normal noise like its argument, as `torch.randn_like` does.
            t: The time of all the states.

        Returns:
            The states at time 1, (n, ...).
        """
        with full_precision(x_t.device):
            return self._draw(x_t.flatten(1), t, noise).view_as(x_t)

    @abstractmethod
    def _mean(self, x: Tensor, t: Tensor) -> Tensor: ...

    @abstractmethod
    def _draw(self, x: Tensor, t: float, noise: Noise) -> Tensor: ...

    def _weights(self, exponents: Tensor) -> Tensor:
        logits = self.log_weights + exponents / (2 * self.epsilon)
        # The clamp avoids subnormal numbers, which are slow.
        return (logits - logits.amax(1, keepdim=True)).clamp_min(-30).softmax(1)

    def _spreads(self, t: float) -> Tensor:
        """The standard deviations of X_1 given X_t and the component, shaped like `gains`."""
        return (self.epsilon * (1 - t) * self.gains / (t * self.gains + (1 - t))).sqrt()


class EllipticalPotential(Potential):
    """A potential that stores each S_k as `axes` (columns) and `gains` along them, and r_k in those axes."""

    axes: Tensor

    def __init__(self, components: int, size: int, epsilon: float) -> None:
        super().__init__(components, size, epsilon)
        self.register_buffer("gains", torch.ones(components, size))
        self.register_buffer("axes", torch.eye(size).repeat(components, 1, 1))

    def _mean(self, x: Tensor, t: Tensor) -> Tensor:
        return self._mix(*self._components(x, t[..., None]))

    def _draw(self, x: Tensor, t: float, noise: Noise) -> Tensor:
        weights, ends = self._components(x, t)
        chosen = one_hot(_draw_component(weights, noise), len(self.means))
        return self._mix(chosen, ends.addcmul(self._spreads(t), noise(x)[:, None]))

    def _components(self, x: Tensor, t: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return the components of X_1 given X_t: weights (n, k), and means in their axes (n, k, size)."""
        along = torch.einsum("ni,kij->nkj", x, self.axes)
        blend = t * self.gains + (1 - t)
        means, gains = self.means / blend, self.gains / blend
        exponents = (along * (2 * means).addcmul(along, (self.gains - 1) / blend)).sum(2)
        exponents = exponents - (t * self.means * means + self.epsilon * blend.log()).sum(-1)
        return self._weights(exponents), ((1 - t) * means).addcmul(along, gains)

    def _mix(self, weights: Tensor, along: Tensor) -> Tensor:
        return torch.einsum("nkj,kij->ni", weights[..., None] * along, self.axes)


class SphericalPotential(Potential):
    """A potential in which each S_k is one number, so that hundreds of components cost little."""

    def __init__(self, components: int, size: int, epsilon: float) -> None:
        super().__init__(components, size, epsilon)
        self.register_buffer("gains", torch.ones(components))

    def _mean(self, x: Tensor, t: Tensor) -> Tensor:
        blend = t * self.gains + (1 - t)
        shares = self._weights(self._exponents(x, t, blend)) / blend
        return (1 - t) * (shares @ self.means) + (shares @ self.gains[:, None]) * x

    def _draw(self, x: Tensor, t: float, noise: Noise) -> Tensor:
        blend = t * self.gains + (1 - t)
        k = _draw_component(self._weights(self._exponents(x, t, blend)), noise)
        centre = ((1 - t) * self.means[k] + self.gains[k, None] * x) / blend[k, None]
        return centre + self._spreads(t)[k, None] * noise(x)

    def _exponents(self, x: Tensor, t: Tensor | float, blend: Tensor) -> Tensor:
        terms = (2 * x @ self.means.T).addcmul(x.square().sum(1, keepdim=True), self.gains - 1)
        return (terms - t * self.means.square().sum(1)) / blend - self.epsilon * x.shape[1] * blend.log()


def blank(components: int, size: int, epsilon: float) -> Potential:
    """Make an unfitted potential, which is spherical if it has more than MOST_ELLIPSES components."""
    kind = SphericalPotential if components > MOST_ELLIPSES else EllipticalPotential
    return kind(components, size, epsilon)


def _draw_component(weights: Tensor, noise: Noise) -> Tensor:
    uniform = (1 + (noise(weights[:, :1]) / math.sqrt(2)).erf()) / 2
    return (uniform > weights.cumsum(1)[:, :-1]).sum(1)
