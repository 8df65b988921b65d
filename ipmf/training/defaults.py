"""The defaults that depend on the data: its recipe, epsilon, and the sizes of the encoder and the network."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor

from ipmf.data.space import Space
from ipmf.encoders import ENCODERS
from ipmf.encoders.codec import CodecConfig, latent_space
from ipmf.encoders.external import External
from ipmf.errors import InputError
from ipmf.hardware import by_device
from ipmf.nn import registry
from ipmf.nn.potential import FEWEST_SAMPLES, MOST_NUMBERS
from ipmf.settings import DEFAULTS, Settings
from ipmf.training.checks import blaming_network, check_fits

FEW_COLUMNS, MOST_CALIBRATED = 8, 512
ROWS_PER_COLUMN = 16
"""With fewer, a covariance is mostly noise, and a table cannot be calibrated."""
FEWEST_ENCODED = 16  # The fewest samples a side for fitting a potential to latents, or to a grid.
_Space = TypeVar("_Space", bound=Space)


@dataclass(frozen=True)
class Recipe:
    """The defaults for one sort of problem."""

    network: str
    noise: float
    """The factor in its default epsilon. See `Defaults.epsilon`."""
    settings: Mapping[str, Any]
    starts_from_potential: bool = True
    """Whether a potential is also the initial coupling. A Gaussian one may be too far off for IPF."""

    def but(self, noise: float | None = None, **settings: Any) -> "Recipe":
        """Return this recipe with some changes."""
        return replace(self, noise=noise or self.noise, settings={**self.settings, **settings})


VECTORS = Recipe(
    "mlp",
    0.1,
    {
        "minutes": 2.0,
        "first_share": 0.15,
        "first_steps": 600,
        "iteration_steps": 100,
        "batch_size": 512,
        "reuse": 8,
        "iteration_rate": 0.02,
        "match_size": 256,
        "strength": 0.3,
        "edits": 32768,
        "potential": True,
        "calibrate": True,
        "smooth": True,
        "sampler": "splitting",
        "steps": 16,
        "simulation_steps": 16,
    },
)
# A step on so few numbers costs about the same at any smaller batch, and few steps fit them well.
SHORT_VECTORS = VECTORS.but(
    batch_size=1024, iteration_steps=60, match_size=128, first_share=0.1, steps=32, simulation_steps=32
)
# At so small an epsilon an iteration changes little. So the start, and a long first fit, must be good.
GRADIENT = replace(VECTORS, network="gradient", starts_from_potential=False).but(
    0.01,
    first_share=0.85,
    first_steps=1500,
    learning_rate=0.05,
    iteration_rate=0.002,
    match_size=1024,
    anchor=0.4,
    sampler="half-noise",
    steps=32,
)
ENCODED = VECTORS.but(0.25, components=64)
GRIDS = replace(VECTORS, network="unet", starts_from_potential=False).but(
    first_share=0.7,
    batch_size=32,
    reuse=2,
    iteration_rate=0.005,
    edits=4096,
    anchor=0.4,
    calibrate=False,
    smooth=False,
    simulation_steps=8,
)
NOISE_FROM_NOISE = 0.5
"""Replaces the `noise` of an encoder's recipe, in a model that generates from noise."""

_UNAIDED = {"potential": False, "calibrate": False, "anchor": 0.0}
VARIANTS: dict[str, Mapping[str, Any]] = {
    # An aid that would hide the user's choice is off.
    "plain": _UNAIDED | {"smooth": False},
    "one-directional IMF": _UNAIDED,
    "the start independent, reference or identity": {"potential": False, "anchor": 0.0},
    "any other start but ot and potential": _UNAIDED,
    "another network, or no preconditioning": {"potential": False},
    "a condition": {"potential": False, "calibrate": False},
    "adam": {"learning_rate": 1e-3, "iteration_rate": 1e-3},
    # Little may be left to learn, and a pair that is used again then teaches only its noise.
    "a potential": {"start": "potential", "anchor": 0.0, "reuse": 2, "simulation_steps": 8},
}
"""What each choice changes in a recipe. A run prints those changes."""


