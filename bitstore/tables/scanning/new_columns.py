"""The types of a new table's columns, and which of them are left out."""

from dataclasses import replace

from bitstore.errors import TableError
from bitstore.messages import listing, quote
from bitstore.schema import Column, Rules, Schema
from bitstore.tables.inference import identifiers
from bitstore.tables.inference.categories import category_column, is_free_text
from bitstore.tables.inference.kinds import (
    count_words,
    holds_only_lists,
    is_numeric,
    list_column,
    numeric_kind,
)
from bitstore.tables.inference.labels import value_type
from bitstore.tables.inference.profile import Profile
from bitstore.tables.inference.styles import first_stray
from bitstore.tables.leaks import decides_alone
from bitstore.tables.scanning.decisions import Decisions
from bitstore.tables.scanning.roles import Roles


def new_schema(decisions: Decisions, rules: Rules) -> Schema:
    roles, first = decisions.roles, decisions.roles.sources[0]
    for name in [name for name in roles.unnamed if _is_padding(decisions, name)]:
        del decisions.remarks[name]
    features = [name for name in roles.features if name in decisions.remarks]
    copies = decisions.scan.copies.found(decisions.has_classes) if decisions.scan.copies else {}
    unwanted = [name for name in features if name in copies and name not in roles.keep]
    if decisions.options.drop_identifiers and len(unwanted) < len(features):
        for name in unwanted:
            _leave_out(decisions, name, copies[name])
        features = [name for name in features if name not in unwanted]
    found = filter(None, (_feature(decisions, name, len(features) == 1) for name in features))
    deciding = decisions.scan.copies.deciding(decisions.has_classes) if decisions.scan.copies else []
    keeps_all = not decisions.options.drop_identifiers and roles.target is not None
    columns = tuple(
        replace(c, matches_target=c.name in deciding, kept=keeps_all or c.name in roles.keep)
        if keeps_all or c.name in roles.keep or c.name in deciding
        else c
        for c in found
    )
    if len(columns) > 1:
        decisions.notes += [
            decides_alone(c.name) for c in columns if c.matches_target and c.name not in roles.keep
        ]
    if not columns and not roles.carry:
        single = ["If it has more, name their --separator."] * (len(first.names) == 1 and not first.typed)
        raise TableError(
            " ".join([f"No column of {first.origin} is left to feed the layer.", *single, *decisions.notes])
        )
    for source, positions in zip(roles.sources, roles.positions, strict=True):
        if absent := [column.name for column in columns if column.name not in positions]:
            raise TableError(f"{source.origin} lacks {listing(absent)}. Add it, or leave it out with --drop.")
    carried = tuple(carried_column(decisions, name) for name in roles.names if name in roles.carry)
    layout = list(first.names)
    while layout[-1] not in decisions.remarks:
        layout.pop()
    return Schema(
        columns,
        tuple(layout),
        target=roles.label or (None if roles.apart else roles.target),
        headerless=not first.named,
        styles=dict(decisions.styles),
        lenient=tuple(sorted(roles.numeric)),
        id=roles.id,
        carried=carried,
        rules=rules,
        row_cells=decisions.scan.row_cells,
    )


def _is_padding(decisions: Decisions, name: str) -> bool:
    profile = decisions.profiles.get(name)
    return (
        profile is not None
        and name not in (decisions.roles.target, *decisions.roles.carry)
        and not (profile.n_filled or profile.levels.n_cells)
    )


def _feature(decisions: Decisions, name: str, alone: bool) -> Column | None:
    """The column as it feeds the layer, or None for an identifier."""
    roles, profile = decisions.roles, decisions.profiles.get(name)
    if profile is None:
        decisions.remarks[name] = ("number", "")
        return Column(name, "number", value_type="float")
    if decisions.options.drop_identifiers and not any(
        name in chosen for chosen in (roles.keep, roles.categorical, roles.numeric, roles.text)
    ):
        if is_identifier(name, profile, roles, decisions.scan.n_rows):
            _leave_out(decisions, name, "text that differs in nearly every row")
            return None
        column = typed_column(decisions, name, profile)
        return None if column.kind == "number" and _is_counter(decisions, name, profile, alone) else column
    return typed_column(decisions, name, profile)


