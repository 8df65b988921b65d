"""The colour map of a bridge between patches, and how much of the sides' difference it explains."""

from collections.abc import Callable

import torch
from einops import rearrange
from torch import Tensor

from ipmf.images.colours import ColourMap, sampled_pixels
from ipmf.images.patches.marginals import Views
from ipmf.noise import generator

_SMALL_GAP = 0.03  # A squared gap between the mean latents, as a share of their variance.
_DOUBT = 2  # So many times the gap that chance would give is taken off.
_RECOLOURED = 16  # So many pictures show what a map does to the latents.
_SAMPLED_PATCHES, _PIXELS_PER_PATCH = 2**14, 16


def gap_left(colour_map: ColourMap, own: Views, other: Views, encode: Callable[[Tensor], Tensor]) -> float:
    """Measure how far apart the map surely leaves the sides' mean latents, in units of a small gap.

    It is at most 0 between sides that differ only in tone, about 1 between seasons, and 5 between animals.
    """
    first, second = (each.z.mean((0, 2, 3)) for each in (own, other))
    shift = (encode(colour_map(own.x[:_RECOLOURED].float())) - own.z[:_RECOLOURED]).mean((0, 2, 3))
    by_chance = sum(
        each.z.mean((2, 3)).var(0, correction=0) / len(each.pictures.unique()) for each in (own, other)
    )
    gap = (first + shift - second).square() - _DOUBT * by_chance
    return float(gap.mean()) / _SMALL_GAP


def weighted_colour_map(own: Views, other: Views) -> ColourMap:
    """Fit the map between the weighted patches. It spares bare glass, though one side has more tissue."""
    return ColourMap.between(_weighted_pixels(own), _weighted_pixels(other))


def _weighted_pixels(views: Views) -> Tensor:
    """Draw patches by their weights. Return their pixels in order, in as many groups as there are views."""
    count, (rows, columns) = len(views.x), views.z.shape[2:]
    size = count * max(1, _SAMPLED_PATCHES // count)
    drawn = torch.multinomial(views.weights.flatten(), size, True, generator=generator()).sort().values
    picture, row, column = torch.unravel_index(drawn, (count, rows, columns))
    patches = views.x.unflatten(3, (columns, -1)).unflatten(2, (rows, -1))[picture, :, row, :, column]
    pixels = sampled_pixels(patches.flatten(0, 1), _PIXELS_PER_PATCH).float()
    return rearrange(pixels, "(n patch c) pixel 1 -> n c (patch pixel) 1", n=count, c=views.x.shape[1])
