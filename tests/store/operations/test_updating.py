import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import bitstore
from bitstore import BitstoreError, LayerMismatchError, StoreError, TableError
from tests.store import kit
from tests.store.machine import check
from tests.tables.every_type import every_type


def patched(table, patch):
    table = table.set_index("name")
    for name in patch.columns.drop("name"):
        table.loc[patch.name, name] = patch[name].to_numpy()
    return table.reset_index()


def test_late_labels_change_no_bit_and_no_other_file(path, tmp_path, caplog):
    table = kit.frame(100).assign(y=["no", "yes"] * 10 + [None] * 80)
    kit.build(table, path)
    before, labels = (
        kit.snapshot(path),
        pd.DataFrame({"name": table.name[[90, 1, 95]], "y": ["new", None, "no"]}),
    )
    with kit.counting_bits() as counts:
        store = bitstore.update(path, kit.csv(tmp_path / "labels.csv", labels))
    check(store, patched(table, labels))
    changed = {
        key for key, data in before.items() if (path / key).exists() and (path / key).read_bytes() != data
    }
    assert not counts and changed == {"zarr.json", "target/zarr.json", "target/c/0", "target/c/3"}
    assert "1 new class(es): 'new'" in caplog.text and "Updated 'y' in 3 row(s)" in caplog.text
    check(bitstore.open(path, at=1), table)


@pytest.mark.parametrize("labels", [["cat", "dog", "cat"], [0.5, 12.25, -3.0]])
@pytest.mark.parametrize("has_empty_target", [False, True])
def test_a_store_without_labels_gains_a_target(path, labels, has_empty_target):
    table = kit.frame().assign(y=None)
    late = pd.DataFrame({"name": table.name[[40, 3, 7]], "y": labels})
    if has_empty_target:
        kit.build(table, path)
    else:
        bitstore.build(table.drop(columns="y"), path, id="name")
        with pytest.raises(TableError, match="target='y'"):
            bitstore.update(path, late)
    store = bitstore.update(path, late, None if has_empty_target else "y")
    check(store, table := patched(table, late))
    assert store.target_info.task == ("classification" if "cat" in labels else "regression")
    more = kit.frame(3, 1).assign(y=labels)
    check(bitstore.append(path, more), pd.concat([table, more]))


def test_a_correction_encodes_only_its_rows_and_the_nodes_that_read_it(path):
    table = kit.frame(100)
    layer, patch = kit.build(table, path).layer, pd.DataFrame({"name": table.name[[70, 5]], "b": [0.1, None]})
    with kit.counting_bits() as counts:
        store = bitstore.update(path, patch.set_index("name"))
    assert sum(counts) == 2 * layer.nodes_reading(["b"]).sum()
    check(store, patched(table, patch))


def test_new_values_get_nodes_as_in_append(path, tmp_path):
    table = kit.frame(100)
    patch = table[["name"]][20:60].assign(colour="pink", a=np.arange(40.0))
    old = kit.build(table, path)
    bitstore.copy(path, tmp_path / "fixed")
    store = bitstore.update(path, patch)
    assert store.n_nodes > old.n_nodes and store.layer.agrees_with(old.layer, range(old.n_nodes))
    check(store, patched(table, patch))
    assert bitstore.update(tmp_path / "fixed", patch, grow=False).n_nodes == old.n_nodes


def test_a_whole_column_in_other_units_gets_nodes_that_tell_its_values_apart(path):
    random = np.random.default_rng(0)
    table = kit.frame(200).assign(a=np.append(0, random.uniform(0, 5000, 199)))
    old = kit.build(table, path)
    assert bitstore.update(path, table[["name"]].assign(a=random.permutation(table.a))).n_nodes == old.n_nodes
    store = bitstore.update(path, (table := table.assign(a=table.a / 1000))[["name", "a"]])
    check(store, table)
    assert store.layer.agrees_with(old.layer, range(old.n_nodes))
    assert len(np.unique(store.select(only="a").bits.words(), axis=0)) > 100


