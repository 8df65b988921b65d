"""Trains both directions' decoders.

The discrete entropic plan between the patches stands in for the bridge, which IPMF then converges to. So a
decoder depends on no initial coupling, and every iteration's model is whole.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import torch
from torch import nn

from ipmf import background
from ipmf.data.problem import Problem
from ipmf.hardware import by_device, module_to_device
from ipmf.images.patches.costs import costs_for
from ipmf.images.patches.crops import Crops, planned_ends
from ipmf.images.patches.direction import Direction
from ipmf.images.patches.encoder import MULTIPLE
from ipmf.images.patches.features import load_features
from ipmf.images.patches.marginals import PatchMarginal, paired_views
from ipmf.images.space import ImageSpace
from ipmf.model import Model
from ipmf.noise import draw_seed, own_generator
from ipmf.settings import Settings
from ipmf.solvers.base import Metrics
from ipmf.training.display import Display
from ipmf.training.distributed import Distributed
from ipmf.training.stages import Pretraining

_Result = TypeVar("_Result")
_BRIDGE_SHARE, _BRIDGE_MINUTES = 0.18, 2  # The most of a timed run that is left for the bridge.


class DecoderStage(Pretraining):
    """On a CPU each direction gets half the cores, which is quicker than taking turns on all."""

    name = "refiner"

    def __init__(self, settings: Settings, distributed: Distributed, warm_start: bool) -> None:
        super().__init__(settings, distributed, warm_start)
        self.share = 1 - min(_BRIDGE_SHARE, _BRIDGE_MINUTES / (settings.minutes or 1))
        features = distributed.on_every_rank(lambda: load_features(str(settings.critic_features)))
        self.features = module_to_device(features, distributed.device).to(getattr(torch, settings.precision))

    def build(self, model: Model, problem: Problem, latents: Problem) -> None:
        space, mirrors = cast(ImageSpace, model.space), bool(self.settings.flip)
        size = [side + -side % MULTIPLE for side in space.shape[1:]]
        if not space.crop:  # Whole pictures may be too large to train on.
            size = [min(side, by_device(model.device, cpu=64, mps=64, cuda=128)) for side in size]
        focus = costs_for(space.aligned).focus
        sides = [cast(PatchMarginal, each).views for each in latents.marginals]
        ends = zip(sides, planned_ends(sides), strict=True)
        crops = [Crops(*each, size, mirrors, focus, model.device) for each in ends]
        # Pairs may show a change that has a left and a right, so they are never mirrored.
        pairs = [Crops(*each, size, False, focus, model.device) for each in paired_views(problem, model)]
        self.directions = [
            Direction(
                self.settings, self.features, model, problem, origin, crops, pairs[origin] if pairs else None
            )
            for origin in (0, 1)
        ]
        self.live = nn.ModuleList(nn.ModuleList([each.live, each.critic]) for each in self.directions)
        self.optimisers = [optimiser for each in self.directions for optimiser in each.optimisers]
        cores = torch.get_num_threads() // 2 if model.device.type == "cpu" else 0
        self.apart = self.enter_context(background.workers(2, cores)).map if cores else map

    def begin(self) -> None:
        self._each(lambda each: each.begin(self.warm_start))

    def step(self, number: int, rate: float) -> list[Metrics]:
        losses = self._each(lambda each: each.take_gradients(number))
        moving = [optimiser for each in self.directions for optimiser, _ in each.moving(number)]
        self.distributed.average_gradients([weight for each in moving for weight in each.weights])
        self.distributed.all_mean([running for each in self.directions for running in each.critic.running])
        self._each(lambda each: each.move(rate * self.settings.learning_rate, number))
        return losses

    def finish(self, display: Display) -> None:
        found = self._each(lambda each: each.choose_strength())
        display.detail("The refiner's strength is {:.2g} / {:.2g}.".format(*found))

    def _each(self, work: Callable[[Direction], _Result]) -> list[_Result]:
        def seeded(direction: Direction, seed: int) -> _Result:
            with own_generator(seed):
                return work(direction)

        return list(self.apart(seeded, self.directions, [draw_seed(), draw_seed()]))
