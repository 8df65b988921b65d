"""Schrödinger bridges between Gaussians, for reference processes other than Brownian motion.

A linear reference takes X_t to a Gaussian X_u with the mean `gain X_t` and the covariance `variance I`.
Everything here follows from those two numbers, by conditioning Gaussians.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.integrate import quad

from ipmf.exact import gaussian
from ipmf.exact.gaussian import Coupling, Gaussian

__all__ = ["Linear", "OrnsteinUhlenbeck", "Scheduled"]


class Linear(ABC):
    """A linear Gaussian reference on [0, 1]. A subclass defines `transition`."""

    @abstractmethod
    def transition(self, t: float, u: float) -> tuple[float, float]:
        """Return the gain and the variance of X_u given X_t, for `t` at most `u`."""

    def bridge(self, source: Gaussian, target: Gaussian) -> Coupling:
        """Return the coupling of the Schrödinger bridge from `source` to `target`."""
        gain, variance = self.transition(0, 1)
        return gaussian.bridge(source, target, variance / gain)  # Only the density's term in x_0 x_1 matters.

    def marginal(self, coupling: Coupling, t: float) -> Gaussian:
        """Return the law at time `t`, when this reference's bridges join the ends of `coupling`."""
        (before, early), (after, late) = self.transition(0, t), self.transition(t, 1)
        whole = after**2 * early + late
        weights = np.kron([before * late / whole, after * early / whole], eye := np.eye(len(coupling.cross)))
        joint = coupling.joint
        return Gaussian(
            weights @ joint.mean, weights @ joint.covariance @ weights.T + early * late / whole * eye
        )

    def kl(self, coupling: Coupling) -> float:
        """Return the KL divergence of `coupling` from this reference, begun at the coupling's source."""
        (gain, variance), source = self.transition(0, 1), coupling.source
        end = Gaussian(gain * source.mean, gain**2 * source.covariance + variance * np.eye(len(source.mean)))
        return coupling.joint.kl(Coupling(source, end, gain * source.covariance).joint)


@dataclass(frozen=True)
class OrnsteinUhlenbeck(Linear):
    """dX = -rate X dt + sqrt(epsilon) dW, for a positive `epsilon` and `rate`."""

    epsilon: float
    rate: float

    def transition(self, t: float, u: float) -> tuple[float, float]:
        """Return the gain and the variance of X_u given X_t, for `t` at most `u`."""
        gain = math.exp(-self.rate * (u - t))
        return gain, self.epsilon * (1 - gain**2) / (2 * self.rate)


@dataclass(frozen=True)
class Scheduled(Linear):
    """Brownian motion that gains the variance `epsilon` in all, at a rate in proportion to `schedule(t)`."""

    epsilon: float
    schedule: Callable[[float], float]

    def transition(self, t: float, u: float) -> tuple[float, float]:
        """Return the gain and the variance of X_u given X_t, for `t` at most `u`."""
        return 1.0, self.epsilon * quad(self.schedule, t, u)[0] / quad(self.schedule, 0, 1)[0]
