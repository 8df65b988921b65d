"""Trained bridges between 6-D Gaussians against the closed form, from each start and in other units."""

import argparse

import numpy as np
from reporting import add_arguments, publish

import ipmf
from ipmf.exact.gaussian import Coupling, Gaussian, bridge

EPSILON, SAMPLES, HELD_OUT = 0.5, 30_000, 100_000
RUNS = [
    ("independent", 1),
    ("reference", 1),
    ("identity", 1),
    ("ot", 1),
    ("identity", 1e-3),
    ("independent", 1e3),
]


def errors(trained: ipmf.Bridge, exact: Coupling, direction: str, unit: float) -> list[str]:
    x = exact.source.sample(HELD_OUT, seed=2)
    found = Coupling.estimate(x, trained.sample(unit * x, direction, seed=0) / unit)
    pairs = (found.gain, exact.gain), (found.conditional_covariance, exact.conditional_covariance)
    return [f"{np.linalg.norm(ours - true) / np.linalg.norm(true):.1%}" for ours, true in pairs]


def main() -> None:
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--solver", default="diffusion")
    parser.add_argument("--start", nargs="+", help="only these starts, and no other units")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    source, target = (Gaussian.random(6, 2 * args.seed + side, spread=4) for side in (0, 1))
    exact, rows = bridge(source, target, EPSILON), []
    for start, unit in [(start, 1) for start in args.start] if args.start else RUNS:
        data = unit * source.sample(SAMPLES, seed=0), unit * target.sample(SAMPLES, seed=1)
        trained = ipmf.fit(
            *data,
            epsilon=EPSILON * unit**2,
            solver=args.solver,
            start=start,
            minutes=args.minutes,
            seed=args.seed,
            plain=True,
            sampler=None if args.solver == "adversarial" else "half-noise",
        )
        both = errors(trained, exact, "forward", unit) + errors(trained, exact.reversed(), "backward", unit)
        rows.append([start, f"{unit:g}", len(trained.history) - 1, *both])
    figures = [f"{way} {name}" for way in ("forward", "backward") for name in ("gain", "covariance")]
    publish(args, f"gaussians-{args.solver}", ["start", "unit", "iterations", *figures], rows)


if __name__ == "__main__":
    main()
