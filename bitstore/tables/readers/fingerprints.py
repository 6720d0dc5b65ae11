"""A digest of a table's content, by which a repeated or resumed job knows its input."""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.tables.cells.arrays import as_text, floats, holds_numbers, is_sparse
from bitstore.tables.options import ReadOptions
from bitstore.tables.readers.files import find_files
from bitstore.tables.readers.memory import label_cells
from bitstore.tables.readers.streams import open_data
from bitstore.tables.source import Hints


def fingerprint(source: Any, target: Any = None, keys: bool = True) -> str:
    """Of the files' bytes, or the names and cells of a table in memory; and of labels given apart from it.

    With `keys`, folders such as `region=north` count as part of the Parquet files in them.
    """
    digest = hashlib.sha256()
    if (files := find_files(source)) is None:
        _add_object(digest, source)
    for file in files or ():
        with file.path.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
        if keys and file.own_keys:
            digest.update(repr(file.own_keys).encode())
    if (labels := label_cells(target)) is not None:
        digest.update(str(labels.type).encode())
        _add_cells(digest, labels)
    return digest.hexdigest()


def _add_object(digest: Any, data: Any) -> None:
    """Each column has a digest of its own, so that the borders of partitions do not matter."""
    # An Arrow table's index may be asked for, so it counts too.
    every_column = ReadOptions(keep=data.column_names if isinstance(data, pa.Table) else ())
    source = open_data(data, Hints(every_column))
    columns: dict[tuple[int, str], Any] = {}
    for batch in source.all_batches(positions := range(len(source.names))):
        if batch.matrix is None:
            for position in positions:
                for part, cells in _flat_parts(batch.cells(position)):
                    _add_cells(columns.setdefault((position, part), hashlib.sha256()), cells)
        elif is_sparse(matrix := batch.matrix):
            for values in (matrix.indptr, matrix.indices, matrix.data):
                digest.update(values.astype(np.float64))
        else:
            digest.update(np.ascontiguousarray(matrix))
    digest.update(repr((source.names, [(key, column.digest()) for key, column in columns.items()])).encode())


def _flat_parts(cells: pa.Array) -> list[tuple[str, pa.Array]]:
    """Lists count as their lengths and their items, since the text of a vector would be slow to make."""
    if isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return [("lengths", pc.list_value_length(cells)), (f"items {cells.type.value_type}", cells.flatten())]
    return [(str(cells.type), cells)]


def _add_cells(digest: Any, cells: pa.Array) -> None:
    if holds_numbers(cells) and not (pa.types.is_integer(cells.type) and cells.type.bit_width == 64):
        digest.update(np.ascontiguousarray(floats(cells)))
    elif len(cells):
        text = as_text(cells) if not pa.types.is_nested(cells.type) else pa.array(map(str, cells.to_pylist()))
        ended = pc.binary_join_element_wise(text.fill_null(""), "", "\0")
        _, offsets, data = ended.buffers()
        digest.update(data[: np.frombuffer(offsets, np.int32)[len(ended)]])
