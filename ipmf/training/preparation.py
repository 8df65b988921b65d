"""From what the user gave to an untrained model, refusing whatever would fail later."""

import copy
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ipmf import model_file, networks
from ipmf.couplings import STARTS, Start
from ipmf.couplings.custom import CustomStart
from ipmf.data.image_space import ImageSpace
from ipmf.data.problem import Problem, pose
from ipmf.errors import InputError
from ipmf.hardware import choose_device, has_fast_bfloat16
from ipmf.model import Model
from ipmf.networks.endpoint import Moments
from ipmf.solvers import SOLVERS, Solver, name_of
from ipmf.training.seeding import reseed
from ipmf.training.settings import CUSTOM, LENGTHS, Settings, checked, resolve

_LEAST_CONTRAST = 1e-4
_MOMENT_VALUES, _MOMENT_ROWS = 2**23, 16384


@dataclass(frozen=True)
class Prepared:
    problem: Problem
    settings: Settings
    model: Model
    starts: list[Start]
    defaults: dict[str, Any]
    """The settings that the user left to us."""


def prepare(
    source: Any,
    target: Any,
    given: Mapping[str, Any],
    network: nn.Module | None,
    earlier: dict[str, Any] | None,
) -> Prepared:
    """`earlier` describes a run to be resumed: what was chosen for it then stands."""
    values = _given_values(given)
    if earlier and not values.keys() & LENGTHS:
        values |= {name: value for name, value in earlier["model"]["settings"].items() if name in LENGTHS}
    device = torch.device(values["device"])
    reseed(values.get("seed", 0), "preparation")
    problem = pose(
        source,
        target,
        size=values.get("size"),
        crop=values.get("crop", False),
        largest=128 if device.type == "cuda" else 64,
        skip_bad=values.get("skip_bad", False),
        known=(earlier["fingerprints"], model_file.space_of(earlier["model"])) if earlier else None,
    )
    space, images, size = problem.space, isinstance(problem.space, ImageSpace), math.prod(problem.space.shape)
    count = min(_MOMENT_ROWS, max(16, _MOMENT_VALUES // size))
    real = [marginal.draw_up_to(count) for marginal in problem.marginals]
    moments = [Moments.of(samples) for samples in real]
    grain = sum(map(_local_contrast, real)) / 2 if images else space.scale**2
    widest = space.scale**2 * sum(map(_widest_variance, real)) / 2
    kept = earlier["defaults"] if earlier else {}
    settings = resolve(kept | values, images, size, grain, widest)
    chosen = {name: value for name, value in settings.as_dict().items() if name not in (*values, "minutes")}

    if network is not None:
        _try_network(network, problem)
        blueprint = None
    elif earlier and earlier["model"]["network"] and earlier["fingerprints"] == problem.fingerprints:
        blueprint = earlier["model"]["network"]
    else:
        blueprint = networks.choose(space.shape, images, device, settings.width)
    solver = given["solver"] if settings.solver.startswith(CUSTOM) else SOLVERS[settings.solver]()
    model = Model(
        space, settings.epsilon, solver, blueprint, settings.steps, settings.sampler, settings.as_dict()
    )
    model.build(moments, network)
    model.directions.to(device)
    starts = [STARTS.get(settings.start) or CustomStart(given["start"], space, origin) for origin in (0, 1)]
    return Prepared(problem, settings, model, starts, kept | chosen)


def _given_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings, checked, with objects named and the device and precision decided."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("ipmf trains in one process. Start it without torchrun or accelerate launch.")
    solver, start, objects = given.get("solver"), given.get("start"), {}
    if isinstance(solver, Solver):
        objects["solver"] = name_of(solver)
    if callable(start):
        objects["start"] = CUSTOM + getattr(start, "__qualname__", type(start).__qualname__)
    values = checked({name: value for name, value in given.items() if name not in objects}) | objects
    device = choose_device(values.get("device", "auto"))
    if values.get("precision", "auto") == "auto":
        values["precision"] = "bfloat16" if has_fast_bfloat16(device) else "float32"
    return values | {"device": str(device)}


def _local_contrast(images: torch.Tensor) -> float:
    """The variance between neighbouring pixels. Noise scaled to their whole variance wipes out detail."""
    steps = [images.diff(dim=axis).square().mean() / 2 for axis in (2, 3) if images.shape[axis] > 1]
    return max(_LEAST_CONTRAST, float(sum(steps)) / max(1, len(steps)))


def _widest_variance(samples: torch.Tensor) -> float:
    centred = (samples - samples.mean(0)).flatten(1)
    return float(torch.svd_lowrank(centred, q=1, niter=8)[1][0]) ** 2 / len(samples)


def _try_network(network: nn.Module, problem: Problem) -> None:
    x = problem.marginals[0].draw(2)
    form = (
        "A network is a torch.nn.Module with trainable weights. It is called as network(x, t), with x of "
        f"shape {tuple(x.shape)} and t of shape (2,), and returns a tensor like x."
    )
    if not (isinstance(network, nn.Module) and any(each.requires_grad for each in network.parameters())):
        raise InputError(form)
    try:
        with torch.no_grad():
            result = copy.deepcopy(network).cpu().eval()(x, torch.full((2,), 0.5))
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"The network failed on a trial batch ({error}). {form}") from error
    if getattr(result, "shape", None) != x.shape:
        raise InputError(f"The network returned {getattr(result, 'shape', type(result).__name__)}. {form}")
