"""The settings that suit vectors, judged from some states of each side."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ipmf.lightsb.potential import FEWEST_SAMPLES

MOST_CALIBRATED = 512
_MOST_NOISE, _SWAMPING = 0.5, 2  # Epsilon over a column's variance: at most by default, and where we warn.
_LEAST_NOISE = 0.02  # By default, over the columns' mean variance.
_DEFAULTS = {
    "minutes": 2.0,
    "batch_size": 512,
    "learning_rate": 0.02,
    "iteration_rate": 0.02,
    "reuse": 8,
    "first_share": 0.15,
    "first_steps": 600,
    "iteration_steps": 100,
    "anchor": 0.0,
    "edits": 32768,
    "match_size": 256,
    "sampler": "splitting",
    "steps": 16,
    "simulation_steps": 16,
}

# A step on so little costs about the same at any smaller batch, and few steps fit it well.
_FEW = 8
_FEW_DIMENSIONS = {"batch_size": 1024, "iteration_steps": 60, "match_size": 128, "first_share": 0.1}


def settings(real: Sequence[Tensor], scale: float, standardised: bool) -> dict[str, Any]:
    variances = _variances(real)
    size, narrowest = len(variances), 1 if standardised else float(variances.where(variances > 0, 1).min())
    # Costs between unrelated pairs differ by an amount that grows as sqrt(size), so epsilon does too.
    epsilon = min(0.1 * math.sqrt(size), max(_LEAST_NOISE, _MOST_NOISE * min(1, narrowest)))
    chosen = {"epsilon": epsilon * scale**2, "standardise": standardised or None}
    return _DEFAULTS | (_FEW_DIMENSIONS if size <= _FEW else {}) | chosen


def aids(real: Sequence[Tensor], state_epsilon: float) -> dict[str, Any]:
    """An IPF step removes about epsilon / variance of a marginal's error, and fitting adds some."""
    tops = [torch.svd_lowrank((x - x.mean(0)).flatten(1), q=1, niter=8)[1][0] ** 2 / len(x) for x in real]
    widest_variance, size = float(sum(tops)) / 2, real[0][0].numel()
    is_small = state_epsilon < widest_variance / 50
    if size > MOST_CALIBRATED:
        return {"anchor": 0.25 * is_small}
    is_cheap = size <= _FEW and state_epsilon < widest_variance / 5
    return {"anchor": 0.1 * is_small, "calibrate": is_small or is_cheap}


def width(count: int | None, size: int) -> int | None:
    """For a small table. A network with more weights than that has numbers learns its rows by heart."""
    if count is None or count >= FEWEST_SAMPLES or size <= _FEW:
        return None
    return min(256, max(16, 8 * math.ceil(math.sqrt(count * size / 10) / 8)))


def swamped(names: Sequence[str], real: Sequence[Tensor], scale: float, epsilon: float) -> list[str]:
    """A warning, if white noise is far wider than some column."""
    variances = _variances(real) * scale**2
    lost = (variances > 0) & (epsilon > _SWAMPING * variances)
    if not lost.any():
        return []
    column, others = int(variances.where(lost, math.inf).argmin()), int(lost.sum()) - 1
    which = f"{names[column]} (variance {variances[column]:.3g})" + f" and {others:,} more" * bool(others)
    return [
        f"epsilon {epsilon:g} swamps {which}: outputs keep little of their input there, and may be too wide. "
        "Lower it, or leave it out to get a noise that suits each column"
    ]


def _variances(real: Sequence[Tensor]) -> Tensor:
    """Of each column, averaged over the sides."""
    return torch.stack([(x - x[0]).flatten(1).var(0, correction=0) for x in real]).mean(0)
