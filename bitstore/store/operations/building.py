"""From a table to a new store."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from typing import Any

from bitstore import store
from bitstore.errors import LayerMismatchError, TableError
from bitstore.io.outputs import check_apart
from bitstore.layer import DEFAULT_KIND, Layer, check_settings, fit_layer, rules_for
from bitstore.runtime import Memory, Plan, tell
from bitstore.store import Location, Store
from bitstore.store.backends.locations import for_writing
from bitstore.store.format.layer_file import with_layer
from bitstore.store.format.record import (
    Batch,
    ColumnGroup,
    Commit,
    LayerSettings,
    Record,
    StoredTarget,
    json_checksum,
)
from bitstore.store.format.writer import writing
from bitstore.store.operations.chunk_shapes import array_chunks, part_rows
from bitstore.store.operations.encoding import encode, plan_encoding
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.layers import lender, resized, under_schema
from bitstore.store.operations.outputs import check_ours, existing, taken
from bitstore.store.operations.pending import PendingChunks
from bitstore.tables import ReadOptions, Table, Target, check_labels, open_table

FORMAT_1_DEFAULTS = "pairs", 8192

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
    overwrite: bool = False,
    memory: Memory = None,
    **reading: Any,
) -> Store:
    """Encode a table into a store in a folder or at s3://, and open it.

    `table` is a path, a glob or a list of them, or a frame, array or sparse matrix. `target` is a column's
    name, its position from 1, or the labels themselves. The layer is `mixed`, with seed 0 and a width that
    follows the table, or is that of the store `like`. `reading` takes the fields of `ReadOptions`, such as
    `id`, `carry` and `drop`. The store keeps the values of every column that is not left out.

    An interrupted build goes on where it stopped. A finished one of the same content and settings is
    returned at once. Any other store is replaced only with `overwrite`, and once the new one is whole.
    """
    return Build(table, target, nodes, kind, seed, scale, like, memory, reading).run(location, overwrite)


class Build:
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
    ) -> None:
        self.source, self.target, self.memory, self.options = source, target, memory, ReadOptions.of(reading)
        self.like, self.given_kind = like, kind
        lent: Layer | None
        self.lent_target: Target | None
        lent, self.lent_target = (None, None) if like is None else lender(like)
        given = {"n_nodes": nodes, "kind": kind, "seed": seed, "scale": scale}
        usual = {"n_nodes": None, "kind": DEFAULT_KIND, "seed": 0, "scale": True}
        usual = {name: getattr(lent, name) for name in usual} if lent else usual
        chosen: dict[str, Any] = usual | {name: value for name, value in given.items() if value is not None}
        check_settings(**chosen)
        if lent and any(chosen[name] != usual[name] for name in ("kind", "seed", "scale")):
            raise LayerMismatchError("--like brings its own kind, seed and scaling. Leave those options out.")
        self.nodes = None if chosen["n_nodes"] is None else int(chosen["n_nodes"])
        identity = lent.identity if lent else ""
        self.settings = LayerSettings(
            identity, chosen["kind"], int(chosen["seed"]), bool(chosen["scale"]), bool(lent)
        )
        self.lent = lent and resized(lent, chosen["n_nodes"], memory)

    def scan(self, source: Any, summary: Any = None) -> Table:
        """The scanned table. If it has the target of `like`, that is read with the same task and labels."""
        training = self.lent_target
        if training and self.options.task not in (None, training.task):
            training = None
        if training is None or not (self.target is None or str(self.target) == training.name):
            table = self._open(source, None, summary)
            if training is None or table.target is None or table.target.name != training.name:
                return table
        table = self._open(source, training, summary)
        if table.target and (new := check_labels(table.target, training)):
            tell(f"{len(new):,} class(es) are not in the training store: {str(new)[1:-1]:.200}.")
        return table

    def _open(self, source: Any, like_target: Target | None, summary: Any) -> Table:
        return open_table(
            source,
            target=self.target,
            like=self.lent.schema if self.lent else None,
            like_target=like_target,
            options=self.options,
            memory=self.memory,
            rules=rules_for(self.settings.kind),
            values=True,
            summary=summary,
        )

    def layer(self, table: Table) -> Layer:
        if not table.schema.columns:
            raise TableError("Every column is carried or left out, so none is left to feed the layer.")
        if self.lent:
            return under_schema(self.lent, table.schema)
        settings = self.settings
        return fit_layer(
            table, self.nodes, settings.kind, settings.seed, settings.scale, plan=Plan.of(self.memory)
        )

    def run(self, location: Location, overwrite: bool, announce: Announce = lambda *_: None) -> Store:
        """`announce` is called once the table is scanned and the layer fitted, if there is work to do."""
        files = for_writing(location)
        check_ours(files)
        if overwrite:
            check_apart(location, [self.source, self.like])
        inputs = Inputs([self.source])
        # A new store needs the fingerprints only after the scan, so they are computed meanwhile.
        batch = cache(lambda: inputs.batch(self.target, self.options))

        def job() -> str:
            return json_checksum([asdict(batch()), self.nodes, asdict(self.settings), repr(self.lent_target)])

        commit = existing(files, overwrite)
        # No lock is needed to find the work done, so that also goes for a read-only store.
        if commit and commit.state == "ready" and self._made(commit, batch()):
            tell(f"{files} is up to date.")
            return store.open(location)
        with writing(files) as writer:
            commit = existing(files, overwrite)
            draft = writer.resume(job()) if writer.interrupted() else None
            if (writer.recovered and writer.recovered == job()) or (commit and self._made(commit, batch())):
                return store.open(location)
            if commit and (commit.record or (not draft and writer.interrupted())):
                raise taken(files, commit)
            table = self.scan(inputs.table, draft.scans.get(0) if draft else None)
            layer = draft and draft.written_layer()
            if not draft or not layer:
                layer = self.layer(table)
                record = self._record(table, layer, batch())
                multiple = math.lcm(record.chunks["bits"][0], part_rows(table))
                plan_encoding([table], layer, record, multiple, self.memory)  # A refusal leaves no file.
                draft = writer.start(job(), record)
            announce(table, layer)
            with writer.committing(draft):
                draft.scans = {0: table.summary()}
                draft.write_layer(layer)
                encode(PendingChunks.of(draft), layer, {0: table}, self.memory)
                inputs.check_unchanged()
            return store.open(location)

    def _made(self, commit: Commit, batch: Batch) -> bool:
        """Whether this very build made that store, in this release or with the defaults of format 1."""
        record = commit.record
        if not record or any(group.source for group in record.columns or ()):
            return False
        settings, default_nodes = self.settings, record.default_nodes
        if record.batches[0].format == 1 and not self.lent:
            kind, default_nodes = FORMAT_1_DEFAULTS
            settings = replace(settings, kind=self.given_kind or kind)
        return (
            record.batches == (replace(batch, rows=record.rows, format=record.batches[0].format),)
            and record.nodes == (self.nodes or default_nodes)
            and record.layer == replace(settings, identity=settings.identity or record.layer.identity)
        )

    def _record(self, table: Table, layer: Layer, batch: Batch) -> Record:
        target = table.target
        record = Record(
            rows=table.n_rows,
            nodes=layer.n_nodes,
            layer=replace(self.settings, identity=layer.identity),
            layer_arrays={},
            target=StoredTarget(**vars(target)) if target else None,
            id=table.id_name,
            batches=(replace(batch, rows=table.n_rows),),
            chunks=array_chunks(table, layer.n_nodes),
            columns=(ColumnGroup((part_rows(table),)),),
            default_nodes=layer.n_nodes if self.nodes is None else None,
        )
        return with_layer(record, layer)
