"""The client for http:// and https://."""

import errno
import os
from calendar import timegm
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import parsedate
from functools import lru_cache
from http.client import responses

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import DecodeError, ProtocolError, ReadTimeoutError, SSLError

from bitstore.io.remote.transfer import (
    CONCURRENCY,
    CONNECT_SECONDS,
    PIECE_BYTES,
    SILENCE_SECONDS,
    RemoteError,
    Stream,
    TransientError,
    is_transient,
    range_header,
    whole_size,
)
from bitstore.io.urls import redact

_BROKEN = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    ProtocolError,
    ReadTimeoutError,
    SSLError,
)


@lru_cache(1)
def _session(process: int) -> requests.Session:
    """A forked process must not share its parent's connections."""
    session = requests.Session()
    for prefix in ("http://", "https://"):
        session.mount(prefix, HTTPAdapter(pool_maxsize=4 * CONCURRENCY))
    return session


@contextmanager
def _own_errors(url: str) -> Iterator[None]:
    try:
        yield
    except _BROKEN as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise RemoteError(
                f"The certificate of {redact(url)} is not trusted. If the server has a private authority, "
                "name its certificate file in REQUESTS_CA_BUNDLE."
            ) from None
        raise TransientError("no answer, or half of one") from None
    except (requests.RequestException, DecodeError, ValueError) as error:
        raise RemoteError(f"Cannot read {redact(url)} ({type(error).__name__}). Check the address.") from None


def _check_status(url: str, response: requests.Response) -> None:
    code = response.status_code
    status = f"HTTP {code} {responses.get(code, '')}".strip()
    if code in (404, 410):
        raise FileNotFoundError(errno.ENOENT, status, redact(url))
    if is_transient(code):
        pause = response.headers.get("Retry-After", "")
        raise TransientError(status, int(pause) if pause.isdecimal() else 0)
    if code in (401, 403):
        raise RemoteError(
            f"The server refuses to give {redact(url)} ({status}). Either the file is not there, or it needs "
            "a valid password or token, in the address or in ~/.netrc."
        )
    if code != 200:
        raise RemoteError(f"Cannot read {redact(url)} ({status}). Check the address.")


def _length(headers: Mapping[str, str]) -> int | None:
    length = headers.get("Content-Length", "")
    return int(length) if length.isdecimal() and "Content-Encoding" not in headers else None


def _dated(headers: Mapping[str, str]) -> str | None:
    """A file's date and size can stand in for an ETag once the second of its last change is over."""
    modified, now = (parsedate(headers.get(name, "")) for name in ("Last-Modified", "Date"))
    if modified and now and timegm(now) - timegm(modified) > 2:
        return f"{headers['Last-Modified']} {headers.get('Content-Length')}"
    return None


@contextmanager
def stream(url: str, span: range | None) -> Iterator[Stream]:
    # The positions of a span would otherwise count the bytes of a compressed response.
    part = {"Range": range_header(span), "Accept-Encoding": "identity"} if span else None
    with _own_errors(url):
        response = _session(os.getpid()).get(
            url, headers=part, stream=True, timeout=(CONNECT_SECONDS, SILENCE_SECONDS)
        )

    def pieces() -> Iterator[bytes]:
        with _own_errors(url):
            # Unlike `iter_content`, this copies no bytes unless they are compressed.
            yield from response.raw.stream(PIECE_BYTES, "Content-Encoding" in response.headers)

    with response:
        if not (span and response.status_code in (206, 416)):
            _check_status(url, response)
        headers = response.headers
        size = whole_size(url, span, headers.get("Content-Range")) if span else _length(headers)
        yield Stream(pieces(), size, headers.get("ETag") or _dated(headers))


def listing(url: str) -> Iterator[tuple[str, int]]:
    return iter(())
