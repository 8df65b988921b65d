"""One direction's decoder, which redraws a picture wherever the bridge has moved its patches."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle

from ipmf.images.colours import flat_curves, recoloured
from ipmf.images.patches.encoder import to_multiple
from ipmf.images.patches.frames import Grain
from ipmf.images.patches.network import GuidedNet, spread_over
from ipmf.images.pixels import local_mean
from ipmf.images.refiner import Refiner
from ipmf.nn.grids import tiled

_TILE = 1024  # The longest side that the network takes in one call.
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

        drawn = partial(self.change, spun=noise is None)
        change = (
            drawn(both[:, :-1], both[:, -1:], *given) if whole else _in_tiles(drawn, both, stride, *given)
        )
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
        # Where cross-validation does not bear the network out, the colour map takes its place.
        return has_moved * (weight * (mapped.lerp(base, self.strength) - x) + self.strength * change)

    def toned(self, x: Tensor) -> Tensor:
        return x.lerp(recoloured(x, self.gain, self.shift, self.curves), self.tone)

    def relative_move(self, start: Tensor, end: Tensor) -> Tensor:
        """Return each patch's squared move over the mean in training, (n, 1, *grid)."""
        return (end - start).square().mean(1, keepdim=True) / self.mean_move

    def change(
        self,
        base: Tensor,
        noise: Tensor,
        start: Tensor,
        end: Tensor,
        condition: Tensor | None = None,
        spun: bool = False,
    ) -> Tensor:
        """Compute the change to the `toned` pictures at full strength."""
        guide = torch.cat([start, (end - start) / self.mean_move.sqrt()], 1)
        drawn = self.unet((base - self.centre) / self.spread, noise, guide, condition, spun).to(base.dtype)
        move = self.relative_move(start, end)
        gate = 1 - (-(move.mean((2, 3), keepdim=True) if self.aligned else move) / _OPENING).exp()
        return 2 * self.spread * drawn * spread_over(gate, base)


def _in_tiles(change: Callable[..., Tensor], both: Tensor, stride: int, *given: Tensor) -> Tensor:
    """Compute `change` in tiles. Pixels and noise are folded onto the latents' grid, to be cut alike."""

    def tile(folded: Tensor, *parts: Tensor) -> Tensor:
        pixels = pixel_shuffle(folded, stride)
        return pixel_unshuffle(change(pixels[:, :-1], pixels[:, -1:], *parts), stride)

    folded = tiled(tile, (_TILE // stride,) * 2)(pixel_unshuffle(both, stride), *given)
    return pixel_shuffle(folded, stride)


def thresholds_for(move: Tensor) -> Tensor:
    """Find the `thresholds` that let through a share of all the squared `move`: each weight's cube."""
    tried = torch.cat([move.new_zeros(1), move.mean() * torch.logspace(-2, 2, 100)])
    shares = [float((_passing(move, each).square() * move).sum() / move.sum()) for each in tried]
    return torch.tensor(np.interp(-(np.linspace(1, 0, _KNOTS) ** 3), -np.array(shares), tried))


def _passing(move: Tensor, threshold: Tensor) -> Tensor:
    """Return about 1 where a patch and its neighbours move past `threshold`, and about 0 elsewhere."""
    around = local_mean(move, 3).lerp(move, 0.3)
    return 1 / (1 + (threshold / (around + 1e-9)) ** _SHARPNESS)
