"""The defaults that are measured from some states of each side: epsilon, and the sizes of the networks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ipmf.codec import CodecConfig, coordinates
from ipmf.encoders import ENCODERS
from ipmf.errors import InputError
from ipmf.hardware import by_device
from ipmf.nn.potential import FEWEST_SAMPLES
from ipmf.settings import Settings
from ipmf.spaces.base import Space
from ipmf.spaces.pixels import contrast
from ipmf.spaces.vectors import VectorSpace
from ipmf.training.recipes import FEW_COLUMNS, NOISE_FROM_NOISE, Recipe, recipe_for

# Epsilon over a column's variance: the largest by default, and the ratio above which a warning is given.
_MOST_NOISE, _SWAMPING = 0.5, 2
_LEAST_NOISE = 0.02  # The least default epsilon, over the columns' mean variance.
_MOST_SHARP, _MOST_OF_POINTS = 32, 3


def recipe_of(space: Space, codec: CodecConfig | None) -> Recipe:
    return (
        recipe_for(space, codec["encoder"]["name"], coordinates(space, codec).on_grid)
        if codec
        else recipe_for(space)
    )


def default_epsilon(space: Space, real: Sequence[Tensor], codec: CodecConfig | None = None) -> float:
    """Return the default epsilon. docs/settings.md has the formulas."""
    noise = recipe_of(space, codec).noise
    # Costs between unrelated pairs differ by an amount that grows as sqrt(size), so epsilon does too.
    growth = math.sqrt(math.prod(space.shape))
    if codec:
        epsilon = (NOISE_FROM_NOISE if space.from_noise else noise) * coordinates(space, codec).scale ** 2
    elif isinstance(space, VectorSpace):
        variances = _variances(space, real)
        narrowest = 1 if space.scales else min(1, float(variances.where(variances > 0, 1).min()))
        # More noise would blur one level into another, or swamp the detail of a field.
        growth = 1 if space.choices or space.on_grid else growth
        epsilon = min(noise * growth, max(_LEAST_NOISE, _MOST_NOISE * narrowest)) * space.scale**2
    else:
        epsilon = noise * contrast(real) * growth
    return epsilon


def swamped(space: Space, real: Sequence[Tensor], epsilon: float) -> list[str]:
    """Return a warning if white noise is far wider than some column."""
    if not isinstance(space, VectorSpace) or space.scales:
        return []
    variances = _variances(space, real) * space.scale**2
    lost = (variances > 0) & (epsilon > _SWAMPING * variances)
    if not lost.any():
        return []
    column, others = int(variances.where(lost, math.inf).argmin()), int(lost.sum()) - 1
    which = f"{space.names[column]} (variance {variances[column]:.3g})" + f" and {others:,} more" * bool(
        others
    )
    return [
        f"epsilon {epsilon:g} swamps {which}: outputs keep little of their input there, and may be too wide. "
        "Lower it, or leave it out to get a noise that suits each column"
    ]


def bridge_width(space: Space, settings: Settings) -> int | None:
    """Return the width of the bridge's network, if set. With our encoders of pictures, `width` is theirs."""
    if space.pixels and settings.encoder in ENCODERS:
        return recipe_for(space, settings.encoder).width
    return settings.width


def small_table_width(space: Space, count: int | None) -> int | None:
    """Return a narrow network width for a small table of `count` rows, or None for other data.

    A network with more weights than the table has numbers fits their noise, and its outputs are too narrow.
    """
    size = math.prod(space.shape)
    if space.on_grid or count is None or count >= FEWEST_SAMPLES or size <= FEW_COLUMNS:
        return None
    return min(256, max(16, 8 * math.ceil(math.sqrt(count * size / 10) / 8)))


def sharp_columns(space: Space, settings: Settings, rows: int | None) -> int:
    """Return how many columns the network sees finely: those of a mixed table, or of many points in space."""
    if not isinstance(space, VectorSpace) or space.on_grid or settings.encoder != "none":
        return 0
    are_points = not settings.potential and (rows or FEWEST_SAMPLES) >= FEWEST_SAMPLES
    most = _MOST_SHARP if space.choices else _MOST_OF_POINTS * are_points
    return len(space.offset) if len(space.offset) <= most else 0


def codec_config(name: str, given: Mapping[str, Any], space: Space, real: Sequence[Tensor]) -> CodecConfig:
    """Size the encoder of that `name`, and its refiner."""
    kind, device, components = ENCODERS[name], torch.device(given["device"]), given.get("components")
    most = kind.most_coordinates(space.shape)
    if components and (components > most or (kind.any_size and components != most)):
        bound = "exactly" if kind.any_size else "at most"
        raise InputError(f"For this data the encoder {name} has {bound} {most} components, not {components}.")
    size = most if kind.any_size else components or min(most, recipe_for(space, name).settings["components"])
    encoder: dict[str, Any] = {"name": name, "size": size, "scale": 1.0}
    if not kind.any_size:  # It keeps distances, so its coordinates share the states' variance.
        variance = torch.stack([x.var(0, correction=0).sum() for x in real[space.from_noise :]]).mean()
        encoder["scale"] = float(f"{math.sqrt(max(float(variance), 1e-4) / size):.3g}")
    if not kind.carries:
        encoder["width"] = given.get("width") or by_device(device, cpu=64, mps=96, cuda=128)
    if given.get("refine") and not space.pixels:
        raise InputError("The refiner is for images. Leave out refine.")
    if not given.get("refine", space.pixels and kind.carries and not given.get("plain")):
        return {"encoder": encoder, "refiner": None}
    width = given.get("width") or by_device(device, cpu=32, mps=48, cuda=64)
    first = width * 3 // 2 if kind.any_size else width  # Scenes gain mostly texture, which is made there.
    refiner = {
        "widths": [first, 2 * width, 3 * width, 4 * width][: 4 if max(space.shape[1:]) > 16 else 2],
        "aligned": not kind.any_size,
    }
    return {"encoder": encoder, "refiner": refiner}


def _variances(space: VectorSpace, real: Sequence[Tensor]) -> Tensor:
    """The variance of each column of numbers, or of each channel, averaged over the sides."""
    found = torch.stack([(x - x[0]).flatten(1).var(0, correction=0) for x in real]).mean(0)
    return found.view(len(space.offset), -1).mean(1) if space.on_grid else found[: len(space.offset)]
