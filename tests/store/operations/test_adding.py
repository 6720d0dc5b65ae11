import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import StoreError, TableError
from tests.store import kit

TABLE = kit.frame(90)
NEW = pd.DataFrame(
    {"name": TABLE.name, "c": np.arange(90) * 7 % 13 / 2, "shape": ["round", "flat", None] * 30}
)
WHOLE = TABLE.merge(NEW)


@pytest.mark.parametrize("kind", ["mixed", "pairs"])
@pytest.mark.parametrize("nodes", [128, 150])
def test_add_computes_only_the_new_nodes_and_leaves_old_bits_and_models(path, kind, nodes):
    old = kit.build(TABLE, path, nodes=nodes, kind=kind)
    before, model = kit.contents(old), bitstore.RidgeClassifier(alpha=1).fit(old.bits, old.target)
    with kit.counting_bits() as counts:
        store = bitstore.add(path, NEW)
    assert sum(counts) == 90 * (store.n_nodes - nodes // 64 * 64)
    assert kit.contents(store) == kit.expected(store.layer, [WHOLE])
    assert kit.contents(old) == before and store.bits[:, :nodes].words().tolist() == before[1]
    assert np.array_equal(model.decision_function(store.bits), model.decision_function(TABLE))
    reads_new, reads_old = (
        store.layer.nodes_reading(names) for names in (["c", "shape"], ["a", "b", "colour"])
    )
    assert reads_new[nodes:].all() and (reads_new & reads_old).any()


@pytest.mark.parametrize("memory", [None, "650MB"])
def test_rows_are_joined_by_id_in_any_order_or_else_by_their_order(tmp_path, memory):
    shuffled, results = NEW.sample(frac=1, random_state=0), []
    shuffled.set_index("name").to_parquet(tmp_path / "indexed.parquet")
    for table, options in (
        (NEW.drop(columns="name"), {}),
        (kit.csv(tmp_path / "new.csv", shuffled), {}),
        (shuffled.rename(columns={"name": "key"}), {"id": "key"}),
        (shuffled.set_index("name"), {}),
        (tmp_path / "indexed.parquet", {}),
        (NEW.rename(columns={"name": "key"}), {}),
    ):
        kit.build(TABLE, location := tmp_path / str(len(results)))
        results.append(kit.contents(store := bitstore.add(location, table, memory=memory, **options)))
    assert results == [kit.expected(store.layer, [WHOLE])] * 6


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (NEW[1:], "'é0-0' is missing"),
        (pd.concat([NEW, NEW[3:4]]), "'é0-3' is repeated in the table"),
        (NEW.replace({"é0-5": "stranger"}), "no row whose 'name' is 'stranger'"),
        (NEW.replace({"é0-5": None}), "Row 6 of the table has no 'name'"),
        (NEW[1:].drop(columns="name"), "89 rows, and the store 90"),
        (NEW[::-1].drop(columns="name"), "index is a shuffle"),
        (NEW[::-1].reset_index(drop=True).rename(columns={"name": "key"}), "id='key'"),
        (NEW.rename(columns={"c": "Colour"}), "has 'Colour' already"),
        (NEW.rename(columns={"c": "y"}), "has 'y' already"),
    ],
)
def test_bad_ids_and_names_that_exist_are_refused_and_nothing_changes(path, table, words):
    kit.build(TABLE, path)
    before = kit.snapshot(path)
    with pytest.raises(TableError, match=words):
        bitstore.add(path, table)
    assert kit.snapshot(path) == before


def test_ids_that_repeat_in_the_store_join_only_in_its_order(path):
    twice = {"é0-1": "é0-0"}
    kit.build(TABLE.replace(twice), path)
    with pytest.raises(TableError, match="repeated in the store"):
        bitstore.add(path, NEW.replace(twice)[::-1])
    assert bitstore.add(path, NEW.replace(twice)).table("c").c.tolist() == NEW.c.tolist()


def test_the_same_add_twice_changes_nothing(path):
    kit.build(TABLE, path)
    bitstore.add(path, NEW)
    before = kit.snapshot(path)
    bitstore.add(path, NEW)
    assert kit.snapshot(path) == before


def test_a_carried_column_adds_no_node_and_is_all_that_a_dense_store_takes(path):
    kit.build(TABLE, path, kind="dense")
    with pytest.raises(StoreError, match="`carry`"):
        bitstore.add(path, NEW)
    store = bitstore.add(path, NEW, carry=["c", "shape"])
    assert store.n_nodes == 200 and store.select("c").target.tolist() == NEW.c.tolist()


def test_a_column_that_was_dropped_can_be_added_later(path):
    kit.build(TABLE, path, drop="b")
    store = bitstore.add(path, TABLE[["name", "b"]])
    assert kit.contents(store) == kit.expected(store.layer, [TABLE])


def test_a_store_with_added_columns_is_appended_to_widened_copied_and_repaired(path, tmp_path):
    more = kit.frame(25, 1).assign(c=1.5, shape="flat")
    kit.build(TABLE, path)
    bitstore.add(path, shuffled := NEW[::-1])
    with pytest.raises(TableError, match="'c'"):
        bitstore.append(path, kit.frame(25, 1))
    store = bitstore.widen(path, nodes=bitstore.append(path, more).n_nodes + 128)
    assert kit.contents(store) == kit.expected(store.layer, [WHOLE, more])
    narrow = bitstore.copy(store, tmp_path / "narrow.zip", nodes=200)
    assert narrow.info()["carried"] == ["c", "shape"] and narrow.table().equals(store.table())
    files = kit.snapshot(path)
    for key in ("table/0/32.parquet", "table/1/0.parquet", "table/1/96.parquet", "ids/c/1", "bits/c/0/2"):
        (path / key).unlink()
    with pytest.raises(StoreError, match="the added 'c'"):
        bitstore.verify(path, [TABLE, more])
    assert bitstore.verify(path, [more, shuffled, TABLE]).ok
    assert kit.snapshot(path) == files
