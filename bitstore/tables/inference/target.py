"""Whether a target is classes or numbers, and how its cells are read."""

from dataclasses import replace

import numpy as np

from bitstore.errors import TableError
from bitstore.messages import listing, option, quote
from bitstore.schema import MISSING, NULL_LABEL, Target, Task
from bitstore.tables import limits
from bitstore.tables.cells.arrays import PANDAS_NA
from bitstore.tables.cells.numbers import is_padded, parse_numbers
from bitstore.tables.decisions import Context, Decision, TargetDecision
from bitstore.tables.inference.kinds import (
    are_dates,
    decide_numeric,
    is_nearly_numeric,
    lookalike_notes,
    value_type,
)
from bitstore.tables.inference.profile import Profile
from bitstore.tables.labels import ambiguous_nulls, find_labels
from bitstore.tables.recipe import TargetRecipe
from bitstore.tables.roles import Roles
from bitstore.tables.scan import Scan

MOST_NUMERIC_CLASSES = 30


def target_evidence(roles: Roles, profile: Profile) -> dict[str, Profile]:
    """What a scan must gather, if the target is one of the table's columns."""
    return {} if roles.target is None or roles.apart else {roles.target: profile}


def profile_labels(scan: Scan, profile: Profile) -> None:
    """After the scan, add the labels that were given apart from the table, if any."""
    if (labels := scan.roles.labels) is None:
        return
    if len(labels) != scan.n_rows:
        raise TableError(f"The target has {len(labels):,} labels for {scan.n_rows:,} rows.")
    try:
        profile.add(labels, lambda row: f"row {row + 1:,}")
    except TableError as error:
        raise TableError(f"The target {error}. Give one label for each row.") from None
    scan.evidence[str(scan.roles.target)] = profile


def decide_target(profile: Profile, context: Context, like: Target | None) -> TargetDecision:
    """With `like`, the task is that target's, and its labels come first."""
    roles, name = context.roles, str(context.roles.target)
    forced, typed = name in roles.numeric, roles.apart or roles.typed
    task, notes, style = like.task if like else roles.options.task, list[str](), None
    if task is None and name in roles.categorical:
        task = "classification"
    if task is None and not forced and not profile.declared and _are_coded_classes(profile, typed):
        task = "classification"
        notes.append(f"The target mixes numbers and words, such as {profile.first_word}.")
    if task == "regression" or (task is None and (forced or is_nearly_numeric(profile))):
        way_out = "" if like else option("task", "classification")
        numbers = decide_numeric(
            name, "date" if are_dates(profile) else profile.kind, profile, context, way_out
        )
        if task or forced or _guess_task(profile, numbers.style or ".") == "regression":
            decision = replace(numbers, remark=("target", "numbers (regression)"))
            return TargetDecision(
                Target(name, "regression"), TargetRecipe(name, column=numbers.column), decision
            )
        notes, style = [*notes, *numbers.notes], numbers.style
    if profile.levels.overflowed:
        raise TableError(
            f"The target {quote(name)} has more classes than the limit of {limits.MAX_CLASSES:,}. "
            f"Choose another {option('target')} or, for numbers, {option('task', 'regression')}."
        )
    labels, codes = find_labels(
        profile.levels.counts(),
        like.labels if like else (),
        lambda texts: value_type(texts, profile, typed),
        profile.rules,
    )
    target = Target(name, "classification", labels)
    if not profile.n_numbers and (absent := [text for text, code in codes.items() if code == MISSING]):
        notes.append(f"In the target {quote(name)}, {listing(absent)} counts as no label.")
    has_nulls = like and typed and codes and profile.levels.n_cells < context.n_rows
    if has_nulls and (label := _class_of_nulls(target, codes, roles)):
        codes[NULL_LABEL] = labels.index(label)
        notes.append(
            f"The nulls of the target {quote(name)} count as the class {quote(label)}, which pandas "
            "reads as null."
        )
    decision = Decision(
        None, ("target", f"{len(labels):,} classes"), style, (*notes, *lookalike_notes(name, labels))
    )
    return TargetDecision(target, TargetRecipe(name, codes), decision)


def _guess_task(profile: Profile, mark: str) -> Task:
    """A numeric target is classes if it has a few whole values that repeat, or both 3.1 and 3.10."""
    if profile.levels.overflowed:
        return "regression"
    if profile.kind == "date":  # A few months or quarters are classes.
        few = not profile.dates.has_days and len(profile.levels) <= MOST_NUMERIC_CLASSES
        return "classification" if few else "regression"
    numbers = parse_numbers(profile.levels.values, mark, profile.rules)
    values = np.unique(numbers[~np.isnan(numbers)])
    if len(values) > min(MOST_NUMERIC_CLASSES, max(3, profile.n_filled // 2)):
        return "regression"
    texts = profile.levels.texts()
    versions = any(is_padded(text) and text.rstrip("0") in texts for text in texts)
    return "classification" if versions or (values == np.floor(values)).all() else "regression"


def _are_coded_classes(profile: Profile, typed: bool) -> bool:
    """Whether a target such as 1, 2, 3, U has a class that is a word, and not a typing mistake."""
    words = profile.n_filled - profile.n_numbers
    few = not profile.levels.overflowed and len(profile.levels) <= MOST_NUMERIC_CLASSES
    return few and profile.n_numbers > 0 and not profile.n_dates and words > (0 if typed else 2)


def null_label(profile: Profile, n_rows: int, found: TargetDecision) -> str | None:
    """The one class that pandas would turn into NaN, if no label is missing: a later NaN is that class."""
    codes = {found.recipe.codes[word] for word in PANDAS_NA.intersection(found.recipe.codes)}
    if len(codes) != 1 or profile.levels.n_cells < n_rows:
        return None
    return None if (code := codes.pop()) == MISSING else found.target.labels[code]


def _class_of_nulls(target: Target, codes: dict[str, int], roles: Roles) -> str | None:
    """The class that pandas turned into NaN. In a frame that still has it, NaN is a missing label."""
    label = roles.like.null_label if roles.like else None
    if label and label in target.labels and target.labels.index(label) not in codes.values():
        return label
    in_memory = roles.apart or roles.sources[0].in_memory
    if in_memory and (lost := PANDAS_NA.intersection(target.labels).difference(codes)):
        raise TableError(ambiguous_nulls(f"the target {quote(target.name)}", lost))
    return None
