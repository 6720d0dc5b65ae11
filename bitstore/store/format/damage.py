"""Damage, and how a file that fails its check is looked for in other ways."""

from collections.abc import Callable
from typing import TypeVar

from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.messages import option
from bitstore.store.backends.files import Files
from bitstore.store.format.layout import MAX_FILE_BYTES

Result = TypeVar("Result")


class DamageError(StoreError):
    """One file of a store is not what its record says."""

    def __init__(self, store: str, key: str, problem: str) -> None:
        super().__init__(store, key, problem)
        self.store, self.key, self.problem = store, key, problem

    @classmethod
    def of(cls, files: Files, key: str, data: bytes | None) -> "DamageError":
        """For a file that was read as `data`."""
        return cls(str(files), key, "is missing" if data is None else "is damaged")

    def __str__(self) -> str:
        return (
            f"{self.key} in {self.store} {self.problem}. `verify` lists all damage, and with "
            f"{option('repair', True)} repairs it."
        )


class ConflictError(DamageError):
    """A file is at odds with what another writer did, which no repair can change."""

    def __str__(self) -> str:
        return f"{self.key} in {self.store} {self.problem}."


class Rebuilt(bytes):
    """A file of an earlier version, made from later files that have passed their own checks."""


def checked(files: Files, read: Callable[[Files], Result]) -> Result:
    """`read(files)`, which checks what it reads. If that finds damage, the alternatives are tried."""
    try:
        return read(files)
    except DamageError as error:
        damage = error
    for other in files.alternatives():
        try:
            return read(other)
        except DamageError as error:
            damage = error
    raise damage


def read_hashed(files: Files, digest: str, *keys: str, limit: int = MAX_FILE_BYTES) -> bytes:
    """The content that has this hash, from the first of these files that holds it."""

    def read(files: Files) -> bytes:
        found = []
        for key in keys:
            found.append(data := files.read(key, limit))
            if data is not None and (isinstance(data, Rebuilt) or xxh3_64_hexdigest(data) == digest):
                return data
        raise DamageError.of(files, keys[0], found[0])

    return checked(files, read)
