"""A model neither learns from the rows that it was not trained on, nor keeps their values."""

import pickle
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import bitstore
from bitstore import BoostClassifier, LayerMismatchError, RandomLayer
from bitstore.layer import Layer
from bitstore.layer.rules import rule_of
from tests.layer.samples import orders

OLD_STORE = Path(__file__).parents[1] / "fixtures" / "counts" / "orders.zip"
NOISE = 0.06


def build(table, path, target="returns", **settings):
    return bitstore.build(table, path, target=target, overwrite=True, **settings)


def auc(model, rows):
    return roc_auc_score(rows.returns == "yes", model.predict_proba(rows)[:, 1])


def splits(table):
    """The training rows of each kind of split."""
    rng = np.random.default_rng(0)
    customers = pd.factorize(table.customer)[0]
    return {
        "time": (table.t < table.t.quantile(0.6)).to_numpy(),
        "groups": rng.random(len(table))[customers] < 0.6,
        "shuffled": rng.random(len(table)) < 0.6,
    }


@pytest.mark.parametrize("model", ["boost", "logistic"])
@pytest.mark.parametrize("spelling", ["level", "words", "number"])
def test_every_split_scores_as_a_store_of_its_training_rows_does(spelling, model, tmp_path):
    table = orders(spelling, gap=400)
    whole = build(table, tmp_path / "whole.zarr", carry="t")
    for name, rows in splits(table).items():
        alone = build(table[rows], tmp_path / "alone.zarr", carry="t")
        tested = table[~rows]
        if (
            name == "shuffled"
        ):  # All unseen customers share their bits in `alone`, and so one arbitrary score.
            tested = tested[tested.customer.isin(table.customer[rows])]
        scores = [auc(bitstore.train(store, model=model), tested) for store in (whole.take(rows), alone)]
        assert abs(scores[0] - scores[1]) < NOISE, name


