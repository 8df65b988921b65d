"""Models of Colored MNIST beside the trivial answers, on the test 3s."""

import argparse
from pathlib import Path

import torch
from digit_judge import DigitJudge
from photos import read
from reporting import add_arguments, publish

import ipmf


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("folder", type=Path, help="from examples/colored_mnist.py")
    parser.add_argument("models", nargs="+", type=Path, help="files or run folders, which name the rows")
    parser.add_argument("--similarity", nargs="+", type=float, default=[], help="more positions of the first")
    parser.add_argument("--mnist", default="data", help="torchvision's root folder, for the classifier")
    args = parser.parse_args()
    twos, x, real = (read(sorted((args.folder / name).iterdir())) for name in ("trainB", "testA", "testB"))
    judge, bridges = DigitJudge(args.mnist, twos), {path.stem: ipmf.load(path) for path in args.models}
    outputs = {name: bridge.sample(x, seed=0) for name, bridge in bridges.items()}
    first = args.models[0].stem
    outputs |= {
        f"{first} at {at:g}": bridges[first].sample(x, seed=0, similarity=at) for at in args.similarity
    }
    outputs |= {"copying": x, "unrelated real 2s": real[torch.arange(len(x)) % len(real)]}
    rows = [
        [name, *map(format, map(float, judge(x, (255 * y).round() / 255)), judge.figures.values())]
        for name, y in outputs.items()
    ]
    publish(args, "digits", ["", *judge.figures], rows)


if __name__ == "__main__":
    main()
