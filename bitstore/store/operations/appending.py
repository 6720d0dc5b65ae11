"""More rows for a store, and the nodes that their new values need."""

import math
from dataclasses import asdict, replace
from typing import Any

from bitstore import store
from bitstore.errors import StoreError, TableError
from bitstore.layer.features import SMALL_STEP
from bitstore.messages import listing, option, quote
from bitstore.runtime import Memory, Plan, tell
from bitstore.store import Location, Store
from bitstore.store.backends.locations import for_writing
from bitstore.store.format.version import Version, with_layer
from bitstore.store.format.writer import Draft, writing
from bitstore.store.ids import LOOKUP_BYTES, Ids
from bitstore.store.joining import RawColumns
from bitstore.store.operations.chunk_shapes import column_group
from bitstore.store.operations.inputs import Inputs, as_read, target_of
from bitstore.store.operations.job import Change
from bitstore.store.operations.relating import AppendRelated
from bitstore.store.operations.table_job import InPlaceJob
from bitstore.tables import ReadOptions, Table, name_key, open_table, with_earlier_rows

# Each time the store has grown by this factor, the rows since the last time may get nodes together. That
# serves history, whose counts pass their range with nearly every row, and appends too small to show a drift.
_GROWTH_STEP = 1.1
# So a small append gets cuts of its own only for a jump, which no steady drift makes between two steps.
_JUMP = 1 / 4


def append(
    location: Location,
    table: Any,
    target: Any = None,
    *,
    to: str | None = None,
    again: bool = False,
    grow: bool = True,
    memory: Memory = None,
    **reading: Any,
) -> Store:
    """Add a table's rows to a store, all or nothing, and open the result.

    Columns, the target and the id are found by their stored names; `target` names another column, or holds
    the labels. New classes are added. With `grow`, new levels and values past a column's old range get nodes
    of their own, after the old ones. Unless `again`, a file that the store already holds is refused, and
    so is an id that would stand twice in a store whose ids have all differed.

    The rows get their history and related values from the store, and late ones correct the history of the
    rows after them. With `to`, the rows go to the related table of that name.
    """
    files, plan = for_writing(location), Plan.of(memory)
    store.open(location)
    inputs = Inputs([table])
    with writing(files) as writer:
        job: InPlaceJob
        if to is None:
            job = Append(writer.version(), inputs, plan, target, reading, again, grow)
        elif target is None:
            job = AppendRelated(writer.version(), inputs, plan, ReadOptions.of(reading), to, again, grow)
        else:
            raise TableError(f"A related table has no target. Leave {option('target')} out.")
        if (draft := job.run(writer)) and draft.record.nodes > job.old.nodes:
            job.tell_growth(draft.layer)
        return store.open(location)


