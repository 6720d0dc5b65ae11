"""Finding columns by name or position, and the role that the options give each of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from bitstore.errors import TableError
from bitstore.messages import listing, option, quote
from bitstore.schema import Schema, Target
from bitstore.tables.options import ColumnRef, ReadOptions
from bitstore.tables.source import Source, name_key

Positions = dict[str, int]
"""Where a source has each of the table's columns."""

_CONFLICTS = {
    "categorical": ("numeric",),
    "text": ("categorical", "numeric"),
    "keep": ("drop",),
    "carry": ("drop", "keep", "id"),
    "target": ("drop", "keep", "id", "carry", "text"),
}


class Names:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.exact = {name: position for position, name in enumerate(names)}

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            found.setdefault(name_key(name), []).append(position)
        return found

    def find(self, name: str) -> int | None:
        if name in self.exact:
            return self.exact[name]
        first, *others = self._loose.get(name_key(name), [None])
        if others:
            raise TableError(
                f"Several columns could be {quote(name)}: they differ only in case. Rename them."
            )
        return first

    def resolve(self, column: ColumnRef, keyword: str) -> int:
        """The position from 0 of a column that is given by its name, or else by its position from 1."""
        position = self.find(str(column))
        if position is None and str(column).isdecimal() and 1 <= int(column) <= len(self.names):
            position = int(column) - 1
        if position is None:
            raise TableError(
                f"{option(keyword, column)} is not a column. Give one of {listing(self.names, 60)}, "
                f"or a position from 1 to {len(self.names)}."
            )
        return position


def match_file(source: Source, first: Source) -> Positions:
    """One of several files must have the columns of the first, in any order."""
    here, there = Names(source.names), Names(first.names)
    found = {name: here.find(name) for name in first.names}
    absent = [name for j, name in enumerate(first.names) if found[name] is None and j not in first.blank]
    extra = [
        name for j, name in enumerate(source.names) if there.find(name) is None and j not in source.blank
    ]
    if absent or extra:
        difference = f"lacks {listing(absent)}" if absent else f"also has {listing(extra)}"
        raise TableError(
            f"{source.origin} does not have the columns of {first.origin}: it {difference}. "
            "Files that make one table need the same columns."
        )
    return {name: position for name, position in found.items() if position is not None}


def match_schema(source: Source, like: Schema) -> Positions:
    """Find the schema's columns by name if both tables have names, and otherwise by position."""
    needed = [column.name for column in like.columns]
    layout = list(like.layout or needed)
    if source.label is not None:
        features = [name for name in layout if name != like.target]
        return {name: position for position, name in enumerate(features, 1)} | (
            {like.target: 0} if like.target else {}
        )
    if source.named:
        names = Names(source.names)
        found = {
            name: position for name in (*layout, *like.derived) if (position := names.find(name)) is not None
        }
        absent = [name for name in needed if name not in found]
        if len({found.get(name) for name in needed}) == len(needed) and not absent:
            return found
        _check_underived(absent, like, source)
        if not like.headerless:
            raise TableError(
                f"The layer needs {listing(absent or needed)}, which {source.origin} lacks. It has "
                f"{listing(source.names, 30)}. Add or rename the columns"
                + (
                    "."
                    if source.typed or found
                    else f"; if the file has no header, use {option('header', False)}."
                )
            )
    _check_underived(needed, like, source)
    width = len(source.names)
    for order in (layout, [name for name in layout if name != like.target], needed):
        if len(order) <= width and all(position in source.blank for position in range(len(order), width)):
            return {name: position for position, name in enumerate(order)}
    expected = f"{len(layout)}, or {len(layout) - 1} without the target" if like.target else len(layout)
    raise TableError(
        f"With no names to go by, columns are matched by position, but {source.origin} has {width} "
        f"where the training table had {expected}. Give the same columns in the same order."
    )


def _check_underived(absent: list[str], like: Schema, source: Source) -> None:
    if derived := [name for name in absent if name in like.derived]:
        raise TableError(
            f"The model reads {len(derived):,} column(s) that {source.origin} lacks and that its store "
            f"derives, such as {listing(derived[:2])}. Give that store to `predict`, `score` or `explain`, "
            f"with {option('store')}."
        )


