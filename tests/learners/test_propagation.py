import numpy as np
import pytest
from sklearn import semi_supervised
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances

from bitstore import BitMatrix, BitstoreError, LabelPropagation


def on_a_line(positions):
    """Rows whose Hamming distances are those of the positions."""
    return BitMatrix.from_bits(np.array(positions)[:, None] > np.arange(200))


def test_the_fixed_point_is_scikit_learns_on_the_same_graph():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(150, 3))
    bits = (rows @ rng.normal(size=(3, 300)) > rng.normal(size=300)).astype(np.float64)
    y = np.where(np.arange(150) % 6 == 0, rows.argmax(axis=1), -1)
    distances = pairwise_distances(bits, metric="cityblock") + np.diag(np.full(150, np.inf))
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :7]
    near, links = np.take_along_axis(distances, nearest, axis=1), np.zeros((150, 150))
    np.put_along_axis(links, nearest, np.exp(-3 * near / near[:, -1:]), axis=1)
    graph = (links + links.T) / (links + links.T).sum(axis=1, keepdims=True)

    class OnGraph(semi_supervised.LabelPropagation):
        def _build_graph(self):
            return graph

    theirs = OnGraph(tol=1e-10, max_iter=10_000).fit(bits, y)
    ours = LabelPropagation().fit(BitMatrix.from_bits(bits), y)
    np.testing.assert_allclose(ours.label_distributions_, theirs.label_distributions_, atol=1e-6)
    np.testing.assert_array_equal(ours.transduction_, theirs.transduction_)
    np.testing.assert_allclose(ours.confidence_, theirs.label_distributions_.max(axis=1), atol=1e-6)


def test_labels_follow_the_graph_and_given_ones_stay():
    X = on_a_line([*range(0, 40, 2), *range(50, 60, 2)])
    y = ["near", *[None] * 19, "far", None, "far", "near", "far"]
    model = LabelPropagation(2).fit(X, y)
    assert model.transduction_.tolist() == ["near"] * 20 + ["far", "far", "far", "near", "far"]
    assert model.predict(on_a_line([39, 49])).tolist() == ["near", "far"]


def test_a_row_that_no_label_reaches_is_marked_and_takes_the_nearest_label():
    model = LabelPropagation(1).fit(on_a_line([0, 1, 50, 51, 90, 91]), ["a", None, "z", None, None, None])
    assert model.transduction_.tolist() == ["a", "a", "z", "z", "z", "z"]
    assert model.reached_.tolist() == [True] * 4 + [False] * 2
    assert model.confidence_.tolist() == [1] * 4 + [0] * 2


def test_minus_one_is_a_class_beside_empty_labels_or_on_request():
    X = on_a_line([0, 1, 50, 51])
    assert LabelPropagation(1).fit(X, [0, -1, 1, -1]).transduction_.tolist() == [0, 0, 1, 1]
    assert LabelPropagation(1).fit(X, [-1, None, 1, None]).transduction_.tolist() == [-1, -1, 1, 1]
    assert LabelPropagation(1, unlabelled=None).fit(X, [-1, -1, 1, 1]).classes_.tolist() == [-1, 1]


def test_stopping_early_says_so_and_leaves_no_row_with_a_default_class():
    with pytest.warns(ConvergenceWarning):
        model = LabelPropagation(2, max_iter=2).fit(on_a_line(range(60)), ["a", "z", *[None] * 58])
    assert set(model.transduction_[1:]) == {"z"} and not model.reached_[-1]


def test_refusals():
    X = on_a_line([0, 1, 50, 51])
    for y in ([None] * 4, [-1] * 4, [np.nan] * 4):
        with pytest.raises(BitstoreError, match="No row has a label"):
            LabelPropagation(1).fit(X, y)
    with pytest.raises(BitstoreError, match="4 neighbours among 3 other rows"):
        LabelPropagation(4).fit(X, [0, 1, -1, -1])
    with pytest.raises(BitstoreError, match="3 labels for 4 rows"):
        LabelPropagation(1).fit(X, [0, 1, -1])
