"""POT's Sinkhorn, stabilised for cases where its kernel would underflow."""

import warnings

import numpy as np

from ipmf.errors import InputError

_ROUND = 100  # Sinkhorn iterations before the scalings are absorbed into the potentials.
_MOST_ROUNDS = 1000
_FLOOR = 200  # Kernel entries stop at exp(-200): no mass to speak of, and no slow subnormal numbers.


def sinkhorn(a: np.ndarray, b: np.ndarray, cost: np.ndarray, epsilon: float, tolerance: float) -> np.ndarray:
    """The entropic plan between positive weights, with marginals within `tolerance` in L1.

    The regularisation is lowered by halves to `epsilon`. POT works on the cost less the potentials
    found so far, which is as safe as the log domain and as fast as the plain one.
    """
    import ot

    reduced = cost - cost.min(1, keepdims=True)
    reduced -= reduced.min(0)
    level, error = max(epsilon, float(reduced.max()) / 50), np.inf
    for _ in range(_MOST_ROUNDS):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns at its cap; the marginals are checked below.
            capped = np.minimum(reduced / level, _FLOOR)
            _, log = ot.sinkhorn(a, b, capped, 1.0, numItermax=_ROUND, stopThr=0, log=True)
        reduced -= level * (np.log(log["u"])[:, None] + np.log(log["v"]))
        plan = np.exp(-reduced / level)
        error = abs(plan.sum(1) - a).sum() + abs(plan.sum(0) - b).sum()
        if level == epsilon and error <= tolerance:
            return plan
        if error <= max(tolerance, 1e-3):
            level = max(epsilon, level / 2)
    raise InputError(
        f"Sinkhorn's marginals are still off by {error:.2g}, against a tolerance of {tolerance:g}. Raise "
        f"epsilon ({epsilon:g}) or the tolerance, or use the exact plan."
    )
