"""`export`: a store's bits or words as LIBSVM, Parquet or .npy, or a model as ONNX, for other tools.

pandas, Arrow and Numba take longer to import than a small store to export, so they load only where needed.
"""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.io.arrays import in_memory
from bitstore.io.outputs import check_apart, check_file, fsync, output_path, whole_file
from bitstore.learners.classes import sorted_classes
from bitstore.matrix import (
    BitMatrix,
    as_integers,
    as_numbers,
    count_features,
    nodes_per_feature,
    plan_width,
    slab_bytes,
    slab_rows,
    word_batches,
    words_for,
)
from bitstore.messages import option
from bitstore.model.description import read_description
from bitstore.runtime import Memory, Plan, tell, track
from bitstore.schema import Target
from bitstore.store import At
from bitstore.store.arrays import StoredWords, as_labels, gather, own_target
from bitstore.store.backends.locations import for_reading
from bitstore.store.format.version import Version, open_version

if TYPE_CHECKING:
    import pyarrow as pa

    from bitstore.store import ColumnNames, Conditions

FORMATS = {".libsvm": "libsvm", ".svm": "libsvm", ".parquet": "parquet", ".pq": "parquet", ".npy": "npy"}
ONNX = ".onnx"
GROUP_BYTES = 2**24  # of words, in one row group of a Parquet file
# Parquet's writer keeps a record of each column, and of each column in each row group, until it closes.
COLUMN_BYTES, COLUMN_CHUNK_BYTES = 4000, 1100
MOST_LABELS_SHOWN = 20


def export(
    store: Any,
    path: str | os.PathLike[str],
    *,
    encoding: str = "bits",
    target: str | None = None,
    without: "ColumnNames" = None,
    only: "ColumnNames" = None,
    where: "Conditions" = None,
    at: At = None,
    nodes: int | None = None,
    integers: bool = False,
    overwrite: bool = False,
    memory: Memory = None,
) -> list[Path]:
    """Write a store's chosen rows and nodes in the format that the file's name ends in. Return the files.

    Words are scaled to [0, 1), or with `integers` stay exact. The target goes into the file or, beside
    `NAME.npy`, into `NAME.target.npy`. Parquet holds the labels and ids; the other two number the classes
    from 0 in sorted order, with -1 for an empty one.

    For `NAME.onnx`, give a model or its file in place of the store, and none of the options for stores.
    """
    path = output_path(path)
    choices = {"target": target, "without": without, "only": only, "where": where, "nodes": nodes}
    if path.suffix.lower() == ONNX:
        given = choices | {"at": at is not None, "encoding": encoding != "bits", "integers": integers}
        _export_model(store, path, given, overwrite, memory)
        return [path]
    if hasattr(store, "to_model") or (isinstance(store, str | os.PathLike) and read_description(store)):
        raise BitstoreError(f"A model is exported to ONNX. Name the file NAME{ONNX}, not {path.name}.")
    if (form := FORMATS.get(path.suffix.lower())) is None:
        raise BitstoreError(f"Name the file with one of the endings {', '.join(FORMATS)}, not {path.name}.")
    plan = Plan.of(memory, workers=1)  # Reading is the least of the work.
    part = _Part.of(store, at, choices, plan)
    files = [path, *([path.with_suffix(".target.npy")] if form == "npy" and part.target else [])]
    check_apart(files, str(part.version.files))
    for file in files:
        check_file(file, overwrite)
    plan = plan_width(plan, part.bits, partial(_export_bytes, part, form, encoding), f"exporting {form}")
    with ExitStack() as stack:
        drafts = [stack.enter_context(whole_file(file, overwrite)) for file in files]
        write = {"libsvm": _write_libsvm, "parquet": _write_parquet, "npy": _write_npy}[form]
        write(part, _Features(encoding, integers), plan, *drafts)
    return files


def _export_model(model: Any, path: Path, given: dict[str, Any], overwrite: bool, memory: Memory) -> None:
    from bitstore.store import is_store
    from bitstore.workflows.onnx import write_onnx

    if is_store(model):
        raise BitstoreError(
            f"Only a model can be exported to {ONNX}. Train one on this store, and give that."
        )
    if name := next(filter(given.get, given), None):
        raise BitstoreError(f"{option(name)} applies to a store's bits, not to a model. Leave it out.")
    check_apart(path, model)
    write_onnx(model, path, overwrite, Plan.of(memory))


