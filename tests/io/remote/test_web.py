import gzip
import os
import ssl
import time
from email.utils import formatdate
from http.server import SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest
import trustme

from bitstore.io import remote
from pipelines.reliability.services import http_server


def test_https_needs_a_certificate_that_is_trusted(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("content")
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with http_server(tmp_path, tls=context) as server:
        url = f"{server.url}/file"
        with pytest.raises(remote.RemoteError, match=r"certificate .* is not trusted"):
            remote.read(url, 100)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "authority.pem"))
        assert (remote.read(url, 100), remote.read(url, 3)) == (b"content", b"con")


def test_a_date_identifies_a_file_only_once_it_has_passed(tmp_path):
    (file := tmp_path / "file").write_text("content")
    with http_server(tmp_path) as server:
        tags = []
        for date in (2**32 - 1, 1000, 1000, 2000):
            os.utime(file, (date, date))
            tags.append(remote.fetch(f"{server.url}/file", lambda stream: stream.etag))
    assert tags[0] is None and tags[1] == tags[2] != tags[3]


def test_a_response_that_the_server_compressed_is_unpacked(tmp_path, hook):
    end_headers = SimpleHTTPRequestHandler.end_headers

    def declare_gzip(handler):
        handler.send_header("Content-Encoding", "gzip")
        end_headers(handler)

    hook(SimpleHTTPRequestHandler, "end_headers", declare_gzip)
    (tmp_path / "packed").write_bytes(gzip.compress(content := b"1,2\n" * 500_000))
    (tmp_path / "plain").write_bytes(content)
    with http_server(tmp_path) as server:
        assert remote.read(f"{server.url}/packed", 10**7) == content
        with pytest.raises(remote.RemoteError, match="DecodeError"):
            remote.read(f"{server.url}/plain", 10**7)


def test_retry_after_is_obeyed_in_seconds_or_as_a_date(tmp_path, monkeypatch):
    pauses = []
    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: sum(pauses)))
    (tmp_path / "file").write_text("content")
    with http_server(tmp_path) as server:
        server.retry_after = ["120", formatdate(time.time() + 600, usegmt=True), "soon"]
        assert remote.read(f"{server.url}/file", 100) == b"content"
        assert pauses[0] == 120 and 500 < pauses[1] <= 600 and pauses[2] < 1
        server.retry_after = ["7200"]
        with pytest.raises(remote.RemoteError, match="pause of 120 minutes"):
            remote.read(f"{server.url}/file", 100)
