"""The files that a path, folder, glob, URL or - stands for, and their text in any compression or encoding."""

import codecs
import glob
import io
import os
import re
import shlex
import sys
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from xopen import xopen

from bitstore.errors import TableError
from bitstore.io.downloads import copy_of_stdin, download
from bitstore.io.urls import is_url, redact
from bitstore.messages import listing, option
from bitstore.runtime import tell
from bitstore.tables.limits import MAX_LINE

Partition = tuple[tuple[str, str | None], ...]
"""The columns that folders such as `region=north` give to every row of a file, and their values."""

# These keep deleted and replaced rows in their files, and only their own logs know which.
_LAKES = {
    "Delta": ("_delta_log", "polars.scan_delta(path)"),
    "Iceberg": ("metadata/*.metadata.json*", "polars.scan_iceberg(table)"),
    "Hudi": (".hoodie", "the hudi package"),
}
_LAKE_FILES = r"(^|/)(_delta_log/(_last_checkpoint|0+\.json)|\.hoodie/hoodie|metadata/.*\.metadata\.json)"
"""Enough of a remote table's log to know it by, even if a glob asks only for its data."""

CHUNK = 2**21
"""Characters parsed at a time."""

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DECOMPRESSORS = re.compile("(?i)zip|zlib|isal|lzma|zstd")
_UNDECODED = "\udfff"
"""No valid text holds a lone surrogate, so one can mark the place of an error."""
codecs.register_error("bitstore.mark", lambda error: (_UNDECODED, error.end))


@dataclass(frozen=True)
class TableFile(os.PathLike[str]):
    path: Path
    partition: Partition = ()
    url: str | None = None
    """Where `path` was downloaded from, without any password or token."""

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.url or str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def own_keys(self) -> Partition:
        """The keys right above a Parquet file. They are part of its content, however it was named."""
        folders = list(takewhile(_is_key, reversed(self.path.absolute().parent.parts)))
        return tuple(partition_of(Path(*folders)).items()) if folders and _is_parquet(self.path) else ()


def names_files(given: Any) -> bool:
    """Whether this is a path, folder, glob or URL, or a list of them, and not a table in memory."""
    items = given if isinstance(given, list | tuple) else [given]
    return bool(items) and all(isinstance(item, str | os.PathLike) for item in items)


def find_files(given: Any) -> list[TableFile] | None:
    """The files that are named; None for a table in memory."""
    if not names_files(given):
        return None
    items = given if isinstance(given, list | tuple) else [given]
    if all(isinstance(item, TableFile) for item in items):
        return list(items)
    found = [(root, file) for root, files in map(_expand, items) for file in files]
    parquet = [(root.absolute(), file) for root, file in found if _is_parquet(file.path)]
    _refuse_lakes(file.path.parent for _, file in parquet)
    partitions = _partitions(parquet)
    return [replace(file, partition=partitions.get(file, ())) for _, file in found]


def _expand(item: Any) -> tuple[Path, list[TableFile]]:
    """The folder that an item names or lies in, and the item's files."""
    if item == "-":
        path = copy_of_stdin(TableError)
        return path.parent, [TableFile(path, url=path.name)]
    url = redact(item) if is_url(item) else None
    path = download(item, TableError, also=_LAKE_FILES) if url else Path(item).expanduser()
    root = next((folder for folder in (path, *path.parents) if folder.is_dir()), path.parent)
    if path.exists() and not path.is_dir():
        return root, [TableFile(_readable(path), url=url)]
    matches = [path] if path.is_dir() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise TableError(f"There is no file {url or path}.")
    inside = {file for match in matches if match.is_dir() for file in _files_in(match)}
    found = {_readable(match) for match in matches if not match.is_dir()} | set(filter(_is_parquet, inside))
    if not found:
        pattern = shlex.quote(f"{url or path}/*.csv")
        raise TableError(f"{url or path} is a folder with no Parquet files. Name the files, as in {pattern}.")
    if others := sorted(file.name for file in inside - found if file.stat().st_size):
        tell(f"Left out {len(others):,} file(s) in {url or path} that are not Parquet: {listing(others, 3)}.")
    return root, [
        TableFile(file, url=url and f"{url} ({file.name})") for file in sorted(found, key=_in_order)
    ]


def _in_order(file: Path) -> tuple[str, Path]:
    """part2 comes before part10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)), file


def _is_parquet(file: Path) -> bool:
    return file.suffix in (".parquet", ".pq") or first_bytes(_readable(file)).startswith(b"PAR1")


def _is_key(folder_name: str) -> bool:
    return "=" in folder_name[1:]


def _partitions(found: list[tuple[Path, TableFile]]) -> dict[TableFile, Partition]:
    """Keys count below the folder that holds all that was named, so a shell may expand a glob."""
    shared = len(os.path.commonprefix([root.parts for root, _ in found]))  # noqa: RUF071
    folders = {file: Path(*file.path.absolute().parent.parts[shared:]) for _, file in found}
    keys = {folder: partition_of(folder) for folder in dict.fromkeys(folders.values())}
    # A file that lies above the partitions lacks their keys, and its cells there are missing.
    missing = dict.fromkeys(name for partition in keys.values() for name in partition)
    return {file: tuple((missing | keys[folder]).items()) for file, folder in folders.items()}


def partition_of(folder: Path) -> dict[str, str | None]:
    """The keys in a folder's path, as Hive, Spark and pandas write them. The values stay text."""
    parts = list(filter(_is_key, folder.parts))
    if not parts:
        return {}
    import pyarrow.dataset as ds

    keys = {}
    for part in parts:
        name = unquote(part.partition("=")[0])
        scheme = ds.HivePartitioning(pa.schema({name: pa.string()}))
        keys[name] = ds.get_partition_keys(scheme.parse(f"{part}/file")).get(name)
    return keys


