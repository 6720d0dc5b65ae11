"""The role that the options give each column: the target, the id, a feature, carried, or none."""

from collections.abc import Sequence
from typing import Any

from bitstore.errors import TableError
from bitstore.schema import Schema, Target
from bitstore.tables.cells import listing, quote
from bitstore.tables.inference.identifiers import is_id_name, is_index_name
from bitstore.tables.options import ColumnRef, ReadOptions
from bitstore.tables.scanning.matching import Names, match_file, match_schema
from bitstore.tables.source import Source


class Roles:
    """Columns are named as in the training table if there is one, and otherwise as in the first source."""

    def __init__(
        self,
        sources: list[Source],
        target: Any,
        apart: bool,
        like: Schema | None,
        like_target: Target | None,
        options: ReadOptions,
    ) -> None:
        """`apart` says that `target` holds the labels themselves."""
        first = sources[0]
        self.sources, self.apart, self.lookup = sources, apart, Names(first.names)
        if like:
            self.positions = [match_schema(source, like) for source in sources]
        else:
            self.positions = [self.lookup.exact, *(match_file(source, first) for source in sources[1:])]
        known = {position: name for name, position in self.positions[0].items()}
        self.names = [known.get(j) or self._free(name) for j, name in enumerate(first.names)]
        self.unnamed = {self.names[position] for position in first.blank}
        self.target = self._find_target(target, apart, like, like_target)
        self.id = None if options.id is None else self._find(options.id, "--id")
        if (
            like
            and self.id is None
            and like.id != self.target
            and all(like.id in found for found in self.positions)
        ):
            self.id = like.id
        self.carry = self._find_all(options.carry, "--carry")
        self.categorical = self._find_all(() if like else options.categorical, "--categorical")
        self.text = self._find_all(() if like else options.text, "--text")
        self.numeric = self._find_all(options.numeric, "--numeric")
        self.keep = self._find_all(() if like else options.keep, "--keep")
        drop = self._find_all(options.drop, "--drop")
        if target is None and like_target and self.target in drop:
            self.target = None
        self._check_conflicts(drop, {column.name for column in like.columns} if like else set())
        self.label = None if first.label is None else self.names[first.label]
        unused = drop | self.carry | {self.target, self.label} | ({self.id} - self.keep)
        self.features = [name for name in self.names if name not in unused]

    def _check_conflicts(self, drop: set[str], trained: set[str]) -> None:
        target, id_name = {self.target} - {None}, {self.id} - {None}
        for both, conflict in (
            (self.categorical & self.numeric, "both --categorical and --numeric"),
            (self.text & (self.categorical | self.numeric), "both --text and --categorical or --numeric"),
            (self.keep & drop, "both --keep and --drop"),
            (self.carry & (drop | self.keep | id_name), "both --carry and --drop, --keep or --id"),
            (target & (drop | self.keep | id_name), "both the target and --drop, --keep or --id"),
            (target & (self.carry | self.text), "both the target and --carry or --text"),
            (
                trained & (drop | target | self.carry),
                "in the layer already, so it cannot be dropped, be carried or be the target",
            ),
        ):
            if both:
                raise TableError(f"Column {listing(both)} is {conflict}.")

    def is_present(self, name: str) -> bool:
        return any(name in positions for positions in self.positions)

    def is_index(self, name: str) -> bool:
        """Whether the column has no name, as the index that pandas and R write has none."""
        return is_index_name(name) or (name in self.unnamed and self.sources[0].named)

    def is_named_as_id(self, name: str) -> bool:
        return self.is_index(name) or is_id_name(name)

    def holds_numbers(self, name: str) -> bool:
        """Whether the column has a numeric type in every source."""
        return all(
            found.get(name, -1) in source.numeric
            for source, found in zip(self.sources, self.positions, strict=True)
        )

    def _free(self, name: str) -> str:
        return self._free(f"{name}_") if name in self.positions[0] else name

    def _find(self, column: ColumnRef, flag: str) -> str:
        if not self.sources[0].named and column in self.positions[0]:
            return str(column)
        position = self.lookup.resolve(column, flag)
        name = self.names[position]
        for source, positions in zip(self.sources, self.positions, strict=True):
            if name not in positions:
                positions[name] = Names(source.names).resolve(self.lookup.names[position], flag)
        return name

    def _find_all(self, columns: Sequence[ColumnRef], flag: str) -> set[str]:
        return {self._find(column, flag) for column in columns}

    def _find_target(
        self, target: Any, apart: bool, like: Schema | None, like_target: Target | None
    ) -> str | None:
        if apart:
            given = target.name if hasattr(target, "to_frame") else None  # Any library's Series.
            name = (
                like_target.name if like_target else given if isinstance(given, str) and given else "target"
            )
            if given is not None and given in self.positions[0] and not like:
                raise TableError(
                    f"The labels are named {quote(given)}, and so is a column of the table, which would give "
                    f"them away. Use target={given!r}, or take that column out."
                )
            return self._free(name)
        if target is not None:
            return self._find(target, "--target")
        if (label := self.sources[0].label) is not None and (like_target or not like):
            return self._find(label + 1, "--target")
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
        return self._find(like_target.name, "--target") if named else None
