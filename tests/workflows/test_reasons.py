from itertools import product
from math import comb

import numpy as np
import pandas as pd
import pytest

import bitstore
from tests import sizes
from tests.workflows.customers import customers

COLUMNS = ["age", "calls", "plan", "noise", "joined", "spend"]
NEW = customers(6, seed=1)[COLUMNS]


def exact_shapley_values(predict, row, background):
    """From the definition: each column's weighted gain over every set of the others."""
    n = len(row)
    sets = list(product([False, True], repeat=n))
    frames = [background.assign(**row[list(taken)]) for taken in sets]
    worth = dict(
        zip(
            sets,
            predict(pd.concat(frames, ignore_index=True)).reshape(len(sets), -1).mean(axis=1),
            strict=True,
        )
    )
    return [
        sum(
            (worth[(*s[:i], True, *s[i + 1 :])] - worth[s]) / (n * comb(n - 1, sum(s)))
            for s in sets
            if not s[i]
        )
        for i in range(n)
    ]


def test_effects_approach_the_exact_shapley_values(store):
    model, background = bitstore.train(store, model="logistic"), customers(8, seed=2)[COLUMNS]
    exact = [
        exact_shapley_values(lambda X: model.predict_proba(X)[:, 1], row, background)
        for _, row in NEW.iterrows()
    ]
    for samples, tolerance in ((None, 0.03), (1024, 0.008)):
        effects = bitstore.reasons(model, NEW, background=background, samples=samples)
        assert np.linalg.norm(effects[COLUMNS].to_numpy() - exact) < tolerance * np.linalg.norm(exact)
    assert effects.attrs["baseline"] == pytest.approx(model.predict_proba(background)[:, 1].mean())


def test_effects_of_columns_that_act_alone_or_in_twos_are_exact(store):
    model, background = bitstore.train(store, model="ridge", target="value"), customers(3, seed=2)[COLUMNS]
    exact = [exact_shapley_values(model.predict, row, background) for _, row in NEW[:2].iterrows()]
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
