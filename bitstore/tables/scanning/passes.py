"""Which columns a scan profiles, and which of them need a second pass."""

import pyarrow as pa

from bitstore.errors import TableError
from bitstore.schema import FULL, Column, Rules, Schema
from bitstore.tables.cells.arrays import is_text_type
from bitstore.tables.inference.categories import is_free_text
from bitstore.tables.inference.identifiers import WholeNumbers
from bitstore.tables.inference.kinds import count_words, holds_only_lists
from bitstore.tables.inference.profile import Profile
from bitstore.tables.inference.profiling import add_cells
from bitstore.tables.leaks import LeakCheck
from bitstore.tables.options import ReadOptions
from bitstore.tables.scanning.new_columns import is_identifier, reads_as_numbers
from bitstore.tables.scanning.roles import Roles
from bitstore.tables.scanning.scan import Scan


def profile_columns(
    scan: Scan,
    roles: Roles,
    options: ReadOptions,
    labels: pa.Array | None,
    like: Schema | None,
    rules: Rules,
    values: bool,
    grow: bool,
) -> None:
    """Scan the table, and scan again those of its columns of which the first pass kept too little."""
    trained = () if like is None else like.stored if values else like.columns
    carried = {column.name for column in like.carried} if like else set()
    profiles = {} if like else _feature_profiles(roles, options, rules)
    profiles |= {name: _carried_profile(name, roles) for name in roles.carry - carried if values or not like}
    untyped = list(profiles)
    for column in trained:
        name = column.name
        if column.is_empty and (grow or name in carried):
            profiles[name] = _carried_profile(name, roles)
            untyped.append(name)
        elif profile := _trained_profile(column, roles, FULL if name in carried else rules, grow):
            profiles[name] = profile
    may_have_copies = not like and rules.finds_leaks and (labels is None or roles.sources[0].named)
    if roles.target is not None and may_have_copies:
        scan.copies = LeakCheck(roles.target, [name for name in untyped if name not in roles.carry])
        scan.labels = labels
    if roles.target is not None and labels is None:
        profiles[roles.target] = Profile(rules, gather=True)
    verbatim = [column.name for column in trained if column.name not in profiles and not column.is_numeric]
    scan.run(profiles, [*verbatim, *filter(None, [roles.id])])

    lost = [name for name in untyped if _has_lost_levels(name, profiles[name], roles)]
    scan.run_again({name: profiles[name].again(large=False) for name in lost})
    dropping = options.drop_identifiers and not like
    many = [name for name in untyped if _has_many_levels(name, profiles[name], roles, scan.n_rows, dropping)]
    many += [
        c.name
        for c in trained
        if grow and c.kind == "category" and c.levels and profiles[c.name].levels.overflowed
    ]
    scan.run_again({name: profiles[name].again(large=True) for name in many})

    if roles.target is not None and labels is not None:
        if len(labels) != scan.n_rows:
            raise TableError(f"The target has {len(labels):,} labels for {scan.n_rows:,} rows.")
        profiles[roles.target] = Profile(rules, gather=True)
        try:
            add_cells(profiles[roles.target], labels, lambda row: f"row {row + 1:,}")
        except TableError as error:
            raise TableError(f"The target {error}. Give one label for each row.") from None


def _feature_profiles(roles: Roles, options: ReadOptions, rules: Rules) -> dict[str, Profile]:
    """Known numbers need a profile only if they may be an identifier, which no sparse column is."""
    watch = options.drop_identifiers and not roles.sources[0].sparse
    sample_size = min(100_000, max(200, 2_000_000 // (len(roles.names) or 1))) if watch else 0
    words = roles.categorical | roles.text
    return {
        name: Profile(rules, name in words, WholeNumbers(sample_size, len(roles.sources)), rules.all_kinds)
        for name in roles.features
        if watch or name in words or not roles.holds_numbers(name)
    }


def _carried_profile(name: str, roles: Roles) -> Profile:
    profile = Profile(FULL, name in roles.categorical | roles.text, may_be_compact=True)
    profile.leading_zeros = False
    return profile


def _trained_profile(column: Column, roles: Roles, rules: Rules, grow: bool) -> Profile | None:
    """Numbers and dates in text need a style, and a file's categories are checked for new ones."""
    if not roles.is_present(column.name) or (column.kind == "number" and roles.holds_numbers(column.name)):
        return None
    if column.is_numeric:
        profile = Profile(rules, may_be_compact=column.kind == "date", first_year=column.first_year)
        profile.lists.allowed = False
        return profile
    checked = grow or len(column.null_means) > 1 or not roles.sources[0].in_memory
    return Profile(rules, gather=True) if column.has_codes and checked else None


def _has_lost_levels(name: str, profile: Profile, roles: Roles) -> bool:
    """Whether the column may be a category, although its first rows looked like numbers, dates or lists."""
    if not profile.has_gaps:
        return False
    if profile.lists.count:
        if not holds_only_lists(profile) or name in roles.numeric:
            return True
        lists = profile.lists
        # As text, [18, 25] is more likely an interval than a vector.
        pairs = lists.shortest == lists.longest == 2 and not (lists.has_words or lists.has_fractions)
        return all(map(is_text_type, profile.arrow_types)) and pairs
    return name not in roles.numeric and not (
        reads_as_numbers(name, profile, roles) and (profile.has_many_values or not count_words(profile))
    )


def _has_many_levels(name: str, profile: Profile, roles: Roles, n_rows: int, drop_identifiers: bool) -> bool:
    """Whether the column is a category with more levels than a first pass keeps."""
    if not profile.rules.all_kinds or not profile.levels.overflowed or name in roles.carry | roles.text:
        return False
    if name in roles.categorical:
        return True
    dropped = drop_identifiers and name not in roles.keep and is_identifier(name, profile, roles, n_rows)
    return not (dropped or reads_as_numbers(name, profile, roles) or is_free_text(profile))
