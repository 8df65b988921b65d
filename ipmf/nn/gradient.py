"""The network for a small epsilon, at which a bridge is nearly an optimal transport map."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from ipmf.nn.layers import TIME_FEATURES, TimeEmbedding, check_latent, zeroed
from ipmf.nn.mlp import MLP

_NARROWEST = 128


class GradientMLP(nn.Module):
    """The gradient in `x` of a residual MLP with one output. It is called as `network(x, t)`.

    A Schrödinger bridge's drift is a gradient, so this network cannot learn the rotations in noisy pairs,
    which iterations at a small epsilon would hardly remove. Its output begins at zero, and is bounded.

    Args:
        shape: The shape of one sample.
        width: The size of the hidden layers.
        depth: The number of residual blocks.
        latent: Whether it takes a third argument, a latent (n, values), as a generator does.
    """

    def __init__(self, shape: Sequence[int], width: int, depth: int = 2, latent: bool = False) -> None:
        super().__init__()
        self.time = TimeEmbedding()
        self.enter = nn.Linear(math.prod(shape), width)
        self.modulate = zeroed(nn.Linear(TIME_FEATURES, 3 * width))
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        if latent:  # Zero-initialised, so that adding a latent leaves a trained network unchanged.
            self.latent_enter = zeroed(nn.Linear(math.prod(shape), width, bias=False))
            self.latent_gate = zeroed(nn.Linear(TIME_FEATURES, 1))

    @staticmethod
    def sized(shape: tuple[int, ...], device: torch.device, width: int | None) -> dict[str, Any]:
        return {"width": width or max(_NARROWEST, MLP.sized(shape, device, None)["width"]), "depth": 2}

    def forward(
        self, x: Tensor, t: Tensor, latent: Tensor | None = None, condition: Tensor | None = None
    ) -> Tensor:
        check_latent(self, latent)
        gain, shift, last = self.modulate(time := self.time(t, condition)).chunk(3, dim=1)
        shift = shift if latent is None else shift + self.latent_enter(latent)
        hidden, slopes = shift.addcmul(self.enter(x.flatten(1)), 1 + gain), []
        for block in self.blocks:
            active = elu(hidden)
            slopes.append(1 + active.clamp(max=0))
            hidden = hidden + block(active)
        # The chain rule is written out, so that it runs without autograd, and in ONNX.
        gradient = last * hidden.clamp(max=0).exp()
        for block, slope in zip(reversed(self.blocks), reversed(slopes), strict=True):
            gradient = gradient.addcmul(slope, gradient @ block.weight)
        gradient = (gradient * (1 + gain)) @ self.enter.weight
        return (gradient if latent is None else gradient + self.latent_gate(time) * latent).view_as(x)
