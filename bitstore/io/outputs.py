"""Writing files safely: an output appears only once it is whole, and replaces another only on request."""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from glob import glob
from itertools import combinations
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from filelock import FileLock
from xxhash import xxh3_64_hexdigest

from bitstore.errors import BitstoreError
from bitstore.io.urls import as_url, redact
from bitstore.messages import option

Result = TypeVar("Result")

SHARING_SECONDS = 5.0
# How network drives, FUSE and the shared folders of virtual machines say that they lack a call.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOLCK)


@contextmanager
def _where_supported(*more: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (*_UNSUPPORTED, *more):
            raise


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Hold a lock, which the system frees if we die, or raise `filelock.Timeout` if another holds it.

    Gives False on a file system that has no locks.
    """
    lock = FileLock(path, blocking=False, thread_local=False, fallback_to_soft=False)
    with _where_supported():
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        lock.release()


def fsync(descriptor: int) -> None:
    with _where_supported():
        os.fsync(descriptor)


def sync_file(descriptor: int) -> None:
    """Wait until a file's content would survive a power cut."""
    fsync(descriptor)
    if sys.platform == "darwin":  # there, fsync leaves the data in the drive's own cache
        import fcntl

        with suppress(OSError):  # network drives lack this call
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_folder(path: Path) -> None:
    """Make the names in a folder survive a power cut. Windows has no such call."""
    if sys.platform != "win32":
        with _where_supported(errno.EBADF, errno.EACCES, errno.EPERM, errno.EISDIR):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                sync_file(descriptor)
            finally:
                os.close(descriptor)


def when_unshared(action: Callable[[], Result]) -> Result:
    """Run an action on a file. Windows refuses it for as long as another program has the file open."""
    deadline = time.monotonic() + SHARING_SECONDS
    while sys.platform == "win32" and time.monotonic() < deadline:
        try:
            return action()
        except PermissionError:
            time.sleep(0.01)
    return action()


def replace_file(source: Path, target: Path) -> None:
    when_unshared(lambda: source.replace(target))


def output_path(output: str | os.PathLike[str], refusal: type[BitstoreError] = BitstoreError) -> Path:
    """The path of a file to write. A URL is refused here, before a message quotes it with its credentials."""
    if url := as_url(os.fspath(output)):
        raise refusal(f"Cannot write to the URL {redact(url)}. Name a file on this machine, and upload that.")
    return Path(output)


def check_file(path: Path, overwrite: bool, refusal: type[BitstoreError] = BitstoreError) -> None:
    """Refuse, before the work starts, a path that `whole_file` would refuse."""
    output_path(path, refusal)
    if path.exists() and not path.is_file():
        raise refusal(f"{path} is not a regular file. Name a file to write.")
    if path.exists() and not overwrite:
        raise refusal(f"{path} exists. Choose another name, or replace it with {option('overwrite', True)}.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise refusal(f"The folder {path.parent} does not exist, or cannot be written to. Choose another.")


@contextmanager
def whole_file(path: Path, overwrite: bool, refusal: type[BitstoreError] = BitstoreError) -> Iterator[Path]:
    """Give an empty draft to write, which takes the place of `path` if the block ends without an error."""
    check_file(path, overwrite, refusal)
    final = path.resolve()
    try:
        with _draft_of(final) as draft:
            yield draft
            with draft.open("rb+") as written:
                sync_file(written.fileno())
            if not overwrite:
                with suppress(OSError):  # unlike a rename, a link fails if another save has just ended
                    final.hardlink_to(draft)
            if not (final.exists() and final.samefile(draft)):
                check_file(path, overwrite, refusal)
                with suppress(OSError):  # nothing is replaced, or this file system has no permissions
                    draft.chmod(final.stat().st_mode)
                replace_file(draft, final)
    except OSError as error:
        raise refusal(f"Could not write {path}: {error.strerror or error}. Nothing was replaced.") from None
    with suppress(OSError):  # the file is in place, so this is no failure to write it
        sync_folder(final.parent)


@contextmanager
def _draft_of(final: Path) -> Iterator[Path]:
    """A hidden file beside `final`. Its lock tells it from the drafts of killed runs, which are deleted."""
    stem = f".{xxh3_64_hexdigest(os.fsencode(final.name))}"  # the name itself may be too long to extend
    for other in final.parent.glob(f"{stem}.*.partial"):
        with suppress(OSError):  # it is in use
            with locked(other.with_suffix(".lock")) as abandoned:
                pass
            if abandoned:
                _discard(other)
    draft = final.with_name(f"{stem}.{uuid4().hex}.partial")
    try:
        with locked(draft.with_suffix(".lock")):
            draft.touch()
            yield draft
    finally:
        _discard(draft)


def _discard(draft: Path) -> None:
    for file in (draft, draft.with_suffix(".lock")):
        with suppress(OSError):
            file.unlink()


def check_apart(outputs: Any, inputs: Any) -> None:
    """Refuse an output that is an input, holds one or is a file of one, and two outputs of one name.

    Both arguments are a path or nested lists of them, and inputs may be patterns. Links are followed.
    Whatever is not a local path, such as None, a frame or a URL, is passed over.
    """
    written = [Path(name) for name in _names(outputs) if name != "-"]
    for one, other in combinations(written, 2):
        if one.resolve() == other.resolve():
            raise BitstoreError(f"{one} is named for two outputs. Give each its own name.")
    if not (existing := [path for path in written if path.exists()]):
        return
    for name in _names(inputs):
        for source in map(Path, [name] if Path(name).exists() else glob(name, recursive=True)):  # noqa: PTH207
            for output in existing:
                if _holds(output, source) or _holds(source, output):
                    raise BitstoreError(
                        f"Writing {output} would destroy {source}, which this command reads. "
                        "Choose another name for the output."
                    )


def _names(given: Any) -> Iterator[str]:
    if isinstance(given, list | tuple):
        for each in given:
            yield from _names(each)
    elif isinstance(given, str | os.PathLike) and not as_url(os.fspath(given)):
        yield os.path.expanduser(given)  # noqa: PTH111 (unlike Path's, it accepts an unknown user)


def _holds(outer: Path, inner: Path) -> bool:
    """Compares files rather than names, which differ through links and where letter case is ignored."""
    inner = inner.resolve()
    return any(path.exists() and path.samefile(outer) for path in (inner, *inner.parents))
