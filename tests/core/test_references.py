"""Other references than Brownian motion, against their closed forms between Gaussians."""

import math

import numpy as np
import pytest
import torch
import torchsde
from support import TINY, blobs, mostly_slow, relative_error
from torch import nn

import ipmf
from ipmf import Bridge, InputError, core
from ipmf.core import BrownianBridge, OrnsteinUhlenbeck, Process, Reference, alternate, simulate
from ipmf.core.simulation import SAMPLERS
from ipmf.exact import references
from ipmf.exact.gaussian import Coupling, Gaussian
from ipmf.nn import MLP, Endpoint, Moments, UNet, fit_potential

LAWS = Gaussian([1, -2], [[1, 0.6], [0.6, 0.8]]), Gaussian([3, 1], [[1.5, -0.7], [-0.7, 0.9]])


class Preserving(Reference):
    """The variance-preserving process of DDPM, whose rate 4 t rises with time."""

    def gain(self, t):
        return (-(t**2)).exp()

    def clock(self, t):
        return (2 * t**2).expm1()


class ExactPreserving(references.Linear):
    def transition(self, t, u):
        return math.exp(t**2 - u**2), 0.5 * (1 - math.exp(2 * (t**2 - u**2)))


def late(t):
    return 0.1 + t**2


CASES = {
    "Ornstein-Uhlenbeck": (OrnsteinUhlenbeck(0.5, rate=2), references.OrnsteinUhlenbeck(0.5, 2)),
    "schedule": (BrownianBridge(0.8, schedule=late), references.Scheduled(0.8, late)),
    "subclass": (Preserving(0.5), ExactPreserving()),
}


@pytest.fixture(params=CASES)
def case(request):
    torch.manual_seed(0)
    return CASES[request.param]


class Exact(nn.Module):
    """The true mean of the far end. Given a latent, it draws that end."""

    def __init__(self, exact, origin):
        super().__init__()
        self.exact, self.origin, self.coupling = exact, origin, exact.bridge(*LAWS)

    def forward(self, x, t, latent=None):
        time = abs(float(t[0]) - self.origin)
        (before, early), (after, rest) = self.exact.transition(0, time), self.exact.transition(time, 1)
        weights = np.kron([before * rest, after * early], np.eye(2)) / (after**2 * early + rest)
        law, far = self.exact.marginal(self.coupling, time), LAWS[1 - self.origin]
        cross = weights @ np.split(self.coupling.joint.covariance, 2, 1)[1 - self.origin]
        gain = np.linalg.solve(law.covariance, cross)
        y = far.mean + (x.numpy() - law.mean) @ gain
        if latent is not None:
            y += latent.numpy() @ np.linalg.cholesky(far.covariance - cross.T @ gain).T
        return torch.from_numpy(y).float()


class Generator(Exact):
    def forward(self, x, t, latent):
        return super().forward(x, t, latent)


class OwnNoise(Exact):
    def forward(self, x, t):
        return super().forward(x, t, torch.randn_like(x))


def starts(origin, count=20_000):
    return torch.tensor(LAWS[origin].sample(count, 5)).float()


def assert_law(x, law, tolerance=0.05):
    assert relative_error(np.cov(np.asarray(x).T), law.covariance) < tolerance
    np.testing.assert_allclose(np.asarray(x).mean(0), law.mean, atol=tolerance)


def assert_coupling(x, y, exact, origin):
    found, answer = Coupling.estimate(x, y), exact.bridge(*LAWS)
    answer = answer.reversed() if origin else answer
    assert relative_error(found.gain, answer.gain) < 0.05
    assert relative_error(found.conditional_covariance, answer.conditional_covariance) < 0.05
    assert_law(y, answer.target)


def test_the_closed_form_agrees_with_a_fine_simulation_of_the_free_process():
    exact, random, steps = references.OrnsteinUhlenbeck(0.5, 2), np.random.default_rng(1), 200
    path = [LAWS[0].sample(20_000, 0)]
    for _ in range(steps):
        path.append((1 - 2 / steps) * path[-1] + (0.5 / steps) ** 0.5 * random.standard_normal(path[0].shape))
    free = Coupling.estimate(path[0], path[-1])
    assert relative_error(exact.bridge(free.source, free.target).cross, free.cross) < 0.05
    assert_law(path[50], exact.marginal(free, 0.25), 0.02)
    assert exact.kl(free) < 1e-3


@pytest.mark.parametrize("origin", [0, 1])
def test_a_reference_joins_the_ends_as_the_closed_form_does(case, origin):
    (reference, exact), answer = case, case[1].bridge(*LAWS)
    x_0, x_1 = torch.tensor(answer.joint.sample(40_000, 0)).float().chunk(2, 1)[:: -1 if origin else 1]
    reference = reference.reversed() if origin else reference
    x_t = reference.sample(x_0, x_1, torch.full((len(x_0),), 0.3))
    assert_law(x_t, exact.marginal(answer, abs(0.3 - origin)), 0.02)
    assert_law(reference.step(x_t, x_1, 0.3, 0.6), exact.marginal(answer, abs(0.6 - origin)), 0.02)
    step = (reference.step(x_t, x_1, 0.3, 0.301, torch.zeros_like(x_t)) - x_t) / 0.001
    assert relative_error(reference.drift(x_t, x_1, 0.3), step) < 0.02


