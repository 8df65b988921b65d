"""Trained bridges against the closed form: covariances that do not commute, and epsilon other than 1."""

import numpy as np
import pytest
import torch
from support import bars, mostly_slow, relative_error, upright_share

import ipmf
from ipmf.data.marginal import split
from ipmf.exact.gaussian import Coupling, Gaussian, bridge
from ipmf.nn.mlp import MLP
from ipmf.settings import Settings
from ipmf.training.calibration import calibrate
from ipmf.training.trainer import Trainer

SOURCE = Gaussian([0.5, -0.5], [[1.0, 0.6], [0.6, 0.8]])
TARGET = Gaussian([0.0, 0.5], [[2.0, -0.9], [-0.9, 0.9]])
EPSILON, TOLERANCE = 0.5, 0.06
QUICK = {
    "first_steps": 120,
    "iteration_steps": 40,
    "width": 32,
    "batch_size": 512,
    "device": "cpu",
    "potential": False,  # It is exact for Gaussians, and these tests are of the networks.
    "calibrate": False,
    "held_out": 256,
    "progress": False,
}


def fitted(start, iterations, unit=1.0, **settings):
    data = unit * SOURCE.sample(20_000, 0), unit * TARGET.sample(20_000, 1)
    return ipmf.fit(*data, epsilon=EPSILON * unit**2, start=start, iterations=iterations, **QUICK | settings)


def cross_covariance_errors(trained):
    answer, errors = bridge(SOURCE, TARGET, EPSILON), []
    for direction, exact in (("forward", answer), ("backward", answer.reversed())):
        x = exact.source.sample(30_000, 2)
        errors.append(
            relative_error(Coupling.estimate(x, trained.sample(x, direction, seed=0)).cross, exact.cross)
        )
    return errors


@pytest.mark.parametrize("start", mostly_slow(["independent", "reference", "identity", "ot"]))
def test_every_start_reaches_the_closed_form_both_ways(start):
    assert max(cross_covariance_errors(fitted(start, 10))) < TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("start", ["independent", "reference", "identity"])
def test_without_the_iterations_it_does_not(start):
    assert min(cross_covariance_errors(fitted(start, 0))) > 2 * TOLERANCE


def conditional_errors(trained):
    """Of the gain and of the covariance, the worse of the two directions."""
    answer, errors = bridge(SOURCE, TARGET, EPSILON), []
    for direction, exact in (("forward", answer), ("backward", answer.reversed())):
        x = exact.source.sample(30_000, 2)
        found = Coupling.estimate(x, trained.sample(x, direction, seed=0))
        covariances = found.conditional_covariance, exact.conditional_covariance
        errors.append([relative_error(found.gain, exact.gain), relative_error(*covariances)])
    return np.max(errors, axis=0)


@pytest.mark.slow
def test_the_adversarial_chain_is_right_in_four_calls_and_only_by_its_latent(monkeypatch):
    trained = fitted("independent", 7, solver="adversarial", iteration_rate=0.03, learning_rate=0.04)
    assert conditional_errors(trained).max() < 0.15
    forward = MLP.forward
    monkeypatch.setattr(MLP, "forward", lambda self, x, t, latent: forward(self, x, t, 0 * latent))
    assert conditional_errors(trained)[1] > 0.2


@pytest.mark.slow
def test_the_online_solver_reaches_the_closed_form():
    assert conditional_errors(fitted("identity", 8, solver="online", batch_size=256)).max() < 0.1


@pytest.mark.slow
def test_one_directional_imf_keeps_a_wrong_marginal_that_ipmf_mends():
    def shifted(x_0, x_1):
        return x_0, x_1 + 1

    x = SOURCE.sample(10_000, 2)
    imf, both_ways = (fitted(shifted, 8, schedule=name).sample(x, seed=0).mean(0) for name in ("imf", "ipmf"))
    np.testing.assert_allclose(imf, TARGET.mean + 1, atol=0.2)
    np.testing.assert_allclose(both_ways, TARGET.mean, atol=0.2)


@pytest.mark.slow
def test_one_directional_imf_reaches_the_closed_form_from_true_marginals():
    forward, _ = cross_covariance_errors(fitted("independent", 8, schedule="imf", simulation_steps=16))
    assert forward < 1.5 * TOLERANCE, "the first fit alone is past twice the tolerance"


@pytest.mark.slow
def test_calibration_mends_the_moments_of_a_poor_fit_and_is_saved(tmp_path):
    settings = {"first_steps": 3, "iteration_steps": 1, "iteration_rate": 1e-6, "steps": 6}
    fitted("ot", 8, calibrate=True, out=tmp_path, **settings)
    x, errors = SOURCE.sample(30_000, 2), []
    for trained in (ipmf.load(tmp_path), fitted("ot", 8, calibrate=False, **settings)):
        errors.append(relative_error(np.cov(trained.sample(x, seed=0).T), TARGET.covariance))
    assert errors[0] < 0.05 < 0.3 < errors[1]


@pytest.mark.slow
def test_calibration_drops_a_term_that_the_network_no_longer_needs():
    model = fitted("ot", 2, calibrate=True)._model
    sides = [model.space.encode(law.sample(4000, 1)) for law in (SOURCE, TARGET)]
    marginals = [split(lambda rows, extent="crop", x=x: x[rows], len(x), 0) for x in sides]
    model.linear_drift(0).matrix += torch.eye(sides[0].shape[1])
    model.linear_drift(0).shift += 1
    calibrate(Trainer(model, Settings(**model.settings), None), 0, marginals)
    y = ipmf.Bridge(model).sample(SOURCE.sample(20_000, 2), seed=0, keep_bounds=False)
    assert relative_error(np.cov(y.T), TARGET.covariance) < 0.15


@pytest.mark.slow
def test_units_do_not_change_the_problem():
    x, settings = SOURCE.sample(100, 2), {"precision": "float32", "first_steps": 20, "iteration_steps": 10}
    plain, scaled = (
        fitted("independent", 1, unit, **settings).sample(unit * x, seed=0) / unit for unit in (1, 1e-4)
    )
    np.testing.assert_allclose(scaled, plain, atol=0.01)


@pytest.mark.slow
def test_a_tolerance_stops_the_run_once_the_coupling_settles():
    history = fitted("independent", 30, tolerance=0.003).history
    changes = [
        max(record[way]["coupling_change"] for way in ("forward", "backward")) for record in history[1:]
    ]
    assert 1 < len(changes) < 30
    assert changes[-1] < 0.003 <= min(changes[:-1])


@pytest.mark.slow
def test_pixels_are_translated_and_keep_what_both_sides_share():
    trained = ipmf.fit(
        bars(600, 0, False),
        bars(600, 1, True),
        encoder="none",
        width=16,
        iterations=1,
        first_steps=250,
        iteration_steps=20,
        batch_size=32,
        match_size=256,
        progress=False,
    )
    x = bars(100, 2, False)
    y = trained.sample(x, seed=0).astype(float)
    assert upright_share(y) > 0.85
    assert (y.sum((1, 2)).argmax(1) == x.sum((1, 2)).argmax(1)).mean() > 0.7, "chance is a third"


@pytest.mark.slow
def test_the_plain_recipe_of_dsbm_reaches_the_closed_form_too():
    recipe = {
        "precondition": False,
        "optimiser": "adam",
        "sampler": "euler",
        "steps": 32,
        "simulation_steps": 16,
    }
    trained = fitted("independent", 6, learning_rate=0.005, iteration_rate=0.005, **recipe)
    assert max(cross_covariance_errors(trained)) < 2 * TOLERANCE
