import fsspec
import pytest

from bitstore.io import remote
from bitstore.io.remote import filesystems


@pytest.fixture
def opened(monkeypatch, tmp_path):
    """The options with which fsspec would have been called. No request is made."""
    calls = []

    def absent(url, **options):
        calls.append(options)
        raise ImportError

    monkeypatch.setattr(fsspec, "url_to_fs", absent)
    monkeypatch.setattr(fsspec.config, "conf", {})
    monkeypatch.setattr(filesystems.os, "environ", {"CLOUDSDK_CONFIG": str(tmp_path)})
    return calls


def test_without_credentials_access_is_anonymous_and_a_missing_package_is_named(opened, tmp_path):
    def options(url, package):
        with pytest.raises(remote.RemoteError, match=f"needs another package.*{package}"):
            remote.read(url, 1)
        return opened.pop()

    assert options("gs://bucket/a", "gcsfs") == {"token": "anon"}
    assert options("az://container/a", "adlfs") == {"anon": True}
    (tmp_path / "application_default_credentials.json").touch()
    assert options("gs://bucket/a", "gcsfs") == {"token": "google_default"}
    fsspec.config.conf["gs"] = {"token": "theirs"}
    assert options("gs://bucket/a", "gcsfs") == {}


@pytest.mark.parametrize("url", ["x1://hunter2", "memory://a::s3://hunter2/b"])
def test_unknown_and_chained_addresses_are_refused_without_being_repeated(opened, url):
    with pytest.raises(remote.RemoteError) as refusal:
        remote.read(url, 1)
    assert "hunter2" not in str(refusal.value) and not opened
