"""Gives other libraries' networks the form `network(x, t)`."""

import inspect
from typing import Any

from torch import Tensor, nn

from ipmf.errors import InputError

_TIMESTEPS = 1000  # The range that the time embeddings of diffusers are made for.
_TIME_NAMES = ("t", "time", "times", "timestep", "timesteps")


class TimeFirst(nn.Module):
    """Wraps a network that is called as `network(t, x)`, as those of torchcfm are.

    Args:
        network: The module to wrap.

    Example:
        >>> bridge = ipmf.fit(a, b, network=TimeFirst(model))
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, t: Tensor, *more: Tensor, **named: Tensor) -> Tensor:
        """Return `network(t, x)`, for `x` (n, ...) and `t` (n,). Any `more` and `named` arguments follow."""
        return self.network(t, x, *more, **named)


class FromDiffusers(nn.Module):
    """Wraps a `UNet2DModel` or the like of diffusers. `ipmf.fit` and `Bridge.from_networks` do so themselves.

    Args:
        network: The model to wrap. It sees the times from 0 to 1 as its timesteps from 1 to 1000.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        """Return the model's output, shaped like `x` (n, ...), at the times `t` (n,)."""
        return self.network(x, 1 + (_TIMESTEPS - 1) * t, return_dict=False)[0]


def diffusers_class(module: object) -> type | None:
    """Return the class of diffusers that `module` is or derives from, if there is one."""
    return next((each for each in type(module).__mro__ if each.__module__.startswith("diffusers.")), None)


def adapted(network: Any) -> Any:
    """Wrap a network of diffusers, and refuse one that takes the time first. Others pass as they are."""
    if isinstance(network, tuple | list):
        return [*map(adapted, network)]
    if not isinstance(network, nn.Module):
        return network
    arguments = [*inspect.signature(network.forward).parameters]
    if diffusers_class(network) and "return_dict" in arguments:
        return FromDiffusers(network)
    if arguments and arguments[0] in _TIME_NAMES:
        raise InputError(
            f"A network is called as network(x, t), but this one takes ({', '.join(arguments[:2])}). Give "
            "ipmf.nn.TimeFirst(network)."
        )
    return network
