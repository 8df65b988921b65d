"""The marginal critic: its features, its test against chance, its weight, and what it teaches."""

import numpy as np
import pytest
import torch
from ipmf.critic import penalty
from ipmf.critic.features import load_features
from ipmf.critic.probe import Probe
from safetensors.torch import save_file
from scipy.ndimage import gaussian_filter
from support import PHOTO, psnr, same_weights, scenes
from torchvision.models import resnet18

import ipmf
from ipmf import InputError
from ipmf.training.learner import Learner


def blurred(images):
    return gaussian_filter(images, (0, 0.8, 0.8, 0))


SHARP, SOFT = scenes(40, 0), blurred(scenes(40, 1))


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
    torch.testing.assert_close(load_features(str(folder))(2 * x - 1)[-1], expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("channels", [(1, 1), (1, 3), (5, 5)])
def test_any_channels_train_and_translating_needs_no_features(resnet, tmp_path, channels, monkeypatch):
    monkeypatch.setattr("ipmf.training.critics._FEWEST_CROPS", 64)
    (weights := tmp_path / "weights.safetensors").symlink_to(resnet[1] / "model.safetensors")
    x, y = (np.tile(side, 2)[..., :count] for side, count in zip((SHARP, SOFT), channels, strict=True))
    ipmf.fit(x, y, out=tmp_path / "run", **PHOTO | {"critic_features": weights})
    weights.unlink()
    bridge = ipmf.load(tmp_path / "run")
    assert bridge.history[-1]["forward"]["critic_weight"] > 0
    assert bridge.sample(x[:2]).shape == y[:2].shape


def test_missing_features_are_warned_of_by_default_and_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.warns(UserWarning, match="cannot be downloaded.*critic of pixels"):
        bridge = ipmf.fit(SHARP, SOFT, **PHOTO | {"critic_features": None})
    assert bridge._model.settings["critic_features"] == "pixels"
    save_file({"other": torch.ones(1)}, tmp_path / "model.safetensors")
    for name, message in ((tmp_path / "absent", "not a folder here"), (tmp_path, "does not hold ResNet-18")):
        with pytest.raises(InputError, match=message):
            ipmf.fit(SHARP, SOFT, **PHOTO | {"critic_features": name})


def test_the_probe_is_not_fooled_by_many_crops_of_few_scenes():
    def significance(shift):
        crops = torch.randn(2, 30, 1, 100) + 0.3 * torch.randn(2, 30, 20, 100)
        (probe := Probe(100)).fit(crops[0] + shift, crops[1])
        return probe.significance

    torch.manual_seed(0)
    by_chance = torch.tensor([significance(0) for _ in range(60)])
    assert (float(by_chance.mean()), float(by_chance.std())) == pytest.approx((0, 1), abs=0.35)
    assert significance(0.5) > 5


@pytest.mark.parametrize(("count", "expected"), [(20, 0), (800, 0.75)])
def test_guidance_does_not_follow_a_difference_that_is_mostly_chance(count, expected):
    # The true squared distance is 50 x 0.1^2 = 0.5, and chance adds 2 x 50 / count.
    torch.manual_seed(0)
    crops = torch.randn(2, count, 1, 50)
    (probe := Probe(50)).fit(crops[0] + 0.1, crops[1])
    assert probe.reliability == pytest.approx(expected, abs=0.15)


def test_it_learns_a_blur_that_no_colour_map_can():
    lengths = {"first_steps": 120, "iterations": 2, "iteration_steps": 40}
    bridge, x = ipmf.fit(SHARP, SOFT, **PHOTO | lengths), scenes(8, 2)
    base = ipmf.fit(SHARP, SOFT, **PHOTO | {"critic": 0, "critic_features": None})
    # Blurring can be learnt exactly, but the grain that it took cannot be put back where it was.
    for direction, given, wanted, gain in (("forward", x, blurred(x), 4), ("backward", blurred(x), x, 0)):
        found, of_base = (psnr(each.sample(given, direction, seed=0), wanted) for each in (bridge, base))
        assert found > of_base + gain
    weights = [record["forward"]["critic_weight"] for record in bridge.history]
    assert max(weights) < 5, "a marginal that is right stops raising the weight"


def test_the_weight_falls_when_the_layout_is_being_lost(monkeypatch):
    def last_weight():
        return ipmf.fit(SHARP, SOFT, **PHOTO | {"first_steps": 30, "iterations": 0}).history[-1]["forward"][
            "critic_weight"
        ]

    held = last_weight()
    monkeypatch.setattr(penalty, "structure", lambda x, y: torch.tensor(0.2))
    assert last_weight() < held / 1.5


def test_a_run_with_a_critic_resumes_exactly(tmp_path, monkeypatch):
    ipmf.fit(SHARP, SOFT, out=tmp_path / "whole", **PHOTO)
    commits, commit = iter(range(2, -1, -1)), Learner.commit
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Learner, "commit", lambda learner: 1 / next(commits) and commit(learner))
        ipmf.fit(SHARP, SOFT, out=tmp_path / "cut", **PHOTO)
    ipmf.fit(SHARP, SOFT, out=tmp_path / "cut", **PHOTO)
    assert same_weights(*(tmp_path / name / "model.safetensors" for name in ("whole", "cut")))
