"""The recipe of new rows for a known schema. Only their spellings are found, and their cells are checked.

A column's kind is inferred only where the schema has none: for a target, for a column that is newly carried,
and for one that has been empty so far.
"""

from dataclasses import replace
from itertools import compress, zip_longest

import pyarrow as pa

from bitstore.errors import TableError
from bitstore.messages import listing, quote
from bitstore.schema import UNSEEN, Column, Rules, Schema, Target
from bitstore.tables import limits
from bitstore.tables.cells.arrays import is_missing
from bitstore.tables.cells.levels import Coder, find_levels
from bitstore.tables.decisions import Context, Decision, decide_values
from bitstore.tables.evidence import Distinct, Evidence, LevelCounts
from bitstore.tables.inference.infer import carried_profile, complete
from bitstore.tables.inference.kinds import FEW, decide_carried, decide_kind
from bitstore.tables.inference.profile import Profile
from bitstore.tables.inference.target import decide_target, profile_labels, target_evidence
from bitstore.tables.recipe import Recipe
from bitstore.tables.roles import Roles
from bitstore.tables.scan import Scan, styles_of
from bitstore.tables.spellings import Spellings

_FEW_ROWS = 256


def match(scan: Scan, like: Schema, like_target: Target | None, grow: bool) -> Recipe:
    """With `grow`, the columns take in new levels and words. Carried ones always do."""
    roles, grow = scan.roles, grow and like.rules.all_kinds
    carried = {column.name: column for column in like.carried if scan.values}
    added = (
        [name for name in roles.names if name in roles.carry and name not in carried] if scan.values else []
    )
    profiles = {name: carried_profile(name, roles, like.rules) for name in added}
    evidence, verbatim = (
        dict[str, Evidence](),
        [roles.id] if roles.id and not roles.sources[0].in_memory else [],
    )
    for column in (*like.columns, *carried.values()):
        name = column.name
        if column.is_empty and (grow or name in carried):
            profiles[name] = carried_profile(name, roles, like.rules)
        elif found := _evidence(
            column, roles, like.rules.for_carried if name in carried else like.rules, grow
        ):
            evidence[name] = found
        elif not column.is_numeric and _is_measured(column, scan):
            verbatim.append(name)
    labels = None if roles.target is None else Profile(like.rules, gather=True)
    scan.run({**evidence, **profiles, **(target_evidence(roles, labels) if labels else {})}, verbatim)
    profiles = complete(scan, profiles, drop_identifiers=False)

    context, decisions, target = scan.context(), {}, None
    if labels:
        profile_labels(scan, labels)
        target = decide_target(labels, context, like_target)
        decisions[target.recipe.name] = target.decision
    stored = {column.name: _decide(column, context, like, grow, False) for column in like.columns}
    stored |= {name: _decide(column, context, like, True, True) for name, column in carried.items()}
    stored |= {name: decide_carried(name, profiles[name], context) for name in added}
    decisions |= {name: decision for name, decision in stored.items() if name != roles.target}

    columns = tuple(each.column for each in stored.values() if each.column) + (
        () if scan.values else like.carried
    )
    if any(new is not old for new, old in zip_longest(columns, like.stored)):
        like = replace(
            like,
            columns=columns[: len(like.columns)],
            carried=columns[len(like.columns) :],
            layout=like.layout + tuple(name for name in added if like.layout and name not in like.layout),
            styles=styles_of(decisions) | like.styles,
        )
    return scan.recipe(like, decisions, target, "not in the layer")


def _evidence(column: Column, roles: Roles, rules: Rules, grow: bool) -> Evidence | None:
    """Numbers and dates in text need a style, and a file's categories are checked for new ones."""
    if not roles.is_present(column.name) or (column.kind == "number" and roles.holds_numbers(column.name)):
        return None
    if column.is_numeric:
        is_date = column.kind == "date"
        return Spellings(rules, may_be_days=is_date, may_be_months=is_date, first_year=column.first_year)
    checked = grow or len(column.null_means) > 1 or not roles.sources[0].in_memory
    return LevelCounts(large=grow) if column.has_codes and checked else None


def _is_measured(column: Column, scan: Scan) -> bool:
    """A frame is read for the sizes of its cells only if they may be long, and its rows are many."""
    first = scan.roles.sources[0]
    may_be_long = column.has_text or column.kind == "set"
    return not first.in_memory or (may_be_long and (scan.values or (first.n_rows or 0) > _FEW_ROWS))


