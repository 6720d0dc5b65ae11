"""The tables that a job is given, known by their content alone, and matched to a store's batches."""

import json
import math
import os
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Thread
from typing import Any

import pandas as pd
import pyarrow as pa

from bitstore.errors import StoreError, TableError
from bitstore.layer import rules_for
from bitstore.messages import listing
from bitstore.runtime import Plan, track
from bitstore.schema import Schema, Target
from bitstore.store.format.record import Batch, ColumnGroup, Record
from bitstore.tables import (
    ReadOptions,
    Recipe,
    SourceRecipe,
    Table,
    fingerprint,
    open_table,
    read_table,
    rereadable,
)
from bitstore.tables.readers import TableFile, find_files

# The release that wrote format 1 refused a doubtful row, so those that it stored were taken as data.
_FORMAT_1_READING = {"skip_footer": 0, "units": False}
_HASHED_AHEAD_BYTES = 2**23
_HASHING_BYTES = 2**28
"""Room to hash a batch of a frame while the job reads another."""


class Inputs:
    """Files, or tables in memory, with a fingerprint each."""

    def __init__(self, tables: list[Any]) -> None:
        self._tables = tables
        self._stamps: list[tuple[int, int]] = []
        self._hashed: dict[int, str] = {}
        self._hasher = Thread(target=self._hash_all, daemon=True)

    @cached_property
    def items(self) -> list[Any]:
        """Remote files and streams are copied on first use, after the job's own place has been checked."""
        items = [item for table in self._tables for item in find_files(table) or [rereadable(table)]]
        self._stamps = _stamps(items)
        return items

    def hash_ahead(self, plan: Plan) -> None:
        """Hash large tables in the background, for a job that needs their fingerprints only later."""
        is_frame = self.items and isinstance(self.items[0], pd.DataFrame | pa.Table)
        if is_frame and plan.spare > _HASHING_BYTES:
            size = 8 * math.prod(self.items[0].shape)
        else:
            size = sum(size for size, _ in _stamps(self.items))
        if size > _HASHED_AHEAD_BYTES:
            self._hasher.start()

    def _hash_all(self) -> None:
        with suppress(OSError, TableError):  # It comes up again when the fingerprint is asked for.
            for position, item in enumerate(self.items):
                self._hashed[position] = fingerprint(item)

    @cached_property
    def fingerprints(self) -> list[str]:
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

    def check_unchanged(self) -> None:
        if _stamps(self.items) != self._stamps:
            raise TableError("A source file changed while it was read. Nothing was committed: try again.")

    def name(self, position: int) -> str:
        item = self.items[position]
        return str(item) if isinstance(item, os.PathLike) else "The table"

    def hold(self, batch: Batch) -> bool:
        """Whether all the sources of the batch are among these."""
        return set(batch.files) <= self._known(batch).keys()

    def _known(self, batch: Batch) -> dict[str, Any]:
        """The items by the fingerprints under which this batch would have them."""
        return self._in_format_1 if batch.format == 1 else self._by_fingerprint

    @cached_property
    def _by_fingerprint(self) -> dict[str, Any]:
        return dict(zip(self.fingerprints, self.items, strict=True))

    @cached_property
    def _in_format_1(self) -> dict[str, Any]:
        """That format knew a file by its bytes alone, and took no columns from folders such as `a=1`."""
        return {
            fingerprint(item, keys=False) if _has_keys(item) else known: item
            for known, item in zip(self.fingerprints, self.items, strict=True)
        }

    def hold_all(self, batches: Iterable[Batch]) -> bool:
        return all(map(self.hold, batches))

    def among(self, batches: Iterable[Batch]) -> set[str]:
        """The fingerprints of those items that the batches were made from."""
        stored = {id(self._known(batch).get(file)) for batch in batches for file in batch.files}
        return {file for file, item in self._by_fingerprint.items() if id(item) in stored}

    def check_stored_in(self, record: Record) -> None:
        added = (group.source for group in record.columns or () if group.source)
        stored = self.among((*record.batches, *added))
        for position, file in enumerate(self.fingerprints):
            if file not in stored:
                raise StoreError(
                    f"{self.name(position)} is not among the store's sources, or has changed since. Give the "
                    "very files that were built and appended."
                )

    def _source(self, batch: Batch, origin: str) -> Any:
        if not self.hold(batch):
            raise StoreError(
                f"This needs the {len(batch.files):,} source(s) of {origin}, with {batch.rows:,} rows, and "
                "not all were given. Give every file that the store was made from, in any order."
            )
        items = [self._known(batch)[file] for file in batch.files]
        if batch.format == 1:
            items = [replace(item, partition=()) if _has_keys(item) else item for item in items]
        return _as_table(items)

    def infer_again(self, batch: Batch, origin: str, plan: Plan, **arguments: Any) -> Table:
        """Scan a table that the store came from, with the options that it had then."""
        source = self._source(batch, origin)
        options = ReadOptions.of((_FORMAT_1_READING if batch.format == 1 else {}) | batch.reading)
        arguments |= {"target": batch.target, "memory": plan, "quiet": True}
        try:
            table = open_table(source, options=options, **arguments)
        except TableError as error:
            if batch.format > 1 or options.encoding or "encoding" not in str(error):
                raise
            # That release read text as Windows-1252 wherever it was not UTF-8.
            table = open_table(source, options=replace(options, encoding="cp1252"), **arguments)
        if table.n_rows != batch.rows:
            raise StoreError(
                "This release reads the source files differently from the one that stored them. Build the "
                "store again."
            )
        return table

    def read_batch(
        self, record: Record, number: int, schema: Schema, plan: Plan, values: bool, labels: Any = None
    ) -> Table:
        """A batch of rows as it was read when it was stored, with those columns that came with it.

        Only a batch that has no recipe, as in formats 1 and 2, is scanned again.
        """
        batch, start = record.batches[number], record.batch_rows[number].start
        groups = (group for group in record.columns or () if group.source and start < group.source.rows)
        schema = without_columns(schema, {*schema.derived, *(name for g in groups for name in g.names)})
        origin = f"append number {number}" if number else "the store's build"
        target = target_of(record)
        if batch.recipe is None:
            return self.infer_again(batch, origin, plan, like=schema, like_target=target, values=values)
        return _read(self._source(batch, origin), batch, schema, target, plan, values, labels)

    def read_added(self, record: Record, group: ColumnGroup, schema: Schema, plan: Plan) -> Table:
        """The table that brought a group of columns."""
        assert group.source
        batch, origin = group.source, f"the added {listing(group.names)}"
        if batch.recipe is None:
            rules = rules_for(record.layer.kind).as_of(batch.format)
            # Whatever is taken for an identifier today, the columns that fed the layer then are needed.
            features = [column.name for column in schema.columns if column.name in group.names]
            batch = replace(batch, reading=batch.reading | {"keep": features})
            return self.infer_again(batch, origin, plan, rules=rules, values=True)
        others = {column.name for column in schema.stored} - set(group.names)
        schema = replace(without_columns(schema, others), row_cells=None, target=None, id=None)
        return _read(self._source(batch, origin), batch, schema, None, plan, True, None)

    def batch(self, target: Any, options: ReadOptions) -> Batch:
        """What the store keeps, in order to know these rows again. They are not counted yet."""
        reading = {
            name: value for name, value in vars(options).items() if value != getattr(ReadOptions, name)
        }
        apart = hasattr(target, "__len__") and not isinstance(target, str)
        column, reading = json.loads(json.dumps([None if apart else target, reading], default=int))
        labels = fingerprint(self.table, target) if apart else None
        return Batch(0, tuple(self.fingerprints), reading, column, labels)


