"""A model's trees as nested rules."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

import numpy as np

from bitstore.errors import BitstoreError, ModelError
from bitstore.layer.rules import rule_of
from bitstore.matrix.encodings import nodes_per_feature
from bitstore.messages import option
from bitstore.model.fitted import Model
from bitstore.model.libraries import Forest, LibraryPredictor
from bitstore.model.trees import BoostedTrees, TreeEnsemble
from bitstore.workflows.inputs.models import as_model


def _trees_of(model: Model) -> TreeEnsemble | Forest | None:
    """The default model gives none, since its trees are blended with a kernel and read target means."""
    if isinstance(model.predictor, BoostedTrees):
        return model.predictor.trees
    with suppress(ModelError):
        if isinstance(model.predictor, LibraryPredictor) and isinstance(
            trees := model.predictor.arrays(), Forest
        ):
            return trees
    return None


def count_trees(model: Model) -> int:
    return len(_trees_of(model) or ())


def tree_rules(model: Any, tree: int = 0, depth: int | None = None) -> str:
    """One of the model's trees as nested `if` and `else`, down to `depth` tests. Trees count from 0."""
    model = as_model(model)
    if not (trees := _trees_of(model)):
        raise BitstoreError(
            f"This model has no trees to print. Train one with {option('model', 'tree')} or "
            f"{option('model', 'boost')}."
        )
    if not 0 <= tree < len(trees):
        raise BitstoreError(f"There is no tree {tree}: the model has trees 0 to {len(trees) - 1}.")
    printer = _LibraryPrinter(model, tree, trees) if isinstance(trees, Forest) else _BoostPrinter(model, tree)
    return "\n".join(printer.lines(depth))


class _Printer(ABC):
    """Places in a tree are numbered as its kind of model has them."""

    root: int

    def __init__(self, model: Model, tree: int) -> None:
        self.model, self.tree = model, tree
        self.labels = model.labels or None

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
        node, layer = int(self.model.nodes[position]), self.model.layer
        if layer is None or not layer.has_rules:
            return f"node_{node}:"
        rule = rule_of(layer, node)
        return f"{rule.text}:  # {rule.remark}"


class _BoostPrinter(_Printer):
    def __init__(self, model: Model, tree: int) -> None:
        super().__init__(model, tree)
        boosted = cast(BoostedTrees, model.predictor)
        self.own, self.link = boosted.trees[tree : tree + 1], boosted.link
        self.root = 0 if len(self.own.splits) else ~0

    def children(self, at: int) -> tuple[int, int] | None:
        return None if at < 0 else tuple(self.own.splits[at, 1:].tolist())

    def test(self, at: int) -> str:
        return self.node_test(self.own.splits[at, 0])

    def leaf(self, at: int) -> str:
        values = self.own.leaves[~at]
        if self.link.name == "log":
            return f"{np.exp(values[0]):.6g}  # multiplies the prediction"
        if self.labels is None:
            return f"{values[0] * self.link.scale:+.6g}  # added to the prediction"
        if len(values) == 1:
            return f"{values[0]:+.6g}  # added to the score of {self.labels[1]!r}"
        steps = ", ".join(
            f"{label!r}: {value:+.4g}" for label, value in zip(self.labels, values, strict=True)
        )
        return f"{{{steps}}}  # added to the scores"


class _LibraryPrinter(_Printer):
    def __init__(self, model: Model, tree: int, trees: Forest) -> None:
        super().__init__(model, tree)
        self.trees, self.features = trees, cast(LibraryPredictor, model.predictor).features
        if self.features.centres is not None:
            raise BitstoreError("These trees cut standardised features. Train them with standardize=False.")
        self.root = trees.roots[tree]
        averages = trees.divisor == len(trees.roots) and not trees.start.any()
        self.is_boosted = trees.link.name == "logit" or not (averages or trees.votes is not None)
        """Whether a leaf is a step to add to a score, rather than a prediction."""

    def children(self, at: int) -> tuple[int, int] | None:
        return None if self.trees.tests[at] < 0 else tuple(self.trees.children[at])

    def test(self, at: int) -> str:
        feature, size = int(self.trees.tests[at]), nodes_per_feature(self.features.encoding)
        if size == 1:
            return self.node_test(feature)
        nodes = self.model.nodes[feature * size : (feature + 1) * size]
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
