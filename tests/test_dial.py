"""The similarity dial: real bridges for tables, and noise for pictures."""

import signal
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from support import PIXELS, TINY, blobs, mostly_slow, same_weights, squares

import ipmf
from ipmf.core import BrownianBridge
from ipmf.exact import gaussian
from ipmf.nn import MLP, Endpoint, Moments
from ipmf.storage import model_file, tensor_file
from ipmf.training import dial

DIALLED = TINY | {"dial": True}


@pytest.fixture(scope="module")
def between_gaussians():
    return ipmf.fit(*blobs(8000), epsilon=0.5, **DIALLED)


@pytest.mark.parametrize(("similarity", "level"), [(0.25, 0), (0, 1), (0.1, 1)])
def test_a_looser_position_is_the_exact_bridge_of_its_epsilon(between_gaussians, similarity, level):
    epsilon, x = between_gaussians._model.dial_levels[level].epsilon, blobs(8000)[0]
    assert 2 * between_gaussians.epsilon < epsilon < 4  # The shift of the mean adds nothing.
    ends = gaussian.Gaussian(np.zeros(3), np.eye(3)), gaussian.Gaussian(np.full(3, 4.0), 4 * np.eye(3))
    found = np.cov(x.T, between_gaussians.sample(x, seed=0, similarity=similarity).T)
    np.testing.assert_allclose(found[:3, 3:], gaussian.bridge(*ends, epsilon).cross, atol=0.1)
    np.testing.assert_allclose(found[3:, 3:], 4 * np.eye(3), atol=0.3)


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_nearer_position_goes_part_of_the_same_way(between_gaussians, deterministic):
    x, how = blobs()[0], {"seed": 0, "deterministic": deterministic, "keep_bounds": False}
    whole, half, least = (between_gaussians.sample(x, similarity=at, **how) - x for at in (0.5, 0.75, 1))
    np.testing.assert_allclose(least, 0.52 * whole, atol=1e-4)
    np.testing.assert_allclose(half, (whole + least) / 2, atol=1e-4)


@pytest.mark.parametrize(
    "settings", mostly_slow([TINY, PIXELS, TINY | {"solver": "adversarial"}, TINY | {"solver": "online"}])
)
def test_images_have_a_continuous_dial_with_no_further_bridges(settings, tmp_path):
    trained, x = (
        ipmf.fit(squares(0), squares(1), out=tmp_path, **settings | {"dial": True}),
        squares(0, 4) / 255,
    )
    outputs = {
        at: trained.sample(x, seed=0, similarity=at) for at in (0, 0.2, 0.25, 0.3, 0.4999, 0.5, 0.5001, 1)
    }
    assert not trained._model.dial_levels and len({each.tobytes() for each in outputs.values()}) == 8
    np.testing.assert_array_equal(outputs[0.5], trained.sample(x, seed=0))
    for at, end in ((0.4999, 0), (0.5001, 1)):
        assert np.abs(outputs[at] - outputs[0.5]).mean() < 0.01 * np.abs(outputs[end] - outputs[0.5]).mean()
    np.testing.assert_array_equal(ipmf.load(tmp_path).sample(x, seed=0, similarity=0), outputs[0])


def test_the_dials_noise_keeps_the_origins_moments():
    x = 3 + 2 * torch.randn(50_000, 2, generator=torch.manual_seed(0))
    endpoint = Endpoint(MLP(2), Moments.of(x), Moments.of(x), BrownianBridge(1))
    noised = endpoint.noised(x, 0.36, torch.randn_like)
    torch.testing.assert_close(torch.std_mean(noised, 0), torch.std_mean(x, 0), atol=0.03, rtol=0)
    assert torch.stack([x[:, 0], noised[:, 0]]).corrcoef()[0, 1] == pytest.approx(0.8, abs=0.01)


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    """Two tables with a point mass, a count and a category, and their saved model."""
    random, sides = np.random.default_rng(0), []
    for zeros, mean in ((0.3, 2), (0.7, 9)):
        cost = random.exponential(mean, 3000) * (random.random(3000) > zeros)
        ward = random.choice(["a", "b"], 3000, p=[zeros, 1 - zeros])
        sides.append(pd.DataFrame({"cost": cost, "days": random.poisson(mean, 3000), "ward": ward}))
    ipmf.fit(*sides, out=(folder := tmp_path_factory.mktemp("visits")), **DIALLED)
    return sides[0], ipmf.load(folder)


