from dataclasses import replace
from itertools import product
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore.model.blend import Blend, BlendLinks, MeansTable, TargetMeans, combined_keys, level_keys
from bitstore.model.fitted import Model
from bitstore.model.linear_part import EMPTY, VALUE, LevelWeights, LinearPart, NumberTerms, WordWeights
from bitstore.model.links import Link
from bitstore.model.trees import BoostedTrees, Start, TreeEnsemble
from tests import sizes
from tests.workflows.customers import customers

COLUMNS = ["age", "calls", "plan", "noise", "joined", "spend"]
NEW = customers(6, seed=1)[COLUMNS]


def exact_shapley_values(predict, rows, background):
    """From the definition: each column's weighted gain over every set of the others."""
    n = rows.shape[1]
    sets = np.array(list(product([False, True], repeat=n)))
    shares = np.array([1 / (n * comb(n - 1, size)) for size in range(n)] + [0])
    weights = np.where(sets, shares[sets.sum(axis=1) - 1, None], -shares[sets.sum(axis=1), None])
    own, taken, other = np.indices((len(rows), len(sets), len(background))).reshape(3, -1)
    worth = predict(mixtures(rows, background, own, other, sets[taken]))
    return worth.reshape(len(rows), len(sets), -1).mean(axis=2) @ weights


def mixtures(rows, background, own, other, taken):
    both = pd.concat([rows, background], ignore_index=True)
    places = np.where(taken, own[:, None], len(rows) + other[:, None])
    return pd.DataFrame({name: both[name].array.take(at) for name, at in zip(both, places.T, strict=True)})


def error(found, exact):
    return np.linalg.norm(np.asarray(found) - exact) / np.linalg.norm(exact)


