"""Resolves a run's settings: the data's recipe, then its variants, and on top what the user gave."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from ipmf import codec
from ipmf.codec import CodecConfig
from ipmf.core.simulation import whole_steps
from ipmf.encoders import External
from ipmf.errors import InputError
from ipmf.nn.potential import FEWEST_SAMPLES, MOST_NUMBERS
from ipmf.refiner.features import PIXELS, PRETRAINED
from ipmf.settings import DEFAULTS, OF_PHOTOS, OF_SDEDIT, Settings
from ipmf.solvers import Solver
from ipmf.spaces.base import Space
from ipmf.spaces.descriptions import describe
from ipmf.spaces.image_survey import SMALLEST_PHOTO
from ipmf.spaces.images import ImageSpace
from ipmf.spaces.photos import PhotoSpace
from ipmf.starts import CLASSICAL_STARTS
from ipmf.training.recipes import MOST_CALIBRATED, ROWS_PER_COLUMN, SMALL_MIXED_ANCHOR, VARIANTS, Recipe
from ipmf.training.scales import default_epsilon, recipe_of

_FEWEST_ENCODED = 16  # The fewest samples a side for fitting a potential to coordinates, or to fields.


@dataclass(frozen=True)
class RunContext:
    """What the defaults depend on, besides the settings that were given."""

    space: Space
    real: Sequence[Tensor]
    """Some states of each side."""
    codec: CodecConfig | None
    solver: Solver
    own_network: bool
    conditioned: bool
    pretrained: bool
    """Whether both directions begin from trained weights."""
    inherits_potential: bool | None
    """Whether the init model has a potential. None if there is no such model."""

    @property
    def moved(self) -> Space:
        """The space that the bridge moves in."""
        return codec.coordinates(self.space, self.codec)

    @property
    def recipe(self) -> Recipe:
        return recipe_of(self.space, self.codec)

    def is_narrow(self, most: int) -> bool:
        """Whether the bridge moves vectors of at most that many numbers."""
        return not self.moved.on_grid and math.prod(self.moved.shape) <= most

    @property
    def suits_potential(self) -> bool:
        is_field = self.moved.on_grid and not self.moved.pixels
        enough = min(map(len, self.real)) >= (_FEWEST_ENCODED if self.codec or is_field else FEWEST_SAMPLES)
        return enough and (is_field or self.is_narrow(MOST_NUMBERS))


def resolve(given: Mapping[str, Any], context: RunContext) -> tuple[Settings, dict[str, Any]]:
    """Return the settings, and the defaults that the user's choices have changed."""
    recipe = {**DEFAULTS, **context.recipe.settings, **_from_data(context)}
    usual = recipe | dict(
        VARIANTS["a potential"] if recipe["potential"] and context.recipe.starts_from_potential else {}
    )
    varied = _varied(recipe, given, context)
    implied = {name: value for name, value in varied.items() if value != usual[name] and name not in given}
    unused = [*(() if given.get("start") == "sdedit" else OF_SDEDIT), *["minutes"] * ("iterations" in given)]
    settings = replace(Settings(**varied), **{**dict.fromkeys(unused), **given})
    _check_against_data(settings, given, recipe, context)
    _check_together(settings)
    context.solver.check_settings(settings.as_dict())
    return settings, implied


def _from_data(context: RunContext) -> dict[str, Any]:
    """Return the defaults that the data's survey and the encoder settle, with unsuitable aids turned off."""
    space, config = context.space, context.codec
    found: dict[str, Any] = {"epsilon": float(f"{default_epsilon(space, context.real, config):.3g}")}
    found |= {} if context.suits_potential else {"potential": False}
    found |= {} if context.is_narrow(MOST_CALIBRATED) else {"calibrate": False}
    if getattr(space, "choices", None) and min(map(len, context.real)) < ROWS_PER_COLUMN * space.shape[0]:
        found["anchor"] = 0.0 if config else SMALL_MIXED_ANCHOR
    found |= {"dial": False} if space.from_noise else {}
    found["layout"] = getattr(space, "layout", None)
    if isinstance(space, PhotoSpace):
        found |= {"photos": True, "working_size": space.working_size, "flip": space.flip}
    elif isinstance(space, ImageSpace):
        found["flip"] = space.flip or None
    elif getattr(space, "scales", None):
        found["standardise"] = True
    if config:
        features = PRETRAINED if min(space.shape[-2:]) >= SMALLEST_PHOTO or space.any_size else PIXELS
        name = found["encoder"] = config["encoder"]["name"]
        found["components"] = None if name == External.name else config["encoder"]["size"]
        found |= {
            "refine": bool(config["refiner"]),
            "critic_features": features if config["refiner"] else None,
        }
    return found


