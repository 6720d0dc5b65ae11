import pickle
import socket
from base64 import b64encode
from dataclasses import replace
from functools import partial
from pathlib import Path
from uuid import uuid4

import fsspec
import pytest

import bitstore
from bitstore import StoreError
from bitstore.store.backends.locations import for_reading, holds_store
from bitstore.store.format.record import read_commit
from pipelines.reliability.services import FAILURES, http_server
from tests.store import kit


@pytest.fixture
def store(path):
    return kit.build(kit.frame(300), path)


@pytest.fixture
def server(store, tmp_path):
    with http_server(tmp_path) as server:
        yield server


def test_a_store_is_read_in_place_from_a_static_server(store, server, tmp_path):
    address = f"{server.url}/store.zarr"
    bitstore.copy(store, tmp_path / "store.zip")
    for location in (address, f"{address}/", f"{address}#part", Path(address), f"{server.url}/store.zip"):
        assert kit.contents(location) == kit.contents(store)
    assert kit.contents(pickle.loads(pickle.dumps(bitstore.open(address)))) == kit.contents(store)
    assert kit.contents(bitstore.copy(address, tmp_path / "copy")) == kit.contents(store)
    assert bitstore.verify(address).ok


def test_readers_behind_a_cache_stay_on_their_version_and_find_earlier_ones(store, server):
    server.cache, address, first = {}, f"{server.url}/store.zarr", kit.contents(store)
    readers = [bitstore.open(address) for _ in range(2)]
    assert kit.contents(readers[0]) == first
    second = kit.contents(bitstore.delete(store, "a > 0.5"))
    assert kit.contents(address) == second
    for reader in (*readers, bitstore.open(address, at=store.version)):
        assert kit.contents(reader) == first
    assert bitstore.verify(address).ok and bitstore.versions(address)[-1]["bytes"] is None


def test_a_server_that_fails_one_request_in_five_gives_the_same_store(store, server):
    server.failure_rate = 0.2
    for _ in range(2):
        assert kit.contents(f"{server.url}/store.zarr") == kit.contents(store)
    assert set(server.failures) == set(FAILURES)


@pytest.mark.parametrize(
    ("content", "problem"), [(None, "is missing"), (b"<html>Sorry</html>", "is damaged")]
)
def test_a_missing_or_damaged_chunk_is_refused_by_name(server, path, content, problem):
    (path / "bits/c/7/1").write_bytes(content) if content else (path / "bits/c/7/1").unlink()
    with pytest.raises(StoreError, match=f"bits/c/7/1 in {server.url}/store.zarr {problem}"):
        bitstore.open(f"{server.url}/store.zarr").bits.words()
    assert bitstore.verify(f"{server.url}/store.zarr").damaged == {"bits/c/7/1": problem}


def test_an_absent_read_only_or_unreachable_store_is_named_as_such(server):
    with pytest.raises(StoreError, match="There is no store at"):
        bitstore.open(f"{server.url}/typo")
    for job in (lambda at: bitstore.append(at, kit.frame(5, 1)), lambda at: kit.build(kit.frame(), at)):
        with pytest.raises(StoreError, match="is read-only"):
            job(f"{server.url}/store.zarr")
    server.failure_rate = 1
    with pytest.raises(StoreError, match=r"Cannot reach .* after 11 attempts"):
        bitstore.open(f"{server.url}/store.zarr")
    with socket.socket() as unused, pytest.raises(StoreError, match="Cannot reach"):
        unused.bind(("127.0.0.1", 0))  # ours, and not listening
        bitstore.open(f"http://127.0.0.1:{unused.getsockname()[1]}/store")


@pytest.mark.parametrize(
    ("form", "sent"),
    [
        ("http://{}/store.zarr?token=hunter2", "token=hunter2"),
        ("http://me:hunter2@{}/store.zarr", b64encode(b"me:hunter2").decode()),
    ],
)
def test_a_token_goes_with_every_request_and_into_no_message(store, server, path, form, sent):
    server.required, address = sent, form.format(server.url.removeprefix("http://"))
    remote = bitstore.open(address)
    assert kit.contents(remote) == kit.contents(store) and bitstore.verify(remote).ok
    shown = [repr(remote), str(remote.info()), remote.location]
    (path / "bits/c/0/0").unlink()
    for server.required, server.failure_rate in ((sent, 0), ("another", 0), (sent, 1)):
        with pytest.raises(StoreError) as refusal:
            bitstore.open(address).bits.words()
        assert refusal.value.__cause__ is None
        assert refusal.value.__suppress_context__ or refusal.value.__context__ is None
        shown.append(str(refusal.value))
    assert all(f"{server.url}/store.zarr" in text and "hunter2" not in text for text in shown)


