"""The current state of a run, which the trainer advances and callbacks read."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from ipmf.model import DIRECTIONS, Model
from ipmf.solvers.base import Metrics, Turns
from ipmf.storage import model_file, tensor_file
from ipmf.storage.run_folder import RunFolder
from ipmf.training.learner import Learner
from ipmf.training.runtime.display import Display
from ipmf.training.runtime.distributed import Distributed
from ipmf.training.schedule import Progress, Schedule, schedule_for
from ipmf.training.setup import Prepared
from ipmf.training.stages.base import Stage


@dataclass(frozen=True)
class Runtime:
    distributed: Distributed
    display: Display
    folder: RunFolder | None


@dataclass
class Run:
    model: Model
    schedule: Schedule
    runtime: Runtime
    resumed: bool
    saved: dict[str, Tensor]
    """The trainer's state, as a resumed run's folder held it."""
    best: dict[str, Tensor] = field(default_factory=dict)
    """The weights of `progress.best_iteration`."""
    learner: Learner | None = None
    """The learner of the phase under way, if any."""
    stage: Stage | None = None
    """The encoder or refiner stage under way, if any."""
    stage_losses: list[Metrics] = field(default_factory=list)
    phase: tuple[int, tuple[int, ...]] = (0, ())
    """The iteration and the origins of the latest phase."""
    stop_requested: bool = False
    ends_with_stages: bool = False
    """Whether it trains only the encoder and the refiner, for other runs to share."""

    @classmethod
    def open(cls, prepared: Prepared, turns: Turns, runtime: Runtime) -> "Run":
        """Open a new run, or resume the one in its folder, with the same state on every rank."""
        model, distributed, folder = prepared.model, runtime.distributed, runtime.folder
        resumed = distributed.on_rank_zero(lambda: folder.resume(model) if folder else None)
        model.history, components, model.corrections = distributed.on_rank_zero(
            lambda: (model.history, model.components, model.corrections)
        )
        if distributed.world_size > 1:
            stored = distributed.on_rank_zero(lambda: _stored(model))
            model.rungs = model_file.rungs_of(*stored, model)
        if not distributed.is_main:
            model.blank_potentials(components)
        distributed.broadcast(list(model.weights().values()))
        progress, saved = resumed or ({"stages": [*prepared.stages]}, {})
        schedule = schedule_for(prepared.settings, Progress(**progress), turns)
        run = cls(model, schedule, runtime, resumed is not None, saved, tensor_file.below("best", saved))
        run.phase = max(0, len(model.history) - 1), (0, 1) if run.progress.stages else turns[-1]
        return run

    @property
    def progress(self) -> Progress:
        return self.schedule.progress

    @property
    def is_finished(self) -> bool:
        """Whether it has already run for as long as it is asked to, and has any dial that is asked for."""
        length, lacks_dial = (
            self.progress.finished_length,
            self.schedule.settings.dial and not self.model.rungs,
        )
        return length is not None and self.schedule.length <= length and not lacks_dial

    def best_model(self) -> Model:
        waiting = (
            () if self.progress.iteration or self.model.history else self.schedule.turns[self.progress.turn :]
        )
        untrained = [
            DIRECTIONS[origin]
            for turn in waiting
            for origin in turn
            if self.progress.stages or origin not in self.model.on_potentials
        ]
        return replace(self.model.with_weights(self.best, self.progress.best_iteration), untrained=untrained)

    def snapshot(self) -> Model:
        """Return a copy of the model with the latest averaged weights, which training leaves alone."""
        directions = copy.deepcopy(self.model.directions).requires_grad_(False)
        if self.learner:
            for origin, average in zip(self.schedule.origins, self.learner.average, strict=True):
                directions[origin].load_state_dict(average.state_dict())
        codec = copy.deepcopy(self.model.codec) if self.stage else self.model.codec
        return replace(self.model, directions=directions, codec=codec, history=list(self.model.history))


def _stored(model: Model) -> tuple[dict[str, Any], dict[str, Tensor]]:
    tensors = model_file.tensors_of(model, half=False) if model.rungs else {}
    return model_file.describe(model), {name: each.cpu() for name, each in tensors.items()}
