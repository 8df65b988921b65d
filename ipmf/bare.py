"""Builds a model from two networks that were trained elsewhere, for example with `ipmf.core`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ipmf.core.reference import BrownianBridge
from ipmf.data.space import Space
from ipmf.errors import InputError, check_integer
from ipmf.hardware import module_to_device, own_modes
from ipmf.images.space import ImageSpace
from ipmf.model import DIRECTIONS, Model
from ipmf.nn import registry
from ipmf.nn.endpoint import BareEndpoint, Moments
from ipmf.settings import checked
from ipmf.solvers import DiffusionSolver
from ipmf.tables.scales import ColumnScales
from ipmf.tables.space import VectorSpace


@own_modes()
def bare_model(
    networks: Sequence[nn.Module],
    reference: BrownianBridge,
    shape: int | Sequence[int],
    images: bool,
    steps: int,
    sampler: str,
) -> Model:
    """Wrap two trained networks in a model. The arguments are those of `Bridge.from_networks`."""
    if not isinstance(reference, BrownianBridge):
        raise InputError(
            f"reference is a {type(reference).__name__}. Give ipmf.core.BrownianBridge(epsilon)."
        )
    if not all(isinstance(each, nn.Module) for each in networks):
        raise InputError("forward and backward must be torch modules, which are called as network(x_t, t).")
    sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    for size in sizes:
        check_integer("each size in shape", size, 1)
    sizes = tuple(map(int, sizes))
    unit = _unit(reference, sizes)
    epsilon = reference.mean_epsilon if unit is None else 1.0
    space = _space(sizes, unit, images)
    settings = checked(
        {"epsilon": epsilon, "steps": steps, "sampler": sampler, "encoder": "none", "precondition": False}
    )
    model = Model(space, epsilon, DiffusionSolver(), None, steps, sampler, settings)
    model.build([Moments.blank(sizes)] * 2, networks, BareEndpoint)
    configs = [registry.config_of(each, sizes) for each in networks]
    model.network_config = configs[0] if configs[0] == configs[1] else None
    device = next((each.device for each in networks[0].state_dict().values()), torch.device("cpu"))
    if unit is not None:
        for origin in (0, 1):
            model.endpoint(origin).get_buffer("unit").copy_(unit)
    module_to_device(model.parts, device).requires_grad_(False)
    for origin, direction in enumerate(DIRECTIONS):
        _dry_run(model.endpoint(origin).network, direction, torch.zeros(2, *sizes, device=device))
    return model


def _unit(reference: BrownianBridge, shape: tuple[int, ...]) -> Tensor | None:
    """Return the noise's standard deviation in each coordinate, or None if epsilon is one number."""
    if not isinstance(reference.epsilon, Tensor):
        return None
    try:
        return reference.epsilon.sqrt().expand(shape)
    except RuntimeError as error:
        raise InputError(
            f"epsilon has shape {tuple(reference.epsilon.shape)}, and a sample {shape}."
        ) from error


def _space(shape: tuple[int, ...], unit: Tensor | None, images: bool) -> Space:
    if not images:
        zeros = [0.0] * math.prod(shape)
        scales = None if unit is None else ColumnScales(unit.flatten().tolist(), zeros)
        return VectorSpace(shape, zeros, 1.0, (), scales=scales)
    if len(shape) != 3 or unit is not None:
        raise InputError("images needs the shape (channels, height, width), and one epsilon for all pixels.")
    return ImageSpace(shape, (shape[0], shape[0]), (-1.0, 1.0), crop=False)


def _dry_run(network: nn.Module, direction: str, x: Tensor) -> None:
    form = f"It is called as network(x_t, t), with x_t of shape {tuple(x.shape)}, and returns the same shape."
    try:
        result = network(x, x.new_full((len(x),), 0.5))
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"The {direction} network failed on a trial batch ({error}). {form}") from error
    if getattr(result, "shape", None) != x.shape:
        raise InputError(
            f"The {direction} network returned {getattr(result, 'shape', type(result).__name__)}. {form}"
        )
