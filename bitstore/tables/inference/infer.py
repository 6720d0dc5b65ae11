"""From a scan of a new table to its recipe: which columns there are, and of what kind."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from bitstore.errors import TableError
from bitstore.messages import listing, option, quote
from bitstore.schema import Column, Rules, Schema
from bitstore.tables.cells.arrays import is_text_type
from bitstore.tables.decisions import Context, Decision
from bitstore.tables.inference.identifiers import is_text_identifier, number_identifier, watch_whole_numbers
from bitstore.tables.inference.kinds import (
    are_codes,
    decide_carried,
    decide_kind,
    is_free_text,
    reads_as_values,
)
from bitstore.tables.inference.profile import LabelProfile, Profile
from bitstore.tables.inference.target import decide_target, null_label, profile_labels, target_evidence
from bitstore.tables.leaks import LeakCheck, decides_alone
from bitstore.tables.recipe import Recipe
from bitstore.tables.roles import Roles
from bitstore.tables.scan import CellsOf, Scan, styles_of


def infer(scan: Scan, rules: Rules) -> Recipe:
    """Look at every row of a table that no schema describes yet."""
    roles, labels = scan.roles, LabelProfile(rules)
    profiles = _feature_profiles(roles, rules)
    checks_leaks = (
        roles.target is not None and rules.finds_leaks and (not roles.apart or roles.sources[0].named)
    )
    leaks = LeakCheck(roles.target, profiles if checks_leaks else ())
    profiles |= {name: carried_profile(name, roles, rules) for name in roles.carry}

    def watch(cells_of: CellsOf, rows: slice) -> None:
        leaks.add(cells_of, cells_of(str(roles.target)) if roles.labels is None else roles.labels[rows])

    verbatim = [roles.id] if roles.id and not roles.sources[0].in_memory else []
    scan.run(profiles | target_evidence(roles, labels), verbatim, watch if checks_leaks else None)
    profiles = complete(scan, profiles, roles.options.drop_identifiers)
    profile_labels(scan, labels)

    context = scan.context()
    target = None if roles.target is None else decide_target(labels, context, None)
    decisions = {target.recipe.name: target.decision} if target else {}
    has_classes = target is not None and target.target.task == "classification"
    padding = {name for name in roles.unnamed - roles.carry if name in profiles and _is_empty(profiles[name])}
    in_blocks = has_classes and labels.has_blocks(len(roles.sources))
    names = [name for name in roles.features if name not in padding]
    features = _decide_features(names, profiles, context, leaks, has_classes, in_blocks)
    columns = tuple(each.column for each in features.values() if each.column)
    decisions |= features
    _check_columns(
        columns, roles, [*scan.notes, *(note for each in decisions.values() for note in each.notes)]
    )
    carried = {
        name: decide_carried(name, profiles[name], context) for name in roles.names if name in roles.carry
    }
    decisions |= carried

    layout = list(roles.sources[0].names)
    while layout[-1] in padding:
        layout.pop()
    schema = Schema(
        columns,
        tuple(layout),
        target=roles.label or (None if roles.apart else roles.target),
        headerless=not roles.sources[0].named,
        styles=styles_of(decisions),
        lenient=tuple(sorted(roles.numeric)),
        id=roles.id,
        carried=tuple(each.column for each in carried.values() if each.column),
        rules=rules,
        row_cells=context.row_cells,
        null_label=null_label(labels, context.n_rows, target) if target else None,
    )
    recipe = scan.recipe(schema, decisions, target, "as asked")
    if padding:
        recipe = replace(recipe, remarks={n: each for n, each in recipe.remarks.items() if n not in padding})
    return recipe


# Gathering the evidence


def _feature_profiles(roles: Roles, rules: Rules) -> dict[str, Profile]:
    """Known numbers need a profile only if they may be an identifier, which no sparse column is."""
    watch = roles.options.drop_identifiers and not roles.sources[0].sparse
    n_rows, words = (
        min(100_000, max(200, 2_000_000 // (len(roles.names) or 1))),
        roles.categorical | roles.text,
    )
    return {
        name: Profile(
            rules,
            name in words,
            may_be_days=rules.all_kinds,
            may_be_months=True,
            whole=watch_whole_numbers(name, roles, n_rows) if watch else None,
        )
        for name in roles.features
        if watch or name in words or not roles.holds_numbers(name)
    }


def carried_profile(name: str, roles: Roles, rules: Rules) -> Profile:
    gather = name in roles.categorical | roles.text
    return Profile(rules.for_carried, gather, may_be_days=True, may_be_months=True, watch_zeros=True)


def complete(scan: Scan, profiles: Mapping[str, Profile], drop_identifiers: bool) -> dict[str, Profile]:
    """The profiles after further passes over those columns of which the first one kept too little."""
    roles, profiles = scan.roles, dict(profiles)
    lost = {
        name: each.again(large=False)
        for name, each in profiles.items()
        if _has_lost_levels(name, each, roles)
    }
    scan.run_again(lost)
    profiles |= lost
    many = [
        name
        for name, each in profiles.items()
        if _has_many_levels(name, each, roles, scan.n_rows, drop_identifiers)
    ]
    scan.run_again(large := {name: profiles[name].again(large=True) for name in many})
    return profiles | large


def _has_lost_levels(name: str, profile: Profile, roles: Roles) -> bool:
    """Whether the column may be a category, although its first rows looked like numbers, dates or lists."""
    if not profile.has_gaps:
        return False
    if (lists := profile.lists).count:
        if not profile.holds_only_lists or name in roles.numeric:
            return True
        # As text, [18, 25] is more likely an interval than a vector.
        pairs = lists.shortest == lists.longest == 2 and not (lists.has_words or lists.has_fractions)
        return all(map(is_text_type, profile.arrow_types)) and pairs
    # Whether dates among numbers are slips depends on how many of them differ, which only the levels tell.
    has_stray_dates = profile.kind == "number" and profile.n_dates > 0
    is_certain = not profile.n_strays or (profile.has_many_values and not has_stray_dates)
    is_certain = is_certain and not profile.may_have_twins
    return name not in roles.numeric and not (is_certain and reads_as_values(name, profile, roles))


def _has_many_levels(name: str, profile: Profile, roles: Roles, n_rows: int, drop_identifiers: bool) -> bool:
    """Whether the column is a category with more levels than a first pass keeps."""
    if not profile.rules.all_kinds or not profile.levels.overflowed or name in roles.carry | roles.text:
        return False
    if name in roles.categorical:
        return True
    dropped = (
        drop_identifiers and name not in roles.keep and _is_text_identifier(name, profile, roles, n_rows)
    )
    return not (dropped or reads_as_values(name, profile, roles) or is_free_text(profile))


# Deciding


def _is_empty(profile: Profile) -> bool:
    return not (profile.n_filled or profile.levels.n_cells)


def _decide_features(
    names: Collection[str],
    profiles: Mapping[str, Profile],
    context: Context,
    leaks: LeakCheck,
    has_classes: bool,
    in_blocks: bool,
) -> dict[str, Decision]:
    roles, copies, decisions = context.roles, leaks.found(has_classes), {}
    unwanted = [name for name in names if name in copies and name not in roles.keep]
    if roles.options.drop_identifiers and len(unwanted) < len(names):
        decisions = {name: _left_out(name, copies[name]) for name in unwanted}
    alone = len(names) - len(decisions) == 1
    decisions |= {
        name: _decide_feature(name, profiles.get(name), context, alone, in_blocks)
        for name in names
        if name not in decisions
    }
    deciding, n_columns = leaks.deciding(has_classes), sum(bool(each.column) for each in decisions.values())
    keeps_all = not roles.options.drop_identifiers and roles.target is not None
    for name, decision in decisions.items():
        kept, matches = keeps_all or name in roles.keep, name in deciding
        if decision.column and (kept or matches):
            notes = [decides_alone(name)] if matches and n_columns > 1 and name not in roles.keep else []
            column = replace(decision.column, matches_target=matches, kept=kept)
            decisions[name] = replace(decision, column=column).noting(*notes)
    return decisions


def _decide_feature(
    name: str, profile: Profile | None, context: Context, alone: bool, in_blocks: bool
) -> Decision:
    roles, n_rows = context.roles, context.n_rows
    if profile is None:
        return Decision(Column(name, "number", value_type="float"), ("number", ""))
    asked_for = any(name in chosen for chosen in (roles.keep, roles.categorical, roles.numeric, roles.text))
    if asked_for or not roles.options.drop_identifiers:
        return decide_kind(name, profile, context)
    if _is_text_identifier(name, profile, roles, n_rows):
        return _left_out(name, "text that differs in nearly every row")
    decision, ambiguous = decide_kind(name, profile, context), profile.numbers.ambiguous
    has_decimals = ambiguous and str(decision.style) in ambiguous.text  # The profile took 1.234 for whole.
    is_whole = decision.column and decision.column.kind == "number" and not has_decimals
    if is_whole and (reason := number_identifier(name, profile, roles, n_rows, alone, in_blocks)):
        return _left_out(name, reason, decision.style).noting(*decision.notes)
    return decision


def _is_text_identifier(name: str, profile: Profile, roles: Roles, n_rows: int) -> bool:
    if profile.holds_only_lists or reads_as_values(name, profile, roles):
        return False
    is_few_codes = len(profile.levels) < 50 and are_codes(profile)
    return not is_few_codes and is_text_identifier(name, profile, roles, n_rows)


def _left_out(name: str, reason: str, style: str | None = None) -> Decision:
    note = f"Column {quote(name)} is left out: it is {reason}. {option('keep', name)} forces it in."
    return Decision(None, ("left out", reason), style, (note,))


def _check_columns(columns: Collection[Column], roles: Roles, notes: list[str]) -> None:
    first = roles.sources[0]
    if not columns and not roles.carry:
        single = [f"If it has more, name their {option('separator')}."] * (
            len(first.names) == 1 and not first.typed
        )
        raise TableError(
            " ".join([f"No column of {first.origin} is left to feed the layer.", *single, *notes])
        )
    for source, positions in zip(roles.sources, roles.positions, strict=True):
        if absent := [column.name for column in columns if column.name not in positions]:
            raise TableError(
                f"{source.origin} lacks {listing(absent)}. Add it, or leave it out with {option('drop')}."
            )
