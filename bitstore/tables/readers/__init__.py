"""From whatever the user gave to sources of rows."""

import glob
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bitstore.errors import TableError
from bitstore.tables.inference.heading import Hints
from bitstore.tables.readers.base import Batch, Source
from bitstore.tables.readers.delimited import Delimited
from bitstore.tables.readers.libsvm import Libsvm, align, is_libsvm
from bitstore.tables.readers.memory import open_object
from bitstore.tables.readers.npy import Npy
from bitstore.tables.readers.parquet import Parquet
from bitstore.tables.readers.records import Arff, JsonLines, is_arff, is_json
from bitstore.tables.readers.streams import first_bytes, open_lines
from bitstore.tables.readers.workbook import Sheet, is_workbook
from bitstore.tables.schema import Column, Schema

__all__ = ["Batch", "Hints", "Source", "find_files", "open_sources"]


def find_files(given: Any) -> list[Path] | None:
    """The files meant by a path, folder or glob, or a list of them; None for a table in memory."""
    items = given if isinstance(given, list | tuple) else [given]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        return None
    return [path for item in items for path in _expand(Path(item).expanduser())]


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        found = [file for file in path.glob("[!._]*") if file.suffix in (".parquet", ".pq")]
        if not found:
            raise TableError(
                f"{path} is a folder with no Parquet files. Name the files, as in '{path}/*.csv'."
            )
    else:
        found = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not found:
        raise TableError(f"There is no file {path}.")
    for file in found:
        if not file.is_file():
            raise TableError(
                f"{file} is not a regular file. A table is read twice, so save it to a file first."
            )
        if not os.access(file, os.R_OK):
            raise TableError(f"There is no permission to read {file}.")
    # part2 comes before part10.
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def open_sources(given: Any, hints: Hints) -> list[Source]:
    files = find_files(given)
    if files is None:
        if isinstance(given, pd.Series) and hints.like and len(hints.like.columns) > 1:  # A frame's row.
            given = given.to_frame().T
        return [open_object(given)]
    first = _open_file(files[0], hints)
    # The first file shows the others where their header is.
    like = hints.like or Schema(
        tuple(Column(name, "number") for name in first.names), headerless=not first.named
    )
    sources = [first, *(_open_file(path, replace(hints, like=like)) for path in files[1:])]
    if sparse := [source for source in sources if isinstance(source, Libsvm)]:
        align(sparse, hints.like)
    return sources


def _open_file(path: Path, hints: Hints) -> Source:
    """A file's content tells its format, since names such as a1a or data.txt do not."""
    magic, encoding = first_bytes(path), hints.options.encoding
    if magic.startswith(b"PAR1"):
        return Parquet(path)
    if magic.startswith(b"\x93NUMPY"):
        return Npy(path)
    if is_workbook(path, magic):
        return Sheet(path, hints)
    with open_lines(path, encoding) as lines:
        head = lines.read(2**18)
    if len(re.findall(r"[\x00-\x08\x0e-\x19]", head)) > 2 + len(head) // 100:
        raise TableError(
            f"{path.name} is not in a format that can be read: delimited text, Parquet, Excel, ARFF, LIBSVM, "
            ".npy or JSON Lines. Save it as one of these."
        )
    first_lines = head.splitlines()
    if is_arff(first_lines):
        return Arff(path, encoding)
    if is_json(first_lines):
        return JsonLines(path, encoding)
    if hints.options.separator is None and is_libsvm(first_lines):
        return Libsvm(path, encoding)
    return Delimited(path, hints)
