"""Tables that can be read only once: iterators of frames or Arrow batches, and Arrow streams.

A table is scanned before it is encoded, so a stream is first set aside in a temporary file, piece by piece.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.io.scratch import Extent, Scratch, check_room
from bitstore.messages import listing
from bitstore.runtime import track
from bitstore.tables.readers.arrow import ArrowTable
from bitstore.tables.readers.memory import InMemory, arrow_errors, open_object
from bitstore.tables.source import BATCH_CELLS, Hints, RawBatch, Source, batch_rows

Rows: TypeAlias = pd.DataFrame | pa.Table
_WHOLE = (pd.DataFrame, pa.Table, pa.RecordBatch)


def rereadable(table: Any) -> Any:
    """Any table as it is, but a stream read to its end, so that the result can be opened many times."""
    if not _is_stream(table):
        return table
    pieces = _regrouped(_with_same_columns(map(_as_rows, _items(table))))
    first = list(islice(pieces, 2))
    if not first:
        raise TableError("There are no rows in the stream. If it was read before, make it anew.")
    if len(first) == 1:
        return first[0]
    return SpooledStream(chain((first.pop(0) for _ in range(2)), pieces))


def open_data(data: Any, hints: Hints) -> Source:
    """The source for any table that is not a file."""
    data = rereadable(data)
    return _Stream(data, hints) if isinstance(data, SpooledStream) else open_object(data, hints)


def _is_whole(data: Any) -> bool:
    return isinstance(data, _WHOLE) or (type(data).__module__.startswith("polars") and hasattr(data, "shape"))


def _is_stream(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and _is_whole(data[0]) and len(data[0].shape) == 2
    if isinstance(data, pd.Series) or _is_whole(data):
        return False
    return isinstance(data, Iterator) or hasattr(data, "__arrow_c_stream__")


def _items(stream: Any) -> Iterable[Any]:
    if isinstance(stream, Iterator | list | tuple):
        return stream
    with arrow_errors(stream):
        return pa.RecordBatchReader.from_stream(stream)


def _as_rows(item: Any) -> Rows:
    if isinstance(item, pd.DataFrame):
        return item
    if isinstance(item, pd.Series) or not hasattr(item, "__arrow_c_stream__"):
        raise TableError(
            f"A stream gives frames or Arrow batches, but this one gave a {type(item).__name__}. Collect "
            "its rows in frames, or give a file by its path."
        )
    source = open_object(item)
    assert isinstance(source, ArrowTable)
    # Every slice of a column of string views would be written with the text of all.
    fields = (f.with_type(pa.string()) if f.type == pa.string_view() else f for f in source.table.schema)
    return source.table.cast(pa.schema(fields, source.table.schema.metadata))


def _names(rows: Rows) -> list[Any]:
    return rows.column_names if isinstance(rows, pa.Table) else rows.columns.tolist()


def _with_same_columns(items: Iterable[Rows]) -> Iterator[Rows]:
    """The items that have rows, with their columns in the order of the first."""
    first: list[Any] = []
    for number, rows in enumerate(items, 1):
        if not len(rows):
            continue
        names = _names(rows)
        if names != (first := first or names):
            odd = [name for name in (*first, *names) if first.count(name) != 1 or names.count(name) != 1]
            if odd:
                raise TableError(
                    f"Batch {number:,} of the stream differs from the first in the columns {listing(odd)}. "
                    "Give every batch the same columns."
                )
            rows = rows.select(first) if isinstance(rows, pa.Table) else rows[first]
        yield rows


def _regrouped(items: Iterable[Rows]) -> Iterator[Rows]:
    """The same rows in pieces of one batch at most. Short items are joined where their types agree."""
    held: list[Rows] = []
    n_cells = 0
    for rows in items:
        is_arrow = isinstance(rows, pa.Table)
        row_cells = (ArrowTable(rows, Hints()) if is_arrow else InMemory(rows)).row_cells
        step = batch_rows(row_cells, BATCH_CELLS)
        for start in range(0, len(rows), step):
            part = (rows if is_arrow else rows.iloc)[start : start + step]
            size = len(part) * max(row_cells, 16)
            if held and (n_cells + size > BATCH_CELLS or not _same_types(held[0], part)):
                yield _joined(held)
                held, n_cells = [], 0
            # A copy, since the stream may fill the same frame again.
            held.append(part if is_arrow else part.copy())
            n_cells += size
    if held:
        yield _joined(held)


def _same_types(one: Rows, other: Rows) -> bool:
    if isinstance(one, pa.Table) or isinstance(other, pa.Table):
        return type(one) is type(other) and one.schema == other.schema
    return one.dtypes.tolist() == other.dtypes.tolist()


def _joined(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return pa.concat_tables(parts).combine_chunks() if isinstance(parts[0], pa.Table) else pd.concat(parts)


@dataclass(frozen=True)
class _Spooled:
    """A piece of a stream. Its file has no name, so nothing but this process can have written it."""

    file: Scratch
    extent: Extent
    is_arrow: bool
    n_rows: int

    @classmethod
    def of(cls, rows: Rows, file: Scratch) -> "_Spooled":
        if is_arrow := isinstance(rows, pa.Table):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), rows.schema) as writer:
                writer.write_table(rows)
            data = sink.getvalue()
        else:  # Arrow has no types for some of a frame's columns.
            data = pickle.dumps(rows, pickle.HIGHEST_PROTOCOL)
        check_room(len(data), "more of this stream")
        return cls(file, file.append(data), is_arrow, len(rows))

    def read(self) -> Rows:
        data = self.file.get(self.extent)
        return pa.ipc.open_stream(data).read_all() if self.is_arrow else pickle.loads(data)


class SpooledStream:
    def __init__(self, pieces: Iterable[Rows]) -> None:
        file, n_rows = Scratch(), 0
        self.pieces: list[_Spooled] = []
        self.numeric: set[str] = set()
        """The columns that have a numeric type in every piece."""
        with track("Reading the stream", None) as advance:
            for rows in pieces:
                source = open_object(rows)
                numeric = {source.names[position] for position in source.numeric}
                self.numeric = self.numeric & numeric if self.pieces else numeric
                self.pieces.append(_Spooled.of(rows, file))
                advance(len(rows), f"{(n_rows := n_rows + len(rows)):,} rows")


class _Stream(Source):
    portable = False

    def __init__(self, stream: SpooledStream, hints: Hints) -> None:
        self.spooled_pieces, self.hints = stream.pieces, hints
        self.n_rows = sum(piece.n_rows for piece in stream.pieces)
        first = open_object(stream.pieces[0].read(), hints)
        self.names, self.blank, self.notes = first.names, first.blank, first.notes
        self.numeric = {position for position, name in enumerate(self.names) if name in stream.numeric}
        self.nullable = first.nullable
        self.working_bytes += 2 * max(piece.extent[1] for piece in stream.pieces)

    def pieces(self) -> Sequence[Source]:
        return [self.copy_with(spooled_pieces=[piece], n_rows=piece.n_rows) for piece in self.spooled_pieces]

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        for piece in self.spooled_pieces:
            source = open_object(piece.read(), self.hints)
            if source.names != self.names:
                raise TableError("The stream's batches differ in their nested columns or in their index.")
            yield from source.batches(wanted)
