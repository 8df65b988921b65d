"""Tables in unlike units, with heavy tails, bounds and whole numbers."""

import numpy as np
import pandas as pd
import pytest
import torch
import torchsde
from scipy.stats import ks_2samp
from support import TINY

import ipmf
from ipmf.exact.gaussian import Coupling, Gaussian, bridge
from ipmf.io.inputs import read
from ipmf.tables.scores import TableScores
from ipmf.tables.statistics import fit_vector_space

SPREADS = np.array([20_000, 10, 0.1])
BRIEF = TINY | {"iterations": 0, "steps": 8, "calibrate": False}


def people(count, side):
    random = np.random.default_rng([count, side])
    return pd.DataFrame(
        {
            "income": random.lognormal(10 + side, 1.5, count),
            "age": random.normal(40 + 5 * side, 10, count),
            "ratio": random.beta(1, 3 - side, count),
            "children": random.poisson(1 + side, count),
            "year": 2020,
        }
    )


@pytest.fixture(scope="module")
def of_people(tmp_path_factory):
    out = tmp_path_factory.mktemp("people")
    ipmf.fit(people(4000, 0), people(4000, 1), out=out, network="mlp", **BRIEF)
    return out


def test_unlike_units_give_the_exact_bridge_for_a_noise_scaled_to_each_column(random, capsys):
    x, y = (random.standard_normal((3, 20_000, 3))[0] * SPREADS + shift * SPREADS for shift in (0, 1))
    trained = ipmf.fit(x, y, verbose=True, **BRIEF | {"progress": True})
    assert "of each column's own variance" in capsys.readouterr().err
    answer = bridge(Gaussian(np.zeros(3), np.eye(3)), Gaussian(np.ones(3), np.eye(3)), trained.epsilon)
    found = Coupling.estimate(x / SPREADS, trained.sample(x, seed=0) / SPREADS)
    np.testing.assert_allclose(found.gain, answer.gain, atol=0.04)
    np.testing.assert_allclose(found.conditional_covariance, answer.conditional_covariance, atol=0.02)


def test_a_given_epsilon_stays_white_and_is_warned_of_where_it_swamps_a_column(random):
    x, y = (
        pd.DataFrame(side * SPREADS, columns=["income", "age", "ratio"])
        for side in random.standard_normal((2, 300, 3))
    )
    with pytest.warns(UserWarning, match="epsilon 1 swamps 'ratio'"):
        trained = ipmf.fit(x, y, epsilon=1, **BRIEF)
    assert (trained.sde().g(0, torch.zeros(1, 3)) == 1).all()
    with pytest.warns(UserWarning, match="the epsilon that is given is white"):
        tuned = ipmf.fit(x, y, init=ipmf.fit(x, y, **BRIEF), epsilon=0.0025, **BRIEF | {"width": None})
    assert tuned.sde().g(0, torch.zeros(1, 3)) == pytest.approx(0.05)
    relative = ipmf.fit(x, y, epsilon=1, standardise=True, **BRIEF)
    np.testing.assert_allclose(relative.sde().g(0, torch.zeros(1, 3))[0], SPREADS, rtol=0.1)


@pytest.mark.slow
def test_the_default_epsilon_does_not_widen_the_middle_of_the_path(random):
    x, y = random.standard_normal((2, 6000, 40)) * np.geomspace(10, 1.5, 40)
    middle = ipmf.fit(x, y, **BRIEF).trajectory(x, [0.5], seed=0)[0]
    assert (middle.var(0) / x.var(0)).max() < 1.12


def test_heavy_tails_and_constants_come_out_right(of_people):
    trained, real = ipmf.load(of_people), people(3000, 1)
    y = trained.sample(people(3000, 0), seed=0)
    assert max(ks_2samp(y[name], real[name]).statistic for name in ("income", "age")) < 0.07
    assert (y.year == 2020).all()


def test_the_sde_and_the_module_of_bent_columns_agree_with_sample(of_people):
    trained, x = ipmf.load(of_people, device="cpu"), people(3000, 0)
    start, expected = torch.tensor(x.to_numpy(float)), np.log(trained.sample(x, seed=0).income.clip(100))
    torch.manual_seed(0)
    motion = torchsde.BrownianInterval(0, 1, start.shape, torch.float64, entropy=0)
    for y in (
        torchsde.sdeint(trained.sde(), start, [0, 1], motion, "euler", 2**-6)[-1],
        trained.module()(start),
    ):
        assert y[:, 0].clip(100).log().mean() == pytest.approx(expected.mean(), abs=0.06)


