import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore import BitMatrix
from bitstore.kernels.picking import pick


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
