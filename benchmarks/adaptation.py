"""Domain adaptation: a classifier of the target's rows, scored on translated rows of the source."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from reporting import add_arguments, publish
from sklearn.ensemble import RandomForestClassifier

import ipmf

BODY = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
STONE = ["carat", "depth", "table", "price", "x", "y", "z"]
TASKS = {  # The file, its numbers, the class, the column that tells the sides, and each side's values there.
    "penguins": ("penguins.csv", BODY, "species", "sex", (["MALE"], ["FEMALE"])),
    "diamonds": ("diamonds.csv", STONE, "cut", "color", (["D", "E"], ["I", "J"])),
}
MOST_OF_A_CLASS = 500


def drawn(sides, label, kept, seed):
    """Give each class as many rows on both sides. Then the target keeps the share `kept` of its first."""
    counts = pd.concat([side[label].value_counts() for side in sides], axis=1).min(axis=1).sort_index()
    counts = counts.clip(upper=MOST_OF_A_CLASS)
    shares = [1] * len(counts), [kept] + [1] * (len(counts) - 1)
    return [
        pd.concat(
            side[side[label] == name].sample(round(share * count), random_state=seed)
            for (name, count), share in zip(counts.items(), own, strict=True)
        )
        for side, own in zip(sides, shares, strict=True)
    ]


def accuracies(sides, numbers, label, seed, **settings):
    x, y = (side[numbers].astype(float) for side in sides)
    classifier = RandomForestClassifier(random_state=0).fit(y, sides[1][label])
    translated = ipmf.fit(x, y, seed=seed, **settings).sample(x, seed=0)
    return [classifier.score(each, sides[0][label]) for each in (translated, x - x.mean() + y.mean(), x)]


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__))
    parser.add_argument("folder", type=Path, help="holds penguins.csv and diamonds.csv, of seaborn-data")
    parser.add_argument("--iterations", type=int, default=2)
    args, rows = parser.parse_args(), []
    for name, kept in (("penguins", 1), ("diamonds", 1), ("penguins", 0.3)):
        file, numbers, label, column, values = TASKS[name]
        table = pd.read_csv(args.folder / file).dropna()
        sides = [table[table[column].isin(each)] for each in values]
        settings = {"iterations": args.iterations, "weights": None if kept == 1 else "unbalanced"}
        found = [
            accuracies(drawn(sides, label, kept, seed), numbers, label, seed, **settings)
            for seed in args.seeds
        ]
        shares = "equal" if kept == 1 else 'unequal, with weights="unbalanced"'
        rows.append([name, shares, *(f"{each:.3f}" for each in np.mean(found, 0))])
    publish(args, "adaptation", ["accuracy", "class shares", "ipmf", "mean shift", "copying"], rows)


if __name__ == "__main__":
    main()
