"""The callback protocol, which is public."""

import copy
from typing import Any

from ipmf.bridge import Bridge
from ipmf.model import DIRECTIONS
from ipmf.training.run import Run


class TrainingState:
    """A live view of a run. It changes as the run goes on, so keep its values, not the view."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def stage(self) -> str:
        """What is being trained: "encoder", then "refiner", then "bridge", which alone has phases."""
        return next(iter(self._run.progress.stages), "bridge")

    @property
    def iteration(self) -> int:
        """The number of the current iteration. 0 is the first fit."""
        return self._run.phase[0]

    @property
    def directions(self) -> tuple[str, ...]:
        """The directions that learn in this phase."""
        return tuple(DIRECTIONS[origin] for origin in self._run.phase[1])

    @property
    def step(self) -> int:
        """Gradient steps since the run began, or since a run of format 1 was resumed."""
        return self._run.progress.total_steps

    @property
    def seconds(self) -> float:
        """The time spent training, across any resumes."""
        return self._run.progress.seconds

    @property
    def losses(self) -> dict[str, dict[str, float]]:
        """The losses of the step just taken, by direction. Empty outside `on_step`."""
        learner = self._run.learner
        latest = learner.metrics[-1] if learner and learner.metrics else self._run.stage_losses
        return {
            direction: {name: float(value) for name, value in found.items()}
            for direction, found in zip(self.directions, latest, strict=False)
        }

    @property
    def metrics(self) -> dict[str, Any]:
        """The last entry of `Bridge.history`. Empty until the first fit has ended."""
        return copy.deepcopy(self._run.model.history[-1]) if self._run.model.history else {}

    @property
    def bridge(self) -> Bridge:
        """A copy of the model as it is now, to sample from, keep or save."""
        return Bridge(self._run.snapshot())

    def stop(self) -> None:
        """End the run before its next step. `fit` returns, and a run folder can be resumed."""
        self._run.stop_requested = True


class Callback:
    """Watches a run: `ipmf.fit(..., callbacks=[...])`. Override the methods that you need.

    Any object with some of these methods will do. With several processes, only rank 0 calls them.
    """

    def on_step(self, state: TrainingState) -> None:
        """Called after each gradient step."""

    def on_phase_end(self, state: TrainingState) -> None:
        """Called after a Markovian projection, when `state.directions` have been fitted."""

    def on_iteration_end(self, state: TrainingState) -> None:
        """Called after the first fit and each IPMF iteration, with its held-out `state.metrics`."""

    def on_end(self, state: TrainingState) -> None:
        """Called when the run finishes or is stopped. Not after an error, nor if it had already finished."""

    def _on_resumable(self, state: TrainingState) -> None:
        """Called at each point from which a saved run would resume exactly."""

    def _on_trained(self, state: TrainingState) -> None:
        """Called after the run's last iteration, before its state is last saved."""

    def _on_finish(self, state: TrainingState) -> None:
        """Called before `on_end` if the run finished."""

    def _on_stop(self, state: TrainingState) -> None:
        """Called before `on_end` if the run was stopped early."""
