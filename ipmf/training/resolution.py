"""Resolves a run's settings: the data's defaults, then their variants, and on top what the user gave."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ipmf.core.simulation import whole_steps
from ipmf.errors import InputError
from ipmf.nn.potential import FEWEST_SAMPLES, MOST_NUMBERS
from ipmf.settings import OF_SDEDIT, Settings
from ipmf.solvers.base import Solver
from ipmf.starts import CLASSICAL_STARTS
from ipmf.training.defaults import FEWEST_ENCODED, VARIANTS, Defaults


@dataclass(frozen=True)
class RunContext:
    """What the settings depend on, besides those that were given."""

    defaults: Defaults
    usual: Defaults
    """The defaults if the user had chosen nothing."""
    solver: Solver
    own_network: bool
    conditioned: bool
    pretrained: bool
    """Whether both directions begin from trained weights."""
    inherits_potential: bool | None
    """Whether the init model has a potential. None if there is no such model."""


def learns_gradient(given: Mapping[str, Any], network: str | None, from_noise: bool) -> bool:
    """Whether a run takes the gradient network, if its data suits one. `network` is an init model's.

    Its small epsilon needs its own start and aids, so it is the default only where the user chooses none.
    """
    if network := given.get("network", network):
        return network == "gradient"
    usual = {"solver": "diffusion", "schedule": "ipmf", "plain": False, "precondition": True}
    is_usual = all(given.get(name, value) == value for name, value in usual.items())
    return is_usual and not (from_noise or given.keys() & {"epsilon", "start", "potential"})


def resolve(given: Mapping[str, Any], context: RunContext) -> tuple[Settings, dict[str, Any], list[str]]:
    """Return the settings, the defaults that the user's choices have changed, and any notices."""
    defaults = context.defaults
    usual, varied = _usual(context.usual), _varied(given, context)
    implied = {name: value for name, value in varied.items() if value != usual[name] and name not in given}
    unused = [*(() if given.get("start") == "sdedit" else OF_SDEDIT), *["minutes"] * ("iterations" in given)]
    settings = replace(Settings(**varied), **{**dict.fromkeys(unused), **given})
    _check_aids(settings, context)
    notices = defaults.check(settings, given)
    _check_together(settings)
    context.solver.check_settings(settings.as_dict())
    return replace(settings, dial=settings.dial and defaults.dial_needs_training), implied, notices


def _usual(defaults: Defaults) -> dict[str, Any]:
    is_start = defaults.values["potential"] and defaults.starts_from_potential(None)
    return {**defaults.values, **VARIANTS["a potential"]} if is_start else defaults.values


def _varied(given: Mapping[str, Any], context: RunContext) -> dict[str, Any]:
    """Apply the variants that the user's choices call for. Later ones override earlier ones."""
    solver, start, usual_network = context.solver, given.get("start"), context.defaults.recipe.network
    chosen = {
        "plain": given.get("plain"),
        "one-directional IMF": given.get("schedule") == "imf",
        "the start independent, reference or identity": start in CLASSICAL_STARTS,
        "any other start but ot and potential": start not in (None, "ot", "potential", *CLASSICAL_STARTS),
        "another network, or no preconditioning": context.own_network
        or given.get("network", usual_network) != usual_network
        or not given.get("precondition", True),
        "a condition": context.conditioned,
        "adam": given.get("optimiser") == "adam",
    }
    on_grid = context.defaults.latent_space.on_grid
    values = context.defaults.values | dict(solver.grid_defaults if on_grid else solver.vector_defaults)
    for name in filter(chosen.get, chosen):
        values |= VARIANTS[name]
    if not (chosen["plain"] or context.conditioned):
        default = values["potential"] if context.inherits_potential is None else context.inherits_potential
        values["potential"] = start == "potential" or default
    has_potential = given.get("potential", values["potential"]) and context.defaults.suits_potential
    if has_potential and not solver.takes_latent and context.defaults.starts_from_potential(start):
        values |= VARIANTS["a potential"]
    if context.pretrained:
        values |= {"learning_rate": given.get("iteration_rate", values["iteration_rate"]), "warm_up": 0.0}
    values["batch_size"] = max(values["batch_size"], 2 * given.get("accumulate", 1))
    values["steps"] = whole_steps(values["steps"], given.get("sampler"))
    return values | solver.bound_settings(given.get("steps", values["steps"]))


def _check_aids(settings: Settings, context: RunContext) -> None:
    needs_no_condition = settings.potential or settings.calibrate or settings.start in ("sdedit", "pairs")
    if context.conditioned and needs_no_condition:
        raise InputError("A condition goes with none of potential, calibrate, pairs and the sdedit start.")
    can_fit_potential = context.defaults.suits_potential and not context.solver.takes_latent
    if settings.potential and not (context.inherits_potential or can_fit_potential):
        raise InputError(
            f"potential is for vectors of at most {MOST_NUMBERS} numbers, with {FEWEST_SAMPLES} or more a "
            f"side ({FEWEST_ENCODED} with an encoder), and for {FEWEST_ENCODED} or more fields. It is not "
            "for the adversarial solver. Leave it out."
        )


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
