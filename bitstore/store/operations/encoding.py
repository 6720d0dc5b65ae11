"""The pass that turns rows into the chunks that a draft lacks: bits, the target, the ids and the columns.

The rows come from source tables or from the stored columns, in blocks. A task writes the chunks that its
blocks cover whole. What it has of other chunks goes back to the client, which puts those together.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bitstore.layer import Layer
from bitstore.runtime import Plan, map_tasks, on_cluster, track
from bitstore.schema import Schema
from bitstore.store.backends.files import UPLOAD_BYTES
from bitstore.store.format.columns import encode_part, names_by_group
from bitstore.store.format.layout import ColumnParts, Grid, Index
from bitstore.store.format.record import ColumnGroup, Record
from bitstore.store.format.writer import ChunkWriter, Draft
from bitstore.store.ids import encoded_chunks, with_lengths
from bitstore.store.operations import chunk_shapes
from bitstore.tables import Block, Part, Table
from bitstore.tables.block import TEXT_BYTES

TASK_CHUNKS = 16
# A worker that reads its own rows pays for that again in each task, so its tasks are larger.
READING_TASK_CHUNKS = 256
ENCODED_ROWS = 8192
"""The rows that pass through the layer together. A pass takes twice as many if the budget has room."""
AHEAD = 2
# A task waits for S3 when it reads or replaces a chunk, so more of them run than there are cores.
MOST_UPLOADS = 8
# What the layer holds while it draws nodes and fills out sparse rows.
LAYER_SCRATCH = 2**24
NODE_BYTES = 300
"""What describing a node takes."""


@dataclass(frozen=True)
class Pending:
    """The unwritten chunks that one pass over some rows is to write, as masks."""

    record: Record
    rows: range
    bits: np.ndarray
    arrays: dict[str, np.ndarray]
    """Of the target and the ids."""
    parts: dict[int, np.ndarray]
    """Of the Parquet files of each group."""

    @classmethod
    def of(cls, draft: Draft, rows: range, bits: bool = True, values: bool = True) -> "Pending":
        """Columns that an `add` brought to older rows are left out, since they come from another table."""
        record, unwritten = draft.record, {name: sums == 0 for name, sums in draft.checksums.items()}
        groups = enumerate(zip(record.columns or (), record.column_parts, strict=True))
        parts = {
            number: unwritten[layout.name] & (layout.edges[:-1] >= (group.source.rows if group.source else 0))
            for number, (group, layout) in groups
            if values and not group.derived
        }
        arrays = {
            name: unwritten[name] for name in ("target", "ids") if values and np.any(unwritten.get(name))
        }
        return cls(record, rows, unwritten["bits"] & bits, arrays, parts)

    def spans(self) -> np.ndarray:
        """The first row and the end of each chunk that has some of the rows."""
        masks = {"bits": self.bits.any(axis=1), **self.arrays}
        found = [
            self.record.chunks[name][0] * (np.argwhere(mask) + np.arange(2)) for name, mask in masks.items()
        ]
        for group, mask in self.parts.items():
            found.append(self.record.column_parts[group].edges[np.argwhere(mask) + np.arange(2)])
        spans = np.concatenate(found).clip(self.rows.start, self.rows.stop)
        return spans[spans[:, 0] < spans[:, 1]]

    def splits_a_file(self, row: int) -> bool:
        """Whether a pending Parquet file has both this row and the one before."""
        edges = {group: self.record.column_parts[group].edges for group in self.parts}
        places = {group: np.searchsorted(edges[group], row, "right") - 1 for group in self.parts}
        return any(self.parts[group][at] and edges[group][at] < row for group, at in places.items())

    def block_edges(self, cuts: np.ndarray) -> np.ndarray:
        """The rows at which a block may start: where a chunk of bits does or at a cut, but not in a file."""
        spans, height = self.spans(), self.record.chunks["bits"][0]
        start, stop = spans.min(), spans.max()
        edges = np.union1d(np.arange(0, stop, height), cuts)
        edges = edges[(start < edges) & (edges < stop)]
        for group, mask in self.parts.items():
            starts = self.record.column_parts[group].edges
            files = np.searchsorted(starts, edges, "right") - 1
            edges = edges[(starts[files] == edges) | ~mask[files]]
        return np.concatenate([[start], edges, [stop]])

    def tasks(self, blocks: Iterable[Block], rows: range, most_chunks: int) -> Iterator["BlockTask"]:
        """Share out the chunks of some rows by columns, so that a node is drawn once for many rows."""
        parts = [
            (group, number)
            for group, mask in self.parts.items()
            for number in self.record.column_parts[group].overlapping(rows)
            if mask[number]
        ]
        height = self.record.chunks["bits"][0]
        top = rows.start // height
        wanted = np.argwhere(self.bits[top : -(-rows.stop // height)].T).tolist()
        chunks: list[Index] = [(top + row, column) for column, row in wanted]
        if chunks or parts or self.arrays:
            yield BlockTask(blocks, chunks[:most_chunks], parts, list(self.arrays))
        for first in range(most_chunks, len(chunks), most_chunks):
            yield BlockTask(blocks, chunks[first : first + most_chunks])


@dataclass(frozen=True)
class Span:
    """Rows of the store, read from the parts of tables in the blocks between `edges`."""

    parts: list[tuple[int, Part]]
    """Each with the store's row at which it starts."""
    edges: np.ndarray

    @classmethod
    def of(cls, parts: list[tuple[int, Part]], edges: np.ndarray) -> "Span":
        return cls(
            [(at, part) for at, part in parts if edges[0] < at + part.n_rows and at < edges[-1]], edges
        )

    def split(self) -> Iterator["Span"]:
        """One span for each part. Rows up to the next edge go with the part before them."""
        starts = np.array([start for start, _ in self.parts])
        places = np.union1d(np.searchsorted(self.edges, starts), [0, len(self.edges) - 1])
        for first, last in pairwise(places.tolist()):
            low, high = np.searchsorted(starts, self.edges[[first, last]])
            yield Span.of(self.parts[max(0, low - 1) : high], self.edges[first : last + 1])

    def in_larger_blocks(self, most_rows: int, cuts: Collection[int]) -> "Span":
        kept = [int(self.edges[0])]
        for edge, following in pairwise(self.edges[1:].tolist()):
            if edge in cuts or following - kept[-1] > most_rows:
                kept.append(edge)
        return replace(self, edges=np.array([*kept, self.edges[-1]]))

    def __iter__(self) -> Iterator[Block]:
        held: list[Block] = []
        for block in self._read():
            if held and held[-1].start + len(held[-1]) < block.start:  # A repair skips intact batches.
                yield Block.join(held)
                held = []
            first = 0
            while first < len(block):
                edge = int(self.edges[np.searchsorted(self.edges, block.start + first, "right")])
                stop = edge - block.start
                held.append(block if not first and stop >= len(block) else block.rows(first, stop))
                if stop <= len(block):
                    whole, held = Block.join(held), []
                    yield whole
                    if edge == self.edges[-1]:
                        return
                first = stop
        if held:
            yield Block.join(held)

    def _read(self) -> Iterator[Block]:
        for start, part in self.parts:
            for block in part.read(max(0, int(self.edges[0]) - start)):
                # A batch whose labels came apart from it is read again without them, and none are written.
                target = np.zeros(len(block), np.int32) if block.target is None else block.target
                yield replace(block, start=block.start - part.start + start, target=target)


