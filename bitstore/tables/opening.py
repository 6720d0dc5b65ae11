"""Opening a table: find each column's role, scan the cells, and decide how they are read."""

from typing import Any

import pandas as pd
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.runtime import Memory, tell
from bitstore.tables.cells.columns import READERS
from bitstore.tables.cells.levels import Coder
from bitstore.tables.hints import Hints
from bitstore.tables.inference.copies import Copies
from bitstore.tables.inference.identifiers import WholeNumbers
from bitstore.tables.inference.labels import in_order_of
from bitstore.tables.inference.profile import Profile
from bitstore.tables.options import ReadOptions
from bitstore.tables.readers import open_sources
from bitstore.tables.readers.memory import label_cells
from bitstore.tables.recipe import Recipe
from bitstore.tables.scanning.decisions import Decisions, has_lost_levels, has_many_levels
from bitstore.tables.scanning.roles import Roles
from bitstore.tables.scanning.scan import Scan
from bitstore.tables.scanning.summary import Summary
from bitstore.tables.schema import Column, Schema, Target, Types
from bitstore.tables.table import Part, SourcePart, Table, TargetReader

DEFAULTS = ReadOptions()


def open_table(
    source: Any,
    *,
    target: Any = None,
    like: Schema | None = None,
    like_target: Target | None = None,
    options: ReadOptions = DEFAULTS,
    types: Types = "basic",
    values: bool = False,
    grow: bool = False,
    memory: Memory = None,
    summary: dict[str, Any] | None = None,
    quiet: bool = False,
    settled: dict[str, Any] | None = None,
) -> Table:
    """Scan files or a table in memory to decide how it is read and, unless `quiet`, say how.

    `target` is a column's name, its position from 1, or the labels themselves. With `like`, the columns and
    their types are those of that schema, and `grow` appends new levels to them. With `like_target`, that
    target is read too if the table has it. With `values`, blocks also hold the values for a store to keep.
    `summary`, from `Table.summary` of the same content and arguments, stands in for the scan.
    """
    labels = label_cells(in_order_of(target, source.index) if isinstance(source, pd.DataFrame) else target)
    sources = open_sources(source, Hints(options, target if isinstance(target, str) else None, like, memory))
    notes = [note for each in sources for note in each.notes]
    try:
        roles = Roles(sources, target, labels is not None, like, like_target, options)
    except TableError as error:  # A column is often absent because the header was taken for something else.
        raise TableError(" ".join([str(error), *notes])) from None

    scan = Scan(sources, roles.positions, memory)
    if (summary := summary or settled) is not None:
        found = Summary.from_json(summary)
    else:
        types, grow = like.types if like else types, grow and like is not None and like.types == "full"
        _run(scan, roles, options, labels, like, types, values, grow)
        decisions = Decisions(scan, roles, options, like, list(dict.fromkeys(notes + scan.notes)))
        decided = (None, None) if roles.target is None else decisions.target(like_target)
        schema = decisions.trained_schema(like, values, grow) if like else decisions.new_schema(types)
        found = _summary(scan, decisions, schema, *decided)
    for note in () if quiet else found.notes:
        tell(note)
    recipe = Recipe(found.schema, found.styles, values, from_pandas=like is not None and sources[0].typed)
    return Table(
        found.schema,
        _parts(scan, found, recipe, roles.id, labels),
        recipe.row_bytes(found.row_cells, found.cell_bytes) + (100 if roles.id else 0),
        scan.working_bytes,
        found.target,
        roles.id,
        found.notes,
        found.remarks,
        found.to_json,
    )


