"""The colour map of a bridge between patches, and how much of the sides' difference it explains."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ipmf.images.colours import ColourMap, recoloured, sampled_pixels
from ipmf.images.patches.encoder import as_rows
from ipmf.images.patches.label_shift import shifted_colour_map
from ipmf.images.patches.marginals import Views

# A small squared gap between the mean latents is a share of their variance, plus one of the gap closed.
_OF_VARIANCE, _OF_CLOSED = 0.03, 0.25
_DOUBT = 2  # So many times the gap that chance would give is taken off.
_CLEARLY = 0.5  # The largest ratio of the second map's gap to the first's. It is near 1 on photographs.
_RECOLOURED = 16  # So many pictures show what a map does to the latents.
_PIXELS, _FITTED_PIXELS = 512, 4096  # Sampled from each picture, and from all of a side's.
_NEWTON_STEPS = 10

Encode = Callable[[Tensor], Tensor]


def tone_buffers(plain: ColourMap, own: Views, other: Views, encode: Encode, steps: int) -> dict[str, Tensor]:
    """Return what a `PatchDecoder` holds of its colour map. `strength` is the most that it may be given."""
    parts, left, is_shifted = _best_colour_map(plain, own, other, encode, steps)
    gap = torch.tensor(left)
    # Past a small gap, the map would also change what the sides share, such as the sky.
    tone, chance = (2 - gap).clamp(0, 1), (1 - gap).clamp(0, 1)
    # Under label shift the critic asks for the destination's shares, and so moves outlines.
    strength = 1 - is_shifted * tone
    found = dict(zip(("gain", "shift", "curves"), parts, strict=True))
    return found | {"tone": tone, "chance": chance, "strength": strength}


def _best_colour_map(
    plain: ColourMap, own: Views, other: Views, encode: Encode, steps: int
) -> tuple[Sequence[Tensor], float, bool]:
    """Return a map's gain, shift and curves, the gap that it surely leaves, and if it is under label shift.

    The `plain` map is the more exact on photographs. So the map under label shift, which takes `steps` to
    fit, must leave a clearly smaller gap. With no steps it is not tried.
    """
    parts = plain.parts(own.z)
    gap, doubt = _gap_left(parts, own, other, [torch.ones(len(each.x)) for each in (own, other)], encode)
    if gap <= doubt or not steps:
        return parts, gap - doubt, False
    x, y = (torch.stack([sampled_pixels(x, _PIXELS) for x in each.x]).float() for each in (own, other))
    origin, destination = (as_rows(each[:, :, : 1 + _FITTED_PIXELS // len(each)]) for each in (x, y))
    shifted = shifted_colour_map(origin, destination, steps)
    smaller, its_doubt = _gap_left(shifted, own, other, overlap_weights(recoloured(x, *shifted), y), encode)
    is_clear = smaller < _CLEARLY * gap
    return (shifted, smaller - its_doubt, True) if is_clear else (parts, gap - doubt, False)


def overlap_weights(x: Tensor, y: Tensor) -> list[Tensor]:
    """Weigh two sides' pictures so that their colours have equal moments (Li, Morgan and Zaslavsky 2018).

    A picture's weight is the chance that it is from the other side, by logistic regression.
    """
    moments = torch.cat([torch.cat([each, each.square()], 1).mean((2, 3)) for each in (x, y)]).double()
    rows = torch.cat([(moments - moments.mean(0)) / (moments.std(0) + 1e-6), moments[:, :1] ** 0], 1)
    sides = (torch.arange(len(rows)) >= len(x)).double()
    masses = len(rows) / 2 / torch.where(sides > 0, len(y), len(x))
    slopes = rows.new_zeros(rows.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = (rows @ slopes).sigmoid()
        hessian = (rows.T * masses * chances * (1 - chances)) @ rows + torch.eye(len(slopes))
        slopes = slopes - torch.linalg.solve(hessian, rows.T @ (masses * (chances - sides)) + slopes)
    return [*((rows @ slopes).sigmoid() - sides).abs().float().tensor_split([len(x)])]


def _gap_left(
    parts: Sequence[Tensor], own: Views, other: Views, weights: Sequence[Tensor], encode: Encode
) -> tuple[float, float]:
    """Measure how far apart a map leaves the weighted pictures' mean latents, and how much may be chance.

    Both are in units of a small gap. The gap is about 1 between seasons, and 5 between animals.
    """
    means, shares = [each.z.mean((2, 3)) for each in (own, other)], [each / each.sum() for each in weights]
    some = torch.searchsorted(shares[0].cumsum(0), (torch.arange(_RECOLOURED) + 0.5) / _RECOLOURED)
    shift = (encode(recoloured(own.x[some].float(), *parts)) - own.z[some]).mean((0, 2, 3))
    before = (means[0].mean(0) - means[1].mean(0)).square().mean()
    after = (shares[0] @ means[0] + shift - shares[1] @ means[1]).square().mean()
    by_chance = sum(
        z.var(0, correction=0).mean() / len(each.pictures.unique())
        for z, each in zip(means, (own, other), strict=True)
    )
    unit = _OF_VARIANCE + _OF_CLOSED * (before - after).clamp_min(0)
    return float(after / unit), float(_DOUBT * by_chance / unit)
