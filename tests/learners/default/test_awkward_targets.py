import numpy as np
import pytest

from bitstore import KernelRegressor, RandomLayer

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(1000, 4))
X = RandomLayer(512).fit_transform(TABLE)
Y = 3 * TABLE[:, 0] + TABLE[:, 1] + RNG.normal(0, 0.3, 1000)


@pytest.mark.parametrize("typos", [{17: 1e6}, {17: -1.7e308, 300: 4e4}])
def test_a_mistyped_target_is_named_and_does_no_harm(typos, caplog):
    y = Y[:600].copy()
    y[list(typos)] = list(typos.values())
    model = KernelRegressor().fit(X[:600], y)
    assert np.median(np.abs(model.predict(X[600:]) - Y[600:])) < 0.5
    assert "row 18" in caplog.text


def test_a_few_huge_targets_that_a_column_explains_are_learned(caplog):
    flag = np.arange(1000) % 250 == 0
    table, y = np.column_stack([TABLE, flag]), Y + 1000 * flag
    assert KernelRegressor().fit(table, y).predict(table[flag]).min() > 500
    assert "outlier" not in caplog.text


def test_a_log_normal_target_gets_positive_predictions_in_proportion():
    y = np.exp(0.7 * Y)
    predicted = KernelRegressor().fit(X[:600], y[:600]).predict(X[600:])
    assert (predicted > 0).all()
    assert np.median(np.abs(np.log(predicted / y[600:]))) < 0.5


@pytest.mark.parametrize("unit", [1e160, 1e-160])
def test_the_unit_of_the_target_does_not_matter(unit):
    model = KernelRegressor().fit(X[:300], unit * Y[:300])
    assert np.median(np.abs(model.predict(X[600:]) / unit - Y[600:])) < 0.5
    assert 0.3 < model.validation_error_ / unit < 1
    assert np.isfinite(model.predict_interval(X[:5])).all()
