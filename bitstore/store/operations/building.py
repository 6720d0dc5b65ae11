"""From a table to a new store."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from bitstore import store
from bitstore.errors import LayerMismatchError
from bitstore.layer import Layer, check_settings, fit_layer
from bitstore.runtime import Memory, Plan, tell
from bitstore.store import Location, Store
from bitstore.store.backends.locations import for_writing
from bitstore.store.format.record import Batch, Commit, LayerSettings, Record, json_checksum
from bitstore.store.format.writer import writing
from bitstore.store.operations.encoding import encode, plan_encoding
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.layers import lender, resized, with_layer
from bitstore.store.operations.outputs import check_ours, existing, taken
from bitstore.tables import ReadOptions, Table, Target, check_labels, open_table

DEFAULT_NODES = 8192
CHUNKS = {"bits": (1024, 128), "target": (2**16,), "ids": (2**14,), "layer": (2**18,)}
# A chunk's rows are in memory together, so a table of many columns gets chunks of fewer rows.
CHUNK_ROWS_BYTES = 2**24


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
    name, its position from 1, or the labels themselves. The layer has 8,192 `pairs` nodes with seed 0, or
    is that of the store `like`. `reading` takes the fields of `ReadOptions`, such as `id` and `drop`.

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
        lent: Layer | None
        self.lent_target: Target | None
        lent, self.lent_target = (None, None) if like is None else lender(like)
        given = {"n_nodes": nodes, "kind": kind, "seed": seed, "scale": scale}
        usual = {"n_nodes": DEFAULT_NODES, "kind": "pairs", "seed": 0, "scale": True}
        usual = {name: getattr(lent, name) for name in usual} if lent else usual
        chosen: dict[str, Any] = usual | {name: value for name, value in given.items() if value is not None}
        check_settings(**chosen)
        self.nodes = int(chosen["n_nodes"])
        identity = lent.identity if lent else ""
        self.settings = LayerSettings(
            identity, chosen["kind"], int(chosen["seed"]), bool(chosen["scale"]), bool(lent)
        )
        self.lent = lent and resized(lent, self.nodes)
        if lent and any(chosen[name] != usual[name] for name in ("kind", "seed", "scale")):
            raise LayerMismatchError("--like brings its own kind, seed and scaling. Leave those options out.")
        if lent and not self.lent:
            raise LayerMismatchError(
                f"The layer of --like has {lent.n_nodes:,} nodes. Widen that store first, or ask for fewer."
            )

    def scan(self, settled: Any = None) -> Table:
        """The scanned table. If it has the target of `like`, that is read with the same task and labels."""
        training = self.lent_target
        if training and self.options.task not in (None, training.task):
            training = None
        if training is None or not (self.target is None or str(self.target) == training.name):
            table = self._open(None, settled)
            if training is None or table.target is None or table.target.name != training.name:
                return table
        table = self._open(training, settled)
        if table.target and (new := check_labels(table.target, training)):
            tell(f"{len(new):,} class(es) are not in the training store: {str(new)[1:-1]:.200}.")
        return table

    def _open(self, like_target: Target | None, settled: Any) -> Table:
        return open_table(
            self.source,
            target=self.target,
            like=self.lent.schema if self.lent else None,
            like_target=like_target,
            options=self.options,
            memory=self.memory,
            settled=settled,
        )

    def run(
        self, location: Location, overwrite: bool, announce: Callable[[Table], None] = lambda _: None
    ) -> Store:
        """`announce` is called once the table is scanned, if there is work to do."""
        files = for_writing(location)
        check_ours(files)
        inputs = Inputs([self.source])
        batch = inputs.batch(self.source, self.target, self.options)
        job = json_checksum([asdict(batch), self.nodes, asdict(self.settings), repr(self.lent_target)])
        commit = existing(files, overwrite)
        # No lock is needed to find the work done, so that also goes for a read-only store.
        if commit and commit.state == "ready" and self._made(commit, batch):
            tell(f"{files} is up to date.")
            return store.open(location)
        with writing(files) as writer:
            commit, draft = existing(files, overwrite), writer.resume(job)
            if writer.recovered == job or self._made(commit, batch):
                return store.open(location)
            if commit and (commit.record or (not draft and writer.interrupted())):
                raise taken(files, commit)
            table = self.scan(draft.scans.get(0) if draft else None)
            announce(table)
            layer = draft and draft.written_layer()
            if not draft or not layer:
                layer = self.lent or self._fit(table)
                record = self._record(table, layer, batch)
                plan_encoding([table], layer, record.chunks["bits"], self.memory)
                draft = writer.start(job, record)
            encode(draft, layer, {0: table}, inputs, self.memory)
            return store.open(location)

    def _made(self, commit: Commit | None, batch: Batch) -> bool:
        """Whether this very build made that store."""
        record = commit and commit.record
        return bool(
            record
            and record.batches == (replace(batch, rows=record.rows),)
            and record.nodes == self.nodes
            and record.layer
            == replace(self.settings, identity=self.settings.identity or record.layer.identity)
        )

    def _fit(self, table: Table) -> Layer:
        settings = self.settings
        return fit_layer(
            table, self.nodes, settings.kind, settings.seed, settings.scale, plan=Plan.of(self.memory)
        )

    def _record(self, table: Table, layer: Layer, batch: Batch) -> Record:
        height, width = CHUNKS["bits"]
        while height > 16 and height * table.row_bytes > CHUNK_ROWS_BYTES:
            height //= 2
        record = Record(
            rows=table.n_rows,
            nodes=layer.n_nodes,
            layer=replace(self.settings, identity=layer.identity),
            layer_arrays={},
            target=table.target,
            id=table.id_name,
            batches=(replace(batch, rows=table.n_rows),),
            chunks=CHUNKS | {"bits": (height, width)},
        )
        return with_layer(record, layer)
