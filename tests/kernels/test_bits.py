import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore import BitMatrix
from bitstore.kernels.bits import padded_transpose, pick, transposed

shapes = st.tuples(st.sampled_from([1, 63, 64, 511, 512, 513, 1100]), st.sampled_from([1, 63, 64, 65, 600]))


@given(shapes, st.integers(0, 99))
def test_transposed_bits_equal_numpys(shape, seed):
    bits = np.random.default_rng(seed).integers(0, 2, shape)
    result = transposed(BitMatrix.from_bits(bits).words())
    np.testing.assert_array_equal(result[: shape[1]], BitMatrix.from_bits(bits.T).words())
    assert not result[shape[1] :].any()


def unpacked(words):
    return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")


@given(st.integers(1, 1100), st.integers(1, 1100), st.integers(0, 99))
def test_a_padded_transpose_takes_the_rows_in_the_given_order(n_rows, n_nodes, seed):
    rng = np.random.default_rng(seed)
    bits, rows = rng.integers(2, size=(n_rows, n_nodes), dtype=np.uint8), rng.permutation(n_rows)
    columns = unpacked(padded_transpose(BitMatrix.from_bits(bits).words(), rows))
    assert (columns[:n_nodes, :n_rows] == bits[rows].T).all() and not columns[n_nodes:].any()


def test_no_rows_give_empty_columns():
    assert transposed(np.empty((0, 3), np.uint64)).shape == (192, 0)


@given(st.sampled_from([0, 1, 8, 9, 70, 1030]), st.integers(1, 400), st.floats(0, 1), st.booleans())
def test_picked_bits_are_numpys(n_rows, n_nodes, share, ascending):
    rng = np.random.default_rng(n_nodes)
    bits = rng.integers(2, size=(n_rows, n_nodes), dtype=np.uint8)
    nodes = np.flatnonzero(rng.random(n_nodes) <= share) if ascending else rng.integers(n_nodes, size=150)
    nodes = nodes if len(nodes) else np.array([n_nodes - 1])
    expected = BitMatrix.from_bits(bits[:, nodes]).words()
    np.testing.assert_array_equal(pick(BitMatrix.from_bits(bits).words(), nodes), expected)


@pytest.mark.parametrize("node", [-1, 128])
def test_a_node_out_of_range_is_refused(node):
    with pytest.raises(ValueError, match="out of range"):
        pick(np.zeros((20, 2), np.uint64), np.array([node]))
