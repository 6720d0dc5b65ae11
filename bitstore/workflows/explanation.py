"""What a model says of itself: its nodes as rules, and its trees as nested rules."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from bitstore.errors import BitstoreError, ModelError
from bitstore.layer import Layer, PairsLayer
from bitstore.layer.rules import Rule, rule_of
from bitstore.learners.external import Unpacked
from bitstore.learners.external.conversion import predictor_of
from bitstore.learners.external.predictors import Network, Trees
from bitstore.learners.neighbors.lmnn import LMNN
from bitstore.matrix.encodings import nodes_per_feature


def learner_of(model: Any) -> Any:
    """The fitted learner, which in a pipeline is the last step."""
    learner = model[-1] if isinstance(model, Pipeline) else model
    check_is_fitted(learner)
    return learner


def layer_of(source: Any) -> Layer:
    """The layer itself, or that of a store or a fitted model."""
    layer = (
        source if isinstance(source, Layer) else getattr(source, "layer", None) or learner_of(source).layer_
    )
    if layer is None:
        raise BitstoreError("This model was trained on bits of no known layer, so it has no columns to name.")
    return layer


def rules(source: Any, nodes: Iterable[int]) -> list[Rule]:
    """These nodes of a model, a store or a layer as rules on the raw columns. Nodes count from 0."""
    layer = layer_of(source)
    return [rule_of(layer, int(node)) for node in nodes]


def _predictor(learner: Any) -> Any:
    try:
        return (
            predictor_of(learner.estimator_)
            if isinstance(learner, Unpacked)
            else getattr(learner, "predictor_", None)
        )
    except ModelError:
        return None


def count_trees(model: Any) -> int:
    predictor = _predictor(learner_of(model))
    return len(predictor.roots) if isinstance(predictor, Trees) else 0


def heaviest_nodes(model: Any, count: int) -> np.ndarray | None:
    """The nodes with the largest weights, or that split the most rows; None if the model weighs none."""
    learner = learner_of(model)
    predictor = _predictor(learner)
    if getattr(learner, "encoding", "bits") != "bits":
        return None
    if isinstance(predictor, Trees):
        forks = predictor.tests >= 0
        weights = np.bincount(predictor.tests[forks], predictor.masses[forks], predictor.n_features)
    elif isinstance(predictor, Network):
        weights = np.linalg.norm(predictor.weights[0], axis=1)
    elif isinstance(learner, LMNN):
        weights = learner.weights_
    elif hasattr(learner, "coef_"):
        weights = np.linalg.norm(np.atleast_2d(learner.coef_), axis=0)
    else:
        return None
    order = np.argsort(-weights, kind="stable")[:count]
    return learner.nodes_.start + order[weights[order] > 0]


def tree_rules(model: Any, tree: int = 0, depth: int | None = None) -> str:
    """One of the model's trees as nested `if` and `else`, down to `depth` tests. Trees count from 0."""
    learner, n_trees = learner_of(model), count_trees(model)
    if not n_trees:
        raise BitstoreError("This model has no trees to print. Train one with --model tree.")
    if not 0 <= tree < n_trees:
        raise BitstoreError(f"There is no tree {tree}: the model has trees 0 to {n_trees - 1}.")
    if getattr(learner, "standardize", False):
        raise BitstoreError("These trees cut standardised features. Train them with standardize=False.")
    return "\n".join(_Printer(learner, tree).lines(depth))


class _Printer:
    def __init__(self, learner: Any, tree: int) -> None:
        self.learner, self.tree, self.trees = learner, tree, _predictor(learner)

    def lines(self, depth: int | None) -> Iterator[str]:
        pending: list[tuple[int, int | None]] = [(0, self.trees.roots[self.tree])]
        while pending:
            level, at = pending.pop()
            indent = "    " * level
            if at is None:
                yield f"{indent}else:"
            elif self.trees.tests[at] < 0:
                yield indent + self._leaf(at)
            elif level == depth:
                yield (
                    f"{indent}...  # deeper tests"
                    if self._is_boosted
                    else f"{indent}{self._leaf(at)}, and deeper tests"
                )
            else:
                yield f"{indent}if {self._test(at)}"
                low, high = self.trees.children[at]
                pending += [(level + 1, low), (level, None), (level + 1, high)]

    @property
    def _is_boosted(self) -> bool:
        """Whether a leaf is a step to add to a score, rather than a prediction."""
        averages = self.trees.divisor == len(self.trees.roots) and not self.trees.start.any()
        return self.trees.output == "logit" or not (averages or self.trees.votes is not None)

    def _test(self, at: int) -> str:
        feature, size = int(self.trees.tests[at]), nodes_per_feature(self.learner.encoding)
        nodes = self.learner.nodes_[feature * size : (feature + 1) * size]
        if size > 1:
            return f"word_{feature} > {self.trees.cuts[at]:.9g}:  # nodes {nodes[0]} to {nodes[-1]}"
        if not isinstance(self.learner.layer_, PairsLayer):
            return f"node_{nodes[0]}:"
        rule = rule_of(self.learner.layer_, nodes[0])
        return f"{rule.text}:  # {rule.remark}"

    def _leaf(self, at: int) -> str:
        values, best = self.trees.values[at], int(self.trees.values[at].argmax())
        labels = self.learner.classes_.tolist() if is_classifier(self.learner) else None
        if self._is_boosted:
            score = 1 if self.trees.n_scores == 1 else self.trees.first_scores[self.tree] + best
            return f"{values[best]:+.6g}  # added to the " + (
                f"score of {labels[score]!r}" if labels else "prediction"
            )
        rows = f"{self.trees.masses[at]:,.0f} rows"
        if labels is None:
            return f"{values[0]:.10g}  # from {rows}"
        return f"{labels[best]!r}  # {values[best]:.0%} of {rows}"
