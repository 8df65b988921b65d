"""The metrics for images, against exact answers, and what training makes of them."""

import json

import numpy as np
import pytest
import torch
from scipy import linalg
from skimage.metrics import structural_similarity
from support import PIXELS, TINY, bars, mostly_slow, same_weights

import ipmf
from ipmf import InputError
from ipmf.evaluation import metrics
from ipmf.images.features import choose_features, edge_features
from ipmf.model import Model

LYING, UPRIGHT = bars(300, 0, False), bars(300, 1, True)


def states(images):
    return torch.from_numpy(images.copy()).permute(0, 3, 1, 2) / 127.5 - 1


def test_frechet_distance_against_scipy(random):
    a, b = random.normal(size=(50, 6)) @ random.normal(size=(6, 6)), random.normal(1, 2, (40, 6))
    first, second = np.cov(a.T), np.cov(b.T)
    root = linalg.sqrtm(first @ second).real
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second - 2 * root)
    assert metrics.frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected)


def test_frechet_distance_with_fewer_samples_than_features(random):
    a = torch.tensor(random.normal(size=(5, 300)))
    assert metrics.frechet_distance(a, a + 2) == pytest.approx(4 * 300)


def test_kernel_distance_has_no_bias(random):
    def mean_over_draws(shift):
        draws = torch.tensor(random.normal(size=(3000, 2, 6, 1))) / 2
        return np.mean([metrics.kernel_distance(a, b + shift) for a, b in draws])

    # In one dimension it is 3 d1² + 3 d2² + d3², where dk is the difference of the kth moments.
    assert mean_over_draws(0) == pytest.approx(0, abs=0.03)
    assert mean_over_draws(0.5) == pytest.approx(3 * 0.5**2 + 3 * 0.25**2 + 0.5**2, rel=0.1)


@pytest.mark.parametrize("brightness", [1, 0.03])  # The two constants matter in the dark.
def test_ssim_against_scikit_image(random, brightness):
    x = brightness * random.random((2, 3, 20, 30))
    y = 0.5 * x + 0.2 * brightness * random.random(x.shape)
    wang = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    expected = np.mean([structural_similarity(*pair, **wang) for pair in zip(x, y, strict=True)])
    assert metrics.ssim(torch.tensor(2 * x - 1), torch.tensor(2 * y - 1)) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 40), (7, 100, 100)])
def test_pictures_of_any_shape_can_be_scored(shape):
    x = torch.rand(2, *shape)
    assert metrics.ssim(x, x) == pytest.approx(1)
    assert edge_features(x).isfinite().all()


def test_the_built_in_features_see_orientation_blur_and_noise():
    real, other = states(UPRIGHT).chunk(2)
    torch.manual_seed(0)
    spoilt = [other.mT, (other + other.roll(1, 3)) / 2, other + 0.3 * torch.randn_like(other)]
    floor, *found = (
        metrics.frechet_distance(edge_features(real), edge_features(y)) for y in (other, *spoilt)
    )
    assert min(found) > 3 * floor


@pytest.fixture(scope="module")
def untrained():
    return ipmf.fit(LYING, UPRIGHT, **PIXELS)


@pytest.mark.parametrize("direction", mostly_slow(["forward", "backward"]))
def test_copying_and_a_perfect_translator_score_as_they_must(untrained, monkeypatch, direction):
    def scores(translate):
        monkeypatch.setattr(Model, "simulate", lambda _, x, origin, noise, *rest: translate(x, noise))
        return ipmf.evaluate(untrained, LYING, UPRIGHT)[direction]

    copied = scores(lambda x, _: x)
    assert [
        copied[name]["bridge"] for name in ("mse", "ssim", "edges_distance", "diversity")
    ] == pytest.approx([0, 1, 0, 0])
    for name in ("edges_frechet", "edges_kernel"):
        assert copied[name]["bridge"] == copied[name]["copy"] > 10 * abs(copied[name]["floor"])
    turned = scores(lambda x, _: x.mT)["edges_frechet"]
    assert turned["halved"] < 3 * turned["floor"] < turned["copy"] / 5
    noisy = scores(lambda x, noise: x + 0.1 * noise(x))
    assert (noisy["mse"]["bridge"], noisy["diversity"]["bridge"]) == pytest.approx((0.01, 0.02), rel=0.03)


def test_the_command_prints_the_same_metrics_and_warns_of_few_samples(cli, image_model, folders):
    result = json.loads(cli("evaluate", image_model, *folders, "--json").out)
    assert result == ipmf.evaluate(ipmf.load(image_model), *folders)
    text = cli("evaluate", image_model, *folders).out
    assert f"{result['backward']['edges_frechet']['floor']:.3g}" in text
    assert "Warning: With only 6 samples" in text


