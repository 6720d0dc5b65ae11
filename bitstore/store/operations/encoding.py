"""Computing the chunks that a draft lacks. The operations differ only in which chunks those are."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import replace

import numpy as np

from bitstore.layer import Layer
from bitstore.runtime import Memory, Plan, map_tasks, on_cluster, track
from bitstore.store.backends.files import UPLOAD_BYTES
from bitstore.store.format.columns import StoredColumns
from bitstore.store.format.draft import Draft
from bitstore.store.format.record import Record
from bitstore.store.operations.encoder import Encoder, Task, kept_words, run_task
from bitstore.store.operations.pending import PendingChunks
from bitstore.store.operations.spans import Span
from bitstore.tables import Table

TASK_CHUNKS = 16
# A worker that reads its own rows pays for that again in each task, so its tasks are larger.
READING_TASK_CHUNKS = 256
# The rows that pass through the layer together. More of them would no longer fit in a core's cache.
ENCODED_ROWS = 8192
AHEAD = 2
# A task waits for S3 when it reads or replaces a chunk, so more of them run than there are cores.
MOST_UPLOADS = 8
# What the layer holds while it draws nodes and fills out sparse rows.
LAYER_SCRATCH = 2**24


class _Gatherer:
    """Collects the target or the ids, which arrive in order, into whole chunks."""

    def __init__(self, draft: Draft, name: str) -> None:
        self.draft, self.name, self.writer = draft, name, draft.chunks(name)
        self.held: list[np.ndarray] = []

    def add(self, start: int, values: np.ndarray) -> None:
        (size,), old = self.writer.layout.chunks, self.writer.old
        while len(values):
            index, count = (start // size,), min(len(values), size - start % size)
            if not self.draft.checksums[self.name][index]:
                if old and start % size and not self.held:
                    self.held.append(old.chunk(index))
                self.held.append(values[:count])
                if start + count == self.writer.layout.region(index)[0].stop:
                    self.draft.written(self.name, index, self.writer.write(index, np.concatenate(self.held)))
                    self.held = []
            start, values = start + count, values[count:]


def plan_encoding(
    tables: Collection[Table], layer: Layer, record: Record, multiple: int, memory: Memory, uploads: int = 1
) -> tuple[Plan, int]:
    """The plan and the rows that are encoded together, or a refusal. Blocks have a `multiple` of rows."""
    working_bytes, row_bytes = np.max([(table.working_bytes, table.row_bytes) for table in tables], axis=0)
    height, width = record.chunks["bits"]
    block_bytes = min(multiple, sum(table.n_rows for table in tables)) * (AHEAD + 1) * int(row_bytes)
    encoded_row = min(layer.cell_bytes, 2 * int(row_bytes)) + 8 * width  # Sparse rows stay sparse.
    plan = Plan.of(memory).reserve(int(working_bytes) + 2 * record.layer_bytes, "reading this table")
    if uploads > 1:
        plan = replace(plan, workers=max(plan.workers, MOST_UPLOADS)).reserve(UPLOAD_BYTES, "uploading")
    task_bytes = LAYER_SCRATCH + block_bytes + height * (encoded_row + 4 * 8 * width)
    plan = plan.reserve_tasks(task_bytes, "encoding this table")
    more = plan.block_rows(
        (AHEAD + 1) * int(row_bytes) + encoded_row, int(np.clip(ENCODED_ROWS - height, 0, 7 * height))
    )
    return plan, height + more // height * height


def encode(
    pending: PendingChunks,
    layer: Layer,
    tables: Mapping[int, Table],
    memory: Memory,
    *,
    stored: bool = False,
    head: np.ndarray | None = None,
) -> None:
    """Write the chunks from tables, given by their first rows. Each task reads `stored` columns itself."""
    draft, spans, multiple = pending.draft, pending.spans(), pending.multiple()
    if not len(spans):
        return
    record, rows = draft.record, range(spans.min(), spans.max())
    plan, encoded_rows = plan_encoding(
        tables.values(), layer, record, multiple, memory, draft.files.concurrency
    )
    step = max(multiple, encoded_rows // multiple * multiple)
    # Bits need blocks that run on from one table to the next. Without them, the tables' columns may differ.
    together = [tables] if pending.bits.any() else [{start: tables[start]} for start in sorted(tables)]
    tasks = (
        task for some in together for task in _tasks(pending, Span.of(some, rows, step), multiple, stored)
    )
    parts = [draft.chunks(parts.name) for parts in record.column_parts]
    schema = next(iter(tables.values())).schema
    encoder = Encoder(layer, schema, draft.chunks("bits"), record.columns or (), parts, encoded_rows, head)
    gatherers = {name: _Gatherer(draft, name) for name in pending.gathered}
    total = int(pending.bits.sum() + sum(mask.sum() for mask in pending.parts))
    results = map_tasks(run_task, tasks, encoder, workers=plan.workers, ahead=AHEAD)
    with closing(results), track("Encoding", total) as advance:
        for written, gathered in results:
            for name, index, checksum in written:
                draft.written(name, index, checksum)
            for name, start, values in gathered:
                gatherers[name].add(start, values)
            advance(len(written))


def _tasks(pending: PendingChunks, span: Span, multiple: int, stored: bool) -> Iterator[Task]:
    if span.portable and (stored or on_cluster()):
        for piece in span.split(multiple):
            yield from pending.tasks(piece, piece.rows, READING_TASK_CHUNKS)
        return
    for block in span:
        # On a cluster each task gets a copy of its block, and only one needs the values.
        cells = [replace(block, values=None, ids=None)]
        for task in pending.tasks([block], range(block.start, block.start + len(block)), TASK_CHUNKS):
            yield task if task.parts or task.gathered else replace(task, blocks=cells)


def encode_stored(draft: Draft, layer: Layer, memory: Memory) -> None:
    """Write the bits that the draft lacks from its stored columns."""
    _encode_stored(PendingChunks.of(draft, values=False), layer, draft.columns(), memory)


def _encode_stored(pending: PendingChunks, layer: Layer, columns: StoredColumns, memory: Memory) -> None:
    """Only the columns that the pending nodes need are read."""
    if len(wanted := np.flatnonzero(pending.bits.any(axis=0))):
        bits = pending.draft.chunks("bits")
        width = bits.layout.chunks[1]
        first = 64 * max(kept_words(bits), wanted[0] * width)
        schema = layer.schema_for(range(layer.n_nodes)[first : 64 * (wanted[-1] + 1) * width])
        encode(pending, layer, {0: columns.table(schema)}, memory, stored=True)


def encode_appended(draft: Draft, layer: Layer, table: Table, memory: Memory) -> None:
    """Write the new rows, and the new nodes of the committed rows."""
    assert draft.base
    old, height = draft.base.record, draft.record.chunks["bits"][0]
    shared = range(old.rows - old.rows % height, old.rows)
    head = np.empty((len(shared), 0), np.uint64)
    if layer.n_nodes > old.nodes:
        columns, pending = StoredColumns.of(draft.base), PendingChunks.of(draft, values=False)
        pending.bits[shared.start // height :] = False
        _encode_stored(pending, layer, columns, memory)
        nodes = range(old.nodes - old.nodes % 64, layer.n_nodes)
        schema = layer.schema_for(nodes)
        if shared:
            (block,) = columns.table(schema, shared).blocks(len(shared))
            head = layer.encode(block, nodes, schema)
    encode(replace(PendingChunks.of(draft), first_row=old.rows), layer, {old.rows: table}, memory, head=head)
