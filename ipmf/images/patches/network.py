"""The network of a patch decoder."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, leaky_relu, pixel_unshuffle, silu

from ipmf.hardware import full_precision, laid_out
from ipmf.images.patches.frames import cycle_spun
from ipmf.images.refiner import with_blotches
from ipmf.nn.layers import zeroed
from ipmf.nn.photo import Conv, enlarged, fine_detail, limited

_GUIDE_WIDTH = 128


class GuidedNet(nn.Module):
    """A local U-Net like `PhotoNet`, whose blocks are scaled and shifted by a coarse map, the guide."""

    def __init__(self, channels: int, widths: Sequence[int], guide: int) -> None:
        super().__init__()
        fine = max(widths[0] // 2, 2 * channels)
        self.guide = nn.ModuleList([Conv(guide, _GUIDE_WIDTH), nn.Conv2d(_GUIDE_WIDTH, _GUIDE_WIDTH, 1)])
        self.modulations = nn.ModuleList(nn.Conv2d(_GUIDE_WIDTH, 2 * width, 1) for width in widths)
        self.noise_gains = nn.ParameterList(torch.randn(width, 1, 1) / 5 for width in widths[1:])
        self.enter, self.fine = Conv(4 * (channels + 1), widths[0]), Conv(channels, fine)
        self.down = nn.ModuleList(nn.Conv2d(narrow, wide, 2, 2) for narrow, wide in pairwise(widths))
        self.encoder, self.decoder = (
            nn.ModuleList(map(_Block, widths[1:])),
            nn.ModuleList(map(_Block, widths)),
        )
        self.up = nn.ModuleList(nn.Conv2d(wide, narrow, 1) for narrow, wide in pairwise([fine, *widths]))
        self.leave = zeroed(nn.Conv2d(fine, channels + 3, 1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def take_condition(self, size: int) -> None:
        self.given = nn.Parameter(torch.randn(size, _GUIDE_WIDTH) / 2)

    def forward(
        self, x: Tensor, noise: Tensor, guide: Tensor, condition: Tensor | None, spun: bool = False
    ) -> Tensor:
        """If `spun`, average over shifts of the picture, so that the output moves with it."""
        guide = self.guide[0](laid_out(guide))
        guide = guide if condition is None else guide + (condition @ self.given)[..., None, None]
        guide = silu(self.guide[1](silu(guide)))
        if not spun:
            entered = self._entered(x := laid_out(x), noise)
            return self._fine(x, self._coarse(entered, noise, guide) + entered, guide)

        # Each shift draws other textures, and their mean is faint. So the coarse levels are averaged first,
        # and the finest level draws their mean at full contrast.
        def coarse(x: Tensor, noise: Tensor) -> Tensor:
            return enlarged(self._coarse(self._entered(x, noise), noise, guide), 2)

        def fine(x: Tensor, noise: Tensor, mean: Tensor) -> Tensor:
            return self._fine(laid_out(x), avg_pool2d(mean, 2) + self._entered(x, noise), guide)

        return cycle_spun(fine, 2, x, noise, cycle_spun(coarse, 4, x, noise))

    def _entered(self, x: Tensor, noise: Tensor) -> Tensor:
        """Return the finest level's features, which have half the picture's size."""
        return self.enter(laid_out(pixel_unshuffle(torch.cat([x, with_blotches(noise)], 1), 2)))

    def _coarse(self, hidden: Tensor, noise: Tensor, guide: Tensor, level: int = 1) -> Tensor:
        """Return what `level` and the coarser levels add to the features of the level before."""
        side, hidden = 2 ** (level + 1), self.down[level - 1](hidden)
        modulation = spread_over(self.modulations[level](guide), hidden)
        grain = self.noise_gains[level - 1] * side * avg_pool2d(noise, side)
        hidden = self.encoder[level - 1](hidden + grain.to(hidden.dtype), modulation)
        if level < len(self.down):
            hidden = self._coarse(hidden, noise, guide, level + 1) + hidden
        return self._decoded(hidden, modulation, level)

    def _decoded(self, hidden: Tensor, modulation: Tensor, level: int) -> Tensor:
        return enlarged(self.up[level](limited(self.decoder[level](hidden, modulation))), 2)

    def _fine(self, x: Tensor, hidden: Tensor, guide: Tensor) -> Tensor:
        """Turn the finest level's features into the change to `x`."""
        hidden = self._decoded(hidden, spread_over(self.modulations[0](guide), hidden), 0)
        out = self.leave(leaky_relu(hidden + self.fine(x), 0.2))
        # Gains on the input let it fade what is there, which adding alone is slow to learn.
        of_detail, of_all, of_colour = out[:, :3].chunk(3, 1)
        return (
            out[:, 3:]
            + of_detail * fine_detail(x)
            + of_all * x
            + 2 * of_colour * (x - x.mean(1, keepdim=True))
        )


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = Conv(width, width), zeroed(Conv(width, width))

    def forward(self, x: Tensor, modulation: Tensor) -> Tensor:
        # Unnormalised, the features grow tenfold in each block, and the skips drown the coarser levels.
        x, (scale, shift) = limited(x, 1), modulation.chunk(2, 1)
        hidden = self.first(silu(x))
        return x + self.second(silu((hidden + shift).addcmul(hidden, scale)))


def spread_over(coarse: Tensor, like: Tensor) -> Tensor:
    """Interpolate a map (n, c, *grid) to the height and width of `like`."""
    with full_precision(coarse.device):  # On CUDA, autocast would enlarge in float32.
        return interpolate(coarse, like.shape[2:], mode="bilinear")
