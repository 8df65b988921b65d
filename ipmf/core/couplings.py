"""Starting couplings. Each takes unrelated batches `x_0` and `x_1`, and returns them as pairs.

Each keeps `x_1` real, because the network that learns from the pairs must produce that end.
"""

import numpy as np
import torch
from torch import Tensor

from ipmf.core.reference import BrownianBridge
from ipmf.errors import InputError, TrainingError
from ipmf.hardware import sent
from ipmf.noise import generator

Pairs = tuple[Tensor, Tensor]

_MOST_PIVOTS = 10**8


def independent(x_0: Tensor, x_1: Tensor, reference: BrownianBridge | None = None) -> Pairs:
    """Leave the batches unrelated. This is the start of classical IMF."""
    return x_0, x_1


def identity(x_0: Tensor, x_1: Tensor, reference: BrownianBridge | None = None) -> Pairs:
    """Pair each `x_1` with itself."""
    return x_1, x_1


def reference_ends(x_0: Tensor, x_1: Tensor, reference: BrownianBridge) -> Pairs:
    """Pair each `x_1` with itself plus the reference's noise. This is the start of classical IPF."""
    return x_1 + reference.increment(1, torch.randn(x_1.shape, generator=generator()).to(x_1)), x_1


def minibatch_ot(x_0: Tensor, x_1: Tensor, reference: BrownianBridge | None = None) -> Pairs:
    """Reorder `x_0` so that the pairs have the least total squared distance (Fatras et al. 2020).

    If `reference` has an epsilon for each coordinate, distances are measured in units of its noise.
    """
    if x_0.shape != x_1.shape:
        raise InputError(f"The batches must have one shape, not {tuple(x_0.shape)} and {tuple(x_1.shape)}.")
    ends = x_0.detach(), x_1.detach()
    if reference and isinstance(epsilon := reference.epsilon_like(x_0), Tensor):
        ends = ends[0] / epsilon.sqrt(), ends[1] / epsilon.sqrt()
    return x_0[sent(best_order(*ends), x_0.device)], x_1


def best_order(x_0: Tensor, x_1: Tensor) -> Tensor:
    """For each row of `x_1`, find its partner's row in `x_0`, with POT's exact solver."""
    import ot

    first, second = ((x - x_1.mean(0)).reshape(len(x), -1) for x in (x_1, x_0))
    cost = torch.cdist(first, second).square().cpu().double().numpy()
    # Constants by row and by column leave the plan as it is, and the simplex needs far fewer pivots.
    cost -= cost.mean(0)
    cost -= cost.min(1, keepdims=True)
    mass = np.ones(len(x_1))
    plan, log = ot.emd(mass, mass, cost, numItermax=_MOST_PIVOTS, log=True)
    if log["warning"]:  # POT only warns where it fails.
        raise TrainingError(
            f"The OT start failed ({log['warning']}). Lower match_size, or use another start."
        )
    return torch.from_numpy(plan.argmax(1))