def _run(
    scan: Scan,
    roles: Roles,
    options: ReadOptions,
    labels: pa.Array | None,
    like: Schema | None,
    types: Types,
    values: bool,
    grow: bool,
) -> None:
    """Scan the table, and scan again those of its columns of which the first pass kept too little."""
    trained = () if like is None else like.stored if values else like.columns
    carried = {column.name for column in like.carried} if like else set()
    profiles = {} if like else _feature_profiles(roles, options, types)
    profiles |= {name: _carried_profile(name, roles) for name in roles.carry - carried if values or not like}
    untyped = list(profiles)
    for column in trained:
        name = column.name
        if column.is_empty and (grow or name in carried):
            profiles[name] = _carried_profile(name, roles)
            untyped.append(name)
        elif profile := _trained_profile(column, roles, "full" if name in carried else types, grow):
            profiles[name] = profile
    if roles.target is not None and labels is None:
        if not like and types != "format 1" and options.drop_identifiers:
            scan.copies = Copies(roles.target, [name for name in untyped if name not in roles.carry])
        profiles[roles.target] = Profile(types, gather=True)
    verbatim = [column.name for column in trained if column.name not in profiles and not column.is_numeric]
    scan.run(profiles, [*verbatim, *filter(None, [roles.id])])

    lost = [name for name in untyped if has_lost_levels(name, profiles[name], roles)]
    scan.run_again({name: profiles[name].again(large=False) for name in lost})
    dropping = options.drop_identifiers and not like
    many = [name for name in untyped if has_many_levels(name, profiles[name], roles, scan.n_rows, dropping)]
    many += [
        c.name
        for c in trained
        if grow and c.kind == "category" and c.levels and profiles[c.name].levels.overflowed
    ]
    scan.run_again({name: profiles[name].again(large=True) for name in many})

    if roles.target is not None and labels is not None:
        if len(labels) != scan.n_rows:
            raise TableError(f"The target has {len(labels):,} labels for {scan.n_rows:,} rows.")
        profiles[roles.target] = Profile(types, gather=True)
        try:
            profiles[roles.target].add(labels, lambda row: f"row {row + 1:,}")
        except TableError as error:
            raise TableError(f"The target {error}. Give one label for each row.") from None


def _feature_profiles(roles: Roles, options: ReadOptions, types: Types) -> dict[str, Profile]:
    """Known numbers need a profile only if they may be an identifier, which no sparse column is."""
    watch = options.drop_identifiers and not roles.sources[0].sparse
    sample_size = min(100_000, max(200, 2_000_000 // (len(roles.names) or 1))) if watch else 0
    words = roles.categorical | roles.text
    return {
        name: Profile(types, name in words, WholeNumbers(sample_size, len(roles.sources)), types == "full")
        for name in roles.features
        if watch or name in words or not roles.holds_numbers(name)
    }


def _carried_profile(name: str, roles: Roles) -> Profile:
    return Profile("full", name in roles.categorical | roles.text, may_be_compact=True)


def _trained_profile(column: Column, roles: Roles, types: Types, grow: bool) -> Profile | None:
    """Numbers and dates in text need a style, and a file's categories are checked for new ones."""
    if not roles.is_present(column.name) or (column.kind == "number" and roles.holds_numbers(column.name)):
        return None
    if column.kind == "date":
        return Profile(types, may_be_compact=True, first_year=column.first_year)
    if column.kind == "number":
        return Profile(types)
    checked = grow or len(column.null_means) > 1 or not roles.sources[0].in_memory
    return Profile(types, gather=True) if column.has_codes and checked else None


def _summary(
    scan: Scan,
    decisions: Decisions,
    schema: Schema,
    target: Target | None,
    target_reading: dict[str, int] | Column | None,
) -> Summary:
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


def target_reader(name: str, reading: dict[str, int] | Column, types: Types, style: str) -> TargetReader:
    if isinstance(reading, Column):
        return TargetReader(name, READERS[reading.kind](reading, types, style))
    return TargetReader(name, Coder(reading))


def _parts(
    scan: Scan, summary: Summary, recipe: Recipe, id_name: str | None, labels: pa.Array | None
) -> list[Part]:
    if len(summary.extents) != len(scan.pieces):
        raise TableError("The table is not split as it was when it was scanned.")
    target = None
    if summary.target is not None and summary.target_reading is not None:
        name = summary.target.name
        target = target_reader(
            name, summary.target_reading, recipe.schema.types, summary.styles.get(name, ".")
        )
    parts: list[Part] = []
    start = 0
    for piece, (n_rows, marks) in zip(scan.pieces, summary.extents, strict=True):
        # A copy, since a slice would take the whole array along to a worker.
        own = None if labels is None else pa.concat_arrays([labels[start : start + n_rows]])
        source = piece.replay or piece.source
        parts.append(SourcePart(start, n_rows, recipe, source, piece.positions, target, id_name, own, marks))
        start += n_rows
    return [part for part in parts if part.n_rows]
