"""The pass over a whole table that counts its rows and profiles its columns."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import scipy.sparse

from bitstore.errors import TableError
from bitstore.runtime import Memory, Plan, track, worker_count
from bitstore.tables.cells import quote
from bitstore.tables.inference.profile import Locate, Profile
from bitstore.tables.matching import Positions
from bitstore.tables.parts import Mark, locate
from bitstore.tables.readers import Batch, Source
from bitstore.tables.readers.spool import Replay, Spool


@dataclass
class Piece:
    source: Source
    positions: Positions
    n_rows: int = 0
    marks: list[Mark] = field(default_factory=list)
    replay: Replay | None = None


class Scan:
    """Text is parsed once: the scan spools what it has parsed, and later passes replay that."""

    def __init__(self, sources: list[Source], positions: list[Positions], memory: Memory) -> None:
        pairs = zip(sources, positions, strict=True)
        self.pieces = [Piece(piece, found) for source, found in pairs for piece in source.pieces()]
        self.working_bytes = max(source.working_bytes for source in sources)
        self.working_bytes += (1000 if sources[0].sparse else 4000) * len(sources[0].names)
        self.plan = None
        if not sources[0].in_memory:
            self.plan = Plan.of(memory).reserve(self.working_bytes, "reading this table")
        self.spool = Spool() if any(source.spooled for source in sources) else None
        self.row_cells: float | None = None
        """For a sparse table, the most cells that a batch stores for each row."""
        self.notes: list[str] = []

    def run(self, profiles: dict[str, Profile], verbatim: Collection[str] = ()) -> int:
        """Feed the profiles, and return the number of rows. `verbatim` columns are spooled as they are."""
        start = 0
        sizes = [piece.source.n_rows for piece in self.pieces]
        total = None if None in sizes else sum(size or 0 for size in sizes)
        with track("Scanning" if self.plan else None, total) as advance:
            for piece in self.pieces:
                for n_rows in self._scan(piece, profiles, verbatim, start):
                    start += n_rows
                    advance(n_rows, f"{start:,} rows")
        return start

    def _scan(
        self, piece: Piece, profiles: dict[str, Profile], verbatim: Collection[str], start: int
    ) -> Iterator[int]:
        source = piece.source
        here = {piece.positions[name]: name for name in profiles if name in piece.positions}
        plain = {piece.positions[name] for name in verbatim}
        if not here and source.n_rows is not None and not (source.sparse or source.spooled):
            piece.n_rows = source.n_rows
            yield piece.n_rows
            return
        piece.n_rows, piece.marks = 0, []
        piece.replay = Replay(self.spool, source.origin) if self.spool and source.spooled else None
        batches = source.batches(sorted({*here, *plain}))
        for batch in _read_ahead(batches) if source.spooled and worker_count() > 1 else batches:
            place = partial(locate, source, batch, start + piece.n_rows)
            parsed = {
                position: _profiled(batch.cells(position), name, profiles[name], place)
                for position, name in here.items()
                if position not in source.numeric or profiles[name].watches_numbers
            }
            if piece.replay:
                try:
                    piece.replay.add(
                        batch.n_rows,
                        {j: _narrow(cells) for j, cells in parsed.items()}
                        | {j: batch.cells(j) for j in plain},
                    )
                except OSError:
                    self.drop_spool()
            if scipy.sparse.issparse(batch.matrix):
                self.row_cells = max(self.row_cells or 0, batch.matrix.nnz / batch.n_rows)
            self._check_levels(profiles)
            if batch.lines is not None:
                piece.marks.append((piece.n_rows, int(batch.lines[0])))
            piece.n_rows += batch.n_rows
            yield batch.n_rows
        if source.n_empty_rows:
            self.notes.append(f"Skipped {source.n_empty_rows:,} empty row(s) of {source.origin}.")

    def drop_spool(self) -> None:
        """Later passes parse the text again."""
        if self.spool:
            self.spool.close()
        self.spool = None
        for piece in self.pieces:
            piece.replay = None

    def _check_levels(self, profiles: dict[str, Profile]) -> None:
        if self.plan:
            # The levels are held as Arrow's text now, and as Python's strings in the schema later.
            gathered = (profile.levels.values for profile in profiles.values())
            size = sum(3 * values.nbytes + 150 * len(values) for values in gathered if len(values))
            self.plan.reserve(size, "this table's categories", "leave columns of free text out with --drop")


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Splits the next chunk of text while this one is profiled: the two cost about the same."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while batch := coming.result():
            coming = reader.submit(next, batches, None)
            yield batch


def _profiled(cells: pa.Array, name: str, profile: Profile, place: Locate) -> pa.Array:
    try:
        return profile.add(cells, place)
    except TableError as error:
        raise TableError(f"Column {quote(name)} {error}. Flatten it, or use --drop {quote(name)}.") from None


def _narrow(cells: pa.Array) -> pa.Array:
    """The same numbers in fewer bytes, so that the spool is no larger than the text."""
    if cells.type == pa.float64() and not cells.null_count:
        values = cells.to_numpy()
        with np.errstate(invalid="ignore", over="ignore"):
            for dtype in (np.int16, np.float32):
                if values[0].astype(dtype) == values[0] and ((small := values.astype(dtype)) == values).all():
                    return pa.array(small)
    return cells
