"""A kind of data that the package does not know is added from outside: compositions, whose parts sum to 1."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import torch
from support import TINY

import ipmf
from ipmf import kinds
from ipmf.data.arrays import ArraySpace, fingerprint
from ipmf.data.samples import Table
from ipmf.data.space import SPACES
from ipmf.training.kind import Fitted, Kind

SOURCE, TARGET = (20, 5, 5), (3, 6, 12)  # The parameters of two Dirichlet laws.


class Shares(Table):
    """Rows of positive numbers that sum to 1. The class is what tells them from any other table."""


@dataclass(frozen=True)
class SimplexSpace(ArraySpace):
    """A state is the logarithm of each part over the last, so every state decodes to a composition."""

    kind: ClassVar[str] = "simplex"
    shape: tuple[int, ...]
    scale: float

    def tensor_shape(self, side):
        return (self.shape[0] + 1,)

    def from_units(self, values, t=1):
        return (values[:, :-1] / values[:, -1:]).log() / self.scale

    def to_units(self, states, t=1):
        return torch.nn.functional.pad(states * self.scale, (0, 1)).softmax(1)

    def describe(self, with_range=True):
        return f"compositions of {self.shape[0] + 1} parts"


class Compositions(Kind):
    name, spaces = "compositions", (SimplexSpace,)

    def claim(self, sides, options):
        return sides if all(isinstance(each, Shares) for each in sides) else None

    def fit(self, sides, options):
        rows = np.concatenate([each.values for each in sides])
        ratios = np.log(rows[:, :-1] / rows[:, -1:])
        space = options.base or SimplexSpace(ratios.shape[1:], float(ratios.var(0).mean() ** 0.5))
        return Fitted(space, "none", sides, [*map(fingerprint, sides)], [])


def shares(law, count, seed):
    return Shares("shares", np.random.default_rng(seed).dirichlet(law, count))


@pytest.fixture(scope="module")
def registered():
    kinds.register(kind := Compositions())
    yield
    kinds.KINDS.remove(kind)
    del SPACES[SimplexSpace.kind]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tmp_path_factory.mktemp("compositions")


@pytest.fixture(scope="module")
def bridge(registered, run):
    return ipmf.fit(shares(SOURCE, 2000, 0), shares(TARGET, 2000, 1), out=run, **TINY)


@pytest.mark.parametrize(
    ("direction", "laws"), [("forward", (SOURCE, TARGET)), ("backward", (TARGET, SOURCE))]
)
def test_outputs_are_compositions_with_the_destinations_law(bridge, direction, laws):
    x, real = (shares(law, 4000, seed) for seed, law in enumerate(laws, 2))
    y = bridge.sample(x, direction, seed=0)
    assert y.shape == x.values.shape and (y > 0).all()
    np.testing.assert_allclose(y.sum(1), 1)
    np.testing.assert_allclose(y.mean(0), real.values.mean(0), atol=0.015)
    np.testing.assert_allclose(y.std(0), real.values.std(0), rtol=0.1)
    assert np.corrcoef(x.values[:, 1], y[:, 1])[0, 1] > 0.3, "independent draws have 0"


def test_a_path_stays_on_the_simplex(bridge):
    path = bridge.trajectory(shares(SOURCE, 50, 2), [0, 0.3, 0.7, 1], seed=0)
    assert (path > 0).all()
    np.testing.assert_allclose(path.sum(2), 1)


def test_the_model_is_saved_and_loaded_with_its_space(bridge, run, tmp_path):
    bridge.save(path := tmp_path / "model.safetensors")
    x = shares(SOURCE, 50, 2)
    for loaded in (ipmf.load(path), ipmf.load(run)):
        assert "compositions of 3 parts" in repr(loaded)
        np.testing.assert_array_equal(loaded.sample(x, seed=0), bridge.sample(x, seed=0))


def test_other_data_keeps_its_kind(registered):
    x, y = (shares(law, 50, 0).values for law in (SOURCE, TARGET))
    assert "vectors of shape (3,)" in repr(ipmf.fit(x, y, **TINY))
