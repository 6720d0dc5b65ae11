"""The pass over a whole table that counts its rows and hands its cells to the evidence about each column."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.messages import option, quote
from bitstore.runtime import Memory, Plan, track
from bitstore.runtime.parallel import computed_ahead
from bitstore.schema import Schema
from bitstore.tables.cells.arrays import holds_numbers, is_sparse
from bitstore.tables.decisions import Context, Decision, TargetDecision
from bitstore.tables.dtypes import DtypeFinder
from bitstore.tables.evidence import Evidence, Locate
from bitstore.tables.readers.spool import Replay, Spool
from bitstore.tables.recipe import FileRecipe, Recipe, SourceRecipe
from bitstore.tables.roles import Positions, Roles
from bitstore.tables.source import RawBatch, Source
from bitstore.tables.spellings import add_together
from bitstore.tables.table import Piece, locate, reading_bytes

CellsOf = Callable[[str], Any]
"""A batch's cells by the column's name, or None if the file lacks it."""

_SPOOL_SHARE = 16
"""Parsed batches stay in memory in one such part of what the budget has to spare."""


class Scan:
    """Text is parsed only once: the scan spools what it has parsed, and later passes replay that."""

    def __init__(self, roles: Roles, memory: Memory | Plan, values: bool = False) -> None:
        """With `values`, it also notes the types in which a store must give the cells back."""
        sources, self.roles, self.values = roles.sources, roles, values
        self.pieces = [
            Piece(file, piece, positions)
            for file, (source, positions) in enumerate(zip(sources, roles.positions, strict=True))
            for piece in source.pieces()
        ]
        self.plan = None
        if not sources[0].in_memory:
            self.plan = Plan.of(memory).reserve(reading_bytes(sources), "reading this table")
        self.n_rows = 0
        self.evidence: dict[str, Evidence] = {}
        self.notes = [note for source in sources for note in source.notes]
        in_memory = self.plan.spare // _SPOOL_SHARE if self.plan else 0
        self._spool = Spool(in_memory) if any(source.spooled for source in sources) else None
        self._row_cells: float | None = None
        self._cell_bytes: dict[str, int] = {}
        stored = [column.name for column in roles.like.stored] if roles.like else roles.features
        stored = [*stored, *sorted(roles.carry), *filter(None, [roles.target, roles.id])]
        self._dtypes = DtypeFinder(stored if values and not sources[0].sparse else ())

    def run(
        self,
        evidence: Mapping[str, Evidence],
        verbatim: Collection[str] = (),
        watch: Callable[[CellsOf, slice], None] | None = None,
    ) -> None:
        """Count the rows and gather the evidence.

        `verbatim` columns are only measured and spooled. `watch` is given each batch and its rows.
        """
        self.evidence = dict(evidence)
        self.n_rows = self._pass(partial(self._scan, verbatim=verbatim, watch=watch))
        if not self.n_rows:
            raise TableError(f"There are no rows in {self.roles.sources[0].origin}.")

    def run_again(self, evidence: Mapping[str, Evidence]) -> None:
        """Gather other evidence about some columns, from the sources themselves, and spool them anew."""
        if evidence:
            self.evidence.update(evidence)
            self._pass(partial(self._scan_again, names=evidence))

    def _drop_spool(self) -> None:
        """Make later passes parse the text again."""
        if self._spool:
            self._spool.close()
        self._spool = None
        for piece in self.pieces:
            piece.replay = None

    def context(self) -> Context:
        return Context(self.roles, self.evidence, self.n_rows, self._cell_bytes, self._row_cells)

    def recipe(
        self,
        schema: Schema,
        decisions: Mapping[str, Decision],
        target: TargetDecision | None,
        unread: str,
    ) -> Recipe:
        """Put the decisions together. `unread` is the remark on a column about which there is none."""
        roles, styles = self.roles, styles_of(decisions)
        if self.values:
            schema = replace(schema, dtypes=self._dtypes.dtypes(schema))
        for column in schema.stored:
            found = self.evidence.get(column.name)
            if found and not found.was_read_as(column, styles.get(column.name)):
                self._drop_spool()
        read = {*(column.name for column in schema.stored), roles.target, roles.id}
        source = SourceRecipe(
            [self._file(number, read) for number in range(len(roles.sources))],
            styles,
            target.recipe if target else None,
            roles.id,
            roles.like is not None and roles.typed,
            self._row_cells,
            {name: size for name, size in self._cell_bytes.items() if name in read},
        )
        remarks = dict.fromkeys(roles.names, ("left out", unread))
        remarks |= {roles.id: ("id", "carried to the outputs")} if roles.id else {}
        remarks |= {name: decision.remark for name, decision in decisions.items()}
        notes = [*dict.fromkeys(self.notes), *(note for each in decisions.values() for note in each.notes)]
        return Recipe(schema, target.target if target else None, source, notes, remarks)

    def _file(self, number: int, read: Collection[str | None]) -> FileRecipe:
        source, positions = self.roles.sources[number], self.roles.positions[number]
        pieces, names = [piece for piece in self.pieces if piece.file == number], source.names
        return FileRecipe(
            source.layout,
            sum(piece.n_rows for piece in pieces),
            pieces[0].marks if len(pieces) == 1 else (),
            {name: j for name, j in positions.items() if name in read and names[j : j + 1] != [name]},
            [j for j, name in enumerate(names) if name not in read or positions.get(name) != j],
        )

    def _pass(self, scan: Callable[[Piece, int], Iterator[int]]) -> int:
        start = 0
        sizes = [piece.source.n_rows for piece in self.pieces]
        total = None if None in sizes else sum(size or 0 for size in sizes)
        with track("Scanning" if self.plan else None, total) as advance:
            for piece in self.pieces:
                for n_rows in scan(piece, start):
                    if self.plan:
                        size = sum(found.n_bytes for found in self.evidence.values())
                        way_out = f"leave columns of free text out with {option('drop')}"
                        self.plan.reserve(size, "this table's categories", way_out)
                    start += n_rows
                    advance(n_rows, f"{start:,} rows")
        return start

    def _scan(
        self,
        piece: Piece,
        start: int,
        verbatim: Collection[str],
        watch: Callable[[CellsOf, slice], None] | None,
    ) -> Iterator[int]:
        source, positions = piece.source, piece.positions
        names, verbatim, stored = (
            [name for name in some if name in positions]
            for some in (self.evidence, verbatim, self._dtypes.names)
        )
        wanted = sorted({positions[name] for name in (*names, *verbatim, *stored)})
        if not wanted and source.n_rows is not None and not (source.sparse or source.spooled):
            piece.n_rows = source.n_rows
            yield piece.n_rows
            return
        piece.replay = Replay(self._spool, source.origin) if self._spool and source.spooled else None
        for number, batch in enumerate(self._batches(source, wanted)):
            first, cells_of = start + piece.n_rows, cache(partial(_cells, batch, positions))
            parsed = self._gather(piece, names, batch.n_rows, cells_of, partial(locate, source, batch, first))
            for name in verbatim:
                self._measure(name, cells_of(name))
            exact = self._dtypes.add(source, positions, batch, cells_of, self.evidence) if stored else []
            if watch:
                watch(cells_of, slice(first, first + batch.n_rows))
            if piece.replay:
                parsed |= {name: cells_of(name) for name in (*verbatim, *exact)}
                self._keep(piece, number, batch.n_rows, parsed)
            if is_sparse(batch.matrix):
                self._row_cells = max(self._row_cells or 1, batch.matrix.nnz / batch.n_rows)
            if batch.lines is not None:
                piece.marks.append((piece.n_rows, int(batch.lines[0])))
            piece.n_rows += batch.n_rows
            yield batch.n_rows
        self.notes += source.skipped()

    def _scan_again(self, piece: Piece, start: int, names: Collection[str]) -> Iterator[int]:
        here = {name: piece.positions[name] for name in names if name in piece.positions}
        for number, batch in enumerate(self._batches(piece.source, sorted(here.values()))):
            place, texts = partial(locate, piece.source, batch, start), {}
            for name, position in here.items():
                parsed = self._add(name, cells := batch.cells(position), place)
                texts[name] = parsed if cells.type == pa.string() else cells
            self._keep(piece, number, batch.n_rows, texts)
            start += batch.n_rows
            yield batch.n_rows

    def _batches(self, source: Source, wanted: list[int]) -> Iterator[RawBatch]:
        """The next batch of a file is read while this one is looked at, since the two cost about the same."""
        has_room = source.spooled or (self.plan and self.plan.spare > source.working_bytes)
        return computed_ahead(source.batches(wanted)) if has_room else source.batches(wanted)

    def _keep(self, piece: Piece, number: int, n_rows: int, parsed: Mapping[str, pa.Array]) -> None:
        columns = {piece.positions[name]: cells for name, cells in parsed.items()}
        if piece.replay and not piece.replay.put(number, n_rows, columns):
            self._drop_spool()

    def _gather(
        self, piece: Piece, names: list[str], n_rows: int, cells_of: CellsOf, place: Locate
    ) -> dict[str, pa.Array]:
        """Hand a batch to the evidence, and return its columns in the form in which they are spooled."""
        numeric, parsed = piece.source.numeric, dict[str, pa.Array]()
        wanted = {
            name: found
            for name in names
            if (found := self.evidence[name]).watches_numbers or piece.positions[name] not in numeric
        }
        for group, columns in add_together(wanted, cells_of):
            numbers = _narrow(pa.array(columns.ravel()))
            parsed |= {name: numbers.slice(slot * n_rows, n_rows) for slot, name in enumerate(group)}
        for name in wanted:
            if name not in parsed:
                cells = self._add(name, cells_of(name), place)
                parsed[name] = _narrow(cells) if piece.replay else cells
        return parsed

    def _add(self, name: str, cells: pa.Array, place: Locate) -> pa.Array:
        try:
            parsed = self.evidence[name].add(cells, place)
        except TableError as error:
            raise TableError(
                f"Column {quote(name)} {error}. Flatten it, or use {option('drop', name)}."
            ) from None
        if not holds_numbers(parsed):
            self._measure(name, cells)
        return parsed

    def _measure(self, name: str, cells: pa.Array) -> None:
        cells = cells.dictionary if pa.types.is_dictionary(cells.type) else cells
        self._cell_bytes[name] = max(self._cell_bytes.get(name, 0), cells.nbytes // max(len(cells), 1))


def styles_of(decisions: Mapping[str, Decision]) -> dict[str, str]:
    return {name: decision.style for name, decision in decisions.items() if decision.style}


def _cells(batch: RawBatch, positions: Positions, name: str) -> pa.Array | None:
    return batch.cells(positions[name]) if name in positions else None


def _narrow(cells: pa.Array) -> pa.Array:
    """The same numbers in fewer bytes, so that the spool is no larger than the text."""
    if cells.type == pa.float64() and not cells.null_count:
        values = cells.to_numpy()
        with np.errstate(invalid="ignore", over="ignore"):
            for dtype in (np.int16, np.float32):
                if values[0].astype(dtype) == values[0] and ((small := values.astype(dtype)) == values).all():
                    return pa.array(small)
    return cells
