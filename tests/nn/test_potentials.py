"""Mixture potentials: against exact answers, and under the networks."""

import numpy as np
import pytest
import torch
from support import FIXTURES, TINY, blobs, mostly_slow, relative_error, same_weights, squares, whole_search

import ipmf
from ipmf.core import BrownianBridge, Process
from ipmf.core.samplers import splitting
from ipmf.demos import toys
from ipmf.exact.gaussian import Coupling, Gaussian, bridge
from ipmf.exact.mixtures import Mixtures
from ipmf.nn import potential_fitting as fitting
from ipmf.nn.potential import EllipticalPotential, SphericalPotential

TRUTH = Mixtures(8, 0.1, seed=3)


@pytest.fixture(scope="module")
def mixture_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("mixture")
    with whole_search():
        ipmf.fit(TRUTH.sample_source(10_000, 0), TRUTH.sample_target(10_000, 1), epsilon=0.1, out=out, **TINY)
    return out


@pytest.mark.parametrize("kind", [EllipticalPotential, SphericalPotential])
def test_the_drift_and_the_draws_of_a_known_potential_are_the_true_ones(kind):
    truth = Mixtures(3, 0.7)
    potential, gain = kind(5, 3, 0.7), truth.variance / (truth.variance + 0.7)
    potential.gains[:], potential.means[:] = gain, torch.tensor((1 - gain) * truth.centres)
    if kind is EllipticalPotential:
        potential.axes[:] = torch.linalg.qr(
            torch.randn(5, 3, 3, generator=torch.Generator().manual_seed(0))
        ).Q
        potential.means[:] = (potential.means[:, None] @ potential.axes)[:, 0]
    x = torch.tensor(truth.sample_source(50, 0)).float()
    times = torch.linspace(0, 0.9, 50)
    expected = [truth.drift(row[None].numpy(), float(t))[0] for row, t in zip(x, times, strict=True)]
    np.testing.assert_allclose((potential(x, times) - x) / (1 - times[:, None]), expected, atol=1e-3)
    torch.manual_seed(0)
    process = Process(lambda x, t: torch.zeros_like(x), BrownianBridge(0.7), potential=potential)
    for draw in (potential.sample, lambda x, noise: splitting(process, x, 3, noise)):
        score = truth.cbw_uvp(
            lambda x, draw=draw: draw(torch.tensor(x).float(), torch.randn_like).numpy(), 30
        )
        assert score < 2 * truth.floor(30)


@pytest.mark.parametrize("sampler", mostly_slow([None, "half-noise"]))
@pytest.mark.slow
def test_a_default_run_finds_the_bridge_to_a_mixture_at_small_epsilon(mixture_run, sampler):
    trained = ipmf.load(mixture_run)
    assert TRUTH.cbw_uvp(lambda x: trained.sample(x, steps=16, seed=0, sampler=sampler), 40) < 0.6


@pytest.mark.slow
def test_rotated_gaussians_are_solved_both_ways():
    source, target = Gaussian.random(5, 0, spread=4), Gaussian.random(5, 1, spread=4)
    trained = ipmf.fit(source.sample(20_000, 0), target.sample(20_000, 1), epsilon=0.3, **TINY)
    answer = bridge(source, target, 0.3)
    for direction, exact in (("forward", answer), ("backward", answer.reversed())):
        x = exact.source.sample(30_000, 2)
        found = Coupling.estimate(x, trained.sample(x, direction, seed=0))
        assert relative_error(found.gain, exact.gain) < 0.04
        assert relative_error(found.conditional_covariance, exact.conditional_covariance) < 0.04


@pytest.mark.slow
def test_the_iterations_mend_a_potential_that_does_not_fit(monkeypatch, random):
    monkeypatch.setattr(fitting, "_COMPONENTS", (1, 2))
    source, target = toys.gaussian(4000, random), toys.eight_gaussians(4000, random)
    trained = ipmf.fit(
        source, target, epsilon=0.5, iterations=2, first_steps=150, batch_size=256, calibrate=False
    )

    def miss():
        return np.abs(np.linalg.norm(trained.sample(source, seed=0), axis=1) - 2).mean()

    mended = miss()
    trained._model.directions[0].gate.zero_()
    assert mended < min(0.25, miss() / 2)


@pytest.mark.slow
@whole_search()
def test_many_clusters_get_many_components(random):
    centres = 4 * random.standard_normal((50, 6))
    x, y = random.standard_normal((5000, 6)), centres[random.integers(50, size=5000)]
    y += 0.2 * random.standard_normal(y.shape)
    potential = fitting.fit_potential(torch.tensor(x).float(), torch.tensor(y).float(), 4.0)
    torch.manual_seed(0)
    distances = torch.cdist(
        potential.sample(torch.randn(2000, 6), torch.randn_like), torch.tensor(centres).float()
    )
    assert distances.amin(1).square().mean() == pytest.approx(6 * 0.2**2, rel=0.2)
    assert len(distances.argmin(1).unique()) == 50


