import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support import blobs, same_weights, squares

import ipmf
from ipmf.settings import DESCRIPTIONS, read_toml


def test_train_info_translate(cli, folders, tiny_config, tmp_path):
    run = tmp_path / "run"
    trained = cli(
        "train",
        *folders,
        "--out",
        run,
        "--config",
        tiny_config,
        "--iterations",
        2,
        "--start",
        "identity",
        "--verbose",
    )
    assert trained.status == 0
    for fact in (
        "Source: 6 samples",
        "12 x 12 px",
        "on cpu",
        "weights each way",
        "scaled to the data",
        "Iteration 2",
    ):
        assert fact in trained.err
    info = json.loads(cli("info", run, "--json").out)
    assert (info["iterations"], info["settings"]["start"], info["data"]["shape"]) == (
        2,
        "identity",
        [3, 12, 12],
    )
    assert f"{info['epsilon']:g}" in cli("info", run).out

    (folders[1] / "nested").mkdir()
    (folders[1] / "0.png").rename(folders[1] / "nested" / "é.PNG")
    assert (
        cli(
            "translate",
            run,
            folders[1],
            "--out",
            tmp_path / "out",
            "--direction",
            "backward",
            "--seed",
            3,
            "--steps",
            2,
        ).status
        == 0
    )
    names = sorted(path.relative_to(folders[1]) for path in folders[1].rglob("*.*"))
    for name, expected in zip(names, ipmf.load(run).sample(folders[1], "backward", 2, 3), strict=True):
        np.testing.assert_array_equal(Image.open(tmp_path / "out" / name), expected)


def test_every_setting_is_a_flag(cli, folders, tmp_path):
    flags = "--iterations 0 --first-steps 2 --batch-size 4 --width 8 --learning-rate 0.003 --no-calibrate"
    assert cli("train", *folders, "--out", tmp_path / "run", *flags.split()).status == 0
    used = read_toml(tmp_path / "run" / "settings.toml")
    assert (used["batch_size"], used["learning_rate"], used["calibrate"]) == (4, 0.003, False)
    for command in ("train", "tradeoff"):
        listed = set(re.findall(r"--([\w-]+)", cli(command, "--help").out))
        assert {name.replace("_", "-") for name in DESCRIPTIONS} <= listed


@pytest.mark.parametrize("held_out", [8, 16])
def test_the_log_ends_with_the_baselines_and_a_command_that_runs(cli, tiny_config, tmp_path, held_out):
    np.savez(file := tmp_path / "pictures.npz", a=squares(0), b=squares(1))
    sides, run = (f"{file}:a", f"{file}:b"), tmp_path / "my run"
    said = cli("train", *sides, "--out", run, "--config", tiny_config, "--held-out", held_out).err
    assert "Iteration 1" not in said and "weights each way" not in said
    assert bool(re.search(r"\| forward +\| copying +\|[^|]*\| 1 +\| 0 ", said)) == (held_out == 16)
    assert ("Too few samples" in said) == (held_out == 8)
    given = {"INPUT": sides[0], "OUTPUT": tmp_path / "out.npy"}
    assert cli(*(given.get(word, word) for word in shlex.split(said.split("Next: ipmf ")[1]))).status == 0
    assert np.load(given["OUTPUT"]).shape == squares(0).shape


def test_a_root_folder_and_a_runs_own_settings_repeat_the_run(cli, folders, tiny_config, tmp_path):
    assert cli("train", *folders, "--out", tmp_path / "a", "--config", tiny_config).status == 0
    assert (
        cli("train", tmp_path, "--out", tmp_path / "b", "--config", tmp_path / "a" / "settings.toml").status
        == 0
    )
    assert same_weights(tmp_path / "a" / "model.safetensors", tmp_path / "b" / "model.safetensors")


def test_one_bad_file_does_not_stop_the_rest(cli, image_model, folders, tmp_path):
    (folders[0] / "2.png").write_bytes(b"not a picture")
    Image.new("RGB", (9, 9)).save(folders[0] / "1.jpg")
    result = cli("translate", image_model, folders[0], "--out", tmp_path / "out")
    assert result.status == 2
    assert "2.png cannot be read" in result.err
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "0.png",
        "1.jpg",
        "1.png",
        "3.png",
        "4.png",
        "5.png",
    ]


