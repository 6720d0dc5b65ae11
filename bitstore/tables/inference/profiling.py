"""Filling a profile with a column's cells.

Cells that go on as the column began take a quick way. Any others are tried in every style.
"""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.errors import TableError
from bitstore.schema import DATE_ORDERS, DECIMAL_MARKS
from bitstore.tables.cells.arrays import (
    as_text,
    blanked,
    distinct,
    flags,
    floats,
    holds_numbers,
    is_missing,
    is_na,
    is_text_type,
)
from bitstore.tables.cells.dates import are_compact_dates, is_date, may_be_date, parse_dates
from bitstore.tables.cells.lists import as_lists, holds_lists
from bitstore.tables.cells.moments import Moments
from bitstore.tables.cells.numbers import (
    LEADING_ZERO,
    SHORTENED,
    SURELY_POINT,
    contains,
    currencies_in,
    is_number,
    parse_numbers,
    plain_numbers,
)
from bitstore.tables.inference.profile import Example, Profile

Locate = Callable[[int], str]
"""From a row of a batch to its place in the user's table."""

_HEAD_ROWS = 4096
_DIGIT = "[0-9\uff10-\uff19]"
# These rule out most words at once.
_NUMBER_LIKE = rf"(?i)^[^a-z]*{_DIGIT}|^.?inf"
_DATE_LIKE = rf"(?i)^[a-z]*[-.,/ ]*[a-z]*[-.,/ ]*{_DIGIT}+[^0-9]|^[a-z]{{3,9}}[-.,/ ']*{_DIGIT}{{2,4}}$"


def add_cells(profile: Profile, cells: pa.Array, locate: Locate) -> pa.Array:
    """Profile a batch of cells, and return them in the form that is quickest to read again."""
    if pa.types.is_dictionary(cells.type):
        # Dates as levels would be spelled otherwise by each format, and no later date would be known.
        if profile.gather or not profile.rules.all_kinds or not pa.types.is_temporal(cells.type.value_type):
            profile.declared = profile.gather = True
        if is_text_type(cells.type.value_type):
            profile.arrow_types.add(pa.string())
            return _add_any(profile, cells, locate)
        cells = cells.dictionary_decode()
    if cells.null_count == len(cells):
        return cells
    profile.arrow_types.add(cells.type)
    if holds_numbers(cells):
        _add_numbers(profile, floats(cells), cells, DECIMAL_MARKS, locate)
    elif pa.types.is_temporal(cells.type):
        profile.times.add_typed(cells.type)
        _add_dates(profile, Moments.of(cells), cells, DATE_ORDERS, locate)
    elif holds_lists(cells):
        if not profile.lists.allowed:
            raise TableError("holds lists, which only a mixed layer reads, and only as a feature")
        _add_lists(profile, cells)
    elif pa.types.is_boolean(cells.type):
        _add_any(profile, cells.dictionary_encode(null_encoding="encode"), locate)
    else:
        return _add_text(profile, cells if cells.type == pa.string() else as_text(cells), locate)
    return cells


def _add_text(profile: Profile, text: pa.Array, locate: Locate) -> pa.Array:
    """Take a quick way if the text goes on as it began: as numbers, dates, lists or free text."""
    if profile.leading_zeros is False:
        profile.leading_zeros = pc.match_substring_regex(text, LEADING_ZERO).true_count > 0
    numeric = profile.n_numbers == profile.n_filled or (
        profile.has_many_values and profile.n_numbers > profile.n_dates
    )
    if numeric and (read := _add_number_text(profile, text, locate)) is not None:
        return text if profile.gather else read
    if profile.n_dates == profile.n_filled and (read := _add_date_text(profile, text, locate)) is not None:
        return text if profile.gather else read
    may_be_lists = profile.lists.count == profile.n_filled and profile.lists.allowed
    bracketed = may_be_lists and _first_text(text).startswith(("[", "{", "set("))
    if (bracketed or (may_be_lists and profile.lists.count)) and (
        read := _add_lists(profile, text)
    ) is not None:
        return read
    if profile.levels.overflowed and 2 * (profile.n_numbers + profile.n_dates) < profile.n_filled:
        profile.n_filled += len(text) - text.null_count
        profile.levels.add(as_text(text), np.ones(len(text)), count_on=True)
        return text
    if not (profile.n_filled or profile.gather) and len(text) > 2 * _HEAD_ROWS and _starts_with_value(text):
        return _add_head_first(profile, text, locate)
    return _add_any(profile, text, locate)


