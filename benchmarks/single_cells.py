"""Trains on days 2 and 4 of a cell population, and scores the bridge at t = 0.5 against day 3."""

import argparse
from pathlib import Path

import numpy as np
import torch

import ipmf
from ipmf.evaluation.metrics import energy_distance
from ipmf.evaluation.tables import text_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds day2.npy, day3.npy and day4.npy")
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    early, middle, late = days = [np.load(args.folder / f"day{day}.npy") for day in (2, 3, 4)]
    epsilon = 0.1 * np.concatenate(days).std(axis=0).mean() ** 2
    trained = ipmf.fit(early, late, epsilon=epsilon, minutes=args.minutes, seed=args.seed)
    guesses = {"ipmf": trained.trajectory(early, [0.5], seed=0)[0], "day 4 as it is": late}
    rows = [
        [name, f"{energy_distance(torch.tensor(cells), torch.tensor(middle)):.3f}"]
        for name, cells in guesses.items()
    ]
    print(text_table(["guess at day 3", "energy distance"], rows))


if __name__ == "__main__":
    main()
