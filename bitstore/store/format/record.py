"""The commit record, which alone says what a store holds, and the zarr.json files that follow from it."""

import json
import math
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, Literal

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.messages import option
from bitstore.runtime import concurrently
from bitstore.store.backends.files import HASHED, LEDGER, RECORD, Files
from bitstore.store.format.damage import DamageError, read_hashed
from bitstore.store.format.layout import (
    COLUMNS,
    LAYER,
    MAX_CHUNK_BYTES,
    NUMBER_TYPES,
    ChunkLayout,
    ColumnParts,
    Grid,
    HashedFiles,
    LayerFiles,
)

FORMAT = 3
MAX_RECORD_BYTES = 2**24
MAX_CHUNKS = 2**24
MAX_LAYER_BYTES = 2**30
PAGE_BATCHES = 32
CACHE = "cache/"
"""Named files that start so can be computed from the rest of the store. Only the newest version has them."""

State = Literal["building", "settling", "ready"]
Document = dict[str, Any]
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_DIGEST = "[0-9a-f]{16}"


class DamagedRecordError(StoreError):
    """The location holds a store, but its commit record cannot be trusted."""


@dataclass(frozen=True)
class Batch:
    """The rows of one build or append."""

    rows: int
    files: tuple[str, ...]
    """The fingerprint of each file or frame."""
    reading: dict[str, Any]
    """The reading options that were not at their defaults."""
    target: str | int | None
    """The column that was named as the target."""
    labels: str | None
    """The fingerprint of a target that was given apart from the table."""
    format: int = FORMAT
    """The format in which the rows were first stored. It decides how their files are read again."""
    recipe: dict[str, Any] | None = field(default=None, compare=False)
    """All that was inferred about the files, apart from the layer's schema. Formats 1 and 2 have none."""


def pack_lines(lines: Iterable[bytes]) -> bytes:
    return zlib.compress(b"\n".join(lines), 1)


def unpack_lines(data: bytes, limit: int) -> list[bytes]:
    try:
        return zlib.decompressobj().decompress(data, limit).split(b"\n")
    except zlib.error:
        return [b""]  # Its hash was right, so it was written so, and its reader finds it malformed.


@dataclass(frozen=True)
class Batches(Sequence[Batch]):
    """The build and the appends. The record holds the last few, and the others are read when needed."""

    recent: tuple[Batch, ...]
    pages: tuple[str, ...] = ()
    """For each PAGE_BATCHES earlier ones two hashes: of their file, and of a spare with a zero byte more."""
    files: Files | None = field(default=None, compare=False, repr=False)

    def __len__(self) -> int:
        return len(self.pages) // 2 * PAGE_BATCHES + len(self.recent)

    def __getitem__(self, index: Any) -> Any:
        number = range(len(self))[index]
        if isinstance(number, range):
            return tuple(self[each] for each in number)
        if (place := number - len(self) + len(self.recent)) >= 0:
            return self.recent[place]
        lines = self._lines
        try:
            return _batch(json.loads(lines[number]))
        except MALFORMED:
            raise StoreError(f"The list of batches of {self.files} is malformed. Build it again.") from None

    @cached_property
    def _lines(self) -> list[bytes]:
        pages = concurrently(self.page, self.pages[::2], self.files.concurrency if self.files else 1)
        return [line for page in pages for line in unpack_lines(page, MAX_RECORD_BYTES)]

    def page(self, digest: str) -> bytes:
        """The content of one of the `pages`, if need be from its twin."""
        assert self.files
        try:
            return read_hashed(self.files, digest, f"{HASHED}/{digest}")
        except DamageError:
            twin = self.pages[(place := self.pages.index(digest)) ^ 1]
            data = read_hashed(self.files, twin, f"{HASHED}/{twin}")
            return data + b"\0" if place % 2 else data[:-1]

    def plus(self, batch: Batch) -> "Batches":
        return replace(self, recent=(*self.recent, batch))

    def candidates(self, fingerprints: Iterable[str]) -> list[Batch]:
        """At least those that hold one of these files, found without parsing the rest."""
        text = b"".join(self._lines)
        marks = [mark for mark in (b'"format": 1,', *map(str.encode, fingerprints)) if mark in text]
        earlier = enumerate(self._lines if marks else ())
        return [*(self[at] for at, line in earlier if any(mark in line for mark in marks)), *self.recent]

    def paged(self, write: Callable[[bytes], str]) -> "Batches":
        """With all but the last few in pages. `write` stores a page, and gives its hash."""
        pages, recent = self.pages, self.recent
        while len(recent) > PAGE_BATCHES:
            data = pack_lines(json.dumps(vars(batch)).encode() for batch in recent[:PAGE_BATCHES])
            pages, recent = (*pages, write(data), write(data + b"\0")), recent[PAGE_BATCHES:]
        return replace(self, pages=pages, recent=recent)


