"""What the procedure asks of the code that carries it out. `training/` has the classes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from torch import Tensor

from ipmf.batch import Batch

Coupling = Callable[[int, int], Batch]
"""Draws pairs, given the origin of the direction that learns from them, and their number."""


class Learner(Protocol):
    def step(self, batches: Sequence[Batch]) -> None:
        """A gradient step on the solver's losses, with a batch for each direction whose turn it is."""


class Trainer(Protocol):
    @property
    def bidirectional(self) -> bool:
        """Whether simulations start from either side in turn, and not always from the source."""

    def iterations(self) -> Iterator[int]:
        """Their numbers, until the run is over. Iteration 0 is the first fit."""

    def turns(self) -> Iterator[Learner]:
        """Who learns in each phase of this iteration. What was learnt joins the model as the turn ends."""

    def batches(self, coupling: Coupling) -> Iterator[Sequence[Batch]]:
        """What each step of this phase learns from."""

    def start(self, origin: int, count: int) -> Batch:
        """The starting coupling."""

    def draw(self, side: int, count: int) -> tuple[Tensor, Tensor | None]:
        """Real samples, and their conditions if they have any."""

    def simulate(self, x: Tensor, side: int, condition: Tensor | None) -> Tensor:
        """Where the model carries states that leave from `side`."""
