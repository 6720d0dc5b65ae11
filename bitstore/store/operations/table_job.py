"""The jobs that compute a store's chunks from tables. They differ in what they prepare, and write alike."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.errors import StoreError
from bitstore.layer import Layer
from bitstore.messages import option
from bitstore.runtime import Plan, map_tasks, tell, track
from bitstore.schema import Schema, Target
from bitstore.store.derived.deriving import derive
from bitstore.store.format.columns import encode_part
from bitstore.store.format.layout import PART_BYTES, ColumnParts
from bitstore.store.format.record import Record
from bitstore.store.format.version import Version, with_layer
from bitstore.store.format.writer import ChunkWriter, Draft
from bitstore.store.ids import Ids, write_index
from bitstore.store.joining import Join, in_store_order
from bitstore.store.operations.encoding import Encoding, Pending
from bitstore.store.operations.inputs import Inputs, target_of
from bitstore.store.operations.job import Job
from bitstore.tables import Table, check_spelling


class TableJob(Job):
    """Writes whatever its draft lacks: values from the inputs, and bits from those or the stored columns.

    `prepare` leaves the tables that it has opened here. Any other is read with the recipe in the record.
    """

    def __init__(self, base: Version | None, inputs: Inputs, plan: Plan, target: Any = None) -> None:
        super().__init__(base, plan)
        self.inputs, self.target = inputs, target
        self.tables: dict[int, Table] = {}
        """By the number of their batch."""
        self.added: dict[int, tuple[Table, np.ndarray | None]] = {}
        """By the number of their group of columns, each with its row for every stored row."""

    def stored_rows(self, record: Record) -> int:
        """How many first rows get their bits from the stored columns. Later ones are read from tables."""
        return 0

    def write(self, draft: Draft) -> None:
        encoding, n_stored = Encoding(draft, self.plan), self.stored_rows(draft.record)
        derives = self.derives(draft)
        if derives or n_stored == draft.record.rows:
            self.write_values(draft)
        if derives:
            self.write_derived(draft)
        if n_stored and draft.record.columns:
            encoding.from_columns(range(n_stored))
        if (rest := range(n_stored, draft.record.rows)) and derives:
            encoding.from_columns(rest)
        elif rest:
            pending = Pending.of(draft, rest)
            encoding.from_tables(pending, self._tables_for(draft, pending))
        write_index(draft, self.plan)
        self.inputs.check_unchanged()

    def derives(self, draft: Draft) -> bool:
        """Whether the store has derived columns. All its bits then come from the stored columns."""
        return any(group.derived for group in draft.record.columns or ())

    def write_derived(self, draft: Draft) -> None:
        derive(draft, self.plan, changed=())

    def write_values(self, draft: Draft) -> None:
        """Write the target, the ids and the columns that come from tables, but no bits."""
        rows = range(draft.record.rows)
        pending = Pending.of(draft, rows[self.stored_rows(draft.record) :] or rows, bits=False)
        Encoding(draft, self.plan).from_tables(pending, self._tables_for(draft, pending))
        for number, group in enumerate(draft.record.columns or ()):
            parts = draft.record.column_parts[number]
            if not group.derived and not draft.checksums[parts.name].all():
                self._write_added(draft, number)

    def _tables_for(self, draft: Draft, pending: Pending) -> dict[int, Table]:
        """The batches that have rows of pending chunks, by their first rows."""
        record, (starts, stops), tables = draft.record, pending.spans().T, {}
        batches = record.batches_from(int(starts.min())) if len(starts) else {}
        if len(starts) and starts.min() < min((rows.start for rows in batches.values()), default=record.rows):
            raise _outdated(draft.files)
        for number, rows in batches.items():
            if not np.any((starts < rows.stop) & (rows.start < stops)):
                continue
            labels = self.target if record.batches[number].labels else None
            if record.batches[number].labels and labels is None and _lacks_target(draft, rows):
                raise StoreError(
                    "The damaged target was given apart from its table, so it cannot be read again. Build "
                    f"the store anew, with {option('overwrite', True)}."
                )
            tables[rows.start] = self.tables.get(number) or self.inputs.read_batch(
                record, number, draft.layer.schema, self.plan, bool(record.columns), labels
            )
        return tables

    def _write_added(self, draft: Draft, number: int) -> None:
        """Write the files of the columns that an `add` brought, from its table in the store's order."""
        group, parts = (draft.record.columns or ())[number], draft.record.column_parts[number]
        is_new = self.base is not None and number >= len(self.base.record.column_parts)
        if not is_new and draft.record.moved_batches:
            raise _outdated(draft.files)
        table, rows = self.added.get(number) or self._read_added(draft, number)
        held = table.working_bytes + PART_BYTES + (0 if rows is None else 12 * len(rows))
        plan = self.plan.reserve(held, "reading this table")
        plan = plan.reserve_tasks(4 * PART_BYTES, "storing the columns")
        assert group.source
        checksums, edges = draft.checksums[parts.name], parts.edges[parts.edges <= group.source.rows]
        every_file = enumerate(in_store_order(table, rows, edges, plan))
        files = ((index, values.select(group.names)) for index, values in every_file if not checksums[index])
        results = map_tasks(_write_part, files, draft.chunks(parts.name), workers=plan.workers, ahead=1)
        with closing(results), track("Storing columns", int((checksums == 0).sum())) as advance:
            for index, checksum in results:
                draft.written(parts.name, (index,), checksum)
                advance()
        self.inputs.check_unchanged()

    def _read_added(self, draft: Draft, number: int) -> tuple[Table, np.ndarray | None]:
        record = draft.record
        table = self.inputs.read_added(record, (record.columns or ())[number], draft.layer.schema, self.plan)
        ids = None
        if record.id is not None:  # Those of the draft, since a repair may have just written them again.
            indices = record.grids["ids"].indices
            ids = Ids.of_arrays(lambda: (draft.read("ids", index) for index in indices())).head(table.n_rows)
        return table, Join(table.n_rows, record.id, ids, self.plan).rows_of(table)


