"""Writing a draft from the rows and nodes of a committed version, with some cells replaced.

Bits are copied wherever their cells are as they were, so only new nodes and changed cells are encoded.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.kernels.bits import find_runs, place_bits
from bitstore.layer import Layer
from bitstore.matrix import BitMatrix, Nodes, Rows, as_array, spans, words_for
from bitstore.runtime import Plan, map_tasks, track
from bitstore.schema import MISSING, Schema
from bitstore.store.arrays import StoredWords, gather
from bitstore.store.format.columns import StoredColumns, StoredRows, encode_part, names_by_group
from bitstore.store.format.layout import PART_BYTES, Grid, Index
from bitstore.store.format.version import StoredArray, Version
from bitstore.store.format.writer import ChunkWriter, Draft
from bitstore.store.ids import EncodedStrings, encoded_ids
from bitstore.store.joining import in_store_order
from bitstore.store.operations.encoding import ENCODED_ROWS, LAYER_SCRATCH, MOST_UPLOADS, Encoding
from bitstore.store.table import picked, within
from bitstore.tables import Table, from_values, regroup, stored_names
from bitstore.tables.stored import joined_values

# A task writes this many chunks of the target or the ids, since it also reads the one before them.
TASK_CHUNKS = 4
TASK_BYTES = 2**23
"""The most words that one task encodes."""
_NONE = np.empty(0, np.int64)
_PURPOSE = "rewriting the store"

Written = list[tuple[Index, int]]


@dataclass(frozen=True)
class Patch:
    """New cells for some rows of a draft, from a table that has a row for each."""

    table: Table
    rows: np.ndarray
    """The draft's rows, ascending. Those past the source's rows are new."""
    order: np.ndarray
    """The table's row for each."""
    names: Sequence[str]
    """The stored columns that change."""
    arrays: dict[str, Any]
    """The new values of the target and the ids, for as many of the last `rows` as there are."""

    def between(self, rows: range) -> slice:
        return slice(*self.rows.searchsorted([rows.start, rows.stop]).tolist())


