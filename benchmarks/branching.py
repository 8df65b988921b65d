"""Simulated cells that branch, whose true paths are known. Each cell's own path is predicted and scored."""

import argparse

import numpy as np
from contenders import CFM
from reporting import add_arguments, publish
from scipy.spatial.distance import cdist

import ipmf
from ipmf.exact.discrete import entropic_plan

CELLS, TESTED, DRAWS, DIMENSION, STEPS = 4000, 1000, 32, 10, 200
EPSILON, TIMES = 0.3, (0.5, 1.0)


def paths(start, random):
    """At TIMES. The first coordinate matures, the second falls into one of two wells, and the rest relax."""
    x, seen = start.copy(), []
    for step in range(1, STEPS + 1):
        drift = -0.5 * x
        drift[:, 0], drift[:, 1] = 3, 2 * x[:, 1] - x[:, 1] ** 3 / 2
        x = x + drift / STEPS + (EPSILON / STEPS) ** 0.5 * random.standard_normal(x.shape)
        seen += [x] * (step / STEPS in TIMES)
    return np.stack(seen)


def scores(draws, truth):
    """`draws` is (draws, times, cells, size). The energy score is least at each cell's own true law."""
    miss = np.linalg.norm(draws - truth, axis=3).mean((0, 2))
    spread = np.linalg.norm(draws - np.roll(draws, 1, 0), axis=3).mean((0, 2))
    branch = np.square((draws[:, -1, :, 1] > 0).mean(0) - (truth[-1, :, 1] > 0)).mean()
    return [f"{each:.3f}" for each in (*(miss - spread / 2), branch)]


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--minutes", type=float, default=1)
    args, random = parser.parse_args(), np.random.default_rng(0)
    early, other, x = (0.5 * random.standard_normal((count, DIMENSION)) for count in (CELLS, CELLS, TESTED))
    late, truth = paths(other, random)[-1], paths(x, random)

    def some(rows):
        return rows[random.integers(len(rows), size=TESTED)]

    def bridged(end):
        return [
            x + t * (end - x) + (EPSILON * t * (1 - t)) ** 0.5 * random.standard_normal(x.shape)
            for t in TIMES
        ]

    bridge = ipmf.fit(early, late, epsilon=EPSILON, minutes=args.minutes)
    cfm = CFM((DIMENSION,), EPSILON)
    cfm.fit(early, late, args.minutes)
    # A plan knows only its own cells, so a new cell borrows the row of its nearest.
    rows = entropic_plan(early, late, EPSILON, max_points=CELLS).matrix[cdist(x, early).argmin(1)].cumsum(1)
    methods = {
        "the true process": lambda: paths(x, random),
        "ipmf": lambda: bridge.trajectory(x, TIMES, seed=int(random.integers(2**31))),
        "POT's plan": lambda: bridged(late[(rows < random.random((TESTED, 1)) * rows[:, -1:]).sum(1)]),
        "torchcfm": lambda: [cfm.sample(x, t).numpy() for t in TIMES],
        "independent pairs": lambda: bridged(some(late)),
        "both snapshots pooled": lambda: [some(np.vstack([early, late])), some(late)],
        "copying": lambda: [x, x],
    }
    table = [
        [name, *scores(np.array([draw() for _ in range(DRAWS)]), truth)] for name, draw in methods.items()
    ]
    publish(
        args, "branching", ["", "energy score, half way", "at the end", "Brier score of the branch"], table
    )


if __name__ == "__main__":
    main()
