"""`explain`: the columns, nodes and trees that a model relies on."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, cast

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError, ModelError
from bitstore.layer import Layer
from bitstore.layer.rules import Rule, rule_of
from bitstore.learners.targets import has_target
from bitstore.matrix import as_array, words_for
from bitstore.matrix.encodings import nodes_per_feature
from bitstore.messages import option
from bitstore.model.fitted import Model
from bitstore.model.libraries import Forest, LibraryPredictor
from bitstore.model.trees import BoostedTrees, TreeEnsemble
from bitstore.ranges import Count, check
from bitstore.runtime import Memory, Plan, tell, track
from bitstore.schema import Schema
from bitstore.store import At, Conditions, View
from bitstore.tables import Block
from bitstore.workflows import plots
from bitstore.workflows.blocks import positions, row_bytes, typical_rows
from bitstore.workflows.effects import column_effect, varied_outputs
from bitstore.workflows.reasons import raw_outputs
from bitstore.workflows.rows import InputRows, as_model, open_rows, predicting_model
from bitstore.workflows.selection import check_not_inputs

# Trees and neighbours give probabilities of 0, and one such row would outweigh all the others.
LEAST_PROBABILITY = 1e-6
# Without rows to shuffle, about this many made-up ones are predicted in all.
TYPICAL_PREDICTIONS = 40_000

Measure = Callable[[np.ndarray], float]


def explain(
    model: Any,
    rows: Any = None,
    target: Any = None,
    *,
    effect: str | None = None,
    nodes: Sequence[int] = (),
    tree: int | None = None,
    depth: int | None = None,
    top: int = 20,
    plot: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    memory: Memory = None,
    **options: Any,
) -> dict[str, Any]:
    """Explain a model, as a dict with the ranked `columns`, the `rules` of some `nodes`, and a `tree`.

    By default it ranks the columns, and adds the model's tree if it has just one, or else the `top` nodes
    that it weighs most. `depth` limits the levels of a tree. `rows`, `target` and the `options` are those of
    `column_importance`.

    `effect` names a column, and gives its `effect` in place of the ranking: the mean prediction for the rows
    with that column set to each of `top` values at most.
    """
    check_not_inputs(plot, model, rows)
    plots.check_plot(plot, overwrite)
    model, plan = as_model(model), Plan.of(memory)
    if plot is not None:
        plan = plan.reserve(plots.PLOT_BYTES, "a plot")
    report: dict[str, Any] = {}
    wants_tree = tree is not None or depth is not None
    is_general = rows is None and effect is None and not nodes and not wants_tree
    if wants_tree or (is_general and count_trees(model) == 1):
        report["tree"] = tree_rules(model, tree or 0, depth)
    elif is_general and model.known_layer.has_rules and (heaviest := heaviest_nodes(model, top)) is not None:
        nodes = heaviest.tolist()
    if nodes:
        report["rules"] = [asdict(rule) for rule in rules(model, nodes)]
    if effect is not None:
        options.pop("repeats", None)  # nothing is shuffled
        report["effect"] = column_effect(predicting_model(model), effect, rows, top, plan, **options)
        if plot is not None:
            plots.plot_effect(report["effect"], plot, overwrite)
    elif is_general or rows is not None or plot is not None:
        ranking = column_importance(model, rows, target, memory=plan, **options)
        report |= ranking.attrs | {"columns": ranking.to_dict("records")}
        if plot is not None:
            plots.plot_importance(ranking, plot, top, overwrite)
    return report


# Columns, ranked by shuffling each in turn


def column_importance(
    model: Any,
    rows: Any = None,
    target: Any = None,
    *,
    repeats: int = 5,
    max_rows: int = 2000,
    where: Conditions = None,
    at: At = None,
    store: Any = None,
    seed: int = 0,
    memory: Memory | Plan = None,
    **reading: Any,
) -> pd.DataFrame:
    """How much worse the predictions get when one column is shuffled: `column`, `importance` and `spread`.

    `rows` is a table or a store, best one that training did not see, and `max_rows` of them are drawn. The
    measure is the rise in log loss or RMSE or, if the rows have no target, how far the predictions move.
    With no rows, made-up ones that follow each training column are used. `attrs` has the measure's name,
    its value before shuffling and the number of rows. `spread` is the standard deviation over `repeats`.
    """
    check(option("repeats"), repeats, Count())
    check(option("max_rows"), max_rows, Count(2))
    model, generator = predicting_model(model), np.random.default_rng(seed)
    layer, schema, truth, plan = model.known_layer, model.schema, None, Plan.of(memory)
    if rows is not None:
        source = open_rows(
            model, rows, plan, reading, where=where, at=at, store=store, labelled=True, target=target
        )
        n_rows = min(max_rows, source.n_rows)
    elif any(each is not None for each in (target, where, at, store)) or reading:
        raise BitstoreError(
            "A target, a store and the options for reading need rows: bitstore explain MODEL FILE."
        )
    else:
        n_rows = min(max_rows, max(32, TYPICAL_PREDICTIONS // (repeats * len(schema.columns))), 500)
    size = 3 * row_bytes(schema) + layer.cell_bytes + 8 * words_for(len(model.nodes))
    plan = plan.reserve_tasks(n_rows * size, f"shuffling {n_rows:,} rows", f"lower {option('max_rows')}")
    if rows is not None:
        sample, truth = _draw(source, n_rows, generator)
    elif (typical := typical_rows(model, schema, n_rows, seed)) is not None:
        sample = typical
    else:
        weights = column_weights(model)
        return _ranking(schema, weights[:, None], "share of the nodes' weights", 0.0, 0)

    # Shuffling a column that the model does not use would change nothing.
    used = (narrow := model.compact()).schema
    sample = sample.select(schema, used)
    unshuffled = raw_outputs(narrow, used, sample, plan)
    name, measure = _change_from(model, unshuffled) if truth is None else _loss_on(model, unshuffled, truth)
    orders = [generator.permutation(len(sample)) for _ in range(repeats)]
    changes, losses = [(column.name, order) for column in used.columns for order in orders], []
    with track("Shuffling columns", len(changes)) as advance:
        for outputs in varied_outputs(narrow, sample, changes, plan):
            losses.append(measure(outputs))
            advance()
    baseline, rises = measure(unshuffled), np.zeros((len(schema.columns), repeats))
    rises[positions(schema, {column.name for column in used.columns})] = (
        np.reshape(losses, (-1, repeats)) - baseline
    )
    return _ranking(schema, rises, name, baseline, 0 if rows is None else len(sample))


def _ranking(schema: Schema, rises: np.ndarray, measure: str, baseline: float, n_rows: int) -> pd.DataFrame:
    names = [column.name for column in schema.columns]
    frame = pd.DataFrame({"column": names, "importance": rises.mean(axis=1), "spread": rises.std(axis=1)})
    frame = frame.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    frame.attrs = {"measure": measure, "baseline": baseline, "rows": n_rows}
    return frame


def _draw(source: InputRows, n_rows: int, generator: np.random.Generator) -> tuple[Block, np.ndarray | None]:
    """Random rows and their targets, from among those that have a target if any has one."""
    y = None if source.target is None else source.targets()
    if y is None or not has_target(y).any():
        y, candidates = None, np.arange(source.n_rows)
        tell("These rows have no target, so columns are ranked by how much they change the predictions.")
    else:
        candidates = np.flatnonzero(has_target(y))
    if len(candidates) < 2:
        raise BitstoreError("Shuffling a column takes at least two rows. Give more of them.")
    drawn = np.sort(generator.choice(candidates, min(n_rows, len(candidates)), replace=False))
    return source.take(drawn), None if y is None else y[drawn]


def _change_from(model: Model, unshuffled: np.ndarray) -> tuple[str, Measure]:
    if model.output == "probability":
        return "change in probability", lambda shares: float(
            np.abs(shares - unshuffled).sum(axis=1).mean() / 2
        )
    name = "RMS change" if model.output == "number" else "RMS change in score"
    return name, lambda outputs: float(np.sqrt(np.mean((outputs - unshuffled) ** 2)))


def _loss_on(model: Model, unshuffled: np.ndarray, truth: np.ndarray) -> tuple[str, Measure]:
    if model.output == "number":
        return "rise in RMSE", lambda outputs: float(np.sqrt(np.mean((outputs[:, 0] - truth) ** 2)))
    is_known = truth < unshuffled.shape[1]

    def log_loss(log_shares: np.ndarray) -> float:
        own = np.where(is_known, log_shares[np.arange(len(truth)), truth * is_known], -np.inf)
        return float(-np.maximum(own, np.log(LEAST_PROBABILITY)).mean())

    if model.output == "probability":
        return "rise in log loss", lambda shares: log_loss(np.log(np.maximum(shares, LEAST_PROBABILITY)))
    from scipy.optimize import minimize_scalar  # takes 0.3 s, and the main models give probabilities
    from scipy.special import log_softmax

    # Scores become probabilities by a softmax, at the temperature that suits the unshuffled rows.
    scale = minimize_scalar(lambda s: log_loss(log_softmax(s * unshuffled, axis=1)), bounds=(0.1, 10)).x
    return "rise in log loss", lambda scores: log_loss(log_softmax(scale * scores, axis=1))


# Nodes


def rules(source: Any, nodes: Iterable[int]) -> list[Rule]:
    """These nodes of a model, a store or a layer as rules on the raw columns. Nodes count from 0."""
    if not isinstance(source, Layer):
        source = source.layer if isinstance(source, View) else as_model(source).known_layer
    return [rule_of(source, int(node)) for node in nodes]


def heaviest_nodes(model: Model, count: int) -> np.ndarray | None:
    """The layer's numbers of the nodes with the largest weights, or None if the model weighs none."""
    if (weights := model.predictor.node_weights(len(model.nodes))) is None:
        return None
    order = np.argsort(-weights, kind="stable")[:count]
    return as_array(model.nodes)[order[weights[order] > 0]]


def column_weights(model: Model) -> np.ndarray:
    """For each column that the model reads, its share of the nodes' weights. A pair shares its node's."""
    layer, weights = model.known_layer, model.predictor.node_importances(len(model.nodes))
    if weights is None or not layer.has_rules or not np.any(weights):
        raise BitstoreError("This model's columns can be ranked only on rows: bitstore explain MODEL FILE.")
    columns = layer.node_columns(model.nodes)
    is_read = columns >= 0
    shares = is_read * (weights / weights.sum() / is_read.sum(axis=1).clip(1))[:, None]
    totals = np.bincount(columns[is_read], shares[is_read], len(layer.schema.columns))
    by_name = dict(zip((column.name for column in layer.schema.columns), totals, strict=True))
    return np.array([by_name[column.name] for column in model.schema.columns])


# Trees as nested rules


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