def test_a_result_too_rich_for_its_name_is_still_written(cli, image_model, folders, tmp_path):
    Image.new("RGBA", (9, 9), (1, 2, 3, 77)).save(folders[0] / "misnamed.jpg", "PNG")
    assert ".tif added" in cli("translate", image_model, folders[0], "--out", tmp_path / "out").err
    assert Image.open(tmp_path / "out" / "misnamed.jpg.tif").getchannel("A").getextrema() == (77, 77)


def test_evaluate(cli, vector_bridge, tmp_path):
    vector_bridge.save(tmp_path / "m.safetensors")
    np.savez(tmp_path / "d.npz", *blobs(60))
    arguments = ["evaluate", tmp_path / "m.safetensors", tmp_path / "d.npz:arr_0", tmp_path / "d.npz:arr_1"]
    result = json.loads(cli(*arguments, "--json").out)
    assert result == ipmf.evaluate(vector_bridge, *blobs(60))
    assert f"{result['backward']['transport_cost']['bridge']:.3g}" in cli(*arguments).out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere trainB --out run", "nowhere does not exist"),
        ("train empty trainB --out run", "empty holds no images"),
        ("train trainA trainB --out trainA/run", "count as data"),
        ("train trainA --out run", "Give both sides"),
        ("train trainA trainB --out run --config typo.toml", "typo.toml: Unknown setting 'step'"),
        ("train trainA trainB --out run --config trainA/0.png", "0.png"),
        ("train trainA trainB --out run --config none.toml", "none.toml"),
        ("train trainA trainB --out run --minutes 1 --iterations 1", "one or the other"),
        ("train trainA trainB --out run --minutes soon", "--minutes"),
        ("train trainA trainB --out typo.toml", "is a file"),
        ("train trainA trainB --out typo.toml/run", "typo.toml"),
        ("translate MODEL trainA --out trainA", "is the input"),
        ("translate MODEL trainA --out trainA/out", "inside it"),
        ("translate MODEL trainA/0.png --out trainA/../trainA/0.png", "is the input"),
        ("translate MODEL trainA/0.png --out a.txt", "names no image format"),
        ("translate MODEL trainA --out run --direction up", "Unknown direction"),
        ("translate empty trainA --out run", "holds no model.safetensors"),
        ("translate MODEL trainA --out run --similarity 2", "from 0 to 1"),
        ("evaluate MODEL trainA trainB --features edgy", "Unknown features"),
        ("evaluate MODEL trainA trainB --features ./empty", "Cannot take features"),
        ("evaluate MODEL trainA trainB --features inception:none.pth", "Cannot get Inception's weights"),
        ("evaluate MODEL trainA/0.png trainB", "at least 4"),
        ("train trainA trainB --out run --start sdedit --prior ./empty", "Cannot load the prior"),
        ("train trainA trainB --out run --init MODEL --size 20", "keeps to that"),
        ("tradeoff trainA trainB --out run --start ot,idenity", "Did you mean 'identity'"),
        ("tradeoff trainA trainB --out run --epsilon 1,big", "--epsilon takes numbers"),
        ("tradeoff trainA trainB --out run --start ot --strength 0.5", "belongs to the sdedit"),
        ("tradeoff trainA trainB --out run --prior ./empty", "Cannot load the prior"),
        ("evaluate MODEL trainA trainB --max-points 3", "at least 4"),
        ("tradeoff trainA trainB --out trainA", "holds other files"),
        ("info typo.toml", "not an ipmf model"),
        ("demo shoe", "Did you mean 'shoes'"),
        ("demo gaussian --minutes 1", "trains nothing"),
    ],
)
def test_a_mistake_exits_with_2(cli, image_model, folders, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "typo.toml").write_text("step = 3")
    result = cli(*(image_model if word == "MODEL" else word for word in command.split()))
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "run").exists()


def test_help_does_not_import_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ipmf", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "translate" in done.stdout
    assert "torch" not in done.stderr
