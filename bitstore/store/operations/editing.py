"""Taking rows or columns out of a store, and what these jobs share with `update`."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from bitstore import store
from bitstore.errors import BitstoreError, StoreError, TableError
from bitstore.layer import Layer
from bitstore.matrix import Nodes, Rows, as_array
from bitstore.messages import listing, option, quote
from bitstore.runtime import Memory, Plan, tell
from bitstore.store import ColumnNames, Conditions, Location, Store, View
from bitstore.store.backends.locations import for_writing
from bitstore.store.derived.deriving import derive, prune_related
from bitstore.store.derived.orphans import note_deleted_keys
from bitstore.store.derived.relations import without_derived
from bitstore.store.format.columns import names_by_group
from bitstore.store.format.layout import ChunkLayout
from bitstore.store.format.record import Record
from bitstore.store.format.version import Version, with_layer
from bitstore.store.format.writer import Draft, Writer, writing
from bitstore.store.id_index import hashes
from bitstore.store.ids import Ids, write_index
from bitstore.store.joining import Join, RawColumns, with_index_as_column
from bitstore.store.operations import erasing
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.job import OVERWRITTEN, Change
from bitstore.store.operations.rewriting import Patch, Rewriter
from bitstore.store.operations.table_job import InPlaceJob
from bitstore.store.store import as_names
from bitstore.store.table import StoredTable, picked
from bitstore.tables import ReadOptions
from bitstore.tables.readers import Hints
from bitstore.tables.readers.streams import SpooledStream, rereadable


def delete(
    location: Location,
    where: Conditions = None,
    *,
    ids: Any = None,
    erase: bool = False,
    dry_run: bool = False,
    memory: Memory = None,
    **reading: Any,
) -> View:
    """Take rows out of a store, all or nothing, and open the result.

    They are those that meet `where`, or else have one of the `ids`: a list, or a frame or the name of a file
    with the id column. Earlier versions still hold them, unless `erase`. With `dry_run`, nothing changes, and
    the result is a view of the rows that would go.
    """
    if bool(as_names(where)) == (ids is not None):
        raise BitstoreError(f"Say which rows to delete, with either {option('where')} or {option('ids')}.")
    opened, plan = store.open(location), Plan.of(memory)
    choice = (as_names(where), ids, ReadOptions.of(reading))
    if dry_run:
        return opened.take(as_array(Delete(opened.snapshot, plan, *choice).gone))
    with writing(for_writing(location)) as writer:
        job = Delete(writer.version(), plan, *choice)
        if erase:
            erasing.check_erasable(job.base)
            job.prepare_erasure(writer)
        if writer.recovered != job.digest and not len(job.gone):
            tell("No row matches, so none was deleted.")
        elif draft := job.run(writer):
            tell(f"Deleted {job.old.rows - draft.record.rows:,} of {job.old.rows:,} rows.")
        _finish(writer, erase, "rows", plan)
        return store.open(location)


def drop(location: Location, columns: ColumnNames, *, erase: bool = False, memory: Memory = None) -> Store:
    """Take columns out of a store with the nodes that read them, all or nothing, and open the result.

    Later appends need not have them. Earlier versions still hold them, unless `erase`.
    """
    if not (names := list(map(str, as_names(columns)))):
        raise BitstoreError("Name the columns to drop.")
    files, plan = for_writing(location), Plan.of(memory)
    store.open(location)
    with writing(files) as writer:
        job = Drop(writer.version(), plan, names)
        if erase:
            job.prepare_erasure(writer)
        if writer.recovered != job.digest and not job.names:
            tell(f"The store holds no values of {listing(names)}, so nothing was dropped.")
        elif draft := job.run(writer):
            n_nodes = job.old.nodes - draft.record.nodes
            tell(f"Dropped {len(job.names):,} column(s), {listing(job.names)}, and {n_nodes:,} nodes.")
        _finish(writer, erase, "columns", plan)
        return store.open(location)


def _finish(writer: Writer, erase: bool, what: str, plan: Plan) -> None:
    if erase:
        erasing.erase(writer, plan)
        tell(f"Earlier versions are forgotten, and no file of the store holds deleted {what}.")
    elif writer.committed or writer.recovered:
        tell(
            f"Earlier versions still hold these {what}. To erase them, use `compact` with "
            f"{option('keep', 1)}; {option('erase', True)} does both at once."
        )


class Edit(InPlaceJob):
    """A job that changes or removes committed cells. It keeps some rows and nodes, and may patch cells."""

    erases = False

    def prepare_erasure(self, writer: Writer) -> None:
        """If an earlier run of this command has committed, only its erasure is left to do."""
        self.erases = True
        if self.old.notes.get(erasing.ERASING) == [self.digest, self.base.number]:
            writer.recovered = self.digest

    def kept_rows(self) -> Rows:
        return range(self.old.rows)

    def kept_nodes(self) -> Nodes:
        return range(self.old.nodes)

    def patch(self) -> Patch | None:
        return None

    def changed_columns(self) -> Collection[str] | None:
        """Those in which a stored cell may change, or None for all."""
        return None

    def change(self, record: Record, layer: Layer, stale: Iterable[str]) -> Change:
        if self.erases:
            record = replace(
                record, notes=record.notes | {erasing.ERASING: [self.digest, self.base.number + 1]}
            )
        if names := self.changed_columns():
            names = sorted({*names, *record.notes.get(OVERWRITTEN, ())})
            record = replace(record, notes=record.notes | {OVERWRITTEN: names})
        settings = replace(record.layer, identity=layer.identity)
        return Change(with_layer(replace(record, layer=settings), layer), layer, set(stale), edits=True)

    def write(self, draft: Draft) -> None:
        # The derived cells of any row may change, so no old bit of a chunk that is written can be trusted.
        nodes = range(0) if draft.layer.schema.derived else self.kept_nodes()
        rewriter = Rewriter(draft, self.base, self.kept_rows(), nodes, self.plan, self.patch())
        rewriter.write_values()
        prune_related(draft, self.base, {})
        derive(draft, self.plan, self.changed_columns())
        rewriter.write_bits()
        write_index(draft, self.plan)
        self.inputs.check_unchanged()

    def without(self, names: Collection[str]) -> tuple[Layer, Nodes]:
        """The layer without some columns, and the nodes that it keeps."""
        layer, nodes = self.old_layer.without(names)
        return layer, picked(range(self.old.nodes), nodes)

    def moved_bits(self) -> Iterator[str]:
        """The keys of the chunks that have a node which is taken out, or a later one."""
        grid, first = self.old.grids["bits"], first_gap(self.kept_nodes())
        moved = range(first // (64 * grid.chunks[1]), grid.counts[1]) if first < self.old.nodes else ()
        return (grid.key((row, column)) for column in moved for row in range(grid.counts[0]))


def first_gap(numbers: Rows) -> int:
    """The first number from 0 on that these ascending ones lack."""
    if isinstance(numbers, range):
        return 0 if numbers.start else len(numbers)
    return int(np.count_nonzero(numbers == np.arange(len(numbers))))


def keys_from(layout: ChunkLayout, first: int = 0) -> Iterator[str]:
    return (layout.key(index) for index in layout.indices() if index[0] >= first)


class Delete(Edit):
    command = "delete"

    def __init__(self, base: Version, plan: Plan, where: list[str], ids: Any, options: ReadOptions) -> None:
        ids = rereadable(list(ids)) if isinstance(ids, Iterator) else ids  # Of ids, or of frames.
        is_table = isinstance(ids, str | os.PathLike | SpooledStream) or hasattr(ids, "columns")
        super().__init__(base, Inputs([with_index_as_column(ids, base.record.id)] * is_table), plan)
        self.where, self.ids = where, None
        if ids is not None:
            StoredTable(base).check_has_id(option("ids"))
            texts = (self._listed(options) if is_table else Ids.of_values(ids)).read()
            self.ids = pa.chunked_array(texts, pa.string()).drop_null().unique()
            self.plan = plan.reserve(
                self.ids.nbytes + 48 * len(self.ids), "these ids", "delete fewer at a time"
            )

    def _listed(self, options: ReadOptions) -> Ids:
        """The table's id column, or else its only one, which then has no header."""
        name, source = str(self.old.id) if options.id is None else options.id, self.inputs.table
        for header in (True, False) if options.header is None else (options.header,):
            hints = Hints(replace(options, id=name, header=header), plan=self.plan, every_row=True)
            cells = RawColumns(source, hints)
            if options.id is not None or cells.has(name):
                return cells.ids(*cells.resolve([name], "id"))
        if len(cells.names) != 1:
            raise TableError(
                f"The table of ids has no column {quote(name)}. Name the right one with {option('id')}, or "
                "give a file with one id on each line, in quotes if it holds a separator."
            )
        return cells.ids(cells.names[0])

    def identity(self) -> Any:
        return [self.where, None if self.ids is None else xxh3_64_hexdigest(hashes(self.ids).data)]

    @cached_property
    def gone(self) -> Rows:
        if self.ids is None:
            return StoredTable(self.base).where(self.where, range(self.old.rows), self.plan)
        rows, places = Join.of(self.base, self.plan).matches(Ids(lambda: [self.ids]))
        if len(unknown := self.ids.filter(np.bincount(places, minlength=len(self.ids)) == 0)):
            shown = listing(unknown[:10].to_pylist())
            tell(f"The store has no row for {len(unknown):,} of the ids: {shown}.")
        return np.unique(rows)

    def kept_rows(self) -> Rows:
        is_kept = np.ones(self.old.rows, bool)
        is_kept[as_array(self.gone)] = False
        return picked(range(self.old.rows), is_kept)

    def prepare(self) -> Change:
        old, gone = self.old, as_array(self.gone)
        if len(gone) == old.rows:
            raise StoreError(
                f"That would delete all {old.rows:,} rows, and a store cannot be empty. Choose fewer, or "
                "delete the store's folder."
            )
        self.plan = self.plan.reserve(18 * old.rows, "the rows that stay")
        groups, stale = [], list[str]()
        for group, parts in zip(old.columns or (), old.column_parts, strict=True):
            sizes = np.array(group.sizes) - np.diff(gone.searchsorted(parts.edges))
            # An added table no longer has a row for each of the first rows.
            groups.append(replace(group, sizes=tuple(sizes[sizes > 0].tolist()), source=None))
            stale += keys_from(parts, parts.overlapping(range(gone[0], gone[0] + 1)).start)
        for grid in old.grids.values():
            stale += keys_from(grid, gone[0] // grid.chunks[0])
        record = replace(old, rows=old.rows - len(gone), columns=old.columns and tuple(groups))
        return self.change(record, self.old_layer, stale)

    def write(self, draft: Draft) -> None:
        super().write(draft)
        note_deleted_keys(draft, self.base, self.kept_rows(), self.plan)


class Drop(Edit):
    command = "drop"

    def __init__(self, base: Version, plan: Plan, given: list[str]) -> None:
        super().__init__(base, Inputs([]), plan)
        self.given = given

    def identity(self) -> Any:
        return self.given

    @cached_property
    def names(self) -> list[str]:
        """Those that the store holds. One that was left out or dropped before is no error."""
        table = StoredTable(self.base)
        held = {*table.kinds, *(column.name for column in table.schema.stored)}
        given = table.resolve_all(self.given, "The call")
        held &= table.schema.with_dependents(given)
        return [name for name in dict.fromkeys([*given, *table.schema.derived]) if name in held]

    @cached_property
    def _rest(self) -> tuple[Layer, Nodes]:
        return self.without(self.names)

    def kept_nodes(self) -> Nodes:
        return self._rest[1]

    def changed_columns(self) -> Collection[str]:
        return ()

    def prepare(self) -> Change:
        old, layer, names = self.old, self._rest[0], self.names
        if not layer.groups:
            raise StoreError(f"No node would be left without {listing(names)}. Drop fewer columns.")
        schema = layer.schema
        if old.target and old.target.name in names:
            old, schema = replace(old, target=None), replace(schema, target=None, null_label=None)
        if old.id in names:
            old, schema = replace(old, id=None), replace(schema, id=None)
        stale, groups = list(self.moved_bits()), list[Any]()
        stored = [column.name for column in self.old_layer.schema.stored if column.name in names]
        lost = names_by_group(old.columns, stored) if old.columns else []
        for number, (group, parts) in enumerate(zip(old.columns or (), old.column_parts, strict=True)):
            if lost[number] or len(groups) < number:
                stale += keys_from(parts)
            if (rest := tuple(name for name in group.names if name not in names)) or not number:
                groups.append(replace(group, names=rest))
        record = without_derived(replace(old, columns=old.columns and tuple(groups)), schema)
        return self.change(record, replace(layer, schema=schema), stale)
