"""Networks `(x, t[, latent]) -> like x`, and how one is chosen for the data and the device."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ipmf.errors import check_choice
from ipmf.networks.mlp import MLP
from ipmf.networks.unet import LATENT_SIZE, UNet

NETWORKS: dict[str, Callable[..., nn.Module]] = {"mlp": MLP, "unet": UNet}

Blueprint = dict[str, Any]
"""A name from NETWORKS and that network's arguments, as a model file stores them."""


def build(blueprint: Blueprint, shape: tuple[int, ...], latent: bool) -> nn.Module:
    arguments = dict(blueprint)
    name = arguments.pop("name")
    check_choice("network", name, NETWORKS)
    return NETWORKS[name](shape, **arguments, latent=latent)


def latent_size(shape: tuple[int, ...], images: bool) -> int:
    """Vectors vary in every coordinate. Pictures get their local variety from the noise in the state."""
    return LATENT_SIZE if images else math.prod(shape)


def choose(shape: tuple[int, ...], images: bool, device: torch.device, width: int | None) -> Blueprint:
    """Size a network so that the device gets through enough steps in minutes."""
    roomy = device.type == "cuda"
    if not images:
        fitting = next(
            w for most, w in ((8, 64), (64, 128), (256, 256), (math.inf, 512)) if math.prod(shape) <= most
        )
        return {"name": "mlp", "width": width or fitting * (2 if roomy else 1), "depth": 3}
    side = max(shape[1:])
    patch = 1 if side <= 12 else 2 if side <= (128 if roomy else 48) else 4
    coarsest = 8 if roomy else 4
    levels = max(2, min(5, round(math.log2(side / patch / coarsest)) + 1))
    # Narrower than its folded input, the first level could not even pass the picture on.
    first = width or max(64 if roomy else 32, 16 * math.ceil(shape[0] * patch**2 / 12))
    widths = [
        max(first, min(first * 2**level, 4 * (width or (64 if roomy else 32)))) for level in range(levels)
    ]
    return {"name": "unet", "widths": widths, "patch": patch, "depth": 2 if roomy else 1, "attention": roomy}
