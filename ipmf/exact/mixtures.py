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
from ipmf.exact._arrays import as_floats
from ipmf.exact._linalg import bures_wasserstein

__all__ = ["Mixtures"]

Seed = int | np.random.Generator | None
_SAMPLES_PER_INPUT = 1000


class Mixtures:
    def __init__(self, dimension: int, epsilon: float, seed: int = 0) -> None:
        check_integer("dimension", dimension, 1)
        check_positive("epsilon", epsilon)
        self.dimension, self.epsilon = dimension, epsilon
        directions = np.random.default_rng(seed).standard_normal((5, dimension))
        self.centres = 5 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        self.variance = 1 / 16 if epsilon != 10 else 9 / 40 if dimension == 2 else 1 / 100
        """The variance of each of the potential's components."""

    def sample_source(self, count: int, seed: Seed = None) -> np.ndarray:
        return np.random.default_rng(seed).standard_normal((count, self.dimension)) / 2

    def sample_target(self, count: int, seed: Seed = None) -> np.ndarray:
        # Use a separate stream, or the same seed would give the partners of `sample_source`'s points.
        (random,) = np.random.default_rng(seed).spawn(1)
        return self.translate(self.sample_source(count, random), random)

    def translate(self, x: np.ndarray, seed: Seed = None) -> np.ndarray:
        """The true sampler: one draw of X_1 given each row of `x`."""
        x, random = as_floats(x), np.random.default_rng(seed)
        chosen = (random.random((len(x), 1)) > self._weights(x, 0).cumsum(1)[:, :-1]).sum(1)
        pull = self.epsilon / (self.variance + self.epsilon)
        return (
            x
            + pull * (self.centres[chosen] - x)
            + np.sqrt(pull * self.variance) * random.standard_normal(x.shape)
        )

    def drift(self, x: np.ndarray, t: float) -> np.ndarray:
        """The true forward drift at states `x` (n, dimension) and time `t`."""
        x, pull = as_floats(x), self.epsilon / (self.variance + self.epsilon * (1 - t))
        return pull * (self._weights(x, t) @ self.centres - x)

    def cbw_uvp(
        self, translate: Callable[[np.ndarray], np.ndarray], inputs: int = 100, seed: int = 0
    ) -> float:
        """The error of `translate`'s conditional laws, in % of the target's variance.

        It is the squared Bures-Wasserstein distance from the true conditional, estimated on 1,000
        samples for each of `inputs` source points. `translate` must draw each row independently.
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
        """The true sampler's own cBW-UVP, which is all sampling noise."""
        return self.cbw_uvp(lambda x: self.translate(x, seed), inputs, seed)

    def _weights(self, x: np.ndarray, t: float) -> np.ndarray:
        return softmax(
            -cdist(x, self.centres, "sqeuclidean") / (2 * (self.variance + self.epsilon * (1 - t))), axis=1
        )

    def _conditional(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of X_1 given X_0 = x."""
        (weights,), pull = self._weights(x[None], 0), self.epsilon / (self.variance + self.epsilon)
        centre = weights @ self.centres
        apart = pull * (self.centres - centre)
        return x + pull * (centre - x), (apart.T * weights) @ apart + pull * self.variance * np.eye(
            self.dimension
        )
