"""From an .h5ad of cells at several times to the same cells with their fates, and a heat map.

    python examples/cell_fates.py cells.h5ad --time day --by cell_type

It models the embedding in obsm["X_pca"], and needs `pip install ".[anndata]"`.
"""

import argparse

import anndata

import ipmf

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("file")
parser.add_argument("--time", default="day", help="the column of obs that holds each cell's time")
parser.add_argument("--by", default="cell_type", help="the one that holds its group")
parser.add_argument("--minutes", type=float, default=3)
args = parser.parse_args()

embedding = f"{args.file}:obsm=X_pca"
series = ipmf.fit_series(embedding, time=args.time, weights="unbalanced", minutes=args.minutes)
found = ipmf.fates(series, embedding, embedding, by=args.by)  # Each cell, from its own time to the last.

cells = anndata.read_h5ad(args.file)
cells.obs = cells.obs.join(found.probabilities.add_prefix("fate_"))
with anndata.settings.override(allow_write_nullable_strings=True):
    cells.write_h5ad("annotated.h5ad")
found.plot().savefig("transitions.png", dpi=150)
print(found.transitions.round(2))
