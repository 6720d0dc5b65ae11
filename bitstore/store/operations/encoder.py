"""The task that turns blocks of rows into chunks of bits and files of columns."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from bitstore.layer import Layer
from bitstore.store.format.columns import encode_part, names_by_group
from bitstore.store.format.draft import ChunkWriter
from bitstore.store.format.grid import Grid
from bitstore.store.format.layout import ColumnParts, Index
from bitstore.store.format.record import ColumnGroup
from bitstore.tables import Block, Schema

Written = tuple[str, Index, int]
"""A component, a chunk's index and its checksum."""
Gathered = tuple[str, int, np.ndarray]
"""`target` or `ids`, a first row and the values from there on."""


@dataclass(frozen=True)
class Task:
    blocks: Iterable[Block]
    chunks: list[Index]
    """The chunks of bits to write."""
    parts: Collection[tuple[int, int]] = ()
    """The group and number of each Parquet file to write."""
    gathered: Collection[str] = ()
    """The arrays whose values go back to the client, because their chunks span many tasks."""


@dataclass(frozen=True)
class Encoder:
    """What all tasks of one pass share."""

    layer: Layer
    schema: Schema
    """The schema of the blocks, which may have fewer columns than the layer's."""
    bits: ChunkWriter[Grid]
    groups: tuple[ColumnGroup, ...]
    parts: list[ChunkWriter[ColumnParts]]
    encoded_rows: int
    head: np.ndarray | None
    """In an append, the words past the kept ones for the committed rows that share a chunk with new rows."""

    def write_bits(self, block: Block, chunks: list[Index]) -> Iterator[Written]:
        height, width = self.bits.layout.chunks
        kept = kept_words(self.bits) if self.head is None else 0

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
        words, kept = self.bits.layout.region(index)[1], kept_words(self.bits)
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


def kept_words(bits: ChunkWriter[Grid]) -> int:
    """The words of a committed row that stay as they are. A repair computes its chunks whole."""
    old, new = bits.old.layout if bits.old else None, bits.layout
    if old is None or old == new:
        return 0
    same_nodes = (old.shape[1], old.spare_bits) == (new.shape[1], new.spare_bits)
    return old.shape[1] if same_nodes else old.shape[1] - (old.spare_bits > 0)


def run_task(task: Task, encoder: Encoder) -> tuple[list[Written], list[Gathered]]:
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
