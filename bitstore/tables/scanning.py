"""The pass over a whole table that counts its rows and profiles its columns."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse

from bitstore.errors import TableError
from bitstore.runtime import Memory, Plan, track
from bitstore.tables.cells import quote
from bitstore.tables.matching import Positions
from bitstore.tables.parts import locate
from bitstore.tables.profile import Profile
from bitstore.tables.sources import Batch, Source


@dataclass
class Piece:
    source: Source
    positions: Positions
    n_rows: int = 0


class Scan:
    def __init__(self, sources: list[Source], positions: list[Positions], memory: Memory) -> None:
        pairs = zip(sources, positions, strict=True)
        self.pieces = [Piece(piece, found) for source, found in pairs for piece in source.pieces()]
        self.in_memory = sources[0].in_memory
        self.working_bytes = max(source.working_bytes for source in sources)
        self.plan = (
            None if self.in_memory else Plan.of(memory).reserve(self.working_bytes, "reading this table")
        )
        self.row_cells: float | None = None
        """For a sparse table, the most cells that a batch stores for each row."""

    def run(self, profiles: dict[str, Profile]) -> int:
        """Feed the profiles, and return the number of rows."""
        start = 0
        sizes = [piece.source.n_rows for piece in self.pieces]
        total = None if None in sizes else sum(size or 0 for size in sizes)
        with track(None if self.in_memory else "Scanning", total) as advance:
            for piece in self.pieces:
                first = start
                here = {name: piece.positions[name] for name in profiles if name in piece.positions}
                for batch in piece.source.batches(sorted(set(here.values()))):
                    self._add(batch, piece.source, here, profiles, start)
                    start += batch.n_rows
                    advance(batch.n_rows, f"{start:,} rows")
                piece.n_rows = start - first
        return start

    def _add(
        self, batch: Batch, source: Source, here: Positions, profiles: dict[str, Profile], start: int
    ) -> None:
        place = partial(locate, source, batch, start)
        if scipy.sparse.issparse(batch.matrix):
            self.row_cells = max(self.row_cells or 0, batch.matrix.nnz / batch.n_rows)
        infinite = _infinite_columns(batch)
        for name, position in here.items():
            profile = profiles[name]
            if batch.in_matrix(position) and not (
                profile.gather or profile.whole.possible or position in infinite
            ):
                continue
            try:
                profile.add(batch.cells(position), place)
            except TableError as error:
                raise TableError(
                    f"Column {quote(name)} {error}. Flatten it, or use --drop {quote(name)}."
                ) from None
        if self.plan:
            # The levels are held as Arrow's text now, and as Python's strings in the schema and coders later.
            gathered = (profile.levels.values for profile in profiles.values())
            size = sum(3 * values.nbytes + 150 * len(values) for values in gathered if len(values))
            self.plan.reserve(size, "this table's categories", "leave columns of free text out with --drop")


def _infinite_columns(batch: Batch) -> set[int]:
    if batch.matrix is None or batch.matrix.dtype.kind != "f":
        return set()
    if scipy.sparse.issparse(batch.matrix):
        return set(batch.matrix.indices[np.isinf(batch.matrix.data)] + batch.offset)
    return set(np.flatnonzero(np.isinf(batch.matrix).any(axis=0)) + batch.offset)
