"""Signals and volumes: Gaussian random fields of two smoothnesses, and a pair that is not Gaussian."""

import argparse

import numpy as np
from reporting import add_arguments, publish
from scipy.stats import ks_2samp

import ipmf
from ipmf.demos.toys import random_fields

TESTED = 300
CASES = {  # The layout, a sample's shape, each side's smoothness, and whether the target is saturated.
    "signals": ("n c l", (12, 128), (4, 1), False),
    "volumes": ("n c d h w", (1, 16, 16, 16), (2, 0.8), False),
    "square waves": ("n c l", (2, 128), (4, 4), True),
}


def main() -> None:
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--samples", type=int, default=2000, help="of each side, to train on")
    parser.add_argument("--cases", nargs="+", default=list(CASES))
    args, rows, random = parser.parse_args(), [], np.random.default_rng(0)
    for name in args.cases:
        layout, shape, smoothnesses, saturated = CASES[name]
        sides = [random_fields(args.samples + TESTED, shape, each, random) for each in smoothnesses]
        sides[1] = np.tanh(4 * sides[1]) if saturated else sides[1]
        bridge = ipmf.fit(*(each[TESTED:] for each in sides), layout=layout, minutes=args.minutes)
        tests = [each[:TESTED] for each in sides]
        for origin, (direction, scores) in enumerate(ipmf.evaluate(bridge, *tests)["fields"].items()):
            outputs = {"bridge": bridge.sample(tests[origin], direction, seed=0), "copying": tests[origin]}
            for answer, y in outputs.items():
                figures = [scores[answer][each] for each in ("spread", "differences", "correlation")]
                figures.append(ks_2samp(y.ravel(), tests[1 - origin].ravel(), method="asymp").statistic)
                rows.append([name, direction, answer, *(f"{each:.2f}" for each in figures)])
    columns = ["spread", "differences", "correlation", "values' KS distance"]
    publish(args, "fields", ["data", "direction", "answer", *columns], rows)


if __name__ == "__main__":
    main()
