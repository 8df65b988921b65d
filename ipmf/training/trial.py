"""Calls a network that the user chose on a few states, so that a misfit shows before training."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ipmf.errors import InputError
from ipmf.nn import registry
from ipmf.nn.layers import conditioned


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
        + f" It also takes the keyword condition, of shape ({len(x)}, {condition_size})."
        * bool(keywords)
    )
    if not (isinstance(network, nn.Module) and any(each.requires_grad for each in network.parameters())):
        raise InputError(form)
    try:
        with torch.no_grad():
            result = (
                copy.deepcopy(network)
                .cpu()
                .float()
                .eval()(x, torch.full((len(x),), 0.5), *latent, **keywords)
            )
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"The network failed on a trial batch ({error}). {form}") from error
    if getattr(result, "shape", None) != x.shape:
        raise InputError(f"The network returned {getattr(result, 'shape', type(result).__name__)}. {form}")