def as_read(batch: Batch, table: Table) -> Batch:
    """The batch with its number of rows, and the recipe with which its table can be read again."""
    return replace(batch, rows=table.n_rows, recipe=json.loads(json.dumps(table.recipe.source.to_json())))


def _read(
    source: Any, batch: Batch, schema: Schema, target: Target | None, plan: Plan, values: bool, labels: Any
) -> Table:
    recipe = Recipe(schema, target, SourceRecipe.from_json(batch.recipe))
    options = ReadOptions.of(batch.reading)
    return read_table(source, recipe, labels=labels, options=options, values=values, memory=plan)


def without_columns(schema: Schema, names: Container[str]) -> Schema:
    return replace(
        schema,
        columns=tuple(column for column in schema.columns if column.name not in names),
        carried=tuple(column for column in schema.carried if column.name not in names),
        layout=tuple(name for name in schema.layout if name not in names),
    )


def target_of(record: Record) -> Target | None:
    """The stored target, with its labels in the order of their codes."""
    return Target(**vars(record.target)) if record.target else None


def _stamps(items: list[Any]) -> list[tuple[int, int]]:
    stats = (Path(item).stat() for item in items if isinstance(item, os.PathLike))
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]


def _has_keys(item: Any) -> bool:
    return isinstance(item, TableFile) and bool(item.own_keys or item.partition)


def _as_table(items: list[Any]) -> Any:
    return items if isinstance(items[0], os.PathLike) else items[0]


def _is_table(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) or getattr(item, "ndim", 0) == 2 or hasattr(item, "columns")
