"""Writes tests/fixtures/format-N for a new format version. Those of released versions never change."""

from pathlib import Path

import numpy as np
import pandas as pd

import ipmf
from ipmf.storage.tensor_file import FORMAT_VERSION

SETTINGS = {"iterations": 1, "first_steps": 40, "iteration_steps": 10, "batch_size": 8, "width": 4}
SETTINGS |= {"device": "cpu", "precision": "float32", "dial": False}


def mixed(rows: np.ndarray) -> pd.DataFrame:
    """A number with gaps, a count and a category."""
    x, y = rows.T
    return pd.DataFrame({"x": np.where(x > 1, np.nan, x), "y": y.clip(0).round(), "high": x > y})


def main() -> None:
    folder = Path(__file__).parents[1] / "tests" / "fixtures" / f"format-{FORMAT_VERSION}"
    folder.mkdir(parents=True)
    random, data = np.random.default_rng(0), [folder / "source.npy", folder / "target.npy"]
    vectors, images = random.normal(size=(2, 1200, 2)), random.random((2, 20, 3, 8, 8), np.float32)
    for path, side in zip(data, vectors, strict=True):
        np.save(path, side[:40])
    photos = random.random((2, 20, 3, 24, 24), np.float32)
    photos[1] = (photos[1] + np.roll(photos[1], 1, 3)) ** 2 / 4  # Smoother, and darker.
    photo = {"photos": True, "size": 16, "working_size": 20, "critic_features": "pixels", "held_out": 2}
    for name, side in zip(("photos-source.npy", "photos-target.npy"), photos, strict=True):
        np.save(folder / name, (255 * side).astype(np.uint8))
    ipmf.fit(*sorted(folder.glob("photos-*.npy")), out=folder / "photos-run", **SETTINGS | photo)
    small = SETTINGS | {"components": 4}
    bridges = {
        "images-pca": ipmf.fit(*images, encoder="pca", **small),
        "images-autoencoder": ipmf.fit(*images, encoder="autoencoder", **small),
        "images-noise": ipmf.fit(None, images[1], **small),
        "photos": ipmf.load(folder / "photos-run"),
        "run": ipmf.fit(*data, out=folder / "run", **SETTINGS),
        "images": ipmf.fit(*images, encoder="none", **SETTINGS),
        "images-chain": ipmf.fit(*images, encoder="none", solver="adversarial", **SETTINGS),
        "faint": ipmf.fit(images[0] / 20, images[1], **SETTINGS),
        "noise": ipmf.fit(None, data[1], **SETTINGS),
        "chain": ipmf.fit(*data, solver="adversarial", **SETTINGS),
        "online": ipmf.fit(*data, solver="online", calibrate=True, **SETTINGS),
        "potential": ipmf.fit(*vectors, **SETTINGS),
        "labels": ipmf.fit(*data, condition=[np.arange(40) % 2] * 2, standardise=True, **SETTINGS),
        "series": ipmf.fit_series(dict(zip((0, 1, 3), (*data, data[0]), strict=True)), **SETTINGS),
        "mixed": ipmf.fit(*map(mixed, vectors[:, :60]), **SETTINGS),
        "components": ipmf.fit(*vectors[:, :60].clip(0), encoder="pca", components=1, **SETTINGS),
        "plain": ipmf.fit(*data, precondition=False, **SETTINGS),
        "fields": ipmf.fit(*images, layout="n d h w", **SETTINGS),
        "dial": ipmf.fit(*data, **SETTINGS | {"dial": True}),
    }
    for lock in folder.glob("*/.lock"):
        lock.unlink()
    for name in ("images-pca", "photos"):  # Their refiners have barely trained, and must show in the outputs.
        for refiner in bridges[name]._model.codec.refiners:
            refiner.strength.fill_(20)
    expected = {}
    for name, bridge in bridges.items():
        if name != "run":
            bridge.save(folder / f"{name}.safetensors", half=name == "images-chain")
        inputs = {
            "images": images[0, :2],
            "fields": images[0, :2],
            "faint": images[0, :2] / 20,
            "photos": photos[0, :2],
        }
        x = inputs.get(name.partition("-")[0], vectors[0, :4])
        options = {"dial": {"similarity": 0.2}, "labels": {"condition": 1}}.get(name, {})
        ways = [(0, 3), (3, 0)] if name == "series" else [("forward",), ("backward",)]
        ends = [bridge.sample(x, *way, seed=0, **options) for way in ways]
        expected[name] = np.stack([x, *ends])
    np.savez(folder / "expected.npz", **expected)


if __name__ == "__main__":
    main()
