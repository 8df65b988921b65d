"""Signals, volumes and latents: layouts, units, and the exact bridge between Gaussian fields."""

import numpy as np
import pandas as pd
import pytest
import torch
from einops import rearrange
from PIL import Image
from scipy.fft import dctn
from support import TINY, mostly_slow, prepared, squares

import ipmf
from ipmf import InputError
from ipmf.demos.toys import random_fields
from ipmf.exact.gaussian import Gaussian, bridge
from ipmf.nn import UNet
from ipmf.nn.spectral import SpectralPotential

SHAPES = {"n c l": (3, 20), "n c h w": (5, 6, 7), "n c d h w": (2, 4, 6, 5)}


def sides(shape, count=40, seed=0):
    random = np.random.default_rng(seed)
    return random_fields(count, shape, 2, random), random_fields(count, shape, 0.7, random)


def described(source, target, **settings):
    return prepared(source, target, **TINY | settings).problem.space.describe()


@pytest.fixture(scope="module", params=mostly_slow(SHAPES))
def trained(request):
    data = sides(SHAPES[request.param])
    return ipmf.fit(*data, layout=request.param, **TINY), data


@pytest.mark.parametrize("shape", [(12, 128), (3, 50), (16, 8, 8), (16, 4, 4), (8, 8, 8), (1, 4, 4, 4)])
@pytest.mark.parametrize("container", [np.asarray, list])
def test_a_shape_with_two_readings_is_refused_with_the_choices(shape, container):
    x = container(np.zeros((4, *shape)))
    with pytest.raises(InputError, match=r'more than one way.*layout=.*"n c .*"n \.\.\."'):
        ipmf.fit(x, x, **TINY)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("c n l", "first n"),
        ("n c c", "each axis once"),
        ("n (c l)", "each axis"),
        ("n c h w", "does not fit"),
    ],
)
def test_a_wrong_layout_is_refused(layout, message):
    with pytest.raises(InputError, match=message):
        ipmf.fit(*sides((3, 20)), layout=layout, **TINY)


def test_a_layout_decides_between_vectors_pictures_and_fields():
    x, y = sides((8, 8))
    kinds = {
        "n ...": "vectors of shape (8, 8)",
        "n c l": "signals of 8, 8 channel",
        "n h w": "fields of 8 x 8",
    }
    for layout, kind in kinds.items():
        assert kind in described(list(x), list(y), layout=layout)
    dark, bright = (np.tile(squares(side), 5)[:, :8] for side in (0, 1))
    pictures = ipmf.fit(dark, bright, layout="n h w c", refine=False, **TINY)
    assert "12 x 8 px, 15 channel" in repr(pictures)
    for given in (dark, list(dark)):
        found = pictures.sample(given, seed=0)
        assert (found.shape, found.dtype) == (dark.shape, np.uint8)
        assert found.mean() == pytest.approx(bright.mean(), abs=15)


@pytest.mark.parametrize("layout", mostly_slow(["n l c", "n h c w", "n d h w c"]))
def test_the_order_of_the_axes_changes_nothing(layout):
    first = next(each for each in SHAPES if len(each) == len(layout))
    data = sides(SHAPES[first])
    expected = ipmf.fit(*data, layout=first, **TINY).sample(data[0], seed=0)
    data = [rearrange(each, f"{first} -> {layout}") for each in data]
    found = ipmf.fit(*data, layout=layout, **TINY).sample(data[0], seed=0)
    np.testing.assert_allclose(rearrange(found, f"{layout} -> {first}"), expected, atol=1e-3)


