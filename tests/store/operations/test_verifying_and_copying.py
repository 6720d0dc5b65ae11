import shutil

import numpy as np
import pytest

import bitstore
from bitstore import BitstoreError, StoreError
from bitstore.store.format.layout import Grid
from tests.store import kit

TABLES = [kit.frame(), kit.frame(20, 1, ["maybe"]), kit.frame(30, 2)]


def grown(path, kind="pairs"):
    kit.build(TABLES[0], path, kind=kind)
    for table in TABLES[1:]:
        store = bitstore.append(path, table)
    return store


@pytest.mark.parametrize("kind", ["mixed", "dense"])
def test_verify_names_every_damaged_file_and_repairs_it(path, kind):
    layer = grown(path, kind).snapshot.record.layer_file
    whole = kit.snapshot(path)
    lost = [
        "bits/c/0/1",
        "bits/c/6/0",
        "target/c/2",
        "ids/c/4",
        f"layer/{layer}",
        "table/0/64.parquet",
        "bits/zarr.json",
    ]
    for key in lost:
        (path / key).unlink()
    shutil.copy(path / "bits/c/1/0", path / "bits/c/3/0")
    report = bitstore.verify(path)
    assert not report and set(report.damaged) == {*lost, "bits/c/3/0"}
    repair = bitstore.verify(path, TABLES)
    assert repair.ok and repair.repaired == report.damaged
    assert kit.snapshot(path) == whole


@pytest.mark.parametrize("kind", ["mixed", "pairs", "dense"])
def test_bits_and_the_layer_are_repaired_with_no_source(path, kind):
    grown(path, kind)
    whole = kit.snapshot(path)
    for folder in ("bits", "layer"):
        shutil.rmtree(path / folder)
    assert not bitstore.verify(path).needs_sources
    assert bitstore.verify(path, repair=True).ok
    assert kit.snapshot(path) == whole


def test_a_repair_of_columns_needs_only_the_files_of_the_damaged_rows(path):
    whole = kit.contents(grown(path))
    for key in ("table/0/0.parquet", "table/0/96.parquet", "bits/c/3/0"):
        (path / key).unlink()
    assert bitstore.verify(path).needs_sources
    for sources, words in (
        (None, "build"),
        ([TABLES[0]], "append number 2"),
        (kit.frame(50, 9), "not among"),
    ):
        with pytest.raises(StoreError, match=words):
            bitstore.verify(path, sources, repair=True)
    assert bitstore.verify(path, TABLES[::2]).ok
    assert kit.contents(path) == whole


def test_a_copy_of_bits_only_is_repaired_from_its_sources_and_stays_without_columns(path, tmp_path):
    bitstore.copy(grown(tmp_path / "whole"), path, bits_only=True)
    whole = kit.snapshot(path)
    for key in ("bits/c/2/0", "bits/c/5/0"):
        (path / key).unlink()
    assert bitstore.verify(path, TABLES[::2]).ok and bitstore.verify(path, TABLES).ok
    assert kit.snapshot(path) == whole


@pytest.mark.parametrize("also", [[], ["bits/c/1/0"]])
def test_lost_checksums_are_computed_again(path, also):
    whole = kit.contents(grown(path))
    shutil.rmtree(path / "ledger/checksums")
    for key in also:
        (path / key).unlink()
    assert not bitstore.verify(path).ok
    assert bitstore.verify(path, TABLES if also else None, repair=True).ok
    assert kit.contents(path) == whole


def test_a_layer_lost_with_its_spare_is_fitted_again_unless_it_has_changed(path):
    def lose_the_layer():
        for folder in ("layer", "ledger/layer"):
            shutil.rmtree(path / folder)

    whole = kit.contents(kit.build(TABLES[0], path))
    lose_the_layer()
    assert bitstore.verify(path, TABLES[0]).ok and kit.contents(path) == whole
    bitstore.append(path, drifted := TABLES[1].assign(a=TABLES[1].a + 5))
    lose_the_layer()
    with pytest.raises(StoreError, match="changed since the build"):
        bitstore.verify(path, [TABLES[0], drifted])


def test_labels_that_came_apart_cannot_be_repaired_but_their_bits_can(path):
    X = kit.frame()[["a", "b"]].to_numpy()
    bitstore.build(X, path, np.arange(50) % 2, nodes=70)
    (path / "bits/c/1/0").unlink()
    assert bitstore.verify(path, X).ok
    (path / "target/c/1").unlink()
    with pytest.raises(StoreError, match="apart from its table"):
        bitstore.verify(path, X)


