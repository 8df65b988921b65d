"""Networks `(x, t[, latent]) -> like x`, by name."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ipmf.errors import check_choice
from ipmf.networks.mlp import MLP
from ipmf.networks.photo import PhotoNet
from ipmf.networks.unet import UNet

NETWORKS: dict[str, Callable[..., nn.Module]] = {"mlp": MLP, "unet": UNet, "photo": PhotoNet}

NetworkConfig = dict[str, Any]
"""A name from NETWORKS and that network's arguments, as a model file stores them."""


def build(network_config: NetworkConfig, shape: tuple[int, ...], latent: bool) -> nn.Module:
    arguments = dict(network_config)
    name = arguments.pop("name")
    check_choice("network", name, NETWORKS)
    return NETWORKS[name](shape, **arguments, latent=latent)


def configure(name: str, shape: tuple[int, ...], device: torch.device, width: int | None) -> NetworkConfig:
    """A network with a `sized` method chooses its own arguments. Any other gets `width`, if that is set."""
    if sized := getattr(NETWORKS[name], "sized", None):
        return {"name": name, **sized(shape, device, width)}
    return {"name": name} | ({"width": width} if width else {})
