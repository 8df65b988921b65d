"""What the training loop and a `Bridge` need of a solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from ipmf.networks.endpoint import Endpoint
from ipmf.noise import Noise
from ipmf.samplers import Sampler
from ipmf.samplers.process import Process

Metrics = dict[str, Tensor]
"""Named scalars. The first is minimised, and all go into the run's history."""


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

    It knows no direction: the backward model is the same problem with the ends swapped.
    """

    chain: ClassVar[bool] = False
    """Whether it fits a chain on a fixed grid, with a latent for each step, and not an SDE."""
    online: ClassVar[bool] = False
    """Whether both directions share one network, and learn at once from pairs made for each step."""

    def defaults(self, images: bool) -> dict[str, Any]:
        """The settings whose defaults it changes."""
        return {}

    def critic(self, shape: tuple[int, ...], images: bool) -> nn.Module:
        """Whatever is trained beside one direction's model. A run keeps it, and a model file does not."""
        return nn.Module()

    @abstractmethod
    def objectives(self, model: Endpoint, critic: nn.Module, steps: int) -> list[Objective]:
        """A training step takes their losses in order, and then moves each module."""

    def simulate(self, process: Process, x: Tensor, steps: int, sampler: Sampler, noise: Noise) -> Tensor:
        """Carry `x` to time 1 in `steps` calls of the model inside `process`."""
        return sampler(process, x, steps, noise)

    def diagnose(self, figures: Mapping[str, float]) -> str | None:
        """What to warn of, given the means of the objectives' figures over a pool of pairs."""
        return None
