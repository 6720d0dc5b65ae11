"""The paper's layer: each node weighs every column, and cuts midway between two consecutive rows."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from bitstore.kernels.dense import PIECE, draw_keys, encode_dense, project_rows
from bitstore.kernels.draws import mix
from bitstore.kernels.simd import read_only
from bitstore.layer.base import NODE_BATCH, Cells, Layer, standardise
from bitstore.layer.survey import mean_and_spread, survey
from bitstore.runtime import Plan, map_tasks
from bitstore.tables import UNSEEN, Block, Table


@dataclass(frozen=True, eq=False, repr=False)
class DenseLayer(Layer):
    """`anchors` is a digest of the rows that the thresholds came from; the rows are not kept."""

    kind: ClassVar[str] = "dense"
    array_types: ClassVar[dict[str, str]] = {"anchors": "u1", "thresholds": "f4"}

    anchors: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def fit(cls, table: Table, n_nodes: int, seed: int, scale: bool, plan: Plan) -> "DenseLayer":
        n_pairs = int(np.clip(2**20 // len(table.schema.columns), 8, 4096))
        firsts = _spread_rows(max(1, table.n_rows - 1), n_pairs, seed)
        wanted = np.union1d(firsts, np.minimum(firsts + 1, table.n_rows - 1))
        plan = plan.reserve(
            8 * n_nodes + 32 * len(wanted) * len(table.schema.columns), "the layer", "fewer --nodes"
        )
        found = [rows for part in survey(table, plan, _pick_rows, wanted) for rows in part]
        numbers, codes = (np.concatenate(arrays) for arrays in zip(*found, strict=True))

        moments = np.array([mean_and_spread(column[~np.isnan(column)]) for column in numbers.T]).reshape(
            -1, 2
        )
        centres, scales = moments[:, 0].copy(), moments[:, 1].copy() if scale else np.ones(len(moments))
        cells = np.nan_to_num(standardise(numbers, centres, scales)) + np.float32(0)
        anchors = np.frombuffer(hashlib.sha256(cells.tobytes() + codes.tobytes()).digest(), np.uint8)
        layer = cls(
            table.schema, n_nodes, seed, scale, centres, scales, anchors, np.empty(n_nodes, np.float32)
        )

        batches = [range(n_nodes)[start : start + NODE_BATCH] for start in range(0, n_nodes, NODE_BATCH)]
        shared = (seed, cells, layer._features(codes), np.searchsorted(wanted, firsts))
        for nodes, cuts in zip(
            batches, map_tasks(_midpoints, batches, *shared, workers=plan.workers), strict=True
        ):
            layer.thresholds[nodes.start : nodes.stop] = cuts
        return layer

    @cached_property
    def _first_levels(self) -> np.ndarray:
        """One-hot features follow the numbers: for each category its missing level, then the others."""
        sizes = [len(column.levels) + 1 for column in self.schema.columns if not column.is_numeric]
        return np.cumsum([len(self.centres) + 1, *sizes])[:-1]

    def _features(self, codes: np.ndarray) -> np.ndarray:
        return read_only(np.where(codes == UNSEEN, -1, codes + self._first_levels), np.int64)

    def prefix(self, n_nodes: int) -> Layer:
        narrow = super().prefix(n_nodes)
        return (
            self if narrow is self else replace(self, n_nodes=n_nodes, thresholds=self.thresholds[:n_nodes])
        )

    def _encode(self, cells: Cells, nodes: range, words: np.ndarray, left: int) -> None:
        keys = draw_keys(np.uint64(self.seed), nodes.start, len(nodes))
        thresholds = np.full(keys.shape[1], np.inf, np.float32)
        thresholds[: len(nodes)] = self.thresholds[nodes.start : nodes.stop]
        for rows, numbers in self._slabs(cells, np.arange(len(self.centres))):
            features, pieces = self._features(cells.codes[rows]), words[rows].view(PIECE)
            first_piece = left * 8 // pieces.itemsize
            encode_dense(read_only(numbers, np.float32), features, keys, thresholds, pieces, first_piece)

    def _is_consistent(self) -> bool:
        return len(self.thresholds) == self.n_nodes

    def _signature(self) -> list[np.ndarray]:
        return [self.anchors]


def _spread_rows(n_rows: int, count: int, seed: int) -> np.ndarray:
    """A random row from each of `count` equal stretches, since files are often sorted."""
    edges = np.arange(min(count, n_rows) + 1) * n_rows // min(count, n_rows)
    bits = mix.py_func(mix.py_func(edges[1:].astype(np.uint64)) ^ np.uint64(seed))
    return edges[:-1] + (bits % np.diff(edges).astype(np.uint64)).astype(np.int64)


def _pick_rows(blocks: Iterator[Block], wanted: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    found = []
    for block in blocks:
        rows = wanted[(wanted >= block.start) & (wanted < block.start + len(block))] - block.start
        numbers = block.numbers[rows]
        found.append((numbers if isinstance(numbers, np.ndarray) else numbers.toarray(), block.codes[rows]))
    return found


def _midpoints(
    nodes: range, seed: int, cells: np.ndarray, features: np.ndarray, firsts: np.ndarray
) -> np.ndarray:
    keys = draw_keys(np.uint64(seed), nodes.start, len(nodes))
    rows = firsts[mix.py_func(keys[0, : len(nodes)].astype(np.uint64)) % np.uint64(len(firsts))]
    one, other = np.empty((2, len(nodes)), np.float32)
    cells, features = read_only(cells, np.float32), read_only(features, np.int64)
    project_rows(cells, features, keys, rows, one)
    project_rows(cells, features, keys, np.minimum(rows + 1, len(cells) - 1), other)
    return (one + other) * np.float32(0.5)