@dataclass(frozen=True)
class ColumnGroup:
    """Columns that are stored together: those of the build, or those of one `add`."""

    sizes: tuple[int, ...]
    """The number of rows in each Parquet file."""
    part_rows: int
    """The most rows that a file should have, by the batch whose rows take most memory."""
    names: tuple[str, ...] = ()
    """The added columns. The first group lists none, and holds all that no other group lists."""
    source: Batch | None = None
    """The table that was added, which had a row for each row stored at that time."""
    long_cells: bool = False
    """Whether some files were ended early, because their cells are long."""
    derived: bool = False
    """Whether the columns are computed from others, and come from no table."""

    def plus(self, more: "ColumnGroup") -> "ColumnGroup":
        """With the files of further rows. Those of derived columns do not depend on the table's cells."""
        if self.derived:
            rows = range(first := sum(self.sizes), first + sum(more.sizes))
            return replace(self, sizes=self.sizes + part_sizes(rows, self.part_rows))
        return replace(
            self,
            sizes=self.sizes + more.sizes,
            part_rows=min(self.part_rows, more.part_rows),
            long_cells=self.long_cells or more.long_cells,
        )

    def to_json(self) -> Document:
        runs = ((size, len(list(run))) for size, run in groupby(self.sizes))
        sizes = " ".join(f"{size}*{count}" if count > 1 else str(size) for size, count in runs)
        return vars(self) | {"sizes": sizes, "source": self.source and vars(self.source)}


def part_sizes(rows: range, part_rows: int, cuts: Iterable[int] = ()) -> tuple[int, ...]:
    """The sizes of the files for these rows, if one starts at each multiple of `part_rows` and each cut."""
    multiples = range(rows.start - rows.start % part_rows + part_rows, rows.stop, part_rows)
    return tuple(b - a for a, b in pairwise(sorted({rows.start, *multiples, *cuts, rows.stop})))


@dataclass(frozen=True)
class StoredTarget:
    name: str
    task: Literal["classification", "regression"]
    labels: tuple[Any, ...]
    """In the order of their codes, so appended classes come last."""

    @property
    def sorted_labels(self) -> tuple[Any, ...]:
        return tuple(sorted(self.labels, key=lambda label: (isinstance(label, str), label)))


@dataclass(frozen=True)
class LayerSettings:
    identity: str
    kind: str
    seed: int
    scale: bool
    borrowed: bool
    """Whether the layer came from another store, instead of being fitted on the first batch."""


