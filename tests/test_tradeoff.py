"""The study, its page in a browser, and the dial."""

import json
import os
import shutil
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from support import bars, blobs, same_weights, squares, upright_share

import ipmf
from ipmf import InputError
from ipmf.cli import main
from ipmf.storage import model_file, tensor_file
from ipmf.tradeoff.scoring import COPY, UNRELATED, Point, best_balanced, front
from ipmf.training.learner import Learner

SETTINGS = "encoder = 'none'\niteration_rate = 0.015\n"
SETTINGS += (
    "first_steps = 250\niteration_steps = 10\nbatch_size = 32\nmatch_size = 256\nedits = 64\nwidth = 16\n"
)
# The slash makes a folder, whose name is part of the file's.
HOSTILE = "<img src=x onerror=alert(1)>&amp;'</script><!--$DATA" if os.name == "posix" else "&amp;'$DATA"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    for side, name in enumerate(("trainA", "trainB")):
        for index, image in enumerate(bars(400, side, upright=bool(side))):
            path = root / "data" / name / f"{HOSTILE}{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    (root / "quick.toml").write_text(SETTINGS)
    arguments = [
        "tradeoff",
        root / "data",
        "--out",
        root / "run",
        "--config",
        root / "quick.toml",
        "--iterations",
        1,
    ]
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    assert stop.value.code == 0
    return root / "run"


def points_of(study):
    return json.loads((study / "tradeoff.json").read_text())["points"]


def test_every_start_and_iteration_is_scored_beside_the_references(study):
    found = {(point["series"], point["stage"]): point["figures"] for point in points_of(study)}
    for start in ("ot", "independent", "reference", "identity", "sdedit"):
        assert {stage for series, stage in found if series == start} == {
            "the coupling",
            "first fit",
            "iteration 1",
        }
        assert f"| {start} " in (study / "table.md").read_text("utf-8")
    copied, unrelated = found["copy the input", ""], found["unrelated target", ""]
    assert copied["mse"] == found["identity", "the coupling"]["mse"] == 0
    assert found["reference", "the coupling"]["mse"] == pytest.approx(ipmf.load(study).epsilon, rel=0.1)
    assert found["ot", "the coupling"]["mse"] < 0.95 * unrelated["mse"]
    assert unrelated["frechet"] < copied["frechet"] / 3
    assert np.asarray(Image.open(study / "front.png")).std() > 0


def test_the_front_holds_the_trained_points_that_none_beats():
    positions = [(3, 1), (1, 5), (2, 6), (2, 2), (4, 1), (1, 7)]
    points = [Point("a", "", {"mse": mse, "frechet": frechet}, "file") for mse, frechet in positions]
    points.append(Point("a", "the coupling", {"mse": 0, "frechet": 0}))
    assert [point.position for point in front(points)] == [(3, 1), (2, 2), (1, 5)]


def test_the_dials_centre_translates_even_if_the_features_prefer_a_copy():
    rows = [(COPY, 0, 900, 10), (UNRELATED, 0.2, 200, 0), ("copies", 0.02, 750, 8), ("soft", 0.18, 800, 0.5)]
    points = [
        Point(
            name,
            "",
            dict(zip(("mse", "frechet", "marginal_error"), figures, strict=True)),
            name * (index > 1),
        )
        for index, (name, *figures) in enumerate([*rows, ("softer", 0.19, 850, 0.2)])
    ]
    assert best_balanced(points).series == "soft"


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_the_dial_runs_from_translating_to_keeping(study, direction):
    bridge, x = ipmf.load(study), bars(200, 5, upright=direction == "backward")
    outputs = [bridge.sample(x, direction, seed=0, similarity=value) for value in (0, 0.5, 0.75, 1)]
    errors = [np.square(y / 255 - x / 255).mean() for y in outputs]
    assert all(later < earlier for earlier, later in pairwise(errors[1:]))
    assert errors[-1] < errors[0] / 2
    assert upright_share(outputs[0] if direction == "forward" else outputs[0].swapaxes(1, 2)) > 0.8
    np.testing.assert_array_equal(bridge.sample(x, direction, seed=0), outputs[1])


def test_the_dial_is_kept_in_one_file(study, cli, tmp_path):
    ipmf.load(study).save(model := tmp_path / "dial.safetensors")
    Image.fromarray(bars(1, 0, False)[0]).save(tmp_path / "a.png")
    assert (
        cli("translate", model, tmp_path / "a.png", "--out", tmp_path / "b.png", "--similarity", 0.9).status
        == 0
    )
    expected = ipmf.load(study).sample(tmp_path / "a.png", seed=0, similarity=0.9)
    np.testing.assert_array_equal(Image.open(tmp_path / "b.png"), expected)

    description, tensors = tensor_file.read(model, model_file.KIND)
    kept = {name: each for name, each in tensors.items() if "close.forward.network.gate" not in name}
    model_file.write(tmp_path / "cut.safetensors", description, kept)
    with pytest.raises(InputError, match="dial does not fit"):
        ipmf.load(tmp_path / "cut.safetensors")


