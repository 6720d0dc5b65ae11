"""New values for a store's cells, by id: late labels, corrections, whole columns and new rows."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore import store
from bitstore.errors import TableError
from bitstore.layer import Layer, fit_layer
from bitstore.layer.growth import crowded_columns
from bitstore.matrix import Nodes
from bitstore.messages import listing, option, quote
from bitstore.runtime import Memory, Plan, tell
from bitstore.schema import INFERRED, Column, Schema, Target
from bitstore.store import Location, Store
from bitstore.store.backends.locations import for_writing
from bitstore.store.format.columns import names_by_group
from bitstore.store.format.record import Batch, Record, StoredTarget
from bitstore.store.format.version import Version
from bitstore.store.format.writer import writing
from bitstore.store.ids import Ids
from bitstore.store.joining import NO_ROW, Join, RawColumns, with_index_as_column
from bitstore.store.operations.chunk_shapes import column_group
from bitstore.store.operations.editing import Edit
from bitstore.store.operations.inputs import Inputs, target_of
from bitstore.store.operations.job import Change
from bitstore.store.operations.rewriting import Patch, nodes_reading
from bitstore.store.table import StoredTable
from bitstore.tables import ReadOptions, Table, name_key, open_table, with_earlier_rows
from bitstore.tables.readers import Hints
from bitstore.tables.retyping import is_other_target, with_other_types


def update(
    location: Location,
    table: Any,
    target: Any = None,
    *,
    insert: bool = False,
    grow: bool = True,
    memory: Memory = None,
    **reading: Any,
) -> Store:
    """Change a store's cells, all or nothing, and open the result.

    Rows are found by the store's id, and only the table's columns change. An empty cell empties the stored
    one. `target` names the column of labels, if the store has no target yet or calls it otherwise. A column
    that is given for every row may have another type. With `insert`, rows with new ids are appended, and
    with `grow`, new values get nodes as in `append`.
    """
    files, plan = for_writing(location), Plan.of(memory)
    inputs = Inputs([with_index_as_column(table, reading.get("id", store.open(location).id_name))])
    with writing(files) as writer:
        job = Update(writer.version(), inputs, plan, target, ReadOptions.of(reading), insert, grow)
        if draft := job.run(writer):
            job.report(draft.record, draft.layer)
        return store.open(location)


@dataclass(frozen=True)
class Matched:
    """A table that has been read like the store's columns, and matched with its rows."""

    table: Table
    rows: np.ndarray
    """The store's row for each of the table's. New ones follow the old."""
    retyped: list[str]
    """The columns that it replaces with another type, perhaps with the target."""