def _add_head_first(profile: Profile, text: pa.Array, locate: Locate) -> pa.Array:
    """The first rows usually prove the style, after which the others can take a quick way."""
    _add_any(profile, head := text[:_HEAD_ROWS], locate)
    rest = _add_text(profile, text[_HEAD_ROWS:], lambda row: locate(_HEAD_ROWS + row))
    if pa.types.is_dictionary(rest.type):
        return text.dictionary_encode(null_encoding="encode")
    read = head
    if len(profile.assumed) == 1 and profile.n_filled in (profile.n_numbers, profile.n_dates):
        (style,) = profile.assumed
        if style in DECIMAL_MARKS:
            read = pa.array(parse_numbers(head, style, profile.rules))
        else:
            read = parse_dates(as_text(head), style, profile.rules, profile.first_year).moments.to_arrow()
    return pa.concat_arrays([read, rest]) if read.type == rest.type else text


def _add_lists(profile: Profile, cells: pa.Array) -> pa.Array | None:
    if (lists := as_lists(cells)) is not None:
        profile.n_filled += len(lists) - lists.null_count
        profile.lists.add(lists)
        profile.has_gaps = True
    return lists


def _add_number_text(profile: Profile, text: pa.Array, locate: Locate) -> pa.Array | None:
    mark = profile.proven(DECIMAL_MARKS)
    if not mark and contains(text, "."):
        head = text[:64]
        if not (proof := flags(pc.match_substring_regex(head, SURELY_POINT))).any():
            return None
        if (values := plain_numbers(text, ".")) is None:
            return None
        mark = "."
        profile.clash.setdefault(",", _first(proof, head, locate))
    else:
        values = plain_numbers(text, mark or ".")
    words = None
    if values is None:
        if profile.gather or not profile.has_many_values or (not mark and contains(text, ",")):
            return None
        values = parse_numbers(text, mark or ".", profile.rules)
        profile.currencies |= currencies_in(text, ~np.isnan(values))
        words = np.flatnonzero(np.isnan(values) & flags(text.is_valid()))
    _add_numbers(profile, values, text, (mark,) if mark else DECIMAL_MARKS, locate)
    if not mark:
        profile.grouping.add_plain(values)
    if words is not None and len(words):
        _add_any(profile, text.take(words), lambda row: locate(int(words[row])))
        return text
    profile.assumed.update(mark or ())
    return pa.array(values)


def _add_date_text(profile: Profile, cells: pa.Array, locate: Locate) -> pa.Array | None:
    proven = profile.proven(DATE_ORDERS)
    orders = (proven,) if proven else DATE_ORDERS[2:] if profile.fits["time of day"] else DATE_ORDERS[:2]
    if not may_be_date(_first_text(cells), orders[0], profile.rules):
        return None
    text = as_text(cells)
    dates = parse_dates(text, orders[0], profile.rules, profile.first_year)
    unread = np.isnat(dates.moments.times) & flags(text.is_valid())
    if (dates.needs_order and not proven) or (unread.any() and is_na(text.filter(unread)).false_count):
        return None
    profile.times.add(dates)
    _add_dates(profile, dates.moments, cells, orders, locate)
    profile.assumed.update(orders if len(orders) == 1 else ())
    return dates.moments.to_arrow()


def _add_numbers(
    profile: Profile, values: np.ndarray, cells: pa.Array, styles: tuple[str, ...], locate: Locate
) -> None:
    profile.n_numbers += _add_uniform(profile, "number", values, cells, styles, locate)
    _watch(profile, values, cells, locate)


def _add_dates(
    profile: Profile, moments: Moments, cells: pa.Array, styles: tuple[str, ...], locate: Locate
) -> None:
    profile.n_dates += _add_uniform(profile, "date", seconds := moments.seconds, cells, styles, locate)
    profile.times.add_seconds(seconds)


def _add_uniform(
    profile: Profile, kind: str, values: np.ndarray, cells: pa.Array, styles: tuple[str, ...], locate: Locate
) -> int:
    """Add cells that are all of one kind or missing, and return how many are filled."""
    missing = np.isnan(values)
    count = len(cells) - int(np.count_nonzero(missing))
    profile.n_filled += count
    for style in styles:
        profile.fits[style] += count
    if count and kind not in profile.first:
        _note_first(profile, kind, _first(~missing, cells, locate))
    if not profile.gather:
        profile.has_gaps = True
    elif not profile.levels.overflowed:
        spellings, indices = distinct(cells)
        profile.levels.add(
            as_text(spellings), np.bincount(indices, minlength=len(spellings)), profile.declared
        )
        profile.add_values(values)
    return count


def _note_first(profile: Profile, kind: str, example: Example) -> None:
    if kind != "word" and profile.first.keys() == {"word"}:  # All the texts so far were words.
        profile.words = deepcopy(profile.levels)
    profile.first[kind] = example


def _watch(profile: Profile, values: np.ndarray, cells: pa.Array, locate: Locate) -> None:
    profile.largest = np.fmax.reduce(np.abs(values), initial=profile.largest)
    if profile.largest == np.inf and not profile.infinite:
        profile.infinite = _first(np.isinf(values), cells, locate)
    if profile.whole.possible:
        profile.whole.add(values)
    profile.compact = profile.compact and are_compact_dates(values)


