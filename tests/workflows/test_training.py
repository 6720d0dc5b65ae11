import os
import threading
from pathlib import Path

import numpy as np
import pytest

import bitstore
from bitstore import BitstoreError
from tests.workflows.customers import customers

TABLE, NEW = customers(400), customers(50, seed=1)
FEW_TREES = {"model": "boost", "parameters": {"max_iter": 20}}


def test_a_selection_gives_the_model_that_is_fitted_to_it_by_hand(store, tmp_path):
    selection = {"target": "spend", "without": ["noise"], "where": "plan != 'plus'"}
    bitstore.train(store, tmp_path / "m", model="ridge", weight="value", groups="shop", **selection)
    view, rows = store.select(**selection), TABLE.query(selection["where"])
    by_hand = bitstore.Ridge().fit(
        view.bits, rows["spend"].to_numpy(), rows["value"].to_numpy(), groups=rows["shop"].to_numpy()
    )
    needed = NEW.drop(columns=["spend", "noise"])
    np.testing.assert_allclose(bitstore.load(tmp_path / "m").predict(needed), by_hand.predict(needed))

    info = bitstore.model_info(tmp_path / "m")
    assert info == bitstore.model_info(bitstore.load(tmp_path / "m")) and str(tmp_path.parent) not in str(
        info
    )
    assert (info["target"], info["rows"], info["columns"]) == (
        "spend",
        len(rows),
        ["age", "calls", "plan", "joined"],
    )
    assert info["selection"] == {
        "without": ["noise"],
        "where": "plan != 'plus'",
        "weight": "value",
        "groups": "shop",
    }
    mean = np.average(rows["spend"], weights=rows["value"])
    assert info["trivial_error"] == pytest.approx(
        np.average((rows["spend"] - mean) ** 2, weights=rows["value"]) ** 0.5
    )


def test_the_model_does_not_read_its_weights(store):
    assert "age" not in bitstore.train(store, model="ridge", weight="age").columns_


def test_the_checkpoint_outlives_a_failed_save_and_goes_after_a_good_one(
    store, tmp_path, monkeypatch, caplog
):
    link = os.link
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(os, "link", lambda draft, to: 1 / 0 if Path(to).name == "m" else link(draft, to))
        bitstore.train(store, tmp_path / "m", **FEW_TREES)
    assert (tmp_path / "m.checkpoint").exists()
    resumed = bitstore.train(store, tmp_path / "m", **FEW_TREES)
    assert "m.checkpoint" in caplog.text and [path.name for path in tmp_path.iterdir()] == ["m"]
    np.testing.assert_array_equal(
        resumed.predict_proba(NEW), bitstore.train(store, **FEW_TREES).predict_proba(NEW)
    )


def test_a_second_run_on_one_output_is_refused(store, tmp_path, hook):
    refusals, link, first_run = [], os.link, threading.get_ident()

    def second_run():
        with pytest.raises(BitstoreError, match="checkpoint") as refusal:
            bitstore.train(store, tmp_path / "m", target="plan", **FEW_TREES)
        refusals.append(refusal)

    def publish_after_second_run(draft, target):
        if Path(target).name == "m" and threading.get_ident() == first_run:
            thread = threading.Thread(target=second_run)
            thread.start()
            thread.join()
        link(draft, target)

    hook(os, "link", publish_after_second_run)
    bitstore.train(store, tmp_path / "m", **FEW_TREES)
    assert refusals and bitstore.model_info(tmp_path / "m")["target"] == "churned"


@pytest.mark.parametrize(
    "options, message",
    [
        ({"where": "churned == 'no'"}, "one class only, 'no'"),
        ({"groups": "shop", "times": "joined"}, "Choose one"),
        ({"weight": "noise"}, "not negative"),
        ({"weight": [1, 2]}, "2 weights for 400 rows"),
        ({"times": np.where(np.arange(400) == 7, np.nan, 1)}, "Row 8 has no time"),
        ({"target": "spend", "optimize": "f1"}, "is numbers"),
        ({"model": "svm", "optimize": "f1"}, "gives probabilities"),
    ],
)
def test_refusals(store, options, message):
    with pytest.raises(BitstoreError, match=message):
        bitstore.train(store, **{"model": "knn"} | options)
