"""The similarity dial is made of real bridges, and a plain run has one."""

import signal
from unittest import mock

import numpy as np
import pytest
from support import PIXELS, TINY, blobs, mostly_slow, same_weights, squares

import ipmf
from ipmf.exact import gaussian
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
def test_images_have_a_dial_by_default_and_their_file_keeps_it(settings, tmp_path):
    settings = {name: value for name, value in settings.items() if name != "dial"}
    trained, x = ipmf.fit(squares(0), squares(1), out=tmp_path, **settings), squares(0, 4)
    outputs = {at: trained.sample(x, seed=0, similarity=at) for at in (0, 0.25, 0.5, 1)}
    assert len({each.tobytes() for each in outputs.values()}) == 4
    np.testing.assert_array_equal(outputs[0.5], trained.sample(x, seed=0))
    for bridge in (ipmf.load(tmp_path), ipmf.fit(squares(0), squares(1), out=tmp_path, **settings)):
        np.testing.assert_array_equal(bridge.sample(x, seed=0, similarity=0), outputs[0])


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


def test_a_position_that_a_model_lacks_says_how_to_get_it(vector_bridge, image_bridge):
    for bridge, x, similarity in ((vector_bridge, blobs()[0], 0.9), (image_bridge, squares(0), 0.2)):
        with pytest.raises(ipmf.InputError, match="--dial-only"):
            bridge.sample(x, similarity=similarity)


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
