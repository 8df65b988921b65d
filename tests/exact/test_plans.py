"""Finite IPMF, the discrete plans and the mixtures benchmark."""

import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import relative_error

from ipmf import InputError
from ipmf.exact import _sinkhorn, finite, gaussian
from ipmf.exact.discrete import entropic_plan, exact_plan
from ipmf.exact.mixtures import Mixtures


@given(
    st.integers(0, 999),
    st.sampled_from([(9,), (3, 4)]),
    st.floats(0.2, 3),
    st.sampled_from(["independent", "reference", "identity", "random"]),
)
def test_finite_ipmf_reaches_pots_plan(seed, shape, epsilon, start):
    random = np.random.default_rng(seed)
    a, b = random.uniform(0.1, 1, (2, *shape))
    problem = finite.Problem(a, b, epsilon)
    result = problem.ipmf(random.random((a.size, a.size)) if start == "random" else start, 150)
    points = np.argwhere(a) / (np.array(shape) - 1)
    step = np.exp(-ot.dist(points) / epsilon)
    expected = ot.sinkhorn(
        problem.source, problem.target, -np.log(step @ step), 1, stopThr=1e-14, numItermax=10**4
    )
    assert abs(result.plan - expected).sum() / 2 < 1e-8
    assert result.distances[-1] < 1e-8 < result.distances[0]


def test_a_finite_markovian_step_keeps_the_marginals(random):
    plan = random.dirichlet(np.ones(36)).reshape(6, 6)
    after = finite.Problem(np.ones(6), np.ones(6), 0.1).markovian_projection(plan)
    assert_allclose([after.sum(0), after.sum(1)], [plan.sum(0), plan.sum(1)])
    assert abs(after - plan).sum() > 0.1


@pytest.mark.parametrize("start", ["independent", "reference", "identity"])
def test_histograms_with_empty_cells(start):
    assert finite.Problem([1, 2, 0, 0], [0, 1, 1, 3], 0.5).ipmf(start).distances[-1] < 1e-8


def test_the_entropic_plan_nears_the_gaussian_bridge():
    source, target = gaussian.Gaussian.random(2, 0, 3), gaussian.Gaussian.random(2, 1, 3)
    x, y = source.sample(2000, 0), target.sample(1800, 1)
    plan = entropic_plan(x, y, 0.7)
    answer = gaussian.bridge(*(gaussian.Gaussian(z.mean(0), np.cov(z.T)) for z in (x, y)), 0.7)
    found = gaussian.Coupling.estimate(*plan.sample(100_000, 0))
    assert relative_error(found.conditional_covariance, answer.conditional_covariance) < 0.04
    assert relative_error(plan.conditional_means - y.mean(0), (x - x.mean(0)) @ answer.gain.T) < 0.08


def test_at_small_epsilon_in_high_dimension_it_nears_the_exact_plan(random):
    x, y = 3 * random.standard_normal((2, 200, 50), np.float32)
    plan, limit = entropic_plan(x, y, 0.05), exact_plan(x, y)
    assert abs(plan.matrix.sum(0) - 1 / 200).sum() + abs(plan.matrix.sum(1) - 1 / 200).sum() < 1e-4
    assert plan.transport_cost == pytest.approx(limit.transport_cost, abs=0.05)
    assert plan.partners < 1.2


def test_the_exact_plan_on_a_line_sorts(random):
    x, y = random.normal(size=(2, 50))
    assert exact_plan(x, y).transport_cost == pytest.approx(np.mean((np.sort(x) - np.sort(y)) ** 2) / 2)


def test_large_samples_are_cut_with_a_warning(random):
    with pytest.warns(UserWarning, match="30 of the source's 100"):
        assert entropic_plan(random.random(100), random.random(20), 1, max_points=30).matrix.shape == (30, 20)


def test_a_plan_with_wrong_marginals_is_never_returned(monkeypatch, random):
    monkeypatch.setattr(_sinkhorn, "_MOST_ROUNDS", 2)
    with pytest.raises(InputError, match="marginals are still off"):
        entropic_plan(*random.normal(size=(2, 50, 5)), 1e-3)


def test_the_mixtures_sampler_is_the_entropic_plan_of_its_own_marginals():
    truth = Mixtures(2, 1.0, seed=3)
    x = truth.sample_source(1500, 0)
    y = truth.translate(x, 1)
    found = gaussian.Coupling.estimate(*entropic_plan(x, y, 1.0).sample(100_000, 0))
    assert relative_error(found.cross, gaussian.Coupling.estimate(x, y).cross) < 0.1


def test_the_mixtures_drift_carries_the_source_as_the_sampler_does(random):
    truth = Mixtures(4, 0.5)

    def follow(x):
        for t in np.arange(300) / 300:
            x = x + truth.drift(x, t) / 300 + np.sqrt(0.5 / 300) * random.standard_normal(x.shape)
        return x

    assert truth.cbw_uvp(follow, inputs=10) < 0.3
    assert truth.cbw_uvp(lambda x: truth.sample_target(len(x), 0), inputs=10) > 10, (
        "right marginals are not enough"
    )


def test_one_seed_does_not_pair_the_mixtures_sides():
    truth = Mixtures(2, 0.1)
    assert (
        abs(np.corrcoef(truth.sample_source(5000, 0).T, truth.sample_target(5000, 0).T)[:2, 2:]).max() < 0.05
    )
