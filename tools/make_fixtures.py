"""Writes tests/fixtures/format-N for a new format version. Those of released versions never change."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.ndimage import gaussian_filter

import ipmf
from ipmf.storage.tensor_file import FORMAT_VERSION

SETTINGS = {"iterations": 1, "first_steps": 40, "iteration_steps": 10, "batch_size": 8, "width": 4}
SETTINGS |= {"device": "cpu", "precision": "float32", "dial": False}


def mixed(rows: np.ndarray) -> pd.DataFrame:
    """A number with gaps, a count and a category."""
    x, y = rows.T
    return pd.DataFrame({"x": np.where(x > 1, np.nan, x), "y": y.clip(0).round(), "high": x > y})


def write_models(folder: Path) -> None:
    """Write a barely trained model of every architecture, two run folders, and the models' outputs."""
    random, data = np.random.default_rng(0), [folder / "source.npy", folder / "target.npy"]
    vectors, images = random.normal(size=(2, 1200, 2)), random.random((2, 20, 3, 8, 8), np.float32)
    for path, side in zip(data, vectors, strict=True):
        np.save(path, side[:40])
    scenes = random.random((2, 20, 3, 24, 24), np.float32)
    scenes[1] = (scenes[1] + np.roll(scenes[1], 1, 3)) ** 2 / 4  # Smoother, and darker.
    photo = {"photos": True, "size": 16, "working_size": 20, "critic_features": "pixels", "held_out": 2}
    for name, side in zip(("photos-source.npy", "photos-target.npy"), scenes, strict=True):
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
            "photos": scenes[0, :2],
        }
        x = inputs.get(name.partition("-")[0], vectors[0, :4])
        options = {"dial": {"similarity": 0.2}, "labels": {"condition": 1}}.get(name, {})
        ways = [(0, 3), (3, 0)] if name == "series" else [("forward",), ("backward",)]
        ends = [bridge.sample(x, *way, seed=0, **options) for way in ways]
        expected[name] = np.stack([x, *ends])
    np.savez(folder / "expected.npz", **expected)


def people(side: int, random: np.random.Generator) -> pd.DataFrame:
    """Two numbers, a category and a boolean, whose shares and missing cells differ between the sides."""
    age = random.normal(40 + 15 * side, 9, 300).round(1)
    town = random.choice(["Ayr", "Bath", "Cork"], 300, p=[[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]][side])
    table = pd.DataFrame({"age": age, "visits": random.poisson(age / 10), "town": town, "paid": age > 48})
    return table.assign(age=table.age.mask(random.random(300) < 0.1 + 0.3 * side))


def counts(side: int, random: np.random.Generator) -> sparse.csr_matrix:
    """A wide table of counts, most of which are zero."""
    rates = np.exp(random.normal(size=(200, 2)) @ random.normal(0, 0.6, (2, 260)) - 1.5 + 0.5 * side)
    return sparse.csr_matrix(random.poisson(rates).astype(np.float32))


def photos(side: int, random: np.random.Generator) -> np.ndarray:
    """Smooth pictures. Those of the target are either red or blue, which no one colour map explains."""
    texture = gaussian_filter(random.normal(size=(60, 3, 24, 24)), (0, 0, 1, 1)) / 4
    tint = side * random.choice([-0.2, 0.2], (60, 1)) * [1, 0, -1] + random.normal(0, 0.03, (60, 3))
    return (0.5 + texture + tint[..., None, None]).clip(0, 1).astype(np.float32)


def write_trained(folder: Path) -> None:
    """Write models whose networks decide their outputs, with inputs and outputs in both directions."""
    settings = SETTINGS | {"first_steps": 200, "batch_size": 64, "width": 8, "potential": False}
    pictures = {"critic_features": "pixels", "held_out": 8, "refine": False, "dial": True}
    cases = {
        "categories": (people, {}),
        "missing": (lambda *given: people(*given)[["age", "visits"]], {}),
        "sparse": (counts, {"components": 4}),
        "scenes": (photos, pictures | {"photos": True, "size": 16}),
        "aligned": (photos, pictures | {"encoder": "pca", "components": 4, "size": 8}),
    }
    for name, (make, own) in cases.items():
        sides = [make(side, np.random.default_rng(side)) for side in (0, 1)]
        bridge = ipmf.fit(*sides, **settings | own)
        bridge.save(folder / f"{name}.safetensors")
        for direction, side in zip(("forward", "backward"), sides, strict=True):
            x = side[: {people: 40, counts: 8, photos: 2}.get(make, 40)]
            for role, samples in (("input", x), ("output", bridge.sample(x, direction, seed=0))):
                save(folder / f"{name}-{direction}-{role}", samples)


def save(stem: Path, samples) -> None:
    if isinstance(samples, pd.DataFrame):
        samples.to_csv(stem.with_suffix(".csv"), index=False)
    elif sparse.issparse(samples):
        sparse.save_npz(stem, samples)
    else:
        np.save(stem, samples)


def main() -> None:
    folder = Path(__file__).parents[1] / "tests" / "fixtures" / f"format-{FORMAT_VERSION}"
    for write, place in ((write_models, folder), (write_trained, folder / "trained")):
        if not place.exists():
            place.mkdir(parents=True)
            write(place)


if __name__ == "__main__":
    main()
