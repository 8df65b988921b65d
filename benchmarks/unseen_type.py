"""How well the response of a cell type is predicted, when training never saw that type stimulated."""

import argparse

import anndata
import numpy as np
import ot
from reporting import add_arguments, publish
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA

import ipmf

MAPPED, SCORED = 30, 20  # Principal components.


def dense(cells):
    return cells.to_df().to_numpy(float)


def by_gaussians(source, target, x):
    """The optimal map between Gaussians on the leading components. The rest is carried through."""
    axes = PCA(MAPPED, random_state=0).fit(np.vstack([source, target]))
    gain, shift = ot.gaussian.empirical_bures_wasserstein_mapping(*map(axes.transform, (source, target)))
    z = axes.transform(x)
    return x + (z @ gain + shift - z) @ axes.components_


def energy(outputs, real):
    v, w = map(PCA(SCORED, random_state=0).fit(real).transform, (outputs, real))
    return cdist(v, w).mean() - pdist(v).mean() / 2 - pdist(w).mean() / 2


def main():
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--control", nargs="+", required=True, help=".h5ad files with obs['cell_type']")
    parser.add_argument("--stimulated", nargs="+", required=True)
    parser.add_argument("--types", nargs="+", default=["B", "Mono"])
    parser.add_argument("--iterations", type=int, help="by default, the run is timed")
    args, rows = parser.parse_args(), []
    sides = [anndata.concat([*map(anndata.read_h5ad, paths)]) for paths in (args.control, args.stimulated)]
    for kind in args.types:
        x, real = (dense(side[side.obs.cell_type == kind]) for side in sides)
        others, target = (dense(side[side.obs.cell_type != kind]) for side in sides)
        for name, source in (("both sides", others), ("the stimulated side", dense(sides[0]))):
            answers = (
                ipmf.fit(source, target, iterations=args.iterations, progress=False).sample(x, seed=0),
                by_gaussians(source, target, x),
                x + target.mean(0) - source.mean(0),
                x,
            )
            rows.append([kind, name, *(f"{energy(each, real):.2f}" for each in answers)])
    columns = ["type", "left out of", "ipmf", "Gaussian map", "mean shift", "copying"]
    publish(args, "unseen-type", columns, rows)


if __name__ == "__main__":
    main()