@pytest.mark.parametrize("kind", ["mixed", "dense"])
@pytest.mark.parametrize("nodes", [None, 1, 128, 130])
def test_a_copy_through_a_zip_is_the_store_or_its_prefix(path, tmp_path, kind, nodes):
    layer = grown(path, kind).layer
    archive = bitstore.copy(path, tmp_path / "new" / "copy.zip", nodes=nodes)
    folder = bitstore.copy(archive, tmp_path / "copy")
    assert kit.contents(archive) == kit.contents(folder) == kit.expected(layer.prefix(nodes or 200), TABLES)
    assert kit.contents(bitstore.widen(folder, nodes=200)) == kit.contents(path)


@pytest.mark.parametrize("name", ["copy", "copy.zip"])
def test_a_copy_replaces_only_a_store_and_only_on_request(path, tmp_path, name):
    store, destination = kit.build(kit.frame(), path), tmp_path / name
    bitstore.copy(store, destination, nodes=10)
    with pytest.raises(StoreError, match="overwrite"):
        bitstore.copy(store, destination)
    assert kit.contents(bitstore.copy(store, destination, overwrite=True)) == kit.contents(store)
    theirs = tmp_path / f"their-{name}"
    (tmp_path / "their-copy").mkdir()
    (tmp_path / "their-copy" / "photo").write_text("mine")
    shutil.make_archive(tmp_path / "their-copy", "zip", tmp_path / "their-copy")
    before = kit.snapshot(tmp_path)
    with pytest.raises(StoreError, match="never replaced"):
        bitstore.copy(store, theirs, overwrite=True)
    assert kit.snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["copy", "copy.zip"])
def test_damage_is_not_copied_and_the_old_copy_stays(path, tmp_path, name):
    old = kit.contents(bitstore.copy(kit.build(kit.frame(), path), tmp_path / name, nodes=10))
    (path / "bits/c/2/1").unlink()
    with pytest.raises(StoreError, match="bits/c/2/1"):
        bitstore.copy(path, tmp_path / name, overwrite=True)
    assert kit.contents(tmp_path / name) == old
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("name", ["copy", "copy.zip"])
def test_a_copy_that_does_not_read_back_is_not_published(path, tmp_path, name, hook):
    store, encode = kit.build(kit.frame(), path), Grid.encode
    hook(Grid, "encode", lambda grid, values: encode(grid, values)[:-1])
    with pytest.raises(StoreError, match=r"damaged|did not read back"):
        bitstore.copy(store, tmp_path / name)
    with pytest.raises(StoreError, match=r"unfinished|no store"):
        bitstore.open(tmp_path / name)


def test_impossible_copies_and_changes_to_a_zip_are_refused(path, tmp_path, monkeypatch):
    store = kit.build(kit.frame(), path)
    archive = bitstore.copy(store, tmp_path / "copy.zip")
    monkeypatch.setattr("os.replace", None)  # every write ends with it
    for job, words in (
        (lambda: bitstore.copy(store, path, nodes=10, overwrite=True), "its source"),
        (lambda: bitstore.copy(store, path / "inner"), "inside it"),
        (lambda: bitstore.copy(store, tmp_path / "wider", nodes=201), "200 nodes"),
        (lambda: bitstore.append(archive, kit.frame(5, 1)), "zip file"),
        (lambda: kit.build(kit.frame(), tmp_path / "new.zip"), "zip file"),
    ):
        with pytest.raises(BitstoreError, match=words):
            job()


def test_a_repair_and_a_widening_read_the_sources_by_their_recipes(path, tmp_path):
    first = tmp_path / "first.csv"
    first.write_bytes(b"A title\n\n" + TABLES[0].to_csv(index=False, sep=";", decimal=",").encode())
    added = kit.csv(tmp_path / "added.csv", TABLES[0][["name"]].assign(c=TABLES[0].a * 3)[::-1])
    more = kit.csv(
        tmp_path / "more.csv", TABLES[1].rename(columns={"y": "label", "name": "key"}).assign(c=1.5)
    )
    bitstore.copy(kit.build(first, path), bare := tmp_path / "bare", bits_only=True)
    bitstore.add(path, added)
    bitstore.append(path, more, "label", id="key")
    whole = kit.snapshot(path)
    for folder in ("table", "target", "ids"):
        shutil.rmtree(path / folder)
    with kit.steps() as steps:
        assert bitstore.verify(path, [first, added, more]).ok
        wide = bitstore.widen(bare, first, 300)
    assert "Encoding" in steps and "Scanning" not in steps
    assert kit.snapshot(path) == whole
    assert np.array_equal(wide.bits.words(), wide.layer.transform(TABLES[0]).words())


def test_columns_that_come_out_differently_are_not_taken_for_repaired(path, invert_bits):
    grown(path)
    (path / "table/0/32.parquet").unlink()
    invert_bits()
    with pytest.raises(StoreError, match="came out differently"):
        bitstore.verify(path, TABLES)
