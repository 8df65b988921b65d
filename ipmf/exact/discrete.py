"""The discrete baseline: POT's entropic and exact plans between two samples."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.special import entr

from ipmf.errors import InputError, check_integer, check_positive, warn
from ipmf.exact._arrays import as_floats, in_order_of
from ipmf.exact._sinkhorn import sinkhorn

__all__ = ["Plan", "entropic_plan", "exact_plan"]

MAX_POINTS = 2000
_MOST_PIVOTS = 10**8


@dataclass(frozen=True, eq=False)
class Plan:
    """A joint law on the rows of `source` (n, d) and `target` (m, d), with uniform marginals."""

    source: np.ndarray
    target: np.ndarray
    matrix: np.ndarray
    """The mass of each pair of rows, (n, m)."""

    @property
    def transport_cost(self) -> float:
        """The mean of |x - y|^2 / 2."""
        return float((self.matrix * _cost(self.source, self.target)).sum())

    @property
    def conditional_means(self) -> np.ndarray:
        """Where each source point goes on average, (n, d)."""
        return self._conditionals() @ self.target

    @property
    def partners(self) -> float:
        """The effective number of targets that a source point spreads over (the perplexity).

        Near 1, the sample is too thin for this epsilon and dimension to stand in for the continuous plan.
        """
        return float(np.exp(entr(self._conditionals()).sum(1).mean()))

    def reversed(self) -> "Plan":
        """Return the same plan with source and target swapped."""
        return Plan(self.target, self.source, self.matrix.T)

    def sample(self, count: int, seed: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw `count` pairs `(x_0, x_1)`, each (count, d). `seed` fixes the draw."""
        probabilities = self.matrix.ravel() / self.matrix.sum()
        cells = np.random.default_rng(seed).choice(self.matrix.size, count, p=probabilities)
        rows, columns = np.divmod(cells, len(self.target))
        return self.source[rows], self.target[columns]

    def _conditionals(self) -> np.ndarray:
        return self.matrix / self.matrix.sum(1, keepdims=True)


def entropic_plan(
    source: ArrayLike,
    target: ArrayLike,
    epsilon: float,
    *,
    tolerance: float = 1e-4,
    max_points: int = MAX_POINTS,
    seed: int = 0,
) -> Plan:
    """Solve entropic OT for the cost |x - y|^2 / 2, which gives the samples' Schrödinger bridge.

    Args:
        source: Samples (n, ...), each flattened to d values.
        target: Samples (m, ...), with as many values.
        epsilon: The regularisation, which is the reference process's variance.
        tolerance: The largest L1 error in the plan's marginals.
        max_points: A side with more rows is subsampled, with a warning.
        seed: Fixes that subsample.

    Returns:
        The plan between the rows that were used.
    """
    check_positive("epsilon", epsilon)
    check_positive("tolerance", tolerance)
    x, y = _points(source, target, max_points, seed)
    return Plan(x, y, sinkhorn(_uniform(x), _uniform(y), _cost(x, y), epsilon, tolerance))


def exact_plan(source: ArrayLike, target: ArrayLike, *, max_points: int = MAX_POINTS, seed: int = 0) -> Plan:
    """Return the unregularised plan, the limit as epsilon falls to 0. Arguments are as in `entropic_plan`."""
    import ot

    x, y = _points(source, target, max_points, seed)
    cost = _cost(x, y)
    matrix, log = ot.emd(
        _uniform(x), _uniform(y), cost / (cost.max() or 1), numItermax=_MOST_PIVOTS, log=True
    )
    if log["warning"]:
        raise InputError(f"POT found no exact plan ({log['warning']}). Lower max_points.")
    return Plan(x, y, matrix)


def _cost(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return cdist(x, y, "sqeuclidean") / 2


def _uniform(points: np.ndarray) -> np.ndarray:
    return np.full(len(points), 1 / len(points))


def _points(
    source: ArrayLike, target: ArrayLike, max_points: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    check_integer("max_points", max_points, 1)
    random, sides = np.random.default_rng(seed), []
    for name, samples in (("source", as_floats(source)), ("target", in_order_of(target, source))):
        if samples.ndim == 0 or samples.size == 0 or not np.isfinite(samples).all():
            raise InputError(f"The {name} must be an array (samples, ...) of finite numbers, and not empty.")
        if len(samples) > max_points:
            warn(f"Using {max_points} of the {name}'s {len(samples)} points; see max_points.")
            samples = samples[random.choice(len(samples), max_points, replace=False)]
        sides.append(samples.reshape(len(samples), -1).copy())
    if sides[0].shape[1] != sides[1].shape[1]:
        raise InputError(f"The source has {sides[0].shape[1]} dimensions and the target {sides[1].shape[1]}.")
    return sides[0], sides[1]
