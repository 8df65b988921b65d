import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ipmf import InputError
from ipmf.exact import gaussian
from ipmf.exact.gaussian import Coupling, Gaussian

STARTS = ["independent", "reference", "identity"]
SOURCE, TARGET = Gaussian.random(4, 0, spread=3), Gaussian.random(4, 1, spread=3)
seeds, epsilons = st.integers(0, 10**6), st.floats(0.3, 10)
times = st.sampled_from([1, 2, 7, (0.1, 0.15, 0.8), None])


@st.composite
def problems(draw):
    """A source, a target, and a coupling whose marginals are neither."""
    d = draw(st.integers(1, 4))
    joint = Gaussian.random(2 * d, draw(seeds), spread=4)
    ends = [Gaussian(joint.mean[part], joint.covariance[part, part]) for part in (slice(d), slice(d, None))]
    return (
        Gaussian.random(d, draw(seeds)),
        Gaussian.random(d, draw(seeds)),
        Coupling(*ends, joint.covariance[:d, d:]),
    )


@given(problems(), epsilons, times)
def test_the_bridge_is_optimal_and_markov(problem, epsilon, times):
    answer = gaussian.bridge(*problem[:2], epsilon)
    d = len(answer.cross)
    assert_allclose(-np.linalg.inv(answer.joint.covariance)[d:, :d], np.eye(d) / epsilon, atol=1e-9)
    assert_allclose(gaussian.markovian_projection(answer, epsilon, times).cross, answer.cross, atol=1e-9)


@given(problems(), st.sampled_from(["source", "target"]))
def test_an_ipf_step_sets_a_marginal_and_keeps_the_optimality_matrix(problem, side):
    marginal, _, coupling = problem
    after = gaussian.ipf_projection(coupling, **{side: marginal})
    assert getattr(after, side).kl(marginal) < 1e-20
    assert_allclose(after.optimality, coupling.optimality, atol=1e-9)


@given(problems(), epsilons, times)
def test_a_markovian_step_keeps_the_marginals_and_nears_their_bridge(problem, epsilon, times):
    coupling = problem[2]
    after = gaussian.markovian_projection(coupling, epsilon, times)
    assert after.source.kl(coupling.source) + after.target.kl(coupling.target) < 1e-20
    answer = gaussian.bridge(coupling.source, coupling.target, epsilon).joint
    assert after.joint.kl(answer) < coupling.joint.kl(answer)


@given(problems(), epsilons, st.sampled_from([*STARTS, "random"]), st.integers(1, 3))
def test_ipmf_reaches_the_closed_form_from_any_start(problem, epsilon, start, times):
    source, target, coupling = problem
    last = gaussian.ipmf(source, target, epsilon, coupling if start == "random" else start, 150, times)[-1]
    assert_allclose(last.coupling.cross, gaussian.bridge(source, target, epsilon).cross, atol=1e-8, rtol=0)
    assert (
        max(last.forward_kl, last.reverse_kl, last.source_error, last.target_error, last.optimality_error)
        < 1e-8
    )


@pytest.mark.parametrize("start", STARTS)
def test_in_continuous_time_too(start):
    first, *_, last = gaussian.ipmf(SOURCE, TARGET, 1.5, start, 40, times=None)
    assert first.forward_kl > 1e-4
    assert_allclose(last.coupling.cross, gaussian.bridge(SOURCE, TARGET, 1.5).cross, atol=1e-8, rtol=0)


def test_finer_grids_approach_continuous_time_at_first_order():
    start = gaussian.starting_coupling("independent", SOURCE, TARGET, 0.5)
    limit, coarse, fine = (
        gaussian.markovian_projection(start, 0.5, times).cross for times in (None, 99, 199)
    )
    assert np.linalg.norm(coarse - limit) / np.linalg.norm(fine - limit) == pytest.approx(2, rel=0.05)


def test_a_markovian_step_against_regressions_on_simulated_bridges(random):
    start = gaussian.ipf_projection(Coupling(SOURCE, TARGET, 0.2 * np.triu(np.ones((4, 4)))), source=SOURCE)
    x_0, x_1 = np.hsplit(start.joint.sample(400_000, 1) - start.joint.mean, 2)
    x_t = 0.7 * x_0 + 0.3 * x_1 + np.sqrt(0.5 * 0.21) * random.standard_normal(x_0.shape)
    chained = (
        SOURCE.covariance
        @ np.linalg.lstsq(x_0, x_t, rcond=None)[0]
        @ np.linalg.lstsq(x_t, x_1, rcond=None)[0]
    )
    assert_allclose(gaussian.markovian_projection(start, 0.5, [0.3]).cross, chained, atol=0.015)


def test_kl_against_torch():
    a, b = (
        torch.distributions.MultivariateNormal(*map(torch.tensor, (g.mean, g.covariance)))
        for g in (SOURCE, TARGET)
    )
    assert SOURCE.kl(TARGET) == pytest.approx(float(torch.distributions.kl_divergence(a, b)), rel=1e-10)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Gaussian([0, 0], [[1, 2], [2, 1]]),
        lambda: Gaussian([0, 0], [[1]]),
        lambda: gaussian.bridge(SOURCE, Gaussian(0, 1), 1),
        lambda: gaussian.ipmf(SOURCE, TARGET, 0),
        lambda: gaussian.ipmf(SOURCE, TARGET, 1, times=0),
        lambda: gaussian.ipmf(SOURCE, TARGET, 1, times=[0.5, 0.2]),
        lambda: gaussian.ipmf(SOURCE, TARGET, 1, Coupling(SOURCE, TARGET, 9 * np.eye(4))),
    ],
)
def test_mistakes(call):
    with pytest.raises(InputError):
        call()
