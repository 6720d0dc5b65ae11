"""The tables that a job is given, known by their content alone, and matched to a store's batches."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Thread
from typing import Any

from bitstore.errors import StoreError, TableError
from bitstore.layer import rules_for
from bitstore.runtime import Memory, track
from bitstore.store.format.record import Batch, Record
from bitstore.tables import ReadOptions, Schema, Table, Target, fingerprint, open_table
from bitstore.tables.readers import TableFile, find_files

# The release that wrote format 1 refused a doubtful row, so those that it stored were taken as data.
_FORMAT_1_READING = {"skip_footer": 0, "units": False}
_HASHED_AHEAD_BYTES = 2**23


class Inputs:
    """Files, or tables in memory, with a fingerprint each."""

    def __init__(self, tables: list[Any]) -> None:
        self.items = [item for table in tables for item in find_files(table) or [table]]
        self._stamps = self._current_stamps()
        self._hashed: dict[int, str] = {}
        self._hasher = Thread(target=self._hash_ahead, daemon=True)
        if sum(size for size, _ in self._stamps) > _HASHED_AHEAD_BYTES:
            self._hasher.start()

    def _hash_ahead(self) -> None:
        with suppress(OSError):  # It comes up again when the fingerprint is asked for.
            for position, item in enumerate(self.items):
                if isinstance(item, os.PathLike):
                    self._hashed[position] = fingerprint(item)

    @cached_property
    def fingerprints(self) -> list[str]:
        """Large files are hashed in the background, so ask for this as late as possible."""
        found = []
        with track("Fingerprinting" if self.items else None, len(self.items)) as advance:
            for position, item in enumerate(self.items):
                while self._hasher.is_alive() and position not in self._hashed:
                    self._hasher.join(0.1)
                found.append(self._hashed.get(position) or fingerprint(item))
                advance()
        return found

    @classmethod
    def of_several(cls, sources: Any) -> "Inputs":
        """From None, one table, or a list of them. A list of rows is one table."""
        several = isinstance(sources, list | tuple) and all(map(_is_table, sources))
        return cls(list(sources) if several else [] if sources is None else [sources])

    @property
    def table(self) -> Any:
        """The one table that the items make, as `open_table` takes it."""
        if len(self.items) != 1 and not (
            self.items and all(isinstance(item, os.PathLike) for item in self.items)
        ):
            raise TableError("Give one table in memory, or one or more files.")
        return _as_table(self.items)

    def _current_stamps(self) -> list[tuple[int, int]]:
        stats = (Path(item).stat() for item in self.items if isinstance(item, os.PathLike))
        return [(stat.st_size, stat.st_mtime_ns) for stat in stats]

    def check_unchanged(self) -> None:
        if self._current_stamps() != self._stamps:
            raise TableError("A source file changed while it was read. Nothing was committed: try again.")

    def name(self, position: int) -> str:
        item = self.items[position]
        return str(item) if isinstance(item, os.PathLike) else "The table"

    def hold(self, batch: Batch) -> bool:
        return set(batch.files) <= self._known(batch).keys()

    def _known(self, batch: Batch) -> dict[str, Any]:
        """The items by the fingerprints under which this batch would have them."""
        return self._in_format_1 if batch.format == 1 else self._in_format_2

    @cached_property
    def _in_format_2(self) -> dict[str, Any]:
        return dict(zip(self.fingerprints, self.items, strict=True))

    @cached_property
    def _in_format_1(self) -> dict[str, Any]:
        """That format knew a file by its bytes alone, and took no columns from folders such as `a=1`."""
        return {
            fingerprint(item, keys=False) if _has_keys(item) else known: item
            for known, item in zip(self.fingerprints, self.items, strict=True)
        }

    def are_all_of(self, batches: Iterable[Batch]) -> bool:
        return all(map(self.hold, batches))

    def among(self, batches: Iterable[Batch]) -> set[str]:
        """The fingerprints of those items that the batches were made from."""
        stored = {id(self._known(batch).get(file)) for batch in batches for file in batch.files}
        return {file for file, item in self._in_format_2.items() if id(item) in stored}

    def check_stored_in(self, record: Record) -> None:
        added = (group.source for group in record.columns or () if group.source)
        stored = self.among((*record.batches, *added))
        for position, file in enumerate(self.fingerprints):
            if file not in stored:
                raise StoreError(
                    f"{self.name(position)} is not among the store's sources, or has changed since. Give the "
                    "very files that were built and appended."
                )

    def open_again(self, batch: Batch, origin: str, memory: Memory, **arguments: Any) -> Table:
        """A table that the store came from, read with the options that it had then."""
        if not self.hold(batch):
            raise StoreError(
                f"This needs the {len(batch.files):,} source(s) of {origin}, with {batch.rows:,} rows, and "
                "not all were given. Give every file that the store was made from, in any order."
            )
        items = [self._known(batch)[file] for file in batch.files]
        if batch.format == 1:
            items = [replace(item, partition=()) if _has_keys(item) else item for item in items]
        source = _as_table(items)
        options = ReadOptions.of((_FORMAT_1_READING if batch.format == 1 else {}) | batch.reading)
        arguments |= {"target": batch.target, "memory": memory, "quiet": True}
        try:
            table = open_table(source, options=options, **arguments)
        except TableError as error:
            if batch.format > 1 or options.encoding or "--encoding" not in str(error):
                raise
            # That release read text as Windows-1252 wherever it was not UTF-8.
            table = open_table(source, options=replace(options, encoding="cp1252"), **arguments)
        if table.n_rows != batch.rows:
            raise _read_differently()
        return table

    def first_batch(self, record: Record, memory: Memory, **arguments: Any) -> Table:
        """The table that the layer was fitted on, with its types inferred as they were then."""
        batch = record.batches[0]
        rules = rules_for(record.layer.kind).as_of(batch.format)
        return self.open_again(batch, "the store's build", memory, rules=rules, **arguments)

    def reopen(self, record: Record, number: int, schema: Schema, memory: Memory, **arguments: Any) -> Table:
        """A stored batch, with those columns of `schema` that came with its rows."""
        batch, start = record.batches[number], record.batch_rows[number].start
        later = {
            name
            for group in record.columns or ()
            if group.source and start < group.source.rows
            for name in group.names
        }
        like = replace(
            schema,
            columns=tuple(column for column in schema.columns if column.name not in later),
            carried=tuple(column for column in schema.carried if column.name not in later),
            layout=tuple(name for name in schema.layout if name not in later),
        )
        origin = f"append number {number}" if number else "the store's build"
        return self.open_again(batch, origin, memory, like=like, like_target=target_of(record), **arguments)

    def batch(self, target: Any, options: ReadOptions) -> Batch:
        """What the store keeps, in order to know these rows again. They are not counted yet."""
        reading = {
            name: value for name, value in vars(options).items() if value != getattr(ReadOptions, name)
        }
        apart = hasattr(target, "__len__") and not isinstance(target, str)
        column, reading = json.loads(json.dumps([None if apart else target, reading], default=int))
        labels = fingerprint(self.table, target) if apart else None
        return Batch(0, tuple(self.fingerprints), reading, column, labels)


def target_of(record: Record) -> Target | None:
    """The stored target, with its labels in the order of their codes."""
    return Target(**vars(record.target)) if record.target else None


def _has_keys(item: Any) -> bool:
    return isinstance(item, TableFile) and bool(item.own_keys or item.partition)


def _as_table(items: list[Any]) -> Any:
    return items if isinstance(items[0], os.PathLike) else items[0]


def _is_table(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) or getattr(item, "ndim", 0) == 2 or hasattr(item, "columns")


def _read_differently() -> StoreError:
    return StoreError(
        "This release reads the source files differently from the one that stored them. Build the store "
        "again."
    )
