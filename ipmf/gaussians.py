"""Closed forms between Gaussians that are fitted to samples."""

from dataclasses import dataclass

import torch
from torch import Tensor

# Variances below this share of the largest count as zero. Grey pictures have only rounding along two axes.
_NEGLIGIBLE = 1e-7
_LEAST_VARIANCE = 1e-10
_ROUNDS = 14  # Each round reaches variances that are 2.25 times smaller.


def matrix_power(covariance: Tensor, power: float, negligible: float = _NEGLIGIBLE) -> Tensor:
    """Raise a covariance matrix to `power`. The result is zero along axes with negligible variance."""
    values, axes = torch.linalg.eigh(covariance)
    kept = values > negligible * values.max().clamp_min(_LEAST_VARIANCE / _NEGLIGIBLE)
    return axes * torch.where(kept, values.abs() ** power, 0) @ axes.T


def inverse_root(covariance: Tensor) -> Tensor:
    """Return the power -1/2 by Newton-Schulz rounds, which unlike `eigh` never wait for the device.

    It is exact along axes with at least 1e-4 of the covariance's norm, and too small along the others.
    """
    norm, eye = covariance.norm(), torch.eye(len(covariance), device=covariance.device)
    root, inverse = covariance / norm, eye
    for _ in range(_ROUNDS):
        step = torch.addmm(eye, inverse, root, beta=1.5, alpha=-0.5)
        root, inverse = root @ step, step @ inverse
    return inverse / norm.sqrt()


def gain(origin: Tensor, destination: Tensor, epsilon: float = 0.0) -> Tensor:
    """The symmetric, positive G with `G A G + epsilon G = B`, for the two covariances A and B.

    The bridge between the Gaussians takes a centred x to N(G x, epsilon G). At 0, G is the optimal map.
    """
    root, inverse = (matrix_power(origin, power) for power in (0.5, -0.5))
    half = epsilon / 2 * torch.eye(len(origin)).to(origin)
    return inverse @ (matrix_power(root @ destination @ root + half @ half, 0.5, 0) - half) @ inverse


def shrunk_covariance(centred: Tensor) -> Tensor:
    """Estimate the covariance of centred rows (n, d), shrunk towards its diagonal by d / (d + n)."""
    covariance = centred.T @ centred / len(centred)
    return covariance.lerp(covariance.diag().diag(), len(covariance) / (len(covariance) + len(centred)))


@dataclass(frozen=True)
class GaussianBridge:
    """The bridge between two Gaussians, whose means are linear in some features of a condition."""

    means: list[Tensor]
    """The coefficients (features, d) of the origin's mean and of the destination's."""
    gain: Tensor
    spread: Tensor

    @classmethod
    def between(cls, ends: list[Tensor], features: list[Tensor], epsilon: float) -> "GaussianBridge":
        """Fit the bridge to each end's rows (n, d) and their features (n, features), one being constant."""
        sides = [(z.double(), given.double()) for z, given in zip(ends, features, strict=True)]
        means = [torch.linalg.pinv(given) @ z for z, given in sides]
        origin, destination = (
            shrunk_covariance(z - given @ mean) for (z, given), mean in zip(sides, means, strict=True)
        )
        found = gain(origin, destination, epsilon)
        spread = matrix_power(epsilon * found, 0.5)
        return cls([mean.float() for mean in means], found.float(), spread.float())

    def sample(self, z: Tensor, features: Tensor, noise: Tensor) -> Tensor:
        origin, destination = (features @ mean.to(z) for mean in self.means)
        return destination + (z - origin) @ self.gain.to(z) + noise @ self.spread.to(z)
