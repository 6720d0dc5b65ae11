"""A table whose types are settled, ready to be read as often as needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from bitstore.tables.fingerprints import fingerprint
from bitstore.tables.parts import Part, regroup
from bitstore.tables.schema import Block, Schema, Target


@dataclass(frozen=True, eq=False)
class Table:
    schema: Schema
    target: Target | None
    id_name: str | None
    n_rows: int
    notes: list[str]
    """What the user should know about how it was read."""
    row_bytes: int
    """What each row of a block costs at the peak."""
    working_bytes: int
    """What reading costs besides, however small the blocks."""
    _remarks: dict[str, tuple[str, str]]
    _parts: list[Part]
    _given: tuple[Any, Any]

    def describe(self) -> list[tuple[str, str, str]]:
        """Each column's name, type and a remark, in the table's order; those left out too."""
        return [(name, *remark) for name, remark in self._remarks.items()]

    def blocks(self, max_rows: int) -> Iterator[Block]:
        """The rows in order, in blocks of exactly `max_rows` but for the last."""
        return regroup(chain.from_iterable(part.read() for part in self._parts), max_rows)

    def parts(self) -> list[Part] | None:
        """Runs of rows that other processes can read on their own; None if the source only streams."""
        return self._parts if all(part.source.portable for part in self._parts) else None

    def fingerprint(self) -> str:
        return fingerprint(*self._given)
