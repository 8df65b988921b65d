"""Exporting for the Hugging Face Hub, and loading from it. The client reads a cache made here, offline."""

import numpy as np
import pytest
from support import TINY, squares

import ipmf

COMMIT = "a" * 40


@pytest.fixture
def published(image_bridge, tmp_path, monkeypatch):
    repository = tmp_path / "cache" / "models--owner--squares"
    image_bridge.export(repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    for name in ("main", "v1"):
        (repository / "refs" / name).write_text(COMMIT)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["owner/squares", "hf://owner/squares", "owner/squares@v1"])
def test_an_exported_folder_loads_as_a_repository(published, image_bridge, name, cli):
    x = squares(0, 2)
    np.testing.assert_array_equal(ipmf.load(name).sample(x, seed=0), image_bridge.sample(x, seed=0))
    assert "images of 12 x 12" in cli("info", name).out


def test_a_local_folder_is_never_taken_for_an_owner(published, tmp_path):
    (tmp_path / "owner").mkdir()
    with pytest.raises(ipmf.InputError, match=r"does not exist\. Give a model file"):
        ipmf.load("owner/squares")
    assert ipmf.load("hf://owner/squares").epsilon > 0


def test_a_missing_repository_is_named(published):
    for name in ("owner/other", "owner/squares@v2"):
        with pytest.raises(ipmf.InputError, match=r"does not exist here.*Hugging Face gave no"):
            ipmf.load(name)


def test_a_name_is_not_sent_to_the_hub_without_a_word(published, image_bridge, capsys):
    for ask in (
        lambda: ipmf.load("runs/typo"),
        lambda: ipmf.fit(squares(0), squares(1), refine=True, critic_features="runs/typo", **TINY),
        lambda: ipmf.fit(squares(0), squares(1), start="sdedit", prior="runs/typo", **TINY),
        lambda: ipmf.evaluate(image_bridge, squares(0), squares(1), features="runs/typo"),
    ):
        with pytest.raises(ipmf.InputError):
            ask()
        assert "runs/typo does not exist here. Looking for it on Hugging Face." in capsys.readouterr().err


@pytest.mark.slow
def test_a_card_is_short_and_quotes_no_row(tmp_path, random):
    x = random.uniform(1234, 1235, (8, 10_000))
    ipmf.fit(x, x, **TINY | {"iterations": 0, "first_steps": 1, "match_size": 8}).export(tmp_path)
    card = (tmp_path / "README.md").read_text("utf-8")
    assert len(card) < 2000
    assert "1234" not in card and "shape (10000,)" in card


def test_export_writes_a_card_and_overwrites_nothing(image_model, image_bridge, tmp_path, cli):
    from huggingface_hub import ModelCard

    out, x = tmp_path / "upload", squares(0, 2) / 255
    assert cli("export", image_model, "--out", out, "--half").status == 0
    assert ModelCard.load(out / "README.md").data.library_name == "ipmf"
    assert (out / "model.safetensors").stat().st_size < 0.75 * image_model.stat().st_size
    np.testing.assert_allclose(ipmf.load(out).sample(x, seed=0), image_bridge.sample(x, seed=0), atol=2e-3)
    again = cli("export", image_model, "--out", out)
    assert (again.status, "not empty" in again.err) == (2, True)
