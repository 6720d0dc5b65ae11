"""More columns for a store, and their nodes."""

from dataclasses import asdict, replace
from functools import reduce
from typing import Any

from bitstore import store
from bitstore.errors import StoreError, TableError
from bitstore.messages import listing, option, quote
from bitstore.runtime import Memory, Plan, tell
from bitstore.schema import Schema
from bitstore.store import Location, Store
from bitstore.store.backends.locations import for_writing
from bitstore.store.format.record import Batches, ColumnGroup
from bitstore.store.format.version import Version, with_layer
from bitstore.store.format.writer import Draft, writing
from bitstore.store.joining import Join, RawColumns, with_index_as_column
from bitstore.store.operations.chunk_shapes import column_group
from bitstore.store.operations.inputs import Inputs, as_read
from bitstore.store.operations.job import Change
from bitstore.store.operations.relating import AddHistory, AddRelated, Entities, Key, Timeline, tell_added
from bitstore.store.operations.table_job import InPlaceJob, check_unedited
from bitstore.tables import ReadOptions, Table, has_column, name_key, open_table, with_earlier_rows


def add(
    location: Location,
    table: Any = None,
    *,
    on: Key | None = None,
    time: str | None = None,
    entity: Entities = None,
    gap: Any = None,
    name: str | None = None,
    memory: Memory = None,
    **reading: Any,
) -> Store:
    """Add a table's columns to a store, all or nothing, and open the result. Only their nodes are computed.

    The table has one row for each stored row. They are joined by the store's id if the table has that column,
    and otherwise by their order. `reading` takes the fields of `ReadOptions`, such as `carry` and `drop`.

    With `on`, the table is a lookup with one row for each key, or with `time` too a table of events, which
    are summarised as of each row's time. The store keeps it under `name`, by default its file's. A key may be
    a list of columns, and "ours=theirs" joins columns of different names. With no table, `time`, `entity` and
    `gap` give the store its own history, as in `build`.

    A store that does not hold its own columns gains them when `table` is the list of all its sources.
    """
    files, plan = for_writing(location), Plan.of(memory)
    if table is None or any(given is not None for given in (on, time, entity, gap, name)):
        return _add_derived(location, table, on, time, entity, gap, name, plan, reading)
    id_name = reading.get("id", store.open(location).id_name)
    inputs = Inputs.of_several(with_index_as_column(table, id_name))
    with writing(files) as writer:
        base = writer.version()
        old = base.record
        if old.columns and not old.edited and inputs.hold_all(old.batches) and not reading:
            tell(
                f"{files} was made from this table. To add a column that was left out, give the others "
                f"to {option('drop')}."
            )
        elif old.columns:
            job = Add(base, inputs, plan, ReadOptions.of(reading))
            if not old.edited and any(group.source == job.source for group in old.columns):
                tell(f"{files} holds these columns already.")
            elif (draft := job.run(writer)) and draft.record.columns:
                names, n_nodes = draft.record.columns[-1].names, draft.record.nodes - old.nodes
                order = "row order" if job.options.id is None else quote(old.id)
                tell(f"Added {listing(names)}, joined by {order}, with {n_nodes:,} new nodes.")
        elif any(map(inputs.hold, old.batches)):
            inputs.check_stored_in(old)
            StoreColumns(base, inputs, plan).run(writer)
            tell(
                f"{files} now holds the table's columns. A copy with {option('bits_only', True)} leaves "
                "them out."
            )
        else:
            raise StoreError(
                f"New columns are paired with the old ones, which {files} does not hold. First give it every "
                "file that was built and appended: `bitstore add STORE FILE...`."
            )
        return store.open(location)


def _add_derived(
    location: Location,
    table: Any,
    on: Key | None,
    time: str | None,
    entity: Entities,
    gap: Any,
    name: str | None,
    plan: Plan,
    reading: dict[str, Any],
) -> Store:
    schema, timeline = store.open(location).layer.schema, None
    if table is None:
        timeline = Timeline.of(time or schema.time, entity, gap) if time or entity or gap else None
        if timeline is None or on is not None or name is not None or reading:
            raise TableError(
                f"Give a table to add, or else only {option('time')}, {option('entity')} and "
                f"{option('gap')}, for the store's own history."
            )
    elif on is None or entity is not None:
        raise TableError(
            f"A related table is joined by {option('on')}. For the store's own history, give "
            f"{option('time')} and {option('entity')} with no table."
        )
    with writing(for_writing(location)) as writer:
        job: AddHistory | AddRelated
        if timeline:
            job = AddHistory(writer.version(), plan, timeline)
        else:
            inputs, options = Inputs([with_index_as_column(table, on)]), ReadOptions.of(reading)
            job = AddRelated(writer.version(), inputs, plan, options, on or (), time, gap, name)
        if job.is_done:
            tell(f"{writer.files} holds these columns already.")
        elif draft := job.run(writer):
            tell_added(draft, job.old)
        return store.open(location)


