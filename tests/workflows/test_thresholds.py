import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_curve

import bitstore
from bitstore.workflows.metrics import Outcomes
from bitstore.workflows.thresholds import best_threshold


def rare_table(n_rows, seed, labels=("alarm", "calm", "calm")):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    risks = table + rng.logistic(size=(n_rows, 2)) > 3.4
    return table.assign(y=np.select([risks["a"], risks["b"]], [labels[0], labels[2]], labels[1]))


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 9), st.integers(1, 3)), max_size=30), st.booleans())
def test_the_threshold_is_nearly_the_best_of_all_cuts(rows, for_f1):
    truth, tenths, weights = np.array([*rows, (True, 7, 1), (False, 2, 1)]).T
    shares = tenths / 10
    outcomes = Outcomes(truth, truth, weights, np.column_stack([1 - shares, shares]))
    chosen = best_threshold(outcomes, 1, "f1" if for_f1 else "balanced_accuracy")
    metric = f1_score if for_f1 else balanced_accuracy_score
    values = [metric(truth, shares >= cut, sample_weight=weights) for cut in (chosen, *set(shares))]
    assert values[0] >= 0.989 * max(values)


def test_optimize_finds_a_rare_class_and_keeps_the_probabilities(tmp_path, caplog):
    store, new = bitstore.build(rare_table(1500, 0), tmp_path / "s.zarr", "y", nodes=64), rare_table(3000, 1)
    plain = bitstore.train(store, model="boost")
    assert "'alarm'" in caplog.text and "optimize=" in caplog.text
    bitstore.train(store, tmp_path / "m", model="boost", optimize="balanced_accuracy")
    tuned = bitstore.load(tmp_path / "m")
    np.testing.assert_array_equal(tuned.predict_proba(new), plain.predict_proba(new))
    assert balanced_accuracy_score(new["y"], plain.predict(new)) < 0.55
    false_alarms, hits, _ = roc_curve(new["y"] == "alarm", tuned.predict_proba(new)[:, 0])
    best = (1 + (hits - false_alarms).max()) / 2
    assert balanced_accuracy_score(new["y"], tuned.predict(new)) > max(0.57, best - 0.06)
    assert (
        bitstore.predict(tuned, new, probabilities=True)["prediction"].tolist() == tuned.predict(new).tolist()
    )
    info = bitstore.model_info(tuned)
    assert info["validation_error"] > 2 * plain.validation_error_  # the price of the false alarms
    assert info["optimized"] == {"balanced_accuracy": pytest.approx(0.7, abs=0.1)}
    [result] = bitstore.evaluate(store, "boost", folds=2, optimize="f1")
    assert result["f1"] > 0.1


def test_optimize_with_more_than_two_classes(tmp_path):
    labels = ("alarm", "calm", "fault")
    store, new = (
        bitstore.build(rare_table(1500, 0, labels), tmp_path / "s.zarr", "y", nodes=64),
        rare_table(3000, 1, labels),
    )
    model = bitstore.train(store, model="knn", parameters={"n_neighbors": 100}, optimize="balanced_accuracy")
    assert balanced_accuracy_score(new["y"], model.predict(new)) > 0.46


@pytest.mark.parametrize("rare", ["alarm", "worry"])
def test_a_threshold_is_for_the_rarer_class_and_counts_as_reached(rare):
    table = rare_table(300, 0, (rare, "calm", "calm"))
    model = bitstore.KNeighborsClassifier(4).fit(table[["a", "b"]], table["y"])
    out = bitstore.predict(model, table, threshold=0.25, probabilities=True)
    assert (out[f"probability_{rare}"] == 0.25).any()
    assert ((out["prediction"] == rare) == (out[f"probability_{rare}"] >= 0.25)).all()