def test_every_type_of_column_is_updated_and_inserted(path):
    table = every_type(0, 90).assign(name=range(90))
    other = table[::-1].assign(name=range(90))
    bitstore.build(table[:80], path, "label", id="name", nodes=600)
    store = bitstore.update(path, other[::-3], insert=True)
    whole = (
        pd.concat([other[::-3], table[:80]]).drop_duplicates("name").set_index("name").loc[store.table().name]
    )
    assert np.array_equal(store.bits.words(), store.layer.transform(whole).words())
    expected = bitstore.build(whole.reset_index(), path.with_name("other"), "label", id="name").table()
    pd.testing.assert_frame_equal(store.table(), expected, check_like=True)


def test_types_widen_for_some_rows_and_follow_a_whole_column(path):
    table = kit.frame().assign(n=np.arange(50, dtype=np.int8) % 7, big=2**60 + np.arange(50) % 9)
    kit.build(table, path, carry="big")
    store = bitstore.update(path, pd.DataFrame({"name": ["é0-3"], "n": [0.5], "big": [7]}))
    assert store.table().n[2:5].tolist() == [2, 0.5, 4] and store.table().big[2:4].tolist() == [2**60 + 2, 7]
    assert bitstore.update(path, table[["name", "n"]]).table().n.dtype == np.int8


@pytest.mark.parametrize(
    ("name", "values", "options", "kind"),
    [
        ("colour", np.arange(60) / 7, {}, "number"),
        ("a", ["low", "high", "none at all"] * 20, {}, "category"),
        ("a", pd.date_range("2024-01-01", periods=60), {}, "date"),
        ("a", [1, 2, 3] * 20, {"categorical": "a"}, "category"),
        ("code", [10, 20, 40] * 20, {}, "category"),
        ("colour", ["x", "y", "z"] * 20, {}, "category"),
        ("y", np.arange(60) / 7, {}, "number"),
        ("y", [True, False] * 30, {}, "boolean"),
    ],
)
def test_a_whole_column_may_have_another_type(path, tmp_path, name, values, options, kind):
    table = kit.frame(60).assign(code=[10, 20, 30] * 20)
    kit.build(table, path, categorical="code")
    table = table.assign(**{name: values})
    store = bitstore.update(path, table[["name", name]][::-1], **options)
    check(store, table)
    assert store.columns[name] == kind and (name == "y" or store.layer.nodes_reading([name]).any())
    more = table[:5].assign(name=list("vwxyz"))
    check(bitstore.append(path, more), pd.concat([table, more]))


def test_a_whole_column_of_text_is_read_as_the_store_has_read_it(path, tmp_path):
    table = kit.frame(24).assign(day=[f"{day + 1:02}/03/2024" for day in range(24)])
    layer = kit.build(kit.csv(tmp_path / "table.csv", table), path).layer
    column = table[["name"]].assign(day="01/02/2024", a=[0, 1] * 12)
    store = bitstore.update(path, kit.csv(tmp_path / "column.csv", column))
    assert store.layer.identity == layer.identity and set(store.table().day) == {pd.Timestamp(2024, 2, 1)}


def test_the_only_feature_may_change_its_type(path):
    table = kit.frame()[["name", "a", "y"]]
    kit.build(table, path)
    table = table.assign(a=["up", "down"] * 25)
    check(bitstore.update(path, table[["name", "a"]]), table)


def test_a_model_is_refused_once_its_column_has_another_type(path):
    store = kit.build(table := kit.frame(), path)
    whole, rest = (
        bitstore.Ridge().fit(view.bits, np.arange(50.0)) for view in (store, store.select(without="a"))
    )
    expected = rest.predict(store.bits)
    store = bitstore.update(path, table[["name"]].assign(a=["up", "down"] * 25))
    assert np.array_equal(rest.predict(store.bits), expected)
    with pytest.raises(LayerMismatchError, match="reads 'a'"):
        whole.predict(store.bits)


