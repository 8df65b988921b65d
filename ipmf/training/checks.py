"""Refuses, before training, a network that would fail when called or would not fit in memory."""

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ipmf.data.space import Space
from ipmf.errors import InputError
from ipmf.hardware import total_memory
from ipmf.nn import registry
from ipmf.nn.layers import conditioned

_COPIES = 6  # Copies of the weights: two directions, the live ones, their average, gradients and momenta.
_MOST_KEPT = 1000  # The most that our networks keep for the backward pass, as a multiple of their input.


def check_fits(
    space: Space, given: Mapping[str, Any], device: torch.device, network_name: str | None, also_kept: int = 0
) -> None:
    """Refuse the run if a lower bound on its memory exceeds the device's.

    With a `network_name`, the bound includes that network, and `also_kept` more states for each sample.
    """
    rows = math.ceil(given["batch_size"] / given.get("accumulate", 1))
    state, memory = 4 * math.prod(space.shape), total_memory(device)
    needed = 4 * rows * state
    # A network of another name may not suit the data at all, which is found out later.
    if network_name and needed < memory and given.get("network", network_name) == network_name:
        config = registry.configure(network_name, space.shape, device, given.get("width"), given.get("depth"))
        with torch.device("meta"):
            network = registry.build(config, space.shape, latent=False)
        needed += 4 * _COPIES * sum(weight.numel() for weight in network.parameters())
        if needed < memory < _MOST_KEPT * rows * state:
            needed += rows * (_activation_bytes(network, space.shape) + also_kept * state)
    if needed > memory:
        raise InputError(
            f"Training on {space.describe()} needs over {needed / 1e9:,.0f} GB, and {device} has "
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


@contextmanager
def blaming_network(name: str, shape: tuple[int, ...]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # One that was added to NETWORKS may raise anything.
        raise InputError(
            f"The network {name!r} does not suit this solver on samples of shape {shape} "
            f"({error.__cause__ or error}). Choose another, or leave out network and depth."
        ) from error


def try_named(config: registry.NetworkConfig, x: Tensor, latent_size: int, condition_size: int) -> None:
    shape = tuple(x.shape[1:])
    with blaming_network(config["name"], shape):
        with torch.random.fork_rng(devices=[]):
            network = conditioned(registry.build(config, shape, latent_size > 0), condition_size)
        latent = [x[:, :1]] if getattr(network, "latent_map", False) else _latent(x, latent_size)
        _try(network, x, latent, condition_size)


def try_own(network: Any, x: Tensor, latent_size: int, condition_size: int = 0) -> None:
    _try(network, x, _latent(x, latent_size), condition_size)


def _latent(x: Tensor, size: int) -> list[Tensor]:
    return [torch.zeros(len(x), size)] if size else []


def _try(network: Any, x: Tensor, latent: list[Tensor], condition_size: int) -> None:
    keywords = {"condition": torch.zeros(len(x), condition_size)} if condition_size else {}
    form = (
        "A network is a torch.nn.Module with trainable weights. It is called as "
        f"network(x, t{', latent' * len(latent)}), with x of shape {tuple(x.shape)}, t of shape ({len(x)},)"
        f"{''.join(f' and latent of shape {tuple(each.shape)}' for each in latent)}, "
        "and returns a tensor like x."
    )
    if keywords:
        form += f" It also takes the keyword condition, of shape ({len(x)}, {condition_size})."
    if not (isinstance(network, nn.Module) and any(each.requires_grad for each in network.parameters())):
        raise InputError(form)
    try:
        with torch.no_grad():
            trial = copy.deepcopy(network).cpu().float().eval()
            result = trial(x, torch.full((len(x),), 0.5), *latent, **keywords)
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"The network failed on a trial batch ({error}). {form}") from error
    if getattr(result, "shape", None) != x.shape:
        raise InputError(f"The network returned {getattr(result, 'shape', type(result).__name__)}. {form}")
