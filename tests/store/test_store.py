import pickle
import shutil
import warnings
import zipfile
from collections import defaultdict
from itertools import product

import dask.array
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given, strategies as st

import bitstore
from bitstore import StoreError
from bitstore.matrix import BitMatrix, map_blocks
from bitstore.matrix.sources import ArrayWords, Cache
from bitstore.runtime import Plan
from bitstore.store import is_store
from bitstore.store.backends.folder import Folder
from tests.store import kit


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    with kit.small_chunks():
        store = kit.build(kit.frame(70), tmp_path_factory.mktemp("wide") / "store", nodes=333)
    return store, store.layer.transform(kit.frame(70)).bits()


@given(
    rows=st.slices(70) | st.lists(st.integers(-70, 69), max_size=40),
    nodes=st.lists(st.integers(0, 333), min_size=2, max_size=2, unique=True).map(
        lambda ends: slice(*sorted(ends))
    ),
)
def test_any_selection_gives_the_layers_bits(wide, rows, nodes):
    store, bits = wide
    assert np.array_equal(store.bits[rows, nodes].bits(), bits[rows, nodes])


@given(rows=st.slices(70))
def test_some_ids_are_read_without_the_others(wide, rows):
    assert wide[0].ids_of(rows).tolist() == kit.frame(70).name.tolist()[rows]


def before_reads(hook, note):
    """Call `note(key, method)` before each read of a file, in place or as bytes."""

    def noting(read):
        return lambda self, key, room: note(key, read.__name__) or read(self, key, room)

    for name in ("read", "read_into"):
        hook(Folder, name, noting(getattr(Folder, name)))


def test_a_selection_reads_only_its_own_chunks_and_only_when_asked(wide, hook):
    keys = defaultdict(list)
    before_reads(hook, lambda key, method: keys[key].append(method))
    store = bitstore.open(wide[0].location)
    assert not [key for key in keys if "/c/" in key]
    selection = store.bits[10:60][[7, 30], :100]
    assert not [key for key in keys if key.startswith(("bits/c", "target/c"))]
    keys.clear()
    selection.words()
    assert list(keys) == ["bits/c/1/0", "bits/c/2/0"]
    assert all(len(set(methods)) == len(methods) for methods in keys.values())


def test_plain_zarr_and_dask_read_a_store_that_has_grown(path):
    tables = [kit.frame(), kit.frame(9, 1, ["maybe"])]
    kit.build(tables[0], path, nodes=100)
    bitstore.append(path, tables[1])
    _, words, labels, ids, *_ = kit.contents(bitstore.widen(path, nodes=333))
    with warnings.catch_warnings(action="error"):
        group = zarr.open_group(path, mode="r")
        assert {"bits", "target", "ids"} <= dict(group.members(None)).keys()
    assert group["bits"][:].tolist() == dask.array.from_zarr(path, "bits").compute().tolist() == words
    assert group["bits"].metadata.dimension_names == ("row", "word")
    assert [group["target"].attrs["labels"][code] for code in group["target"][:]] == labels
    assert group["ids"][:].tolist() == ids
    with zarr.storage.ZipStore(bitstore.copy(path, path.with_suffix(".zip")).location, mode="r") as archive:
        assert zarr.open_array(archive, path="bits", mode="r")[:].tolist() == words


def test_to_zarr_keeps_its_version_and_raises_where_plain_zarr_gives_zeros(path):
    store = kit.build(kit.frame(), path, nodes=100)
    _, words, labels, ids, *_ = kit.contents(store)
    group = store.to_zarr()
    bitstore.append(path, kit.frame(9, 1))
    bitstore.widen(path, nodes=333)
    assert sorted(group) == ["bits", "ids", "target"] and group.attrs["bitstore"]["nodes"] == 100
    assert group["bits"][:].tolist() == dask.array.from_zarr(group["bits"]).compute().tolist() == words
    assert [group["target"].attrs["labels"][code] for code in group["target"][:]] == labels
    assert group["ids"][:].tolist() == ids
    with pytest.raises(ValueError, match="read-only"):
        group["bits"][0] = 1
    (path / "bits/c/1/0").unlink()
    assert not zarr.open_array(path / "bits", mode="r")[20, :2].any()
    with pytest.raises(StoreError, match="bits/c/1/0"):
        group["bits"][20]


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ([3, 1, 2], np.int64),
        ([True, False], bool),
        ([0.5, 1.5], np.float64),
        (["b", "a"], object),
        (["b", None, "a"], object),
        ([2, None, 1], object),
    ],
)
def test_the_target_comes_back_in_the_users_own_labels(path, labels, dtype):
    table = kit.frame(30).assign(y=pd.array(labels * 15)[:30])
    store = kit.build(table, path, task="classification")
    assert store.target.dtype == dtype
    assert store.target.tolist() == (labels * 15)[:30]
    assert list(store.target_info.labels) == sorted(set(labels) - {None})


