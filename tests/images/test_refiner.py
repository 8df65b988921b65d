"""The refiner: its features, its Fréchet term, its strength, and what it learns where the answer is known."""

import shutil
import threading
import time

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy.ndimage import gaussian_filter
from support import FIXTURES, PHOTO, TINY, psnr, scenes
from torchvision.models import resnet18

import ipmf
from ipmf import InputError
from ipmf.gaussians import matrix_power
from ipmf.images.patches import critic, features
from ipmf.images.patches.decoder import PatchDecoder
from ipmf.images.patches.strength import strength
from ipmf.images.pixels import new_texture
from ipmf.settings import read_toml
from ipmf.storage import tensor_file


def blurred(images):
    return gaussian_filter(images, (0, 0.8, 0.8, 0))


def toned(images):
    return 0.05 + 0.9 * images ** np.float32([2.2, 1.6, 1.2])


SHARP, SOFT = scenes(60, 0), blurred(scenes(60, 1))


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    torch.manual_seed(0)
    network, folder = resnet18(), tmp_path_factory.mktemp("resnet")
    network(torch.randn(4, 3, 32, 32))  # Moves the batch norms' statistics.
    save_file(network.state_dict(), folder / "model.safetensors")
    return network.eval(), folder


def test_the_features_are_torchvisions(resnet):
    network, folder = resnet
    x = torch.rand(2, 3, 40, 48)
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = torch.nn.Sequential(*list(network.children())[:7])((x - mean) / spread)
    found = features.load_features(str(folder))(2 * x - 1)[-1]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "channels", [(1, 3), *(pytest.param(each, marks=pytest.mark.slow) for each in [(1, 1), (5, 5)])]
)
@pytest.mark.slow
def test_any_channels_train_and_translating_needs_no_features(resnet, tmp_path, channels):
    (weights := tmp_path / "weights.safetensors").symlink_to(resnet[1] / "model.safetensors")
    x, y = (np.tile(side[:12], 2)[..., :count] for side, count in zip((SHARP, SOFT), channels, strict=True))
    settings = PHOTO | {"critic_features": weights, "out": tmp_path / "run"}
    expected = ipmf.fit(x, y, layout="n h w c", **settings).sample(x[:2], seed=0)
    weights.unlink()
    assert b"weights.safetensors" not in (tmp_path / "run" / "model.safetensors").read_bytes()
    np.testing.assert_array_equal(ipmf.load(tmp_path / "run").sample(x[:2], seed=0), expected)
    assert expected.shape == y[:2].shape
    assert len(ipmf.fit(x, y, **settings | {"iterations": 2}).history) == 3, "nor do more iterations"


def test_the_coarsest_level_keeps_its_say_when_the_weights_grow():
    torch.manual_seed(0)
    unet, x = PatchDecoder((3, 32, 32), [8] * 3, 1).unet, torch.randn(2, 3, 32, 32)
    for weight in unet.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    inputs = x, x[:, :1], torch.randn(2, 2, 4, 4), None
    whole = unet(*inputs)
    torch.nn.init.zeros_(unet.up[-1].weight)
    assert (unet(*inputs) - whole).std() > 0.02 * whole.std()


def test_a_surge_in_the_features_neither_silences_a_refiner_nor_stops_its_learning():
    torch.manual_seed(0)
    refiner, x = PatchDecoder((3, 16, 16), [8, 8], 1), torch.randn(2, 3, 16, 16)
    torch.nn.init.normal_(refiner.unet.leave.weight)
    torch.nn.init.constant_(refiner.unet.up[0].weight, -1)
    torch.nn.init.constant_(refiner.unet.decoder[0].second.bias, 1e6)
    change = refiner(x, x[:, :1], torch.zeros(2, 1, 2, 2), torch.ones(2, 1, 2, 2), 8)
    change.square().mean().backward()
    assert change.abs().max() < 1e3
    assert refiner.unet.fine.weight.grad.abs().max() > 1e-3


def test_missing_features_stop_the_run_and_say_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    save_file({"other": torch.ones(1)}, tmp_path / "model.safetensors")
    for name, message in (
        (None, "cannot be downloaded.*critic_features='pixels'"),
        (tmp_path / "absent", "not a folder here"),
        (tmp_path, "does not hold ResNet-18"),
    ):
        with pytest.raises(InputError, match=message):
            ipmf.fit(SHARP, SOFT, out=tmp_path / "run", **PHOTO | {"critic_features": name})
    assert not (tmp_path / "run").exists()


def test_a_hub_that_never_answers_is_not_waited_for(tmp_path, monkeypatch):
    released, began = threading.Event(), time.monotonic()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda *_, **__: released.wait(600))
    monkeypatch.setattr("ipmf.images.pretrained._PATIENCE", 0.01)
    with pytest.raises(InputError, match="no answer"):
        features.load_features(features.PRETRAINED)
    released.set()
    assert time.monotonic() - began < 600


