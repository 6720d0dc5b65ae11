"""The log of a store: for each commit, how to get back from it to the one before.

The newest version needs none of it. So a change adds one entry however many there are, and forgetting the
oldest versions only shortens the log.
"""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.store.backends.files import LOG, Files, WritableFiles
from bitstore.store.format.damage import read_hashed
from bitstore.store.format.layout import MAX_FILE_BYTES
from bitstore.store.format.record import MALFORMED, Commit, Document, pack_lines, unpack_lines

PAGE_BYTES = 2**16
"""A page that holds more than this, before compression, takes no further entry."""
_SHORT_TEXT = 40

Patch = Any
"""JSON that turns one value into another. docs/spec/format.md gives its forms."""


def patch_between(new: Any, old: Any) -> Patch:
    """A patch with which `patched(new)` gives `old`. It is small if `new` only adds to it."""
    patch = _difference(new, old)
    # Python takes 1, 1.0 and True for equal, and JSON does not.
    is_exact = json.dumps(patched(new, patch), sort_keys=True) == json.dumps(old, sort_keys=True)
    return patch if is_exact else ["=", old]


def _difference(new: Any, old: Any) -> Patch:
    if type(new) is type(old) is dict:
        changed = {
            key: _difference(new.get(key), value)
            for key, value in old.items()
            if key not in new or new[key] != value
        }
        return ["{", changed, [key for key in new if key not in old]]
    if type(new) is type(old) is list:
        pairs = () if new[: len(old)] == old else enumerate(zip(new, old, strict=False))
        changed = {str(at): _difference(*pair) for at, pair in pairs if pair[0] != pair[1]}
        return ["[", changed, min(len(new), len(old)), old[len(new) :]]
    if type(new) is type(old) is str and new[:_SHORT_TEXT] == old[:_SHORT_TEXT]:
        shared = old.rfind(" ") + 1  # The rows of a group's files change at their end.
        if new.startswith(old[:shared]):
            return ['"', shared, old[shared:]]
    return ["=", old]


def patched(value: Any, patch: Patch) -> Any:
    match patch:
        case ["=", old]:
            return old
        case ['"', shared, rest]:
            return value[:shared] + rest
        case ["{", changed, added]:
            result = value | {key: patched(value.get(key), each) for key, each in changed.items()}
            for key in added:
                result.pop(key, None)  # A repair may have dropped a cache.
            return result
        case ["[", changed, length, rest]:
            result = value[:length] + rest
            for at, each in changed.items():
                result[int(at)] = patched(value[int(at)], each)
            return result
    raise ValueError("a patch is unknown")


def _fitted(checksums: np.ndarray | None, counts: Sequence[int]) -> np.ndarray:
    """The checksums of a component at another size, with 0 for the chunks that it lacks."""
    result = np.zeros(counts, "<u8")
    if checksums is not None:
        shared = tuple(map(slice, np.minimum(checksums.shape, counts)))
        result[shared] = checksums[shared]
    return result


def checksums_between(new: Mapping[str, np.ndarray], old: Mapping[str, np.ndarray]) -> Document:
    """For each component that differs, its old shape, and the places and old values that differ."""
    changes = {}
    for name, values in old.items():
        if name not in new or not np.array_equal(new[name], values):
            places = np.flatnonzero(_fitted(new.get(name), values.shape) != values)
            text = base64.b64encode(values.ravel()[places].tobytes()).decode()
            changes[name] = [list(values.shape), np.diff(places, prepend=0).tolist(), text]
    return changes


def earlier_checksums(checksums: Mapping[str, np.ndarray], changes: Document) -> dict[str, np.ndarray]:
    result = dict(checksums)
    for name, (counts, steps, text) in changes.items():
        result[name] = _fitted(checksums.get(name), counts)
        result[name].flat[np.cumsum(steps, dtype=int)] = np.frombuffer(base64.b64decode(text), "<u8")
    return result


@dataclass(frozen=True)
class Entry:
    """How to undo one commit."""

    version: int
    """The version before it. A commit that only merged files has the same."""
    record: Patch
    checksums: Document
    layer: Patch = None
    """Of the layer's JSON. None if the layer is the same, or if its earlier file is among the removed."""
    replaced: Sequence[str] = ()
    removed: Sequence[str] = ()
    """These two list the keys of the files that the commit has moved to ledger/kept/."""

    def to_line(self) -> bytes:
        fields = {name: value for name, value in vars(self).items() if value or name == "checksums"}
        return json.dumps(fields, separators=(",", ":")).encode()


def page_keys(digest: str) -> tuple[str, str]:
    """A page of the log and its spare copy, since nothing could give it again."""
    return f"{LOG}/{digest}", f"{LOG}/{digest}.spare"


def read_page(files: Files, digest: str) -> list[bytes]:
    return unpack_lines(read_hashed(files, digest, *page_keys(digest)), MAX_FILE_BYTES)


def write_page(files: WritableFiles, data: bytes) -> str:
    for key in (keys := page_keys(digest := xxh3_64_hexdigest(data))):
        files.write(key, data)
    files.flush(list(keys))
    return digest


@contextmanager
def parsing(files: Files) -> Iterator[None]:
    """A log that has its hash may still hold anything."""
    try:
        yield
    except StoreError:
        raise
    except MALFORMED as error:
        raise StoreError(
            f"The log of {files} is malformed ({error}). A copy of the store has none."
        ) from None


def _entry(files: Files, line: bytes) -> Entry:
    with parsing(files):
        return Entry(**json.loads(line))


def entries(files: Files, commit: Commit) -> Iterator[Entry]:
    """From the newest to the oldest."""
    for digest in reversed(commit.log):
        yield from (_entry(files, line) for line in reversed(read_page(files, digest)))


def first_version(files: Files, digest: str) -> int:
    """The oldest version to which a page leads."""
    return _entry(files, read_page(files, digest)[0]).version


def with_entry(files: WritableFiles, pages: tuple[str, ...], entry: Entry) -> tuple[str, ...]:
    """Write the page that takes one more entry, and give all the pages."""
    lines = read_page(files, pages[-1]) if pages else []
    if not lines or sum(map(len, lines)) > PAGE_BYTES:
        return (*pages, write_page(files, pack_lines([entry.to_line()])))
    return (*pages[:-1], write_page(files, pack_lines([*lines, entry.to_line()])))


def forgetting(files: WritableFiles, commit: Commit, oldest: int) -> Commit:
    """The commit without the versions before `oldest`. Their pages are not read, so they may be damaged."""
    if oldest <= commit.oldest:
        return commit
    pages: list[str] = []
    for digest in reversed(commit.log) if oldest < commit.version else ():
        lines = read_page(files, digest)
        versions = [_entry(files, line).version for line in lines]
        kept = [line for line, version in zip(lines, versions, strict=True) if version >= oldest]
        pages.insert(0, digest if len(kept) == len(lines) else write_page(files, pack_lines(kept)))
        if versions[0] <= oldest:
            break
    return replace(commit, log=tuple(pages), oldest=oldest, sweeps=True)
