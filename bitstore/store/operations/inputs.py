"""The tables that a job is given, known by their content alone, and matched to a store's batches."""

import json
import os
from pathlib import Path
from typing import Any

from bitstore.errors import StoreError
from bitstore.runtime import Memory, track
from bitstore.store.format.record import Batch, Record
from bitstore.tables import ReadOptions, Schema, Table, fingerprint, open_table
from bitstore.tables.readers import find_files

# Rows that a store holds were taken as data, whatever they look like.
ALL_ROWS_ARE_DATA = {"skip_footer": 0, "units": False}


class Inputs:
    """Files, or tables in memory, with a fingerprint each."""

    def __init__(self, tables: list[Any]) -> None:
        self.items = [item for table in tables for item in find_files(table) or [table]]
        self._stamps = self._current_stamps()
        self.fingerprints: list[str] = []
        with track("Fingerprinting", len(self.items)) as advance:
            for item in self.items:
                self.fingerprints.append(fingerprint(item))
                advance()

    @classmethod
    def of_several(cls, sources: Any) -> "Inputs":
        """From one table, or a list of them. A list of rows is one table."""
        several = isinstance(sources, list | tuple) and all(map(_is_table, sources))
        return cls(list(sources) if several else [sources])

    def _current_stamps(self) -> list[tuple[int, int]]:
        stats = (Path(item).stat() for item in self.items if isinstance(item, os.PathLike))
        return [(stat.st_size, stat.st_mtime_ns) for stat in stats]

    def changed(self) -> bool:
        """Whether a file was written to since it was fingerprinted."""
        return self._current_stamps() != self._stamps

    def name(self, position: int) -> str:
        item = self.items[position]
        return str(item) if isinstance(item, os.PathLike) else "The table"

    def check_stored_in(self, record: Record) -> None:
        stored = {file for batch in record.batches for file in batch.files}
        for position, file in enumerate(self.fingerprints):
            if file not in stored:
                raise StoreError(
                    f"{self.name(position)} is not among the store's sources, or has changed since. Give the "
                    "very files that were built and appended."
                )

    def reopen(
        self, record: Record, number: int, schema: Schema | None, memory: Memory, scan: Any = None
    ) -> Table:
        """A stored batch, read as it was the first time. `schema` is needed unless the layer came from it."""
        batch, known = record.batches[number], dict(zip(self.fingerprints, self.items, strict=True))
        if not set(batch.files) <= set(known):
            origin = f"append number {number}" if number else "its build"
            raise StoreError(
                f"The store has {batch.rows:,} rows from {origin} ({len(batch.files):,} source(s)) that "
                "were not all given. Give every file that was built and appended, in any order."
            )
        items = [known[file] for file in batch.files]
        own = number == 0 and not record.layer.borrowed
        table = open_table(
            items if isinstance(items[0], os.PathLike) else items[0],
            target=batch.target,
            like=None if own else schema,
            like_target=None if own else record.target,
            options=ReadOptions.of(ALL_ROWS_ARE_DATA | batch.reading),
            memory=memory,
            settled=scan,
            quiet=True,
        )
        if table.n_rows != batch.rows or (schema and table.schema != schema):
            raise StoreError(
                "This release reads the source files differently from the one that stored them. Build anew."
            )
        return table

    def batch(self, table: Any, target: Any, options: ReadOptions) -> Batch:
        """What the store keeps, in order to know these rows again. They are not counted yet."""
        reading = {
            name: value for name, value in vars(options).items() if value != getattr(ReadOptions, name)
        }
        apart = hasattr(target, "__len__") and not isinstance(target, str)
        column, reading = json.loads(json.dumps([None if apart else target, reading], default=int))
        labels = fingerprint(table, target) if apart else None
        return Batch(0, tuple(self.fingerprints), reading, column, labels)


def _is_table(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) or getattr(item, "ndim", 0) == 2 or hasattr(item, "columns")
