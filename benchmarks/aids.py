"""What anchoring and calibration do to a bridge between vectors that has no potential, at a small epsilon."""

import argparse

import numpy as np
from reporting import add_arguments, publish

import ipmf
from ipmf.exact.gaussian import Coupling, Gaussian, bridge

EPSILON, HELD_OUT = 0.02, 20_000
AIDS = {
    "neither": {"anchor": 0, "calibrate": False},
    "`calibrate`": {"anchor": 0, "calibrate": True},
    "`anchor` 0.1": {"anchor": 0.1, "calibrate": False},
    "both": {"anchor": 0.1, "calibrate": True},
}


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--shapes", nargs="+", default=["800x10", "20000x32"], help="ROWSxCOLUMNS of a side")
    parser.add_argument("--iterations", type=int, default=8)
    parser.add_argument("--steps", type=int, default=400, help="the setting first_steps")
    args, rows = parser.parse_args(), [[name] for name in AIDS]
    for shape in args.shapes:
        count, size = map(int, shape.split("x"))
        laws = [Gaussian.random(size, seed, spread=4) for seed in (0, 1)]
        sides, exact = [law.sample(count, seed) for seed, law in enumerate(laws)], bridge(*laws, EPSILON)
        x, lengths = laws[0].sample(HELD_OUT, 2), {"iterations": args.iterations, "first_steps": args.steps}
        for row, aids in zip(rows, AIDS.values(), strict=True):
            trained = ipmf.fit(*sides, epsilon=EPSILON, potential=False, progress=False, **lengths, **aids)
            found = Coupling.estimate(x, trained.sample(x, seed=0))
            pairs = (found.gain, exact.gain), (found.target.covariance, exact.target.covariance)
            row.append(" / ".join(f"{np.linalg.norm(a - b) / np.linalg.norm(b):.1%}" for a, b in pairs))
    publish(args, "aids", ["gain / outputs' covariance", *args.shapes], rows)


if __name__ == "__main__":
    main()
