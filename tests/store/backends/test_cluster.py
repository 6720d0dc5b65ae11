import os
import socket
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from distributed import Client

import bitstore
from bitstore import BitstoreError, StoreError
from bitstore.runtime import listening, map_tasks, parallel, worker_count
from bitstore.runtime.progress import Listener
from bitstore.store.format.version import StoredArray
from bitstore.store.operations import building, chunk_shapes
from bitstore.tables import Part
from pipelines.reliability import services
from tests import sizes
from tests.store import kit
from tests.store.test_derived import sales, visits

TABLES = [kit.frame(20), kit.frame(15, 1, ["maybe"])]


@pytest.fixture(scope="module")
def scheduler(s3):
    with services.cluster() as address:
        yield address


class Progress(Listener):
    def __init__(self):
        self.left = {}

    def track(self, label, total):
        def advance(amount=1, note=""):
            self.left[label] -= amount

        self.left[label] = total or 0
        return nullcontext(advance)


def parts(folder, sizes):
    tables = [kit.frame(size, seed) for seed, size in enumerate(sizes)]
    for number, table in enumerate(tables):
        table.to_parquet(folder / f"part{number}.parquet")
    return folder / "part*.parquet"


def test_workers_read_their_own_parts_and_chunks(scheduler, url, path, tmp_path, monkeypatch, hook):
    source = parts(tmp_path, [37, 3, 2, 50])
    reference = kit.build(source, tmp_path / "threads")
    model = bitstore.LogisticRegression().fit(reference.bits, reference.target)
    predictions = model.predict_proba(reference.bits)
    hook(building, "fit_layer", lambda *_, **__: reference.layer)
    with parallel.connect(scheduler), listening(progress := Progress()), monkeypatch.context() as patch:
        assert worker_count() == 2
        patch.setattr(Part, "read", None)  # in this process alone
        patch.setattr(bitstore.Layer, "encode", None)
        stores = [kit.build(source, location) for location in (path, url)]
        matrices = [store.bits for store in (*stores, bitstore.copy(path, tmp_path / "copy.zip"))]
        patch.setattr(StoredArray, "chunk", None)
        assert all(np.allclose(model.predict_proba(X), predictions, rtol=0, atol=1e-12) for X in matrices)
    assert progress.left["Encoding"] == 0
    assert all(kit.contents(store) == kit.contents(reference) for store in stores)


def test_a_cluster_appends_widens_and_repairs(scheduler, path, tmp_path):
    source = kit.csv(tmp_path / "first.csv", TABLES[0])
    with Client(scheduler):
        kit.build(source, path, nodes=70, kind="dense")
        bitstore.append(path, TABLES[1])
        store = bitstore.widen(path, [source, TABLES[1]], 300)
        (path / "bits/c/1/1").unlink()
        assert list(bitstore.verify(path, [source, TABLES[1]]).repaired) == ["bits/c/1/1"]
        (path / "bits/c/1/1").rename(tmp_path / "chunk")
        with pytest.raises(StoreError, match=r"bits/c/1/1 .* is missing"):
            bitstore.copy(path, tmp_path / "copy")
        (tmp_path / "chunk").rename(path / "bits/c/1/1")
    assert kit.contents(store) == kit.expected(store.layer, TABLES)


def test_a_cluster_merges_erases_and_copies_an_earlier_version(scheduler, path, tmp_path):
    first = kit.contents(kit.build(TABLES[0], path, nodes=70))
    bitstore.append(path, TABLES[1], grow=False)
    with Client(scheduler):
        bitstore.compact(path)
        assert kit.contents(bitstore.copy(path, tmp_path / "copy", at=1)) == first
        store = bitstore.delete(path, "y != 'maybe'", erase=True)
    assert kit.contents(store) == kit.expected(store.layer, TABLES[1:])


def test_shared_arguments_are_sent_once(scheduler):
    sent = []

    class Counted:
        def __reduce__(self):
            sent.append(1)
            return int, (100,)

    with Client(scheduler):
        results = map_tasks(
            lambda item, shared: (item, shared), [("key", [n]) for n in range(30)], Counted(), workers=1
        )
        assert list(results) == [(("key", [n]), 100) for n in range(30)]
    assert sent == [1]


def test_locally_ignores_the_cluster(scheduler):
    def processes():
        return set(map_tasks(lambda _: os.getpid(), range(4), workers=2))

    with Client(scheduler):
        with parallel.locally():
            assert processes() == {os.getpid()}
        assert os.getpid() not in processes()


def test_a_build_survives_the_loss_of_a_worker(scheduler, path, tmp_path):
    source, marker = parts(tmp_path, [40] * 6), tmp_path / "killed"

    def die_in_the_middle():
        from bitstore.store.backends.folder import Folder

        write = Folder.write

        def mortal(self, key, *rest):
            if key == "bits/c/6/1" and not marker.exists():
                marker.touch()
                os._exit(1)
            write(self, key, *rest)

        Folder.write = mortal

    with Client(scheduler) as client:
        client.run(die_in_the_middle)
        kit.build(source, path)
    assert marker.exists()
    assert kit.contents(path) == kit.contents(kit.build(source, tmp_path / "threads"))


def test_an_absent_scheduler_is_refused(shrink):
    shrink(sizes.SHORT_CONNECTION_WAIT)
    with socket.socket() as unused, pytest.raises(BitstoreError, match="dask scheduler"):
        unused.bind(("127.0.0.1", 0))  # ours, and not listening
        with parallel.connect(f"tcp://127.0.0.1:{unused.getsockname()[1]}"):
            pass


def test_a_cluster_derives_the_same_columns_in_s3(scheduler, url, path):
    first, late, events = (
        sales(0, 40, (0, 9), missing=0),
        sales(90, 9, (5, 12), missing=0),
        visits(20, (0, 9)),
    )

    def derived(location):
        bitstore.build(first, location, "sold", id="id", nodes=64, time="day", entity="shop")
        bitstore.add(location, events[["shop", "at"]], on="shop", time="at")
        return bitstore.append(location, late)

    with mock.patch.dict(chunk_shapes.CHUNKS, bits=(32, 64)):
        reference = derived(path)
        with Client(scheduler):
            assert kit.contents(derived(url)) == kit.contents(reference)
