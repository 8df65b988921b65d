"""Model files: damaged and foreign ones, and those that earlier releases wrote."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from scipy import sparse
from support import FIXTURES

import ipmf
from ipmf import InputError
from ipmf.storage import tensor_file
from ipmf.storage.model_file import KIND
from ipmf.storage.tensor_file import FORMAT_VERSION


def rewritten(model, path, **changes):
    """With another description, and the checksum that goes with it."""
    description, tensors = tensor_file.read(model, KIND)
    tensor_file.write(path, KIND, description | changes, tensors)
    return path


def relabelled(model, path, **metadata):
    with safe_open(model, "pt") as file:
        save_file(load_file(model), path, file.metadata() | metadata)


def test_truncated_foreign_and_pickled_files(image_model, tmp_path):
    path, whole = tmp_path / "bad.safetensors", image_model.read_bytes()
    for write, message in (
        (lambda: path.write_bytes(image_model.read_bytes()[:-9]), "truncated"),
        (lambda: path.write_bytes(b""), "truncated"),
        (lambda: path.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0")), "damaged"),
        (lambda: path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1])), "checksum does not match"),
        (lambda: path.write_bytes(whole.replace(b'steps\\": 4', b'steps\\": 5')), "checksum does not match"),
        (lambda: torch.save({"a": torch.ones(1)}, path), "not an ipmf model"),
        (lambda: save_file({"a": torch.ones(1)}, path), "not an ipmf model"),
        (lambda: relabelled(image_model, path, format_version="99"), "version 99.*Upgrade"),
        (lambda: rewritten(image_model, path, data={}), "damaged"),
        (lambda: rewritten(image_model, path, epsilon=-1), "epsilon"),
    ):
        write()
        with pytest.raises(InputError, match=message):
            ipmf.load(path)


@pytest.mark.parametrize(
    ("widths", "depth", "message"),
    [([10**5] * 2, 1, "past the limit"), ([8, 8], 10**9, "past the limit"), ([999, 8], 1, "do not fit")],
)
def test_a_network_larger_than_its_file_is_refused(pixel_bridge, tmp_path, widths, depth, message):
    network = {"name": "unet", "widths": widths, "patch": 1, "depth": depth}
    pixel_bridge.save(path := tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=message):
        ipmf.load(rewritten(path, tmp_path / "big.safetensors", network=network))


@pytest.mark.parametrize(("name", "size"), [("pca", 2 * 10**9), ("colours", 5)])
def test_an_encoder_that_does_not_fit_its_file_is_refused(image_model, tmp_path, name, size):
    codec = {"encoder": {"name": name, "size": size, "scale": 1.0}, "refiner": None}
    with pytest.raises(InputError, match="encoder does not fit its pictures"):
        ipmf.load(rewritten(image_model, tmp_path / "big.safetensors", codec=codec))


def test_a_full_device_is_not_called_a_damaged_file(image_model, monkeypatch):
    monkeypatch.setattr(
        "ipmf.storage.model_file.module_to_device", lambda *_: torch.empty(2**60, dtype=torch.uint8)
    )
    with pytest.raises(ipmf.TrainingError, match=r"Ran out of memory.*another device"):
        ipmf.load(image_model)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
class TestEveryFormatVersion:
    def test_models_give_what_they_gave(self, version):
        folder = FIXTURES / f"format-{version}"
        with np.load(folder / "expected.npz") as expected:
            for name, (x, *ends) in expected.items():
                bridge = ipmf.load(folder / (name if name == "run" else f"{name}.safetensors"))
                options = {"dial": {"similarity": 0.2}, "labels": {"condition": 1}}.get(name, {})
                ways = [(0, 3), (3, 0)] if name == "series" else [("forward",), ("backward",)]
                for way, end in zip(ways, ends, strict=True):
                    found = bridge.sample(x, *way, seed=0, **options)
                    np.testing.assert_allclose(found, end, atol=2e-3, err_msg=name)

    def test_a_run_can_be_extended(self, version, tmp_path, cli):
        folder = shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "copy")
        for run in folder.glob("*run"):
            before, name = ipmf.load(run).history, run.name.removesuffix("run")
            data = folder / f"{name}source.npy", folder / f"{name}target.npy"
            flags = "--config", run / "settings.toml", "--iterations", 2
            done = cli("train", *data, "--out", run, *flags)
            if (version, name) == (2, "photos-"):  # Its way of training is gone.
                for refused in (done, cli("train", *data, "--out", run)):
                    assert (refused.status, "new folder" in refused.err) == (2, True)
                assert ipmf.load(run).history == before
            else:
                assert done.status == 0, done.err
                assert ipmf.load(run).history[:-1] == before


def stored(model, direction, role):
    (path,) = model.parent.glob(f"{model.stem}-{direction}-{role}.*")
    return {".csv": pd.read_csv, ".npz": sparse.load_npz, ".npy": np.load}[path.suffix](path)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, atol=2e-3)
    elif sparse.issparse(expected):
        np.testing.assert_array_equal(found.toarray(), expected.toarray())
    else:
        np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize(
    "path",
    sorted(FIXTURES.glob("*/trained/*.safetensors")),
    ids=lambda path: f"{path.parents[1].name}-{path.stem}",
)
def test_trained_models_give_what_they_gave_and_only_with_their_networks(path, direction):
    bridge, x, expected = ipmf.load(path), stored(path, direction, "input"), stored(path, direction, "output")
    assert_same(bridge.sample(x, direction, seed=0), expected)
    for weight in bridge._model.directions.parameters():
        weight.zero_()
    with pytest.raises(AssertionError):
        assert_same(bridge.sample(x, direction, seed=0), expected)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_header_that_names_another_type_is_refused(version, tmp_path):
    whole = (FIXTURES / f"format-{version}" / "run" / "model.safetensors").read_bytes()
    entry = b'"forward.variance_0":{"dtype":"%s32"'
    (tmp_path / "model.safetensors").write_bytes(whole.replace(entry % b"F", entry % b"I"))
    with pytest.raises(InputError, match="checksum does not match" if version > 3 else "do not fit"):
        ipmf.load(tmp_path)