@dataclass(frozen=True)
class Record:
    rows: int
    nodes: int
    layer: LayerSettings
    layer_arrays: dict[str, tuple[str, int]]
    """The type and length of each of the layer's arrays."""
    target: StoredTarget | None
    id: str | None
    batches: Batches
    chunks: dict[str, tuple[int, ...]]
    """The chunk shape of each Zarr array."""
    layer_file: str | None = None
    """The hash that names the layer's file. Format 1 has none, and keeps the layer in Zarr arrays."""
    columns: tuple[ColumnGroup, ...] | None = None
    """None if the columns were never stored, as in format 1, and empty if a copy left them out."""
    default_nodes: int | None = None
    """The width that the build chose, if it was given none."""
    format: int = FORMAT
    """A store stays in its format until it is changed."""
    files: dict[str, str] = field(default_factory=dict)
    """The hash of each named file."""
    notes: dict[str, Any] = field(default_factory=dict)
    """The settings of the features that keep named files, as JSON."""
    edited: bool = False
    """Whether stored cells were changed or removed, so that the source files no longer tell them."""
    moved_batches: int = 0
    """The rows of so many first batches are no longer as they were stored. The others' are the last rows."""
    deleted_at: int = 0
    """The first version that lacks rows or columns which the layer has seen, or 0."""
    format_2_columns: Any = field(default=None, compare=False)
    """As that format spells them, for a repair to write back."""

    def __post_init__(self) -> None:
        if not isinstance(self.batches, Batches):
            object.__setattr__(self, "batches", Batches(tuple(self.batches)))

    @property
    def words(self) -> int:
        return -(-self.nodes // 64)

    @cached_property
    def layer_bytes(self) -> int:
        return sum(NUMBER_TYPES[dtype].itemsize * length for dtype, length in self.layer_arrays.values())

    @cached_property
    def batch_rows(self) -> dict[int, range]:
        """The rows of each batch that can be read from its sources again, by its number."""
        return self.batches_from(0)

    def batches_from(self, first_row: int) -> dict[int, range]:
        """The same for those that have this row or later ones. No earlier batch is read."""
        found, stop = [], self.rows
        for number in reversed(range(self.moved_batches, len(self.batches))):
            if stop <= first_row or not self.batches[number].files:
                break
            found.append((number, range(stop - self.batches[number].rows, stop)))
            stop = found[-1][1].start
        return dict(reversed(found))

    @property
    def lacks_rows(self) -> bool:
        """Whether the layer has seen rows that are deleted."""
        return bool(self.deleted_at and self.moved_batches)

    def without_sources(self) -> "Record":
        """With no trace of the source files, whose fingerprints and recipes tell of deleted cells too."""
        blank = Batch(self.rows, (), {}, None, None)
        groups = self.columns and tuple(
            replace(group, source=group.source and blank) for group in self.columns
        )
        return replace(
            self, batches=Batches((blank,)), columns=groups, edited=True, moved_batches=0, deleted_at=0
        )

    def without_caches(self) -> "Record":
        return replace(
            self, files={name: at for name, at in self.files.items() if not name.startswith(CACHE)}
        )

    @cached_property
    def grids(self) -> dict[str, Grid]:
        """The Zarr arrays."""
        spare_bits = 64 * self.words - self.nodes
        grids = [Grid("bits", "uint64", (self.rows, self.words), self.chunks["bits"], spare_bits)]
        if self.target:
            dtype = "float64" if self.target.task == "regression" else "int32"
            grids.append(Grid("target", dtype, (self.rows,), self.chunks["target"]))
        if self.id is not None:
            grids.append(Grid("ids", "string", (self.rows,), self.chunks["ids"]))
        for name, (dtype, length) in sorted(self.layer_arrays.items()) if self.format == 1 else ():
            grids.append(Grid(f"{LAYER}/{name}", dtype, (length,), self.chunks[LAYER]))
        return {grid.name: grid for grid in grids}

    @cached_property
    def column_parts(self) -> list[ColumnParts]:
        """The files of each group of columns."""
        return [
            ColumnParts(f"{COLUMNS}/{number}", group.sizes, group.names)
            for number, group in enumerate(self.columns or ())
        ]

    @cached_property
    def hashed(self) -> HashedFiles:
        return HashedFiles(tuple(sorted({*self.files.values(), *self.batches.pages})))

    @cached_property
    def layouts(self) -> dict[str, ChunkLayout]:
        """Every component, in the order of their checksums."""
        layer = [] if self.layer_file is None else [LayerFiles(self.layer_file, self.layer_bytes)]
        layouts = (*self.grids.values(), *layer, *self.column_parts, self.hashed)
        return {layout.name: layout for layout in layouts}

    def split(self, checksums: np.ndarray) -> dict[str, np.ndarray]:
        """Views of each component's checksums, in the shape of its grid of chunks."""
        ends = np.cumsum([math.prod(layout.counts) for layout in self.layouts.values()])
        parts = zip(self.layouts.values(), np.split(checksums, ends[:-1]), strict=True)
        return {layout.name: part.reshape(layout.counts) for layout, part in parts}

    @property
    def n_chunks(self) -> int:
        return sum(math.prod(layout.counts) for layout in self.layouts.values())

    def chunk_keys(self) -> set[str]:
        return {layout.key(index) for layout in self.layouts.values() for index in layout.indices()}

    def check_limits(self) -> None:
        if (
            self.n_chunks > MAX_CHUNKS
            or any(grid.chunk_bytes > MAX_CHUNK_BYTES for grid in self.grids.values())
            or self.layer_bytes > MAX_LAYER_BYTES
        ):
            raise StoreError(
                f"{self.rows:,} rows × {self.nodes:,} nodes are past the limits of a store: {MAX_CHUNKS:,} "
                f"chunks of up to {MAX_CHUNK_BYTES >> 20} MiB, and a layer of {MAX_LAYER_BYTES >> 30} GiB."
            )

    def to_json(self) -> Document:
        fields = {name: getattr(self, name) for name in _PLAIN_FIELDS} | {
            "layer": vars(self.layer),
            "target": self.target and vars(self.target),
            "batches": list(map(vars, self.batches.recent)),
        }
        if self.format < 3:
            return fields | {"columns": self.format_2_columns}
        return fields | {
            "columns": self.columns and [group.to_json() for group in self.columns],
            "batch_pages": self.batches.pages,
            **{name: getattr(self, name) for name in _FIELDS_SINCE_FORMAT_3},
        }

    @classmethod
    def from_json(cls, fields: Document, files: Files) -> "Record":
        """Raises one of MALFORMED if the fields make no sense."""
        layer, target, first_format = fields["layer"], fields["target"], fields["format"] == 1
        groups = None if first_format else _typed(fields["columns"], list, type(None))
        pages = tuple(_matching(page, _DIGEST) for page in fields.get("batch_pages", ()))
        batches = Batches(tuple(map(_batch, fields["batches"])), pages, files)
        read_group = _column_group if fields["format"] > 2 else lambda group: _format_2_group(group, batches)
        record = cls(
            _count(fields["rows"]),
            _count(fields["nodes"]),
            LayerSettings(
                *(_typed(layer[name], kind) for name, kind in LayerSettings.__annotations__.items())
            ),
            _layer_arrays(fields["layer_arrays"]),
            None
            if target is None
            else StoredTarget(
                _typed(target["name"], str),
                _matching(target["task"], "classification|regression"),
                tuple(_typed(label, str, int, float, bool) for label in target["labels"]),
            ),
            _typed(fields["id"], str, type(None)),
            batches,
            {name: tuple(map(_count, shape)) for name, shape in fields["chunks"].items()},
            None if first_format else _matching(fields["layer_file"], _DIGEST),
            None if groups is None else tuple(map(read_group, groups)),
            None if first_format else _typed(fields["default_nodes"], int, type(None)),
            _count(fields["format"]),
            {name: _matching(digest, _DIGEST) for name, digest in fields.get("files", {}).items()},
            _typed(fields.get("notes", {}), dict),
            _typed(fields.get("edited", False), bool),
            _count(fields.get("moved_batches", 0), 0),
            _count(fields.get("deleted_at", 0), 0),
            groups if fields["format"] == 2 else None,
        )
        record.check_limits()
        if not (pages or record.edited or sum(batch.rows for batch in batches) == record.rows):
            raise ValueError("its batches do not add up to its rows")
        if any(sum(group.sizes) != record.rows for group in record.columns or ()):
            raise ValueError("its files of columns do not add up to its rows")
        return record


_PLAIN_FIELDS = ("format", "rows", "nodes", "id", "chunks", "default_nodes", "layer_file", "layer_arrays")
_FIELDS_SINCE_FORMAT_3 = ("files", "notes", "edited", "moved_batches", "deleted_at")


def _layer_arrays(fields: Document) -> dict[str, tuple[str, int]]:
    """They are checked together, since a layer that has grown often has a thousand."""
    arrays = {name: (dtype, length) for name, (dtype, length) in fields.items()}
    dtypes, lengths = zip(*arrays.values(), strict=True)
    _matching("/".join(arrays), f"[a-z0-9_]{{1,80}}(/[a-z0-9_]{{1,80}}){{{len(arrays) - 1}}}")
    if not set(dtypes) <= NUMBER_TYPES.keys() or set(map(type, lengths)) != {int}:
        raise ValueError("an array's type is unknown")
    for length in (min(lengths), max(lengths)):
        _count(length, 0)
    return arrays


def _batch(fields: dict[str, Any]) -> Batch:
    return Batch(
        _count(fields["rows"]),
        tuple(_typed(file, str) for file in fields["files"]),
        _typed(fields["reading"], dict),
        _typed(fields["target"], str, int, type(None)),
        _typed(fields["labels"], str, type(None)),
        _count(fields.get("format", 1)),
        _typed(fields.get("recipe"), dict, type(None)),
    )


def _column_group(fields: Document) -> ColumnGroup:
    runs = [run.partition("*") for run in fields["sizes"].split()]
    sizes, counts = [int(size) for size, _, _ in runs], [int(count or 1) for _, _, count in runs]
    if min(*sizes, *counts) < 1 or sum(counts) > MAX_CHUNKS or max(sizes) >= 2**32:
        raise ValueError("its files of columns have absurd sizes")
    return ColumnGroup(
        tuple(np.repeat(sizes, counts).tolist()),
        _count(fields["part_rows"]),
        tuple(_typed(name, str) for name in fields["names"]),
        None if fields["source"] is None else _batch(fields["source"]),
        _typed(fields["long_cells"], bool),
        _typed(fields["derived"], bool),
    )


def _format_2_group(fields: Document, batches: Batches) -> ColumnGroup:
    """That format has a `part_rows` for each batch, from which the files follow."""
    sizes: list[int] = []
    start = 0
    for batch, part_rows in zip(batches, map(_count, fields["part_rows"]), strict=True):
        if len(sizes) + batch.rows // part_rows > MAX_CHUNKS:
            raise ValueError("it has too many files of columns")
        sizes += part_sizes(range(start, start := start + batch.rows), part_rows)
    runs = {"sizes": " ".join(map(str, sizes)), "part_rows": min(fields["part_rows"])}
    return _column_group(fields | runs | {"long_cells": False, "derived": False})


def _typed(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError(f"{value!r:.40} is no {types[0].__name__}")
    return value


def _count(value: Any, least: int = 1) -> int:
    if not least <= _typed(value, int) < 2**48:
        raise ValueError(f"{value!r:.40} is an absurd size")
    return value


def _matching(value: Any, pattern: str) -> Any:
    if not re.fullmatch(pattern, value):
        raise ValueError(f"{value!r:.40} is unknown")
    return value


def json_checksum(value: Any) -> str:
    return xxh3_64_hexdigest(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


@dataclass(frozen=True)
class Commit:
    """What the root zarr.json holds. A store that is still building has no record."""

    state: State
    record: Record | None = None
    checksums: str = ""
    """The name, and the hash, of the file with this version's chunk checksums."""
    job: str = ""
    """In state `settling`, a digest of the job that committed, by which a rerun knows that it is done."""
    sweeps: bool = False
    """In state `settling`: whether the files that belong to no version are still to be deleted."""
    version: int = 1
    time: datetime | None = None
    """When the version was made. Formats 1 and 2 do not say, nor by which command."""
    command: str = ""
    oldest: int = 1
    """The first version that is not forgotten."""
    log: tuple[str, ...] = ()
    """The hashes of the log's pages, from the oldest on."""

    def stamped(self, version: int, command: str) -> "Commit":
        return replace(self, version=version, time=now(), command=command)

    def as_version(self, other: "Commit") -> "Commit":
        """In the place of `other`, with its number and its log."""
        return replace(
            other,
            state=self.state,
            record=self.record,
            checksums=self.checksums,
            job=self.job,
            sweeps=self.sweeps,
        )

    def version_fields(self) -> Document:
        """What says which version this is and what it holds, as JSON."""
        assert self.record
        fields = self.record.to_json() | {"checksums": self.checksums}
        if self.record.format > 2:
            time = self.time and self.time.isoformat(timespec="microseconds")
            fields = {"version": self.version, "time": time, "command": self.command} | fields
        return fields

    @classmethod
    def from_json(cls, state: State, fields: Document, files: Files) -> "Commit":
        """Raises one of MALFORMED if the fields make no sense."""
        return cls(
            state,
            Record.from_json(fields, files),
            _matching(fields["checksums"], _DIGEST),
            _typed(fields.get("job", ""), str),
            _typed(fields.get("sweeps", state == "settling" and fields["format"] < 3), bool),
            _count(fields.get("version", 1)),
            time_in(fields),
            _matching(fields.get("command", ""), "[a-z ]{0,20}"),
            _count(fields.get("oldest", 1)),
            tuple(_matching(page, _DIGEST) for page in fields.get("log", ())),
        )

    def to_bytes(self, user_attributes: dict[str, Any] | None = None) -> bytes:
        fields: dict[str, Any] = {"format": FORMAT, "state": self.state}
        if self.record:
            fields |= self.version_fields()
            fields |= {"oldest": self.oldest, "log": self.log} if self.record.format > 2 else {}
        if self.state == "settling":
            fields |= {"job": self.job, "sweeps": self.sweeps}
        # One field a line. With `indent`, Python would take ten times as long.
        fields["seal"] = json_checksum(fields)
        own = ",\n".join(f' "{name}": {json.dumps(value)}' for name, value in fields.items())
        others = (user_attributes or {}).items()
        pairs = "".join(
            f"{json.dumps(key)}: {json.dumps(value)}, " for key, value in others if key != "bitstore"
        )
        group = '{"zarr_format": 3, "node_type": "group", "attributes": {'
        data = f'{group}{pairs}"bitstore": {{\n{own}\n}}}}}}'.encode()
        if len(data) > MAX_RECORD_BYTES:
            raise StoreError(
                f"The labels and the list of source files exceed the {MAX_RECORD_BYTES >> 20} MiB that a "
                f"store has for them. Check {option('target')} and {option('task')}, or join small files."
            )
        return data


def now() -> datetime:
    return datetime.now(UTC)


def time_in(fields: Document) -> datetime | None:
    return datetime.fromisoformat(fields["time"]).astimezone(UTC) if fields.get("time") else None


def read_attributes(files: Files) -> dict[str, Any] | None:
    """The attributes that mark a store as ours, in a format that we know; None without a root file."""
    data = files.read(RECORD, MAX_RECORD_BYTES)
    if data is None:
        return None
    try:
        group = json.loads(data)
        fields = group["attributes"]["bitstore"]
        version = _count(fields["format"])
        _matching(f"{group['zarr_format']} {group['node_type']}", "3 group")
    except MALFORMED:
        raise StoreError(f"{files} is not a store of bitstore's, or its {RECORD} is damaged.") from None
    if version > FORMAT:
        raise StoreError(
            f"{files} has format version {version}, and this release reads up to {FORMAT}. Upgrade bitstore."
        )
    return fields


def read_commit(files: Files) -> Commit | None:
    fields = read_attributes(files)
    if fields is None:
        return None
    try:
        if fields.pop("seal") != json_checksum(fields):
            raise ValueError("its seal does not match")
        state = _matching(fields["state"], "building|settling|ready")
        return Commit(state) if state == "building" else Commit.from_json(state, fields, files)
    except MALFORMED as error:
        raise DamagedRecordError(
            f"The {RECORD} of {files} is damaged ({error}). Restore it from a copy, or build the store "
            f"again with {option('overwrite', True)}."
        ) from None


def metadata_files(record: Record) -> dict[str, Document]:
    """The content of each zarr.json below the root, by its key. They serve other Zarr readers."""
    # Zarr warns about folders that it does not know when it lists a group, unless they are empty arrays.
    folders = [LEDGER] + [LAYER] * (record.format > 1) + [COLUMNS] * bool(record.columns)
    grids = [*record.grids.values(), *(Grid(name, "uint8", (0,), (1,)) for name in folders)]
    found = {grid.name: grid.metadata() for grid in grids}
    found.setdefault(LAYER, {"zarr_format": 3, "node_type": "group"})
    if record.target:
        found["target"]["attributes"] = {**vars(record.target), "labels": list(record.target.labels)}
    return {f"{name}/zarr.json": document for name, document in found.items()}


def metadata_agrees(data: bytes | None, expected: Document) -> bool:
    """Whether a file means what `expected` does. Attributes that a user has added make no difference."""
    try:
        found = json.loads(data or b"")
        if found == expected:
            return True
        if not expected.get("attributes", {}).items() <= found.get("attributes", {}).items():
            return False
        if expected["node_type"] == "group":
            return all(found[name] == value for name, value in expected.items())
        return _as_zarr_spells_it(found) == _as_zarr_spells_it(expected)
    except MALFORMED:
        return False


def _as_zarr_spells_it(document: Document) -> Document:
    """Zarr rewrites the whole file in its own spelling when it saves an attribute."""
    import zarr

    array = zarr.Array.from_dict(
        zarr.storage.StorePath(zarr.storage.MemoryStore()), {**document, "attributes": {}}
    )
    return array.metadata.to_dict()


def attributes_in(data: bytes | None) -> dict[str, Any]:
    """The attributes in a zarr.json, or none if it is absent or damaged."""
    try:
        return dict(json.loads(data or b"")["attributes"])
    except MALFORMED:
        return {}


def metadata_bytes(document: Document, user_attributes: dict[str, Any]) -> bytes:
    attributes = user_attributes | document.get("attributes", {})
    return json.dumps({**document, "attributes": attributes} if attributes else document, indent=1).encode()
