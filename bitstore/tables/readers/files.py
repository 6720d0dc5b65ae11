"""The files that a path, folder, glob or URL stands for."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from bitstore.errors import TableError
from bitstore.runtime import tell
from bitstore.runtime.downloads import download
from bitstore.runtime.urls import is_url, redact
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

    def stat(self) -> os.stat_result:
        return self.path.stat()


def find_files(given: Any) -> list[TableFile] | None:
    """The files meant by a path, folder, glob or URL, or by a list of them; None for a table in memory."""
    items = given if isinstance(given, list | tuple) else [given]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        return None
    return [file for item in items for file in ([item] if isinstance(item, TableFile) else _expand(item))]


def _expand(item: Any) -> list[TableFile]:
    url = redact(item) if is_url(item) else None
    path = download(item, TableError, also=_LAKE_FILES) if url else Path(item).expanduser()
    if path.exists() and not path.is_dir():
        return [TableFile(_readable(path), url=url)]
    if path.is_dir():
        root, matches = path, [path]
    else:
        root = next((folder for folder in path.parents if folder.is_dir()), path.parent)
        matches = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches:
            raise TableError(f"There is no file {url or path}.")
    _refuse_lakes(match if match.is_dir() else match.parent for match in matches)
    found = {file for match in matches for file in (_parquet_files(match) if match.is_dir() else [match])}
    if not found:
        raise TableError(
            f"{url or path} is a folder with no Parquet files. Name the files, as in '{url or path}/*.csv'."
        )
    _refuse_lakes(file.parent for file in found)
    # part2 comes before part10.
    files = sorted(
        found, key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)), file)
    )
    folders = [file.parent.relative_to(root) for file in files]
    # A file that lies above the partitions lacks their keys, and its cells there are missing.
    keys = {folder: partition_of(folder) for folder in dict.fromkeys(folders)}
    empty = dict.fromkeys(name for partition in keys.values() for name in partition)
    return [
        TableFile(_readable(file), tuple((empty | keys[folder]).items()), url and f"{url} ({file.name})")
        for file, folder in zip(files, folders, strict=True)
    ]


def partition_of(folder: Path) -> dict[str, str | None]:
    """The keys in a folder's path, as Hive, Spark and pandas write them. The values stay text."""
    parts = [part for part in folder.parts if "=" in part[1:]]
    if not parts:
        return {}
    import pyarrow.dataset as ds

    keys = {}
    for part in parts:
        name = unquote(part.partition("=")[0])
        scheme = ds.HivePartitioning(pa.schema({name: pa.string()}))
        keys[name] = ds.get_partition_keys(scheme.parse(f"{part}/file")).get(name)
    return keys


def _parquet_files(folder: Path) -> list[Path]:
    """At any depth and under any name. As for Spark, names that start with `.` or `_` are not data."""
    import pyarrow.dataset as ds

    try:
        listed = ds.dataset(folder.absolute(), pa.schema([]), format="parquet", ignore_prefixes=["."]).files
    except OSError as error:
        raise TableError(f"The folder {folder} cannot be listed: {error}") from None
    names = [Path(file).relative_to(folder.absolute()) for file in listed]
    stores = {name.parent for name in names if name.name == "zarr.json"}  # A store holds Parquet files too.
    files = [
        folder / name
        for name in names
        if stores.isdisjoint(name.parents) and not any(p.startswith("_") and "=" not in p for p in name.parts)
    ]
    found = {
        file
        for file in files
        if file.suffix in (".parquet", ".pq") or first_bytes(_readable(file)).startswith(b"PAR1")
    }
    if found and (others := [file.name for file in files if file not in found and file.stat().st_size]):
        tell(f"Left out {len(others):,} file(s) in {folder} that are not Parquet: {listing(others, 3)}.")
    return list(found)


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
