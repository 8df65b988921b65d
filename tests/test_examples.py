"""The examples and the benchmarks' table writer, at a small size."""

import runpy
import shutil
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support import blobs

import ipmf
from ipmf.settings import read_toml

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    return run


def test_translate(example):
    example("translate")
    first, nearest, *_, freest = np.split(np.asarray(Image.open("dial.png"), float), 6, axis=1)
    assert np.square(nearest - first).mean() < np.square(freest - first).mean() / 2


def test_own_folders(example, folders, tmp_path):
    for folder in folders:
        shutil.copytree(folder, tmp_path / folder.name.replace("train", "test"))
    example("own_folders", tmp_path, "--minutes", 0.02)
    assert len(list(Path("runs/own/translated").iterdir())) == 6


def test_own_network_and_start(example):
    assert example("own_network_and_start", 1)["radii"].mean() == pytest.approx(3, abs=0.2)


def test_torchsde_sampling(example):
    found = example("torchsde_sampling")
    assert abs(found["paths"][-1].norm(dim=1).mean() - found["ends"].norm(dim=1).mean()) < 0.05


def test_single_cells(example):
    for name, cells in zip(("early", "late"), blobs(500), strict=True):
        np.save(name, cells)
    example("single_cells", "early.npy", "late.npy", "--minutes", 0.05)
    assert np.load("between.npy").mean() == pytest.approx(2, abs=0.5)


def test_several_gpus(example, folders):
    example("several_gpus", *folders, "--minutes", 0.02, "--batch", 4)
    assert ipmf.load("runs/several.safetensors").history


def test_colored_mnist(example):
    raw, labels = Path("data/MNIST/raw"), bytes([3, 2, 7, 3])
    raw.mkdir(parents=True)
    for split in ("train", "t10k"):
        (raw / f"{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 2051, 4, 28, 28) + b"\xff" * 4 * 784
        )
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 4) + labels)
    example("colored_mnist", "digits")
    assert [len(list(Path("digits", name).iterdir())) for name in ("trainA", "testB")] == [2, 1]
    image = np.asarray(Image.open("digits/testA/00001.png"))
    assert (image.shape, image[0].max(), image[16, 16].max(), image[16, 16].min()) == ((32, 32, 3), 0, 255, 0)


def test_celeba(example, monkeypatch):
    class Faces(list):
        attr_names = ("Smiling", "Male")

        def __init__(self, root, split, transform, download):
            face = transform(Image.new("RGB", (178, 218)))
            super().__init__((face, torch.tensor([1, male])) for male in (1, 0, 0))

    monkeypatch.setattr("torchvision.datasets.CelebA", Faces)
    example("celeba", "faces")
    assert [Image.open(path).size for path in Path("faces/trainB").iterdir()] == [(178, 178)] * 2


@pytest.mark.parametrize("name", ["colored-mnist", "celeba", "afhq"])
def test_the_papers_settings(name, folders):
    small = {"size": 8, "width": 4, "iterations": 1, "first_steps": 2, "iteration_steps": 1, "batch_size": 8}
    assert len(ipmf.fit(*folders, **read_toml(EXAMPLES / "paper" / f"{name}.toml") | small).history) == 2


@pytest.mark.parametrize("name", ["colored-mnist", "colored-mnist-adversarial", "eurosat", "swiss-roll"])
def test_the_recipes_of_the_checkpoints(example, folders, tmp_path, name):
    example("checkpoints", name, tmp_path, "--out", "made", "--scale", 0.005)
    x = np.zeros((2, 2)) if name == "swiss-roll" else Image.open(folders[0] / "0.png")
    similarity = 0.2 if name == "colored-mnist" else None
    assert np.shape(ipmf.load(f"made/{name}.safetensors").sample(x, similarity=similarity)) == np.shape(x)


def test_a_benchmark_replaces_only_its_own_table(tmp_path):
    publish = runpy.run_path(str(EXAMPLES.parent / "benchmarks" / "reporting.py"))["publish"]
    publish.__globals__["PAGE"] = page = tmp_path / "page.md"
    page.write_text("<!-- a -->\n| old |\n\n<!-- b -->\n| other |\n")
    publish(SimpleNamespace(write=True), "a", ["new"], [[1]])
    assert page.read_text() == "<!-- a -->\n| new |\n| --- |\n| 1   |\n\n<!-- b -->\n| other |\n"
