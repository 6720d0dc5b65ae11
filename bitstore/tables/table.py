"""A table whose types are settled, ready to be read as often as needed."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from bitstore.tables.parts import Part, regroup
from bitstore.tables.schema import Block
from bitstore.tables.settled import Settled


class Table:
    def __init__(self, settled: Settled, parts: list[Part], working_bytes: int) -> None:
        self._settled, self._parts = settled, parts
        recipe, sparse_cells = parts[0].recipe, settled.row_cells
        self.schema, self.target, self.id_name = settled.schema, settled.target, recipe.id_name
        self.n_rows = sum(part.n_rows for part in parts)
        self.notes = settled.notes
        """What the user should know about how it was read."""
        number_bytes = 8 * len(recipe.numbers) if sparse_cells is None else int(16 * sparse_cells)
        self.row_bytes = 2 * (number_bytes + 4 * len(recipe.coders) + 16) + (100 if self.id_name else 0)
        """What each row of a block costs at the peak."""
        self.working_bytes = working_bytes
        """What reading costs besides, however small the blocks."""

    def describe(self) -> list[tuple[str, str, str]]:
        """Each column's name, type and a remark, in the table's order; those left out too."""
        return [(name, *remark) for name, remark in self._settled.remarks.items()]

    def blocks(self, max_rows: int, start: int = 0) -> Iterator[Block]:
        """The rows in order from row `start` on, in blocks of exactly `max_rows` but for the last."""
        later = (part for part in self._parts if part.start + part.n_rows > start)
        return regroup(chain.from_iterable(part.read(start - part.start) for part in later), max_rows)

    def parts(self) -> list[Part] | None:
        """Runs of rows that other processes can read on their own; None if the source only streams."""
        return self._parts if all(part.source.portable for part in self._parts) else None

    def settled(self) -> dict[str, Any]:
        """JSON with which `open_table` opens the same content, with the same options, without a scan."""
        return self._settled.to_json()
