"""Adds a linear term to a direction's drift, until its outputs have the destination's mean and covariance.

At small epsilon an IPF step barely corrects a marginal, and a fitted network's outputs stay a few percent
too narrow. The term is the gradient of a quadratic, and is zero where the marginal is already right.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ipmf.data.marginal import Marginal
from ipmf.hardware import autocast
from ipmf.noise import draw_seed, keyed_noise
from ipmf.training.defaults import ROWS_PER_COLUMN
from ipmf.training.trainer import Trainer

_REAL_ROWS, _ROWS_PER_CALL = 65536, 2048
# The rows simulated before and after the share `_LATE` of a run.
_EARLY_ROWS, _LATE_ROWS, _LATE = 4096, 16384, 0.75
_SHARE, _MOST_SHARE = 0.01, 0.04  # Of a timed run, for one simulation of those rows, and of the fewest.
_REAL_VALUES = 2**23
_TAIL = 0.001  # The share clipped from each end of each coordinate, so that outliers do not steer the term.
_RIDGE = 1e-4
_MOST_STRETCH = 1.2


@torch.no_grad()
def calibrate(trainer: Trainer, origin: int, marginals: Sequence[Marginal]) -> None:
    """Update the linear drift term by one step, and keep the step only if it improves the moments."""
    model, precision, is_late = (
        trainer.model,
        trainer.settings.precision,
        trainer.schedule.run_share() > _LATE,
    )
    size, sides = math.prod(model.latent_space.shape), (marginals[origin], marginals[1 - origin])
    fewest = ROWS_PER_COLUMN * size
    if trainer.affordable(fewest, _MOST_SHARE) < fewest:
        return
    x = sides[0].draw_up_to(max(fewest, trainer.affordable(_LATE_ROWS if is_late else _EARLY_ROWS, _SHARE)))
    real = sides[1].draw_up_to(min(_REAL_ROWS, _REAL_VALUES // size))
    if min(len(x), len(real)) < fewest:
        return
    cut, seed = int(_TAIL * len(real)), draw_seed()
    low, high = (real.flatten(1).topk(cut + 1, 0, largest).values[-1] for largest in (False, True))

    def moments(samples: Tensor) -> tuple[Tensor, Tensor]:
        clipped = samples.flatten(1).cpu().clamp(low, high).double()
        return clipped.mean(0), clipped.T.cov() + _RIDGE * torch.eye(len(low)).double()

    real_mean, real_covariance = moments(real)

    def correction() -> tuple[Tensor, Tensor, float]:
        """Return a bounded step of the optimal map between the two Gaussians, and their squared distance."""
        noise = keyed_noise(seed, [0], _ROWS_PER_CALL)
        with autocast(model.device, precision):
            outputs = torch.cat([model.simulate(part, origin, noise) for part in x.split(_ROWS_PER_CALL)])
        mean, covariance = moments(outputs)
        half, inverse_half = _power(covariance, 0.5), _power(covariance, -0.5)
        optimal = inverse_half @ _power(half @ real_covariance @ half, 0.5) @ inverse_half
        values, vectors = torch.linalg.eigh(optimal)
        matrix = vectors * (values.clamp(1 / _MOST_STRETCH, _MOST_STRETCH) - 1) @ vectors.T
        gap = real_mean - mean
        # Centre the term on the midpoint, where the states are on average while it acts.
        middle = (mean + x.flatten(1).mean(0)) / 2
        distance = float(gap @ gap + (half @ vectors * (values - 1)).square().sum())
        return matrix, gap - middle @ matrix, distance

    def put(term: list[Tensor]) -> None:
        drift.matrix.copy_(term[0])
        drift.shift.copy_(term[1])

    drift, (*step, error) = model.linear_drift(origin), correction()
    term = [drift.matrix.clone(), drift.shift.clone()]
    variance = sum(
        1 / len(rows) - 1 / (side.count or math.inf) for rows, side in zip((x, real), sides, strict=True)
    )
    if error <= (chance := variance * _chance_distance(real_covariance)):
        return
    if term[1].any():  # The network may since have learnt what the term made up for.
        put(zero := [0 * each for each in term])
        if (afresh := correction())[2] < error:
            term, (*step, error) = zero, afresh
    for share in (1, 0.5) if error > chance else ():  # A flow that expands magnifies the step.
        rate = share * (1 - chance / error)
        put([old + rate * new.float().to(old.device) for old, new in zip(term, step, strict=True)])
        if correction()[2] < error:
            return
    put(term)


def _chance_distance(covariance: Tensor) -> float:
    """Return n times the expected squared distance between a Gaussian and its fit to n samples."""
    values = torch.linalg.eigvalsh(covariance)
    return float(1.25 * values.sum() + (values.outer(values) / (values + values[:, None])).sum() / 2)


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(_RIDGE**2) ** exponent @ vectors.T
