"""Results as CSV or Parquet. A file appears only once it is whole."""

import os
import re
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bitstore.errors import TableError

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
    if path.exists() and not path.is_file():
        raise TableError(f"{path} is not a regular file. Name a file, or - for standard output.")
    if path.exists() and not overwrite:
        raise TableError(f"{path} exists. Choose another name, or replace it with --overwrite.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise TableError(f"The folder {path.parent} does not exist, or cannot be written to.")


def write_table(path: Destination, frames: Iterable[pd.DataFrame], overwrite: bool = False) -> None:
    """Write the frames one after another, as Parquet if the name says so and otherwise as CSV."""
    if path is None or _is_stdout(path):
        _write_csv(sys.stdout, frames, ",")
        return
    check_output(path, overwrite)
    suffix, final = Path(path).suffix.lower(), Path(path).resolve()
    draft = final.with_name(f".{uuid4().hex}.partial")
    try:
        if suffix in _PARQUET:
            _write_parquet(draft, frames)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                _write_csv(file, frames, "\t" if suffix == ".tsv" else ",")
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        check_output(path, overwrite)
        if final.exists():
            draft.chmod(final.stat().st_mode)
        draft.replace(final)
    except OSError as error:
        raise TableError(
            f"Could not write {path}: {error.strerror or error}. Nothing was replaced."
        ) from None
    finally:
        draft.unlink(missing_ok=True)


def _write_parquet(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables, pa.table({}))
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_csv(file: IO[str], frames: Iterable[pd.DataFrame], separator: str) -> None:
    terminal = file.isatty()

    def inert(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        if terminal:
            cell = _CONTROL.sub(lambda control: repr(control[0])[1:-1], cell)
        return f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell

    for index, frame in enumerate(frames):
        safe = frame.rename(columns=inert)
        for position, dtype in enumerate(frame.dtypes):
            if dtype.kind not in "biufmM":
                column = frame.iloc[:, position].astype(object)
                changed = {cell: inert(cell) for cell in column.unique() if inert(cell) is not cell}
                if changed:
                    safe.isetitem(position, column.map(changed).fillna(column))
        safe.to_csv(file, sep=separator, header=index == 0, index=False, lineterminator="\n")
