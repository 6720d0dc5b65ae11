"""`explain`: what a model relies on, as one report."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from bitstore.io.outputs import check_apart
from bitstore.runtime import Memory
from bitstore.workflows import plots
from bitstore.workflows.explanation.importance import column_importance
from bitstore.workflows.explanation.nodes import heaviest_nodes, rules
from bitstore.workflows.explanation.trees import count_trees, tree_rules
from bitstore.workflows.inputs.models import as_model
from bitstore.workflows.selection import location_of


def explain(
    model: Any,
    rows: Any = None,
    target: Any = None,
    *,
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
    """
    check_apart(plot, [model, location_of(rows)])
    plots.check_plot(plot, overwrite)
    model = as_model(model)
    report: dict[str, Any] = {}
    wants_tree = tree is not None or depth is not None
    is_general = rows is None and not nodes and not wants_tree
    if wants_tree or (is_general and count_trees(model) == 1):
        report["tree"] = tree_rules(model, tree or 0, depth)
    elif is_general and model.known_layer.has_rules and (heaviest := heaviest_nodes(model, top)) is not None:
        nodes = heaviest.tolist()
    if nodes:
        report["rules"] = [asdict(rule) for rule in rules(model, nodes)]
    if is_general or rows is not None or plot is not None:
        ranking = column_importance(model, rows, target, memory=memory, **options)
        report |= ranking.attrs | {"columns": ranking.to_dict("records")}
        if plot is not None:
            plots.plot_importance(ranking, plot, top, overwrite)
    return report
