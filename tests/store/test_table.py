import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

import bitstore
from bitstore import BitstoreError, StoreError
from tests.store import kit


def flights(n_rows=150):
    random = np.random.default_rng(0)
    delay = random.normal(0, 20, n_rows).round(1)
    return pd.DataFrame(
        {
            "name": [f"f{row}" for row in range(n_rows)],
            "origin": random.choice(["JFK", "EWR", "LGA"], n_rows),
            "dep delay": np.where(random.random(n_rows) < 0.1, np.nan, delay),
            "distance": random.integers(100, 900, n_rows),
            "gate": random.choice(["1", "2", "10"], n_rows),
            "member": random.choice(["yes", "no"], n_rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 40, n_rows), "D"),
            "arrival": delay + random.normal(size=n_rows).round(1),
            "y": np.where(delay > 5, "late", "early"),
        }
    )


FLIGHTS = flights()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flights")
    with kit.small_chunks():
        first = kit.csv(folder / "first.csv", FLIGHTS[:101])
        kit.build(first, folder / "store", nodes=512, carry="arrival", categorical="gate")
        return bitstore.append(folder / "store", kit.csv(folder / "more.csv", FLIGHTS[101:]))


def test_the_table_comes_back_typed_and_in_its_order(store):
    expected = FLIGHTS.astype({"gate": int})
    pd.testing.assert_frame_equal(store.table(), expected, check_dtype=False)
    assert list(store.table(["Distance", "y"])) == ["distance", "y"]
    assert store.columns["arrival"] == "number" and store.find("DEP DELAY") == "dep delay"


def test_a_dropped_column_is_nowhere_in_the_store(path):
    store = kit.build(kit.frame().assign(secret=["hunter2", "hunter3"] * 25), path, drop="secret")
    assert "secret" not in store.table()
    assert not any(b"hunter" in data for data in kit.snapshot(path).values())
    assert store.select(without="secret").n_nodes == store.n_nodes
    with pytest.raises(BitstoreError, match="left out"):
        store.select(target="secret")


@pytest.mark.parametrize(
    "choice", [{"target": "origin"}, {"without": "origin"}, {"only": ["distance", "dep delay", "day"]}]
)
def test_the_chosen_nodes_are_all_that_do_not_depend_on_the_column(store, choice):
    view = store.select(**choice)
    changed = FLIGHTS.assign(origin=np.roll(FLIGHTS.origin.to_numpy(), 1))
    other = store.layer.transform(changed).bits()
    assert np.array_equal(view.bits.bits(), other[:, view.nodes])
    assert not np.array_equal(store.bits.bits(), other)
    if "only" not in choice:
        assert view.n_nodes == store.n_nodes - store.layer.nodes_reading(["origin"]).sum()


@pytest.mark.parametrize("name", ["origin", "distance", "dep delay", "member", "arrival", "gate"])
def test_a_column_as_the_target_is_what_a_build_for_it_gives(store, tmp_path, name):
    own = bitstore.build(kit.csv(tmp_path / "all.csv", FLIGHTS), tmp_path / "own", name, nodes=1)
    view = store.select(target=name)
    assert view.target_info == own.target_info
    np.testing.assert_array_equal(view.target, own.target)


def test_the_task_of_any_target_can_be_set(path):
    store = kit.build(kit.frame(classes=[3, 1]), path)
    assert store.select(task="regression").target.tolist() == [3.0, 1.0] * 25
    assert store.select("a", task="classification").target_info.labels == tuple(sorted(set(kit.frame().a)))
    assert len(set(store.column("name")[1])) == 50
    with pytest.raises(BitstoreError, match="not a number"):
        store.column("name", "regression")


@pytest.mark.parametrize(
    ("where", "mask"),
    [
        ("origin == 'JFK'", FLIGHTS.origin == "JFK"),
        (
            "Origin != 'JFK' & distance > 500 | y == 'late'",
            FLIGHTS.eval("origin != 'JFK' & distance > 500 | y == 'late'"),
        ),
        ("-5 < `dep delay` <= 10", FLIGHTS["dep delay"].between(-5, 10, "right")),
        ("not `dep delay` > 0", ~(FLIGHTS["dep delay"] > 0)),
        (
            "`dep delay`.isna() or abs(arrival) > 30",
            FLIGHTS["dep delay"].isna() | (FLIGHTS.arrival.abs() > 30),
        ),
        (
            "origin in ['EWR', 'LGA'] and name.str.endswith('1')",
            (FLIGHTS.origin != "JFK") & (FLIGHTS.index % 10 == 1),
        ),
        ("day >= '2024-02-01'", FLIGHTS.day.dt.month == 2),
        ("day == '2024-01-05'", FLIGHTS.day == pd.Timestamp("2024-01-05")),
        ("day.dt.day_of_week == 0", FLIGHTS.day.dt.day_of_week == 0),
        ("index % 7 == 0", FLIGHTS.index % 7 == 0),
        ("arrival > `dep delay`", FLIGHTS.arrival > FLIGHTS["dep delay"]),
        # Each value is compared in its column's type.
        ("gate != 10", FLIGHTS.gate != "10"),
        ("gate.isin([1, 2])", FLIGHTS.gate != "10"),
        ("gate == '2'", FLIGHTS.gate == "2"),
        ("member != 'yes'", FLIGHTS.member == "no"),
        ("member", FLIGHTS.member == "yes"),
        ("distance >= '500'", FLIGHTS.distance >= 500),
        ("distance > distance.mean()", FLIGHTS.distance > FLIGHTS.distance.mean()),
        ("distance > distance.shift()", FLIGHTS.distance > FLIGHTS.distance.shift()),
        ("index in distance", FLIGHTS.index.isin(FLIGHTS.distance)),
    ],
)
def test_where_gives_the_rows_that_meet_it(store, where, mask):
    view, rows = store.select(target="arrival", where=where), np.flatnonzero(mask)
    assert list(view.rows) == list(rows)
    assert view.ids.tolist() == FLIGHTS.name[rows].tolist()
    assert view.target.tolist() == FLIGHTS.arrival[rows].tolist()
    assert np.array_equal(view.bits.words(), store.bits.words()[rows])


