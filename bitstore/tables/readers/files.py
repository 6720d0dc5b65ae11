"""The files that a path, folder, glob or URL stands for."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from bitstore.errors import TableError
from bitstore.io.downloads import download
from bitstore.io.urls import is_url, redact
from bitstore.runtime import tell
from bitstore.tables.cells import listing
from bitstore.tables.readers.streams import first_bytes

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


def find_files(given: Any) -> list[TableFile] | None:
    """The files meant by a path, folder, glob or URL, or by a list of them; None for a table in memory."""
    items = given if isinstance(given, list | tuple) else [given]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        return None
    if all(isinstance(item, TableFile) for item in items):
        return list(items)
    found = [(root, file) for root, files in map(_expand, items) for file in files]
    parquet = [(root.absolute(), file) for root, file in found if _is_parquet(file.path)]
    _refuse_lakes(file.path.parent for _, file in parquet)
    partitions = _partitions(parquet)
    return [replace(file, partition=partitions.get(file, ())) for _, file in found]


def _expand(item: Any) -> tuple[Path, list[TableFile]]:
    """The folder that an item names or lies in, and the item's files."""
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
        raise TableError(
            f"{url or path} is a folder with no Parquet files. Name the files, as in '{url or path}/*.csv'."
        )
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
        raise TableError(f"{file} is not a regular file. A table is read twice, so save it to a file first.")
    if not os.access(file, os.R_OK):
        raise TableError(f"There is no permission to read {file}.")
    return file
