"""A known answer that no tone curve gives: simulated grey scans, in which tissues swap their brightness."""

import argparse

import numpy as np
from known_tone import by_colour_map, psnr
from reporting import add_arguments, publish
from scipy.ndimage import gaussian_filter

import ipmf

SIDE, TESTED = 64, 40
# The brightness of air, the rim, fluid, grey matter and white matter, as in T1- and T2-weighted MR scans.
CONTRASTS = np.float32([[0, 1.1, 0.15, 0.45, 0.7], [0, 0.6, 1.1, 0.55, 0.35]])


def heads(count, random):
    """Draw each pixel's tissue: an ellipse with a rim, folds beneath it, and two pools of fluid."""
    rows, columns = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    height, width, pool = random.uniform([0.75, 0.6, 0.7], [0.95, 0.85, 1.3], (count, 3)).T[..., None, None]
    radius = np.hypot(rows / height, columns / width)
    folds = gaussian_filter(random.normal(size=radius.shape), (0, 1.5, 1.5))
    depth = radius + 0.7 * folds
    is_fluid = (depth > 0.9) | (np.hypot(rows / 0.25, (abs(columns) - 0.1) / 0.07) + folds < pool)
    return np.select([radius > 1, radius > 0.9, is_fluid, depth > 0.6], [0, 1, 2, 3], 4)


def scanned(tissues, side, random):
    blurred = gaussian_filter(CONTRASTS[side][tissues], (0, 0.6, 0.6))
    return (blurred + random.normal(0, 0.01, blurred.shape)).clip(0, 1).astype("float32")[..., None]


def main() -> None:
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--count", type=int, default=100, help="scans a side")
    parser.add_argument("--steps", type=int, default=300, help="the setting first_steps")
    args, random = parser.parse_args(), np.random.default_rng(0)
    sides, test = [scanned(heads(args.count, random), side, random) for side in (0, 1)], heads(TESTED, random)
    bridge, rows = ipmf.fit(*sides, iterations=2, first_steps=args.steps), []
    for origin, direction in enumerate(("forward", "backward")):
        x, wanted = (scanned(test, side, random) for side in (origin, 1 - origin))
        outputs = x, by_colour_map(sides, x, origin), bridge.sample(x, direction, seed=0)
        rows.append([direction, *(psnr(each, wanted) for each in outputs)])
    publish(args, "scans", ["PSNR, dB", "copying", "the colour map", "ipmf"], rows)


if __name__ == "__main__":
    main()
