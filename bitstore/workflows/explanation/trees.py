"""A model's trees as nested rules."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from bitstore.adapters.predictors import Trees
from bitstore.errors import BitstoreError
from bitstore.layer.rules import rule_of
from bitstore.learners.boosting import BoostClassifier, BoostRegressor
from bitstore.matrix.encodings import nodes_per_feature
from bitstore.workflows.explanation.nodes import predictor_in
from bitstore.workflows.inputs.models import as_model


def count_trees(model: Any) -> int:
    """The default model counts none, since its trees are blended with a kernel and read target means."""
    if isinstance(model, BoostClassifier | BoostRegressor):
        return len(model.trees_)
    return len(predictor.roots) if isinstance(predictor := predictor_in(model), Trees) else 0


def tree_rules(model: Any, tree: int = 0, depth: int | None = None) -> str:
    """One of the model's trees as nested `if` and `else`, down to `depth` tests. Trees count from 0."""
    model = as_model(model)
    if not (n_trees := count_trees(model)):
        raise BitstoreError("This model has no trees to print. Train one with --model tree or --model boost.")
    if not 0 <= tree < n_trees:
        raise BitstoreError(f"There is no tree {tree}: the model has trees 0 to {n_trees - 1}.")
    if getattr(model, "standardize", False):
        raise BitstoreError("These trees cut standardised features. Train them with standardize=False.")
    printer = _BoostPrinter if predictor_in(model) is None else _LibraryPrinter
    return "\n".join(printer(model, tree).lines(depth))


class _Printer(ABC):
    """Places in a tree are numbered as its kind of model has them."""

    root: int

    def __init__(self, model: Any, tree: int) -> None:
        self.model, self.tree = model, tree
        self.labels = model.classes_.tolist() if is_classifier(model) else None

    @abstractmethod
    def children(self, at: int) -> tuple[int, int] | None:
        """Where the rows go that fail the test, and that pass it. None at a leaf."""

    @abstractmethod
    def test(self, at: int) -> str: ...

    @abstractmethod
    def leaf(self, at: int) -> str: ...

    def cut_short(self, at: int) -> str:
        return "...  # deeper tests"

    def lines(self, depth: int | None) -> Iterator[str]:
        pending: list[tuple[int, int | None]] = [(0, self.root)]
        while pending:
            level, at = pending.pop()
            indent = "    " * level
            if at is None:
                yield f"{indent}else:"
            elif (children := self.children(at)) is None:
                yield indent + self.leaf(at)
            elif level == depth:
                yield indent + self.cut_short(at)
            else:
                yield f"{indent}if {self.test(at)}"
                pending += [(level + 1, children[0]), (level, None), (level + 1, children[1])]

    def node_test(self, position: int) -> str:
        node, layer = int(self.model.nodes_[position]), self.model.layer_
        if layer is None or not layer.has_rules:
            return f"node_{node}:"
        rule = rule_of(layer, node)
        return f"{rule.text}:  # {rule.remark}"


class _BoostPrinter(_Printer):
    def __init__(self, model: Any, tree: int) -> None:
        super().__init__(model, tree)
        self.own = model.trees_[tree : tree + 1]
        self.root = 0 if len(self.own.splits) else ~0

    def children(self, at: int) -> tuple[int, int] | None:
        return None if at < 0 else tuple(self.own.splits[at, 1:].tolist())

    def test(self, at: int) -> str:
        return self.node_test(self.own.splits[at, 0])

    def leaf(self, at: int) -> str:
        values = self.own.leaves[~at]
        if self.labels is None and self.model.loss == "poisson":
            return f"{np.exp(values[0]):.6g}  # multiplies the prediction"
        if self.labels is None:
            return f"{values[0] * self.model.loss_.scale:+.6g}  # added to the prediction"
        if len(values) == 1:
            return f"{values[0]:+.6g}  # added to the score of {self.labels[1]!r}"
        steps = ", ".join(
            f"{label!r}: {value:+.4g}" for label, value in zip(self.labels, values, strict=True)
        )
        return f"{{{steps}}}  # added to the scores"


class _LibraryPrinter(_Printer):
    def __init__(self, model: Any, tree: int) -> None:
        super().__init__(model, tree)
        trees = self.trees = predictor_in(model)
        self.root = trees.roots[tree]
        averages = trees.divisor == len(trees.roots) and not trees.start.any()
        self.is_boosted = trees.output == "logit" or not (averages or trees.votes is not None)
        """Whether a leaf is a step to add to a score, rather than a prediction."""

    def children(self, at: int) -> tuple[int, int] | None:
        return None if self.trees.tests[at] < 0 else tuple(self.trees.children[at])

    def test(self, at: int) -> str:
        feature, size = int(self.trees.tests[at]), nodes_per_feature(self.model.encoding)
        if size == 1:
            return self.node_test(feature)
        nodes = self.model.nodes_[feature * size : (feature + 1) * size]
        return f"word_{feature} > {self.trees.cuts[at]:.9g}:  # nodes {nodes[0]} to {nodes[-1]}"

    def cut_short(self, at: int) -> str:
        return super().cut_short(at) if self.is_boosted else f"{self.leaf(at)}, and deeper tests"

    def leaf(self, at: int) -> str:
        values, best, labels = self.trees.values[at], int(self.trees.values[at].argmax()), self.labels
        if self.is_boosted:
            score = 1 if self.trees.n_scores == 1 else self.trees.first_scores[self.tree] + best
            return f"{values[best]:+.6g}  # added to the " + (
                f"score of {labels[score]!r}" if labels else "prediction"
            )
        rows = f"{self.trees.masses[at]:,.0f} rows"
        if labels is None:
            return f"{values[0]:.10g}  # from {rows}"
        return f"{labels[best]!r}  # {values[best]:.0%} of {rows}"
