"""Opening a table: find each column's role, scan the cells, and decide how they are read."""

from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.runtime import Memory, Plan, tell
from bitstore.schema import BASIC, MISSING, NULL_LABEL, Column, Rules, Schema, Target
from bitstore.tables.blocks.recipe import Recipe
from bitstore.tables.blocks.table import SourcePart, Table, TargetReader
from bitstore.tables.cells.columns import READERS
from bitstore.tables.cells.levels import Coder
from bitstore.tables.dtypes import DtypeFinder
from bitstore.tables.inference.labels import in_order_of
from bitstore.tables.options import ReadOptions
from bitstore.tables.readers import Hints, open_sources
from bitstore.tables.readers.memory import label_cells
from bitstore.tables.scanning.decisions import Decisions
from bitstore.tables.scanning.new_columns import new_schema
from bitstore.tables.scanning.passes import profile_columns
from bitstore.tables.scanning.roles import Roles
from bitstore.tables.scanning.scan import Scan
from bitstore.tables.scanning.summary import Summary
from bitstore.tables.scanning.target import decide_target, null_label
from bitstore.tables.scanning.trained_columns import trained_schema

DEFAULTS = ReadOptions()


def open_table(
    source: Any,
    *,
    target: Any = None,
    like: Schema | None = None,
    like_target: Target | None = None,
    options: ReadOptions = DEFAULTS,
    rules: Rules = BASIC,
    values: bool = False,
    grow: bool = False,
    memory: Memory = None,
    summary: dict[str, Any] | None = None,
    quiet: bool = False,
    every_row: bool = False,
) -> Table:
    """Scan files or a table in memory to decide how it is read and, unless `quiet`, say how.

    `target` is a column's name, its position from 1, or the labels themselves. With `like`, the columns and
    their types are those of that schema, and `grow` appends new levels to them. With `like_target`, that
    target is read too if the table has it. With `values`, blocks also hold the values for a store to keep.
    `summary`, from `Table.summary` of the same content and arguments, stands in for the scan.
    With `every_row`, no guess drops or refuses a row.
    """
    labels = label_cells(in_order_of(target, source.index) if isinstance(source, pd.DataFrame) else target)
    rules, plan = like.rules if like else rules, None if memory is None else Plan.of(memory)
    hints = Hints(options, target if isinstance(target, str) else None, like, plan, every_row, rules)
    sources = open_sources(source, hints)
    labels = labels and labels[: len(labels) - sources[-1].n_cut]
    notes = [note for each in sources for note in each.notes]
    try:
        roles = Roles(sources, target, labels is not None, like, like_target, options)
    except TableError as error:  # A column is often absent because the header was misread.
        raise TableError(" ".join([str(error), *notes])) from None
    scan = Scan(sources, roles.positions, memory)
    if summary is None:
        grows = grow and like is not None and rules.all_kinds
        if values and not sources[0].sparse:
            stored = [column.name for column in like.stored] if like else roles.features
            scan.dtypes = DtypeFinder(filter(None, [*stored, *sorted(roles.carry), roles.target, roles.id]))
        profile_columns(scan, roles, options, labels, like, rules, values, grows)
        decisions = Decisions(scan, roles, options, like, list(dict.fromkeys(notes + scan.notes)))
        found = _decide(decisions, like_target, rules, values, grows)
    else:
        found = Summary.from_json(summary)
    recipe = Recipe(found.schema, found.styles, values, from_pandas=like is not None and sources[0].typed)
    parts = _parts(scan, found, recipe, roles.id, labels)
    for note in () if quiet else found.notes:
        tell(note)
    return Table(
        found.schema,
        parts,
        parts[0].recipe.row_bytes(found.row_cells, found.cell_bytes) + (100 if roles.id else 0),
        scan.working_bytes,
        found.target,
        roles.id,
        found.notes,
        found.remarks,
        found.to_json,
    )


def _decide(
    decisions: Decisions, like_target: Target | None, rules: Rules, values: bool, grow: bool
) -> Summary:
    scan, has_target = decisions.scan, decisions.roles.target is not None
    target, target_reading = decide_target(decisions, like_target) if has_target else (None, None)
    if decisions.like:
        schema = trained_schema(decisions, decisions.like, values, grow)
    else:
        schema = replace(
            new_schema(decisions, rules), null_label=null_label(decisions, target, target_reading)
        )
    if values:
        schema = replace(schema, dtypes=scan.dtypes.dtypes(schema))
    for column in schema.stored:
        profile = scan.profiles.get(column.name)
        if profile and not profile.was_read_as(column, decisions.styles.get(column.name)):
            scan.drop_spool()
    return Summary(
        schema,
        decisions.styles,
        target,
        target_reading,
        [(piece.n_rows, piece.marks) for piece in scan.pieces],
        scan.row_cells,
        scan.cell_bytes,
        decisions.notes,
        decisions.remarks,
    )


def target_reader(name: str, reading: dict[str, int] | Column, rules: Rules, style: str) -> TargetReader:
    if isinstance(reading, Column):
        return TargetReader(name, READERS[reading.kind](reading, rules, style))
    return TargetReader(name, Coder(reading), reading.get(NULL_LABEL, MISSING))


def _parts(
    scan: Scan, summary: Summary, recipe: Recipe, id_name: str | None, labels: pa.Array | None
) -> list[SourcePart]:
    if len(summary.extents) != len(scan.pieces):
        raise TableError("The table is not split as it was when it was scanned.")
    target = None
    if summary.target is not None and summary.target_reading is not None:
        name = summary.target.name
        target = target_reader(
            name, summary.target_reading, recipe.schema.rules, summary.styles.get(name, ".")
        )
    parts = []
    start = 0
    for piece, (n_rows, marks) in zip(scan.pieces, summary.extents, strict=True):
        # A copy, since a slice would take the whole array along to a worker.
        own = None if labels is None else pa.concat_arrays([labels[start : start + n_rows]])
        source = piece.replay or piece.source
        parts.append(SourcePart(start, n_rows, recipe, source, piece.positions, target, id_name, own, marks))
        start += n_rows
    return [part for part in parts if part.n_rows]
