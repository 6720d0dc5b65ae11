"""One column of a table on its own: labels, groups or times for rows that are already in a store."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.messages import listing
from bitstore.runtime import Memory, Plan, tell
from bitstore.schema import FULL, MISSING, Target
from bitstore.tables.cells.arrays import as_text
from bitstore.tables.inference.profile import Profile
from bitstore.tables.opening import DEFAULTS, target_reader
from bitstore.tables.options import ColumnRef, ReadOptions
from bitstore.tables.readers import Hints, open_sources
from bitstore.tables.scanning.decisions import Decisions
from bitstore.tables.scanning.matching import Names
from bitstore.tables.scanning.roles import Roles
from bitstore.tables.scanning.scan import Scan
from bitstore.tables.scanning.target import decide_target


def column_names(source: Any, options: ReadOptions = DEFAULTS) -> list[str]:
    return list(open_sources(source, Hints(options))[0].names)


def has_column(source: Any, name: str, options: ReadOptions = DEFAULTS) -> bool:
    """Whether the table has this column, whatever its letter case and spacing."""
    return Names(column_names(source, options)).find(name) is not None


def read_column(
    source: Any,
    column: ColumnRef | None,
    options: ReadOptions = DEFAULTS,
    memory: Memory = None,
    verbatim: bool = False,
    like: Target | None = None,
) -> tuple[Target, np.ndarray]:
    """A column, or with None the only one, read as a target is: int32 codes of its labels, or float64.

    With `options.task` set to classification, there is no limit on the number of labels. `verbatim` labels
    are the cells' text, as a store's ids are: 7 is not 07. With `like`, that target's labels come first.
    """
    sources = open_sources(
        source, Hints(options, column if isinstance(column, str) else None, None, Plan.of(memory))
    )
    if column is None and len(names := sources[0].names) > 1:
        raise TableError(f"{sources[0].origin} has several columns. Name one of {listing(names, 30)}.")
    roles = Roles(sources, 1 if column is None else column, False, None, None, replace(options, id=None))
    name, scan = str(roles.target), Scan(sources, roles.positions, memory)
    scan.run({name: Profile(FULL, gather=True)})
    for note in (*(note for each in sources for note in each.notes), *scan.notes):
        tell(note)
    many = verbatim or (scan.profiles[name].levels.overflowed and options.task == "classification")
    size = scan.working_bytes + scan.n_rows * (150 if many else 16)
    Plan.of(memory).reserve(size, f"column {listing([name])}")
    batches = (
        batch.cells(piece.positions[name])
        for piece in scan.pieces
        for batch in (piece.replay or piece.source).batches([piece.positions[name]])
    )
    if many:  # Told apart by their text alone, in order of appearance.
        encoded = pa.concat_arrays(list(map(as_text, batches))).dictionary_encode()
        target = Target(name, "classification", tuple(encoded.dictionary.to_pylist()))
        return target, encoded.indices.fill_null(MISSING).to_numpy()
    decisions = Decisions(scan, roles, options, None, [])
    target, reading = decide_target(decisions, like)
    reader = target_reader(name, reading, FULL, decisions.styles.get(name, "."))
    return target, np.concatenate(list(map(reader, batches)))