@dataclass(frozen=True)
class Defaults(Generic[_Space]):
    """Chooses by the shape of the states alone. A kind of data overrides what it knows better."""

    space: _Space
    real: Sequence[Tensor]
    """Some states of each side."""
    codec: CodecConfig | None = None
    as_gradient: bool = False
    """Whether to learn the drift as a gradient, at a small epsilon, if the data suits that."""

    recipes: ClassVar[Mapping[str, Recipe]] = {}
    """The recipes that the manual lists for this kind of data."""
    dial_needs_training: ClassVar[bool] = True

    @property
    def latent_space(self) -> Space:
        return latent_space(self.space, self.codec)

    @property
    def recipe(self) -> Recipe:
        encoder = self.codec["encoder"]["name"] if self.codec else "none"
        return self.recipe_for(encoder, self.latent_space.on_grid)

    def recipe_for(self, encoder: str, on_grid: bool) -> Recipe:
        """Return the recipe for a bridge behind that `encoder`, whose latents may be `on_grid`."""
        if on_grid or encoder != "none":
            return GRIDS if on_grid else ENCODED
        return SHORT_VECTORS if math.prod(self.space.shape) <= FEW_COLUMNS else VECTORS

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every setting's default, before any variant."""
        return {**DEFAULTS, **self.recipe.settings, **self.settings()}

    def starts_from_potential(self, start: str | None) -> bool:
        """Whether a run with a potential gets that variant, given the user's `start`, if any."""
        return self.recipe.starts_from_potential or (
            start == "potential" if start else self.potential_suffices
        )

    def epsilon(self) -> float:
        """Return the default epsilon. docs/settings.md has the formulas."""
        if not self.codec:
            return self.unencoded_epsilon()
        return (NOISE_FROM_NOISE if self.space.from_noise else self.recipe.noise) * self.latent_space.scale**2

    def unencoded_epsilon(self) -> float:
        """Return the default epsilon of a bridge that moves the states themselves."""
        return self.recipe.noise * self.space.scale**2

    def settings(self) -> dict[str, Any]:
        """Return the settings that the data and the encoder settle, with unsuitable aids turned off."""
        found: dict[str, Any] = {"epsilon": float(f"{self.epsilon():.3g}"), "layout": self.space.layout}
        found |= {} if self.suits_potential else {"potential": False}
        found |= {} if self.is_narrow(MOST_CALIBRATED) else {"calibrate": False}
        if self.codec:
            name = found["encoder"] = self.codec["encoder"]["name"]
            found["components"] = None if name == External.name else self.codec["encoder"]["size"]
            found["refine"] = bool(self.codec["refiner"])
        return found

    def check(self, settings: Settings, given: Mapping[str, Any]) -> list[str]:
        """Refuse settings that do not suit the data, and return notices of those that suit it badly."""
        if bool(settings.standardise) != bool(self.settings().get("standardise")):
            raise InputError(
                "standardise is for vectors, and an init model or a resumed run keeps its own. Leave it out."
            )
        if settings.calibrate and not self.is_narrow(MOST_CALIBRATED):
            raise InputError(
                f"calibrate is for vectors of at most {MOST_CALIBRATED} numbers, and for an encoder's "
                "latents. Leave it out."
            )
        if self.space.from_noise and settings.dial:
            raise InputError(
                "Outputs are not meant to be like their noise, so there is no dial. Leave it out."
            )
        if settings.smooth and not self.recipe.settings["smooth"]:
            raise InputError("smooth is for tables. Leave it out.")
        return []

    def check_memory(self, given: Mapping[str, Any], device: torch.device, encoder: str, ours: bool) -> None:
        """Refuse sizes that cannot fit, before any state is made. `ours` means ipmf builds the network."""
        if given.keys() & {"size", "width", "depth", "batch_size"}:
            sizes = {"batch_size": self.recipe.settings["batch_size"], **given}
            check_fits(self.space, sizes, device, self.recipe.network if ours else None)

    def codec_config(self, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Size the encoder of that `name`."""
        kind, components = ENCODERS[name], given.get("components")
        most = kind.most_latents(self.space.shape)
        if components and (components > most or (kind.exact_size and components != most)):
            bound = "exactly" if kind.exact_size else "at most"
            raise InputError(
                f"For this data the encoder {name} has {bound} {most} components, not {components}."
            )
        size = most
        if not kind.exact_size:
            size = components or min(most, self.recipe_for(name, False).settings["components"])
        encoder: dict[str, Any] = {"name": name, "size": size, "scale": 1.0}
        if not kind.any_size:  # It keeps distances, so its latents share the states' variance.
            variances = [x.var(0, correction=0).sum() for x in self.real[self.space.from_noise :]]
            variance = max(float(torch.stack(variances).mean()), 1e-4)
            encoder["scale"] = float(f"{math.sqrt(variance / size):.3g}")
        if not kind.keeps_residual:
            device = torch.device(given["device"])
            encoder["width"] = given.get("width") or by_device(device, cpu=64, mps=96, cuda=128)
        return {"encoder": encoder, "refiner": None}

    def network_config(self, settings: Settings, rows: int | None) -> registry.NetworkConfig:
        """Size the bridge's network. The smaller side has `rows` samples, or None if both are endless."""
        space, name, width = self.latent_space, settings.network or self.recipe.network, settings.width
        size = math.prod(space.shape)
        is_default_mlp = name in ("mlp", "gradient") and not (width or space.on_grid)
        if is_default_mlp and rows and rows < FEWEST_SAMPLES and size > FEW_COLUMNS:
            # A network with more weights than the data has numbers fits their noise.
            width = min(256, max(16, 8 * math.ceil(math.sqrt(rows * size / 10) / 8)))
        with blaming_network(name, space.shape):
            return registry.configure(name, space.shape, torch.device(settings.device), width, settings.depth)

    @property
    def potential_suffices(self) -> bool:
        """Whether the samples are too few to show anything that a Gaussian potential leaves out.

        It is then the better start, since a network would learn the chance pairs of `ot` by heart.
        """
        return False

    def is_narrow(self, most: int) -> bool:
        """Whether the bridge moves vectors of at most that many numbers."""
        return not self.latent_space.on_grid and math.prod(self.latent_space.shape) <= most

    @property
    def suits_potential(self) -> bool:
        is_spectral = self.latent_space.on_grid and not self.latent_space.bounded
        is_simple = self.codec or is_spectral or self.recipe is GRADIENT
        enough = min(map(len, self.real)) >= (FEWEST_ENCODED if is_simple else FEWEST_SAMPLES)
        return enough and (is_spectral or self.is_narrow(MOST_NUMBERS))
