import errno
import os
import shutil
from pathlib import Path
from unittest import mock

import dask
import dask.array
import dask.dataframe
import numpy as np
import pytest
import scipy.sparse

import bitstore
from bitstore import BitstoreError, BudgetError, LayerMismatchError, StoreError, TableError
from bitstore.store.operations import chunk_shapes
from tests.store import kit


@pytest.mark.parametrize("kind", ["mixed", "pairs", "dense"])
@pytest.mark.parametrize("nodes", [1, 63, 64, 65, 129])
def test_a_store_holds_a_prefix_of_the_wide_layers_bits(path, tmp_path, kind, nodes):
    wide = kit.build(kit.frame(), tmp_path / "wide", nodes=300, kind=kind)
    store = kit.build(kit.frame(), path, nodes=nodes, kind=kind)
    assert kit.contents(store) == kit.expected(wide.layer.prefix(nodes), [kit.frame()])
    assert np.array_equal(store.bits.words(), wide.bits[:, :nodes].words())


def test_a_million_and_one_nodes(path, monkeypatch):
    monkeypatch.setitem(chunk_shapes.CHUNKS, "bits", (16, 1024))
    store = kit.build(kit.frame(20), path, nodes=1_000_001)
    assert store.bits.shape == (20, 1_000_001)
    assert np.array_equal(store.bits.words(), store.layer.transform(kit.frame(20)).words())


@pytest.mark.parametrize(
    ("chunk", "workers", "memory"), [((7, 1), 1, None), ((64, 3), 3, "550MB"), ((1024, 128), 2, "8GB")]
)
def test_chunks_workers_and_budget_change_nothing(path, tmp_path, monkeypatch, chunk, workers, memory):
    reference = kit.contents(kit.build(kit.frame(300), tmp_path / "reference"))
    monkeypatch.setitem(chunk_shapes.CHUNKS, "bits", chunk)
    with dask.config.set(num_workers=workers):
        assert kit.contents(kit.build(kit.frame(300), path, memory=memory)) == reference


def test_every_kind_of_source_gives_the_same_store(tmp_path):
    table = kit.frame(90)
    table[:37].to_parquet(tmp_path / "part1.parquet")
    table[37:].to_parquet(tmp_path / "part2.parquet")
    sources = [
        table,
        kit.csv(tmp_path / "t.csv", table),
        tmp_path / "*.parquet",
        dask.dataframe.from_pandas(table, 4),
    ]
    stores = [kit.contents(kit.build(source, tmp_path / f"frame{i}")) for i, source in enumerate(sources)]
    assert all(store == stores[0] for store in stores)
    X = table[["a", "b"]].to_numpy().clip(0)
    arrays = [X, dask.array.from_array(X, (11, 1)), scipy.sparse.csr_array(X)]
    built = [
        bitstore.build(array, tmp_path / f"array{i}", table.y, nodes=99) for i, array in enumerate(arrays)
    ]
    assert all(np.array_equal(store.bits.words(), built[0].bits.words()) for store in built)
    assert all(store.target.tolist() == table.y.tolist() for store in built)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_table_of_many_columns_builds_in_a_small_budget(path, monkeypatch, sparse):
    monkeypatch.setitem(chunk_shapes.CHUNKS, "bits", (1024, 128))
    X = scipy.sparse.random_array((40, 20_000 if sparse else 5000), density=1e-3, format="csr", rng=0)
    store = bitstore.build(X if sparse else X.toarray(), path, nodes=70, memory="700MB")
    assert (store.bits.chunk_rows >= 1024) == sparse
    assert store.table("column9").column9.tolist() == X.toarray()[:, 8].tolist()
    assert np.array_equal(store.bits.words(), store.layer.transform(X).words())


def test_shuffling_the_target_changes_no_bit(path, tmp_path):
    shuffled = kit.frame().assign(y=np.random.default_rng(1).permutation(kit.frame().y.to_numpy()))
    one, other = kit.build(kit.frame(), path), kit.build(shuffled, tmp_path / "shuffled")
    assert np.array_equal(one.bits.words(), other.bits.words())
    assert one.target.tolist() != other.target.tolist()


