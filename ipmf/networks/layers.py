"""Pieces that the networks share."""

import math
from typing import TypeVar

import torch
from torch import Tensor, nn

TIME_FEATURES = 64
_Layer = TypeVar("_Layer", bound=nn.Module)


def zeroed(layer: _Layer) -> _Layer:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class TimeEmbedding(nn.Module):
    """Maps `t` (n,) in [0, 1] to smooth features (n, TIME_FEATURES)."""

    HARMONICS = 8

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2 * self.HARMONICS, TIME_FEATURES),
            nn.SiLU(),
            nn.Linear(TIME_FEATURES, TIME_FEATURES),
            nn.SiLU(),
        )

    def forward(self, t: Tensor) -> Tensor:
        angles = t[:, None] * torch.arange(1, self.HARMONICS + 1, device=t.device) * (math.pi / 2)
        return self.layers(torch.cat([angles.sin(), angles.cos()], dim=1))
