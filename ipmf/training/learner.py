"""Directions in training: live weights, their optimisers, and their moving average."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from ipmf.hardware import autocast
from ipmf.model import Model
from ipmf.solvers.base import Metrics
from ipmf.solvers.batch import Batch
from ipmf.storage import tensor_file
from ipmf.training import optimiser
from ipmf.training.optimiser import Optimiser, update_average
from ipmf.training.runtime.distributed import Distributed
from ipmf.training.schedule import Schedule


class Learner:
    """Trains copies of the directions whose turn it is, and keeps their exponential moving average."""

    def __init__(
        self,
        model: Model,
        critics: nn.ModuleList,
        schedule: Schedule,
        distributed: Distributed,
    ) -> None:
        settings, origins = schedule.settings, schedule.origins
        self.model, self.schedule, self.distributed = model, schedule, distributed
        self.metrics: list[list[Metrics]] = []
        """Each direction's metrics, for each step on this pool."""
        self.trained = nn.ModuleList(model.directions[origin] for origin in origins)
        self.average = model.solver.moving_average(self.trained)
        self.live = copy.deepcopy(self.trained).train()
        for live in self.live if settings.compile else ():
            live.compile()
        self.critics = nn.ModuleList(critics[origin] for origin in origins)
        self.optimisers = {
            name: Optimiser(self.critics if player.trains_critic else self.live, player.momentum, settings)
            for name, player in model.solver.players.items()
        }
        self.averaged = [[*each.parameters()] for each in (self.average, self.live)]

    def step(self, batches: Sequence[Batch]) -> None:
        """Take a gradient step, with a batch for each direction."""
        schedule, settings, solver = self.schedule, self.schedule.settings, self.model.solver
        means: list[Metrics] = [{} for _ in batches]
        for live, critic, batch, mean in zip(self.live, self.critics, batches, means, strict=True):
            for part in replace(batch, condition=self.model.features(batch.condition)).chunk(
                settings.accumulate
            ):
                with autocast(part.x_0.device, settings.precision):
                    found = solver.losses(live, critic, part, settings.steps, schedule.is_warming())  # type: ignore[arg-type]
                for name, value in found.items():
                    weighted = len(part) / len(batch) * value
                    if name in self.optimisers:
                        weighted.backward(inputs=self.optimisers[name].weights)
                    mean[name] = mean.get(name, 0) + weighted.detach()
        moving = {name: each for name, each in self.optimisers.items() if name in means[0]}
        self.distributed.average_gradients([weight for each in moving.values() for weight in each.weights])
        for name, each in moving.items():
            each.move(solver.players[name].rate * schedule.learning_rate())
        update_average(
            self.averaged[0], self.averaged[1], schedule.progress.step + 1, settings.average_length
        )
        self.metrics.append(means)

    def close_pool(self) -> list[Metrics]:
        """Return each direction's mean metrics over the pool and the ranks."""
        # A user's network may gather statistics as it trains, which no gradient moves.
        for averaged, live in zip(self.average.buffers(), self.live.buffers(), strict=True):
            averaged.copy_(live)
        means = [
            {name: torch.stack([step[name] for step in steps if name in step]).mean() for name in steps[-1]}
            for steps in zip(*self.metrics, strict=True)
        ]
        self.distributed.all_mean([value for each in means for value in each.values()])
        self.metrics = []
        return means

    def commit(self) -> None:
        self.trained.load_state_dict(self.average.state_dict())

    def state(self) -> dict[str, Tensor]:
        tensors = self.live.state_dict(prefix="live.") | self.average.state_dict(prefix="average.")
        return tensors | optimiser.state_of([*self.optimisers.values()])

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.live.load_state_dict(tensor_file.below("live", tensors))
        self.average.load_state_dict(tensor_file.below("average", tensors))
        optimiser.restore([*self.optimisers.values()], tensors)
