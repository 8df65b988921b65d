"""Trains one direction's decoder on crops, against a critic."""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor

from ipmf.cuda_graphs import Graphs
from ipmf.data.problem import Problem
from ipmf.hardware import autocast, by_device, laid_out, module_to_device, to_device
from ipmf.images.colours import ColourMap
from ipmf.images.patches.costs import costs_for
from ipmf.images.patches.critic import Critic, logistic_loss
from ipmf.images.patches.crops import Crops, drawn
from ipmf.images.patches.decoder import PatchDecoder, thresholds_for
from ipmf.images.patches.encoder import Patches, Textures, smooth_noise
from ipmf.images.patches.features import PATCH, FrozenFeatures
from ipmf.images.patches.network import spread_over
from ipmf.images.patches.strength import strength
from ipmf.images.patches.tone import tone_buffers
from ipmf.images.space import ImageSpace
from ipmf.model import Model
from ipmf.nn.layers import conditioned
from ipmf.noise import generator
from ipmf.settings import Settings
from ipmf.solvers.base import Metrics
from ipmf.training.optimiser import Optimiser, update_average

_JUDGED_NOISE = 0.2  # On the latents that the critic sees, in units of their spread.
_FRECHET_WEIGHT = 1.5
_PAIRED_COST = 10.0  # The weight of the squared error that replaces the other costs if the user has pairs.
# Each pair is (decoder, critic). Under a slower critic, textures spill over edges, or all run one way.
_RATES, _MOMENTA, _ADAM_RATE = (0.9, 0.6), (0.8, 0.5), 0.3
_JITTER = 2  # The largest shift, in pixels, of what the critic sees, so that no fixed pattern fools it.
_REFRESH = 4  # Steps between two solutions of the Fréchet term's map.
_FITTED, _SCORED = 900, 96  # The most pictures that the critic's moments, and the strength, are taken on.
_COLOUR_STEPS = 256  # The most steps that fit a colour map.


class Inputs(NamedTuple):
    """Pictures to translate, on the decoder's device."""

    base: Tensor
    """The pictures, with the share `tone` of the colour map applied."""
    start: Tensor
    end: Tensor
    condition: Tensor | None


