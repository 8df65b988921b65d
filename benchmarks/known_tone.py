"""A known answer: some photos, and others in another tone, with and without a slight blur."""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from reporting import add_arguments, publish
from scipy.ndimage import gaussian_filter

import ipmf
from ipmf.images.colours import colour_maps, side_pixels

TESTED = 40


def toned(photos: np.ndarray) -> np.ndarray:
    """A curve for each channel, and less saturation."""
    curved = 0.04 + 0.9 * photos ** np.float32([1.7, 1.4, 0.8])
    return 0.8 * curved + 0.2 * curved.mean(3, keepdims=True)


def psnr(found: np.ndarray, wanted: np.ndarray) -> str:
    return f"{-10 * np.log10(np.square(found - wanted).mean()):.1f}"


def by_colour_map(sides: tuple[np.ndarray, np.ndarray], x: np.ndarray, origin: int) -> np.ndarray:
    """ipmf's own, with its tone curves."""
    *states, inputs = (2 * torch.from_numpy(each).movedim(3, 1) - 1 for each in (*sides, x))
    maps = colour_maps([side_pixels(lambda most, side=side: side[:most], len(side), 3) for side in states])
    return (maps[origin](inputs).movedim(1, 3).numpy() / 2 + 0.5).clip(0, 1)


def main() -> None:
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("folder", type=Path, help="photos of one size")
    parser.add_argument("--count", type=int, default=80, help="photos a side")
    parser.add_argument("--steps", type=int, default=300, help="the setting first_steps")
    parser.add_argument("--seed", type=int, default=0, help="of the training")
    args = parser.parse_args()
    paths = np.random.default_rng(0).permutation(sorted(args.folder.iterdir()))[: 2 * args.count + TESTED]
    photos = np.stack([Image.open(path).convert("RGB") for path in paths]) / np.float32(255)
    source, target, test = np.split(photos, [args.count, 2 * args.count])
    rows = []
    for blur in (0, 0.7):
        real, answers = (gaussian_filter(toned(each), (0, blur, blur, 0)) for each in (target, test))
        sides, tests = (source, real), (test, answers)
        bridge = ipmf.fit(*sides, iterations=2, first_steps=args.steps, seed=args.seed)
        for origin, direction in enumerate(("forward", "backward")):
            x, wanted = tests[origin], tests[1 - origin]
            outputs = x, by_colour_map(sides, x, origin), bridge.sample(x, direction, seed=0)
            rows.append([direction, f"{blur:g}", *(psnr(each, wanted) for each in outputs)])
    publish(args, "known-tone", ["PSNR, dB", "blur, px", "copying", "the colour map", "ipmf"], rows)


if __name__ == "__main__":
    main()