@pytest.mark.parametrize("sampler", mostly_slow(sorted(SAMPLERS, key=lambda name: name != "splitting")))
def test_a_simulation_has_the_exact_coupling_and_midpoint_both_ways(case, sampler):
    reference, exact = case
    for origin, own in enumerate((reference, reference.reversed())):
        path = simulate(Exact(exact, origin), starts(origin), own, 200, sampler=sampler, path=True)
        assert (len(path), path[0].equal(starts(origin))) == (201, True)
        assert_coupling(path[0], path[-1], exact, origin)
        assert_law(path[100], exact.marginal(exact.bridge(*LAWS), 0.5))


def test_a_process_has_the_flow_and_the_drift_of_its_reference(case):
    reference, exact = case
    ahead, back = Process(Exact(exact, 0), reference), Process(Exact(exact, 1), reference.reversed())
    (middle,) = core.probability_flow(ahead, back, starts(0), times=[0.5])
    assert_law(middle, law := exact.marginal(exact.bridge(*LAWS), 0.5))
    score = (law.mean - middle.numpy()) @ np.linalg.inv(law.covariance)
    rate = exact.transition(0.5, 0.5001)[1] / 0.0001
    assert relative_error((ahead.drift(middle, 0.5) + back.drift(middle, 0.5)).numpy() / rate, score) < 0.01


def test_a_potential_and_the_preconditioning_serve_any_reference(case):
    reference, exact = case
    potential = fit_potential(starts(0), starts(1), reference.brownian.epsilon)
    assert_coupling(starts(0), simulate(potential, starts(0), reference), exact, 0)
    wrapped = Bridge.from_networks(potential, potential, reference, 2)
    assert_coupling(starts(0), wrapped.sample(starts(0), seed=0), exact, 0)
    x_0, x_1 = torch.randn(50_000, 1), 4 + 2 * torch.randn(50_000, 1)
    network = Endpoint(MLP(1), Moments.of(x_0), Moments.of(x_1), reference)
    t = 0.99 * torch.rand(len(x_0))
    assert core.matching_loss(network, x_0, x_1, reference, t, network.spread).item() == pytest.approx(
        1, abs=0.03
    )


def fitted(reference):
    sides = [law.sample(30_000, seed) for seed, law in enumerate(LAWS)]
    return ipmf.fit(
        *sides, reference=reference, **TINY | {"iterations": 0, "learning_rate": 1e-3, "steps": 16}
    )


@pytest.mark.parametrize("trained", mostly_slow([False, True]))
def test_a_bridge_follows_its_reference_in_all_that_it_gives(case, trained, tmp_path):
    (reference, exact), networks = case, [Exact(case[1], origin) for origin in (0, 1)]
    bridge = fitted(reference) if trained else Bridge.from_networks(*networks, reference, 2, steps=32)
    bridge.save(tmp_path / "model.safetensors")
    bridge, answer = ipmf.load(tmp_path, network=None if trained else networks), exact.bridge(*LAWS)
    middle = exact.marginal(answer, 0.5)
    assert bridge.epsilon == pytest.approx(reference.epsilon)
    for origin, way in enumerate(("forward", "backward")):
        x = starts(origin)
        assert_coupling(x, bridge.sample(x, way, seed=0), exact, origin)
        for deterministic in (False, True):
            path = bridge.trajectory(x, [0.25, 0.5], way, seed=0, deterministic=deterministic)
            assert_law(path[0], exact.marginal(answer, 0.25))
            assert_law(path[1], middle)
        motion = torchsde.BrownianInterval(0.0, 1.0, size=x.shape, entropy=0)
        assert_law(
            torchsde.sdeint(bridge.sde(way), x, torch.tensor([0, 0.5]), motion, "euler", dt=1 / 128)[1],
            middle,
        )
    points = middle.sample(500, 0)
    assert (
        relative_error(bridge.score(points, 0.5), (middle.mean - points) @ np.linalg.inv(middle.covariance))
        < 0.05
    )
    assert bridge.kl(starts(0), seed=0).mean() == pytest.approx(exact.kl(answer), rel=0.03)


@pytest.mark.parametrize("kind", [Generator, OwnNoise])
def test_wrapped_generators_are_a_chain_that_repeats_and_is_saved(case, kind, tmp_path):
    (reference, exact), networks = case, [kind(case[1], origin) for origin in (0, 1)]
    Bridge.from_networks(*networks, reference, 2, steps=3).save(tmp_path / "model.safetensors")
    bridge = ipmf.load(tmp_path, network=networks)
    for origin, (way, own) in enumerate((("forward", reference), ("backward", reference.reversed()))):
        x = starts(origin)
        assert_coupling(x, y := bridge.sample(x, way, seed=0), exact, origin)
        assert_coupling(x, simulate(OwnNoise(exact, origin), x, own, 3, sampler="bridge"), exact, origin)
        assert y.equal(bridge.sample(x, way, seed=0)) and not y.equal(bridge.sample(x, way, seed=1))
    with pytest.raises(InputError, match="chain of 3 steps"):
        bridge.sample(x, steps=8)


