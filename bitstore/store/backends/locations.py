"""From what the user typed to a folder, a zip file or a URL."""

import os
from pathlib import Path
from typing import Any, Protocol, runtime_checkable
from zipfile import is_zipfile

from bitstore.errors import StoreError
from bitstore.io.remote import s3
from bitstore.io.urls import as_url, local_path, scheme_of
from bitstore.store.backends.archive import Archive, SeveralStoresError, open_remote_archive
from bitstore.store.backends.bucket import Bucket
from bitstore.store.backends.files import LOCK, RECORD, Files, WritableFiles
from bitstore.store.backends.folder import Folder
from bitstore.store.backends.url import ReadAhead, Url, store_errors


@runtime_checkable
class Located(Protocol):
    @property
    def _address(self) -> str: ...


Location = str | os.PathLike[str] | Located
"""A folder, a .zip file, a URL such as https://host/path or s3://bucket/prefix, or a `Store`."""


def parse(location: Location) -> Path | Url:
    if isinstance(location, Located):
        text = location._address
    elif isinstance(location, str | os.PathLike):
        text = os.fspath(location)
    else:
        raise StoreError(f"A store is named by a path or a URL, not a {type(location).__name__}.")
    if not text or text.endswith("://"):
        raise StoreError("The store's name is empty. Give a folder, a .zip file or a URL.")
    if not (url := as_url(text)):
        return Path(text).expanduser().resolve()
    if path := local_path(url):
        return path.resolve()
    if scheme_of(url) not in ("s3", "s3a"):
        return Url(url)
    with store_errors():
        return Bucket("s3://{Bucket}/{Key}".format(**s3.bucket_and_key(url)).rstrip("/"))


def is_zip(place: Path | Url) -> bool:
    return str(place).lower().endswith(".zip") and not (isinstance(place, Path) and place.is_dir())


def for_reading(location: Location) -> Files:
    place = parse(location)
    if isinstance(place, Path):
        if place.is_file() and not is_zip(place):
            raise StoreError(f"{place} is a file, not a store. Make a store from it with `bitstore build`.")
        return Archive(place) if place.is_file() else Folder(place)
    return open_remote_archive(place.address) if is_zip(place) else ReadAhead(place)


def for_writing(location: Location) -> WritableFiles:
    place = parse(location)
    if isinstance(place, Url):
        if not isinstance(place, Bucket):
            raise StoreError(
                f"{place} is read-only: stores are written to folders and to s3://. Work on a copy "
                "(`bitstore copy STORE DEST`), and upload that folder."
            )
        if is_zip(place):
            raise StoreError("A store is written to S3 as a prefix, not a .zip file. Leave the ending out.")
        return place
    if is_zip(place):
        raise StoreError(
            f"{place} is a zip file, which cannot be changed. Work on a folder: `bitstore copy` packs and "
            "unpacks stores, and unzip unpacks a damaged one."
        )
    if place.is_file():
        raise StoreError(f"{place} exists and is not a store, so it is never replaced. Choose another name.")
    return Folder(place)


def holds_store(location: Any) -> bool:
    """Whether a path or URL names a store rather than a table. The store may be unfinished or damaged."""
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        return False
    place = parse(location)
    if str(place).endswith(".zarr"):
        return True
    if isinstance(place, Path) and not (is_zip(place) and is_zipfile(place)):
        return os.path.exists(place / RECORD) or os.path.exists(place / LOCK)  # noqa: PTH110 (never raises)
    try:
        # Some servers answer every address with a page, so the mere presence of a file proves nothing.
        return b'"zarr_format"' in (for_reading(location).read(RECORD, 2**24) or b"")
    except SeveralStoresError:
        return True
    except StoreError:
        return False  # reading it as a table reports the cause
