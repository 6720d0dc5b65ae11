import dask
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from bitstore import (
    BitMatrix,
    BitstoreError,
    BudgetError,
    KernelClassifier,
    KernelRegressor,
    LayerMismatchError,
    RandomLayer,
)
from bitstore.learners.kernel_ridge import RIDGES
from tests import sizes
from tests.samples import classes_of, mixed_table, signal

TABLE = mixed_table(150)
X = RandomLayer(500).fit_transform(TABLE)


def oracle_kernel(model, n_train):
    """The kernel on the nodes that the model drew, without its code."""
    expansion = model.predictor_.kernel
    bits = X.bits()[:, expansion.nodes.repeat(expansion.counts)]
    return np.exp(-expansion.decay * cdist(bits, bits[:n_train], "cityblock"))


def test_the_exact_solver_equals_scikit_learns_weighted_kernel_ridge():
    y, weights = signal(TABLE).to_numpy()[:100], np.linspace(0.1, 1.9, 100)
    model = KernelRegressor(alpha=0.3, solver="exact").fit(X[:100], y, weights)
    kernel, mean = oracle_kernel(model, 100), np.average(y, weights=weights)
    expected = (
        KernelRidge(0.3, kernel="precomputed").fit(kernel[:100], y - mean, weights).predict(kernel) + mean
    )
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)


@pytest.mark.parametrize("y", [classes_of(TABLE), signal(TABLE).to_numpy() > 0])
def test_the_scores_of_classes_equal_scikit_learns_kernel_ridge_on_one_hot_targets(y):
    model = KernelClassifier(alpha=0.3, solver="exact").fit(X[:100], y[:100])
    kernel, targets = oracle_kernel(model, 100), y[:100, None] == model.classes_
    scores = (
        KernelRidge(0.3, kernel="precomputed").fit(kernel[:100], targets - targets.mean(0)).predict(kernel)
    )
    found = model.predictor_.kernel.scores(X)
    np.testing.assert_allclose(found, (scores + targets.mean(0))[:, -found.shape[1] :], atol=1e-6)


def test_the_ridge_is_the_one_that_refitting_without_each_row_chooses():
    y = signal(TABLE).to_numpy()[:40] + np.random.default_rng(0).normal(0, 0.8, 40)
    model = KernelRegressor(solver="exact").fit(X[:40], y)
    kernel, centred, errors = oracle_kernel(model, 40)[:40], y - y.mean(), []
    for ridge in RIDGES:
        left_out = [
            kernel[i, o] @ np.linalg.solve(kernel[o][:, o] + ridge * np.eye(39), centred[o])
            for i, o in enumerate(~np.eye(40, dtype=bool))
        ]
        errors.append(np.sqrt(np.mean(np.square(left_out - centred))))
    assert RIDGES[0] < model.alpha_ == RIDGES[np.argmin(errors)] < RIDGES[-1]
    assert model.validation_error_ == pytest.approx(min(errors), rel=1e-5)


@pytest.mark.parametrize("solver", ["exact", "blend"])
def test_probabilities_are_calibrated_and_class_weights_lift_a_rare_class(solver):
    table = mixed_table(6000)
    chances = 1 / (1 + np.exp(3.5 - 1.5 * signal(table).to_numpy()))
    y, bits = np.random.default_rng(1).random(6000) < chances, RandomLayer(512).fit_transform(table)
    model = KernelClassifier(solver=solver).fit(bits[:1200], y[:1200])
    shares = model.predict_proba(bits[1200:])[:, 1]
    assert log_loss(y[1200:], shares) < log_loss(y[1200:], chances[1200:]) + 0.03
    gaps = np.bincount((5 * shares).astype(int), shares - chances[1200:])
    assert np.abs(gaps).sum() / len(shares) < 0.025
    balanced = KernelClassifier(solver=solver, class_weight="balanced").fit(bits[:1200], y[:1200])
    found = [each.predict(bits[1200:])[y[1200:]].mean() for each in (model, balanced)]
    assert found[1] > found[0] + 0.15


def test_rows_without_a_target_are_left_out_and_a_class_of_one_row_works():
    y = classes_of(TABLE)
    y[0], y[100:] = "once", None
    model = KernelClassifier().fit(X, y)
    assert model.classes_.tolist() == ["high", "low", "middle", "once"]
    np.testing.assert_array_equal(model.predict_proba(X), clone(model).fit(X[:100], y[:100]).predict_proba(X))


