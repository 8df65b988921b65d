"""The transport cost of trained bridges from a Gaussian to the Swiss roll, against POT's."""

import argparse

import numpy as np
from reporting import add_arguments, publish

import ipmf
from ipmf.data.toys import gaussian, swiss_roll
from ipmf.exact.discrete import entropic_plan

SAMPLES, HELD_OUT, PLANS, PLAN_POINTS = 30_000, 100_000, 8, 4000


def main() -> None:
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--solver", default="diffusion")
    parser.add_argument(
        "--start", nargs="+", default=["independent", "reference", "identity", "ot", "potential"]
    )
    parser.add_argument("--epsilon", nargs="+", type=float, default=[0.1, 1.0])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    random, rows = np.random.default_rng(args.seed), []

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        return gaussian(count, random), swiss_roll(count, random)

    training, held_out = draw(SAMPLES), draw(HELD_OUT)
    for epsilon in args.epsilon:
        # One plan's cost moves by a few percent with its sample, so several are averaged.
        costs = [
            entropic_plan(*draw(PLAN_POINTS), epsilon, max_points=PLAN_POINTS).transport_cost
            for _ in range(PLANS)
        ]
        plan = np.mean(costs)
        reference = f"{plan:.4f} ± {np.std(costs, ddof=1) / PLANS**0.5:.4f}"
        for start in args.start:
            trained = ipmf.fit(
                *training,
                epsilon=epsilon,
                solver=args.solver,
                start=start,
                minutes=args.minutes,
                seed=args.seed,
            )
            gaps = [
                f"{np.square(trained.sample(x, direction, seed=0) - x).sum(1).mean() / 2 / plan - 1:+.1%}"
                for x, direction in zip(held_out, ("forward", "backward"), strict=True)
            ]
            rows.append([epsilon, reference, start, len(trained.history) - 1, *gaps])
    publish(
        args,
        f"swiss-roll-{args.solver}",
        ["epsilon", "POT's cost", "start", "iterations", "forward", "backward"],
        rows,
    )


if __name__ == "__main__":
    main()
