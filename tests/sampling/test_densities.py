"""The KL divergence and the score, against the closed forms between Gaussians."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import TINY, blobs, relative_error, squares

import ipmf
from ipmf import InputError
from ipmf.exact import gaussian

EPSILON = 0.5
SOURCE, TARGET = (gaussian.Gaussian.random(3, seed) for seed in (0, 1))
ANSWER = gaussian.bridge(SOURCE, TARGET, EPSILON)
BRIEF = TINY | {"iterations": 0, "learning_rate": 1e-3, "steps": 16}


@pytest.fixture(scope="module")
def bridge():
    return ipmf.fit(SOURCE.sample(30_000, 0), TARGET.sample(30_000, 1), epsilon=EPSILON, **BRIEF)


def exact_score(law, points):
    return (law.mean - points) @ np.linalg.inv(law.covariance)


def test_the_closed_form_of_a_shift_is_its_energy():
    moved = gaussian.Gaussian(SOURCE.mean + 2, SOURCE.covariance + EPSILON * np.eye(3))
    assert gaussian.bridge(SOURCE, moved, EPSILON).kl(EPSILON) == pytest.approx(3 * 2**2 / (2 * EPSILON))


@pytest.mark.parametrize(("direction", "answer"), [("forward", ANSWER), ("backward", ANSWER.reversed())])
def test_the_mean_control_energy_is_the_kl_divergence(bridge, direction, answer):
    x = answer.source.sample(20_000, 2)
    found = bridge.kl(x, direction, seed=0)
    assert found.shape == (20_000,)
    assert found.mean() == pytest.approx(answer.kl(EPSILON), rel=0.03)
    np.testing.assert_allclose(bridge.kl(torch.from_numpy(x[:70]), direction, seed=0), found[:70], rtol=1e-4)


@pytest.mark.parametrize("t", [0, 0.2, 0.5, 0.9, 1])
def test_the_score_is_that_of_the_marginal(bridge, t):
    law = ANSWER.marginal(t, EPSILON)
    points = law.sample(2000, 3)
    assert relative_error(bridge.score(points, t), exact_score(law, points)) < 0.06


def test_each_point_may_have_its_own_time(bridge):
    points, times = torch.randn(6, 3), torch.tensor([0.2, 0.7] * 3)
    found = bridge.score(points, times)
    torch.testing.assert_close(found[1::2], bridge.score(points[1::2], times[1]))
    torch.testing.assert_close(found[0], bridge.score(points[0], 0.2))
    with pytest.raises(InputError, match="one for each of the 6"):
        bridge.score(points, [0.1, 0.2])
    with pytest.raises(InputError, match="from 0 to 1"):
        bridge.score(points, 1.5)


@pytest.mark.slow
def test_the_score_is_in_the_units_of_rescaled_and_bent_columns(random):
    def table(count):
        return pd.DataFrame({"a": random.normal(0, 100, count), "b": random.lognormal(3, 1.5, count)})

    model = ipmf.fit(table(30_000), table(30_000), epsilon=0.14, standardise=True, **BRIEF)
    points = pd.DataFrame({"b": [40.0, 100.0, 300.0], "a": [-150.0, 80.0, 200.0]})
    found = model.score(points, 0.5)
    np.testing.assert_allclose(found.a, -points.a / 100**2, rtol=0.25)
    np.testing.assert_allclose(found.b, -(1 + (np.log(points.b) - 3) / 1.5**2) / points.b, rtol=0.25)


def test_with_an_encoder_they_are_of_the_coordinates(image_bridge):
    z = image_bridge.encode(squares(0))
    assert image_bridge.score(z, 0.5).shape == z.shape
    assert (image_bridge.kl(squares(0), seed=0) > 0).all()
    with pytest.raises(InputError, match="such as `encode` returns"):
        image_bridge.score(squares(0), 0.5)


def test_a_chain_has_neither():
    chain = ipmf.fit(*blobs(), solver="adversarial", **TINY)
    for call in (lambda x: chain.kl(x), lambda x: chain.score(x, 0.5)):
        with pytest.raises(InputError, match="has no drift"):
            call(blobs()[0])


def test_from_noise_encode_score_and_sde_share_the_users_units():
    import torchsde

    target = 50 + 10 * np.random.default_rng(0).standard_normal((30_000, 2))
    prior, noise = ipmf.fit(None, target, **BRIEF), torch.randn(2000, 2, generator=torch.manual_seed(0))
    torch.testing.assert_close(points := prior.encode(noise), noise)
    assert relative_error(prior.score(points, 0).numpy(), -noise.numpy()) < 0.2
    assert (
        relative_error(prior.score(prior.encode(target[:500], "backward"), 1), (50 - target[:500]) / 100)
        < 0.2
    )
    motion = torchsde.BrownianInterval(0.0, 1.0, size=noise.shape, entropy=0)
    ends = torchsde.sdeint(prior.sde(), points, torch.tensor([0.0, 1.0]), motion, "euler", dt=1 / 64)[-1]
    assert (float(ends.mean()), float(ends.std())) == pytest.approx((50, 10), abs=0.7)
