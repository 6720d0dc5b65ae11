"""Exported models in ONNX Runtime, against `predict` on the same raw rows."""

import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import bitstore
from bitstore import BitstoreError
from bitstore.model import linear_part, read_model
from bitstore.model.offset import Offset
from bitstore.model.onnx import conversion
from bitstore.model.trees import Start
from pipelines.accuracy.shipping import inputs_of, run
from tests.cli import runner
from tests.model.test_migrations import MODELS, RECORDED
from tests.tables.every_type import WORDS, every_type


@pytest.fixture
def shipped(tmp_path):
    def ship(model, options=None):
        bitstore.export(model, tmp_path / "model.onnx", overwrite=True)
        return onnxruntime.InferenceSession(tmp_path / "model.onnx", options)

    return ship


def assert_same(session, model, rows):
    predicted, *shares = run(session, rows)
    has_shares = session.get_outputs()[-1].name == "probabilities"
    expected = bitstore.predict(model, rows, probabilities=has_shares)
    if has_shares:
        np.testing.assert_allclose(shares[0], expected.iloc[:, -shares[0].shape[1] :], atol=1e-5)
    if predicted.dtype.kind == "f":
        np.testing.assert_allclose(predicted, expected["prediction"], rtol=1e-5, atol=1e-6)
    else:
        assert predicted.tolist() == expected["prediction"].tolist()


def every_bit(layer_rows, rows=slice(None), **settings):
    """A model in whose prediction any one wrong bit shows."""
    bits = bitstore.RandomLayer(**settings).fit_transform(layer_rows)[rows]
    return with_random_weights(bitstore.Ridge().fit(bits, np.arange(len(bits)) % 7))


def with_random_weights(ridge):
    model = ridge.to_model()
    weights = np.random.default_rng(0).choice([-1.5, -1.0, 1.0, 1.5], model.predictor.weights.shape)
    return replace(model, predictor=replace(model.predictor, weights=weights))


@pytest.mark.parametrize("level", ["ORT_ENABLE_ALL", "ORT_DISABLE_ALL"])
def test_every_type_of_column_gives_the_same_bits(shipped, tmp_path, level):
    model, options = every_bit(every_type(1).drop(columns="label")), onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    session, rows = shipped(model, options), pd.concat([every_type(1), every_type(5)], ignore_index=True)
    rows.loc[::9, ["plan", "job", "doors", "review"]] = "FREE ", "Good  Again clerk", "7", " Très… GOOD!"
    assert_same(session, model, rows)
    assert_same(session, model, rows[:1])
    empty = {name: values[:0] for name, values in inputs_of(session, rows).items()}
    assert session.run(None, empty)[0].shape == (0,)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    assert {each.domain for each in onnx.load(tmp_path / "model.onnx").opset_import} == {"", "ai.onnx.ml"}


def shops(n, seed=0):
    random = np.random.default_rng(seed)
    products = np.random.default_rng(0).integers(-(10**6), 10**6, 400)
    return pd.DataFrame(
        {
            "price": np.where(random.random(n) < 0.1, np.nan, random.normal(50, 9, n).round(1)),
            "size": random.integers(9, size=n),
            "product": products[(400 * random.random(n) ** 3).astype(int)],
            "shop": [f"Shop {each}" for each in random.zipf(1.2, n) % 300],
            "colour": random.choice(["red", "blue", "grün", None], n),
            "day": pd.to_datetime(random.integers(-(3 * 10**9), 4 * 10**9, n), unit="s"),
        }
    )


@pytest.mark.parametrize("kind", ["mixed", "pairs", "dense"])
def test_every_kind_of_layer_gives_the_same_bits(shipped, kind):
    model = every_bit(shops(5000), kind=kind, n_nodes=None if kind == "mixed" else 512)
    assert kind != "mixed" or "hash" in {feature.kind for feature in model.layer.features}
    assert_same(shipped(model), model, pd.concat([shops(5000)[:300], shops(300, 1)]))


