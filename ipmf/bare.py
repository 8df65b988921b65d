"""Builds a model from two networks that were trained elsewhere, for example with `ipmf.core`."""

import copy
import inspect
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ipmf.core.reference import Reference, check_reference
from ipmf.data.space import Space
from ipmf.errors import InputError, check_integer
from ipmf.hardware import module_to_device, own_modes
from ipmf.images.space import ImageSpace
from ipmf.model import DIRECTIONS, Model
from ipmf.nn import registry
from ipmf.nn.adapters import adapted
from ipmf.nn.endpoint import BareEndpoint, Moments
from ipmf.noise import borrowed_generators
from ipmf.settings import checked
from ipmf.solvers import AdversarialSolver, DiffusionSolver
from ipmf.tables.scales import ColumnScales
from ipmf.tables.space import VectorSpace


@own_modes()
def bare_model(
    networks: Sequence[nn.Module],
    reference: Reference,
    shape: int | Sequence[int],
    images: bool,
    steps: int | None,
    sampler: str | None,
    latent_size: int | None,
) -> Model:
    """Wrap two trained networks in a model. The arguments are those of `Bridge.from_networks`."""
    check_reference(reference)
    networks, brownian = adapted(networks), reference.brownian
    if not all(isinstance(each, nn.Module) for each in networks):
        raise InputError("forward and backward must be torch modules, which are called as network(x_t, t).")
    sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    for size in sizes:
        check_integer("each size in shape", size, 1)
    sizes = tuple(map(int, sizes))
    unit = _unit(brownian, sizes)
    epsilon, space = brownian.mean_epsilon if unit is None else 1.0, _space(sizes, unit, images)
    if latent_size is not None:
        check_integer("latent_size", latent_size, 0)
    latent_size = _latent_size(networks[0], sizes) if latent_size is None else latent_size
    device = next((each.device for each in networks[0].state_dict().values()), torch.device("cpu"))
    x = torch.zeros(2, *sizes, device=device)
    are_random = [_is_random(*each, x, latent_size) for each in zip(networks, DIRECTIONS, strict=True)]
    is_chain = bool(latent_size or any(are_random))
    solver = AdversarialSolver() if is_chain else DiffusionSolver()
    given = checked({"epsilon": epsilon, "steps": steps, "sampler": sampler})
    steps, sampler = (
        given.get("steps", 4 if is_chain else 16),
        given.get("sampler", "bridge" if is_chain else "splitting"),
    )
    solver.check_sampling(steps, steps, sampler)
    settings = given | {
        "steps": steps,
        "sampler": sampler,
        "encoder": "none",
        "precondition": False,
        "latent_size": latent_size,
    }
    model = Model(space, epsilon, solver, None, steps, sampler, settings, time_change=reference.time_change)
    model.build([Moments.blank(sizes)] * 2, networks, BareEndpoint)
    configs = [registry.config_of(each, sizes) for each in networks]
    model.network_config = configs[0] if configs[0] == configs[1] else None
    if unit is not None:
        for origin in (0, 1):
            model.endpoint(origin).get_buffer("unit").copy_(unit)
    module_to_device(model.parts, device).requires_grad_(False)
    return model


def _unit(reference: Reference, shape: tuple[int, ...]) -> Tensor | None:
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


def _latent_size(network: nn.Module, shape: tuple[int, ...]) -> int:
    """Return the size of the latent that the network takes, or 0 if it takes none."""
    if isinstance(layer := getattr(network, "latent_enter", None), nn.Linear):
        return layer.in_features
    arguments = inspect.signature(network.forward).parameters.values()
    needed = [
        each for each in arguments if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
    ]
    return math.prod(shape) * (len(needed) == 3)


@borrowed_generators()
@torch.no_grad()
def _is_random(network: nn.Module, direction: str, x: Tensor, latent_size: int) -> bool:
    """Try the network on a batch, twice, and return whether its results differ."""
    form = (
        f"It is called as network(x_t, t{', latent' * bool(latent_size)}), with x_t of shape {tuple(x.shape)}"
        f"{f' and latent of shape (2, {latent_size})' * bool(latent_size)}, and returns the shape of x_t."
    )
    trial, latent = (
        copy.deepcopy(network).float().eval(),
        [x.new_zeros(len(x), latent_size)] * bool(latent_size),
    )
    try:
        first, second = (trial(x, x.new_full((len(x),), 0.5), *latent) for _ in range(2))
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"The {direction} network failed on a trial batch ({error}). {form}") from error
    if getattr(first, "shape", None) != x.shape:
        raise InputError(
            f"The {direction} network returned {getattr(first, 'shape', type(first).__name__)}. {form}"
        )
    return not first.allclose(second, atol=1e-6, equal_nan=True)
