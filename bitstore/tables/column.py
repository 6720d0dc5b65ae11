"""One column of a table on its own: labels, groups or times for rows that are already in a store."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.runtime import Memory, Plan, tell
from bitstore.tables.cells import as_text, listing
from bitstore.tables.inference.deciding import Decisions
from bitstore.tables.inference.profile import Profile
from bitstore.tables.inference.roles import Roles
from bitstore.tables.levels import Coder
from bitstore.tables.matching import Names
from bitstore.tables.opening import DEFAULTS, fill_profiles
from bitstore.tables.options import ColumnRef, ReadOptions
from bitstore.tables.parts import Part, Recipe
from bitstore.tables.readers import Hints, open_sources
from bitstore.tables.scanning import Scan
from bitstore.tables.schema import MISSING, Target


def has_column(source: Any, name: str, options: ReadOptions = DEFAULTS) -> bool:
    """Whatever its letter case and spacing."""
    return Names(open_sources(source, Hints(options))[0].names).find(name) is not None


def read_column(
    source: Any,
    column: ColumnRef | None,
    options: ReadOptions = DEFAULTS,
    memory: Memory = None,
    verbatim: bool = False,
) -> tuple[Target, np.ndarray]:
    """A column, or with None the only one, read as a target is: int32 codes of its labels, or float64.

    With `options.task` set to classification, there is no limit on the number of labels. `verbatim` labels
    are the cells' text, as a store's ids are: 7 is not 07.
    """
    sources = open_sources(source, Hints(options, column if isinstance(column, str) else None, None, memory))
    if column is None and len(names := sources[0].names) > 1:
        raise TableError(f"{sources[0].origin} has several columns. Name one of {listing(names, 30)}.")
    roles = Roles(sources, 1 if column is None else column, False, None, None, replace(options, id=None))
    name, scan = str(roles.target), Scan(sources, roles.positions, memory)
    profiles: dict[str, Profile] = {}
    n_rows = fill_profiles(profiles, scan, roles, None, None)
    for note in (*(note for each in sources for note in each.notes), *scan.notes):
        tell(note)
    many = verbatim or (profiles[name].levels.overflowed and options.task == "classification")
    Plan.of(memory).reserve(scan.working_bytes + n_rows * (150 if many else 16), f"column {listing([name])}")
    if many:
        return _many_labels(name, scan)
    decisions = Decisions(profiles, n_rows, roles, options, None, [])
    target, codes = decisions.target(None)
    recipe = Recipe({}, {}, name, decisions.styles[name] if target.task == "regression" else Coder(codes))
    parts = (Part(0, p.n_rows, p.replay or p.source, p.positions, recipe) for p in scan.pieces)
    return target, np.concatenate(
        [block.target for block in chain.from_iterable(part.read() for part in parts)]
    )


def _many_labels(name: str, scan: Scan) -> tuple[Target, np.ndarray]:
    """Told apart by their text alone, in order of appearance."""
    texts = [
        as_text(batch.cells(piece.positions[name]))
        for piece in scan.pieces
        for batch in (piece.replay or piece.source).batches([piece.positions[name]])
    ]
    encoded = pa.concat_arrays(texts).dictionary_encode()
    target = Target(name, "classification", tuple(encoded.dictionary.to_pylist()))
    return target, encoded.indices.fill_null(MISSING).to_numpy()
