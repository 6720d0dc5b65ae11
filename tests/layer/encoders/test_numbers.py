import numpy as np
import pytest

from bitstore.layer.encoders.numbers import without_outliers
from tests.layer.samples import fitted


@pytest.mark.parametrize("kind", ["mixed", "pairs", "dense"])
@pytest.mark.parametrize("far", [[np.finfo(float).min], [999], [-9999, 1e300]])
def test_far_cells_do_not_decide_a_columns_scale(kind, far):
    clean = np.random.default_rng(0).normal(size=(400, 3)) * [1, 5, 0.01]
    dirty = clean.copy()
    dirty[: len(far), :2] = np.array(far)[:, None]

    def distances(table):
        bits = fitted(table, 4096, kind).transform(clean).bits()
        return (bits[2:200] != bits[200:398]).mean(axis=1)

    assert np.corrcoef(distances(clean), distances(dirty))[0, 1] > 0.98


@pytest.mark.filterwarnings("error")
def test_two_far_values_on_one_side_are_told_from_the_rest():
    values = np.r_[np.arange(100.0), 1e20, 1e50][:, None]
    bits = fitted(values, 1024, "mixed").transform(values).bits()
    assert len(np.unique(bits[:101], axis=0)) == 101


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).lognormal(0, 2, 1000),
        np.r_[np.zeros(500), 1, 3, 254],
        np.r_[np.arange(100) % 28, np.full(900, 999)],
        np.r_[np.zeros(99), 1e9],
    ],
)
def test_long_tails_rare_counts_and_common_codes_are_no_outliers(values):
    np.testing.assert_array_equal(without_outliers(values, values), values)


def test_a_no_data_value_is_left_out_however_common_it_is():
    values = np.r_[np.arange(10.0), np.full(10, np.finfo(float).min)]
    np.testing.assert_array_equal(without_outliers(values, values), np.arange(10))
