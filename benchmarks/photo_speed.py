"""How fast a photo model translates files, and its peak memory. Needs Linux or macOS.

Each figure is of the whole command `ipmf translate`, but for the rate, which leaves out its start.
"""

import argparse
import tempfile
from pathlib import Path

from PIL import Image
from reporting import add_arguments, cost, publish

LARGE = 4000, 3000


def translate(model: Path, source: Path, out: Path) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    return cost("-m", "ipmf", "translate", model, source, "--out", out)


def main() -> None:
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("model", type=Path, help="trained on RGB photos")
    parser.add_argument("photo", type=Path, help="any one, which is resized to make the inputs")
    parser.add_argument("--count", type=int, default=200)
    args = parser.parse_args()
    photo = Image.open(args.photo).convert("RGB")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / "small").mkdir()
        for index in range(args.count + 1):
            photo.resize((256, 256)).save(root / "small" / f"{index}.jpg")
        photo.resize(LARGE).save(root / "large.jpg")
        start, _ = translate(args.model, root / "small" / "0.jpg", root / "one.jpg")
        small, small_peak = translate(args.model, root / "small", root / "out")
        large, large_peak = translate(args.model, root / "large.jpg", root / "out.jpg")
    rows = [
        [f"{args.count + 1} of 256 x 256", small, args.count / (small - start), f"{small_peak:,.0f}"],
        ["one of {} x {}".format(*LARGE), large, "", f"{large_peak:,.0f}"],
    ]
    publish(args, "photo-speed", ["JPEG files", "seconds", "photos a second", "peak MB"], rows)


if __name__ == "__main__":
    main()
