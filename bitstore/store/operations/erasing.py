"""Erasure: a store that holds nothing of its deleted rows and columns, in place or as a copy of a selection.

A layer holds values of the rows that it was fitted on: levels, words, cut points and quantiles. To hide them
behind hashes would not do, since such values can be guessed. So the layer is fitted again on the rows that
are left. Models keep their own layers, and with them encode the stored columns.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from bitstore import history
from bitstore.errors import StoreError
from bitstore.layer import Layer, fit_layer, holds_other_values
from bitstore.matrix import Rows
from bitstore.messages import option
from bitstore.runtime import Plan, tell
from bitstore.schema import BOOLEAN_LEVELS, Column, Schema
from bitstore.store import ColumnNames, Conditions, Store, as_names
from bitstore.store.backends.files import HASHED
from bitstore.store.derived.deriving import derive, prune_related
from bitstore.store.derived.orphans import without_orphans
from bitstore.store.derived.relations import DELETED, related_schema, relations_of, without_derived
from bitstore.store.format import log
from bitstore.store.format.columns import StoredColumns, StoredRows
from bitstore.store.format.record import CACHE, ColumnGroup, Commit, Record, StoredTarget
from bitstore.store.format.version import Version, with_layer
from bitstore.store.format.writer import Draft, Writer
from bitstore.store.ids import write_index
from bitstore.store.operations.building import under_schema
from bitstore.store.operations.encoding import Encoding, Pending
from bitstore.store.operations.job import OVERWRITTEN, Change, Forget, Job
from bitstore.store.operations.rewriting import Rewriter, read_rows
from bitstore.store.table import FRAME_ROWS, StoredTable, within
from bitstore.tables import Block, Table, open_stored, stored_names

ERASING = "erasing"
"""The note of a deletion that is to be erased next: its digest and version. A rerun then deletes no more."""


def check_erasable(version: Version) -> None:
    """Refuse a store whose layer holds its rows' values, and cannot be fitted again."""
    if not (version.record.columns or version.record.layer.borrowed):
        raise StoreError(
            f"The layer of {version.files} holds values of the rows that it was fitted on, and without the "
            "table's columns it cannot be fitted again. Build a store from the rows that are to stay; or, "
            "before any are deleted, store the columns with `bitstore add STORE FILE...`."
        )


def erase(writer: Writer, plan: Plan, keep: int = 1) -> None:
    """Forget all but the last `keep` versions, and with them all trace of what only those held.

    Right after another job of this writer, that job's version is amended. Otherwise one may be added.
    """
    base = writer.version()
    record, oldest = base.record, base.number - keep + 1
    is_due = keep == 1 or (0 < record.deleted_at <= oldest and bool(record.columns))
    job = Erase(base, plan, keep, amends=writer.committed) if record.edited and is_due else None
    if job and (record.deleted_at or job.remains.has_unused_values):
        writer.recovered = None  # That was the deletion, whose digest this job shares.
        job.run(writer)
        if keep > 1:
            tell(
                "The earlier versions that are kept have a layer which has seen the deleted data. To erase "
                f"that too, use {option('keep', 1)}."
            )
        if record.layer.borrowed:
            tell(
                "The layer stays as it came from another store, with the levels and words of that one's rows."
            )
    elif oldest > base.commit.oldest:
        Forget(base, plan, oldest).run(writer)


@dataclass(frozen=True)
class _Piece:
    """Some rows of a run of stored ones."""

    run: StoredRows
    rows: Rows

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    def read(self, names: list[str]) -> Iterator[pa.Table]:
        return read_rows(self.run, self.rows, names)


