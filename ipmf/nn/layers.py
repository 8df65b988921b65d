"""Pieces that the networks share."""

import math
from typing import TypeVar

import torch
from torch import Tensor, nn

from ipmf.errors import InputError

TIME_FEATURES = 64
_Layer = TypeVar("_Layer", bound=nn.Module)


def zeroed(layer: _Layer) -> _Layer:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def conditioned(module: _Layer, size: int) -> _Layer:
    """Add weights for a condition of `size` features to each layer that takes one. A size of 0 adds none."""
    for layer in module.modules() if size else ():
        if hasattr(layer, "take_condition"):
            layer.take_condition(size)  # type: ignore[operator]
    return module


def check_latent(network: nn.Module, latent: Tensor | None) -> None:
    """Refuse to run a generator without its latent, since its draws would then all be alike."""
    if latent is None and hasattr(network, "latent_enter"):
        raise InputError(
            "This network was built with latent=True, so it takes a third argument. Pass a function that "
            "supplies it, such as lambda x, t: network(x, t, torch.randn_like(x))."
        )


def for_each_row(condition: Tensor | None, x: Tensor) -> dict[str, Tensor]:
    """Return the `condition` keyword for the batch `x`, repeated where tiles or draws repeat its rows."""
    if condition is None:
        return {}
    return {"condition": condition[torch.arange(x.shape[0], device=condition.device) % len(condition)]}


class TimeEmbedding(nn.Module):
    """Maps `t` (n,) in [0, 1], and any condition, to smooth features (n, TIME_FEATURES)."""

    HARMONICS = 8

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2 * self.HARMONICS, TIME_FEATURES),
            nn.SiLU(),
            nn.Linear(TIME_FEATURES, TIME_FEATURES),
            nn.SiLU(),
        )

    def take_condition(self, size: int) -> None:
        self.given = nn.Parameter(torch.randn(size, TIME_FEATURES))

    def forward(self, t: Tensor, condition: Tensor | None = None) -> Tensor:
        angles = t[:, None] * torch.arange(1, self.HARMONICS + 1, device=t.device) * (math.pi / 2)
        features = torch.cat([angles.sin(), angles.cos()], dim=1)
        if condition is None:
            return self.layers(features)
        return self.layers[1:](self.layers[0](features) + condition @ self.given)
