"""The time and the peak memory of training on, and translating, a million sparse cells."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import anndata
import numpy as np
from reporting import add_arguments, cost, publish
from scipy import sparse

GENES, PROGRAMS, BLOCK, NON_ZERO = 2000, 10, 5000, 0.05


def write(path: Path, count: int, side: int) -> None:
    """Poisson counts, whose log rates are sums of a few gene programs. The target's first one is induced."""
    genes, random = np.random.default_rng(0), np.random.default_rng(1 + side)
    programs = 0.8 * genes.standard_normal((PROGRAMS, GENES)) * (genes.random((PROGRAMS, GENES)) < 0.1)
    base, blocks = genes.normal(np.log(NON_ZERO) - 1.05, 1.4, GENES), []
    for first in range(0, count, BLOCK):
        activity = random.standard_normal((min(BLOCK, count - first), PROGRAMS))
        activity[:, 0] += 1.5 * side
        blocks.append(sparse.csr_matrix(random.poisson(np.exp(base + activity @ programs)), dtype=np.float32))
    anndata.AnnData(sparse.vstack(blocks)).write_h5ad(path)


def filled(path: Path) -> str:
    return f"{(anndata.read_h5ad(path, backed='r').X[:20_000] != 0).mean():.1%}"


def main() -> None:
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--cells", type=int, default=1_000_000, help="on each side")
    parser.add_argument("--config", help="a file of settings")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source, target, out, run = (Path(folder, name) for name in ("a.h5ad", "b.h5ad", "out.h5ad", "run"))
        # In a process of their own, since a command would inherit the peak memory of this one.
        with ProcessPoolExecutor(2) as pool:
            list(pool.map(write, (source, target), [args.cells] * 2, (0, 1)))
        config = ["--config", args.config] if args.config else []
        costs = {
            "train": cost("-m", "ipmf", "train", source, target, "--out", run, *config),
            "translate": cost("-m", "ipmf", "translate", run, source, "--out", out),
        }
        shares = f"{filled(source)} and {filled(target)}", filled(out)
    rows = [
        [name, f"{seconds:.0f}", f"{peak:,.0f}", share]
        for (name, (seconds, peak)), share in zip(costs.items(), shares, strict=True)
    ]
    publish(args, "million-cells", ["", "seconds", "peak MB", "non-zero"], rows)


if __name__ == "__main__":
    main()
