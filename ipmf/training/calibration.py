"""Adds a linear term to a direction's drift, until its outputs have the destination's mean and covariance.

At small epsilon an IPF step barely mends a marginal, and a fitted network's outputs stay a few percent
too narrow. The term is the gradient of a quadratic, and is zero where the marginal is already right.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ipmf.model import Model
from ipmf.noise import keyed_noise
from ipmf.spaces.marginal import Marginal

_MOST_ROWS, _ROWS_PER_CALL = 16384, 2048
_TAIL = 0.001  # Clipped from each end of each coordinate, so that outliers do not steer it.
_RIDGE = 1e-4
_MOST_STRETCH = 1.2


@torch.no_grad()
def calibrate(model: Model, origin: int, marginals: Sequence[Marginal]) -> None:
    """Take one step from the term as it stands, and keep it only if it helps."""
    x, real = (marginals[side].draw_up_to(_MOST_ROWS) for side in (origin, 1 - origin))
    if min(len(x), len(real)) < 16 * math.prod(model.space.shape):
        return  # Their covariances would be mostly noise.
    cut, seed = int(_TAIL * len(real)), int(torch.randint(2**62, ()))
    low, high = real.flatten(1).sort(0).values[[cut, -1 - cut]]

    def moments(samples: Tensor) -> tuple[Tensor, Tensor]:
        clipped = samples.flatten(1).cpu().clamp(low, high).double()
        return clipped.mean(0), clipped.T.cov() + _RIDGE * torch.eye(len(low))

    real_mean, real_covariance = moments(real)

    def correction() -> tuple[Tensor, Tensor, float]:
        """A bounded step of the optimal map between the two Gaussians, and their squared distance."""
        noise = keyed_noise(seed, [0], _ROWS_PER_CALL)
        mean, covariance = moments(
            torch.cat([model.simulate(part, origin, noise) for part in x.split(_ROWS_PER_CALL)])
        )
        half, inverse_half = _power(covariance, 0.5), _power(covariance, -0.5)
        values, vectors = torch.linalg.eigh(
            inverse_half @ _power(half @ real_covariance @ half, 0.5) @ inverse_half
        )
        matrix = vectors * (values.clamp(1 / _MOST_STRETCH, _MOST_STRETCH) - 1) @ vectors.T
        gap = real_mean - mean
        # About the middle of the way, where the states are on average while it acts.
        middle = (mean + x.flatten(1).mean(0)) / 2
        return (
            matrix,
            gap - middle @ matrix,
            float(gap @ gap + (half @ vectors * (values - 1)).square().sum()),
        )

    drift = model.linear_drift(origin)
    before = {name: value.clone() for name, value in drift.state_dict().items()}
    matrix, shift, error = correction()
    drift.matrix += matrix.float().to(model.device)
    drift.shift += shift.float().to(model.device)
    if not correction()[2] < error:
        drift.load_state_dict(before)


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(_RIDGE**2) ** exponent @ vectors.T