class Roles:
    """Columns are named as in the training table if there is one, and otherwise as in the first source."""

    def __init__(
        self,
        sources: list[Source],
        options: ReadOptions,
        target: Any = None,
        labels: pa.Array | None = None,
        like: Schema | None = None,
        like_target: Target | None = None,
        by: str | None = None,
    ) -> None:
        """`labels` are the cells of a `target` that holds the labels themselves. `by` is carried too."""
        self.by = by
        self.sources, self.options, self.labels, self.like = sources, options, labels, like
        self.apart, self.typed, self.lookup = labels is not None, sources[0].typed, Names(sources[0].names)
        try:
            self._assign(target, like_target)
        except TableError as error:  # A column is often absent because the header was misread.
            notes = (note for source in sources for note in source.notes)
            raise TableError(" ".join([str(error), *notes])) from None

    def _assign(self, target: Any, like_target: Target | None) -> None:
        sources, options, like, first = self.sources, self.options, self.like, self.sources[0]
        if like:
            self.positions = [match_schema(source, like) for source in sources]
        else:
            self.positions = [self.lookup.exact, *(match_file(source, first) for source in sources[1:])]
        known = {position: name for name, position in self.positions[0].items()}
        self.names = [known.get(j) or self._free(name) for j, name in enumerate(first.names)]
        self.unnamed = {self.names[position] for position in first.blank}
        self.target = self._find_target(target, like_target)
        self.id = None if options.id is None else self._find(options.id, "id")
        self.carry = self._find_all(options.carry, "carry") | self._find_all(
            [self.by] if self.by else (), "by"
        )
        self.categorical = self._find_all(() if like else options.categorical, "categorical")
        self.text = self._find_all(() if like else options.text, "text")
        self.numeric = self._find_all(options.numeric, "numeric")
        self.keep = self._find_all(() if like else options.keep, "keep")
        drop = self._find_all(options.drop, "drop")
        if target is None and like_target and self.target in drop:
            self.target = None
        if like and self.id is None and like.id not in (self.target, *drop):
            self.id = like.id if all(like.id in found for found in self.positions) else None
        self._check_conflicts(drop, {column.name for column in like.columns} if like else set())
        for name in (
            drop - {self.id} if like else ()
        ):  # So a column that the store carries is empty in these rows.
            for positions in self.positions:
                positions.pop(name, None)
        self.label = None if first.label is None else self.names[first.label]
        unused = drop | self.carry | {self.target, self.label} | ({self.id} - self.keep)
        self.features = [name for name in self.names if name not in unused]

    def _check_conflicts(self, drop: set[str], trained: set[str]) -> None:
        given: dict[str, set[Any]] = {
            "target": {self.target},
            "id": {self.id},
            "drop": drop,
            "keep": self.keep,
        }
        given |= {
            "carry": self.carry,
            "categorical": self.categorical,
            "numeric": self.numeric,
            "text": self.text,
        }
        for keyword, others in _CONFLICTS.items():
            for other in others:
                if both := (given[keyword] & given[other]) - {None}:
                    first = "the target" if keyword == "target" else option(keyword)
                    raise TableError(f"Column {listing(both)} is both {first} and {option(other)}.")
        if both := trained & (drop | self.carry | {self.target}):
            raise TableError(
                f"Column {listing(both)} is in the layer already, so it cannot be dropped, be carried or "
                "be the target."
            )

    def is_present(self, name: str) -> bool:
        return any(name in positions for positions in self.positions)

    def holds_numbers(self, name: str) -> bool:
        """Whether the column has a numeric type in every source."""
        return all(
            found.get(name, -1) in source.numeric
            for source, found in zip(self.sources, self.positions, strict=True)
        )

    def _free(self, name: str) -> str:
        return self._free(f"{name}_") if name in self.positions[0] else name

    def _find(self, column: ColumnRef, keyword: str) -> str:
        if not self.sources[0].named and column in self.positions[0]:
            return str(column)
        position = self.lookup.resolve(column, keyword)
        name = self.names[position]
        for source, positions in zip(self.sources, self.positions, strict=True):
            if name not in positions:
                positions[name] = Names(source.names).resolve(self.lookup.names[position], keyword)
        return name

    def _find_all(self, columns: Sequence[ColumnRef], keyword: str) -> set[str]:
        return {self._find(column, keyword) for column in columns}

    def _find_target(self, target: Any, like_target: Target | None) -> str | None:
        like = self.like
        if self.apart:
            given = target.name if hasattr(target, "to_frame") else None  # Any library's Series.
            name = (
                like_target.name if like_target else given if isinstance(given, str) and given else "target"
            )
            if given is not None and given in self.positions[0] and not like:
                raise TableError(
                    f"The labels are named {quote(given)}, and so is a column of the table, which would give "
                    f"them away. Use {option('target', given)}, or take that column out."
                )
            return self._free(name)
        if target is not None:
            return self._find(target, "target")
        if (label := self.sources[0].label) is not None and (like_target or not like):
            return self._find(label + 1, "target")
        if like_target is None:
            return None
        has_it = [like_target.name in positions for positions in self.positions]
        if any(has_it) and not all(has_it):
            raise TableError(
                f"{self.sources[has_it.index(False)].origin} lacks the target {quote(like_target.name)}, "
                "which other files have. Add the column, with empty cells if need be."
            )
        if all(has_it):
            return like_target.name
        named = self.sources[0].named and self.lookup.find(like_target.name) is not None
        return self._find(like_target.name, "target") if named else None
