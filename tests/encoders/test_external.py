"""Encoders that were trained elsewhere: a diffusers AutoencoderKL, and the user's own object."""

import shutil

import numpy as np
import pytest
import torch
from support import ROOT, TINY, blobs, squares
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

import ipmf
from ipmf import InputError
from ipmf.settings import read_toml
from ipmf.storage import model_file


class Folding:
    """Lossless, and counts the pictures that it encodes."""

    encoded = 0

    def encode(self, x):
        self.encoded += len(x)
        return 3 * pixel_unshuffle(x, 2)

    def decode(self, z):
        return pixel_shuffle(z / 3, 2)


def save_autoencoder(folder, seed):
    import diffusers

    torch.manual_seed(seed)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    autoencoder = diffusers.AutoencoderKL(block_out_channels=[8, 8], norm_num_groups=2, **blocks).eval()
    autoencoder.save_pretrained(folder)
    return autoencoder


@pytest.fixture(autouse=True)
def own_caches(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.mark.slow
def test_an_own_encoder_translates_and_encodes_each_picture_once(tmp_path):
    x, y, encoder = squares(0, 200), squares(1, 200), Folding()
    settings = TINY | {"encoder": encoder, "out": tmp_path / "run", "held_out": 2, "dial": True}
    bridge = ipmf.fit(x, y, **settings)
    assert 400 <= encoder.encoded < 450
    encoder.encoded = 0
    bridge = ipmf.fit(x, y, **settings | {"iterations": 2})
    assert encoder.encoded < 50
    found = bridge.sample(x, seed=0, similarity=0)
    assert (found.mean(), found.std()) == pytest.approx((y.mean(), y.std()), rel=0.15)
    latents = encoder.encode(torch.from_numpy(x).movedim(3, 1) / 127.5 - 1)
    np.testing.assert_allclose(bridge.encode(x), latents.flatten(1), atol=1e-4)
    assert model_file.read(tmp_path / "run")[0]["network"]["name"] == "unet"
    np.testing.assert_array_equal(
        ipmf.load(tmp_path / "run", encoder=Folding()).sample(x, seed=0, similarity=0), found
    )
    with pytest.raises(InputError, match=r"your own.*encoder=\.\.\."):
        ipmf.load(tmp_path / "run")


def test_an_own_encoder_of_vectors_sees_the_users_units():
    class FirstTwo:
        def encode(self, x):
            return x[:, :2]

        def decode(self, z):
            return torch.cat([z, z.sum(1, keepdim=True)], 1)

    x, y = (np.c_[each[:, :2], each[:, :2].sum(1)] for each in blobs(2000))
    bridge = ipmf.fit(x, y, encoder=FirstTwo(), **TINY)
    np.testing.assert_allclose(bridge.encode(x), x[:, :2], atol=1e-4)
    found = bridge.sample(x, seed=0, keep_bounds=False)
    np.testing.assert_allclose(found[:, 2], found[:, :2].sum(1), atol=1e-3)
    np.testing.assert_allclose(found.mean(0), y.mean(0), atol=0.5)


def test_an_encoder_that_does_not_fit_is_refused():
    class Lossy(Folding):
        def decode(self, z):
            return z

    for encoder, message in (
        (Lossy(), "decode must undo"),
        ("pcb", "Did you mean 'pca'"),
        ("no/such", "Cannot load"),
    ):
        with pytest.raises(InputError, match=message):
            ipmf.fit(squares(0), squares(1), encoder=encoder, **TINY)
    with pytest.raises(InputError, match="neither components nor refine"):
        ipmf.fit(squares(0), squares(1), encoder=Folding(), refine=True, **TINY)


def test_a_folder_is_remembered_by_its_weights_and_not_named_in_the_file(cli, tiny_config, folders, tmp_path):
    autoencoder, run = save_autoencoder(tmp_path / "private", 0), tmp_path / "run"
    assert (
        cli(
            "train", *folders, "--encoder", tmp_path / "private", "--config", tiny_config, "--out", run
        ).status
        == 0
    )
    assert b"private" not in (run / "model.safetensors").read_bytes()
    assert not any(name.startswith("encoder") for name in model_file.read(run)[1])
    assert cli("translate", run, folders[0], "--out", tmp_path / "out").status == 0
    x = squares(0, 2)
    with torch.no_grad():
        latents = autoencoder.encode(torch.from_numpy(x).movedim(3, 1) / 127.5 - 1).latent_dist.mean
    np.testing.assert_allclose(ipmf.load(run).encode(x), 0.18215 * latents.flatten(1), atol=1e-4)
    expected = ipmf.load(run).sample(x, seed=0)

    shutil.move(tmp_path / "private", tmp_path / "moved")
    assert "a local copy" in cli("info", run).out
    assert "encoder=..." in cli("translate", run, folders[0], "--out", tmp_path / "out").err
    save_autoencoder(tmp_path / "other", 1)
    with pytest.raises(InputError, match="not those that the model was trained with"):
        ipmf.load(run, encoder=tmp_path / "other")
    np.testing.assert_array_equal(ipmf.load(run, encoder=tmp_path / "moved").sample(x, seed=0), expected)
    assert ipmf.fit(*folders, init=run, **TINY | {"width": None}).sample(x).shape == x.shape


@pytest.mark.slow
def test_a_hub_model_is_pinned_to_its_revision(tmp_path):
    repository = tmp_path / "hub" / "models--owner--vae"
    (repository / "refs").mkdir(parents=True)

    def publish(commit, seed):
        save_autoencoder(repository / "snapshots" / commit, seed)
        (repository / "refs" / "main").write_text(commit)

    publish("a" * 40, 0)
    recipe = read_toml(ROOT / "examples" / "paper" / "latents-512.toml")
    x, y = (squares(side, size=11)[..., 0] for side in (0, 1))
    bridge = ipmf.fit(x, y, **recipe | TINY | {"encoder": "owner/vae", "size": 11, "out": tmp_path / "run"})
    named = model_file.read(tmp_path / "run")[0]["codec"]["encoder"]
    assert (named["source"], named["revision"], named["latent"]) == ("owner/vae", "a" * 40, [4, 6, 6])
    publish("b" * 40, 1)
    np.testing.assert_array_equal(ipmf.load(tmp_path / "run").sample(x, seed=0), bridge.sample(x, seed=0))


@pytest.mark.parametrize("method", ["encode", "decode"])
def test_a_run_and_its_model_refuse_another_encoder_of_ones_own(method, tmp_path):
    ipmf.fit(squares(0), squares(1), encoder=Folding(), out=tmp_path, **TINY)
    other = Folding()
    setattr(other, method, lambda x: 1.1 * getattr(Folding(), method)(x))
    for iterations in (1, 2):
        with pytest.raises(InputError, match="not those that the model was trained with"):
            ipmf.fit(squares(0), squares(1), encoder=other, out=tmp_path, **TINY | {"iterations": iterations})
    with pytest.raises(InputError, match="not those that the model was trained with"):
        ipmf.load(tmp_path, encoder=other)


@pytest.mark.slow
@pytest.mark.parametrize("digits", [8, 16], ids=["format 3", "format 4"])
def test_the_same_weights_under_another_configuration_leave_a_model_alone(digits, tmp_path):
    save_autoencoder(one := tmp_path / "one", 0)
    config = shutil.copytree(one, two := tmp_path / "two") / "config.json"
    config.write_text(config.read_text().replace("0.18215", "1.0"))
    x, y, path = squares(0), squares(1), tmp_path / "model.safetensors"
    bridge = ipmf.fit(x, y, encoder=one, **TINY)
    named = bridge._model.codec_config["encoder"]
    named["checksum"] = named["checksum"][:digits]
    bridge.save(path)
    ipmf.load(path, encoder=one)
    ipmf.fit(x, y, encoder=two, **TINY)
    np.testing.assert_array_equal(ipmf.load(path).sample(x, seed=0), bridge.sample(x, seed=0))
    if digits == 16:
        with pytest.raises(InputError, match="weights or settings"):
            ipmf.load(path, encoder=two)


def test_an_encoder_gets_at_most_batch_size_samples():
    sizes = []

    class Watched(Folding):
        def encode(self, x):
            sizes.append(len(x))
            return super().encode(x)

        def decode(self, z):
            sizes.append(len(z))
            return super().decode(z)

    x = squares(0)
    bridge = ipmf.fit(x, squares(1), encoder=Watched(), held_out=10, **TINY | {"batch_size": 2})
    assert (bridge.sample(x).shape, max(sizes)) == (x.shape, 2)


def test_an_autoencoder_of_pictures_refuses_other_units(tmp_path):
    save_autoencoder(tmp_path / "vae", 0)
    with pytest.raises(InputError, match="photos=False"):
        ipmf.fit(squares(0) / 1, squares(1) / 1, layout="n h w c", encoder=tmp_path / "vae", **TINY)


@pytest.mark.slow
def test_a_study_encodes_once_and_its_model_exports(cli, tmp_path):
    import onnxruntime

    save_autoencoder(tmp_path / "vae", 0)
    x, y, out = squares(0, 8, 8), squares(1, 8, 8), tmp_path / "study"
    ipmf.tradeoff(x, y, encoder=tmp_path / "vae", starts=["ot", "identity"], out=out, **TINY)
    assert [each.parent for each in out.rglob("latents-source*")] == [out]
    settings = read_toml(out / "runs" / "ot" / "settings.toml") | {"potential": True, "progress": False}
    bridge = ipmf.fit(squares(0, 20, 8), squares(1, 20, 8), out=tmp_path / "run", **settings)
    assert bridge._model.network_config["widths"][0] == TINY["width"]
    path, inputs = tmp_path / "model.onnx", torch.from_numpy(x).movedim(3, 1) / 255
    assert cli("export", tmp_path / "run", "--out", path, "--deterministic", "--steps", 2).status == 0
    (found,) = onnxruntime.InferenceSession(path).run(None, {"x": inputs.numpy()})
    np.testing.assert_allclose(found, bridge.module(deterministic=True, steps=2)(inputs), atol=1e-3)


@pytest.mark.slow
def test_other_classes_of_diffusers_and_a_pipelines_folder(tmp_path):
    import diffusers

    class Mine(diffusers.AutoencoderKL):
        pass

    widths = {f"{part}_block_out_channels": (8, 8) for part in ("encoder", "decoder")}
    tiny = diffusers.AutoencoderTiny(num_encoder_blocks=(1, 1), num_decoder_blocks=(1, 1), **widths)
    tiny.save_pretrained(tmp_path / "pipeline" / "vae")
    small = {"block_out_channels": (8,), "norm_num_groups": 4}
    mine, quantised = Mine(**small), diffusers.VQModel(**small)
    x = torch.from_numpy(squares(0)).movedim(3, 1) / 127.5 - 1
    for encoder, latents in (
        (mine, 0.18215 * mine.encode(x).latent_dist.mean),
        (quantised, 0.18215 * quantised.encode(x).latents),
        (tmp_path / "pipeline", tiny.encode(x).latents),
    ):
        bridge = ipmf.fit(squares(0), squares(1), encoder=encoder, **TINY)
        np.testing.assert_allclose(bridge.encode(squares(0)), latents.detach().flatten(1), atol=1e-4)
    with pytest.raises(InputError, match="Choose from: AutoencoderKL, AutoencoderTiny"):
        ipmf.fit(
            squares(0),
            squares(1),
            encoder=diffusers.AutoencoderKLTemporalDecoder(block_out_channels=(32,)),
            **TINY,
        )