class Update(Edit):
    command = "update"

    def __init__(
        self,
        base: Version,
        inputs: Inputs,
        plan: Plan,
        target: Any,
        options: ReadOptions,
        insert: bool,
        grow: bool,
    ) -> None:
        super().__init__(base, inputs, plan, target)
        self.stored, self.insert = StoredTable(base), insert
        if insert or options.id is not None:
            self.stored.check_has_id(option("insert", True) if insert else option("id"))
        self.options = replace(options, id=self.old.id) if options.id is None else options
        self.grow = grow and self.can_grow

    def identity(self) -> Any:
        return [asdict(self.inputs.batch(self.target, self.options)), self.insert, self.grow]

    # Reading the table

    @cached_property
    def cells(self) -> RawColumns:
        target = self.target if isinstance(self.target, str) else None
        schema = self.old_layer.schema
        hints = Hints(self.options, target, schema, self.plan, not self.insert, schema.rules)
        cells = RawColumns(self.inputs.table, hints)
        name = self.old.id
        if name is not None and name == self.options.id and cells.named and not cells.has(name):
            raise TableError(
                f"Rows are found by the store's id, {quote(name)}, and the table has only "
                f"{listing(cells.names, 30)}. Add that column, or name it with {option('id')}."
            )
        return cells

    @cached_property
    def target_column(self) -> str | None:
        """The table's column of labels."""
        if isinstance(self.target, str | int):
            return self.cells.resolve([self.target], "target")[0]
        own = self.old.target
        if own and self.target is None and self.cells.has(own.name) and not self._is_dropped(own.name):
            return self.cells.resolve([own.name])[0]
        return None

    def _is_dropped(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.cells.resolve(self.options.drop))

    def _like(self) -> Schema:
        """The stored columns that the table has. Without a header it must have them all."""
        schema, cells, labels = self.old_layer.schema, self.cells, self.target_column
        if labels and not self.old.target:
            if (name := self.stored.find(labels)) in self.stored.kinds:
                raise TableError(
                    f"{quote(name)} is a column of the store already. Update it without {option('target')}, "
                    "which you give when you train."
                )
            name = name or labels
            schema = replace(schema, target=name, layout=tuple(dict.fromkeys([*schema.layout, name])))
        absent = {*schema.derived} | {
            name
            for name in (column.name for column in schema.stored)
            if (cells.named and not cells.has(name))
            or self._is_dropped(name)
            or (name == self.old.id and not self.insert)
            or (labels is not None and name_key(name) == name_key(labels))
        }
        like = replace(schema.without(absent), row_cells=None, headerless=not cells.named)
        if like.stored or self.insert or self.options.carry:
            self.stored.check_has_columns("Changing a column other than the target, or inserting a row,")
        return like

    def _open(self, like: Schema, labels: Target | None) -> Table:
        return open_table(
            self.inputs.table,
            target=self.target_column or self.target,
            like=like,
            like_target=labels,
            options=self.options,
            values=True,
            grow=self.grow,
            every_row=not self.insert,
            memory=self.plan,
        )

    @cached_property
    def matched(self) -> Matched:
        like, labels = self._like(), target_of(self.old)
        if labels and labels.task == "classification" and not labels.labels:
            labels = None  # No row has had a label, so these tell the task.
        has_labels = self.target_column or self.target is not None
        if self.cells.named and not (like.stored or has_labels or self.options.carry or self.insert):
            raise self._nothing_to_update()
        may_be_whole = self.cells.named and self.cells.has_rows(self.old.rows)
        if may_be_whole and (found := self._with_other_types(like, labels)):
            return found
        table = self._open(like, labels)
        return Matched(table, self._rows_of(table), [])

    def _with_other_types(self, like: Schema, labels: Target | None) -> Matched | None:
        """None unless the table has every stored row, and calls for another type in some column."""
        source, column, names = self.inputs.table, self.target_column, self.cells.sources[0].names
        options = self.options
        head = next(self.cells.batches([*(each.name for each in like.stored), *filter(None, [column])]))
        like, retyped = with_other_types(source, names, head, like, options, self.plan)
        if labels and column and is_other_target(source, column, head[column], labels, options, self.plan):
            retyped, labels = [*retyped, labels.name], None
        if retyped and self._is_whole(rows := self._rows_of(table := self._open(like, labels))):
            return Matched(table, rows, retyped)
        return None

    def _nothing_to_update(self) -> TableError:
        others = [name for name in self.cells.names if name_key(name) != name_key(self.options.id)]
        if not others:
            return TableError("The table has only the id. Give it the columns that are to change.")
        if derived := [name for name in others if self.stored.find(name) in self.old_layer.schema.derived]:
            return TableError(
                f"The store derives {listing(derived, 3)} itself. Update the columns that it comes from, or "
                "for a related table, drop that and add it again."
            )
        return TableError(
            f"The store has no column {listing(others, 30)}, so nothing would change. If one holds labels, "
            f"name it with {option('target', others[0])}. New columns come by `add`."
        )

    def _is_whole(self, rows: np.ndarray) -> bool:
        return np.count_nonzero(rows < self.old.rows) == self.old.rows

    def _rows_of(self, table: Table) -> np.ndarray:
        join = Join.of(self.base, self.plan.reserve(table.working_bytes, "reading this table"))
        if self.old.id is None:
            join.check_order(self.cells, table.n_rows, (), has_id_option=False)
            return np.arange(table.n_rows)
        rows = join.stored_rows(Ids.of_table(table).cached(join.plan), table.n_rows, self.insert)
        is_new = rows == NO_ROW
        rows[is_new] = self.old.rows + np.arange(np.count_nonzero(is_new))
        return rows

    # What changes

    @cached_property
    def _rest(self) -> tuple[Layer, Nodes]:
        retyped = self.matched.retyped
        return self.without(retyped) if retyped else (self.old_layer, range(self.old.nodes))

    def kept_nodes(self) -> Nodes:
        return self._rest[1]

    def changed_columns(self) -> Collection[str]:
        table, target = self.matched.table, self.old.target
        if self.matched.rows.min() >= self.old.rows:
            return ()
        return [*(c.name for c in table.schema.stored), *([target.name] if target and table.target else ())]

    def patch(self) -> Patch:
        table, rows = self.matched.table, self.matched.rows
        order, arrays = np.argsort(rows), dict[str, Any]()
        self.plan = self.plan.reserve(48 * len(rows), "the rows that change")
        if table.target:
            arrays["target"] = np.concatenate([block.target for block in table.batches()])[order]
        if (is_new := rows >= self.old.rows).any():
            ids = pa.chunked_array(Ids.of_table(table).read()).filter(is_new)
            self.plan = self.plan.reserve(2 * ids.nbytes, "the new ids")
            arrays["ids"] = ids
        return Patch(table, rows[order], order, [column.name for column in table.schema.stored], arrays)

    def prepare(self) -> Change:
        old, (table, rows) = self.old, (self.matched.table, self.matched.rows)
        self._tell_other_columns(table)
        record = replace(old, target=self._target(table))
        if n_new := int(np.count_nonzero(rows >= old.rows)):
            more = column_group(table, old.rows, np.flatnonzero(rows >= old.rows))
            record = replace(
                record,
                rows=old.rows + n_new,
                columns=tuple(group.plus(more) for group in old.columns or ()),
                # No file holds just these rows, so none can be read again for them.
                batches=old.batches.plus(Batch(n_new, (), {}, None, None)),
                moved_batches=len(old.batches) + 1,
            )
        layer = self._layer(self._schema(table, record))
        return self.change(record, layer, self._stale(layer, np.sort(rows[rows < old.rows])))

    def _target(self, table: Table) -> StoredTarget | None:
        old, new = self.old.target, table.target
        if new is None:
            return old
        if old and old.name not in self.matched.retyped:
            self.check_classes(new)
        return StoredTarget(old.name if old else new.name, new.task, new.labels)

    def _schema(self, table: Table, record: Record) -> Schema:
        """The store's schema, with the table's columns as they now are."""
        old, read = self.old_layer.schema, table.schema
        columns: dict[str, Column] = {column.name: column for column in read.stored}
        target = record.target.name if record.target else None
        # Types must also hold the values of the rows that stay as they are.
        promoted, given = (
            with_earlier_rows(read, old),
            [*columns, *([target] if target and table.target else ())],
        )
        typed = read if self._is_whole(self.matched.rows) else promoted
        dtypes = old.dtypes | {name: typed.dtype(name) for name in given}
        if record.id is not None and record.rows > self.old.rows:
            dtypes[record.id] = promoted.dtype(record.id)
        rest = old.without(self.matched.retyped)
        return replace(
            old,
            columns=tuple(columns.pop(column.name, column) for column in old.columns),
            carried=(*(columns.pop(column.name, column) for column in old.carried), *columns.values()),
            layout=tuple(dict.fromkeys([*read.layout, *filter(None, [target])])),
            target=target,
            null_label=None if target in self.matched.retyped else old.null_label,
            styles=read.styles | rest.styles,
            lenient=tuple(sorted({*rest.lenient, *read.lenient})),
            dtypes={name: dtype for name, dtype in dtypes.items() if dtype != INFERRED},
        )

    def _layer(self, schema: Schema) -> Layer:
        layer, table = self._rest[0], self.matched.table

        def read(names: Sequence[str]) -> Table:
            like, source = table.schema.select(names), self.inputs.table
            return open_table(source, like=like, options=self.options, memory=self.plan, quiet=True)

        if self.grow and layer.groups and self._is_whole(self.matched.rows):
            # Their nodes stay, but they get as many again as a new column would.
            crowded = crowded_columns(layer.groups, table, self.plan)
            layer = replace(layer, schema=layer.schema.without(crowded))
        if not layer.groups:
            rows = read([column.name for column in table.schema.columns])
            layer = replace(fit_layer(rows, seed=self.old_layer.seed, plan=self.plan), former=layer.former)
        elif len(layer.schema.columns) < len(schema.columns):
            layer = layer.added(schema, read, self.plan)
        if self.grow and table.schema.columns:
            layer = layer.grown(table, self.plan)
        return replace(layer, schema=schema)

    def _stale(self, layer: Layer, rows: np.ndarray) -> Iterator[str]:
        """The keys of the committed chunks that have a changed cell in these ascending rows."""
        old, table = self.old, self.matched.table
        names, bits = [column.name for column in table.schema.stored], old.grids["bits"]
        yield from self.moved_bits()
        for column in np.unique(nodes_reading(layer, names) // (64 * bits.chunks[1])) if names else ():
            yield from (bits.key((row, column)) for row in np.unique(rows // bits.chunks[0]))
        if table.target and (grid := old.grids.get("target")):
            yield from (grid.key((row,)) for row in np.unique(rows // grid.chunks[0]))
        for parts, own in zip(old.column_parts, names_by_group(old.columns or (), names), strict=True):
            numbers = np.unique(parts.edges.searchsorted(rows, "right") - 1) if own else ()
            yield from (parts.key((number,)) for number in numbers)

    # What the user is told

    def _tell_other_columns(self, table: Table) -> None:
        known: Collection[Any] = [*table.schema.layout, self.options.id, self.target_column]
        keys = set(map(name_key, known))
        unknown = [name for name in self.cells.names if name_key(name) not in keys]
        if self.cells.named and (unknown := [name for name in unknown if not self._is_dropped(name)]):
            tell(f"The store has no column {listing(unknown)}, so it is left out. New columns come by `add`.")

    def report(self, record: Record, layer: Layer) -> None:
        table, retyped, n_new = self.matched.table, self.matched.retyped, record.rows - self.old.rows
        names = [column.name for column in table.schema.stored]
        names += [record.target.name] if table.target and record.target else []
        inserted = f", and inserted {n_new:,}" * bool(n_new)
        tell(f"Updated {listing(names) or 'nothing'} in {table.n_rows - n_new:,} row(s){inserted}.")
        filled = {*names, record.id, *layer.schema.derived}
        if n_new and (absent := [name for name in self.stored.kinds if name not in filled]):
            tell(f"The table lacks {listing(absent)}, which the new rows have as missing.")
        if retyped:
            tell(f"{listing(retyped)} changed type, so models that read or predict it must be trained again.")
        elif record.nodes > self.old.nodes:
            self.tell_growth(layer)