def test_bounds_are_kept_unless_raw_values_are_asked_for(of_people, cli, tmp_path):
    trained, x = ipmf.load(of_people), people(1999, 0)
    kept, raw = (trained.sample(x, seed=0, keep_bounds=keep) for keep in (None, False))
    assert kept.ratio.between(0, 1).all() and kept.children.dtype == x.children.dtype
    assert not raw.ratio.between(0, 1).all() and (raw.children < 0).any()
    x.to_csv(tmp_path / "x.csv", index=False)
    for flags, expected in (((), kept), (("--keep-bounds",), kept), (("--no-keep-bounds",), raw)):
        cli("translate", of_people, tmp_path / "x.csv", "--out", tmp_path / "y.csv", *flags)
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "y.csv"), expected)


def test_the_column_that_is_wrong_is_named_by_evaluate(random):
    x, y = (pd.DataFrame(side, columns=["a", "b"]) for side in random.standard_normal((2, 1600, 2)))
    y["b"] = np.sign(y.b) + 0.01 * y.b  # An untrained network gives one mode, and not two.
    untrained = BRIEF | {"first_steps": 1, "steps": 32, "held_out": 800}
    warning = "forward outputs differ from real samples by more than sampling explains in 1 column(s): 'b'"
    for plain in (True, False):  # Only a plain run leaves the marginal as the network has it.
        trained = ipmf.fit(x, y, plain=plain, **untrained)
        assert (warning in TableScores.as_text(ipmf.evaluate(trained, x, y, max_points=200))) == plain


def test_the_default_sampler_leaves_no_raw_noise(random):
    x, y = random.standard_normal((500, 1)), np.full((500, 1), 0.5)
    trained = ipmf.fit(x, y, epsilon=1, **BRIEF)
    usual, other = (
        trained.sample(x, seed=0, sampler=name, keep_bounds=False) for name in (None, "half-noise")
    )
    assert usual.std() < 0.01 < 0.1 < other.std()


@pytest.mark.parametrize("rows", [[7], range(7, 87)])
def test_a_code_for_missing_sets_no_scale(random, rows):
    x, y = random.normal(size=(2, 800, 2))
    y[rows, 1] = 99999
    space, tables, _ = fit_vector_space(read(x, "x"), read(y, "y"), None)
    assert [*map(len, tables)] == [800, 800]
    np.testing.assert_allclose(space.encode(x).std(0), 1, atol=0.25)


@pytest.mark.filterwarnings("error", "ignore:The .* outputs differ")  # They are all but untrained.
def test_rare_clusters_zeros_and_long_tails_are_data(random):
    x = random.normal(size=(800, 3))
    y = np.c_[x[:, 0] + 500 * (np.arange(800) < 20), (1000 + x[:, 1]) * (np.arange(800) > 5), np.exp(x[:, 2])]
    np.testing.assert_array_equal(fit_vector_space(read(x, "x"), read(y, "y"), None)[1][1].values, y)
    zeros = (100 + x[:, 0]) * (np.arange(800) > 240)
    ipmf.fit(x[:, 0], (zeros - zeros.mean()) / zeros.std(), **TINY)


@pytest.mark.filterwarnings("error")
def test_vectors_on_another_scale_are_noticed(vector_bridge, random):
    x = random.normal(size=(50, 3))
    vector_bridge.sample(x)
    for wrong in (100 * x, x / 100, x + 100):
        with pytest.warns(UserWarning, match="another scale"):
            vector_bridge.sample(wrong)
    x[4, 1] = 99999
    with pytest.warns(UserWarning, match="holds 99999"):
        vector_bridge.sample(x)


def test_a_code_among_ratings_sets_no_scale(random):
    x = random.integers(1, 6, (300, 3)).astype(float)
    y = x.copy()
    y[:4, 0] = 9996, 9997, 9998, 9999
    space = fit_vector_space(read(x, "x"), read(y, "y"), None)[0]
    np.testing.assert_allclose(space.encode(x).std(0), 1, atol=0.25)