@pytest.mark.parametrize(
    ("patch", "options", "message"),
    [
        ({"name": ["é0-1", "nobody"], "a": 1.0}, {}, "no row whose 'name' is 'nobody'.*insert=True"),
        ({"name": ["é0-1", "é0-2", "é0-1"], "a": 1.0}, {}, "'é0-1' is repeated in the table, in row 3"),
        ({"name": ["new", "new"], "a": 1.0}, {"insert": True}, "'new' is repeated in the table"),
        ({"name": ["é0-1", None], "a": 1.0}, {"insert": True}, "Row 2 of the table has no 'name'"),
        ({"name": ["twice"], "a": 1.0}, {}, "'twice' is repeated in the store"),
        ({"a": [1.0] * 50}, {}, "found by the store's id"),
        ({"name": ["é0-1"]}, {}, "only the id"),
        ({"name": ["é0-1"], "other": 1}, {}, "no column 'other'"),
        ({"name": ["é0-1", "é0-2"], "a": ["tall", "short"]}, {}, "Column 'a'"),
    ],
)
def test_a_wrong_table_is_refused_and_changes_nothing(path, patch, options, message):
    table = kit.frame()
    table.loc[[8, 9], "name"] = "twice"
    kit.build(table, path)
    before = kit.snapshot(path)
    with pytest.raises(TableError, match=message):
        bitstore.update(path, pd.DataFrame(patch), **options)
    assert kit.snapshot(path) == before


def test_ids_match_as_numbers_and_under_another_name(path, tmp_path):
    table = kit.frame().assign(name=range(50))
    kit.build(table, path)
    (tmp_path / "late.csv").write_text("KEY;Label;A;junk\n7.0;no;0,25;x\n3;no;;x\n")
    store = bitstore.update(path, tmp_path / "late.csv", "Label", id="KEY")
    check(store, patched(table, pd.DataFrame({"name": [7, 3], "y": "no", "a": [0.25, None]})))


def test_a_store_without_ids_takes_a_whole_column_in_its_order(path):
    table = kit.frame().drop(columns="name")
    bitstore.build(table, path, "y")
    check(bitstore.update(path, table[["a"]] / 2), table.assign(a=table.a / 2))
    with pytest.raises(TableError, match="one row for each stored row"):
        bitstore.update(path, table[:5])
    with pytest.raises(BitstoreError, match="needs the store's id"):
        bitstore.update(path, table, insert=True)


def test_a_sparse_store_is_updated_and_loses_columns_and_rows(path):
    matrix = scipy.sparse.random_array((60, 5), density=0.3, rng=0).tocsr()
    table = bitstore.build(matrix, path, np.arange(60) % 2, nodes=200).table()
    first, second = table.columns[:2]
    check(bitstore.update(path, table[[first]] + 1), table := table.assign(**{first: table[first] + 1}))
    check(bitstore.drop(path, second), table := table.drop(columns=second))
    check(bitstore.delete(path, "target == 1"), table[::2])


def test_a_dense_store_is_updated(path):
    table = kit.frame()
    kit.build(table, path, kind="dense")
    patch = pd.DataFrame({"name": ["é0-33"], "a": [0.3]})
    check(bitstore.update(path, patch), patched(table, patch))


def test_a_copy_of_bits_takes_labels_but_no_other_cells(path, tmp_path):
    table = kit.frame()
    bitstore.copy(kit.build(table, path), copy := tmp_path / "bits", bits_only=True)
    assert bitstore.update(copy, table[["name"]][:3].assign(y="no")).target[:4].tolist() == ["no"] * 3 + [
        "yes"
    ]
    with pytest.raises(StoreError, match="needs the table's columns"):
        bitstore.update(copy, table[:3])


def test_a_repair_never_brings_back_a_corrected_cell(path, tmp_path):
    source = kit.csv(tmp_path / "table.csv", kit.frame())
    kit.build(source, path, carry="b")
    bitstore.update(path, pd.DataFrame({"name": ["é0-1"], "b": [9.0]}))
    (path / "table/0/0.parquet").unlink()
    with pytest.raises(StoreError, match="have changed"):
        bitstore.verify(path, source)
    with pytest.raises(StoreError, match="exists"):
        kit.build(source, path, carry="b")
