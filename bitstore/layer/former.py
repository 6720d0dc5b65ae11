"""The bits of a layer that a store no longer has, computed from its columns for the models of that time."""

from dataclasses import dataclass, replace

import numpy as np

from bitstore.errors import LayerMismatchError
from bitstore.kernels.bits import find_runs, place_bits
from bitstore.layer.layer import Layer
from bitstore.matrix import BitMatrix, Nodes, Rows, as_array
from bitstore.matrix.bitmatrix import Origin
from bitstore.messages import listing, option
from bitstore.runtime import Plan
from bitstore.tables import regroup

_BLOCK_ROWS = 2**13


def former_bits(X: BitMatrix, layer: Layer, nodes: Nodes) -> BitMatrix:
    """The rows of X, which are a store's, under some nodes of a former layer of that store."""
    assert X.origin
    kinds = {column.name: column.kind for column in X.layer.schema.stored}
    if lost := [
        column.name
        for column in layer.schema_for(nodes).columns
        if column.name not in kinds or not (column.is_empty or column.kind == kinds[column.name])
    ]:
        raise LayerMismatchError(
            f"The model reads {listing(lost)}, which the store has since lost or given another type. Train "
            f"it again, or open an earlier version with {option('at')}."
        )
    return BitMatrix(_EncodedCells(X.origin, layer, np.unique(nodes)), X.rows, nodes, layer, X.origin)


@dataclass(frozen=True, eq=False)
class _EncodedCells:
    """A source of words in which all but the ascending `nodes` are 0."""

    origin: Origin
    layer: Layer
    nodes: np.ndarray
    chunk_rows = _BLOCK_ROWS
    scratch = 2**26

    def read(self, rows: Rows, words: range) -> np.ndarray:
        nodes = self.nodes[slice(*np.searchsorted(self.nodes, [64 * words.start, 64 * words.stop]))]
        distinct, places = np.unique(as_array(rows), return_inverse=True)
        result = np.zeros((len(distinct), len(words)), np.uint64)
        if len(nodes) and len(distinct):
            schema, runs = (
                self.layer.schema_for(nodes),
                find_runs(np.arange(len(nodes)), nodes - 64 * words.start),
            )
            blocks = self.origin.blocks(schema, distinct, replace(Plan.of(), workers=1))
            for block in regroup(blocks, _BLOCK_ROWS):
                own = result[block.start : block.start + len(block)]
                place_bits(self.layer.encode(block, nodes, schema), runs, own)
        return result[places]
