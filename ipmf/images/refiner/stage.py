"""Trains both directions' refiners, each against its own critic."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ipmf import background
from ipmf.data.problem import Problem
from ipmf.hardware import autocast, by_device, module_to_device
from ipmf.images.refiner.batches import Examples, RefinerBatches, cropped, noise_like
from ipmf.images.refiner.cost import change_cost
from ipmf.images.refiner.critic import Critic, logistic_loss
from ipmf.images.refiner.exemplars import Exemplars, strength
from ipmf.images.refiner.features import PATCH, load_features
from ipmf.images.refiner.network import PhotoRefiner, Refiner
from ipmf.model import Model
from ipmf.nn.layers import conditioned
from ipmf.noise import draw_seed, own_generator
from ipmf.settings import Settings
from ipmf.solvers.base import Metrics
from ipmf.starts import StoredPairs
from ipmf.training.display import Display
from ipmf.training.distributed import Distributed
from ipmf.training.optimiser import Optimiser, update_average
from ipmf.training.stages import Pretraining

# Below this many pictures a side, more of the sides' difference is chance, so the refiner is more timid.
_ENOUGH = 900
_RIVALS = 2, 3  # With enough, a real picture is the most telling of so many draws: (aligned, scenes).
_PAIRED_COST = 10.0  # The weight of the squared error that replaces these costs if the user has pairs.
_RATES, _MOMENTA, _ADAM_RATE = (0.75, 0.3), (0.8, 0.5), 0.3  # Each pair is (refiner, critic).
_JITTER = 2  # The largest shift, in pixels, of what the critic sees, so that no fixed pattern fools it.
_REFRESH = 4  # Steps between two solutions of the Fréchet term's map.
_FITTED, _SCORED = 900, 300  # The most pictures that the critic's moments, and the strength, are taken on.

_Result = TypeVar("_Result")


class RefinerStage(Pretraining):
    """Trains both refiners. On a CPU each gets half the cores, which is quicker than taking turns on all."""

    name, share = "refiner", 0.9

    def __init__(self, settings: Settings, distributed: Distributed, warm_start: bool) -> None:
        super().__init__(settings, distributed, warm_start)
        features = distributed.on_every_rank(lambda: load_features(str(settings.critic_features)))
        self.features = module_to_device(features, distributed.device).to(getattr(torch, settings.precision))

    def make_directions(self, model: Model, problem: Problem, latents: Problem) -> Sequence["Direction"]:
        most = _RIVALS[not _refiner(model, 0).aligned]
        # Each condition may differ in its own way, and the user's pairs say exactly what is wanted.
        most = 1 if problem.conditions or self.settings.start == "pairs" else most
        rivals = 1 + int((most - 1) * _boldness(problem) + 0.5)
        count, cached = _picture_count(self.settings, _FITTED), not problem.runs_user_code
        exemplars = Exemplars(problem.marginals, self.features, model.device, rivals, count, cached)
        return [
            PhotoDirection(
                self, model, problem, origin, RefinerBatches(model, origin, exemplars, latents.marginals)
            )
            for origin in (0, 1)
        ]

    def build(self, model: Model, problem: Problem, latents: Problem) -> None:
        self.directions = self.make_directions(model, problem, latents)
        self.live = nn.ModuleList(nn.ModuleList([each.live, each.critic]) for each in self.directions)
        self.optimisers = [optimiser for each in self.directions for optimiser in each.optimisers]
        cores = torch.get_num_threads() // 2 if model.device.type == "cpu" else 0
        self.apart = self.enter_context(background.workers(2, cores)).map if cores else map
        self.draws_apart = not problem.runs_user_code

    def begin(self) -> None:
        self._each(lambda each: each.begin(), self.draws_apart)

    def step(self, number: int, rate: float) -> list[Metrics]:
        distributed = self.distributed
        drawn = self._each(lambda each: each.draw(), self.draws_apart)
        losses = self._each(lambda each: each.take_gradients(drawn[each.origin], number))
        moving = [optimiser for each in self.directions for optimiser, _ in each.moving(number)]
        distributed.average_gradients([weight for each in moving for weight in each.weights])
        distributed.all_mean([running for each in self.directions for running in each.critic.running])
        self._each(lambda each: each.move(rate * self.settings.learning_rate, number))
        return losses

    def finish(self, display: Display) -> None:
        found = self._each(lambda each: each.choose_strength(), self.draws_apart)
        display.say("The refiner's strength is {:.2g} / {:.2g}.".format(*found))

    def _each(self, work: Callable[["Direction"], _Result], apart: bool = True) -> list[_Result]:
        def seeded(direction: Direction, seed: int) -> _Result:
            with own_generator(seed):
                return work(direction)

        return list((self.apart if apart else map)(seeded, self.directions, [draw_seed(), draw_seed()]))


class Direction(ABC):
    """One direction's refiner and critic. A subclass supplies the examples and the cost of change."""

    frechet_weight, most_scored = 1.0, _SCORED

    def __init__(
        self,
        stage: RefinerStage,
        model: Model,
        problem: Problem,
        origin: int,
        size: Sequence[int],
        count: int,
    ) -> None:
        """Prepare to train on at most `count` crops of `size` at a time."""
        self.settings, self.features, self.origin = stage.settings, stage.features, origin
        self.device, self.size, self.count = model.device, size, min(self.settings.batch_size, count)
        self.warm_start, self.held_count = stage.warm_start, len(problem.marginals[origin].held_out)
        self.of_critic: Metrics = {}
        """The loss of the critic's latest step."""
        self.average = _refiner(model, origin)
        self.live = copy.deepcopy(self.average).requires_grad_(True)
        maps = self._seen(torch.zeros(1, model.space.shape[0], *size, device=self.device))
        critic = Critic([each.shape[1:] for each in maps], self.live.aligned)
        self.critic = module_to_device(conditioned(critic, model.condition_size), self.device)
        self.optimisers = [
            Optimiser(player, momentum, self.settings, _ADAM_RATE)
            for player, momentum in zip((self.live, self.critic), _MOMENTA, strict=True)
        ]

    @abstractmethod
    def draw(self) -> Examples:
        """Draw a batch of crops to train on."""

    @abstractmethod
    def real_crops(self) -> tuple[Tensor, Tensor | None]:
        """Draw only the real crops of a batch, with any latents of theirs."""

    @abstractmethod
    def views(self) -> Examples:
        """Draw a batch of training pictures at the size of the held-out ones."""

    @abstractmethod
    def held_out(self, rows: slice) -> Examples: ...

    @abstractmethod
    def refined(self, refiner: Refiner, drawn: Examples) -> Tensor:
        """Return the outputs of `refiner` at full strength."""

    @abstractmethod
    def cost(self, drawn: Examples, y: Tensor) -> Tensor:
        """Return the penalty that holds the outputs `y` to their inputs."""

    def judged(self, maps: list[Tensor], latents: Tensor | None) -> list[Tensor]:
        """Return what the critic sees of pictures with these maps of features."""
        return maps

    @torch.no_grad()
    def begin(self) -> None:
        real = [self.real_crops() for _ in range(self._batch_count(_FITTED))]
        if not self.warm_start:
            for refiner in (self.live, self.average):
                refiner.fit(torch.cat([x for x, _ in real]))
        self.critic.fit(self._seen(*each) for each in real)

    def take_gradients(self, drawn: Examples, number: int) -> Metrics:
        """Backpropagate the refiner's and the critic's losses, which share one pass over the outputs."""
        critic, (own, critics) = self.critic, self.optimisers
        if number % _REFRESH == 0:
            critic.refresh()
        with torch.enable_grad(), autocast(self.device, self.settings.precision):
            y = self.refined(self.live, drawn)
            clipped = y.detach().clamp(-1, 1)
            outputs = critic.standardised(self._seen(y + (clipped - y.detach()), drawn.end))
            scores = critic.scores(outputs, drawn.condition)
            cost = self.cost(drawn, y) + ((y - clipped) / self.live.spread).square().mean()
            loss = logistic_loss(scores, 1) + self.frechet_weight * critic.frechet_loss(outputs) + cost
            if trains_critic := len(self.moving(number)) > 1:
                real = critic.standardised(self._seen(drawn.real, drawn.real_latents))
                of_real = critic.scores(real, drawn.condition)
                critic_loss = logistic_loss(scores, -1) + logistic_loss(of_real, 1)
        if trains_critic:
            critic_loss.backward(inputs=critics.weights, retain_graph=True)
            self.of_critic = {"critic_loss": critic_loss.detach()}
        loss.backward(inputs=own.weights)
        return {"loss": loss.detach()} | self.of_critic

    def moving(self, number: int) -> list[tuple[Optimiser, float]]:
        """Return the optimisers that take step `number`, with their shares of the rate."""
        rests = self.live.aligned and number % 2  # A critic that knows positions would outrun the refiner.
        return [*zip(self.optimisers, _RATES, strict=True)][: 1 if rests else 2]

    def move(self, rate: float, number: int) -> None:
        for optimiser, share in self.moving(number):
            optimiser.move(share * rate)
        update_average(
            [*self.average.parameters()], self.optimisers[0].weights, number + 1, self.settings.average_length
        )

    @torch.no_grad()
    def choose_strength(self) -> float:
        def pooled(pictures: list[Tensor]) -> Tensor:
            parts = (self.judged(self.features(_padded(x, 0)), None) for x in pictures if len(x))
            return torch.cat([self.critic.pooled(maps).cpu() for maps in parts])

        drawn = [self.views() for _ in range(self._batch_count(self.most_scored))]
        firsts = range(0, min(_SCORED, self.held_count), self.count)
        held = [self.held_out(slice(first, first + self.count)) for first in firsts]
        base, some = pooled([each.base for each in drawn]), drawn[: math.ceil(len(drawn) / 4)]
        refined = pooled([self.refined(self.average, each).clamp(-1, 1) for each in some])
        found = strength(
            base,
            refined - base[: len(refined)],
            pooled([each.real for each in drawn]),
            pooled([each.base for each in held]),
            pooled([each.real for each in held]),
        )
        self.average.strength.fill_(found)
        return found

    def _batch_count(self, most: int) -> int:
        return math.ceil(_picture_count(self.settings, most) / self.count)

    def _seen(self, x: Tensor, latents: Tensor | None = None) -> list[Tensor]:
        padded = _padded(x, _JITTER)
        jittered = cropped(padded, [side - 2 * _JITTER for side in padded.shape[2:]])
        return self.judged(self.features(jittered), latents)


