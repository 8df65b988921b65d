"""What the training loop and a `Bridge` need of a solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from ipmf.networks.endpoint import Moments
from ipmf.noise import Noise
from ipmf.samplers import Sampler
from ipmf.samplers.process import Process


@dataclass(frozen=True)
class Objective:
    """One optimiser's job: the part of the model that it moves, and its loss on pairs (x_0, x_1)."""

    module: nn.Module
    loss: Callable[[Tensor, Tensor], Tensor]


class Solver(ABC):
    """Fits a Markov process from time 0 to time 1 to the Brownian bridges between given pairs.

    It knows no direction: the backward model is the same problem with the ends swapped.
    """

    @abstractmethod
    def build(self, network: nn.Module, origin: Moments, destination: Moments, epsilon: float) -> nn.Module:
        """One direction's model around `network`. Calling it with (x_t, t) predicts the endpoint."""

    @abstractmethod
    def objectives(self, model: nn.Module) -> list[Objective]:
        """A training step takes these in order, each with an optimiser of its own."""

    @abstractmethod
    def simulate(self, process: Process, x: Tensor, steps: int, sampler: Sampler, noise: Noise) -> Tensor:
        """Carry `x` to time 1 in `steps` calls of the model inside `process`."""
