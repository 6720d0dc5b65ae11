"""The target: classes or numbers, and the labels in the user's own type and spelling."""

from typing import Any

import numpy as np
import pyarrow as pa

from bitstore.errors import TableError
from bitstore.tables.cells import NA_MARKS, NA_WORDS, TRUTH, listing, quote
from bitstore.tables.inference.profile import Profile
from bitstore.tables.levels import (
    Coder,
    are_booleans,
    bare,
    canonical,
    level_order,
    number_in,
    numbered_levels,
)
from bitstore.tables.limits import MAX_LEVELS
from bitstore.tables.numbers import parse_numbers
from bitstore.tables.schema import MISSING, UNSEEN, Target, Task

MOST_NUMERIC_CLASSES = 30


def guess_task(profile: Profile, mark: str) -> Task:
    """A numeric target is classes if it has a few whole values that repeat."""
    if profile.levels.overflowed:
        return "regression"
    values = np.unique(parse_numbers(profile.levels.values, mark))
    values = values[~np.isnan(values)]
    few = len(values) <= min(MOST_NUMERIC_CLASSES, max(3, profile.n_filled // 2))
    return "classification" if few and (values == np.floor(values)).all() else "regression"


def find_labels(
    name: str, profile: Profile, typed: bool, like: Target | None
) -> tuple[Target, dict[str, int]]:
    """The labels, after those of `like`, and each spelling's index among them."""
    if profile.levels.overflowed:
        raise TableError(
            f"The target {quote(name)} has more classes than the limit of {MAX_LEVELS:,}. "
            "Choose another --target or, for numbers, --task regression."
        )
    texts = sorted(profile.levels.texts(), key=level_order)
    known = list(like.labels) if like else []
    training = Coder(numbered_levels(known))
    # NA is a class among words, but a missing label among numbers, or TRUE and FALSE.
    words = [text for text in (*training.codes, *texts) if text.lower() not in NA_WORDS]
    numeric = all(number_in(word) is not None or word in NA_MARKS for word in words) and set(words) - NA_MARKS
    logical = words and {word.lower() for word in words} <= {"true", "false"}
    codes = {text: training.code(text) for text in texts}
    new: dict[Any, list[str]] = {}
    boolean = are_booleans(texts) and len({text.lower() for text in texts}) < len(texts)
    for text in (text for text in texts if codes[text] == UNSEEN):
        if (numeric or logical) and (text.lower() in NA_WORDS or text in NA_MARKS):
            codes[text] = MISSING
        else:
            meaning = (
                number_in(text) if numeric else TRUTH.get(text.lower(), text) if boolean else canonical(text)
            )
            new.setdefault(meaning, []).append(text)
    groups = sorted(new.values(), key=lambda group: group[0].lower()) if boolean else list(new.values())
    for code, spellings in enumerate(groups, len(known)):
        codes.update(dict.fromkeys(spellings, code))
    added = [min(spellings, key=len) for spellings in groups]
    kind = type(known[0]) if known else _label_type(added, profile, typed)
    return Target(name, "classification", (*known, *(_as(kind, text, known) for text in added))), codes


def _label_type(texts: list[str], profile: Profile, typed: bool) -> type:
    """The source's own type; for a text file, numbers only if they would be written back the same."""
    for kind, test in ((int, pa.types.is_integer), (bool, pa.types.is_boolean)):
        if all(map(test, profile.types)):
            return kind
    if all(pa.types.is_floating(given) or pa.types.is_integer(given) for given in profile.types):
        return float
    if not typed and all(number_in(text) is not None and "," not in text for text in texts):
        if all(
            text.removeprefix("-").isdigit() and len(text) < 19 and str(int(text)) == text for text in texts
        ):
            return int
        if all(str(float(text)) == text for text in texts):
            return float
    return str


def _as(kind: type, text: str, known: list[Any]) -> Any:
    number = number_in(text)
    if kind is str:
        return text
    if kind is bool and text.lower() in TRUTH:
        return bool(TRUTH[text.lower()])
    if number is not None and (kind is float or (kind is int and number == int(number))):
        return kind(number)
    raise TableError(
        f"The label {quote(text)} is not of the same type as the training labels ({listing(known)}). "
        "Spell the labels as in the training table."
    )


def check_spelling(test: Target, training: Target) -> list[Any]:
    """The labels that training never saw. Refuses those that look like respelled training labels."""
    coder = Coder(numbered_levels(training.labels))
    new = [label for label in test.labels if coder.code(str(label)) == UNSEEN]
    spellings = {bare(label): label for label in training.labels}
    if twins := [label for label in new if bare(label) in spellings]:
        raise TableError(
            f"The labels {listing(twins)} match no training label, but resemble "
            f"{listing(spellings[bare(label)] for label in twins)}. Spell them as in the training table."
        )
    return new


def check_labels(test: Target, training: Target) -> list[Any]:
    """As `check_spelling`, and also refuses a test set with as many new labels as training has classes."""
    new = check_spelling(test, training)
    if new and len(new) >= len(training.labels):
        raise TableError(
            f"The test labels {listing(new)} match no training label ({listing(training.labels)}). "
            "Spell them as in the training table."
        )
    return new
