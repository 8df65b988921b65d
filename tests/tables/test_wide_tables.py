"""Tables too wide for a potential go through principal components, and come back as they came."""

import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import TINY

import ipmf
from ipmf.exact.gaussian import Coupling, Gaussian, bridge
from ipmf.io.inputs import read
from ipmf.tables.summary import ColumnSummary

GENES, BRIEF = 300, TINY | {"iterations": 0, "steps": 8, "components": 4}


def counts(count, side):
    """Cells of two types, with 30 marker genes each. In the target, the last 30 genes are induced."""
    random = np.random.default_rng([count, side])
    rates, kinds = np.full((count, GENES), 0.05), random.integers(2, size=count)
    rates[kinds == 0, :30], rates[kinds == 1, 30:60], rates[:, -30:] = 5, 5, 0.05 + 8 * side
    obs = pd.DataFrame({"kind": kinds}, [f"c{index}" for index in range(count)])
    return anndata.AnnData(sparse.csr_matrix(random.poisson(rates).astype(np.int32)), obs)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("genes")
    ipmf.fit(counts(600, 0), counts(600, 1), out=out, carry=["kind"], **BRIEF)
    return out


@pytest.fixture(scope="module")
def moved(run):
    return ipmf.load(run).sample(counts(400, 0), seed=0)


def test_a_wide_table_is_generated_in_its_own_columns_and_its_run_resumes(tmp_path):
    rows, settings = np.random.default_rng(0).normal(size=(40, GENES)), TINY | {"out": tmp_path}
    ipmf.fit(None, rows, **settings | {"iterations": 0})
    resumed = ipmf.fit(None, rows, **settings)
    assert (resumed.encode(rows, "backward").shape, len(resumed.history)) == (rows.shape, 2)


@pytest.mark.slow
def test_counts_come_back_as_sparse_counts_of_the_same_cell_types(run, moved):
    y, real = moved.X.toarray(), counts(600, 1).X.toarray()
    assert ipmf.load(run).encode(counts(400, 0)).shape == (400, 4)
    assert isinstance(moved.X, sparse.csr_matrix) and y.dtype == np.int32 and y.min() == 0
    assert (y == 0).mean() == pytest.approx((real == 0).mean(), abs=0.01)
    assert y[:, -30:].mean() == pytest.approx(8, rel=0.05) and y.max() < 2 * real.max()
    assert ((y[:, :30].sum(1) < y[:, 30:60].sum(1)) == moved.obs.kind).mean() > 0.9


def test_files_backed_files_and_other_sparse_formats_agree(run, moved, tmp_path, cli):
    trained, cells = ipmf.load(run), counts(400, 0)
    cells.write_h5ad(tmp_path / "x.h5ad")
    assert cli("translate", run, tmp_path / "x.h5ad", "--out", tmp_path / "y.h5ad").status == 0
    by_columns = trained.sample(sparse.csc_array(cells.X), seed=0)
    assert isinstance(by_columns, sparse.csc_array)
    for found in (
        anndata.read_h5ad(tmp_path / "y.h5ad").X,
        trained.sample(anndata.read_h5ad(tmp_path / "x.h5ad", backed="r"), seed=0).X,
        trained.sample(cells[:, ::-1], seed=0).X[:, ::-1],
        by_columns,
    ):
        np.testing.assert_array_equal(found.toarray(), moved.X.toarray())


@pytest.mark.slow
def test_a_sparse_table_is_never_dense_as_a_whole(run):
    trained, x = ipmf.load(run), sparse.vstack([counts(500, 0).X] * 100)
    tracemalloc.start()
    y = trained.sample(x, seed=0, steps=1, batch_size=512)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y.shape == x.shape and peak < 8 * 50_000 * GENES


@pytest.mark.slow
def test_a_given_epsilon_keeps_its_units(random):
    axes = np.linalg.qr(random.standard_normal((GENES, 2))).Q
    x, y = (
        spread * random.standard_normal((3000, 2)) @ axes.T + 0.05 * random.standard_normal((3000, GENES))
        for spread in (10, 20)
    )
    outputs = ipmf.fit(x, y, epsilon=50, **BRIEF | {"components": 2}).sample(x, seed=0)
    found = Coupling.estimate(x @ axes, outputs @ axes)
    exact = bridge(*(Gaussian(np.zeros(2), spread**2 * np.eye(2)) for spread in (10, 20)), 50)
    np.testing.assert_allclose(found.gain, exact.gain, atol=0.1)
    np.testing.assert_allclose(found.conditional_covariance, exact.conditional_covariance, atol=12)


@pytest.mark.slow
def test_a_series_of_genes_gives_counts_at_each_snapshot():
    series = ipmf.fit_series({0: counts(300, 0), 1: counts(300, 1), 2: counts(301, 0)}, **BRIEF)
    there, back = (series.sample(counts(100, 0), 0, end, seed=0).X for end in (1, 2))
    assert there.dtype == back.dtype == np.int32
    assert there[:, -30:].mean() == pytest.approx(8, rel=0.1) and back[:, -30:].mean() < 0.1


def test_a_rare_gene_is_not_capped_at_one():
    x, y = (np.log1p(counts(300, side).X.toarray()) for side in (0, 1))
    x[:, 100] = y[:, 100] = np.where(np.arange(300) < 3, 0.7, 0)
    new = x[:50].copy()
    new[:, 100] = 3
    assert ipmf.fit(x, y, **BRIEF).sample(new, seed=0)[:, 100].mean() == pytest.approx(3, abs=0.5)


@pytest.mark.slow
def test_few_cells_get_one_gaussian_and_many_a_mixture():
    def components(count):
        trained = ipmf.fit(counts(count, 0), counts(count, 1), **BRIEF | {"components": 8})
        return max(trained._model.components)

    assert components(200) == 1 < components(800)


def test_the_extremes_of_a_large_sparse_table_come_from_all_its_rows(monkeypatch):
    monkeypatch.setattr("ipmf.tables.summary._MOST_VALUES", 1)
    x = sparse.vstack([counts(500, 0).X] * 40, "lil")
    x[19_000, 100], x[18_001, 101] = 9, -2
    found = ColumnSummary.of(read(x, "x"))
    np.testing.assert_array_equal([found.least, found.most], [x.toarray().min(0), x.toarray().max(0)])


@pytest.mark.parametrize("replicates", [1, 10])
def test_the_axes_of_a_small_table_keep_its_structure_and_do_not_span_its_rows(replicates):
    random = np.random.default_rng(0)
    factors = random.normal(size=(3, 1000))
    a, b, strangers = (
        random.normal(size=(60, 3)) @ factors + random.normal(mean, 1, (60, 1000)) for mean in (0, 0.3, 0.3)
    )
    a, b = (each.repeat(replicates, 0) + random.normal(0, 0.1, (60 * replicates, 1000)) for each in (a, b))
    model = ipmf.fit(a, b, **TINY)._model
    axes = model.codec.encoder.axes.numpy()

    def left(rows, axes=axes):
        return np.square(rows - rows @ axes.T @ axes).sum(1) / np.square(rows).sum(1)

    members, others = (left(model.space.encode(each).numpy()) for each in (b, strangers))
    assert members.mean() == pytest.approx(others.mean(), rel=0.2)
    assert left(factors, axes[:4]).max() < 0.05
    assert left(np.ones((1, 1000)), axes[:4]) < 0.4, "the shift between the sides"
