"""The deterministic map, the draws, the KL and the score between Gaussians, against their closed forms."""

import argparse

import numpy as np
from reporting import add_arguments, publish

import ipmf
from ipmf.exact import gaussian

EPSILON, DIMENSION, TIMES = 0.5, 6, (0.1, 0.5, 0.9)


def error(found: np.ndarray, wanted: np.ndarray) -> str:
    return f"{np.sqrt(np.square(found - wanted).mean() / wanted.var(0).mean()):.2%}"


def main() -> None:
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--minutes", type=float, default=0.75)
    args, rows, random = parser.parse_args(), [], np.random.default_rng(0)
    # With shared axes, the flow only stretches along each, and is the optimal transport map.
    axes, spreads = (
        np.linalg.qr(random.normal(size=(DIMENSION,) * 2))[0],
        2 ** random.uniform(-1, 1, (2, DIMENSION)),
    )
    source, target = (gaussian.Gaussian(random.normal(size=DIMENSION), axes * s**2 @ axes.T) for s in spreads)
    x, answer = source.sample(5000, 2), gaussian.bridge(source, target, EPSILON)
    variance, kl = np.diag(answer.conditional_covariance), answer.kl(EPSILON)
    mapped = (x - source.mean) @ (axes * spreads[1] / spreads[0] @ axes.T) + target.mean
    for name, settings in (("default", {}), ("`potential=False`", {"potential": False})):
        sides = source.sample(30_000, 0), target.sample(30_000, 1)
        bridge = ipmf.fit(*sides, epsilon=EPSILON, minutes=args.minutes, progress=False, **settings)
        y, drawn = (
            bridge.sample(x, deterministic=True),
            bridge.sample(x[:200], draws=500, seed=0).var(0, ddof=1),
        )
        back = bridge.sample(y, "backward", deterministic=True)
        rows.append(
            [name, error(y, mapped), error(back, x), f"{np.abs(drawn.mean(0) / variance - 1).max():.2%}"]
        )
        rows[-1].append(f"{bridge.kl(source.sample(50_000, 3), seed=0).mean() / kl - 1:+.2%}")
        for t in TIMES:
            law = answer.marginal(t, EPSILON)
            points = law.sample(5000, 4)
            rows[-1].append(
                error(bridge.score(points, t), (law.mean - points) @ np.linalg.inv(law.covariance))
            )
    columns = ["deterministic map", "round trip", "draws' variance, worst coordinate", "KL"]
    publish(args, "flow", ["", *columns, *(f"score at {t}" for t in TIMES)], rows)


if __name__ == "__main__":
    main()
