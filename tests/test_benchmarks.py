"""Every benchmark script, at a tiny size: it runs, and writes its table into the page."""

import importlib
import re
import runpy
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import PATCHES, ROOT, TINY, blobs, scenes

import ipmf
from ipmf.exact.mixtures import Mixtures

BRIEF = "--minutes 0.001"
CASES = {  # Each script's arguments, and the constants that are lowered.
    "adaptation": ("DATA --seeds 0", {}),
    "aids": ("--aids 'clipping rare outliers' --seeds 0", {}),
    "branching": (BRIEF, {"CELLS": 50, "TESTED": 10, "DRAWS": 2}),
    "dial": ("DATA DATA/patches --features edges", {}),
    "digits": ("DATA MODEL --similarity 0.75", {}),
    "fields": ("--cases signals --samples 20", {"TESTED": 4}),
    "gaussians": ("--start ot", {"SAMPLES": 50, "HELD_OUT": 50}),
    "gpu": ("--kinds vectors shapes --steps 6 --no-tests", {}),
    "interfaces": ("DATA/rows DATA/patches", {"ROWS": 400, "SCORED": 40, "PHOTOS": 8, "LARGE": (80, 60)}),
    "known_tone": ("DATA/trainA --count 2", {"TESTED": 2}),
    "million_cells": ("--cells 40 --config DATA/tiny.toml", {"GENES": 260}),
    "mixtures": ("--dimensions 2 --epsilons 1", {"SAMPLES": 50}),
    "photos": ("DATA MODEL --features edges --ablate", {}),
    "photos patches": ("DATA DATA/patches --features edges --ablate --table zebras", {"FIRST_STEPS": 2}),
    "scans": ("--count 8", {"TESTED": 2}),
    "shapes": ("", {"DIMENSION": 2}),
    "single_cells": (f"DATA {BRIEF} --seeds 0", {}),
    "stains": (BRIEF, {"TILE": 16}),
    "tables": ("DATA/table", {}),
    "unseen_type": ("--control DATA/0.h5ad --stimulated DATA/1.h5ad --types B", {"MAPPED": 2, "SCORED": 2}),
    "vector_step": ("--dimensions 2 --steps 6", {"SAMPLES": 50, "BATCH": 8}),
    "wasserstein": (f"DATA {BRIEF} --dimensions 2 --torchcfm", {"TRAINED": 50, "TESTED": 8}),
    "throughput": ("--kinds signals --steps 6", {"MATRIX": 8, "COUNTED_STEPS": 6}),
    "time_to_quality faces": (f"faces DATA {BRIEF} --features edges", {}),
    "time_to_quality digits": (f"digits DATA {BRIEF}", {}),
    "time_to_quality mixtures": (f"mixtures {BRIEF} 0.002", {"SAMPLES": 50, "DIMENSION": 2}),
}


def write_public_files(root):
    """Random stand-ins for seaborn's tables, and for the Wasserstein-2 benchmark's convex networks."""
    random = np.random.default_rng(0)
    numbers = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
    numbers += ["carat", "depth", "table", "price", "x", "y", "z"]
    table = pd.DataFrame(random.normal(size=(80, len(numbers))), columns=numbers)
    table["species"] = table["cut"] = ["a", "a", "b", "b"] * 20
    for name in ("penguins", "diamonds"):
        table.assign(sex=["MALE", "FEMALE"] * 40, color=["D", "J"] * 40).to_csv(root / f"{name}.csv")
    parts = {"quadratic_decomposed": (2, 1, 4), "weight": (4, 2), "bias": (4,)}
    shapes = {f"quadratic_layers.{k}.{part}": shape for k in range(3) for part, shape in parts.items()}
    shapes |= {f"convex_layers.{k}.weight": (4, 4) for k in range(2)} | {"final_layer.weight": (1, 4)}
    for k in (1, 2):
        weights = {name: torch.tensor(random.random(shape)).float() for name, shape in shapes.items()}
        torch.save(weights, root / f"2_v{k}.pt")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, names = tmp_path_factory.mktemp("data"), ("trainA", "trainB", "testA", "testB")
    for seed, name in enumerate(names):
        (root / name).mkdir()
        for index, image in enumerate(scenes(8, seed, (32, 32))):
            Image.fromarray(np.uint8(255 * image)).save(root / name / f"{index}.png")
    write_public_files(root)
    for day in (2, 3, 4, 7):
        np.save(root / f"day{day}.npy", np.float32(blobs(50)[0] + day))
    for side, cells in enumerate(blobs(40)):
        types = pd.DataFrame({"cell_type": ["B", "T"] * 20}, [*map(str, range(40))])
        anndata.AnnData(cells, types).write_h5ad(root / f"{side}.h5ad")
    (root / "table").mkdir()
    for name, values in zip(names, 2 * [*blobs(30)], strict=True):
        pd.DataFrame(values).add_prefix("x").assign(kind=["a", "b"] * 15).to_csv(
            root / "table" / f"{name}.csv", index=False
        )
    (root / "tiny.toml").write_text("iterations = 0\nfirst_steps = 2\nbatch_size = 8\nsteps = 2")
    ipmf.fit(root / "trainA", root / "trainB", out=root / "run", **TINY)
    ipmf.fit(root / "trainA", root / "trainB", out=root / "patches", **PATCHES)
    ipmf.fit(*blobs(), out=root / "rows", **TINY)
    return root


