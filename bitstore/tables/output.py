"""Results as CSV or Parquet. A file appears only once it is whole."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bitstore.errors import TableError
from bitstore.io.outputs import check_file, output_path, whole_file
from bitstore.runtime import locally, map_tasks
from bitstore.tables.cells.arrays import as_cells, decoded, holds_numbers, is_text_type
from bitstore.tables.cells.numbers import is_number

Destination = str | os.PathLike[str] | None
"""A path; None or "-" for CSV on standard output."""
Rows: TypeAlias = pd.DataFrame | pa.RecordBatch

_TEXTS = pa.list_(pa.string())
_PARQUET = (".parquet", ".pq")
_OTHER_FORMATS = re.compile(r"(?i)\.(?:xlsx?|ods|jsonl?|npy|zarr|gz|bz2|xz|zst|zip)")
_CELLS_AT_ONCE = 2**16
WORKER_BYTES = 2**25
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


def write_table(path: Destination, frames: Iterable[Rows], overwrite: bool = False, workers: int = 1) -> None:
    """Write the frames one after another, as Parquet if the name says so and otherwise as CSV.

    Each worker formats CSV in `WORKER_BYTES`.
    """
    if path is None or str(path) == "-":
        _write_csv(sys.stdout, frames, ",", workers)
        return
    check_output(path, overwrite)
    suffix = Path(path).suffix.lower()
    with whole_file(Path(path), overwrite, TableError) as draft:
        if suffix in _PARQUET:
            _write_parquet(draft, frames)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                _write_csv(file, frames, "\t" if suffix == ".tsv" else ",", workers)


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


def _write_csv(file: IO[str], frames: Iterable[Rows], separator: str, workers: int) -> None:
    """Arrow formats the cells, several times faster than pandas. Its own writer would quote all text."""
    terminal = file.isatty()

    def pieces() -> Iterator[Rows]:
        for index, rows in enumerate(frames):
            names = rows.columns if isinstance(rows, pd.DataFrame) else rows.column_names
            if index == 0:
                yield pd.DataFrame([list(map(str, names))])
            step = max(1, _CELLS_AT_ONCE // len(names))
            yield from (rows[start : start + step] for start in range(0, len(rows), step))

    if workers == 1:  # `map_tasks` would hold the job that makes the frames to one BLAS thread.
        file.writelines(_lines(rows, separator, terminal) for rows in pieces())
        return
    with locally():
        texts = map_tasks(_lines, pieces(), separator, terminal, workers=workers, ahead=2)
    with closing(texts):
        file.writelines(texts)


def _lines(rows: Rows, separator: str, terminal: bool) -> str:
    columns = [column for _, column in rows.items()] if isinstance(rows, pd.DataFrame) else rows.columns
    cells = (_as_text(column, separator, terminal) for column in columns)
    lines = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
    if len(columns) == 1:  # A row of one missing cell must not look like an empty line.
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py() + "\n"


def _as_text(column: pd.Series | pa.Array, separator: str, terminal: bool) -> pa.Array:
    if isinstance(column, pd.Series) and column.dtype.kind in "iufM":
        column = as_cells(column)
    if isinstance(column, pa.Array):
        if is_text_type((column := decoded(column)).type):
            return _escaped(column.cast(pa.string()), separator, terminal)
        if holds_numbers(column):
            return _numbers_as_text(column)
        if pa.types.is_timestamp(column.type) and not column.type.tz:
            return _times_as_text(column)
        column = _printable(column)
    text = pa.array(column.astype(str), pa.string(), from_pandas=True)
    text = pc.if_else(column.notna().to_numpy(), text, pa.scalar(None, pa.string()))
    return text if column.dtype.kind in "bmM" else _escaped(as_cells(text), separator, terminal)


def _numbers_as_text(numbers: pa.Array) -> pa.Array:
    """Whole floats keep their point, so that they are read back as floats."""
    if pa.types.is_integer(numbers.type):
        return numbers.cast(pa.string())
    values = numbers.to_numpy(zero_copy_only=False)
    text = pa.array(values, from_pandas=True).cast(pa.string())
    if (is_whole := values == np.trunc(values)).any():
        whole = text.filter(is_whole := pa.array(is_whole))
        lacks_point = pc.ascii_is_decimal(pc.ascii_ltrim(whole, "-"))
        whole = pc.if_else(lacks_point, pc.binary_join_element_wise(whole, ".0", ""), whole)
        text = pc.replace_with_mask(text, is_whole, whole)
    return text


def _times_as_text(times: pa.Array) -> pa.Array:
    """With no more digits than the finest of them needs."""
    for unit in ("s", "ms", "us"):
        with suppress(pa.ArrowInvalid):
            times = times.cast(pa.timestamp(unit))
            break
    are_days = times.type.unit == "s" and not (times.view(pa.int64()).drop_null().to_numpy() % 86_400).any()
    return (times.cast(pa.date32()) if are_days else times).cast(pa.string())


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
