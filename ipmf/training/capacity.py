"""Refuses a size or a width that cannot fit in memory, before anything that large is allocated."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ipmf.errors import InputError
from ipmf.hardware import total_memory
from ipmf.nn import registry
from ipmf.spaces.base import Space
from ipmf.spaces.descriptions import describe
from ipmf.training.recipes import recipe_for

_COPIES = 6  # Copies of the weights: two directions, the live ones, their average, gradients and momenta.
_ENCODED_BATCH = 6  # With an encoder, batch_size counts coordinates, and pictures come in small batches.
_CRITIC_KEPT = 32  # Memory that a refiner's critic keeps for an output and a real picture, in pictures.
_MOST_KEPT = 1000  # The most that our networks keep for the backward pass, as a multiple of their input.


def check_fits(
    space: Space, given: Mapping[str, Any], device: torch.device, ours: bool, encoded: bool
) -> None:
    """Refuse the run if a lower bound on its memory exceeds the device's.

    If `ours` is true, the bound includes the network, or the refiner.
    """
    if not given.keys() & {"size", "width", "depth", "batch_size"}:
        return
    recipe = recipe_for(space)
    rows = math.ceil(given.get("batch_size", recipe.settings["batch_size"]) / given.get("accumulate", 1))
    rows = 2 * min(rows, _ENCODED_BATCH) if encoded else rows  # Both directions train at once.
    state, memory = 4 * math.prod(space.shape), total_memory(device)
    needed = 4 * rows * state
    # A network of another name may not suit the data at all, which is found out later.
    if ours and needed < memory and given.get("network", recipe.network) == recipe.network:
        config = registry.configure(
            "photo" if encoded else recipe.network,
            space.shape,
            device,
            given.get("width"),
            None if encoded else given.get("depth"),
        )
        with torch.device("meta"):
            network = registry.build(config, space.shape, latent=False)
        needed += 4 * _COPIES * sum(weight.numel() for weight in network.parameters())
        if needed < memory < _MOST_KEPT * rows * state:
            needed += rows * _activation_bytes(network, space.shape)
            if encoded:
                needed += rows * _CRITIC_KEPT * state
    if needed > memory:
        raise InputError(
            f"Training on {describe(space)} needs over {needed / 1e9:,.0f} GB, and {device} has "
            f"{memory / 1e9:,.0f} GB. Lower size, width or batch_size, or raise accumulate."
        )


def _activation_bytes(network: nn.Module, shape: tuple[int, ...]) -> int:
    """Count the bytes of all layers' outputs for one sample, at 16 bits a value."""
    sizes: list[int] = []

    def count(layer: nn.Module, inputs: Any, output: Tensor) -> None:
        sizes.append(2 * output.numel())

    for layer in network.modules():
        layer.register_forward_hook(count)
    x = torch.empty(1, *shape, device="meta")
    network(x, x.new_empty(1), *([x[:, :1]] if getattr(network, "latent_map", False) else []))
    return sum(sizes)
