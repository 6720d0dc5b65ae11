"""Opening a table: find each column's role, scan the cells, and settle how they are read."""

from typing import Any

import pyarrow as pa

from bitstore.errors import TableError
from bitstore.runtime import Memory
from bitstore.tables.cells import quote
from bitstore.tables.deciding import (
    Stylist,
    are_coded_classes,
    check_values,
    has_few_words,
    is_free_text,
    is_numeric,
    numeric_kind,
    word_column,
)
from bitstore.tables.identifiers import is_id_name
from bitstore.tables.labels import find_labels, guess_task
from bitstore.tables.levels import Coder, number_in
from bitstore.tables.options import ReadOptions
from bitstore.tables.parts import Part, Recipe
from bitstore.tables.profile import Profile
from bitstore.tables.roles import Roles
from bitstore.tables.scanning import Scan
from bitstore.tables.schema import Column, Schema, Target
from bitstore.tables.sources import Hints, open_sources
from bitstore.tables.sources.memory import label_cells
from bitstore.tables.table import Table

_DEFAULTS = ReadOptions()
_STYLE_REMARKS = {",": "decimal comma", "time of day": "time of day"}


def open_table(
    source: Any,
    *,
    target: Any = None,
    like: Schema | None = None,
    like_target: Target | None = None,
    options: ReadOptions = _DEFAULTS,
    memory: Memory = None,
) -> Table:
    """Scan files or a table in memory once, to settle how it is read.

    `target` is a column's name, its position from 1, or the labels themselves. With `like`, columns, types
    and levels are those of that schema. With `like_target`, that target is read too if the table has it.
    """
    return _Opening(source, target, like, like_target, options, memory).table()


