"""Networks that score one step of a chain: `(x_u, increment, t) -> (n,)`, on inputs of unit scale."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, silu

from ipmf.hardware import laid_out
from ipmf.nn.grids import CONVOLUTIONS, channels_last, everywhere, folded, padded
from ipmf.nn.layers import TIME_FEATURES, TimeEmbedding

_SLOPE = 0.2


class VectorCritic(nn.Module):
    """An MLP that scores one step of a chain, for samples of a given `shape` or number of values."""

    def __init__(self, shape: int | tuple[int, ...]) -> None:
        super().__init__()
        size = shape if isinstance(shape, int) else math.prod(shape)
        width = 64 if size <= 8 else 128 if size <= 64 else 256
        self.time = TimeEmbedding()
        self.enter = nn.Linear(2 * size + TIME_FEATURES, width)
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.leave = nn.Linear(width, 1)

    def forward(self, x_u: Tensor, increment: Tensor, t: Tensor, condition: Tensor | None = None) -> Tensor:
        """Score a batch of steps.

        Args:
            x_u: The states after the step, (n, *shape), at unit scale.
            increment: The change over the step, (n, *shape), at unit scale.
            t: The times before the step, (n,).
            condition: The features of a condition, (n, k), which `ipmf.fit` supplies.

        Returns:
            A score for each step, (n,), which is high for real steps and low for generated ones.
        """
        hidden = self.enter(torch.cat([x_u.flatten(1), increment.flatten(1), self.time(t, condition)], dim=1))
        for block in self.blocks:
            hidden = hidden + block(silu(hidden))
        return self.leave(silu(hidden)).squeeze(1)


class ImageCritic(nn.Module):
    """A convolutional network that scores one step of a chain, for samples of `shape` (channels, *grid).

    It halves the resolution down to about 4, and scores the mean of the features there.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        axes = len(shape) - 1
        convolution = CONVOLUTIONS[axes]
        levels = max(1, round(math.log2(max(shape[1:]) / 8)))
        widths = [min(32 * 2**level, 256) for level in range(levels + 1)]
        self.time = TimeEmbedding()
        self.enter = convolution(2 * 2**axes * shape[0], widths[0], 3, padding=1)
        self.shift = nn.Linear(TIME_FEATURES, widths[0])
        self.down = nn.ModuleList(convolution(fine, coarse, 3, 2, 1) for fine, coarse in pairwise(widths))
        self.mix = convolution(widths[-1], widths[-1], 3, padding=1)
        self.readout = nn.Linear(TIME_FEATURES, widths[-1])
        channels_last(self, axes)

    def forward(self, x_u: Tensor, increment: Tensor, t: Tensor, condition: Tensor | None = None) -> Tensor:
        """Return a score for each step, (n,). The arguments are those of `VectorCritic.forward`."""
        both, time = torch.cat([x_u, increment], dim=1), self.time(t, condition)
        hidden = self.enter(laid_out(folded(padded(both, 2), 2))) + everywhere(self.shift(time), both)
        for layer in (*self.down, self.mix):
            hidden = layer(leaky_relu(hidden, _SLOPE))
        return (leaky_relu(hidden, _SLOPE).mean([*range(2, both.ndim)]) * self.readout(time)).sum(1)