def test_results_come_back_in_kind_and_survive_saving(trained, tmp_path):
    model, (x, y) = trained
    found = model.sample(x, seed=0)
    assert (found.shape, found.dtype) == (x.shape, x.dtype)
    np.testing.assert_allclose(model.sample(x[0], seed=0), found[0], atol=1e-4)
    np.testing.assert_array_equal(model.sample(list(x), seed=0), found)
    np.testing.assert_array_equal(model.sample(torch.from_numpy(x), seed=0).numpy(), found)
    np.testing.assert_array_equal(model.trajectory(x, [0, 0.5, 1], seed=0)[[0, 2]], [x, found])
    model.save(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(ipmf.load(tmp_path / "model.safetensors").sample(x, seed=0), found)
    module = model.module(deterministic=True)
    np.testing.assert_allclose(module(torch.from_numpy(x)), model.sample(x, deterministic=True), atol=1e-4)
    assert model.plot(x, paths=True).axes[0].images
    with pytest.raises(InputError, match="one shape"):
        model.sample(x[..., :-1])
    with pytest.warns(UserWarning, match="another scale"):
        model.sample(1000 * y, "backward")


@pytest.mark.slow
def test_outputs_have_the_spread_and_roughness_of_their_destination(trained):
    shape = trained[1][0].shape[1:]
    layout = next(name for name, each in SHAPES.items() if each == shape)
    model = ipmf.fit(*sides(shape, 1000), layout=layout, **TINY | {"steps": 16, "learning_rate": 0.002})
    axes = range(2, len(shape) + 1)
    a, b = (dctn(each, axes=axes, norm="ortho").var(0) for each in sides(shape, 1000))
    exact = (np.sqrt(model.epsilon**2 + 4 * a * b) - model.epsilon).mean() / 2
    for scores in ipmf.evaluate(model, *sides(shape, 300, 1))["fields"].values():
        assert scores["bridge"]["spread"] == pytest.approx(1, abs=0.1)
        assert scores["bridge"]["differences"] == pytest.approx(1, abs=0.1)
        assert scores["bridge"]["correlation"] == pytest.approx(exact, abs=0.05)
        assert abs(np.log(scores["copying"]["differences"])) > 0.5


def test_channels_in_unlike_units_keep_their_own_scales_and_bounds():
    x, y = sides((4, 16), 400)
    for each in (x, y):
        each *= np.float32([1e-3, 1e3, 1, 0])[:, None]
        each[:, 1] += 1e5
        each[:, 2] = abs(each[:, 2])
    found = ipmf.fit(x, y, layout="n c l", **TINY).sample(x, seed=0)
    np.testing.assert_allclose(found.std((0, 2)), y.std((0, 2)), rtol=0.15)
    assert found[:, 1].mean() == pytest.approx(1e5, abs=200)
    assert found[:, 2].min() >= 0
    assert np.corrcoef(found[:, 0].ravel(), x[:, 0].ravel())[0, 1] > 0.5


def test_integer_volumes_keep_their_type():
    x, y = ((128 + 70 * each[:, 0]).clip(0, 255).astype(np.uint8) for each in sides((1, 6, 6, 6)))
    found = ipmf.fit(x, y, layout="n d h w", **TINY).sample(x, seed=0)
    assert (found.shape, found.dtype) == (x.shape, np.uint8)
    assert found.std() == pytest.approx(y.std(), rel=0.2)


def test_the_spectral_potential_is_the_exact_bridge_along_each_cosine():
    x, y = (torch.from_numpy(each) for each in sides((1, 6, 5), 20_000))
    potential = SpectralPotential.fitted(x, y + 2, 0.3)
    start, end = (
        dctn(each.numpy(), axes=(2, 3), norm="ortho") for each in (x, potential.sample(x, torch.randn_like))
    )
    real = dctn(y.numpy() + 2, axes=(2, 3), norm="ortho")
    for place in [(0, 0), (1, 2), (3, 1)]:
        a, b, drawn = (each[:, 0, place[0], place[1]] for each in (start, real, end))
        answer = bridge(Gaussian(a.mean(), a.var()), Gaussian(b.mean(), b.var()), 0.3)
        np.testing.assert_allclose(np.cov(a, drawn), answer.joint.covariance, rtol=0.05, atol=0.01)
        assert drawn.mean() == pytest.approx(b.mean(), abs=0.03)


@pytest.mark.parametrize("shape", [(2, 37), (2, 5, 6, 7)])
def test_the_unet_takes_any_number_of_axes(shape):
    network, x = UNet(shape, attention=True), torch.randn(3, *shape)
    torch.nn.init.normal_(network.leave.weight)
    assert network(x, torch.rand(3)).shape == x.shape
    assert network(x, torch.rand(3)).std(0).min() > 0


@pytest.mark.parametrize(
    "settings",
    mostly_slow(
        [
            {"solver": "adversarial"},
            {"solver": "online"},
            {"encoder": "pca", "components": 4},
            {"encoder": "autoencoder", "components": 4},
            {"start": "sdedit", "edits": 8},
            {"condition": [np.arange(40) % 2] * 2},
            {"dial": True},
        ]
    ),
    ids=str,
)
@pytest.mark.parametrize("layout", mostly_slow(["n c l", "n c d h w"]))
def test_every_solver_and_encoder_moves_fields_to_the_other_side(settings, layout, tmp_path):
    x, y = sides(SHAPES[layout])
    longer = {"first_steps": 40} if settings.get("encoder") == "autoencoder" else {}
    ipmf.fit(x, y + 5, layout=layout, out=tmp_path, **TINY | settings | longer)
    given = {"condition": 1} if "condition" in settings else {}
    assert ipmf.load(tmp_path).sample(x, seed=0, **given).mean() == pytest.approx(5, abs=1.5)


@pytest.mark.slow
def test_fields_are_generated_from_noise_in_their_layout():
    y = 10 + sides((3, 20), 300)[0].swapaxes(1, 2)
    found = ipmf.fit(None, y, layout="n l c", **TINY).generate(200, seed=0)
    assert found.shape == (200, 20, 3)
    assert found.mean() == pytest.approx(10, abs=0.3)
    assert np.diff(found, axis=1).std() == pytest.approx(np.diff(y, axis=1).std(), rel=0.3)


@pytest.mark.slow
def test_files_train_resume_translate_and_are_scored(cli, tiny_config, tmp_path):
    paths = tmp_path / "a.npy", tmp_path / "b.npy"
    for path, side in zip(paths, sides((3, 20)), strict=True):
        np.save(path, side.swapaxes(1, 2))
    command = "train", *paths, "--config", tiny_config, "--layout", "n l c", "--out"
    assert "signals of 20, 3 channel(s)" in cli(*command, tmp_path / "run").err
    assert cli(*command, tmp_path / "run", "--iterations", 2).status == 0
    assert "layout: n l c -> n c l" in cli(*command, tmp_path / "run", "--layout", "n c l").err
    assert len(ipmf.load(tmp_path / "run").history) == 3
    assert cli("translate", tmp_path / "run", paths[0], "--out", tmp_path / "out.npy").status == 0
    expected = ipmf.load(tmp_path / "run").sample(np.load(paths[0]), seed=0)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)
    assert "differences / real" in cli("evaluate", tmp_path / "run", *paths).out
    further = ipmf.fit(*paths, init=tmp_path / "run", **TINY | {"width": None})
    assert further.sample(paths[0]).shape == expected.shape


