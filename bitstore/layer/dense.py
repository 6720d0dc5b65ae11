"""The paper's layer: each node weighs every column, and cuts midway between two consecutive rows."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from bitstore.errors import BitstoreError, LayerMismatchError
from bitstore.kernels.draws import mix, node_keys
from bitstore.kernels.nodes import PIECE, encode_dense, project_rows, split_keys
from bitstore.kernels.simd import read_only
from bitstore.layer.features import Encode
from bitstore.layer.program import NodeTable
from bitstore.layer.scaling import standardise, standardised_slabs
from bitstore.layer.standardised import DEFAULT_NODES, StandardisedGroup, check_columns, moments
from bitstore.layer.summary import Summary
from bitstore.layer.survey import Survey, spread_rows, survey_table
from bitstore.runtime import Plan, map_tasks
from bitstore.tables import UNSEEN, Block, Schema, Table

THRESHOLD_BATCH = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class DenseGroup(StandardisedGroup):
    """`anchors` is a digest of the rows that the thresholds came from; the rows are not kept."""

    kind: ClassVar[str] = "dense"
    array_types: ClassVar[dict[str, str]] = {
        "centres": "f8",
        "scales": "f8",
        "anchors": "u1",
        "thresholds": "f4",
    }

    anchors: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def fit(cls, table: Table, n_nodes: int | None, seed: int, scale: bool, plan: Plan) -> Self:
        check_columns(table.schema, cls.kind)
        n_nodes = n_nodes or DEFAULT_NODES
        survey, firsts, plan = _survey_pairs(table, n_nodes, seed, plan)
        columns = (survey.numbers(column) for column in table.schema.columns if column.is_numeric)
        found = np.array([moments(rows[~np.isnan(rows)], rows, table.schema) for rows in columns]).reshape(
            -1, 2
        )
        centres, scales = found[:, 0].copy(), found[:, 1].copy() if scale else np.ones(len(found))
        common = (table.schema, 0, seed, scale, Summary.of(survey))
        group = cls(*common, centres, scales, np.empty(0, np.uint8), np.empty(0, np.float32))
        return group._with_thresholds(survey.rows, firsts, n_nodes, plan)

    def widened(self, table: Table, n_nodes: int, plan: Plan) -> Self:
        """More nodes, from the same rows as the first ones."""
        survey, firsts, plan = _survey_pairs(table, n_nodes, self.seed, plan)
        wider = self._with_thresholds(survey.rows, firsts, n_nodes, plan)
        if wider.identity != self.identity:
            raise LayerMismatchError(
                "A dense layer widens only on the rows that it was fitted on, and these differ."
            )
        return wider

    def _with_thresholds(self, rows: Block, firsts: np.ndarray, n_nodes: int, plan: Plan) -> Self:
        numbers = rows.numbers if isinstance(rows.numbers, np.ndarray) else rows.numbers.toarray()
        cells = np.nan_to_num(standardise(numbers, self.centres, self.scales)) + np.float32(0)
        anchors = np.frombuffer(hashlib.sha256(cells.tobytes() + rows.codes.tobytes()).digest(), np.uint8)
        batches = [
            range(n_nodes)[start : start + THRESHOLD_BATCH] for start in range(0, n_nodes, THRESHOLD_BATCH)
        ]
        shared = (self.seed, cells, self._one_hot(rows.codes), firsts)
        thresholds = np.concatenate([*map_tasks(_midpoints, batches, *shared, workers=plan.workers)])
        return replace(self, n_nodes=n_nodes, anchors=anchors, thresholds=thresholds)

    @cached_property
    def _first_levels(self) -> np.ndarray:
        """One-hot inputs follow the numbers: for each category its missing level, then the others."""
        sizes = [len(column.levels) + 1 for column in self.schema.columns if not column.is_numeric]
        return np.cumsum([len(self.centres) + 1, *sizes])[:-1]

    def _one_hot(self, codes: np.ndarray) -> np.ndarray:
        return read_only(np.where(codes == UNSEEN, -1, codes + self._first_levels), np.int64)

    def resized(self, n_nodes: int) -> Self:
        return replace(self, n_nodes=n_nodes, thresholds=self.thresholds[:n_nodes])

    @property
    def features(self) -> NoReturn:
        raise BitstoreError(
            "Every node of a dense layer weighs every column, so no node can be tied to a column or "
            "printed as a rule. Build with --kind mixed."
        )

    def describe(self, nodes: np.ndarray) -> NodeTable:
        return self.features

    def encoder(self, nodes: np.ndarray) -> Encode:
        keys = split_keys(node_keys(self.seed, nodes))
        thresholds = np.full(keys.shape[1], np.inf, np.float32)
        thresholds[: len(nodes)] = self.thresholds[nodes]
        return partial(self._encode, keys, thresholds)

    def _encode(self, keys: np.ndarray, thresholds: np.ndarray, block: Block, schema: Schema) -> np.ndarray:
        words = np.empty((len(block), len(thresholds) // 64), np.uint64)
        for rows, numbers in standardised_slabs(block.numbers, None, self.centres, self.scales):
            levels = self._one_hot(block.codes[rows])
            encode_dense(read_only(numbers, np.float32), levels, keys, thresholds, words[rows].view(PIECE))
        return words

    def is_consistent(self) -> bool:
        return super().is_consistent() and len(self.thresholds) == self.n_nodes

    def _signature(self) -> tuple[Any, list[np.ndarray]]:
        columns, arrays = super()._signature()
        return columns, [*arrays, self.anchors]


def _survey_pairs(table: Table, n_nodes: int, seed: int, plan: Plan) -> tuple[Survey, np.ndarray, Plan]:
    """A survey of pairs of consecutive rows, the first row of each pair in it, and the remaining plan."""
    n_columns = len(table.schema.columns)
    firsts = spread_rows(max(1, table.n_rows - 1), int(np.clip(2**20 // n_columns, 8, 4096)), seed)
    wanted = np.union1d(firsts, np.minimum(firsts + 1, table.n_rows - 1))
    plan = plan.reserve(8 * n_nodes + 16 * len(wanted) * n_columns, "the layer", "fewer --nodes")
    return survey_table(table, plan, wanted, distinct=False), np.searchsorted(wanted, firsts), plan


def _midpoints(
    nodes: range, seed: int, cells: np.ndarray, levels: np.ndarray, firsts: np.ndarray
) -> np.ndarray:
    keys = split_keys(node_keys(seed, np.arange(nodes.start, nodes.stop)))
    rows = firsts[mix.py_func(keys[0, : len(nodes)].astype(np.uint64)) % np.uint64(len(firsts))]
    one, other = np.empty((2, len(nodes)), np.float32)
    cells, levels = read_only(cells, np.float32), read_only(levels, np.int64)
    project_rows(cells, levels, keys, rows, one)
    project_rows(cells, levels, keys, np.minimum(rows + 1, len(cells) - 1), other)
    return (one + other) * np.float32(0.5)
