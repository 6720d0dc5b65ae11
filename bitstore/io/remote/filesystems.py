"""The client for every other URL, such as gs:// and hf://, through fsspec and that scheme's package."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fsspec
from fsspec.registry import known_implementations

from bitstore.io.remote import PIECE_BYTES, RemoteError, Stream, TransientError, retrying, status_error, web
from bitstore.io.urls import redact, scheme_of

_ADVICE = {
    "hf": "a token that may read it, in HF_TOKEN",
    **dict.fromkeys(("gs", "gcs"), "credentials, such as those of `gcloud auth application-default login`"),
    **dict.fromkeys(
        ("az", "abfs", "abfss"),
        "credentials, such as those of `az login`, or AZURE_STORAGE_ANON=true for a public container",
    ),
}


def _advice(url: str) -> str:
    return _ADVICE.get(scheme_of(url), "credentials")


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
        response, name = getattr(error, "response", None), type(error).__name__
        if status := _status(error) or _status(response):
            retry_after = (getattr(response, "headers", None) or {}).get("Retry-After", "")
            raise status_error(url, status, _advice(url), retry_after) from None
        if isinstance(error, ConnectionError | TimeoutError):
            raise TransientError(name) from None
        raise RemoteError(
            f"Cannot read {redact(url)} ({name}). Check the address and your connection. It may need "
            f"{_advice(url)}."
        ) from None


def _status(failure: Any) -> int | None:
    """The HTTP status of an error or a response. Each library has its own name for it, and gcsfs a text."""
    if isinstance(failure, PermissionError) or (type(failure) is OSError and "Forbidden" in str(failure)):
        return 403
    found = (getattr(failure, name, None) for name in ("status_code", "status", "code"))
    return next((status for status in found if isinstance(status, int) and 400 <= status < 600), None)


def _locate(url: str) -> tuple[Any, str]:
    scheme = scheme_of(url)
    # The address may hold a secret, so these messages do not repeat it.
    if scheme not in known_implementations and scheme not in fsspec.registry:
        raise RemoteError(f"{scheme}:// is not a known kind of address. Use https://, s3:// or a path.")
    if "::" in url:
        raise RemoteError("An address cannot be a chain of several, joined by '::'. Give the last one alone.")
    with _own_errors(url):
        return fsspec.url_to_fs(url)


def _hub_request(filesystem: Any, path: str) -> tuple[str, dict[str, str]] | None:
    """The web address and the headers for a file of a Hugging Face repository.

    Their file system lists the folder of each file that it opens, through an API with a low rate limit.
    """
    place: Any = filesystem.resolve_path(path) if hasattr(filesystem, "resolve_path") else None
    if not hasattr(place, "repo_id"):
        return None
    from huggingface_hub import hf_hub_url
    from huggingface_hub.utils import build_hf_headers

    repository = {"repo_type": place.repo_type, "revision": place.revision, "endpoint": filesystem.endpoint}
    address = hf_hub_url(place.repo_id, place.path_in_repo, **repository)
    return address, build_hf_headers(token=filesystem.token)


@contextmanager
def stream(url: str, span: range | None, cached: bool) -> Iterator[Stream]:
    filesystem, path = _locate(url)
    with _own_errors(url):
        request = _hub_request(filesystem, path)
    if request:
        with web.get(url, *request, span, cached, _advice(url)) as response:
            yield response
        return
    if not cached:  # A file is read only up to the size that the last listing gave.
        filesystem.invalidate_cache()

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
            filesystem.invalidate_cache()
            return filesystem.find(path, detail=True)

    try:
        found = retrying(url, attempt)
    except FileNotFoundError:
        return
    for name, entry in found.items():
        if name.lstrip("/").startswith(prefix):
            yield name.lstrip("/").removeprefix(prefix), entry["size"]
