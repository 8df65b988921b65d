"""Bridge matching, the Markovian projection of DSBM (Shi et al. 2023)."""

from functools import partial

import torch
from torch import Tensor, nn

from ipmf import brownian
from ipmf.networks.endpoint import Endpoint
from ipmf.procedure import reciprocal_projection
from ipmf.samplers.process import LAST_TIME
from ipmf.solvers.base import Metrics, Objective, Solver


class DiffusionSolver(Solver):
    """Regresses the endpoint on (x_t, t), which gives the drift of an SDE."""

    def objectives(self, model: Endpoint, critic: nn.Module, steps: int) -> list[Objective]:
        return [Objective(model, partial(_bridge_matching_loss, model))]


def _bridge_matching_loss(model: Endpoint, x_0: Tensor, x_1: Tensor) -> Metrics:
    count = len(x_0)
    strata = torch.arange(count, device=x_0.device)  # One time from each, for a steadier gradient.
    t = (strata + torch.rand(count, device=x_0.device)) * (LAST_TIME / count)
    x_t = reciprocal_projection(x_0, x_1, t, model.epsilon)
    guess = model(x_t, t, *model.latents(x_t, torch.randn_like))
    return {"loss": model.squared_error(guess, x_1, brownian.per_sample(t, x_t))}
