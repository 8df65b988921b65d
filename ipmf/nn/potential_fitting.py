"""Fits a Gaussian-mixture potential to two sets of vectors, by matching each component's moments.

The loss is the KL divergence from the true plan, up to a constant, and needs only the marginals (Korotin
et al. 2024). Where it is least, each component has the same mass on both sides, and is the Gaussian bridge
between its two shares of the data. So a round solves those bridges, and moves part of the way to them.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor
from torch.nn.functional import one_hot

from ipmf.nn.potential import MOST_ELLIPSES, Potential, blank

_COMPONENTS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 24, MOST_ELLIPSES)
# Larger numbers of spherical components, tried where the largest of _COMPONENTS fit best.
_CROWDS, _ROWS_PER_SPHERE = (64, 128, 256), 32
_MOST_VALUES = 2**19  # The most values in all the components' matrices together.
_CLUSTERED, _TRIAL_ROWS, _MOST_HELD_OUT = 2048, 8192, 4096
_TRIAL_ROUNDS, _FINAL_ROUNDS, _PATIENCE = 4, 12, 2
_TRIAL_TERMS, _FINAL_TERMS = 2**16, 2**19  # Bounds on rows times components, the work of a round.
# The least fall in the loss that justifies doubling the components, adding some, or another round.
_WORTH_DOUBLING, _WORTH_A_COMPONENT, _WORTH_A_ROUND = 0.1, 5e-3, 3e-4
_RIDGE, _NEGLIGIBLE = 1e-6, 1e-4
_PRIOR_ROWS = 8.0  # Pseudo-rows with the mean variances, which steady a component that has few rows.

Ends = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class _Mixture:
    """A mixture in `Potential`'s terms. `gains` are the S_k (k, d, d), or only their diagonals (k, d)."""

    log_weights: Tensor
    means: Tensor
    gains: Tensor
    epsilon: float

    def exponents(self, ends: Ends) -> Ends:
        """Return the log of each sample's and component's term, in the plan's normaliser and in v."""
        full = self.gains.ndim == 3
        inverses = self.gains.inverse() if full else 1 / self.gains
        volumes = self.gains.logdet() if full else self.gains.log().sum(1)
        pulls = _apply(inverses, self.means)
        of_x = _quadratic(ends[0], self.gains, self.means) / (2 * self.epsilon)
        of_y = (_quadratic(ends[1], -inverses, pulls) - (pulls * self.means).sum(1)) / (2 * self.epsilon)
        return self.log_weights + of_x, self.log_weights + of_y - volumes / 2


