"""The model file: a zip of JSON and plain arrays, which runs no code when it is opened."""

import json
import math
import os
import struct
import zlib
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, get_args
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import numpy as np

from bitstore.errors import ModelError
from bitstore.io.downloads import download
from bitstore.io.outputs import check_file, whole_file
from bitstore.io.urls import is_url
from bitstore.layer import Layer
from bitstore.matrix import BitMatrix, Rows, load, read_tiles, words_for
from bitstore.model.blend import Blend, BlendLinks, KernelExpansion, MeansTable, TargetMeans
from bitstore.model.description import DESCRIPTION
from bitstore.model.fields import Plain, require
from bitstore.model.fitted import Model
from bitstore.model.index import InvertedIndex
from bitstore.model.libraries import Features, Forest, LibraryPredictor, Network
from bitstore.model.linear import Centres, Linear
from bitstore.model.linear_part import LevelWeights, LinearPart, NumberTerms, WordWeights
from bitstore.model.links import Link
from bitstore.model.migrations import Saved, migrate
from bitstore.model.neighbors import Neighbors, NeighborVote, NodeWeights, PropagatedLabels
from bitstore.model.offset import Offset
from bitstore.model.predictor import Predictor
from bitstore.model.trees import BoostedTrees, Intervals, Start, TreeEnsemble
from bitstore.runtime import Plan
from bitstore.schema import Target, Task

FORMAT_VERSION = 3
MANIFEST = "bitstore-model.json"
CLASSES: dict[str, type[Plain]] = {
    kind.__name__: kind
    for kinds in (
        (Model, Predictor, Link, Offset),
        (BoostedTrees, TreeEnsemble, Intervals),
        (Blend, BlendLinks, KernelExpansion, TargetMeans, MeansTable),
        (Start, LinearPart, NumberTerms, LevelWeights, WordWeights),
        (Linear, Centres),
        (Neighbors, NeighborVote, PropagatedLabels, NodeWeights, InvertedIndex),
        (LibraryPredictor, Features, Forest, Network),
    )
    for kind in kinds
}
"""The only classes that a file can name."""
DAMAGE = (
    BadZipFile,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
    ArithmeticError,
    EOFError,
    OSError,
    MemoryError,
)
"""What reading and checking a file may raise when it holds anything but a sound model."""
TILE_ROWS, TILE_WORDS = 4096, 128
# Smaller matrices are read at once: prediction is quicker, and the file may then be moved.
EAGER_BYTES = 2**26
_FIRST_ENTRIES = (b"arrays/0.npy", b"bits/0/")
_EDGE_BYTES = 1024


class SavedLearner(NamedTuple):
    """What a file says of the estimator that fitted its model. Predictions need none of it."""

    name: str
    fields: dict[str, Any]
    """Its parameters, and the attributes that report on the fit."""
    format_version: int = FORMAT_VERSION


def _is_model(path: Path) -> bool:
    """Whether this is a model, however damaged. Its name, its first entry or its last one shows it."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_EDGE_BYTES)
        file.seek(max(0, path.stat().st_size - _EDGE_BYTES))
        tail = file.read()
    return (
        path.suffix == ".model"
        or not head
        or head[30:].startswith(_FIRST_ENTRIES)
        or MANIFEST.encode() + b"PK" in tail
    )


def check_destination(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Refuse, before any work is done, a path that `save` would refuse."""
    path = Path(path)
    if path.exists() and not _is_model(path):
        raise ModelError(f"{path} exists and is not a bitstore model, so it is kept. Choose another path.")
    check_file(path, overwrite, ModelError)


def write_model(
    model: Model,
    learner: SavedLearner,
    description: dict[str, Any],
    path: str | os.PathLike[str],
    overwrite: bool,
    plan: Plan,
) -> None:
    """An older file is replaced only once the new one is whole."""
    check_destination(path, overwrite)
    with whole_file(Path(path), overwrite, ModelError) as draft, ZipFile(draft, "w") as archive:
        write = ValueWriter(archive, plan)
        manifest = {"model": write(model), "learner": write([learner.name, learner.fields])}
        archive.writestr(DESCRIPTION, json.dumps(description))
        archive.writestr(MANIFEST, json.dumps({"format_version": FORMAT_VERSION} | manifest))


