"""The defaults of images."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from ipmf.encoders import ENCODERS
from ipmf.errors import InputError
from ipmf.hardware import by_device
from ipmf.images.framing import REFINED, SMALLEST_PHOTO
from ipmf.images.patches import dinov2
from ipmf.images.patches.encoder import Patches, Textures
from ipmf.images.patches.features import PIXELS, PRETRAINED
from ipmf.images.pixels import contrast
from ipmf.images.space import ImageSpace, PhotoSpace
from ipmf.nn import registry
from ipmf.settings import OF_PHOTOS, Settings
from ipmf.training.checks import check_fits
from ipmf.training.defaults import GRIDS, VECTORS, Defaults, Recipe

_LATENT = VECTORS.but(0.01, minutes=10.0, first_steps=2000, edits=4096, smooth=False)
_PATCHES = _LATENT.but(0.02, components=32, potential=False, reweight=True, steps=8, simulation_steps=8)
_RECIPES = {
    "pca": _LATENT.but(components=64),
    **dict.fromkeys(REFINED, _PATCHES),
    "colours": _LATENT,
    "autoencoder": _LATENT.but(0.06, components=32),
    "pixels": replace(GRIDS, starts_from_potential=True).but(
        0.44,
        minutes=10.0,
        first_steps=3000,
        iteration_steps=250,
        batch_size=64,
        reuse=4,
        match_size=2048,
        potential=False,
        sampler="bridge",
        steps=8,
    ),
    "latents": replace(GRIDS, starts_from_potential=True).but(0.02, minutes=10.0),
}
_CODE_WIDTH = 256  # The bridge network's width behind an autoencoder, whose few latents would undersize it.
_ENCODED_BATCH = 6  # With an encoder, batch_size counts latents, and pictures come in small batches.
_CRITIC_KEPT = 32  # Memory that a refiner's critic keeps for an output and a real picture, in pictures.


class ImageDefaults(Defaults[ImageSpace]):
    recipes, dial_needs_training = _RECIPES, False

    def recipe_for(self, encoder: str, on_grid: bool) -> Recipe:
        """An encoder with no recipe of its own gets the autoencoder's."""
        name = "pixels" if encoder == "none" else "latents" if on_grid else encoder
        return _RECIPES.get(name, _RECIPES["autoencoder"])

    def unencoded_epsilon(self) -> float:
        # Costs between unrelated pairs differ by an amount that grows as sqrt(size), so epsilon does too.
        return self.recipe.noise * contrast(self.real) * math.sqrt(math.prod(self.space.shape))

    def settings(self) -> dict[str, Any]:
        space, found = self.space, super().settings() | {"flip": self.space.flip or None}
        if isinstance(space, PhotoSpace):
            found |= {"photos": True, "working_size": space.working_size, "flip": space.flip}
        if self.codec and self.codec["refiner"]:
            is_large = min(space.shape[-2:]) >= SMALLEST_PHOTO or space.any_size
            is_offline = self.codec["encoder"]["name"] == Textures.name
            found["critic_features"] = PRETRAINED if is_large and not is_offline else PIXELS
        return found

    def check(self, settings: Settings, given: Mapping[str, Any]) -> list[str]:
        found = self.settings()
        for name in OF_PHOTOS:
            if name in given and given[name] != (found.get(name) or False):
                raise InputError(
                    f"{name} = {given[name]} does not fit this run, which is of {self.space.describe()}. "
                    "Leave it out. It is for photos, and an init model keeps its own."
                )
        if self.space.from_noise and (settings.refine or settings.start == "colour"):
            raise InputError(
                "The refiner and the colour start need pictures on both sides, not noise. Leave them out."
            )
        if settings.reweight and settings.encoder not in REFINED:
            raise InputError(f"reweight is for the encoders {' and '.join(REFINED)}. Leave it out.")
        is_kept = settings.refine and settings.encoder not in REFINED
        kept = "this model's refiner is of format 3, and stays as it is. Only its bridge is trained"
        return [*super().check(settings, given), *[kept] * bool(is_kept)]

    def check_memory(self, given: Mapping[str, Any], device: torch.device, encoder: str, ours: bool) -> None:
        """With an encoder, what takes the memory is both directions' refiners."""
        if encoder == "none" or not given.keys() & {"size", "width", "depth", "batch_size"}:
            return super().check_memory(given, device, encoder, ours)
        batch_size = given.get("batch_size", self.recipe.settings["batch_size"])
        rows = math.ceil(batch_size / given.get("accumulate", 1))
        sizes = {"batch_size": 2 * min(rows, _ENCODED_BATCH), "width": given.get("width")}
        return check_fits(self.space, sizes, device, "photo" if ours else None, _CRITIC_KEPT)

    def codec_config(self, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Size any refiner too."""
        config = super().codec_config(name, given)
        if given.get("refine", name in REFINED) != (name in REFINED):
            raise InputError(
                f"The encoders {' and '.join(REFINED)} always have a refiner, and no other has one. Leave "
                "out refine, or else encoder."
            )
        if name not in REFINED:
            return config
        width = given.get("width") or by_device(torch.device(given["device"]), cpu=32, mps=48, cuda=64)
        view = self.space.view if isinstance(self.space, PhotoSpace) else min(self.space.shape[1:])
        pretrained = {"source": dinov2.SOURCE, "revision": dinov2.REVISION} if name == Patches.name else {}
        encoder = config["encoder"] | {"stride": 16 if view >= dinov2.LARGE_VIEW else 8} | pretrained
        widths = [width * level for level in (1, 2, 3)]
        return {
            "encoder": encoder,
            "refiner": {"widths": widths, "latents": encoder["size"], "aligned": self.space.aligned},
        }

    def network_config(self, settings: Settings, rows: int | None) -> registry.NetworkConfig:
        """With one of ipmf's encoders, the setting `width` is the autoencoder's or the refiner's."""
        if settings.encoder in ENCODERS:
            width = _CODE_WIDTH if self.recipe is _RECIPES["autoencoder"] else None
            settings = replace(settings, width=width)
        return super().network_config(settings, None if settings.encoder in REFINED else rows)