class Written(NamedTuple):
    name: str
    chunk: Index
    checksum: int


class Patch(NamedTuple):
    """Values that are not a whole chunk, and the place in their array at which they start."""

    name: str
    corner: Index
    values: np.ndarray | pa.Array


@dataclass(frozen=True)
class BlockTask:
    blocks: Iterable[Block]
    chunks: list[Index]
    """The chunks of bits to compute."""
    parts: Collection[tuple[int, int]] = ()
    """The group and number of each Parquet file to write."""
    arrays: Collection[str] = ()
    """`target` and `ids`, whose chunks span many tasks."""


@dataclass(frozen=True)
class BlockWriter:
    """What all tasks of one pass share."""

    layer: Layer
    schema: Schema
    """The schema of the blocks, which may have fewer columns than the layer's."""
    bits: ChunkWriter[Grid]
    first_word: int
    """The words before this one are those of the committed version."""
    encoded_rows: int
    groups: tuple[ColumnGroup, ...]
    parts: list[ChunkWriter[ColumnParts]]

    def write_bits(self, block: Block, chunks: list[Index]) -> Iterator[Written | Patch]:
        grid = self.bits.layout
        height, width = grid.chunks

        def run_of(index: Index) -> tuple[int, int]:
            return index[1], (index[0] - block.start // height) * height // self.encoded_rows

        for (column, _), group in groupby(sorted(chunks, key=run_of), run_of):
            indices = list(group)
            first, word = max(block.start, indices[0][0] * height), max(self.first_word, column * width)
            rows = block.rows(first - block.start, (indices[-1][0] + 1) * height - block.start)
            nodes = range(self.layer.n_nodes)[64 * word : 64 * (column + 1) * width]
            words = self.layer.encode(rows, nodes, self.schema)
            for index in indices:
                region = grid.region(index)[0]
                top = max(region.start, first)
                values = words[top - first : region.stop - first]
                if len(values) < region.stop - region.start:
                    yield Patch("bits", (top, word), values)
                elif kept := word - column * width:
                    yield Written("bits", index, self.bits.widen(index, kept, values))
                else:
                    yield Written("bits", index, self.bits.write(index, values))

    def write_part(self, block: Block, group: int, number: int) -> Written:
        assert block.values is not None
        writer, names = self.parts[group], names_by_group(self.groups, block.values.column_names)[group]
        rows = writer.layout.rows(number)
        values = block.values.select(names).slice(rows.start - block.start, len(rows))
        return Written(writer.layout.name, (number,), writer.write((number,), encode_part(values)))


def _run_task(task: BlockTask, writer: BlockWriter) -> list[Written | Patch]:
    height = writer.bits.layout.chunks[0]
    results: list[Written | Patch] = []
    for block in task.blocks:
        rows = range(block.start, block.start + len(block))
        for name in task.arrays:
            results.append(
                Patch(name, (block.start,), with_lengths(block.ids) if name == "ids" else block.target)
            )
        for group, number in task.parts:
            if int(writer.parts[group].layout.edges[number]) in rows:
                results.append(writer.write_part(block, group, number))
        chunk_rows = range(rows.start // height, -(-rows.stop // height))
        results += writer.write_bits(block, [index for index in task.chunks if index[0] in chunk_rows])
    return results


def reserve_encoding(
    tables: Collection[Table], layer: Layer, record: Record, block_rows: int, plan: Plan, uploads: int = 1
) -> tuple[Plan, int]:
    """The plan for blocks of so many rows, and the rows that can be encoded together; or a refusal."""
    row_bytes = max(table.usual_row_bytes for table in tables)
    height, width = record.chunks["bits"]
    block_bytes = min(block_rows, sum(table.n_rows for table in tables)) * row_bytes
    held = max(table.working_bytes for table in tables) + 2 * record.layer_bytes
    if any(group.long_cells for group in record.columns or ()) or any(
        table.has_long_cells for table in tables
    ):
        block_bytes += 4 * TEXT_BYTES  # As cells and as values, before and after they are joined.
        held += 8 * min(height, record.rows) * record.words  # The chunks that are put together.
    encoded_row = min(layer.cell_bytes, 2 * row_bytes) + 8 * width  # Sparse rows stay sparse.
    scratch = min(LAYER_SCRATCH, NODE_BYTES * layer.n_nodes + 4 * block_bytes)
    task_bytes = (
        scratch + (AHEAD + 1) * block_bytes + min(height, record.rows) * (encoded_row + 4 * 8 * width)
    )
    if uploads > 1:
        plan, held = replace(plan, workers=max(plan.workers, MOST_UPLOADS)), held + UPLOAD_BYTES
    plan = plan.expecting(held + task_bytes).reserve_compiling(layer.compiling_bytes)
    plan.reserve(held + task_bytes, "encoding this table")  # So that a refusal names the whole need.
    plan = plan.reserve(held, "encoding this table").reserve_tasks(task_bytes, "encoding this table")
    # With short blocks, threads would spend much of their time in handing over the GIL.
    most = int(np.clip(2 * ENCODED_ROWS - height, 0, 7 * height))
    more = plan.block_rows((AHEAD + 1) * row_bytes + encoded_row, most)
    return plan, height + more // height * height


class Encoding:
    """The passes of one job. A chunk that one of them leaves unfinished is finished by the next."""

    def __init__(self, draft: Draft, plan: Plan) -> None:
        self.draft, self.plan = draft, plan
        self._unfinished: dict[tuple[str, Index], Any] = {}

    def from_tables(self, pending: Pending, tables: Mapping[int, Table]) -> None:
        """`tables` are given by the store's row at which each starts."""
        if len(pending.spans()):
            self._run(pending, tables, self._kept_words(pending.rows), on_cluster())

    def from_columns(self, rows: range) -> None:
        """Compute the bits that these rows lack. Only the stored columns that those nodes need are read."""
        pending, layer = Pending.of(self.draft, rows, values=False), self.draft.layer
        (height, width), kept = self.draft.record.chunks["bits"], self._kept_words(rows)
        pending.bits[-(-rows.stop // height) :] = pending.bits[:, : kept // width] = False
        if len(wanted := np.flatnonzero(pending.bits.any(axis=0))):
            nodes = range(layer.n_nodes)[64 * max(kept, wanted[0] * width) : 64 * (wanted[-1] + 1) * width]
            if nodes:
                table = self.draft.columns().table(layer.schema_for(nodes), rows)
                self._run(pending, {rows.start: table}, kept, True)

    def _kept_words(self, rows: range) -> int:
        """The words of a committed row that stay as they are. A repair or an edit computes chunks whole."""
        new = self.draft.record
        old = self.draft.base.record if self.draft.base else new
        if self.draft.prefix or rows.start >= old.rows or (old.rows, old.nodes) == (new.rows, new.nodes):
            return 0
        return old.words if old.nodes == new.nodes else old.nodes // 64

    def _cuts(self, tables: Mapping[int, Table]) -> np.ndarray:
        """The rows at which a block must end, since a whole chunk's rows would take too much memory."""
        record, cuts = self.draft.record, [np.empty(0, np.int64)]
        for group, parts in zip(record.columns or (), record.column_parts, strict=True):
            if group.long_cells or group.part_rows < record.chunks["bits"][0]:
                cuts.append(parts.edges[:-1])
        for start, table in () if record.columns else tables.items():
            cuts.append(np.array(chunk_shapes.cuts(table, start), np.int64))
        return np.concatenate(cuts)

    def _run(self, pending: Pending, tables: Mapping[int, Table], first_word: int, tasks_read: bool) -> None:
        draft, record, cuts = self.draft, self.draft.record, self._cuts(tables)
        edges, must_end = pending.block_edges(cuts), set(cuts.tolist())
        block_rows, uploads = int(np.diff(edges).max()), draft.files.concurrency
        plan, encoded_rows = reserve_encoding(
            tables.values(), draft.layer, record, block_rows, self.plan, uploads
        )

        def tasks(starts: list[int]) -> Iterator[BlockTask]:
            parts = [
                (start + part.start, part)
                for start in starts
                for part in tables[start].parts() or tables[start].local_parts()
            ]
            span = Span.of(parts, edges)
            if tasks_read and all(part.portable for _, part in parts):
                for piece in span.split():
                    blocks = piece.in_larger_blocks(encoded_rows, must_end)
                    yield from pending.tasks(blocks, range(*piece.edges[[0, -1]]), READING_TASK_CHUNKS)
                return
            for block in span.in_larger_blocks(encoded_rows, must_end):
                # On a cluster each task gets a copy of its block, and only one needs the values.
                cells = [replace(block, values=None, ids=None)]
                for task in pending.tasks([block], range(block.start, block.start + len(block)), TASK_CHUNKS):
                    yield task if task.parts or task.arrays else replace(task, blocks=cells)

        # Bits need blocks that run on from one table to the next. Otherwise their columns may differ.
        # So does a file that `compact` has merged.
        together: list[list[int]] = []
        for start in sorted(tables):
            if together and (pending.bits.any() or pending.splits_a_file(start)):
                together[-1].append(start)
            else:
                together.append([start])
        writer = BlockWriter(
            draft.layer,
            next(iter(tables.values())).schema,
            draft.chunks("bits"),
            first_word,
            encoded_rows,
            record.columns or (),
            [draft.chunks(parts.name) for parts in record.column_parts],
        )
        all_tasks = (task for starts in together for task in tasks(starts))
        results = map_tasks(_run_task, all_tasks, writer, workers=plan.workers, ahead=AHEAD)
        masks = (pending.bits, *pending.arrays.values(), *pending.parts.values())
        with closing(results), track("Encoding", sum(map(np.count_nonzero, masks))) as advance:
            for result in (result for some in results for result in some):
                for written in self._put_together(result) if isinstance(result, Patch) else [result]:
                    draft.written(*written)
                    advance()

    def _put_together(self, patch: Patch) -> Iterator[Written]:
        """Write each chunk that has its last rows in the patch. Its other rows have come before."""
        name, (start, *rest), values = patch
        writer = encoded_chunks(self.draft) if name == "ids" else self.draft.chunks(name)
        height, *widths = writer.layout.chunks
        column = [at // width for at, width in zip(rest, widths, strict=True)]
        words = [slice(at % width, None) for at, width in zip(rest, widths, strict=True)]
        for row in range(start // height, -(-(start + len(values)) // height)):
            if self.draft.checksums[name][index := (row, *column)]:
                continue
            top, chunk = max(0, start - row * height), self._unfinished.pop((name, index), None)
            piece = values[max(0, row * height - start) : (row + 1) * height - start]
            if name == "ids":
                before = writer.old.chunk(index) if top and chunk is None and writer.old else chunk
                chunk = pa.concat_arrays([before[:top], piece]) if top else piece
            else:
                chunk = writer.begun(index) if chunk is None else chunk
                chunk[slice(top, top + len(piece)), *words] = piece
            if row * height + top + len(piece) == writer.layout.region(index)[0].stop:
                yield Written(name, index, writer.write(index, chunk))
            else:
                self._unfinished[name, index] = chunk
