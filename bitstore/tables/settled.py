"""What a scan found out, and its JSON form, with which a resumed job needs no second scan."""

from dataclasses import asdict, dataclass
from typing import Any

from bitstore.errors import TableError
from bitstore.tables.levels import Coder
from bitstore.tables.parts import Mark, Recipe
from bitstore.tables.schema import DATE_ORDERS, DECIMAL_MARKS, MISSING, Schema, Target


@dataclass(frozen=True)
class Settled:
    schema: Schema
    styles: dict[str, str]
    """Of the columns of numbers or dates that have text, a regression target among them."""
    target: Target | None
    label_codes: dict[str, int]
    """The code of every spelling of a label that the table has."""
    extents: list[tuple[int, list[Mark]]]
    """For each piece of the table, its number of rows and the places from which it can be read."""
    row_cells: float | None
    """For a sparse table, the most cells that a batch stores for each row."""
    notes: list[str]
    remarks: dict[str, tuple[str, str]]

    def recipe(self, id_name: str | None) -> Recipe:
        columns, target = self.schema.columns, self.target
        numbers = {column.name: self.styles.get(column.name, ".") for column in columns if column.is_numeric}
        coders = {column.name: Coder.of(column) for column in columns if not column.is_numeric}
        if target is None:
            return Recipe(numbers, coders, id_name=id_name)
        reader = self.styles[target.name] if target.task == "regression" else Coder(self.label_codes)
        return Recipe(numbers, coders, target.name, reader, id_name)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"schema": self.schema.to_json(), "target": self.target and asdict(self.target)}

    @classmethod
    def from_json(cls, record: Any) -> "Settled":
        try:
            about = record["target"]
            target = about and Target(about["name"], about["task"], tuple(about["labels"]))
            settled = cls(
                Schema.from_json(record["schema"]),
                dict(record["styles"]),
                target,
                dict(record["label_codes"]),
                [(int(n), [(int(row), int(line)) for row, line in marks]) for n, marks in record["extents"]],
                record["row_cells"] and float(record["row_cells"]),
                list(map(str, record["notes"])),
                {name: (str(kind), str(remark)) for name, (kind, remark) in record["remarks"].items()},
            )
            codes = range(MISSING, len(target.labels) if target else 0)
            sound = all(code in codes for code in settled.label_codes.values())
            sound &= set(settled.styles.values()) <= {*DECIMAL_MARKS, *DATE_ORDERS}
            settled.recipe(None)
        except (KeyError, TypeError, ValueError, AttributeError):
            sound = False
        if not sound:
            raise TableError("The record of how the table was read is damaged.")
        return settled