def test_a_pattern_that_all_samples_share_sets_no_scale():
    pattern = 30 * np.sin(np.arange(32, dtype=np.float32) / 3)
    x, y = ((each + pattern) * np.float32([[1], [1000]]) for each in sides((2, 32), 400))
    found = ipmf.fit(x, y, layout="n c l", **TINY).sample(x, seed=0)
    assert np.corrcoef((found - found.mean(0))[:, 0].ravel(), (x - x.mean(0))[:, 0].ravel())[0, 1] > 0.6


def test_a_setting_overrules_what_a_grid_of_two_axes_looks_like():
    x, y = sides((1, 8, 10))
    assert "fields of" in described(x / 9, y / 9, layout="n c h w", standardise=False)
    assert "10 x 8 px" in described(x, y, layout="n c h w", photos=False)


def test_signals_in_a_frame_keep_their_condition():
    a, b = (pd.DataFrame(each[:, 0]).add_prefix("t").assign(dose=[0, 1] * 20) for each in sides((1, 12)))
    found = ipmf.fit(a, b, layout="n l", condition="dose", **TINY).sample(a, seed=0)
    assert found.dose.equals(a.dose)
    assert found.shape == a.shape and not found.t0.equals(a.t0)


@pytest.mark.slow
def test_a_study_of_long_signals_has_the_closed_form_and_small_pictures(tmp_path):
    x, y = sides((2, 3000), 60)
    table = ipmf.tradeoff(x, y, layout="n c l", starts="ot", out=tmp_path, **TINY).table.set_index("series")
    assert 0 < table.mse["closed-form map"] < table.mse["real samples"] / 2
    assert Image.open(tmp_path / "runs" / "ot" / "previews" / "000.png").height < 600
