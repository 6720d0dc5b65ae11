import numpy as np
from hypothesis import given, strategies as st

from bitstore import RandomLayer
from bitstore.layer.survey import Ragged
from tests.layer import oracle


@given(st.lists(st.integers(-30, 30), min_size=1, max_size=200), st.integers(1, 40), st.integers(1, 25))
def test_the_distinct_sample_is_the_values_with_the_smallest_hashes(values, step, most):
    numbers, sample = np.array(values, float)[:, None] * [1, -0.0], Ragged.empty(2)
    for start in range(0, len(numbers), step):
        sample = sample.merged(Ragged.of(numbers[start : start + step]), most)
    by_hash = sorted(set(values), key=lambda value: oracle.mix(int(np.float64(value).view(np.uint64))))
    assert sorted(sample.column(0)) == sorted(by_hash[:most])
    assert sample.column(1).tobytes() == np.zeros(1).tobytes()
    assert sorted(Ragged.empty(2).merged(sample, most).column(0)) == sorted(by_hash[:most])


def test_all_that_is_missing_is_one_value():
    numbers = np.array([[np.nan], [-np.nan], [np.inf], [np.nan]])
    numbers.view(np.uint64)[-1] += 1
    sample = Ragged.empty(1).merged(Ragged.of(numbers), 8)
    assert sample.values.tobytes() == np.array([np.nan, np.inf]).tobytes()


def test_a_layers_arrays_do_not_depend_on_the_bits_of_a_nan_or_a_zero(hook):
    """NumPy's sort leaves NaNs with other bits on ARM than on x86."""
    table = np.random.default_rng(0).integers(-1, 2, (300, 3)).astype(float)
    table[::3, 0] = table[:, 2] = np.nan
    table[0, 2] = 1
    expected = RandomLayer().fit(table).layer_.to_record()[1]

    def sort_as_on_arm(values, *args, **options):
        if (values := sort(values, *args, **options)).dtype == np.float64:
            values.view(np.uint64)[np.isnan(values)] = 2**63 - 1
        return values

    sort = np.sort
    hook(np, "sort", sort_as_on_arm)
    arrays = RandomLayer().fit(np.where(table == 0, -0.0, table)).layer_.to_record()[1]
    assert {name: a.tobytes() for name, a in arrays.items()} == {n: a.tobytes() for n, a in expected.items()}
