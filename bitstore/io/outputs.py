"""Writing files safely: an output appears only once it is whole, and replaces another only on request."""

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

Result = TypeVar("Result")

SHARING_SECONDS = 5.0


def sync_file(descriptor: int) -> None:
    """Wait until a file's content would survive a power cut."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # there, fsync leaves the data in the drive's own cache
        import fcntl

        with suppress(OSError):  # network drives lack this call
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_folder(path: Path) -> None:
    """Make the names in a folder survive a power cut. Windows has no such call."""
    if sys.platform != "win32":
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


def check_file(path: Path, overwrite: bool, refusal: type[BitstoreError] = BitstoreError) -> None:
    """Refuse, before the work starts, a path that `whole_file` would refuse."""
    if path.exists() and not path.is_file():
        raise refusal(f"{path} is not a regular file. Name a file to write.")
    if path.exists() and not overwrite:
        raise refusal(f"{path} exists. Choose another name, or replace it with --overwrite (overwrite=True).")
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
                if final.exists():
                    draft.chmod(final.stat().st_mode)
                replace_file(draft, final)
    except OSError as error:
        raise refusal(f"Could not write {path}: {error.strerror or error}. Nothing was replaced.") from None
    with suppress(OSError):  # not every file system can
        sync_folder(final.parent)


@contextmanager
def _draft_of(final: Path) -> Iterator[Path]:
    """A hidden file beside `final`. Its lock tells it from the drafts of killed runs, which are deleted."""
    stem = f".{xxh3_64_hexdigest(os.fsencode(final.name))}"  # the name itself may be too long to extend
    for other in final.parent.glob(f"{stem}.*.partial"):
        with suppress(OSError, NotImplementedError):  # it is in use, or this file system has no locks
            with _lock_of(other):
                other.unlink()
            _discard(other)
    draft = final.with_name(f"{stem}.{uuid4().hex}.partial")
    lock = _lock_of(draft)
    try:
        with suppress(OSError, NotImplementedError):
            lock.acquire()
        draft.touch()
        yield draft
    finally:
        lock.release()
        _discard(draft)


def _lock_of(draft: Path) -> FileLock:
    return FileLock(draft.with_suffix(".lock"), blocking=False, thread_local=False)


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
    elif isinstance(given, str | os.PathLike) and "://" not in os.fspath(given):
        yield os.path.expanduser(given)  # noqa: PTH111 (unlike Path's, it accepts an unknown user)


def _holds(outer: Path, inner: Path) -> bool:
    """Compares files rather than names, which differ through links and where letter case is ignored."""
    inner = inner.resolve()
    return any(path.exists() and path.samefile(outer) for path in (inner, *inner.parents))
