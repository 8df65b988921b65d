"""Rebuilds the demo's data from Fashion-MNIST: python tools/make_shoes.py FOLDER_OF_IDX_GZ_FILES"""

import gzip
import sys
from pathlib import Path

import numpy as np

CLASSES = {"sneakers": 7, "boots": 9}
SPLITS = {"": ("train", 2400), "test_": ("t10k", 48)}
OUT = Path(__file__).parents[1] / "ipmf" / "demos" / "fashion_mnist" / "shoes.npz"


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main(folder: Path) -> None:
    arrays = {}
    for prefix, (split, count) in SPLITS.items():
        images = read_idx(folder / f"{split}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read_idx(folder / f"{split}-labels-idx1-ubyte.gz", 8)
        arrays |= {prefix + name: images[labels == label][:count] for name, label in CLASSES.items()}
    np.savez_compressed(OUT, allow_pickle=False, **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
