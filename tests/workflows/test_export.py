import os

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file

import bitstore
from bitstore import BitstoreError
from tests import sizes

LABELS = ["b", "a", None, "c"] * 25
CODES = [1, 0, -1, 2] * 25


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=["u", "v", "w"])
    frame = frame.assign(label=LABELS, key=[f"row{i}" for i in range(100)])
    return bitstore.build(frame, tmp_path_factory.mktemp("s") / "s.zarr", target="label", id="key", nodes=200)


@pytest.fixture(autouse=True)
def small_blocks(shrink):
    shrink(sizes.SMALL_EXPORT_BLOCKS)


def expected(store, size, n_nodes):
    bits = np.pad(store.bits.bits()[:, :n_nodes], ((0, 0), (0, -n_nodes % size))).reshape(100, -1, size)
    return (bits.astype(np.uint64) << np.arange(size, dtype=np.uint64)).sum(axis=2)


@pytest.mark.parametrize(("encoding", "size"), [("bits", 1), ("words8", 8), ("words32", 32), ("words64", 64)])
def test_each_format_reads_back_with_its_own_library(store, tmp_path, encoding, size):
    for name in ("x.npy", "x.libsvm", "x.parquet"):
        bitstore.export(store.location, tmp_path / name, encoding=encoding, nodes=131)
    numbers = expected(store, size, 131) / (1 if size == 1 else 2.0**size)
    numbers = numbers if size == 1 else np.minimum(numbers, np.nextafter(1, 0))

    assert np.array_equal(np.load(tmp_path / "x.npy"), numbers)
    assert np.load(tmp_path / "x.target.npy").tolist() == CODES
    sparse, labels = load_svmlight_file(tmp_path / "x.libsvm", zero_based=False)
    assert np.array_equal(sparse.toarray(), numbers) and labels.tolist() == CODES
    frame = pd.read_parquet(tmp_path / "x.parquet")
    assert frame.pop("key").tolist() == store.ids.tolist()
    assert frame.pop("label").fillna("").tolist() == [label or "" for label in LABELS]
    assert np.array_equal(frame.to_numpy(), numbers)


def test_integers_keep_all_64_bits(store, tmp_path):
    for name in ("x.npy", "x.libsvm", "x.parquet"):
        bitstore.export(store, tmp_path / name, encoding="words64", integers=True)
    words = store.bits.words()
    assert np.array_equal(np.load(tmp_path / "x.npy"), words)
    assert pd.read_parquet(tmp_path / "x.parquet")["word_1"].tolist() == words[:, 1].tolist()
    assert f" 2:{words[0, 1]} " in (tmp_path / "x.libsvm").read_text()


@pytest.mark.parametrize("target", [None, "y"])
def test_a_numeric_target_or_none(tmp_path, target):
    frame = pd.DataFrame({"x": [0.5, 0.1, 0.7], "y": [0.1, np.nan, 1e9 + 0.25]})
    store = bitstore.build(frame, tmp_path / "s.zarr", target=target, nodes=1)
    assert len(bitstore.export(store, tmp_path / "x.npy")) == (2 if target else 1)
    bitstore.export(store, tmp_path / "x.svm")
    labels = load_svmlight_file(tmp_path / "x.svm")[1]
    assert np.array_equal(labels, frame.y if target else np.zeros(3), equal_nan=True)


def test_nothing_is_lost_by_a_refusal_or_a_failure(store, tmp_path, hook):
    (tmp_path / "x.target.npy").write_text("mine")
    for name, options, cause in (
        ("x.npy", {}, "overwrite=True"),
        ("x.csv", {}, r"\.libsvm"),
        ("y.npy", {"nodes": 201}, "200 nodes"),
        ("y.npy", {"encoding": "words4"}, "words8"),
    ):
        with pytest.raises(BitstoreError, match=cause):
            bitstore.export(store, tmp_path / name, **options)

    def fill_the_disk(_):
        raise OSError(28, "No space left on device")

    hook(os, "fsync", fill_the_disk)
    with pytest.raises(BitstoreError, match="No space"):
        bitstore.export(store, tmp_path / "x.npy", overwrite=True)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("x.target.npy", "mine")]


@pytest.mark.parametrize("n_nodes", [1, 7, 8, 66, 1003])
def test_a_whole_store_by_its_path_at_any_width(tmp_path, n_nodes):
    frame = pd.DataFrame(np.random.default_rng(n_nodes).normal(size=(75, 3)), columns=["u", "v", "y"])
    store = bitstore.build(frame, tmp_path / "s.zarr", "y", nodes=n_nodes)
    for name in ("x.npy", "x.libsvm", "x.parquet"):
        bitstore.export(tmp_path / "s.zarr", tmp_path / name)
    sparse, labels = load_svmlight_file(tmp_path / "x.libsvm", zero_based=False)
    table = pd.read_parquet(tmp_path / "x.parquet")
    for target in (labels, table.pop("y"), np.load(tmp_path / "x.target.npy")):
        assert np.array_equal(target, frame["y"])
    for bits in (sparse.toarray(), table.to_numpy(), np.load(tmp_path / "x.npy")):
        assert np.array_equal(bits, store.bits.bits())
