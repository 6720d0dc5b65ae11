"""Monotone effects hold exactly, on noise and on targets that go the other way."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import bitstore
from bitstore import BitMatrix, BitstoreError, BoostClassifier, BoostRegressor, KernelRegressor
from bitstore.kernels.growing import order_leaves
from bitstore.learners.boosting import pages
from bitstore.model.links import Link
from bitstore.tables import open_table

FIXTURES = Path(__file__).parents[1] / "fixtures"
SIGNS = {"income": -1, "debt": 1, "product": 1, "day": -1, "owner": 1, "term": -1}


def applicants(n_rows, seed=0):
    """Two like numbers, codes that get a hash, a date, a boolean and numbers among words."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "income": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(50, 10, n_rows)),
            "debt": rng.normal(50, 10, n_rows),
            "product": rng.choice(300, n_rows, p=rng.dirichlet(np.full(300, 0.7))),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=n_rows), "D"),
            "owner": rng.random(n_rows) < 0.5,
            "term": np.where(rng.random(n_rows) < 0.2, "open", rng.integers(99, size=n_rows).astype(str)),
            "age": rng.integers(18, 80, n_rows),
            "city": [f"city {code}" for code in rng.integers(60, size=n_rows)],
        }
    )
    city = rng.normal(size=60)[table["city"].str[5:].astype(int)]
    wave = np.sin(table["debt"] / 4) + (table["debt"] - table["income"].fillna(70)) / 10 * (table["age"] > 35)
    jumps = table["product"] % 7 / 3 + (table["day"].dt.day_of_week > 4) + table["owner"] * city
    return table, (wave + jumps + city + rng.normal(0, 0.5, n_rows)).to_numpy()


def moves(model, table, name):
    """The changes in each row's prediction as the column goes through ascending values, some far outside."""
    values = {
        "day": pd.to_datetime(
            ["1990-01-01", *pd.date_range("2024-01-01", periods=40, freq="9D"), "2090-01-01"]
        ),
        "owner": [False, True],
    }.get(name, [-1e300, -5, *np.linspace(0, 99, 34).round(), *range(100, 300, 9), 1e9, 1e300])
    rows = table.iloc[np.arange(150).repeat(len(values))].assign(**{name: np.tile(values, 150)})
    predicted = model.predict_proba(rows)[:, 1] if hasattr(model, "classes_") else model.predict(rows)
    return np.diff(predicted.reshape(150, -1))


def assert_monotone(model, table, signs=SIGNS):
    for name, sign in signs.items():
        assert (sign * moves(model, table, name)).min() >= 0, name


@pytest.mark.parametrize("name", ["boost", "kernel"])
@pytest.mark.parametrize("target", ["number", "skewed", "classes"])
def test_no_pair_of_rows_goes_the_wrong_way(name, target):
    table, y = applicants(4500)
    y = {"number": y, "skewed": np.exp(y / 2), "classes": np.where(y > 1, "yes", "no")}[target]
    task = "classification" if target == "classes" else "regression"
    model = bitstore.make_model(name, task, monotonic_cst=SIGNS).fit(table, y)
    assert "hash" in {feature.kind for feature in model.layer_.features}
    assert_monotone(model, table)
    assert moves(model, table, "debt").max() > 0 > moves(model, table, "income").min()
    assert moves(model, table, "age").min() < 0 < moves(model, table, "age").max()


