"""The default model: a linear start, trees, target means and a kernel expansion, added with weights."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any

import numpy as np

from bitstore.kernels.bits import pick
from bitstore.kernels.draws import mix
from bitstore.kernels.hamming import add_hamming, look_up
from bitstore.matrix import STRIP_WORDS, BitMatrix, spans, words_for
from bitstore.model.fields import Array, Plain, require
from bitstore.model.linear_part import LinearPart
from bitstore.model.links import Link, OutputKind
from bitstore.model.predictor import Predictor, predict_blocks, strips
from bitstore.model.trees import Start, TreeEnsemble
from bitstore.runtime import Plan

Terms = list[np.ndarray]
"""Raw scores of one loss, each of shape (rows, outputs), which a blend adds up with weights."""
Combination = tuple[int, ...]
"""Factors, by their numbers."""

MOST_FACTOR = 32
SECOND_PASS_WORDS = 8
"""Counting the heavy nodes apart takes as long as this many more words."""
LEAST_EXPONENT = -60
"""Denormal floats are slow, and this floor keeps clear of them."""
TILE_CENTRES, TILE_ROWS = 3072, 256
TILE_BYTES = 16 * TILE_CENTRES * TILE_ROWS


@lru_cache(maxsize=4)
def _exponentials(decay: float, count: int, dtype: np.dtype) -> np.ndarray:
    return np.exp(np.maximum(np.multiply(np.arange(count), -decay, dtype=dtype), LEAST_EXPONENT))


@dataclass(eq=False)
class Metric(Plain):
    """The kernel `exp(-decay * H)`, where H is the Hamming distance over `nodes`.

    A node that weighs more comes more often. To keep the rows short, each node of the first `heavy_words`
    words stands for `factor` copies of itself.
    """

    nodes: Annotated[np.ndarray, Array("i8", "picked")]
    decay: float
    heavy_words: int = field(default=0, kw_only=True)
    factor: int = field(default=1, kw_only=True)

    @classmethod
    def of(cls, nodes: np.ndarray, counts: np.ndarray, decay: float) -> "Metric":
        """The metric with the shortest rows in which each of these nodes counts so many times."""

        def with_factor(factor: int) -> "Metric":
            heavy = np.arange(len(nodes)).repeat(counts // factor)
            heavy = heavy[: len(heavy) // 64 * 64 * (factor > 1)]
            light = nodes.repeat(counts - factor * np.bincount(heavy, minlength=len(nodes)))
            return cls(np.append(nodes[heavy], light), decay, heavy_words=len(heavy) // 64, factor=factor)

        return min(
            map(with_factor, range(1, MOST_FACTOR + 1)),
            key=lambda metric: words_for(len(metric.nodes)) + SECOND_PASS_WORDS * bool(metric.heavy_words),
        )

    @property
    def counts(self) -> np.ndarray:
        """How many times each entry of `nodes` counts."""
        return np.where(np.arange(len(self.nodes)) < 64 * self.heavy_words, self.factor, 1)

    def distances(self, A: BitMatrix, B: BitMatrix) -> np.ndarray:
        """The int32 H of every pair of rows. Both matrices hold the bits of `nodes`."""
        distances = np.zeros((len(A), len(B)), np.int32)
        for strip, (a, b) in enumerate(zip(strips(A), strips(B), strict=True)):
            heavy = max(0, self.heavy_words - strip * STRIP_WORDS)
            add_hamming(a, b, distances, words=slice(heavy), times=self.factor)
            add_hamming(a, b, distances, words=slice(heavy, None))
        return distances

    def values(self, dtype: Any) -> np.ndarray:
        """The kernel at each distance. Looking it up is faster than an exponential."""
        n_words = words_for(len(self.nodes)) + self.heavy_words * (self.factor - 1)
        return _exponentials(self.decay, 64 * n_words + 1, np.dtype(dtype))

    def kernel(self, A: BitMatrix, B: BitMatrix, dtype: Any) -> np.ndarray:
        return look_up(self.values(dtype), self.distances(A, B))

    def check_state(self) -> None:
        fault = "its kernel is malformed"
        require(len(self.nodes) and self.nodes.min() >= 0 and 0 <= self.decay < np.inf, fault)
        require(0 <= 64 * self.heavy_words <= len(self.nodes) and 1 <= self.factor <= MOST_FACTOR, fault)


@dataclass(eq=False)
class KernelExpansion(Metric):
    """Scores of `means + kernel(rows, centres) @ coefficients`."""

    centres: Annotated[BitMatrix, Array(None, "centres", "picked")]
    coefficients: Annotated[np.ndarray, Array("f4 f8", "centres", "outputs")]
    means: Annotated[np.ndarray, Array("f8", "outputs")]

    @property
    def nbytes(self) -> int:
        return self.nodes.nbytes + self.coefficients.nbytes + self.centres.nbytes * self.centres.in_memory

    def scores(self, X: BitMatrix) -> np.ndarray:
        """The float64 (rows, outputs) scores. A row's are the same in any block."""
        picked = BitMatrix.from_words(pick(X.words(), self.nodes), len(self.nodes))
        scores, dtype = np.zeros((len(X), len(self.means))), self.coefficients.dtype
        for some in spans(len(self.centres), TILE_CENTRES):
            centres, coefficients = self.centres[some], np.ascontiguousarray(self.coefficients[some].T)
            for rows in spans(len(X), TILE_ROWS):
                # A matrix product would round a row's sum differently beside other rows.
                scores[rows] += np.vecdot(self.kernel(picked[rows], centres, dtype)[:, None], coefficients)
        return scores + self.means