@pytest.mark.parametrize("solver", ["exact", "blend"])
def test_a_class_of_weight_zero_is_never_predicted(solver):
    model = KernelClassifier(solver=solver, class_weight={"low": 0}, time_limit=1e-9)
    assert set(model.fit(X, classes_of(TABLE)).predict(X)) == {"middle", "high"}


def test_the_budget_and_the_workers_do_not_change_the_model():
    y = classes_of(TABLE)
    with dask.config.set(num_workers=1):
        small = KernelClassifier(memory="560MB").fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(small, KernelClassifier().fit(X, y).predict_proba(X))


def test_raw_rows_and_wider_bits_predict_as_the_training_bits_do():
    model = KernelRegressor().fit(X[:, 64:300], signal(TABLE))
    expected = model.predict(X[:, 64:300])
    np.testing.assert_array_equal(model.predict(X), expected)
    np.testing.assert_array_equal(model.predict(TABLE[TABLE.columns[::-1]]), expected)
    np.testing.assert_allclose(model.predict(X[::-1]), expected[::-1])


@pytest.mark.parametrize(
    "other",
    [
        RandomLayer(500, random_state=1).fit_transform(TABLE),
        X[:, :100],
        BitMatrix.from_bits(X.bits()[:, :499]),
    ],
)
def test_bits_of_another_layer_or_too_few_are_refused(other):
    with pytest.raises(LayerMismatchError):
        KernelRegressor().fit(X, signal(TABLE)).predict(other)


@pytest.mark.parametrize(
    "model, y, message",
    [
        (KernelClassifier(), ["a"] * 150, "one class only"),
        (KernelClassifier(), [0, 1], "2 labels for 150 rows"),
        (KernelClassifier(), [None] * 150, "No row has a target"),
        (KernelClassifier(solver="fast"), [0, 1] * 75, "'auto', 'exact' or 'blend'"),
        (KernelClassifier(class_weight={"b": 2}), [0, 1] * 75, "class_weight names"),
        (KernelRegressor(alpha=0), [0, 1] * 75, "alpha must be"),
        (KernelRegressor(), ["a", "b"] * 75, "use a classifier"),
        (KernelRegressor(), [1, np.inf] * 75, "infinite in row 2"),
    ],
)
def test_bad_input_is_named(model, y, message):
    with pytest.raises(BitstoreError, match=message):
        model.fit(X, y)


@pytest.mark.parametrize("n_rows", [3000, 10**6])
def test_a_budget_too_small_is_refused_before_any_bit_is_read(n_rows):
    class Unreadable:
        chunk_rows, scratch = 4096, 0

    with pytest.raises(BudgetError, match=r"Use memory='\d+MB'"):
        KernelClassifier(memory="500MB").fit(
            BitMatrix(Unreadable(), range(n_rows), range(8192)), np.arange(n_rows) % 2
        )


def test_pipelines_grid_search_and_cross_validation():
    pipeline = make_pipeline(RandomLayer(), KernelClassifier())
    search = GridSearchCV(pipeline, {"randomlayer__n_nodes": [2, 512]}, cv=3).fit(TABLE, classes_of(TABLE))
    assert search.best_params_ == {"randomlayer__n_nodes": 512}
    assert search.best_score_ > 0.8
    assert cross_val_score(KernelClassifier(), X, classes_of(TABLE), cv=3).mean() > 0.8


@pytest.mark.parametrize("is_linear", [False, True])
def test_steps_side_by_side_give_the_model_of_one_thread(is_linear, shrink):
    """A linear target changes what the kernel fits, so the trial that ran beside the trees is dropped."""
    shrink(sizes.ALWAYS_THREADS)
    rng = np.random.default_rng(0)
    table = (
        pd.DataFrame(rng.normal(size=(250, 6)))
        .add_prefix("x")
        .assign(shop=[f"s{n % 40}" for n in range(250)])
    )
    y = table.iloc[:, :6].sum(axis=1) if is_linear else np.sin(3 * table["x0"]) + np.sin(np.arange(250) % 40)
    y, intervals = y + rng.normal(0, 0.3, 250), []
    for workers in (1, 4):
        with dask.config.set(num_workers=workers):
            intervals.append(KernelRegressor().fit(table, y).predict_interval(table))
    np.testing.assert_array_equal(*intervals)
