"""The rows, columns and target of a store that a job works on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.io.outputs import check_apart
from bitstore.messages import option
from bitstore.runtime import Plan, tell
from bitstore.schema import Target, Task
from bitstore.store import At, ColumnNames, Conditions, Store, View, as_names, open as open_store
from bitstore.tables import name_key
from bitstore.workflows.labels import LabelTable


def as_view(store: Any, at: At = None) -> View:
    if not isinstance(store, View) or (at is not None and isinstance(store, Store)):
        return open_store(store, at)
    if at is not None:
        raise BitstoreError(
            f"A selection stays on its version. Open the store with {option('at')}, then select."
        )
    return store


def check_not_inputs(outputs: Any, *inputs: Any) -> None:
    """`check_apart`, for inputs that may be opened stores."""
    check_apart(outputs, [each.location if isinstance(each, View) else each for each in inputs])


def feeds_layer(view: View, name: str) -> bool:
    return any(name_key(column.name) == name_key(name) for column in view.layer.schema.columns)


def stored_name(view: View, target: str) -> str | None:
    """The column that holds a model's target. A test store may have the layer's target by another name."""
    own = view.store.target_info
    return view.find(target) or (own.name if own and target == view.layer.schema.target else None)


@dataclass(frozen=True)
class Selection:
    """The arguments that choose from a store, as the user gave them."""

    target: str | None = None
    without: ColumnNames = None
    only: ColumnNames = None
    where: Conditions = None
    nodes: int | None = None
    task: Task | None = None

    def of(self, store: Any, plan: Plan) -> View:
        return as_view(store).select(
            self.target, self.without, self.only, self.where, nodes=self.nodes, task=self.task, memory=plan
        )

    def with_target(
        self, store: Any, labels: Any, plan: Plan, to_learn: bool = True
    ) -> tuple[View, Target | None, np.ndarray]:
        """The view, its target and each row's code or number, from the store or a table of labels.

        The nodes that read a target `to_learn` are left out, since their bits would give it away.
        """
        if labels is None:
            view = self.of(store, plan)
            return (view, None, np.empty(0)) if view.target_info is None else (view, *view.coded_target())
        store = as_view(store)
        labels = labels if isinstance(labels, LabelTable) else LabelTable(labels, store.store, plan)
        target, values = labels.column(self.target or labels.default_column(), self.task)
        without = as_names(self.without)
        if to_learn and feeds_layer(store, target.name):
            tell(f"The store has a column {target.name!r} too, so the nodes that read it are left out.")
            without.append(target.name)
        view = Selection(None, without, self.only, self.where, self.nodes).of(store, plan)
        return view, target, values[view.rows]


def require_target(target: Target | None) -> Target:
    if target is None:
        raise BitstoreError(
            f"The store has no target. Name a column with {option('target')}, or give {option('labels')}."
        )
    return target
