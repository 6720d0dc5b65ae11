"""Boosted trees on bits, and the prediction intervals that small trees scale."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Annotated
from weakref import WeakSet

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.kernels.bits import padded_transpose
from bitstore.kernels.simd import aligned_zeros, read_only
from bitstore.kernels.trees import BLOCK, CLASS_LANES, add_trees, add_walks
from bitstore.matrix import BitMatrix
from bitstore.model.fields import Array, Plain, require
from bitstore.model.linear_part import LinearPart
from bitstore.model.links import Link, OutputKind
from bitstore.model.predictor import Predictor, predict_blocks
from bitstore.runtime import Plan, tell

FEW_ROWS = 16
"""Up to this many rows walk down the trees one by one."""
MOST_BINS, BIN_ROWS = 8, 150


def rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def padded_width(n_outputs: int) -> int:
    return 1 if n_outputs == 1 else rounded_up(n_outputs, CLASS_LANES)


def kernel_input(array: np.ndarray) -> np.ndarray:
    """The array, or a copy that is contiguous and writable. Numba would compile again for other kinds."""
    return array if array.flags.carray else array.copy()


def mask_space(n_leaves: int) -> np.ndarray:
    """The scratch space that routing a tree takes."""
    return aligned_zeros(8 * (16 + 2 * n_leaves), np.uint64)


@dataclass(eq=False)
class TreeEnsemble(Plain):
    """Tree t has the splits from `offsets[t]` to `offsets[t + 1]`, and one more leaf than splits.

    A split is a node, the child where its bit is clear, and the child where it is set. A child is a later
    split of the same tree, or the complement of one of its leaves. A row's raw scores are the baseline
    plus its leaf of each tree.
    """

    splits: Annotated[np.ndarray, Array("i4", "splits", 3)]
    offsets: Annotated[np.ndarray, Array("i8", "offsets")]
    leaves: Annotated[np.ndarray, Array("f4", "leaves", "outputs")]
    gains: Annotated[np.ndarray, Array("f4", "splits")]
    baseline: Annotated[np.ndarray, Array("f4", "outputs")]

    def __post_init__(self) -> None:
        self.splits = np.ascontiguousarray(self.splits, np.int32)
        self.offsets = np.ascontiguousarray(self.offsets, np.int64)
        self.leaves = np.ascontiguousarray(self.leaves, np.float32)
        self.gains = np.ascontiguousarray(self.gains, np.float32)
        self.baseline = np.ascontiguousarray(self.baseline, np.float32)

    @classmethod
    def constant(cls, baseline: np.ndarray) -> "TreeEnsemble":
        return cls(np.empty((0, 3)), np.zeros(1), np.empty((0, len(baseline))), np.empty(0), baseline)

    @classmethod
    def concatenate(cls, parts: Sequence["TreeEnsemble"]) -> "TreeEnsemble":
        """The ensemble whose scores are the sum of theirs."""
        sizes = np.concatenate([[0], *(part.offsets[1:] - part.offsets[:-1] for part in parts)])
        return cls(
            np.concatenate([part.splits for part in parts]),
            sizes.cumsum(),
            np.concatenate([part.leaves for part in parts]),
            np.concatenate([part.gains for part in parts]),
            np.sum([part.baseline for part in parts], axis=0),
        )

    def scaled(self, factor: float) -> "TreeEnsemble":
        return replace(
            self, leaves=self.leaves * np.float32(factor), baseline=self.baseline * np.float32(factor)
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, trees: slice) -> "TreeEnsemble":
        """Consecutive trees. The baseline goes with the first of the ensemble."""
        first, last, _ = trees.indices(len(self))
        offsets = self.offsets[first : max(first, last) + 1]
        splits, leaves = (
            slice(offsets[0], offsets[-1]),
            slice(offsets[0] + first, offsets[-1] + max(first, last)),
        )
        baseline = self.baseline * (first == 0)
        return TreeEnsemble(
            self.splits[splits], offsets - offsets[0], self.leaves[leaves], self.gains[splits], baseline
        )

    @property
    def n_outputs(self) -> int:
        return len(self.baseline)

    @property
    def nbytes(self) -> int:
        return self.splits.nbytes + self.offsets.nbytes + self.leaves.nbytes + self.gains.nbytes

    @property
    def nodes(self) -> np.ndarray:
        """The nodes that the trees split on, in ascending order."""
        return np.flatnonzero(np.bincount(self.splits[:, 0]))

    def compact(self) -> "TreeEnsemble":
        """The same trees on the bits `X[:, self.nodes]`."""
        splits = self.splits.copy()
        splits[:, 0] = (np.cumsum(np.bincount(splits[:, 0]) > 0) - 1)[splits[:, 0]]
        return replace(self, splits=splits)

    def node_gains(self, n_nodes: int) -> np.ndarray:
        """How much the splits on each node lowered the training loss."""
        return np.bincount(self.splits[:, 0], self.gains, n_nodes).astype(np.float64)

    def batches(self, n_splits: int) -> Iterator["TreeEnsemble"]:
        """The trees in order, in parts of about this many splits."""
        step = max(1, n_splits * len(self) // max(1, len(self.splits)))
        return (self[first : first + step] for first in range(0, len(self), step))

    def raw_scores(self, words: np.ndarray) -> np.ndarray:
        """The float32 (rows, outputs) scores of packed rows. A row's are the same in any block."""
        if self.splits[:, 0].max(initial=-1) >= 64 * words.shape[1]:
            raise ValueError("The trees split on nodes that these bits do not have.")
        if len(words) <= FEW_ROWS:
            scores = self.baseline[None].repeat(len(words), axis=0)
            add_walks(read_only(words, np.uint64), *self._kernel_arrays(), scores)
            return scores
        columns = padded_transpose(words)
        scores = aligned_zeros((64 * columns.shape[1], padded_width(self.n_outputs)), np.float32)
        scores[:, : self.n_outputs] = self.baseline
        self.add_to(scores, columns, np.arange(len(columns), dtype=np.int32))
        return scores[: len(words), : self.n_outputs]

    def add_to(self, scores: np.ndarray, columns: np.ndarray, lines: np.ndarray, first_row: int = 0) -> None:
        """Add to the padded scores of the rows from `first_row` on. Node i is `columns[lines[i]]`."""
        n_leaves = int((self.offsets[1:] - self.offsets[:-1]).max(initial=0)) + 1
        masks, values = mask_space(n_leaves), aligned_zeros((n_leaves, scores.shape[1]), np.float32)
        # The scores of so many rows stay in the cache from tree to tree.
        step = BLOCK * max(1, 128 // scores.shape[1])
        leaf_of = aligned_zeros(min(step, len(scores)), np.uint16)
        for start in range(0, len(scores), step):
            part = scores[start : start + step]
            add_trees(
                columns,
                lines,
                first_row + start,
                *self._kernel_arrays(),
                masks,
                leaf_of[: len(part)],
                values,
                part,
            )

    def check_state(self) -> None:
        """The kernels check no bounds, so each split and leaf must be the child of one earlier split."""
        fault, sizes = "its trees are malformed", np.diff(self.offsets)
        require(len(self.offsets) and self.offsets[0] == 0 and self.offsets[-1] == len(self.splits), fault)
        require(((sizes >= 0) & (sizes < 2**16)).all() and (self.splits[:, 0] >= 0).all(), fault)
        require(self.n_outputs and len(self.leaves) == len(self.splits) + len(self), fault)
        children, size, first = self.splits[:, 1:].T, sizes.repeat(sizes), self.offsets[:-1].repeat(sizes)
        later = (children > np.arange(len(size)) - first) & (children < size)
        require(np.where(children < 0, ~children <= size, later).all(), fault)
        slots = 2 * first + children + size + 1 - (children > 0)
        require((np.bincount(slots.ravel()) == 1).all(), fault)

    def _kernel_arrays(self) -> list[np.ndarray]:
        return [kernel_input(array) for array in (self.splits, self.offsets, self.leaves)]


@dataclass(eq=False)
class Start(Plain):
    """The raw scores that trees add to: those of a linear model on the raw cells.

    Bits may come without their cells, as in a copy of bits only. For those, the `stand_in` trees have learned
    the linear model's scores from the bits. A model that only takes raw rows has none.
    """

    linear: LinearPart
    stand_in: TreeEnsemble | None

    @property
    def nbytes(self) -> int:
        return self.linear.nbytes + (self.stand_in.nbytes if self.stand_in is not None else 0)

    def scores(self, X: BitMatrix, plan: Plan, quiet: bool = False) -> np.ndarray:
        if (scores := self.linear.scores_behind(X, plan)) is not None:
            return scores
        if self.stand_in is None:
            raise BitstoreError("This model reads raw columns, and these bits have none. Give the raw rows.")
        if not quiet and self not in _REMARKED:  # a long table is predicted in many batches
            _REMARKED.add(self)
            tell(
                "These bits come without their columns, so the model's linear part is estimated from them "
                "and follows no trend. For exact predictions, give the raw rows or a store with its columns."
            )
        return _raw_scores(X, self.stand_in, plan)

    def check_shape(self, n_nodes: int, n_outputs: int) -> None:
        trees = self.stand_in
        fits = trees is None or (trees.n_outputs == n_outputs and (trees.nodes < n_nodes).all())
        require(fits and len(self.linear.bias) == n_outputs, "its linear part does not fit it")


_REMARKED: WeakSet[Start] = WeakSet()


def _raw_scores(X: BitMatrix, trees: TreeEnsemble, plan: Plan) -> np.ndarray:
    size = 4 * trees.n_outputs
    row_bytes = 24 * X.n_words + 8 * padded_width(trees.n_outputs) + 256
    return predict_blocks(
        _score_block, X, trees, plan=plan, result_bytes=size, row_bytes=row_bytes, label=None
    )


def _score_block(block: BitMatrix, trees: TreeEnsemble) -> np.ndarray:
    return trees.raw_scores(block.words())


@dataclass(eq=False, repr=False)
class BoostedTrees(Predictor):
    trees: TreeEnsemble
    link: Link
    start: Start | None = None

    @property
    def linear_parts(self) -> list[LinearPart]:
        return [self.start.linear] if self.start else []

    @property
    def output(self) -> OutputKind:
        return self.link.output

    @property
    def n_classes(self) -> int:
        return self.link.n_classes(self.trees.n_outputs)

    def outputs(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        n_outputs = self.trees.n_outputs
        row_bytes = 24 * X.n_words + 32 * padded_width(n_outputs) + 192
        plan = plan.reserve(self.trees.nbytes + (self.start.nbytes if self.start else 0), "this model")
        return predict_blocks(
            _predict_block,
            X,
            self,
            plan=plan,
            result_bytes=(20 if self.start else 16) * n_outputs,
            per_row=(self.start.scores(X, plan) if self.start else None,),
            row_bytes=row_bytes,
            task_bytes=512 * row_bytes,
            block_rows=8192,
        )

    def compact(self) -> "tuple[BoostedTrees, np.ndarray] | None":
        used, start = self.trees.nodes, Start(self.start.linear, None) if self.start else None
        return (replace(self, trees=self.trees.compact(), start=start), used) if len(used) else None

    def check_nodes(self, n_nodes: int) -> None:
        require(self.trees.splits[:, 0].max(initial=0) < n_nodes, "its trees do not fit its nodes")
        if self.start:
            self.start.check_shape(n_nodes, self.trees.n_outputs)


def _predict_block(block: BitMatrix, start: np.ndarray | None, boosted: BoostedTrees) -> np.ndarray:
    raw = boosted.trees.raw_scores(block.words())
    return boosted.link.predict(raw if start is None else raw + start)


@dataclass(eq=False, repr=False)
class Intervals(Plain):
    """Conformal prediction intervals whose width follows the row.

    `trees` give the logarithm of a row's expected residual. `predicted` holds the predictions for held-out
    rows, ascending, and `scores` their residuals over the expected ones. A new row's bound is its expected
    residual times a quantile of the scores of rows with similar predictions, so the coverage also holds among
    the low predictions and among the high ones. `beyond` gives the factor by which the expected residual
    grows as a row's numbers leave the range of training.
    """

    trees: TreeEnsemble
    predicted: Annotated[np.ndarray, Array("f8", "rows")]
    scores: Annotated[np.ndarray, Array("f8", "rows")]
    non_negative: bool
    beyond: LinearPart | None = None

    def bounds(self, X: BitMatrix, predicted: np.ndarray, coverage: float, plan: Plan) -> np.ndarray:
        """The (rows, 2) lower and upper bounds around the model's predictions for these rows."""
        edges, quantiles = self._bins(coverage)
        plan = plan.reserve(40 * len(X), f"the intervals of {len(X):,} rows", "take fewer rows at a time")
        logs = _raw_scores(X, self.trees, plan)[:, 0].astype(np.float64)
        widths = np.exp(logs) * quantiles[edges.searchsorted(predicted)]
        if self.beyond and (factors := self.beyond.scores_behind(X, plan)) is not None:
            widths *= factors[:, 0]
        lower = predicted - widths
        if self.non_negative:
            # Where most targets are 0, the quantile falls among them, so a bound near 0 must take them in.
            lower = np.where(lower < 0.1 * widths, np.minimum(predicted, 0), lower)
        return np.column_stack([lower, predicted + widths])

    def _bins(self, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        """The highest prediction of each bin but the last, and each bin's quantile of the scores."""
        if not isinstance(coverage, Real) or not 0 < coverage < 1:
            raise BitstoreError(f"The coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
        n_rows, needed = len(self.scores), math.ceil(coverage / (1 - coverage) - 1e-9)
        if n_rows < needed:
            raise BitstoreError(
                f"A coverage of {coverage} takes {needed:,} held-out rows, and this model had {n_rows:,}. "
                "Ask for less, or train on more rows."
            )
        least = max(BIN_ROWS, 10 * needed, n_rows // MOST_BINS)
        starts = [0]
        # Rows with equal predictions share a bin.
        while (start := self._end_of_ties(starts[-1] + least - 1)) <= n_rows - least:
            starts.append(start)
        bins = np.split(self.scores, starts[1:])
        ranks = (min(math.ceil((len(scores) + 1) * coverage - 1e-9), len(scores)) for scores in bins)
        quantiles = [np.sort(scores)[max(rank, 1) - 1] for scores, rank in zip(bins, ranks, strict=True)]
        return self.predicted[np.array(starts[1:], int) - 1], np.array(quantiles)

    def _end_of_ties(self, row: int) -> int:
        return int(self.predicted.searchsorted(self.predicted[min(row, len(self.predicted) - 1)], "right"))

    def check_nodes(self, n_nodes: int) -> None:
        fits = self.trees.n_outputs == 1 and (self.trees.nodes < n_nodes).all()
        require(fits and (np.diff(self.predicted) >= 0).all(), "its intervals are malformed")
