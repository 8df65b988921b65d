"""Turns each aid off in turn, on data that it is meant for. Runs count steps, so they repeat exactly."""

import argparse
from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np
import torch
from reporting import add_arguments, listed, publish
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from scipy.stats import ks_2samp

import ipmf
from ipmf.demos.shoes import load_shoes
from ipmf.exact.gaussian import Gaussian
from ipmf.images import units
from ipmf.tables import outliers, scales


def fit(source, target, seed, **settings):
    return ipmf.fit(source, target, seed=seed, progress=False, **{"iterations": 3} | settings)


def shoes_in_pixels(seed, **settings):
    """The Fréchet distance in edge features of the last iteration, on shoes of 14 px."""
    sides = [
        torch.nn.functional.avg_pool2d(torch.tensor(each).float(), 2).numpy() / 255
        for each in [*load_shoes().values()][:2]
    ]
    sizes = {"width": 16, "first_steps": 500, "iteration_steps": 80, "iterations": 4, "held_out": 256}
    bridge = fit(*sides, seed, encoder="none", **sizes | settings)
    return bridge.history[-1]["forward"]["edges_frechet"]


def skewed_vectors(seed, **settings):
    """The relative error of the outputs' covariance, between skewed laws in 32 dimensions."""
    laws = [Gaussian.random(32, 2 * seed + side, spread=4) for side in (0, 1)]
    source, target, x, real = (
        np.log1p(np.exp(law.sample(20_000, seed=part))) for part in (0, 1) for law in laws
    )
    y = fit(source, target, seed, potential=False, **settings).sample(x, seed=0, keep_bounds=False)
    return np.linalg.norm(np.cov(y.T) - np.cov(real.T)) / np.linalg.norm(np.cov(real.T))


def small_table(seed, **settings):
    """The share of generated rows that are nearer a training row than 95% of new real rows are."""
    training, new = np.split(Gaussian.random(6, seed, spread=2).sample(2100, seed=0), [100])
    rows = fit(None, training, seed, **settings).generate(len(new), seed=0)
    generated, real = (KDTree(training).query(each)[0] for each in (rows, new))
    return (generated < np.quantile(real, 0.05)).mean()


def ages(share, far, seed, **settings):
    """The KS distance from the truth of translated ages, of which a `share` in training equals `far`."""
    random = np.random.default_rng(seed)

    def people(side):
        age = random.normal(40 + 15 * side, 8 + 4 * side, 2000)
        return np.stack([age, 100 + age / 2 + random.normal(0, 3, 2000)], 1)

    source, target, x, real = (people(side) for side in (0, 1, 0, 1))
    for side in (source, target):
        side[: max(1, round(share * len(side))), 0] = far
    y = fit(source, target, seed, **settings).sample(x, seed=0)
    # The second column is the age plus noise, so their difference shows whether the rows hold together.
    usual = abs(y[:, 0] - 55) < 100
    return ks_2samp((y @ [-0.5, 1])[usual], real @ [-0.5, 1]).statistic


def hot_pixel(seed):
    """The error of a known change of tone, as a share of that change, with one hot pixel in training."""
    source, target, x = (
        200 + 400 * gaussian_filter(each, (0, 2, 2))
        for each in np.random.default_rng(seed).normal(size=(3, 64, 48, 48)).astype(np.float32)
    )
    target = 0.5 * target + 300
    source[0, 0, 0] = target[0, 0, 0] = 1e7
    y = fit(source, target, seed, photos=True, refine=False, first_steps=200).sample(x, seed=0)
    return np.linalg.norm(y - (0.5 * x + 300)) / np.linalg.norm(300 - 0.5 * x)


def nothing_is_far(values):
    return np.zeros(len(values), bool), (0.0, 0.0)


def whole_range(extremes, sampled):
    return float(extremes.min()), float(extremes.max())


NO_CLIPPING = outliers, "find_outliers", nothing_is_far
# Each aid's measure, and what turns the aid off: settings, or else a function to replace.
AIDS = {
    "anchoring": (shoes_in_pixels, {"anchor": 0.0}, None),
    "calibration": (skewed_vectors, {"calibrate": False}, None),
    "smoothing": (small_table, {"smooth": False}, None),
    "clipping rare outliers": (partial(ages, 0, 1e5), {}, NO_CLIPPING),
    "the same, with epsilon given": (partial(ages, 0, 1e5, epsilon=4.0), {}, NO_CLIPPING),
    "compressing common outliers": (partial(ages, 0.05, -999), {}, (scales, "find_outliers", nothing_is_far)),
    "a robust pixel range": (hot_pixel, {}, (units, "_typical", whole_range)),
}


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=(0, 1))
    parser.add_argument("--aids", nargs="+", default=list(AIDS))
    args, rows = parser.parse_args(), []
    for name in args.aids:
        measure, settings, replaced = AIDS[name]
        with_it = [measure(seed) for seed in args.seeds]
        with mock.patch.object(*replaced) if replaced else nullcontext():
            without = [measure(seed, **settings) for seed in args.seeds]
        rows.append([name, listed(with_it, ".3f"), listed(without, ".3f")])
        print(*rows[-1], flush=True)
    publish(args, "aids", ["aid", "with", "without"], rows)


if __name__ == "__main__":
    main()