class Remains:
    """The record and the layer of a store that has only these rows of a version, and not these columns."""

    def __init__(self, source: Version, rows: Rows, without: Collection[str], plan: Plan) -> None:
        self.source, self.rows, self.plan, self.stored = source, rows, plan, StoredTable(source)
        self.lacks_rows = source.record.lacks_rows or len(rows) < source.record.rows
        if self.lacks_rows:
            check_erasable(source)
        self.without = source.layer.schema.with_dependents([*without, *self._shares_of_lost_classes()])

    @cached_property
    def related(self) -> dict[str, tuple[history.Rows, Schema]]:
        """What is left of the related tables that lose rows."""
        found = {}
        for relation in relations_of(self.source.record):
            if relation.table and (rows := without_orphans(self.source, relation, self.rows, self.plan)):
                found[relation.name] = rows, _with_values_of(rows, related_schema(self.source, relation))
        return found

    def _shares_of_lost_classes(self) -> Iterator[str]:
        """The columns of history that are named after a class which no row has."""

        @cache
        def classes(table: str | None, name: str) -> set[str] | None:
            labels: Sequence[Any]
            if table in self.related and (column := self.related[table][1].column(name)).kind == "category":
                labels = column.levels
            elif table is None and self.stored.kinds[name] == "category":
                target, codes = self.stored.column(name, self.rows, "classification", self.plan)
                labels = [target.labels[code] for code in np.unique(codes[codes >= 0])]
            else:
                return None
            return {str(label).casefold() for label in labels}

        for relation in relations_of(self.source.record):
            for column in relation.history.columns if relation.history else ():
                left = classes(column.table, column.source) if column.level else None
                if left is not None and str(column.level).casefold() not in left:
                    yield column.name

    @property
    def changes_history(self) -> bool:
        """Whether the rows that are left out were in the past of those that stay."""
        return len(self.rows) < self.source.record.rows and any(
            derived.table is None for derived in self.schema.derived.values()
        )

    def table(self, schema: Schema) -> Table:
        names = stored_names(schema, [column.name for column in schema.columns])
        runs = StoredColumns.of(self.source).runs(range(self.rows[0], self.rows[-1] + 1), names)
        return open_stored(schema, [_Piece(run, within(self.rows, run.rows)) for run in runs])

    @cached_property
    def target(self) -> tuple[StoredTarget | None, np.ndarray | None]:
        """With only the classes that occur, and then the new code of each old one."""
        target = self.source.record.target
        if target is None or target.name in self.without:
            return None, None
        is_used = np.zeros(len(target.labels) + 1, bool)
        for start in range(0, len(self.rows) if target.labels else 0, FRAME_ROWS):
            is_used[self.stored.own_target(self.rows[start : start + FRAME_ROWS])[1]] = True
        if is_used[:-1].all():
            return target, None
        labels = tuple(label for label, used in zip(target.labels, is_used, strict=False) if used)
        return replace(target, labels=labels), np.cumsum(is_used[:-1], dtype=np.int32) - 1

    @cached_property
    def schema(self) -> Schema:
        """With only the levels that occur. Those of a borrowed layer are its lender's."""
        schema, record, target = self.source.layer.schema, self.source.record, self.target[0]
        schema = replace(
            schema.without(self.without),
            target=None if schema.target in self.without else schema.target,
            id=None if schema.id in self.without else schema.id,
        )
        if schema.null_label is not None and not (target and schema.null_label in target.labels):
            schema = replace(schema, null_label=None)
        orders = {name: self._order(name) for name, dtype in schema.dtypes.items() if dtype.order}
        dtypes = {name: replace(dtype, order=orders.get(name, ())) for name, dtype in schema.dtypes.items()}
        if not record.columns:
            return replace(schema, dtypes=dtypes)
        columns = schema.columns if record.layer.borrowed else self._used(schema)
        carried = self._used(replace(schema, columns=schema.carried, rules=schema.rules.for_carried))
        return replace(schema, columns=columns, carried=carried, dtypes=dtypes)

    def _order(self, name: str) -> tuple[str, ...]:
        """The categories of an ordered categorical that occur."""
        if derived := self.source.layer.schema.derived.get(name):
            if derived.table in self.related:
                return self.related[derived.table][1].dtype(str(derived.column)).order
            return self.source.layer.schema.dtype(name).order
        frames = self.stored.frames([name], self.rows, self.plan) if name in self.stored.kinds else ()
        used = {value for frame in frames for value in frame[name].dropna().unique()}
        return tuple(value for value in self.source.layer.schema.dtype(name).order if value in used)

    def _used(self, schema: Schema) -> tuple[Column, ...]:
        """The schema's columns without the levels that no row has. Looked-up ones are their table's."""
        own = schema.select(column.name for column in schema.columns if not column.derived)
        used = _used_levels(own, lambda coded: self.stored.blocks(self.rows, coded, self.plan))
        for column in schema.columns:
            if (derived := column.derived) and not derived.is_summary and derived.table in self.related:
                theirs = self.related[derived.table][1].column(str(derived.column))
                used[column.name] = replace(theirs, name=column.name, derived=derived)
        return tuple(used.get(column.name, column) for column in schema.columns)

    @property
    def has_unused_values(self) -> bool:
        """Whether the store knows a level, class, word or number that no row has, as after a correction."""
        if not self.source.record.columns:
            return False
        old, new, recoded = self.source.layer.schema, self.schema, self.target[1]
        is_same = new.stored == old.stored and new.dtypes == old.dtypes and recoded is None
        return not is_same or self._layer_holds_overwritten

    @cached_property
    def _layer_holds_overwritten(self) -> bool:
        record, layer = self.source.record, self.source.layer
        names = layer.schema.with_dependents(record.notes.get(OVERWRITTEN, ())) - self.without
        schema = layer.schema.select(column.name for column in layer.schema.columns if column.name in names)
        if record.layer.borrowed or not (schema.columns and record.columns):
            return False
        return holds_other_values(layer, schema, self.stored.blocks(self.rows, schema, self.plan))

    @cached_property
    def layer(self) -> tuple[Layer, np.ndarray | None]:
        """The layer, and the source's number for each of its nodes; or None if it was fitted again."""
        old, record = self.source.layer, self.source.record
        layer, nodes = old.without(self.without)
        is_clean = not self.lacks_rows and self.schema.columns == layer.schema.columns
        if layer.groups and (record.layer.borrowed or (is_clean and not self._layer_holds_overwritten)):
            groups = tuple(replace(group, schema=_plain(group.schema)) for group in layer.groups)
            return replace(layer, schema=self.schema, groups=groups), nodes
        n_nodes = None if record.default_nodes == record.nodes and old.kind == "mixed" else record.nodes
        new = fit_layer(self.table(self.schema), n_nodes, old.kind, old.seed, old.scale, plan=self.plan)
        former = tuple(dict.fromkeys((*old.former, old.identity)))
        return replace(new, schema=self.schema, former=former), None

    def record(self, layer: Layer) -> Record:
        old, groups = self.source.record, list[ColumnGroup]()
        for group, parts in zip(old.columns or (), old.column_parts, strict=True):
            names = tuple(name for name in group.names if name not in self.without)
            sizes = (len(within(self.rows, parts.rows(number))) for (number,) in parts.indices())
            if names or not groups:
                groups.append(replace(group, sizes=tuple(filter(None, sizes)), names=names))
        is_refitted = self.layer[1] is None
        is_default = is_refitted and old.default_nodes == old.nodes
        record = replace(
            old,
            rows=len(self.rows),
            files={name: at for name, at in old.files.items() if not name.endswith(f"/{DELETED}")},
            notes={name: note for name, note in old.notes.items() if name not in (ERASING, OVERWRITTEN)},
            layer=replace(
                old.layer, identity=layer.identity, borrowed=old.layer.borrowed and not is_refitted
            ),
            target=self.target[0],
            id=None if old.id in self.without else old.id,
            columns=old.columns and tuple(groups),
            default_nodes=layer.n_nodes if is_default else old.default_nodes,
        )
        record = without_derived(record, layer.schema)
        return with_layer(record.without_caches().without_sources(), layer)

    def write(self, draft: Draft) -> None:
        nodes = self.layer[1]
        nodes = np.empty(0, np.int64) if nodes is None else nodes[: draft.record.nodes]
        rewriter = Rewriter(draft, self.source, self.rows, nodes, self.plan)
        rewriter.write_values(self.target[1])
        prune_related(draft, self.source, self.related)
        for name, digest in draft.record.files.items():
            if not draft.checksums[HASHED][draft.record.hashed.digests.index(digest)]:
                draft.keep(name, self.source.file(name))
        derive(draft, self.plan)
        if self.changes_history:  # The layer has seen the old values.
            old, schema = draft.layer, draft.layer.schema
            settings = (old.n_nodes, old.kind, old.seed, old.scale)
            layer = fit_layer(draft.columns().table(schema), *settings, plan=self.plan)
            layer = replace(layer, schema=schema, former=old.former)
            record = replace(draft.record, layer=replace(draft.record.layer, identity=layer.identity))
            draft.grow(with_layer(record, layer), layer)
            Encoding(draft, self.plan).from_columns(range(draft.record.rows))
        elif len(nodes):
            rewriter.write_bits()
        else:  # From the source's columns, since a copy of bits only has none.
            pending = Pending.of(draft, range(draft.record.rows), values=False)
            Encoding(draft, self.plan).from_tables(pending, {0: self.table(draft.layer.schema)})
        write_index(draft, self.plan)


