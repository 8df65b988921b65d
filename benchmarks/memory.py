"""The peak memory of training on folders of more and more images. Needs Linux or macOS."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from reporting import add_arguments, cost, publish

# Most images are drawn, so the caches fill. A narrow network is quick, and makes the data's share larger.
SETTINGS = (
    "encoder = 'none'\niterations = 0\nwidth = 8\nreuse = 1\nstart = 'independent'\nfirst_steps = {steps}\n"
)


def peak_megabytes(root: Path, count: int, steps: int) -> float:
    random = np.random.default_rng(0)
    for side in ("trainA", "trainB"):
        (root / side).mkdir()
        for index in range(count // 2):
            Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(
                root / side / f"{index}.bmp"
            )
    (root / "settings.toml").write_text(SETTINGS.format(steps=steps))
    return cost("-m", "ipmf", "train", root, "--out", root / "run", "--config", root / "settings.toml")[1]


def main() -> None:
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument(
        "--images", nargs="+", type=int, default=[10_000, 100_000], help="on both sides together"
    )
    args, rows = parser.parse_args(), []
    for count in args.images:
        with tempfile.TemporaryDirectory() as folder:
            rows.append([f"{count:,}", f"{peak_megabytes(Path(folder), count, max(1, count // 128)):,.0f}"])
    publish(args, "memory", ["images", "peak memory, MB"], rows)


if __name__ == "__main__":
    main()
