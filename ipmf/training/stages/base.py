"""The base class of the stages that are trained before the bridge."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor, nn

from ipmf.solvers.base import Metrics
from ipmf.storage import tensor_file
from ipmf.training import optimiser
from ipmf.training.optimiser import Optimiser


class Stage(ABC):
    """Trains copies of some of the model's weights. The model holds their moving average."""

    name: ClassVar[str]
    share: ClassVar[float]
    """The stage's share of the time that is left when it begins."""

    live: nn.Module
    """Everything that the stage changes as it trains, apart from the model and the `optimisers`."""
    optimisers: list[Optimiser]

    def begin(self) -> None:
        """Called before the first step, and so not on resuming."""
        return

    @abstractmethod
    def step(self, number: int, rate: float) -> list[Metrics]:
        """Take gradient step `number`, at `rate` times the peak rate. Return each direction's losses."""

    def finish(self) -> None:
        """Called after the last step."""
        return

    def state(self) -> dict[str, Tensor]:
        return self.live.state_dict(prefix="live.") | optimiser.state_of(self.optimisers)

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self.live.load_state_dict(tensor_file.below("live", tensors))
        optimiser.restore(self.optimisers, tensors)