@pytest.fixture
def page(monkeypatch, tmp_path):
    """A copy of docs/benchmarks.md with its tables emptied."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    reporting = importlib.import_module("reporting")
    (tmp_path / "pictures").mkdir()
    (path := tmp_path / "page.md").write_text(
        re.sub(r"(?m)^\|.*\n", "", reporting.PAGE.read_text("utf-8")), "utf-8"
    )
    monkeypatch.setattr(reporting, "PAGE", path)
    return path


def in_this_process(kind, what, *arguments):
    """Stands in for `reporting.cost`, since a new process would spend its time importing torch."""
    sys.argv = [what, *map(str, arguments)]
    with suppress(SystemExit):
        runpy.run_module(what, run_name="__main__") if kind == "-m" else exec(what)
    assert kind == "-c" or "--help" in sys.argv or Path(sys.argv[sys.argv.index("--out") + 1]).exists()
    return len(sys.argv[3 % len(sys.argv)]), 1.0


def test_no_script_is_left_out():
    scripts = {path.stem for path in (ROOT / "benchmarks").glob("*.py")}
    assert scripts - {"contenders", "digit_judge", "reporting", "workloads"} == {
        name.split()[0] for name in CASES
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_a_script_writes_a_table_of_numbers(name, data, page, monkeypatch):
    def tiny_fit(source, target, **settings):
        sides = (each if isinstance(each, Path) else each[:100] for each in (source, target))
        return fit(*sides, **settings | TINY | {"minutes": None, "iterations": 0})

    script, (arguments, constants), fit = importlib.import_module(name.split()[0]), CASES[name], ipmf.fit
    for constant, value in constants.items():
        monkeypatch.setattr(script, constant, value)
    monkeypatch.setattr(ipmf, "fit", tiny_fit)
    monkeypatch.setattr(script, "cost", in_this_process, raising=False)
    monkeypatch.setattr(script, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1), raising=False)
    monkeypatch.setattr("workloads.SIZE", 0.01)
    digits = SimpleNamespace(data=torch.randint(256, (20, 28, 28)), targets=torch.arange(20) % 10)
    monkeypatch.setattr("digit_judge.MNIST", lambda *_, **__: digits)
    score = Mixtures.cbw_uvp
    monkeypatch.setattr(Mixtures, "cbw_uvp", lambda truth, carry, *_, **__: score(truth, carry, 1))
    words = [each.replace("MODEL", "DATA/run").replace("DATA", str(data)) for each in shlex.split(arguments)]
    monkeypatch.setattr(sys, "argv", [name, *words, "--write"])
    script.main()
    rows = re.findall(r"(?m)^\|.*", page.read_text("utf-8"))[2:]
    assert rows and all(re.search(r"\| +[-+]?\d", row) and "nan" not in row for row in rows)


def test_the_functions_that_aids_replaces_exist(page):
    for *_, replaced in importlib.import_module("aids").AIDS.values():
        assert replaced is None or hasattr(*replaced[:2]), replaced


def test_a_command_is_timed_and_measured(page):
    seconds, megabytes = importlib.import_module("reporting").cost("-c", "import time; time.sleep(0.05)")
    assert seconds > 0.05 and megabytes > 1


def test_a_script_replaces_only_its_own_table(page):
    page.write_text("<!-- a -->\n| old |\n\n<!-- b -->\n| other |\n")
    importlib.import_module("reporting").publish(SimpleNamespace(write=True), "a", ["new"], [[1]])
    assert page.read_text() == "<!-- a -->\n| new |\n| --- |\n| 1   |\n\n<!-- b -->\n| other |\n"