def level_keys(words: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """A hash of each row's bits at these nodes."""
    picked = pick(words, nodes)
    return mix.py_func(mix.py_func(picked) + np.arange(picked.shape[1], dtype=np.uint64)).sum(axis=1)


def combined_keys(keys: list[np.ndarray], combination: Combination) -> np.ndarray:
    return np.sum([keys[factor] * np.uint64(2 * at + 1) for at, factor in enumerate(combination)], axis=0)


@dataclass(eq=False)
class MeansTable(Plain):
    """For each sorted key, a word of cuts on its count and its mean target. The last row is for unseen keys.

    While a model is fitted, column f of `words` leaves out the rows of fold f. The last column has all rows.
    """

    combination: Combination
    keys: Annotated[np.ndarray, Array("u8", "keys")]
    words: Annotated[np.ndarray, Array("u8", "rows", "folds")]

    def look_up(self, keys: list[np.ndarray], folds: np.ndarray | int) -> np.ndarray:
        wanted = combined_keys(keys, self.combination)
        at = self.keys.searchsorted(wanted).clip(max=len(self.keys) - 1)
        return self.words[np.where(self.keys[at] == wanted, at, -1), folds]

    def check_state(self) -> None:
        require(len(self.keys) and self.words.shape == (len(self.keys) + 1, 1), "its means are malformed")


@dataclass(eq=False)
class TargetMeans(Plain):
    """The mean target of each level of a category, or of a combination of categories, as extra nodes.

    A tree needs one split for each level that it singles out, while one split on the levels' means separates
    thousands of them. A level is recognised by the bits of its factor, the nodes that read its column alone,
    so the raw table is not needed.
    """

    factors: list[np.ndarray]
    tables: list[MeansTable]

    @property
    def nbytes(self) -> int:
        return sum(table.keys.nbytes + table.words.nbytes for table in self.tables)

    def encode(self, words: np.ndarray, folds: np.ndarray | int = -1) -> np.ndarray:
        """One word a row for each table."""
        keys = [level_keys(words, nodes) for nodes in self.factors]
        return np.column_stack([table.look_up(keys, folds) for table in self.tables])

    def passed_on(self, gains: np.ndarray, n_nodes: int) -> np.ndarray:
        """The gains of the tables' bits, spread over the nodes that their keys come from."""
        spread = np.zeros(n_nodes)
        for table, gain in zip(self.tables, gains.reshape(-1, 64).sum(axis=1), strict=True):
            for nodes in (self.factors[factor] for factor in table.combination):
                spread[nodes] += gain / len(table.combination) / len(nodes)
        return spread

    def check_state(self) -> None:
        for nodes in self.factors:
            require(
                nodes.dtype == np.int64 and nodes.ndim == 1 and nodes.min() >= 0, "its means are malformed"
            )
        known = set(range(len(self.factors)))
        require(
            self.tables
            and all(table.combination and known >= set(table.combination) for table in self.tables),
            "its means are malformed",
        )


@dataclass(frozen=True)
class BlendLinks(Plain):
    """Parts are blended in the raw scores of `main`. Some parts of a skewed target have those of `log`."""

    main: Link
    log: Link | None = None

    def from_log(self, raw: np.ndarray) -> np.ndarray:
        assert self.log
        return self.main.raw_scores(self.log.predict(raw))[:, None]

    def kernel_terms(self, scores: np.ndarray) -> Terms:
        """For numbers, a second output is the logarithm. For classes, the outputs estimate their shares."""
        is_single = scores.shape[1] == 1
        if self.main.output == "number":
            return [scores] if is_single else [scores[:, :1], self.from_log(scores[:, 1:])]
        # They act like logits where the classes are well apart, and like probabilities where they overlap.
        shares = np.concatenate([1 - scores, scores], axis=1) if is_single else scores
        terms = [shares, np.log(np.logaddexp(0, 50 * shares) / 50 + 1e-3)]
        return [term[:, 1:] - term[:, :1] for term in terms] if is_single else terms

    def check_state(self) -> None:
        names = self.main.name, self.log and self.log.name
        require(
            names in (("logit", None), ("identity", None), ("identity", "log"), ("log", None)),
            "its links do not fit",
        )


def weighted_sum(terms: Terms, weights: np.ndarray) -> np.ndarray:
    return sum((weight * term for weight, term in zip(weights, terms, strict=True)), np.zeros(1))


@dataclass(eq=False, repr=False)
class Blend(Predictor):
    """The trees read the model's nodes, padded to whole words, and then the words of the target means.

    The scores of `start` are added to the weighted terms, and those of `log_start` to the `log_trees`' own.
    """

    links: BlendLinks
    means: TargetMeans | None
    trees: TreeEnsemble | None
    log_trees: TreeEnsemble | None
    kernel: KernelExpansion | None
    weights: Annotated[np.ndarray, Array("f8", "terms")]
    bias: Annotated[np.ndarray, Array("f8", "outputs")]
    floor: float = -np.inf
    """The least number that is predicted."""
    start: Start | None = None
    log_start: Start | None = None

    @property
    def starts(self) -> list[Start]:
        return [start for start in (self.start, self.log_start) if start]

    @property
    def linear_parts(self) -> list[LinearPart]:
        return [start.linear for start in self.starts]

    @property
    def output(self) -> OutputKind:
        return self.links.main.output

    @property
    def n_classes(self) -> int:
        return self.links.main.n_classes(len(self.bias))

    @property
    def forests(self) -> list[TreeEnsemble]:
        return [trees for trees in (self.trees, self.log_trees) if trees is not None]

    @property
    def nbytes(self) -> int:
        parts = (*self.forests, *self.starts, self.kernel, self.means)
        return sum(part.nbytes for part in parts if part is not None)

    def combine(
        self,
        trees: np.ndarray | None,
        log_trees: np.ndarray | None,
        kernel: np.ndarray | None,
        start: np.ndarray | None,
        log_start: np.ndarray | None,
    ) -> np.ndarray:
        """The outputs, from the (rows, outputs) raw scores of the parts that the blend has."""
        terms = [] if trees is None else [trees]
        if log_trees is not None:
            terms.append(self.links.from_log(log_trees if log_start is None else log_trees + log_start))
        if kernel is not None:
            terms += self.links.kernel_terms(kernel)
        raw = weighted_sum(terms, self.weights) + self.bias
        return np.maximum(self.links.main.predict(raw if start is None else raw + start), self.floor)

    def outputs(self, X: BitMatrix, plan: Plan) -> np.ndarray:
        n_outputs, picked = len(self.bias), len(self.kernel.nodes) // 4 if self.kernel else 0
        plan = plan.reserve(self.nbytes, "this model")
        return predict_blocks(
            _predict_block,
            X,
            self,
            plan=plan,
            result_bytes=(16 + 4 * len(self.starts)) * n_outputs,
            per_row=tuple(
                start.scores(X, plan, start is not self.starts[0]) if start else None
                for start in (self.start, self.log_start)
            ),
            row_bytes=32 * X.n_words + picked + 96 * n_outputs + 1024,
            task_bytes=TILE_BYTES,
            block_rows=8192,
        )

    def node_importances(self, n_nodes: int) -> np.ndarray:
        """Each node's share of the trees' gain and of the kernel's weight. Target means pass theirs on."""
        padded, parts = 64 * words_for(n_nodes), []
        for trees in self.forests:
            gains = trees.node_gains(padded + 64 * len(self.means.tables) if self.means else padded)
            if self.means:
                gains[:n_nodes] += self.means.passed_on(gains[padded:], n_nodes)
            parts.append(gains[:n_nodes])
        if self.kernel:
            parts.append(np.bincount(self.kernel.nodes, self.kernel.counts, n_nodes))
        shares = self.weights[: len(self.forests)].clip(0)
        shares = np.append(shares, max(1 - shares.sum(), 0.1))[: len(parts)]
        importances = shares @ np.array([part / (part.sum() or 1) for part in parts])
        return importances / (importances.sum() or 1)

    def check_nodes(self, n_nodes: int) -> None:
        """Refuse a loaded blend whose parts do not fit each other, or the model's nodes."""
        n_outputs, n_terms = len(self.bias), len(self.forests)
        width = 64 * (words_for(n_nodes) + (len(self.means.tables) if self.means else 0))
        for trees in self.forests:
            require(trees.n_outputs == n_outputs and (trees.nodes < width).all(), "its trees do not fit it")
        require(self.log_trees is None or self.links.log, "its trees have no link")
        for start in self.starts:
            start.check_shape(n_nodes, n_outputs)
        if self.kernel:
            fits = len(self.kernel.means) in (n_outputs, n_outputs + bool(self.links.log))
            require(fits and self.kernel.nodes.max() < n_nodes, "its kernel does not fit it")
            n_terms += len(self.links.kernel_terms(self.kernel.means[None]))
        if self.means:
            require(all(nodes.max() < n_nodes for nodes in self.means.factors), "its means do not fit it")
        require(len(self.weights) == n_terms > 0 and len(self.bias) == n_outputs, "its weights do not fit it")
        require(self.floor < np.inf, "its floor is malformed")


def _predict_block(
    block: BitMatrix, start: np.ndarray | None, log_start: np.ndarray | None, blend: Blend
) -> np.ndarray:
    if blend.forests:
        words = block.words()
        block = BitMatrix.from_words(words, block.n_nodes)
        words = np.hstack([words, blend.means.encode(words)]) if blend.means else words
    trees, logs = (None if own is None else own.raw_scores(words) for own in (blend.trees, blend.log_trees))
    return blend.combine(trees, logs, blend.kernel.scores(block) if blend.kernel else None, start, log_start)
