"""A known answer under label shift: simulated slides in two stains, where the target holds more tissue."""

import argparse

import numpy as np
from einops import rearrange
from known_tone import by_colour_map, psnr
from reporting import add_arguments, publish
from scipy.ndimage import gaussian_filter

import ipmf

TILE = 128
# Each side's optical densities of cytoplasm, fibres and nuclei, in red, green and blue.
STAINS = np.float32(
    [
        [[0.1, 0.35, 0.2], [0.05, 0.3, 0.05], [0.7, 0.8, 0.3]],
        [[0.1, 0.65, 0.25], [0.15, 0.5, 0.15], [1.2, 1.1, 0.3]],
    ]
)


def slide(side, tissue_share, random):
    """Draw each pixel's amounts of cytoplasm, fibres and nuclei."""

    def mask(widths, share):
        field = gaussian_filter(random.normal(size=(side, side)), widths)
        return gaussian_filter(np.float32(field < np.quantile(field, share)), 1)

    tissue = mask(30, tissue_share)
    return np.stack([tissue, tissue * mask((1, 6), 0.3), tissue * mask(3, 0.1)], 2)


def stained(amounts, side, random):
    light = 0.95 * np.exp(-amounts @ STAINS[side])
    return (light + random.normal(0, 0.005, light.shape)).clip(0, 1).astype("float32")


def tiles(picture):
    return rearrange(picture, "(row h) (column w) c -> (row column) h w c", h=TILE, w=TILE)


def main() -> None:
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--shares", type=float, nargs=2, default=(0.5, 0.85), help="of tissue, on each side")
    parser.add_argument("--minutes", type=float, default=2)
    args, random = parser.parse_args(), np.random.default_rng(0)
    slides = (slide(10 * TILE, share, random) for share in args.shares)
    sides = [tiles(stained(amounts, side, random)) for side, amounts in enumerate(slides)]
    bridge, test, rows = ipmf.fit(*sides, minutes=args.minutes), slide(4 * TILE, 0.5, random), []
    for origin, direction in enumerate(("forward", "backward")):
        whole, wanted = (stained(test, side, random) for side in (origin, 1 - origin))
        x, at_once = tiles(whole), bridge.sample(whole[None], direction, seed=0)[0]
        outputs = x, by_colour_map(sides, x, origin), bridge.sample(x, direction, seed=0), tiles(at_once)
        rows.append([direction, *(psnr(each, tiles(wanted)) for each in outputs)])
    columns = ["PSNR, dB", "copying", "the colour map", "ipmf, tile by tile", "ipmf, as one picture"]
    publish(args, "stains", columns, rows)


if __name__ == "__main__":
    main()