def _add_any(profile: Profile, cells: pa.Array, locate: Locate) -> pa.Array:
    """Try every style on each distinct cell."""
    spellings, indices = distinct(cells)
    counts = np.bincount(indices, minlength=len(spellings))
    texts = as_text(spellings)
    if not counts.all():  # A categorical may list values that no cell has.
        texts = blanked(texts, pa.array(counts == 0))
    filled = blanked(texts, is_na(texts))
    is_word = flags(filled.is_valid()).copy()
    profile.n_filled += int(counts[is_word].sum())
    are_known_words = not (profile.n_numbers or profile.n_dates) and profile.levels.has_all(texts)

    def example(where: np.ndarray) -> Example:
        return _first(where[indices], cells, locate)

    for kind, like, read in (
        ("number", _NUMBER_LIKE, _read_numbers),
        ("date", _DATE_LIKE, _read_dates),
    ):
        if are_known_words or not is_word.any():
            break
        if len(rows := np.flatnonzero(is_word & flags(pc.match_substring_regex(filled, like)))):
            found = read(profile, filled.take(rows))
            values = {style: _spread(some, rows, len(texts)) for style, some in found.items()}
            fitting = _count(profile, kind, values, counts, example)
            if kind == "number" and fitting.any():
                _watch(profile, _as_whole(values)[indices], cells, locate)
            is_word &= ~fitting
    if is_word.any():
        if "word" not in profile.first:
            _note_first(profile, "word", example(is_word))
        if profile.n_numbers or profile.n_dates:
            profile.words.add(texts.filter(is_word), counts[is_word])
    profile.levels.add(texts, counts, count_on=profile.rules.all_kinds)
    return pa.DictionaryArray.from_arrays(indices.astype(np.min_scalar_type(-len(spellings))), spellings)


def _count(
    profile: Profile,
    kind: str,
    values: dict[str, np.ndarray],
    counts: np.ndarray,
    example: Callable[..., Example],
) -> np.ndarray:
    """Count the distinct cells that each style reads, and return those that any does."""
    fit = {style: ~np.isnan(some) for style, some in values.items()}
    fitting = np.logical_or.reduce(list(fit.values()))
    if not fitting.any():
        return fitting
    profile.n_numbers += int(counts[fitting].sum()) * (kind == "number")
    profile.n_dates += int(counts[fitting].sum()) * (kind == "date")
    if kind not in profile.first:
        _note_first(profile, kind, example(fitting))
    for style in values:
        profile.fits[style] += int(counts[fit[style]].sum())
        if style not in profile.clash and (others := fitting & ~fit[style]).any():
            profile.clash[style] = example(others)
    one, other, *_ = values
    if (
        kind not in profile.ambiguous
        and (differ := fit[one] & fit[other] & (values[one] != values[other])).any()
    ):
        profile.ambiguous[kind] = example(differ)
    profile.add_values(np.fmax.reduce(list(values.values())))
    return fitting


def _read_numbers(profile: Profile, texts: pa.Array) -> dict[str, np.ndarray]:
    values = {".": parse_numbers(texts, ".", profile.rules)}
    marked = contains(texts, ".") or contains(texts, ",")
    values[","] = parse_numbers(texts, ",", profile.rules) if marked else values["."]
    profile.grouping.add(texts, values["."], values[","])
    profile.currencies |= currencies_in(texts, ~np.isnan(np.fmax(values["."], values[","])))
    if profile.rules.multiples and not profile.shortened:
        profile.shortened = pc.match_substring_regex(texts, SHORTENED).true_count > 0
    return values


def _read_dates(profile: Profile, texts: pa.Array) -> dict[str, np.ndarray]:
    read = {order: parse_dates(texts, order, profile.rules, profile.first_year) for order in DATE_ORDERS}
    for dates in read.values():
        profile.times.add(dates)
    profile.times.add_seconds(read[DATE_ORDERS[0]].moments.seconds)
    profile.times.add_seconds(read[DATE_ORDERS[1]].moments.seconds)
    return {order: dates.moments.seconds for order, dates in read.items()}


def _first_text(text: pa.Array) -> str:
    """The first cell that is not missing."""
    cells = (cell.as_py().strip() for cell in (text.drop_null() if text.null_count else text))
    return next((cell for cell in cells if not is_missing(cell)), "")


def _starts_with_value(text: pa.Array) -> bool:
    return is_number(first := _first_text(text)) or is_date(first)


def _spread(values: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    spread = np.full(size, np.nan)
    spread[rows] = values
    return spread


def _as_whole(values: dict[str, np.ndarray]) -> np.ndarray:
    """Of the two values of 1,234 the whole one, since only that could be an identifier."""
    point, comma = values["."], values[","]
    return np.where(~np.isnan(point) & ~(np.abs(comma) > np.abs(point)), point, comma)


def _first(where: np.ndarray, cells: pa.Array, locate: Locate) -> Example:
    row = int(where.argmax())
    cell = cells[row]
    return Example(
        str(cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell.as_py()).strip(), locate(row)
    )
