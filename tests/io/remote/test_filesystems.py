"""Stand-ins take the place of the clouds' file systems, which would look for credentials on the network."""

import sys
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.registry import _registry

from bitstore.io import remote
from bitstore.io.downloads import download
from pipelines.reliability.services import http_server
from tests import sizes


@pytest.fixture
def install(monkeypatch, shrink):
    def install(scheme, **methods):
        kind = type("StandIn", (fsspec.AbstractFileSystem,), {"protocol": scheme, **methods})
        monkeypatch.setitem(_registry, scheme, kind)

    shrink(sizes.SHORT_PAUSES)
    monkeypatch.setattr(fsspec.config, "conf", {})
    return install


def raising(error, calls):
    def method(self, *_, **__):
        calls.append(self.storage_options)
        raise error

    return method


@pytest.mark.parametrize(("scheme", "package"), [("gs", "gcsfs"), ("az", "adlfs")])
def test_the_library_finds_its_own_credentials_and_is_named_if_absent(install, scheme, package):
    install(scheme, _open=raising(ImportError(), calls := []))
    with pytest.raises(remote.RemoteError, match=f"needs another package.*{package}"):
        remote.read(f"{scheme}://bucket/a", 1)
    assert calls == [{}]


def having(**attributes):
    return type("LibraryError", (OSError,), attributes)("hunter2")


@pytest.mark.parametrize(
    ("error", "is_outage"),
    [
        (OSError("Forbidden: b/bucket/o hunter2"), False),
        (OSError("anything else"), False),
        (PermissionError(), False),
        (having(code=401), False),
        (having(response=SimpleNamespace(status_code=403)), False),
        (having(status_code=503), True),
        (having(response=SimpleNamespace(status_code=429, headers={"Retry-After": "0"})), True),
        (ConnectionResetError(), True),
    ],
)
def test_only_an_outage_is_retried(install, error, is_outage):
    install("gs", _open=raising(error, calls := []))
    with pytest.raises(remote.RemoteError, match="Cannot reach" if is_outage else "gcloud auth") as refusal:
        remote.read("gs://bucket/a", 1)
    assert (len(calls) > 1) == is_outage and "hunter2" not in str(refusal.value)


def test_a_file_is_not_cut_at_the_size_of_an_earlier_listing(install):
    content = bytearray(b"1\n" * 500)

    def ls(self, path, **_):
        return self.dircache.setdefault(path, [{"name": "b/t.csv", "size": len(content), "type": "file"}])

    install(
        "gs",
        ls=ls,
        invalidate_cache=lambda self, path=None: self.dircache.clear(),
        cat_file=lambda self, path, start, end: bytes(content[start:end]),
    )
    assert download("gs://b/t.csv").read_bytes() == content
    content *= 2
    assert download("gs://b/t.csv").read_bytes() == content


def test_files_of_the_hub_are_fetched_with_its_token_and_without_its_api(install, tmp_path, monkeypatch):
    def resolve_path(self, path):
        name = path.removeprefix("datasets/a/b/")
        return SimpleNamespace(repo_id="a/b", repo_type="dataset", revision="main", path_in_repo=name)

    hub = SimpleNamespace(
        hf_hub_url=lambda repo_id, name, repo_type, revision, endpoint: f"{endpoint}/{name}",
        build_hf_headers=lambda token: {"authorization": f"Bearer {token}"},
    )
    for name in ("huggingface_hub", "huggingface_hub.utils"):
        monkeypatch.setitem(sys.modules, name, hub)
    with http_server(tmp_path) as server:
        install("hf", resolve_path=resolve_path, endpoint=server.url, token="hunter2")  # it cannot list
        server.required = "Bearer hunter2"
        for content in (b"1\n" * 500, b"1\n" * 1000):
            (tmp_path / "t.csv").write_bytes(content)
            assert download("hf://datasets/a/b/t.csv").read_bytes() == content
        assert remote.read("hf://datasets/a/b/absent", 1) is None and len(server.requests) == 3
        server.required = "another"
        with pytest.raises(remote.RemoteError, match=r"hf://datasets/a/b/t.csv .* HF_TOKEN"):
            remote.read("hf://datasets/a/b/t.csv", 1)


@pytest.mark.parametrize("url", ["x1://hunter2", "memory://a::s3://hunter2/b"])
def test_unknown_and_chained_addresses_are_refused_without_being_repeated(monkeypatch, url):
    monkeypatch.delattr(fsspec, "url_to_fs")
    with pytest.raises(remote.RemoteError, match=r"known kind|chain") as refusal:
        remote.read(url, 1)
    assert "hunter2" not in str(refusal.value)
