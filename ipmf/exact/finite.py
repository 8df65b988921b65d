"""IPMF between two histograms on one grid, with one inner time, where every projection is exact.

The reference takes two steps of the Gaussian kernel K, each of variance epsilon / 2, on the grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from ipmf.errors import InputError, check_choice, check_integer, check_positive
from ipmf.exact._arrays import as_floats
from ipmf.exact._sinkhorn import sinkhorn

__all__ = ["Problem", "Result"]

MAX_CELLS = 4096


@dataclass(frozen=True, eq=False)
class Result:
    """The result of `Problem.ipmf`."""

    plan: np.ndarray
    """The last iterate, (cells, cells), over the flattened grid."""
    distances: np.ndarray
    """Each iterate's total variation distance from POT's plan."""


class Problem:
    """A Schrödinger bridge problem between two histograms.

    Args:
        source: A 1-D or 2-D histogram of at most 4,096 cells. It need not be normalised.
        target: A histogram of the same shape.
        epsilon: The reference process's variance.
        axes: The cells' coordinates, as one array for each axis. By default they run evenly from 0 to 1.
    """

    def __init__(
        self, source: ArrayLike, target: ArrayLike, epsilon: float, axes: Sequence[ArrayLike] | None = None
    ) -> None:
        check_positive("epsilon", epsilon)
        a, b = as_floats(source), as_floats(target)
        if a.shape != b.shape or a.ndim not in (1, 2) or a.size > MAX_CELLS:
            raise InputError(
                f"Give histograms of one 1-D or 2-D shape, of at most {MAX_CELLS} cells, "
                f"not {a.shape} and {b.shape}."
            )
        if not all(np.isfinite(mass).all() and (mass >= 0).all() and mass.sum() > 0 for mass in (a, b)):
            raise InputError("A histogram must be finite, nowhere negative, and somewhere positive.")
        if axes is None:
            axes = [np.linspace(0, 1, length) for length in a.shape]
        lines = [as_floats(axis) for axis in axes]
        if [line.shape for line in lines] != [(length,) for length in a.shape]:
            raise InputError(f"axes must be a list of one coordinate array for each axis of {a.shape}.")
        points = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(a.size, -1)
        self.source, self.target = a.ravel() / a.sum(), b.ravel() / b.sum()
        self._step = np.exp(-cdist(points, points, "sqeuclidean") / epsilon)
        self._two_steps = self._step @ self._step
        if not self._two_steps.min() > 1e-280:
            raise InputError(f"At epsilon {epsilon:g} the kernel underflows across this grid. Raise epsilon.")

    def sinkhorn_plan(self) -> np.ndarray:
        """Return the limit of IPMF, (cells, cells): POT's plan for the cost -log(K K) at regularisation 1."""
        rows, columns = self.source > 0, self.target > 0
        support, plan = np.ix_(rows, columns), np.zeros_like(self._step)
        plan[support] = sinkhorn(
            self.source[rows], self.target[columns], -np.log(self._two_steps[support]), 1.0, 1e-13
        )
        return plan

    def markovian_projection(self, plan: np.ndarray) -> np.ndarray:
        """Return the coupling of the Markov chain nearest to the bridges of `plan`, both (cells, cells)."""
        weights = plan / self._two_steps
        first, second = self._step * (weights @ self._step), self._step * (self._step @ weights)
        return first @ _with_row_sums(second, np.ones(len(plan)))

    def ipmf(self, start: str | ArrayLike = "independent", iterations: int = 200) -> Result:
        """Run exact IPMF.

        Args:
            start: The initial coupling: "independent", "reference", "identity", or a plan (cells, cells).
            iterations: The number of iterations.

        Returns:
            The last plan, and each iterate's distance from `sinkhorn_plan`.
        """
        check_integer("iterations", iterations, 1)
        plan, answer, distances = self._initial_plan(start), self.sinkhorn_plan(), []
        for _ in range(iterations):
            plan = self._ipf_projection(self.markovian_projection(plan).T, self.target).T
            plan = self._ipf_projection(self.markovian_projection(plan), self.source)
            distances.append(abs(plan - answer).sum() / 2)
        return Result(plan, np.array(distances))

    def _ipf_projection(self, plan: np.ndarray, marginal: np.ndarray) -> np.ndarray:
        """Rescale the rows to `marginal`. An empty row has no conditional, so it takes the reference's."""
        return _with_row_sums(np.where(plan.sum(1, keepdims=True) > 0, plan, self._two_steps), marginal)

    def _initial_plan(self, start: str | ArrayLike) -> np.ndarray:
        if isinstance(start, str):
            kernels = {
                "independent": np.outer(np.ones_like(self.source), self.target),
                "reference": self._two_steps,
                "identity": np.eye(len(self.source)),
            }
            check_choice("start", start, kernels)
            start = _with_row_sums(kernels[start], self.source)
        plan = as_floats(start)
        is_finite = plan.shape == self._step.shape and np.isfinite(plan).all()
        if not (is_finite and plan.min() >= 0 and plan.sum() > 0):
            raise InputError(f"A start must be a plan of shape {self._step.shape}, with no negative mass.")
        return plan / plan.sum()


def _with_row_sums(matrix: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Rescale the rows of `matrix` to the given `sums`. Empty rows stay empty."""
    totals = matrix.sum(1, keepdims=True)
    return matrix / np.where(totals > 0, totals, 1) * sums[:, None]
