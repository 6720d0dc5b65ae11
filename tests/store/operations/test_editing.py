import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bitstore
from bitstore import BitstoreError, LayerMismatchError, StoreError, TableError
from pipelines.reliability import services
from tests.store import kit
from tests.store.machine import check

JOBS = {
    "update": lambda place: bitstore.update(place, kit.frame(70)[30::4].assign(a=5.0, y="new"), insert=True),
    "delete": lambda place: bitstore.delete(place, ids=["é0-20", "é0-41"]),
    "drop": lambda place: bitstore.drop(place, "b"),
}


def test_deleted_rows_are_counted_and_no_bit_is_computed(path, caplog):
    kit.build(table := kit.frame(100), path)
    assert bitstore.delete(path, "a > 0", dry_run=True).ids.tolist() == table.name[table.a > 0].tolist()
    assert bitstore.open(path).version == 1
    with kit.counting_bits() as counts:
        store = bitstore.delete(path, ["a > 0", "colour == 'red'"])
    check(store, rest := table.query("not (a > 0 and colour == 'red')"))
    assert f"Deleted {100 - len(rest)} of 100 rows" in caplog.text and not counts
    assert "Earlier versions still hold these rows" in caplog.text
    check(bitstore.open(path, at=1), table)


@pytest.mark.parametrize(
    "text", ["3\n40\n", "name\n3\n40\n3\n", "why,Name\nasked,40.0\nasked,3\n", "user\n3\n40\n"]
)
def test_ids_come_from_a_file_with_or_without_a_header(path, tmp_path, text):
    kit.build(table := kit.frame().assign(name=range(50)), path)
    (tmp_path / "ids.csv").write_text(text)
    check(bitstore.delete(path, ids=tmp_path / "ids.csv"), table.drop([3, 40]))


def test_every_row_of_an_id_goes_and_unknown_ids_are_named(path, caplog):
    kit.build(table := kit.frame().assign(name=np.arange(50) // 2), path)
    check(bitstore.delete(path, ids=[4, 99]), table.drop([8, 9]))
    assert "no row for 1 of the ids: '99'" in caplog.text
    assert bitstore.delete(path, ids=table[8:9]).version == 2 and "No row matches" in caplog.text


def test_deleted_rows_can_be_appended_again_but_only_once(path, tmp_path):
    kit.build(kit.frame(), path)
    bitstore.append(path, more := kit.csv(tmp_path / "more.csv", kit.frame(5, 1)))
    bitstore.delete(path, ids=more)
    assert bitstore.append(path, more).n_rows == 55
    with pytest.raises(StoreError, match="in the store already"):
        bitstore.append(path, more)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda path: bitstore.delete(path), "Say which rows"),
        (lambda path: bitstore.delete(path, "a > 0", ids=[1]), "Say which rows"),
        (lambda path: bitstore.delete(path, "a < 9"), "cannot be empty"),
        (lambda path: bitstore.delete(path, "c < 9"), "not a column"),
        (lambda path: bitstore.delete(path, ids=kit.frame()[["a", "b"]]), "no column 'name'"),
        (lambda path: bitstore.drop(path, ["a", "c"]), "not a column"),
        (lambda path: bitstore.drop(path, ["a", "b", "colour"]), "No node would be left"),
    ],
)
def test_a_refusal_changes_nothing(path, job, message):
    kit.build(kit.frame(), path)
    before = kit.snapshot(path)
    with pytest.raises(BitstoreError, match=message):
        job(path)
    assert kit.snapshot(path) == before


def test_a_dropped_column_is_not_needed_again_and_may_come_back(path, caplog):
    old = kit.build(table := kit.frame(), path)
    with kit.counting_bits() as counts:
        store = bitstore.drop(path, "COLOUR")
    assert not counts and f"and {old.layer.nodes_reading(['colour']).sum()} nodes" in caplog.text
    assert np.array_equal(store.bits.words(), old.select(without="colour").bits.words())
    assert not any(b"colour" in file.read_bytes() for file in path.glob("table/0/*"))
    bitstore.append(path, kit.frame(5, 1).drop(columns="colour"))
    table = pd.concat([table, kit.frame(5, 1), kit.frame(5, 2)])
    check(bitstore.append(path, kit.frame(5, 2)), table.drop(columns="colour"))
    check(bitstore.add(path, table[["name", "colour"]]), table)


def test_added_and_carried_columns_the_target_and_the_id_are_dropped(path):
    table = kit.frame().assign(first=np.arange(50) % 3, second=np.arange(50) % 5)
    kit.build(table.iloc[:, :5], path, carry="b")
    for name in ("first", "second"):
        bitstore.add(path, table[["name", name]])
    for names in (["first", "b"], ["y"], ["name"]):
        check(bitstore.drop(path, names), table := table.drop(columns=names))
    check(bitstore.append(path, table[:4]), pd.concat([table, table[:4]]))
    assert bitstore.verify(path).ok and not list(path.glob("ids/c/*"))