class Direction:
    def __init__(
        self,
        settings: Settings,
        features: FrozenFeatures,
        model: Model,
        problem: Problem,
        origin: int,
        crops: Sequence[Crops],
        pairs: Crops | None,
    ) -> None:
        """`crops` has each side's. Those of `pairs` have the wanted output's channels after the input's."""
        assert model.codec is not None
        self.settings, self.features, self.model, self.problem = settings, features, model, problem
        self.origin, self.own, self.other, self.pairs = origin, crops[origin], crops[1 - origin], pairs
        self.device, self.encoder = model.device, cast(Patches, model.codec.encoder)
        self.count = min(settings.batch_size, by_device(model.device, cpu=8, mps=8, cuda=16))
        self.costs = costs_for(cast(ImageSpace, model.space).aligned)(
            self.own, isinstance(self.encoder, Textures)
        )
        self.judged_spread = self.other.views.z.std((0, 2, 3))[: self.costs.judged, None, None].to(
            self.device
        )
        self.graphs = Graphs(self.device)
        self.losses: Metrics = {}
        """The loss of each player's latest step."""
        self.average = cast(PatchDecoder, model.codec.refiners[origin])
        self.live = copy.deepcopy(self.average).requires_grad_(True)
        size = tuple(self.own.stride * side for side in self.own.patches)
        self.aligned = self.live.aligned and size == self.own.views.x.shape[2:]
        """Whether each place of a crop always shows the same part of the subject."""
        maps = self._seen(torch.zeros(1, model.space.shape[0], *size, device=self.device), None)
        critic = Critic([each.shape[1:] for each in maps], self.aligned)
        self.critic = module_to_device(conditioned(critic, model.condition_size), self.device)
        self.optimisers = [
            Optimiser(player, momentum, settings, _ADAM_RATE)
            for player, momentum in zip((self.live, self.critic), _MOMENTA, strict=True)
        ]

    @torch.no_grad()
    def begin(self, warm_start: bool) -> None:
        """Before the first step, fit the colour map, the scales, and the critic's moments."""
        plain = cast(ColourMap, self.problem.baseline[self.origin])
        steps = self._affordable(_COLOUR_STEPS) if self.settings.reweight else 0
        found = tone_buffers(plain, self.own.views, self.other.views, self._encoded, steps)
        found["mean_move"] = (self.own.moves.mean() + self.other.moves.mean()) / 2 + 1e-6
        found["thresholds"] = thresholds_for((self.own.moves + self.model.state_epsilon) / found["mean_move"])
        real = [self._real(self.own.pictures(self.count)) for _ in range(self._batch_count(_FITTED))]
        for decoder in (self.live, self.average):
            for name, value in found.items():
                decoder.get_buffer(name).copy_(value.float())
            if not warm_start:
                decoder.fit(torch.cat([x for x, _ in real]))
        self.critic.fit(self._seen(*each) for each in real)

    def take_gradients(self, number: int) -> Metrics:
        """Backpropagate the decoder's and the critic's losses, which share one pass over the outputs."""
        if number % _REFRESH == 0:
            self.graphs.run(self.critic.refresh)
        self.losses |= self.graphs.run(self._take_gradients, len(self.moving(number)) > 1)
        return dict(self.losses)

    def _take_gradients(self, trains_critic: bool) -> Metrics:
        critic, (own, critics), pictures = self.critic, self.optimisers, self.own.pictures(self.count)
        inputs = self._inputs(*self.own.cut(pictures), pictures)
        with torch.enable_grad(), autocast(self.device, self.settings.precision):
            y = _translated(self.live, inputs)
            clipped = y.detach().clamp(-1, 1)
            outputs = critic.standardised(self._seen(y + (clipped - y.detach()), inputs.end))
            scores = critic.scores(outputs, inputs.condition)
            cost = self._paired_cost(self.pairs) if self.pairs else self._cost(inputs, y)
            cost = cost + ((y - clipped) / self.live.spread).square().mean()
            loss = logistic_loss(scores, 1) + _FRECHET_WEIGHT * critic.frechet_loss(outputs) + cost
            if trains_critic:
                real = critic.standardised(self._seen(*self._real(pictures)))
                of_real = critic.scores(real, inputs.condition)
                critic_loss = logistic_loss(scores, -1) + logistic_loss(of_real, 1)
        if trains_critic:
            critic_loss.backward(inputs=critics.weights, retain_graph=True)
        loss.backward(inputs=own.weights)
        return {"loss": loss.detach()} | ({"critic_loss": critic_loss.detach()} if trains_critic else {})

    def moving(self, number: int) -> list[tuple[Optimiser, float]]:
        """Return the optimisers that take step `number`, with their shares of the rate."""
        rests = self.aligned and number % 2  # A critic that knows positions would outrun the decoder.
        return [*zip(self.optimisers, _RATES, strict=True)][: 1 if rests else 2]

    def move(self, rate: float, number: int) -> None:
        for optimiser, share in self.moving(number):
            optimiser.move(share * rate)
        update_average(
            [*self.average.parameters()], self.optimisers[0].weights, number + 1, self.settings.average_length
        )

    @torch.no_grad()
    def choose_strength(self) -> float:
        """Cross-validate, unless the user's pairs or the gap left by the colour map settle the strength."""
        least, most = 1 if self.pairs else 1 - float(self.average.tone), float(self.average.strength)
        return float(self.average.strength.fill_(least if least >= most else max(least, self._strength())))

    def _strength(self) -> float:
        def pooled(pictures: Sequence[Tensor]) -> Tensor:
            padded = (_shifted(x, 0) for x in pictures)
            return torch.cat([self.critic.pooled(self._judged(self.features(x), None)).cpu() for x in padded])

        own = self.own.views.one_of_each(torch.arange(len(self.own.end)))
        own = own[: self._batch_count(_SCORED) * self.count]
        alike = drawn(self.other.views.like(self.own.views.groups[own].repeat(2)).float())
        others = self.other.views.one_of_each(alike)[: len(own)]
        inputs = [self._inputs(*self.own.whole(each), each) for each in own.to(self.device).split(self.count)]
        base, some = pooled([each.base for each in inputs]), inputs[: math.ceil(len(inputs) / 4)]
        translated = pooled([_translated(self.average, each).clamp(-1, 1) for each in some])
        real = pooled([self.other.whole(each)[0] for each in others.to(self.device).split(self.count)])
        return strength(base, translated - base[: len(translated)], real)

    def _cost(self, inputs: Inputs, y: Tensor) -> Tensor:
        return self.costs(self.live, inputs.base, y, self.live.relative_move(inputs.start, inputs.end))

    def _paired_cost(self, pairs: Crops) -> Tensor:
        both, start, end = pairs.cut(pairs.pictures(self.count))
        x, wanted = both.chunk(2, 1)
        error = _translated(self.live, self._inputs(x, start, end)) - wanted
        return _PAIRED_COST * (error / self.live.spread).square().mean()

    def _inputs(self, x: Tensor, start: Tensor, end: Tensor, pictures: Tensor | None = None) -> Inputs:
        """Give the ends of the crops of these `pictures` the bridge's noise."""
        end = end + self.model.state_epsilon**0.5 * smooth_noise(_noise_like, end)
        codes = None if (known := self.own.on_device.codes) is None else known[pictures]
        return Inputs(self.live.toned(x), start, end, self.model.features(codes))

    def _real(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Draw a real crop and its latents for each of the origin's `pictures`, with its condition."""
        return self.other.cut(self.other.pictures(len(pictures), self.own.on_device.groups[pictures]))[:2]

    def _seen(self, x: Tensor, latents: Tensor | None) -> list[Tensor]:
        """Return what the critic sees of crops that have these latents."""
        return self._judged(self.features(_shifted(x, _JITTER)), latents)

    def _judged(self, maps: list[Tensor], latents: Tensor | None) -> list[Tensor]:
        """Append the latents to each map of features, or zeros if they are unknown."""
        if not self.costs.judged:
            return maps
        if latents is None:
            z = maps[0].new_zeros(len(maps[0]), len(self.judged_spread), 1, 1)
        else:
            z = latents[:, : self.costs.judged]
            z = z + _JUDGED_NOISE * self.judged_spread * _noise_like(z)
        z = laid_out(z.to(maps[-1].dtype))
        return [torch.cat([each.to(z.dtype), spread_over(z, each)], 1) for each in maps]

    def _encoded(self, x: Tensor) -> Tensor:
        return self.encoder.on_grid(to_device(x, self.device), getattr(torch, self.settings.precision)).cpu()

    def _batch_count(self, most: int) -> int:
        """Count the batches that hold `most` pictures, or fewer in a short run."""
        return math.ceil(self._affordable(most) / self.count)

    def _affordable(self, most: int) -> int:
        affordable = 128 * self.settings.minutes if self.settings.minutes else 2 * self.settings.first_steps
        return int(min(most, max(16, affordable)))


def _translated(decoder: PatchDecoder, inputs: Inputs) -> Tensor:
    """Return the decoder's outputs at full strength."""
    return inputs.base + decoder.change(inputs.base, _noise_like(inputs.base[:, :1]), *inputs[1:])


def _noise_like(x: Tensor) -> Tensor:
    """Draw Gaussian noise like `x` from this thread's generator."""
    return torch.randn(x.shape, generator=generator(x.device), device=x.device)


def _shifted(x: Tensor, most: int) -> Tensor:
    """Shift each picture by up to `most` pixels, and repeat its border to fill the critic's whole squares."""
    for _ in range(2):
        side = x.shape[3]
        shifts = torch.randint(
            -most, most + 1, (len(x), 1, 1, 1), generator=generator(x.device), device=x.device
        )
        places = (torch.arange(side + -side % PATCH, device=x.device) + shifts).clamp(0, side - 1)
        x = x.gather(3, places.expand(*x.shape[:3], -1)).mT
    return x
