"""What a scan found out, and its JSON form, with which a resumed job needs no second scan."""

from dataclasses import asdict, dataclass
from typing import Any

from bitstore.errors import TableError
from bitstore.schema import MISSING, STYLES, Column, Schema, Target
from bitstore.tables.blocks.table import Mark


@dataclass(frozen=True)
class Summary:
    schema: Schema
    styles: dict[str, str]
    """The decimal mark or date order of this table's columns, a regression target among them."""
    target: Target | None
    target_reading: dict[str, int] | Column | None
    """The code of every spelling of a label that the table has, or the column of a regression target."""
    extents: list[tuple[int, list[Mark]]]
    """For each piece of the table, its number of rows and the places from which it can be read."""
    row_cells: float | None
    """For a sparse table, the most cells that a batch stores for each row."""
    cell_bytes: dict[str, int]
    notes: list[str]
    remarks: dict[str, tuple[str, str]]

    def to_json(self) -> dict[str, Any]:
        reading = self.target_reading
        return vars(self) | {
            "schema": self.schema.to_json(),
            "target": self.target and asdict(self.target),
            "target_reading": reading.to_json() if isinstance(reading, Column) else reading,
        }

    @classmethod
    def from_json(cls, record: Any) -> "Summary":
        try:
            about, reading = record["target"], record["target_reading"]
            target = about and Target(about["name"], about["task"], tuple(about["labels"]))
            if target:
                reading = Column.from_json(reading) if target.task == "regression" else dict(reading)
            summary = cls(
                Schema.from_json(record["schema"]),
                dict(record["styles"]),
                target,
                reading,
                [(int(n), [(int(row), int(line)) for row, line in marks]) for n, marks in record["extents"]],
                record["row_cells"] and float(record["row_cells"]),
                {name: int(size) for name, size in record["cell_bytes"].items()},
                list(map(str, record["notes"])),
                {name: (str(kind), str(remark)) for name, (kind, remark) in record["remarks"].items()},
            )
            sound = set(summary.styles.values()) <= set(STYLES)
            if isinstance(reading, dict):
                sound &= all(code in range(MISSING, len(target.labels)) for code in reading.values())
        except (KeyError, TypeError, ValueError, AttributeError):
            sound = False
        if not sound:
            raise TableError("The record of how the table was read is damaged.")
        return summary
