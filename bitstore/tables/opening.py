"""Opening a table: find each column's role, scan the cells, and settle how they are read."""

from typing import Any

import pyarrow as pa

from bitstore.errors import TableError
from bitstore.runtime import Memory, tell
from bitstore.tables.inference.deciding import Decisions
from bitstore.tables.inference.identifiers import WholeNumbers
from bitstore.tables.inference.kinds import has_few_words
from bitstore.tables.inference.profile import Profile
from bitstore.tables.inference.roles import Roles
from bitstore.tables.options import ReadOptions
from bitstore.tables.parts import Part, Recipe
from bitstore.tables.readers import Hints, open_sources
from bitstore.tables.readers.memory import label_cells
from bitstore.tables.scanning import Scan
from bitstore.tables.schema import Schema, Target
from bitstore.tables.settled import Settled
from bitstore.tables.table import Table

DEFAULTS = ReadOptions()


def open_table(
    source: Any,
    *,
    target: Any = None,
    like: Schema | None = None,
    like_target: Target | None = None,
    options: ReadOptions = DEFAULTS,
    memory: Memory = None,
    settled: dict[str, Any] | None = None,
    quiet: bool = False,
) -> Table:
    """Scan files or a table in memory once, to settle how it is read; and unless `quiet`, say how.

    `target` is a column's name, its position from 1, or the labels themselves. With `like`, columns, types
    and levels are those of that schema. With `like_target`, that target is read too if the table has it.
    `settled`, from `Table.settled` of the same content and arguments, stands in for the scan.
    """
    labels = label_cells(target)
    sources = open_sources(source, Hints(options, target if isinstance(target, str) else None, like, memory))
    notes = [note for each in sources for note in each.notes]
    try:
        roles = Roles(sources, target, labels is not None, like, like_target, options)
    except TableError as error:  # A column is often absent because the header was taken for something else.
        raise TableError(" ".join([str(error), *notes])) from None

    scan = Scan(sources, roles.positions, memory)
    if settled is None:
        profiles = _trained_profiles(roles, like) if like else _new_profiles(roles, options)
        n_rows = fill_profiles(profiles, scan, roles, labels, like)
        decisions = Decisions(profiles, n_rows, roles, options, like, list(dict.fromkeys(notes + scan.notes)))
        found = _settle(decisions, scan, like_target)
    else:
        found = Settled.from_json(settled)
    for note in () if quiet else found.notes:
        tell(note)
    parts = _parts(scan, found, found.recipe(roles.id), labels)
    return Table(found, parts, scan.working_bytes)


def _new_profiles(roles: Roles, options: ReadOptions) -> dict[str, Profile]:
    """Known numbers need a profile only if they may be an identifier, which no sparse column is."""
    watch = options.drop_identifiers and not roles.sources[0].sparse
    sample_size = min(100_000, max(200, 2_000_000 // (len(roles.names) or 1))) if watch else 0
    return {
        name: Profile(name in roles.categorical, WholeNumbers(sample_size, len(roles.sources)))
        for name in roles.features
        if watch or name in roles.categorical or not roles.holds_numbers(name)
    }


def _trained_profiles(roles: Roles, like: Schema) -> dict[str, Profile]:
    """Numbers and dates in text need a style, and a file's categories are checked for new ones."""
    return {
        column.name: Profile(gather=not column.is_numeric)
        for column in like.columns
        if (column.is_numeric or not roles.sources[0].in_memory)
        and not (column.kind == "number" and roles.holds_numbers(column.name))
    }


def fill_profiles(
    profiles: dict[str, Profile], scan: Scan, roles: Roles, labels: pa.Array | None, like: Schema | None
) -> int:
    """Add the target's profile, feed them all, and return the number of rows."""
    if roles.target is not None and labels is None:
        profiles[roles.target] = Profile(gather=True)
    n_rows = scan.run(profiles, verbatim=[] if roles.id is None else [roles.id])
    if not n_rows:
        raise TableError(f"There are no rows in {roles.sources[0].origin}.")
    late = [name for name, p in profiles.items() if p.has_gaps and (p.declared or not has_few_words(p))]
    if late and not like:  # Their first rows looked like numbers, whose spellings were not kept.
        scan.drop_spool()
        profiles.update({name: Profile(gather=True) for name in late})
        scan.run({name: profiles[name] for name in late})
    if roles.target is not None and labels is not None:
        if len(labels) != n_rows:
            raise TableError(f"The target has {len(labels):,} labels for {n_rows:,} rows.")
        profiles[roles.target] = Profile(gather=True)
        profiles[roles.target].add(labels, lambda row: f"row {row + 1:,}")
    return n_rows


def _settle(decisions: Decisions, scan: Scan, like_target: Target | None) -> Settled:
    target, codes = (None, {}) if decisions.roles.target is None else decisions.target(like_target)
    schema = decisions.schema()
    if any(decisions.profiles[name].assumed - {style} for name, style in decisions.styles.items()):
        scan.drop_spool()
    extents = [(piece.n_rows, piece.marks) for piece in scan.pieces]
    return Settled(
        schema, decisions.styles, target, codes, extents, scan.row_cells, decisions.notes, decisions.remarks
    )


def _parts(scan: Scan, settled: Settled, recipe: Recipe, labels: pa.Array | None) -> list[Part]:
    if len(settled.extents) != len(scan.pieces):
        raise TableError("The table is not split as it was when it was scanned.")
    parts, start = [], 0
    for piece, (n_rows, marks) in zip(scan.pieces, settled.extents, strict=True):
        # A copy, since a slice would take the whole array along to a worker.
        own = None if labels is None else pa.concat_arrays([labels[start : start + n_rows]])
        parts.append(Part(start, n_rows, piece.replay or piece.source, piece.positions, recipe, own, marks))
        start += n_rows
    return [part for part in parts if part.n_rows]
