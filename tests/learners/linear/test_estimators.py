import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn import linear_model, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_predict
from sklearn.multiclass import OneVsRestClassifier

from bitstore import (
    BitMatrix,
    BitstoreError,
    BudgetError,
    LinearSVC,
    LogisticRegression,
    Ridge,
    RidgeClassifier,
)
from bitstore.learners.folds import Splitter
from bitstore.learners.linear import fitting, hessian, primal
from bitstore.learners.linear.fitting import tuning_rows
from bitstore.learners.linear.objective import Objective, Squared
from tests import sizes

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def objective(n_rows=300, n_nodes=200, n_classes=2, seed=0):
    """Thresholds of a few columns, as a layer makes them, with noisy targets."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n_rows, 4))
    bits = (rows @ rng.normal(size=(4, n_nodes)) > rng.normal(size=n_nodes)).astype(np.float64)
    values = np.sin(2 * rows[:, 0]) + rows[:, 1] + rng.normal(0, 0.4, n_rows)
    labels = values.argsort().argsort() * n_classes // n_rows
    return BitMatrix.from_bits(bits), bits, labels, values, rng.uniform(0.2, 3, n_rows)


@pytest.fixture(params=["descent", "newton", "node hessian", "low-rank hessian", "row hessian"])
def solver(request, shrink, hook):
    hook(fitting, "uses_dual", lambda X: request.param in ("descent", "newton"))
    shrink(sizes.NARROW_HESSIAN_BANDS)
    if request.param == "newton":
        shrink(sizes.EARLY_NEWTON)
    if request.param == "low-rank hessian":
        shrink(sizes.LOW_RANK_HESSIAN)
        hook(hessian, "_cost_in_passes", lambda *_: 100.0)
    if request.param == "node hessian":
        hook(hessian, "_cost_in_passes", lambda *_: 0.0)
    if request.param == "row hessian":
        shrink(sizes.ROW_HESSIAN)
    return request.param


def assert_same_model(ours, theirs, tolerance=1e-4):
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=tolerance)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=tolerance)


@pytest.mark.parametrize(
    "settings", [{}, {"fit_intercept": False}, {"intercept_scaling": 5.0, "class_weight": {0: 3.0, 1: 1.0}}]
)
def test_svm_and_logistic_regression_equal_liblinears(solver, settings):
    X, bits, y, _, weights = objective()
    settings = {"C": 0.05, "tol": 1e-12, **settings}
    theirs = svm.LinearSVC(dual=False, **settings).fit(bits, y, weights)
    assert_same_model(LinearSVC(**settings).fit(X, y, weights), theirs)
    ours = LogisticRegression(**settings).fit(X, y, weights)
    theirs = linear_model.LogisticRegression(solver="liblinear", **settings).fit(bits, y, weights)
    assert_same_model(ours, theirs)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(bits), atol=1e-4)


def test_many_classes_stand_against_the_rest(solver, shrink, hook):
    shrink(sizes.FEW_OUTPUTS_AT_ONCE)
    if "hessian" in solver:
        hook(primal, "_group_size", lambda *_: 3)
    X, bits, y, _, _ = objective(n_classes=5)
    y = np.array(list("edcba"))[y]
    ours, theirs = (
        LinearSVC(0.03, tol=1e-12).fit(X, y),
        svm.LinearSVC(C=0.03, dual=False, tol=1e-12).fit(bits, y),
    )
    assert_same_model(ours, theirs)
    np.testing.assert_array_equal(ours.predict(X[::-1]), theirs.predict(bits[::-1]))
    theirs = OneVsRestClassifier(linear_model.LogisticRegression(C=0.1, solver="liblinear", tol=1e-12))
    np.testing.assert_allclose(
        LogisticRegression(0.1).fit(X, y).predict_proba(X), theirs.fit(bits, y).predict_proba(bits), atol=1e-3
    )


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_ridge_equals_scikit_learns(solver, fit_intercept):
    X, bits, y, values, weights = objective(n_classes=3)
    settings = {"alpha": 7.0, "fit_intercept": fit_intercept}
    theirs = linear_model.Ridge(**settings).fit(bits, values + 3, weights)
    assert_same_model(Ridge(**settings).fit(X, values + 3, weights), theirs)
    theirs = linear_model.RidgeClassifier(**settings).fit(bits, y, weights)
    assert_same_model(RidgeClassifier(**settings).fit(X, y, weights), theirs)


@given(st.integers(0, 999), st.integers(2, 90), st.sampled_from([1, 20, 65, 17_000]), st.integers(-2, 4))
def test_ridge_on_shuffled_repeating_rows_of_any_shape(seed, n_rows, n_nodes, power):
    X, bits, _, values, _ = objective(n_rows, n_nodes, seed=seed)
    rows = np.random.default_rng(seed).integers(0, n_rows, n_rows)
    ours, theirs = (
        Ridge(10.0**power).fit(X[rows], values),
        linear_model.Ridge(10.0**power).fit(bits[rows], values),
    )
    np.testing.assert_allclose(ours.predict(X), theirs.predict(bits), atol=1e-3)


@pytest.mark.parametrize("learner", [LinearSVC, LogisticRegression])
def test_a_large_c_converges_on_repeated_rows_that_disagree(learner):
    X, _, _, _, _ = objective(40, 2000)
    X, y = X[np.tile(np.arange(40), 3)], np.repeat([0, 1, 1], 40)
    expected = 1 / 3 if learner is LinearSVC else np.log(2)
    np.testing.assert_allclose(learner(100.0).fit(X, y).decision_function(X), expected, atol=1e-3)


def test_held_out_losses_are_those_of_separate_fits():
    X, bits, _, values, _ = objective()
    model = Ridge([10.0, 100.0, 3000.0]).fit(X, values)
    folds = Splitter(values).folds(5, 0)
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(5)]
    expected = [
        np.mean((cross_val_predict(linear_model.Ridge(alpha), bits, values, cv=splits) - values) ** 2)
        for alpha in model.alphas_
    ]
    np.testing.assert_allclose(model.cv_losses_, expected, rtol=0.02)
    assert model.alpha_ == model.alphas_[np.argmin(expected)]


@pytest.mark.parametrize("is_ridge", [False, True])
def test_plenty_of_rows_judge_one_fit_of_a_sample_which_then_starts_the_solver(is_ridge, hook):
    X, bits, y, _, weights = objective(1500, 60, n_classes=3)
    made, tuning = [], fitting._Tuning
    hook(fitting, "_Tuning", lambda *given: made.append(tuning(*given)) or made[0])
    model = (RidgeClassifier if is_ridge else LinearSVC)([0.1, 3.0], cv_rows=300, tol=1e-12).fit(
        X, y, weights
    )
    rows, judges = made[0].rows, made[0].judges
    assert (len(rows), len(np.setdiff1d(judges, rows))) == (300, 900)

    def theirs(C):
        return linear_model.RidgeClassifier(0.5 / C) if is_ridge else svm.LinearSVC(C=C, dual=False, tol=1e-9)

    C, signs = made[0].values[0], np.where(y[judges, None] == np.arange(3), 1, -1)
    short = 1 - signs * theirs(C).fit(bits[rows], y[rows], weights[rows]).decision_function(bits[judges])
    losses = np.square(short if is_ridge else short.clip(0)).mean(axis=1)
    assert model.cv_losses_[0] == pytest.approx(np.average(losses, weights=weights[judges]), rel=0.02)
    assert_same_model(model, theirs(made[0].values[model.cv_losses_.argmin()]).fit(bits, y, weights))


def test_the_grid_scales_with_the_nodes_and_follows_the_noise():
    X, bits, y, _, _ = objective()
    narrow, wide = LinearSVC().fit(X, y), LinearSVC().fit(BitMatrix.from_bits(np.tile(bits, 4)), y)
    assert pytest.approx(narrow.C_ / 4) == wide.C_
    noise = np.random.default_rng(0).permutation(y)
    assert LinearSVC().fit(X, noise).C_ < narrow.C_ < LinearSVC().fit(X, bits[:, 0]).C_


def test_rare_classes_are_in_the_rows_that_choose_c():
    y = (np.arange(100_000) < 40).astype(np.int32)
    rows, _ = tuning_rows(
        Objective(Squared(), 0, y, np.ones(len(y)), np.array([1])),
        Splitter(y),
        1000,
        np.random.default_rng(0),
    )
    assert len(np.unique(rows)) == 1000 and y[rows].sum() == 40


@pytest.mark.parametrize("shape", [(100, 300), (300, 50)])
def test_a_solver_that_has_not_converged_says_so(shape):
    X, _, y, _, _ = objective(*shape, n_classes=3)
    with pytest.warns(ConvergenceWarning, match="has not converged"):
        assert not LinearSVC(1.0, max_iter=2).fit(X, y).converged_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("shape", [(60, 500), (300, 20)])
def test_extreme_penalties_end_soon_with_the_limiting_model(shape):
    X, bits, _, values, _ = objective(*shape)
    np.testing.assert_allclose(Ridge(1e15).fit(X, values).predict(X), values.mean(), atol=1e-6)
    free = Ridge(1e-12).fit(X, values)
    np.testing.assert_allclose(
        free.predict(X), linear_model.Ridge(1e-6).fit(bits, values).predict(bits), atol=1e-3
    )
    assert free.n_iter_ < 200
    with pytest.raises(BitstoreError, match="must lie between"):
        Ridge(1e-300).fit(X, values)


def test_a_constant_target_is_its_own_prediction(solver):
    X = objective()[0]
    np.testing.assert_array_equal(Ridge().fit(X, np.full(300, 2.5)).predict(X), 2.5)


def test_refusals():
    X, _, y, _, _ = objective()
    for settings in ({"C": 0}, {"C": []}, {"C": "large"}, {"C": [1, np.inf]}, {"cv": 1}, {"tol": -1}):
        with pytest.raises(BitstoreError, match=f"{next(iter(settings))} must be"):
            LinearSVC(**settings).fit(X, y)
    with pytest.raises(BitstoreError, match="299 labels for 300 rows"):
        LinearSVC().fit(X, y[1:])
    wide = BitMatrix.from_words(np.zeros((1, 15_625), np.uint64), 10**6)[np.zeros(400, int)]
    with pytest.raises(BudgetError, match="200 output"):
        LinearSVC(memory="1GB").fit(wide, np.arange(400) // 2)