class Rewriter:
    """Writes the chunks that a draft lacks. Its first rows and nodes are these ascending ones of `source`."""

    def __init__(
        self, draft: Draft, source: Version, rows: Rows, nodes: Nodes, plan: Plan, patch: Patch | None = None
    ) -> None:
        self.draft, self.source, self.rows, self.nodes, self.patch = draft, source, rows, nodes, patch
        held = 2 * (draft.record.layer_bytes + source.record.layer_bytes)
        workers = max(plan.workers, MOST_UPLOADS) if draft.files.concurrency > 1 else plan.workers
        self.plan = replace(plan, workers=workers).reserve(held, _PURPOSE)

    def _run(
        self, name: str, step: Callable[..., Written], tasks: Iterable[Any], plan: Plan, *shared: Any
    ) -> None:
        results = map_tasks(step, tasks, self.draft.chunks(name), *shared, workers=plan.workers, ahead=1)
        with closing(results), track("Rewriting", int((self.draft.checksums[name] == 0).sum())) as advance:
            for written in results:
                for index, checksum in written:
                    self.draft.written(name, index, checksum)
                advance(len(written))

    def _pending(self, name: str) -> np.ndarray:
        return np.flatnonzero(self.draft.checksums[name] == 0)

    def write_values(self, recoded: np.ndarray | None = None) -> None:
        """The target, the ids and the underived columns. `recoded` has each source label's new code."""
        record = self.draft.record
        for name in ("target", "ids"):
            if name in record.grids and len(self._pending(name)):
                self._write_array(record.grids[name], recoded if name == "target" else None)
        if record.columns:
            schema = self.draft.layer.schema
            names = names_by_group(record.columns, stored_names(schema, [c.name for c in schema.stored]))
            for number, parts in enumerate(record.column_parts):
                if len(self._pending(parts.name)) and not record.columns[number].derived:
                    self._write_parts(number, names[number])

    def _write_array(self, grid: Grid, recoded: np.ndarray | None) -> None:
        patch, height = self.patch, grid.chunks[0]
        values = patch.arrays.get(grid.name, _NONE) if patch else _NONE
        changed = patch.rows[len(patch.rows) - len(values) :] if patch else _NONE

        def tasks() -> Iterator[_ArrayTask]:
            pending = self._pending(grid.name)
            for run in np.split(pending, np.flatnonzero(np.diff(pending) > 1) + 1):
                for chunks in spans(len(run), TASK_CHUNKS):
                    first, last = run[chunks][[0, -1]].tolist()
                    rows = range(grid.shape[0])[first * height : (last + 1) * height]
                    own = slice(*changed.searchsorted([rows.start, rows.stop]).tolist())
                    cells = np.asarray(values[own], grid.numpy_type)
                    yield _ArrayTask(rows, self.rows[rows.start : rows.stop], changed[own], cells)

        plan = self.plan.reserve_tasks(TASK_CHUNKS * height * (400 if grid.name == "ids" else 64), _PURPOSE)
        self._run(grid.name, _write_array, tasks(), plan, self.source.arrays.get(grid.name), recoded)

    def _write_parts(self, number: int, names: list[str]) -> None:
        draft, old, patch = self.draft, StoredColumns.of(self.source), self.patch
        parts, plan = draft.record.column_parts[number], self.plan
        changing = sorted(set(names).intersection(patch.names)) if patch else []
        if patch := patch if changing else None:
            plan = plan.reserve(patch.table.working_bytes + 2 * PART_BYTES, "reading this table")
        plan = plan.reserve_tasks(old.read_bytes(names) + PART_BYTES, _PURPOSE)
        cuts = np.unique(patch.rows.searchsorted(parts.edges)) if patch else _NONE
        cells = in_store_order(patch.table, patch.order, cuts, plan) if patch else iter(())

        def tasks() -> Iterator[_PartTask]:
            for (index,) in parts.indices():
                rows, places, values = parts.rows(index), _NONE, None
                if patch and len(places := patch.rows[patch.between(rows)] - rows.start):
                    values = next(cells).select(changing)
                if not draft.checksums[parts.name][index]:
                    sources = self.rows[rows.start : rows.stop]
                    runs = old.runs(range(sources[0], sources[-1] + 1), names) if len(sources) else []
                    wanted = [(run, own) for run in runs if len(own := within(sources, run.rows))]
                    yield _PartTask(index, wanted, places, values)

        self._run(parts.name, _write_part, tasks(), plan, draft.layer.schema, names)

    def write_bits(self) -> None:
        """All that is left of the bits, once the values are written."""
        draft, grid = self.draft, self.draft.record.grids["bits"]
        height, width = grid.chunks
        # Chunks with new rows, or with none of the source's nodes, are computed whole.
        n_old = len(self.rows) // height if len(self.rows) < grid.shape[0] else grid.counts[0]
        touched = nodes_reading(draft.layer, self.patch.names) if self.patch and self.patch.names else _NONE
        for column, first in enumerate(range(0, len(self.nodes), 64 * width)):
            nodes = range(first, min(first + 64 * width, draft.record.nodes))
            if len(chunks := np.flatnonzero(draft.checksums["bits"][:n_old, column] == 0)):
                self._write_strip(chunks, column, nodes, touched)
        if not draft.checksums["bits"].all():
            Encoding(draft, self.plan).from_columns(range(grid.shape[0]))

    def _write_strip(self, chunks: np.ndarray, column: int, nodes: range, touched: np.ndarray) -> None:
        """Some chunks of one column of the grid, which holds these nodes."""
        grid, kept = self.draft.record.grids["bits"], self.nodes[nodes.start : nodes.stop]
        height, new = grid.chunks[0], np.arange(nodes.start + len(kept), nodes.stop)
        touched = touched[(nodes.start <= touched) & (touched < nodes.start + len(kept))]
        changed = self.patch.rows if self.patch and len(touched) else _NONE
        changed = changed[np.isin(changed // height, chunks)]
        step = max(1, ENCODED_ROWS // height)
        plan = self.plan.reserve(17 * len(changed) + 8 * grid.shape[0] * bool(len(new)), _PURPOSE)
        # A worker either encodes or writes, but the words that it has encoded wait until they are written.
        encoding = [self._encoding_bytes(touched if len(changed) else _NONE), self._encoding_bytes(new)]
        waiting = 2 * TASK_BYTES * sum(map(bool, encoding))
        plan = plan.reserve_tasks(max((3 * step + 6) * grid.chunk_bytes, *encoding) + waiting, _PURPOSE)
        of_changed = _Cutter(self._encoded(touched, changed, plan))
        of_all = _Cutter(self._encoded(new, _rows_of(chunks, grid) if len(new) else _NONE, plan))
        old = StoredWords(self.source.arrays["bits"])

        def tasks() -> Iterator[_BitsTask]:
            for some in spans(len(chunks), step):
                rows = _rows_of(chunks[some], grid)
                sources = picked(self.rows, rows)
                places = rows.searchsorted(within(changed, range(rows[0], rows[-1] + 1)))
                updates: list[tuple[np.ndarray, Any, np.ndarray]] = []
                if len(places):
                    updates.append((touched - nodes.start, places, of_changed.take(len(places))))
                if len(new):
                    updates.append((new - nodes.start, slice(None), of_all.take(len(rows))))
                yield _BitsTask(chunks[some].tolist(), BitMatrix(old, sources, kept), updates)

        with closing(of_changed.words), closing(of_all.words):
            self._run("bits", _write_bits, tasks(), plan, column, words_for(len(nodes)))

    def _encoding_bytes(self, nodes: np.ndarray) -> int:
        """What one task of `_encoded` takes."""
        if not len(nodes):
            return 0
        names = [column.name for column in self.draft.layer.schema_for(nodes).columns]
        reading = self.draft.columns().read_bytes(stored_names(self.draft.layer.schema, names))
        return reading + LAYER_SCRATCH + 2 * TASK_BYTES

    def _encoded(self, nodes: np.ndarray, rows: np.ndarray, plan: Plan) -> Iterator[np.ndarray]:
        """The words of some nodes for these rows of the draft, from one file at a time."""
        if not len(rows):
            return
        layer, columns = self.draft.layer, self.draft.columns()
        schema = layer.schema_for(nodes)
        names = stored_names(schema, [column.name for column in schema.columns])
        height = max(max(group.sizes) for group in self.draft.record.columns or ())
        runs = (
            run
            for whole in columns.runs(range(rows[0], rows[-1] + 1), names)
            for start in range(0, whole.n_rows, height)
            for run in columns.runs(whole.rows[start : start + height], names)
        )
        step = max(1, TASK_BYTES // (8 * words_for(len(nodes))))
        pieces = ((run, within(rows, run.rows)) for run in runs)
        wanted = ((run, own[span]) for run, own in pieces for span in spans(len(own), step))
        yield from map_tasks(_encode, wanted, names, layer, nodes, schema, workers=plan.workers, ahead=1)


def nodes_reading(layer: Layer, names: Collection[str]) -> np.ndarray:
    if layer.has_rules:
        return np.flatnonzero(layer.nodes_reading(names))
    return np.arange(layer.n_nodes if any(column.name in names for column in layer.schema.columns) else 0)


def _rows_of(chunks: np.ndarray, grid: Grid) -> np.ndarray:
    rows = (chunks[:, None] * grid.chunks[0] + np.arange(grid.chunks[0])).ravel()
    return rows[: rows.searchsorted(grid.shape[0])]


class _Cutter:
    """Hands out the rows of a stream of arrays in other numbers."""

    def __init__(self, words: Any) -> None:
        self.words, self._held = words, list[np.ndarray]()

    def take(self, n_rows: int) -> np.ndarray:
        while sum(map(len, self._held)) < n_rows:
            self._held.append(next(self.words))
        held = np.concatenate(self._held) if self._held[1:] else self._held[0]
        self._held = [held[n_rows:]] if len(held) > n_rows else []
        return held[:n_rows]


@dataclass(frozen=True)
class _ArrayTask:
    rows: range
    sources: Rows
    """For the first of the rows."""
    changed: np.ndarray
    values: np.ndarray


def _write_array(
    task: _ArrayTask, writer: ChunkWriter[Grid], old: StoredArray[Grid] | None, recoded: np.ndarray | None
) -> Written:
    grid, rows = writer.layout, task.rows
    chunks = range(rows.start // grid.chunks[0], grid.counts[0])
    if old and grid.dtype == "string" and not len(task.changed):  # They move without becoming objects.
        ids = pa.concat_arrays(encoded_ids(old, task.sources))
        return _write_chunks(replace(writer, layout=EncodedStrings.of(grid)), ids, chunks)
    values = np.full(
        len(rows), {"int32": MISSING, "float64": np.nan, "string": ""}[grid.dtype], grid.numpy_type
    )
    if old and old.layout.dtype == grid.dtype and len(task.changed) < len(rows):
        stored = gather(old, task.sources)
        values[: len(stored)] = stored if recoded is None else np.append(recoded, MISSING)[stored]
    values[task.changed - rows.start] = task.values
    return _write_chunks(writer, values, chunks)


def _write_chunks(writer: ChunkWriter[Grid], values: Any, chunks: Iterable[int], *column: int) -> Written:
    pieces = zip(chunks, spans(len(values), writer.layout.chunks[0]), strict=False)
    return [((row, *column), writer.write((row, *column), values[span])) for row, span in pieces]


@dataclass(frozen=True)
class _PartTask:
    index: int
    runs: list[tuple[StoredRows, Rows]]
    """The source's rows, or none for a file of new ones."""
    places: np.ndarray
    values: pa.Table | None


def read_rows(run: StoredRows, rows: Rows, names: list[str]) -> Iterator[pa.Table]:
    start = run.rows.start
    for values in run.read(names):
        own, start = within(rows, range(start, start + len(values))), start + len(values)
        if len(own):
            yield values if len(own) == len(values) else values.take(as_array(own) - (start - len(values)))


def _write_part(task: _PartTask, writer: ChunkWriter[Any], schema: Schema, names: list[str]) -> Written:
    n_rows, new = len(writer.layout.rows(task.index)), task.values
    given = [] if new is None else new.column_names
    # A column that is replaced whole may have had another type, so it is not read.
    read = [name for name in names if name not in given] if len(task.places) == n_rows else names
    pieces = [piece for run, rows in task.runs for piece in read_rows(run, rows, read)]
    blank = pa.table({"": pa.nulls(n_rows)}).select([])
    values = joined_values(pieces or [blank], schema, given if pieces or schema.row_cells else names)
    if given:
        picks = np.arange(n_rows)
        picks[task.places] = n_rows + np.arange(len(task.places))
        for name, cells in zip(given, joined_values([new], schema, given).columns, strict=True):
            both = pa.chunked_array([*values[name].chunks, *cells.chunks])
            values = values.set_column(values.column_names.index(name), name, both.take(picks))
    present = set(values.column_names)
    data = encode_part(values.select([name for name in names if name in present]))
    return [((task.index,), writer.write((task.index,), data))]


def _encode(
    item: tuple[StoredRows, Rows], names: list[str], layer: Layer, nodes: np.ndarray, schema: Schema
) -> np.ndarray:
    tables = read_rows(*item, names)
    slices = (values[span] for values in tables for span in spans(len(values), ENCODED_ROWS))
    blocks = chain.from_iterable(regroup([from_values(values, schema)], ENCODED_ROWS) for values in slices)
    return np.concatenate([layer.encode(block, nodes, schema) for block in blocks])


@dataclass(frozen=True)
class _BitsTask:
    chunks: list[int]
    old: BitMatrix
    updates: list[tuple[np.ndarray, Any, np.ndarray]]
    """Each has some nodes, some rows, and their new bits side by side."""


def _write_bits(task: _BitsTask, writer: ChunkWriter[Grid], column: int, n_words: int) -> Written:
    words = task.old.words()
    if words.shape[1] < n_words:
        words = np.pad(words, [(0, 0), (0, n_words - words.shape[1])])
    for nodes, rows, bits in task.updates:
        stays = np.ones(64 * n_words, bool)
        stays[nodes] = False
        own = words[rows] & np.packbits(stays, bitorder="little").view(np.uint64)
        place_bits(np.ascontiguousarray(bits), find_runs(np.arange(len(nodes)), nodes), own)
        words[rows] = own
    return _write_chunks(writer, words, task.chunks, column)
