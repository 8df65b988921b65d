"""Every default that depends on the kind of data, or on another choice. `defaults.resolve` applies them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ipmf.spaces.base import Space

FEW_COLUMNS, MOST_CALIBRATED = 8, 512
ROWS_PER_COLUMN = 16
"""With fewer, a covariance is mostly noise, and a table cannot be calibrated."""
SMALL_MIXED_ANCHOR = 0.4
"""What then keeps the shares of a mixed table's levels from drifting."""


@dataclass(frozen=True)
class Recipe:
    """The defaults for one kind of data."""

    network: str
    noise: float
    """The factor in its default epsilon. See `scales`."""
    sdedit_calls: int
    """The number of network calls that a trained prior makes for each edit."""
    settings: Mapping[str, Any]
    starts_from_potential: bool = True
    """Whether a potential is also the start. A Gaussian one may be too far off for IPF to mend."""
    width: int | None = None
    """That of the network between an encoder's coordinates, where their number is a poor guide."""


_VECTORS = {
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
}
# A step on so few numbers costs about the same at any smaller batch, and few steps fit them well.
_FEW_COLUMNS = _VECTORS | {
    "batch_size": 1024,
    "iteration_steps": 60,
    "match_size": 128,
    "first_share": 0.1,
    "steps": 32,
    "simulation_steps": 32,
}
# A mixture cannot follow the corners of one-hot rows, so the network learns it all, in a long first fit.
_MIXED = _VECTORS | {
    "potential": False,
    "first_share": 0.7,
    "first_steps": 2000,
    "learning_rate": 0.04,
    "iteration_rate": 0.005,
    "steps": 32,
}
_COORDINATES = _VECTORS | {"minutes": 10.0, "first_steps": 2000, "edits": 4096, "smooth": False, "dial": True}
_PIXELS = {
    "dial": True,
    "minutes": 10.0,
    "first_share": 0.7,
    "first_steps": 3000,
    "iteration_steps": 250,
    "batch_size": 64,
    "reuse": 4,
    "iteration_rate": 0.005,
    "match_size": 2048,
    "strength": 0.3,
    "edits": 4096,
    "anchor": 0.4,
    "sampler": "bridge",
    "steps": 8,
    "simulation_steps": 8,
}
_FIELDS = _PIXELS | {
    "dial": False,
    "minutes": 2.0,
    "reuse": 2,
    "first_steps": 600,
    "iteration_steps": 100,
    "batch_size": 32,
    "match_size": 256,
    "potential": True,
    "sampler": "splitting",
    "steps": 16,
}
RECIPES = {
    "vectors": Recipe("mlp", 0.1, 128, _VECTORS),
    "few columns": Recipe("mlp", 0.1, 128, _FEW_COLUMNS),
    "mixed tables": Recipe("mlp", 0.1, 128, _MIXED),
    "wide tables": Recipe("mlp", 0.25, 128, _VECTORS | {"components": 64}),
    "pca": Recipe("mlp", 0.01, 128, _COORDINATES | {"components": 64}),
    "colours": Recipe("mlp", 0.01, 128, _COORDINATES),
    "autoencoder": Recipe("mlp", 0.06, 128, _COORDINATES | {"components": 32}, width=256),
    "pixels": Recipe("unet", 0.44, 8, _PIXELS),
    "fields": Recipe("unet", 0.1, 8, _FIELDS, starts_from_potential=False),
    "latents": Recipe("unet", 0.02, 8, _FIELDS | {"dial": True, "minutes": 10.0}),
}
NOISE_FROM_NOISE = 0.5
"""Replaces the `noise` of an encoder's recipe, in a model that generates from noise."""

_UNAIDED = {"potential": False, "calibrate": False, "anchor": 0.0}
VARIANTS: dict[str, Mapping[str, Any]] = {
    # An aid that would hide the user's choice is off.
    "plain": _UNAIDED | {"smooth": False, "dial": False},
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


def recipe_for(space: Space, encoder: str = "none", on_grid: bool = False) -> Recipe:
    """Return the recipe for this data and encoder, whose coordinates may be `on_grid`.

    An encoder with no recipe of its own gets the autoencoder's.
    """
    if on_grid or (encoder == "none" and space.on_grid and not space.pixels):
        return RECIPES["latents" if space.pixels else "fields"]
    if encoder != "none":
        return RECIPES.get(encoder, RECIPES["autoencoder"]) if space.pixels else RECIPES["wide tables"]
    if getattr(space, "choices", None):
        return RECIPES["mixed tables"]
    few = math.prod(space.shape) <= FEW_COLUMNS
    return RECIPES["pixels" if space.pixels else "few columns" if few else "vectors"]
