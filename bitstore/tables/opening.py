"""The ways to open a table: by finding its recipe, by a recipe that was kept, or for one column alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.messages import listing, quote
from bitstore.runtime import Memory, Plan, tell
from bitstore.schema import BASIC, FULL, MISSING, Rules, Schema, Target
from bitstore.tables.cells.arrays import as_text
from bitstore.tables.inference.infer import infer
from bitstore.tables.inference.kinds import are_codes
from bitstore.tables.inference.profile import Profile
from bitstore.tables.inference.target import decide_target
from bitstore.tables.labels import in_order_of
from bitstore.tables.matching import match
from bitstore.tables.options import DEFAULTS, ColumnRef, ReadOptions
from bitstore.tables.readers import open_sources
from bitstore.tables.readers.files import names_files
from bitstore.tables.readers.memory import label_cells
from bitstore.tables.recipe import FileRecipe, Recipe
from bitstore.tables.roles import Names, Roles
from bitstore.tables.row import open_row
from bitstore.tables.scan import Scan
from bitstore.tables.source import Hints, Source
from bitstore.tables.table import Piece, Table, TargetReader, reading_bytes


def open_table(
    source: Any,
    *,
    target: Any = None,
    like: Schema | None = None,
    like_target: Target | None = None,
    options: ReadOptions = DEFAULTS,
    rules: Rules = BASIC,
    by: str | None = None,
    values: bool = False,
    grow: bool = False,
    every_row: bool = False,
    memory: Memory | Plan = None,
    quiet: bool = False,
) -> Table:
    """Scan files or a table in memory to find its recipe and, unless `quiet`, say how it is read.

    `target` is a column's name, its position from 1, or the labels themselves. With `like`, the columns and
    their types are those of that schema, and `grow` appends new levels to them. With `like_target`, that
    target is read too if the table has it. With `values`, blocks also hold the values for a store to keep.
    With `every_row`, no guess leaves a row out or refuses it. The column `by` is carried too.
    """
    has_defaults = every_row and target is None and not (like_target or values) and options == DEFAULTS
    if type(source) is dict and like and has_defaults and (row := open_row(source, like)):
        return row
    name, rules = target if isinstance(target, str) else None, like.rules if like else rules
    labels = _labels(source, target)
    plan = _plan(source, memory)
    sources = open_sources(source, Hints(options, name, like, plan, every_row, rules))
    labels = _without_footer(labels, sources)
    scan = Scan(Roles(sources, options, target, labels, like, like_target, by), plan, values)
    recipe = match(scan, like, like_target, grow) if like else infer(scan, rules)
    for note in () if quiet else recipe.notes:
        tell(note)
    return Table.of(recipe, scan.pieces, labels, values, reading_bytes(sources))


def read_table(
    source: Any,
    recipe: Recipe,
    *,
    labels: Any = None,
    options: ReadOptions = DEFAULTS,
    values: bool = False,
    memory: Memory | Plan = None,
) -> Table:
    """The table that `open_table` once found this recipe for, with no scan and no guess.

    `labels` and `options` are those that it was given then.
    """
    files, target, schema = recipe.source.files, recipe.source.target, recipe.schema
    hints = Hints(options, target.name if target else None, schema, _plan(source, memory), True, schema.rules)
    sources = open_sources(source, hints, [file.layout for file in files])
    pieces = [
        piece
        for number, pair in enumerate(zip(sources, files, strict=True))
        for piece in _pieces(number, *pair)
    ]
    cells = _without_footer(_labels(source, labels), sources)
    return Table.of(recipe, pieces, cells, values, reading_bytes(sources))


def _plan(source: Any, memory: Memory | Plan) -> Plan | None:
    """Looking up the default budget would slow down the prediction of one row."""
    return None if memory is None and not names_files(source) else Plan.of(memory)


def _labels(source: Any, target: Any) -> pa.Array | None:
    return label_cells(in_order_of(target, source.index) if isinstance(source, pd.DataFrame) else target)


def _without_footer(labels: pa.Array | None, sources: Sequence[Source]) -> pa.Array | None:
    return labels if labels is None else labels[: len(labels) - sources[-1].n_cut]


def _pieces(number: int, source: Source, file: FileRecipe) -> list[Piece]:
    positions, parts = file.positions(source.names), source.pieces()
    if len(parts) == 1:
        return [Piece(number, parts[0], positions, file.n_rows, list(file.marks))]
    # The same rows may be split otherwise than they were, as a Dask frame's are.
    sizes = [
        sum(batch.n_rows for batch in part.batches([])) if part.n_rows is None else part.n_rows
        for part in parts
    ]
    if sum(sizes) != file.n_rows:
        raise TableError(
            f"{source.origin} has {sum(sizes):,} rows, but had {file.n_rows:,} when it was first read."
        )
    return [Piece(number, part, positions, size) for part, size in zip(parts, sizes, strict=True)]


# One column on its own: labels, groups or times for rows that are already in a store


def has_column(source: Any, name: str, options: ReadOptions = DEFAULTS, memory: Memory | Plan = None) -> bool:
    """Whether the table has this column, whatever its letter case and spacing."""
    no_totals = replace(options, skip_footer=options.skip_footer or 0)
    first, *_ = open_sources(source, Hints(no_totals, plan=_plan(source, memory)))
    return Names(list(first.names)).find(name) is not None


def read_column(
    source: Any,
    column: ColumnRef | None,
    options: ReadOptions = DEFAULTS,
    memory: Memory | Plan = None,
    like: Target | None = None,
) -> tuple[Target, np.ndarray]:
    """A column, or with None the only one, read as a target is: int32 codes of its labels, or float64.

    With `options.task` set to classification, there is no limit on the number of labels. With `like`, that
    target's labels come first.
    """
    plan = Plan.of(memory)
    sources = open_sources(source, Hints(options, column if isinstance(column, str) else None, None, plan))
    if column is None and len(names := sources[0].names) > 1:
        raise TableError(f"{sources[0].origin} has several columns. Name one of {listing(names, 30)}.")
    roles = Roles(sources, replace(options, id=None), 1 if column is None else column)
    name, scan = str(roles.target), Scan(roles, plan)
    wants_numbers = options.task == "regression" and like is None
    profile = Profile(FULL, gather=True, may_be_months=wants_numbers)
    scan.run({name: profile})
    for note in scan.notes:
        tell(note)
    if wants_numbers and not options.numeric and are_codes(profile):
        raise TableError(
            f"Column {quote(name)} has codes such as {listing(profile.levels.sample, 4)}, which numbers "
            "would merge or put in another order. Write them as plain numbers or as dates."
        )
    many = profile.levels.overflowed and options.task == "classification"
    plan.reserve(reading_bytes(sources) + scan.n_rows * (150 if many else 16), f"column {listing([name])}")
    batches = (
        batch.cells(piece.positions[name])
        for piece in scan.pieces
        for batch in (piece.replay or piece.source).batches([piece.positions[name]])
    )
    if many:  # Told apart by their text alone, in order of appearance.
        encoded = pa.concat_arrays(list(map(as_text, batches))).dictionary_encode()
        target = Target(name, "classification", tuple(encoded.dictionary.to_pylist()))
        return target, encoded.indices.fill_null(MISSING).to_numpy()
    target, recipe, decision = decide_target(profile, scan.context(), like)
    return target, np.concatenate(list(map(TargetReader.of(recipe, FULL, decision.style), batches)))
