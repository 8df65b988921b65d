"""Writes tests/fixtures/format-N with what is new in this format. Those of released versions never change."""

import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import ipmf
from ipmf.images.patches import dinov2
from ipmf.model import DIRECTIONS
from ipmf.storage.tensor_file import FORMAT_VERSION

TESTS = Path(__file__).parents[1] / "tests"
SETTINGS = {"iterations": 1, "first_steps": 40, "iteration_steps": 10, "batch_size": 8, "width": 4}
SETTINGS |= {"device": "cpu", "precision": "float32", "dial": False}


def write_run(folder: Path) -> None:
    """Write a run folder with its data, and its model's outputs."""
    data = [folder / "source.npy", folder / "target.npy"]
    for path, side in zip(data, np.random.default_rng(0).normal(size=(2, 40, 2)), strict=True):
        np.save(path, side)
    bridge, x = ipmf.fit(*data, out=folder / "run", **SETTINGS), np.load(data[0])[:4]
    (folder / "run" / ".lock").unlink(missing_ok=True)
    np.savez(folder / "expected.npz", run=[x, *(bridge.sample(x, way, seed=0) for way in DIRECTIONS)])


def photos(side: int, random: np.random.Generator) -> np.ndarray:
    """Smooth pictures. Those of the target are either red or blue, which no one colour map explains."""
    texture = gaussian_filter(random.normal(size=(60, 3, 24, 24)), (0, 0, 1, 1)) / 4
    tint = side * random.choice([-0.2, 0.2], (60, 1)) * [1, 0, -1] + random.normal(0, 0.03, (60, 3))
    return (0.5 + texture + tint[..., None, None]).clip(0, 1).astype(np.float32)


def write_patches(folder: Path) -> None:
    """Write a model whose bridge and decoder decide its outputs, with inputs and outputs both ways."""
    sys.path.append(str(TESTS))
    from support import tiny_dinov2

    dinov2.load_weights = tiny_dinov2  # As in the tests, which download nothing.
    sides = [photos(side, np.random.default_rng(side)) for side in (0, 1)]
    own = {"encoder": "patches", "photos": True, "components": 4, "critic_features": "pixels"}
    bridge = ipmf.fit(*sides, **SETTINGS | own | {"first_steps": 200, "batch_size": 64})
    for decoder in bridge._model.codec.refiners:
        decoder.strength.fill_(1)
    bridge.save(folder / "patches.safetensors")
    for direction, side in zip(DIRECTIONS, sides, strict=True):
        np.save(folder / f"patches-{direction}-input.npy", side[:2])
        np.save(folder / f"patches-{direction}-output.npy", bridge.sample(side[:2], direction, seed=0))


def main() -> None:
    folder = TESTS / "fixtures" / f"format-{FORMAT_VERSION}"
    for write, place in ((write_run, folder), (write_patches, folder / "trained")):
        if not place.exists():
            place.mkdir(parents=True)
            write(place)


if __name__ == "__main__":
    main()
