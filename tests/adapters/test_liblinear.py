import sys

import numpy as np
import pytest
import scipy.sparse

from bitstore import BitMatrix, BitstoreError, LiblinearClassifier, LiblinearRegressor
from bitstore.adapters import liblinear as adapter
from bitstore.learners.folds import Splitter

liblinearutil = pytest.importorskip("liblinear.liblinearutil")


def direct(train, y, test, options):
    model = liblinearutil.train(y.astype(float), scipy.sparse.csr_matrix(train), f"{options} -B 1 -q")
    labels, _, values = liblinearutil.predict([], scipy.sparse.csr_matrix(test), model, "-q")
    return np.array(labels), np.array(values), model.get_labels()


@pytest.mark.parametrize("encoding", ["bits", "words8", "words64"])
@pytest.mark.parametrize("kind", ["two", "three"])
def test_classes_are_the_librarys(problem, reloaded, kind, encoding):
    model = LiblinearClassifier(encoding=encoding).fit(problem.train, problem.y(kind))
    classes, codes = np.unique(problem.y(kind), return_inverse=True)
    train, test = problem.features(encoding)
    expected = classes[direct(train, codes, test, f"-s 2 -c {model.C_}")[0].astype(int)]
    assert np.array_equal(model.predict(problem.test), expected)
    assert np.array_equal(reloaded(model).predict(problem.test), expected)
    assert np.allclose(
        model.decision_function(problem.test), (test @ model.coef_.T + model.intercept_).squeeze()
    )


@pytest.mark.parametrize("first", ["no", "yes"])
def test_either_class_may_come_first(problem, first):
    order = np.argsort(problem.y("two") != first, kind="stable")
    model = LiblinearClassifier(C=0.01).fit(problem.train[order], problem.y("two")[order])
    assert model.score(problem.test, problem.truth("two")) > 0.85


def test_regression_is_the_librarys(problem, reloaded):
    y = problem.y("number")
    model = LiblinearRegressor().fit(problem.train, y)
    train, test = problem.features("bits")
    expected = direct(train, (y - y.mean()) / y.std(), test, f"-s 11 -p 0 -c {model.C_}")[0]
    assert np.allclose(reloaded(model).predict(problem.test), expected * y.std() + y.mean(), rtol=1e-9)
    assert model.score(problem.test, problem.truth("number")) > 0.9


def test_logistic_probabilities_and_class_weights(problem):
    weights = {"high": 3.0, "low": 1.0, "mid": 0.5}
    model = LiblinearClassifier(C=0.1, loss="logistic", class_weight=weights).fit(
        problem.train, problem.y("three")
    )
    train, test = problem.features("bits")
    codes = np.unique(problem.y("three"), return_inverse=True)[1]
    _, values, order = direct(train, codes, test, "-s 0 -c 0.1 -w0 3 -w2 0.5")
    odds = 1 / (1 + np.exp(-values[:, np.argsort(order)]))
    assert np.allclose(model.predict_proba(problem.test), odds / odds.sum(1, keepdims=True))
    assert not hasattr(LiblinearClassifier(), "predict_proba")


def test_cross_validation_matches_separate_fits(problem):
    codes = np.unique(problem.y("three"), return_inverse=True)[1]
    model = LiblinearClassifier(tol=1e-7, cv=3).fit(problem.train, codes)
    features, folds = problem.features("bits")[0], Splitter(codes).folds(3, 0)
    assert len(model.cv_errors_) == 9 and 10.0 ** (model.cv_errors_.argmin() - 6) == model.C_
    for position in (0, 3, 5):
        options = f"-s 2 -e 1e-7 -c {10.0 ** (position - 6)}"
        wrong = sum(
            (
                direct(features[folds != k], codes[folds != k], features[folds == k], options)[0]
                != codes[folds == k]
            ).sum()
            for k in range(3)
        )
        assert model.cv_errors_[position] == pytest.approx(wrong / len(codes))


def test_two_rows_and_fractional_labels():
    X = BitMatrix.from_bits([[0, 1], [1, 0], [0, 1], [1, 0]])
    assert LiblinearClassifier(C=1).fit(X, [0.25, 0.5, 0.25, 0.5]).predict(X).tolist() == [
        0.25,
        0.5,
        0.25,
        0.5,
    ]
    assert LiblinearClassifier().fit(X[:2], ["a", "b"]).predict(X[:2]).tolist() == ["a", "b"]


def test_the_log_reveals_that_it_did_not_converge():
    adapter._heard.converged = True
    adapter._listen(b"\nWARNING: reaching max number of Newton iterations\n")
    assert not adapter._heard.converged


def test_without_the_extra_the_message_has_the_command(problem, monkeypatch):
    monkeypatch.setitem(sys.modules, "liblinear", None)
    adapter.library.cache_clear()
    with pytest.raises(BitstoreError, match="pip install liblinear-official"):
        LiblinearClassifier().fit(problem.train, problem.y("two"))


@pytest.mark.parametrize(
    "bad", [{"C": 0}, {"C": "big"}, {"C": []}, {"cv": 1}, {"loss": "hinge"}, {"tol": -1}]
)
def test_bad_parameters_are_named(problem, bad):
    with pytest.raises(BitstoreError, match=next(iter(bad))):
        LiblinearClassifier(**bad).fit(problem.train, problem.y("two"))
