"""What the trainer and a `Bridge` need of a solver."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ipmf.core.process import Network
from ipmf.errors import InputError
from ipmf.nn.endpoint import Endpoint
from ipmf.noise import Noise
from ipmf.solvers.batch import Batch, ReplayBuffer

Metrics = dict[str, Tensor]
"""Named scalars, which all go into the run's history."""

Turns = tuple[tuple[int, ...], ...]
"""The origins of the directions that learn in each phase of an iteration."""
ALTERNATING, TOGETHER, FORWARD_ONLY = ((0,), (1,)), ((0, 1),), ((0,),)


@dataclass(frozen=True)
class Player:
    """The settings of the optimiser that minimises one of a solver's losses."""

    trains_critic: bool = False
    rate: float = 1.0
    """The learning rate, as a multiple of the schedule's."""
    momentum: float = 0.9


class Solver(ABC):
    """Fits a Markov process from time 0 to time 1 to the Brownian bridges between given pairs.

    The losses do not depend on the direction: the backward model is the same problem with the ends swapped.
    """

    turns: ClassVar[Turns] = ALTERNATING
    players: ClassVar[Mapping[str, Player]] = {"loss": Player()}
    """The players, keyed by the name of the loss that each minimises."""
    takes_latent: ClassVar[bool] = False
    """Whether its networks draw an endpoint from a latent, instead of predicting the mean."""
    grid_defaults: ClassVar[Mapping[str, Any]] = {}
    vector_defaults: ClassVar[Mapping[str, Any]] = {}
    """Overrides of the recipe: `grid_defaults` for a bridge on a grid, `vector_defaults` for any other."""

    @abstractmethod
    def losses(
        self, endpoint: Endpoint, critic: nn.Module, batch: Batch, steps: int, warming: bool
    ) -> Metrics:
        """Compute one direction's losses.

        Args:
            endpoint: The direction's network.
            critic: The module that `critic` built for it.
            batch: The pairs `x_0` and `x_1`, each (n, ...), and the features of any `condition`.
            steps: The model's number of network calls.
            warming: Whether the warm-up is under way.

        Returns:
            Scalars by name. Those named in `players` are minimised, and all are logged.
        """

    def networks(self, build: Callable[[], nn.Module]) -> list[tuple[nn.Module, float]]:
        """Give each direction its network, and a shift for the times that the network is shown."""
        return [(build(), 0.0), (build(), 0.0)]

    def critic(self, shape: tuple[int, ...], on_grid: bool) -> nn.Module:
        """Build the critic that trains beside one direction. A run saves it; a model file does not."""
        return nn.Module()

    def moving_average(self, trained: nn.ModuleList) -> nn.ModuleList:
        """Return the modules that hold the moving average. A copy keeps the model fixed during a phase."""
        return copy.deepcopy(trained)

    def batches(self, buffer: ReplayBuffer) -> Iterator[Batch]:
        """Draw the batches of an iteration from the replay `buffer`."""
        return buffer.stored()

    def diagnose(self, metrics: Mapping[str, float]) -> str | None:
        """Return a warning if the metrics, averaged over a replay buffer, call for one."""
        return None

    def bound_settings(self, steps: int) -> dict[str, Any]:
        """Return the settings that cannot change once a model is trained for that many `steps`."""
        return {}

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        """Refuse training settings that this solver does not support."""
        if settings["warm_up"]:
            raise InputError("warm_up belongs to the adversarial solver. Leave it out.")

    def check_sampling(self, trained_steps: int, steps: int | None, sampler: str | None) -> None:
        """Refuse a step count or sampler that this solver's models do not support."""
        return


def for_batch(endpoint: Endpoint, batch: Batch, noise: Noise = torch.randn_like) -> Network:
    """Wrap the endpoint as `network(x_t, t)`, with the batch's condition and any latent from `noise`."""
    return lambda x_t, t: endpoint(x_t, t, *endpoint.latents(x_t, noise), condition=batch.condition)
