"""What is exactly true of every real sample is true of outputs."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy import sparse
from support import TINY

import ipmf
from ipmf.tables.support import Support


def invoices(shift, seed, count=300):
    random = np.random.default_rng(seed)
    start = random.integers(20, 60, count) + shift
    goods, freight = (random.gamma(4, scale, count).round(2) for scale in (20 + shift, 5))
    table = pd.DataFrame({"start": start, "end": start + random.poisson(2, count), "goods": goods})
    return table.assign(freight=freight, total=(goods + freight).round(2))


def reloaded(bridge, folder):
    bridge.save(folder / "model.safetensors")
    return ipmf.load(folder / "model.safetensors")


def test_sums_and_orders_hold_and_a_gap_stays_one(tmp_path):
    bridge, x = reloaded(ipmf.fit(invoices(0, 0), invoices(5, 1), **TINY), tmp_path), invoices(0, 2)
    for y in (bridge.sample(x, seed=0), pd.DataFrame(bridge.module()(torch.tensor(x.values)), columns=[*x])):
        np.testing.assert_allclose(y.goods + y.freight, y.total, atol=1e-9)
        assert (y.end >= y.start).all()
    raw = bridge.sample(x, seed=0, keep_bounds=False)
    assert (raw.end < raw.start).any()
    assert bridge.sample(x.assign(goods=np.nan), seed=0).isna().sum().tolist() == [0, 0, len(x), 0, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_shares_stay_on_their_simplex(dtype, random):
    x, y = (random.dirichlet(each, 300).astype(dtype) for each in ([1, 1, 1, 1], [0.3, 2, 0.3, 1]))
    made = ipmf.fit(x, y, **TINY).sample(x, seed=0)
    np.testing.assert_allclose(made.sum(1), 1, atol=1e-5)
    assert made.min() >= 0


@pytest.mark.parametrize("condition", [None, "kind"])
def test_a_kind_keeps_the_value_that_it_always_has(condition, random, tmp_path):
    def cells(gain):
        kind = random.choice(["b", "t"], 300)
        marker = gain * random.gamma(2, 1, 300) * (kind == "t")
        return pd.DataFrame({"kind": kind, "marker": marker, "other": random.normal(size=300)})

    x = cells(1)
    made = reloaded(ipmf.fit(x, cells(2), condition=condition, **TINY), tmp_path).sample(x, seed=0)
    assert (made.kind == "b").sum() > 100
    assert not made.marker[made.kind == "b"].any()
    assert (made.marker[made.kind == "t"] > 0).mean() > 0.5


def test_exact_zeros_among_shares_stay(random):
    parts = random.gamma(2, 1, (2, 400, 4)) * (random.random((2, 400, 4)) < [1, 0.6, 0.6, 0.6])
    x, y = parts / parts.sum(2, keepdims=True)
    made = ipmf.fit(x, y, **TINY).sample(x, seed=0)
    np.testing.assert_allclose(made.sum(1), 1, atol=1e-9)
    np.testing.assert_allclose((made == 0).mean(0), (y == 0).mean(0), atol=0.08)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_onnx_keeps_the_support_and_stretched_clusters(random, tmp_path, cli):
    x, y = (invoices(k, k).assign(dose=random.normal(random.choice([1, 90], 300), 0.5)) for k in (0, 5))
    bridge, rows = ipmf.fit(x, y, standardise=True, **TINY), np.float32(x)
    assert bridge._model.space.scales.quantiles
    bridge.save(tmp_path / "model.safetensors")
    flags = "--out", tmp_path / "model.onnx", "--deterministic", "--steps", 2
    assert cli("export", tmp_path / "model.safetensors", *flags).status == 0
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": rows})
    assert np.isclose(found, bridge.sample(rows, deterministic=True, steps=2), atol=0.03).mean() > 0.99


def test_what_holds_only_by_chance_is_no_constraint(random):
    rare = np.zeros(200)
    rare[:3] = 1
    apart = np.column_stack([random.normal(size=200), random.normal(50, 1, 200), rare])
    assert Support.of(apart, [np.arange(200) >= 100]) is None
    assert Support.of(random.normal(size=(6, 10)), []) is None, "few rows lie in a subspace"
    either = np.where(np.eye(2)[random.integers(2, size=200)], random.normal(size=(200, 2)), np.nan)
    assert Support.of(either, []) is None, "columns that are never filled together have no order"


def test_voxels_outside_a_mask_stay_zero_but_spikes_may_come_anywhere(random, tmp_path):
    inside = np.indices((4, 4, 4)).sum(0) < 5
    x, y = (inside * random.normal(mean, 1, (20, 4, 4, 4)) for mean in (5, 8))
    made = reloaded(ipmf.fit(x, y, layout="n d h w", **TINY), tmp_path).sample(x, seed=0)
    assert not made[:, ~inside].any()
    assert made[:, inside].all()
    spikes = (random.random((20, 64)) < 0.02) * random.gamma(5, 1, (20, 64))
    assert not ipmf.fit(spikes, spikes, layout="n l", **TINY)._model.postprocessors


def test_rare_values_come_out_as_often_as_they_are_found(random):
    claims = np.repeat([0, 1, 7], [294, 4, 2])
    table = pd.DataFrame({"x": random.normal(size=300), "claim": claims})
    made = ipmf.fit(table, table, held_out=2, **TINY).sample(pd.concat([table] * 20), seed=0).claim
    assert (made == 1).sum() == pytest.approx(80, rel=0.5)
    assert (made == 7).sum() == pytest.approx(40, rel=0.5)
    counts = sparse.csr_matrix(random.poisson(0.015, (200, 300)).astype("float32"))
    assert ipmf.fit(counts, counts, **TINY).sample(counts, seed=0).sum() == pytest.approx(
        counts.sum(), rel=0.25
    )