@dataclass(frozen=True)
class _Part:
    """The chosen rows and nodes of a store, and their target."""

    version: Version
    bits: BitMatrix
    target: tuple[Target, np.ndarray] | None

    @classmethod
    def of(cls, store: Any, at: At, choices: dict[str, Any], plan: Plan) -> "_Part":
        if isinstance(store, str | os.PathLike) and all(value is None for value in choices.values()):
            version = open_version(for_reading(store), at)
            rows, nodes = range(version.record.rows), range(version.record.nodes)
            bits = BitMatrix(StoredWords(version.arrays["bits"]), rows, nodes)
            return cls(version, bits, own_target(version, rows) if version.record.target else None)
        from bitstore.workflows.selection import Selection, as_view

        view = Selection(**choices).of(as_view(store, at), plan)
        return cls(view.snapshot, view.bits, view.coded_target() if view.target_info else None)


@dataclass(frozen=True)
class _Features:
    encoding: str
    integers: bool

    def __call__(self, words: np.ndarray, n_nodes: int) -> np.ndarray:
        """The features, in the narrowest type that holds them."""
        size = nodes_per_feature(self.encoding)
        if size == 1 or self.integers:
            return as_integers(words, n_nodes, self.encoding)
        return as_numbers(words, n_nodes, self.encoding, np.float32 if size <= 16 else np.float64)


