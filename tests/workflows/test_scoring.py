import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import bitstore
from bitstore import BitstoreError
from tests import sizes
from tests.workflows.customers import customers

NEW = customers(200, seed=1)


@pytest.fixture(scope="module")
def model(store):
    return bitstore.train(store, model="logistic")


def test_scores_are_scikit_learns_from_a_table_and_from_a_store(store, model, tmp_path, shrink):
    shrink(sizes.BATCHES_OF_128)
    y, shares = NEW["churned"] == "yes", model.predict_proba(NEW)[:, 1]
    expected = {
        "error": np.mean(y != (shares >= 0.3)),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, shares >= 0.3),
        "auc": metrics.roc_auc_score(y, shares),
        "log_loss": metrics.log_loss(y, shares),
        "f1": metrics.f1_score(y, shares >= 0.3),
        "pr_auc": metrics.average_precision_score(y, shares),
    }
    for source in (NEW, bitstore.build(NEW, tmp_path / "new.zarr", like=store)):
        scores = bitstore.score(model, source, threshold=0.3)
        assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-6)
    prior = np.full(200, np.mean(store.target == "yes"))
    assert scores["trivial"]["log_loss"] == pytest.approx(metrics.log_loss(y, prior))
    assert (scores["positive"], scores["rows"], model.thresholds_) == ("yes", 200, None)


def test_a_model_of_another_column_is_scored_on_that_column(store, tmp_path):
    model = bitstore.train(store, model="ridge", target="spend", where="age < 60")
    old = customers(400).query("age >= 60")
    scores, errors = bitstore.score(model, store, where="age >= 60"), old["spend"] - model.predict(old)
    assert (scores["rmse"], scores["mae"]) == pytest.approx((np.mean(errors**2) ** 0.5, errors.abs().mean()))
    guess = customers(400).query("age < 60")["spend"].mean()
    assert scores["trivial"]["mae"] == pytest.approx((old["spend"] - guess).abs().mean())
    assert bitstore.score(model, old, plot=tmp_path / "fit.png")["rmse"] == pytest.approx(scores["rmse"])
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_empty_labels_are_left_out_and_new_ones_are_errors(store, model, tmp_path):
    table = NEW.assign(churned=[None] * 10 + ["$\\maybe{$"] * 10 + NEW["churned"][20:].tolist())
    wrong = (model.predict(table) != table["churned"])[10:]
    for source in (table, bitstore.build(table, tmp_path / "new.zarr", like=store)):
        scores = bitstore.score(model, source, plot=tmp_path / "scores.svg", overwrite=True)
        assert (scores["rows"], scores["error"]) == (190, pytest.approx(wrong.mean()))
    assert "$\\maybe{$" in (tmp_path / "scores.svg").read_text()


def test_a_model_that_was_fitted_by_hand_is_never_scored_on_another_target(store):
    view = store.select("spend")
    assert bitstore.score(bitstore.Ridge().fit(view.bits, view.target), NEW)["target"] == "spend"
    own = bitstore.KNeighborsClassifier().fit(store.bits, store.target[::-1])
    for source in (NEW, store):
        with pytest.raises(BitstoreError, match="Name it with `target`"):
            bitstore.score(own, source)


def test_the_truth_may_have_another_name_but_must_be_there(model):
    renamed = NEW.rename(columns={"churned": "left"})
    assert bitstore.score(model, renamed, "left")["error"] == bitstore.score(model, NEW)["error"]
    with pytest.raises(BitstoreError, match="no column 'churned'"):
        bitstore.score(model, renamed)


def test_scores_on_the_training_store_come_with_a_remark(store, model, caplog):
    bitstore.score(model, store)
    assert "trained on this store" in caplog.text


def test_a_class_that_pandas_reads_as_null_is_scored_or_else_refused(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=200), "z": random.normal(size=200)})
    frame["plan"] = np.where(frame["x"] + frame["z"] * random.normal(size=200) > 0, "None", "Pro")
    frame.to_csv(tmp_path / "plans.csv", index=False)
    X, y, nulls = frame[["x", "z"]], frame["plan"], pd.read_csv(tmp_path / "plans.csv")
    store = bitstore.build(frame, tmp_path / "store", nodes=128)
    for model in (bitstore.RidgeClassifier().fit(X, y), bitstore.train(store, target="plan", model="ridge")):
        assert model.score(X, nulls["plan"]) == model.score(X, y) < 1
        assert bitstore.score(model, nulls) == bitstore.score(model, frame)
    model = bitstore.RidgeClassifier().fit(X, y.mask(y.index < 5))
    for job in (lambda: model.score(X, nulls["plan"]), lambda: bitstore.score(model, nulls)):
        with pytest.raises(BitstoreError, match="keep_default_na=False"):
            job()
    unlabelled = nulls.fillna("N/A")
    assert 1 - bitstore.score(model, unlabelled)["error"] == pytest.approx(model.score(X, unlabelled["plan"]))


def test_scoring_some_of_the_training_rows_is_pointed_out(store, caplog):
    for trained_on, is_told in ((None, True), ("age >= 40", False)):
        model = bitstore.train(store, model="ridge", where=trained_on)
        caplog.clear()
        bitstore.score(model, store, where="age < 40")
        assert ("flatter" in caplog.text) == is_told
