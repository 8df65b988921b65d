"""Online bridge matching, after De Bortoli et al. 2024."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from torch import nn

from ipmf.solvers.base import TOGETHER
from ipmf.solvers.batch import Batch, Pool
from ipmf.solvers.diffusion import DiffusionSolver

_BACKWARD_SHIFT = 2.0  # Half the period of the time embedding, so half of its features change sign.


class OnlineSolver(DiffusionSolver):
    """One network learns both directions at once, from pairs that its moving average has just made."""

    turns = TOGETHER
    # Every step pays for a simulation, and takes a batch for each direction.
    pixel_defaults: ClassVar[Mapping[str, Any]] = {"batch_size": 32}
    vector_defaults: ClassVar[Mapping[str, Any]] = {
        "batch_size": 256,
        "simulation_steps": 8,
        "potential": False,
        "calibrate": False,  # Between Gaussians, calibration makes the marginals drift from the closed form.
    }

    def networks(self, build: Callable[[], nn.Module]) -> list[tuple[nn.Module, float]]:
        shared = build()
        return [(shared, 0.0), (shared, _BACKWARD_SHIFT)]

    def moving_average(self, trained: nn.ModuleList) -> nn.ModuleList:
        return trained

    def batches(self, pool: Pool) -> Iterator[Batch]:
        return pool.streamed()
