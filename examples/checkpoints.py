"""Trains a model for each task in checkpoints/, whose cards say how the shipped files were made.

    python examples/checkpoints.py summer2winter data/summer2winter     # trainA: summer, trainB: winter
    python examples/checkpoints.py colored-mnist data/colored-mnist     # from examples/colored_mnist.py
    python examples/checkpoints.py colored-mnist-adversarial data/colored-mnist
    python examples/checkpoints.py eurosat data/eurosat    # trainA: annual crop tiles, trainB: pasture
    python examples/checkpoints.py swiss-roll

Each writes OUT/NAME.safetensors, and resumes if run again.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

import ipmf


def stage(name, sides, **settings):
    """One run, with its numbers of steps scaled."""
    for count in settings.keys() & {"first_steps", "iteration_steps", "match_size"}:
        settings[count] = max(2, round(args.scale * settings[count]))
    ipmf.fit(*sides, out=args.out / name, **settings)
    return args.out / name


def folders():
    if args.data is None:
        parser.error(f"{args.name} needs the folder that holds trainA and trainB")
    return args.data / "trainA", args.data / "trainB"


def by_default(name):
    return stage(
        name, folders(), iterations=4, first_steps=2000, iteration_steps=100, critic_features=args.features
    )


def by_shape(x_0, x_1):
    """Pairs digits by optimal transport on their shapes alone, and gives each 2 the colour of its 3.

    Colour and shape are independent, so the 2s keep their law. The default start has to match both at once.
    """
    ink_0, ink_1 = ((x.amax(1, keepdim=True) + 1) / 2 for x in (x_0, x_1))
    cost = torch.cdist(ink_0.flatten(1), ink_1.flatten(1)).square()
    cost -= cost.mean(0)  # The same plan, found sooner.
    _, partners = linear_sum_assignment(cost - cost.amin(1, keepdim=True))
    colours = (x_0 + 1).sum((2, 3), keepdim=True)
    return x_0, 2 * ink_1[partners] * colours / colours.amax(1, keepdim=True) - 1


def colored_mnist_adversarial():
    first = stage("chain-first", folders(), encoder="none", dial=False, iterations=0, first_steps=4000)
    start = {"start": by_shape, "anchor": 0.5, "iterations": 1, "dial": False}
    lengths = {"first_steps": 768, "iteration_steps": 192, "match_size": 3072}
    rates = {"learning_rate": 0.007, "iteration_rate": 0.003}
    second = stage("chain-second", folders(), init=first, **start, **lengths, **rates)
    lengths = {"first_steps": 256, "iteration_steps": 128, "match_size": 2048, "batch_size": 32}
    return stage("chain", folders(), init=second, solver="adversarial", **start, **lengths)


def swiss_roll():
    random, count = np.random.default_rng(0), 100_000
    angle = random.uniform(1.5 * np.pi, 4.5 * np.pi, (count, 1))
    roll = (angle * np.hstack([np.cos(angle), np.sin(angle)]) + random.normal(0, 0.8, (count, 2))) / 7.5
    sides = random.normal(size=(count, 2)), roll
    lengths = {"first_steps": 1500, "iterations": max(1, round(args.scale * 20)), "iteration_steps": 150}
    return stage("swiss-roll", sides, epsilon=0.1, **lengths)


RECIPES = {name: partial(by_default, name) for name in ("summer2winter", "colored-mnist", "eurosat")}
RECIPES |= {"colored-mnist-adversarial": colored_mnist_adversarial, "swiss-roll": swiss_roll}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, default=Path("runs/checkpoints"))
    parser.add_argument("--scale", type=float, default=1, help="of every length; 0.01 is for a quick try")
    parser.add_argument("--features", help="the setting critic_features")
    args = parser.parse_args()
    ipmf.load(RECIPES[args.name]()).save(args.out / f"{args.name}.safetensors", half=True)
