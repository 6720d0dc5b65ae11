"""Computing the chunks that a draft lacks. The operations differ only in which chunks those are."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from bitstore.layer import Layer
from bitstore.runtime import Memory, Plan, map_tasks, on_cluster, track
from bitstore.store.format.columns import StoredColumns, encode_part, names_by_group
from bitstore.store.format.draft import ChunkWriter, Draft
from bitstore.store.format.grid import Grid
from bitstore.store.format.layout import ColumnParts, Index
from bitstore.store.format.record import ColumnGroup, Record
from bitstore.store.operations.spans import Span
from bitstore.tables import Block, Schema, Table

TASK_CHUNKS = 16
# A worker that reads its own rows pays for that again in each task, so its tasks are larger.
READING_TASK_CHUNKS = 256
# The rows that pass through the layer together. More of them would no longer fit in a core's cache.
ENCODED_ROWS = 8192
AHEAD = 2
# A task waits for each upload to S3, so more of them run than there are cores.
MOST_UPLOADS = 8
# What the layer holds while it draws nodes and fills out sparse rows.
LAYER_SCRATCH = 2**24

Written = tuple[str, Index, int]
"""A component, a chunk's index and its checksum."""
Gathered = tuple[str, int, np.ndarray]
"""`target` or `ids`, a first row and the values from there on."""


@dataclass(frozen=True)
class Task:
    blocks: Iterable[Block]
    chunks: list[Index]
    """Of the bits."""
    parts: Collection[tuple[int, int]] = ()
    """The group and number of each Parquet file to write."""
    gathered: Collection[str] = ()
    """The arrays whose values go back to the client, because their chunks span many tasks."""


@dataclass(frozen=True)
class Encoder:
    """What all tasks share."""

    layer: Layer
    schema: Schema
    """Of the blocks."""
    bits: ChunkWriter[Grid]
    groups: tuple[ColumnGroup, ...]
    parts: list[ChunkWriter[ColumnParts]]
    encoded_rows: int
    head: np.ndarray | None
    """In an append, the words past the kept ones for the committed rows that share a chunk with new rows."""

    def write_bits(self, block: Block, chunks: list[Index]) -> Iterator[Written]:
        height, width = self.bits.layout.chunks
        kept = _kept_words(self.bits) if self.head is None else 0

        def run_of(index: Index) -> tuple[int, int]:
            return index[1], index[0] * height // self.encoded_rows

        for (column, _), group in groupby(sorted(chunks, key=run_of), run_of):
            indices = list(group)
            tops = [row * height - block.start for row, _ in indices]
            first = max(0, min(tops))
            rows = block.rows(first, min(len(block), max(tops) + height))
            nodes = range(self.layer.n_nodes)[64 * max(kept, column * width) : 64 * (column + 1) * width]
            words = self.layer.encode(rows, nodes, self.schema)
            for index, top in zip(indices, tops, strict=True):
                values = words[max(top - first, 0) : top + height - first]
                if top < 0:
                    yield "bits", index, self.bits.write(index, np.vstack([self._old_rows(index), values]))
                elif kept > column * width:
                    yield "bits", index, self.bits.widen(index, kept - column * width, values)
                else:
                    yield "bits", index, self.bits.write(index, values)

    def _old_rows(self, index: Index) -> np.ndarray:
        assert self.bits.old and self.head is not None
        words, kept = self.bits.layout.region(index)[1], _kept_words(self.bits)
        new = self.head[:, max(0, words.start - kept) : max(0, words.stop - kept)]
        return (
            np.hstack([self.bits.old.chunk(index)[:, : kept - words.start], new])
            if kept > words.start
            else new
        )

    def write_part(self, block: Block, group: int, number: int) -> Written:
        assert block.values is not None
        writer, names = self.parts[group], names_by_group(self.groups, block.values.column_names)[group]
        rows = writer.layout.rows(number)
        values = block.values.select(names).slice(rows.start - block.start, len(rows))
        return writer.layout.name, (number,), writer.write((number,), encode_part(values))


def _kept_words(bits: ChunkWriter[Grid]) -> int:
    """The words of a committed row that stay as they are. A repair computes its chunks whole."""
    old, new = bits.old.layout if bits.old else None, bits.layout
    if old is None or old == new:
        return 0
    same_nodes = (old.shape[1], old.spare_bits) == (new.shape[1], new.spare_bits)
    return old.shape[1] if same_nodes else old.shape[1] - (old.spare_bits > 0)


