"""What is decided about one column, and the choice of its decimal mark or date order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from bitstore.errors import TableError
from bitstore.messages import option, quote
from bitstore.schema import DATE_ORDERS, DECIMAL_MARKS, Column, Kind, Target
from bitstore.tables.evidence import Evidence, Example
from bitstore.tables.recipe import TargetRecipe
from bitstore.tables.roles import Roles
from bitstore.tables.spellings import NumberTally, Spellings


@dataclass(frozen=True)
class Decision:
    column: Column | None
    """None if the column is left out."""
    remark: tuple[str, str]
    """Its type and a comment, as `Table.describe` shows them."""
    style: str | None = None
    """The decimal mark or date order, if there was anything to go by."""
    notes: tuple[str, ...] = ()
    """What the user is told."""

    def noting(self, *notes: str) -> "Decision":
        return replace(self, notes=(*self.notes, *notes))


class TargetDecision(NamedTuple):
    target: Target
    recipe: TargetRecipe
    decision: Decision


@dataclass(frozen=True)
class Context:
    """A scanned table, as far as a decision about one column depends on the rest of it."""

    roles: Roles
    evidence: Mapping[str, Evidence]
    n_rows: int
    cell_bytes: Mapping[str, int]
    row_cells: float | None

    @cached_property
    def _clean(self) -> list[Spellings]:
        return [
            found for found in self.evidence.values() if isinstance(found, Spellings) and not found.n_strays
        ]

    @cached_property
    def proven_styles(self) -> set[str | None]:
        """The styles that some column of nothing but numbers, or dates, must have."""
        return {tally.proven for found in self._clean for tally in (found.numbers, found.dates)}

    @cached_property
    def grouped_marks(self) -> set[str | None]:
        return {_mark_beside_thousands(found.numbers) for found in self._clean}


def decide_values(
    column: Column, found: Spellings, context: Context, *, lenient: bool, words: bool, way_out: str = ""
) -> Decision:
    """Choose the style of numbers or dates. Other cells are refused, unless `words` or `lenient`."""
    name, kind, numbers = column.name, column.kind, found.numbers
    style = _number_style(name, numbers, context) if kind == "number" else _date_style(name, found, context)
    if numbers.infinite:
        raise TableError(
            f"Column {quote(name)} has an infinite value: {numbers.infinite}. Replace it, or leave the cell "
            "empty."
        )
    tally, stray = numbers if kind == "number" else found.dates, first_stray(found, kind)
    used = style or tally.styles[0]
    if lenient and (stray := stray or tally.clash.get(used)):
        remark = f"words count as missing, such as {stray}"
        return Decision(column, (kind, remark), style, (f"In column {quote(name)}, {remark}.",))
    if stray and kind == "date" and numbers.count == found.n_filled:
        raise TableError(
            f"Column {quote(name)} holds dates, but has {stray}, a number that spells no date. "
            'Convert such numbers with pandas.to_datetime, or write JSON with date_format="iso".'
        )
    if stray and not (words and found.first_word):
        raise TableError(
            f"Column {quote(name)} holds {kind}s, but has {stray}. Mend that cell, "
            f"or use {option('numeric', name)} to read words as missing{way_out and f', or {way_out}'}."
        )
    if example := tally.clash.get(used):
        written = f"with the decimal mark {used!r}" if kind == "number" else used
        options = option("decimal") if kind == "number" else either_order()
        raise TableError(
            f"Column {quote(name)} is read as {kind}s written {written}, but has {example}. Write the whole "
            f"column in one way, and name it with {options} if need be."
        )
    if len(numbers.currencies) > 1 and found.rules.strict and not lenient:
        raise TableError(
            f"Column {quote(name)} has amounts in {' and '.join(sorted(numbers.currencies))}. Convert them "
            f"to one currency, or use {option('numeric', name)} to ignore the signs."
        )
    return Decision(column, (kind, {".": "", ",": "decimal comma"}.get(style or ".", style or "")), style)


def first_stray(found: Spellings, kind: Kind) -> Example | None:
    """The first word in a column of numbers or dates, or else the first cell of the other kind."""
    if kind == "number":
        return found.first_word or found.dates.first
    return found.first_word or (None if found.numbers.may_be_dates else found.numbers.first)


def either_order() -> str:
    return f"{option('dayfirst', True)} or {option('dayfirst', False)}"


def _number_style(name: str, numbers: NumberTally, context: Context) -> str | None:
    """None if both marks give the same values."""
    style, example = context.roles.options.decimal or numbers.proven, numbers.ambiguous
    if style or not example:
        return style
    if style := _mark_beside_thousands(numbers) or _style_elsewhere(name, DECIMAL_MARKS, context):
        return style
    has_semicolons = any(source.separator == ";" for source in context.roles.sources)
    if "." in example.text and not (has_semicolons or (numbers.grouping.is_likely and numbers.rules.strict)):
        return "."
    raise TableError(
        f"Column {quote(name)} has {example}, where the mark could be a decimal mark or a thousands "
        f"separator. Name the decimal mark with {option('decimal', '.')} or {option('decimal', ',')}"
    )


def _date_style(name: str, found: Spellings, context: Context) -> str | None:
    """None if both orders give the same values."""
    dates, dayfirst, like = found.dates, context.roles.options.dayfirst, context.roles.like
    as_times, as_dates = dates.fits["time of day"], max(dates.fits[order] for order in DATE_ORDERS[:2])
    as_dates += found.n_numbers * found.numbers.may_be_dates
    if as_times > as_dates or (as_times == as_dates and like and like.styles.get(name) == "time of day"):
        return "time of day"
    style = dates.proven if dayfirst is None else DATE_ORDERS[not dayfirst]
    if style or not dates.ambiguous or (style := _style_elsewhere(name, DATE_ORDERS[:2], context)):
        return style
    raise TableError(
        f"Column {quote(name)} has dates that could be day first or month first, such as {dates.ambiguous}. "
        f"Say which with {either_order()}."
    )


def _style_elsewhere(name: str, styles: tuple[str, ...], context: Context) -> str | None:
    """The style of the other columns, or else that of the training table."""
    trained = context.roles.like.styles if context.roles.like else {}
    for evidence in (
        context.proven_styles,
        {trained.get(name)},
        set(trained.values()),
        context.grouped_marks,
    ):
        if len(found := evidence.intersection(styles)) == 1:
            return found.pop()
    return None


def _mark_beside_thousands(numbers: NumberTally) -> str | None:
    """The decimal mark of a column whose only marks must separate thousands."""
    if numbers.rules.strict and numbers.grouping.is_certain and numbers.ambiguous and not numbers.proven:
        return "," if "." in numbers.ambiguous.text else "."
    return None
