"""Each column's Kolmogorov-Smirnov distance from the target's, on tables as people have them."""

import argparse

import numpy as np
from reporting import add_arguments, publish
from scipy.stats import ks_2samp

import ipmf

ROWS, HELD_OUT, DRAWS = 5000, 2000, 20


def mixed_units(random, count, side):
    """Income, age and a ratio, which are correlated."""
    shared, *own = random.standard_normal((4, count))
    z = [0.6 * shared + 0.8 * each for each in own]
    return np.stack(
        [(50 + 15 * side + 20 * z[0]) * 1e3, 40 + 5 * side + 10 * z[1], 0.5 - 0.1 * side + 0.1 * z[2]], 1
    )


def skewed_and_bounded(random, count, side):
    columns = [
        random.exponential(1 + side, count),
        random.lognormal(10 + side / 2, 1 + side / 2, count),
        random.gamma(0.8 + side, 30, count),
        random.beta(2 - side, 5, count),
        random.uniform(0, 1, count),
    ]
    return np.stack(columns, 1)


def counts(random, count, side):
    columns = [
        random.poisson(2 + 3 * side, count),
        random.random(count) < 0.3 + 0.4 * side,
        random.integers(18, 70 + 10 * side, count),
    ]
    return np.stack(columns, 1).astype(float)


def tumours(random):
    """Wisconsin's diagnostic breast cancer data (Wolberg, Street and Mangasarian 1995): malignant, benign."""
    from sklearn.datasets import load_breast_cancer

    values, kinds = load_breast_cancer(return_X_y=True)
    sides = [random.permutation(values[kinds == kind]) for kind in (0, 1)]
    return [np.split(side, [round(0.7 * len(side))]) for side in sides]


def made(table):
    return lambda random: [[table(random, count, side) for count in (ROWS, HELD_OUT)] for side in (0, 1)]


CASES = {
    "mixed units": made(mixed_units),
    "skewed and bounded": made(skewed_and_bounded),
    "counts": made(counts),
    "tumours": tumours,
}


def distances(samples, real):
    """For each column, averaged over the samples."""
    return np.mean([ks_2samp(each, real, method="asymp").statistic for each in samples], 0)


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--minutes", type=float, help="by default, ipmf's own")
    parser.add_argument("--cases", nargs="+", default=list(CASES))
    parser.add_argument("--seed", type=int, default=0)
    args, rows = parser.parse_args(), []
    for name in args.cases:
        sides = CASES[name](random := np.random.default_rng(args.seed))
        bridge = ipmf.fit(sides[0][0], sides[1][0], minutes=args.minutes, seed=args.seed)
        for direction, (origin, destination) in (("forward", sides), ("backward", sides[::-1])):
            x, real = origin[1], destination[1]
            floor = distances((random.permutation(destination[0])[: len(x)] for _ in range(DRAWS)), real)
            found = distances(bridge.sample(x, direction, seed=0, draws=DRAWS), real)
            excesses = [f"{(each - floor).max():+.3f}" for each in (found, distances([x], real))]
            rows.append([name, direction, len(x), f"{floor.mean():.3f}", f"{found.mean():.3f}", *excesses])
    names = ["inputs", "real rows", "ipmf", "ipmf's worst excess", "copying's"]
    publish(args, "tables", ["table", "direction", *names], rows)


if __name__ == "__main__":
    main()