def test_like_takes_the_training_stores_layer_and_target(path, tmp_path):
    training, test = kit.build(kit.frame(classes=[1, 2, 3]), path, kind="dense"), kit.frame(2, 1, [3, 2])
    store = bitstore.build(test, tmp_path / "test", like=path, id="name")
    assert kit.contents(store) == kit.expected(training.layer, [test])
    assert store.target_info == training.target_info
    assert bitstore.build(test.drop(columns="y"), tmp_path / "bare", like=training, nodes=70).target is None
    for options in ({"seed": 5}, {"kind": "pairs"}, {"nodes": 201}):
        with pytest.raises(LayerMismatchError, match="`like`"):
            bitstore.build(test, tmp_path / "refused", like=path, **options)


def test_a_finished_build_is_not_repeated_even_after_a_move(path, tmp_path):
    whole = kit.contents(kit.build(kit.csv(tmp_path / "a.csv", kit.frame()), path))
    source, moved = (tmp_path / "a.csv").rename(tmp_path / "b.csv"), path.rename(tmp_path / "moved")
    with kit.steps() as steps:
        store = kit.build(source, moved)
    assert steps == ["Fingerprinting"] and kit.contents(store) == whole


def test_changed_content_under_the_same_name_size_and_date_is_noticed(path, tmp_path):
    source = kit.csv(tmp_path / "a.csv", kit.frame())
    kit.build(source, path)
    stat = source.stat()
    source.write_bytes(source.read_bytes().replace(b"yes", b"yep", 1))
    os.utime(source, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    with pytest.raises(StoreError, match="overwrite=True"):
        kit.build(source, path)
    assert "yep" in kit.build(source, path, overwrite=True).target


@pytest.mark.parametrize(
    "other", [{"nodes": 201}, {"seed": 1}, {"nodes": None}, {"kind": "dense"}, {"drop": "a"}]
)
def test_other_settings_are_refused_and_nothing_changes(path, other):
    kit.build(kit.frame(), path)
    before = kit.snapshot(path)
    with pytest.raises(StoreError, match="overwrite=True"):
        kit.build(kit.frame(), path, **other)
    assert kit.snapshot(path) == before


def test_other_labels_beside_the_same_array_are_noticed(path):
    X = kit.frame()[["a", "b"]].to_numpy()
    bitstore.build(X, path, np.arange(50) % 2, nodes=10)
    with pytest.raises(StoreError, match="overwrite=True"):
        bitstore.build(X, path, np.arange(50) % 3, nodes=10)


@pytest.mark.usefixtures("stopped_clock")
def test_overwrite_leaves_just_the_new_store_and_the_users_notes(path, tmp_path):
    kit.build(kit.frame(90), path, nodes=400, kind="dense")
    (path / "notes.txt").write_text("mine")
    for location in (path, tmp_path / "fresh"):
        bitstore.build(kit.frame(20, 1), location, nodes=70, overwrite=True)
    assert kit.snapshot(path) == kit.snapshot(tmp_path / "fresh") | {"notes.txt": b"mine"}
    assert not (path / "target").exists()


def test_overwrite_replaces_a_store_whose_record_is_damaged(path):
    whole = kit.contents(kit.build(kit.frame(), path))
    (path / "zarr.json").write_text((path / "zarr.json").read_text().replace('"rows": 50', '"rows": 51'))
    assert kit.contents(kit.build(kit.frame(), path, overwrite=True)) == whole


@pytest.mark.parametrize("name", ["folder", "folder/thesis.txt", "zarr"])
def test_what_is_not_ours_is_never_replaced(tmp_path, name):
    for file, text in (
        ("folder/thesis.txt", "mine"),
        ("zarr/zarr.json", '{"zarr_format": 3, "node_type": "group"}'),
    ):
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).write_text(text)
    before = kit.snapshot(tmp_path)
    with pytest.raises(StoreError, match="never replaced"):
        kit.build(kit.frame(), tmp_path / name, overwrite=True)
    assert kit.snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("table", "options", "error", "words"),
    [
        (kit.frame().drop(columns="y"), {}, TableError, "colour"),
        (kit.frame(0), {}, TableError, "no rows"),
        (kit.frame().assign(b=[1.5, 2.5, np.inf, *range(47)]), {}, TableError, "'b'.* row 3"),
        (kit.frame(), {"memory": "100MB"}, BudgetError, r"memory='\d+MB'"),
        (kit.frame(), {"nodes": 0}, BitstoreError, "nodes"),
        (kit.frame(), {"kind": "sparse"}, BitstoreError, "dense, mixed, pairs"),
        (kit.frame(), {"n_nodes": 5}, BitstoreError, "no option 'n_nodes'"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_made_or_lost(path, table, options, error, words):
    with pytest.raises(error, match=words):
        kit.build(table, path, **options)
    assert not path.exists()
    kit.build(kit.frame(20, 1), path)
    before = kit.snapshot(path)
    with pytest.raises(error, match=words):
        kit.build(table, path, overwrite=True, **options)
    assert kit.snapshot(path) == before


def test_one_class_constant_and_empty_columns_simply_work(path):
    table = kit.frame(classes=["only"]).assign(same=1.0, empty=np.nan)
    store = kit.build(table, path)
    assert kit.contents(store) == kit.expected(store.layer, [table])


def failing_at(key, error):
    """While this is entered, the system cannot put that one file of a store in place."""
    replace = os.replace

    def failing(source, target):
        if Path(target).as_posix().endswith(f"/{key}"):
            raise error
        replace(source, target)

    return mock.patch("os.replace", failing)


@pytest.mark.parametrize("stop", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_after_a_full_disk_or_ctrl_c_only_the_rest_is_computed(path, tmp_path, stop):
    table = kit.csv(tmp_path / "a.csv", kit.frame(1600))
    whole = kit.contents(kit.build(table, tmp_path / "whole"))
    with failing_at("bits/c/90/0", stop), pytest.raises((StoreError, KeyboardInterrupt), match=r"is full|^$"):
        kit.build(table, path)
    with pytest.raises(StoreError, match="unfinished"):
        bitstore.open(path)
    assert not (path / "bits/zarr.json").exists()
    with pytest.raises(StoreError, match=r"unfinished.*overwrite=True"):
        kit.build(table, path, seed=1)
    with kit.counting_bits() as counts, kit.steps() as steps:
        store = kit.build(table, path)
    assert steps == ["Fingerprinting", "Encoding"] and kit.contents(store) == whole
    assert sum(counts) < 0.2 * 1600 * 200


def test_a_file_system_that_refuses_a_write_loses_nothing(path, monkeypatch):
    resource = pytest.importorskip("resource")
    before = kit.contents(kit.build(kit.frame(), path))
    monkeypatch.setitem(chunk_shapes.CHUNKS, "bits", (1024, 128))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(StoreError, match="is full"):
            kit.build(kit.frame(1000), path, nodes=8192, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert kit.contents(path) == before
    assert kit.build(kit.frame(1000), path, nodes=8192, overwrite=True).n_rows == 1000


@pytest.mark.parametrize("lost", ["bits/c/1", "target", "layer", "table/0"])
@pytest.mark.usefixtures("stopped_clock")
def test_chunks_that_vanish_before_a_resume_are_written_again(path, tmp_path, lost):
    with failing_at("ids/c/2", KeyboardInterrupt()), pytest.raises(KeyboardInterrupt):  # the last chunk
        kit.build(kit.frame(), path)
    shutil.rmtree(path / lost)
    for location in (path, tmp_path / "whole"):
        kit.build(kit.frame(), location)
    assert kit.snapshot(path) == kit.snapshot(tmp_path / "whole")


def test_a_file_that_changes_during_the_build_is_not_committed(path, tmp_path):
    source = kit.csv(tmp_path / "a.csv", kit.frame())

    def edit(step):
        if step == "Encoding":
            kit.csv(source, kit.frame(seed=1))

    with kit.steps(edit), pytest.raises(TableError, match="changed while"):
        kit.build(source, path)
    with pytest.raises(StoreError, match="unfinished"):
        bitstore.open(path)
    assert kit.build(source, path).n_rows == 50


def test_a_table_that_is_mended_after_a_late_refusal_needs_no_overwrite(path, tmp_path):
    X = np.random.default_rng(0).normal(size=(50, 2))
    training = bitstore.build(X, tmp_path / "training", nodes=70)
    with pytest.raises(TableError, match="infinite"):
        bitstore.build(np.vstack([X, [np.inf, 0]]), path, like=training)
    assert np.array_equal(bitstore.build(X, path, like=training).bits.words(), training.bits.words())


def test_a_build_with_labels_apart_from_its_table_is_resumed(path):
    X, y = kit.frame()[["a", "b"]].to_numpy(), np.resize(["u", "v", "w"], 50)
    assert kit.dies(9, lambda: bitstore.build(X, path, y, nodes=200))
    store = bitstore.build(X, path, y, nodes=200)
    assert store.target.tolist() == y.tolist()
    assert np.array_equal(store.bits.words(), store.layer.transform(X).words())
