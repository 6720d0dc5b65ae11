"""Fingerprints of rows, to find the test rows that training has seen."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from bitstore.learners.training_data import TrainingData
from bitstore.matrix import map_blocks
from bitstore.runtime import Plan
from bitstore.store import View
from bitstore.tables import Block, Schema
from bitstore.workflows.inputs.blocks import block_rows

_BLOCK_CELLS = 2**19


def row_hashes(view: View, data: TrainingData, schema: Schema | None, plan: Plan) -> np.ndarray:
    """A uint64 for each row, from its raw cells in the schema's columns or, with no schema, from its bits.

    The cells are the better witness: a narrow layer gives the same bits to rows that are merely close.
    """
    if schema is not None:
        return np.concatenate(
            list(map(_hash_cells, view.take(data.positions).blocks(block_rows(schema), schema)))
        )
    X = data.X
    plan = plan.reserve_tasks(32 * _BLOCK_CELLS + X.scratch, "looking for copies of rows")
    hashed = map_blocks(_hash_matrix, X, plan=plan, block_rows=max(1, _BLOCK_CELLS // X.n_words))
    return np.concatenate([hashes for _, hashes in hashed])


def _hash_cells(block: Block) -> np.ndarray:
    parts = (block.numbers, block.codes, *block.arrays.values())
    return _hash_matrix(np.column_stack([_hash_part(part) for part in parts]))


def _hash_part(part: np.ndarray | scipy.sparse.csr_array | pa.Array) -> np.ndarray:
    if isinstance(part, pa.Array):
        texts = pc.binary_join(part, "\0") if pa.types.is_list(part.type) else part
        return pd.util.hash_array(texts.to_numpy(zero_copy_only=False))
    if isinstance(part, np.ndarray):
        return _hash_matrix(np.nan_to_num(part.reshape(len(part), -1) + 0.0, nan=np.inf))  # one 0 and one NaN
    cells = _hash_matrix(np.column_stack([part.indices, part.data])) * (part.data != 0)
    return np.diff(np.concatenate([np.zeros(1, np.uint64), cells.cumsum()])[part.indptr])


def _hash_matrix(matrix: np.ndarray) -> np.ndarray:
    factors = pd.util.hash_array(np.arange(matrix.shape[1])) | np.uint64(1)
    return (pd.util.hash_array(matrix.ravel()).reshape(matrix.shape) * factors).sum(axis=1)
