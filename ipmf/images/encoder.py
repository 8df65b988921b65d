"""Each picture's colour statistics, for scenes, textures and scans."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ipmf.data.marginal import Marginal
from ipmf.encoders.base import Encoder
from ipmf.images.colours import colour_maps, flat_curves, recoloured, side_pixels
from ipmf.nn.grids import SEGMENTS, mixed

# The floor under each spread, as a share of the mean spread, so that a flat picture has a finite log spread.
_FLOOR = 0.1
# The most that a picture's contrast is stretched after the colour map. More would show its noise.
_MOST_STRETCH = 1.5
_SHUFFLES, _DOUBT = 32, 2.0
# The floor on `trust`, so that draws differ. It lets in a hundredth of the squared error due to chance.
_LEAST_TRUST = 0.1


class ColourStatistics(Encoder):
    """Encodes a picture as its standardised mean and log spread along each principal axis of the colours.

    Decoding applies the colour map of the two whole sides, and then gives the picture its own statistics.
    """

    name, summary = "colours", "{size} colour statistics of each picture"
    any_size = exact_size = True

    axes: Tensor
    floor: Tensor
    centre: Tensor
    unit: Tensor
    gains: Tensor
    shifts: Tensor
    curves: Tensor
    """`gains`, `shifts` and `curves` hold each direction's colour map."""
    trust: Tensor
    """For each direction, how far a picture goes from the colour map's statistics to the bridge's."""

    def __init__(self, shape: tuple[int, ...], size: int, scale: float) -> None:
        super().__init__(shape, size, scale)
        channels = shape[0]
        buffers = {
            "axes": (channels, channels),
            "floor": (channels,),
            "centre": (size,),
            "unit": (size,),
            "gains": (2, channels, channels),
            "shifts": (2, channels),
            "curves": (2, 2, channels, SEGMENTS + 1),
            "trust": (2,),
        }
        for name, sizes in buffers.items():
            self.register_buffer(name, torch.ones(sizes))
        self.curves.copy_(flat_curves(channels))

    @staticmethod
    def most_latents(shape: tuple[int, ...]) -> int:
        return 2 * shape[0]

    def fit(self, sides: Sequence[Marginal], inherited: bool = False, guided: bool = False) -> None:
        pixels = [side_pixels(side.each_up_to, side.count, self.shape[0]) for side in sides]
        maps = colour_maps(pixels)
        if not inherited:
            self._fit_axes(pixels, maps[0].origin.covariance + maps[1].origin.covariance)
        for origin, each in enumerate(maps):
            self.gains[origin], self.shifts[origin], self.curves[origin] = each.parts(self.gains)
            mapped, real = self.encode(each(pixels[origin])), self.encode(pixels[1 - origin])
            self.trust[origin] = 1 if guided else _trust(mapped, real)

    def _fit_axes(self, pixels: list[Tensor], covariance: Tensor) -> None:
        self.axes.copy_(torch.linalg.eigh(covariance).eigenvectors.T)
        spreads = torch.cat([mixed(self.axes, each).std((2, 3)) for each in pixels])
        self.floor.copy_(_FLOOR * spreads.mean(0) + 1e-3)
        statistics = torch.cat([*map(self._statistics, pixels)])
        self.centre.copy_(statistics.mean(0))
        self.unit.copy_(statistics.std(0) + 1e-3)

    def encode(self, x: Tensor) -> Tensor:
        return (self._statistics(x) - self.centre) / self.unit

    def decode(self, z: Tensor, x: Tensor, origin: int, t: float = 1.0) -> Tensor:
        mapped = x.lerp(recoloured(x, self.gains[origin], self.shifts[origin], self.curves[origin]), t)
        own = self._statistics(mapped)
        move, growth = (self.trust[origin] * (z * self.unit + self.centre - own)).chunk(2, 1)
        stretch = growth.exp().clamp(max=_MOST_STRETCH)
        shift = (move + (1 - stretch) * own.chunk(2, 1)[0]) @ self.axes
        return mixed(self.axes.T * stretch[:, None] @ self.axes, mapped) + shift[..., None, None]

    def _statistics(self, x: Tensor) -> Tensor:
        along = mixed(self.axes, x).flatten(2)
        mean = along.mean(2)
        variance = (along - mean[..., None]).square().mean(2)
        return torch.cat([mean, (variance + self.floor**2).log() / 2], 1)


def _trust(mapped: Tensor, real: Tensor) -> float:
    """Estimate the share of the gap between two sets of latents that chance does not explain."""

    def gap(rows: Tensor) -> Tensor:
        first, second = (torch.std_mean(each, 0, correction=0) for each in rows.tensor_split([len(mapped)]))
        return (torch.cat(first) - torch.cat(second)).square().sum()

    pooled = torch.cat([mapped, real])
    by_chance = torch.stack([gap(pooled[torch.randperm(len(pooled))]) for _ in range(_SHUFFLES)]).mean()
    return float((1 - _DOUBT * by_chance / gap(pooled).clamp_min(1e-12)).clamp_min(_LEAST_TRUST))
