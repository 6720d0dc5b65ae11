"""Deciding whether a scanned target is classes or numbers."""

from bitstore.errors import TableError
from bitstore.messages import listing, quote
from bitstore.schema import MISSING, NULL_LABEL, Column, Target
from bitstore.tables.cells.arrays import PANDAS_NA
from bitstore.tables.inference.kinds import is_nearly_numeric
from bitstore.tables.inference.labels import ambiguous_nulls, are_coded_classes, find_labels, guess_task
from bitstore.tables.scanning.decisions import Decisions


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
    decisions.remarks[name], decisions.has_classes = ("target", f"{len(target.labels):,} classes"), True
    if not profile.n_numbers and (absent := [text for text, code in codes.items() if code == MISSING]):
        decisions.notes.append(f"In the target {quote(name)}, {listing(absent)} counts as no label.")
    if like and typed and profile.levels.n_cells < decisions.scan.n_rows:
        codes |= _read_nulls(decisions, target, codes)
    decisions.mention_lookalikes(name, target.labels)
    return target, codes


def null_label(decisions: Decisions, target: Target | None, reading: object) -> str | None:
    """The class that a null can only stand for, in a later frame that pandas has read from such a table."""
    if target is None or not isinstance(reading, dict):
        return None
    meanings = {reading[word] for word in PANDAS_NA.intersection(reading)}
    if len(meanings) != 1 or decisions.profiles[target.name].levels.n_cells < decisions.scan.n_rows:
        return None
    return None if (code := meanings.pop()) == MISSING else target.labels[code]


def _read_nulls(decisions: Decisions, target: Target, codes: dict[str, int]) -> dict[str, int]:
    """A frame that still has a class such as None did not lose it to pandas, nor did one with no label."""
    label = decisions.like and decisions.like.null_label
    if label and codes and label in target.labels and target.labels.index(label) not in codes.values():
        decisions.notes.append(
            f"The nulls of the target {quote(target.name)} count as the class {quote(label)}, which pandas "
            "reads as null."
        )
        return {NULL_LABEL: target.labels.index(label)}
    in_memory = decisions.roles.apart or decisions.roles.sources[0].in_memory
    if in_memory and codes and (lost := PANDAS_NA.intersection(target.labels).difference(codes)):
        raise TableError(ambiguous_nulls(f"the target {quote(target.name)}", lost))
    return {}
