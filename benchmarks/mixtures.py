"""cBW-UVP on the mixtures with default settings, in each dimension and at each epsilon."""

import argparse

from reporting import add_arguments, listed, publish

import ipmf
from ipmf.exact.mixtures import Mixtures

SAMPLES, CALLS = 50_000, 16


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=[0])
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--dimensions", nargs="+", type=int, default=[2, 16, 64, 128])
    parser.add_argument("--epsilons", nargs="+", type=float, default=[0.1, 1, 10])
    args, rows = parser.parse_args(), []
    for epsilon in args.epsilons:
        rows.append([f"{epsilon:g}"])
        for dimension in args.dimensions:
            truths = {seed: Mixtures(dimension, epsilon, seed) for seed in args.seeds}
            scores = [score(truth, args.minutes, seed) for seed, truth in truths.items()]
            floors = [truth.floor() for truth in truths.values()]
            rows[-1].append(f"{listed(scores, '.2f')} ({listed(floors, '.2f')})")
            print(f"D = {dimension}, epsilon = {epsilon:g}: {rows[-1][-1]}", flush=True)
    publish(args, "mixtures", ["epsilon", *(f"D = {each}" for each in args.dimensions)], rows)


def score(truth, minutes, seed, **settings):
    data = truth.sample_source(SAMPLES, seed), truth.sample_target(SAMPLES, seed)
    bridge = ipmf.fit(*data, epsilon=truth.epsilon, minutes=minutes, seed=seed, **settings)
    return truth.cbw_uvp(lambda x: bridge.sample(x, steps=CALLS, seed=0))


if __name__ == "__main__":
    main()