class Add(InPlaceJob):
    """The new nodes are fitted on the new columns once those are stored, so the layer grows midway."""

    command = "add"

    def __init__(self, base: Version, inputs: Inputs, plan: Plan, options: ReadOptions) -> None:
        super().__init__(base, inputs, plan)
        id_name = self.old.id
        if id_name is None and options.id is not None:
            raise TableError(
                f"The store has no id to join by. Leave {option('id')} out, and give the rows in the "
                "store's order."
            )
        by_id = replace(options, id=id_name)
        if id_name and options.id is None and has_column(inputs.table, id_name, by_id, self.plan):
            options = by_id
        self.options, self.source = options, replace(inputs.batch(None, options), rows=self.old.rows)

    def identity(self) -> Any:
        return asdict(self.source)

    def prepare(self) -> Change:
        old, source, groups = self.old, self.inputs.table, self.old.columns or ()
        # By the layer's own rules, since `append` will read these columns by them.
        table = open_table(
            source, options=self.options, memory=self.plan, rules=self.old_layer.schema.rules, values=True
        )
        layer, join = replace(self.old_layer, schema=self._joined(table)), Join.of(self.base, self.plan)
        if self.options.id is None:
            cells = RawColumns.of(source, self.options, table)
            join.check_order(cells, table.n_rows, cells.resolve(self.options.drop), has_id_option=True)
        rows = join.rows_of(table)
        self.added[len(groups)] = table, rows
        names = tuple(column.name for column in table.schema.stored)
        group = replace(column_group(table, order=rows), names=names, source=as_read(self.source, table))
        return Change(with_layer(replace(old, columns=(*groups, group)), layer), layer)

    def _joined(self, table: Table) -> Schema:
        """The schema with the new columns, or a refusal."""
        schema, target = self.old_layer.schema, self.old.target
        taken = [*(column.name for column in schema.stored), self.old.id, target and target.name]
        keys = {name_key(name) for name in taken if name is not None}
        if existing := [column.name for column in table.schema.stored if name_key(column.name) in keys]:
            raise TableError(
                f"The store has {listing(existing)} already, and a column is never replaced. Rename the new "
                f"one, or leave it out with {option('drop', existing[0])}."
            )
        if table.schema.row_cells is not None:
            raise TableError(
                "A sparse table cannot be added to a store. Give its columns in a frame or a CSV file."
            )
        if self.old_layer.kind == "dense" and table.schema.columns:
            raise StoreError(
                "Every node of a dense store reads every column, so none can be added to its bits. Keep the "
                f"column beside them with {option('carry')}, or build the store again."
            )
        return schema.joined(table.schema)

    def write_values(self, draft: Draft) -> None:
        super().write_values(draft)
        self.add_nodes(draft)


class StoreColumns(InPlaceJob):
    """Stores the columns in a store that has only their bits, from all that was built and appended."""

    command = "add"

    def identity(self) -> Any:
        return []

    def prepare(self) -> Change:
        check_unedited(self.base)
        # The store does not list its carried columns, and no recipe has them, so each batch is scanned.
        old = replace(
            self.old, batches=Batches(tuple(replace(batch, recipe=None) for batch in self.old.batches))
        )
        schema, starts = self.old_layer.schema, [rows.start for rows in old.batch_rows.values()]
        for number in range(len(old.batches)):
            self.tables[number] = table = self.inputs.read_batch(old, number, schema, self.plan, values=True)
            dtypes = (with_earlier_rows(table.schema, schema) if number else table.schema).dtypes
            schema = replace(schema, carried=table.schema.carried, dtypes=dtypes)
        tables, layer = list(self.tables.values()), replace(self.old_layer, schema=schema)
        group = reduce(ColumnGroup.plus, map(column_group, tables, starts))
        record = replace(old, batches=Batches(tuple(map(as_read, old.batches, tables))), columns=(group,))
        # Writing these bits again, from the columns, proves that the cells are read now as they were then.
        bits = old.grids["bits"]
        return Change(with_layer(record, layer), layer, {bits.key((row, 0)) for row in range(bits.counts[0])})