def fit_potential(
    x: Tensor, y: Tensor, epsilon: float, deadline: float = math.inf, most: float = math.inf
) -> Potential:
    """Fit a closed-form bridge from `x` to `y`.

    Some rows are held out, to choose the number of components and the form of their covariances.

    Args:
        x: Source samples in random order, (n, d).
        y: Target samples in random order, (m, d).
        epsilon: The reference process's variance.
        deadline: A value of `time.monotonic` at which the search ends early.
        most: The most components to try.

    Returns:
        The potential that fits the held-out rows best.
    """
    held = min(_MOST_HELD_OUT, len(x) // 8, len(y) // 8)
    held_out, ends = (x[:held], y[:held]), (x[held:], y[held:])
    trial = _first(ends, _TRIAL_ROWS)
    tree, rows = linkage(trial[1][:_CLUSTERED].numpy(), "ward"), min(map(len, ends))

    def search(counts: Sequence[int], full: bool, share: float) -> _Mixture:
        candidates = _candidates(trial, tree, counts, full, epsilon)
        return _best(candidates, held_out, _WORTH_A_COMPONENT, _after(share, deadline))

    def refine(mixture: _Mixture, share: float) -> _Mixture:
        count = len(mixture.means)
        subset = _first(ends, max(_FINAL_TERMS // count, 2 * _ROWS_PER_SPHERE * count))
        rounds = _rounds(mixture, subset, _FINAL_ROUNDS)
        return _best(rounds, held_out, _WORTH_A_ROUND, _after(share, deadline))

    counts = [count for count in _COMPONENTS if count <= min(most, _MOST_VALUES / x.shape[1] ** 2)]
    sphere_counts = [count for count in _CROWDS if count <= min(most, rows / _ROWS_PER_SPHERE)]
    finals = [search(counts, False, 0.3)]  # Diagonal matrices come first: they have fewer parameters.
    if len(finals[0].means) >= _COMPONENTS[-2]:
        candidates = chain(finals, _candidates(trial, tree, sphere_counts, False, epsilon))
        spherical = _best(candidates, held_out, _WORTH_DOUBLING, _after(0.5, deadline))
        if spherical is not finals[0]:
            finals.append(refine(spherical, 0.7))
    finals[0] = refine(finals[0], 0.3)
    finals.append(refine(search(counts, True, 0.6), 1))
    return _as_potential(_best(iter(finals), held_out, 0))


def _after(share: float, deadline: float) -> float:
    """Return the moment at which `share` of the time left until `deadline` has passed."""
    return share * deadline + (1 - share) * time.monotonic()


def _first(ends: Ends, rows: int) -> Ends:
    return ends[0][:rows], ends[1][:rows]


def _best(
    mixtures: Iterator[_Mixture], held_out: Ends, margin: float, deadline: float = math.inf
) -> _Mixture:
    """Return the best mixture on `held_out`, stopping once several in a row fail to improve by `margin`."""
    best, stale = next(mixtures), 0
    least = _loss(best.exponents(held_out))
    while stale < _PATIENCE and time.monotonic() < deadline and (mixture := next(mixtures, None)):
        loss, stale = _loss(mixture.exponents(held_out)), stale + 1
        if loss < least - margin:
            best, least, stale = mixture, loss, 0
    return best


def _candidates(
    trial: Ends, tree: np.ndarray, counts: Sequence[int], full: bool, epsilon: float
) -> Iterator[_Mixture]:
    """Yield mixtures of more and more components, each begun from a cut of the target's cluster `tree`."""
    y = trial[1][:_CLUSTERED]
    for count in counts:
        ends = _first(trial, max(_TRIAL_TERMS // count, _ROWS_PER_SPHERE * count))
        labels = torch.from_numpy(fcluster(tree, count, "maxclust"))
        of_y = one_hot(labels.unique(return_inverse=True)[1]).double()
        centres = of_y.T @ y.double() / of_y.sum(0)[:, None]
        exponents = (ends[0].double() @ centres.T - centres.square().sum(1) / 2) / epsilon
        of_x = _shares(exponents + _balance(exponents, of_y.mean(0)))
        means, gains = _bridges((ends[0], y), (of_x, of_y), full, epsilon)
        first = _Mixture(torch.zeros(len(means)), means, gains, epsilon)
        exponents = first.exponents(ends)[0]
        first = replace(first, log_weights=_balance(exponents, of_y.mean(0)))
        *_, last = _rounds(first, ends, _TRIAL_ROUNDS)
        yield last


def _rounds(mixture: _Mixture, ends: Ends, count: int) -> Iterator[_Mixture]:
    """Yield `mixture`, then up to `count` updates that each lower the loss. A step that fails is halved."""
    exponents, step_size = mixture.exponents(ends), 0.7
    yield mixture
    for _ in range(count):
        shares = _shares(exponents[0]), _shares(exponents[1])
        means, gains = _bridges(ends, shares, mixture.gains.ndim == 3, mixture.epsilon)
        for _ in range(4):
            new_means, new_gains = mixture.means.lerp(means, step_size), mixture.gains.lerp(gains, step_size)
            moved = replace(mixture, means=new_means, gains=new_gains)
            of_x, of_y = moved.exponents(ends)
            kept = (shares[0] * (exponents[0] - of_x)).sum(0) / shares[0].sum(0).clamp_min(1e-12)
            shift = _balance(of_x, shares[1].mean(0), kept)  # From each component's old mean exponent.
            found = of_x + shift, of_y + shift
            if _loss(found) < _loss(exponents):
                break
            step_size /= 2
        else:
            return
        mixture = replace(moved, log_weights=moved.log_weights + shift)
        exponents, step_size = found, min(1, 1.4 * step_size)
        yield mixture


def _loss(exponents: Ends) -> float:
    return float(_log_sum(exponents[0]).mean() - _log_sum(exponents[1]).mean())


def _terms(exponents: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's exponentials divided by its largest, and that largest one's exponent."""
    top = exponents.amax(1, keepdim=True)
    return (exponents - top).clamp_min_(-30).exp_(), top  # Subnormal numbers are slow.


def _shares(exponents: Tensor) -> Tensor:
    terms, _ = _terms(exponents)
    return terms / terms.sum(1, keepdim=True)


def _log_sum(exponents: Tensor) -> Tensor:
    terms, top = _terms(exponents)
    return terms.sum(1).log() + top[:, 0]


def _balance(exponents: Tensor, masses: Tensor, shift: Tensor | None = None) -> Tensor:
    """Find the shift of each column that gives the rows' softmax the mean `masses`."""
    shift = -exponents.mean(0) if shift is None else shift
    damping, eye = 1 / (1 + float((exponents + shift).std(1, correction=0).mean())), torch.eye(len(masses))

    def dual(shift: Tensor) -> Tensor:
        return _log_sum(exponents + shift).mean() - masses @ shift

    value = dual(shift)
    for _ in range(40):  # Damped Newton steps. Sinkhorn's would take thousands at small epsilon.
        shares = _shares(exponents + shift)
        residual = masses - shares.mean(0)
        if (size := residual.abs().sum()) < 2e-3:
            break
        curvature = shares.mean(0).diag() - shares.T @ shares / len(shares)
        step = torch.linalg.solve(curvature + damping * size * eye, residual)
        if (found := dual(shift + step)) < value:
            shift, value, damping = shift + step, found, damping / 2
        else:
            damping *= 8
    return shift


def _bridges(ends: Ends, shares: Ends, full: bool, epsilon: float) -> Ends:
    """Solve `r + S mean_0 = mean_1` and `S Q S + epsilon S = covariance_1` for each component's r and S."""
    mean_0, spread_0 = _moments(ends[0], shares[0], full)
    mean_1, spread_1 = _moments(ends[1], shares[1], full)
    if len(mean_0) > MOST_ELLIPSES:
        spread_0, spread_1 = (each.mean(1, keepdim=True).expand_as(each) for each in (spread_0, spread_1))
    if full:
        lower = torch.linalg.cholesky(spread_0)
        values, vectors = torch.linalg.eigh(lower.mT @ spread_1 @ lower)
        back = torch.linalg.solve_triangular(lower.mT, vectors, upper=True)
        gains = back * _root(values.clamp_min(_RIDGE**2), epsilon)[:, None] @ back.mT
    else:
        gains = _root(spread_0 * spread_1, epsilon) / spread_0
    return mean_1 - _apply(gains, mean_0), gains


def _root(product: Tensor, epsilon: float) -> Tensor:
    """The positive p with `p^2 + epsilon p = product`."""
    return 2 * product / ((epsilon**2 + 4 * product).sqrt() + epsilon)


def _moments(x: Tensor, shares: Tensor, full: bool) -> Ends:
    masses = shares.sum(0).clamp_min(1e-12)
    means = shares.T @ x.double() / masses[:, None]
    if full:
        scatters = [_scatter(x, *each) for each in zip(shares.T, means, strict=True)]
        own = torch.stack(scatters) / masses[:, None, None]
    else:
        own = (shares.T @ x.double().square() / masses[:, None] - means**2).clamp_min(0)
    usual = masses @ (own.diagonal(dim1=1, dim2=2) if full else own) / masses.sum() + _RIDGE
    shrinkage = (_PRIOR_ROWS / (masses + _PRIOR_ROWS)).view(-1, *[1] * (own.ndim - 1))
    return means, own.lerp(usual.diag() if full else usual, shrinkage)


def _scatter(x: Tensor, share: Tensor, mean: Tensor) -> Tensor:
    rows = (share > _NEGLIGIBLE * share.max()).nonzero()[:, 0]
    centred = (x[rows] - mean.float()) * share[rows, None].float().sqrt()
    return (centred.T @ centred).double()


def _apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0] if matrices.ndim == 3 else matrices * vectors


def _quadratic(x: Tensor, matrices: Tensor, vectors: Tensor) -> Tensor:
    """`x' M_k x + 2 v_k' x`, as (n, k)."""
    matrices = matrices.float()
    if matrices.ndim == 2:
        squares = x.square() @ matrices.T
    else:
        squares = torch.cat([(part @ matrices * part).sum(2).T for part in x.split(1024)])
    return squares.addmm(x, vectors.T.float(), alpha=2).double()


def _as_potential(mixture: _Mixture) -> Potential:
    (count, size), gains = mixture.means.shape, mixture.gains
    tensors = {"log_weights": mixture.log_weights - mixture.log_weights.max()}
    if count > MOST_ELLIPSES:
        tensors |= {"means": mixture.means, "gains": gains[:, 0]}
    else:
        gains, axes = torch.linalg.eigh(gains if gains.ndim == 3 else gains.diag_embed())
        tensors |= {"means": _apply(axes.mT, mixture.means), "gains": gains, "axes": axes}
    potential = blank(count, size, mixture.epsilon)
    potential.load_state_dict(tensors)
    return potential
