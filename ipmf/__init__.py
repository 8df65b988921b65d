"""Schrödinger bridges by Iterative Proportional Markovian Fitting.

The public interface is the names in `__all__` and the modules of `ipmf.exact`. Everything else is
private. Names are imported on first use, so that `ipmf --help` does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ipmf.errors import InputError, TrainingError
from ipmf.version import __version__

if TYPE_CHECKING:
    from ipmf import exact
    from ipmf.bridge import Bridge, load
    from ipmf.evaluation.evaluate import evaluate
    from ipmf.evaluation.fates import Fates, fates
    from ipmf.series import Series
    from ipmf.solvers import AdversarialSolver, DiffusionSolver, OnlineSolver
    from ipmf.training.callbacks.base import Callback, TrainingState
    from ipmf.training.fit import fit
    from ipmf.training.series import fit_series

__all__ = [
    "AdversarialSolver",
    "Bridge",
    "Callback",
    "DiffusionSolver",
    "Fates",
    "InputError",
    "OnlineSolver",
    "Series",
    "TrainingError",
    "TrainingState",
    "__version__",
    "evaluate",
    "exact",
    "fates",
    "fit",
    "fit_series",
    "load",
]

_HOMES = {
    "Bridge": "ipmf.bridge",
    **dict.fromkeys(("AdversarialSolver", "DiffusionSolver", "OnlineSolver"), "ipmf.solvers"),
    **dict.fromkeys(("Callback", "TrainingState"), "ipmf.training.callbacks.base"),
    "evaluate": "ipmf.evaluation.evaluate",
    "fit": "ipmf.training.fit",
    "fit_series": "ipmf.training.series",
    "load": "ipmf.bridge",
    "Series": "ipmf.series",
    **dict.fromkeys(("Fates", "fates"), "ipmf.evaluation.fates"),
}


def __getattr__(name: str) -> Any:
    if name == "exact":
        return importlib.import_module("ipmf.exact")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'ipmf' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
