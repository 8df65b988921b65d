"""Trains both directions' refiners, each against its own critic."""

import copy
import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from ipmf import background
from ipmf.couplings.stored import StoredPairs
from ipmf.hardware import autocast, by_device, placed
from ipmf.model import DIRECTIONS
from ipmf.networks.layers import conditioned
from ipmf.noise import draw_seed, own_generator
from ipmf.refiner.critic import Critic, logistic_loss
from ipmf.refiner.features import PATCH
from ipmf.refiner.network import Refiner
from ipmf.refiner.strength import strength
from ipmf.solvers.base import Metrics
from ipmf.spaces.problem import Problem
from ipmf.structure import structure
from ipmf.training.optimiser import Optimiser, update_average
from ipmf.training.run import Run
from ipmf.training.setup import Prepared
from ipmf.training.stages.base import Stage
from ipmf.training.stages.refiner_batches import Examples, RefinerBatches, cropped, noise_like

_Result = TypeVar("_Result")

_RATE = 0.5  # Of learning_rate.
_MOMENTUM, _CRITIC_MOMENTUM = 0.8, 0.5
_COST, _PAIRED_COST = 0.1, 10.0  # Of a squared change; and of a squared error, where the user has pairs.
_LEAST_STRUCTURE = 0.6
_JITTER = 2  # Pixels that the critic sees a picture shifted by, so that no fixed pattern fools it.
_REFRESH = 4  # Steps between two solutions of the Fréchet term's map.
_FITTED, _SCORED = 1024, 128  # The most pictures that the critic's moments, and the strength, are taken on.


class RefinerStage(Stage, ExitStack):
    """On a CPU each direction has half of the cores, which is quicker than sharing them all in turn."""

    name, share = "refiner", 0.9

    def __init__(self, run: Run, prepared: Prepared, coordinates: Problem) -> None:
        super().__init__()
        self.runtime, self.settings = run.runtime, prepared.settings
        self.directions = [_Direction(run, prepared, coordinates, origin) for origin in (0, 1)]
        self.live = nn.ModuleList(nn.ModuleList([each.live, each.critic]) for each in self.directions)
        self.optimisers = [optimiser for each in self.directions for optimiser in each.optimisers]
        cores = torch.get_num_threads() // 2 if run.model.device.type == "cpu" else 0
        self.apart = self.enter_context(background.workers(2, cores)).map if cores else map
        self.draws_apart = not prepared.problem.runs_user_code

    def begin(self) -> None:
        self._each(_Direction.fit_critic, self.draws_apart)

    def step(self, number: int, rate: float) -> list[Metrics]:
        distributed = self.runtime.distributed
        drawn = self._each(_Direction.draw, self.draws_apart)
        losses = self._each(lambda each: each.take_gradients(*drawn[each.origin], number))
        distributed.average_gradients([weight for each in self.optimisers for weight in each.weights])
        distributed.all_mean([running for each in self.directions for running in each.critic.running])
        self._each(lambda each: each.move(rate * _RATE * self.settings.learning_rate, number))
        return losses

    def finish(self) -> None:
        found = self._each(_Direction.choose_strength, self.draws_apart)
        self.runtime.display.say(
            "Held-out pictures set the refiner's strength to {:.2g} / {:.2g}.".format(*found)
        )
        if unsure := [way for way, each in zip(DIRECTIONS, found, strict=True) if each < 0.5]:
            self.runtime.display.say(
                f"They do not clearly bear out what it learnt {' and '.join(unsure)}. If the sides differ "
                "in more than the encoder sees, more pictures or a larger held_out would show it."
            )

    def _each(self, work: Callable[["_Direction"], _Result], apart: bool = True) -> list[_Result]:
        def seeded(direction: _Direction, seed: int) -> _Result:
            with own_generator(seed):
                return work(direction)

        return list((self.apart if apart else map)(seeded, self.directions, [draw_seed(), draw_seed()]))


