"""Finding columns: the one that a user names, and those of a training table in a new one."""

from collections.abc import Sequence
from functools import cached_property

from bitstore.errors import TableError
from bitstore.schema import Schema
from bitstore.tables.cells import listing, quote
from bitstore.tables.names import name_key
from bitstore.tables.options import ColumnRef
from bitstore.tables.source import Source

Positions = dict[str, int]
"""Where a source has each of the table's columns."""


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

    def resolve(self, column: ColumnRef, flag: str) -> int:
        """The position from 0 of a column that is given by its name, or else by its position from 1."""
        position = self.find(str(column))
        if position is None and str(column).isdecimal() and 1 <= int(column) <= len(self.names):
            position = int(column) - 1
        if position is None:
            raise TableError(
                f"{flag} {quote(column)} is not a column. Give one of {listing(self.names, 60)}, "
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
        found = {name: position for name in layout if (position := names.find(name)) is not None}
        absent = [name for name in needed if name not in found]
        if len({found.get(name) for name in needed}) == len(needed) and not absent:
            return found
        if not like.headerless:
            raise TableError(
                f"The layer needs {listing(absent or needed)}, which {source.origin} lacks. It has "
                f"{listing(source.names, 30)}. Add or rename the columns"
                + ("." if source.typed or found else "; if the file has no header, use --no-header.")
            )
    width = len(source.names)
    for order in (layout, [name for name in layout if name != like.target], needed):
        if len(order) <= width and all(position in source.blank for position in range(len(order), width)):
            return {name: position for position, name in enumerate(order)}
    expected = f"{len(layout)}, or {len(layout) - 1} without the target" if like.target else len(layout)
    raise TableError(
        f"With no names to go by, columns are matched by position, but {source.origin} has {width} "
        f"where the training table had {expected}. Give the same columns in the same order."
    )
