"""IPMF between Gaussians, where every projection and the limit have closed forms.

Q and S are the covariances of X_0 and X_1, and P is their cross-covariance (Kholkin et al. 2026).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.linalg import norm, solve
from scipy.integrate import solve_ivp

from ipmf.errors import InputError, check_choice, check_integer, check_positive
from ipmf.exact._arrays import as_floats, in_order_of, root

__all__ = [
    "Coupling",
    "Gaussian",
    "Iterate",
    "bridge",
    "ipf_projection",
    "ipmf",
    "markovian_projection",
    "starting_coupling",
]

Times = int | Sequence[float] | None
"""A number of evenly spaced inner times, the inner times themselves, or None for continuous time."""


@dataclass(frozen=True, eq=False)
class Gaussian:
    """A Gaussian with a `mean` (d,) and a positive definite `covariance` (d, d)."""

    mean: np.ndarray
    covariance: np.ndarray

    def __post_init__(self) -> None:
        mean = np.atleast_1d(as_floats(self.mean))
        covariance = np.atleast_2d(as_floats(self.covariance))
        if mean.ndim != 1 or covariance.shape != 2 * mean.shape:
            raise InputError(
                f"A Gaussian needs a mean (d,) and a covariance (d, d), "
                f"not {mean.shape} and {covariance.shape}."
            )
        if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
            raise InputError("A Gaussian's mean and covariance must be finite.")
        is_asymmetric = norm(covariance - covariance.T) > 1e-6 * norm(covariance)
        if is_asymmetric or np.linalg.eigvalsh(covariance)[0] <= 0:
            raise InputError("A Gaussian's covariance must be symmetric and positive definite.")
        object.__setattr__(self, "mean", mean)
        object.__setattr__(self, "covariance", (covariance + covariance.T) / 2)

    @classmethod
    def random(cls, dimension: int, seed: int, spread: float = 2.0, shift: float = 1.0) -> "Gaussian":
        """Draw a Gaussian with random principal axes.

        Args:
            dimension: The number of dimensions, d.
            seed: Fixes the draw.
            spread: The variances are log-uniform on [1 / spread, spread].
            shift: The mean is drawn from N(0, shift^2 I).

        Returns:
            The Gaussian.
        """
        random = np.random.default_rng(seed)
        axes = np.linalg.qr(random.standard_normal((dimension, dimension))).Q
        variances = spread ** random.uniform(-1, 1, dimension)
        return cls(shift * random.standard_normal(dimension), (axes * variances) @ axes.T)

    def sample(self, count: int, seed: int | None = None) -> np.ndarray:
        """Draw `count` samples, (count, d). `seed` fixes the draw."""
        noise = np.random.default_rng(seed).standard_normal((count, len(self.mean)))
        return self.mean + noise @ root(self.covariance)

    def kl(self, other: "Gaussian") -> float:
        """Return KL(self || other), computed from their difference so that it stays accurate when tiny."""
        lower = np.linalg.cholesky(other.covariance)
        excess = np.linalg.eigvalsh(solve(lower, solve(lower, self.covariance - other.covariance).T))
        terms = np.where(abs(excess) < 1e-5, excess**2 / 2 - excess**3 / 3, excess - np.log1p(excess))
        return float(terms.sum() + np.square(solve(lower, self.mean - other.mean)).sum()) / 2


@dataclass(frozen=True, eq=False)
class Coupling:
    """A joint Gaussian law of (X_0, X_1), with the marginals `source` and `target`."""

    source: Gaussian
    target: Gaussian
    cross: np.ndarray
    """P, the covariance of X_0 (rows) with X_1 (columns), (d, d)."""

    @classmethod
    def estimate(cls, x_0: np.ndarray, x_1: np.ndarray) -> "Coupling":
        """Estimate the coupling from the moments of the paired samples `x_0` and `x_1`, each (n, d)."""
        x_0, x_1 = as_floats(x_0), in_order_of(x_1, x_0)
        joint, d = np.cov(np.hstack([x_0, x_1]).T), x_0.shape[1]
        return cls(Gaussian(x_0.mean(0), joint[:d, :d]), Gaussian(x_1.mean(0), joint[d:, d:]), joint[:d, d:])

    def reversed(self) -> "Coupling":
        """Return the same coupling with source and target swapped."""
        return Coupling(self.target, self.source, self.cross.T)

    @property
    def gain(self) -> np.ndarray:
        """G in E[X_1 | X_0] = m_1 + G (X_0 - m_0)."""
        return solve(self.source.covariance, self.cross).T

    @property
    def conditional_covariance(self) -> np.ndarray:
        """The covariance of X_1 given X_0."""
        return self.target.covariance - self.gain @ self.cross

    @property
    def optimality(self) -> np.ndarray:
        """The matrix A in the density's factor exp(x_1' A x_0): I / epsilon for a Schrödinger bridge."""
        return solve(self.conditional_covariance, self.gain)

    @property
    def joint(self) -> Gaussian:
        """The law of the concatenation (X_0, X_1), in 2d dimensions."""
        covariance = np.block([[self.source.covariance, self.cross], [self.cross.T, self.target.covariance]])
        return Gaussian(np.concatenate([self.source.mean, self.target.mean]), covariance)

    def marginal(self, t: float, epsilon: float) -> Gaussian:
        """Return the law at time `t`, when Brownian bridges of variance `epsilon` join the ends."""
        ends = (1 - t) ** 2 * self.source.covariance + t**2 * self.target.covariance
        between = t * (1 - t) * (self.cross + self.cross.T + epsilon * np.eye(len(ends)))
        return Gaussian((1 - t) * self.source.mean + t * self.target.mean, ends + between)

    def kl(self, epsilon: float) -> float:
        """Return the KL divergence from Brownian motion of variance `epsilon` that begins at the source."""
        mean, q = self.source.mean, self.source.covariance
        return self.joint.kl(Coupling(self.source, Gaussian(mean, q + epsilon * np.eye(len(q))), q).joint)


@dataclass(frozen=True, eq=False)
class Iterate:
    """The result of one IPMF iteration. A marginal's error adds a Euclidean and a Frobenius norm."""

    coupling: Coupling
    forward_kl: float
    """KL(coupling || bridge)."""
    reverse_kl: float
    """KL(bridge || coupling)."""
    source_error: float
    """The error in the source's mean and covariance, after the backward half of the iteration."""
    target_error: float
    """The same for the target, after the forward half."""
    optimality_error: float
    """The spectral norm of the optimality matrix less I / epsilon."""