class InPlaceJob(TableJob):
    """A job that adds to a committed version, and leaves its values as they are."""

    base: Version

    def __init__(self, base: Version, inputs: Inputs, plan: Plan, target: Any = None) -> None:
        super().__init__(base, inputs, plan, target)
        self.old, self.old_layer = base.record, base.layer

    def stored_rows(self, record: Record) -> int:
        return self.old.rows if record.columns or record.rows > self.old.rows else 0

    def add_nodes(self, draft: Draft) -> None:
        """Give the layer nodes for its new columns, once those are stored."""
        schema = draft.layer.schema
        if draft.record.nodes == self.old.nodes and len(schema.columns) > len(self.old_layer.schema.columns):

            def read(names: Sequence[str]) -> Table:
                return draft.columns().table(schema.select(names))

            layer = self.old_layer.added(schema, read, self.plan)
            draft.grow(with_layer(draft.record, layer), layer)

    def grow_nodes(self, draft: Draft, schema: Schema, rows: range) -> None:
        """Give it nodes for the values that are new in these stored rows and columns."""
        if draft.record.nodes == self.old.nodes and schema.columns:
            layer = draft.layer.grown(draft.columns().table(schema, rows), self.plan)
            if layer is not draft.layer:
                layer = replace(layer, schema=draft.layer.schema)
                draft.grow(with_layer(draft.record, layer), layer)

    @property
    def can_grow(self) -> bool:
        """A layer from another store must stay equal to it, and new nodes need the old rows' columns."""
        return bool(self.old.columns) and self.old_layer.kind != "dense" and not self.old.layer.borrowed

    def check_classes(self, found: Target) -> None:
        """Name the classes that are new, and refuse those that look like misspelled old ones."""
        if (stored := target_of(self.old)) and (new := check_spelling(found, stored)):
            tell(f"{len(new):,} new class(es): {str(new)[1:-1]:.200}.")

    def tell_growth(self, layer: Layer) -> None:
        growth = layer.describe_growth(self.old_layer)
        tell(f"Added {growth}. Models that were trained before do not read them.")


def check_unedited(version: Version) -> None:
    """For a job that would read the source files again."""
    if version.record.edited:
        raise _outdated(version.files)


def _outdated(store: object) -> StoreError:
    return StoreError(
        f"The rows of {store} have changed since they were stored, so its source files no longer tell them. "
        f"Restore the store from a copy, or copy an earlier version with {option('at')}."
    )


def _lacks_target(draft: Draft, rows: range) -> bool:
    size = draft.record.chunks["target"][0]
    return not draft.checksums["target"][rows.start // size : -(-rows.stop // size)].all()


def _write_part(part: tuple[int, pa.Table], writer: ChunkWriter[ColumnParts]) -> tuple[int, int]:
    number, values = part
    return number, writer.write((number,), encode_part(values))
