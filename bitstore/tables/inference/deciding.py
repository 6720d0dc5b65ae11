"""From the profiles of whole columns to their types, or to a refusal that names the way out."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from bitstore.errors import TableError
from bitstore.tables.cells import listing, quote
from bitstore.tables.inference.identifiers import is_id_name, is_index_name
from bitstore.tables.inference.kinds import (
    are_coded_classes,
    is_free_text,
    is_numeric,
    numeric_kind,
    word_column,
)
from bitstore.tables.inference.profile import Profile
from bitstore.tables.inference.roles import Roles
from bitstore.tables.inference.styles import Stylist, check_values
from bitstore.tables.labels import find_labels, guess_task
from bitstore.tables.levels import Coder, lookalikes
from bitstore.tables.options import ReadOptions
from bitstore.tables.schema import (
    UNSEEN,
    Column,
    Kind,
    Schema,
    Target,
)


class Decisions:
    """Settles the target and the schema, and keeps what the user should be told about them."""

    def __init__(
        self,
        profiles: dict[str, Profile],
        n_rows: int,
        roles: Roles,
        options: ReadOptions,
        like: Schema | None,
        notes: list[str],
    ) -> None:
        self.profiles, self.n_rows, self.roles, self.options, self.like = (
            profiles,
            n_rows,
            roles,
            options,
            like,
        )
        self.stylist = Stylist(profiles, options, like, any(s.separator == ";" for s in roles.sources))
        self.styles: dict[str, str] = {}
        self.notes = notes
        self.remarks = dict.fromkeys(roles.names, ("left out", "not in the layer" if like else "as asked"))
        if roles.id is not None:
            self.remarks[roles.id] = ("id", "carried to the outputs")

    def target(self, like: Target | None) -> tuple[Target, dict[str, int]]:
        """The target, and the code of each spelling of a label."""
        roles, name = self.roles, str(self.roles.target)
        profile, forced = self.profiles[name], name in roles.numeric
        task = like.task if like else self.options.task
        if task is None and name in roles.categorical:
            task = "classification"
        if task is None and not forced and are_coded_classes(profile):
            task = "classification"
            self.notes.append(f"The target mixes numbers and words, such as {profile.misfit['.']}.")
        if task == "regression" or (task is None and (forced or is_numeric(profile))):
            kind = numeric_kind(profile)
            style = self._settle(name, kind, forced, "" if like else ", or --task classification")
            if task or forced or kind == "date" or guess_task(profile, style) == "regression":
                self.remarks[name] = ("target", "numbers (regression)")
                return Target(name, "regression"), {}
        target, codes = find_labels(name, profile, roles.apart or roles.sources[0].typed, like)
        self.remarks[name] = ("target", f"{len(target.labels):,} classes")
        self._mention_lookalikes(name, target.labels)
        return target, codes

    def schema(self) -> Schema:
        if self.like:
            for column in self.like.columns:
                self._check_trained(column, column.name in (*self.like.lenient, *self.roles.numeric))
            return self.like
        roles, first = self.roles, self.roles.sources[0]
        for name in filter(self._is_padding, roles.unnamed):
            del self.remarks[name]
        features = [name for name in roles.features if name in self.remarks]
        columns = tuple(filter(None, (self._column(name, len(features) == 1) for name in features)))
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
        layout = list(first.names)
        while layout[-1] not in self.remarks:
            layout.pop()
        target = roles.label or (None if roles.apart else roles.target)
        return Schema(
            columns,
            tuple(layout),
            target,
            not first.named,
            self.stylist.styles,
            tuple(sorted(roles.numeric)),
            roles.id,
        )

    def _is_padding(self, name: str) -> bool:
        profile = self.profiles.get(name)
        return (
            profile is not None
            and name != self.roles.target
            and not (profile.n_filled or profile.levels.n_cells)
        )

    def _check_trained(self, column: Column, lenient: bool) -> None:
        name, profile = column.name, self.profiles.get(column.name)
        self.remarks[name] = (column.kind, "")
        if profile is None:
            return
        if not column.is_numeric:
            coder = Coder.of(column)
            if new := [text for text in profile.levels.texts() if coder.code(text) == UNSEEN]:
                self.notes.append(
                    f"Column {quote(name)} has values that the layer does not know: {listing(new, 4)}."
                )
        elif profile.types != {pa.bool_()}:
            self._settle(name, column.kind, lenient, "")

    def _column(self, name: str, alone: bool) -> Column | None:
        """The column as it feeds the layer, or None for an identifier."""
        roles, profile = self.roles, self.profiles.get(name)
        if profile is None:
            self.remarks[name] = ("number", "")
            return Column(name, "number")
        chosen = name in roles.keep or name in roles.categorical or name in roles.numeric
        may_drop = self.options.drop_identifiers and not chosen
        unnamed = is_index_name(name) or (name in roles.unnamed and roles.sources[0].named)
        named_as_id = unnamed or is_id_name(name)
        if name in roles.categorical or not (name in roles.numeric or is_numeric(profile)):
            if may_drop and is_free_text(profile, self.n_rows, named_as_id):
                self._leave_out(name, "text that differs in nearly every row")
                return None
            return self._words(name, profile)
        if not (profile.n_filled or profile.infinite or name in roles.numeric):
            # Nothing tells its type, so whatever new rows hold there must count as unseen.
            self.remarks[name] = ("category", "empty")
            return Column(name, "category")
        kind = numeric_kind(profile)
        style = self._settle(name, kind, name in roles.numeric, f", or --categorical {quote(name)}")
        fractional = "number" in profile.ambiguous and style in profile.ambiguous["number"].text
        if may_drop and kind == "number" and not fractional:
            index = unnamed and name == roles.names[0] and not profile.whole.fractional
            if index or (profile.whole.count_rows(self.n_rows, named_as_id) and (named_as_id or not alone)):
                self._leave_out(name, "a row counter")
                return None
            if profile.whole.nearly_all_differ(self.n_rows):
                self.remarks[name] = ("number", "whole numbers that nearly all differ")
                self.notes.append(
                    f"Column {quote(name)} holds whole numbers that nearly all differ. "
                    f"If it is an identifier, leave it out with --drop {quote(name)}."
                )
        return Column(name, kind)

    def _words(self, name: str, profile: Profile) -> Column:
        column = word_column(name, profile)
        remark = f"{len(column.levels):,} levels" if column.kind == "category" else ""
        if (
            profile.n_numbers + profile.n_dates
            and name not in self.roles.categorical
            and not profile.declared
        ):
            example = profile.misfit.get("day first" if numeric_kind(profile) == "date" else ".")
            remark += f"; {numeric_kind(profile)}s and words, such as {example}"
            if 2 * max(profile.n_numbers, profile.n_dates) > profile.n_filled:
                self.notes.append(
                    f"Column {quote(name)} is read as categories, since it has many words such as {example}. "
                    f"--numeric {quote(name)} would read them as missing."
                )
        self.remarks[name] = (column.kind, remark)
        self._mention_lookalikes(name, column.levels)
        return column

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

    def _settle(self, name: str, kind: Kind, lenient: bool, alternative: str) -> str:
        """Choose the style of a column of numbers or dates, and refuse cells that do not fit it."""
        style = self.styles[name] = self.stylist.settle(name, kind)
        way_out = None if lenient else f"use --numeric {quote(name)} to read words as missing{alternative}"
        if remark := check_values(name, self.profiles[name], kind, style, way_out):
            self.notes.append(f"In column {quote(name)}, {remark}.")
        elif name in self.stylist.styles:
            remark = {".": "", ",": "decimal comma"}.get(style, style)
        self.remarks[name] = (kind, remark)
        return style