def _used_levels(schema: Schema, read: Callable[[Schema], Iterable[Block]]) -> dict[str, Column]:
    """The schema's columns that have levels, with only those that occur in the blocks."""
    coded = schema.select(column.name for column in schema.columns if column.levels)
    is_used = {column.name: np.zeros(len(column.levels) + 2, bool) for column in coded.columns}
    for block in read(coded) if is_used else ():
        for name, place in coded.code_index.items():
            is_used[name][block.codes[:, place]] = True

    def pruned(column: Column) -> Column:
        fixed = BOOLEAN_LEVELS if column.kind == "boolean" else ()
        pairs = zip(column.levels, is_used[column.name], strict=False)
        levels = tuple(level for level, used in pairs if used or level in fixed)
        null_means = tuple(level for level in column.null_means if not level or level in levels)
        return replace(column, levels=levels, null_means=null_means)

    return {column.name: pruned(column) for column in coded.columns}


def _with_values_of(rows: history.Rows, schema: Schema) -> Schema:
    """A related table's schema, with only the levels and categories that these rows have."""

    def read(coded: Schema) -> Iterable[Block]:
        return open_stored(coded, [rows]).batches()

    def order(name: str, known: tuple[str, ...]) -> tuple[str, ...]:
        used = {str(value) for part in rows.read([name]) for value in part[name].unique().to_pylist()}
        return tuple(value for value in known if str(value) in used)

    carried = replace(schema, columns=schema.carried, rules=schema.rules.for_carried)
    used = _used_levels(schema, read) | _used_levels(carried, read)
    orders = {name: replace(d, order=order(name, d.order)) for name, d in schema.dtypes.items() if d.order}
    return replace(schema.updated(used.values()), dtypes=schema.dtypes | orders)


