"""Schrödinger bridges by Iterative Proportional Markovian Fitting.

The public interface is the names in `__all__` and the packages `ipmf.core`, `ipmf.nn` and `ipmf.exact`.
Everything else is private. Names are imported on first use, so that `ipmf --help` does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ipmf.errors import InputError, TrainingError
from ipmf.version import __version__

if TYPE_CHECKING:
    from ipmf import core, exact, nn
    from ipmf.api import evaluate, fit, load
    from ipmf.bridge import Bridge
    from ipmf.callbacks import Callback, TrainingState
    from ipmf.cells.fates import Fates, fates
    from ipmf.cells.series import Series
    from ipmf.cells.training import fit_series
    from ipmf.solvers import AdversarialSolver, DiffusionSolver, OnlineSolver
    from ipmf.study.results import Study, tradeoff

__all__ = [
    "AdversarialSolver",
    "Bridge",
    "Callback",
    "DiffusionSolver",
    "Fates",
    "InputError",
    "OnlineSolver",
    "Series",
    "Study",
    "TrainingError",
    "TrainingState",
    "__version__",
    "core",
    "evaluate",
    "exact",
    "fates",
    "fit",
    "fit_series",
    "load",
    "nn",
    "tradeoff",
]

_HOMES = {
    "Bridge": "ipmf.bridge",
    **dict.fromkeys(("AdversarialSolver", "DiffusionSolver", "OnlineSolver"), "ipmf.solvers"),
    **dict.fromkeys(("Callback", "TrainingState"), "ipmf.callbacks"),
    **dict.fromkeys(("fit", "load", "evaluate"), "ipmf.api"),
    "fit_series": "ipmf.cells.training",
    "Series": "ipmf.cells.series",
    **dict.fromkeys(("Fates", "fates"), "ipmf.cells.fates"),
    **dict.fromkeys(("Study", "tradeoff"), "ipmf.study.results"),
}


def __getattr__(name: str) -> Any:
    if name in ("core", "exact", "nn"):
        return importlib.import_module(f"ipmf.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'ipmf' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
