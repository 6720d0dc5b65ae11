import numpy as np
import pytest

from bitstore import KernelRegressor, RandomLayer

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(1000, 4))
X = RandomLayer(512).fit_transform(TABLE)
Y = 3 * TABLE[:, 0] + TABLE[:, 1] + RNG.normal(0, 0.3, 1000)


@pytest.mark.parametrize("typo", [1e6, -1.7e308])
def test_a_mistyped_target_is_named_and_harms_only_the_score(typo, caplog):
    y = Y[:600].copy()
    y[17] = typo
    model = KernelRegressor().fit(X[:600], y)
    assert np.median(np.abs(model.predict(X[600:]) - Y[600:])) < 0.5
    assert "row 18" in caplog.text
    assert model.validation_error_ == pytest.approx(abs(typo) / 600**0.5, rel=0.01)


@pytest.mark.parametrize("large", [[5e4, 6e4], [5e4, 4e5], np.linspace(5e4, 2e5, 4)])
def test_rare_large_targets_count_in_the_mean_and_in_the_score(large, caplog):
    y = np.random.default_rng(1).gamma(2, 50, 1000)
    y[: len(large)] = large
    model = KernelRegressor().fit(X, y)
    assert model.predict(X).mean() > 0.7 * y.mean()
    assert model.validation_error_ > 0.9 * y.std()
    assert "outlier" not in caplog.text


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
    assert 0.27 < model.validation_error_ / unit < 0.35  # the noise
    assert np.isfinite(model.predict_interval(X[:5])).all()
