import pickle
import shutil
import zipfile
from uuid import uuid4

import fsspec
import pytest

import bitstore
from bitstore import StoreError
from bitstore.io.remote import s3 as client
from bitstore.store.backends import archive as archives
from pipelines.reliability.services import http_server
from tests import sizes
from tests.store import kit


@pytest.fixture(autouse=True)
def no_file_is_small(shrink):
    shrink(sizes.NO_SMALL_ZIP)


@pytest.fixture
def store(path):
    return kit.build(kit.frame(100), path)


@pytest.fixture
def archive(store, tmp_path):
    bitstore.copy(store, tmp_path / "store.zip")
    return tmp_path / "store.zip"


@pytest.fixture
def server(tmp_path):
    with http_server(tmp_path) as server:
        yield server


@pytest.fixture
def no_download(monkeypatch):
    monkeypatch.delattr(archives.Archive, "downloaded")


def test_a_zip_is_read_in_parts_from_every_kind_of_url(store, archive, server, url, no_download):
    client.call("put_object", f"{url}.zip", Body=archive.read_bytes())
    fsspec.filesystem("memory").pipe(in_memory := f"memory://{uuid4().hex}.zip", archive.read_bytes())
    server.failure_rate = 0.2
    for address in (f"{server.url}/store.zip", f"{url}.zip", in_memory):
        remote = bitstore.open(address)
        assert kit.contents(remote) == kit.contents(store)
        assert (pickle.loads(pickle.dumps(remote.bits[:20])).words() == store.bits[:20].words()).all()
        assert remote.n_bytes() == bitstore.open(archive).n_bytes()


def test_a_compressed_zip_of_the_stores_folder_is_read_in_parts(store, path, server, no_download):
    shutil.make_archive(path.with_name("packed"), "zip", path.parent, path.name)
    assert kit.contents(f"{server.url}/packed.zip") == kit.contents(store)


def test_a_server_without_ranges_gives_the_whole_file(store, archive, server):
    server.ranges = False
    assert kit.contents(f"{server.url}/store.zip") == kit.contents(store)
    assert len(server.requests) == 2


def test_damage_is_named(archive, server):
    with zipfile.ZipFile(archive) as opened:
        entry = opened.getinfo("bits/c/3/1")
    data = bytearray(archive.read_bytes())
    data[entry.header_offset + 30 + len(entry.filename) + 5] ^= 1
    archive.write_bytes(data)
    assert bitstore.verify(f"{server.url}/store.zip").damaged == {"bits/c/3/1": "is damaged"}
    for length in (len(data) // 2, 0):
        archive.write_bytes(data[:length])
        with pytest.raises(StoreError, match="cut short"):
            bitstore.open(f"{server.url}/store.zip")
    with pytest.raises(StoreError, match="There is no file"):
        bitstore.open(f"{server.url}/typo.zip")


def zipped(target, folders, separator="/"):
    with zipfile.ZipFile(target, "w") as archive:
        for prefix, folder in folders.items():
            for key, data in {"": b"", "bits/": b"", **kit.snapshot(folder)}.items():
                info = zipfile.ZipInfo()
                info.filename = f"{prefix}/{key}".replace("/", separator)
                archive.writestr(info, data)
    return target


def test_backslashes_separate_folders(store, path, tmp_path, server):
    archive = zipped(tmp_path / "windows.zip", {"data/store.zarr": path}, "\\")
    assert kit.contents(archive) == kit.contents(f"{server.url}/windows.zip") == kit.contents(store)


@pytest.mark.parametrize("other", ["b", "a.zarr2", "old/deeper/a.zarr"])
def test_a_zip_of_two_stores_is_refused_with_their_names(store, path, tmp_path, server, other):
    archive = zipped(tmp_path / "two.zip", {"a.zarr": path, other: path})
    for location in (archive, f"{server.url}/two.zip"):
        with pytest.raises(StoreError, match=f"more than one store: 'a.zarr', '{other}'"):
            bitstore.train(location)
