"""Which kind of values a whole column holds, judged from its profile."""

import re

import numpy as np

from bitstore.errors import TableError
from bitstore.messages import quote
from bitstore.schema import DATE_ORDERS, DECIMAL_MARKS, Column, Kind
from bitstore.tables.cells.numbers import number_in
from bitstore.tables.inference.identifiers import NEARLY_ALL
from bitstore.tables.inference.profile import Profile

FEW = 20
"""This many distinct numbers may be codes, and this many distinct words may be remarks among numbers."""


def numeric_kind(profile: Profile) -> Kind:
    return "date" if profile.n_dates > profile.n_numbers else "number"


def count_words(profile: Profile) -> int:
    """The filled cells that are not of the column's numeric kind."""
    return profile.n_filled - max(profile.n_numbers, profile.n_dates)


def is_nearly_numeric(profile: Profile) -> bool:
    """Whether this is a column of numbers or dates, in which any word is probably a slip.

    Codes such as 2, 3, 4, 5more are a category; many different numbers beside a few words are not.
    """
    if profile.declared:
        return False
    values, words = max(profile.n_numbers, profile.n_dates), count_words(profile)
    if not words or (words < values and words <= max(2, profile.n_filled // 20)):
        return True
    if profile.levels.overflowed or profile.n_dates > profile.n_numbers:
        return values > 0.8 * profile.n_filled
    if not profile.n_numbers:
        return False
    texts = profile.levels.texts()
    numbers = sum(number_in(text) is not None for text in texts)
    return numbers > max(FEW, 5 * (len(texts) - numbers))


def is_numeric(profile: Profile, typed: bool) -> bool:
    """Whether a feature is read as numbers or dates. `typed` says that its source meant text as text."""
    if profile.declared:
        return False
    if profile.rules.all_kinds and profile.has_long_integers and _are_long_codes(profile):
        return False
    if not count_words(profile):
        return not (
            profile.shortened and len(profile.values) <= FEW and 2 * len(profile.values) <= profile.n_filled
        )
    if profile.rules.all_kinds and "word" in profile.first:
        # Text that a frame declares is never refused, as these would be among numbers or dates.
        styles = DECIMAL_MARKS if numeric_kind(profile) == "number" else DATE_ORDERS
        refused = profile.infinite or all(style in profile.clash for style in styles)
        return _has_words_among_values(profile) and not (typed and refused)
    return not typed and is_nearly_numeric(profile)


def _are_long_codes(profile: Profile) -> bool:
    """Whether long integers repeat or lie close, as account numbers do and times in nanoseconds do not."""
    if profile.has_gaps:  # A second pass will tell.
        return True
    sample = [text for text in profile.levels.sample if text.isascii() and text.isdigit()]
    return bool(sample) and min(profile.levels.share, len(set(map(float, sample))) / len(sample)) < NEARLY_ALL


def _has_words_among_values(profile: Profile) -> bool:
    values, words = max(profile.n_numbers, profile.n_dates), profile.words
    if words.overflowed or not (profile.has_many_values or len(profile.values) > len(words)):
        return False
    if len(words) > FEW and values < 0.8 * profile.n_filled:
        return False
    if numeric_kind(profile) == "date":  # In 2010-11, 2011-12, 2012-13 none is a month.
        return profile.times.has_days or not any(re.search(r"\d", word) for word in words.sample)
    if profile.has_fractions:
        return True
    are_serials = len(words) > FEW and words.share >= NEARLY_ALL  # As invoices 536365 and C536379 are.
    are_codes = not profile.has_many_values and len(profile.values) <= max(FEW, values // 2)
    # Among product codes some have letters. Until a second pass, it is unknown whether the numbers repeat.
    repeat = profile.has_gaps or (not profile.levels.overflowed and profile.levels.share < 0.5)
    are_products = repeat and all(
        re.search(r"\d", word) and re.search("[A-Za-z]", word) for word in words.sample
    )
    return not (are_serials or are_codes or are_products)


def is_mostly_numbers(profile: Profile) -> bool:
    """Whether the numbers among a category's levels are worth ordering, as in 2, 3, 4, 5more."""
    if profile.declared and not count_words(profile) and not profile.shortened:
        return False
    n_values = int(np.isfinite(profile.values).sum())
    mostly = 2 * profile.n_numbers > profile.n_filled or n_values > len(profile.words)
    return n_values > 1 and profile.n_numbers > profile.n_dates and mostly


def holds_only_lists(profile: Profile) -> bool:
    return 0 < profile.lists.count == profile.n_filled


def list_column(name: str, profile: Profile) -> Column:
    """Lists of numbers of one length are vectors. Other lists of words or whole numbers are sets."""
    lists = profile.lists
    if not lists.has_words and lists.shortest == lists.longest:
        return Column(name, "vector", size=lists.longest, value_type="float", as_float64=lists.needs_float64)
    if lists.has_fractions and not lists.has_words:
        raise TableError(
            f"Column {quote(name)} has lists of {lists.shortest:,} to {lists.longest:,} numbers, "
            f"and a vector needs one length. Pad or summarise them, or use --drop {quote(name)}."
        )
    return Column(name, "set", value_type="str" if lists.has_words else "int")
