"""Local copies of remote files and of stdin, for readers that seek in a file or read it more than once."""

import atexit
import filecmp
import os
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from urllib.parse import quote, unquote

from xxhash import xxh3_64_hexdigest

from bitstore.errors import BitstoreError
from bitstore.io import remote
from bitstore.io.scratch import DIRECTORY_PREFIX, check_room, scratch_directory
from bitstore.io.urls import local_path, redact, scheme_of
from bitstore.runtime import concurrently, format_size, track

_etags: dict[Path, str | None] = {}


def download(url: str, refusal: type[BitstoreError] = BitstoreError, also: str | None = None) -> Path:
    """A copy of a file, which lasts until the process ends and is fetched again only if the file changes.

    Where files can be listed, the URL may also be a folder or a glob, and then so is the result. Beside the
    matches of a glob, the files are copied whose path below its folder holds the regular expression `also`.
    """
    if path := local_path(url):
        return path
    home = _folder(os.getpid()) / xxh3_64_hexdigest(url.encode(errors="replace"))
    try:
        if scheme_of(url) in ("http", "https"):
            return _copy(url, home / _safe(unquote(redact(url).rpartition("/")[2])))
        return _copy_any(url, home, also)
    except FileNotFoundError:
        raise refusal(f"There is no file {redact(url)}. Check the address.") from None
    except remote.RemoteError as error:
        raise refusal(str(error)) from None


def copy_of_stdin(refusal: type[BitstoreError] = BitstoreError) -> Path:
    """A file with all that standard input held, which lasts until the process ends."""
    if sys.stdin is None or sys.stdin.isatty() or not (path := _drained(sys.stdin.buffer)).stat().st_size:
        raise refusal("- stands for a table on stdin, but there is none. Pipe one in, or name a file.")
    return path


@cache
def _drained(stream: BinaryIO) -> Path:
    path = Path(tempfile.mkdtemp(dir=_folder(os.getpid())), "stdin")
    with path.open("wb") as file, track("Reading stdin", None) as advance:
        while piece := stream.read(2**20):
            check_room(len(piece), "more of stdin")
            advance(file.write(piece), format_size(file.tell()))
    return path


def is_download(path: Path) -> bool:
    """Whether this is a temporary file, such as these copies, which the workers of a cluster cannot see."""
    return any(part.startswith(DIRECTORY_PREFIX) for part in path.parts)


@cache
def _folder(process: int) -> Path:
    """A forked process has a folder of its own."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(scratch_directory())


def _safe(name: str) -> str:
    """A server's name for a file must not lead out of our folder, and Windows forbids some characters.

    They are percent-encoded, so that names stay distinct and partition keys keep their values.
    """
    escaped = re.sub(r'[\x00-\x1f<>:"/\\|?*]', lambda found: quote(found[0], safe=""), name)
    return escaped[-200:] if name.strip(".") else "_"


def _copy_any(url: str, home: Path, also: str | None) -> Path:
    base, star, rest = url.rstrip("/").partition("*")
    if star:
        from fsspec.utils import glob_translate  # slow to load, and seldom needed

        base, _, start = base.rpartition("/")
        pattern = start + star + rest
        wanted = glob_translate(pattern) + (f"|.*(?:{also})" if also else "")
        return _copy_folder(base, home, wanted) / pattern
    path = home / _safe(redact(base).rpartition("/")[2])
    if base.count("/") > 2 and not url.endswith("/"):
        try:
            if _copy(url, path).stat().st_size:  # some tools mark a folder with an empty object
                return path
        except FileNotFoundError:
            pass
    return _copy_folder(base, home / "folder" / path.name, ".*")


def _copy_folder(url: str, folder: Path, pattern: str) -> Path:
    names = [name for name, _ in remote.listing(url) if re.match(pattern, name)]
    copies = {f"{url}/{name}": folder.joinpath(*map(_safe, PurePosixPath(name).parts)) for name in names}
    if not copies:
        raise FileNotFoundError
    for deleted in {path for path in folder.rglob("*") if path.is_file()} - set(copies.values()):
        deleted.unlink()
    with track("Downloading", len(copies)) as advance:

        def copy(url: str) -> None:
            _copy(url, copies[url], label=None)
            advance()

        concurrently(copy, copies)
    return folder


def _copy(url: str, path: Path, label: str | None = "Downloading") -> Path:
    def save(stream: remote.Stream) -> None:
        if stream.etag and stream.etag == _etags.get(path) and path.exists():
            return
        with scratch_directory(stream.size or 0, f"a copy of {redact(url)}") as folder:
            with (draft := folder / "draft").open("wb") as file, track(label, stream.size) as advance:
                for piece in stream.pieces:
                    advance(file.write(piece))
            # An unchanged file is left as it is, since readers take a new date for a change.
            if not (path.exists() and filecmp.cmp(draft, path, shallow=False)):
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(draft, path)
        _etags[path] = stream.etag

    remote.fetch(url, save)
    return path
