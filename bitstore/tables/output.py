"""Results as CSV or Parquet. A file appears only once it is whole."""

import json
import os
import re
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bitstore.errors import TableError
from bitstore.io.outputs import check_file, output_path, whole_file
from bitstore.tables.cells.arrays import as_cells, decoded, is_text_type
from bitstore.tables.cells.numbers import is_number

Destination = str | os.PathLike[str] | None
"""A path; None or "-" for CSV on standard output."""
Rows: TypeAlias = pd.DataFrame | pa.RecordBatch

_TEXTS = pa.list_(pa.string())
_PARQUET = (".parquet", ".pq")
_OTHER_FORMATS = re.compile(r"(?i)\.(?:xlsx?|ods|jsonl?|npy|zarr|gz|bz2|xz|zst|zip)")
_CELLS_AT_ONCE = 2**17
_FORMULA = re.compile(r"\s*[-+=@]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def check_output(path: Destination, overwrite: bool = False) -> None:
    """Refuse, before the work starts, a path that `write_table` would refuse."""
    if path is None or str(path) == "-":
        return
    path = output_path(path, TableError)
    if _OTHER_FORMATS.fullmatch(path.suffix):
        raise TableError(
            f"Results are written as CSV or Parquet, so name the file .csv or .parquet, not {path.name}."
        )
    check_file(path, overwrite, TableError)


def write_table(path: Destination, frames: Iterable[Rows], overwrite: bool = False) -> None:
    """Write the frames one after another, as Parquet if the name says so and otherwise as CSV."""
    if path is None or str(path) == "-":
        _write_csv(sys.stdout, frames, ",")
        return
    check_output(path, overwrite)
    suffix = Path(path).suffix.lower()
    with whole_file(Path(path), overwrite, TableError) as draft:
        if suffix in _PARQUET:
            _write_parquet(draft, frames)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                _write_csv(file, frames, "\t" if suffix == ".tsv" else ",")


def _write_parquet(path: Path, frames: Iterable[Rows]) -> None:
    tables = map(_as_arrow, frames)
    first = next(tables, pa.table({}))
    # A column that starts with nothing but None has no type yet.
    schema = pa.schema(f.with_type(pa.string()) if f.type == pa.null() else f for f in first.schema)
    with pq.ParquetWriter(path, schema.with_metadata(first.schema.metadata or {})) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(schema))


def _as_arrow(rows: Rows) -> pa.Table:
    if isinstance(rows, pd.DataFrame):
        return pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
    return pa.Table.from_batches([rows])


def as_printable(rows: Rows) -> pd.DataFrame:
    """A frame in which integers stay whole beside missing ones, and lists are text that can be read again."""
    if isinstance(rows, pd.DataFrame):
        return rows
    return pd.DataFrame(dict(zip(rows.column_names, map(_printable, rows.columns), strict=True)))


def _printable(cells: pa.Array) -> pd.Series:
    cells = decoded(cells)
    if pa.types.is_list(cells.type):
        if is_text_type(cells.type.value_type):
            lists = cells.to_pylist()
            cells = pa.array(None if each is None else json.dumps(each, ensure_ascii=False) for each in lists)
        else:
            cells = pc.binary_join_element_wise("[", pc.binary_join(cells.cast(_TEXTS), ", "), "]", "")
    return cells.to_pandas(types_mapper=pd.ArrowDtype if pa.types.is_integer(cells.type) else None)


def _write_csv(file: IO[str], frames: Iterable[Rows], separator: str) -> None:
    """Arrow formats the cells, several times faster than pandas. Its own writer would quote all text."""
    terminal = file.isatty()

    def write(columns: list[pa.Array]) -> None:
        rows = pc.binary_join_element_wise(*columns, separator, null_handling="replace").to_pylist()
        # A row of one missing cell must not look like an empty line.
        file.write("".join(f"{row}\n" if row else '""\n' for row in rows))

    for index, frame in enumerate(map(as_printable, frames)):
        if index == 0:
            write([_escaped(pa.array([str(name)]), separator, terminal) for name in frame.columns])
        step = max(1, _CELLS_AT_ONCE // frame.shape[1])
        for start in range(0, len(frame), step):
            rows = frame[start : start + step]
            write([_as_text(column, separator, terminal) for _, column in rows.items()])


def _as_text(column: pd.Series, separator: str, terminal: bool) -> pa.Array:
    if column.dtype.kind in "iuf":
        text = as_cells(column).cast(pa.string())
        if column.dtype.kind == "f":  # Whole floats keep their point, so that they are read back as floats.
            whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
            text = pc.if_else(whole, pc.binary_join_element_wise(text, ".0", ""), text)
        return text
    text = pa.array(column.astype(str), pa.string(), from_pandas=True)
    text = pc.if_else(column.notna().to_numpy(), text, pa.scalar(None, pa.string()))
    return text if column.dtype.kind in "bmM" else _escaped(as_cells(text), separator, terminal)


def _escaped(text: pa.Array, separator: str, terminal: bool) -> pa.Array:
    """Quote the cells for CSV, and guard against formula injection and terminal control characters."""
    special = re.compile(f'["\r\n{separator}]')

    def escape(cell: str) -> str:
        if terminal:
            cell = _CONTROL.sub(lambda control: repr(control[0])[1:-1], cell)
        if _FORMULA.match(cell) and cell.strip().strip("-+=@") and not is_number(cell.strip()):
            cell = f"'{cell}"
        return '"' + cell.replace('"', '""') + '"' if special.search(cell) else cell

    suspect = pc.match_substring_regex(text, rf'^[\pZ\pC]*[-+=@]|[\p{{Cc}}"{separator}]').fill_null(False)
    if not suspect.true_count:
        return text
    return pc.replace_with_mask(text, suspect, pa.array(map(escape, text.filter(suspect).to_pylist())))