def test_levels_that_a_model_hides_are_recognised_and_stay_hidden(shipped, tmp_path):
    rows = shops(400).assign(y=np.arange(400) % 5 / 2, part=np.arange(400) // 200)
    rows.loc[200::2, "colour"] = "Secretviolet"
    store = bitstore.build(rows, tmp_path / "store", "y", task="regression")
    model = with_random_weights(bitstore.train(store, model="ridge", where="part == 0"))
    rows.loc[200::4, "colour"] = " SECRETVIOLET"
    assert_same(shipped(model), model, rows)
    assert b"ecretviolet" not in (tmp_path / "model.onnx").read_bytes()


def test_a_layer_that_grew_gives_the_same_bits(shipped, tmp_path):
    first = shops(300).assign(y=np.arange(300) % 5 / 2, later=None)
    more = shops(300, 1).assign(y=1.0, later=np.arange(300.0), colour=["teal", "red"] * 150)
    bitstore.build(first, tmp_path / "store", "y", task="regression")
    model = with_random_weights(bitstore.train(bitstore.append(tmp_path / "store", more), model="ridge"))
    assert_same(shipped(model), model, pd.concat([first[:100], more[:100]]))


def test_times_of_several_zones_and_words_among_dates_have_a_second_input(shipped):
    times = shops(200)["day"].dt.floor("min")
    hours = np.resize([-8, 1, 9], 200)
    rows = pd.DataFrame({"seen": [f"{time}{hour:+03}:00" for time, hour in zip(times, hours, strict=True)]})
    rows["due"] = times.astype(str).mask(hours == 1, "Never")
    seconds = (times - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    inputs = {"seen": seconds - 3600 * hours, "offset(seen)": 3600.0 * hours}
    inputs |= {"due": np.where(hours == 1, np.nan, seconds), "word(due)": np.where(hours == 1, "Never", "")}
    model = every_bit(rows)
    (predicted,) = shipped(model).run(None, {name: values[:, None] for name, values in inputs.items()})
    np.testing.assert_allclose(predicted, bitstore.predict(model, rows)["prediction"], atol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        *(f"format1/{name}" for name in ("kernel_blend_numbers", "kernel_exact_many", "svm_two", "kmeans")),
        *(f"format2/kernel_{name}" for name in ("with_log_trees", "with_target_means", "blend_two")),
        *(f"format2/{name}" for name in ("boost_many", "boost_poisson", "logistic_many", "logistic_two")),
        *("format2/ridge_on_later_nodes", "format1/logistic_on_a_dense_layer"),
    ],
)
def test_a_released_model_gives_its_recorded_results(shipped, name):
    rows = pd.read_csv((MODELS / name).with_name("rows.csv"))
    for found, method in zip(run(shipped(MODELS / f"{name}.model"), rows), ("predict", "predict_proba")):  # noqa: B905
        if found.dtype.kind != "f":
            assert found.tolist() == RECORDED[name][method]
        elif method in RECORDED[name]:
            np.testing.assert_allclose(found, RECORDED[name][method], rtol=1e-5, atol=1e-6)


def test_a_linear_start_of_every_form_is_added(shipped):
    rows, random = every_type(0).drop(columns="label"), np.random.default_rng(0)
    rows.loc[3, "review"] = "box " * 249 + "xx refund parcel"
    model = bitstore.BoostRegressor(max_iter=5).fit(rows, random.normal(size=len(rows))).to_model()

    def weights(count):
        return random.normal(size=(count, 1)).astype(np.float32)

    names = ["amount", "amount", "seen", "day", "term", "doors"]
    forms, constants = np.array([0, 1, 2, 3, 4, 0], np.uint8), np.array([0, 900.0, 86_400, 31_557_600, 0, 0])
    bounds = np.full(6, -3.0), np.full(6, 8.0), np.full(6, 0.5)
    numbers = linear_part.NumberTerms(
        names, ["count", *names[1:]], forms, constants, *bounds, weights(6) + np.zeros(1)
    )
    levels = [
        linear_part.LevelWeights("plan", None, weights(4)),
        linear_part.LevelWeights("count", np.array([0.0, 3, 7]), weights(5)),
    ]
    words = [
        linear_part.WordWeights(name, [*WORDS, "r", "good bad"], weights(14)) for name in ("review", "tags")
    ]
    start = Start(linear_part.LinearPart(np.ones(1), numbers, levels, words), None)
    model = replace(model, predictor=replace(model.predictor, start=start))
    assert_same(shipped(model), model, rows)


@pytest.mark.parametrize("labels", [("stay", "leave"), (7, -1), (False, True), (0.5, 2.0)])
def test_labels_and_thresholds_are_kept_and_an_unreadable_row_gets_no_answer(shipped, labels):
    rows = shops(300)[["price", "colour"]]
    y = pd.Series(labels)[(rows["price"] + np.random.default_rng(0).normal(0, 9, 300) > 60).astype(int)]
    model = bitstore.BoostClassifier(max_iter=20).fit(rows, y.to_numpy()).to_model().with_threshold(0.25)
    session = shipped(model)
    assert_same(session, model, rows)
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == sorted(labels)
    odd = pd.DataFrame({"price": [50, np.inf, 50], "colour": ["gru\u0308n", "red", "GRÜN"]})
    predicted, shares = run(session, odd)
    assert [label in labels for label in predicted] == [False, False, True]
    assert np.isnan(shares).all(axis=1).tolist() == [True, True, False]


@pytest.mark.parametrize(("name", "link"), [("numbers", "identity"), ("poisson", "log"), ("two", "logit")])
def test_an_offset_is_added_and_may_not_be_empty(shipped, name, link):
    model, rows = (
        read_model(MODELS / f"format2/boost_{name}.model")[0],
        pd.read_csv(MODELS / "format2/rows.csv"),
    )
    session = shipped(model := replace(model, offset=Offset("size", link, 0.5, 1.0, np.arange(3.0))))
    assert_same(session, model, rows)
    assert np.isnan(run(session, rows.assign(size=np.nan))[-1]).all()


def test_a_default_model_of_claims_takes_its_offset_as_an_input(shipped):
    rows, random = shops(300)[["price", "colour"]], np.random.default_rng(0)
    rows["exposure"] = np.log(random.uniform(0.1, 1, 300))
    claims = random.poisson(np.exp(rows["exposure"] + (rows["colour"] == "red"))) * random.gamma(2, 1, 300)
    model = bitstore.KernelRegressor(loss="tweedie", offset="exposure").fit(rows, claims)
    assert_same(shipped(model), model, rows)


@pytest.mark.parametrize("learner", ["kernel", "boost"])
def test_the_command_exports_a_model_with_history(tmp_path, learner):
    sales = pd.DataFrame(
        {"day": pd.date_range("2024-01-01", periods=150).repeat(2), "shop": ["a", "b"] * 150}
    )
    sales["sold"] = np.arange(300) * np.resize([1, 3], 300) + np.random.default_rng(0).normal(0, 3, 300)
    store = bitstore.build(sales, tmp_path / "store", "sold", time="day", entity="shop")
    model = bitstore.train(store, tmp_path / "sales.model", model=learner)
    assert model.to_model().predictor.linear_parts
    said = runner.run("export", tmp_path / "sales.model", "-o", tmp_path / "sales.onnx").err
    assert "history and related columns as inputs" in said
    (predicted,) = run(onnxruntime.InferenceSession(tmp_path / "sales.onnx"), store.table())
    np.testing.assert_allclose(predicted, bitstore.predict(model, store)["prediction"], atol=1e-3)


def test_a_file_that_predicts_differently_is_not_kept(tmp_path, hook):
    outputs = conversion.outputs
    hook(conversion, "outputs", lambda *given: outputs(*given) * 1.001)
    with pytest.raises(BitstoreError, match="predicts differently"):
        bitstore.export(MODELS / "format2/boost_numbers.model", tmp_path / "model.onnx")
    assert not [*tmp_path.iterdir()]


def test_what_cannot_be_exported_is_refused_with_the_way_out(tmp_path, monkeypatch):
    boost, path, rows = MODELS / "format2/boost_two.model", tmp_path / "model.onnx", shops(60)
    clashing = every_bit(rows.rename(columns={"price": "prediction"}))
    for model, file, options, message in [
        (MODELS / "format2/knn_two.model", path, {}, "KNeighborsClassifier.*model='boost'"),
        (MODELS / "format2/nearest.model", path, {}, "NearestNeighbors"),
        (replace(read_model(boost)[0], layer=None), path, {}, "no known layer"),
        (clashing, path, {}, "'prediction'.*Rename"),
        (bitstore.build(rows, tmp_path / "store", "size"), path, {}, "Only a model"),
        (boost, tmp_path / "model.npy", {}, "NAME.onnx"),
        (boost, path, {"nodes": 64}, "nodes` applies to a store"),
        (boost, path, {"memory": "400MB"}, "memory"),
    ]:
        with pytest.raises(BitstoreError, match=message):
            bitstore.export(model, file, **options)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(BitstoreError, match=r"\.\[onnx\]"):
        bitstore.export(boost, path)
    assert not path.exists()


@pytest.mark.parametrize("name", ["review", "tags", "embedding", "plan", "seen"])
def test_a_lone_column_may_be_empty_in_the_whole_batch(shipped, name):
    rows = every_type(0)[[name]]
    session = shipped(model := every_bit(rows, n_nodes=256))
    assert_same(session, model, rows[rows[name].isna()][:1])


def test_trees_that_never_split_give_their_baseline(shipped):
    rows = shops(50).rename(columns={"price": "~0", "size": "~7"})
    model = bitstore.BoostRegressor().fit(rows, np.full(50, 2.5))
    assert run(shipped(model), rows)[0].tolist() == [2.5] * 50