@pytest.mark.parametrize("similarity", [0, 0.25, 0.5])
def test_each_looser_bridge_reaches_the_destinations_shares(visits, similarity):
    y = visits[1].sample(visits[0], seed=0, similarity=similarity)
    assert [(y.cost == 0).mean(), (y.ward == "a").mean()] == pytest.approx([0.7, 0.7], abs=0.04)
    assert y.days.mean() == pytest.approx(9, abs=0.3)


def test_rows_that_stop_short_lie_between_valid_ends(visits):
    x, bridge = visits
    whole, short = (bridge.sample(x, seed=0, similarity=at) for at in (0.5, 1))
    np.testing.assert_allclose(short.cost, 0.48 * x.cost + 0.52 * whole.cost, rtol=1e-3, atol=1e-3)
    assert (short.days == (0.48 * x.days + 0.52 * whole.days).round()).mean() > 0.99
    assert ((short.cost == 0) == ((x.cost == 0) & (whole.cost == 0))).all() and (short.cost == 0).any()
    assert (short.days % 1 == 0).all() and (short.cost >= 0).all() and short.ward.equals(whole.ward)


@pytest.mark.slow
def test_a_run_that_is_interrupted_in_its_dial_resumes_to_the_same_model(tmp_path, monkeypatch):
    ipmf.fit(*blobs(), out=tmp_path / "whole", **DIALLED)
    cost = dial._cost
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dial, "_cost", lambda *given: signal.raise_signal(signal.SIGINT) or cost(*given))
        ipmf.fit(*blobs(), out=tmp_path / "cut", **DIALLED)
    assert not ipmf.load(tmp_path / "cut")._model.dial_levels
    ipmf.fit(*blobs(), out=tmp_path / "cut", **DIALLED)
    assert same_weights(*(tmp_path / name / "model.safetensors" for name in ("whole", "cut")))


def test_a_table_with_no_dial_says_how_to_get_one(vector_bridge):
    with pytest.raises(ipmf.InputError, match="--dial-only"):
        vector_bridge.sample(blobs()[0], similarity=0.9)


def test_a_file_with_part_of_a_dial_is_refused(between_gaussians, tmp_path):
    between_gaussians.save(path := tmp_path / "dial.safetensors")
    description, tensors = tensor_file.read(path, model_file.KIND)
    model_file.write(
        path, description, {name: each for name, each in tensors.items() if "rungs.1.backward" not in name}
    )
    with pytest.raises(ipmf.InputError, match="do not fit"):
        ipmf.load(path)


def test_rows_that_stop_short_are_not_held_to_the_destinations_bounds():
    x, y = blobs()[0] - 20, blobs()[0] + 10
    assert ipmf.fit(x, y, **DIALLED).sample(x, seed=0, similarity=1).mean() == pytest.approx(-4.4, abs=0.5)


def test_a_failed_dial_loses_nothing_and_the_same_run_can_add_it_later(tmp_path, monkeypatch):
    x = blobs()[0]
    plain = ipmf.fit(*blobs(), out=tmp_path, **TINY).sample(x, seed=0)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="has no dial.*out of memory"):
        patch.setattr(dial, "_cost", mock.Mock(side_effect=MemoryError))
        np.testing.assert_array_equal(ipmf.fit(*blobs(), out=tmp_path, **DIALLED).sample(x, seed=0), plain)
    ipmf.fit(*blobs(), out=tmp_path, **DIALLED)
    np.testing.assert_array_equal(ipmf.load(tmp_path).sample(x, seed=0), plain)
    assert (ipmf.load(tmp_path).sample(x, seed=0, similarity=0) != plain).any()
