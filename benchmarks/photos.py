"""A photo model beside copying and a colour map, in DINOv2's features."""

import argparse
import copy
from functools import partial
from pathlib import Path

import numpy as np
import ot
import torch
from contenders import with_gaussian_map, with_map
from PIL import Image
from reporting import add_arguments, publish

import ipmf
from ipmf.evaluation.metrics import frechet_distance, mse
from ipmf.images.features import choose_features
from ipmf.images.framing import REFINED
from ipmf.images.pixels import structure
from ipmf.model import DIRECTIONS

MOST_TESTED, MOST_REFERENCES, MOST_ENCODED = 300, 600, 100
FIRST_STEPS = 600
FIGURES = ["DINOv2 distance", "read as target", "edges", "MSE"]


def read(paths):
    """Pictures of one size, as (n, 3, h, w) on [0, 1]."""
    pixels = np.stack([Image.open(path).convert("RGB") for path in paths])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def by_colours(sides, x, origin):
    """The optimal transport map between Gaussians fitted to each side's pixels."""
    pixels = (sides[side][..., ::4, ::4].movedim(1, -1).flatten(0, 2) for side in (origin, 1 - origin))
    gain, shift = ot.gaussian.empirical_bures_wasserstein_mapping(*pixels)
    return (x.movedim(1, -1) @ gain + shift).movedim(-1, 1)


def by_bridge(bridge, x, origin):
    return bridge.sample(x, DIRECTIONS[origin], seed=0)


def without_refiner(bridge):
    model = copy.deepcopy(bridge._model)
    del model.codec.refiners[:]
    return ipmf.Bridge(model)


def ablations(bridge, sides):
    """The model with each part taken out. Patches are nothing without a decoder, so their bridge varies."""
    if bridge._model.settings["encoder"] not in REFINED:
        return {
            "without the refiner": without_refiner(bridge),
            "Gaussian map": with_gaussian_map(bridge, sides),
        }
    few = [side[:MOST_ENCODED] for side in sides]
    short = {"iterations": 0, "first_steps": FIRST_STEPS, "held_out": 2, "progress": False}
    return {
        "no move": with_map(bridge, [lambda z: z] * 2),
        "Gaussian map": with_gaussian_map(bridge, few),
        "first fit from identity": ipmf.tradeoff(*few, starts="identity", init=bridge, **short).bridge,
    }


def read_as_target(outputs, origin, destination):
    """The share of features that a ridge discriminant between the real sides takes for the destination."""
    covariance = torch.cat([origin, destination]).T.cov()
    covariance.diagonal().add_(covariance.diagonal().mean())
    ends = torch.stack([origin.mean(0), destination.mean(0)])
    return float(((outputs - ends.mean(0)) @ covariance.inverse() @ (ends[1] - ends[0]) > 0).float().mean())


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("folder", type=Path, help="holds trainA, trainB, testA and testB, all of one size")
    parser.add_argument("models", nargs="+", type=Path, help="files or run folders, which name the rows")
    parser.add_argument("--ablate", action="store_true", help="also take each part out of the last model")
    parser.add_argument("--features", default="facebook/dinov2-small", help="add @112 for small pictures")
    parser.add_argument("--fid", action="store_true", help="also give FID, to the destination's test set")
    parser.add_argument("--table", default="seasons", help="the one that --write replaces")
    args = parser.parse_args()
    training, testing = (
        [sorted((args.folder / f"{part}{side}").iterdir()) for side in "AB"] for part in ("train", "test")
    )
    count = min(MOST_TESTED, *map(len, testing))
    sides, tests = (
        [read(paths[:MOST_REFERENCES]) for paths in training],
        [read(paths[:count]) for paths in testing],
    )

    methods = {"copying": lambda x, origin: x, "colour map": partial(by_colours, sides)}
    for path in args.models:
        methods[path.stem] = partial(by_bridge, bridge := ipmf.load(path))
    if args.ablate:
        methods |= {name: partial(by_bridge, each) for name, each in ablations(bridge, sides).items()}
    features = choose_features(bridge._model.space, args.features, bridge._model.device)
    real = [features(2 * side - 1) for side in sides]
    inception = (
        choose_features(bridge._model.space, "inception-tv", bridge._model.device) if args.fid else None
    )
    for_fid = [inception(2 * read(paths[:MOST_REFERENCES]) - 1) for paths in testing if inception]

    def realism(y, origin):
        found, ends = features(y), (real[origin], real[1 - origin])
        return [f"{frechet_distance(found, ends[1]):.0f}", f"{read_as_target(found, *ends):.2f}"]

    def figures(method, origin):
        saved = (255 * method(tests[origin], origin).clamp(0, 1)).round() / 255
        x, y = 2 * tests[origin] - 1, 2 * saved - 1
        fid = [f"{frechet_distance(inception(y), for_fid[1 - origin]):.0f}"] if inception else []
        return [*realism(y, origin), f"{structure(x, y):.2f}", f"{mse(x, y):.3f}", *fid]

    rows = []
    for origin, way in enumerate(DIRECTIONS):
        rows += [[way, name, *figures(method, origin)] for name, method in methods.items()]
        rows.append(
            [way, "real pictures", *realism(2 * tests[1 - origin] - 1, origin), *[""] * (2 + args.fid)]
        )
    publish(args, args.table, ["direction", "answer", *FIGURES, *["FID"] * args.fid], rows)


if __name__ == "__main__":
    main()
