"""Two snapshots of a cell population in, the cells in between out.

    python examples/single_cells.py day2.npy day4.npy

Each file is an array (cells, features), such as principal components. No cell is in both.
"""

import argparse

import numpy as np

import ipmf

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("early")
parser.add_argument("late")
parser.add_argument("--time", type=float, default=0.5, help="0 is the early snapshot and 1 the late one")
parser.add_argument("--minutes", type=float, default=2)
parser.add_argument("--out", default="between.npy")
args = parser.parse_args()

early, late = np.load(args.early), np.load(args.late)
spread = np.concatenate([early, late]).std(axis=0).mean()
bridge = ipmf.fit(early, late, epsilon=0.1 * spread**2, minutes=args.minutes)

(between,) = bridge.trajectory(early, times=[args.time], seed=0)  # Row i is where early cell i has got to.
np.save(args.out, between)
print(f"Wrote {len(between)} cells at time {args.time} to {args.out}")
