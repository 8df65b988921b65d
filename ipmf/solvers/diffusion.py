"""Bridge matching, as in DSBM (Shi et al. 2023) and its online form (De Bortoli et al. 2024)."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import nn

from ipmf.core.losses import matching_loss
from ipmf.core.process import LAST_TIME
from ipmf.nn.endpoint import Endpoint
from ipmf.solvers.base import TOGETHER, Metrics, Solver, for_batch
from ipmf.solvers.batch import Batch, ReplayBuffer

_BACKWARD_SHIFT = 2.0  # Half the period of the time embedding, so half of its features change sign.


class DiffusionSolver(Solver):
    """Regresses the endpoint on (x_t, t), which gives the drift of an SDE."""

    def losses(
        self, endpoint: Endpoint, critic: nn.Module, batch: Batch, steps: int, warming: bool
    ) -> Metrics:
        """Compute one direction's bridge-matching loss.

        Args:
            endpoint: The direction's network.
            critic: Unused.
            batch: The pairs `x_0` and `x_1`, each (n, ...), and the features of any `condition`.
            steps: Unused.
            warming: Unused.

        Returns:
            The scalar "loss", by name.
        """
        count, device = len(batch), batch.x_0.device
        strata = torch.arange(count, device=device)  # Stratified times lower the gradient's variance.
        t = (strata + torch.rand(count, device=device)) * (LAST_TIME / count)
        network = for_batch(endpoint, batch)
        return {"loss": matching_loss(network, batch.x_0, batch.x_1, endpoint.reference, t, endpoint.spread)}


class OnlineSolver(DiffusionSolver):
    """One network learns both directions at once, from pairs that its moving average has just made."""

    turns = TOGETHER
    # Every step pays for a simulation, and takes a batch for each direction.
    grid_defaults: ClassVar[Mapping[str, Any]] = {"batch_size": 32}
    vector_defaults: ClassVar[Mapping[str, Any]] = {
        "batch_size": 256,
        "simulation_steps": 8,
        "potential": False,
        "calibrate": False,  # Between Gaussians, calibration makes the marginals drift from the closed form.
    }

    def networks(self, build: Callable[[], nn.Module]) -> list[tuple[nn.Module, float]]:
        """Call `build` once, and return that network for both directions, each with its time shift."""
        shared = build()
        return [(shared, 0.0), (shared, _BACKWARD_SHIFT)]

    def moving_average(self, trained: nn.ModuleList) -> nn.ModuleList:
        """Return `trained` itself, so that new pairs follow the moving average at once."""
        return trained

    def batches(self, buffer: ReplayBuffer) -> Iterator[Batch]:
        """Yield batches that the replay `buffer` simulates one at a time."""
        return buffer.streamed()