class _Direction:
    def __init__(self, run: Run, prepared: Prepared, coordinates: Problem, origin: int) -> None:
        model, self.settings, self.origin = run.model, prepared.settings, origin
        assert model.codec is not None and prepared.features is not None
        self.features, self.device, self.size = prepared.features, model.device, model.space.shape[1:]
        self.batches = RefinerBatches(model, origin, prepared.problem.marginals, coordinates.marginals)
        self.pairs = next(
            (each for each in prepared.starts[origin:][:1] if isinstance(each, StoredPairs)), None
        )
        self.count = min(self.settings.batch_size, by_device(self.device, cpu=8, mps=8, cuda=16))
        self.average = model.codec.refiner(origin)
        self.live = copy.deepcopy(self.average).requires_grad_(True)
        shapes = [
            each.shape[1:] for each in self._seen(torch.zeros(1, *model.space.shape, device=self.device))
        ]
        self.critic = placed(
            conditioned(Critic(shapes, self.live.aligned), model.condition_size), self.device
        )
        self.optimisers = [
            Optimiser(self.live, _MOMENTUM, self.settings),
            Optimiser(self.critic, _CRITIC_MOMENTUM, self.settings),
        ]

    @torch.no_grad()
    def fit_critic(self) -> None:
        real = (
            self.batches.draw(self.count).cropped(self.size).real for _ in range(self._batch_count(_FITTED))
        )
        self.critic.fit(map(self._seen, real))

    def draw(self) -> tuple[Examples, Examples | None]:
        paired = self.batches.paired(self.pairs, self.count) if self.pairs else None
        return self.batches.draw(self.count).cropped(self.size), paired

    def take_gradients(self, drawn: Examples, paired: Examples | None, number: int) -> Metrics:
        """Both players' losses share one look at the outputs."""
        critic, (own, critics) = self.critic, self.optimisers
        if number % _REFRESH == 0:
            critic.refresh()
        with torch.enable_grad(), autocast(self.device, self.settings.precision):
            y = self._refined(self.live, drawn)
            clipped = y.detach().clamp(-1, 1)
            outputs = critic.standardised(self._seen(y + (clipped - y.detach())))
            scores = critic.scores(outputs, drawn.condition)
            of_real = critic.scores(critic.standardised(self._seen(drawn.real)), drawn.condition)
            critic_loss = logistic_loss(scores, -1) + logistic_loss(of_real, 1)
            if paired:
                cost = _PAIRED_COST * (self._refined(self.live, paired) - paired.real).square().mean()
            else:
                cost = _COST * avg_pool2d(y - drawn.base, 2, ceil_mode=True).square().mean()
                cost = cost + (_LEAST_STRUCTURE - structure(drawn.x, y)).relu()
            loss = (
                logistic_loss(scores, 1) + critic.frechet_loss(outputs) + cost + (y - clipped).square().mean()
            )
        critic_loss.backward(inputs=critics.weights, retain_graph=True)
        loss.backward(inputs=own.weights)
        return {"loss": loss.detach(), "critic_loss": critic_loss.detach()}

    def move(self, rate: float, number: int) -> None:
        for optimiser in self.optimisers:
            optimiser.move(rate)
        update_average([*self.average.parameters()], self.optimisers[0].weights, number + 1)

    @torch.no_grad()
    def choose_strength(self) -> float:
        def pooled(pictures: list[Tensor]) -> Tensor:
            parts = (self.features(_padded(x, 0)) for x in pictures if len(x))
            return torch.cat([self.critic.pooled(maps).cpu() for maps in parts])

        drawn = [self.batches.draw(self.count) for _ in range(self._batch_count(_SCORED))]
        firsts = range(0, min(_SCORED, len(self.batches.sides[0].held_out)), self.count)
        held = [self.batches.held_out(slice(first, first + self.count)) for first in firsts]
        found = strength(
            pooled([each.base for each in drawn]),
            pooled([self._refined(self.average, each).clamp(-1, 1) for each in drawn]),
            pooled([each.real for each in drawn]),
            pooled([each.base for each in held]),
            pooled([each.real for each in held]),
        )
        self.average.strength.fill_(found)
        return found

    def _batch_count(self, most: int) -> int:
        """For that many pictures, or in a short run for fewer."""
        settings = self.settings
        wanted = 128 * settings.minutes if settings.minutes else 2 * settings.first_steps
        return math.ceil(min(most, max(16, wanted)) / self.count)

    def _refined(self, refiner: Refiner, drawn: Examples) -> Tensor:
        return drawn.base + refiner.change(drawn.base, noise_like(drawn.base[:, :1]), drawn.condition)

    def _seen(self, x: Tensor) -> list[Tensor]:
        padded = _padded(x, _JITTER)
        return self.features(cropped(padded, [side - 2 * _JITTER for side in padded.shape[2:]]))


def _padded(x: Tensor, margin: int) -> Tensor:
    """To whole patches, and by `margin` all round."""
    below, beside = (margin + -side % PATCH for side in x.shape[2:])
    return pad(x, (margin, beside, margin, below), "replicate")
