"""Parsed columns set aside, in memory or in a temporary file that goes when the process does."""

import shutil
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import pyarrow as pa

from bitstore.io.scratch import Extent, Scratch, scratch_folder
from bitstore.tables.cells.arrays import holds_numbers
from bitstore.tables.source import RawBatch, Source

_ALWAYS_FITS = 2**22
_ARRAY_BYTES = 1000
_PIECE_BATCHES = 4


Columns = Mapping[int, pa.Array]
Kept = Extent | Columns


class Spool(Scratch):
    def __init__(self, memory: int = 0) -> None:
        """The first columns stay as they are, in up to so many bytes of `memory`."""
        super().__init__()
        self.memory = memory

    def put(self, columns: Columns) -> Kept:
        """Raises OSError rather than take more than a third of the free space."""
        if self.memory > 0:
            self.memory -= sum(cells.nbytes + _ARRAY_BYTES for cells in columns.values())
            if self.memory > 0:
                return columns
        rows = pa.record_batch({str(j): cells for j, cells in columns.items()})
        _write(rows, counter := pa.MockOutputStream())  # A buffer that grew would be copied again and again.
        _write(rows, pa.FixedSizeBufferWriter(data := pa.allocate_buffer(counter.size())))
        size = self.size + len(data)
        if size > _ALWAYS_FITS and 2 * size > shutil.disk_usage(scratch_folder()).free:
            raise OSError(f"too little space in {scratch_folder()}; set TMPDIR to a larger folder")
        return self.append(data)

    def columns(self, kept: Kept) -> Columns:
        if not isinstance(kept, tuple):
            return kept
        offset, size = kept
        rows = pa.ipc.open_stream(self.read(offset, pa.allocate_buffer(size))).read_next_batch()
        return dict(zip(map(int, rows.schema.names), rows.columns, strict=True))


def _write(rows: pa.RecordBatch, sink: pa.NativeFile) -> None:
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_batch(rows)


class Replay(Source):
    """The batches of a source that is slow to parse, as the scan left them."""

    portable = False
    n_rows: int

    def __init__(self, spool: Spool, origin: str, kept: Sequence[tuple[int, list[Kept]]] = ()) -> None:
        """Each batch has its number of rows, and its columns from each pass. Later ones replace earlier."""
        self.spool, self.origin, self.kept = spool, origin, list(kept)
        self.n_rows = sum(n_rows for n_rows, _ in kept)

    def put(self, number: int, n_rows: int, columns: Columns) -> bool:
        """Keep the columns of the batch with this number. False if they do not fit."""
        if number == len(self.kept):
            self.kept.append((n_rows, []))
            self.n_rows += n_rows
        if n_rows != self.kept[number][0]:  # A second pass may cut the rows above a footer otherwise.
            return False
        try:
            self.kept[number][1].append(self.spool.put(columns))
        except OSError:
            return False
        return True

    def pieces(self) -> list["Replay"]:
        firsts = range(0, len(self.kept), _PIECE_BATCHES)
        return [Replay(self.spool, self.origin, self.kept[at : at + _PIECE_BATCHES]) for at in firsts]

    def from_row(self, row: int) -> tuple["Replay", int]:
        """The batches from the one that holds this row on, and the number of rows before them."""
        passed = bisect_right(list(accumulate(n_rows for n_rows, _ in self.kept)), row)
        rest = Replay(self.spool, self.origin, self.kept[passed:])
        return rest, self.n_rows - rest.n_rows

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        for n_rows, passes in self.kept:
            columns = {j: cells for kept in passes for j, cells in self.spool.columns(kept).items()}
            yield RawBatch(n_rows, {position: _as_numpy(cells) for position, cells in columns.items()})


def _as_numpy(cells: pa.Array) -> Any:
    """NumPy columns go into a block as one matrix, where Arrow's are converted one by one."""
    return cells.to_numpy() if holds_numbers(cells) and not cells.null_count else cells
