"""Tables with an Arrow schema. They give the columns and types of the frame that they were made from."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells import holds_numbers, listing
from bitstore.tables.limits import check_width
from bitstore.tables.options import Hints
from bitstore.tables.source import BATCH_CELLS, RawBatch, Source, batch_rows

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@cache
def register_pandas_types() -> None:
    """Arrow knows periods and intervals only once pandas has converted one."""
    pa.array(pd.array([], "period[D]"))


def _leaves(field: pa.Field, path: tuple[int, ...] = ()) -> Iterator[tuple[pa.Field, tuple[int, ...]]]:
    if pa.types.is_struct(field.type):
        for position, child in enumerate(field.flatten()):
            yield from _leaves(child, (*path, position))
    else:
        yield field, path


class ArrowSource(Source):
    def set_schema(self, schema: pa.Schema, hints: Hints, categorical: Collection[str] = ()) -> None:
        """A struct gives columns such as `a.b`. A frame's index is a column only if it is asked for."""
        recorded = (schema.pandas_metadata or {}).get("index_columns", [])
        stored = [name for name in recorded if name in schema.names]
        unnamed = set(filter(_UNNAMED_INDEX.fullmatch, schema.names))
        index = {name for name in (*stored, *unnamed) if not hints.asks_for(name)}
        if index - unnamed and not hints.like:
            self.notes = [
                f"{listing(sorted(index - unnamed))} is left out, since it is the index of a frame. "
                "--keep uses it, and --id carries it to the outputs."
            ]
        leaves = [
            (leaf, (position, *path))
            for position, field in enumerate(schema)
            if field.name not in index
            for leaf, path in _leaves(field)
        ]
        check_width(len(leaves), self.origin)
        self.set_names([leaf.name for leaf, _ in leaves])
        self.paths = [path for _, path in leaves]
        """For each column, the position of its field in the schema, and then inside each struct."""
        self.categorical = {j for j, (leaf, _) in enumerate(leaves) if leaf.name in categorical}
        # Release 0.1 read a period in a file as its number.
        old = hints.like.number_index if hints.like and not hints.like.rules.typed_periods else ()
        self.ordinals = {
            j for j, (leaf, _) in enumerate(leaves) if leaf.name in old and "period" in str(leaf.type)
        }
        self.numeric = {j for j, (leaf, _) in enumerate(leaves) if holds_numbers(leaf)} - self.categorical

    def column(self, position: int, field_cells: pa.Array | pa.ChunkedArray) -> Any:
        """A column's cells, from those of its field in the schema."""
        _, *inner = self.paths[position]
        cells = pc.struct_field(field_cells, inner) if inner else field_cells
        if position in self.ordinals:
            return cells.cast(pa.int64())
        if position in self.categorical and not pa.types.is_dictionary(cells.type):
            return cells.dictionary_encode()
        return cells

    def _batch(self, rows: pa.Table | pa.RecordBatch, wanted: Sequence[int]) -> RawBatch:
        return RawBatch(len(rows), {j: self.column(j, rows.column(self.paths[j][0])) for j in wanted})


def _n_bytes(table: pa.Table) -> int:
    try:
        return table.nbytes
    except pa.ArrowException:  # Older versions cannot measure string views. This overrates a slice.
        return table.get_total_buffer_size()


class ArrowTable(ArrowSource):
    in_memory = True

    def __init__(self, table: pa.Table, hints: Hints) -> None:
        self.table, self.n_rows = table, len(table)
        self.set_schema(table.schema, hints)
        # Vectors and long texts count as several cells.
        self.row_cells = max(len(self.names), _n_bytes(table) // max(len(table), 1) // 8)
        self.working_bytes = 48 * min(BATCH_CELLS, len(table) * self.row_cells)

    def batches(self, wanted: Sequence[int]) -> Iterator[RawBatch]:
        step = batch_rows(self.row_cells)
        return (
            self._batch(self.table.slice(start, step), wanted) for start in range(0, len(self.table), step)
        )
