"""The time and the peak memory of reading a CSV of 200 MB, in a process that imports torch too."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from reporting import add_arguments, cost, publish

READ = "import sys; from ipmf.data.inputs import read; read(sys.argv[1], 'x')"
KINDS = {
    "50 columns, 17 digits": (50, {}),
    "50 columns, 4 decimals": (50, {"float_format": "%.4f"}),
    "10 columns, semicolons and decimal commas": (10, {"float_format": "%.6f", "sep": ";", "decimal": ","}),
    "2,000 columns, 4 decimals": (2000, {"float_format": "%.4f"}),
}


def write(path: Path, size: int, columns: int, dialect: dict) -> None:
    """One block of rows with ids, over and over."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200_000 // columns, columns))).add_prefix("x")
    header, rows = frame.rename(index="cell{}".format).to_csv(**dialect).split("\n", 1)
    with path.open("w") as file:
        file.writelines([f"{header}\n", *[rows] * round(size / len(rows))])


def main() -> None:
    parser = add_arguments(argparse.ArgumentParser(description=__doc__), seeds=())
    parser.add_argument("--megabytes", type=int, default=200)
    args, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        for name, kind in KINDS.items():
            write(path := Path(folder, "table.csv"), args.megabytes * 10**6, *kind)
            seconds, peak = cost("-c", READ, path)
            rows.append([name, f"{seconds:.1f}", f"{peak:,.0f}"])
    publish(args, "large-table", ["ids, and", "seconds", "peak MB"], rows)


if __name__ == "__main__":
    main()
