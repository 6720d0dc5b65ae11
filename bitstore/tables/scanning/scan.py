"""The pass over a whole table that counts its rows and profiles its columns."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from bitstore.errors import TableError
from bitstore.messages import quote
from bitstore.runtime import Memory, Plan, track, worker_count
from bitstore.schema import DECIMAL_MARKS
from bitstore.tables.blocks.table import Mark, locate
from bitstore.tables.cells.arrays import holds_numbers
from bitstore.tables.cells.numbers import contains, plain_numbers
from bitstore.tables.dtypes import DtypeFinder
from bitstore.tables.inference.profile import Profile
from bitstore.tables.inference.profiling import Locate, add_cells
from bitstore.tables.leaks import LeakCheck
from bitstore.tables.readers.spool import Replay, Spool
from bitstore.tables.scanning.matching import Positions
from bitstore.tables.source import RawBatch, Source

_FEW_ROWS = 8192


@dataclass
class Piece:
    """A run of rows that can be read on its own, and what the scan found out about it."""

    source: Source
    positions: Positions
    n_rows: int = 0
    marks: list[Mark] = field(default_factory=list)
    replay: Replay | None = None


class Scan:
    """Text is parsed only once: the scan spools what it has parsed, and later passes replay that."""

    def __init__(self, sources: list[Source], positions: list[Positions], memory: Memory) -> None:
        pairs = zip(sources, positions, strict=True)
        self.pieces = [Piece(piece, found) for source, found in pairs for piece in source.pieces()]
        self.working_bytes = max(source.working_bytes for source in sources)
        self.working_bytes += (1000 if sources[0].sparse else 4000) * len(sources[0].names)
        self.plan = None
        if not sources[0].in_memory:
            self.plan = Plan.of(memory).reserve(self.working_bytes, "reading this table")
        self.spool = Spool() if any(source.spooled for source in sources) else None
        self.origin = sources[0].origin
        self.n_rows = 0
        self.profiles: dict[str, Profile] = {}
        self.copies: LeakCheck | None = None
        self.labels: pa.Array | None = None
        self.dtypes = DtypeFinder(())
        self.row_cells: float | None = None
        """For a sparse table, the most cells that a batch stores for each row."""
        self.cell_bytes: dict[str, int] = {}
        """For columns of text or lists, the most bytes that a batch has for each row."""
        self.notes: list[str] = []

    def run(self, profiles: dict[str, Profile], verbatim: Collection[str] = ()) -> None:
        """Count the rows and feed the profiles. `verbatim` columns are spooled as they are."""
        self.profiles = profiles
        self.n_rows = self._pass(partial(self._scan, verbatim=verbatim))
        if not self.n_rows:
            raise TableError(f"There are no rows in {self.origin}.")

    def run_again(self, profiles: dict[str, Profile]) -> None:
        """Put these profiles in the place of their columns' first ones, and feed them from the sources."""
        if profiles:
            if any(self.profiles[name].has_gaps for name in profiles):
                self.drop_spool()
            self.profiles.update(profiles)
            self._pass(partial(self._scan_again, names=profiles))

    def _pass(self, scan: Callable[[Piece, int], Iterator[int]]) -> int:
        start = 0
        sizes = [piece.source.n_rows for piece in self.pieces]
        total = None if None in sizes else sum(size or 0 for size in sizes)
        with track("Scanning" if self.plan else None, total) as advance:
            for piece in self.pieces:
                for n_rows in scan(piece, start):
                    self._check_levels()
                    start += n_rows
                    advance(n_rows, f"{start:,} rows")
        return start

    def _scan(self, piece: Piece, start: int, verbatim: Collection[str]) -> Iterator[int]:
        source, positions = piece.source, piece.positions
        names = [name for name in self.profiles if name in positions]
        verbatim = [name for name in verbatim if name in positions and not source.in_memory]
        stored = [name for name in self.dtypes.names if name in positions]
        if (
            not (names or verbatim or stored)
            and source.n_rows is not None
            and not (source.sparse or source.spooled)
        ):
            piece.n_rows = source.n_rows
            yield piece.n_rows
            return
        piece.replay = Replay(self.spool, source.origin) if self.spool and source.spooled else None
        batches = source.batches(sorted({positions[name] for name in (*names, *verbatim, *stored)}))
        for batch in _read_ahead(batches) if source.spooled and worker_count() > 1 else batches:
            cells_of = cache(partial(_cells, batch, positions))
            place = partial(locate, source, batch, start + piece.n_rows)
            wanted = [
                n for n in names if positions[n] not in source.numeric or self.profiles[n].watches_numbers
            ]
            parsed = self._profile_together(wanted, cells_of) if batch.n_rows < _FEW_ROWS else {}
            for name in wanted:
                if name not in parsed:
                    cells = self._profile(name, cells_of(name), place)
                    parsed[name] = _narrow(cells) if piece.replay else cells
            for name in verbatim:
                self._measure(name, cells_of(name))
            exact = self.dtypes.add(source, positions, batch, cells_of, self.profiles) if stored else []
            if self.copies:
                rows = slice(first := start + piece.n_rows, first + batch.n_rows)
                own = cells_of(str(self.copies.target)) if self.labels is None else self.labels[rows]
                self.copies.add(cells_of, own)
            if piece.replay:
                parsed |= {name: cells_of(name) for name in (*verbatim, *exact)}
                try:
                    piece.replay.add(batch.n_rows, {positions[name]: cells for name, cells in parsed.items()})
                except OSError:
                    self.drop_spool()
            if scipy.sparse.issparse(batch.matrix):
                self.row_cells = max(self.row_cells or 1, batch.matrix.nnz / batch.n_rows)
            if batch.lines is not None:
                piece.marks.append((piece.n_rows, int(batch.lines[0])))
            piece.n_rows += batch.n_rows
            yield batch.n_rows
        self.notes += source.skipped()

    def _scan_again(self, piece: Piece, start: int, names: Collection[str]) -> Iterator[int]:
        here = {name: piece.positions[name] for name in names if name in piece.positions}
        for batch in piece.source.batches(sorted(here.values())):
            for name, position in here.items():
                self._profile(name, batch.cells(position), partial(locate, piece.source, batch, start))
            start += batch.n_rows
            yield batch.n_rows

    def _profile(self, name: str, cells: pa.Array, place: Locate) -> pa.Array:
        profile = self.profiles[name]
        try:
            parsed = add_cells(profile, cells, place)
        except TableError as error:
            raise TableError(
                f"Column {quote(name)} {error}. Flatten it, or use --drop {quote(name)}."
            ) from None
        if not holds_numbers(parsed):
            self._measure(name, cells)
        return parsed

    def _profile_together(self, names: list[str], cells_of: Callable[[str], Any]) -> dict[str, pa.Array]:
        """Parse the text of all the columns of plain numbers at once.

        A wide table's batches have few rows, so that calls for each column would cost more than its cells.
        """
        groups: dict[str | None, list[str]] = {}
        for name in names:
            if self.profiles[name].only_counts and cells_of(name).type == pa.string():
                groups.setdefault(self.profiles[name].proven(DECIMAL_MARKS), []).append(name)
        parsed: dict[str, pa.Array] = {}
        for mark, group in groups.items():
            text = pa.concat_arrays(list(map(cells_of, group)))
            values = plain_numbers(text, mark or ".") if mark or not contains(text, ".") else None
            if values is None or np.isinf(values).any():
                continue
            columns = values.reshape(len(group), -1)
            counts = np.count_nonzero(~np.isnan(columns), axis=1).tolist()
            sizes = np.fmax.reduce(np.abs(columns), axis=1, initial=0).tolist()
            for name, column, count, largest in zip(group, columns, counts, sizes, strict=True):
                self.profiles[name].add_counted(column, count, largest, mark)
            numbers, n_rows = _narrow(pa.array(values)), columns.shape[1]
            parsed |= {name: numbers.slice(place * n_rows, n_rows) for place, name in enumerate(group)}
        return parsed

    def _measure(self, name: str, cells: pa.Array) -> None:
        cells = cells.dictionary if pa.types.is_dictionary(cells.type) else cells
        self.cell_bytes[name] = max(self.cell_bytes.get(name, 0), cells.nbytes // max(len(cells), 1))

    def drop_spool(self) -> None:
        """Make later passes parse the text again."""
        if self.spool:
            self.spool.close()
        self.spool = None
        for piece in self.pieces:
            piece.replay = None

    def _check_levels(self) -> None:
        if self.plan:
            size = sum(profile.levels.n_bytes for profile in self.profiles.values() if profile.levels.n_cells)
            self.plan.reserve(size, "this table's categories", "leave columns of free text out with --drop")


def _cells(batch: RawBatch, positions: Positions, name: str) -> pa.Array | None:
    return batch.cells(positions[name]) if name in positions else None


def _read_ahead(batches: Iterator[RawBatch]) -> Iterator[RawBatch]:
    """Split the next chunk of text while this one is profiled, since the two cost about the same."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while batch := coming.result():
            coming = reader.submit(next, batches, None)
            yield batch


def _narrow(cells: pa.Array) -> pa.Array:
    """The same numbers in fewer bytes, so that the spool is no larger than the text."""
    if cells.type == pa.float64() and not cells.null_count:
        values = cells.to_numpy()
        with np.errstate(invalid="ignore", over="ignore"):
            for dtype in (np.int16, np.float32):
                if values[0].astype(dtype) == values[0] and ((small := values.astype(dtype)) == values).all():
                    return pa.array(small)
    return cells