def _plain(schema: Schema) -> Schema:
    """A group's own schema without what it says of carried columns, types and labels, which no node reads."""
    return replace(schema, carried=(), dtypes={}, null_label=None)


class Erase(Job):
    command, rewrites = "erase", True
    base: Version

    def __init__(self, base: Version, plan: Plan, keep: int, amends: bool) -> None:
        super().__init__(base, plan)
        self.keep, self.amends = keep, amends
        self.remains = Remains(base, range(base.record.rows), (), plan)

    def identity(self) -> Any:
        return self.keep

    @cached_property
    def digest(self) -> str:
        """That of the command as a whole, if it began with a deletion."""
        digest, version = self.base.record.notes.get(ERASING, ("", 0))
        return digest if version == self.base.number and self.keep == 1 else super().digest

    def prepare(self) -> Change:
        layer, nodes = self.remains.layer
        record = self.remains.record(layer)
        grids = [record.grids["bits"]] if nodes is None or self.remains.without else []
        grids += [] if self.remains.target[1] is None else [record.grids["target"]]
        return Change(record, layer, {grid.key(index) for grid in grids for index in grid.indices()})

    def write(self, draft: Draft) -> None:
        self.remains.write(draft)

    def describe(self, draft: Draft, commit: Commit) -> Commit:
        if self.keep > 1:
            commit = super().describe(draft, commit)
            return log.forgetting(draft.files, commit, commit.version - self.keep + 1)
        old = self.base.commit
        commit = commit.stamped(old.version + (not self.amends), old.command if self.amends else self.command)
        return replace(commit, oldest=commit.version, sweeps=True)


def narrowed(record: Record, whole: Layer, nodes: int | None, bits_only: bool) -> Change:
    """A copy with only the first nodes, or with no columns."""
    if bits_only:
        caches = {name: digest for name, digest in record.files.items() if name.startswith(CACHE)}
        record = replace(record, columns=(), files=caches, notes={})
    layer = whole if nodes is None else whole.prefix(whole.at_most(nodes))
    # The columns whose nodes are cut off stay, as carried ones.
    layer = under_schema(layer, whole.schema, carried=bool(record.columns))
    return Change(with_layer(record, layer), layer)


class CopyRemains(Job):
    """A copy of a selection, or of a store from which something was deleted."""

    command = "copy"

    def __init__(self, remains: Remains, nodes: int | None, bits_only: bool, overwrite: bool) -> None:
        super().__init__(None, remains.plan, overwrite)
        self.remains, self.nodes, self.bits_only = remains, nodes, bits_only

    @classmethod
    def of(
        cls,
        source: Version,
        where: Conditions,
        without: ColumnNames,
        nodes: int | None,
        bits_only: bool,
        overwrite: bool,
        plan: Plan,
    ) -> "CopyRemains":
        table = StoredTable(source)
        rows = Store(table).select(where=where, memory=plan).rows
        names = table.schema.with_dependents(table.resolve_all(as_names(without), option("without")))
        if all(column.name in names for column in table.schema.columns):
            raise StoreError(f"{option('without')} leaves no column to feed the layer. Leave fewer out.")
        return cls(Remains(source, rows, names, plan), nodes, bits_only, overwrite)

    def identity(self) -> Any:
        remains, rows = self.remains, self.remains.rows
        chosen = repr(rows) if isinstance(rows, range) else xxh3_64_hexdigest(rows.data)
        return [remains.source.commit.checksums, chosen, sorted(remains.without), self.nodes, self.bits_only]

    def prepare(self) -> Change:
        if self.bits_only and self.remains.changes_history:
            raise StoreError(
                f"The history of the chosen rows is computed from their columns. Copy with {option('where')} "
                f"first, and that copy with {option('bits_only', True)}."
            )
        whole = self.remains.layer[0]
        return narrowed(self.remains.record(whole), whole, self.nodes, self.bits_only)

    def write(self, draft: Draft) -> None:
        self.remains.write(draft)
