"""What the linear, neighbour, k-means and propagation learners all promise."""

import dask
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification

import bitstore
from bitstore import (
    BitMatrix,
    KMeans,
    KNeighborsClassifier,
    KNeighborsRegressor,
    LabelPropagation,
    LinearSVC,
    LogisticRegression,
    Ridge,
    RidgeClassifier,
)
from bitstore.runtime import listening
from bitstore.runtime.progress import Listener
from pipelines.reliability.services import cluster

LEARNERS = [
    LinearSVC([1e-4, 1e-3], cv=2, cv_rows=500),
    LogisticRegression(1e-3),
    Ridge(100.0),
    RidgeClassifier(100.0),
    KNeighborsClassifier(),
    KNeighborsRegressor(),
    KMeans(3, n_init=2),
    LabelPropagation(3),
]


def outputs(model, X):
    names = ("predict", "predict_proba", "decision_function", "transform")
    return [getattr(model, name)(X) for name in names if hasattr(model, name)]


def fitted(learner, X, y):
    hidden = np.where(np.arange(len(y)) % 4, -1, y)
    return clone(learner).fit(X, hidden if isinstance(learner, LabelPropagation) else y)


@pytest.fixture(scope="module", params=[(4300, 300), (1100, 17_000)], ids=["tall", "wide"])
def store(request, tmp_path_factory):
    n_rows, n_nodes = request.param
    rows, y = make_classification(n_rows, 5, n_informative=3, n_classes=3, random_state=0)
    return bitstore.build(rows, tmp_path_factory.mktemp("stores") / "s.zarr", target=y, nodes=n_nodes)


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_a_store_with_no_spare_memory_gives_what_words_in_memory_give(store, learner, tmp_path, crowd_memory):
    X, y = store.bits, store.target
    expected = outputs(fitted(learner, BitMatrix.from_words(X.words(), X.n_nodes, X.layer), y), X[::9])
    # Nothing is cached, distances go to a file, and one worker is left.
    crowd_memory()
    with listening(listener := Listener()):
        listener.tell = (told := []).append
        model = fitted(clone(learner).set_params(memory="4GB"), X, y)
    if isinstance(learner, LinearSVC):
        assert "temporary file" in told[0]
    bitstore.save(model, tmp_path / "model")
    np.testing.assert_equal(outputs(bitstore.load(tmp_path / "model"), X[::9]), expected)


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_a_node_prefix_of_shuffled_rows_serves_the_whole_store(store, learner):
    rows = np.random.default_rng(0).permutation(len(store))[:300]
    with dask.config.set(num_workers=3):
        model = fitted(learner, store.bits[rows, :100], store.target[rows])
    assert model.nodes_ == range(100)
    np.testing.assert_array_equal(model.predict(store.bits)[rows], model.predict(store.bits[rows, :100]))


def test_a_cluster_gives_what_threads_give(store):
    distributed = pytest.importorskip("distributed")
    X, y, learners = store.bits, store.target, [LEARNERS[0], *LEARNERS[-2:]]
    expected = [outputs(fitted(learner, X, y), X[::9]) for learner in learners]
    with cluster(1) as address, distributed.Client(address):
        np.testing.assert_equal([outputs(fitted(learner, X, y), X[::9]) for learner in learners], expected)
