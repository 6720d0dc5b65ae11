import numpy as np
import pytest
from hypothesis import example, given, strategies as st

from bitstore.kernels.hamming import (
    add_by_lookups,
    add_by_parities,
    add_by_rows,
    add_hamming,
    add_lower_hamming,
    hamming,
    mirror,
)
from bitstore.kernels.simd import COUNTS_BITS, read_only


def random_words(rng, *shape):
    return rng.integers(2**64, size=shape, dtype=np.uint64)


@given(st.integers(0, 70), st.integers(0, 70), st.integers(1, 300))
@example(1030, 33, 129)
def test_distances_equal_numpy(n_a, n_b, n_words):
    rng = np.random.default_rng(0)
    a, b = random_words(rng, n_a, n_words), random_words(rng, n_b, 2 * n_words)[:, ::2]
    np.testing.assert_array_equal(hamming(a, b), np.bitwise_count(a[:, None] ^ b).sum(axis=2))


METHODS = [
    add_by_rows,
    add_by_lookups,
    pytest.param(
        add_by_parities, marks=pytest.mark.skipif(not COUNTS_BITS, reason="needs AVX-512's popcount")
    ),
]


@pytest.mark.parametrize("method", METHODS)
@given(st.integers(1, 70), st.integers(1, 140), st.integers(1, 300), st.sampled_from(["random", "opposite"]))
@example(1030, 129, 131, "random")
@example(5, 129, 1100, "opposite")  # every count at its largest
def test_each_method_adds_what_numpy_counts(method, n_a, n_b, n_words, bits):
    rng = np.random.default_rng(0)
    a, b = random_words(rng, n_a, n_words), random_words(rng, n_b, n_words)
    if bits == "opposite":
        a[:], b[:] = a[0], ~a[0]
    start, stop, times = n_a % 3 * n_words // 7, n_words - n_b % 2 * n_words // 5, 1 + n_words % 32
    fenced = np.full((n_a + 2, n_b + 4), 7, np.int32)
    method(read_only(a, np.uint64), read_only(b, np.uint64), fenced[1:-1], 3, start, stop, times)
    counts = [times * np.bitwise_count(row ^ b)[:, start:stop].sum(axis=1) for row in a]
    np.testing.assert_array_equal(fenced - 7, np.pad(counts, ((1, 1), (3, 1))))


@pytest.mark.parametrize("n_rows", [0, 1, 256, 257, 600])
def test_a_mirrored_triangle_of_pieces_equals_numpy(n_rows):
    a, distances = random_words(np.random.default_rng(0), n_rows, 5), np.zeros((n_rows, n_rows), np.int32)
    add_lower_hamming(a[:, :2], distances)
    add_lower_hamming(a[:, 2:], distances)
    mirror(distances)
    np.testing.assert_array_equal(distances, np.bitwise_count(a[:, None] ^ a).sum(axis=2))


def test_distances_add_up_over_a_million_nodes():
    zeros = np.zeros((13, 8192), np.uint64)
    distances = hamming(zeros, ~zeros)
    add_hamming(zeros, ~zeros, distances)
    assert (distances == 2**20).all()


def test_unequal_widths_are_refused():
    with pytest.raises(ValueError, match="shapes"):
        hamming(np.zeros((2, 3), np.uint64), np.zeros((2, 4), np.uint64))
