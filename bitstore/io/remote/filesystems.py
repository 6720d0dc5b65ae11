"""The client for every other URL, such as gs:// and hf://, through fsspec and that scheme's package."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fsspec
from fsspec.registry import known_implementations

from bitstore.io.remote.transfer import PIECE_BYTES, RemoteError, Stream, TransientError, retrying
from bitstore.io.urls import redact, scheme_of

_GOOGLE, _AZURE = ("gs", "gcs"), ("az", "abfs", "abfss")


def _options(scheme: str) -> dict[str, Any]:
    """Anonymous access for a user who has set up no credentials.

    Left alone, these libraries would ask the metadata service of a cloud machine, which stalls elsewhere.
    """
    if scheme in _GOOGLE and not any("token" in fsspec.config.conf.get(name, {}) for name in _GOOGLE):
        gcloud = os.environ.get("CLOUDSDK_CONFIG") or Path(os.environ.get("APPDATA", "~/.config"), "gcloud")
        login = Path(gcloud, "application_default_credentials.json").expanduser()
        known = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or login.is_file()
        return {"token": "google_default" if known else "anon"}
    if scheme in _AZURE and not any(fsspec.config.conf.get(name) for name in _AZURE):
        secrets = ("ACCOUNT_KEY", "CONNECTION_STRING", "SAS_TOKEN", "CLIENT_SECRET", "ANON")
        return {} if any(os.environ.get(f"AZURE_STORAGE_{name}") for name in secrets) else {"anon": True}
    return {}


@contextmanager
def _own_errors(url: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        hint = known_implementations.get(scheme_of(url), {}).get("err", "Install the one that fsspec names")
        raise RemoteError(f"{scheme_of(url)}:// needs another package. {hint.rstrip('.')}.") from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise FileNotFoundError(errno.ENOENT, "No such file", redact(url)) from None
    except Exception as error:
        if isinstance(error, OSError) and not isinstance(error, PermissionError):
            raise TransientError(type(error).__name__) from None
        raise RemoteError(
            f"Cannot read {redact(url)} ({type(error).__name__}). Check the address and your credentials."
        ) from None


def _locate(url: str) -> tuple[Any, str]:
    scheme = scheme_of(url)
    # The address may hold a secret, so these messages do not repeat it.
    if scheme not in known_implementations and scheme not in fsspec.registry:
        raise RemoteError(f"{scheme}:// is not a known kind of address. Use https://, s3:// or a path.")
    if "::" in url:
        raise RemoteError("An address cannot be a chain of several, joined by '::'. Give the last one alone.")
    with _own_errors(url):
        return fsspec.url_to_fs(url, **_options(scheme))


@contextmanager
def stream(url: str, span: range | None) -> Iterator[Stream]:
    filesystem, path = _locate(url)

    def pieces() -> Iterator[bytes]:
        with _own_errors(url), filesystem.open(path, "rb") as file:
            yield from iter(lambda: file.read(PIECE_BYTES), b"")

    def part(span: range) -> Iterator[bytes]:
        with _own_errors(url):
            for start in span[::PIECE_BYTES]:
                yield filesystem.cat_file(path, start=start, end=min(start + PIECE_BYTES, span.stop))

    with _own_errors(url):  # The size costs a request, so only a file's first part comes with it.
        size = filesystem.size(path) if span and not span.start else None
    yield Stream(part(span) if span else pieces(), size)


def listing(url: str) -> Iterator[tuple[str, int]]:
    filesystem, path = _locate(url)
    prefix = f"{path.strip('/')}/"

    def attempt() -> dict[str, Any]:
        with _own_errors(url):
            filesystem.invalidate_cache(path)
            return filesystem.find(path, detail=True)

    try:
        found = retrying(url, attempt)
    except FileNotFoundError:
        return
    for name, entry in found.items():
        if name.lstrip("/").startswith(prefix):
            yield name.lstrip("/").removeprefix(prefix), entry["size"]
