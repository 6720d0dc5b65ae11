"""From what the user typed to a folder, a zip file or a place in S3."""

import os
import re
from pathlib import Path
from typing import Protocol, runtime_checkable

from bitstore.errors import StoreError
from bitstore.store.backends.bucket import Bucket
from bitstore.store.backends.files import Archive, Files, Folder, WritableFiles


@runtime_checkable
class Located(Protocol):
    @property
    def location(self) -> str: ...


Location = str | os.PathLike[str] | Located
"""A folder, a .zip file, s3://bucket/prefix, or a `Store`."""


def parse(location: Location) -> Path | Bucket:
    if not isinstance(location, str | os.PathLike | Located):
        raise StoreError(f"A store is named by a path or an s3:// address, not a {type(location).__name__}.")
    text = location.location if isinstance(location, Located) else os.fspath(location)
    # A pathlib path has lost the second slash.
    url = re.match(r"([A-Za-z][\w+.-]+)://(.*)|(s3):/(.*)", text, re.DOTALL)
    if not url:
        if not text:
            raise StoreError("The store's name is empty. Give a folder, a .zip file or s3://bucket/prefix.")
        return Path(text).expanduser().resolve()
    scheme, path = (group for group in url.groups() if group is not None)
    # The address may hold a secret, so these messages do not repeat it.
    if scheme != "s3":
        raise StoreError(f"A store lies in a folder, a .zip file or s3://, not at a {scheme}:// address.")
    if not re.fullmatch(r"[\w.-]+(/[^@?*\[\]/]+)*", path.rstrip("/")):
        raise StoreError(
            "Write an S3 address as s3://bucket/prefix, without @ ? * or brackets. Credentials go in "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or in ~/.aws."
        )
    if path.lower().endswith(".zip"):
        raise StoreError(
            "A store in S3 is a prefix, not a .zip file. Leave the ending out, or download the file."
        )
    return Bucket(path.rstrip("/"))


def is_zip(place: Path | Bucket) -> bool:
    return isinstance(place, Path) and place.suffix.lower() == ".zip" and not place.is_dir()


def for_reading(location: Location) -> Files:
    place = parse(location)
    if isinstance(place, Bucket):
        return place
    return Archive(place) if is_zip(place) and place.exists() else Folder(place)


def for_writing(location: Location) -> WritableFiles:
    place = parse(location)
    if isinstance(place, Bucket):
        return place
    if is_zip(place):
        raise StoreError(
            f"{place} is a zip file, which cannot be changed. Work on a folder: `bitstore copy` packs and "
            "unpacks stores, and unzip unpacks a damaged one."
        )
    if place.is_file():
        raise StoreError(f"{place} exists and is not a store, so it is never replaced. Choose another name.")
    return Folder(place)
