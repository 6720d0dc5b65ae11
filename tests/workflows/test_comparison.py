"""Which experiment won: names, tried values, and differences with their intervals."""

import json
import shlex

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import bitstore
from bitstore import BitstoreError, BoostRegressor, Ridge
from bitstore.workflows.comparison import LossTotals, blocks_of, differences
from bitstore.workflows.metrics import Outcomes
from tests.cli.runner import run


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(600, 3)), columns=list("abc")).assign(day=np.arange(600) // 6)
    frame["y"] = frame.a + frame.b**2 + 0.3 * random.normal(size=600)
    frame["kind"] = np.where(frame.a + random.normal(size=600) > 0.5, "rare", "usual")
    location = tmp_path_factory.mktemp("comparison") / "my store"
    return bitstore.build(frame, location, "y", carry=["day", "kind"], nodes=256)


def totals(errors, blocks, folds, weights=None):
    return LossTotals.of(Outcomes(errors, 0 * errors, weights, folds=folds), blocks, False)


def test_on_a_test_set_the_interval_is_that_of_a_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 200)) * [[1], [1.2]]
    rows, fold = np.arange(200), np.zeros(200, int)
    loss, (best, other) = differences([totals(errors, rows, fold) for errors in (first, second)])
    rmses = np.sqrt([np.mean(first**2), np.mean(second**2)])
    expected = np.array(scipy.stats.ttest_rel(second**2, first**2).confidence_interval()) / rmses.sum()
    assert loss == "rmse" and best == {"mean": 0, "low": 0, "high": 0}
    assert [other["low"], other["high"]] == pytest.approx(expected)
    assert other["mean"] == pytest.approx(rmses[1] - rmses[0])


@pytest.mark.parametrize("is_time", [False, True])
def test_equally_good_models_are_seldom_told_apart_when_rows_are_related(is_time):
    random, units, fold = np.random.default_rng(0), np.arange(2000) // 5, np.zeros(2000, int)
    related = units // 8 if is_time else units
    told = {"by blocks": 0, "by rows": 0}
    for _ in range(200):
        errors = random.normal(size=(2, 400))[:, related] + 0.3 * random.normal(size=(2, 2000))
        for name, blocks in (("by blocks", blocks_of(units, is_time)), ("by rows", np.arange(2000))):
            told[name] += any(
                each["low"] > 0 for each in differences([totals(e, blocks, fold) for e in errors])[1]
            )
    assert told["by blocks"] <= 16 and told["by rows"] > 50


@pytest.mark.parametrize(
    "split", [{}, {"groups": "day"}, {"times": "day"}, {"weight": np.arange(600) % 3 + 1.0}]
)
def test_a_difference_is_that_of_the_scores(store, split):
    good, bad = results = bitstore.evaluate(store, "ridge", try_={"alpha": [30, 1e7]}, **split)
    assert [result["model"] for result in results] == ["ridge alpha=30", "ridge alpha=10000000.0"]
    assert good["difference"] == {"mean": 0, "low": 0, "high": 0} and good["compared_by"] == "rmse"
    assert 0 < bad["difference"]["low"] < bad["difference"]["mean"] < bad["difference"]["high"]
    assert bad["difference"]["mean"] == pytest.approx(bad["rmse"] - good["rmse"])
    [alone] = bitstore.evaluate(store, "ridge", parameters=good["parameters"], **split)
    assert alone["rmse"] == good["rmse"]


def test_classes_are_compared_by_log_loss_if_every_model_gives_one(store):
    for models, loss in ((["boost", "knn"], "log_loss"), (["boost", "ridge"], "error")):
        results = bitstore.evaluate(store, models, target="kind", where="day > 3", folds=3)
        least = min(result[loss] for result in results)
        assert [r["difference"]["mean"] for r in results] == pytest.approx([r[loss] - least for r in results])


def test_models_are_named_by_what_sets_them_apart(store):
    models = [BoostRegressor(max_iter=8, learning_rate=rate) for rate in (0.1, 0.2)] + [
        Ridge(1.0),
        Ridge(1.0),
    ]
    assert [result["model"] for result in bitstore.evaluate(store, models, folds=2)] == [
        "BoostRegressor learning_rate=0.1",
        "BoostRegressor learning_rate=0.2",
        "Ridge",
        "Ridge (2)",
    ]


def test_tried_values_read_the_bits_once(store, tmp_path):
    copy, opened = bitstore.copy(store, tmp_path / "copy"), []

    class Once(Ridge):
        def fit_data(self, data, plan):
            opened.extend(path.unlink() for path in tmp_path.glob("copy/bits/c/*/*"))
            return super().fit_data(data, plan)

    results = bitstore.evaluate(copy, Once(), try_={"alpha": [1, 10]}, where="a > -1", without="c")
    expected = bitstore.evaluate(store, Ridge(10), where="a > -1", without="c")
    assert opened and results[1]["rmse"] == expected[0]["rmse"]


def test_the_printed_command_trains_the_best(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = "evaluate --model knn --model boost --try max_iter=2,64 --try loss=huber,squared_error --folds 2"
    flags = ["--where", "a < 2", "--where", "kind != '$(x)'", "--time", "day", "--param", "n_neighbors=150"]
    printed = run(line, store.location, *flags).out
    assert "worse" in printed and "the best" in printed and printed.count("\nknn ") == 2
    as_json = run(line, store.location, *flags, "--json")
    [best] = [result for result in json.loads(as_json.out) if not result["difference"]["mean"]]
    assert as_json.err.splitlines()[-1] == printed.splitlines()[-1]
    run("", *shlex.split(printed.splitlines()[-1])[1:])
    info = bitstore.model_info("best.model")
    assert best["parameters"].items() <= info["parameters"].items() and best["parameters"]["max_iter"] == 64
    assert info["selection"] == {"where": ["a < 2", "kind != '$(x)'"], "time": "day"}


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"try_": {"depth": [1]}}, "cannot take the parameter 'depth'"),
        ({"try_": {"max_iter": 3}}, "list of values"),
        ({"try_": {"max_iter": []}}, "list of values"),
        ({"try_": {"max_iter": [8, -1]}}, "max_iter"),
        ({"try_": {"max_iter": range(1, 2000)}}, "limit"),
        ({"try_": {"max_iter": [8]}, "parameters": {"max_iter": 8}}, "both"),
    ],
)
def test_values_that_cannot_be_tried_are_refused(store, choice, cause):
    with pytest.raises(BitstoreError, match=cause):
        bitstore.evaluate(store, "boost", **choice)


def test_fits_side_by_side_give_the_same_scores(store):
    def scores(workers):
        with dask.config.set(num_workers=workers):
            results = bitstore.evaluate(store, "boost", try_={"max_iter": [8, 16]}, folds=3, memory="4GB")
        return [result | {"seconds": 0} for result in results]

    assert scores(1) == scores(3)
