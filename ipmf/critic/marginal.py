"""The marginal critic: the IPF projection's constraint, as a penalty in the Markovian projection's loss.

It judges what the whole chain makes of real inputs against real samples of the destination, on frozen
features (after projected GANs, Sauer et al. 2021). Its weight is a Lagrange multiplier, set by dual ascent.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, softplus

from ipmf.colours import ColourMap, matrix_power
from ipmf.critic.features import PATCH, FrozenFeatures
from ipmf.critic.probe import Probe
from ipmf.networks.endpoint import Endpoint
from ipmf.samplers.native import bridge
from ipmf.samplers.process import Process
from ipmf.solvers.base import Figures, Objective
from ipmf.spaces.base import Space
from ipmf.spaces.images import random_crop
from ipmf.spaces.marginal import Marginal
from ipmf.structure import structure

_WIDTH, _SLOPE, _MOMENTUM = 64, 0.2, 0.5
_MOST_CALLS = 4  # In the chain that gradients run through.
_JUDGED = 2  # Outputs, for each pair in the batch.
_BATCH, _WHITENED = (
    32,
    192,
)  # Crops: judged at once outside training, and that the heads' inputs are whitened on.
_PROBE_WEIGHT, _OVERLAP_WEIGHT = 0.02, 0.3  # Beside the heads: always, and more as the sides overlap.
_SIGNIFICANT = 2.5  # Standard deviations.
_FAINT, _CLEAR = 0.1, 0.3  # Gaps, between which the critic's greatest weight rises from nothing.
_ASCENT, _FIRST_SHARE, _LEAST_SHARE = 0.02, 0.05, 0.02
_TOLERATED = 3  # Times the miss that sampling explains.
_LEAST_STRUCTURE = 0.6  # Where the critic cannot be satisfied, its weight would otherwise cost the layout.
_GUESSING = 2 * math.log(2)  # The loss of heads that cannot tell.


class _Head(nn.Sequential):
    """Scores each place of one map of features, which it whitens first: it then learns much sooner."""

    centre: Tensor
    whiten: Tensor

    def __init__(self, channels: int, level: int) -> None:
        fold, stride = 2 if level < 2 else 1, 2 if level < 3 else 1  # All end on one coarse grid.
        super().__init__(
            nn.Conv2d(channels, _WIDTH, fold, fold),
            nn.LeakyReLU(_SLOPE),
            nn.Conv2d(_WIDTH, _WIDTH, 3, stride, 1),
            nn.LeakyReLU(_SLOPE),
            nn.Conv2d(_WIDTH, 1, 1),
        )
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("whiten", torch.eye(channels))

    def fit(self, real: Tensor) -> None:
        rows = real.movedim(1, -1).flatten(0, 2).double()
        spread = rows.std(0) + 0.1 * rows.std(0).mean() + 1e-4
        covariance = (rows / spread).T.cov() + 0.05 * torch.eye(len(spread))
        self.centre.copy_(rows.mean(0))
        self.whiten.copy_(matrix_power(covariance, -0.5) / spread[:, None])

    def whitened(self, features: Tensor) -> Tensor:
        return ((features.movedim(1, -1) - self.centre) @ self.whiten).movedim(-1, 1)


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
        self.heads = nn.ModuleList(_Head(width, level) for level, width in enumerate(widths))
        self.probe = Probe(2 * sum(widths))
        self.register_buffer("recent_loss", torch.tensor(_GUESSING))
        self.register_buffer("share", torch.tensor(_FIRST_SHARE))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def fit(self, count: int) -> None:
        """Whiten the features and fit the probe, on about `count` crops of each side."""
        origin, destination = (self._crops(side, count) for side in self.sides)
        sample = destination.transpose(0, 1).flatten(0, 1)[:_WHITENED]
        maps = self.frozen(_rescaled(sample.to(self.share.device)))
        for head, real in zip(self.heads, maps, strict=True):
            head.fit(real.cpu())  # type: ignore[operator]
        base = self.colour_map(origin.flatten(0, 1)).view_as(origin)
        self.probe.fit(*(self.pooled(x.flatten(0, 1)).unflatten(0, x.shape[:2]) for x in (base, destination)))

    @property
    def evidence(self) -> float:
        """From 0 to 1: how surely, and how far, the sides differ by more than their colours."""
        if self.probe.significance < _SIGNIFICANT:
            return 0.0
        return min(1.0, max(0.0, (self.probe.gap - _FAINT) / (_CLEAR - _FAINT)))

    @torch.no_grad()
    def pooled(self, crops: Tensor) -> Tensor:
        """The probe's features. Every batch is rescaled in turn as training might, so they are alike."""
        device, parts = self.share.device, enumerate(crops.split(_BATCH))
        return torch.cat([self._pooled(self.frozen(_rescaled(x.to(device), index))) for index, x in parts])

    def untranslated(self, x: Tensor, y: Tensor) -> float:
        """The share of the probe's gap that the outputs `y` of pictures `x` leave."""
        height, width = (min(pair) for pair in zip(self.space.shape[1:], x.shape[2:], strict=True))

        def of(z: Tensor) -> Tensor:
            return self.pooled(
                z.unfold(2, height, height).unfold(3, width, width).movedim(1, 3).flatten(0, 2)
            )

        return self.probe.untranslated(of(x), of(self.colour_map(x)), of(y))

    def constrain(
        self,
        objectives: list[Objective],
        model: Endpoint,
        steps: int,
        greatest: float,
        guidance: float,
        anchor: float,
    ) -> list[Objective]:
        """The solver's objectives with the penalty in `model`'s, and then the critic's own."""
        process = Process(model, model.epsilon, True, model.latents)
        weight, judged = greatest * self.evidence, list[Tensor]()
        # Where the sides are far apart the heads learn at once, and no output is in doubt.
        overlap = max(0.0, 1 - self.probe.gap / 2)
        beyond = guidance * self.evidence * overlap
        violation, kept = torch.zeros(2, device=self.share.device)

        def penalised(own: Objective, x_0: Tensor, x_1: Tensor) -> Figures:
            figures, x = own.loss(x_0, x_1), self.sides[0].draw(_JUDGED * len(x_0)).to(x_0.device)
            y = bridge(process, x, min(steps, _MOST_CALLS), torch.randn_like)
            features = self.frozen(_rescaled(y))
            maps = self._whitened(features)
            kept.copy_(structure(x, y.detach()))
            judged[:] = (each.detach() for each in maps)
            linear, miss = self.probe.loss(self._pooled(features), beyond)
            violation.copy_(miss / _TOLERATED - 1)
            penalty = self._mean_loss(maps, 1) + (_PROBE_WEIGHT + _OVERLAP_WEIGHT * overlap) * linear
            (name, matching), *_ = figures.items()
            # The pairs begin at no real input, so without this the network could treat those as it liked.
            anchored = anchor * model.squared_error(y, self.colour_map(x), y.new_zeros(()))
            total = matching + anchored + weight * self.share.clone() * penalty
            return figures | {name: total, "matching_loss": matching, "critic_weight": weight * self.share}

        def own_loss(x_0: Tensor, x_1: Tensor) -> Figures:
            real = self._whitened(self.frozen(_rescaled(self.sides[1].draw(len(judged[0])).to(x_0.device))))
            loss = self._mean_loss(real, 1) + self._mean_loss(judged, -1)
            self.recent_loss.lerp_(loss.detach(), 0.1)
            tells = torch.maximum(violation, 10 * (0.98 * _GUESSING - self.recent_loss))
            slope = torch.minimum(tells, 20 * (kept - _LEAST_STRUCTURE)).clamp(-3, 1)
            self.share.mul_((_ASCENT * slope).exp()).clamp_(_LEAST_SHARE, 1)
            return {"marginal_critic_loss": loss}

        return [
            replace(each, loss=partial(penalised, each), momentum=_MOMENTUM)
            if each.module is model and not each.warm_up
            else each
            for each in objectives
        ] + [Objective(self.heads, own_loss, momentum=_MOMENTUM)]

    def _whitened(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [head.whitened(each) for head, each in zip(self.heads, maps, strict=False)]  # type: ignore[operator]

    def _pooled(self, maps: Sequence[Tensor]) -> Tensor:
        """Each feature's mean and root mean square over a crop. Pixels show their texture once whitened."""
        maps = [each.float() for each in (*self._whitened(maps[:1]), *maps[1:])]
        sizes = [(each.square().mean((2, 3)) + 0.01).sqrt() for each in maps]
        return torch.cat([*(each.mean((2, 3)) for each in maps), *sizes], 1)

    def _mean_loss(self, maps: Sequence[Tensor], sign: int) -> Tensor:
        """Of taking them for real, or with `sign` -1 for outputs."""
        losses = [
            softplus(-sign * head(each).float()).mean() for head, each in zip(self.heads, maps, strict=True)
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


def _rescaled(x: Tensor, turn: int | None = None) -> Tensor:
    """Shrunk by up to a quarter, at random or by `turn`, so that no fixed pattern fools the critic."""
    step = int(torch.randint(4, ())) if turn is None else turn % 4
    size = [PATCH * max(4, round(length * (0.75 + step / 16) / PATCH)) for length in x.shape[2:]]
    return interpolate(x, size, mode="bilinear")
