"""Networks `(x, t[, latent]) -> like x`, by name."""

import math
from collections.abc import Callable
from typing import Any

from torch import nn

from ipmf.errors import check_choice
from ipmf.networks.mlp import MLP
from ipmf.networks.photo import PhotoNet
from ipmf.networks.unet import LATENT_SIZE, UNet

NETWORKS: dict[str, Callable[..., nn.Module]] = {"mlp": MLP, "unet": UNet, "photo": PhotoNet}

NetworkConfig = dict[str, Any]
"""A name from NETWORKS and that network's arguments, as a model file stores them."""


def build(network_config: NetworkConfig, shape: tuple[int, ...], latent: bool) -> nn.Module:
    arguments = dict(network_config)
    name = arguments.pop("name")
    check_choice("network", name, NETWORKS)
    return NETWORKS[name](shape, **arguments, latent=latent)


def latent_size(shape: tuple[int, ...], images: bool) -> int:
    """Vectors vary in every coordinate. Pictures get their local variety from the noise in the state."""
    return LATENT_SIZE if images else math.prod(shape)
