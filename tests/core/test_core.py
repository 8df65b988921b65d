"""The public core on plain tensors, against exact answers; and that `fit` trains through it."""

import numpy as np
import pytest
import torch
from support import TINY, blobs, relative_error, squares
from torch import nn

import ipmf
from ipmf import Bridge, InputError, core
from ipmf.core import BrownianBridge, adversarial_losses, alternate, matching_loss, minibatch_ot, simulate
from ipmf.core.simulation import SAMPLERS
from ipmf.exact import gaussian
from ipmf.nn import MLP, Endpoint, Moments, UNet, VectorCritic, fit_potential
from ipmf.solvers import SOLVERS

EPSILONS = torch.tensor([0.3, 20.0])
SOURCE, TARGET = gaussian.Gaussian([0, 1], [[1, 3], [3, 50]]), gaussian.Gaussian([2, -5], [[2, -6], [-6, 60]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Exact(nn.Module):
    """The true predictor of the bridge from `a` to `b`, with the noise EPSILONS."""

    def __init__(self, a, b):
        super().__init__()
        unit = EPSILONS.sqrt().double().numpy()
        units = np.outer(unit, unit)
        white = (gaussian.Gaussian(each.mean / unit, each.covariance / units) for each in (a, b))
        self.cross = gaussian.bridge(*white, 1).cross * units
        for name, value in zip(
            "mnabc", (a.mean, b.mean, a.covariance, b.covariance, self.cross), strict=True
        ):
            self.register_buffer(name, torch.tensor(value).float())

    def forward(self, x, t):
        s = t[:, None, None]
        own = (1 - s) ** 2 * self.a + s**2 * self.b + s * (1 - s) * (self.c + self.c.T + EPSILONS.diag())
        gain = torch.linalg.solve(own, (1 - s) * self.c + s * self.b)
        return self.n + ((x - self.m.lerp(self.n, t[:, None]))[:, None] @ gain)[:, 0]


def joint_error(x, y, network):
    """Of the cross-covariance and the destination's covariance, in units of the columns' spreads."""
    found, spreads = np.cov(np.hstack([x, y]).T), np.sqrt(np.diag(network.b))
    wanted = np.vstack([network.cross, network.b])
    return relative_error(*(each / spreads / np.tile(spreads, 2)[:, None] for each in (found[:, 2:], wanted)))


@pytest.mark.parametrize("epsilon", [2.0, np.float32(2), [2.0, 0.5]])
def test_the_reference_is_the_brownian_bridge(epsilon):
    count, t, reference = 100_000, torch.tensor([0.0, 0.25, 1.0]), BrownianBridge(epsilon)
    x_0, x_1 = torch.full((3 * count, 2), -1.0), torch.full((3 * count, 2), 3.0)
    x_t, rates = reference.sample(x_0, x_1, t.repeat(count)).view(count, 3, 2), np.broadcast_to(epsilon, 2)
    np.testing.assert_allclose(x_t.mean(0), [[-1] * 2, [0] * 2, [3] * 2], atol=0.01)
    np.testing.assert_allclose(x_t.var(0), np.outer([0, 0.25 * 0.75, 0], rates), atol=0.01)
    x_u = reference.step(x_t[:, 1], x_1[:count], 0.25, 0.5)
    np.testing.assert_allclose(x_u.var(0), rates / 4, rtol=0.02)


@pytest.mark.parametrize("epsilon", [0, -1, float("nan"), [1, 0]])
def test_a_reference_needs_a_positive_variance(epsilon):
    with pytest.raises(InputError, match="above zero"):
        BrownianBridge(epsilon)


def test_minibatch_ot_is_the_monotone_matching_in_the_references_units():
    x_0, x_1 = torch.randn(2, 50, 2, requires_grad=True)
    for column, epsilon in enumerate(([1e-6, 1e6], [1e6, 1e-6])):
        first, second = minibatch_ot(x_0.double(), x_1.double(), BrownianBridge(epsilon))
        assert first[:, column].argsort().equal(second[:, column].argsort())
        assert second.equal(x_1.double())


def test_the_reference_start_has_the_references_variance():
    x_0, x_1 = core.reference_ends(*torch.randn(2, 50_000, 2), BrownianBridge(EPSILONS))
    np.testing.assert_allclose((x_0 - x_1).var(0), EPSILONS, rtol=0.03)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_sampler_follows_a_variance_for_each_coordinate(sampler):
    network, x = Exact(SOURCE, TARGET), torch.tensor(SOURCE.sample(8000, 0)).float()
    y = simulate(network, x, BrownianBridge(EPSILONS), 64, sampler=sampler)
    assert joint_error(x, y, network) < 0.06


def test_a_simulation_has_gradients_only_on_request():
    network, x, reference = MLP(2), torch.randn(4, 2), BrownianBridge(1)
    assert [simulate(network, x, reference, differentiable=each).requires_grad for each in (False, True)] == [
        False,
        True,
    ]


def test_the_matching_loss_is_least_at_the_true_predictor(random):
    network, gain = Exact(SOURCE, TARGET), torch.zeros(2, requires_grad=True)
    joint = np.block([[SOURCE.covariance, network.cross], [network.cross.T, TARGET.covariance]])
    pairs = random.multivariate_normal([*SOURCE.mean, *TARGET.mean], joint, 100_000)
    x_0, x_1 = torch.tensor(pairs).float().chunk(2, 1)

    def slope(x_0):
        loss = matching_loss(lambda x, t: network(x, t) + gain * x, x_0, x_1, BrownianBridge(EPSILONS))
        return torch.autograd.grad(loss, gain)[0].norm()

    assert slope(x_0) < slope(x_0.flip(0)) / 20


@pytest.mark.slow
def test_the_adversarial_losses_teach_a_generator_the_conditional_law():
    generator, critic, reference = MLP(1, 32, latent=True), VectorCritic((1,)), BrownianBridge(1)
    optimisers = [torch.optim.Adam(each.parameters(), betas=(0.5, 0.9)) for each in (generator, critic)]

    def draw(x, t):
        return generator(x, t, torch.randn_like(x))

    for step in range(300):
        x_0 = torch.randn(256, 1)
        losses = adversarial_losses(
            draw, critic, x_0, 1 + 0.8 * x_0 + 0.5 * torch.randn(256, 1), reference, 1
        )
        for optimiser, loss in zip(optimisers, losses, strict=False):
            optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / 300)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    y = simulate(draw, torch.ones(5000, 1), reference, 1, sampler="bridge")
    assert (y.mean(), y.std()) == pytest.approx((1.8, 0.5), abs=0.07)


@pytest.mark.parametrize(
    ("bidirectional", "later"), [(True, [(11, 1), (10, 0)]), (False, [(0, 10), (10, 0)])]
)
def test_each_direction_learns_from_the_start_and_then_from_real_ends(bidirectional, later):
    seen = []  # A real sample is its side's number, and simulating adds 10.
    alternate(
        lambda side, count: torch.full((count,), side),
        lambda origin, x: x + 10,
        lambda origin, coupling: seen.append(tuple(map(int, coupling(origin, 1)))),
        2,
        bidirectional=bidirectional,
    )
    assert seen == [(0, 1), (1, 0), *later, *later]


@pytest.mark.parametrize("solver", SOLVERS)
def test_fit_trains_through_the_public_functions(solver, monkeypatch):
    for function in (alternate, simulate, adversarial_losses if solver == "adversarial" else matching_loss):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(function, "__code__", (lambda *_, **__: 1 / 0).__code__)
            ipmf.fit(*blobs(), solver=solver, **TINY)


@pytest.fixture
def exact_bridge():
    return Bridge.from_networks(Exact(SOURCE, TARGET), Exact(TARGET, SOURCE), BrownianBridge(EPSILONS), (2,))


def test_a_bridge_of_ones_own_networks_samples_and_scores(exact_bridge):
    for direction, (a, b) in (("forward", (SOURCE, TARGET)), ("backward", (TARGET, SOURCE))):
        x = a.sample(20_000, 0)
        assert joint_error(x, exact_bridge.sample(x, direction, seed=0), Exact(a, b)) < 0.03
    there = exact_bridge.sample(x[:50], "backward", deterministic=True)
    assert relative_error(exact_bridge.sample(there, deterministic=True), x[:50]) < 0.02
    cost = ipmf.evaluate(exact_bridge, SOURCE.sample(600, 1), TARGET.sample(600, 2))["forward"][
        "transport_cost"
    ]
    assert cost["bridge"] == pytest.approx(cost["plan"], rel=0.15)


def test_it_is_saved_and_opened_with_networks_like_its_own(exact_bridge, tmp_path, cli):
    exact_bridge.save(path := tmp_path / "own.safetensors")
    with pytest.raises(InputError, match="network of your own"):
        ipmf.load(path)
    loaded, x = ipmf.load(path, network=Exact(SOURCE, SOURCE)), SOURCE.sample(9, 0)
    for direction in ("forward", "backward"):
        np.testing.assert_array_equal(
            loaded.sample(x, direction, seed=0), exact_bridge.sample(x, direction, seed=0)
        )
    assert "0.55 for column 0, 4.5 for column 1" in cli("info", path).out
    with pytest.raises(InputError, match="trained elsewhere"):
        ipmf.fit(x, x, init=exact_bridge, **TINY)


@pytest.mark.parametrize("images", [False, True])
def test_ipmfs_own_networks_open_by_themselves_and_give_what_they_predict(images, tmp_path):
    networks = [UNet((3, 12, 12)) if images else MLP(3, depth=1) for _ in range(2)]
    for network, value in zip(networks, (0.5, -0.5), strict=True):
        nn.init.constant_(network.leave.bias, value)
    x = squares(0, 2) if images else blobs(2)[0]
    bridge = Bridge.from_networks(*networks, BrownianBridge(1), networks[0].shape, images=images)
    nn.init.zeros_(networks[0].leave.bias)  # The bridge holds copies.
    bridge.save(tmp_path / "model.safetensors")
    found = [ipmf.load(tmp_path).sample(x, direction).mean() for direction in ("forward", "backward")]
    assert found == pytest.approx([191, 64] if images else [0.5, -0.5])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": (4,)}, "forward network failed on a trial batch"),
        ({"backward": MLP(3, latent=True)}, "takes a third argument"),
        ({"forward": MLP(3, latent=True), "backward": MLP(3, latent=True), "sampler": "euler"}, "is a chain"),
        ({"backward": print}, "must be torch modules"),
        ({"reference": 0.5}, r"BrownianBridge\(epsilon\)"),
        ({"reference": BrownianBridge([1, 2])}, r"epsilon has shape \(2,\)"),
        ({"images": True}, "channels, height, width"),
        ({"sampler": "brige"}, "Did you mean 'bridge'"),
    ],
)
def test_networks_that_do_not_fit_are_refused(changes, message):
    arguments = {"forward": MLP(3), "backward": MLP(3), "reference": BrownianBridge(1), "shape": 3}
    with pytest.raises(InputError, match=message):
        Bridge.from_networks(**arguments | changes)


def test_preconditioning_alone_is_the_best_guess_for_independent_gaussians():
    x_0, x_1, reference = torch.randn(50_000, 1), 4 + 2 * torch.randn(50_000, 1), BrownianBridge(0.5)
    network = Endpoint(MLP(1), Moments.of(x_0), Moments.of(x_1), reference)
    assert matching_loss(network, x_0, x_1, reference, unit=network.spread).item() == pytest.approx(
        1, abs=0.02
    )


def test_a_potential_is_a_network_for_the_core():
    x, y, reference = torch.randn(8000, 1), 4 + 2 * torch.randn(8000, 1), BrownianBridge(0.5)
    found = gaussian.Coupling.estimate(x, simulate(fit_potential(x, y, 0.5), x, reference))
    exact = gaussian.bridge(gaussian.Gaussian(0, 1), gaussian.Gaussian(4, 4), 0.5)
    assert (found.gain, found.conditional_covariance) == (
        pytest.approx(exact.gain, rel=0.05),
        pytest.approx(exact.conditional_covariance, rel=0.08),
    )
