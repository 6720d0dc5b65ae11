"""Parsed columns set aside in a temporary file that has no name, and so goes when the process does."""

import shutil
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import pyarrow as pa

from bitstore.io.scratch import scratch_folder
from bitstore.tables.cells import holds_numbers
from bitstore.tables.source import RawBatch, Source

Ticket = tuple[int, int]
"""Where some columns lie in the spool."""

_IN_MEMORY = 2**22
_PIECE_BATCHES = 10


class Spool:
    def __init__(self) -> None:
        self.file = tempfile.SpooledTemporaryFile(_IN_MEMORY, buffering=0, dir=scratch_folder())  # noqa: SIM115
        self.close = weakref.finalize(self, self.file.close)
        self.lock = threading.Lock()
        self.size = 0

    def put(self, columns: Mapping[int, pa.Array]) -> Ticket:
        """Raises OSError rather than take more than a third of the free space."""
        rows, sink = pa.record_batch({str(j): cells for j, cells in columns.items()}), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_batch(rows)
        data, start = sink.getvalue(), self.size
        self.size += len(data)
        crowded = self.size > _IN_MEMORY and 2 * self.size > shutil.disk_usage(scratch_folder()).free
        self.file.seek(start)
        if crowded or self.file.write(data) != len(data):
            raise OSError(f"too little space in {scratch_folder()}; set TMPDIR to a larger folder")
        return start, len(data)

    def get(self, ticket: Ticket) -> dict[int, pa.Array]:
        with self.lock:
            self.file.seek(ticket[0])
            data = self.file.read(ticket[1])
        rows = pa.ipc.open_stream(data).read_next_batch()
        return dict(zip(map(int, rows.schema.names), rows.columns, strict=True))


class Replay(Source):
    """The batches of a source that is slow to parse, as the scan left them."""

    portable = False
    n_rows: int

    def __init__(self, spool: Spool, origin: str, tickets: Sequence[tuple[int, Ticket]] = ()) -> None:
        self.spool, self.origin, self.tickets = spool, origin, list(tickets)
        self.n_rows = sum(n_rows for n_rows, _ in tickets)

    def add(self, n_rows: int, columns: Mapping[int, pa.Array]) -> None:
        self.tickets.append((n_rows, self.spool.put(columns)))
        self.n_rows += n_rows

    def pieces(self) -> list["Replay"]:
        firsts = range(0, len(self.tickets), _PIECE_BATCHES)
        return [Replay(self.spool, self.origin, self.tickets[at : at + _PIECE_BATCHES]) for at in firsts]

    def from_row(self, row: int) -> tuple["Replay", int]:
        """The batches from the one that holds this row on, and the number of rows before them."""
        passed = bisect_right(list(accumulate(n_rows for n_rows, _ in self.tickets)), row)
        rest = Replay(self.spool, self.origin, self.tickets[passed:])
        return rest, self.n_rows - rest.n_rows

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        for n_rows, ticket in self.tickets:
            columns = self.spool.get(ticket)
            yield RawBatch(n_rows, {position: _quickest(cells) for position, cells in columns.items()})


def _quickest(cells: pa.Array) -> Any:
    """NumPy columns go into a block as one matrix, where Arrow's are converted one by one."""
    return cells.to_numpy() if holds_numbers(cells) and not cells.null_count else cells