def bridge(source: Gaussian, target: Gaussian, epsilon: float) -> Coupling:
    """Return the Schrödinger bridge from `source` to `target` at `epsilon` (Janati et al. 2020)."""
    _check(source, target, epsilon)
    half, eye = root(source.covariance), np.eye(len(source.mean))
    middle = root(4 * half @ target.covariance @ half + epsilon**2 * eye)
    return Coupling(source, target, (solve(half, (half @ middle).T).T - epsilon * eye) / 2)


def starting_coupling(name: str, source: Gaussian, target: Gaussian, epsilon: float) -> Coupling:
    """Return an initial coupling by its name.

    Args:
        name: "independent", "reference" or "identity".
        source: The law at time 0.
        target: The law at time 1.
        epsilon: The reference process's variance.

    Returns:
        A coupling that begins at `source`. Only the independent one ends at `target`.
    """
    _check(source, target, epsilon)
    check_choice("start", name, ("independent", "reference", "identity"))
    if name == "independent":
        return Coupling(source, target, np.zeros_like(source.covariance))
    added = (epsilon if name == "reference" else 0) * np.eye(len(source.mean))
    return Coupling(source, Gaussian(source.mean, source.covariance + added), source.covariance)


def markovian_projection(coupling: Coupling, epsilon: float, times: Times = 3) -> Coupling:
    """Join the pairs by Brownian bridges, and project onto Markov processes.

    Args:
        coupling: The law of the pairs.
        epsilon: The reference process's variance.
        times: A number of evenly spaced inner times, the inner times themselves, or None for continuous time.

    Returns:
        The coupling of the nearest Markov process, which has the same marginals.
    """
    check_positive("epsilon", epsilon)
    q, s, p = coupling.source.covariance, coupling.target.covariance, coupling.cross
    eye = np.eye(len(q))

    def covariance(t: float, u: float) -> np.ndarray:
        """The covariance of X_t with X_u, for t <= u. It is linear in u."""
        return (1 - u) * ((1 - t) * q + t * p.T + epsilon * t * eye) + u * ((1 - t) * p + t * s)

    def slope(t: float, flat: np.ndarray) -> np.ndarray:
        return (flat.reshape(q.shape) @ solve(covariance(t, t), covariance(t, 1) - covariance(t, 0))).ravel()

    if times is None:
        solution = solve_ivp(slope, (0, 1), eye.ravel(), "DOP853", t_eval=[1], rtol=1e-12, atol=1e-13)
        if not solution.success:
            raise InputError(f"The continuous projection failed ({solution.message}) Use inner times.")
        cross = q @ solution.y.reshape(q.shape)
    else:
        cross = q
        for t, u in pairwise(_grid(times)):
            cross = cross @ solve(covariance(t, t), covariance(t, u))
    return Coupling(coupling.source, coupling.target, cross)


