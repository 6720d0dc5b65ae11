"""Computing the chunks that a draft lacks. Build, append, widen and repair differ only in which those are."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from bitstore.errors import TableError
from bitstore.layer import Layer
from bitstore.runtime import Memory, Plan, map_tasks, on_cluster, track
from bitstore.store.format.draft import ChunkWriter, Draft
from bitstore.store.format.grid import Index
from bitstore.store.operations.inputs import Inputs
from bitstore.tables import Block, Part, Table

TASK_CHUNKS = 16
# A worker that reads its own part pays for that again in each task, so its tasks are larger.
PART_TASK_CHUNKS = 256
MOST_CHUNK_ROWS_A_BLOCK = 8
AHEAD = 2
# What the layer holds while it draws nodes and fills out sparse rows.
LAYER_SCRATCH = 2**24


@dataclass(frozen=True)
class Piece:
    """A table or a part of one, whose row 0 is row `offset` of the store."""

    source: Table | Part
    offset: int
    rows: range

    def blocks(self, most: int, start: int) -> Iterator[Block]:
        """From row `start` of the store on, numbered as in the table."""
        first = max(0, start - self.rows.start)
        return self.source.read(first) if isinstance(self.source, Part) else self.source.blocks(most, first)


@dataclass(frozen=True)
class Span:
    """Rows of the store, read from their sources in blocks that end on multiples of `step`."""

    pieces: list[Piece]
    rows: range
    step: int

    def narrowed(self, rows: range) -> "Span":
        pieces = [
            piece for piece in self.pieces if piece.rows.start < rows.stop and rows.start < piece.rows.stop
        ]
        return Span(pieces, rows, self.step)

    def __iter__(self) -> Iterator[Block]:
        held: list[Block] = []
        for block in self._cut():
            # A repair leaves out the batches that it does not need.
            if held and held[-1].start + len(held[-1]) != block.start:
                yield Block.join(held)
                held = []
            held.append(block)
            if (block.start + len(block)) % self.step == 0:
                yield Block.join(held)
                held = []
        if held:
            yield Block.join(held)

    def _cut(self) -> Iterator[Block]:
        for piece in self.pieces:
            for read in piece.blocks(self.step, self.rows.start):
                # A batch whose labels came apart from it is read again without them, and none are written.
                target = np.zeros(len(read), np.int32) if read.target is None else read.target
                block = replace(read, start=read.start + piece.offset, target=target)
                start, end = block.start, min(block.start + len(block), self.rows.stop)
                while start < end:
                    stop = min(end, start - start % self.step + self.step)
                    yield block.rows(start - block.start, stop - block.start)
                    start = stop
                if end == self.rows.stop:
                    return


@dataclass(frozen=True)
class Task:
    blocks: Iterable[Block]
    chunks: list[Index]
    leads: bool
    """Whether it is the first task of its rows, which hands their target and ids to the client."""


Carried = tuple[str, int, np.ndarray]


def _run(
    task: Task, layer: Layer, writer: ChunkWriter, columns: list[str]
) -> tuple[list[tuple[Index, int]], list[Carried]]:
    height = writer.grid.chunks[0]
    written, carried = [], []
    for block in task.blocks:
        if task.leads:
            carried += [(name, block.start, getattr(block, name)) for name in columns]
        chunk_rows = range(block.start // height, -(-(block.start + len(block)) // height))
        if here := [index for index in task.chunks if index[0] in chunk_rows]:
            written += _write_block(block, here, layer, writer)
    return written, carried


def _write_block(
    block: Block, chunks: list[Index], layer: Layer, writer: ChunkWriter
) -> list[tuple[Index, int]]:
    (height, width), old = writer.grid.chunks, writer.old
    widening = old is not None and old.grid != writer.grid and old.grid.shape[0] == writer.grid.shape[0]
    old_words = old.grid.shape[1] - (old.grid.spare_bits > 0) if old and widening else 0
    cells, written = layer.prepare(block), []
    for column in sorted({j for _, j in chunks}):
        kept_words = max(0, old_words - column * width)
        nodes = range(layer.n_nodes)[64 * (column * width + kept_words) : 64 * (column + 1) * width]
        words = layer.encode(cells, nodes)
        for index in (index for index in chunks if index[1] == column):
            top = index[0] * height - block.start
            values = words[max(top, 0) : top + height]
            if old and top < 0:
                values = np.vstack([old.chunk(index), values])
            elif old and kept_words:
                values = np.hstack([old.chunk(index)[:, :kept_words], values])
            written.append((index, writer.write(index, values)))
    return written


class _Column:
    """Gathers the target or the ids, which arrive in order, into whole chunks."""

    def __init__(self, draft: Draft, name: str) -> None:
        self.draft, self.name, self.writer = draft, name, draft.chunks(name)
        self.held: list[np.ndarray] = []

    def add(self, start: int, values: np.ndarray) -> None:
        (size,), old = self.writer.grid.chunks, self.writer.old
        while len(values):
            index, count = (start // size,), min(len(values), size - start % size)
            if not self.draft.checksums[self.name][index]:
                if old and start % size and not self.held:
                    self.held.append(old.chunk(index))
                self.held.append(values[:count])
                if start + count == self.writer.grid.region(index)[0].stop:
                    self.draft.written(self.name, index, self.writer.write(index, np.concatenate(self.held)))
                    self.held = []
            start, values = start + count, values[count:]


def needed_rows(draft: Draft) -> np.ndarray:
    """The (start, stop) rows of every unwritten chunk of bits, target and ids, less what `base` supplies."""
    spans = []
    for name in {"bits", "target", "ids"} & draft.checksums.keys():
        checksums, size = draft.checksums[name], draft.record.grids[name].chunks[0]
        lacking = np.flatnonzero((checksums == 0).reshape(len(checksums), -1).any(axis=1))
        spans.append(size * np.column_stack([lacking, lacking + 1]))
    appending = draft.base is not None and draft.base.record.rows < draft.record.rows
    return np.concatenate(spans).clip(
        draft.base.record.rows if draft.base and appending else 0, draft.record.rows
    )


def plan_encoding(
    tables: Iterable[Table], layer: Layer, chunk: tuple[int, ...], memory: Memory
) -> tuple[Plan, int]:
    """The plan and the rows of a block, or a refusal."""
    working_bytes, row_bytes = np.max([(table.working_bytes, table.row_bytes) for table in tables], axis=0)
    height, width = chunk
    cell_bytes = min(layer.cell_bytes, 2 * int(row_bytes))  # sparse rows stay sparse
    row_size = (AHEAD + 1) * int(row_bytes) + cell_bytes + 8 * width
    layer_size = sum(array.nbytes for array in layer.to_record()[1].values())
    plan = Plan.of(memory).reserve(int(working_bytes) + layer_size, "reading this table")
    plan = plan.reserve_tasks(LAYER_SCRATCH + height * (row_size + 4 * 8 * width), "encoding this table")
    return plan, height + plan.block_rows(row_size, (MOST_CHUNK_ROWS_A_BLOCK - 1) * height) // height * height


def encode(draft: Draft, layer: Layer, tables: dict[int, Table], inputs: Inputs, memory: Memory) -> None:
    """Write every chunk that the draft lacks, from the tables of its batches by number, and commit it."""
    draft.scans = {number: table.settled() for number, table in tables.items()}
    with draft.committing():
        draft.write_layer(layer)
        try:
            if len(needed := needed_rows(draft)):
                _encode_rows(draft, layer, tables, range(needed.min(), needed.max()), memory)
            if inputs.changed():
                raise TableError("A source file changed while it was read. Nothing was committed: try again.")
        except TableError:
            draft.abandon()
            raise


def _encode_rows(draft: Draft, layer: Layer, tables: dict[int, Table], rows: range, memory: Memory) -> None:
    writer = draft.chunks("bits")
    plan, step = plan_encoding(tables.values(), layer, writer.grid.chunks, memory)
    span = Span(_pieces(draft, tables), rows, step).narrowed(rows)
    lacking, height = draft.checksums["bits"] == 0, writer.grid.chunks[0]
    if on_cluster() and all(isinstance(piece.source, Part) for piece in span.pieces):
        # A chunk that straddles two parts goes to the task of the first.
        cuts = {-(-piece.rows.start // height) * height for piece in span.pieces}
        edges = [rows.start, *sorted(cut for cut in cuts if rows.start < cut < rows.stop), rows.stop]
        spans = (span.narrowed(range(*pair)) for pair in pairwise(edges))
        tasks = (
            task for part in spans for task in _tasks(part, part.rows, lacking, height, PART_TASK_CHUNKS)
        )
    else:
        tasks = (
            task
            for block in span
            for task in _tasks(
                [block], range(block.start, block.start + len(block)), lacking, height, TASK_CHUNKS
            )
        )
    columns = {
        name: _Column(draft, name) for name in ("target", "ids") if not np.all(draft.checksums.get(name, 1))
    }
    results = map_tasks(_run, tasks, layer, writer, list(columns), workers=plan.workers, ahead=AHEAD)
    with closing(results), track("Encoding", int(lacking.sum())) as advance:
        for written, carried in results:
            for index, checksum in written:
                draft.written("bits", index, checksum)
            for name, start, values in carried:
                columns[name].add(start, values)
            advance(len(written))


def _pieces(draft: Draft, tables: dict[int, Table]) -> list[Piece]:
    offsets = np.cumsum([0, *(batch.rows for batch in draft.record.batches)]).tolist()
    pieces = []
    for number, table in sorted(tables.items()):
        offset = offsets[number]
        if (parts := table.parts()) is None:
            pieces.append(Piece(table, offset, range(offset, offset + table.n_rows)))
        for part in parts or ():
            pieces.append(Piece(part, offset, range(offset + part.start, offset + part.start + part.n_rows)))
    return pieces


def _tasks(
    blocks: Iterable[Block], rows: range, lacking: np.ndarray, height: int, size: int
) -> Iterator[Task]:
    """Share out the lacking chunks of some rows by columns, so that a node is drawn once a block."""
    top = rows.start // height
    lacking = lacking[top : -(-rows.stop // height)]
    columns = np.flatnonzero(lacking.any(axis=0))
    group = max(1, size // len(lacking))
    for first in range(0, max(1, len(columns)), group):
        chunks: list[Index] = [
            (top + int(i), int(j))
            for j in columns[first : first + group]
            for i in np.flatnonzero(lacking[:, j])
        ]
        yield Task(blocks, chunks, leads=first == 0)
