"""Which kind of values a column holds. Each guess is a function of its profile."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.messages import listing, option, quote
from bitstore.schema import BOOLEAN_LEVELS, FIRST_YEAR, Column, Kind, ValueType
from bitstore.tables import limits
from bitstore.tables.cells.arrays import NA_WORDS, PANDAS_NA, SHEET_ERRORS, is_missing, is_text_type
from bitstore.tables.cells.dates import is_fixed
from bitstore.tables.cells.levels import are_booleans, find_levels, lookalikes
from bitstore.tables.cells.numbers import number_in
from bitstore.tables.decisions import Context, Decision, decide_values
from bitstore.tables.inference.identifiers import FEWEST_ROWS, Wording
from bitstore.tables.inference.profile import NEARLY_ALL, Profile
from bitstore.tables.inference.times import check_year_comes_last, guess_first_year, guess_zone
from bitstore.tables.roles import Roles

FEW = 20
"""This many distinct numbers may be codes, and this many distinct words may be remarks among numbers."""
BULKY_LEVELS = 2_000_000
"""Bytes. Sentences that take more than this are not worth keeping as levels in every model."""

_LETTERED = re.compile(r"\d+[A-Za-z]")
_BAND = re.compile(r"\d+ ?(?:[-–] ?\d+|\+)")
_VERSION = re.compile(r"(\d+)\.([1-9])0")


def decide_kind(name: str, profile: Profile, context: Context) -> Decision:
    roles, all_kinds = context.roles, profile.rules.all_kinds
    if name in roles.text and not all_kinds:
        raise TableError(
            f"Only a mixed layer reads words. Use {option('kind', 'mixed')}, or leave "
            f"{option('text', name)} out."
        )
    if profile.holds_only_lists:
        decision = _decide_lists(name, profile)
    elif reads_as_values(name, profile, roles):
        if not (profile.n_filled or name in roles.numeric):
            # Nothing tells its type, so whatever new rows hold there must count as unseen.
            return Decision(Column(name, "category"), ("category", "empty"))
        kind = "date" if are_dates(profile) and name not in roles.numeric else profile.kind
        return decide_numeric(name, kind, profile, context, option("categorical", name), all_kinds)
    elif name in roles.text or (all_kinds and name not in roles.categorical and is_free_text(profile)):
        decision = Decision(Column(name, "text"), ("text", ""))
    else:
        decision = _decide_category(name, profile, context)
    return _with_cell_bytes(decision, context)


def decide_carried(name: str, profile: Profile, context: Context) -> Decision:
    """Only its values are kept, so words need no levels, and codes such as 007 stay exact as text."""
    roles, exact = context.roles, not (profile.leading_zeros or profile.has_long_integers)
    remark = ("carried", "kept in the store, but not in the layer")
    if name in roles.numeric or profile.holds_only_lists or (exact and reads_as_values(name, profile, roles)):
        return replace(decide_kind(name, profile, context), remark=remark)
    firsts = filter(None, (profile.numbers.first, profile.dates.first, profile.first_word))
    texts = profile.levels.sample or [example.text for example in firsts]
    column = Column(name, "text", value_type=value_type(texts, profile, bool(profile.leading_zeros)))
    return _with_cell_bytes(Decision(column, remark), context)


def _with_cell_bytes(decision: Decision, context: Context) -> Decision:
    assert decision.column is not None
    size = context.cell_bytes.get(decision.column.name, 0)
    return replace(decision, column=replace(decision.column, cell_bytes=size))


# Numbers and dates


def reads_as_values(name: str, profile: Profile, roles: Roles) -> bool:
    """Whether a feature is read as numbers or dates."""
    if name in roles.categorical or name in roles.text or profile.holds_only_lists:
        return False
    if name in roles.numeric:
        return True
    if profile.declared:
        return False
    if (
        profile.numbers.may_be_days or are_dates(profile)
    ) and profile.n_numbers + profile.n_dates == profile.n_filled:
        return True
    if are_codes(profile) or (
        profile.rules.all_kinds and profile.has_long_integers and _are_long_codes(profile)
    ):
        return False
    is_typed = roles.typed and name not in roles.sources[0].partition_keys
    if is_typed and name not in roles.carry and _are_digit_strings(profile):
        return False
    if not profile.n_strays:  # A few values such as 3B, which repeat, are a category.
        return not (_is_shortened(profile) and len(profile.values) <= min(FEW, profile.n_filled / 2))
    if profile.rules.all_kinds and profile.first_word:
        # Text that a frame declares is never refused, as these would be among numbers or dates.
        tally = profile.numbers if profile.kind == "number" else profile.dates
        refused = profile.numbers.infinite or all(style in tally.clash for style in tally.styles)
        return _has_words_among_values(profile) and not (roles.typed and refused)
    return not roles.typed and is_nearly_numeric(profile)


def is_nearly_numeric(profile: Profile) -> bool:
    """Whether this is a column of numbers or dates, in which any word is probably a slip.

    Codes such as 2, 3, 4, 5more are a category; many different numbers beside a few words are not.
    """
    if profile.declared:
        return False
    values, words = max(profile.n_numbers, profile.n_dates), profile.n_strays
    if not words or (words < values and words <= max(2, profile.n_filled // 20)):
        return True
    if profile.levels.overflowed or profile.kind == "date":
        return values > 0.8 * profile.n_filled
    if not profile.n_numbers or profile.n_dates > 0.2 * profile.n_filled:
        return False
    texts = profile.levels.texts()
    numbers = sum(number_in(text) is not None for text in texts)
    return numbers > max(FEW, 5 * (len(texts) - numbers))


def are_dates(profile: Profile) -> bool:
    """Whether the column's numbers are days such as 20240329, or months such as 11.2023."""
    if not profile.n_numbers or profile.numbers.may_be_days:
        return bool(profile.n_numbers)
    if not profile.numbers.months:
        return False
    years, months = np.divmod(list(profile.numbers.months), 12)
    if not ((years + 1970) % 100).any():  # 1.2 and 2.19 are not in 2000 and 1900.
        return False
    # An exchange rate may stay between 1.1900 and 1.2099.
    has_two_digits = months[0] >= 9 or bool((first := profile.numbers.first) and first.text.startswith("0"))
    return len(set(months.tolist())) > 1 or (has_two_digits and len(years) <= 2 * FEW)