def _files_in(folder: Path) -> list[Path]:
    """The files at any depth. As for Spark, names that start with `.` or `_` are not data."""
    import pyarrow.dataset as ds

    try:
        listed = ds.dataset(folder.absolute(), pa.schema([]), format="parquet", ignore_prefixes=["."]).files
    except OSError as error:
        raise TableError(f"The folder {folder} cannot be listed: {error}") from None
    names = [Path(file).relative_to(folder.absolute()) for file in listed]
    stores = {name.parent for name in names if name.name == "zarr.json"}  # A store holds Parquet files too.
    return [
        folder / name
        for name in names
        if stores.isdisjoint(name.parents)
        and not any(p.startswith("_") and not _is_key(p) for p in name.parts)
    ]


def _refuse_lakes(folders: Iterable[Path]) -> None:
    around = {above for folder in set(folders) for above in (folder.absolute() / "file").parents}
    for folder in sorted(around):
        for name, (marker, reader) in _LAKES.items():
            if glob.glob(marker, root_dir=folder):  # noqa: PTH207
                raise TableError(
                    f"{folder} is a table in {name} format, whose files also hold deleted rows. Export its "
                    f"current rows as plain Parquet, or in Python pass them as a frame: see {reader}."
                )


def _readable(file: Path) -> Path:
    if not file.is_file():
        raise TableError(f"{file} is not a regular file. Pipe it in, and give - in its place.")
    if not os.access(file, os.R_OK):
        raise TableError(f"There is no permission to read {file}.")
    return file


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise TableError(f"{path.name} holds {len(names)} files ({listing(names)}). Unpack the table.")
        return archive.open(names[0])


@contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as stored:
        # xopen would go by the name's suffix, and only without one by the content.
        stored.raw.name = ""  # type: ignore[attr-defined]
        zipped = stored.peek().startswith(b"PK\x03\x04")
        with _only_member(path) if zipped else xopen(stored, "rb", threads=0) as file:
            yield file


@contextmanager
def _open_text(path: Path, encoding: str | None, errors: str) -> Iterator[io.TextIOWrapper]:
    with _open_bytes(path) as file:
        start = file.read(4)
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark))
    with _open_bytes(path) as file:
        yield io.TextIOWrapper(file, next(marked, encoding or "utf-8"), errors)


def count_mark(text: str, mark: str) -> int:
    """How often an ASCII character occurs. For a long text this is several times quicker than `str.count`."""
    if len(text) < 2**12:
        return text.count(mark)
    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord(mark)))


class Lines:
    """Text in whole lines, which are counted and cannot outgrow the limit."""

    def __init__(self, file: IO[str], origin: str, last: int | None) -> None:
        self.file, self.origin, self.last = file, origin, sys.maxsize if last is None else last
        self.count = 0

    def __iter__(self) -> Iterator[str]:
        return iter(lambda: self.read(0), "")

    def skip(self, n_lines: int) -> int:
        """Pass over some lines, and return how many have been passed in all."""
        self.count += sum(1 for _ in islice(self.file, n_lines))
        return self.count

    def read(self, size: int | None = None) -> str:
        """A chunk or `size` characters, up to the end of a line; empty once line `last` has been read."""
        if (room := self.last - self.count) <= 0:
            return ""
        text = self.file.read(CHUNK if size is None else size)
        rest = self.file.readline(MAX_LINE)
        self.count += count_mark(text, "\n")
        if len(rest) == MAX_LINE:
            raise TableError(
                f"Line {self.count + 1:,} of {self.origin} is longer than the limit of {MAX_LINE:,} "
                "characters. Check that the file is a table with one row to a line."
            )
        self.count += bool(rest or (text and not text.endswith("\n")))
        if self.count > self.last:
            self.count = self.last
            return "\n".join((text + rest).split("\n")[:room]) + "\n"
        return text + rest

    def last_before(self, n_filled: int) -> int:
        """Read to the end, and give the number of the line above the last few that hold a cell."""
        filled = (above for above, line in enumerate(self.file, self.count) if line.strip(' \t\n,;|"'))
        final = deque(filled, maxlen=n_filled)
        return final[0] if final else 0


@contextmanager
def open_lines(
    path: Path, encoding: str | None, last: int | None = None, errors: str = "strict"
) -> Iterator[Lines]:
    """The text is what its byte-order mark says, or else in `encoding`, or else UTF-8."""
    try:
        with _open_text(path, encoding, errors) as file:
            yield Lines(file, path.name, last)
    except UnicodeError:
        raise _wrong_encoding(path, encoding) from None
    except Exception as error:
        if not _is_damage(error):
            raise
        raise TableError(f"{path.name} is cut off or damaged ({error}). Fetch or write it again.") from None


def _is_damage(error: Exception) -> bool:
    """Each decompressor has an error class of its own, and zipfile's for a password is RuntimeError."""
    library = type(error).__module__ + type(error).__name__
    return isinstance(error, EOFError | OSError | RuntimeError) or bool(_DECOMPRESSORS.search(library))


def _wrong_encoding(path: Path, encoding: str | None) -> TableError:
    line = 1
    with suppress(UnicodeError, EOFError), _open_text(path, encoding, "bitstore.mark") as file:
        encoding = file.encoding.removesuffix("-sig")
        while text := file.read(CHUNK):
            good, mark, _ = text.partition(_UNDECODED)
            line += good.count("\n")
            if mark:
                break
    return TableError(
        f"Line {line:,} of {path.name} is not {encoding} text. Name the file's encoding. From Windows or "
        f"Excel it is most likely {option('encoding', 'cp1252')} (cp1250 in Central Europe, "
        "cp1251 for Cyrillic, shift_jis for Japanese)."
    )
