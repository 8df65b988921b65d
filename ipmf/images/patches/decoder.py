"""One direction's decoder, which redraws a picture wherever the bridge has moved its patches."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, leaky_relu, pad, pixel_shuffle, pixel_unshuffle, silu

from ipmf.hardware import full_precision, laid_out
from ipmf.images.colours import flat_curves, recoloured
from ipmf.images.patches.encoder import to_multiple
from ipmf.images.patches.frames import Grain, cycle_spun
from ipmf.images.pixels import local_mean
from ipmf.images.refiner import Refiner, with_blotches
from ipmf.nn.grids import tiled
from ipmf.nn.layers import zeroed
from ipmf.nn.photo import Conv, enlarged, fine_detail, limited

_TILE = 1024  # The longest side that the network takes in one call.
_GUIDE_WIDTH = 128
_KNOTS, _SHARPNESS = 21, 4
_OPENING = 0.3  # The gate is 63% open at this share of the mean squared move.


class PatchDecoder(Refiner):
    """Adds a change that is gated by each patch's move, so a picture that does not move stays as it is."""

    mean_move: Tensor
    """The mean square of the training latents' moves."""
    tone: Tensor
    """The share of the colour map that is applied first. `gain`, `shift` and `curves` hold that map."""
    chance: Tensor
    """The share of the moves that training puts down to the choice of pictures."""
    thresholds: Tensor
    """For evenly spaced weights of the dial from 1 down to 0, the move below which a place stays as it is."""
    gain: Tensor
    shift: Tensor
    curves: Tensor

    def __init__(
        self, shape: tuple[int, ...], widths: Sequence[int], latents: int, aligned: bool = False
    ) -> None:
        """An `aligned` subject, such as a face, changes as a whole, so all its patches share one gate."""
        super().__init__(channels := shape[0])
        self.aligned, self.grain = aligned, Grain()
        self.unet = GuidedNet(channels, widths, 2 * latents)
        self.register_buffer("mean_move", torch.ones(()))
        self.register_buffer("tone", torch.zeros(()))
        self.register_buffer("chance", torch.zeros(()))
        self.register_buffer("thresholds", torch.linspace(0, 2, _KNOTS))
        self.register_buffer("gain", torch.eye(channels))
        self.register_buffer("shift", torch.zeros(channels))
        self.register_buffer("curves", flat_curves(channels).clone())

    def forward(
        self,
        x: Tensor,
        noise: Tensor | None,
        start: Tensor,
        end: Tensor,
        stride: int,
        condition: Tensor | None = None,
        weight: float = 1.0,
        whole: bool = False,
    ) -> Tensor:
        """Compute the change to pictures `x`, whose latents (n, size, *grid) move from `start` to `end`.

        Under a `weight` below 1, fewer places of a scene change. An aligned subject's change fades, and so
        does the colour map. With no `noise`, the change moves with the picture.
        """
        mapped = recoloured(x, self.gain, self.shift, self.curves)
        base = x.lerp(mapped, self.tone)
        both = to_multiple(torch.cat([base, self.grain(x / self.spread) if noise is None else noise], 1))
        given = [start, end, *([] if condition is None else [condition])]

        def drawn(both: Tensor) -> Tensor:
            return (
                self.change(both[:, :-1], both[:, -1:], *given)
                if whole
                else self._in_tiles(both, stride, *given)
            )

        change = cycle_spun(drawn, both) if noise is None else drawn(both)
        move = self.relative_move(start, end)
        if weight >= 1 or self.aligned:
            change = weight * change
        else:
            below, beyond = divmod((1 - weight) * (_KNOTS - 1), 1)
            threshold = self.thresholds[int(below)].lerp(self.thresholds[int(below) + 1], beyond)
            change = change * spread_over(_passing(move, threshold), change)
        # Negative padding crops. A slice would fix the picture's size in an exported graph.
        change = pad(change, (0, x.shape[3] - both.shape[3], 0, x.shape[2] - both.shape[2]))
        has_moved = move.amax((2, 3), keepdim=True) > 0
        # Where held-out pictures do not bear the network out, the colour map takes its place.
        return has_moved * (weight * (mapped.lerp(base, self.strength) - x) + self.strength * change)

    def _in_tiles(self, both: Tensor, stride: int, *given: Tensor) -> Tensor:
        """Compute `change` in tiles. Pixels and noise are folded onto the latents' grid, to be cut alike."""

        def tile(folded: Tensor, *parts: Tensor) -> Tensor:
            pixels = pixel_shuffle(folded, stride)
            return pixel_unshuffle(self.change(pixels[:, :-1], pixels[:, -1:], *parts), stride)

        folded = tiled(tile, (_TILE // stride,) * 2)(pixel_unshuffle(both, stride), *given)
        return pixel_shuffle(folded, stride)

    def toned(self, x: Tensor) -> Tensor:
        return x.lerp(recoloured(x, self.gain, self.shift, self.curves), self.tone)

    def relative_move(self, start: Tensor, end: Tensor) -> Tensor:
        """Return each patch's squared move over the mean in training, (n, 1, *grid)."""
        return (end - start).square().mean(1, keepdim=True) / self.mean_move

    def change(
        self, base: Tensor, noise: Tensor, start: Tensor, end: Tensor, condition: Tensor | None = None
    ) -> Tensor:
        """Compute the change to the `toned` pictures at full strength."""
        guide = torch.cat([start, (end - start) / self.mean_move.sqrt()], 1)
        drawn = self.unet((base - self.centre) / self.spread, noise, guide, condition).to(base.dtype)
        move = self.relative_move(start, end)
        gate = 1 - (-(move.mean((2, 3), keepdim=True) if self.aligned else move) / _OPENING).exp()
        return 2 * self.spread * drawn * spread_over(gate, base)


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

    def forward(self, x: Tensor, noise: Tensor, guide: Tensor, condition: Tensor | None) -> Tensor:
        x, guide = laid_out(x), self.guide[0](laid_out(guide))
        guide = guide if condition is None else guide + (condition @ self.given)[..., None, None]
        guide = silu(self.guide[1](silu(guide)))
        hidden = self.enter(laid_out(pixel_unshuffle(torch.cat([x, with_blotches(noise)], 1), 2)))
        skips, modulations = [self.fine(x)], [spread_over(self.modulations[0](guide), hidden)]
        for level, (down, block, gain) in enumerate(
            zip(self.down, self.encoder, self.noise_gains, strict=True), 1
        ):
            skips.append(hidden)
            side, hidden = 2 ** (level + 1), down(hidden)
            modulations.append(spread_over(self.modulations[level](guide), hidden))
            hidden = block(hidden + (gain * side * avg_pool2d(noise, side)).to(hidden.dtype), modulations[-1])
        for block, up in zip(reversed(self.decoder), reversed(self.up), strict=True):
            hidden = enlarged(up(limited(block(hidden, modulations.pop()))), 2) + skips.pop()
        out = self.leave(leaky_relu(hidden, 0.2))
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


def thresholds_for(move: Tensor) -> Tensor:
    """Find the `thresholds` that let through a share of all the squared `move`: each weight's cube."""
    tried = torch.cat([move.new_zeros(1), move.mean() * torch.logspace(-2, 2, 100)])
    shares = [float((_passing(move, each).square() * move).sum() / move.sum()) for each in tried]
    return torch.tensor(np.interp(-(np.linspace(1, 0, _KNOTS) ** 3), -np.array(shares), tried))


def _passing(move: Tensor, threshold: Tensor) -> Tensor:
    """Return about 1 where a patch and its neighbours move past `threshold`, and about 0 elsewhere."""
    around = local_mean(move, 3).lerp(move, 0.3)
    return 1 / (1 + (threshold / (around + 1e-9)) ** _SHARPNESS)


def spread_over(coarse: Tensor, like: Tensor) -> Tensor:
    """Interpolate a map (n, c, *grid) to the height and width of `like`."""
    with full_precision(coarse.device):  # On CUDA, autocast would enlarge in float32.
        return interpolate(coarse, like.shape[2:], mode="bilinear")
