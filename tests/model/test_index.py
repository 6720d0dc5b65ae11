from dataclasses import dataclass

import numpy as np
import pytest

import bitstore
from bitstore import BitMatrix, LabelPropagation, NearestNeighbors
from bitstore.model import index
from tests import sizes

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(6300, 4))
BITS = POINTS @ RNG.normal(size=(4, 300)) > RNG.normal(size=300)
X, QUERIES = BitMatrix.from_bits(BITS[:6000]), BitMatrix.from_bits(BITS[6000:])


@dataclass
class Lazy:
    X: BitMatrix
    chunk_rows, scratch = 512, 0

    def read(self, rows, words):
        return self.X.read(rows, words)


@pytest.mark.parametrize("queries", [None, QUERIES], ids=["own rows", "new rows"])
def test_most_neighbours_are_found_with_their_exact_distances(queries):
    distances, rows = NearestNeighbors(10, approximate=True).fit(X).kneighbors(queries)
    exact = NearestNeighbors(10).fit(X).kneighbors(queries)[0]
    asking = BITS[:6000] if queries is None else BITS[6000:]
    np.testing.assert_array_equal(distances, (asking[:, None] != BITS[rows]).sum(axis=2))
    assert 0.95 <= (distances <= exact[:, -1:]).mean() < 1
    assert (np.diff(distances) >= 0).all() and (np.diff(np.sort(rows)) > 0).all()
    assert queries is not None or (rows != np.arange(6000)[:, None]).all()


def test_a_sorted_copy_on_disk_and_a_saved_index_give_the_same(tmp_path, crowd_memory):
    order = RNG.permutation(6000)
    model = NearestNeighbors(approximate=True).fit(BitMatrix.from_words(X[order].words(), 300))
    expected = model.kneighbors()
    assert not np.array_equal(expected, NearestNeighbors().fit(X[order]).kneighbors())
    bitstore.save(model, tmp_path / "model")
    np.testing.assert_equal(bitstore.load(tmp_path / "model").kneighbors(), expected)
    crowd_memory()
    lazy = BitMatrix(Lazy(X), order, range(300))
    np.testing.assert_equal(NearestNeighbors(approximate=True, memory="4GB").fit(lazy).kneighbors(), expected)


def test_copies_of_a_row_are_not_all_compared_and_give_the_exact_result(hook):
    copies, compared, hamming = X[np.arange(6000) % 3], [], index.hamming
    model = NearestNeighbors(approximate=True).fit(copies)

    def counted(a, b):
        compared.append(0 if b is model.predictor_.index.centres else len(a) * len(b))
        return hamming(a, b)

    hook(index, "hamming", counted)
    np.testing.assert_equal(model.kneighbors(), NearestNeighbors().fit(copies).kneighbors())
    assert 0 < sum(compared) <= 6 * 6000


@pytest.mark.parametrize(("n_rows", "k"), [(1, 1), (300, 5), (6000, 400)])
def test_few_rows_or_many_neighbours_still_give_k_rows(n_rows, k):
    distances, rows = NearestNeighbors(k, approximate=True).fit(X[:n_rows]).kneighbors(QUERIES)
    exact = NearestNeighbors(k).fit(X[:n_rows]).kneighbors(QUERIES)[0]
    assert rows.max() < n_rows and (distances <= exact[:, -1:]).mean() >= 0.95


def test_queries_whose_lists_hold_too_few_rows_are_searched_exactly():
    model = NearestNeighbors(900, approximate=True).fit(X)
    model.predictor_.index.probes[900] = 1
    np.testing.assert_equal(model.kneighbors(QUERIES), NearestNeighbors(900).fit(X).kneighbors(QUERIES))


def test_a_large_graph_is_approximate_and_spreads_labels_as_well(shrink):
    truth = (POINTS[:6000, 0] > 0).astype(int)
    y = np.where(np.arange(6000) % 10, -1, truth)
    exact = LabelPropagation().fit(X, y)
    shrink(sizes.SMALL_EXACT_GRAPH)
    quick = LabelPropagation().fit(X, y)
    assert not np.array_equal(quick.label_distributions_, exact.label_distributions_)
    assert abs((quick.transduction_ != truth).mean() - (exact.transduction_ != truth).mean()) < 0.002
