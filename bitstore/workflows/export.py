"""`export`: a store's bits or words as LIBSVM, Parquet or .npy, or a model as ONNX, for other tools."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bitstore.errors import BitstoreError
from bitstore.io.outputs import check_apart, check_file, output_path, whole_file
from bitstore.learners.targets import sorted_classes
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
from bitstore.store import At, ColumnNames, Conditions, View, is_store
from bitstore.workflows.onnx import write_onnx
from bitstore.workflows.selection import Selection, as_view, check_not_inputs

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
    without: ColumnNames = None,
    only: ColumnNames = None,
    where: Conditions = None,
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
    if path.suffix.lower() == ONNX:
        if is_store(store):
            raise BitstoreError(
                f"Only a model can be exported to {ONNX}. Train one on this store, and give that."
            )
        given = {"target": target, "without": without, "only": only, "where": where, "nodes": nodes}
        given |= {"at": at is not None, "encoding": encoding != "bits", "integers": integers}
        if name := next(filter(given.get, given), None):
            raise BitstoreError(f"{option(name)} applies to a store's bits, not to a model. Leave it out.")
        check_not_inputs(path, store)
        write_onnx(store, path, overwrite, Plan.of(memory))
        return [path]
    if hasattr(store, "to_model") or (isinstance(store, str | os.PathLike) and read_description(store)):
        raise BitstoreError(f"A model is exported to ONNX. Name the file NAME{ONNX}, not {path.name}.")
    if (form := FORMATS.get(path.suffix.lower())) is None:
        raise BitstoreError(f"Name the file with one of the endings {', '.join(FORMATS)}, not {path.name}.")
    plan = Plan.of(memory)
    view = Selection(target, without, only, where, nodes).of(as_view(store, at), plan)
    files = [path, *([path.with_suffix(".target.npy")] if form == "npy" and view.target_info else [])]
    check_apart(files, view.location)
    for file in files:
        check_file(file, overwrite)
    X, features = view.bits, _Features(encoding, integers)
    plan = plan_width(plan, X, partial(_export_bytes, view, form, encoding), f"exporting {form}")
    with ExitStack() as stack:
        drafts = [stack.enter_context(whole_file(file, overwrite)) for file in files]
        write = {"libsvm": _write_libsvm, "parquet": _write_parquet, "npy": _write_npy}[form]
        write(view, X, features, plan, *drafts)
    return files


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


def _export_bytes(view: View, form: str, encoding: str, n_nodes: int) -> float:
    n_features, beside = count_features(n_nodes, encoding), len(view) * (140 if view.id_name else 40)
    if form != "parquet":
        return beside + 2 * slab_bytes(n_nodes, encoding) + (200 * n_features if form == "libsvm" else 0)
    n_groups = -(-len(view) // _group_rows(n_nodes))
    group = min(len(view) * 8 * words_for(n_nodes), max(GROUP_BYTES, 1024 * 8 * words_for(n_nodes)))
    return beside + 12 * group + 2**25 + n_features * (COLUMN_BYTES + n_groups * COLUMN_CHUNK_BYTES)


def _blocks(X: BitMatrix, size: int, plan: Plan) -> Iterator[tuple[slice, np.ndarray]]:
    with track("Exporting", len(X)) as advance:
        for rows, words in word_batches(X, size, plan):
            yield rows, words
            advance(len(words))


def _numbered_target(view: View) -> np.ndarray:
    if view.target_info is None:
        return np.zeros(len(view), np.int32)
    classes, codes = sorted_classes(*view.coded_target())
    if classes is None:
        return codes
    listed = ", ".join(
        f"{code} = {label!r}" for code, label in enumerate(classes[:MOST_LABELS_SHOWN].tolist())
    )
    more = ", and so on in sorted order" if len(classes) > MOST_LABELS_SHOWN else ""
    empty = "; -1 = empty" if codes.min() < 0 else ""
    tell(f"The classes are numbered: {listed}{more}{empty}.")
    return codes


def _write_npy(
    view: View, X: BitMatrix, features: _Features, plan: Plan, path: Path, beside: Path | None = None
) -> None:
    blank = features(np.zeros((1, X.n_words), np.uint64), X.n_nodes)
    with path.open("wb") as file:
        header = {"descr": blank.dtype.str, "fortran_order": False, "shape": (len(X), blank.shape[1])}
        np.lib.format.write_array_header_1_0(file, header)
        for _, words in _blocks(X, slab_rows(blank.shape[1]), plan):
            file.write(np.ascontiguousarray(features(words, X.n_nodes)).data)
    if beside:
        with beside.open("wb") as file:
            np.save(file, _numbered_target(view))


def _write_libsvm(view: View, X: BitMatrix, features: _Features, plan: Plan, path: Path) -> None:
    target, n_features = _numbered_target(view), count_features(X.n_nodes, features.encoding)
    ones = np.array([b" %d:1" % index for index in range(1, n_features + 1)])

    def entries(row: np.ndarray) -> bytes:
        if features.encoding == "bits":
            return ones[row.view(bool)].tobytes().replace(b"\0", b"")
        filled = np.flatnonzero(row)
        return "".join(map(" {}:{!r}".format, (filled + 1).tolist(), row[filled].tolist())).encode()

    with path.open("wb") as file:
        for rows, words in _blocks(X, slab_rows(n_features), plan):
            for label, row in zip(target[rows].tolist(), features(words, X.n_nodes), strict=True):
                # Readers take the width from the largest index, so the last feature is always there.
                last = b"" if row[-1] else b" %d:0" % n_features
                file.write(b"%a%b%b\n" % (label, entries(row), last))


def _write_parquet(view: View, X: BitMatrix, features: _Features, plan: Plan, path: Path) -> None:
    is_bits = features.encoding == "bits"
    n_words = count_features(X.n_nodes, features.encoding)
    names = [f"node_{node}" for node in X.nodes] if is_bits else [f"word_{word}" for word in range(n_words)]
    beside = {view.id_name: view.ids} if view.id_name else {}
    if view.target_info:
        beside[view.target_info.name] = view.target
    if clash := beside.keys() & names:
        raise BitstoreError(f"The column {clash.pop()!r} has the name of a feature. Export to .npy instead.")
    carried = [_arrow(values) for values in beside.values()]

    def columns(words: np.ndarray) -> Iterator[pa.Array]:
        for word in range(words.shape[1]):
            values = features(words[:, word : word + 1], min(64, X.n_nodes - 64 * word))
            yield from map(pa.array, np.ascontiguousarray(values.view(bool).T if is_bits else values.T))

    kind = next(columns(np.zeros((1, 1), np.uint64))).type
    fields = [pa.field(name, kind, nullable=False) for name in names]
    schema = pa.schema([*zip(beside, (column.type for column in carried), strict=True), *fields])
    with pq.ParquetWriter(
        path, schema, compression="zstd", use_dictionary=list(beside), write_statistics=False
    ) as writer:
        for rows, words in _blocks(X, _group_rows(X.n_nodes), plan):
            writer.write_table(
                pa.table([*(column[rows] for column in carried), *columns(words)], schema=schema)
            )


def _arrow(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # labels that no one Arrow type holds
        return pa.array([None if value is None else str(value) for value in values])
