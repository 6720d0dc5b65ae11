"""From the profile of a column of words to a boolean, a category or free text."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress

from bitstore.errors import TableError
from bitstore.messages import quote
from bitstore.schema import BOOLEAN_LEVELS, UNSEEN, Column
from bitstore.tables import limits
from bitstore.tables.cells.arrays import NA_WORDS, PANDAS_NA, SHEET_ERRORS
from bitstore.tables.cells.levels import Coder, are_booleans, canonical, respellings, sorted_levels
from bitstore.tables.inference.distinct import Distinct
from bitstore.tables.inference.identifiers import FEWEST_ROWS, NEARLY_ALL
from bitstore.tables.inference.kinds import FEW, is_mostly_numbers
from bitstore.tables.inference.labels import value_type
from bitstore.tables.inference.profile import Profile
from bitstore.tables.inference.wording import Wording

BULKY_LEVELS = 2_000_000
"""Bytes. Sentences that take more than this are not worth keeping as levels in every model."""


def is_free_text(profile: Profile) -> bool:
    """Whether whole cells repeat too little to be levels, so that only their words count."""
    levels = profile.levels
    if len(levels) > limits.MAX_LEVELS or (levels.large and levels.overflowed):
        return True
    bulky = levels.overflowed or levels.values.nbytes > BULKY_LEVELS
    if levels.n_cells < FEWEST_ROWS or (levels.share < NEARLY_ALL and not bulky):
        return False
    wording = Wording.of(levels.sample)
    return wording.is_prose or (wording.is_wordy and levels.share > 0.5)


def category_column(name: str, profile: Profile, n_rows: int, plain: bool) -> Column:
    """A `plain` category has only its levels, and no numbers or text beside them."""
    if profile.levels.overflowed:
        full = profile.levels.large
        most, size = (
            (limits.MAX_LEVELS, limits.MAX_LEVEL_BYTES)
            if full
            else (limits.MAX_CLASSES, limits.MAX_CLASS_BYTES)
        )
        raise TableError(
            f"Column {quote(name)} is past the limit for a category: {most:,} different values, or "
            f"{size // 10**6} MB of them. Leave it out with --drop {quote(name)}, or use "
            + (f"--text {quote(name)}." if full else "--kind mixed.")
        )
    counts = profile.levels.counts()
    if profile.n_numbers == profile.n_filled > 0:  # Codes that are numbers: NA among them is missing.
        counts = {text: count for text, count in counts.items() if text.lower() not in NA_WORDS}
    if profile.rules.merges_spellings:
        for text in [text for text in counts if text[0] == "#" and text.lower() in SHEET_ERRORS]:
            del counts[text]
    if len(counts) < 50 and are_booleans(counts):
        return Column(name, "boolean", BOOLEAN_LEVELS, value_type=value_type([], profile, True))
    levels, merged = find_levels(counts, merge=profile.rules.merges_spellings)
    column = Column(name, "category", levels, value_type=value_type(levels, profile, False))
    if profile.rules.strict and levels:
        nulls = {merged.get(word, word) for word in PANDAS_NA if word in counts}
        nulls |= {""} if sum(counts.values()) < n_rows else set()
        column = replace(column, null_means=tuple(sorted(nulls)))
    if plain or not profile.rules.all_kinds:
        return column
    wording = Wording.of(profile.levels.sample if len(levels) > FEW else [])
    # The words of single-word levels add nothing, unless there are so many that some may be misspelled.
    with_text = wording.is_wordy and (wording.mean_words >= 1.5 or len(levels) > 50)
    return replace(column, with_numbers=is_mostly_numbers(profile), with_text=with_text)


def find_levels(counts: Mapping[str, int], merge: bool = True) -> tuple[tuple[str, ...], dict[str, str]]:
    """The sorted levels of texts with these counts, and the level that each merged spelling went into."""
    spellings = dict(counts)
    for text in [text for text in counts if canonical(text) != text]:
        spellings[canonical(text)] = spellings.pop(text) + spellings.get(canonical(text), 0)
    merged = respellings(spellings) if merge else {}
    return tuple(sorted_levels(text for text in spellings if text not in merged)), merged


def unseen_counts(coder: Coder, found: Distinct) -> dict[str, int]:
    """The texts that the coder does not know, with their counts."""
    unseen = coder.of_distinct(found.values) == UNSEEN
    return dict(compress(found.counts().items(), unseen)) if unseen.any() else {}
