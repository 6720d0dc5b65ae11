import pickle
import socket
from base64 import b64encode
from pathlib import Path
from uuid import uuid4

import fsspec
import pytest

import bitstore
from bitstore import StoreError
from bitstore.store.backends.locations import holds_store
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
