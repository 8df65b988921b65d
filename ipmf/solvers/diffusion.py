"""Bridge matching, the Markovian projection of DSBM (Shi et al. 2023)."""

import torch
from torch import nn

from ipmf.core.losses import matching_loss
from ipmf.core.process import LAST_TIME
from ipmf.nn.endpoint import Endpoint
from ipmf.solvers.base import Metrics, Solver, for_batch
from ipmf.solvers.batch import Batch


class DiffusionSolver(Solver):
    """Regresses the endpoint on (x_t, t), which gives the drift of an SDE."""

    def losses(
        self, endpoint: Endpoint, critic: nn.Module, batch: Batch, steps: int, warming: bool
    ) -> Metrics:
        count, device = len(batch), batch.x_0.device
        strata = torch.arange(count, device=device)  # One time from each stratum steadies the gradient.
        t = (strata + torch.rand(count, device=device)) * (LAST_TIME / count)
        network = for_batch(endpoint, batch)
        return {"loss": matching_loss(network, batch.x_0, batch.x_1, endpoint.reference, t, endpoint.spread)}
