"""The network for vectors."""

import math

from torch import Tensor, nn
from torch.nn.functional import silu

from ipmf.networks.layers import TIME_FEATURES, TimeEmbedding, zeroed


class MLP(nn.Module):
    """A residual MLP, plus its input under a gate that depends on time."""

    def __init__(self, shape: tuple[int, ...], width: int, depth: int) -> None:
        super().__init__()
        size = math.prod(shape)
        self.time = TimeEmbedding()
        self.enter = nn.Linear(size, width)
        self.modulate = zeroed(nn.Linear(TIME_FEATURES, 2 * width))
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.leave = zeroed(nn.Linear(width, size))
        self.gate = zeroed(nn.Linear(TIME_FEATURES, 1))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        flat, time = x.flatten(1), self.time(t)
        gain, shift = self.modulate(time).chunk(2, dim=1)
        hidden = shift.addcmul(self.enter(flat), 1 + gain)
        for block in self.blocks:
            hidden = hidden + block(silu(hidden))
        return (self.leave(silu(hidden)) + self.gate(time) * flat).view_as(x)