def test_metrics_are_named_after_features_of_ones_own(untrained):
    def brightness(images):
        return images.mean((2, 3))

    assert "brightness_frechet" in ipmf.evaluate(untrained, LYING, UPRIGHT, features=brightness)["forward"]
    with pytest.raises(InputError, match=r"shape \(n, d\)"):
        ipmf.evaluate(untrained, LYING, UPRIGHT, features=lambda images: images)


@pytest.mark.slow
def test_a_transformers_model_sees_what_its_own_processor_would_give_it(untrained, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "patch_size": 4,
        "image_size": 8,
    }
    network = transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).eval()
    processor = transformers.BitImageProcessor(size={"shortest_edge": 8}, crop_size=8)
    for part in (network, processor):
        part.save_pretrained(tmp_path / "tiny")
    features = choose_features(untrained._model.space, str(tmp_path / "tiny"), torch.device("cpu"))
    expected = network(**processor(list(LYING[:3]), return_tensors="pt")).pooler_output
    torch.testing.assert_close(features(states(LYING[:3])), expected, atol=1e-4, rtol=0)
    result = ipmf.evaluate(untrained, LYING, UPRIGHT, features=f"{tmp_path / 'tiny'}@16", max_points=8)
    assert "tiny@16_kernel" in result["backward"]


@pytest.mark.slow
def test_half_precision_and_clip_load_and_missing_weights_are_refused(untrained, tmp_path):
    transformers = pytest.importorskip("transformers")
    text = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision = text | {"patch_size": 4, "image_size": 8}
    clip = (
        transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=vision)).half().eval()
    )
    classifier = transformers.ViTForImageClassification(transformers.ViTConfig(**vision))
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8)
    for name, network in (("clip", clip), ("classifier", classifier)):
        for part in (network, processor):
            part.save_pretrained(tmp_path / name)
    space, cpu = untrained._model.space, torch.device("cpu")
    expected = clip.float().vision_model(**processor(list(LYING[:3]), return_tensors="pt")).pooler_output
    found = choose_features(space, str(tmp_path / "clip"), cpu)(states(LYING[:3]))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match=r"weights are missing from it, such as pooler"):
        choose_features(space, str(tmp_path / "classifier"), cpu)


@pytest.mark.slow
def test_inceptions_features_are_torch_fidelitys_own(untrained, tmp_path, monkeypatch):
    kind = pytest.importorskip("torch_fidelity").FeatureExtractorInceptionV3
    monkeypatch.setattr(kind, "load_state_dict", lambda *_: None)  # The real network, left untrained.
    torch.save({}, path := tmp_path / "weights.pth")
    torch.manual_seed(0)
    (expected,) = kind("inception", ["2048"], path).eval()(torch.from_numpy(LYING[:1]).permute(0, 3, 1, 2))
    torch.manual_seed(0)
    features = choose_features(untrained._model.space, f"inception:{path}", torch.device("cpu"))
    assert expected.shape == (1, 2048)
    assert features(states(LYING[:1])).equal(expected)


def test_training_keeps_the_best_model_when_it_slides_into_copying(tmp_path, monkeypatch):
    def sliding(model, x, origin, seed, condition=None):
        copied = round(len(x) * (0.6, 0, 0.6, 0.9)[len(model.history)])
        return torch.cat([x[:copied], x[copied:].mT])

    monkeypatch.setattr(Model, "transport_all", sliding)
    bridge = ipmf.fit(LYING, UPRIGHT, out=tmp_path, held_out=128, **TINY | {"iterations": 3})
    history = bridge.history
    assert history[1]["forward"]["untranslated"] < 0.05 < 0.5 < history[3]["forward"]["untranslated"]
    assert same_weights(tmp_path / "best.safetensors", tmp_path / "iterations" / "001.safetensors")
    assert same_weights(tmp_path / "best.safetensors", tmp_path / "model.safetensors")
    assert not same_weights(tmp_path / "model.safetensors", tmp_path / "iterations" / "003.safetensors")
    for returned in (
        bridge,
        ipmf.fit(LYING, UPRIGHT, out=tmp_path, held_out=128, **TINY | {"iterations": 3}),
    ):
        returned.save(tmp_path / "returned.safetensors")
        assert same_weights(tmp_path / "returned.safetensors", tmp_path / "model.safetensors")
