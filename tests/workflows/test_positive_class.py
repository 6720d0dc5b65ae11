"""Of two classes, the one with fewer rows is the positive one, however the rows are weighted."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import bitstore


@pytest.fixture(scope="module", params=["fraud", "scam"], ids=["first class", "second class"])
def rare(request):
    return request.param


@pytest.fixture(scope="module")
def table(rare):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 2)), columns=["amount", "noise"])
    is_rare = 2 * table["amount"] + rng.logistic(size=600) > 3
    return table.assign(y=np.where(is_rare, rare, "ok"), cost=np.where(is_rare, 40.0, 1.0))


@pytest.fixture(scope="module")
def store(table, tmp_path_factory):
    return bitstore.build(table, tmp_path_factory.mktemp("weighted") / "s.zarr", "y", carry="cost", nodes=64)


@pytest.mark.parametrize("name", ["boost", "logistic", "tree"])
def test_thresholds_scores_and_reasons_are_those_of_the_rare_class(store, table, rare, name, tmp_path):
    bitstore.train(store, tmp_path / "m", model=name, weight="cost")
    by_hand = bitstore.make_model(name, "classification").fit(store.bits, store.target, table["cost"])
    for model in (tmp_path / "m", by_hand):
        out = bitstore.predict(model, table, threshold=0.2, probabilities=True)
        assert ((out["prediction"] == rare) == (out[f"probability_{rare}"] >= 0.2)).all()
        scores = bitstore.score(model, table, threshold=0.2)
        assert scores["positive"] == rare
        assert scores["trivial"]["error"] == pytest.approx((table["y"] == rare).mean())
        assert scores["f1"] == pytest.approx(f1_score(table["y"], out["prediction"], pos_label=rare))
        effects = bitstore.reasons(model, table.nlargest(3, "amount"))
        assert rare in effects.attrs["explains"] and (effects["amount"] > 0).all()


def test_evaluate_gives_the_f1_of_the_rare_class(store, table, rare, tmp_path):
    [scores] = bitstore.evaluate(store, "boost", weight="cost", folds=2, output=tmp_path / "out.csv")
    out = pd.read_csv(tmp_path / "out.csv")
    expected = f1_score(out["true"], out["prediction"], pos_label=rare, sample_weight=table["cost"])
    assert scores["f1"] == pytest.approx(expected)


def test_optimize_is_for_the_f1_of_the_rare_class(store, table, rare):
    model = bitstore.train(store, model="boost", weight="cost", optimize="f1")
    weights = table["cost"]
    f1 = {
        label: f1_score(table["y"] == label, model.predict(table) == label, sample_weight=weights)
        for label in (rare, "ok")
    }
    assert f1[rare] > 0.9 and f1[rare] > f1["ok"] + 0.1
    assert bitstore.model_info(model)["optimized"]["f1"] == pytest.approx(f1[rare], abs=0.05)
