"""The closed-form map between two sides' colours: Gaussian optimal transport, and then tone curves."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ipmf import gaussians
from ipmf.core.couplings import Pairs
from ipmf.core.reference import Reference
from ipmf.data.marginal import Marginal
from ipmf.nn.grids import SEGMENTS, bend, mixed

_LEVELS = np.linspace(0.002, 0.998, 200)
_STEEPEST = 3.0  # The largest slope of a tone curve. More would turn a smooth sky into bands.
_FOLDS, _DOUBT, _ROUNDS = 8, 4.0, 3
_MOST_PICTURES, _MOST_VALUES = 2048, 2**21  # Bounds on the pictures and values sampled from a side.


@dataclass(frozen=True)
class Colours:
    """The mean (c,) and covariance (c, c) of some pixels."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, pixels: Tensor) -> "Colours":
        rows = _by_channel(pixels).double()
        return cls(rows.mean(1), torch.atleast_2d(rows.cov(correction=0)))


@dataclass(frozen=True)
class ColourMap:
    origin: Colours
    destination: Colours
    """The destination's colours with the tone curves undone."""
    curves: Tensor
    """Each channel's evenly spaced knots, and the offset added at each: (2, c, SEGMENTS + 1)."""

    @classmethod
    def between(cls, origin: Tensor, destination: Tensor) -> "ColourMap":
        """Fit the map to pixels sampled from each picture of both sides, (pictures, c, k, 1).

        The curves match each channel's histogram, as far as the pictures agree that they are needed.
        The curves change the covariance, so they and the linear map are fitted alternately.
        """
        found = cls(Colours.of(origin), Colours.of(destination), flat_curves(origin.shape[1]))
        trust = _trust(found.linear(origin), destination)
        for _ in range(_ROUNDS if trust else 0):
            unbent = _unbent(found.curves, destination)
            found = cls(found.origin, Colours.of(unbent), found.curves)
            values, bends = _matching_curves(found.linear(origin), destination)
            found = cls(found.origin, found.destination, torch.stack([values, trust * bends]))
        return found

    @cached_property
    def gain(self) -> Tensor:
        """The one symmetric, positive G with G A G = B, for the two covariances A and B."""
        return gaussians.gain(self.origin.covariance, self.destination.covariance)

    def linear(self, x: Tensor) -> Tensor:
        gain, shift, _ = self.parts(x)
        return mixed(gain, x) + shift[:, None, None]

    def __call__(self, x: Tensor) -> Tensor:
        return recoloured(x, *self.parts(x))

    def parts(self, like: Tensor) -> list[Tensor]:
        """Return the gain, shift and curves, with the type and device of `like`."""
        parts = self.gain, self.destination.mean - self.gain @ self.origin.mean, self.curves
        return [part.to(like.dtype).to(like.device) for part in parts]


def recoloured(x: Tensor, gain: Tensor, shift: Tensor, curves: Tensor) -> Tensor:
    """Apply a colour map to pictures (n, c, h, w), and clip the result to [-1, 1]."""
    y = mixed(gain, x) + shift[:, None, None]
    return (y + bend(curves, y)).clamp(-1, 1)


def colour_maps(pixels: Sequence[Tensor]) -> list[ColourMap]:
    """Fit each direction's colour map to the two sides' `side_pixels`."""
    return [ColourMap.between(pixels[origin], pixels[1 - origin]) for origin in (0, 1)]


def side_pixels(pictures: Callable[[int], Iterator[Tensor]], count: int | None, channels: int) -> Tensor:
    """Sample pixels from each of `count` pictures, within the size limits: (pictures, c, k, 1)."""
    count = min(count or _MOST_PICTURES, _MOST_PICTURES)
    each = max(16, min(4096, _MOST_VALUES // (count * channels)))
    return torch.stack([sampled_pixels(picture, each) for picture in pictures(count)])


def sampled_pixels(picture: Tensor, count: int) -> Tensor:
    """Pick pixels (c, count, 1) from a picture (c, h, w), spread evenly by golden-ratio steps."""
    places = (torch.arange(count).double() * (5**0.5 - 1) / 2).frac() * picture[0].numel()
    return picture.flatten(1)[:, places.long(), None]


def flat_curves(channels: int) -> Tensor:
    flat = torch.stack([torch.arange(SEGMENTS + 1) * (2 / SEGMENTS) - 1, torch.zeros(SEGMENTS + 1)])
    return flat[:, None].expand(-1, channels, -1)


def _matching_curves(pixels: Tensor, destination: Tensor) -> Tensor:
    curves = []
    for own, wanted in zip(_quantiles(pixels), _quantiles(destination), strict=True):
        values = np.linspace(own[0], max(own[-1], own[0] + 1e-3), SEGMENTS + 1)
        rises, run = np.diff(np.interp(values, own, wanted)), values[1] - values[0]
        curve = np.append(0, rises.clip(run / _STEEPEST, run * _STEEPEST).cumsum())
        curves.append([values, curve - values + np.mean(wanted - np.interp(own, values, curve))])
    return torch.tensor(np.array(curves)).float().transpose(0, 1)


def _trust(pixels: Tensor, destination: Tensor) -> float:
    """Score from 0 to 1 how far the histograms' mismatch exceeds what the choice of pictures explains."""
    if min(len(pixels), len(destination)) < _FOLDS:
        return 0.0

    def shapes(side: Tensor) -> np.ndarray:
        """Return leave-one-fold-out quantiles, standardised since the linear map fits mean and scale."""
        found = np.array([_quantiles(side[torch.arange(len(side)) % _FOLDS != k]) for k in range(_FOLDS)])
        return (found - found.mean(2, keepdims=True)) / (found.std(2, keepdims=True) + 1e-6)

    mismatch = shapes(pixels) - shapes(destination)
    by_chance = (_FOLDS - 1) * mismatch.var(0).mean()  # The jackknife's variance.
    ratio = np.square(mismatch.mean(0)).mean() / (_DOUBT * by_chance + 1e-8)
    return float(1 - 1 / ratio**2) if ratio > 1 else 0.0


def _unbent(curves: Tensor, pixels: Tensor) -> Tensor:
    channels = zip(*curves, pixels.unbind(1), strict=True)
    undone = [x - torch.from_numpy(np.interp(x, values + bends, bends)) for values, bends, x in channels]
    return torch.stack(undone, 1)


def _quantiles(pixels: Tensor) -> np.ndarray:
    ordered = np.sort(_by_channel(pixels).numpy())
    return ordered[:, (_LEVELS * ordered.shape[1]).astype(int)].astype(float)


def _by_channel(pixels: Tensor) -> Tensor:
    return pixels.transpose(0, 1).flatten(1)


def colour(back: ColourMap, x_0: Tensor, x_1: Tensor, reference: Reference) -> Pairs:
    """Pair each picture with itself in the other side's colours."""
    return back(x_1), x_1


def colour_of_a_label(back: ColourMap, x_0: Tensor, x_1: Tensor, reference: Reference) -> Pairs:
    """Pair as `colour` does, then shift to this label's mean colour, since the map covers all labels."""
    mapped = back(x_1)
    return (mapped + (x_0 - mapped).mean((0, 2, 3), keepdim=True)).clamp(-1, 1), x_1


def colour_maps_of(sides: Sequence[Marginal], channels: int, most: int = sys.maxsize) -> list[ColourMap]:
    """Fit each direction's colour map, from at most `most` pictures a side."""
    pixels = [side_pixels(side.each_up_to, min(side.count or most, most), channels) for side in sides]
    return colour_maps(pixels)
