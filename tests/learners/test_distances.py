import numpy as np
import pytest
from scipy.spatial.distance import cdist

import bitstore
from bitstore import BitMatrix, hamming_distances
from tests.samples import mixed_table


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return bitstore.build(mixed_table(2500), tmp_path_factory.mktemp("distances") / "store", nodes=100)


def counted(X, Y):
    return np.rint(cdist(X.bits(), Y.bits(), "hamming") * X.n_nodes)


def test_distances_of_a_store_equal_scipy_across_tiles(store):
    X, Y = store.bits[:, 3:], store.bits[np.random.default_rng(0).permutation(2500)[:2100], 3:]
    np.testing.assert_array_equal(hamming_distances(X, Y), counted(X, Y))
    np.testing.assert_array_equal(hamming_distances(Y, memory="1GB"), counted(Y, Y))


def test_no_rows_give_no_distances(store):
    assert hamming_distances(store.bits[:0], store.bits[:3]).shape == (0, 3)
    assert hamming_distances(store.bits[:3], store.bits[:0]).shape == (3, 0)
    assert hamming_distances(store.bits[:0]).shape == (0, 0)


def test_other_nodes_are_refused(store):
    other = bitstore.RandomLayer(100, random_state=1).fit_transform(mixed_table(20))
    for X, Y in [(store.bits, other), (store.bits[:, :50], store.bits[:, 50:]), (other, other[:, :99])]:
        with pytest.raises(bitstore.LayerMismatchError, match="same nodes"):
            hamming_distances(X, Y)
    with pytest.raises(bitstore.BitstoreError, match="between bits"):
        hamming_distances(other.words())


def test_a_result_past_the_budget_is_refused():
    with pytest.raises(bitstore.BudgetError, match="fewer rows"):
        hamming_distances(BitMatrix.from_words(np.zeros((30_000, 1), np.uint64), 64), memory="1GB")
