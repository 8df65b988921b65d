"""What the trainer and a `Bridge` need of a solver."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from ipmf.batch import Batch, Pool
from ipmf.errors import InputError
from ipmf.networks.endpoint import Endpoint
from ipmf.noise import Noise
from ipmf.samplers import Sampler
from ipmf.samplers.process import Process
from ipmf.spaces.base import Space

Metrics = dict[str, Tensor]
"""Named scalars. The first is minimised, and all go into the run's history."""

Turns = tuple[tuple[int, ...], ...]
"""The origins of the directions that learn in each phase of an iteration."""
ALTERNATING, TOGETHER, FORWARD_ONLY = ((0,), (1,)), ((0, 1),), ((0,),)


@dataclass(frozen=True)
class Objective:
    """One optimiser's job: the module that it moves, and its loss on pairs (x_0, x_1)."""

    module: nn.Module
    loss: Callable[[Tensor, Tensor], Metrics]
    rate: float = 1.0
    """Of the schedule's learning rate."""
    momentum: float = 0.9
    warm_up: bool = False
    """Whether it is taken only during the warm-up, in place of the others."""


class Solver(ABC):
    """Fits a Markov process from time 0 to time 1 to the Brownian bridges between given pairs.

    Its losses know no direction: the backward model is the same problem with the ends swapped.
    """

    turns: ClassVar[Turns] = ALTERNATING
    takes_latent: ClassVar[bool] = False
    """Whether its networks draw an endpoint, from a latent, and do not predict the mean."""
    image_defaults: ClassVar[Mapping[str, Any]] = {}
    vector_defaults: ClassVar[Mapping[str, Any]] = {}

    # Its networks and its pairs.

    def networks(self, build: Callable[[], nn.Module]) -> list[tuple[nn.Module, float]]:
        """For each direction, its network and what is added to the times that it is shown."""
        return [(build(), 0.0), (build(), 0.0)]

    def moving_average(self, trained: nn.ModuleList) -> nn.ModuleList:
        """Where a phase averages its weights. With a copy, the model stays as it is until the phase ends."""
        return copy.deepcopy(trained)

    def critic(self, shape: tuple[int, ...], images: bool) -> nn.Module:
        """Whatever is trained beside one direction's model. A run keeps it, and a model file does not."""
        return nn.Module()

    def critic_for(self, space: Space) -> nn.Module:
        return self.critic(space.shape, space.pixels)

    def batches(self, pool: Pool) -> Iterator[Batch]:
        """Its source of simulated pairs."""
        return pool.stored()

    # Training and sampling.

    @abstractmethod
    def objectives(self, model: Endpoint, critic: nn.Module, steps: int) -> list[Objective]:
        """A training step takes their losses in order, and then moves each module."""

    def diagnose(self, figures: Mapping[str, float]) -> str | None:
        """What to warn of, given the means of the objectives' metrics over a pool of pairs."""
        return None

    def simulate(self, process: Process, x: Tensor, steps: int, sampler: Sampler, noise: Noise) -> Tensor:
        """Carry `x` to time 1 in `steps` calls of the model inside `process`."""
        return sampler(process, x, steps, noise)

    # Its settings.

    def defaults(self, images: bool) -> dict[str, Any]:
        """The settings whose defaults it changes."""
        return dict(self.image_defaults if images else self.vector_defaults)

    def defaults_for(self, space: Space) -> dict[str, Any]:
        return self.defaults(space.pixels)

    def bound_settings(self, steps: int) -> dict[str, Any]:
        """Those that a model is bound to, once it is trained for so many `steps`."""
        return {}

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        if settings["warm_up"]:
            raise InputError("warm_up belongs to the adversarial solver. Leave it out.")

    def check_sampling(self, trained_steps: int, steps: int | None, sampler: str | None) -> None:
        """Refuse a way of sampling that its models do not have."""
        return

    def check_sde(self) -> None:
        """Refuse, if its models are no SDEs."""
        return
