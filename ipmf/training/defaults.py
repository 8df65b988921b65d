"""What a setting is when the user leaves it to us, and which settings go together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ipmf import codec
from ipmf.codec import CodecConfig
from ipmf.couplings import CLASSICAL_STARTS
from ipmf.errors import InputError
from ipmf.lightsb.potential import FEWEST_SAMPLES, MOST_NUMBERS
from ipmf.samplers import whole_steps
from ipmf.settings import DEFAULTS, OF_PHOTOS, OF_SDEDIT, Settings
from ipmf.solvers import DiffusionSolver, Solver
from ipmf.spaces.base import Space
from ipmf.spaces.vector_defaults import MOST_CALIBRATED
from ipmf.training import recipes

_ADAM_ALONE = 1e-3
_FEWEST_PICTURES = 16  # On each side, for a potential on their coordinates.


@dataclass(frozen=True)
class Circumstances:
    """What the defaults depend on, besides the settings that were given."""

    space: Space
    real: Sequence[Tensor]
    """Some states of each side."""
    solver: Solver
    pretrained: bool
    """Whether both directions begin from trained weights."""
    other_network: bool
    """Whether the user chose another than the default."""
    inherits_potential: bool | None
    """Whether the init model has one. None without such a model."""
    conditioned: bool
    codec: CodecConfig | None


def resolve(given: Mapping[str, Any], case: Circumstances) -> Settings:
    """Fill in what was not given, and refuse settings that do not go together."""
    space, solver = case.space, case.solver
    suited = space.defaults(case.real, torch.device(given["device"]))
    moved = codec.coordinates(case.codec) if case.codec else space
    if case.codec:
        suited |= recipes.settings(case.codec, space) | {"calibrate": moved.shape[0] <= MOST_CALIBRATED}
    values: dict[str, Any] = DEFAULTS | suited | solver.defaults_for(moved)
    values["epsilon"] = float(f"{values['epsilon']:.3g}")
    values |= space.aids(case.real, given.get("epsilon", values["epsilon"]))
    if given.get("optimiser") == "adam":
        values |= dict.fromkeys(("learning_rate", "iteration_rate"), _ADAM_ALONE)
    values |= _aids_and_start(given, values, case)
    values |= {"strength": 0.3} if given.get("start") == "sdedit" else {"edits": None}
    if case.pretrained:
        values |= {"learning_rate": given.get("iteration_rate", values["iteration_rate"]), "warm_up": 0.0}
    values["batch_size"] = max(values["batch_size"], 2 * given.get("accumulate", 1))
    values["steps"] = whole_steps(values["steps"], given.get("sampler"))
    values |= solver.bound_settings(given.get("steps", values["steps"]))
    if "iterations" in given:
        values["minutes"] = None
    settings = Settings(**(values | dict(given)))
    if case.conditioned and (
        settings.potential or settings.calibrate or settings.start in ("sdedit", "pairs")
    ):
        raise InputError("A condition goes with none of potential, calibrate, pairs and the sdedit start.")
    if settings.potential and not (case.inherits_potential or _suits_potential(case)):
        raise InputError(
            f"potential is for vectors of at most {MOST_NUMBERS} numbers, with "
            f"{FEWEST_SAMPLES} or more a side ({_FEWEST_PICTURES} encoded pictures), and not for the "
            "adversarial solver. Leave it out."
        )
    for name in OF_PHOTOS:
        if name in given and given[name] != (suited.get(name) or False):
            raise InputError(
                f"{name} = {given[name]} does not fit this run, which is of {case.space.describe()}. Leave "
                "it out. It is for photos, and an init model keeps its own."
            )
    if bool(settings.standardise) != bool(suited.get("standardise")):
        raise InputError(
            "standardise is for vectors, and an init model or a resumed run keeps its own. Leave it out."
        )
    space.check_settings(settings.as_dict())
    solver.check_settings(settings.as_dict())
    _check_together(settings)
    return settings


def _aids_and_start(
    given: Mapping[str, Any], values: Mapping[str, Any], case: Circumstances
) -> dict[str, Any]:
    """An aid that would hide the user's choice of a start or a schedule is off."""
    if given.get("plain"):
        return {"anchor": 0.0, "calibrate": False, "potential": False}
    own_start = given.get("start", values["start"]) not in (values["start"], "potential")
    chosen: dict[str, Any] = {"anchor": 0.0} if own_start else {}
    one_way = given.get("schedule") == "imf"
    if one_way or (own_start and given["start"] not in CLASSICAL_STARTS):
        chosen = {"anchor": 0.0, "calibrate": False}
    if case.conditioned:  # These two know one bridge.
        return chosen | {"potential": False, "calibrate": False}
    usual = type(case.solver) is DiffusionSolver and "sampler" not in given and not case.other_network
    usual = usual and given.get("precondition", True)
    wanted = usual and not (own_start or one_way) if case.inherits_potential is None else False
    chosen["potential"] = bool(
        case.inherits_potential or given.get("start") == "potential" or (wanted and _suits_potential(case))
    )
    if given.get("potential", chosen["potential"]) and _suits_potential(case):
        # Little may be left to learn, and a pair that is used again then teaches only its noise.
        chosen |= {"start": "potential", "anchor": 0.0, "reuse": 2, "simulation_steps": 8}
    return chosen


def _suits_potential(case: Circumstances) -> bool:
    if case.solver.takes_latent:
        return False
    if case.codec:
        return case.codec["encoder"]["size"] <= MOST_NUMBERS and min(map(len, case.real)) >= _FEWEST_PICTURES
    return case.space.suits_potential(case.real)


def _check_together(settings: Settings) -> None:
    for name in OF_SDEDIT:
        if settings.start != "sdedit" and getattr(settings, name) is not None:
            raise InputError(f"{name} belongs to the sdedit start. Choose that start, or leave {name} out.")
    if settings.start == "potential" and not settings.potential:
        raise InputError("The potential start needs the setting potential. Leave out one of the two.")
    if settings.encoder == "none" and (settings.components or settings.refine):
        raise InputError("components and refine belong to an encoder. Choose one, or leave them out.")
    if settings.accumulate > max(1, settings.batch_size // 2):
        raise InputError(
            f"accumulate splits the batch of {settings.batch_size} into parts of at least 2. Lower it."
        )
