"""The client for http:// and https://."""

import os
from calendar import timegm
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from email.utils import parsedate
from functools import lru_cache

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import DecodeError, ProtocolError, ReadTimeoutError, SSLError

from bitstore.io.remote import (
    CONNECT_SECONDS,
    PIECE_BYTES,
    SILENCE_SECONDS,
    RemoteError,
    Stream,
    TransientError,
    range_header,
    status_error,
    whole_size,
)
from bitstore.io.urls import redact
from bitstore.runtime.parallel import CONCURRENCY

_REVALIDATE = {"Cache-Control": "no-cache, max-age=0", "Pragma": "no-cache"}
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


def _length(headers: Mapping[str, str]) -> int | None:
    length = headers.get("Content-Length", "")
    return int(length) if length.isdecimal() and "Content-Encoding" not in headers else None


def _dated(headers: Mapping[str, str]) -> str | None:
    """A file's date and size can stand in for an ETag once the second of its last change is over."""
    modified, now = (parsedate(headers.get(name, "")) for name in ("Last-Modified", "Date"))
    if modified and now and timegm(now) - timegm(modified) > 2:
        return f"{headers['Last-Modified']} {headers.get('Content-Length')}"
    return None


def stream(url: str, span: range | None, cached: bool) -> AbstractContextManager[Stream]:
    return get(url, url, {}, span, cached, "a valid password or token, in the address or in ~/.netrc")


@contextmanager
def get(
    url: str, address: str, headers: Mapping[str, str], span: range | None, cached: bool, advice: str
) -> Iterator[Stream]:
    """The file at `address`, which messages call `url`. `advice` says where credentials go."""
    sent = {**headers} if cached else {**headers, **_REVALIDATE}
    if span:  # Its positions would otherwise count the bytes of a compressed response.
        sent |= {"Range": range_header(span), "Accept-Encoding": "identity"}
    with _own_errors(url):
        response = _session(os.getpid()).get(
            address, headers=sent, stream=True, timeout=(CONNECT_SECONDS, SILENCE_SECONDS)
        )

    def pieces() -> Iterator[bytes]:
        with _own_errors(url):
            # Unlike `iter_content`, this copies no bytes unless they are compressed.
            yield from response.raw.stream(PIECE_BYTES, "Content-Encoding" in response.headers)

    with response:
        status, got = response.status_code, response.headers
        if status != 200 and not (span and status in (206, 416)):
            raise status_error(url, status, advice, got.get("Retry-After", ""))
        size = whole_size(url, span, got.get("Content-Range")) if span else _length(got)
        yield Stream(pieces(), size, got.get("ETag") or _dated(got), got.get("Content-Type", ""))


def listing(url: str) -> Iterator[tuple[str, int]]:
    return iter(())