@pytest.mark.parametrize("network", [MLP(3, 8, latent=True), UNet((1, 8, 8), [4, 4], latent=True)])
def test_ipmfs_own_generators_open_by_themselves(network, tmp_path):
    for weight in network.parameters():
        nn.init.normal_(weight, std=0.2)
    bridge, x = (
        Bridge.from_networks(network, network, BrownianBridge(1), network.shape, steps=1),
        torch.zeros(4, *network.shape),
    )
    bridge.save(tmp_path / "model.safetensors")
    assert (y := ipmf.load(tmp_path).sample(x, seed=0)).equal(bridge.sample(x, seed=0))
    assert y.std(0).mean() > 1e-4, "one step has no noise but the latent"


def test_a_critic_sees_the_references_own_states_and_r1_has_its_weight(case):
    (reference, exact), seen = case, []
    x_0, x_1 = torch.tensor(exact.bridge(*LAWS).joint.sample(40_000, 0)).float().chunk(2, 1)

    def critic(x_u, x_t, t):
        seen.append((x_t, t))
        return x_u[:, 0]

    def loss(weight):
        torch.manual_seed(0)
        return core.adversarial_losses(
            lambda x, t: x, critic, x_0, x_1, reference, 2, r1_weight=weight
        ).critic.item()

    assert loss(2) - loss(0) == pytest.approx(2 * (loss(1) - loss(0)), rel=1e-3) and loss(1) > loss(0)
    x_t, t = seen[0]
    assert_law(x_t[t > 0], exact.marginal(exact.bridge(*LAWS), float(t.max())), 0.03)


@pytest.mark.parametrize("start", [core.independent, core.identity, core.minibatch_ot, core.reference_ends])
def test_the_supplied_couplings_go_straight_into_the_loop(start):
    pairs = []

    def draw(side, count):
        return 10 * side + torch.randn(count, 1)

    def project(origin, coupling):
        pairs.append(torch.cat(coupling(origin, 4000), 1))

    alternate(draw, None, project, 0, start, reference=OrnsteinUhlenbeck(2, math.log(2)))
    mean, correlation = {
        core.independent: (0, 0),
        core.identity: (10, 1),
        core.minibatch_ot: (0, 0.99),
        core.reference_ends: (5, 0.5 / (0.25 + 0.75 / math.log(2)) ** 0.5),
    }[start]
    np.testing.assert_allclose(pairs[0].mean(0), [mean, 10], atol=0.1)
    assert pairs[1][:, 1].mean().abs() < 0.1
    assert pairs[0].T.corrcoef()[0, 1] == pytest.approx(correlation, abs=0.05)


def test_a_run_keeps_its_reference(tmp_path):
    ipmf.fit(*blobs(), reference=BrownianBridge(1, [1, 3]), out=tmp_path, **TINY)
    for other in ({"epsilon": 1}, {"reference": BrownianBridge(1, [3, 1])}):
        with pytest.raises(InputError, match="reference: BrownianBridge"):
            ipmf.fit(*blobs(), out=tmp_path, **other, **TINY)
    tuned = ipmf.fit(*blobs(), init=tmp_path, **TINY | {"width": None})
    assert tuned._model.time_change.brownian_time(0.5) == pytest.approx(0.25)


def test_what_is_no_usable_reference_is_refused():
    class Quiet(BrownianBridge):
        def step(self, x_t, x_1, t, u, noise=None):
            return super().step(x_t, x_1, t, u, torch.zeros_like(x_t))

    class Backwards(Preserving):
        def clock(self, t):
            return t * (1.5 - t)

    for make, message in (
        (lambda: Quiet(1), "overrides step"),
        (lambda: Backwards(1), "clock must rise"),
        (lambda: BrownianBridge(1, [1, -1]), "none below zero"),
        (lambda: BrownianBridge(1, "cosine"), "function of t"),
        (lambda: OrnsteinUhlenbeck(1, 100), "at most 6"),
        (lambda: 0.5, "is a float"),
    ):
        for use in (
            lambda reference: ipmf.fit(*blobs(), reference=reference, **TINY),
            lambda reference: Bridge.from_networks(MLP(3), MLP(3), reference, 3),
        ):
            with pytest.raises(InputError, match=message):
                use(make())
    with pytest.raises(InputError, match="either epsilon or a reference"):
        ipmf.fit(*blobs(), reference=BrownianBridge(1), epsilon=1, **TINY)


def test_the_kl_divergence_holds_at_the_strongest_pull():
    exact = references.OrnsteinUhlenbeck(0.5, 6)
    bridge = Bridge.from_networks(Exact(exact, 0), Exact(exact, 1), OrnsteinUhlenbeck(0.5, 6), 2, steps=64)
    assert bridge.kl(starts(0, 4000), seed=0).mean() == pytest.approx(exact.kl(exact.bridge(*LAWS)), rel=0.05)
