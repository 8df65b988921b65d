"""Writes tests/fixtures/format-N for a new format version. Those of released versions never change."""

from pathlib import Path

import numpy as np

import ipmf
from ipmf.tensor_file import FORMAT_VERSION

SETTINGS = {"iterations": 1, "first_steps": 40, "iteration_steps": 10, "batch_size": 8, "width": 4}
SETTINGS |= {"device": "cpu", "precision": "float32"}


def main() -> None:
    folder = Path(__file__).parents[1] / "tests" / "fixtures" / f"format-{FORMAT_VERSION}"
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    vectors, images = random.normal(size=(2, 40, 2)), random.random((2, 20, 3, 8, 8), np.float32)
    np.save(folder / "source.npy", vectors[0])
    np.save(folder / "target.npy", vectors[1])
    bridges = {
        "vectors": ipmf.fit(*vectors, out=folder / "run", **SETTINGS),
        "images": ipmf.fit(*images, **SETTINGS),
    }
    bridges["images"].save(folder / "images.safetensors")
    (folder / "run" / ".lock").unlink(missing_ok=True)
    expected = {"vectors": vectors[0, :4], "images": images[0, :2]}
    for kind, bridge in bridges.items():
        for direction in ("forward", "backward"):
            expected[f"{kind}_{direction}"] = bridge.sample(expected[kind], direction, seed=0)
    np.savez(folder / "expected.npz", **expected)


if __name__ == "__main__":
    main()
