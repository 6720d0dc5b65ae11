"""Which chunks of a draft are still to be written, and how they are shared out among tasks."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from bitstore.store.format.draft import Draft
from bitstore.store.format.layout import Index
from bitstore.store.operations.encoder import Task
from bitstore.tables import Block


@dataclass(frozen=True)
class PendingChunks:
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
    def of(cls, draft: Draft, bits: bool = True, values: bool = True) -> "PendingChunks":
        """The unwritten chunks of `bits`, and of `values`: the target, the ids and the columns.

        Columns that an `add` brought to older rows are left out, since they come from another table.
        """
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
