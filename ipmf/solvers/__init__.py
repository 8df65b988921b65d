"""Ways to take the Markovian projection."""

from ipmf.solvers.adversarial import AdversarialSolver
from ipmf.solvers.base import Solver
from ipmf.solvers.diffusion import DiffusionSolver, OnlineSolver

SOLVERS: dict[str, type[Solver]] = {
    "diffusion": DiffusionSolver,
    "adversarial": AdversarialSolver,
    "online": OnlineSolver,
}
CUSTOM = "custom:"
"""The prefix of the recorded name of a solver or initial coupling that was given as an object."""


def name_of(solver: Solver) -> str:
    """Return the solver's name in SOLVERS, or else its class name prefixed with CUSTOM."""
    names = {kind: name for name, kind in SOLVERS.items()}
    return names.get(type(solver), CUSTOM + type(solver).__qualname__)
