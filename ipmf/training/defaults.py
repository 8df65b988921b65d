"""What a setting is when the user leaves it to us, and which settings go together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ipmf.critic.features import PRETRAINED
from ipmf.errors import InputError
from ipmf.samplers import whole_steps
from ipmf.settings import NAMES, OF_PHOTOS, OF_SDEDIT, Settings
from ipmf.solvers import DiffusionSolver, Solver
from ipmf.spaces.base import Space

_COMMON = {
    **dict.fromkeys(NAMES),
    **dict.fromkeys(("crop", "calibrate", "skip_bad", "compile", "potential"), False),
    "precondition": True,
    "optimiser": "muon",
    "solver": "diffusion",
    "schedule": "ipmf",
    "start": "ot",
    "seed": 0,
    "accumulate": 1,
    "warm_up": 0.0,
}

_MOST_CALIBRATED = 512
_MOST_FOR_POTENTIAL, _FEWEST_FOR_POTENTIAL = 256, 1024  # Numbers in a sample, and samples a side.
_ADAM_ALONE = 1e-3


@dataclass(frozen=True)
class Circumstances:
    """What the defaults depend on, besides the settings that were given."""

    space: Space
    real: Sequence[Tensor]
    """Some states of each side."""
    solver: Solver
    pretrained: bool
    """Whether both directions begin from trained weights."""
    wants_networks: bool
    """Whether the user brings networks, of their own or in a model without potentials."""


def resolve(given: Mapping[str, Any], case: Circumstances) -> Settings:
    """Fill in what was not given, and refuse settings that do not go together."""
    images, size = case.space.pixels, math.prod(case.space.shape)
    suited = case.space.defaults(case.real, torch.device(given["device"]))
    values: dict[str, Any] = _COMMON | suited | case.solver.defaults(images)
    values["epsilon"] = float(f"{values['epsilon']:.3g}")
    # An IPF step removes about epsilon / variance of a marginal's error. Below this, fitting adds more.
    if not images and given.get("epsilon", values["epsilon"]) < _widest_variance(case) / 50:
        values |= {"anchor": 0.1, "calibrate": True} if size <= _MOST_CALIBRATED else {"anchor": 0.25}
    usual = type(case.solver) is DiffusionSolver and "sampler" not in given and not case.wants_networks
    values["potential"] = usual and _suits_potential(case)
    if given.get("optimiser") == "adam":
        values |= dict.fromkeys(("learning_rate", "iteration_rate"), _ADAM_ALONE)
    other_start = given.get("start", values["start"]) != values["start"]
    if other_start or given.get("schedule") == "imf" or given.get("plain"):
        values |= {"anchor": 0.0, "calibrate": False, "potential": False}  # These are run as in the papers.
    criticised = given.get("critic", values["critic"])
    values |= {"critic_features": PRETRAINED} if criticised else {"guidance": None}
    if given.get("start") == "sdedit":
        values |= {"strength": 0.3, "edits": 4096 if images else 32768}
    if case.pretrained:
        values |= {"learning_rate": given.get("iteration_rate", values["iteration_rate"]), "warm_up": 0.0}
    values["batch_size"] = max(values["batch_size"], 2 * given.get("accumulate", 1))
    values["steps"] = whole_steps(values["steps"], given.get("sampler"))
    if case.solver.chain or criticised:  # The critic mends the chain of `steps` calls, and no other.
        values["simulation_steps"] = given.get("steps", values["steps"])
    if "iterations" in given:
        values["minutes"] = None
    settings = Settings(**(values | dict(given)))
    if settings.potential and not _suits_potential(case):
        raise InputError(
            f"potential is for vectors of at most {_MOST_FOR_POTENTIAL} numbers, with "
            f"{_FEWEST_FOR_POTENTIAL} or more a side, and not for the adversarial solver. Leave it out."
        )
    for name in OF_PHOTOS:
        if name in given and given[name] != suited.get(name, False):
            raise InputError(
                f"{name} = {given[name]} does not fit this run, which is of {case.space.describe()}. Leave "
                "it out. It is for photos, and an init model keeps its own."
            )
    _check_together(settings, case.solver, images, size)
    return settings


def _suits_potential(case: Circumstances) -> bool:
    small = not case.space.pixels and math.prod(case.space.shape) <= _MOST_FOR_POTENTIAL
    return small and min(map(len, case.real)) >= _FEWEST_FOR_POTENTIAL and not case.solver.chain


def _check_together(settings: Settings, solver: Solver, images: bool, size: int) -> None:
    if settings.calibrate and (images or size > _MOST_CALIBRATED):
        raise InputError(f"calibrate is for vectors of at most {_MOST_CALIBRATED} numbers. Leave it out.")
    for name in OF_SDEDIT:
        if settings.start != "sdedit" and getattr(settings, name) is not None:
            raise InputError(f"{name} belongs to the sdedit start. Choose that start, or leave {name} out.")
    for name in ("critic", "colour_map"):
        if getattr(settings, name) and not images:
            raise InputError(f"{name} is for images. Leave it out.")
    if settings.start == "colour" and not images:
        raise InputError("The colour start is for images. Choose another start.")
    if not settings.critic and (settings.guidance or settings.critic_features):
        raise InputError("guidance and critic_features belong to the critic. Set critic, or leave them out.")
    if settings.colour_map and not settings.precondition:
        raise InputError("colour_map is a kind of preconditioning. Leave out one of the two.")
    if settings.plain and (settings.colour_map or settings.critic):
        raise InputError(
            "plain has no critic and no colour map, and no init model built on one. Leave it out."
        )
    if settings.prior and not images:
        raise InputError("A pretrained prior is for images. Leave prior out, and one is trained.")
    if settings.warm_up and not solver.chain:
        raise InputError("warm_up belongs to the adversarial solver. Leave it out.")
    if solver.chain and (settings.simulation_steps, settings.sampler) != (settings.steps, "bridge"):
        raise InputError(
            f"The adversarial solver's chain always takes its {settings.steps} steps. "
            "Leave out simulation_steps and sampler."
        )
    if settings.accumulate > max(1, settings.batch_size // 2):
        raise InputError(
            f"accumulate splits the batch of {settings.batch_size} into parts of at least 2. Lower it."
        )


def _widest_variance(case: Circumstances) -> float:
    """Along the data's widest axis, in the units of epsilon."""
    tops = [
        torch.svd_lowrank((x - x.mean(0)).flatten(1), q=1, niter=8)[1][0] ** 2 / len(x) for x in case.real
    ]
    return case.space.scale**2 * float(sum(tops)) / 2