def _has_words_among_values(profile: Profile) -> bool:
    values, words = max(profile.n_numbers, profile.n_dates), profile.words
    if words.overflowed or not (profile.has_many_values or len(profile.values) > len(words)):
        return False
    if len(words) > FEW and values < 0.8 * profile.n_filled:
        return False
    if profile.kind == "date":  # In 2010-11, 2011-12, 2012-13 none is a month.
        return profile.dates.has_days or not any(re.search(r"\d", word) for word in words.sample)
    if profile.has_fractions:
        return True
    are_serials = len(words) > FEW and words.share >= NEARLY_ALL  # As invoices 536365 and C536379 are.
    are_few = not profile.has_many_values and len(profile.values) <= max(FEW, values // 2)
    # Among product codes some have letters. Until a second pass, it is unknown whether the numbers repeat.
    repeat = profile.has_gaps or (not profile.levels.overflowed and profile.levels.share < 0.5)
    mixed = [bool(re.search(r"\d", word) and re.search("[A-Za-z]", word)) for word in words.sample]
    are_products = repeat and sum(mixed) >= (NEARLY_ALL if profile.rules.finds_codes else 1) * len(mixed)
    return not (are_serials or are_few or are_products)


def decide_numeric(
    name: str, kind: Kind, profile: Profile, context: Context, way_out: str, keep_words: bool = False
) -> Decision:
    roles, dates = context.roles, profile.dates
    lenient = name in roles.numeric
    words = keep_words and not lenient and profile.first_word is not None
    if kind == "date" and profile.rules.strict and roles.options.dayfirst is None and not roles.like:
        check_year_comes_last(name, dates)
    was_text = keep_words and roles.typed and any(map(is_text_type, profile.arrow_types))
    column = Column(name, kind, was_text=was_text)
    decision = decide_values(column, profile, context, lenient=lenient, words=words, way_out=way_out)
    if kind == "number":
        column = replace(column, value_type="int" if profile.is_integer else "float")
    else:
        column = replace(column, form=dates.form(decision.style))
    if kind == "date" and profile.rules.strict:
        first_year, zone = guess_first_year(name, dates, roles.options.first_year), guess_zone(dates)
        many_zones = zone is not None and is_fixed(zone) and len(dates.offsets) > 1
        column = replace(column, zone=zone, first_year=first_year, many_zones=many_zones)
        if dates.short_years and first_year != FIRST_YEAR:
            decision = decision.noting(
                f"In column {quote(name)}, two-digit years are read as {first_year} to {first_year + 99}."
            )
    if words:
        counts = {text: count for text, count in profile.words.counts().items() if not is_missing(text)}
        column = replace(column, levels=find_levels(counts, profile.rules)[0])
        remark = (kind, f"and {len(column.levels):,} word(s): {listing(column.levels, 3)}")
        decision = replace(decision, remark=remark).noting(
            f"Column {quote(name)} keeps its {kind}s and also its words, such as {profile.first_word}."
        )
    return replace(decision, column=column)


# Codes that look like numbers


def are_codes(profile: Profile) -> bool:
    """Whether reading the cells as numbers would merge different ones, or give them a wrong size or sign."""
    if not (profile.rules.finds_codes and profile.n_numbers):
        return False
    return _has_lettered_codes(profile) or _has_open_bands(profile) or _has_padded_twins(profile)


def _are_digit_strings(profile: Profile) -> bool:
    """Whether the source holds plain digits as strings, and they repeat as the levels of a category do."""
    rules, first, levels = profile.rules, profile.numbers.first, profile.levels
    if not (rules.digit_codes and rules.all_kinds and first and first.text.isdigit()) or profile.n_strays:
        return False
    if profile.has_fractions or not all(map(is_text_type, profile.arrow_types)):
        return False
    if profile.has_gaps:  # A second pass will tell.
        return True
    repeat = levels.share < NEARLY_ALL
    return (
        repeat and not levels.overflowed and all(text.isdigit() or is_missing(text) for text in levels.sample)
    )


def _is_shortened(profile: Profile) -> bool:
    return any(text[-1].isalpha() for text in profile.numbers.suffixed)


def _has_lettered_codes(profile: Profile) -> bool:
    """Whether 221B is a code: beside 221A, or where no other number is shortened, to 1.5B or 300M."""
    lettered = [text for text in profile.numbers.suffixed if text[-1].isalpha()]
    if not lettered or not all(map(_LETTERED.fullmatch, lettered)):
        return False
    has_plain = profile.has_gaps or profile.smallest < 1e9
    other_letters = any(
        _LETTERED.fullmatch(word) and word[-1].isupper() and word[-1] != "T" for word in profile.words.sample
    )
    return other_letters or (has_plain and all(text[-1] == "B" for text in lettered))


def _has_open_bands(profile: Profile) -> bool:
    """Whether 50- is a band: beside 40-49 or 70+, or where no number without a minus is larger."""
    starts = [text[:-1].strip() for text in profile.numbers.suffixed if text[-1] == "-"]
    if not starts or not all(map(str.isdigit, starts)) or profile.has_many_values or profile.has_fractions:
        return False
    return any(map(_BAND.fullmatch, profile.words.sample)) or min(map(float, starts)) >= profile.values.max(
        initial=0
    )


def _has_padded_twins(profile: Profile) -> bool:
    """Whether the column has both 01 and 1, or has the version 3.10 beside 3.1 or 3.9."""
    if profile.has_many_values or not profile.levels.n_cells:
        return False
    levels = profile.levels.values
    texts = {
        *profile.levels.sample,
        *levels.filter(pc.match_substring_regex(levels, r"^[\d.]+$")).to_pylist(),
    }
    whole = [text for text in texts if text.isdigit()]
    if len({text.lstrip("0") for text in whole}) < len(whole):
        return True
    versions = [found.groups() for text in texts if text[-1:] == "0" and (found := _VERSION.fullmatch(text))]
    if any(minor == "5" for _, minor in versions):  # 2.50 is an amount, however the others are written.
        return False
    return any(
        f"{major}.{minor}" in texts or (minor == "1" and f"{major}.9" in texts) for major, minor in versions
    )


def _are_long_codes(profile: Profile) -> bool:
    """Whether long integers repeat or lie close, as account numbers do and times in nanoseconds do not."""
    if profile.has_gaps:  # A second pass will tell.
        return True
    sample = [text for text in profile.levels.sample if text.isascii() and text.isdigit()]
    return bool(sample) and min(profile.levels.share, len(set(map(float, sample))) / len(sample)) < NEARLY_ALL


# Words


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


def _decide_category(name: str, profile: Profile, context: Context) -> Decision:
    forced, notes = name in context.roles.categorical, []
    column = _category(name, profile, context.n_rows)
    if column.kind == "category" and profile.rules.all_kinds and not forced:
        wording = Wording.of(profile.levels.sample if len(column.levels) > FEW else [])
        # The words of single-word levels add nothing, unless there are so many that some may be misspelled.
        with_text = wording.is_wordy and (wording.mean_words >= 1.5 or len(column.levels) > 50)
        column = replace(column, with_numbers=_is_mostly_numbers(profile), with_text=with_text)
    remark = f"{len(column.levels):,} levels" if column.kind == "category" else ""
    remark += ", and their words" * column.with_text + ", and their numbers" * column.with_numbers
    if profile.n_numbers + profile.n_dates and not (forced or profile.declared):
        if are_codes(profile):
            remark += "; codes that look like numbers"
            notes.append(
                f"Column {quote(name)} is read as categories, since its numbers are spelled as codes are. "
                f"{option('numeric', name)} would read them as numbers."
            )
        elif (
            example := profile.first_word
            or (profile.dates if profile.kind == "number" else profile.numbers).first
        ):
            remark += f"; {profile.kind}s and words, such as {example}"
            if 2 * profile.n_strays < profile.n_filled and not column.with_numbers:
                notes.append(
                    f"Column {quote(name)} is read as categories, since it has words such as {example}. "
                    f"{option('numeric', name)} would read them as missing."
                )
    return Decision(column, (column.kind, remark), notes=(*notes, *lookalike_notes(name, column.levels)))


def _category(name: str, profile: Profile, n_rows: int) -> Column:
    if profile.levels.overflowed:
        if profile.levels.large:
            most, size, way_out = limits.MAX_LEVELS, limits.MAX_LEVEL_BYTES, option("text", name)
        else:
            most, size, way_out = limits.MAX_CLASSES, limits.MAX_CLASS_BYTES, option("kind", "mixed")
        raise TableError(
            f"Column {quote(name)} is past the limit for a category: {most:,} different values, or "
            f"{size // 10**6} MB of them. Leave it out with {option('drop', name)}, or use {way_out}."
        )
    counts = profile.levels.counts()
    if profile.n_numbers == profile.n_filled > 0:  # Codes that are numbers: NA among them is missing.
        counts = {text: count for text, count in counts.items() if text.lower() not in NA_WORDS}
    if profile.rules.merges_spellings:
        for text in [text for text in counts if text[0] == "#" and text.lower() in SHEET_ERRORS]:
            del counts[text]
    if len(counts) < 50 and are_booleans(counts):
        return Column(name, "boolean", BOOLEAN_LEVELS, value_type=value_type([], profile, True))
    levels, merged = find_levels(counts, profile.rules)
    nulls: set[str] = set()
    if profile.rules.strict and levels:
        nulls = {merged.get(word, word) for word in PANDAS_NA if word in counts}
        nulls |= {""} if sum(counts.values()) < n_rows else set()
    return Column(
        name,
        "category",
        levels,
        null_means=tuple(sorted(nulls)),
        value_type=value_type(levels, profile, False),
    )


def _is_mostly_numbers(profile: Profile) -> bool:
    """Whether the numbers among a category's levels are worth ordering, as in 2, 3, 4, 5more."""
    if (profile.declared and not profile.n_strays and not _is_shortened(profile)) or are_codes(profile):
        return False
    n_values = int(np.isfinite(profile.values).sum())
    mostly = 2 * profile.n_numbers > profile.n_filled or n_values > len(profile.words)
    return n_values > 1 and profile.n_numbers > profile.n_dates and mostly


def value_type(texts: Sequence[str], profile: Profile, typed: bool) -> ValueType:
    """The source's own type; for untyped text, a number only if all would be written back the same."""
    given = profile.arrow_types
    if all(map(pa.types.is_integer, given)):
        return "int"
    if all(map(pa.types.is_boolean, given)):
        return "bool"
    if all(pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in given):
        return "float"
    if not typed and all(number_in(text) is not None and "," not in text for text in texts):
        if all(map(_is_int64, texts)):
            return "int"
        if all(str(float(text)) == text for text in texts):
            return "float"
    return "str"


def _is_int64(text: str) -> bool:
    return (
        text.removeprefix("-").isdigit()
        and len(text) < 21
        and str(number := int(text)) == text
        and abs(number) < 2**63
    )


def lookalike_notes(name: str, values: Sequence[Any]) -> tuple[str, ...]:
    alike = lookalikes(values)
    return (f"Column {quote(name)} has {listing(alike)}, which look alike but count as different.",) * bool(
        alike
    )


# Lists


def _decide_lists(name: str, profile: Profile) -> Decision:
    """Lists of numbers of one length are vectors. Other lists of words or whole numbers are sets."""
    lists = profile.lists
    if not lists.has_words and lists.shortest == lists.longest:
        column = Column(
            name, "vector", size=lists.longest, value_type="float", as_float64=lists.needs_float64
        )
        return Decision(column, ("vector", f"{column.size:,} numbers"))
    if lists.has_fractions and not lists.has_words:
        raise TableError(
            f"Column {quote(name)} has lists of {lists.shortest:,} to {lists.longest:,} numbers, "
            f"and a vector needs one length. Pad or summarise them, or use {option('drop', name)}."
        )
    column = Column(name, "set", value_type="str" if lists.has_words else "int")
    return Decision(column, ("set", "lists of words"))
