import numpy as np
import pytest

from bitstore import BitMatrix, BitstoreError, XGBClassifier, XGBRegressor
from tests import sizes

xgboost = pytest.importorskip("xgboost")
xgboost_api = pytest.importorskip("bitstore.adapters.xgboost_api")

SETTINGS = {"n_estimators": 12, "subsample": 0.8, "colsample_bynode": 0.5, "random_state": 3}


@pytest.mark.parametrize("encoding", ["bits", "words8", "words64"])
@pytest.mark.parametrize("kind", ["two", "three"])
def test_classes_are_the_librarys(problem, reloaded, kind, encoding):
    model = reloaded(XGBClassifier(encoding=encoding, **SETTINGS).fit(problem.train, problem.y(kind)))
    classes, codes = np.unique(problem.y(kind), return_inverse=True)
    train, test = problem.features(encoding)
    direct = xgboost.XGBClassifier(n_jobs=1, **SETTINGS).fit(train, codes)
    assert np.array_equal(model.predict(problem.test), classes[direct.predict(test)])
    assert np.array_equal(model.decision_function(problem.test), direct.predict(test, output_margin=True))
    assert np.allclose(model.predict_proba(problem.test), direct.predict_proba(test), atol=1e-6)


def test_weighted_regression_is_the_librarys(problem, reloaded):
    weights = np.random.default_rng(0).uniform(0.5, 2, problem.n_train)
    model = reloaded(XGBRegressor(**SETTINGS).fit(problem.train, problem.y("number"), weights))
    train, test = problem.features("bits")
    direct = xgboost.XGBRegressor(n_jobs=1, **SETTINGS).fit(train, problem.y("number"), sample_weight=weights)
    assert np.array_equal(model.predict(problem.test), direct.predict(test))


@pytest.mark.parametrize(("offset", "unit"), [(1e12, 1.0), (0.0, 1e-9), (0.0, 1e30)])
def test_targets_that_float32_would_blur(problem, offset, unit):
    model = XGBRegressor(n_estimators=20).fit(problem.train, offset + unit * problem.y("number"))
    assert model.score(problem.test, offset + unit * problem.truth("number")) > 0.8


@pytest.mark.parametrize("encoding", ["bits", "words16"])
def test_the_cache_on_disk_gives_the_same_model(
    problem, monkeypatch, tmp_path, encoding, shrink, crowd_memory
):
    shrink(sizes.SMALLER_SLABS)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    model = XGBClassifier(encoding=encoding, early_stopping_rounds=3, **SETTINGS | {"n_estimators": 4})
    expected = model.fit(problem.train, problem.y("three")).decision_function(problem.test)
    assert not model.external_memory_
    crowd_memory()
    model.set_params(memory="4GB")
    assert np.array_equal(
        model.fit(problem.train, problem.y("three")).decision_function(problem.test), expected
    )
    assert model.external_memory_ and not list(tmp_path.iterdir())


def test_early_stopping_keeps_the_best_round(problem):
    codes, held = (problem.y("two") == "yes").astype(int), (problem.truth("two") == "yes").astype(int)
    model = XGBClassifier().fit(
        problem.train, problem.y("two"), eval_set=[(problem.test, problem.truth("two"))]
    )
    train, test = problem.features("bits")
    direct = xgboost.XGBClassifier(n_estimators=500, early_stopping_rounds=10, n_jobs=1)
    direct.fit(train, codes, eval_set=[(test, held)], verbose=False)
    assert model.n_estimators_ == direct.best_iteration + 1 == len(model.validation_losses_) - 10
    assert np.array_equal(model.decision_function(problem.test), direct.predict(test, output_margin=True))


def test_many_rows_stop_early_by_default():
    rng = np.random.default_rng(0)
    X, noise = BitMatrix.from_bits(rng.random((10_000, 8)) < 0.5), rng.random(10_000)
    assert XGBRegressor().fit(X, noise).n_estimators_ < 10
    assert XGBRegressor(n_estimators=15).fit(X[1:], noise[1:]).n_estimators_ == 15


@pytest.mark.parametrize(
    "bad", [{"max_depth": 0}, {"subsample": 7}, {"learning_rate": "fast"}, {"early_stopping_rounds": "soon"}]
)
def test_bad_parameters_are_named(problem, bad):
    with pytest.raises(BitstoreError, match=next(iter(bad))) as refusal:
        XGBClassifier(**bad).fit(problem.train, problem.y("two"))
    assert "libxgboost" not in str(refusal.value)