@pytest.mark.parametrize("model", ["kernel", "logistic"])
def test_older_models_predict_from_the_store_while_it_has_their_columns(path, tmp_path, model):
    kit.build(kit.frame(120), path)
    bitstore.train(path, whole := tmp_path / "whole.model", model=model)
    bitstore.train(path, part := tmp_path / "part.model", model=model, without="a")
    expected = bitstore.predict(part, path, probabilities=True)
    bitstore.drop(path, "a")
    pd.testing.assert_frame_equal(bitstore.predict(part, path, probabilities=True), expected)
    with pytest.raises(LayerMismatchError, match="reads 'a'"):
        bitstore.predict(whole, path)


def test_a_store_that_lost_a_column_trains_on_some_of_its_rows(path, tmp_path):
    kit.build(table := kit.frame(120), path)
    store = bitstore.drop(path, "a")
    bitstore.train(store, file := tmp_path / "model", model="boost", where="b > -0.5")
    raw = bitstore.predict(file, table.drop(columns="a"), probabilities=True)
    pd.testing.assert_frame_equal(bitstore.predict(file, store, probabilities=True), raw)


@pytest.mark.parametrize("job", JOBS)
def test_a_killed_job_leaves_one_version_or_the_next_and_resumes(tmp_path, job, caplog):
    old = kit.contents(kit.build(kit.frame(), tmp_path / "old"))
    new = kit.contents(JOBS[job](bitstore.copy(tmp_path / "old", tmp_path / "new").location))
    for steps in range(0, 1000, 9):
        place = bitstore.copy(tmp_path / "old", tmp_path / str(steps)).location
        if not kit.dies(steps, lambda place=place: JOBS[job](place)):
            break
        assert kit.contents(place) in (old, new)
        assert kit.contents(store := JOBS[job](place)) == new and store.version == 2
        assert kit.contents(bitstore.open(place, at=1)) == old
    assert steps > 20 and "Resuming" in caplog.text


def test_an_add_resumes_after_rows_were_deleted(path):
    kit.build(table := kit.frame(), path)
    bitstore.delete(path, "a > 0")
    table = table.query("a <= 0").assign(extra=lambda rows: rows.b * 2)
    assert kit.dies(8, lambda: bitstore.add(path, table[["name", "extra"]]))
    check(bitstore.add(path, table[["name", "extra"]]), table)


def test_rows_are_appended_after_an_add_and_a_deletion(path):
    table = kit.frame(60).assign(extra=np.arange(60) % 7)
    kit.build(table[:50].drop(columns="extra"), path)
    bitstore.add(path, table[:50][["name", "extra"]])
    bitstore.delete(path, "index < 5")
    check(bitstore.append(path, table[50:]), table[5:])


def test_the_jobs_work_in_s3_and_leave_readers_on_their_version(path):
    with services.s3_server() as bucket:
        reader = bitstore.copy(kit.build(kit.frame(), path, 64), place := f"{bucket}/store")
        before = kit.contents(path)
        for job in JOBS.values():
            job(place), job(path)
        assert kit.contents(place) == kit.contents(path)
        assert kit.contents(reader) == before and reader.get("é0-20").index.tolist() == [20]


def test_a_store_without_ids_deletes_only_by_a_condition(path):
    bitstore.build(kit.frame(), path, "y")
    with pytest.raises(BitstoreError, match="needs the store's id") as refusal:
        bitstore.delete(path, ids=[1])
    assert not isinstance(refusal.value, TableError)


@pytest.mark.parametrize("name", ["format1/dense.zip", "format2/mixed.zip", "format2/bits-only.zip"])
def test_stores_of_earlier_formats_take_the_commands(path, name):
    shutil.unpack_archive(Path(__file__).parents[2] / "fixtures" / name, path)
    old = bitstore.open(path)
    ids, target, words = old.ids.tolist(), old.target.tolist(), old.bits.words()
    bitstore.update(path, pd.DataFrame({old.id_name: ids[5:7], old.target_info.name: [None, target[0]]}))
    store = bitstore.delete(path, ids=ids[2:3])
    assert np.array_equal(store.bits.words(), np.delete(words, 2, 0))
    assert store.get(ids[5:7], old.target_info.name).iloc[:, 0].isna().tolist() == [True, False]
    if old.layer.kind != "dense":
        column = old.layer.schema.columns[0].name
        expected = store.select(without=column).bits.words()
        assert np.array_equal(bitstore.drop(path, column).bits.words(), expected)
    first = bitstore.open(path, at=1)
    assert first.target.tolist() == target and np.array_equal(first.bits.words(), words)
    assert bitstore.verify(path).ok
