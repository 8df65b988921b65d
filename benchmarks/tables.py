"""Real tables and cells: how well a forest tells outputs from real rows, beside two trivial answers."""

import argparse
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import torch
from reporting import add_arguments, publish
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

import ipmf
from ipmf.tables.scores import by_quantiles


def read(path):
    return anndata.read_h5ad(path).to_df() if path.suffix == ".h5ad" else pd.read_csv(path)


def as_numbers(tables):
    """Each table as an array, with a column for each level of a category."""
    joined = pd.get_dummies(pd.concat(tables, keys=range(len(tables))), dtype=float).astype(float)
    return [joined.fillna(joined.median()).loc[index].to_numpy() for index in range(len(tables))]


def figures(x, y, real, variance):
    """`variance` is the training rows'. A rare gene may not vary at all among the test rows."""
    count = min(len(y), len(real))
    rows, labels = np.vstack([y[:count], real[:count]]), np.repeat([0, 1], count)
    detected = cross_val_score(RandomForestClassifier(random_state=0), rows, labels, cv=3, scoring="roc_auc")
    weights = np.divide(1, variance, out=np.zeros_like(variance), where=variance > 0)
    unrelated = np.square(x.mean(0) - real.mean(0)) + x.var(0) + real.var(0)
    moved = np.square(y - x).mean(0) @ weights / (unrelated @ weights)
    return f"{detected.mean():.2f}", f"{moved:.2f}"


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("folders", nargs="+", type=Path, help="with trainA, trainB, testA and testB as files")
    args, rows = parser.parse_args(), []
    for folder in args.folders:
        paths = [next(folder.glob(f"{name}.*")) for name in ("trainA", "trainB", "testA", "testB")]
        tables = [*map(read, paths)]
        *sides, x, real, y = as_numbers([*tables, ipmf.fit(*paths[:2]).sample(tables[2], seed=0)])
        mapped = by_quantiles(*map(torch.tensor, (x, *sides))).numpy()
        answers = {"ipmf": y, "a quantile map": mapped, "copying": x}
        variance = np.vstack(sides).var(0)
        rows += [[folder.name, name, *figures(x, each, real, variance)] for name, each in answers.items()]
    publish(args, "tables", ["data", "answer", "detected", "moved"], rows)


if __name__ == "__main__":
    main()
