"""The study: its scores, its choice of models, and its files."""

import json
import os
import shlex
from itertools import pairwise

import numpy as np
import ot
import pytest
from PIL import Image
from support import TINY, bars, blobs, same_weights, squares, upright_share

import ipmf
from ipmf.study.command import translate_lines
from ipmf.study.glossary import metrics_of
from ipmf.study.plots import iteration_plot
from ipmf.study.scoring import COPY, REAL, Point, are_told_apart, best_balanced, front
from ipmf.training.phases import Learner


def points_of(study):
    return json.loads((study / "tradeoff.json").read_text())["points"]


@pytest.mark.slow
def test_every_start_and_iteration_is_scored_beside_the_references(study):
    found = {(point["series"], point["stage"]): point["figures"] for point in points_of(study)}
    for start in ("ot", "independent", "reference", "identity", "sdedit"):
        assert {stage for series, stage in found if series == start} == {"first fit", "iteration 1"}
        assert f"| {start} " in (study / "table.md").read_text("utf-8")
    copied, unrelated = found[COPY, ""], found[REAL, ""]
    assert copied["mse"] == 0
    assert found["identity", "first fit"]["mse"] < 0.75 * found["independent", "first fit"]["mse"]
    own = found["dial", "similarity 0.5"]["mse"]
    assert found["cross-fade", "50%"]["mse"] == pytest.approx(own / 4)
    assert unrelated["frechet"] < copied["frechet"] / 3
    for name in ("front.png", "iterations.png"):
        assert np.asarray(Image.open(study / name).convert("L")).std() > 0


def test_each_metric_is_plotted_against_the_iteration_for_each_run():
    points = [
        Point(run, "", {"mse": scale * at, "frechet": scale - at, "kernel": 0}, f"{at:03d}.safetensors")
        for run, scale in (("ot", 20), ("identity", 30))
        for at in (0, 1, 12)
    ]
    points.append(Point("dial", "", {"mse": 1, "frechet": 1, "kernel": 1}, "model.safetensors"))
    mse, frechet, _ = iteration_plot(points, metrics_of(points, "raw")).axes
    assert frechet.get_title().startswith("raw Fréchet")
    assert [line.get_label() for line in mse.lines] == ["ot", "identity"]
    assert mse.lines[0].get_xydata().tolist() == [[0, 0], [1, 20], [12, 240]]
    assert frechet.lines[1].get_xydata().tolist() == [[0, 30], [1, 29], [12, 18]]


