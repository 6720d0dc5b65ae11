"""The commit record: the group's attributes, which alone say what a store holds."""

import json
import math
import re
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.matrix import words_for
from bitstore.store.backends.files import LEDGER, RECORD, Files
from bitstore.store.format.grid import MAX_CHUNK_BYTES, NUMBER_TYPES, Grid
from bitstore.tables.schema import Target

FORMAT = 1
MAX_RECORD_BYTES = 2**24
MAX_CHUNKS = 2**24
MAX_LAYER_BYTES = 2**30

State = Literal["building", "settling", "ready"]


class DamagedRecordError(StoreError):
    """The store is ours, but what it says of itself cannot be trusted."""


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
    """The type and length of each array under layer/."""
    target: Target | None
    """Its labels are in the order of their codes: appended classes come last."""
    id: str | None
    batches: tuple[Batch, ...]
    chunks: dict[str, tuple[int, ...]]
    """The chunk shape of bits, target, ids and the layer's arrays."""

    @cached_property
    def grids(self) -> dict[str, Grid]:
        """Every array, in the order of their checksums."""
        words = words_for(self.nodes)
        grids = [Grid("bits", "uint64", (self.rows, words), self.chunks["bits"], 64 * words - self.nodes)]
        if self.target:
            dtype = "float64" if self.target.task == "regression" else "int32"
            grids.append(Grid("target", dtype, (self.rows,), self.chunks["target"]))
        if self.id is not None:
            grids.append(Grid("ids", "string", (self.rows,), self.chunks["ids"]))
        for name, (dtype, length) in sorted(self.layer_arrays.items()):
            grids.append(Grid(f"layer/{name}", dtype, (length,), self.chunks["layer"]))
        return {grid.name: grid for grid in grids}

    @property
    def n_chunks(self) -> int:
        return sum(math.prod(grid.counts) for grid in self.grids.values())

    def metadata(self) -> dict[str, dict[str, Any]]:
        """Every zarr.json below the root. They follow from the record, and serve other Zarr readers."""
        # Declared as an empty array, the ledger's files do not show as strays when Zarr lists the group.
        grids = [*self.grids.values(), Grid(LEDGER, "uint8", (0,), (1,))]
        documents = {grid.name: grid.metadata() for grid in grids}
        documents["layer"] = {"zarr_format": 3, "node_type": "group"}
        if self.target:
            labels = list(self.target.labels)
            documents["target"]["attributes"] = {**vars(self.target), "labels": labels}
        return {f"{name}/zarr.json": document for name, document in documents.items()}

    def check_limits(self) -> None:
        layer = [grid for grid in self.grids.values() if grid.name.startswith("layer/")]
        if (
            self.n_chunks > MAX_CHUNKS
            or any(grid.chunk_bytes > MAX_CHUNK_BYTES for grid in self.grids.values())
            or sum(grid.shape[0] * grid.numpy_type.itemsize for grid in layer) > MAX_LAYER_BYTES
        ):
            raise StoreError(
                f"{self.rows:,} rows × {self.nodes:,} nodes are past the limits of a store: {MAX_CHUNKS:,} "
                f"chunks of up to {MAX_CHUNK_BYTES >> 20} MiB, and a layer of {MAX_LAYER_BYTES >> 30} GiB."
            )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Record":
        """Raises ValueError, TypeError, LookupError or AttributeError on nonsense."""
        layer, target = fields["layer"], fields["target"]
        record = cls(
            _count(fields["rows"]),
            _count(fields["nodes"]),
            LayerSettings(
                *(_typed(layer[name], kind) for name, kind in LayerSettings.__annotations__.items())
            ),
            {
                _matching(name, "[a-z0-9_]{1,40}"): (
                    _matching(dtype, "|".join(NUMBER_TYPES)),
                    _count(length, 0),
                )
                for name, (dtype, length) in fields["layer_arrays"].items()
            },
            None
            if target is None
            else Target(
                _typed(target["name"], str),
                _matching(target["task"], "classification|regression"),
                tuple(_typed(label, str, int, float, bool) for label in target["labels"]),
            ),
            _typed(fields["id"], str, type(None)),
            tuple(
                Batch(
                    _count(batch["rows"]),
                    tuple(_typed(file, str) for file in batch["files"]),
                    _typed(batch["reading"], dict),
                    _typed(batch["target"], str, int, type(None)),
                    _typed(batch["labels"], str, type(None)),
                )
                for batch in fields["batches"]
            ),
            {name: tuple(map(_count, shape)) for name, shape in fields["chunks"].items()},
        )
        record.check_limits()
        if sum(batch.rows for batch in record.batches) != record.rows:
            raise ValueError("its batches do not add up to its rows")
        return record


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


MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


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
    """While settling, a digest of the job that committed, by which it knows that it is done."""

    def to_bytes(self) -> bytes:
        fields: dict[str, Any] = {"format": FORMAT, "state": self.state}
        if self.record:
            fields |= {**self.record.to_json(), "checksums": self.checksums}
        if self.job:
            fields["job"] = self.job
        attributes = {"bitstore": {**fields, "seal": json_checksum(fields)}}
        data = json.dumps(
            {"zarr_format": 3, "node_type": "group", "attributes": attributes}, indent=1
        ).encode()
        if len(data) > MAX_RECORD_BYTES:
            raise StoreError(
                f"The labels and the list of source files exceed the {MAX_RECORD_BYTES >> 20} MiB that a "
                "store has for them. Check --target and --task, or join small files."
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
        checksums = _matching(fields["checksums"], "[0-9a-f]{16}")
        return Commit(state, Record.from_json(fields), checksums, _typed(fields.get("job", ""), str))
    except MALFORMED as error:
        raise DamagedRecordError(
            f"The {RECORD} of {files} is damaged ({error}). Restore it from a copy, or build the store "
            "again with --overwrite."
        ) from None