def shops(n_rows, seed):
    """Five columns of several kinds, whose target has interactions of three."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "a": rng.normal(size=n_rows),
            "b": np.where(rng.random(n_rows) < 0.2, np.nan, rng.random(n_rows)),
            "shop": rng.choice(list("abcdef"), n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(9000, size=n_rows), "h"),
            "note": [" ".join(words) for words in rng.choice(["red", "soft", "new", "old"], (n_rows, 5))],
        }
    )
    y = table["a"] * (table["b"].fillna(2) - 1) * (table["shop"] < "d") + (table["day"].dt.hour > 9)
    return table, y + table["note"].str.contains("red") * table["a"]


@pytest.mark.parametrize("kind, leaves", [("mixed", 2), ("mixed", 40), ("pairs", 12)])
def test_trees_of_numbers_have_exact_effects(kind, leaves, monkeypatch):
    monkeypatch.setattr("bitstore.workflows.tours._FIRST_CASES", 2**11)
    (table, y), rows, background = shops(600, 0), shops(70, 1)[0], shops(18, 2)[0]
    bits = bitstore.RandomLayer(512, kind).fit_transform(table)
    model = bitstore.BoostRegressor(max_iter=32, max_leaf_nodes=leaves, early_stopping=False).fit(bits, y)
    effects = bitstore.reasons(model, rows, background=background)
    exact = exact_shapley_values(model.predict, rows[60:], background)
    assert error(effects[60:].reindex(columns=table.columns, fill_value=0), exact) < 1e-5
    pd.testing.assert_frame_equal(
        bitstore.reasons(model, rows[:3], background=background), effects[:3], check_exact=True
    )


def test_paths_on_too_many_columns_are_sampled(monkeypatch):
    (table, y), rows, background = shops(600, 0), shops(4, 1)[0], shops(3, 2)[0]
    model = bitstore.BoostRegressor(max_iter=32, max_leaf_nodes=20, early_stopping=False).fit(table, y)
    exact = exact_shapley_values(model.predict, rows, background)
    monkeypatch.setattr("bitstore.workflows.tours.SLOTS", 3)
    assert 1e-5 < error(bitstore.reasons(model, rows, background=background, samples=600), exact) < 0.02


def test_a_path_may_read_as_many_columns_as_there_are_slots():
    """One leaf is worth 1, where 27 columns are all set. They share it equally, whatever their slot."""
    table = pd.DataFrame(np.random.default_rng(0).integers(2, size=(200, 27))).add_prefix("x")
    model = bitstore.BoostRegressor(max_iter=4).fit(table, table["x0"] + 0.5).to_model()
    rows = pd.DataFrame([[1] * 27, [0] * 27], columns=table.columns)
    ones, zeros = np.asarray(model.layer.transform(rows), bool)
    columns = model.layer.node_columns()
    parting = np.flatnonzero(ones & ~zeros & (columns[:, 1] < 0))
    nodes = parting[np.unique(columns[parting, 0], return_index=True)[1]]
    splits = np.column_stack([nodes, ~np.arange(27), [*range(1, 27), ~27]])
    trees = TreeEnsemble(splits, [0, 27], np.eye(28)[:, 27:], np.zeros(27), [0])
    model = replace(model, predictor=BoostedTrees(trees, Link("identity")), intervals=None)
    np.testing.assert_allclose(bitstore.reasons(model, rows[:1], background=rows[1:]), 1 / 27, rtol=1e-5)
    np.testing.assert_allclose(bitstore.reasons(model, rows[1:], background=rows[:1]), -1 / 27, rtol=1e-5)


RELEASED = Path(__file__).parents[1] / "fixtures" / "models"


@pytest.mark.parametrize(
    "name",
    [
        "format1/kernel_blend_two",
        "format1/kernel_exact_numbers",
        "format1/ridge_on_later_nodes",
        "format1/svm_many",
        "format1/kmeans",
        "format2/boost_many",
        "format2/boost_poisson",
        "format2/kernel_blend_many",
        "format2/kernel_with_log_trees",
        "format2/kernel_with_target_means",
    ],
)
def test_parts_change_as_whole_predictions_do(name, monkeypatch):
    model, rows = RELEASED / f"{name}.model", pd.read_csv((RELEASED / name).parent / "rows.csv")[:10]
    monkeypatch.setattr("bitstore.workflows.reasons._slope", lambda *_: 0)
    by_parts = bitstore.reasons(model, rows, background=rows, samples=4)
    monkeypatch.setattr("bitstore.workflows.reasons._parts_of", lambda _: None)
    assert error(by_parts, bitstore.reasons(model, rows, background=rows, samples=4).to_numpy()) < 1e-4


@pytest.mark.parametrize("combinations", [[(0,), (0, 1)], [(1,), (0, 2), (0, 1, 2)]])
def test_target_means_and_stand_ins_pass_their_effects_to_their_columns(combinations):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(list("abc"), (200, 3)), columns=list("uvw"))
    table[["x", "y"]] = np.where(rng.random((200, 2)) < 0.4, np.nan, rng.normal(size=(200, 2)))
    bits = bitstore.RandomLayer(256).fit_transform(table)
    columns = bits.layer.node_columns()
    factors = [np.flatnonzero((columns == [column, -1]).all(axis=1)) for column in range(3)]
    keys, tables = [level_keys(bits.words(), nodes) for nodes in factors], []
    for combination in combinations:
        known = np.unique(combined_keys(keys, combination))[1:]
        tables.append(
            MeansTable(combination, known, rng.integers(2**64, size=(len(known) + 1, 1), dtype="u8"))
        )
    nodes = rng.integers(192, 256 + 64 * len(tables), 90)
    splits = np.column_stack([nodes, np.tile([[1, ~0], [~1, 2], [~2, ~3]], (30, 1))])
    trees = TreeEnsemble(splits, 3 * np.arange(31), rng.normal(size=(120, 1)), np.zeros(90), [0])
    limits = np.array([0, -9, 9, 0.5])[:, None].repeat(3, axis=1)
    terms = NumberTerms(
        list("xyy"), list("yyx"), np.array([VALUE, VALUE, EMPTY], "u1"), *limits, np.ones((3, 1))
    )
    start = Start(
        LinearPart(np.ones(1), terms, [LevelWeights("u", None, np.eye(5, 1, dtype="f4"))], []), None
    )
    means, links = TargetMeans(factors, tables), BlendLinks(Link("identity", 3, 2))
    blend = Blend(links, means, trees, None, None, np.full(1, 0.5), np.ones(1), start=start)
    model, rows, background = Model(blend, bits.layer, range(256)), table[:6], table[6:10]
    exact = exact_shapley_values(
        lambda X: bitstore.predict(model, X)["prediction"].to_numpy(), rows, background
    )
    found = bitstore.reasons(model, rows, background=background, samples=800)
    assert error(found, exact) < (1e-5 if len(combinations[-1]) < 3 else 0.02)


@pytest.mark.parametrize("name, tolerance", [("logistic", 0.03), ("boost", 0.04), ("tree", 0.12)])
def test_effects_approach_the_exact_shapley_values(store, name, tolerance):
    model, background = bitstore.train(store, model=name), customers(8, seed=2)[COLUMNS]
    exact = exact_shapley_values(lambda X: model.predict_proba(X)[:, 1], NEW, background)
    for samples, most in ((None, tolerance), (1024, tolerance / 3.75)):
        effects = bitstore.reasons(model, NEW, background=background, samples=samples)
        assert error(effects[COLUMNS], exact) < most
    assert effects.attrs["baseline"] == pytest.approx(model.predict_proba(background)[:, 1].mean())


def test_effects_of_columns_that_act_alone_or_in_twos_are_exact(store):
    model, background = bitstore.train(store, model="ridge", target="value"), customers(3, seed=2)[COLUMNS]
    exact = exact_shapley_values(model.predict, NEW[:2], background)
    np.testing.assert_allclose(
        bitstore.reasons(model, NEW[:2], background=background, samples=3), exact, atol=1e-5
    )


@pytest.mark.parametrize("name, target", [("knn", "spend"), ("knn", "plan"), ("ridge", None)])
def test_effects_add_up_and_do_not_depend_on_other_rows(store, name, target, shrink):
    model = bitstore.train(store, model=name, target=target)
    effects = bitstore.reasons(model, NEW)
    baseline = effects.attrs["baseline"]
    if target == "plan":
        expected = model.predict_proba(NEW).max(axis=1) - [baseline[label] for label in model.predict(NEW)]
    else:
        expected = (model.predict(NEW) if target else model.decision_function(NEW)) - baseline
    np.testing.assert_allclose(effects.sum(axis=1), expected, atol=1e-5)
    shrink(sizes.SMALL_REASON_BLOCKS)
    np.testing.assert_allclose(bitstore.reasons(model, NEW[4:5]), effects[4:5], atol=1e-5)


def test_text_vectors_and_empty_cells_get_their_effects():
    rng = np.random.default_rng(0)
    words = rng.choice(["red", "green", "soft", "hard", "round", "flat", "new", "old"], (300, 7))
    is_urgent, size = rng.random(300) < 0.5, np.where(rng.random(300) < 0.2, np.nan, rng.random(300))
    notes = [
        " ".join([*row, "urgent" if urgent else "later"])
        for row, urgent in zip(words, is_urgent, strict=True)
    ]
    table = pd.DataFrame({"note": notes, "shape": list(rng.normal(size=(300, 4))), "size": size})
    model = bitstore.Ridge().fit(table, 10.0 * is_urgent + 4 * np.isnan(size))
    effects = bitstore.reasons(model, table[:30])
    np.testing.assert_allclose(
        effects.sum(axis=1) + effects.attrs["baseline"], model.predict(table[:30]), atol=1e-4
    )
    np.testing.assert_allclose(effects["note"], 10 * (is_urgent[:30] - 0.5), atol=1.5)
    np.testing.assert_allclose(effects["size"], 4 * (np.isnan(size[:30]) - 0.2), atol=0.7)


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "+05:30"])
def test_a_date_with_a_zone_is_explained_on_its_own_clock(zone):
    rng = np.random.default_rng(0)
    times = pd.Series(pd.date_range("2024-01-01", periods=400, freq="7h", tz=zone))
    table = pd.DataFrame({"when": times.mask(np.arange(400) % 9 == 8), "x": rng.random(400)})
    model = bitstore.BoostRegressor().fit(table, 10.0 * (times.dt.hour >= 12) + table["x"])
    effects = bitstore.reasons(model, table[:4])
    np.testing.assert_allclose(
        effects.sum(axis=1) + effects.attrs["baseline"], model.predict(table[:4]), atol=1e-4
    )
    assert (effects["when"].abs() > 3 * effects["x"].abs()).all()
    background = model.layer_.typical_rows(50)
    seconds = background.numbers[:, model.layer_.schema.number_index["when"]]
    expected = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone).hour
    np.testing.assert_array_equal(background.arrays["when"] // 3600 % 24, expected)


def test_columns_that_no_tree_uses_have_no_effect_and_no_importance():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 60))).add_prefix("x")
    model = bitstore.BoostRegressor(max_iter=4, max_leaf_nodes=3).fit(table, 5 * table["x41"] + table["x7"])
    used = {column.name for column in model.layer_.schema_for(model.trees_.nodes).columns}
    unused = [name for name in table.columns if name not in used]
    assert "x41" in used and len(unused) > 30
    effects = bitstore.reasons(model, table[:5], background=table[5:9])
    assert list(effects.columns) == list(table.columns) and not effects[unused].to_numpy().any()
    expected = model.predict(table[:5]) - model.predict(table[5:9]).mean()
    np.testing.assert_allclose(effects.sum(axis=1), expected, atol=1e-5)
    importance = bitstore.column_importance(model, table).set_index("column")["importance"]
    assert importance.idxmax() == effects.abs().sum().idxmax() == "x41" and not importance[unused].any()


@pytest.mark.parametrize("name", ["boost", "kernel", "ridge"])
@pytest.mark.parametrize("n_values", [1, 50])
def test_a_constant_prediction_has_no_reasons(name, n_values):
    table = pd.DataFrame({"x": np.arange(50) % n_values + 0.5, "y": np.arange(50) % n_values * 3.5})
    model = bitstore.make_model(name, "regression").fit(table, np.full(50, 2.5))
    np.testing.assert_allclose(bitstore.reasons(model, table[:2]), 0, atol=1e-6)


@pytest.mark.parametrize("loss, tolerance", [("squared_error", 1e-5), ("poisson", 0.02)])
def test_an_offset_and_a_start_on_levels_and_words_get_their_effects(loss, tolerance, tmp_path):
    table, y = shops(500, 0)
    table = table[["shop", "note"]].assign(base=table["a"] / 3)
    store = bitstore.build(table.assign(y=y.abs()), tmp_path / "store", "y")
    model = bitstore.train(store, model="boost", offset="base", parameters={"loss": loss}).to_model()
    numbers = NumberTerms([], [], *np.empty((5, 0)), np.empty((0, 1)))
    levels, words = LevelWeights("shop", None, np.eye(8, 1)), WordWeights("note", ["red"], np.ones((1, 1)))
    start = Start(LinearPart(np.zeros(1), numbers, [levels], [words]), None)
    model, rows = replace(model, predictor=replace(model.predictor, start=start)), table[:8]
    exact = exact_shapley_values(lambda X: bitstore.predict(model, X)["prediction"].to_numpy(), rows, rows)
    assert error(bitstore.reasons(model, rows, background=rows)[table.columns], exact) < tolerance