def _varied(recipe: dict[str, Any], given: Mapping[str, Any], context: RunContext) -> dict[str, Any]:
    """Apply the variants that the user's choices call for. Later ones override earlier ones."""
    solver, start, usual_network = context.solver, given.get("start"), context.recipe.network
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
    values = recipe | dict(solver.pixel_defaults if context.moved.on_grid else solver.vector_defaults)
    for name in filter(chosen.get, chosen):
        values |= VARIANTS[name]
    if not (chosen["plain"] or context.conditioned):
        inherited = context.inherits_potential
        values["potential"] = start == "potential" or (
            values["potential"] if inherited is None else inherited
        )
    has_potential = given.get("potential", values["potential"]) and context.suits_potential
    if (
        has_potential
        and not solver.takes_latent
        and (context.recipe.starts_from_potential or start == "potential")
    ):
        values |= VARIANTS["a potential"]
    if context.pretrained:
        values |= {"learning_rate": given.get("iteration_rate", values["iteration_rate"]), "warm_up": 0.0}
    values["batch_size"] = max(values["batch_size"], 2 * given.get("accumulate", 1))
    values["steps"] = whole_steps(values["steps"], given.get("sampler"))
    return values | solver.bound_settings(given.get("steps", values["steps"]))


def _check_against_data(
    settings: Settings, given: Mapping[str, Any], recipe: Mapping[str, Any], context: RunContext
) -> None:
    space = context.space
    if context.conditioned and (
        settings.potential or settings.calibrate or settings.start in ("sdedit", "pairs")
    ):
        raise InputError("A condition goes with none of potential, calibrate, pairs and the sdedit start.")
    can_fit_potential = context.suits_potential and not context.solver.takes_latent
    if settings.potential and not (context.inherits_potential or can_fit_potential):
        raise InputError(
            f"potential is for vectors of at most {MOST_NUMBERS} numbers, with {FEWEST_SAMPLES} or more a "
            f"side ({_FEWEST_ENCODED} with an encoder), and for {_FEWEST_ENCODED} or more fields. It is not "
            "for the adversarial solver. Leave it out."
        )
    for name in OF_PHOTOS:
        if name in given and given[name] != (recipe[name] or False):
            raise InputError(
                f"{name} = {given[name]} does not fit this run, which is of {describe(space)}. Leave "
                "it out. It is for photos, and an init model keeps its own."
            )
    if bool(settings.standardise) != bool(recipe["standardise"]):
        raise InputError(
            "standardise is for vectors, and an init model or a resumed run keeps its own. Leave it out."
        )
    if settings.calibrate and not context.is_narrow(MOST_CALIBRATED):
        raise InputError(
            f"calibrate is for vectors of at most {MOST_CALIBRATED} numbers, and for an encoder's "
            "coordinates. Leave it out."
        )
    if space.from_noise and settings.dial:
        raise InputError("Outputs are not meant to be like their noise, so there is no dial. Leave it out.")
    if (space.pixels or context.moved.on_grid) and settings.smooth:
        raise InputError("smooth is for tables. Leave it out.")
    if not space.pixels and settings.start == "colour":
        raise InputError("The colour start is for images. Choose another start.")
    if not space.pixels and settings.prior:
        raise InputError("A pretrained prior is for images. Leave prior out, and one is trained.")
    if space.from_noise and (settings.refine or settings.start == "colour") and space.pixels:
        raise InputError(
            "The refiner and the colour start need pictures on both sides, not noise. Leave them out."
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
