"""What is being decided about a scanned table, and how its numbers and dates are checked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bitstore.errors import TableError
from bitstore.messages import listing, quote
from bitstore.schema import (
    DATE_ORDERS,
    DECIMAL_MARKS,
    FIRST_YEAR,
    Column,
    DateForm,
    Kind,
    Schema,
)
from bitstore.tables.cells.arrays import is_missing, is_text_type
from bitstore.tables.cells.levels import lookalikes
from bitstore.tables.cells.moments import is_fixed
from bitstore.tables.inference.categories import find_levels
from bitstore.tables.inference.kinds import numeric_kind
from bitstore.tables.inference.profile import Profile
from bitstore.tables.inference.styles import (
    StyleChooser,
    check_finite,
    check_one_currency,
    check_style,
    first_stray,
)
from bitstore.tables.options import ReadOptions
from bitstore.tables.scanning.roles import Roles
from bitstore.tables.scanning.scan import Scan


class Decisions:
    """Keeps the styles that were chosen after a scan, and what the user should be told."""

    def __init__(
        self, scan: Scan, roles: Roles, options: ReadOptions, like: Schema | None, notes: list[str]
    ) -> None:
        self.scan, self.roles, self.options, self.like, self.notes = scan, roles, options, like, notes
        self.profiles, self.typed = scan.profiles, roles.sources[0].typed
        self.chooser = StyleChooser(
            self.profiles, options, like, any(s.separator == ";" for s in roles.sources)
        )
        self.styles: dict[str, str] = {}
        """Of the columns of numbers or dates whose style there was something to go by."""
        self.has_classes = False
        """Whether the target was found to be classes."""
        self.remarks = dict.fromkeys(roles.names, ("left out", "not in the layer" if like else "as asked"))
        if roles.id is not None:
            self.remarks[roles.id] = ("id", "carried to the outputs")

    def numeric_column(
        self, name: str, profile: Profile, lenient: bool, alternative: str, keep_words: bool = False
    ) -> Column:
        kind, words = numeric_kind(profile), keep_words and not lenient and "word" in profile.first
        style = self.check_values(name, profile, kind, lenient, words, alternative)
        column = Column(name, kind, value_type="int" if profile.is_integer else "float")
        if kind == "date":
            column = self._date_column(name, profile, style)
        if keep_words and self.typed and any(map(is_text_type, profile.arrow_types)):
            column = replace(column, was_text=True)
        if words:
            counts = {text: count for text, count in profile.words.counts().items() if not is_missing(text)}
            column, example = replace(column, levels=find_levels(counts)[0]), profile.first["word"]
            self.remarks[name] = (kind, f"and {len(column.levels):,} word(s): {listing(column.levels, 3)}")
            self.notes.append(
                f"Column {quote(name)} keeps its {kind}s and also its words, such as {example}."
            )
        return column

    def _date_column(self, name: str, profile: Profile, style: str | None) -> Column:
        if not profile.rules.strict:
            return Column(name, "date", form=form_of(profile, style))
        times = profile.times
        if (first_year := times.first_year(name) or self.options.first_year) is None:
            raise TableError(
                f"Column {quote(name)} has two-digit years that could be in the 1900s or the 2000s, such as "
                f"{profile.first['date']}. Name the earliest year that they may stand for with --first-year "
                "YEAR, such as 1900 or 2000."
            )
        if times.short_years and first_year != FIRST_YEAR:
            self.notes.append(
                f"In column {quote(name)}, two-digit years are read as {first_year} to {first_year + 99}."
            )
        form, zone = form_of(profile, style), times.zone
        many_zones = zone is not None and is_fixed(zone) and len(times.offsets.minutes) > 1
        return Column(name, "date", form=form, zone=zone, first_year=first_year, many_zones=many_zones)

    def check_values(
        self, name: str, profile: Profile, kind: Kind, lenient: bool, words: bool, alternative: str
    ) -> str | None:
        """Choose the style of numbers or dates. Other cells are refused, unless `words` or `lenient`."""
        if kind == "date" and profile.compact and profile.n_numbers:
            profile.count_numbers_as_dates()
        if style := self.chooser.choose(name, kind):
            self.styles[name] = style
        self.remarks[name] = (kind, {".": "", ",": "decimal comma"}.get(style or ".", style or ""))
        check_finite(name, profile)
        used = style or (DECIMAL_MARKS if kind == "number" else DATE_ORDERS)[0]
        stray = first_stray(profile, kind)
        if lenient:
            if stray := stray or profile.clash.get(used):
                self.remarks[name] = (kind, f"words count as missing, such as {stray}")
                self.notes.append(f"In column {quote(name)}, {self.remarks[name][1]}.")
            return style
        if kind == "date" and 0 < profile.n_numbers == profile.n_filled:
            raise TableError(
                f"Column {quote(name)} holds dates, but has {stray}, a number that spells no date. "
                'Convert such numbers with pandas.to_datetime, or write JSON with date_format="iso".'
            )
        if stray and not (words and "word" in profile.first):
            raise TableError(
                f"Column {quote(name)} holds {kind}s, but has {stray}. Mend that cell, "
                f"or use --numeric {quote(name)} to read words as missing{alternative}."
            )
        check_style(name, profile, kind, used)
        check_one_currency(name, profile)
        return style

    def mention_lookalikes(self, name: str, values: Sequence[Any]) -> None:
        if alike := lookalikes(values):
            self.notes.append(
                f"Column {quote(name)} has {listing(alike)}, which look alike but count as different."
            )


def form_of(profile: Profile, style: str | None) -> DateForm:
    return profile.times.typed_form or ("time of day" if style == "time of day" else "moment")
