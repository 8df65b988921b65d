"""One direction in training: live weights, their optimisers, and their moving average."""

import copy
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from ipmf import tensor_file
from ipmf.solvers import Solver
from ipmf.training import muon

_ADAM_RATE = 0.1  # Of Muon's.
_AVERAGE_POWER = 12  # The average leans on about the last 1 / power of the steps (Karras et al. 2024).


class Learner:
    """Trains a copy of `average`, and keeps `average` as that copy's exponential moving average."""

    def __init__(self, average: nn.Module, solver: Solver, dtype: torch.dtype) -> None:
        self.average, self.dtype = average, dtype
        self.live = copy.deepcopy(average).train()
        self.objectives = [
            (each.loss, self._optimisers(each.module)) for each in solver.objectives(self.live)
        ]

    def step(self, x_0: Tensor, x_1: Tensor, rate: float, count: int) -> Tensor:
        """Take the phase's `count`th step, from 1, on each objective. Returns the sum of their losses."""
        total = x_0.new_zeros(())
        for loss_of, optimisers in self.objectives:
            self.live.zero_grad()
            with autocast(x_0.device, self.dtype):
                loss = loss_of(x_0, x_1)
            loss.backward()
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = (
                    rate if isinstance(optimiser, muon.Muon) else _ADAM_RATE * rate
                )
                optimiser.step()
            total += loss.detach()
        with torch.no_grad():
            weight = 1 - (1 - 1 / count) ** _AVERAGE_POWER
            torch._foreach_lerp_([*self.average.parameters()], [*self.live.parameters()], weight)
            for averaged, live in zip(self.average.buffers(), self.live.buffers(), strict=True):
                averaged.copy_(live)
        return total

    def state(self) -> dict[str, Tensor]:
        tensors = {f"live.{name}": value for name, value in self.live.state_dict().items()}
        for index, optimiser in enumerate(self._all_optimisers()):
            for weight, entries in optimiser.state_dict()["state"].items():
                tensors |= {f"{index}.{weight}.{name}": value for name, value in entries.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.live.load_state_dict(tensor_file.below("live", tensors))
        for index, optimiser in enumerate(self._all_optimisers()):
            weights = optimiser.param_groups[0]["params"]
            state: dict[int, dict[str, Any]] = defaultdict(dict)
            for key, value in tensor_file.below(str(index), tensors).items():
                number, name = key.split(".")
                weight = weights[int(number)]
                # Fused Adam needs its moments laid out in memory as the weight is.
                same = isinstance(optimiser, torch.optim.Adam) and value.shape == weight.shape
                state[int(number)][name] = torch.empty_like(weight).copy_(value) if same else value
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def _optimisers(self, module: nn.Module) -> list[torch.optim.Optimizer]:
        wide = {id(layer.weight) for layer in module.modules() if muon.suits(layer)}
        weights = [weight for weight in module.parameters() if weight.requires_grad]
        others = [{"params": [weight for weight in weights if id(weight) not in wide]}]
        fused = weights[0].device.type in ("cpu", "cuda")
        return [
            muon.Muon((weight for weight in weights if id(weight) in wide), self.dtype),
            torch.optim.Adam(others, betas=(0.9, 0.99), fused=fused),
        ]

    def _all_optimisers(self) -> list[torch.optim.Optimizer]:
        return [optimiser for _, optimisers in self.objectives for optimiser in optimisers]


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)
