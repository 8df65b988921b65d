"""Columns of categories, booleans and missing values keep their meaning in every way of using a model."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from support import TINY, prepared

import ipmf
from ipmf.data.arrays import sampled
from ipmf.io.inputs import read
from ipmf.tables.categories import codes_of
from ipmf.tables.files.text import texts
from ipmf.tables.outliers import clip_outliers
from ipmf.tables.postprocessing import Destination
from ipmf.tables.statistics import fit_vector_space

BRIEF = TINY | {"iterations": 0}


def rows(seed, count=120):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "size": random.normal(seed, 1, count),
            "flag": random.random(count) < 0.5,
            "grade": pd.Categorical(random.integers(1, 4, count)),
            "band": pd.cut(random.random(count), [0, 0.5, 1]),
        }
    )


@pytest.fixture(scope="module")
def bridge():
    return ipmf.fit(rows(0), rows(1), **BRIEF)


def test_levels_that_are_not_text_come_back_as_themselves(bridge):
    pd.testing.assert_series_equal(bridge.sample(rows(0)).dtypes, rows(0).dtypes)


def test_generated_booleans_and_numbered_levels_are_not_text():
    drawn = ipmf.fit(None, rows(1), **BRIEF).generate(200, seed=0)
    assert drawn.flag.dtype == bool and {*drawn.grade} == {1, 2, 3}


def test_one_number_with_categories_is_plotted_against_time(bridge):
    assert bridge.plot(rows(0)).axes[0].get_ylabel() == "size"


def test_a_flat_row_of_numbers_is_one_sample():
    bridge = ipmf.fit(*(rows(seed).assign(other=np.arange(120.0)) for seed in (0, 1)), **BRIEF)
    with pytest.warns(UserWarning, match="lacks the category"):
        assert bridge.sample(np.array([0.5, 3.0])).shape == (2,)


def test_a_start_of_ones_own_sees_codes_and_missing_values():
    seen = []

    def start(x_0, x_1):
        seen.append(x_0)
        return x_0, x_1

    source = rows(0).assign(size=lambda frame: frame["size"].where(frame.flag))
    ipmf.fit(source, rows(1), start=start, **BRIEF)
    assert (
        seen[-1].shape[1] == 4
        and seen[-1][:, 0].isnan().any()
        and {*seen[-1][:, 1:].unique().tolist()} == {0, 1, 2}
    )


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [("grade", pd.Categorical([1, 9] * 60), "'grade' = '9'"), ("size", [0.5, np.nan] * 60, "missing 'size'")],
)
def test_init_refuses_what_its_model_could_never_give(bridge, column, cells, message):
    with pytest.raises(ipmf.InputError, match=message):
        ipmf.fit(rows(0), rows(1).assign(**{column: cells}), init=bridge, **BRIEF | {"width": None})


def test_text_that_one_side_leaves_empty_is_a_category():
    source, target = rows(0).assign(deck=np.nan), rows(1).assign(deck=["a", "b"] * 60)
    assert {*ipmf.fit(source, target, **BRIEF).sample(source, seed=0).deck} == {"a", "b"}


def test_na_is_a_missing_boolean_but_may_be_a_level():
    assert [*texts(["TRUE", "NA", "FALSE"])] == ["True", "", "False"]
    assert [*texts(["EU", "NA"])] == ["EU", "NA"]


def test_arrows_integers_with_missing_values_stay_integers():
    table = pa.table({"count": [1, 2, None, 4] * 30, "size": np.arange(120.0)})
    assert ipmf.fit(table, table, **BRIEF).sample(table, seed=0).schema.types == table.schema.types


def test_outliers_get_a_round_value_and_no_other_rows():
    values = np.append(np.linspace(0.1234, 7.6543, 999), 1e9)[:, None]
    assert [*clip_outliers(read(values, "x"))[0].values[-2:, 0]] == [7.6543, 7.7]


def test_the_only_filled_cell_of_a_column_is_not_in_the_model():
    frame = rows(0).assign(salary=[123457.0] + [np.nan] * 119)
    space = fit_vector_space(read(frame, "a"), read(frame, "b"), None)[0]
    assert "12345" not in str(vars(space))


def test_a_model_that_took_codes_for_numbers_can_be_trained_on():
    numbers = pd.DataFrame({"zip": [8840.0, 10115.0] * 60, "size": np.arange(120.0)})
    first, typed = ipmf.fit(numbers, numbers, **BRIEF), numbers.assign(zip=["08840", "10115"] * 60)
    second = ipmf.fit(typed, typed, init=first, **BRIEF | {"width": None})
    assert second.encode(typed).shape == (120, 2)


def test_shares_that_chance_explains_are_not_mended_at_the_price_of_rows_that_disagree():
    def table(count, share):
        first = np.arange(count) < share * count
        return pd.DataFrame({"flag": first.astype(int), "word": np.where(first, "yes", "no")})

    real = table(200, 0.6)
    setup = prepared(real, real, **TINY)
    problem, model = setup.problem, setup.model

    def postprocessed(share):
        states = problem.space.loader(read(table(3000, share), "rows"), 1)(np.arange(3000))
        states += 0.01 * torch.randn(states.shape, generator=torch.Generator().manual_seed(0))
        model.transport_all = lambda x, *_: states
        model.postprocessors = [Destination(problem, 1).correction(model, 3000, True)] * 2
        return model.postprocess(states.double(), 1).numpy()

    near, far = postprocessed(0.57), postprocessed(0.3)
    np.testing.assert_array_equal(near[:, 0], near[:, 1])
    np.testing.assert_allclose(far.mean(0), 0.6, atol=0.03)


def test_a_long_tail_is_no_outlier_where_only_a_sample_has_a_gap(random):
    values = random.random((60_000, 1))
    unsampled = np.flatnonzero(~np.isin(values[:, 0], sampled(read(values, "x"))))
    values[unsampled[:12], 0] = 2.0 ** np.arange(1, 13)
    table, _, notices = clip_outliers(read(values, "x"))
    assert table.values.max() == 4096 and not notices


def test_a_rare_group_in_a_large_table_is_no_outlier(random):
    values = np.append(random.uniform(0, 10, 100_000), random.normal(500, 5, 400))[:, None]
    assert (clip_outliers(read(values, "x"))[0].values > 400).sum() == 400


def test_a_level_is_known_in_any_case_unless_that_tells_two_apart():
    table = read(pd.DataFrame({"size": [1.0] * 5, "kind": ["MALE", "Female", "mM", "mm", "MM"]}), "x")
    codes, notices = codes_of(table, {"kind": ["female", "mM", "male", "mm"]})
    assert codes["kind"].tolist() == [2, 0, 1, 3, -1] and "knows no 'MM'" in notices[0]
