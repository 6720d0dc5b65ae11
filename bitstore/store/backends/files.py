"""What a store needs from the place that keeps its files. A key is a path in the store, with slashes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from bitstore.errors import StoreError

RECORD = "zarr.json"
LEDGER = "ledger"
CHECKSUMS = f"{LEDGER}/checksums"
HASHED = f"{LEDGER}/files"
KEPT = f"{LEDGER}/kept"
LOG = f"{LEDGER}/log"
LOCK = f"{LEDGER}/lock"
PROGRESS = f"{LEDGER}/progress"
STAGE = f"{LEDGER}/next"
TEMPORARY = f"{LEDGER}/tmp"

UPLOAD_BYTES = 2**25
"""The most memory that writes to S3 hold while they go on in the background."""


class Files(Protocol):
    """The files of one store. It is picklable and thread-safe, and `str()` names the place in messages."""

    @property
    def address(self) -> str:
        """What opens these files again. Unlike `str()`, it keeps a URL's query and password."""
        return str(self)

    @property
    def concurrency(self) -> int:
        """How many requests are worth having under way at once."""
        return 1

    def read(self, key: str, limit: int) -> bytes | None:
        """The first `limit` bytes of a file, or None if it is absent."""

    def read_into(self, key: str, pieces: list[Any]) -> int:
        """Fill these buffers in turn from a file, and return the bytes read: 0 unless that saves a copy."""
        return 0

    def sizes(self, folder: str = "") -> Iterator[tuple[str, int]]:
        """The key and size of every file below a folder, or nothing where files cannot be listed."""

    def expect(self, key: str) -> None:
        """A hint that a chunk will be read soon. It returns at once, and takes none of our memory."""
        return

    def read_ahead(self, key: str, following: Iterable[str]) -> None:
        """A hint that a chunk is about to be read, and that a scan would go on to the following ones."""
        return

    def alternatives(self) -> Iterable["Files"]:
        """Other ways to read a file that has failed its check, such as past a cache."""
        return ()

    def record_copies(self) -> Iterable[str]:
        """The keys of conflicted copies of the record, which services such as Dropbox make."""
        return ()


class WritableFiles(Files, Protocol):
    """Changes need the lock. Once another writer has taken it, the storage itself refuses them."""

    def write(self, key: str, data: bytes, synced: bool = True) -> None:
        """Replace a file atomically. After a power cut it is whole or as before, until `flush`.

        Unless `synced`, this does not wait for the disk or the upload, and the file is unsafe until `sync`.
        """

    def sync(self, key: str) -> None:
        """Send a file that this process wrote to its storage. It is safe there by the next synced write."""

    def flush(self, keys: list[str]) -> None:
        """Make these files' names survive a power cut. It costs little more for many than for one."""

    def move(self, key: str, new_key: str) -> None: ...

    def prune(self, keys: Iterable[str]) -> None:
        """Remove the folders that are empty since the files with these keys have moved."""
        return

    def delete(self, keys: list[str]) -> None: ...

    def lock(self) -> AbstractContextManager[Callable[[], None]]:
        """Become the only writer. The function that this gives raises if the lock was lost since."""


def busy(files: object) -> StoreError:
    return StoreError(f"Another process is writing to {files}. Wait until it ends, then try again.")
