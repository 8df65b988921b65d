"""A benchmark whose Schrödinger bridge is known in any dimension (after Gushchin et al. 2023).

The source is N(0, I / 4). The bridge's potential is a mixture of five Gaussians with centres on the
sphere of radius 5, and the target is whatever that bridge produces. The recipe is the published one,
but the centres are drawn anew, so scores compare only roughly with published ones.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from ipmf.errors import InputError, check_integer, check_positive
from ipmf.exact._arrays import as_floats, bures_wasserstein

__all__ = ["Mixtures"]

Seed = int | np.random.Generator | None
_SAMPLES_PER_INPUT = 1000


class Mixtures:
    """A source and a target whose Schrödinger bridge is known.

    Args:
        dimension: The number of values in a sample.
        epsilon: The reference process's variance.
        seed: Fixes the centres of the potential's components.
    """

    def __init__(self, dimension: int, epsilon: float, seed: int = 0) -> None:
        check_integer("dimension", dimension, 1)
        check_positive("epsilon", epsilon)
        self.dimension, self.epsilon = dimension, epsilon
        directions = np.random.default_rng(seed).standard_normal((5, dimension))
        self.centres = 5 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        self.variance = 1 / 16 if epsilon != 10 else 9 / 40 if dimension == 2 else 1 / 100
        """The variance of each of the potential's components."""

    def sample_source(self, count: int, seed: Seed = None) -> np.ndarray:
        """Draw `count` source samples, (count, dimension). `seed` fixes the draw."""
        return np.random.default_rng(seed).standard_normal((count, self.dimension)) / 2

    def sample_target(self, count: int, seed: Seed = None) -> np.ndarray:
        # Use a separate stream, or the same seed would give the partners of `sample_source`'s points.
        """Draw `count` target samples, (count, dimension). `seed` fixes the draw."""
        (random,) = np.random.default_rng(seed).spawn(1)
        return self.translate(self.sample_source(count, random), random)

    def translate(self, x: np.ndarray, seed: Seed = None) -> np.ndarray:
        """Draw X_1 from the true bridge for each row of `x`, both (n, dimension). `seed` fixes the draw."""
        x, random = as_floats(x), np.random.default_rng(seed)
        chosen = (random.random((len(x), 1)) > self._weights(x, 0).cumsum(1)[:, :-1]).sum(1)
        pull = self.epsilon / (self.variance + self.epsilon)
        mean = x + pull * (self.centres[chosen] - x)
        return mean + np.sqrt(pull * self.variance) * random.standard_normal(x.shape)

    def drift(self, x: np.ndarray, t: float) -> np.ndarray:
        """Return the true forward drift at the states `x` and one time `t`, (n, dimension) like `x`."""
        x, pull = as_floats(x), self.epsilon / (self.variance + self.epsilon * (1 - t))
        return pull * (self._weights(x, t) @ self.centres - x)

    def cbw_uvp(
        self, translate: Callable[[np.ndarray], np.ndarray], inputs: int = 100, seed: int = 0
    ) -> float:
        """Score a sampler's conditional laws by their squared Bures-Wasserstein distance from the true ones.

        Args:
            translate: Maps source samples (n, dimension) to draws of X_1, each row independently.
            inputs: The number of source points. Each is translated 1,000 times.
            seed: Fixes the source points.

        Returns:
            The cBW-UVP: the mean distance, in % of the target's variance.
        """
        check_integer("inputs", inputs, 1)
        _, random = np.random.default_rng(seed).spawn(2)
        points = self.sample_source(inputs, random)
        repeated = points.repeat(_SAMPLES_PER_INPUT, axis=0)
        outputs = as_floats(translate(repeated))
        if outputs.shape != repeated.shape or not np.isfinite(outputs).all():
            raise InputError(
                f"translate must return finite values of shape {repeated.shape}, and gave {outputs.shape}."
            )
        errors = [
            bures_wasserstein(*self._conditional(x), y.mean(0), np.atleast_2d(np.cov(y.T)))
            for x, y in zip(points, np.split(outputs, inputs), strict=True)
        ]
        return float(100 * np.mean(errors) / self.sample_target(100_000, random).var(0).sum())

    def floor(self, inputs: int = 100, seed: int = 0) -> float:
        """Return the true sampler's score, which is all sampling noise. Arguments are as in `cbw_uvp`."""
        return self.cbw_uvp(lambda x: self.translate(x, seed), inputs, seed)

    def _weights(self, x: np.ndarray, t: float) -> np.ndarray:
        variance = self.variance + self.epsilon * (1 - t)
        return softmax(-cdist(x, self.centres, "sqeuclidean") / (2 * variance), axis=1)

    def _conditional(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of X_1 given X_0 = x."""
        (weights,), pull = self._weights(x[None], 0), self.epsilon / (self.variance + self.epsilon)
        centre = weights @ self.centres
        apart = pull * (self.centres - centre)
        covariance = (apart.T * weights) @ apart + pull * self.variance * np.eye(self.dimension)
        return x + pull * (centre - x), covariance
