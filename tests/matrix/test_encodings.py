import numpy as np
import pytest
from hypothesis import given, strategies as st

from bitstore import BitMatrix, BitstoreError
from bitstore.matrix.encodings import ENCODINGS, as_integers, as_numbers, count_features


@given(st.integers(1, 200), st.sampled_from(list(ENCODINGS)), st.integers(0, 99))
def test_position_p_counts_two_to_the_p(n_nodes, encoding, seed):
    bits, size = np.random.default_rng(seed).integers(2, size=(3, n_nodes)), ENCODINGS[encoding]
    expected = [
        [sum(bit << p for p, bit in enumerate(row[at : at + size])) for at in range(0, n_nodes, size)]
        for row in bits.tolist()
    ]
    words = BitMatrix.from_bits(bits).words()
    assert as_integers(words, n_nodes, encoding).tolist() == expected
    scaled = np.array(expected, float) / (1 if size == 1 else 2.0**size)
    assert np.allclose(as_numbers(words, n_nodes, encoding, np.float64), scaled, rtol=1e-15, atol=0)


def test_the_papers_examples():
    assert as_integers(BitMatrix.from_bits([[1, 0, 1]]).words(), 3, "words8").tolist() == [[5]]
    assert count_features(100_000, "words64") == 1563


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("encoding", list(ENCODINGS)[1:])
def test_a_full_word_stays_below_one(encoding, dtype):
    numbers = as_numbers(np.full((1, 1), 2**64 - 1, np.uint64), 64, encoding, dtype)
    assert numbers.dtype == dtype and (numbers > 0.99).all() and (numbers < 1).all()


def test_an_unknown_encoding_lists_the_known():
    with pytest.raises(BitstoreError, match="bits, words8, words16, words32, words64"):
        count_features(64, "words")