def _group_rows(n_nodes: int) -> int:
    return max(1024, min(2**17, GROUP_BYTES // (8 * words_for(n_nodes))))


def _export_bytes(part: _Part, form: str, encoding: str, n_nodes: int) -> float:
    n_rows, n_features = len(part.bits), count_features(n_nodes, encoding)
    beside = n_rows * (140 if part.version.record.id else 40)
    if form != "parquet":
        return beside + 2 * slab_bytes(n_nodes, encoding) + (300 * n_features if form == "libsvm" else 0)
    n_groups = -(-n_rows // _group_rows(n_nodes))
    group = min(n_rows * 8 * words_for(n_nodes), max(GROUP_BYTES, 1024 * 8 * words_for(n_nodes)))
    return beside + 12 * group + 2**25 + n_features * (COLUMN_BYTES + n_groups * COLUMN_CHUNK_BYTES)


def _blocks(X: BitMatrix, size: int, plan: Plan) -> Iterator[tuple[slice, np.ndarray]]:
    with track("Exporting", len(X)) as advance:
        for rows, words in word_batches(X, size, plan):
            yield rows, words
            advance(len(words))


def _numbered_target(part: _Part) -> np.ndarray:
    if part.target is None:
        return np.zeros(len(part.bits), np.int32)
    classes, codes = sorted_classes(*part.target)
    if classes is None:
        return in_memory(codes)
    listed = ", ".join(
        f"{code} = {label!r}" for code, label in enumerate(classes[:MOST_LABELS_SHOWN].tolist())
    )
    more = ", and so on in sorted order" if len(classes) > MOST_LABELS_SHOWN else ""
    empty = "; -1 = empty" if codes.min() < 0 else ""
    tell(f"The classes are numbered: {listed}{more}{empty}.")
    return in_memory(codes)


def _write_behind(file: BinaryIO, pieces: Iterable[Any]) -> None:
    """Write each piece while the next is made, and have the disk take them meanwhile."""
    with ThreadPoolExecutor(2) as threads:
        writing: Future[Any] = threads.submit(file.flush)
        syncing = writing
        for piece in pieces:
            writing.result()
            if syncing.done():
                syncing.result()
                syncing = threads.submit(fsync, file.fileno())
            writing = threads.submit(file.write, piece)
        writing.result()
        syncing.result()


def _write_npy(part: _Part, features: _Features, plan: Plan, path: Path, beside: Path | None = None) -> None:
    X = part.bits
    blank = features(np.zeros((1, X.n_words), np.uint64), X.n_nodes)
    with path.open("wb") as file:
        header = {"descr": blank.dtype.str, "fortran_order": False, "shape": (len(X), blank.shape[1])}
        np.lib.format.write_array_header_1_0(file, header)
        blocks = _blocks(X, slab_rows(blank.shape[1]), plan)
        _write_behind(file, (np.ascontiguousarray(features(words, X.n_nodes)) for _, words in blocks))
    if beside:
        with beside.open("wb") as file:
            np.save(file, _numbered_target(part))


def _write_libsvm(part: _Part, features: _Features, plan: Plan, path: Path) -> None:
    X, target = part.bits, _numbered_target(part)
    n_features = count_features(X.n_nodes, features.encoding)
    entries: Any = _BitEntries(n_features) if features.encoding == "bits" else _word_entries

    def lines(rows: slice, words: np.ndarray) -> bytes:
        values = features(words, X.n_nodes)
        # Readers take the width from the largest index, so the last feature is always there.
        ends = (b"\n" if last else b" %d:0\n" % n_features for last in values[:, -1].tolist())
        labels = (b"%a" % label for label in target[rows].tolist())
        return b"".join(chain.from_iterable(zip(labels, entries(values), ends, strict=True)))

    with path.open("wb") as file:
        step = max(1, slab_rows(n_features) // 8)  # The text of a feature is longer than its number.
        _write_behind(file, (lines(*block) for block in _blocks(X, step, plan)))


def _word_entries(values: np.ndarray) -> Iterator[bytes]:
    for row in values:
        filled = np.flatnonzero(row)
        yield "".join(map(" {}:{!r}".format, (filled + 1).tolist(), row[filled].tolist())).encode()


class _BitEntries:
    """Gives the text of each row's ones, such as " 2:1 5:1". Arrow joins it from a table for four nodes."""

    def __init__(self, n_nodes: int) -> None:
        ones = [b" %d:1" % (node + 1) for node in range(n_nodes + -n_nodes % 8)]
        singles = _array("large_binary", len(ones), np.cumsum([0, *map(len, ones)]), b"".join(ones))
        groups = np.arange(len(ones) // 4)[:, None]
        patterns, places = np.nonzero(np.arange(16)[:, None] >> np.arange(4) & 1)
        offsets, text = _joined(singles, 4 * groups + places)
        starts = len(places) * groups + patterns.searchsorted(np.arange(16))
        self.table = _array("large_binary", starts.size, offsets[np.append(starts, -1)], text)
        self.firsts = 16 * groups

    def __call__(self, bits: np.ndarray) -> Iterator[memoryview]:
        packed = np.packbits(bits, axis=1, bitorder="little")
        patterns = np.stack([packed & 15, packed >> 4], axis=2).reshape(len(bits), -1)
        offsets, text = _joined(self.table, self.firsts.T + patterns)
        return (text[start:stop] for start, stop in pairwise(offsets[:: len(self.firsts)].tolist()))


def _array(kind: str, length: int, *buffers: Any) -> "pa.Array":
    """An Arrow array around these buffers. `pyarrow.array` would import pandas."""
    import pyarrow as pa

    return pa.Array.from_buffers(pa.type_for_alias(kind), length, [None, *map(pa.py_buffer, buffers)])


def _joined(texts: "pa.Array", indices: np.ndarray) -> tuple[np.ndarray, memoryview]:
    """Where each chosen text starts and the last one ends, and all of them in a row."""
    _, offsets, joined = texts.take(_array("int64", indices.size, indices)).buffers()
    return np.frombuffer(offsets, np.int64, indices.size + 1), memoryview(joined)


def _write_parquet(part: _Part, features: _Features, plan: Plan, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    X, id_name, is_bits = part.bits, part.version.record.id, features.encoding == "bits"
    n_words = count_features(X.n_nodes, features.encoding)
    names = [f"node_{node}" for node in X.nodes] if is_bits else [f"word_{word}" for word in range(n_words)]
    beside = {id_name: gather(part.version.arrays["ids"], X.rows)} if id_name else {}
    if part.target:
        beside[part.target[0].name] = as_labels(*part.target)
    if clash := beside.keys() & names:
        raise BitstoreError(f"The column {clash.pop()!r} has the name of a feature. Export to .npy instead.")
    carried = [_arrow(values) for values in beside.values()]

    def columns(words: np.ndarray) -> Iterator[pa.Array]:
        if is_bits:  # Arrow packs each column's booleans too.
            octets = np.ascontiguousarray(words.view(np.uint8).T)
            packed = [np.packbits(octets & (1 << bit), axis=1, bitorder="little") for bit in range(8)]
            return (_array("bool", len(words), packed[node % 8][node // 8]) for node in range(X.n_nodes))
        return map(pa.array, np.ascontiguousarray(features(words, X.n_nodes).T))

    kind = next(columns(np.zeros((1, X.n_words), np.uint64))).type
    fields = [pa.field(name, kind, nullable=False) for name in names]
    schema = pa.schema([*zip(beside, (column.type for column in carried), strict=True), *fields])
    # Zstandard would save a tenth of the size, and take as long again for short columns.
    with pq.ParquetWriter(path, schema, use_dictionary=list(beside), write_statistics=False) as writer:
        for rows, words in _blocks(X, _group_rows(X.n_nodes), plan):
            writer.write_table(
                pa.table([*(column[rows] for column in carried), *columns(words)], schema=schema)
            )


def _arrow(values: Any) -> "pa.Array":
    import pyarrow as pa

    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # labels that no one Arrow type holds
        return pa.array([None if value is None else str(value) for value in values])