def _run(task: Task, encoder: Encoder) -> tuple[list[Written], list[Gathered]]:
    height = encoder.bits.layout.chunks[0]
    written: list[Written] = []
    gathered: list[Gathered] = []
    for block in task.blocks:
        rows = range(block.start, block.start + len(block))
        gathered += [(name, block.start, getattr(block, name)) for name in task.gathered]
        for group, number in task.parts:
            if encoder.parts[group].layout.edges[number] in rows:
                written.append(encoder.write_part(block, group, number))
        chunk_rows = range(rows.start // height, -(-rows.stop // height))
        written += encoder.write_bits(block, [index for index in task.chunks if index[0] in chunk_rows])
    return written, gathered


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


@dataclass(frozen=True)
class Lacking:
    """The chunks that one pass over some tables is to write."""

    draft: Draft
    bits: np.ndarray
    """A mask of the chunks."""
    parts: list[np.ndarray]
    """A mask of the Parquet files of each group."""
    gathered: list[str]
    first_row: int = 0
    """In an append, the first new row."""

    @classmethod
    def of(cls, draft: Draft, bits: bool = True, values: bool = True) -> "Lacking":
        """Of `values`, those that came with their rows; the others came with an `add`."""
        record = draft.record
        parts = [
            (draft.checksums[parts.name] == 0)
            & (parts.edges[:-1] >= (group.source.rows if group.source else 0))
            for group, parts in zip(record.columns or (), record.column_parts, strict=True)
        ]
        gathered = [name for name in ("target", "ids") if not np.all(draft.checksums.get(name, 1))]
        return cls(draft, (draft.checksums["bits"] == 0) & bits, parts if values else [], gathered * values)

    def spans(self) -> np.ndarray:
        """The (start, stop) rows of every such chunk, from `first_row` on."""
        record = self.draft.record
        masks = {"bits": self.bits.any(axis=1)} | {
            name: self.draft.checksums[name] == 0 for name in self.gathered
        }
        spans = [record.chunks[name][0] * (np.argwhere(mask) + np.arange(2)) for name, mask in masks.items()]
        for mask, parts in zip(self.parts, record.column_parts, strict=False):
            spans.append(parts.edges[np.argwhere(mask) + np.arange(2)])
        return np.concatenate(spans).clip(self.first_row, record.rows)

    def multiple(self) -> int:
        """Blocks that end on multiples of this many rows split none of the chunks."""
        record = self.draft.record
        heights = [record.chunks["bits"][0]]
        for mask, parts in zip(self.parts, record.column_parts, strict=False):
            batches = np.searchsorted(np.cumsum(parts.batch_rows), parts.edges[:-1][mask], "right")
            heights += [parts.part_rows[batch] for batch in np.unique(batches)]
        return math.lcm(*heights)

    def tasks(self, blocks: Iterable[Block], rows: range, most_chunks: int) -> Iterator[Task]:
        """Share out the chunks of some rows by columns, so that a node is drawn once for many rows."""
        record = self.draft.record
        parts = [
            (group, number)
            for group, (mask, layout) in enumerate(zip(self.parts, record.column_parts, strict=False))
            for number in layout.overlapping(rows)
            if mask[number]
        ]
        height = record.chunks["bits"][0]
        top = rows.start // height
        chunks: list[Index] = [
            (top + i, j) for j, i in np.argwhere(self.bits[top : -(-rows.stop // height)].T).tolist()
        ]
        if chunks or parts or self.gathered:
            yield Task(blocks, chunks[:most_chunks], parts, self.gathered)
        for first in range(most_chunks, len(chunks), most_chunks):
            yield Task(blocks, chunks[first : first + most_chunks])


def plan_encoding(
    tables: Collection[Table], layer: Layer, record: Record, multiple: int, memory: Memory, uploads: int = 1
) -> tuple[Plan, int]:
    """The plan and the rows that are encoded together, or a refusal. Blocks have a `multiple` of rows."""
    working_bytes, row_bytes = np.max([(table.working_bytes, table.row_bytes) for table in tables], axis=0)
    height, width = record.chunks["bits"]
    block_bytes = min(multiple, sum(table.n_rows for table in tables)) * (AHEAD + 1) * int(row_bytes)
    encoded_row = min(layer.cell_bytes, 2 * int(row_bytes)) + 8 * width  # Sparse rows stay sparse.
    plan = Plan.of(memory).reserve(int(working_bytes) + 2 * record.layer_bytes, "reading this table")
    plan = replace(plan, workers=max(plan.workers, min(uploads, MOST_UPLOADS)))
    task_bytes = LAYER_SCRATCH + block_bytes + height * (encoded_row + 4 * 8 * width)
    plan = plan.reserve_tasks(task_bytes, "encoding this table")
    more = plan.block_rows(
        (AHEAD + 1) * int(row_bytes) + encoded_row, int(np.clip(ENCODED_ROWS - height, 0, 7 * height))
    )
    return plan, height + more // height * height


def encode(
    lacking: Lacking,
    layer: Layer,
    tables: Mapping[int, Table],
    memory: Memory,
    *,
    stored: bool = False,
    head: np.ndarray | None = None,
) -> None:
    """Write the chunks from tables, given by their first rows. Each task reads `stored` columns itself."""
    draft, spans, multiple = lacking.draft, lacking.spans(), lacking.multiple()
    if not len(spans):
        return
    record, rows = draft.record, range(spans.min(), spans.max())
    plan, encoded_rows = plan_encoding(
        tables.values(), layer, record, multiple, memory, draft.files.concurrency
    )
    step = max(multiple, encoded_rows // multiple * multiple)
    # Bits need blocks that run on from one table to the next. Without them, the tables' columns may differ.
    together = [tables] if lacking.bits.any() else [{start: tables[start]} for start in sorted(tables)]
    tasks = (
        task for some in together for task in _tasks(lacking, Span.of(some, rows, step), multiple, stored)
    )
    parts = [draft.chunks(parts.name) for parts in record.column_parts]
    schema = next(iter(tables.values())).schema
    encoder = Encoder(layer, schema, draft.chunks("bits"), record.columns or (), parts, encoded_rows, head)
    gatherers = {name: _Gatherer(draft, name) for name in lacking.gathered}
    total = int(lacking.bits.sum() + sum(mask.sum() for mask in lacking.parts))
    results = map_tasks(_run, tasks, encoder, workers=plan.workers, ahead=AHEAD)
    with closing(results), track("Encoding", total) as advance:
        for written, gathered in results:
            for name, index, checksum in written:
                draft.written(name, index, checksum)
            for name, start, values in gathered:
                gatherers[name].add(start, values)
            advance(len(written))


def _tasks(lacking: Lacking, span: Span, multiple: int, stored: bool) -> Iterator[Task]:
    if span.portable and (stored or on_cluster()):
        for piece in span.split(multiple):
            yield from lacking.tasks(piece, piece.rows, READING_TASK_CHUNKS)
        return
    for block in span:
        # On a cluster each task gets a copy of its block, and only one needs the values.
        cells = [replace(block, values=None, ids=None)]
        for task in lacking.tasks([block], range(block.start, block.start + len(block)), TASK_CHUNKS):
            yield task if task.parts or task.gathered else replace(task, blocks=cells)


def encode_stored(draft: Draft, layer: Layer, memory: Memory) -> None:
    """Write the bits that the draft lacks from its stored columns."""
    _encode_stored(Lacking.of(draft, values=False), layer, draft.columns(), memory)


def _encode_stored(lacking: Lacking, layer: Layer, columns: StoredColumns, memory: Memory) -> None:
    """Only the columns that the lacking nodes need are read."""
    if len(wanted := np.flatnonzero(lacking.bits.any(axis=0))):
        bits = lacking.draft.chunks("bits")
        width = bits.layout.chunks[1]
        first = 64 * max(_kept_words(bits), wanted[0] * width)
        schema = layer.schema_for(range(layer.n_nodes)[first : 64 * (wanted[-1] + 1) * width])
        encode(lacking, layer, {0: columns.table(schema)}, memory, stored=True)


def encode_appended(draft: Draft, layer: Layer, table: Table, memory: Memory) -> None:
    """Write the new rows, and the new nodes of the committed rows."""
    assert draft.base
    old, height = draft.base.record, draft.record.chunks["bits"][0]
    shared = range(old.rows - old.rows % height, old.rows)
    head = np.empty((len(shared), 0), np.uint64)
    if layer.n_nodes > old.nodes:
        columns, lacking = StoredColumns.of(draft.base), Lacking.of(draft, values=False)
        lacking.bits[shared.start // height :] = False
        _encode_stored(lacking, layer, columns, memory)
        nodes = range(old.nodes - old.nodes % 64, layer.n_nodes)
        schema = layer.schema_for(nodes)
        if shared:
            (block,) = columns.table(schema, shared).blocks(len(shared))
            head = layer.encode(block, nodes, schema)
    encode(replace(Lacking.of(draft), first_row=old.rows), layer, {old.rows: table}, memory, head=head)
