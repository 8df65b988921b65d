"""Samplers, driven by true drifts and held against the laws that those must give."""

import numpy as np
import pytest
import torch

from ipmf import InputError
from ipmf.core import BrownianBridge, Process
from ipmf.core.simulation import SAMPLERS
from ipmf.exact import gaussian
from ipmf.exact.mixtures import Mixtures
from ipmf.nn.grids import tiled
from ipmf.noise import keyed_noise

EPSILON, VARIANCE, CENTRE = 0.6, 0.9, 2.0
PULL = EPSILON / (VARIANCE + EPSILON)


def true_endpoint(x, t):
    """For the potential N(CENTRE, VARIANCE): X_1 given x is N(x + PULL (CENTRE - x), PULL VARIANCE)."""
    left = EPSILON * (1 - t[:, None])
    return x + left / (VARIANCE + left) * (CENTRE - x)


def run(name, steps, process, x):
    return SAMPLERS[name](process, x, steps, keyed_noise(0, [0], len(x)))


@pytest.mark.parametrize("name", SAMPLERS)
def test_reaches_the_true_conditional(name):
    y = run(name, 256, Process(true_endpoint, BrownianBridge(EPSILON)), torch.full((20_000, 2), -1.0))
    assert y.mean() == pytest.approx(-1 + PULL * (CENTRE + 1), abs=0.015)
    # Bridge steps lose the spread of the endpoint about its mean: a share of order log(steps) / steps.
    assert y.var() == pytest.approx(PULL * VARIANCE, rel=0.06 if name == "bridge" else 0.03)


def error_on_a_gaussian_bridge(name, steps):
    """Of the mean, the gain and the variance of X_1 given X_0, with no Monte Carlo error.

    The drift is linear, so a result is linear in the start and in each draw of noise. Row 0 has neither,
    row 1 starts at 1, and each further row gets one draw of 1: their differences are the coefficients.
    """
    truth = gaussian.bridge(gaussian.Gaussian(0, 1), gaussian.Gaussian(CENTRE, 4), EPSILON)
    cross = truth.cross.item()

    def endpoint(x, t):
        t = t[:, None]
        variance = (1 - t) ** 2 + 4 * t**2 + t * (1 - t) * (2 * cross + EPSILON)
        return CENTRE + ((1 - t) * cross + 4 * t) / variance * (x - t * CENTRE)

    _, x, *impulses = torch.eye(steps + 2, dtype=torch.float64)[..., None]
    y = SAMPLERS[name](Process(endpoint, BrownianBridge(EPSILON)), x, steps, lambda _: impulses.pop()).ravel()
    found = np.array([y[0], y[1] - y[0], (y[2:] - y[0]).square().sum()])
    return np.abs(found - [CENTRE, truth.gain.item(), truth.conditional_covariance.item()]).sum()


@pytest.mark.parametrize("name", SAMPLERS)
def test_order_of_convergence(name):
    coarse, fine = (error_on_a_gaussian_bridge(name, steps) for steps in (16, 64))
    # The noise is additive, so Milstein's method is Euler's. The error of bridge steps has a logarithm.
    orders = {"bridge": 0.8, "euler": 1, "milstein": 1, "heun": 2, "midpoint": 2, "srk": 2}
    orders |= {"half-noise": 2, "splitting": 2}
    assert np.log2(coarse / fine) / 2 == pytest.approx(orders[name.removeprefix("torchsde:")], rel=0.1)


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("steps", [6, 30])
@pytest.mark.parametrize("name", SAMPLERS)
def test_steps_is_the_number_of_network_calls(name, steps, bounded):
    times = []
    y = run(
        name,
        steps,
        Process(lambda x, t: times.append(float(t[0])) or x * 0 + 0.5, BrownianBridge(1.0), bounded),
        torch.zeros(3, 2, 2),
    )
    assert len(times) == steps
    assert max(times) < 1
    if bounded and name not in ("euler", "half-noise"):
        assert y.eq(0.5).all(), "a picture must end without noise"


def test_torchsde_refuses_a_count_that_it_cannot_take():
    with pytest.raises(InputError, match="multiple of 2"):
        run("torchsde:heun", 7, Process(true_endpoint, BrownianBridge(EPSILON)), torch.zeros(1, 1))


def test_torchsde_euler_is_our_euler():
    x, process = torch.linspace(-1, 1, 10).view(5, 2), Process(true_endpoint, BrownianBridge(EPSILON))
    torch.testing.assert_close(run("torchsde:euler", 10, process, x), run("euler", 10, process, x))


@pytest.mark.slow
def test_half_noise_at_8_calls_is_as_good_as_euler_at_64():
    truth = Mixtures(64, 1.0)

    def endpoint(x, t):
        return x + (1 - t[0]) * torch.from_numpy(truth.drift(x.numpy(), float(t[0]))).float()

    def score(name, steps):
        return truth.cbw_uvp(
            lambda x: run(
                name, steps, Process(endpoint, BrownianBridge(1.0)), torch.from_numpy(x).float()
            ).numpy(),
            20,
        )

    assert score("half-noise", 8) <= score("euler", 64) < score("euler", 8) / 5


def test_tiles_cover_an_image_exactly():
    x = torch.randn(2, 3, 37, 50)
    torch.testing.assert_close(tiled(lambda tile, t: 2 * tile, (16, 16))(x, torch.zeros(2)), 2 * x)


def test_tiles_that_disagree_leave_no_seam():
    ramp = torch.linspace(0, 1, 160).expand(1, 1, 32, 160)
    flat = tiled(lambda tile, t: tile.mean((2, 3), keepdim=True).expand_as(tile), (32, 32))(
        ramp, torch.zeros(1)
    )
    jump_between_tiles = 16 / 160
    assert np.abs(np.diff(flat.numpy())).max() < jump_between_tiles / 8
