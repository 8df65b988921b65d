"""The user's callbacks: checked beforehand, and kept from changing what a seeded run does."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ipmf.errors import InputError, check_choice
from ipmf.noise import borrowed_generators
from ipmf.training.callbacks.base import Callback, TrainingState

_EVENTS = [name for name in vars(Callback) if name.startswith("on_")]


def adapted(callbacks: Any) -> list[Callback]:
    if not isinstance(callbacks, list | tuple):
        raise InputError(f"callbacks is a {type(callbacks).__name__}. Give a list: callbacks=[...].")
    return [_adapt(each) for each in callbacks]


def _adapt(own: Any) -> Callback:
    if isinstance(own, type):
        raise InputError(f"callbacks holds the class {own.__name__}. Give an instance: {own.__name__}().")
    events = [name for name in dir(own) if name.startswith("on_") and callable(getattr(own, name))]
    if not events:
        raise InputError(
            f"A callback has some of the methods {', '.join(_EVENTS)}, and a {type(own).__name__} has none. "
            "Derive it from ipmf.Callback."
        )
    callback = Callback()
    for event in events:
        check_choice(f"method of the callback {type(own).__name__}:", event, _EVENTS)
        method = getattr(own, event)
        if getattr(method, "__func__", None) is not getattr(Callback, event):
            setattr(callback, event, partial(_with_own_generators, method))
    return callback


def _with_own_generators(method: Callable[[TrainingState], object], state: TrainingState) -> None:
    with borrowed_generators():
        method(state)
