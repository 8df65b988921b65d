import numpy as np
import pytest
import torch
from scipy import stats
from support import TINY

import ipmf
from ipmf.evaluation.metrics import energy_distance
from ipmf.exact.gaussian import Gaussian, bridge

SOURCE, TARGET = Gaussian.random(2, 0, 3), Gaussian.random(2, 1, 3)
X, Y = SOURCE.sample(1200, 0), TARGET.sample(1200, 1)


def test_energy_distance_against_scipy(random):
    x, y = random.normal(0, 1, 3000), random.normal(1, 2, 2500)
    found = energy_distance(torch.tensor(x)[:, None], torch.tensor(y)[:, None])
    assert found == pytest.approx(stats.energy_distance(x, y) ** 2 / 2, abs=1e-3)


def evaluated(monkeypatch, couple):
    """The figures of a bridge whose sampling is replaced by a Gaussian coupling's conditionals."""
    trained, random = ipmf.fit(X, Y, epsilon=0.5, **TINY), np.random.default_rng(0)
    space = trained._model.space

    def simulate(x, origin, *_):
        c = couple.reversed() if origin else couple
        mean = c.target.mean + (space.decode(x) - c.source.mean) @ c.gain.T
        return space.encode(mean + random.multivariate_normal([0, 0], c.conditional_covariance, len(x)))

    monkeypatch.setattr(trained._model, "simulate", simulate)
    result = ipmf.evaluate(trained, X, Y)
    return [result["forward"], result["backward"]]


def test_the_true_bridge_sits_near_the_floors(monkeypatch):
    for way in evaluated(monkeypatch, bridge(SOURCE, TARGET, 0.5)):
        cost = way.pop("transport_cost")
        assert abs(cost["bridge"] - cost["plan"]) < 3 * cost["floor"] < cost["plan"] / 2
        assert all(figure["bridge"] < 4 * figure["floor"] for figure in way.values())


def test_right_marginals_with_a_wrong_coupling_show(monkeypatch):
    for way in evaluated(monkeypatch, bridge(SOURCE, TARGET, 50)):
        cost, means, marginal = way.values()
        assert cost["bridge"] - cost["plan"] > 4 * cost["floor"]
        assert means["bridge"] > 4 * means["floor"]
        assert marginal["bridge"] < 4 * marginal["floor"]


def test_wrong_marginals_show(monkeypatch):
    forward, _ = evaluated(monkeypatch, bridge(SOURCE, Gaussian(TARGET.mean + 0.5, TARGET.covariance), 0.5))
    assert forward["marginal_error"]["bridge"] > 10 * forward["marginal_error"]["floor"]