def test_a_numeric_target_keeps_its_gaps(path):
    values = np.where(np.arange(50) % 7, np.arange(50) / 3, np.nan)
    store = kit.build(kit.frame().assign(y=values), path)
    assert store.target_info.task == "regression"
    assert np.array_equal(store.target, values, equal_nan=True)


def test_a_store_needs_no_target(path):
    store = bitstore.build(np.random.default_rng(0).normal(size=(20, 3)), path, nodes=10)
    assert store.target is store.target_info is store.ids is store.info()["target"] is None


def test_bits_travel_without_their_checksums(wide, path):
    tall = kit.build(kit.frame(1600), path, nodes=333)
    assert len(pickle.dumps(tall.bits.source)) < len(pickle.dumps(wide[0].bits.source)) + 50
    source = pickle.loads(pickle.dumps(tall.bits.source))
    words = tall.bits.words()
    bitstore.append(path, kit.frame(5, 1))
    assert np.array_equal(source.read(range(1600), range(6)), words)


def test_the_summary_keeps_the_users_text_as_text(path):
    store = kit.build(kit.frame(classes=["<script>", "\x1b[31m"]).rename(columns={"a": "<b>"}), path)
    assert "50" in repr(store) and "'<b>'" in repr(store) and "\x1b" not in repr(store)
    assert "&lt;script&gt;" in store._repr_html_() and "<b>" not in store._repr_html_()


def test_a_store_holds_no_local_path(tmp_path, path):
    kit.build(kit.csv(tmp_path / "private-name.csv", kit.frame()), path)
    texts = kit.snapshot(path).values()
    assert not [text for text in texts if b"private-name" in text or tmp_path.name.encode() in text]


def test_reading_writes_nothing(path):
    kit.build(kit.frame(), path)
    (path / "ledger/lock").unlink(missing_ok=True)  # Windows deletes it when the writer ends.
    before = kit.snapshot(path)
    kit.contents(path)
    assert bitstore.verify(path).ok
    kit.build(kit.frame(), path)
    assert kit.snapshot(path) == before


def test_a_folder_zipped_by_hand_opens(wide, tmp_path):
    folder = shutil.copytree(wide[0].location, tmp_path / "top" / "store")
    archive = shutil.make_archive(tmp_path / "by-hand", "zip", folder.parent)
    assert kit.contents(pickle.loads(pickle.dumps(bitstore.open(archive)))) == kit.contents(wide[0])


def test_stores_are_told_from_tables(wide, tmp_path):
    table = kit.csv(tmp_path / "table.csv", kit.frame())
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        archive.write(table, "table.csv")
    stores = [
        wide[0],
        wide[0].location,
        bitstore.copy(wide[0], tmp_path / "store.zip").location,
        "absent.zarr",
    ]
    assert all(map(is_store, stores))
    assert not any(map(is_store, [table, tmp_path / "table.zip", tmp_path, "*.csv", kit.frame(), [table]]))


def test_what_is_no_store_is_refused_and_not_created(tmp_path):
    zarr.open_group(tmp_path / "theirs", mode="w")
    (tmp_path / "text.zip").write_text("a,b")
    before = sorted(tmp_path.rglob("*"))
    for name in ("typo.zarr", "typo.zip", "theirs", "text.zip", "text.zip/below"):
        with pytest.raises(StoreError, match=r"no store|not a store"):
            bitstore.open(tmp_path / name)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "address", ["s3://key:hunter2@bucket/a", "s3://bucket/a?token=hunter2", "x1://hunter2"]
)
def test_an_address_with_a_secret_is_refused_without_repeating_it(address):
    with pytest.raises(StoreError) as refusal:
        bitstore.open(address)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("nodes", [128, 250, 256])
def test_every_window_of_rows_and_words_reads_as_in_memory(path, nodes):
    table = kit.frame(50)
    store = kit.build(table, path, nodes=nodes)
    X, expected = store.bits, store.layer.transform(table)
    for top, bottom, first, last in product([0, 5, 16], [21, 32, 50], [0, 64, 128], [128, 192, 256]):
        if first < min(last, nodes):
            window = np.s_[top:bottom, first:last]
            np.testing.assert_array_equal(X[window].words(), expected[window].words())


def test_a_pass_asks_for_each_chunk_before_it_reads_it_and_for_no_other(path, hook):
    X = kit.build(kit.frame(200), path, nodes=400).bits[40:, :200]
    X = BitMatrix(Cache(range(30), ArrayWords(X[:30].words()), X), range(len(X)), X.nodes)
    expected, seen = set(), set()

    def reading(key, _):
        assert key in expected
        seen.add(key)

    hook(Folder, "expect", lambda self, key: expected.add(key))
    before_reads(hook, reading)
    list(map_blocks(len, X, plan=Plan.of(), block_rows=25))
    assert seen == expected == {f"bits/c/{i}/{j}" for i in range(4, 13) for j in range(2)}