def test_the_frechet_term_has_the_gradient_of_the_distance(monkeypatch):
    monkeypatch.setattr(critic, "_FORGETTING", 1.0)
    torch.manual_seed(0)
    real, outputs = (torch.randn(8, 6, 6, 3) @ torch.randn(3, 3) + shift for shift in (0, 0.5))
    level = critic.Moments((3, 6, 6), aligned=False)
    level.fit(*level.sums(real))
    real, outputs = (level.standardised(each.movedim(-1, 1)) for each in (real, outputs))
    level.loss(outputs.requires_grad_())
    level.refresh()
    (found,) = torch.autograd.grad(level.loss(outputs), outputs)

    def moments(maps):
        rows = maps.movedim(1, -1).flatten(0, 2)
        return rows.mean(0), rows.T.cov(correction=0) + critic._RIDGE * torch.eye(3)

    (mean, covariance), (real_mean, real_covariance) = moments(outputs), moments(real)
    whiten = matrix_power(real_covariance, -0.5)
    spreads = torch.linalg.eigvalsh(whiten @ covariance @ whiten).sqrt()
    distance = (
        critic._MEAN_WEIGHT * ((mean - real_mean) @ whiten).square().sum() + (spreads - 1).square().sum()
    )
    torch.testing.assert_close(found, torch.autograd.grad(distance / 6, outputs)[0], atol=1e-5, rtol=1e-2)


@pytest.mark.parametrize(("gap", "move", "expected"), [(1, 1, 1), (1, 4, 0.5), (0, 1, 0), (-1, 1, 0)])
def test_the_strength_is_the_most_that_ends_no_further_off(gap, move, expected):
    torch.manual_seed(0)
    base, real = torch.randn(2, 8000, 5)
    assert strength(base, torch.full((1, 5), float(move)), real + gap) == pytest.approx(expected, abs=0.03)


def test_forty_pictures_a_side_confirm_a_gap_smaller_than_their_spread():
    torch.manual_seed(0)
    base, real = torch.randn(2, 40, 200)
    assert strength(base, torch.full((1, 200), 0.3), real + 0.3) == 1
    assert strength(base, torch.full((1, 200), 0.3), real[:1] + 0.3) == 0, "but one picture cannot"


def test_a_difference_by_chance_seldom_gets_any_strength():
    def found():
        base, real = torch.randn(2, 40, 200)
        return strength(base, real - base, real)

    torch.manual_seed(0)
    assert np.mean([found() > 0 for _ in range(400)]) < 0.06


def test_a_streak_costs_far_more_in_a_clear_sky_than_on_rock():
    torch.manual_seed(0)
    streak = 0.1 * (torch.arange(16.0) % 2)
    sky, rock = (new_texture(x, x + streak) for x in (torch.zeros(1, 3, 16, 16), torch.randn(1, 3, 16, 16)))
    assert sky.mean() > 4
    assert not rock.any()


@pytest.mark.slow
def test_it_learns_a_blur_that_no_colour_map_can():
    brief = {"first_steps": 160, "iterations": 0, "batch_size": 64, "learning_rate": 0.005}
    settings, x = PHOTO | brief | {"held_out": 8}, scenes(8, 2)
    bridge, base = (ipmf.fit(SHARP, SOFT, refine=refine, **settings) for refine in (True, False))
    # Blurring can be learnt exactly, but the grain that it took cannot all be put back where it was.
    for direction, given, wanted, gain in (("forward", x, blurred(x), 4), ("backward", blurred(x), x, 0.5)):
        found, of_base = (psnr(each.sample(given, direction, seed=0), wanted) for each in (bridge, base))
        assert found > of_base + gain


@pytest.mark.slow
def test_it_does_no_harm_where_the_colour_map_is_the_answer():
    settings, x = PHOTO | {"first_steps": 80, "iterations": 0}, scenes(8, 2)
    sides = SHARP, toned(scenes(60, 1))
    bridge, base = (ipmf.fit(*sides, refine=refine, **settings) for refine in (True, False))
    for direction, given, wanted in (("forward", x, toned(x)), ("backward", toned(x), x)):
        found, of_base = (psnr(each.sample(given, direction, seed=0), wanted) for each in (bridge, base))
        assert found > of_base - 0.5


@pytest.mark.slow
def test_it_learns_from_the_users_pairs_what_the_marginals_cannot_tell():
    def shifted(images):
        return np.roll(images, 1, 2)

    settings, x = PHOTO | {"first_steps": 120, "iterations": 0}, scenes(8, 2)
    bridge = ipmf.fit(SHARP, shifted(scenes(60, 1)), pairs=(SHARP, shifted(SHARP)), **settings)
    assert psnr(bridge.sample(x, seed=0), shifted(x)) > psnr(x, shifted(x)) + 3


def test_a_refiner_of_format_3_is_kept_by_init_and_cannot_train_on(tmp_path):
    folder = shutil.copytree(
        FIXTURES / "format-3", tmp_path / "copy", ignore=shutil.ignore_patterns("trained")
    )
    sides, run = [folder / f"photos-{name}.npy" for name in ("source", "target")], folder / "photos-run"
    with pytest.warns(UserWarning, match="stays as it is"):
        tuned = ipmf.fit(*sides, init=run, **TINY | {"width": None})
    before, after = (each._model.codec.refiners.state_dict() for each in (ipmf.load(run), tuned))
    assert all(before[name].equal(after[name]) for name in before)
    description, tensors = tensor_file.read(run / "state.safetensors", "ipmf run state")
    description["progress"]["stages"] = ["refiner"]
    tensor_file.write(run / "state.safetensors", "ipmf run state", description, tensors)
    with pytest.raises(InputError, match=r"stopped before its refiner was trained.*new folder"):
        ipmf.fit(*sides, out=run, **read_toml(run / "settings.toml"))
