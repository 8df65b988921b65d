"""Trains both directions' refiners, each against its own critic."""

import copy
import math
from collections.abc import Callable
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
from ipmf.images.refiner.network import Refiner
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

    def build(self, model: Model, problem: Problem, latents: Problem) -> None:
        most = _RIVALS[not _refiner(model, 0).aligned]
        # Each condition may differ in its own way, and the user's pairs say exactly what is wanted.
        most = 1 if problem.conditions or self.settings.start == "pairs" else most
        rivals = 1 + int((most - 1) * _boldness(problem) + 0.5)
        count, cached = _picture_count(self.settings, _FITTED), not problem.runs_user_code
        exemplars = Exemplars(problem.marginals, self.features, model.device, rivals, count, cached)
        self.directions = [_Direction(self, model, problem, latents, exemplars, origin) for origin in (0, 1)]
        self.live = nn.ModuleList(nn.ModuleList([each.live, each.critic]) for each in self.directions)
        self.optimisers = [optimiser for each in self.directions for optimiser in each.optimisers]
        cores = torch.get_num_threads() // 2 if model.device.type == "cpu" else 0
        self.apart = self.enter_context(background.workers(2, cores)).map if cores else map
        self.draws_apart = not problem.runs_user_code

    def begin(self) -> None:
        self._each(_Direction.begin, self.draws_apart)

    def step(self, number: int, rate: float) -> list[Metrics]:
        distributed = self.distributed
        drawn = self._each(_Direction.draw, self.draws_apart)
        losses = self._each(lambda each: each.take_gradients(*drawn[each.origin], number))
        moving = [optimiser for each in self.directions for optimiser, _ in each.moving(number)]
        distributed.average_gradients([weight for each in moving for weight in each.weights])
        distributed.all_mean([running for each in self.directions for running in each.critic.running])
        self._each(lambda each: each.move(rate * self.settings.learning_rate, number))
        return losses

    def finish(self, display: Display) -> None:
        found = self._each(_Direction.choose_strength, self.draws_apart)
        display.say("Held-out pictures set the refiner's strength to {:.2g} / {:.2g}.".format(*found))

    def _each(self, work: Callable[["_Direction"], _Result], apart: bool = True) -> list[_Result]:
        def seeded(direction: _Direction, seed: int) -> _Result:
            with own_generator(seed):
                return work(direction)

        return list((self.apart if apart else map)(seeded, self.directions, [draw_seed(), draw_seed()]))


class _Direction:
    def __init__(
        self,
        stage: RefinerStage,
        model: Model,
        problem: Problem,
        latents: Problem,
        exemplars: Exemplars,
        origin: int,
    ) -> None:
        self.settings, self.features, self.origin = stage.settings, stage.features, origin
        self.device, self.size = model.device, model.space.shape[1:]
        self.batches = RefinerBatches(model, origin, exemplars, latents.marginals)
        self.pairs = StoredPairs(problem.pairs, origin, "view") if problem.pairs else None
        self.count = min(self.settings.batch_size, by_device(self.device, cpu=6, mps=8, cuda=16))
        self.warm_start = stage.warm_start
        self.of_critic: Metrics = {}
        """The loss of the critic's latest step."""
        self.average = _refiner(model, origin)
        self.live = copy.deepcopy(self.average).requires_grad_(True)
        shapes = [
            each.shape[1:] for each in self._seen(torch.zeros(1, *model.space.shape, device=self.device))
        ]
        self.critic = module_to_device(
            conditioned(Critic(shapes, self.live.aligned), model.condition_size), self.device
        )
        self.boldness = _boldness(problem)
        self.optimisers = [
            Optimiser(player, momentum, self.settings, _ADAM_RATE)
            for player, momentum in zip((self.live, self.critic), _MOMENTA, strict=True)
        ]

    @torch.no_grad()
    def begin(self) -> None:
        real = [cropped(self.batches.real(self.count), self.size) for _ in range(self._batch_count(_FITTED))]
        if not self.warm_start:
            for refiner in (self.live, self.average):
                refiner.fit(torch.cat(real))
        self.critic.fit(map(self._seen, real))

    def draw(self) -> tuple[Examples, Examples | None]:
        paired = self.batches.paired(self.pairs, self.count) if self.pairs else None
        return self.batches.draw(self.count).cropped(self.size), paired

    def take_gradients(self, drawn: Examples, paired: Examples | None, number: int) -> Metrics:
        """Backpropagate the refiner's and the critic's losses, which share one pass over the outputs."""
        critic, (own, critics) = self.critic, self.optimisers
        if number % _REFRESH == 0:
            critic.refresh()
        with torch.enable_grad(), autocast(self.device, self.settings.precision):
            y = self._refined(self.live, drawn)
            clipped = y.detach().clamp(-1, 1)
            outputs = critic.standardised(self._seen(y + (clipped - y.detach())))
            scores = critic.scores(outputs, drawn.condition)
            cost = self._cost(drawn, y, paired) + ((y - clipped) / self.live.spread).square().mean()
            loss = logistic_loss(scores, 1) + critic.frechet_loss(outputs) + cost
            if trains_critic := len(self.moving(number)) > 1:
                of_real = critic.scores(critic.standardised(self._seen(drawn.real)), drawn.condition)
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
        if self.pairs:  # The user's pairs may ask for a change that no marginal shows.
            return float(self.average.strength.fill_(1))

        def pooled(pictures: list[Tensor]) -> Tensor:
            parts = (self.features(_padded(x, 0)) for x in pictures if len(x))
            return torch.cat([self.critic.pooled(maps).cpu() for maps in parts])

        drawn = [self.batches.draw(self.count) for _ in range(self._batch_count(_SCORED))]
        firsts = range(0, min(_SCORED, len(self.batches.sides[0].held_out)), self.count)
        held = [self.batches.held_out(slice(first, first + self.count)) for first in firsts]
        base, some = pooled([each.base for each in drawn]), drawn[: math.ceil(len(drawn) / 4)]
        refined = pooled([self._refined(self.average, each).clamp(-1, 1) for each in some])
        found = strength(
            base,
            refined - base[: len(refined)],
            pooled([each.real for each in drawn]),
            pooled([each.base for each in held]),
            pooled([each.real for each in held]),
        )
        self.average.strength.fill_(found)
        return found

    def _cost(self, drawn: Examples, y: Tensor, paired: Examples | None) -> Tensor:
        """Return the penalty that holds an output to its input."""
        spread = self.live.spread
        if paired:
            return _PAIRED_COST * ((self._refined(self.live, paired) - paired.real) / spread).square().mean()
        return change_cost(drawn.x, drawn.base, y, spread, self.live.aligned, self.boldness)

    def _batch_count(self, most: int) -> int:
        return math.ceil(_picture_count(self.settings, most) / self.count)

    def _refined(self, refiner: Refiner, drawn: Examples) -> Tensor:
        return drawn.base + refiner.change(drawn.base, noise_like(drawn.base[:, :1]), drawn.condition)

    def _seen(self, x: Tensor) -> list[Tensor]:
        padded = _padded(x, _JITTER)
        return self.features(cropped(padded, [side - 2 * _JITTER for side in padded.shape[2:]]))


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
