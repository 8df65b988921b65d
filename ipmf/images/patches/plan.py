"""Discrete entropic transport between samples of two sides' patches, extended to all the other patches."""

import math

import numpy as np
import torch
from torch import Tensor

from ipmf.noise import generator

_SAMPLED, _CHUNK = 2500, 512
# As shares of the dimension, which is about the mean cost between unrelated latents.
_WEIGHTS_ENTROPY, _MARGINAL_PENALTY, _MAP_ENTROPY = 0.03, 0.3, 0.06
_MOST_EXPONENT = 200  # Keeps Sinkhorn's kernel within float64.


def balancing_weights(x: Tensor, y: Tensor) -> Tensor:
    """Weigh the rows `y` (m, d), so that what they share with `x` (n, d) has the same mass on both sides.

    Semi-relaxed transport sends all of `x` to whichever of `y` suit it. The result is halfway between that
    plan's marginal and the uniform one, and has mean 1. With the like weights for `x`, the two are the
    marginals of the mean of both directions' plans.
    """
    entropy, penalty = (share * x.shape[1] for share in (_WEIGHTS_ENTROPY, _MARGINAL_PENALTY))
    x = _sampled(x)
    log_u = _log_scalings(x, _sampled(y), entropy, penalty)[0]
    arriving = torch.cat([_logits(part, x, log_u, entropy).logsumexp(1) for part in y.split(_CHUNK)])
    return (1 + len(y) * (arriving * entropy / (entropy + penalty)).softmax(0)) / 2


def entropic_maps(sides: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
    """Return where optimal transport between two weighted sets of rows takes each row of each.

    A plan's conditional mean is blurred towards the centre. The plan of a side with itself has the same blur,
    so that is subtracted (Feydy et al. 2019), and equal sides stay in place.
    """
    entropy = _MAP_ENTROPY * sides[0].shape[1]
    sampled = [*map(_sampled, sides, weights)]
    log_v = _log_scalings(sampled[0], sampled[1], entropy)[::-1]

    def mean(rows: Tensor, ends: Tensor, log_scaling: Tensor) -> Tensor:
        return torch.cat(
            [_logits(part, ends, log_scaling, entropy).softmax(1) @ ends for part in rows.split(_CHUNK)]
        )

    return [
        rows + mean(rows, other, across) - mean(rows, own, torch.add(*_log_scalings(own, own, entropy)) / 2)
        for rows, own, other, across in zip(sides, sampled, sampled[::-1], log_v, strict=True)
    ]


def _sampled(rows: Tensor, weights: Tensor | None = None) -> Tensor:
    weights = torch.ones(len(rows)) if weights is None else weights
    return rows[torch.multinomial(weights, min(_SAMPLED, len(rows)), True, generator=generator())]


def _log_scalings(x: Tensor, y: Tensor, entropy: float, penalty: float = math.inf) -> tuple[Tensor, Tensor]:
    """Run Sinkhorn, and return log u and log v. A finite `penalty` relaxes the marginal of `y`."""
    from ot.unbalanced import sinkhorn_unbalanced

    cost = torch.cdist(x, y).double().square() / (2 * entropy)
    least = cost.amin(1)
    cost = (cost - least[:, None]).clamp_max(_MOST_EXPONENT)
    masses = (np.full(count, 1 / count) for count in cost.shape)
    log = sinkhorn_unbalanced(
        *masses, cost.numpy(), 1, (math.inf, penalty / entropy), numItermax=60, log=True
    )[1]
    log_u, log_v = (torch.from_numpy(log[name]).flatten() for name in ("logu", "logv"))
    return (log_u + least).float(), log_v.float()


def _logits(rows: Tensor, ends: Tensor, log_scaling: Tensor, entropy: float) -> Tensor:
    """Return the plan's log mass between each of `rows` and each of `ends`, up to a term for each row."""
    squares = rows.square().sum(1, keepdim=True) + ends.square().sum(1)
    return (log_scaling - squares / (2 * entropy)).addmm_(rows, ends.T, alpha=1 / entropy)
