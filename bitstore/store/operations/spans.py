"""Rows of a store as they come from one table or several, in blocks that end where chunks do."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from bitstore.tables import Block, Part, Table, regroup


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

    @classmethod
    def of(cls, tables: Mapping[int, Table], rows: range, step: int) -> "Span":
        """`tables` are given by the store's row at which each starts."""
        pieces = []
        for offset, table in sorted(tables.items()):
            if (parts := table.parts()) is None:
                pieces.append(Piece(table, offset, range(offset, offset + table.n_rows)))
            for part in parts or ():
                start = offset + part.start
                pieces.append(Piece(part, offset, range(start, start + part.n_rows)))
        return cls(pieces, rows, step).narrowed(rows)

    @property
    def portable(self) -> bool:
        """Whether any process can read these rows."""
        return all(isinstance(piece.source, Part) for piece in self.pieces)

    def narrowed(self, rows: range) -> "Span":
        first = bisect_right(self.pieces, rows.start, key=lambda piece: piece.rows.stop)
        stop = bisect_left(self.pieces, rows.stop, key=lambda piece: piece.rows.start)
        return Span(self.pieces[first:stop], rows, self.step)

    def split(self, multiple: int) -> Iterator["Span"]:
        """One span for each piece. Rows up to the next multiple go with the piece before them."""
        cuts = {-(-piece.rows.start // multiple) * multiple for piece in self.pieces}
        inner = sorted(cut for cut in cuts if self.rows.start < cut < self.rows.stop)
        return (self.narrowed(range(*pair)) for pair in pairwise([self.rows.start, *inner, self.rows.stop]))

    def __iter__(self) -> Iterator[Block]:
        return regroup(self._read(), self.step)

    def _read(self) -> Iterator[Block]:
        for piece in self.pieces:
            for read in piece.blocks(self.step, self.rows.start):
                # A batch whose labels came apart from it is read again without them, and none are written.
                target = np.zeros(len(read), np.int32) if read.target is None else read.target
                block = replace(read, start=read.start + piece.offset, target=target)
                if block.start + len(block) >= self.rows.stop:
                    yield block.rows(0, self.rows.stop - block.start)
                    return
                yield block