def test_a_draw_does_not_depend_on_its_batch_and_ends_the_trajectory(mixture_run):
    trained, x = ipmf.load(mixture_run), TRUTH.sample_source(50, 5)
    y = trained.sample(x, seed=1)
    np.testing.assert_allclose(trained.sample(x, seed=1, batch_size=7), y, atol=1e-4)
    np.testing.assert_allclose(trained.trajectory(x, [1], seed=1)[0], y, atol=1e-4)


@pytest.mark.slow
def test_a_run_with_potentials_resumes_exactly(tmp_path, cli):
    data = blobs(1200)
    ipmf.fit(*data, out=tmp_path / "whole", **TINY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ipmf.training.validation.Validator.measure", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            ipmf.fit(*data, out=tmp_path / "parts", **TINY)
    ipmf.fit(*data, out=tmp_path / "parts", **TINY)
    assert same_weights(*(tmp_path / name / "model.safetensors" for name in ("whole", "parts")))
    assert "components forward" in cli("info", tmp_path / "parts").out


@pytest.mark.slow
def test_a_narrow_column_and_samples_that_come_in_order(random):
    def target(count):
        return np.stack(
            [np.where(np.arange(count) < count // 2, -100, 100), np.zeros(count)], 1
        ) + random.normal(0, (10, 0.3), (count, 2))

    x = random.normal(0, (50, 0.3), (2000, 2))
    y = ipmf.fit(x, target, epsilon=10, **TINY | {"iterations": 0}).sample(x, seed=0)
    assert (y[:, 0] > 0).mean() == pytest.approx(0.5, abs=0.05)
    assert y[:, 1].std() == pytest.approx(0.3, rel=0.1)


@pytest.mark.parametrize("settings", mostly_slow([{}, {"start": "independent"}, {"solver": "adversarial"}]))
def test_a_run_from_a_model_keeps_a_potential(mixture_run, settings):
    data = TRUTH.sample_source(1200, 0), TRUTH.sample_target(1200, 1)
    history = ipmf.fit(*data, init=mixture_run, **TINY | {"width": None} | settings).history
    assert history[-1]["forward"]["potential"] > 1


def test_a_run_from_a_model_says_when_it_drops_the_potential(mixture_run):
    with pytest.warns(UserWarning, match="only correct its potentials"):
        ipmf.fit(
            *(TRUTH.sample_source(99, seed) for seed in (0, 1)),
            init=mixture_run,
            potential=False,
            **TINY | {"width": None},
        )


def test_a_model_with_potentials_gets_a_dial(mixture_run, cli, tmp_path):
    for name, rows in (("a", TRUTH.sample_source(300, 0)), ("b", TRUTH.sample_target(300, 1))):
        np.save(tmp_path / f"{name}.npy", rows)
    (tmp_path / "short.toml").write_text("iterations = 0\nfirst_steps = 10\nbatch_size = 8\nsteps = 4")
    flags = "--out", tmp_path / "study", "--init", mixture_run, "--config", tmp_path / "short.toml"
    assert cli("tradeoff", tmp_path / "a.npy", tmp_path / "b.npy", *flags, "--dial-only").status == 0
    x, before, after = TRUTH.sample_source(9, 2), ipmf.load(mixture_run), ipmf.load(tmp_path / "study")
    np.testing.assert_allclose(after.sample(x, seed=0, similarity=0.5), before.sample(x, seed=0), atol=1e-4)


def test_a_potential_of_format_1_is_saved_again_unchanged_and_can_be_trained_on(tmp_path, random):
    old = ipmf.load(FIXTURES / "format-1" / "potential.safetensors")
    old.save(tmp_path / "again.safetensors")
    x, y = random.standard_normal((2, 1200, 2))
    np.testing.assert_array_equal(
        ipmf.load(tmp_path / "again.safetensors").sample(x, seed=0), old.sample(x, seed=0)
    )
    assert ipmf.fit(x, y, init=old, **TINY | {"width": None}).sample(x, seed=0).std() == pytest.approx(
        1, abs=0.1
    )


@pytest.mark.parametrize(
    ("kind", "epsilon"),
    mostly_slow([("constant column", 1e-4), ("counts", 0.1), ("outlier", 100), ("one point", 1e-4)]),
)
@whole_search()
def test_awkward_data_gives_finite_draws(kind, epsilon, random):
    x, y = random.normal(size=(1100, 3)), random.poisson(2, (1100, 3)).astype(float)
    x[:, 0] *= kind != "constant column"
    y[0] += 1e4 * (kind == "outlier")
    y *= kind != "one point"
    trained = ipmf.fit(x, y, epsilon=epsilon, held_out=8, potential=True, **TINY | {"iterations": 0})
    assert np.isfinite(trained.sample(x, seed=0)).all()
    assert np.isfinite(trained.sample(y, "backward", seed=0)).all()


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ((squares(0), squares(1)), {"encoder": "none"}),
        (blobs(), {}),
        (blobs(2000), {"solver": "adversarial"}),
    ],
)
def test_a_potential_is_refused_where_it_cannot_serve(data, settings):
    with pytest.raises(ipmf.InputError, match="potential is for vectors"):
        ipmf.fit(*data, potential=True, **TINY, **settings)
