import shutil
import subprocess
import sys
from itertools import pairwise
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import LayerMismatchError, StoreError, TableError
from bitstore.store.backends.folder import Folder
from bitstore.store.format.writer import writing
from bitstore.store.operations import chunk_shapes
from tests.store import kit


def test_append_adds_rows_and_classes_and_computes_only_those(path):
    tables = [kit.frame(), kit.frame(1, 1, ["maybe"]), kit.frame(45, 2, ["yes", "always"])]
    layer = kit.build(tables[0], path).layer
    with kit.counting_bits() as counts:
        for table in tables[1:]:
            store = bitstore.append(path, table[table.columns[::-1]])
    assert sum(counts) == 46 * 200
    assert kit.contents(store) == kit.expected(layer, tables)
    assert store.target_info.labels == ("always", "maybe", "no", "yes")


def drifted(n_rows, seed):
    """Values past the old range, a new level, and values in a column that was constant."""
    table = kit.frame(n_rows, seed)
    colour = np.where(table.b > 0, f"shade {seed}", table.colour)
    return table.assign(a=table.a + 2 * seed, colour=colour, step=np.arange(n_rows) % 3 * seed)


@pytest.mark.parametrize("nodes", [128, 150, 250])
def test_append_adds_the_nodes_that_tell_new_values_apart(path, caplog, nodes):
    tables = [kit.frame(70).assign(step=0), drifted(45, 1), drifted(30, 2)]
    old = kit.build(tables[0], path, nodes=nodes, kind="mixed")
    before = kit.contents(old)
    with kit.counting_bits() as counts:
        widths = [nodes] + [bitstore.append(path, table).n_nodes for table in tables[1:]]
    store = bitstore.open(path)
    new_nodes = [wide - narrow // 64 * 64 for narrow, wide in pairwise(widths)]
    assert widths[0] < widths[1] < widths[2]
    assert sum(counts) == 45 * widths[1] + 70 * new_nodes[0] + 30 * widths[2] + 115 * new_nodes[1]
    assert "nodes for new values" in caplog.text
    assert kit.contents(store) == kit.expected(store.layer, tables)
    assert kit.contents(old) == before and bitstore.verify(path).ok
    for column, values in {"a": [3.5, 4.5], "colour": ["shade 1", "shade 2"], "step": [2, 4]}.items():
        one, other = store.layer.transform(tables[2][:1].loc[[0, 0]].assign(**{column: values})).bits()
        assert (one != other).any()


def orders(rows):
    """The time rises, and users keep coming."""
    random = np.random.default_rng(rows.start)
    users = random.integers(rows.start // 8, rows.start // 8 + 60, len(rows))
    return pd.DataFrame({"time": rows, "user": [f"user {number}" for number in users], "y": "yes"})


def test_small_appends_get_nodes_for_a_slow_drift_together_and_for_a_jump_at_once(path):
    tables = [orders(range(1000)), *(orders(range(at, at + 25)) for at in range(1000, 1400, 25))]
    with mock.patch.dict(chunk_shapes.CHUNKS, bits=(512, 16), target=(512,), table=(512,)):
        first = bitstore.build(tables[0], path, "y", nodes=256)
    for table in tables[1:]:
        store = bitstore.append(path, table)
    assert len(store.layer.groups) == 5  # One for each power of 1.1 that the rows have passed.
    np.testing.assert_array_equal(store.bits.words(), store.layer.transform(pd.concat(tables)).words())
    later = pd.DataFrame({"time": range(1000, 1400, 40), "user": "user 0"})
    assert len(np.unique(store.layer.transform(later)[:, first.n_nodes :].words(), axis=0)) == len(later)
    # Each group has its users as a number, and not as a list.
    assert store.snapshot.layer_arrays["json"].tobytes().count(b'"user 1"') == 1
    for change in ({"time": 5000}, {"user": "robot"}):
        before, store = store, bitstore.append(path, tables[-1].assign(**change))
        assert store.n_nodes > before.n_nodes


def test_bits_left_by_an_interrupted_widening_do_not_become_those_of_new_nodes(path):
    tables = [kit.frame(70).assign(step=0), drifted(45, 1)]
    kit.build(tables[0], path, nodes=150, kind="mixed")
    edge = (path / "bits/c/0/1").read_bytes()
    assert kit.dies(10, lambda: bitstore.widen(path, nodes=256))
    assert (path / "bits/c/0/1").read_bytes() != edge
    store = bitstore.append(path, tables[1])
    assert kit.contents(store) == kit.expected(store.layer, tables)


def test_a_column_that_was_empty_gains_its_type_and_nodes(path):
    tables = [kit.frame().assign(late=np.nan), kit.frame(40, 1).assign(late=np.arange(40.0))]
    kit.build(tables[0], path, kind="mixed")
    store = bitstore.append(path, tables[1])
    assert kit.contents(store) == kit.expected(store.layer, tables)
    assert store.select(only="late", where="late >= 30").bits.bits().any()


@pytest.mark.parametrize("case", ["dense", "borrowed", "asked"])
def test_some_layers_stay_as_they_are_and_the_new_values_are_still_stored(path, tmp_path, case):
    tables = [kit.frame().assign(step=0), drifted(45, 1)]
    lender = kit.build(tables[0], tmp_path / "lender", kind="dense" if case == "dense" else "mixed")
    kit.build(tables[0], path, **({"like": lender} if case == "borrowed" else {"kind": lender.layer.kind}))
    store = bitstore.append(path, tables[1], grow=case != "asked")
    assert kit.contents(store) == kit.expected(lender.layer, tables)


def test_a_carried_column_that_new_rows_lack_is_missing_for_them_with_a_remark(path, caplog):
    kit.build(kit.frame(), path, carry="b")
    bitstore.append(path, kit.frame(5, 1).rename(columns={"b": "B"}))
    assert "lack" not in caplog.text
    store = bitstore.append(path, kit.frame(5, 2).drop(columns="b"))
    assert "lack the carried 'b'" in caplog.text
    assert list(store.select(where="b.isna()").rows) == [55, 56, 57, 58, 59]


def test_a_second_class_can_follow_the_first(path):
    kit.build(kit.frame(classes=["a"]), path)
    assert bitstore.append(path, kit.frame(5, 1, ["b"])).target_info.labels == ("a", "b")


def test_a_respelled_label_is_no_new_class(path):
    kit.build(kit.frame(), path)
    with pytest.raises(TableError, match="resemble 'yes'"):
        bitstore.append(path, kit.frame(5, 1, ["yes."]))


def test_arrays_are_appended_and_widened_with_their_labels_apart(path):
    X, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) / 7
    bitstore.build(X[:41], path, y[:41], nodes=70, kind="dense")
    bitstore.append(path, X[41:], y[41:])
    store = bitstore.widen(path, [X[:41], X[41:]], 200)
    assert np.array_equal(store.target, y)
    assert np.array_equal(store.bits.words(), store.layer.transform(X).words())


def test_the_same_file_twice_is_refused_unless_the_user_insists(path, tmp_path):
    files = [kit.csv(tmp_path / f"{seed}.csv", kit.frame(20, seed)) for seed in range(3)]
    kit.build(files[:2], path)
    renamed = files[1].rename(tmp_path / "renamed.csv")
    for again in (renamed, [files[2], files[2]]):
        with pytest.raises(StoreError, match="again=True"):
            bitstore.append(path, again)
    assert bitstore.append(path, renamed, again=True).n_rows == 60
    store = bitstore.widen(path, [renamed, files[0]], 300)
    assert kit.contents(store) == kit.expected(store.layer, [kit.frame(20, seed) for seed in (0, 1, 1)])


@pytest.mark.parametrize("column", ["a", "y", "name"])
def test_rows_that_lack_a_column_are_refused(path, column):
    kit.build(kit.frame(), path)
    before = kit.snapshot(path)
    with pytest.raises(TableError, match=f"'{column}'"):
        bitstore.append(path, kit.frame(5, 1).drop(columns=column))
    assert kit.snapshot(path) == before


@pytest.mark.parametrize("kind", ["mixed", "pairs", "dense"])
@pytest.mark.parametrize(("narrow", "wide"), [(1, 2), (63, 64), (64, 65), (100, 128), (128, 129), (130, 700)])
def test_widening_equals_building_that_wide_at_first(path, tmp_path, kind, narrow, wide):
    tables, direct = [kit.frame(), kit.frame(21, 1, ["maybe"])], tmp_path / "direct"
    for location, nodes in ((path, narrow), (direct, wide)):
        kit.build(tables[0], location, nodes=nodes, kind=kind)
        bitstore.append(location, tables[1])
    with kit.counting_bits() as counts:
        bitstore.widen(path, nodes=wide)
    assert sum(counts) == 71 * (wide - narrow // 64 * 64)
    assert kit.contents(path) == kit.contents(direct)


@pytest.mark.parametrize("kind", ["mixed", "dense"])
def test_a_store_without_columns_widens_from_its_files_read_as_before(path, tmp_path, kind):
    first, second = tmp_path / "first.csv", tmp_path / "second.csv"
    first.write_bytes(b"title\n" + kit.frame().to_csv(index=False, sep=";", decimal=",").encode())
    kit.csv(second, kit.frame(9, 1).rename(columns={"y": "label"}))
    kit.build(first, tmp_path / "whole", kind=kind, skip_rows=1, carry="b")
    bitstore.copy(bitstore.append(tmp_path / "whole", second, "label"), path, bits_only=True)
    assert not bitstore.widen(path, tmp_path / "*.csv", 300).has_columns
    store = bitstore.add(path, [second, first])
    assert "b" in store.columns
    assert kit.contents(store) == kit.expected(store.layer, [kit.frame(), kit.frame(9, 1)])


def test_widen_refuses_other_or_too_few_files_and_fewer_nodes(path, tmp_path):
    tables = [kit.frame(), kit.frame(5, 1)]
    kit.build(tables[0], tmp_path / "whole")
    bitstore.copy(bitstore.append(tmp_path / "whole", tables[1]), path, bits_only=True)
    before = kit.snapshot(path)
    for sources, nodes, words in (
        ([tables[0], kit.frame(5, 2)], 300, "not among the store's sources"),
        (tables[0], 300, "append number 1"),
        (None, 300, "name every file"),
        (tables, 199, "200 nodes already"),
    ):
        with pytest.raises(StoreError, match=words):
            bitstore.widen(path, sources, nodes)
    assert bitstore.widen(path, tables, 200).n_nodes == 200
    assert kit.snapshot(path) == before


def test_a_borrowed_dense_layer_widens_from_its_lender(path, tmp_path):
    test = kit.frame(20, 1)
    kit.build(kit.frame(), tmp_path / "training", kind="dense")
    kit.build(test, path, like=tmp_path / "training")
    stranger = kit.build(test, tmp_path / "stranger", nodes=300, kind="dense")
    for like in (None, tmp_path / "training", stranger):
        with pytest.raises(LayerMismatchError, match="`like`"):
            bitstore.widen(path, test, 300, like=like)
    training = bitstore.widen(tmp_path / "training", kit.frame(), 400)
    store = bitstore.widen(path, test, 300, like=training)
    assert kit.contents(store) == kit.expected(training.layer.prefix(300), [test])


@pytest.mark.parametrize("kind", ["mixed", "dense"])
def test_older_readers_and_models_keep_working(path, kind):
    whole = kit.contents(kit.build(kit.frame(), path, nodes=100, kind=kind))
    old = bitstore.open(path)
    model = bitstore.LogisticRegression(C=1).fit(bitstore.open(path).bits, old.target)
    chances = model.predict_proba(kit.frame())
    bitstore.append(path, kit.frame(30, 1, ["maybe"]))
    new = bitstore.widen(path, [kit.frame(), kit.frame(30, 1, ["maybe"])], 700)
    assert kit.contents(old) == whole
    assert np.array_equal(model.predict_proba(new.bits[:50]), chances)


def test_a_reader_of_a_replaced_store_gets_an_error_and_no_new_bits(path):
    bits = kit.build(kit.frame(), path).bits
    kit.build(kit.frame(seed=1), path, overwrite=True)
    with pytest.raises(StoreError, match=r"Version 1 .* is gone"):
        bits.words()


def test_growing_does_not_bless_a_damaged_edge(path):
    kit.build(kit.frame(), path)
    (path / "bits/c/3/1").write_bytes((path / "bits/c/2/1").read_bytes())
    for job in (
        lambda: bitstore.append(path, kit.frame(5, 1)),
        lambda: bitstore.widen(path, kit.frame(), 300),
    ):
        with pytest.raises(StoreError, match="bits/c/3/1"):
            job()
    assert bitstore.verify(path, repair=True).ok
    assert bitstore.open(path).bits.shape == (50, 200)


def test_committed_bits_are_not_overwritten_by_different_ones(path, invert_bits):
    whole = kit.contents(kit.build(kit.frame(), path))
    invert_bits()
    with pytest.raises(StoreError, match="came out differently"):
        bitstore.widen(path, kit.frame(), 300)
    assert kit.contents(path) == whole


def test_a_second_writer_is_refused_until_the_first_is_dead(path):
    whole = kit.contents(kit.build(kit.frame(), path))
    hold = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): print(flush=True); input()"
    command = [sys.executable, "-c", hold, path / "ledger/lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(StoreError, match="Another process is writing"):
            bitstore.append(path, kit.frame(5, 1))
        assert kit.contents(path) == whole
        holder.kill()
    assert bitstore.append(path, kit.frame(5, 1)).n_rows == 55


def test_the_workers_of_an_earlier_writer_cannot_write(path):
    kit.build(kit.frame(), path)
    with writing(earlier := Folder(path)), pytest.raises(StoreError, match="Another process"):
        bitstore.append(path, kit.frame(5, 1))
    with writing(Folder(path)), pytest.raises(StoreError, match="worker cannot see it"):
        earlier.write("bits/c/0/0", b"late")


@pytest.mark.parametrize(
    ("stored", "new", "words"),
    [
        (range(50), range(45, 60), "'45', in row 1 of the table, is in the store already"),
        (range(50), [70.0, 71.0, 3.0], "'3.0', in row 3 of the table, is in the store already"),
        (np.arange(50.0), [70, 49], "'49', in row 2 of the table, is in the store already"),
        (range(50), [70, 71, 70], "'70', in row 3 of the table, is repeated among the new rows"),
        ([None, None, *"abcdefgh"], ["x", "h"], "'h', in row 2"),
    ],
)
def test_ids_that_have_all_differed_do_not_come_to_repeat(path, tmp_path, stored, new, words):
    first, more = (
        kit.csv(tmp_path / f"{seed}.csv", kit.frame(len(ids), seed).assign(name=ids))
        for seed, ids in enumerate((stored, new))
    )
    kit.build(first, path)
    before = kit.snapshot(path)
    with pytest.raises(TableError, match=f"{words}.*again=True"):
        bitstore.append(path, more)
    assert kit.snapshot(path) == before
    assert bitstore.append(path, more, again=True).n_rows == len(stored) + len(new)


@pytest.mark.parametrize(("stored", "new"), [("abca", "abb"), (["a", None], [None, None, "b"])])
def test_ids_that_repeat_by_nature_and_empty_ids_are_appended(path, stored, new):
    kit.build(kit.frame(len(stored)).assign(name=list(stored)), path)
    store = bitstore.append(path, kit.frame(len(new), 1).assign(name=list(new)))
    assert store.ids.tolist() == [name or "" for name in (*stored, *new)]


def test_a_column_that_the_store_never_saw_is_named_unless_it_is_dropped_or_carried(path, tmp_path, caplog):
    kit.build(kit.frame(), path, drop="b")
    bitstore.append(path, kit.frame(5, 1).assign(channel="web"), drop="Channel")
    bitstore.append(path, kit.frame(5, 2).rename(columns={"y": "label", "name": "key"}), "label", id="key")
    assert "no column" not in caplog.text
    files = [
        kit.csv(tmp_path / "a.csv", kit.frame(5, 3)),
        kit.csv(tmp_path / "b.csv", kit.frame(5, 4).assign(shop=1)),
    ]
    assert "shop" not in bitstore.append(path, files).columns
    assert "no column 'shop'" in caplog.text and "carry='shop'" in caplog.text
    caplog.clear()
    assert "shop" in bitstore.append(path, kit.frame(5, 5).assign(shop=2), carry="shop").columns
    assert "no column" not in caplog.text


@pytest.mark.parametrize("job", ["append", "like"])
@pytest.mark.parametrize("dropped", ["note", "NOTE", 6])
def test_a_carried_column_that_is_dropped_is_not_stored(path, tmp_path, job, dropped):
    kit.build(kit.frame().assign(note="old"), path, carry="note")
    more = kit.csv(tmp_path / "more.csv", kit.frame(9, 1).assign(note="private"))
    if job == "append":
        store = bitstore.append(path, more, drop=dropped)
    else:
        store = bitstore.build(more, path := tmp_path / "like", like=tmp_path / "store.zarr", drop=dropped)
    shutil.rmtree(path / "table")
    assert bitstore.verify(path, [more, kit.frame().assign(note="old")][: 1 + (job == "append")]).ok
    assert store.table("note").note[-9:].isna().all()
    assert not any(b"private" in content for content in kit.snapshot(path).values())


def test_an_id_that_is_dropped_is_not_stored(path, tmp_path):
    kit.build(kit.frame(), path)
    assert bitstore.build(kit.frame(9, 1), tmp_path / "like", like=path, drop="name").ids is None
    with pytest.raises(TableError, match="'name'"):
        bitstore.append(path, kit.frame(9, 1), drop="name")
