import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from bitstore.kernels.hamming import add_hamming, hamming
from bitstore.kernels.picking import pick_nodes


def random_words(rng, *shape):
    return rng.integers(2**64, size=shape, dtype=np.uint64)


@given(st.integers(0, 70), st.integers(0, 70), st.integers(1, 300))
@example(1030, 33, 129)
def test_distances_equal_numpy(n_a, n_b, n_words):
    rng = np.random.default_rng(0)
    a, b = random_words(rng, n_a, n_words), random_words(rng, n_b, 2 * n_words)[:, ::2]
    np.testing.assert_array_equal(hamming(a, b), np.bitwise_count(a[:, None] ^ b).sum(axis=2))


def test_distances_add_up_over_a_million_nodes():
    zeros = np.zeros((13, 8192), np.uint64)
    distances = hamming(zeros, ~zeros)
    add_hamming(zeros, ~zeros, distances)
    assert (distances == 2**20).all()


def test_unequal_widths_are_refused():
    with pytest.raises(ValueError, match="shapes"):
        hamming(np.zeros((2, 3), np.uint64), np.zeros((2, 4), np.uint64))


@given(st.lists(st.integers(0, 191), min_size=1, max_size=150), st.integers(0, 100))
def test_picked_nodes_equal_numpy(nodes, first):
    words, picked = random_words(np.random.default_rng(0), 5, 3), np.zeros((5, 4), np.uint64)
    pick_nodes(words, np.array(nodes), first, picked)
    expected = np.zeros((5, 256), np.uint8)
    expected[:, first : first + len(nodes)] = np.unpackbits(words.view(np.uint8), 1, bitorder="little")[
        :, nodes
    ]
    np.testing.assert_array_equal(np.unpackbits(picked.view(np.uint8), 1, bitorder="little"), expected)
