"""The public callbacks, which watch a run, and the hook that calls them."""

import copy
from functools import partial
from typing import Any

from ipmf.bridge import Bridge
from ipmf.errors import InputError, check_choice
from ipmf.model import DIRECTIONS
from ipmf.noise import borrowed_generators
from ipmf.training.trainer import Hook, Trainer


class TrainingState:
    """A live view of a run. It changes as the run goes on, so keep its values, not the view."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    @property
    def stage(self) -> str:
        """What is being trained: "encoder", then "refiner", then "bridge", which alone has phases."""
        return next(iter(self._trainer.progress.stages), "bridge")

    @property
    def iteration(self) -> int:
        """The number of the current iteration. 0 is the first fit."""
        return self._trainer.phase[0]

    @property
    def directions(self) -> tuple[str, ...]:
        """The directions that learn in this phase."""
        return tuple(DIRECTIONS[origin] for origin in self._trainer.phase[1])

    @property
    def step(self) -> int:
        """Gradient steps since the run began, or since a run of format 1 was resumed."""
        return self._trainer.progress.total_steps

    @property
    def seconds(self) -> float:
        """The time spent training, across any resumes."""
        return self._trainer.progress.seconds

    @property
    def losses(self) -> dict[str, dict[str, float]]:
        """The losses of the step just taken, by direction. Empty outside `on_step`."""
        return {
            direction: {name: float(value) for name, value in found.items()}
            for direction, found in zip(self.directions, self._trainer.losses, strict=False)
        }

    @property
    def metrics(self) -> dict[str, Any]:
        """The last entry of `Bridge.history`. Empty until the first fit has ended."""
        return copy.deepcopy(self._trainer.model.history[-1]) if self._trainer.model.history else {}

    @property
    def bridge(self) -> Bridge:
        """A copy of the model as it is now, to sample from, keep or save."""
        return Bridge(self._trainer.snapshot())

    def stop(self) -> None:
        """End the run before its next step. `fit` returns, and a run folder can be resumed."""
        self._trainer.stop_requested = True


class Callback:
    """Watches a run: `ipmf.fit(..., callbacks=[...])`. Override the methods that you need.

    Any object with some of these methods will do. With several processes, only rank 0 calls them.
    """

    def on_step(self, state: TrainingState) -> None:
        """Called after each gradient step, whose losses are `state.losses`."""

    def on_phase_end(self, state: TrainingState) -> None:
        """Called after a Markovian projection, when `state.directions` have been fitted."""

    def on_iteration_end(self, state: TrainingState) -> None:
        """Called after the first fit and each IPMF iteration, with its held-out `state.metrics`."""

    def on_end(self, state: TrainingState) -> None:
        """Called with the last `state` when the run finishes or is stopped.

        It is not called after an error, nor if the run had already finished.
        """


_EVENTS = [name for name in vars(Callback) if name.startswith("on_")]


def checked_callbacks(callbacks: Any) -> list[Any]:
    """Refuse anything but a list of objects with some of the methods of `Callback`."""
    if not isinstance(callbacks, list | tuple):
        raise InputError(f"callbacks is a {type(callbacks).__name__}. Give a list: callbacks=[...].")
    for callback in callbacks:
        if isinstance(callback, type):
            raise InputError(
                f"callbacks holds the class {callback.__name__}. Give an instance: {callback.__name__}()."
            )
        if not _events_of(callback):
            raise InputError(
                f"A callback has some of the methods {', '.join(_EVENTS)}, and a {type(callback).__name__} "
                "has none. Derive it from ipmf.Callback."
            )
        for event in _events_of(callback):
            check_choice(f"method of the callback {type(callback).__name__}:", event, _EVENTS)
    return [*callbacks]


def as_hook(callback: Any, trainer: Trainer) -> Hook:
    """Wrap a user's callback, so that the random numbers it draws do not change a seeded run."""
    hook, state = Hook(), TrainingState(trainer)
    for event in _events_of(callback):
        method = getattr(callback, event)
        if getattr(method, "__func__", None) is not getattr(Callback, event):
            setattr(hook, event, borrowed_generators()(partial(method, state)))
    return hook


def _events_of(callback: Any) -> list[str]:
    return [name for name in dir(callback) if name.startswith("on_") and callable(getattr(callback, name))]
