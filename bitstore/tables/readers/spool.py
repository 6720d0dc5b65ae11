"""Parsed columns set aside in a temporary file that has no name, and so goes when the process does."""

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
_PIECE_BATCHES = 10


class Spool(Scratch):
    def put(self, columns: Mapping[int, pa.Array]) -> Extent:
        """Raises OSError rather than take more than a third of the free space."""
        rows, sink = pa.record_batch({str(j): cells for j, cells in columns.items()}), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_batch(rows)
        data = sink.getvalue()
        size = self.size + len(data)
        if size > _ALWAYS_FITS and 2 * size > shutil.disk_usage(scratch_folder()).free:
            raise OSError(f"too little space in {scratch_folder()}; set TMPDIR to a larger folder")
        return self.append(data)

    def columns(self, extent: Extent) -> dict[int, pa.Array]:
        rows = pa.ipc.open_stream(self.get(extent)).read_next_batch()
        return dict(zip(map(int, rows.schema.names), rows.columns, strict=True))


class Replay(Source):
    """The batches of a source that is slow to parse, as the scan left them."""

    portable = False
    n_rows: int

    def __init__(self, spool: Spool, origin: str, extents: Sequence[tuple[int, Extent]] = ()) -> None:
        self.spool, self.origin, self.extents = spool, origin, list(extents)
        self.n_rows = sum(n_rows for n_rows, _ in extents)

    def add(self, n_rows: int, columns: Mapping[int, pa.Array]) -> None:
        self.extents.append((n_rows, self.spool.put(columns)))
        self.n_rows += n_rows

    def pieces(self) -> list["Replay"]:
        firsts = range(0, len(self.extents), _PIECE_BATCHES)
        return [Replay(self.spool, self.origin, self.extents[at : at + _PIECE_BATCHES]) for at in firsts]

    def from_row(self, row: int) -> tuple["Replay", int]:
        """The batches from the one that holds this row on, and the number of rows before them."""
        passed = bisect_right(list(accumulate(n_rows for n_rows, _ in self.extents)), row)
        rest = Replay(self.spool, self.origin, self.extents[passed:])
        return rest, self.n_rows - rest.n_rows

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        for n_rows, extent in self.extents:
            columns = self.spool.columns(extent)
            yield RawBatch(n_rows, {position: _as_numpy(cells) for position, cells in columns.items()})


def _as_numpy(cells: pa.Array) -> Any:
    """NumPy columns go into a block as one matrix, where Arrow's are converted one by one."""
    return cells.to_numpy() if holds_numbers(cells) and not cells.null_count else cells
