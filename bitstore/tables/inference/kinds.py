"""What a whole column holds, judged from its profile."""

from bitstore.errors import TableError
from bitstore.tables.cells import NA_WORDS, quote
from bitstore.tables.inference.identifiers import FEWEST_ROWS, NEARLY_ALL
from bitstore.tables.inference.profile import Profile
from bitstore.tables.labels import MOST_NUMERIC_CLASSES
from bitstore.tables.levels import are_booleans, category_levels, number_in
from bitstore.tables.limits import MAX_LEVEL_BYTES, MAX_LEVELS
from bitstore.tables.schema import BOOLEAN_LEVELS, Column, Kind


def numeric_kind(profile: Profile) -> Kind:
    return "date" if profile.n_dates > profile.n_numbers else "number"


def has_few_words(profile: Profile) -> bool:
    values = max(profile.n_numbers, profile.n_dates)
    words = profile.n_filled - values
    return not words or (words < values and words <= max(2, profile.n_filled // 20))


def is_numeric(profile: Profile) -> bool:
    """Whether this is a column of numbers or dates, though perhaps with stray words.

    Codes such as 2, 3, 4, 5more are a category; many different numbers beside a few words are not.
    """
    if profile.declared:
        return False
    if has_few_words(profile):
        return True
    if profile.levels.overflowed or profile.n_dates > profile.n_numbers:
        return max(profile.n_numbers, profile.n_dates) > 0.8 * profile.n_filled
    if not profile.n_numbers:
        return False
    texts = profile.levels.texts()
    numbers = sum(number_in(text) is not None for text in texts)
    return numbers > max(20, 5 * (len(texts) - numbers))


def are_coded_classes(profile: Profile) -> bool:
    """Whether a target such as 1, 2, 3, U has a class that is a word, rather than a slip of the hand."""
    words = profile.n_filled - profile.n_numbers
    return (
        profile.n_numbers > 0
        and words > 2
        and 0 < len(profile.levels.values) <= MOST_NUMERIC_CLASSES
        and not profile.n_dates
    )


def is_free_text(profile: Profile, n_rows: int, named_as_id: bool) -> bool:
    levels = profile.levels
    enough = levels.overflowed or levels.n_cells >= max(3 if named_as_id else FEWEST_ROWS, n_rows / 2)
    return enough and levels.share >= NEARLY_ALL


def word_column(name: str, profile: Profile) -> Column:
    if profile.levels.overflowed:
        raise TableError(
            f"Column {quote(name)} is past the limit for a category: {MAX_LEVELS:,} different values, or "
            f"{MAX_LEVEL_BYTES // 10**6} MB of them. Leave it out with --drop {quote(name)}."
        )
    texts = profile.levels.texts()
    if profile.n_numbers == profile.n_filled > 0:  # Codes that are numbers: NA among them is missing.
        texts = [text for text in texts if text.lower() not in NA_WORDS]
    if len(texts) < 50 and are_booleans(texts):
        return Column(name, "boolean", BOOLEAN_LEVELS)
    return Column(name, "category", category_levels(texts))
