"""The examples, at a small size."""

import re
import runpy
import struct
import sys
from pathlib import Path

import anndata
import nbclient
import nbformat
import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, TINY, blobs, relative_error, squares, two_types

import ipmf
from ipmf.exact import gaussian
from ipmf.settings import read_toml

EXAMPLES = ROOT / "examples"
pytestmark = pytest.mark.slow


@pytest.fixture
def example(tmp_path, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    return run


def assert_is_trained_from_dark_to_bright(bridge):
    """The outputs show which side is which. An untrained bridge gets that right too, but is at zero."""
    for side, direction in enumerate(("forward", "backward")):
        y = bridge.sample(squares(side, 4), direction, seed=0)
        assert y.mean() == pytest.approx(squares(1 - side).mean(), abs=25)
        assert bridge._model.endpoint(side).network.leave.weight.any()


def assert_on_the_swiss_roll(points):
    angle = torch.linspace(1.5, 4.5, 500) * torch.pi
    roll = angle[:, None] * torch.stack([angle.cos(), angle.sin()], 1) / 7.5
    distances, nearest = torch.cdist(points, roll).min(1)
    assert distances.square().mean().sqrt() < 0.16, "the data has 0.11, and an untrained bridge 0.4"
    np.testing.assert_allclose(np.histogram(nearest, 4)[0] / len(points), 0.25, atol=0.05)


def test_translate(example, real_dinov2):
    with Image.open(EXAMPLES / "landscape.jpg") as whole:
        photo = whole.reduce(12)
    photo.save("small.png")
    example("translate", "small.png")
    outputs = [np.asarray(Image.open(f"winter-{value}.jpg"), float) for value in (0.85, 0.5, 0)]
    errors = [np.square(y - photo).mean() for y in outputs]
    assert errors == sorted(errors)
    assert Image.open("dial.jpg").width == 1600


def test_own_folders(example, folders, tmp_path):
    for side, name in enumerate(("testA", "testB")):
        Path(name).mkdir()
        for index, image in enumerate(squares(side)[-4:]):
            Image.fromarray(image).save(f"{name}/{index}.png")
    example("own_folders", tmp_path, "--minutes", 0.02)
    bridge = ipmf.load("runs/own")
    assert_is_trained_from_dark_to_bright(bridge)
    written = [Image.open(path) for path in sorted(Path("runs/own/translated").iterdir())]
    np.testing.assert_array_equal(np.stack(written), np.stack(bridge.sample("testA", seed=0)))


def test_own_network_and_start(example):
    radii = example("own_network_and_start", 1)["radii"]
    assert radii.mean() == pytest.approx(3, abs=0.2)
    assert radii.std() < 0.4, "a Gaussian as wide as the ring has 1.4"


def test_own_loop(example):
    bridge, laws = map(example("own_loop").get, ("bridge", "laws"))
    for direction, ends in (("forward", laws), ("backward", laws[::-1])):
        x, exact = ends[0].sample(30_000, 3), gaussian.bridge(*ends, 0.5)
        found = gaussian.Coupling.estimate(x, bridge.sample(x, direction, seed=0))
        assert relative_error(found.gain, exact.gain) < 0.05
        assert relative_error(found.conditional_covariance, exact.conditional_covariance) < 0.08


def test_adversarial_loop(example):
    x, y = map(example("adversarial_loop").get, "xy")
    assert (y.norm(dim=1).mean(), y.norm(dim=1).std()) == pytest.approx((2, 0.1), abs=0.1)
    assert torch.cosine_similarity(x, y).mean() > 0.85
    assert Path("adversarial.png").exists()


def test_reference_paths(example):
    plain, late, pulled = example("reference_paths")["paths"].values()
    for other in (late, pulled):
        np.testing.assert_allclose(other[-1], plain[-1], atol=0.01)
    means = [each[32].mean() for each in (plain, late, pulled)]
    np.testing.assert_allclose(means, [1, 2 * 7 / 8, 1 / np.cosh(2)], atol=0.1)
    assert Path("paths.png").exists()


def test_shoes_in_pixels(example):
    found = example("shoes_in_pixels", 24)
    for origin, y in enumerate(found["rows"][1::2]):
        own, other = ((y.mean(0) - found["sides"][side].mean(0)).norm() for side in (origin, 1 - origin))
        assert other < own / 2
        assert found["networks"][origin].network.leave.weight.any()
    assert Path("shoes.png").exists()


def test_torchsde_sampling(example):
    found = example("torchsde_sampling")
    assert_on_the_swiss_roll(found["ends"])
    assert_on_the_swiss_roll(found["paths"][-1])


def test_single_cells(example):
    early, late = blobs(2000)
    np.save("early", early)
    np.save("late", late)
    epsilon = example("single_cells", "early.npy", "late.npy", "--minutes", 0.05)["bridge"].epsilon
    assert epsilon == pytest.approx(0.65, rel=0.05)
    cross = gaussian.bridge(gaussian.Gaussian(0, 1), gaussian.Gaussian(4, 4), epsilon).cross.item()
    halfway = [[1, (1 + cross) / 2], [(1 + cross) / 2, (1 + 4 + 2 * cross + epsilon) / 4]]
    between = np.load("between.npy")
    assert between.mean() == pytest.approx(2, abs=0.15)
    np.testing.assert_allclose(np.cov(early.ravel(), between.ravel()), halfway, rtol=0.12)


def test_cell_fates(example):
    parts = [two_types(300, share, day) for day, share in enumerate((0.5, 0.7, 0.85))]
    types = np.where(np.concatenate([second for _, second in parts]), "B", "A")
    cells = anndata.AnnData(obs={"day": np.repeat([0, 1, 3], 300), "cell_type": types})
    cells.obsm["X_pca"] = np.vstack([values for values, _ in parts])
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad("cells.h5ad")
    example("cell_fates", "cells.h5ad", "--minutes", 0.06)
    obs = anndata.read_h5ad("annotated.h5ad").obs
    assert ((obs.fate_B > 0.5) == (types == "B")).mean() > 0.9
    assert Image.open("transitions.png").width > 500


def test_several_gpus(example, folders):
    trained = example("several_gpus", *folders, "--minutes", 0.02, "--batch", 4)["bridge"]
    saved, x = ipmf.load("runs/several.safetensors"), squares(0, 4)
    assert_is_trained_from_dark_to_bright(saved)
    np.testing.assert_allclose(saved.sample(x, seed=0).astype(float), trained.sample(x, seed=0), atol=1)


def test_colored_mnist(example):
    raw, labels = Path("data/MNIST/raw"), bytes([3, 2, 7, 3])
    raw.mkdir(parents=True)
    inks = np.random.default_rng(0).integers(0, 256, (2, 4, 28, 28), np.uint8)
    for split, ink in zip(("train", "t10k"), inks, strict=True):
        (raw / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, 4, 28, 28) + ink.tobytes())
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 4) + labels)
    example("colored_mnist", "digits")
    hues = set()
    for split, ink in zip(("train", "test"), np.pad(inks, [(0, 0), (0, 0), (2, 2), (2, 2)]), strict=True):
        for side, rows in (("A", [0, 3]), ("B", [1])):
            images = np.stack([Image.open(path) for path in sorted(Path("digits", split + side).iterdir())])
            np.testing.assert_array_equal(images.max(3), ink[rows])
            assert not images.min(3).any(), "the colours are saturated"
            hues |= {tuple(image.max((0, 1))) for image in images}
    assert len(hues) == 6