def test_any_file_system_of_fsspec_can_be_read(store, path):
    address = f"memory://{uuid4().hex}/store"
    fsspec.filesystem("memory").pipe({f"{address}/{key}": data for key, data in kit.snapshot(path).items()})
    assert kit.contents(address) == kit.contents(path.as_uri()) == kit.contents(store)
    assert bitstore.open(address).n_bytes() == store.n_bytes()
    with pytest.raises(StoreError, match="There is no store at"):
        bitstore.open(f"{address}-typo")
    fsspec.filesystem("memory").rm(address, recursive=True)


def test_a_url_of_a_table_is_no_store(store, server, path, tmp_path):
    kit.csv(tmp_path / "table.csv", kit.frame())
    kit.frame().to_csv(tmp_path / "table.zip")
    bitstore.copy(store, tmp_path / "store.zip")
    bitstore.copy(store, tmp_path / "plain")
    names = ("plain", "store.zip", "absent.zarr", "table.csv", "table.zip", "absent")
    assert [holds_store(f"{server.url}/{name}") for name in names] == [True] * 3 + [False] * 3


def test_behind_a_cache_a_store_is_read_as_it_is_now(store, server, path):
    server.cache, address = {}, f"{server.url}/store.zarr"
    changes = (
        lambda: bitstore.append(path, kit.frame(5, 1)),
        lambda: bitstore.widen(path, nodes=store.n_nodes + 70),
        lambda: kit.build(kit.frame(310, 2), path, overwrite=True),
    )
    for change in (lambda: None, *changes):
        change()
        assert kit.contents(address) == kit.contents(path) and bitstore.verify(address).ok
        assert bitstore.open(address).table().equals(bitstore.open(path).table())
    expected = kit.contents(path)
    (path / "bits/c/0/0").unlink()  # so only the cache has it
    assert kit.contents(address) == expected


MISSING = {
    "403": (403, "application/xml", b"<Error>AccessDenied</Error>"),
    "page": (200, "text/html; charset=utf-8", b"\n<!DOCTYPE html><html>Welcome</html>"),
    "text": (200, "text/plain", b"Not found"),
}


@pytest.mark.parametrize("answer", MISSING)
def test_a_settling_store_is_read_however_a_server_says_that_a_file_is_missing(server, path, answer):
    server.missing, expected = MISSING[answer], kit.contents(path)
    files = for_reading(path)
    (path / "zarr.json").write_bytes(replace(read_commit(files), state="settling").to_bytes())
    (path / "ledger/next/bits/c/1").mkdir(parents=True)
    (path / "bits/c/1/0").rename(path / "ledger/next/bits/c/1/0")
    assert kit.contents(address := f"{server.url}/store.zarr") == expected
    assert len(bitstore.open(address).table()) == 300 and bitstore.verify(address).ok


@pytest.mark.parametrize("answer", ["403", "page"])
def test_such_a_servers_missing_files_are_named_as_missing(server, path, answer):
    server.missing = MISSING[answer]
    (path / "bits/c/1/0").unlink()
    assert bitstore.verify(f"{server.url}/store.zarr").damaged == {"bits/c/1/0": "is missing"}
    with pytest.raises(StoreError, match=r"There is no store at|Either the file is not there"):
        bitstore.open(f"{server.url}/typo")


def test_urls_that_differ_in_their_query_are_different_stores(server, tmp_path):
    kit.build(kit.frame(20, 1), tmp_path / "other")
    handler = server.RequestHandlerClass.func

    class ByQuery(handler):
        def translate_path(self, path):
            return super().translate_path(path.replace("store.zarr", "other") if "v=2" in path else path)

    server.RequestHandlerClass = partial(ByQuery, directory=tmp_path)
    stores = [bitstore.open(f"{server.url}/store.zarr?v={version}") for version in (1, 2)]
    copies = [bitstore.copy(store, tmp_path / f"copy{store.n_rows}") for store in stores]
    assert [copy.n_rows for copy in copies] == [300, 20]
