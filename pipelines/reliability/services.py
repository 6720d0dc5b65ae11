"""A web server, an S3 server and a Dask cluster on 127.0.0.1, for checks that need the real parts."""

import io
import logging
import os
import random
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from ssl import SSLContext
from typing import Any
from unittest import mock

import psutil

SECRET = "dummy-secret-key"
FAILURES = ("error", "drop", "cut")


class WebServer(ThreadingHTTPServer):
    """A static server without listings. It can be slow, and can fail a share of the requests."""

    request_queue_size = 128

    def __init__(self, folder: Path, delay: float, failure_rate: float) -> None:
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.delay, self.failure_rate = delay, failure_rate
        self.required = ""
        """Text that the address or the Authorization header of a request must hold."""
        self.ranges = True
        """Whether a request for a part of a file gets that part, or else the whole file."""
        self.missing: tuple[int, str, bytes] | None = None
        """The status, media type and content with which to answer for a missing file, in place of a 404."""
        self.cache: dict[str, bytes | None] | None = None
        """If set, each first answer is kept here, and repeated unless a request says no-cache."""
        self.retry_after: list[str] = []
        """Each of these answers one request, with 429 and that Retry-After."""
        self.requests: list[str] = []
        self.failures: list[str] = []
        self.random, self.lock = random.Random(0), threading.Lock()

    def admit(self, path: str) -> str | None:
        """Count and delay a request, and say how it is to fail."""
        with self.lock:
            self.requests.append(path)
            failure = self.random.choice(FAILURES) if self.random.random() < self.failure_rate else None
            self.failures += [failure] if failure else []
        time.sleep(self.delay)
        return failure

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients hang up once they have read enough."""


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: WebServer

    def do_GET(self) -> None:
        failure = self.server.admit(self.path)
        if self.server.required not in self.path + self.headers.get("Authorization", ""):
            self.send_error(403)
        elif self.server.retry_after:
            self._answer(429, b"", {"Retry-After": self.server.retry_after.pop(0)})
        elif failure == "error":
            self.send_error(503)
        elif failure:
            self.close_connection = True
            if failure == "cut" and (file := self.send_head()):
                with file:
                    data = file.read()
                self.wfile.write(data[: len(data) // 2])
        elif self.server.cache is not None or self.server.missing:
            self._answer_as_a_cdn()
        else:
            super().do_GET()

    def _answer_as_a_cdn(self) -> None:
        file, cache = Path(self.translate_path(self.path)), self.server.cache
        content = file.read_bytes() if file.is_file() else None
        if cache is not None:
            if "no-cache" in self.headers.get("Cache-Control", ""):
                cache[self.path] = content
            content = cache.setdefault(self.path, content)
        if content is None:
            status, media_type, page = self.server.missing or (404, "text/plain", b"")
            self._answer(status, page, {"Content-Type": media_type})
        else:
            self._answer(200, content, {})

    def _answer(self, status: int, content: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def send_head(self) -> Any:
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        path = Path(self.translate_path(self.path))
        if not (wanted and self.server.ranges and path.is_file()):
            return super().send_head()
        start, last = map(int, wanted.groups())
        with path.open("rb") as file:
            file.seek(start)
            data = file.read(last + 1 - start)
        self.send_response(206 if data else 416)
        part = f"{start}-{start + len(data) - 1}" if data else "*"
        self.send_header("Content-Range", f"bytes {part}/{path.stat().st_size}")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return io.BytesIO(data)

    def list_directory(self, path: Any) -> None:
        self.send_error(404)

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def http_server(
    folder: Path, delay: float = 0, failure_rate: float = 0, tls: SSLContext | None = None
) -> Iterator[WebServer]:
    """Serve a folder at the server's `url`, with `delay` seconds added to each request."""
    with WebServer(folder, delay, failure_rate) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def s3_server() -> Iterator[str]:
    """The address of an empty bucket. Processes started inside this block reach it too."""
    from botocore.session import Session
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    try:
        with mock.patch.dict(os.environ, others | settings, clear=True):
            Session().create_client("s3").create_bucket(Bucket="stores")
            yield "s3://stores"
    finally:
        server.stop()


@contextmanager
def cluster(n_workers: int = 2) -> Iterator[Any]:
    """The address of a scheduler with worker processes of one thread each."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    ) as local:
        yield local.scheduler_address


def kill_a_worker(client: Any) -> None:
    """End one of the cluster's worker processes with no warning. Its nanny starts another."""
    psutil.Process(min(client.run(os.getpid).values())).kill()