@pytest.fixture(scope="module", params=["new", "format 2"])
def coins(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("coins")
    if request.param == "new":
        return build(orders(), folder / "orders.zarr", carry="t")
    store = bitstore.open(shutil.copy(OLD_STORE, folder))
    assert "count(customer)" in [feature.name for feature in store.layer.features]
    return store


@pytest.mark.parametrize("by", [{"times": "t"}, {"groups": "customer"}])
def test_a_fair_coin_is_not_predicted(coins, by):
    assert bitstore.evaluate(coins, "boost", **by)[0]["auc"] < 0.5 + NOISE
    for model in ("boost", "kernel"):
        assert bitstore.train(coins, model=model, **by).validation_error_ > 0.5 - 2 * NOISE, model


def test_a_lost_layer_of_format_2_is_fitted_again_with_its_counts(tmp_path):
    shutil.unpack_archive(OLD_STORE, path := tmp_path / "orders.zarr")
    identity = bitstore.open(path).layer.identity
    for file in [file for file in path.glob("**/layer/*") if file.name != "zarr.json"]:
        file.unlink()
    assert bitstore.verify(path, OLD_STORE.with_suffix(".parquet"), repair=True).ok
    assert bitstore.open(path).layer.identity == identity


def test_a_model_of_the_past_does_not_predict_the_future(coins):
    model = bitstore.train(coins, model="boost", where="t < 600")
    assert bitstore.score(model, coins, where="t >= 600")["auc"] < 0.5 + NOISE


@pytest.mark.parametrize("by", ["groups", "times"])
def test_a_learners_own_folds_do_not_see_which_words_are_frequent(by):
    table = orders("words", gap=2, n_customers=1200)
    notes = [f"we called {name} about the order number {at} today" for at, name in enumerate(table.customer)]
    X, keys = table[["amount"]].assign(notes=notes), {"groups": table.customer, "times": table.t}
    model = bitstore.KernelClassifier(solver="exact").fit(X, table.returns, **{by: keys[by]})
    assert model.validation_error_ > 0.5 - 2 * NOISE


@pytest.mark.parametrize("in_order", [True, False])
def test_older_rows_that_are_appended_do_not_see_the_first_ones(in_order, tmp_path):
    table = orders(gap=400)
    first, second = (table[:1500], table[1500:])[:: 1 if in_order else -1]
    store = bitstore.append(build(first, tmp_path / "s.zarr", carry="t").location, second)
    for by in ({"times": "t"}, {"groups": "customer"}):
        assert bitstore.evaluate(store, "boost", **by)[0]["auc"] < 0.5 + NOISE
    assert ("customer" in bitstore.train(store, model="boost", times="t").columns_) == in_order


@pytest.mark.parametrize("cut", ["in order", "reversed", "interleaved", "reversed, less a row"])
def test_a_choice_of_early_rows_does_not_see_the_later_first_ones(cut, tmp_path):
    table = orders(gap=400)
    is_first = table.index % 2 == 0 if cut == "interleaved" else (table.index < 1500) == (cut == "in order")
    store = bitstore.append(
        build(table[is_first], path := tmp_path / "s.zarr", carry="t").location, table[~is_first]
    )
    if "less" in cut:
        store = bitstore.delete(path, "index == 7")
    end = table.t[1499 if "reversed" in cut else 2000]
    model = bitstore.train(store, model="boost", where=f"t < {end}")
    assert ("customer" in model.columns_) == (cut == "in order")
    assert model.validation_error_ > 0.5 - 2 * NOISE
    early = store.select(where=f"t < {end}")
    assert BoostClassifier(max_iter=1).fit(early.bits, early.target).columns_ == model.columns_
    for rows in (f"t >= {end}", "index % 5 > 0"):
        assert "customer" in bitstore.train(store, model="boost", where=rows).columns_


def test_which_levels_have_nodes_depends_on_the_training_rows_alone():
    table = orders(gap=400)
    bits, rows = RandomLayer().fit_transform(table[["customer"]]), splits(table)["time"]
    model = BoostClassifier(max_iter=1).fit(bits[rows], table.returns.to_numpy()[rows])
    tested = {rule_of(model.layer_, int(node)).text for node in model.nodes_}
    counts = table.customer[rows].value_counts()
    has_node = np.array([f"customer == {level!r}" in tested for level in counts.index])
    assert has_node.any() and counts[has_node].min() > counts[~has_node].max()
    assert sum("==" in text for text in tested) == has_node.sum()


def patients(n=900):
    """Every private value is in a column that is not read, or in a row from the 600th on."""
    rng = np.random.default_rng(0)
    late = np.arange(n) >= 600
    pick = rng.choice
    return pd.DataFrame(
        {
            "x": rng.normal(size=n).round(3),
            "ward": np.where(late, pick(["Oncology", "oncology", "east"], n), pick(["east", "west"], n)),
            "notes": [
                f"{' '.join(pick(['seen', 'today', 'well', 'rested', 'eats', 'walks'], 8))} visit {i}"
                + " leprosy" * int(late[i])
                for i in range(n)
            ],
            "tags": [["ok", "old"][: i % 3] + ["bankrupt"] * int(late[i]) for i in range(n)],
            "dose": [
                "withheld" if late[i] and i % 9 == 0 else "refused" if i % 50 == 0 else str(i % 40)
                for i in range(n)
            ],
            "income": np.where(np.arange(n) == n - 1, 7654321, rng.integers(100, 900, n)),
            "when": pd.date_range("2024-01-01", periods=n, freq="7h", tz="Europe/Paris"),
            "scan": list(rng.normal(size=(n, 4)).astype(np.float32)),
            "doctor": pick(["Jekyll", "Watson"], n),
            "late": late,
            "y": rng.normal(size=n),
        }
    )


def held(model, path, *values):
    """Those of the values that the model's file or its pickle has, as text or as float64."""
    bitstore.save(model, path, overwrite=True)
    with zipfile.ZipFile(path) as file:
        content = b"".join(map(file.read, file.namelist())).lower() + pickle.dumps(model.layer_).lower()
    forms = {
        v: [str(v).lower().encode(), *([np.float64(v).tobytes().lower()] if v == 7654321 else [])]
        for v in values
    }
    return [value for value in values if any(form in content for form in forms[value])]


PRIVATE = ("oncology", "leprosy", "bankrupt", "withheld", 7654321)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    path = tmp_path_factory.mktemp("clinic") / "clinic.zarr"
    return build(patients(), path, "y", carry=["doctor", "late"])


def assert_predicts_alike(model, path, store, table):
    loaded, expected = bitstore.load(path), model.predict(store.bits)
    for each in (model, loaded):
        np.testing.assert_array_equal(each.encode(table).words(), each.encode(store.bits).words())
    np.testing.assert_array_equal(loaded.predict(table), expected)


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({}, [*PRIVATE]),
        ({"only": "x"}, []),
        ({"without": ["ward", "tags"]}, ["leprosy", "withheld", 7654321]),
        ({"where": "~late"}, []),
        ({"where": "~late", "nodes": 300, "target": "x"}, []),
    ],
)
def test_a_model_holds_only_what_it_reads_of_its_training_rows(clinic, choice, expected, tmp_path):
    model = bitstore.train(clinic, model="ridge", **choice)
    assert held(model, tmp_path / "m.model", *PRIVATE, "Jekyll") == expected
    assert_predicts_alike(model, tmp_path / "m.model", clinic, patients())
    assert len(bitstore.explain(model, patients()[595:605])) > 0


