"""LightSB's protocol (Korotin et al. 2024): predicts a day's cells from the days before and after it."""

import argparse
from pathlib import Path

import numpy as np
import torch
from contenders import race
from reporting import add_arguments, publish

from ipmf.evaluation.metrics import energy_distance

TASKS = (2, 3, 4), (3, 4, 7)
EPSILON = 0.1  # For cells that are divided by their mean standard deviation.


def distances(folder, days, minutes, seeds):
    early, middle, late = (np.load(folder / f"day{day}.npy") for day in days)
    time, scale = (days[1] - days[0]) / (days[2] - days[0]), np.concatenate([early, late]).std(0).mean()

    def distance(cells):
        return energy_distance(torch.as_tensor(cells), torch.tensor(middle))

    def score(carry):
        return distance(scale * carry(early / scale, time))

    results = race(early / scale, late / scale, EPSILON, [minutes], seeds, score)
    found = {name: np.mean(scores) for name, _, _, scores in results}
    random, later = np.random.default_rng(0), round(time * len(early))
    pooled = np.concatenate([random.permutation(early)[later:], random.permutation(late)[:later]])
    return found | {"both days pooled": distance(pooled), "the earlier day as it is": distance(early)}


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__))
    parser.add_argument("folder", type=Path, help="holds day2.npy, day3.npy, day4.npy and day7.npy")
    parser.add_argument("--minutes", type=float, default=1)
    args = parser.parse_args()
    found = [distances(args.folder, days, args.minutes, args.seeds) for days in TASKS]
    scores = {name: [each[name] for each in found] for name in found[0]}
    rows = [[name, *(f"{each:.3f}" for each in (*own, np.mean(own)))] for name, own in scores.items()]
    publish(args, "single-cells", ["energy distance", "day 3", "day 4", "mean"], rows)


if __name__ == "__main__":
    main()
