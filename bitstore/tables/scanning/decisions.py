"""From the profiles of whole columns to their types, or to a refusal that names the way out."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from bitstore.errors import TableError
from bitstore.tables import limits
from bitstore.tables.cells.arrays import is_missing, is_text_type, listing, quote
from bitstore.tables.cells.dates import first_year_of
from bitstore.tables.cells.levels import Coder, lookalikes
from bitstore.tables.inference import identifiers
from bitstore.tables.inference.categories import category_column, find_levels, is_free_text, unseen_counts
from bitstore.tables.inference.distinct import Distinct
from bitstore.tables.inference.kinds import (
    FEW,
    count_words,
    holds_only_lists,
    is_nearly_numeric,
    is_numeric,
    list_column,
    numeric_kind,
)
from bitstore.tables.inference.labels import are_coded_classes, find_labels, guess_task, value_type
from bitstore.tables.inference.profile import Profile
from bitstore.tables.inference.styles import StyleChooser, check_finite, check_style, first_stray
from bitstore.tables.options import ReadOptions
from bitstore.tables.scanning.roles import Roles
from bitstore.tables.scanning.scan import Scan
from bitstore.tables.schema import (
    DATE_ORDERS,
    DECIMAL_MARKS,
    FIRST_YEAR,
    MISSING,
    Column,
    DateForm,
    Kind,
    Schema,
    Target,
    Types,
    ValueType,
)


class Decisions:
    """Decides the target and the schema after a scan, and keeps what the user should be told about them."""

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
        self.remarks = dict.fromkeys(roles.names, ("left out", "not in the layer" if like else "as asked"))
        if roles.id is not None:
            self.remarks[roles.id] = ("id", "carried to the outputs")

    def target(self, like: Target | None) -> tuple[Target, dict[str, int] | Column]:
        """The target, with the code of each spelling of a label or else the column of its numbers."""
        roles, name = self.roles, str(self.roles.target)
        profile, forced = self.profiles[name], name in roles.numeric
        typed = roles.apart or self.typed
        task = like.task if like else self.options.task
        if task is None and name in roles.categorical:
            task = "classification"
        if task is None and not forced and not profile.declared and are_coded_classes(profile, typed):
            task = "classification"
            self.notes.append(f"The target mixes numbers and words, such as {profile.first['word']}.")
        if task == "regression" or (task is None and (forced or is_nearly_numeric(profile))):
            column = self._numeric(name, profile, forced, "" if like else ", or --task classification")
            is_date = column.kind == "date" and (profile.times.has_days or len(profile.levels) > FEW)
            if task or forced or is_date or guess_task(profile, self.styles.get(name, ".")) == "regression":
                self.remarks[name] = ("target", "numbers (regression)")
                return Target(name, "regression"), column
        target, codes = find_labels(name, profile, typed, like)
        self.remarks[name] = ("target", f"{len(target.labels):,} classes")
        if not profile.n_numbers and (absent := [text for text, code in codes.items() if code == MISSING]):
            self.notes.append(f"In the target {quote(name)}, {listing(absent)} counts as no label.")
        self._mention_lookalikes(name, target.labels)
        return target, codes

    def new_schema(self, types: Types) -> Schema:
        roles, first = self.roles, self.roles.sources[0]
        for name in filter(self._is_padding, roles.unnamed):
            del self.remarks[name]
        features = [name for name in roles.features if name in self.remarks]
        if self.scan.copies and len(copies := set(self.scan.copies.found()) - roles.keep) < len(features):
            for name in filter(copies.__contains__, features):
                self._leave_out(name, "a copy of the target")
            features = [name for name in features if name not in copies]
        columns = tuple(filter(None, (self._feature(name, len(features) == 1) for name in features)))
        if not columns:
            single = ["If it has more, name their --separator."] * (len(first.names) == 1 and not first.typed)
            raise TableError(
                " ".join([f"No column of {first.origin} is left to feed the layer.", *single, *self.notes])
            )
        for source, positions in zip(roles.sources, roles.positions, strict=True):
            if absent := [column.name for column in columns if column.name not in positions]:
                raise TableError(
                    f"{source.origin} lacks {listing(absent)}. Add it, or leave it out with --drop."
                )
        carried = tuple(self._carried(name) for name in roles.names if name in roles.carry)
        layout = list(first.names)
        while layout[-1] not in self.remarks:
            layout.pop()
        return Schema(
            columns,
            tuple(layout),
            target=roles.label or (None if roles.apart else roles.target),
            headerless=not first.named,
            styles=dict(self.styles),
            lenient=tuple(sorted(roles.numeric)),
            id=roles.id,
            carried=carried,
            types=types,
            row_cells=self.scan.row_cells,
        )

    def trained_schema(self, like: Schema, values: bool, grow: bool) -> Schema:
        """Check the cells against the columns of `like`. With `grow`, the columns take in new levels."""
        columns = tuple(self._trained(column, grow, False) for column in like.columns)
        carried = like.carried
        if values:
            carried = tuple(self._trained(column, True, True) for column in carried)
            new = self.roles.carry - {column.name for column in carried}
            carried += tuple(self._carried(name) for name in self.roles.names if name in new)
        if all(new is old for new, old in zip_longest(columns + carried, like.stored)):
            return like
        added = tuple(column.name for column in carried if like.layout and column.name not in like.layout)
        styles = self.styles | like.styles
        return replace(like, columns=columns, carried=carried, layout=like.layout + added, styles=styles)

    def _is_padding(self, name: str) -> bool:
        profile = self.profiles.get(name)
        return (
            profile is not None
            and name not in (self.roles.target, *self.roles.carry)
            and not (profile.n_filled or profile.levels.n_cells)
        )

    def _trained(self, column: Column, grow: bool, carried: bool) -> Column:
        name, profile = column.name, self.profiles.get(column.name)
        self.remarks[name] = ("carried" if carried else column.kind, "")
        if profile is None or name == self.roles.target:
            return column
        if grow and column.is_empty and (profile.n_filled or profile.levels.n_cells):
            return self._carried(name) if carried else self._typed(name, profile)
        if column.is_numeric:
            if profile.arrow_types == {pa.bool_()}:
                return column
            lenient = name in (*(self.like.lenient if self.like else ()), *self.roles.numeric)
            few_words = len(profile.words) <= FEW and 2 * count_words(profile) < profile.n_filled
            words = not lenient and (bool(column.levels) or (grow and few_words and profile.types == "full"))
            self._check_values(name, profile, column.kind, lenient, words, "")
            if column.kind == "date" and column.form == "moment" and profile.times.zone and not column.zone:
                self._mention_zone(name, profile)
            return self._with_new_levels(column, _words_of(profile), grow) if words else column
        if len(column.null_means) > 1 and self.typed and profile.levels.n_cells < self.scan.n_rows:
            words = " from ".join(
                quote(word) if word else "an empty cell" for word in column.null_means[::-1]
            )
            self.notes.append(
                f"Column {quote(name)} has nulls, which count as missing, but a frame cannot tell "
                f"{words}. Give the file itself, or read it with keep_default_na=False."
            )
        return self._with_new_levels(column, profile.levels, grow and column.kind == "category")

    def _mention_zone(self, name: str, profile: Profile) -> None:
        if profile.times.zone != "UTC":
            clock = "on their own clock" if profile.types == "full" else "in UTC"
            self.notes.append(
                f"Column {quote(name)} had no time zone in training, so its times are read {clock}."
            )

    def _with_new_levels(self, column: Column, found: Distinct, grow: bool) -> Column:
        new = unseen_counts(Coder.of(column, self.like.types if self.like else "full"), found)
        if column.is_numeric:
            new = {text: count for text, count in new.items() if not is_missing(text)}
        if new and grow and len(column.levels) + len(new) <= limits.MAX_LEVELS:
            return replace(column, levels=column.levels + find_levels(new)[0])
        if new and not column.with_text:
            self.notes.append(
                f"Column {quote(column.name)} has values that the layer does not know: {listing(new, 4)}."
            )
        return column

    def _feature(self, name: str, alone: bool) -> Column | None:
        """The column as it feeds the layer, or None for an identifier."""
        roles, profile = self.roles, self.profiles.get(name)
        if profile is None:
            self.remarks[name] = ("number", "")
            return Column(name, "number", value_type="float")
        if self.options.drop_identifiers and not any(
            name in chosen for chosen in (roles.keep, roles.categorical, roles.numeric, roles.text)
        ):
            if is_identifier(name, profile, roles, self.scan.n_rows):
                self._leave_out(name, "text that differs in nearly every row")
                return None
            column = self._typed(name, profile)
            return None if column.kind == "number" and self._is_counter(name, profile, alone) else column
        return self._typed(name, profile)

    def _is_counter(self, name: str, profile: Profile, alone: bool) -> bool:
        roles, n_rows = self.roles, self.scan.n_rows
        if "number" in profile.ambiguous and self.styles[name] in profile.ambiguous["number"].text:
            return False
        index = roles.is_index(name) and name == roles.names[0] and not profile.whole.fractional
        named_as_id = roles.is_named_as_id(name)
        if index or (profile.whole.count_rows(n_rows, named_as_id) and (named_as_id or not alone)):
            self._leave_out(name, "a row counter")
            return True
        if profile.whole.nearly_all_differ(n_rows):
            self.remarks[name] = ("number", "whole numbers that nearly all differ")
            self.notes.append(
                f"Column {quote(name)} holds whole numbers that nearly all differ. "
                f"If it is an identifier, leave it out with --drop {quote(name)}."
            )
        return False

    def _carried(self, name: str) -> Column:
        """Only its values are kept, so words need no levels, and long numbers stay exact as text."""
        profile, roles = self.profiles[name], self.roles
        exact = profile.largest < 2**53 or _number_type(profile) == "float"
        if (
            name in roles.numeric
            or holds_only_lists(profile)
            or (exact and reads_as_numbers(name, profile, roles))
        ):
            column = self._typed(name, profile)
        else:
            texts = profile.levels.sample or [example.text for example in profile.first.values()]
            column = Column(name, "text", value_type=value_type(texts, profile, False))
            column = replace(column, cell_bytes=self.scan.cell_bytes.get(name, 0))
        self.remarks[name] = ("carried", "kept in the store, but not in the layer")
        return column

    def _typed(self, name: str, profile: Profile) -> Column:
        roles, full = self.roles, profile.types == "full"
        if name in roles.text and not full:
            raise TableError(
                f"Only a mixed layer reads words. Use --kind mixed, or leave --text {quote(name)} out."
            )
        if holds_only_lists(profile):
            column = list_column(name, profile)
            remark = f"{column.size:,} numbers" if column.size else "lists of words"
        elif reads_as_numbers(name, profile, roles):
            if not (profile.n_filled or profile.infinite or name in roles.numeric):
                # Nothing tells its type, so whatever new rows hold there must count as unseen.
                self.remarks[name] = ("category", "empty")
                return Column(name, "category")
            if profile.compact and profile.n_numbers and name not in roles.numeric:
                profile.count_numbers_as_dates()
            return self._numeric(
                name, profile, name in roles.numeric, f", or --categorical {quote(name)}", full
            )
        elif name in roles.text or (full and name not in roles.categorical and is_free_text(profile)):
            column, remark = Column(name, "text"), ""
        else:
            column, remark = self._category(name, profile)
        self.remarks[name] = (column.kind, remark)
        return replace(column, cell_bytes=self.scan.cell_bytes.get(name, 0))

    def _category(self, name: str, profile: Profile) -> tuple[Column, str]:
        forced = name in self.roles.categorical
        column = category_column(name, profile, self.scan.n_rows, plain=forced)
        remark = f"{len(column.levels):,} levels" if column.kind == "category" else ""
        remark += ", and their words" * column.with_text + ", and their numbers" * column.with_numbers
        example = first_stray(profile, numeric_kind(profile))
        if example and profile.n_numbers + profile.n_dates and not (forced or profile.declared):
            remark += f"; {numeric_kind(profile)}s and words, such as {example}"
            if 2 * count_words(profile) < profile.n_filled and not column.with_numbers:
                self.notes.append(
                    f"Column {quote(name)} is read as categories, since it has words such as {example}. "
                    f"--numeric {quote(name)} would read them as missing."
                )
        self._mention_lookalikes(name, column.levels)
        return column, remark

    def _numeric(
        self, name: str, profile: Profile, lenient: bool, alternative: str, keep_words: bool = False
    ) -> Column:
        kind, words = numeric_kind(profile), keep_words and not lenient and "word" in profile.first
        style = self._check_values(name, profile, kind, lenient, words, alternative)
        column = Column(name, kind, value_type=_number_type(profile))
        if kind == "date":
            column = self._date(name, profile, style)
        if words:
            counts = {text: count for text, count in profile.words.counts().items() if not is_missing(text)}
            column, example = replace(column, levels=find_levels(counts)[0]), profile.first["word"]
            self.remarks[name] = (kind, f"and {len(column.levels):,} word(s): {listing(column.levels, 3)}")
            self.notes.append(
                f"Column {quote(name)} keeps its {kind}s and also its words, such as {example}."
            )
        return column

    def _date(self, name: str, profile: Profile, style: str | None) -> Column:
        if profile.types == "format 1":
            return Column(name, "date", form=profile.times.typed_form or _form(style))
        first_year = first_year_of(profile.times.short_years)
        if first_year != FIRST_YEAR or len(profile.times.short_years) > 90:
            self.notes.append(
                f"In column {quote(name)}, two-digit years are read as {first_year} to {first_year + 99}."
            )
        form = profile.times.typed_form or _form(style)
        return Column(name, "date", form=form, zone=profile.times.zone, first_year=first_year)

    def _check_values(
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
        if stray and not (words and "word" in profile.first):
            raise TableError(
                f"Column {quote(name)} holds {kind}s, but has {stray}. Mend that cell, "
                f"or use --numeric {quote(name)} to read words as missing{alternative}."
            )
        check_style(name, profile, kind, used)
        return style

    def _mention_lookalikes(self, name: str, values: Sequence[Any]) -> None:
        if alike := lookalikes(values):
            self.notes.append(
                f"Column {quote(name)} has {listing(alike)}, which look alike but count as different."
            )

    def _leave_out(self, name: str, reason: str) -> None:
        self.remarks[name] = ("left out", reason)
        self.notes.append(
            f"Column {quote(name)} is left out: it is {reason}. --keep {quote(name)} forces it in."
        )


def reads_as_numbers(name: str, profile: Profile, roles: Roles) -> bool:
    if name in roles.categorical or name in roles.text or holds_only_lists(profile):
        return False
    if profile.compact and not profile.declared and profile.n_numbers + profile.n_dates == profile.n_filled:
        return True
    return name in roles.numeric or is_numeric(profile, roles.sources[0].typed)


def is_identifier(name: str, profile: Profile, roles: Roles, n_rows: int) -> bool:
    """For a column of text. Only a `mixed` layer could use its words."""
    if holds_only_lists(profile) or reads_as_numbers(name, profile, roles):
        return False
    test = identifiers.is_identifier if profile.types == "full" else identifiers.nearly_all_differ
    return test(profile.levels, n_rows, roles.is_named_as_id(name))


def has_lost_levels(name: str, profile: Profile, roles: Roles) -> bool:
    """Whether the column may be a category, although its first rows looked like numbers, dates or lists."""
    if not profile.has_gaps or name in roles.numeric:
        return False
    if holds_only_lists(profile):
        lists = profile.lists
        # As text, [18, 25] is more likely an interval than a vector.
        pairs = lists.shortest == lists.longest == 2 and not (lists.has_words or lists.has_fractions)
        return all(map(is_text_type, profile.arrow_types)) and pairs
    return not (
        reads_as_numbers(name, profile, roles) and (profile.has_many_values or not count_words(profile))
    )


def has_many_levels(name: str, profile: Profile, roles: Roles, n_rows: int, drop_identifiers: bool) -> bool:
    """Whether the column is a category with more levels than a first pass keeps."""
    if profile.types != "full" or not profile.levels.overflowed or name in roles.carry | roles.text:
        return False
    if name in roles.categorical:
        return True
    dropped = drop_identifiers and name not in roles.keep and is_identifier(name, profile, roles, n_rows)
    return not (dropped or reads_as_numbers(name, profile, roles) or is_free_text(profile))


def _words_of(profile: Profile) -> Distinct:
    return profile.words if profile.n_numbers + profile.n_dates else profile.levels


def _form(style: str | None) -> DateForm:
    return "time of day" if style == "time of day" else "moment"


def _number_type(profile: Profile) -> ValueType:
    """Whole numbers in text count as integers, as they do for pandas."""
    floating = any(map(pa.types.is_floating, profile.arrow_types)) or profile.proven(DECIMAL_MARKS)
    return "float" if floating else "int"
