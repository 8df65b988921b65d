"""The marginal critic, which judges outputs made from real inputs against real samples of the destination.

It works on frozen features, after projected GANs (Sauer et al. 2021). `penalty` puts it into the loss.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, softplus

from ipmf.colours import ColourMap
from ipmf.critic.features import PATCH, FrozenFeatures
from ipmf.critic.head import Head
from ipmf.critic.probe import Probe
from ipmf.spaces.base import Space
from ipmf.spaces.marginal import Marginal
from ipmf.spaces.pixels import random_crop

GUESSING = 2 * math.log(2)
"""The loss of heads that cannot tell outputs from real samples."""
_BATCH = 32
_WHITENED = 192  # Crops that the heads' inputs are whitened on.
_SIGNIFICANT = 2.5  # Standard deviations.
_FAINT, _CLEAR = 0.1, 0.3  # Gaps, between which the critic's greatest weight rises from nothing.
_FIRST_SHARE = 0.05


class MarginalCritic(nn.Module):
    """For one direction. A run's state holds it, without the frozen features; a model file does not."""

    share: Tensor
    """Of the greatest weight: the multiplier that dual ascent moves."""
    recent_loss: Tensor
    """Of the heads."""

    def __init__(
        self, features: FrozenFeatures, space: Space, sides: Sequence[Marginal], colour_map: ColourMap
    ) -> None:
        """`sides` are the direction's origin and its destination."""
        super().__init__()
        self.frozen, self.space, self.sides, self.colour_map = features.forward, space, sides, colour_map
        device = next(features.buffers(), torch.empty(0)).device
        widths = [
            each.shape[1] for each in self.frozen(torch.zeros(1, space.shape[0], 16, 16, device=device))
        ]
        self.heads = nn.ModuleList(Head(width, level) for level, width in enumerate(widths))
        self.probe = Probe(2 * sum(widths))
        self.register_buffer("recent_loss", torch.tensor(GUESSING))
        self.register_buffer("share", torch.tensor(_FIRST_SHARE))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def fit(self, count: int) -> None:
        """Whiten the features and fit the probe, on about `count` crops of each side."""
        origin, destination = (self._crops(side, count) for side in self.sides)
        sample = destination.transpose(0, 1).flatten(0, 1)[:_WHITENED]
        maps = self.frozen(rescaled(sample.to(self.share.device)))
        for head, real in zip(self.heads, maps, strict=True):
            head.fit(real.cpu())  # type: ignore[operator]
        base = self.colour_map(origin.flatten(0, 1)).view_as(origin)
        self.probe.fit(
            *(self._embedded(x.flatten(0, 1)).unflatten(0, x.shape[:2]) for x in (base, destination))
        )

    @property
    def is_conditioned(self) -> bool:
        """If so its heads judge alone, since the probe sees only all conditions together."""
        return self.sides[0].conditions is not None

    @property
    def evidence(self) -> float:
        """From 0 to 1: how surely, and how far, the sides differ by more than their colours."""
        if self.probe.significance < _SIGNIFICANT:
            return 0.0
        return min(1.0, max(0.0, (self.probe.gap - _FAINT) / (_CLEAR - _FAINT)))

    @torch.no_grad()
    def _embedded(self, crops: Tensor) -> Tensor:
        """The probe's features. Every batch is rescaled in turn as training might, so they are alike."""
        device, parts = self.share.device, enumerate(crops.split(_BATCH))
        return torch.cat([self.pooled(self.frozen(rescaled(x.to(device), index))) for index, x in parts])

    def untranslated(self, x: Tensor, y: Tensor) -> float:
        """The share of the probe's gap that the outputs `y` of pictures `x` leave."""
        height, width = (min(pair) for pair in zip(self.space.shape[1:], x.shape[2:], strict=True))

        def of(z: Tensor) -> Tensor:
            return self._embedded(
                z.unfold(2, height, height).unfold(3, width, width).movedim(1, 3).flatten(0, 2)
            )

        return self.probe.untranslated(of(x), of(self.colour_map(x)), of(y))

    def whitened(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [head.whitened(each) for head, each in zip(self.heads, maps, strict=False)]  # type: ignore[operator]

    def pooled(self, maps: Sequence[Tensor]) -> Tensor:
        """Each feature's mean and root mean square over a crop. Pixels show their texture once whitened."""
        maps = [each.float() for each in (*self.whitened(maps[:1]), *maps[1:])]
        sizes = [(each.square().mean((2, 3)) + 0.01).sqrt() for each in maps]
        return torch.cat([*(each.mean((2, 3)) for each in maps), *sizes], 1)

    def heads_loss(self, maps: Sequence[Tensor], sign: int, **condition: Tensor) -> Tensor:
        """Of taking them for real, or with `sign` -1 for outputs."""
        losses = [
            softplus(-sign * head(each, **condition).float()).mean()
            for head, each in zip(self.heads, maps, strict=True)
        ]
        return torch.stack(losses).mean()

    def _crops(self, side: Marginal, count: int) -> Tensor:
        """(pictures, crops, c, h, w), of as many different pictures as there are."""
        each = math.ceil(count / min(count, side.count or count))
        size = self.space.shape[1:]
        return torch.stack(
            [
                torch.stack([random_crop(picture, size) for _ in range(each)])
                for picture in side.each_up_to(count)
            ]
        )


def rescaled(x: Tensor, turn: int | None = None) -> Tensor:
    """Shrunk by up to a quarter, at random or by `turn`, so that no fixed pattern fools the critic."""
    step = int(torch.randint(4, ())) if turn is None else turn % 4
    size = [PATCH * max(4, round(length * (0.75 + step / 16) / PATCH)) for length in x.shape[2:]]
    return interpolate(x, size, mode="bilinear")
