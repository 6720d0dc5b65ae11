"""`Blend`: the fitted parts of the default model, and how their scores become a prediction."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bitstore.learners.boosting import TreeEnsemble
from bitstore.learners.boosting.losses import LogLoss, PoissonLoss, SquaredError
from bitstore.learners.default.target_means import TargetMeans
from bitstore.learners.kernel_ridge.expansion import KernelExpansion
from bitstore.learners.saveable import Array, Saveable, require
from bitstore.matrix import BitMatrix, words_for

Terms = list[np.ndarray]
"""Raw scores of one loss, each of shape (rows, outputs), which a blend adds up with weights."""


@dataclass(eq=False)
class Scale(Saveable):
    """The loss in whose raw scores all parts are blended. Parts of a skewed target may also use `log`."""

    loss: LogLoss | SquaredError
    log: PoissonLoss | None = None

    def from_log(self, raw: np.ndarray) -> np.ndarray:
        assert self.log
        return self.loss.targets(self.log.predict(raw))[:, None]

    def kernel_terms(self, scores: np.ndarray) -> Terms:
        """For numbers, a second output is the logarithm. For classes, the outputs estimate their shares."""
        if isinstance(self.loss, SquaredError):
            return [scores[:, :1], *([self.from_log(scores[:, 1:])] if scores.shape[1] > 1 else [])]
        # They act like logits where the classes are well apart, and like probabilities where they overlap.
        shares = np.hstack([1 - scores, scores]) if self.loss.n_outputs == 1 else scores
        terms = [shares, np.log(np.logaddexp(0, 50 * shares) / 50 + 1e-3)]
        return [np.diff(term) for term in terms] if self.loss.n_outputs == 1 else terms

    def check_state(self) -> None:
        require(self.log is None or isinstance(self.loss, SquaredError), "its classes have a logarithm")


def weighted_sum(terms: Terms, weights: np.ndarray) -> np.ndarray:
    return sum((weight * term for weight, term in zip(weights, terms, strict=True)), np.zeros(1))


@dataclass(eq=False)
class Blend(Saveable):
    """The trees read the model's nodes, padded to whole words, and then the words of the target means."""

    scale: Scale
    means: TargetMeans | None
    trees: TreeEnsemble | None
    log_trees: TreeEnsemble | None
    kernel: KernelExpansion | None
    weights: Annotated[np.ndarray, Array("f8", "terms")]
    bias: Annotated[np.ndarray, Array("f8", "outputs")]
    floor: float = -np.inf
    """The least number that is predicted."""

    @property
    def forests(self) -> list[TreeEnsemble]:
        return [trees for trees in (self.trees, self.log_trees) if trees is not None]

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (*self.forests, self.kernel, self.means) if part is not None)

    def terms(self, X: BitMatrix) -> Terms:
        terms = []
        if self.forests:
            words = X.words()
            X = BitMatrix.from_words(words, X.n_nodes)
            words = np.hstack([words, self.means.encode(words)]) if self.means else words
        if self.trees is not None:
            terms.append(self.trees.raw_scores(words))
        if self.log_trees is not None:
            terms.append(self.scale.from_log(self.log_trees.raw_scores(words)))
        return terms + (self.scale.kernel_terms(self.kernel.scores(X)) if self.kernel else [])

    def predictions(self, terms: Terms) -> np.ndarray:
        """Probabilities or numbers."""
        return np.maximum(self.scale.loss.predict(weighted_sum(terms, self.weights) + self.bias), self.floor)

    def predict(self, X: BitMatrix) -> np.ndarray:
        return self.predictions(self.terms(X))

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
        n_outputs, n_terms = self.scale.loss.n_outputs, len(self.forests)
        width = 64 * (words_for(n_nodes) + (len(self.means.tables) if self.means else 0))
        for trees in self.forests:
            require(trees.n_outputs == n_outputs and (trees.nodes < width).all(), "its trees do not fit it")
        require(self.log_trees is None or self.scale.log, "its trees have no scale")
        if self.kernel:
            fits = len(self.kernel.means) in (n_outputs, n_outputs + bool(self.scale.log))
            require(fits and self.kernel.nodes.max() < n_nodes, "its kernel does not fit it")
            n_terms += len(self.scale.kernel_terms(self.kernel.means[None]))
        if self.means:
            require(all(nodes.max() < n_nodes for nodes in self.means.factors), "its means do not fit it")
        require(len(self.weights) == n_terms > 0 and len(self.bias) == n_outputs, "its weights do not fit it")
        require(self.floor < np.inf, "its floor is malformed")
