"""Results as CSV or Parquet. A file appears only once it is whole."""

import csv
import os
import re
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bitstore.errors import TableError
from bitstore.runtime.outputs import check_file, whole_file

Destination = str | os.PathLike[str] | None
"""A path; None or "-" for CSV on standard output."""

_PARQUET = (".parquet", ".pq")
_UNWRITTEN = (
    ".xlsx",
    ".xls",
    ".ods",
    ".json",
    ".jsonl",
    ".npy",
    ".zarr",
    ".gz",
    ".bz2",
    ".xz",
    ".zst",
    ".zip",
)
_FORMULA = re.compile(r"\s*[-+=@]")
_HARMLESS = re.compile(r"\s*(?:[-+=@]+|[-+](?:\d[\d.,]*|[.,]\d+)(?:[eE][-+]?\d+)?%?)\s*")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _is_stdout(path: Destination) -> bool:
    return path is None or str(path) == "-"


def check_output(path: Destination, overwrite: bool = False) -> None:
    """Refuse, before the work starts, a path that `write_table` would refuse."""
    if path is None or _is_stdout(path):
        return
    path = Path(path)
    if path.suffix.lower() in _UNWRITTEN:
        raise TableError(
            f"Results are written as CSV or Parquet, so name the file .csv or .parquet, not {path.name}."
        )
    check_file(path, overwrite, TableError)


def write_table(path: Destination, frames: Iterable[pd.DataFrame], overwrite: bool = False) -> None:
    """Write the frames one after another, as Parquet if the name says so and otherwise as CSV."""
    if path is None or _is_stdout(path):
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


def _write_parquet(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables, pa.table({}))
    # A column that starts with nothing but None has no type yet.
    schema = pa.schema(f.with_type(pa.string()) if f.type == pa.null() else f for f in first.schema)
    with pq.ParquetWriter(path, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(schema))


def _write_csv(file: IO[str], frames: Iterable[pd.DataFrame], separator: str) -> None:
    terminal = file.isatty()

    def inert(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        if terminal:
            cell = _CONTROL.sub(lambda control: repr(control[0])[1:-1], cell)
        return f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell

    for index, frame in enumerate(frames):
        safe, texts = frame.rename(columns=inert), list(frame.columns)
        for position, dtype in enumerate(frame.dtypes):
            if dtype.kind not in "biufmM":
                column = frame.iloc[:, position].astype(object)
                texts += (cells := list(column.unique()))
                if changed := {cell: inert(cell) for cell in cells if inert(cell) is not cell}:
                    safe.isetitem(position, column.map(changed).fillna(column))
        # The writer would leave a carriage return bare, and it would start a new row.
        quoting = csv.QUOTE_ALL if any("\r" in str(text) for text in texts) else csv.QUOTE_MINIMAL
        safe.to_csv(file, sep=separator, header=index == 0, index=False, lineterminator="\n", quoting=quoting)