@pytest.mark.parametrize("name", ["boost", "kernel"])
@pytest.mark.parametrize("n_rows, in_time", [(3, False), (30, False), (1500, True)])
def test_few_rows_and_rows_in_time(name, n_rows, in_time):
    table, y = applicants(1500)
    signs, train = {"debt": -1, "day": -1}, table[:n_rows]
    y = y + 0.02 * table["day"].dt.day_of_year.to_numpy()
    model = bitstore.make_model(name, "regression", monotonic_cst=signs)
    assert_monotone(model.fit(train, y[:n_rows], times=train["day"] if in_time else None), table, signs)


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "tweedie"])
def test_other_losses_on_several_pages(loss, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ROWS", 1024)
    table, y = applicants(4500)
    model = BoostRegressor(loss=loss, max_iter=96, monotonic_cst=SIGNS).fit(table, np.exp(y / 2))
    assert_monotone(model, table)


def test_without_constraints_these_rows_do_go_both_ways():
    table, y = applicants(4500)
    model = BoostRegressor().fit(table, y)
    assert all((sign * moves(model, table, name)).min() < 0 for name, sign in SIGNS.items())


@pytest.mark.parametrize("kind", ["mixed", "pairs"])
def test_a_store_with_grown_and_added_groups(kind, tmp_path):
    table, y = applicants(3000)
    table = table.assign(y=y, key=np.arange(3000)).drop(columns="term")
    old, new = (part.drop(columns="income") for _, part in table.groupby(table["debt"] < 45))
    store = bitstore.build(old, tmp_path / "s", "y", id="key", kind=kind, nodes=1024)
    bitstore.add(bitstore.append(store, new), table[["key", "income"]])
    assert len(bitstore.open(tmp_path / "s").layer.groups) == 3
    signs = {"Debt": 1, "income": -1, "day": 1}
    bitstore.train(tmp_path / "s", tmp_path / "m", model="boost", monotone=signs, where="age > 20")
    assert_monotone(bitstore.load(tmp_path / "m"), table, signs := {"debt": 1, "income": -1, "day": 1})
    assert bitstore.model_info(tmp_path / "m")["monotone"] == signs


@pytest.mark.parametrize("name", ["boost", "kernel"])
def test_history_that_reads_the_present_value_is_left_out(name, tmp_path):
    table = applicants(1500)[0][["day", "city", "debt"]].sort_values("day")
    y = np.sin(table["debt"] - table.groupby("city")["debt"].shift().fillna(50)) + table["debt"] / 50
    store = bitstore.build(table.assign(y=y), tmp_path / "s", "y", time="day", entity="city")
    model = bitstore.train(store, model=name, monotone={"debt": 1})
    assert "last debt by city" in model.columns_
    rows = table[-20:].assign(day=table["day"].max() + pd.Timedelta(days=1))
    predicted = [bitstore.predict(model, rows.assign(debt=debt), store=store) for debt in range(30, 70, 4)]
    assert np.diff([each["prediction"] for each in predicted], axis=0).min() >= 0


@pytest.mark.parametrize("path", ["format1/defaults.zip", "format2/mixed.zip"])
def test_older_stores(path):
    store = bitstore.open(FIXTURES / path)
    name = next(column.name for column in store.layer.schema.columns if column.kind == "number")
    y = np.random.default_rng(0).normal(size=store.n_rows)
    model = BoostRegressor(monotonic_cst={name: -1}, early_stopping=False, max_iter=64).fit(store.bits, y)
    layer, slot = model.layer_, model.layer_.schema.number_index[name]
    rows = layer.typical_rows(50) or next(
        open_table(FIXTURES / "format1/first.csv", like=layer.schema).blocks(50)
    )
    predicted = []
    for value in np.sort(rows.numbers[:, slot][~np.isnan(rows.numbers[:, slot])]):
        rows.numbers[:, slot] = value
        predicted.append(model.predict(model.to_model().encode(rows, layer.schema)))
    assert np.diff(predicted, axis=0).max() == 0 > np.diff(predicted, axis=0).min()


def test_a_dense_layer_is_refused():
    table, y = applicants(100)
    bits = bitstore.RandomLayer(64, "dense").fit_transform(table[["debt", "age"]])
    for setting in ({"monotonic_cst": {"debt": 1}}, {"offset": "debt"}):
        with pytest.raises(BitstoreError, match="dense layer cannot"):
            BoostRegressor(**setting).fit(bits, y)


def test_probabilities_near_one_keep_their_order():
    assert (np.diff(Link("logit").predict(np.linspace(15, 40, 10**5)[:, None])[:, 1]) >= 0).all()


def test_a_list_has_an_entry_for_each_column_or_for_each_node_of_plain_bits():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3))
    model = BoostRegressor(monotonic_cst=[0, -1, 1]).fit(x, x.sum(axis=1))
    assert (model.predict(np.add(x, [0, 0.3, -0.3])) <= model.predict(x)).all()
    bits = x > 0
    model = BoostRegressor(monotonic_cst=[0, -1, 1]).fit(BitMatrix.from_bits(bits), bits.sum(axis=1))
    none, *ones = model.predict(BitMatrix.from_bits(np.eye(4, 3, -1)))
    assert ones[1] <= none < min(ones[0], ones[2]) - 0.5


@pytest.mark.parametrize("seed", range(8))
def test_leaves_are_the_isotonic_regression_of_their_tree(seed):
    rng = np.random.default_rng(seed)
    splits, links = np.array([[0, ~0, ~1]], np.int32), {0: (0, 1), 1: (0, 2)}
    for split in range(1, 9):
        splits[links[leaf := int(rng.integers(split + 1))]] = split
        splits = np.vstack([splits, [split, ~leaf, ~(split + 1)]]).astype(np.int32)
        links |= {leaf: (split, 1), split + 1: (split, 2)}
    directions, weights = (
        rng.integers(-1, 2, 9).astype(np.float32),
        rng.uniform(0.1, 5, 10).astype(np.float32),
    )
    given = rng.normal(size=10).astype(np.float32)

    def under(child):
        return [~child] if child < 0 else under(splits[child, 1]) + under(splits[child, 2])

    pairs = [
        (directions[node], a, b) for node, *sides in splits for a in under(sides[0]) for b in under(sides[1])
    ]
    rises = np.array([sign * (np.eye(10)[b] - np.eye(10)[a]) for sign, a, b in pairs if sign])
    rule = {"type": "ineq", "fun": lambda v: rises @ v, "jac": lambda v: rises}
    best = minimize(lambda v: weights @ (v - given) ** 2, np.zeros(10), constraints=rule, tol=1e-12).x
    order_leaves(splits, directions, weights, values := given.copy())
    assert (rises @ values >= 0).all()
    np.testing.assert_allclose(values, best, atol=1e-3)


@pytest.mark.parametrize(
    "model, message",
    [
        (BoostRegressor(monotonic_cst={"salary": 1}), "no input 'salary'.*'income'"),
        (BoostRegressor(monotonic_cst={"city": 1}), "no order"),
        (BoostRegressor(monotonic_cst={"debt": 2}), "not 2"),
        (BoostRegressor(monotonic_cst={"debt": "up"}), "not 'up'"),
        (BoostRegressor(monotonic_cst=[1, 0]), "each of the 8 columns"),
        (BoostClassifier(monotonic_cst={"debt": 1}), "two classes"),
        (KernelRegressor(monotonic_cst={"debt": 1}, solver="exact"), "kernel cannot"),
    ],
)
def test_what_cannot_be_kept_is_refused(model, message):
    with pytest.raises(BitstoreError, match=message):
        model.fit(applicants(300)[0], np.arange(300) % 3)


@pytest.mark.parametrize("other", ["ridge", "forest"])
def test_every_compared_model_must_take_the_constraint(other, tmp_path):
    table, y = applicants(300)
    store = bitstore.build(table.assign(y=y), tmp_path / "s", "y")
    with pytest.raises(BitstoreError, match=f"'{other}' cannot take `monotone`"):
        bitstore.evaluate(store, ["boost", other], monotone={"debt": 1})
