"""Directions in training: live weights, their optimisers, and their moving average."""

import copy
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor, nn

from ipmf.batch import Batch
from ipmf.hardware import autocast
from ipmf.model import Model
from ipmf.settings import Settings
from ipmf.solvers.base import Metrics, Objective
from ipmf.storage import tensor_file
from ipmf.training import optimiser
from ipmf.training.optimiser import Optimiser, update_average
from ipmf.training.runtime.distributed import Distributed
from ipmf.training.schedule import Schedule


class _Job(Optimiser):
    """One objective of the solver, for each direction in training."""

    def __init__(self, objectives: Sequence[Objective], settings: Settings) -> None:
        super().__init__(nn.ModuleList(each.module for each in objectives), objectives[0].momentum, settings)
        self.objectives, self.rate, self.warm_up = objectives, objectives[0].rate, objectives[0].warm_up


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
        self.schedule, self.distributed = schedule, distributed
        self.metrics: list[list[Metrics]] = []
        """Of each direction, at each step on this pool."""
        self.trained = nn.ModuleList(model.directions[origin] for origin in origins)
        self.average = model.solver.moving_average(self.trained)
        self.live = copy.deepcopy(self.trained).train()
        for live in self.live if settings.compile else ():
            live.compile()
        objectives = [
            model.solver.objectives(live, critics[origin], settings.steps)  # type: ignore[arg-type]
            for origin, live in zip(origins, self.live, strict=True)
        ]
        self.jobs = [_Job(alike, settings) for alike in zip(*objectives, strict=True)]
        self.averaged = [[*each.parameters()] for each in (self.average, self.live)]

    def step(self, batches: Sequence[Batch]) -> None:
        """A gradient step, with a batch for each direction."""
        schedule, settings = self.schedule, self.schedule.settings
        jobs = [job for job in self.jobs if job.warm_up == schedule.is_warming()]
        means: list[Metrics] = [{} for _ in batches]
        for index, batch in enumerate(batches):
            for part, job in product(batch.chunk(settings.accumulate), jobs):
                objective, share = job.objectives[index], len(part) / len(batch)
                self.live[index].condition = part.condition  # type: ignore[assignment]
                with autocast(part.x_0.device, settings.precision):
                    found = objective.loss(part.x_0, part.x_1)
                (share * next(iter(found.values()))).backward(inputs=job.weights)
                for name, value in found.items():
                    means[index][name] = means[index].get(name, 0) + share * value.detach()
        self.distributed.average_gradients([weight for job in jobs for weight in job.weights])
        for job in jobs:
            job.move(job.rate * schedule.learning_rate())
        update_average(self.averaged[0], self.averaged[1], schedule.progress.step + 1)
        self.metrics.append(means)

    def close_pool(self) -> list[Metrics]:
        """Returns each direction's mean metrics over the pool and the ranks."""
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
        return tensors | optimiser.state_of(self.jobs)

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.live.load_state_dict(tensor_file.below("live", tensors))
        self.average.load_state_dict(tensor_file.below("average", tensors))
        optimiser.restore(self.jobs, tensors)
