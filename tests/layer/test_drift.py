import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.stats import binom

from bitstore.layer import DriftCheck
from bitstore.layer.drift import CHANCE, is_surprising
from bitstore.tables import open_table
from tests.layer.samples import fitted, rich_table


def table(n_rows, seed):
    rng = np.random.default_rng(seed)
    return rich_table(n_rows, seed).assign(
        carat=rng.lognormal(-0.4, 0.6, n_rows),
        income=rng.lognormal(8, 2.5, n_rows),
        rare=2.5 * (np.arange(n_rows) % 200 == 199),
        claims=rng.lognormal(5, 1, n_rows) * (rng.random(n_rows) < 0.1),
    )


@pytest.fixture(scope="module")
def layer():
    return fitted(table(1000, 0), 64)


def remarks(layer, rows):
    check = DriftCheck(layer)
    for block in open_table(rows, like=layer.schema).blocks(170):
        check.add(block)
    return check.remarks()


def test_ordinary_rows_cause_no_remark_even_one_at_a_time_or_years_later(layer):
    rows = table(500, 1)
    assert remarks(layer, rows.assign(seen=rows["seen"] + pd.Timedelta(days=3000))) == []
    assert not any(remarks(layer, rows[row : row + 1]) for row in range(20))


@pytest.mark.parametrize("name", ["size", "colour", "seen", "review", "tags", "embedding", "term"])
def test_a_column_that_is_now_empty_is_named(layer, name):
    [remark] = remarks(layer, table(100, 1).assign(**{name: None}))
    assert remark.startswith(f"Column {name!r} is empty in 100%")


@pytest.mark.parametrize("factor", [200, 1 / 1000])
@pytest.mark.parametrize("name", ["carat", "income", "claims", "rare", "size", "count"])
def test_a_column_in_other_units_is_named(layer, name, factor):
    rows = table(300, 1)
    [remark] = remarks(layer, rows.assign(**{name: rows[name] * factor}))
    assert name in remark
    assert remark.endswith("Check its units.")


def test_one_far_row_and_recoded_levels_are_named(layer):
    assert "'carat' is far outside" in remarks(layer, table(1, 1).assign(carat=700))[0]
    assert (
        "'colour' has a value that training never saw" in remarks(layer, table(50, 1).assign(colour="R"))[0]
    )


def test_sparse_rows_are_checked_like_dense_ones():
    rows = scipy.sparse.random_array((600, 20), density=0.2, rng=0, format="csr")
    layer, scaled = fitted(rows, 64, "pairs"), scipy.sparse.csr_array(rows * np.r_[1000, np.ones(19)])
    assert remarks(layer, rows) == []
    assert len(remarks(layer, scaled)) == 1
    assert remarks(layer, scaled) == remarks(layer, scaled.toarray())


@pytest.mark.parametrize("n_trials", [1, 7, 200, 10**4, 10**7])
@pytest.mark.parametrize("chance", [1e-9, 0.02, 0.5, 0.97, 1])
def test_a_count_is_surprising_from_where_scipy_says_so(n_trials, chance):
    first = int(binom.isf(CHANCE, n_trials, chance)) + 1
    for count in {0, first - 1, first, n_trials} - {n_trials + 1}:
        assert is_surprising(count, n_trials, chance) == (count >= first)
