"""cBW-UVP with default settings, on shapes that the usual mixtures do not have."""

import argparse

import numpy as np
from mixtures import score
from reporting import add_arguments, listed, publish
from scipy.special import softmax

from ipmf.exact.mixtures import Mixtures


class Skewed(Mixtures):
    """A uniform source, and a potential whose components have rotated, unequal covariances."""

    def __init__(self, dimension, epsilon, seed=0, components=7):
        super().__init__(dimension, epsilon, seed)
        random = np.random.default_rng([seed, components])
        directions = random.standard_normal((components, dimension))
        self.centres = 4 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        axes = np.linalg.qr(random.standard_normal((components, dimension, dimension)))[0]
        variances = np.exp(random.uniform(-np.log(2), np.log(2), (components, 1, dimension))) / 16
        widened = variances + epsilon
        self.inverses, self.volumes = axes / widened @ axes.swapaxes(1, 2), np.log(widened).sum((1, 2))
        self.roots = axes * np.sqrt(epsilon * variances / widened)

    def sample_source(self, count, seed=None):
        return np.random.default_rng(seed).uniform(-0.85, 0.85, (count, self.dimension))

    def translate(self, x, seed=None):
        random, parts = np.random.default_rng(seed), []
        for part in np.array_split(x, len(x) // 1000 + 1):
            weights, means = self._components(part)
            chosen = (random.random((len(part), 1)) > weights.cumsum(1)[:, :-1]).sum(1)
            noise = self.roots[chosen] @ random.standard_normal((*part.shape, 1))
            parts.append(means[np.arange(len(part)), chosen] + noise[..., 0])
        return np.concatenate(parts)

    def _components(self, x):
        """Their weights (n, k) and means (n, k, d), given each row of `x`."""
        gaps = self.centres[:, None] - x
        pulls = gaps @ self.inverses
        weights = softmax(-((gaps * pulls).sum(2).T + self.volumes) / 2, axis=1)
        return weights, x[:, None] + self.epsilon * pulls.swapaxes(0, 1)

    def _conditional(self, x):
        (weights,), (means,) = self._components(x[None])
        apart = means - weights @ means
        return weights @ means, (apart.T * weights) @ apart + np.tensordot(
            weights, self.roots @ self.roots.swapaxes(1, 2), 1
        )


class Crowded(Skewed):
    """The same with 200 components, which is far more than ipmf's own potential can have."""

    def __init__(self, dimension, epsilon, seed=0):
        super().__init__(dimension, epsilon, seed, components=200)


CASES = {"skewed": (Skewed, 0.1), "crowded": (Crowded, 1.0)}
DIMENSION = 16


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=[1])
    parser.add_argument("--minutes", type=float, default=1)
    args, rows = parser.parse_args(), []
    for name, (kind, epsilon) in CASES.items():
        truths = {seed: kind(DIMENSION, epsilon, seed) for seed in args.seeds}
        figures = [[truth.floor() for truth in truths.values()]]
        figures.append([score(truth, args.minutes, seed) for seed, truth in truths.items()])
        rows.append([name, f"{epsilon:g}", *(listed(each, ".2f") for each in figures)])
    publish(args, "shapes", ["shape", "epsilon", "floor", "ipmf"], rows)


if __name__ == "__main__":
    main()