def ipf_projection(
    coupling: Coupling, *, source: Gaussian | None = None, target: Gaussian | None = None
) -> Coupling:
    """Replace one marginal, and keep the other end's conditional law.

    Args:
        coupling: The coupling to project.
        source: The new marginal at time 0.
        target: The new marginal at time 1. Give either this or `source`.

    Returns:
        The coupling with that marginal.
    """
    if (source is None) == (target is None):
        raise InputError("An IPF projection replaces one marginal. Give either source= or target=.")
    if source is None:
        return ipf_projection(coupling.reversed(), source=target).reversed()
    gain, old = coupling.gain, coupling.source
    mean = coupling.target.mean + gain @ (source.mean - old.mean)
    covariance = coupling.target.covariance + gain @ (source.covariance - old.covariance) @ gain.T
    return Coupling(source, Gaussian(mean, covariance), source.covariance @ gain.T)


def ipmf(
    source: Gaussian,
    target: Gaussian,
    epsilon: float,
    start: str | Coupling = "independent",
    iterations: int = 100,
    times: Times = 3,
) -> list[Iterate]:
    """Run exact IPMF.

    Args:
        source: The law at time 0.
        target: The law at time 1.
        epsilon: The reference process's variance.
        start: The initial coupling, or a name that `starting_coupling` takes.
        iterations: The number of iterations.
        times: As in `markovian_projection`.

    Returns:
        One entry for each iteration.
    """
    check_integer("iterations", iterations, 1)
    answer = bridge(source, target, epsilon).joint
    coupling = start if isinstance(start, Coupling) else starting_coupling(start, source, target, epsilon)
    if np.shape(coupling.cross) != source.covariance.shape:
        raise InputError(f"The start's cross-covariance must have shape {source.covariance.shape}.")
    iterates = []
    for _ in range(iterations):
        backward = ipf_projection(markovian_projection(coupling, epsilon, times), target=target)
        coupling = ipf_projection(markovian_projection(backward, epsilon, times), source=source)
        joint, excess = coupling.joint, coupling.optimality - np.eye(len(source.mean)) / epsilon
        errors = _distance(backward.source, source), _distance(coupling.target, target)
        iterates.append(
            Iterate(coupling, joint.kl(answer), answer.kl(joint), *errors, float(norm(excess, 2)))
        )
    return iterates


def _distance(a: Gaussian, b: Gaussian) -> float:
    return float(norm(a.mean - b.mean) + norm(a.covariance - b.covariance))


def _grid(times: int | Sequence[float]) -> list[float]:
    if np.ndim(times) == 0:
        check_integer("times", times, 1)
        return np.linspace(0, 1, times + 2).tolist()  # type: ignore[operator]
    grid = [0.0, *as_floats(times), 1.0]
    if len(grid) < 3 or not all(t < u for t, u in pairwise(grid)):
        raise InputError(f"Inner times must increase and lie strictly between 0 and 1, not {times!r}.")
    return grid


def _check(source: Gaussian, target: Gaussian, epsilon: float) -> None:
    check_positive("epsilon", epsilon)
    if len(source.mean) != len(target.mean):
        raise InputError(f"The source has {len(source.mean)} dimensions and the target {len(target.mean)}.")