@pytest.mark.parametrize("solver", ["adversarial", "online"])
def test_a_study_of_vectors_over_epsilons_resumes_exactly(cli, tiny_config, tmp_path, monkeypatch, solver):
    np.savez(tmp_path / "d.npz", *blobs())
    command = ["tradeoff", tmp_path / "d.npz:arr_0", tmp_path / "d.npz:arr_1", "--config", tiny_config]
    command += ["--solver", solver, "--start", "ot", "--epsilon", "0.5,2", "--out"]
    assert "ot-epsilon-2.0" in cli(*command, tmp_path / "whole").out
    assert ipmf.load(tmp_path / "whole" / "runs" / "ot-epsilon-2.0").epsilon == 2

    commits, commit = iter(range(3, -1, -1)), Learner.commit
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "commit", lambda learner: 1 / next(commits) and commit(learner))
        cli(*command, tmp_path / "cut")
    assert "ancestor" not in cli(*command, tmp_path / "cut").err
    assert points_of(tmp_path / "cut") == points_of(tmp_path / "whole")
    assert same_weights(*(tmp_path / name / "model.safetensors" for name in ("whole", "cut")))
    assert "seed: not set -> 1" in cli(*command, tmp_path / "cut", "--seed", 1).err


def test_a_study_builds_on_a_given_model_and_given_pairs(cli, image_model, folders, tmp_path):
    (config := tmp_path / "quick.toml").write_text("first_steps = 5\niteration_steps = 2\nbatch_size = 4\n")
    command = ["tradeoff", *folders, "--init", image_model, "--pairs", *folders, "--start", "identity"]
    result = cli(*command, "--config", config, "--iterations", 0, "--out", tmp_path / "run")
    assert "| pairs " in result.out
    assert same_weights(image_model, tmp_path / "run" / "runs" / "ancestor" / "model.safetensors")


@pytest.fixture
def browser(tmp_path):
    webdriver = pytest.importorskip("selenium.webdriver")
    program, driver = (
        shutil.which("chromium") or shutil.which("chromium-browser"),
        shutil.which("chromedriver"),
    )
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    for flag in (
        "headless",
        "no-first-run",
        f"user-data-dir={tmp_path / 'profile'}",
        *(f"disable-{each}" for each in quiet),
    ):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def test_the_page_works_alone_and_shows_names_as_text(study, browser, tmp_path):
    from selenium.webdriver import Keys

    def find(selector):
        return browser.find_element("css selector", selector)

    shutil.copy(study / "report.html", tmp_path)
    browser.get((tmp_path / "report.html").as_uri())
    assert find("#names span").get_attribute("textContent").startswith(HOSTILE)
    assert len(browser.find_elements("tag name", "img")) == 3
    assert find("#real").get_property("naturalWidth") > 0
    assert len(browser.find_elements("css selector", "tbody tr")) == len(points_of(study))

    inputs, errors, pictures = find("#inputs").get_attribute("src"), [], set()
    find("#slider").send_keys(Keys.HOME)
    for _ in range(int(find("#slider").get_attribute("max")) + 1):
        cells = [cell.text for cell in browser.find_elements("css selector", "tr.shown td")]
        assert cells[-1] == "yes"
        assert f"MSE {cells[2]}" in find("#caption").text
        assert (
            find("#outputs").get_property("naturalWidth") == find("#inputs").get_property("naturalWidth") > 0
        )
        errors.append(float(cells[2]))
        pictures.add(find("#outputs").get_attribute("src"))
        find("#slider").send_keys(Keys.RIGHT)
    assert errors == sorted(errors), "to the right, as on the plot"
    assert len(pictures) == len(errors) > 2
    assert find("#inputs").get_attribute("src") == inputs

    find("option[value=dial]").click()
    find("#slider").send_keys(Keys.HOME)
    assert find("#caption").text.startswith("dial similarity 1")
    assert not browser.get_log("browser")


def test_dial_only_keeps_the_given_model_at_the_centre(cli, image_model, folders, tmp_path):
    (tmp_path / "short.toml").write_text("first_steps = 10\nbatch_size = 4\nprecision = 'float32'")
    command = "tradeoff", *folders, "--out", tmp_path / "dial", "--config", tmp_path / "short.toml"
    assert "Give --init" in cli(*command, "--dial-only").err
    assert cli(*command, "--dial-only", "--init", image_model, "--iterations", 0).status == 0
    dialled, x = ipmf.load(tmp_path / "dial"), squares(0, 2)
    plain = ipmf.load(image_model).sample(x, seed=0)
    np.testing.assert_array_equal(dialled.sample(x, seed=0, similarity=0.5), plain)
    assert (dialled.sample(x, seed=0, similarity=0) != plain).any()
