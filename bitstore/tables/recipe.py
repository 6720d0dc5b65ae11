"""Every guess about how a table is read, as plain data. Whoever keeps it need never guess again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bitstore.errors import TableError
from bitstore.schema import MISSING, STYLES, Column, Schema, Target
from bitstore.tables.source import SourceLayout

Mark = tuple[int, int]
"""A row, and the line of the file on which it starts."""


@dataclass(frozen=True)
class FileRecipe:
    """Where one file, or a table in memory, has its rows and columns."""

    layout: SourceLayout
    n_rows: int
    marks: Sequence[Mark]
    """The places from which a text file can be read without parsing what is above them."""
    renamed: Mapping[str, int]
    """The positions of the columns that have another name in the file, or none."""
    skipped: Sequence[int]
    """The positions that are not read under the file's name for them."""

    def positions(self, names: Sequence[str]) -> dict[str, int]:
        """Where the columns are that are read, if the file has these names."""
        skipped = set(self.skipped)
        return {name: place for place, name in enumerate(names) if place not in skipped} | dict(self.renamed)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"layout": self.layout.to_json()}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "FileRecipe":
        return cls(
            SourceLayout.from_json(record["layout"]),
            int(record["n_rows"]),
            [(int(row), int(line)) for row, line in record["marks"]],
            {name: int(place) for name, place in record["renamed"].items()},
            list(map(int, record["skipped"])),
        )


@dataclass(frozen=True)
class TargetRecipe:
    name: str
    codes: Mapping[str, int] = field(default_factory=dict)
    """For classes, the code of each spelling of a label that the table has."""
    column: Column | None = None
    """For regression, its numbers or dates."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"column": self.column and self.column.to_json()}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "TargetRecipe":
        codes = {text: int(code) for text, code in record["codes"].items()}
        return cls(str(record["name"]), codes, record["column"] and Column.from_json(record["column"]))


@dataclass(frozen=True)
class SourceRecipe:
    """What reading one set of files needs beside the schema. It holds no cell of a feature."""

    files: Sequence[FileRecipe]
    styles: Mapping[str, str]
    """The decimal mark or date order of the columns in these files, the target among them."""
    target: TargetRecipe | None
    id: str | None
    from_pandas: bool
    """Whether a null may have been a word such as None, before pandas read it."""
    row_cells: float | None
    """For a sparse table, the most cells that a batch stores for each row."""
    cell_bytes: Mapping[str, int]
    """For columns of text or lists, the most bytes that a batch has for each row."""

    def to_json(self) -> dict[str, Any]:
        files = [file.to_json() for file in self.files]
        return vars(self) | {"files": files, "target": self.target and self.target.to_json()}

    @classmethod
    def from_json(cls, record: Any) -> "SourceRecipe":
        try:
            recipe = cls(
                list(map(FileRecipe.from_json, record["files"])),
                dict(record["styles"]),
                record["target"] and TargetRecipe.from_json(record["target"]),
                record["id"] and str(record["id"]),
                bool(record["from_pandas"]),
                record["row_cells"] and float(record["row_cells"]),
                {name: int(size) for name, size in record["cell_bytes"].items()},
            )
            sound = set(recipe.styles.values()) <= set(STYLES)
        except (KeyError, TypeError, ValueError, AttributeError, TableError):
            sound = False
        if not sound:
            raise _damaged()
        return recipe


@dataclass(frozen=True)
class Recipe:
    """A layer keeps the schema, and a store also keeps the `source` of each batch.

    To read a batch again, the schema and the target may be later ones, with more levels or classes.
    """

    schema: Schema
    target: Target | None
    source: SourceRecipe
    notes: Sequence[str] = ()
    """What the user should know about how the table is read."""
    remarks: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Each column's type and a comment, in the table's order; those that are left out too."""

    def __post_init__(self) -> None:
        if self.target and self.source.target:
            codes = range(MISSING, len(self.target.labels))
            if not all(code in codes for code in self.source.target.codes.values()):
                raise _damaged()


def _damaged() -> TableError:
    return TableError("The record of how the table was read is damaged.")
