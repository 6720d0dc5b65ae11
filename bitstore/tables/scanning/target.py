"""Deciding whether a scanned target is classes or numbers."""

from bitstore.tables.cells.arrays import PANDAS_NA, listing, quote
from bitstore.tables.inference.kinds import is_nearly_numeric
from bitstore.tables.inference.labels import are_coded_classes, find_labels, guess_task
from bitstore.tables.scanning.decisions import Decisions
from bitstore.tables.schema import MISSING, Column, Target


def decide_target(decisions: Decisions, like: Target | None) -> tuple[Target, dict[str, int] | Column]:
    """The target, with the code of each spelling of a label or else the column of its numbers."""
    roles, name = decisions.roles, str(decisions.roles.target)
    profile, forced = decisions.profiles[name], name in roles.numeric
    typed = roles.apart or decisions.typed
    task = like.task if like else decisions.options.task
    if task is None and name in roles.categorical:
        task = "classification"
    if task is None and not forced and not profile.declared and are_coded_classes(profile, typed):
        task = "classification"
        decisions.notes.append(f"The target mixes numbers and words, such as {profile.first['word']}.")
    if task == "regression" or (task is None and (forced or is_nearly_numeric(profile))):
        column = decisions.numeric_column(name, profile, forced, "" if like else ", or --task classification")
        if task or forced or guess_task(profile, decisions.styles.get(name, ".")) == "regression":
            decisions.remarks[name] = ("target", "numbers (regression)")
            return Target(name, "regression"), column
    target, codes = find_labels(name, profile, typed, like)
    decisions.remarks[name] = ("target", f"{len(target.labels):,} classes")
    if not profile.n_numbers and (absent := [text for text, code in codes.items() if code == MISSING]):
        decisions.notes.append(f"In the target {quote(name)}, {listing(absent)} counts as no label.")
    lost = sorted(PANDAS_NA.intersection(like.labels).difference(codes)) if like and typed else []
    if lost and profile.levels.n_cells < decisions.scan.n_rows:
        decisions.notes.append(
            f"The nulls of the target {quote(name)} count as no label, but pandas also reads the class "
            f"{listing(lost)} as null. Give the file itself, or read it with keep_default_na=False."
        )
    decisions.mention_lookalikes(name, target.labels)
    return target, codes
