import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore import BitMatrix
from bitstore.kernels.linear import times, transposed_times

shapes = st.tuples(st.sampled_from([1, 63, 64, 511, 513, 1100]), st.sampled_from([1, 63, 64, 65, 600]))


@given(
    shapes, st.sampled_from([1, 2, 3, 8, 17]), st.sampled_from([np.float32, np.float64]), st.integers(0, 99)
)
def test_products_equal_numpys(shape, n_columns, dtype, seed):
    rng = np.random.default_rng(seed)
    bits, weights = rng.integers(0, 2, shape), rng.integers(-999, 999, (shape[1], n_columns))
    products = times(BitMatrix.from_bits(bits).words(), weights.astype(dtype))
    assert products.dtype == dtype
    np.testing.assert_array_equal(products, bits @ weights)
    values = rng.integers(-999, 999, (shape[0], n_columns))
    sums = transposed_times(BitMatrix.from_bits(bits).words(), values.astype(dtype))
    np.testing.assert_array_equal(sums[: shape[1]], bits.T @ values)


def test_weights_of_another_width_never_reach_the_kernel():
    with pytest.raises(ValueError, match="Cannot multiply"):
        times(np.zeros((2, 3), np.uint64), np.zeros((64, 1)))
