"""The bridge between patches: its encoder, its discrete plan, and a decoder that obeys the latents."""

import copy

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy.ndimage import gaussian_filter
from support import PATCHES, TINY, download_dinov2, prepared, psnr, same_weights, scenes, tiny_dinov2

import ipmf
from ipmf import InputError
from ipmf.exact.gaussian import Gaussian, bridge
from ipmf.images.patches import decoder, dinov2, encoder
from ipmf.images.patches.marginals import in_patches
from ipmf.images.patches.plan import balancing_weights, entropic_maps
from ipmf.training import hooks

SIZE = 32, 40
SIDES = scenes(12, 0, SIZE), scenes(12, 1, SIZE) ** 2
X = scenes(3, 2, SIZE)


def at_full_strength(trained):
    """Give a barely trained model a decoder whose change shows."""
    for each in trained._model.codec.refiners:
        each.strength.fill_(1)
        each.unet.leave.weight.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
    return trained


@pytest.fixture(scope="module")
def trained():
    return at_full_strength(ipmf.fit(*SIDES, **PATCHES))


def discs(count, seed, colour, radius):
    """Dark blue textures with one disc each, and where the discs are."""
    random = np.random.default_rng(seed)
    texture = gaussian_filter(random.normal(0, 0.2, (count, 64, 64, 1)), (0, 1, 1, 0))
    rows, columns = np.mgrid[:64, :64][:, None] - random.integers(20, 44, (2, count, 1, 1))
    distances = np.hypot(rows, columns)
    pictures = texture + np.where(distances[..., None] < radius, colour, [0.15, 0.3, 0.6])
    return pictures.clip(0, 1).astype(np.float32), distances - radius


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "patches"),
        ({"refine": False}, "colours"),
        ({"critic_features": "pixels"}, "textures"),
        ({"size": 16}, "textures"),
        ({"size": 12}, "colours"),
    ],
)
def test_scenes_get_patches_unless_a_setting_asks_for_no_download(settings, expected, monkeypatch):
    monkeypatch.setattr("ipmf.images.patches.stage.load_features", lambda name: torch.nn.Identity())
    assert prepared(scenes(6, 0), scenes(6, 1), **TINY | settings).settings.encoder == expected


def test_a_failed_download_stops_the_run_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(dinov2, "load_weights", download_dinov2)
    with pytest.raises(InputError, match=r"dinov2-small, which cannot be downloaded.*refine=False"):
        ipmf.fit(*SIDES, out=tmp_path / "run", **PATCHES)
    assert not (tmp_path / "run").exists()


def test_patches_need_their_decoder():
    with pytest.raises(InputError, match="always have a refiner"):
        prepared(*SIDES, **PATCHES | {"refine": False})


