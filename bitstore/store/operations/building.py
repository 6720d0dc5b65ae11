"""From a table to a new store."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import chain
from typing import Any, NoReturn

from bitstore import store
from bitstore.errors import BitstoreError, LayerMismatchError, TableError
from bitstore.io.outputs import check_apart
from bitstore.layer import DEFAULT_KIND, Layer, check_settings, fit_layer, rules_for
from bitstore.messages import option
from bitstore.runtime import Memory, Plan, tell
from bitstore.schema import Schema, Target
from bitstore.store import Location, Store
from bitstore.store.backends.locations import for_writing
from bitstore.store.derived.relations import relations_of
from bitstore.store.format.record import Batch, Batches, LayerSettings, Record, StoredTarget, read_commit
from bitstore.store.format.version import with_layer
from bitstore.store.format.writer import Draft, check_ours, writing
from bitstore.store.operations.chunk_shapes import array_chunks, column_group, part_rows
from bitstore.store.operations.encoding import reserve_encoding
from bitstore.store.operations.inputs import Inputs, as_read
from bitstore.store.operations.job import Change
from bitstore.store.operations.relating import Entities, Timeline, check_timeline, with_history
from bitstore.store.operations.table_job import TableJob
from bitstore.tables import ReadOptions, Table, check_labels, open_table

Announce = Callable[[Table, Layer], None]


def build(
    table: Any,
    location: Location,
    target: Any = None,
    *,
    nodes: int | None = None,
    kind: str | None = None,
    seed: int | None = None,
    scale: bool | None = None,
    like: Location | Layer | None = None,
    time: str | None = None,
    entity: Entities = None,
    gap: Any = None,
    overwrite: bool = False,
    memory: Memory = None,
    **reading: Any,
) -> Store:
    """Encode a table into a store in a folder or at s3://, and open it.

    `table` is a path, a glob or a list of them, or a frame, array or sparse matrix. `target` is a column's
    name, its position from 1, or the labels themselves. The layer is `mixed`, with seed 0 and a width that
    follows the table, or is that of the store `like`. `reading` takes the fields of `ReadOptions`, such as
    `id`, `carry` and `drop`. The store keeps the values of every column that is not left out.

    With `time`, each row gains its history: summaries of the rows that are more than `gap` earlier, such as
    "7d", in the whole table and for each `entity`. An entity of several columns is a list, or has commas.

    An interrupted build goes on where it stopped. A finished one of the same content and settings is
    returned at once. Any other store is replaced only with `overwrite`, and once the new one is whole.
    """
    job = Build(
        table, target, nodes, kind, seed, scale, like, memory, reading, Timeline.of(time, entity, gap)
    )
    return job.into(location, overwrite)


class Build(TableJob):
    command = "build"

    def __init__(
        self,
        source: Any,
        target: Any,
        nodes: int | None,
        kind: str | None,
        seed: int | None,
        scale: bool | None,
        like: Any,
        memory: Memory,
        reading: dict[str, Any],
        timeline: Timeline | None = None,
    ) -> None:
        self.timeline = timeline
        self.source, self.like, self.options = source, like, ReadOptions.of(reading)
        self.announce: Announce = lambda *_: None
        lent: Layer | None
        self.lent_target: Target | None
        lent, self.lent_target = (None, None) if like is None else lender(like)
        if lent and (timeline or lent.schema.derived):
            raise LayerMismatchError(
                f"History and related tables belong to one store, so {option('like')} cannot lend or gain "
                f"them. Add these rows to that store with `append`, or give it to `score` as "
                f"{option('store')}."
            )
        given = {"n_nodes": nodes, "kind": kind, "seed": seed, "scale": scale}
        usual = {"n_nodes": None, "kind": DEFAULT_KIND, "seed": 0, "scale": True}
        usual = {name: getattr(lent, name) for name in usual} if lent else usual
        chosen: dict[str, Any] = usual | {name: value for name, value in given.items() if value is not None}
        check_settings(**chosen)
        if lent and any(chosen[name] != usual[name] for name in ("kind", "seed", "scale")):
            raise LayerMismatchError(
                f"{option('like')} brings its own kind, seed and scaling. Leave those options out."
            )
        if timeline and chosen["kind"] == "dense":
            raise BitstoreError(
                "Every node of a dense layer reads every column, so it could not tell a column's past from "
                f"its present. For history, leave {option('kind')} out."
            )
        self.nodes = None if chosen["n_nodes"] is None else int(chosen["n_nodes"])
        identity = lent.identity if lent else ""
        self.settings = LayerSettings(
            identity, chosen["kind"], int(chosen["seed"]), bool(chosen["scale"]), bool(lent)
        )
        super().__init__(None, Inputs([source]), Plan.of(memory), target)
        self.lent = lent and resized(lent, chosen["n_nodes"], self.plan)

    def scan(self) -> Table:
        """The scanned table. If it has the target of `like`, that is read with the same task and labels."""
        if self.timeline:
            return self._open_with_keys(self.timeline)
        training = self.lent_target
        if training and self.options.task not in (None, training.task):
            training = None
        if training is None or not (self.target is None or str(self.target) == training.name):
            table = self._open(None)
            if training is None or table.target is None or table.target.name != training.name:
                return table
        table = self._open(training)
        if table.target and (new := check_labels(table.target, training)):
            tell(f"{len(new):,} class(es) are not in the training store: {str(new)[1:-1]:.200}.")
        return table

    def _open_with_keys(self, timeline: Timeline) -> Table:
        """A time or an entity that looks like an identifier is carried, and not left out."""
        table = self._open(None, quiet=True)
        time, entities = timeline.columns(table.schema)
        names = {time, *chain.from_iterable(entities)}
        left_out = [n for n, kind, remark in table.describe() if kind == "left out" and remark != "as asked"]
        if carried := sorted(names.intersection(left_out)):
            table = self._open(None, carried, quiet=True)
        for note in table.notes:
            tell(note)
        check_timeline(table, timeline)
        return table

    def _open(self, like_target: Target | None, carry: Sequence[str] = (), quiet: bool = False) -> Table:
        return open_table(
            self.inputs.table,
            target=self.target,
            like=self.lent.schema if self.lent else None,
            like_target=like_target,
            options=replace(self.options, carry=(*self.options.carry, *carry)),
            quiet=quiet,
            memory=self.plan,
            rules=rules_for(self.settings.kind),
            values=True,
        )

    def layer(self, table: Table, nodes: int | None = None) -> Layer:
        if not table.schema.columns:
            raise TableError("Every column is carried or left out, so none is left to feed the layer.")
        if self.lent:
            return under_schema(self.lent, table.schema)
        settings, nodes = self.settings, nodes or self.nodes
        return fit_layer(table, nodes, settings.kind, settings.seed, settings.scale, plan=self.plan)

    def into(self, location: Location, overwrite: bool) -> Store:
        files, self.overwrite = for_writing(location), overwrite
        check_ours(files)
        if overwrite:
            check_apart(location, [self.source, self.like])
        self.inputs.hash_ahead(self.plan)
        # No lock is needed to find the work done, so that also goes for a read-only store.
        commit = None if overwrite else read_commit(files)
        if commit and commit.state == "ready" and commit.record and self._made(commit.record):
            tell(f"{files} is up to date.")
            return store.open(location)
        with writing(files) as writer:
            self.run(writer)
            return store.open(location)

    @cached_property
    def batch(self) -> Batch:
        """A new store needs the fingerprints only after the scan, so they are computed meanwhile."""
        return self.inputs.batch(self.target, self.options)

    def identity(self) -> Any:
        return [asdict(self.batch), self.nodes, asdict(self.settings), repr(self.lent_target), *self._asked]

    @property
    def _asked(self) -> list[str]:
        return [self.timeline.digest] if self.timeline else []

    def _made(self, record: Record) -> bool:
        """Whether a build of this content, with these settings, made the store as it is."""
        return (
            not any(group.source for group in record.columns or ())
            and not record.edited
            and [relation.asked for relation in relations_of(record)] == self._asked
            and len(record.batches) == 1
            and record.batches[0] == replace(self.batch, rows=record.rows, format=record.batches[0].format)
            and record.nodes == (self.nodes or record.default_nodes)
            and record.layer
            == replace(self.settings, identity=self.settings.identity or record.layer.identity)
        )

    def prepare(self) -> Change:
        self.tables[0] = table = self.scan()
        # The layer of a store with history is fitted once that is stored. Till then a narrow one stands in.
        layer, target = self.layer(table, 64 if self.timeline else None), table.target
        record = Record(
            rows=table.n_rows,
            nodes=layer.n_nodes,
            layer=replace(self.settings, identity=layer.identity),
            layer_arrays={},
            target=StoredTarget(**vars(target)) if target else None,
            id=table.id_name,
            batches=Batches((as_read(self.batch, table),)),
            chunks=array_chunks(table, layer.n_nodes),
            columns=(column_group(table),),
            default_nodes=layer.n_nodes if self.nodes is None else None,
        )
        record = with_layer(record, layer)
        block_rows = max(record.chunks["bits"][0], part_rows(table))
        reserve_encoding([table], layer, record, block_rows, self.plan)  # A refusal here leaves no file.
        if not self.timeline:
            self.announce(table, layer)
        return Change(record, layer)

    def derives(self, draft: Draft) -> bool:
        return self.timeline is not None

    def write_derived(self, draft: Draft) -> None:
        if self.timeline and not draft.layer.schema.derived:
            record, schema = with_history(draft, self.timeline)
            layer = replace(draft.layer, schema=schema)
            draft.grow(with_layer(record, layer), layer)
        if draft.layer.groups[0].schema.derived:  # An interrupted run has come this far.
            return
        super().write_derived(draft)
        schema = draft.layer.schema
        layer = replace(self.layer(stored := draft.columns().table(schema)), schema=schema)
        record = replace(
            draft.record,
            layer=replace(self.settings, identity=layer.identity),
            chunks=array_chunks(stored, layer.n_nodes),
            default_nodes=layer.n_nodes if self.nodes is None else None,
        )
        draft.grow(with_layer(record, layer), layer)
        if self.tables:
            self.announce(self.tables[0], layer)


def lender(like: Any) -> tuple[Layer, Target | None]:
    """The layer and target of the store that `like` names. If `like` is a layer, there is no target."""
    if isinstance(like, Layer):
        return like, None
    opened = like.store if isinstance(like, store.View) else store.open(like)
    return opened.layer, opened.target_info


def resized(lent: Layer, n_nodes: int, plan: Plan) -> Layer:
    """A lender's layer at another width, unless its new nodes would depend on the lender's rows."""

    def refuse(_: Any) -> NoReturn:
        raise LayerMismatchError(
            f"The layer of {option('like')} has {lent.n_nodes:,} nodes. Widen that store first, or ask for "
            "fewer."
        )

    return lent.widened(n_nodes, refuse, plan)


def under_schema(layer: Layer, schema: Schema, carried: bool = True) -> Layer:
    """The layer with a table's schema, whose columns that it does not read are `carried` or else left out."""
    read = {column.name for column in layer.schema.columns}
    columns = tuple(column for column in schema.columns if column.name in read)
    others = tuple(column for column in schema.stored if carried and column.name not in read)
    return replace(layer, schema=replace(schema, columns=columns, carried=others))