class _Opening:
    def __init__(
        self,
        given: Any,
        target: Any,
        like: Schema | None,
        like_target: Target | None,
        options: ReadOptions,
        memory: Memory,
    ) -> None:
        self.given, self.like, self.like_target, self.options = (given, target), like, like_target, options
        self.labels = label_cells(target)
        self.sources = open_sources(
            given, Hints(options, target if isinstance(target, str) else None, like, memory)
        )
        self.roles = Roles(self.sources, target, self.labels is not None, like, like_target, options)
        self.scan = Scan(self.sources, self.roles.positions, memory)
        self.profiles = self._profile()
        self.stylist = Stylist(self.profiles, options, like, any(s.separator == ";" for s in self.sources))
        self.numbers: dict[str, str] = {}
        self.padding = {
            name
            for name in self.roles.unnamed
            if (p := self.profiles.get(name)) and not (p.n_filled or p.levels.n_cells) and not like
        }
        self.remarks: dict[str, tuple[str, str]] = {}
        self.notes = [note for source in self.sources for note in source.notes]
        if n_empty := sum(source.n_empty_rows for source in self.sources):
            self.notes.append(f"Skipped {n_empty:,} empty row(s).")

    def _profile(self) -> dict[str, Profile]:
        roles, first = self.roles, self.sources[0]
        if self.like:
            profiles = {
                column.name: Profile()
                for column in self.like.columns
                if column.is_numeric and not first.sparse
            }
        else:
            watch = self.options.drop_identifiers and not first.sparse
            size = min(100_000, max(200, 2_000_000 // len(first.names or [0]))) if watch else 0
            # A sparse table has too many columns to profile, and they are numbers anyway.
            profiled = (name for name in roles.features if not first.sparse or name in roles.categorical)
            profiles = {name: Profile(name in roles.categorical, size) for name in profiled}
        if roles.target is not None and self.labels is None:
            profiles[roles.target] = Profile(gather=True)
        self.n_rows = self.scan.run(profiles)
        if not self.n_rows:
            raise TableError(f"There are no rows in {first.origin}.")
        late = {
            n: Profile(gather=True)
            for n, p in profiles.items()
            if p.has_gaps and (p.declared or not has_few_words(p))
        }
        if late and not self.like:  # Their first rows looked like numbers, whose spellings were not kept.
            self.scan.run(late)
        if roles.target is not None and self.labels is not None:
            if len(self.labels) != self.n_rows:
                raise TableError(f"The target has {len(self.labels):,} labels for {self.n_rows:,} rows.")
            profiles[roles.target] = Profile(gather=True)
            profiles[roles.target].add(self.labels, lambda row: f"row {row + 1:,}")
        return profiles if self.like else profiles | late

    def table(self) -> Table:
        target, target_reader = (
            self._target(self.roles.target) if self.roles.target is not None else (None, None)
        )
        schema = self._trained_schema(self.like) if self.like else self._new_schema()
        id_name = self.roles.id
        if id_name is not None:
            self.remarks.setdefault(id_name, ("id", "carried to the outputs"))
        coders = {c.name: _coder(c) for c in schema.columns if not c.is_numeric}
        numbers = {c.name: self.numbers.get(c.name, ".") for c in schema.columns if c.is_numeric}
        recipe = Recipe(numbers, coders, self.roles.target, target_reader, id_name)
        parts, start = [], 0
        for piece in self.scan.pieces:
            if piece.n_rows:
                # A slice would pickle the whole array.
                labels = (
                    None
                    if self.labels is None
                    else pa.concat_arrays([self.labels[start : start + piece.n_rows]])
                )
                parts.append(Part(start, piece.n_rows, piece.source, piece.positions, recipe, labels))
                start += piece.n_rows
        number_bytes = 8 * len(numbers) if self.scan.row_cells is None else 16 * self.scan.row_cells
        row_bytes = 2 * int(number_bytes + 4 * len(coders) + 16) + (100 if id_name else 0)
        unused = ("left out", "not in the layer" if self.like else "as asked")
        remarks = {name: self.remarks.get(name, unused) for name in self.roles.names} | self.remarks
        remarks = {name: remark for name, remark in remarks.items() if name not in self.padding}
        return Table(
            schema,
            target,
            id_name,
            self.n_rows,
            self.notes,
            row_bytes,
            self.scan.working_bytes,
            remarks,
            parts,
            self.given,
        )

    def _trained_schema(self, like: Schema) -> Schema:
        for column in like.columns:
            self.remarks[column.name] = (column.kind, "")
            profile = self.profiles.get(column.name)
            if profile and (profile.n_filled or profile.infinite) and profile.types != {pa.bool_()}:
                lenient = column.name in like.lenient or column.name in self.roles.numeric
                self._settle(
                    column, None if lenient else f"read words as missing with --numeric {quote(column.name)}"
                )
        return like

    def _new_schema(self) -> Schema:
        roles, first = self.roles, self.sources[0]
        features = [name for name in roles.features if name not in self.padding]
        columns = tuple(column for name in features if (column := self._column(name, len(features) == 1)))
        if not columns:
            raise TableError(
                " ".join([f"No column of {first.origin} is left to feed the layer.", *self.notes])
                + (
                    " If it has more columns, name their --separator."
                    if len(first.names) == 1 and not first.typed
                    else ""
                )
            )
        layout = list(first.names)
        while layout[-1] in self.padding:
            layout.pop()
        target = roles.label or (roles.target if self.labels is None else None)
        return Schema(
            columns, tuple(layout), target, not first.named, self.stylist.styles, tuple(sorted(roles.numeric))
        )

    def _column(self, name: str, alone: bool) -> Column | None:
        """The column as it feeds the layer, or None for an identifier."""
        roles, profile = self.roles, self.profiles.get(name)
        if profile is None:
            self.remarks[name] = ("number", "")
            return Column(name, "number")
        may_drop = (
            self.options.drop_identifiers and name not in roles.keep | roles.categorical | roles.numeric
        )
        named_as_id = is_id_name(name) or name in roles.unnamed
        if name in roles.categorical or not (name in roles.numeric or is_numeric(profile)):
            if may_drop and is_free_text(profile, self.n_rows, named_as_id):
                self._leave_out(name, "text that differs in nearly every row")
                return None
            column = word_column(name, profile)
            remark = f"{len(column.levels):,} levels" if column.kind == "category" else ""
            if (
                profile.n_numbers
                and name not in roles.categorical
                and not profile.declared
                and "." in profile.misfit
            ):
                remark += f"; numbers and words, such as {profile.misfit['.']}"
            self.remarks[name] = (column.kind, remark)
            return column
        column = Column(name, numeric_kind(profile))
        way_out = f"use --numeric {quote(name)} to read words as missing, or --categorical {quote(name)}"
        self._settle(column, None if name in roles.numeric else way_out)
        ambiguous = profile.ambiguous.get("number")
        if may_drop and column.kind == "number" and not (ambiguous and self.numbers[name] in ambiguous.text):
            if profile.whole.count_rows(self.n_rows, named_as_id) and (named_as_id or not alone):
                self._leave_out(name, "a row counter")
                return None
            if profile.whole.nearly_all_differ(self.n_rows):
                self.remarks[name] = ("number", "whole numbers that nearly all differ")
                self.notes.append(
                    f"Column {quote(name)} holds whole numbers that nearly all differ. "
                    f"If it is an identifier, leave it out with --drop {quote(name)}."
                )
        return column

    def _leave_out(self, name: str, reason: str) -> None:
        self.remarks[name] = ("left out", reason)
        self.notes.append(
            f"Column {quote(name)} is left out: it is {reason}. --keep {quote(name)} forces it in."
        )

    def _settle(self, column: Column, way_out: str | None) -> str:
        name, profile = column.name, self.profiles[column.name]
        style = self.numbers[name] = self.stylist.settle(name, column.kind)
        remark = check_values(name, profile, column.kind, style, way_out)
        if remark:
            self.notes.append(f"In column {quote(name)}, {remark}.")
        spelling = (
            style if column.kind == "date" and name in self.stylist.styles else _STYLE_REMARKS.get(style, "")
        )
        self.remarks[name] = (column.kind, remark or spelling)
        return style

    def _target(self, name: str) -> tuple[Target, Coder | str]:
        profile, roles, like = self.profiles[name], self.roles, self.like_target
        task = (
            like.task
            if like
            else self.options.task or ("classification" if name in roles.categorical else None)
        )
        if task is None and profile.n_numbers and name not in roles.numeric and are_coded_classes(profile):
            task = "classification"
            self.notes.append(f"The target mixes numbers and words, such as {profile.misfit['.']}.")
        if task == "regression" or (task is None and (name in roles.numeric or is_numeric(profile))):
            way_out = f"use --numeric {quote(name)} to read words as missing, or --task classification"
            column = Column(name, numeric_kind(profile))
            style = self._settle(column, None if name in roles.numeric else way_out)
            if (
                task
                or name in roles.numeric
                or column.kind == "date"
                or guess_task(profile, style) == "regression"
            ):
                self.remarks[name] = ("target", "numbers (regression)")
                return Target(name, "regression"), style
        target, coder = find_labels(name, profile, self.labels is not None or self.sources[0].typed, like)
        self.remarks[name] = ("target", f"{len(target.labels):,} classes")
        return target, coder


def _coder(column: Column) -> Coder:
    numeric = column.kind == "category" and all(number_in(level) is not None for level in column.levels)
    return Coder(column.levels, na_is_missing=column.kind == "boolean" or numeric)