@pytest.mark.parametrize(
    ("source", "inputs", "outputs"),
    [
        ("data/it's $here", "../data/it's $here", "translated/dial-similarity-0.75"),
        ("d.npz:arr_0", "../d.npz:arr_0", "translated/dial-similarity-0.75.npz"),
        ("c.h5ad:obsm/X_pca", "../c.h5ad:obsm/X_pca", "translated/dial-similarity-0.75.h5ad"),
        ("parts", "../parts", "translated/dial-similarity-0.75.parquet"),
        (None, "INPUT", "OUTPUT"),
    ],
)
@pytest.mark.skipif(os.name == "nt", reason="the quoting is that of POSIX shells")
def test_the_command_names_the_source_from_the_studys_folder(tmp_path, source, inputs, outputs):
    for file in ("data/it's $here/0.png", "parts/0.parquet"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    dial = Point("dial", "similarity 0.75", {}, "model.safetensors", "pictures/dial-similarity-0.75.png")
    given = tmp_path / source if source else np.zeros((2, 2))
    line, of_baseline = translate_lines([dial, Point(COPY, "", {})], given, tmp_path / "run")
    assert shlex.split(line)[2:] == [dial.model, inputs, "--out", outputs, "--similarity", "0.75"]
    assert of_baseline is None


def test_the_front_holds_the_trained_points_that_none_beats():
    positions = [(3, 1), (1, 5), (2, 6), (2, 2), (4, 1), (1, 7)]
    points = [Point("a", "", {"mse": mse, "frechet": frechet}, "file") for mse, frechet in positions]
    points.append(Point("a", "", {"mse": 0, "frechet": 0}))
    assert [point.position for point in front(points)] == [(1, 5), (2, 2), (3, 1)]


def test_the_dials_centre_translates_even_if_the_features_prefer_a_copy():
    rows = [(COPY, 0, 900, 10), (REAL, 0.2, 200, 0), ("copies", 0.02, 750, 8), ("soft", 0.18, 800, 0.5)]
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


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_the_dial_runs_from_translating_to_keeping(study, direction):
    bridge, x = ipmf.load(study), bars(200, 5, upright=direction == "backward")
    outputs = [bridge.sample(x, direction, seed=0, similarity=value) for value in (0, 0.5, 0.75, 1)]
    errors = [np.square(y / 255 - x / 255).mean() for y in outputs]
    assert all(later < earlier for earlier, later in pairwise(errors[1:]))
    assert errors[-1] < errors[0] / 2
    assert upright_share(outputs[0] if direction == "forward" else outputs[0].swapaxes(1, 2)) > 0.8
    np.testing.assert_array_equal(bridge.sample(x, direction, seed=0), outputs[1])


@pytest.mark.parametrize(
    ("errors", "marginal", "expected"), [((1, 2), 1, True), ((1, 1.2), 1, False), ((1, 2), 6, False)]
)
def test_models_are_told_apart_only_beyond_chance_and_if_they_translate(errors, marginal, expected):
    found, copied = ({"marginal_error": each, "frechet": each} for each in (marginal, 5))
    points = [Point("a", "", {"mse": mse, "mse_error": 0.1, **found}, "file") for mse in errors]
    assert are_told_apart([*points, Point(COPY, "", copied)]) == expected


@pytest.mark.slow
def test_python_gets_the_table_the_figure_and_models_that_share_only_their_codec():
    found = ipmf.tradeoff(
        squares(0), squares(1), starts=["independent", "identity"], **TINY | {"first_steps": 2}
    )
    assert [*found.models] == [
        (s, stage) for s in ("independent", "identity") for stage in ("first fit", "iteration 1")
    ]
    first, *_, last = found.models.values()
    np.testing.assert_array_equal(first.encode(squares(0)), last.encode(squares(0)))
    assert first._model.codec.state_dict().keys() and all(
        a.equal(b)
        for a, b in zip(first._model.codec.parameters(), last._model.codec.parameters(), strict=True)
    )
    assert {"independent", "identity", "dial"} <= {line.get_label() for line in found.figure.axes[0].lines}
    assert not found.table.front.any() and any("too short" in note for note in found.notes)
    assert (
        found.bridge.sample(squares(0), seed=0, similarity=0) != found.bridge.sample(squares(0), seed=0)
    ).any()


@pytest.mark.slow
def test_the_closed_form_map_is_the_optimal_one_between_gaussians():
    a, b = blobs(4000)
    table = ipmf.tradeoff(a, b, starts="ot", **TINY).table.set_index("series")
    cost = ot.gaussian.empirical_bures_wasserstein_distance(a, b) ** 2 / 3
    assert table.mse["closed-form map"] == pytest.approx(cost, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["adversarial", "online"])
def test_a_study_of_vectors_over_epsilons_resumes_exactly(cli, tiny_config, tmp_path, monkeypatch, solver):
    np.savez(tmp_path / "d.npz", *blobs())
    command = ["tradeoff", tmp_path / "d.npz:arr_0", tmp_path / "d.npz:arr_1", "--config", tiny_config]
    command += ["--solver", solver, "--start", "ot", "--epsilon", "0.5,2", "--out"]
    assert "ot-epsilon-2.0" in cli(*command, tmp_path / "whole").out
    assert ipmf.load(tmp_path / "whole" / "runs" / "ot-epsilon-2.0").epsilon == 2

    commits, commit = iter(range(5 if solver == "adversarial" else 3, -1, -1)), Learner.commit
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "commit", lambda *given: 1 / next(commits) and commit(*given))
        cli(*command, tmp_path / "cut")
    assert "Stage 1 " not in cli(*command, tmp_path / "cut").err
    assert points_of(tmp_path / "cut") == points_of(tmp_path / "whole")
    assert same_weights(*(tmp_path / name / "model.safetensors" for name in ("whole", "cut")))
    assert "seed: not set -> 1" in cli(*command, tmp_path / "cut", "--seed", 1).err


@pytest.mark.slow
def test_a_study_builds_on_a_given_model_and_given_pairs(cli, image_model, folders, tmp_path):
    (config := tmp_path / "quick.toml").write_text("first_steps = 5\niteration_steps = 2\nbatch_size = 4\n")
    command = ["tradeoff", *folders, "--init", image_model, "--pairs", *folders, "--start", "identity"]
    result = cli(*command, "--config", config, "--iterations", 0, "--out", tmp_path / "run")
    assert "| pairs " in result.out
    coordinates = (ipmf.load(path).encode(squares(0)) for path in (image_model, tmp_path / "run"))
    np.testing.assert_array_equal(*coordinates)


def test_dial_only_keeps_the_given_model_at_the_centre(cli, image_model, folders, tmp_path):
    (tmp_path / "short.toml").write_text("first_steps = 10\nbatch_size = 4\nprecision = 'float32'")
    command = "tradeoff", *folders, "--out", tmp_path / "dial", "--config", tmp_path / "short.toml"
    assert "Give --init" in cli(*command, "--dial-only").err
    assert cli(*command, "--dial-only", "--init", image_model, "--iterations", 0).status == 0
    dialled, x = ipmf.load(tmp_path / "dial"), squares(0, 2)
    plain = ipmf.load(image_model).sample(x, seed=0)
    np.testing.assert_array_equal(dialled.sample(x, seed=0, similarity=0.5), plain)
    assert (dialled.sample(x, seed=0, similarity=0) != plain).any()


@pytest.mark.slow
@pytest.mark.parametrize("plain", [True, False])
def test_a_table_gets_a_dial_with_its_own_postprocessing_unless_it_is_plain(plain):
    found = ipmf.tradeoff(*blobs(), starts="ot", plain=plain, **TINY | {"first_steps": 2})
    model = found.bridge._model
    assert (len(model.dial_levels), len(model.postprocessors)) == ((0, 2) if plain else (2, 6))
    assert (found.table.series == "dial").any() != plain