def test_rows_without_a_label_leave_no_value_in_a_model_of_a_frame(tmp_path):
    table = patients()
    model = bitstore.BoostRegressor(max_iter=5).fit(
        table.drop(columns=["y", "late"]), table.y.mask(table.late)
    )
    assert held(model, tmp_path / "m.model", *PRIVATE, "west", "rested") == ["west", "rested"]


@pytest.mark.parametrize("kind", ["pairs", "dense"])
def test_the_other_kinds_hide_levels_too(kind, tmp_path):
    table = patients()[["x", "ward", "doctor", "late", "y"]]
    store = build(table, tmp_path / "s.zarr", "y", carry="late", kind=kind, nodes=256)
    for choice in ({}, {"without": "doctor"})[: 1 + (kind == "pairs")]:
        model = bitstore.train(store, model="ridge", where="~late", **choice)
        assert held(model, tmp_path / "m.model", "oncology", "Jekyll") == ([] if choice else ["Jekyll"])
        assert_predicts_alike(model, tmp_path / "m.model", store, table)


def test_a_store_that_grew_gives_a_model_of_its_first_rows_the_same_bits(tmp_path):
    table, path = patients().assign(extra=[None] * 700 + ["a", "b"] * 100), tmp_path / "s.zarr"
    build(table[:650], path, "y", carry=["doctor", "late"])
    table.loc[800:, "ward"] = "hospice"
    store = bitstore.append(path, table[650:])
    assert len(store.layer.groups) > 1
    for choice, expected in (({"where": "~late"}, []), ({"without": "x"}, ["oncology", "hospice"])):
        model = bitstore.train(store, model="ridge", **choice)
        assert held(model, tmp_path / "m.model", "oncology", "hospice") == expected
        assert_predicts_alike(model, tmp_path / "m.model", store, table)


def test_a_copy_of_bits_only_hides_the_levels_that_it_cannot_find(clinic, tmp_path):
    store = bitstore.copy(clinic.location, tmp_path / "bits.zarr", bits_only=True)
    model = bitstore.train(store.take(np.arange(600)), model="ridge")
    assert held(model, tmp_path / "m.model", *PRIVATE, "west") == ["west"]
    assert_predicts_alike(model, tmp_path / "m.model", store, patients())


def test_summaries_come_from_the_training_rows(clinic, caplog):
    model, table = bitstore.train(clinic, model="ridge", where="~late"), patients()
    schema, typical = model.layer_.schema, model.layer_.typical_rows(200)
    assert typical.numbers[:, schema.number_index["when"]].max() <= table.when[599].timestamp()
    with caplog.at_level("INFO", "bitstore"):
        bitstore.predict(model, table[:600])
        assert "training" not in caplog.text
        bitstore.predict(model, table[600:].assign(ward="Oncology"))
    assert "'ward' has a value that training never saw in 100%" in caplog.text


def test_a_models_layer_gives_no_node_that_it_lacks(clinic):
    layer = bitstore.train(clinic, model="ridge", only="x").layer_
    with pytest.raises(LayerMismatchError, match="only the nodes"):
        layer.transform(patients())


def test_a_listed_node_of_no_feature_is_refused(clinic):
    layer = bitstore.train(clinic, model="ridge", only="x").layer_
    group = layer.groups[0]
    for name, value in (("terms", 99), ("indices", 10**6)):
        array = getattr(group, name).copy()
        array[0] = value
        broken = Layer(layer.schema, (replace(group, **{name: array}),))
        with pytest.raises(ValueError, match="malformed"):
            Layer.from_record(*broken.to_record())
