"""One reader for each format. `open_sources` picks them for whatever the user gave."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from bitstore.errors import TableError
from bitstore.io.downloads import is_download
from bitstore.messages import option
from bitstore.schema import Column, Schema
from bitstore.tables.layout.footer import WithoutFooter, cut_total, refuse_subtotals
from bitstore.tables.readers.arff import Arff, is_arff
from bitstore.tables.readers.arrow import Parquet
from bitstore.tables.readers.delimited import Delimited
from bitstore.tables.readers.files import TableFile, find_files, first_bytes, open_lines
from bitstore.tables.readers.json_records import JsonRecords, is_json
from bitstore.tables.readers.libsvm import Libsvm, align, check_matrix_width, is_libsvm
from bitstore.tables.readers.memory import Npy
from bitstore.tables.readers.spool import Spool
from bitstore.tables.readers.streams import open_data
from bitstore.tables.readers.workbook import Sheet, is_workbook
from bitstore.tables.source import Format, Hints, RawBatch, Source, SourceLayout

__all__ = ["Hints", "RawBatch", "Source", "SourceLayout", "TableFile", "find_files", "open_sources"]

_CONTROL = bytes([*range(0x09), *range(0x0E, 0x1A)])
_HEAD = 2**18


def open_sources(given: Any, hints: Hints, layouts: Sequence[SourceLayout] | None = None) -> list[Source]:
    """A source for each file, or one for a table in memory.

    With `layouts`, which these sources had before, nothing is guessed. Otherwise each source finds its own
    `layout`, which is complete once the source has been read to its end.
    """
    files = find_files(given)
    if layouts is not None and len(layouts) != len(files or [given]):
        raise TableError("The table does not have as many files as when it was first read.")
    if files is None:
        sources = [open_data(given, hints)]
        check_matrix_width(sources[0], hints.like)
    else:
        sources = _open_files(files, hints, layouts)
    if layouts is None:
        return _without_totals(sources, hints)
    return [
        WithoutFooter(source, layout.n_footer_rows) if source.typed and layout.n_footer_rows else source
        for source, layout in zip(sources, layouts, strict=True)
    ]


def _open_files(files: list[TableFile], hints: Hints, layouts: Sequence[SourceLayout] | None) -> list[Source]:
    spool, sources, file_hints = Spool(), list[Source](), hints
    for file, layout in zip_longest(files, layouts or ()):
        sources.append(source := _open_file(file, file_hints, layout, spool))
        source.portable &= not is_download(file.path)
        if file_hints.like is None and len(files) > 1:  # The first file's names show the others' headers.
            columns = tuple(Column(name, "category") for name in source.names)
            file_hints = replace(hints, like=Schema(columns, headerless=not source.named))
    if layouts is None and (sparse := [source for source in sources if isinstance(source, Libsvm)]):
        align(sparse, hints)
    return sources


def _open_file(file: TableFile, hints: Hints, layout: SourceLayout | None, spool: Spool) -> Source:
    encoding = layout.encoding if layout else hints.options.encoding
    match layout.format if layout else _find_format(file, hints):
        case "parquet":
            return Parquet(file, hints)
        case "npy":
            return Npy(file.path)
        case "workbook":
            return Sheet(file.path, hints, layout)
        case "arff":
            return Arff(file.path, encoding)
        case "json":
            return JsonRecords(file.path, encoding, spool)
        case "libsvm":
            return Libsvm(file.path, encoding, layout)
    return Delimited(file.path, hints, layout)


def _without_totals(sources: list[Source], hints: Hints) -> list[Source]:
    """Text files and sheets find their own footers. A typed table has one only in its last file."""
    *others, last = sources
    skip_footer = hints.options.skip_footer
    if not hints.rules.footers:
        return sources
    # Only a table with named columns is likely to have totals.
    guesses = not hints.every_row and all(source.named and not source.sparse for source in sources)
    if last.typed and skip_footer:
        last = WithoutFooter(last, skip_footer)
    elif last.typed and guesses and skip_footer is None:
        last = cut_total(last, hints)
    sources = [*others, last]
    if sources[0].typed and guesses and skip_footer != 0:
        refuse_subtotals(sources[0])
    return sources


def _find_format(file: TableFile, hints: Hints) -> Format:
    """A file's content tells its format, since names such as a1a or data.txt do not."""
    path, magic = file.path, first_bytes(file.path)
    if magic.startswith(b"PAR1"):
        return "parquet"
    if magic.startswith(b"\x93NUMPY"):
        return "npy"
    if is_workbook(path, magic):
        return "workbook"
    with open_lines(path, hints.options.encoding, errors="replace") as lines:
        head = lines.file.read(_HEAD)
    data = head.encode(errors="replace")
    if len(data) - len(data.translate(None, _CONTROL)) > 2 + len(head) // 100:
        raise TableError(
            f"{path.name} is not in a format that can be read: delimited text, Parquet, Excel, ARFF, LIBSVM, "
            ".npy or JSON. Save it as one of these. If it is UTF-16 text with no byte-order mark, use "
            f"{option('encoding', 'utf-16-le')} or utf-16-be."
        )
    if re.match(r"(?i)\s*<(?:!doctype html|html|\?xml)", head):
        raise TableError(
            f"{path.name} is a web page or XML, not a table. Use the address of the raw file, or save the "
            "table as CSV."
        )
    first_lines = head.splitlines()
    if is_arff(first_lines):
        return "arff"
    if is_json(head):
        return "json"
    if hints.options.separator is None and is_libsvm(first_lines, cut=len(head) == _HEAD):
        return "libsvm"
    return "delimited"