def read_model(path: str | os.PathLike[str]) -> tuple[Model, SavedLearner]:
    """From a path or a URL. Bits beyond `EAGER_BYTES` stay in the file until they are needed."""
    path = download(str(path), ModelError) if is_url(path) else Path(path)
    if not path.is_file():
        raise ModelError(f"There is no model file at {path}. `bitstore train` writes one.")
    try:
        with ZipFile(path) as archive:
            read = ValueReader(archive)
            manifest = json.load(read.open(MANIFEST))
            version = manifest["format_version"]
            require(type(version) is int and version >= 1, "its format has no number")
            if version > FORMAT_VERSION:
                raise ModelError(
                    f"{path} has model format {version}, and this bitstore reads up to {FORMAT_VERSION}. "
                    "Upgrade bitstore."
                )
            saved = read(manifest["model"])
            if version == FORMAT_VERSION:
                name, own = read(manifest["learner"])
            else:
                saved, name, own = migrate(saved, version)
            model = restore(saved)
            require(isinstance(model, Model), "it holds no model")
            return model, SavedLearner(name, own, version)
    except ModelError:
        raise
    except DAMAGE as error:
        if not _is_model(path):
            raise ModelError(f"{path} is not a bitstore model. `bitstore train` writes one.") from None
        raise damaged(path, error) from None


def damaged(path: str | os.PathLike[str], error: Exception) -> ModelError:
    return ModelError(
        f"{path} is damaged or is not a bitstore model ({error}). Restore it from a copy, or train again."
    )


def restore(value: Any) -> Any:
    """The value with each `Saved` in it checked, and turned into an object of its class."""
    if isinstance(value, Saved):
        require(value.name in CLASSES, f"it holds an object of the unknown class {value.name!r}")
        return CLASSES[value.name].from_fields(restore(value.fields))
    if isinstance(value, dict):
        return {key: restore(item) for key, item in value.items()}
    return type(value)(map(restore, value)) if isinstance(value, list | tuple) else value


# Values


