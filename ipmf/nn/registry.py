"""Networks `(x, t[, latent]) -> like x`, by name."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ipmf.errors import check_choice
from ipmf.nn.gradient import GradientMLP
from ipmf.nn.mlp import MLP
from ipmf.nn.photo import PhotoNet
from ipmf.nn.unet import LATENT_SIZE, UNet

NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "mlp": MLP,
    "gradient": GradientMLP,
    "unet": UNet,
    "photo": PhotoNet,
}

NetworkConfig = dict[str, Any]
"""A name from NETWORKS and that network's arguments, as a model file stores them."""


def build(network_config: NetworkConfig, shape: tuple[int, ...], latent: bool) -> nn.Module:
    arguments = dict(network_config)
    name = arguments.pop("name")
    check_choice("network", name, NETWORKS)
    return NETWORKS[name](shape, **arguments, latent=latent)


def configure(
    name: str, shape: tuple[int, ...], device: torch.device, width: int | None, depth: int | None = None
) -> NetworkConfig:
    """Choose a network's arguments with its `sized` method. One without it gets only `width`, if set."""
    sized = getattr(NETWORKS[name], "sized", None)
    arguments = sized(shape, device, width) if sized else {"width": width} if width else {}
    return {"name": name, **arguments} | ({"depth": depth} if depth else {})


def config_of(network: nn.Module, shape: tuple[int, ...]) -> NetworkConfig | None:
    """The configuration that `build` turns into a network like this one, or None if there is none."""
    is_ours = isinstance(network, MLP | UNet) and network.shape == shape
    return network.config if is_ours and type(network) is NETWORKS[network.config["name"]] else None  # type: ignore[index, return-value]


def is_ours(module: nn.Module) -> bool:
    """Whether it is made only of ipmf's and torch's layers, which do the same work at every call."""
    return all(type(each).__module__.startswith(("ipmf.", "torch.nn.modules.")) for each in module.modules())


def latent_size(shape: tuple[int, ...], on_grid: bool) -> int:
    """Return a latent's size. It is small on a grid, where the state's noise gives local variety."""
    return LATENT_SIZE if on_grid else math.prod(shape)