class Append(InPlaceJob):
    command = "append"

    def __init__(
        self,
        base: Version,
        inputs: Inputs,
        plan: Plan,
        target: Any,
        reading: dict[str, Any],
        again: bool,
        grow: bool,
    ) -> None:
        super().__init__(base, inputs, plan, target)
        self.options = ReadOptions.of({"id": self.old.id} | reading)
        self.batch, self.again, self.grow = inputs.batch(target, self.options), again, grow

    def identity(self) -> Any:
        return [asdict(self.batch), self.grow]

    def prepare(self) -> Change:
        old, before = self.old, self.old_layer
        # The rows of a known file may have been deleted since, which only their ids can tell.
        if not self.again and not (old.moved_batches and old.id is not None):
            self._check_new_files()
        grow = self.grow and self.can_grow
        self.tables[len(old.batches)] = table = open_table(
            self.inputs.table,
            target=self.target,
            like=before.schema.without(derived) if (derived := before.schema.derived) else before.schema,
            like_target=target_of(old),
            options=self.options,
            memory=self.plan,
            values=bool(old.columns),
            grow=grow,
        )
        cells = RawColumns.of(self.inputs.table, self.options, table)
        dropped = set(map(name_key, cells.resolve(self.options.drop)))
        self._check_columns(table, dropped)
        if old.id is not None and not self.again:
            self._check_new_ids(table)
        self._tell_other_columns(table, cells, dropped)
        if table.target:
            self.check_classes(table.target)
        schema = with_earlier_rows(table.schema, before.schema)
        if derived:
            columns, carried = before.schema.updated(schema.stored).columns, before.schema.carried
            schema = replace(
                schema, columns=columns, carried=(*schema.carried, *(c for c in carried if c.derived))
            )
        layer = before.grown(table, self.plan, _JUMP) if grow and not derived else before
        layer = replace(layer, schema=schema)
        more = old.columns and column_group(table, old.rows)
        record = replace(
            old,
            rows=old.rows + table.n_rows,
            target=replace(old.target, labels=table.target.labels) if old.target and table.target else None,
            batches=old.batches.plus(as_read(self.batch, table)),
            columns=tuple(group.plus(more) for group in old.columns or ()) if more else old.columns,
        )
        return Change(with_layer(record, layer), layer)

    def write(self, draft: Draft) -> None:
        is_small = draft.record.rows - self.old.rows < SMALL_STEP * draft.record.rows
        if is_small and not self.derives(draft) and (rows := self._since_last_step(draft)):
            self.write_values(draft)
            self.grow_nodes(draft, draft.layer.schema, rows)
        super().write(draft)

    def write_derived(self, draft: Draft) -> None:
        """The layer can grow only now, since the new rows' derived values may be new too."""
        super().write_derived(draft)
        schema = draft.layer.schema
        if rows := self._since_last_step(draft):
            self.grow_nodes(draft, schema, rows)
        elif self.grow and self.can_grow:
            summaries = {name for name, derived in schema.derived.items() if derived.is_summary}
            self.grow_nodes(draft, schema.without(summaries), range(self.old.rows, draft.record.rows))

    def _since_last_step(self, draft: Draft) -> range | None:
        """The rows that may get nodes together, if this append takes the store past a step."""
        before, after = (int(math.log(record.rows, _GROWTH_STEP)) for record in (self.old, draft.record))
        if after > before and self.grow and self.can_grow:
            return range(min(self.old.rows, int(_GROWTH_STEP**before)), draft.record.rows)
        return None

    def _check_new_files(self) -> None:
        seen = self.inputs.among(self.old.batches.candidates(self.inputs.fingerprints))
        for position, file in enumerate(self.inputs.fingerprints):
            if file in seen:
                raise StoreError(
                    f"{self.inputs.name(position)} is in the store already, or is given twice. To add the "
                    f"same rows again, use {option('again', True)}."
                )
            seen.add(file)

    def _check_columns(self, table: Table, dropped: set[str]) -> None:
        old = self.old
        if table.id_name is not None and name_key(table.id_name) in dropped:
            raise TableError(
                f"Column {quote(table.id_name)} is the store's id, so it cannot be dropped. For rows that "
                "are to have no id, leave its cells empty."
            )
        if old.target and not table.target:
            raise TableError(
                f"The new rows lack the store's target, {old.target.name!r}. Add that column, with empty "
                f"cells for rows that have no label, or name another with {option('target')}."
            )
        for keyword, given, stored in (("target", table.target, old.target), ("id", table.id_name, old.id)):
            if (given is None) != (stored is None):
                raise TableError(
                    f"The store was built with{'out' * (stored is None)} {option(keyword)}, and new rows "
                    "must be too."
                )

    def _check_new_ids(self, table: Table) -> None:
        """The store's own ids are searched for repeats only once a new one has been found to repeat."""
        plan = self.plan.reserve(table.working_bytes + LOOKUP_BYTES, "checking the ids")
        stored, new = Ids.of_store(self.base), Ids.of_table(table).cached(plan)
        matches = stored.without_zero_decimals().find(new.without_zero_decimals(), plan)
        if match := next(matches, None):
            row, place = int(match[1].min()), "is in the store already"
        elif (repeat := new.first_repeat(plan)) is not None:
            row, place = repeat, "is repeated among the new rows"
        else:
            return
        del matches
        self._check_new_files()
        if stored.first_repeat(plan) is None:
            raise TableError(
                f"The {quote(self.old.id)} {quote(new.at(row))}, in row {row + 1:,} of the table, {place}, "
                "and no stored id stands twice so far. Take such rows out. If ids may repeat in this store, "
                f"use {option('again', True)}."
            )

    def _tell_other_columns(self, table: Table, cells: RawColumns, dropped: set[str]) -> None:
        """Name the carried columns that the new rows lack, and their columns that the store never saw."""
        schema = table.schema
        if schema.headerless or not cells.named:
            return
        present = set(map(name_key, cells.names))
        if absent := [column.name for column in schema.carried if name_key(column.name) not in present]:
            tell(f"The new rows lack the carried {listing(absent)}, so it is stored as missing for them.")
        roles = [table.id_name, table.target and table.target.name]
        keys = dropped | set(
            map(name_key, [*schema.layout, *(column.name for column in schema.stored), *roles])
        )
        keys.update(map(name_key, self.old_layer.schema.derived))
        if new := [name for name in cells.names if name_key(name) not in keys]:
            keep = f" To keep its values, append with {option('carry', new[0])}." * bool(self.old.columns)
            tell(f"The store has no column {listing(new)}, so it is left out of the new rows.{keep}")
