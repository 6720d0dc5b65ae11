"""One reader for each format. `open_sources` picks them for whatever the user gave."""

import re
from dataclasses import replace
from typing import Any

from bitstore.errors import TableError
from bitstore.io.downloads import is_download
from bitstore.schema import Column, Schema
from bitstore.tables.options import Hints
from bitstore.tables.readers.arff import Arff, is_arff
from bitstore.tables.readers.delimited import Delimited
from bitstore.tables.readers.files import TableFile, find_files
from bitstore.tables.readers.json_records import JsonRecords, is_json
from bitstore.tables.readers.libsvm import Libsvm, align, check_matrix_width, is_libsvm
from bitstore.tables.readers.memory import open_object
from bitstore.tables.readers.npy import Npy
from bitstore.tables.readers.parquet import Parquet
from bitstore.tables.readers.spool import Spool
from bitstore.tables.readers.streams import first_bytes, open_lines
from bitstore.tables.readers.workbook import Sheet, is_workbook
from bitstore.tables.source import RawBatch, Source

__all__ = ["Hints", "RawBatch", "Source", "TableFile", "find_files", "open_sources"]

_CONTROL = bytes([*range(0x09), *range(0x0E, 0x1A)])


def open_sources(given: Any, hints: Hints) -> list[Source]:
    files = find_files(given)
    if files is None:
        source = open_object(given, hints)
        check_matrix_width(source, hints.like)
        return [source]
    spool = Spool()
    first = _open_file(files[0], hints, spool)
    # The first file shows the others where their header is.
    like = hints.like or Schema(
        tuple(Column(name, "number") for name in first.names), headerless=not first.named
    )
    later = replace(hints, like=like)
    sources = [first, *(_open_file(file, later, spool) for file in files[1:])]
    if sparse := [source for source in sources if isinstance(source, Libsvm)]:
        align(sparse, hints)
    for file, source in zip(files, sources, strict=True):
        source.portable &= not is_download(file.path)
    return sources


def _open_file(file: TableFile, hints: Hints, spool: Spool) -> Source:
    """A file's content tells its format, since names such as a1a or data.txt do not."""
    path, magic, encoding = file.path, first_bytes(file.path), hints.options.encoding
    if magic.startswith(b"PAR1"):
        return Parquet(file, hints)
    if magic.startswith(b"\x93NUMPY"):
        return Npy(path)
    if is_workbook(path, magic):
        return Sheet(path, hints)
    with open_lines(path, encoding, errors="replace") as lines:
        head = lines.file.read(2**18)
    data = head.encode(errors="replace")
    if len(data) - len(data.translate(None, _CONTROL)) > 2 + len(head) // 100:
        raise TableError(
            f"{path.name} is not in a format that can be read: delimited text, Parquet, Excel, ARFF, LIBSVM, "
            ".npy or JSON. Save it as one of these. If it is UTF-16 text with no byte-order mark, use "
            "--encoding utf-16-le or utf-16-be."
        )
    if re.match(r"(?i)\s*<(?:!doctype html|html|\?xml)", head):
        raise TableError(
            f"{path.name} is a web page or XML, not a table. Use the address of the raw file, or save the "
            "table as CSV."
        )
    first_lines = head.splitlines()
    if is_arff(first_lines):
        return Arff(path, encoding)
    if is_json(head):
        return JsonRecords(path, encoding, spool)
    if hints.options.separator is None and is_libsvm(first_lines, cut=len(head) == 2**18):
        return Libsvm(path, encoding)
    return Delimited(path, hints)
