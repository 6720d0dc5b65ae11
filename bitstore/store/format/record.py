"""The commit record, which alone says what a store holds, and the zarr.json files that follow from it."""

import json
import math
import re
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.messages import option
from bitstore.store.backends.files import LEDGER, RECORD, Files
from bitstore.store.format.layout import (
    COLUMNS,
    LAYER,
    MAX_CHUNK_BYTES,
    NUMBER_TYPES,
    ChunkLayout,
    ColumnParts,
    Grid,
    LayerFiles,
)

FORMAT = 3
MAX_RECORD_BYTES = 2**24
MAX_CHUNKS = 2**24
MAX_LAYER_BYTES = 2**30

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


@dataclass(frozen=True)
class ColumnGroup:
    """Columns that are stored together: those of the build, or those of one `add`."""

    part_rows: tuple[int, ...]
    """For each batch, the most rows in one Parquet file."""
    names: tuple[str, ...] = ()
    """The added columns. The first group lists none, and holds all that no other group lists."""
    source: Batch | None = None
    """The table that was added, which had a row for each row stored at that time."""
    cuts: tuple[int, ...] = ()
    """Further rows at which a file starts, because cells are long there."""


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
    batches: tuple[Batch, ...]
    chunks: dict[str, tuple[int, ...]]
    """The chunk shape of each Zarr array."""
    layer_file: str | None = None
    """The hash that names the layer's file. Format 1 has none, and keeps the layer in Zarr arrays."""
    columns: tuple[ColumnGroup, ...] | None = None
    """None if the columns were never stored, as in format 1, and empty if a copy left them out."""
    default_nodes: int | None = None
    """The width that the build chose, if it was given none."""
    format: int = FORMAT
    """A store stays in its format until its layer is written again."""

    @property
    def words(self) -> int:
        return -(-self.nodes // 64)

    @property
    def layer_bytes(self) -> int:
        return sum(np.dtype(dtype).itemsize * length for dtype, length in self.layer_arrays.values())

    @cached_property
    def batch_rows(self) -> list[range]:
        """The rows of each batch."""
        edges = accumulate((batch.rows for batch in self.batches), initial=0)
        return [range(*pair) for pair in pairwise(edges)]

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
        rows = tuple(batch.rows for batch in self.batches)
        return [
            ColumnParts(f"{COLUMNS}/{number}", rows, group.part_rows, group.cuts)
            for number, group in enumerate(self.columns or ())
        ]

    @cached_property
    def layouts(self) -> dict[str, ChunkLayout]:
        """Every component, in the order of their checksums."""
        layer = [] if self.layer_file is None else [LayerFiles(self.layer_file, self.layer_bytes)]
        return {layout.name: layout for layout in (*self.grids.values(), *layer, *self.column_parts)}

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

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Record":
        """Raises one of MALFORMED if the fields make no sense."""
        layer, target, first_format = fields["layer"], fields["target"], fields["format"] == 1
        groups = None if first_format else fields["columns"]
        record = cls(
            _count(fields["rows"]),
            _count(fields["nodes"]),
            LayerSettings(
                *(_typed(layer[name], kind) for name, kind in LayerSettings.__annotations__.items())
            ),
            {
                _matching(name, "[a-z0-9_]{1,80}"): (
                    _matching(dtype, "|".join(NUMBER_TYPES)),
                    _count(length, 0),
                )
                for name, (dtype, length) in fields["layer_arrays"].items()
            },
            None
            if target is None
            else StoredTarget(
                _typed(target["name"], str),
                _matching(target["task"], "classification|regression"),
                tuple(_typed(label, str, int, float, bool) for label in target["labels"]),
            ),
            _typed(fields["id"], str, type(None)),
            tuple(map(_batch, fields["batches"])),
            {name: tuple(map(_count, shape)) for name, shape in fields["chunks"].items()},
            None if first_format else _matching(fields["layer_file"], _DIGEST),
            None if groups is None else tuple(map(_column_group, _typed(groups, list))),
            None if first_format else _typed(fields["default_nodes"], int, type(None)),
            _count(fields["format"]),
        )
        record.check_limits()
        if sum(batch.rows for batch in record.batches) != record.rows:
            raise ValueError("its batches do not add up to its rows")
        return record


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


def _column_group(fields: dict[str, Any]) -> ColumnGroup:
    return ColumnGroup(
        tuple(map(_count, fields["part_rows"])),
        tuple(_typed(name, str) for name in fields["names"]),
        None if fields["source"] is None else _batch(fields["source"]),
        tuple(map(_count, fields.get("cuts", ()))),
    )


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

    def to_bytes(self, user_attributes: dict[str, Any] | None = None) -> bytes:
        fields: dict[str, Any] = {"format": FORMAT, "state": self.state}
        if self.record:
            fields |= {**self.record.to_json(), "checksums": self.checksums}
        if self.job:
            fields["job"] = self.job
        attributes = {**(user_attributes or {}), "bitstore": {**fields, "seal": json_checksum(fields)}}
        data = json.dumps(
            {"zarr_format": 3, "node_type": "group", "attributes": attributes}, indent=1
        ).encode()
        if len(data) > MAX_RECORD_BYTES:
            raise StoreError(
                f"The labels and the list of source files exceed the {MAX_RECORD_BYTES >> 20} MiB that a "
                f"store has for them. Check {option('target')} and {option('task')}, or join small files."
            )
        return data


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
        if state == "building":
            return Commit(state)
        checksums = _matching(fields["checksums"], _DIGEST)
        return Commit(state, Record.from_json(fields), checksums, _typed(fields.get("job", ""), str))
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
