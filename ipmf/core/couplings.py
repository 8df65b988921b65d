"""Initial couplings. Each takes unrelated batches `x_0` and `x_1`, both (n, ...), and returns pairs.

Each keeps `x_1` real, because the network that learns from the pairs must produce that end.
"""

import numpy as np
import torch
from torch import Tensor

from ipmf.core.reference import Reference
from ipmf.errors import InputError, TrainingError
from ipmf.hardware import to_device
from ipmf.noise import generator

Pairs = tuple[Tensor, Tensor]

_MOST_PIVOTS = 10**8


def independent(x_0: Tensor, x_1: Tensor, reference: Reference | None = None) -> Pairs:
    """Return the batches `x_0` and `x_1` (n, ...) as they are: the initial coupling of classical IMF.

    `reference` is unused.
    """
    return x_0, x_1


def identity(x_0: Tensor, x_1: Tensor, reference: Reference | None = None) -> Pairs:
    """Pair each sample of `x_1` (n, ...) with itself, and return `(x_1, x_1)`. The rest is unused."""
    return x_1, x_1


def reference_ends(x_0: Tensor, x_1: Tensor, reference: Reference | None = None) -> Pairs:
    """Run `reference` backward from `x_1` (n, ...), and return where it arrives, with `x_1`.

    This is the initial coupling of classical IPF. `x_0` is unused.
    """
    if reference is None:
        raise InputError("reference_ends needs the reference. Give it, as in alternate(..., reference=...).")
    noise = torch.randn(x_1.shape, generator=generator()).to(x_1)
    gain = float(reference.reversed().gain(torch.ones((), dtype=torch.float64)))
    return gain * x_1 + reference.increment(gain, noise), x_1


def minibatch_ot(x_0: Tensor, x_1: Tensor, reference: Reference | None = None) -> Pairs:
    """Pair two batches so that the total squared distance is least (Fatras et al. 2020).

    Args:
        x_0: Samples of one side, (n, ...).
        x_1: Samples of the other side, of the same shape.
        reference: If it has an epsilon for each coordinate, distances are measured in units of its noise.

    Returns:
        `x_0` reordered, and `x_1`.
    """
    if x_0.shape != x_1.shape:
        raise InputError(f"The batches must have one shape, not {tuple(x_0.shape)} and {tuple(x_1.shape)}.")
    ends = x_0.detach(), x_1.detach()
    if reference and isinstance(epsilon := reference.epsilon_like(x_0), Tensor):
        ends = ends[0] / epsilon.sqrt(), ends[1] / epsilon.sqrt()
    return x_0[to_device(_partners(*ends), x_0.device)], x_1


def _partners(x_0: Tensor, x_1: Tensor) -> Tensor:
    """For each row of `x_1`, find its partner's row in `x_0`, with POT's exact solver."""
    import ot

    first, second = ((x - x_1.mean(0)).reshape(len(x), -1) for x in (x_1, x_0))
    cost = torch.cdist(first, second).square().cpu().double().numpy()
    # Subtracting row and column constants keeps the optimal plan, and saves most of the pivots.
    cost -= cost.mean(0)
    cost -= cost.min(1, keepdims=True)
    mass = np.ones(len(x_1))
    plan, log = ot.emd(mass, mass, cost, numItermax=_MOST_PIVOTS, log=True)
    if log["warning"]:  # POT only warns where it fails.
        raise TrainingError(
            f"The OT start failed ({log['warning']}). Lower match_size, or use another start."
        )
    return torch.from_numpy(plan.argmax(1))