def _is_counter(decisions: Decisions, name: str, profile: Profile, alone: bool) -> bool:
    roles, n_rows = decisions.roles, decisions.scan.n_rows
    if "number" in profile.ambiguous and decisions.styles[name] in profile.ambiguous["number"].text:
        return False
    index = roles.is_index(name) and name == roles.names[0] and not profile.whole.fractional
    if identifiers.is_reset_index_name(name) and name == roles.names[0] and not alone:
        index = profile.whole.nearly_all_differ(n_rows)
    named_as_id = roles.is_named_as_id(name)
    if index or (profile.whole.count_rows(n_rows, named_as_id) and (named_as_id or not alone)):
        _leave_out(decisions, name, "a row counter")
        return True
    if profile.rules.finds_leaks and not alone and profile.whole.is_identifier(name, n_rows):
        _leave_out(decisions, name, "an identifier")
        return True
    if profile.whole.may_be_identifier(name, n_rows):
        decisions.remarks[name] = ("number", "whole numbers that nearly all differ")
        decisions.notes.append(
            f"Column {quote(name)} holds whole numbers that nearly all differ. "
            f"If it is an identifier, leave it out with --drop {quote(name)}."
        )
    return False


def _leave_out(decisions: Decisions, name: str, reason: str) -> None:
    decisions.remarks[name] = ("left out", reason)
    decisions.notes.append(
        f"Column {quote(name)} is left out: it is {reason}. --keep {quote(name)} forces it in."
    )


def carried_column(decisions: Decisions, name: str) -> Column:
    """Only its values are kept, so words need no levels, and codes such as 007 stay exact as text."""
    profile, roles = decisions.profiles[name], decisions.roles
    exact = not (profile.leading_zeros or profile.has_long_integers)
    if (
        name in roles.numeric
        or holds_only_lists(profile)
        or (exact and reads_as_numbers(name, profile, roles))
    ):
        column = typed_column(decisions, name, profile)
    else:
        texts = profile.levels.sample or [example.text for example in profile.first.values()]
        column = Column(name, "text", value_type=value_type(texts, profile, bool(profile.leading_zeros)))
        column = replace(column, cell_bytes=decisions.scan.cell_bytes.get(name, 0))
    decisions.remarks[name] = ("carried", "kept in the store, but not in the layer")
    return column


def typed_column(decisions: Decisions, name: str, profile: Profile) -> Column:
    roles, full = decisions.roles, profile.rules.all_kinds
    if name in roles.text and not full:
        raise TableError(
            f"Only a mixed layer reads words. Use --kind mixed, or leave --text {quote(name)} out."
        )
    if holds_only_lists(profile):
        column = list_column(name, profile)
        remark = f"{column.size:,} numbers" if column.size else "lists of words"
    elif reads_as_numbers(name, profile, roles):
        if not (profile.n_filled or profile.infinite or name in roles.numeric):
            # Nothing tells its type, so whatever new rows hold there must count as unseen.
            decisions.remarks[name] = ("category", "empty")
            return Column(name, "category")
        if profile.compact and profile.n_numbers and name not in roles.numeric:
            profile.count_numbers_as_dates()
        return decisions.numeric_column(
            name, profile, name in roles.numeric, f", or --categorical {quote(name)}", full
        )
    elif name in roles.text or (full and name not in roles.categorical and is_free_text(profile)):
        column, remark = Column(name, "text"), ""
    else:
        column, remark = _category(decisions, name, profile)
    decisions.remarks[name] = (column.kind, remark)
    return replace(column, cell_bytes=decisions.scan.cell_bytes.get(name, 0))


def _category(decisions: Decisions, name: str, profile: Profile) -> tuple[Column, str]:
    forced = name in decisions.roles.categorical
    column = category_column(name, profile, decisions.scan.n_rows, plain=forced)
    remark = f"{len(column.levels):,} levels" if column.kind == "category" else ""
    remark += ", and their words" * column.with_text + ", and their numbers" * column.with_numbers
    example = first_stray(profile, numeric_kind(profile))
    if example and profile.n_numbers + profile.n_dates and not (forced or profile.declared):
        remark += f"; {numeric_kind(profile)}s and words, such as {example}"
        if 2 * count_words(profile) < profile.n_filled and not column.with_numbers:
            decisions.notes.append(
                f"Column {quote(name)} is read as categories, since it has words such as {example}. "
                f"--numeric {quote(name)} would read them as missing."
            )
    decisions.mention_lookalikes(name, column.levels)
    return column, remark


def reads_as_numbers(name: str, profile: Profile, roles: Roles) -> bool:
    if name in roles.categorical or name in roles.text or holds_only_lists(profile):
        return False
    if profile.compact and not profile.declared and profile.n_numbers + profile.n_dates == profile.n_filled:
        return True
    return name in roles.numeric or is_numeric(profile, roles.sources[0].typed)


def is_identifier(name: str, profile: Profile, roles: Roles, n_rows: int) -> bool:
    """Whether a column of text is left out. Only a `mixed` layer could use its words."""
    if holds_only_lists(profile) or reads_as_numbers(name, profile, roles):
        return False
    test = identifiers.is_identifier if profile.rules.all_kinds else identifiers.nearly_all_differ
    return test(profile.levels, n_rows, roles.is_named_as_id(name))