def _decide(column: Column, context: Context, like: Schema, grow: bool, carried: bool) -> Decision:
    name, found = column.name, context.evidence.get(column.name)
    unchanged = Decision(column, ("carried" if carried else column.kind, ""))
    if found is None or name == context.roles.target:
        return unchanged
    if isinstance(found, Profile):
        if not (found.n_filled or found.levels.n_cells):
            return unchanged
        return (decide_carried if carried else decide_kind)(name, found, context)
    if isinstance(found, LevelCounts):
        decision = unchanged.noting(*_null_notes(column, found.levels, context))
        return _with_new_levels(decision, column, found.levels, like.rules, grow)
    assert isinstance(found, Spellings)
    if found.arrow_types == {pa.bool_()}:
        return unchanged
    lenient = name in like.lenient or name in context.roles.numeric
    few_words = len(found.words) <= FEW and 2 * found.n_strays < found.n_filled
    words = not lenient and (bool(column.levels) or column.was_text or (grow and few_words))
    decision = decide_values(column, found, context, lenient=lenient, words=words)
    if column.kind == "date":
        _check_form(column, found, decision.style)
        if column.form == "moment" and not carried:
            decision = decision.noting(*_zone_notes(column, found))
    return _with_new_levels(decision, column, found.words, like.rules, grow) if words else decision


def _null_notes(column: Column, levels: Distinct, context: Context) -> list[str]:
    """A frame that still has a word such as None did not lose it to pandas."""
    has_nulls = len(column.null_means) > 1 and context.roles.typed and levels.n_cells < context.n_rows
    if not has_nulls or not set(column.null_means).isdisjoint(levels.texts()):
        return []
    words = " from ".join(quote(word) if word else "an empty cell" for word in column.null_means[::-1])
    return [
        f"The nulls of column {quote(column.name)} count as missing, since this frame cannot tell {words}. "
        "Give the file itself, or read it with keep_default_na=False."
    ]


def _check_form(column: Column, found: Spellings, style: str | None) -> None:
    """A time of day is a duration since midnight, but neither is a date."""
    example = found.dates.first or (found.numbers.first if found.numbers.may_be_dates else None)
    if example and found.rules.strict and (found.dates.form(style) == "moment") != (column.form == "moment"):
        had = {"moment": "dates", "time of day": "times of day", "duration": "durations"}[column.form]
        raise TableError(
            f"Column {quote(column.name)} held {had} in training, but has {example}. Give it {had} here too."
        )


def _zone_notes(column: Column, found: Spellings) -> list[str]:
    """Refuses times in UTC where the layer reads the local hours of several zones."""
    name, dates, reads_clock = quote(column.name), found.dates, found.rules.local_clock
    zones = [dates.named_zone] if dates.named_zone else dates.offsets
    # Where UTC was a local time in training, +00:00 may be one again. A frame's zone is that of all its rows.
    in_utc = zones == ["UTC"] or (zones == [0] and column.zone != "+00:00")
    if column.many_zones and reads_clock and in_utc:
        raise TableError(
            f"Column {name} had times of several zones in training, and the layer reads their local hours. "
            "These times are in UTC, which does not tell those. Give them as text, each with its own offset."
        )
    if not zones or in_utc or column.zone:
        return []
    clock = "on their own clock" if reads_clock else "in UTC"
    return [f"Column {name} had no time zone in training, so its times are read {clock}."]


def _with_new_levels(
    decision: Decision, column: Column, found: Distinct, rules: Rules, grow: bool
) -> Decision:
    if not found.n_cells or not (unseen := Coder.of(column, rules).of_distinct(found.values) == UNSEEN).any():
        return decision
    new = dict(compress(found.counts().items(), unseen))
    if column.is_numeric:
        new = {text: count for text, count in new.items() if not is_missing(text)}
    if new and grow and len(column.levels) + len(new) <= limits.MAX_LEVELS:
        return replace(decision, column=replace(column, levels=column.levels + find_levels(new, rules)[0]))
    if not new or column.with_text:
        return decision
    return decision.noting(
        f"Column {quote(column.name)} has values that the layer does not know: {listing(new, 4)}."
    )
