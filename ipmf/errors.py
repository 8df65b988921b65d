"""The errors and warnings that a user is meant to see, and the checks that every layer shares."""

import difflib
import math
import numbers
import sys
import traceback
import warnings
from collections.abc import Collection

_NOT_CALLERS = ("ipmf", "contextlib", "torch")  # The last two wrap some of the package's functions.


class InputError(ValueError):
    """Data, a setting or a file is wrong. The message names it and says what to do."""


class TrainingError(RuntimeError):
    """Training had to stop. The files in the run folder are still intact."""


def warn(text: str) -> None:
    """Issue a warning that points at the line which called the package, however deep the call has gone."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    outside = (level for level, name in enumerate(modules, 1) if name.partition(".")[0] not in _NOT_CALLERS)
    warnings.warn(text, stacklevel=next(outside, 1))


def check_choice(what: str, name: object, choices: Collection[str]) -> None:
    if isinstance(name, str) and name in choices:
        return
    close = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise InputError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def check_integer(what: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}.")


def check_positive(what: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{what} must be a finite number above zero, not {value!r}.")


def first_line(error: BaseException) -> str:
    """Shorten another library's error, to quote it in a message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