@pytest.mark.slow
def test_the_tokens_are_those_of_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": dinov2.WIDTH, "num_hidden_layers": 1, "num_attention_heads": 6, "mlp_ratio": 1}
    transformers.Dinov2Config(image_size=70, patch_size=14, **sizes).save_pretrained(tmp_path)
    save_file(tiny_dinov2(), tmp_path / "model.safetensors", {"format": "pt"})
    theirs = transformers.Dinov2Model.from_pretrained(tmp_path)
    x = torch.from_numpy(scenes(2, 0, (42, 56))).movedim(3, 1)
    mean, spread = torch.tensor(dinov2.IMAGENET)[..., None, None]
    expected = theirs((x - mean) / spread).last_hidden_state[:, 1:]
    found = dinov2.tokens(2 * x - 1, (3, 4), dinov2.SOURCE, dinov2.REVISION)
    torch.testing.assert_close(found.flatten(2).mT, expected, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_the_entropic_maps_are_near_the_optimal_ones_between_gaussians():
    laws = Gaussian([0, 0], [[1.0, 0.6], [0.6, 0.8]]), Gaussian([1, -1], [[1.5, -0.7], [-0.7, 0.9]])
    sides = [torch.tensor(law.sample(3000, seed)).float() for seed, law in enumerate(laws)]
    torch.manual_seed(0)
    ends, exact = entropic_maps(sides, [torch.ones(3000)] * 2), bridge(*laws, 1e-6)
    for x, y, way in zip(sides, ends, (exact, exact.reversed()), strict=True):
        expected = way.target.mean + (x.numpy() - way.source.mean) @ way.gain.T
        assert np.square(y.numpy() - expected).mean() < 0.02 * np.square(x.numpy() - expected).mean()


def test_the_weights_give_what_both_sides_share_one_mass():
    torch.manual_seed(0)

    def side(own_count, own_place):
        """A cluster of the side's own, and then one that both have."""
        rows = 0.3 * torch.randn(1000, 8)
        rows[:own_count, 0] += 6
        rows[:own_count, 1] += own_place
        return rows

    x, y = side(100, -1), side(500, 1)
    shared = balancing_weights(y, x)[100:].sum() / 1000, balancing_weights(x, y)[500:].sum() / 1000
    np.testing.assert_allclose(shared, [0.7, 0.7], atol=0.05)  # Unweighted, they are 0.9 and 0.5.


@pytest.mark.parametrize(("given", "is_even"), [({}, False), ({"reweight": False}, True)])
def test_the_patches_are_weighted_unless_a_setting_says_no(given, is_even, trained):
    setup = prepared(*SIDES, **PATCHES | given)
    setup.model.codec.encoder = trained._model.codec.encoder
    sides = in_patches(setup.problem, setup.model).marginals
    assert [bool((side.views.weights == 1).all()) for side in sides] == [is_even] * 2


def test_only_patches_can_be_reweighted():
    with pytest.raises(InputError, match="reweight is for the encoders"):
        prepared(*SIDES, **TINY | {"refine": False, "reweight": True})


def test_smooth_noise_is_standard_normal_in_each_patch():
    torch.manual_seed(0)
    noise = encoder.smooth_noise(torch.randn_like, torch.empty(20_000, 1, 2, 2)).flatten(1)
    np.testing.assert_allclose(noise.T.cov()[0], [1, 6 / 9, 6 / 9, 4 / 9], atol=0.04)


def test_a_picture_changes_only_where_its_latents_move(trained):
    model = copy.deepcopy(trained._model)
    x = 2 * torch.from_numpy(scenes(1, 3, (64, 64))).movedim(3, 1) - 1
    z = model.encode(x, 0)
    assert model.decoder(x, z, z, 0, torch.randn_like)(z, 1).equal(x)
    model.codec.refiners[0].tone.zero_()
    end = z.clone()
    end[0] += 1  # The top left patch, of 8 px.
    change = (model.decoder(x, z, end, 0, torch.randn_like)(end, 1) - x).abs()[0].amax(0)
    assert change[:8, :8].mean() > 1e-3
    assert max(change[12:].max(), change[:, 12:].max()) < 1e-6


def test_a_result_follows_its_seed_and_not_its_batch(trained, tmp_path):
    trained.save(path := tmp_path / "model.safetensors")
    draws = trained.sample(X, seed=0, draws=2)
    np.testing.assert_allclose(ipmf.load(path).sample(X, seed=0, batch_size=1), draws[0], atol=1e-4)
    np.testing.assert_allclose(trained.trajectory(X, [0, 1], seed=0), [X, draws[0]], atol=1e-4)
    assert np.abs(draws[0] - draws[1]).mean() > 1e-3
    assert trained._model.codec_config["encoder"]["revision"] == dinov2.REVISION


def test_latents_and_energies_are_those_of_all_patches(trained):
    assert trained.encode(X).shape == (3 * 4 * 6, 8)
    energies = trained.kl(X, seed=0)
    assert energies.shape == (3,)
    np.testing.assert_allclose(trained.kl(X[:1], seed=0), energies[:1], rtol=1e-3)


@pytest.mark.parametrize("size", [(33, 47), (50, 75)])
def test_a_module_gives_what_sample_gives_at_any_size(trained, size):
    x = scenes(2, 4, size)
    found = trained.module(deterministic=True)(torch.from_numpy(x).movedim(3, 1)).movedim(1, 3)
    np.testing.assert_allclose(found, trained.sample(x, deterministic=True), atol=1e-4)


def test_windows_and_tiles_agree_with_one_call(trained, monkeypatch):
    x = scenes(1, 3, (40, 400))
    whole = trained.sample(x, seed=0)
    monkeypatch.setattr(encoder, "_WINDOW", 16)
    monkeypatch.setattr(decoder, "_TILE", 256)
    assert psnr(whole, x) + 20 < psnr(trained.sample(x, seed=0), whole) < 150


@pytest.mark.slow
def test_onnx_takes_other_sizes(trained, tmp_path, cli):
    runtime = pytest.importorskip("onnxruntime")
    trained.save(model := tmp_path / "model.safetensors")
    done = cli("export", model, "--out", tmp_path / "a.onnx", "--deterministic", "--steps", 2)
    assert done.status == 0, done.err
    x = scenes(2, 4, (50, 70))
    (found,) = runtime.InferenceSession(tmp_path / "a.onnx").run(None, {"x": np.moveaxis(x, 3, 1).copy()})
    np.testing.assert_allclose(
        np.moveaxis(found, 1, 3), trained.sample(x, deterministic=True, steps=2), atol=5e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sides", "settings", "options"),
    [
        (
            SIDES,
            {"condition": [np.arange(12) % 2] * 2, "dial": True},
            {"condition": [0, 1, 0], "similarity": 0},
        ),
        (SIDES, {"condition": [np.linspace(0, 1, 12), np.linspace(0.5, 1, 12)]}, {"condition": 0.7}),
        (SIDES, {"weights": [np.arange(12.0), None], "solver": "adversarial"}, {}),
        (SIDES, {"pairs": SIDES, "solver": "online"}, {}),
        (SIDES, {"start": "sdedit", "edits": 16}, {}),
        ([scenes(20, seed, SIZE) for seed in (0, 1)], {"start": "potential"}, {}),
        (SIDES, {"start": "colour", "photos": False, "size": 24}, {}),
        ((lambda count: scenes(count, 0, SIZE), SIDES[1]), {"start": "identity"}, {}),
        ([np.full_like(X, value) for value in (0.2, 0.7)], {}, {}),
    ],
)
def test_every_way_of_training_gives_a_model_that_translates(sides, settings, options):
    y = at_full_strength(ipmf.fit(*sides, **PATCHES | settings)).sample(X, seed=0, draws=2, **options)
    assert y.shape == (2, *X.shape)
    assert np.abs(y - X).mean() > 1e-3


@pytest.mark.slow
def test_a_run_resumes_exactly_in_its_decoder_and_in_its_bridge(tmp_path, monkeypatch):
    monkeypatch.setattr(hooks, "SAVE_SECONDS", 0)
    stages = []

    class Interrupt(ipmf.Callback):
        def on_step(self, state):
            stages.append(state.stage)
            if stages.count(state.stage) == 2:
                state.stop()

    ipmf.fit(*SIDES, out=tmp_path / "whole", **PATCHES)
    for _ in range(3):
        ipmf.fit(*SIDES, out=tmp_path / "parts", callbacks=[Interrupt()], **PATCHES)
    assert [*dict.fromkeys(stages)] == ["refiner", "bridge"]
    assert same_weights(*(tmp_path / name / "model.safetensors" for name in ("whole", "parts")))


@pytest.mark.slow
def test_a_study_compares_starts_under_one_decoder(trained):
    settings = {name: each for name, each in TINY.items() if name not in ("width", "dial")}
    study = ipmf.tradeoff(*SIDES, starts=["identity"], init=trained, held_out=2, **settings)
    errors = study.table.groupby("series").mse.max()
    assert errors["copying"] == 0 < min(errors["identity"], errors["closed-form map"])


@pytest.mark.slow
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_a_change_of_tone_gets_the_colour_map(channels):
    source, target, x = (scenes(40, seed, SIZE)[..., np.arange(channels) % 3] for seed in range(3))
    found = ipmf.fit(source, target**2, layout="n h w c", **PATCHES).sample(x, seed=0)
    assert psnr(found, x**2) > 30


def test_one_large_picture_can_be_the_target():
    source, x = scenes(40, 0, SIZE), scenes(8, 2, SIZE)
    reference = 0.5 * np.concatenate([np.concatenate(row, 1) for row in np.split(scenes(36, 1, SIZE), 6)])
    with pytest.warns(UserWarning, match="target is one picture"):
        fitted = ipmf.fit(source, reference[None], **PATCHES)
    assert psnr(fitted.sample(x, seed=0), 0.5 * x) > 30


def test_one_small_picture_is_refused():
    with pytest.raises(InputError, match="at least two"):
        prepared(SIDES[0], X[:1], **PATCHES)


@pytest.mark.slow
def test_a_difference_beyond_tone_gets_the_whole_decoder_from_few_pictures():
    stripes = np.float32(np.arange(32) % 8 < 4)[:, None, None]
    source, target = ((scenes(24, seed, (32, 32)) + stripes) / 2 for seed in (0, 1))
    fitted = ipmf.fit(source, target.swapaxes(1, 2), **PATCHES | {"held_out": 1})
    assert [(each.strength, each.tone) for each in fitted._model.codec.refiners] == [(1, 0)] * 2


@pytest.mark.slow
def test_discs_change_their_colour_and_the_ground_changes_less_than_by_the_colour_map():
    red, orange = [0.9, 0.2, 0.15], [0.9, 0.6, 0.15]
    sizes = {"first_steps": 250, "iteration_steps": 40, "batch_size": 64, "width": 8, "held_out": 24}
    sizes["learning_rate"] = 0.01  # At the usual rate, so narrow a decoder fails with some seeds.
    fitted = ipmf.fit(discs(100, 0, red, 14)[0], discs(100, 1, orange, 20)[0], **PATCHES | sizes)
    x, beyond = discs(16, 2, red, 14)
    y = fitted.sample(x, seed=0)
    np.testing.assert_allclose(y[beyond < -3].mean(0), orange, atol=0.1)
    fitted._model.codec.refiners[0].strength.zero_()
    own, mapped = (np.abs(each - x)[beyond > 10].mean() for each in (y, fitted.sample(x, seed=0)))
    assert own < 0.8 * mapped