class PhotoDirection(Direction):
    """Trains a `PhotoRefiner` on what the encoder decodes."""

    def __init__(
        self, stage: RefinerStage, model: Model, problem: Problem, origin: int, batches: RefinerBatches
    ) -> None:
        count = by_device(model.device, cpu=6, mps=8, cuda=16)
        super().__init__(stage, model, problem, origin, model.space.shape[1:], count)
        self.batches, self.boldness = batches, _boldness(problem)
        self.pairs = StoredPairs(problem.pairs, origin, "view") if problem.pairs else None

    def draw(self) -> Examples:
        paired = self.batches.paired(self.pairs, self.count) if self.pairs else None
        return replace(self.views().cropped(self.size), paired=paired)

    def real_crops(self) -> tuple[Tensor, None]:
        return cropped(self.batches.real(self.count), self.size), None

    def views(self) -> Examples:
        return self.batches.draw(self.count)

    def held_out(self, rows: slice) -> Examples:
        return self.batches.held_out(rows)

    def refined(self, refiner: Refiner, drawn: Examples) -> Tensor:
        noise = noise_like(drawn.base[:, :1])
        return drawn.base + cast(PhotoRefiner, refiner).change(drawn.base, noise, drawn.condition)

    def cost(self, drawn: Examples, y: Tensor) -> Tensor:
        spread, paired = self.live.spread, drawn.paired
        if paired:
            return _PAIRED_COST * ((self.refined(self.live, paired) - paired.real) / spread).square().mean()
        return change_cost(drawn.x, drawn.base, y, spread, self.live.aligned, self.boldness)

    def choose_strength(self) -> float:
        """The user's pairs may ask for a change that no marginal shows, so with them it is 1."""
        return float(self.average.strength.fill_(1)) if self.pairs else super().choose_strength()


def _refiner(model: Model, origin: int) -> Refiner:
    assert model.codec is not None
    return cast(Refiner, model.codec.refiners[origin])


def _boldness(problem: Problem) -> float:
    return min([_ENOUGH, *(side.count for side in problem.marginals if side.count)]) / _ENOUGH


def _picture_count(settings: Settings, most: int) -> int:
    """Return `most`, or fewer in a short run."""
    return math.ceil(
        min(most, max(16, 128 * settings.minutes if settings.minutes else 2 * settings.first_steps))
    )


def _padded(x: Tensor, margin: int) -> Tensor:
    """Pad pictures to whole patches, and by `margin` all round."""
    below, beside = (margin + -side % PATCH for side in x.shape[2:])
    return pad(x, (margin, beside, margin, below), "replicate")
