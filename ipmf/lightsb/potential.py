"""A Schrödinger bridge in closed form, from a Gaussian-mixture potential (LightSB, Korotin et al. 2024).

The plan is `p(x_0) N(x_1 | x_0, epsilon) exp(|x_1|^2 / (2 epsilon)) v(x_1)`, normalised over x_1, where
v is a sum of Gaussians with means r_k and covariances `epsilon S_k`. Given x_0 it is a mixture of
`N(r_k + S_k x_0, epsilon S_k)`. Whatever v is, that is exactly the bridge to the law that it produces.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from ipmf.hardware import full_precision
from ipmf.noise import Noise

MOST_NUMBERS, FEWEST_SAMPLES = 256, 1024
"""In a sample, and on each side, for a potential to be fitted."""


class Potential(nn.Module):
    """Stands in for a network. Each S_k is held as its `axes` (columns) and its `gains` along them.

    Its weights' exponents are divided by epsilon, so in bfloat16 it would choose the wrong component.
    """

    log_weights: Tensor
    means: Tensor
    """r_k, along the axes."""
    gains: Tensor
    axes: Tensor

    def __init__(self, components: int, size: int, epsilon: float) -> None:
        super().__init__()
        self.epsilon = epsilon
        self.register_buffer("log_weights", torch.zeros(components))
        self.register_buffer("means", torch.zeros(components, size))
        self.register_buffer("gains", torch.ones(components, size))
        self.register_buffer("axes", torch.eye(size).repeat(components, 1, 1))

    def forward(self, x_t: Tensor, t: Tensor) -> Tensor:
        """The mean of X_1. All of `t` (n,) are one time, as in a sampler's step."""
        with full_precision(x_t.device):
            weights, ends = self._components(x_t, t[0])
            return self._assembled(weights[..., None] * ends).view_as(x_t)

    def sample(self, x_0: Tensor, noise: Noise) -> Tensor:
        """An exact draw of X_1."""
        with full_precision(x_0.device):
            weights, ends = self._components(x_0, x_0.new_zeros(()))
            uniform = (1 + (noise(weights[:, :1]) / math.sqrt(2)).erf()) / 2
            chosen = one_hot((uniform > weights.cumsum(1)[:, :-1]).sum(1), len(self.means))
            ends = ends.addcmul((self.epsilon * self.gains).sqrt(), noise(x_0.flatten(1))[:, None])
            return self._assembled(chosen[..., None] * ends).view_as(x_0)

    def _components(self, x_t: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """Of X_1 given X_t: their weights (n, k), and their means along their own axes (n, k, size)."""
        along = torch.einsum("ni,kij->nkj", x_t.flatten(1), self.axes)
        blend = t * self.gains + 1 - t
        exponents = (along * (2 * self.means / blend).addcmul(along, (self.gains - 1) / blend)).sum(2)
        exponents -= (t * self.means**2 / blend + self.epsilon * blend.log()).sum(1)
        weights = (self.log_weights + exponents / (2 * self.epsilon)).softmax(1)
        return weights, ((1 - t) * self.means / blend).addcmul(along, self.gains / blend)

    def _assembled(self, along: Tensor) -> Tensor:
        return torch.einsum("nkj,kij->ni", along, self.axes)