class ValueWriter:
    """Plain values stand for themselves; any other is an object with one key, which names its type."""

    def __init__(self, archive: ZipFile, plan: Plan) -> None:
        self.archive = archive
        self.plan = plan
        self.numbers = count()

    def __call__(self, value: Any) -> Any:
        match value:
            case np.generic():
                return self(value.item())
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self(item) for item in value]
            case tuple():
                return {"tuple": self(list(value))}
            case dict():
                return {"dict": [[self(key), self(item)] for key, item in value.items()]}
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case bytes() | bytearray():
                return {"bytes": self(np.frombuffer(value, np.uint8))}
            case np.ndarray() if value.dtype == object:
                return {"objects": [list(value.shape), self(value.ravel().tolist())]}
            case np.ndarray():
                name = f"arrays/{next(self.numbers)}.npy"
                with self.archive.open(name, "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, value, allow_pickle=False)
                return {"array": name}
            case BitMatrix():
                folder = f"bits/{next(self.numbers)}"
                write_matrix(self.archive, folder, value, self.plan)
                return {"bits": [folder, *value.shape]}
            case Layer():
                record, arrays = value.to_record()
                return {"layer": [record, self(arrays)]}
            case Target():
                return {"target": self(vars(value))}
            case np.random.RandomState():
                return None  # a generator has done its work once the model is fitted
            case Plain() if CLASSES.get(type(value).__name__) is type(value):
                return {"object": [type(value).__name__, self(vars(value))]}
        raise ModelError(
            f"A {type(value).__name__} cannot be saved: model files hold bitstore's own learners."
        )


class ValueReader:
    """The reverse of `ValueWriter`, except that an object comes as a `Saved`, for migrations to edit."""

    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive

    def __call__(self, record: Any) -> Any:
        match record:
            case None | bool() | int() | float() | str():
                return record
            case list():
                return [self(item) for item in record]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(self(items))
            case {"dict": items}:
                return {self(key): self(item) for key, item in items}
            case {"range": limits}:
                return range(*limits)
            case {"bytes": array}:
                return self(array).tobytes()
            case {"objects": [shape, items]}:
                return np.fromiter(self(items), object).reshape(shape)
            case {"array": name}:
                with self.open(name) as entry:
                    return np.lib.format.read_array(entry, allow_pickle=False)
            case {"bits": [folder, n_rows, n_nodes]}:
                return read_matrix(self.archive, folder, n_rows, n_nodes)
            case {"layer": [layer, arrays]}:
                return Layer.from_record(layer, self(arrays))
            case {"target": target}:
                return _checked_target(Target(**self(target)))
            case {"object": [name, state]}:
                return Saved(name, {**self(state)})
        raise ValueError("it holds a value of an unknown type")

    def open(self, name: str) -> Any:
        # Uncompressed entries cannot grow past the size of the file.
        if self.archive.getinfo(name).compress_type != ZIP_STORED:
            raise ValueError(f"{name} is compressed")
        return self.archive.open(name)


def _checked_target(target: Target) -> Target:
    is_sound = (
        isinstance(target.name, str) and isinstance(target.labels, tuple) and target.task in get_args(Task)
    )
    require(is_sound, "its target is malformed")
    return target


# Bits are written tile by tile, and read lazily


def _tiles(n_rows: int, n_words: int) -> list[tuple[int, int]]:
    return [(row, word) for row in range(0, n_rows, TILE_ROWS) for word in range(0, n_words, TILE_WORDS)]


def write_matrix(archive: ZipFile, folder: str, X: BitMatrix, plan: Plan) -> None:
    # Shuffled rows touch many chunks of their store, so several tiles share one read.
    batch = 8 * TILE_ROWS
    plan = replace(plan, workers=min(plan.workers, 1 + plan.spare // 2**26))
    for word in range(0, X.n_words, TILE_WORDS):
        for start in range(0, len(X), batch):
            words = load(X[start : start + batch, 64 * word : 64 * (word + TILE_WORDS)], plan)
            for row in range(0, len(words), TILE_ROWS):
                archive.writestr(f"{folder}/{start + row}.{word}", words[row : row + TILE_ROWS].tobytes())


def read_matrix(archive: ZipFile, folder: str, n_rows: int, n_nodes: int) -> BitMatrix:
    path = Path(str(archive.filename)).resolve()
    n_words = words_for(n_nodes)
    if n_rows < 0 or n_nodes < 1 or 8 * max(n_rows, 1) * n_words > path.stat().st_size:
        raise ValueError("it claims more bits than it holds")
    entries = {tile: archive.getinfo(f"{folder}/{tile[0]}.{tile[1]}") for tile in _tiles(n_rows, n_words)}
    if any(entry.compress_type != ZIP_STORED for entry in entries.values()):
        raise ValueError("its bits are compressed")
    places = {tile: (entry.header_offset, entry.CRC) for tile, entry in entries.items()}
    X = BitMatrix(_Tiles(path, n_rows, n_words, places), range(n_rows), range(n_nodes))
    return BitMatrix.from_words(X.words(), n_nodes) if X.nbytes <= EAGER_BYTES else X


@dataclass(frozen=True, eq=False)
class _Tiles:
    path: Path
    n_rows: int
    n_words: int
    places: dict[tuple[int, int], tuple[int, int]]
    chunk_rows = TILE_ROWS
    scratch = 2 * 8 * TILE_ROWS * TILE_WORDS

    def read(self, rows: Rows, words: range) -> np.ndarray:
        return read_tiles(rows, words, (TILE_ROWS, TILE_WORDS), self._tile)

    def _tile(self, index: tuple[int, int], into: np.ndarray | None) -> np.ndarray:
        top, left = index[0] * TILE_ROWS, index[1] * TILE_WORDS
        offset, checksum = self.places[top, left]
        shape = min(TILE_ROWS, self.n_rows - top), min(TILE_WORDS, self.n_words - left)
        tile = np.zeros(shape, np.uint64) if into is None else into
        with self.path.open("rb") as file:
            # A zip entry's data follows a 30-byte header, whose end gives the lengths of two more fields.
            file.seek(offset + 26)
            file.seek(sum(struct.unpack("<HH", file.read(4).ljust(4))), 1)
            file.readinto(tile.data)
        if zlib.crc32(tile.data) != checksum:
            raise ModelError(f"{self.path} is damaged, or was replaced after it was loaded. Load it again.")
        return tile
