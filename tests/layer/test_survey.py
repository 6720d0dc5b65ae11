import numpy as np
from hypothesis import given, strategies as st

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