def test_celeba(example, monkeypatch):
    photos = np.random.default_rng(0).integers(0, 256, (3, 218, 178, 3), np.uint8)

    class Faces(list):
        attr_names = ("Smiling", "Male")

        def __init__(self, root, split, transform, download):
            faces = map(transform, map(Image.fromarray, photos))
            super().__init__(zip(faces, torch.tensor([[0, 1], [1, 0], [0, 0]]), strict=True))

    monkeypatch.setattr("torchvision.datasets.CelebA", Faces)
    example("celeba", "faces")
    for name, rows in (("trainA", [0]), ("trainB", [1, 2])):
        faces = np.stack([Image.open(path) for path in sorted(Path("faces", name).iterdir())])
        np.testing.assert_array_equal(faces, photos[rows, 20:198])


def test_fields(example, monkeypatch):
    fit = ipmf.fit
    monkeypatch.setattr(ipmf, "fit", lambda *sides, layout, minutes: fit(*sides, layout=layout, **TINY))
    assert example("fields")["error"] < 0.25
    assert Image.open("fields.png").width > 1000


@pytest.mark.parametrize("name", ["colored-mnist", "celeba", "afhq"])
def test_the_papers_settings(name, folders):
    small = {"size": 8, "width": 4, "iterations": 1, "first_steps": 2, "iteration_steps": 1, "batch_size": 8}
    settings = read_toml(EXAMPLES / "paper" / f"{name}.toml")
    bridge = ipmf.fit(*folders, **settings | small)
    assert (len(bridge.history), bridge.epsilon) == (2, settings["epsilon"])


def test_the_notebook(tmp_path):
    text = (EXAMPLES / "tour.ipynb").read_text("utf-8")
    notebook = nbformat.reads(
        text.replace("minutes=MINUTES", "iterations=0, first_steps=100, batch_size=256, steps=8"), 4
    )
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    said, shown = (
        "".join(each.get("text", "") for each in outputs),
        [each.get("data", {}) for each in outputs],
    )
    assert float(re.search(r"off by (\S+)", said)[1]) < 0.05
    assert float(re.search(r"radius of (\d\.\d+)", said)[1]) == pytest.approx(4, abs=0.1)
    assert "Finished the first fit in" in said
    assert "\x1b" not in said, "a terminal's bar"
    assert sum("image/png" in each for each in shown) == 3
    bar, summary = (each["text/html"] for each in shown if "text/html" in each)
    assert (bar, "vectors of shape (2,)" in summary) == ("", True)
