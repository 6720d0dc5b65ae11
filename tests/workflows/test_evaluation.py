import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import bitstore
from bitstore import BitstoreError, LayerMismatchError
from tests.workflows.customers import customers

TABLE = customers(400)


def predictions(store, folder, *arguments, **options):
    [result] = bitstore.evaluate(store, *arguments, output=folder / "out.parquet", **options)
    return result, pd.read_parquet(folder / "out.parquet")


def test_weighted_class_scores_are_scikit_learns_on_the_written_predictions(store, tmp_path):
    result, out = predictions(store, tmp_path, "logistic", weight="value", folds=3)
    assert out["key"].tolist() == TABLE["key"].tolist() and out["true"].tolist() == TABLE["churned"].tolist()
    y, guess, share = out["true"] == "yes", out["prediction"] == "yes", out["probability_yes"]
    weights = {"sample_weight": TABLE["value"]}
    folds = [out["fold"] == fold for fold in range(3)]
    expected = {
        "error": 1 - metrics.accuracy_score(y, guess, **weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, guess, **weights),
        "auc": np.mean(
            [metrics.roc_auc_score(y[f], share[f], sample_weight=TABLE["value"][f]) for f in folds]
        ),
        "log_loss": metrics.log_loss(y, out[["probability_no", "probability_yes"]], **weights),
        "f1": metrics.f1_score(y, guess, **weights),
        "pr_auc": metrics.average_precision_score(y, share, **weights),
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert result["trivial"]["error"] == pytest.approx(np.average(y, weights=TABLE["value"]))
    assert result["copies"] == 0 and "without_copies" not in result


def test_each_fold_is_predicted_by_a_model_of_the_others(store, tmp_path):
    result, out = predictions(store, tmp_path, "knn", target="spend", without="noise", where="age > 30")
    view = store.select("spend", without="noise", where="age > 30")
    assert out["row"].tolist() == TABLE.index[TABLE["age"] > 30].tolist()
    test = (out["fold"] == 2).to_numpy()
    model = bitstore.KNeighborsRegressor().fit(view.bits[~test], view.target[~test])
    np.testing.assert_allclose(out["prediction"][test], model.predict(view.bits[test]))
    pair = out["true"], out["prediction"]
    expected = (
        metrics.root_mean_squared_error(*pair),
        metrics.r2_score(*pair),
        metrics.mean_absolute_error(*pair),
    )
    assert (result["rmse"], result["r2"], result["mae"]) == pytest.approx(expected)


def test_groups_stay_together_and_time_runs_forward(store, tmp_path):
    _, out = predictions(store, tmp_path, "knn", groups="shop")
    assert (out["fold"].groupby(TABLE["shop"]).nunique() == 1).all() and out["fold"].nunique() == 5
    _, out = predictions(store, tmp_path, "knn", times="joined", folds=3, overwrite=True)
    joined = TABLE["joined"].groupby(out.set_index("row")["fold"].reindex(TABLE.index, fill_value=-1))
    assert len(joined) == 4 and (joined.max().to_numpy()[:-1] < joined.min().to_numpy()[1:]).all()


def test_a_test_store_is_scored_on_any_column(store, tmp_path):
    new = customers(150, seed=1)
    test = bitstore.build(new, tmp_path / "test.zarr", like=store)
    [result] = bitstore.evaluate(store, "knn", test=test, target="plan")
    model = bitstore.train(store, model="knn", target="plan")
    y, guess, shares = new["plan"], model.predict(new), model.predict_proba(new)
    expected = {
        "error": np.mean(y != guess),
        "auc": metrics.roc_auc_score(y, shares, multi_class="ovr"),
        "f1": metrics.f1_score(y, guess, average="macro"),
        "pr_auc": metrics.average_precision_score(pd.get_dummies(y), shares),
        "log_loss": metrics.log_loss(y, shares),
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected)


def test_the_training_rows_are_refused_as_test_rows(store, tmp_path):
    for test in (
        store.location,
        bitstore.copy(store.location, tmp_path / "copy.zip"),
        store.select(where="age > 50"),
    ):
        with pytest.raises(BitstoreError, match="training error"):
            bitstore.evaluate(store, "knn", test=test)
    young, old = store.select(where="age <= 50"), store.select(where="age > 50")
    assert bitstore.evaluate(young, "knn", test=old)[0]["copies"] == 0
    other = bitstore.build(TABLE, tmp_path / "other.zarr", "churned", seed=1, nodes=512)
    with pytest.raises(LayerMismatchError, match="like="):
        bitstore.evaluate(store, "knn", test=other)


@pytest.mark.parametrize("bits_only", [False, True])
def test_rows_with_a_copy_in_training_are_counted_and_set_apart(tmp_path, caplog, bits_only):
    rows = customers(300)[["age", "plan", "noise", "spend"]].assign(
        y=np.random.default_rng(1).choice([0, 1], 300)
    )
    table = pd.concat([rows, rows[:150], rows[:150]], ignore_index=True)
    store = bitstore.build(table, tmp_path / "s.zarr", "y", nodes=2048)
    store = bitstore.copy(store.location, tmp_path / "c.zarr", bits_only=bits_only)
    result, out = predictions(store, tmp_path, "knn", parameters={"n_neighbors": 1})
    is_copy = out["fold"].groupby(table["noise"]).transform("nunique") > 1
    assert result["copies"] == is_copy.sum() and f"{is_copy.sum()} of 600 test rows" in caplog.text
    assert result["without_copies"]["error"] == pytest.approx(
        (out["true"] != out["prediction"])[~is_copy].mean()
    )
    assert result["error"] < 0.2 and result["without_copies"]["error"] > 0.4


def test_a_target_of_noise_scores_no_better_than_guessing(store):
    noise = np.random.default_rng(9).integers(2, size=400)
    assert bitstore.evaluate(store, "ridge", y=noise, task="classification")[0]["error"] > 0.4


def test_a_class_of_one_row_against_one_other(store):
    [result] = bitstore.evaluate(store, "knn", y=np.arange(400) == 0, task="classification")
    assert result["error"] == 1 / 400


def test_several_models_and_widths_share_one_output(store, tmp_path):
    results = bitstore.evaluate(
        store, ["knn", "ridge"], nodes=[64, 512], folds=2, output=tmp_path / "out.csv"
    )
    out = pd.read_csv(tmp_path / "out.csv")
    errors = (out["true"] != out["prediction"]).groupby([out["model"], out["nodes"]]).mean()
    assert errors.to_dict() == pytest.approx({(r["model"], r["nodes"]): r["error"] for r in results})
    assert results[-1]["log_loss"] is None and results[-1]["auc"] > 0.8


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_a_loss_for_counts_or_amounts_is_scored_and_compared_by_its_deviance(tmp_path, loss, power):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200), "w": rng.integers(1, 4, 200)})
    table["y"] = rng.poisson(np.exp(table["x"])) + (loss == "gamma") / 2
    store = bitstore.build(table, tmp_path / "s.zarr", "y", task="regression", nodes=128)
    options = {"parameters": {"loss": loss}, "weight": "w", "folds": 2, "by": table["x"] > 0}
    result, out = predictions(store, tmp_path, "boost", **options)
    expected = metrics.mean_tweedie_deviance(
        out["true"], out["prediction"], sample_weight=table["w"], power=power
    )
    assert result["deviance"] == pytest.approx(expected) and expected < result["trivial"]["deviance"]
    assert (result["power"], result["compared_by"]) == (power, "deviance")
    assert all(segment["deviance"] > 0 for segment in result["by"].values())
    model = bitstore.train(store, file := tmp_path / "model", model="boost", parameters={"loss": loss})
    expected = metrics.mean_tweedie_deviance(table["y"], model.predict(table), power=power)
    assert bitstore.score(file, table)["deviance"] == pytest.approx(expected)


def test_a_prediction_below_zero_has_no_deviance(tmp_path):
    x, z = np.random.default_rng(0).normal(size=(2, 200))
    table = pd.DataFrame({"x": x, "z": z, "y": 50 * (x * z).clip(0)})
    store = bitstore.build(table, tmp_path / "s.zarr", "y", nodes=128)
    results = bitstore.evaluate(
        store, ["ridge", "boost"], parameters={"loss": "poisson", "alpha": 0.01}, folds=2
    )
    assert results[0]["deviance"] is None and results[1]["deviance"] > 0
    assert results[0]["compared_by"] == "rmse" and "deviance" in results._repr_html_()
