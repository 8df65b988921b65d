"""The demos, at a small size."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import mostly_slow

import ipmf
from ipmf.demos import convergence, gaussian, injected_errors, planar, shoes, wrong_marginal


@pytest.mark.parametrize("name", mostly_slow(["gaussian", "sinkhorn"]))
@pytest.mark.slow
def test_the_exact_demos_converge(cli, tmp_path, name, monkeypatch):
    monkeypatch.setattr(gaussian, "DIMENSION", 16)
    result = cli("demo", name, "--out", tmp_path)
    errors = [
        float(line.split("|")[-2]) for line in result.out.splitlines() if line.startswith(("| i", "| r"))
    ]
    assert len(errors) == 3
    assert max(errors) < 1e-8
    assert Image.open(tmp_path / "figure.png").width > 1000


@pytest.mark.parametrize("fault", injected_errors.FAULTS)
def test_only_ipmf_withstands_errors_of_both_kinds(fault):
    imf, ipf, both = (
        injected_errors.errors(name, fault)[-20:].mean(0) for name in injected_errors.PROCEDURES
    )
    assert imf[0] > 3 * both[0]
    assert ipf[1] > 3 * both[1]
    assert both.max() < 0.05
    assert injected_errors.errors("IPMF", fault, size=0).max() < 1e-9


@pytest.mark.slow
def test_the_shoes_demo(cli, tmp_path, monkeypatch):
    data = shoes.load_shoes()
    assert (Path(shoes.__file__).parent / "fashion_mnist" / "shoes.npz").stat().st_size <= 2_000_000
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shoes, "load_shoes", lambda: {name: images[:100] for name, images in data.items()})
    # Steps take the place of minutes, so that the result does not depend on the machine's speed.
    short = {"iterations": 0, "first_steps": 60, "batch_size": 16, "progress": False}
    monkeypatch.setattr(shoes, "fit", lambda *sides, minutes, out: ipmf.fit(*sides, out=out, **short))
    assert cli("demo").status == 0
    picture = Image.open("ipmf-demo/shoes/before-after.png")
    assert picture.width > 28 * 12
    assert picture.height > 28 * 4

    # Even an untrained bridge gives the boots' mean and variance, so it is the one to beat.
    untrained = ipmf.fit(data["sneakers"][:100], data["boots"][:100], **short | {"first_steps": 1})
    unseen = data["test_sneakers"][:100], data["test_boots"][:100]
    found, baseline = (
        ipmf.evaluate(bridge, *unseen)["forward"]["edges_frechet"]["bridge"]
        for bridge in (ipmf.load("ipmf-demo/shoes"), untrained)
    )
    assert found < 0.85 * baseline


@pytest.mark.slow
def test_a_planar_demo(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(planar, "_HELD_OUT", 100)
    monkeypatch.setattr(planar, "_TRAINING", 200)
    monkeypatch.setattr(planar, "_TIMES", np.linspace(0, 1, 4))
    result = cli("demo", "moons", "--minutes", 0.02, "--out", tmp_path)
    assert [line.split("|")[1].strip() for line in result.out.splitlines() if "%" in line] == [
        *planar.STARTS,
        "POT's plan",
    ]
    assert Image.open(tmp_path / "animation.gif").n_frames == 4


@pytest.mark.slow
def test_ipmf_mends_a_wrong_marginal_that_imf_keeps(cli, tmp_path, monkeypatch):
    short = {"iterations": 3, "first_steps": 60, "iteration_steps": 40, "batch_size": 128, "progress": False}
    monkeypatch.setattr(wrong_marginal, "_TRAINING", 2000)
    monkeypatch.setattr(
        wrong_marginal, "fit", lambda *sides, minutes, **given: ipmf.fit(*sides, **given | short)
    )
    rows = [line.split("|") for line in cli("demo", "wrong-marginal", "--out", tmp_path).out.splitlines()]
    off = {row[1].strip(): float(row[3].strip(" %")) for row in rows if len(row) > 3 and "%" in row[3]}
    assert off["real samples"] < off["IPMF"] < 0.8 * off["IMF"]


@pytest.mark.slow
def test_the_starts_draw_together_in_the_convergence_demo(cli, tmp_path, monkeypatch):
    data = {name: images[:150] for name, images in shoes.load_shoes().items()}
    short = {"iterations": 3, "first_steps": 40, "iteration_steps": 30, "batch_size": 64, "progress": False}
    small = short | {"width": 8, "components": 4}
    monkeypatch.setattr(convergence, "load_shoes", lambda: data)
    monkeypatch.setattr(
        convergence, "tradeoff", lambda *sides, minutes, **given: ipmf.tradeoff(*sides, **given | small)
    )
    rows = [line.split("|") for line in cli("demo", "convergence", "--out", tmp_path).out.splitlines()]
    apart = np.array([float(row[5]) for row in rows if len(row) > 5 and row[2].strip().isdigit()])
    assert apart[1::2].sum() < 0.5 * apart[::2].sum()
    assert Image.open(tmp_path / "starts.png").height > 28 * 7
