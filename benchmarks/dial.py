"""A photo model's dial, and its deterministic frames, going forward. It downloads Inception-v3."""

import argparse
from pathlib import Path

import numpy as np
from photos import read
from reporting import add_arguments, publish

import ipmf
from ipmf.evaluation.metrics import frechet_distance, mse
from ipmf.images.features import choose_features

POSITIONS = np.linspace(0, 1, 11).round(1).tolist()
SCORED, SWEPT = 120, 16
SHIFT, BORDER = 2, 8


def flicker(bridge, x, **how):
    """The mean difference, in levels of 255, between two frames that are SHIFT pixels apart, once aligned."""
    first, second = (bridge.sample(each, **how) for each in (x, x.roll(SHIFT, 3)))
    return float(255 * (first - second.roll(-SHIFT, 3))[..., BORDER:-BORDER].abs().mean())


def measured(folder, model, features):
    bridge = ipmf.load(model)
    x, real = (read(sorted((folder / f"test{side}").iterdir())[:SCORED]) for side in "AB")
    embed = choose_features(bridge._model.space, features, bridge._model.device)
    of_real, few = embed(2 * real - 1), x[:SWEPT]

    def distance(y):
        return f"{frechet_distance(embed(2 * y.clamp(0, 1) - 1), of_real):.0f}"

    own, nearer = (bridge.sample(x, seed=0, similarity=at).clamp(0, 1) for at in (0.5, 0.75))
    faded = x.lerp(own, (mse(x, nearer) / mse(x, own)) ** 0.5)
    errors = {at: 4 * mse(few, bridge.sample(few, seed=0, similarity=at).clamp(0, 1)) for at in POSITIONS}
    return {f"MSE at {at:g}": f"{errors[at]:.4f}" for at in (0, 0.5, 1)} | {
        "steps of 0.1 in which MSE falls": int((np.diff([*errors.values()]) < 0).sum()),
        "FID at 0": distance(bridge.sample(x, seed=0, similarity=0)),
        "FID at 0.5": distance(own),
        "FID at 0.75": distance(nearer),
        "FID of a cross-fade with that MSE": distance(faded),
        "FID, deterministic": distance(bridge.sample(x, deterministic=True)),
        "flicker, deterministic": f"{flicker(bridge, few, deterministic=True):.1f}",
        "flicker, with one seed": f"{flicker(bridge, few, seed=0):.1f}",
    }


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument(
        "pairs", nargs="+", type=Path, metavar="FOLDER MODEL", help="one pair for each column"
    )
    parser.add_argument("--features", default="inception-tv")
    args = parser.parse_args()
    folders, models = args.pairs[::2], args.pairs[1::2]
    columns = [measured(*pair, args.features) for pair in zip(folders, models, strict=True)]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    publish(args, "dial", ["", *(folder.name for folder in folders)], rows)


if __name__ == "__main__":
    main()
