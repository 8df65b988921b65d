"""With the default epsilon, a row keeps its place."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import TINY, blobs

import ipmf
from ipmf.nn.gradient import GradientMLP
from ipmf.tables.scales import ColumnScales

BRIEF = {
    "iterations": 1,
    "first_steps": 300,
    "iteration_steps": 30,
    "precision": "float32",
    "progress": False,
}


def test_the_gradient_network_has_a_symmetric_jacobian():
    torch.manual_seed(0)
    network, x, t = GradientMLP((5,), 16).double(), torch.randn(1, 5).double(), torch.rand(1).double()
    assert not network(x, t).any()
    torch.nn.init.normal_(network.modulate.weight)
    jacobian = torch.func.jacrev(network)(x, t).view(5, 5)
    assert jacobian.abs().max() > 0.01
    torch.testing.assert_close(jacobian, jacobian.T)


@pytest.mark.parametrize(
    ("given", "network"), [({}, "gradient"), ({"epsilon": 0.3}, "mlp"), ({"start": "identity"}, "mlp")]
)
def test_it_is_the_default_unless_the_method_is_chosen_and_an_init_model_keeps_it(given, network):
    first = ipmf.fit(*blobs(), **TINY | given)
    second = ipmf.fit(*blobs(), init=first, **TINY | {"width": None})
    assert [each._model.network_config["name"] for each in (first, second)] == [network] * 2
    assert (second.epsilon, second._model.components) == (first.epsilon, first._model.components)


def test_a_default_model_converts_to_the_adversarial_solver():
    x, y = blobs()
    chain = ipmf.fit(x, y, init=ipmf.fit(x, y, **TINY), solver="adversarial", **TINY | {"width": None})
    np.testing.assert_allclose(chain.sample(x, seed=0).mean(0), y.mean(0), atol=0.3)


@pytest.mark.slow
def test_a_rising_map_of_each_column_is_found(random):
    def bent(x):  # The gradient of a convex function, and so the optimal map.
        return x + 0.8 * np.tanh(2 * x)

    x, other, new = random.normal(size=(3, 5000, 4))
    found = ipmf.fit(x, bent(other), **BRIEF).sample(new, deterministic=True)
    of_gaussians = np.square(new * bent(other).std() - bent(new)).mean()
    assert np.square(found - bent(new)).mean() < of_gaussians / 3


@pytest.mark.slow
def test_rows_far_from_the_data_follow_the_gaussian_map(random):
    x, y, new = random.normal(size=(3, 2000, 8)) + random.choice([-1, 1], (3, 2000, 1))
    bridge, deficit = ipmf.fit(x, 1 + 1.2 * y, **BRIEF), 4 * (np.arange(8) < 2)
    well, ill = (bridge.sample(rows, seed=0) for rows in (new, new - deficit))
    assert (well - ill)[:, :2].mean() == pytest.approx(1.2 * 4, rel=0.1)


def results(gain, random):
    test = random.integers(3, size=2000)
    value = gain * random.normal(np.take([1, 140, 4.2], test), np.take([0.2, 3, 0.4], test))
    return pd.DataFrame(
        {"test": np.take([*"abc"], test), "value": value.round(2), "age": random.normal(50, 9, 2000)}
    )


def test_tight_clusters_are_stretched_by_a_map_with_an_exact_inverse_and_slopes(random):
    sides = [results(gain, random)[["value", "age"]].to_numpy() for gain in (1, 1.1)]
    scales, x = ColumnScales.of(sides), torch.tensor(sides[0][:200])
    assert [*map(bool, scales.quantiles)] == [True, False]
    spreads, step = x.new_tensor(scales.spreads), 1e-4
    below, at, above = (scales.straightened(scales.bent(x) + k * step * spreads) for k in (-1, 0, 1))
    torch.testing.assert_close(at, x)
    first, second = scales.slopes(x)
    torch.testing.assert_close(first, (above - below) / (2 * step), rtol=1e-3, atol=1e-6)
    torch.testing.assert_close(second, (above - 2 * at + below) / step**2, rtol=1e-2, atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("condition", [None, "test"])
def test_a_high_result_stays_high_within_its_test(condition, random):
    x, y, new = (results(gain, random) for gain in (1, 1.1, 1))
    made = ipmf.fit(x, y, condition=condition, **BRIEF).sample(new, seed=0)
    for _, own in new.groupby("test"):
        assert own.value.corr(made.value[own.index], method="spearman") > 0.7


@pytest.mark.parametrize("layout", [None, "n l"])
def test_few_samples_start_from_the_potential_only_if_they_look_gaussian(layout, random):
    x, y = random.normal(size=(2, 300, 16 if layout else 2))
    targets = 1 + 2 * y, np.sign(y) + 0.05 * y
    starts = [ipmf.fit(x, each, layout=layout, **TINY)._model.settings["start"] for each in targets]
    assert starts == ["potential", "ot"]