def test_where_takes_the_callers_variables(store):
    airports = ["JFK"]  # noqa: F841
    assert len(store.select(where="origin in @airports")) == (FLIGHTS.origin == "JFK").sum()


@given(rows=st.lists(st.integers(0, 149), max_size=30), size=st.integers(1, 40))
def test_any_rows_give_their_values_and_cells(store, rows, size):
    view, rows = store.take(rows), sorted(set(rows))
    table = view.table(["y", "distance"])
    assert table.index.tolist() == rows and table.distance.tolist() == FLIGHTS.distance[rows].tolist()
    words = [row for block in view.blocks(size) for row in store.layer.encode(block).tolist()]
    assert words == store.bits.words()[rows].tolist()


def test_selections_narrow_each_other_and_can_be_pickled(store):
    view = store.select(target="member", where="distance > 300").select(without="day", where="y == 'late'")
    once = store.select("member", "day", where="distance > 300 and y == 'late'")
    for each in (view, pickle.loads(pickle.dumps(view))):
        assert np.array_equal(each.bits.words(), once.bits.words())
        assert each.target.tolist() == once.target.tolist()


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"target": "orign"}, "`target` names 'orign'.*'origin'"),
        ({"without": ["day", "nope"]}, "`without` names 'nope'"),
        ({"only": "arrival"}, "no node reads"),
        ({"only": "origin", "target": "origin"}, "No node is left"),
        ({"nodes": 10**6}, "bitstore widen"),
        ({"where": "origin == JFK"}, "`where` names 'JFK'"),
        ({"where": "origin = 'JFK'"}, "not a condition"),
        ({"where": "origin == 'SFO'"}, "No row meets"),
        ({"where": "distance + 1"}, "true or false"),
        ({"where": "day > 'soon'"}, "cannot be evaluated"),
        ({"where": "origin == @absent"}, "no such variable"),
    ],
)
def test_a_bad_choice_is_refused_with_its_cause(store, choice, words):
    with pytest.raises(BitstoreError, match=words):
        store.select(**choice)


def test_a_name_in_a_store_is_never_evaluated(path):
    name = "`; __import__('os').abort() #"
    store = kit.build(kit.frame().rename(columns={"b": name}), path)
    view = store.select(target=name, where=f"a > 0 and `{name.replace('`', '``')}` > 0")
    assert view.target.tolist() == kit.frame().query("a > 0 and b > 0").b.tolist()


def test_a_dense_store_chooses_rows_and_carried_targets_but_no_columns(path):
    store = kit.build(kit.frame(), path, kind="dense", carry="b")
    assert store.select("b", where="a > 0").bits.shape == ((kit.frame().a > 0).sum(), 200)
    for choice in ({"without": "a"}, {"only": "a"}, {"target": "a"}):
        with pytest.raises(BitstoreError, match="every column"):
            store.select(**choice)


def test_a_copy_of_bits_only_holds_no_values_and_still_leaves_columns_out(store, path):
    bare = bitstore.copy(store, path, bits_only=True)
    assert not (path / "table").exists() and bare.columns.keys() == {"name", "y"}
    choice = {"without": "origin", "where": "y == 'late'"}
    assert np.array_equal(bare.select(**choice).bits.words(), store.select(**choice).bits.words())
    for job in (bare.table, lambda: bare.select("origin"), lambda: bare.select(where="distance > 1")):
        with pytest.raises(StoreError, match="bits only"):
            job()


def test_a_learner_refuses_a_target_that_fed_its_bits(store):
    view = store.select(target="distance")
    with pytest.raises(BitstoreError, match=r"'distance'.* is a copy of the target"):
        bitstore.Ridge(alpha=1).fit(store.bits, view.target)
    model = bitstore.Ridge(alpha=1).fit(view.bits, view.target)
    assert np.allclose(model.predict(FLIGHTS.drop(columns="distance")), model.predict(view.bits))
