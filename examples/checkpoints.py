"""The recipes of the shipped models. checkpoints/ has a card for each.

    python examples/checkpoints.py summer2winter data/summer2winter     # trainA: summer, trainB: winter
    python examples/checkpoints.py colored-mnist data/colored-mnist     # from examples/colored_mnist.py
    python examples/checkpoints.py colored-mnist-adversarial data/colored-mnist
    python examples/checkpoints.py eurosat data/eurosat    # trainA: annual crop tiles, trainB: pasture
    python examples/checkpoints.py swiss-roll

Each writes OUT/NAME.safetensors, and resumes if run again.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import tomli_w
import torch
from ipmf.critic.features import PRETRAINED, load_features
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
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


def with_dial(name, model, sides, steps, scored, **settings):
    """The dial's two fine-tunes take a fifth of `steps` each way."""
    steps, scored = (max(2, round(args.scale * count)) for count in (steps, scored))
    config = args.out / f"{name}.toml"
    config.write_text(tomli_w.dumps({"iterations": 0, "first_steps": steps, "held_out": scored} | settings))
    flags = ["--init", model, "--dial-only", "--config", config, "--out", args.out / name]
    subprocess.run([sys.executable, "-m", "ipmf", "tradeoff", *sides, *flags], check=True)
    return args.out / name


@torch.no_grad()
def most_distinct(source, target, share):
    """That share of the target's files which a linear discriminant finds least like the source's."""
    features, paths = load_features(args.features), [sorted(side.iterdir()) for side in (source, target)]

    def pooled(path):
        pixels = np.array(Image.open(path).convert("RGB").resize((128, 128)))
        maps = features(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 127.5 - 1)
        return torch.cat([torch.cat([x.mean((0, 2, 3)), x.square().mean((0, 2, 3)).sqrt()]) for x in maps])

    a, b = (torch.stack([pooled(path) for path in side]).double() for side in paths)
    covariance = torch.cat([a, b]).T.cov()
    scores = b @ torch.linalg.solve(covariance + (2 * covariance.diag() + 1e-6).diag(), b.mean(0) - a.mean(0))
    return [paths[1][index] for index in scores.topk(round(share * len(b))).indices]


def blended(run, parent, share):
    """A run's model, with its weights moved that share of the way back to those that it began from."""
    own, theirs = (folder / "model.safetensors" for folder in (run, parent))
    before, path = load_file(theirs), args.out / f"{run.name}-blended.safetensors"
    with safe_open(own, "pt") as file:
        weights = {name: file.get_tensor(name).lerp(each, share) for name, each in before.items()}
        save_file(weights, path, file.metadata())
    return path


def summer2winter():
    """Many winter photos have no snow, and a model of them all adds little."""
    (summer, winter), snowy = folders(), args.out / "snowy"
    snowy.mkdir(parents=True, exist_ok=True)
    for path in most_distinct(summer, winter, 0.4):
        shutil.copy(path, snowy)
    sides, aids = (summer, snowy), {"photos": True, "guidance": 2.0, "critic_features": args.features}
    bold = stage("seasons-bold", sides, anchor=0.3, iterations=0, first_steps=4000, **aids)
    lengths = {"first_steps": 1000, "iterations": 1, "iteration_steps": 400, "iteration_rate": 0.003}
    mild = stage("seasons-mild", sides, init=bold, critic=2.5, **lengths, **aids)
    return with_dial("seasons-dial", blended(mild, bold, 0.7), sides, 1000, 16, anchor=0.3, **aids)


def colored_mnist():
    """The critic holds back the slide into copying, so the iterations need no anchor."""
    first = stage("digits-first", folders(), iterations=0, first_steps=7000, match_size=4096)
    critic = {"critic": 3.5, "critic_features": args.features, "steps": 4, "batch_size": 16, "reuse": 2}
    lengths = {"first_steps": 2, "iterations": 3, "iteration_steps": 120, "iteration_rate": 0.002}
    model = stage("digits", folders(), init=first, anchor=0, **critic, **lengths)
    return with_dial("digits-dial", model, folders(), 750, 128)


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
    first = stage("chain-first", folders(), iterations=0, first_steps=4000)
    start = {"start": by_shape, "anchor": 0.5, "iterations": 1}
    lengths = {"first_steps": 768, "iteration_steps": 192, "match_size": 3072}
    rates = {"learning_rate": 0.007, "iteration_rate": 0.003}
    second = stage("chain-second", folders(), init=first, **start, **lengths, **rates)
    lengths = {"first_steps": 256, "iteration_steps": 128, "match_size": 2048, "batch_size": 32}
    return stage("chain", folders(), init=second, solver="adversarial", **start, **lengths)


def eurosat():
    lengths = {"first_steps": 1600, "iterations": 2, "iteration_steps": 500}
    return stage("eurosat", folders(), photos=True, critic_features=args.features, **lengths)


def swiss_roll():
    random, count = np.random.default_rng(0), 100_000
    angle = random.uniform(1.5 * np.pi, 4.5 * np.pi, (count, 1))
    roll = (angle * np.hstack([np.cos(angle), np.sin(angle)]) + random.normal(0, 0.8, (count, 2))) / 7.5
    sides = random.normal(size=(count, 2)), roll
    lengths = {"first_steps": 1500, "iterations": max(1, round(args.scale * 20)), "iteration_steps": 150}
    return stage("swiss-roll", sides, epsilon=0.1, **lengths)


RECIPES = {
    recipe.__name__.replace("_", "-"): recipe
    for recipe in (summer2winter, colored_mnist, colored_mnist_adversarial, eurosat, swiss_roll)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, default=Path("runs/checkpoints"))
    parser.add_argument("--scale", type=float, default=1, help="of every length; 0.01 is for a quick try")
    parser.add_argument("--features", default=PRETRAINED, help="the critic's")
    args = parser.parse_args()
    ipmf.load(RECIPES[args.name]()).save(args.out / f"{args.name}.safetensors", half=True)
