"""The groups that a layer gains later: for new columns, for new values, and for more width."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bitstore.kernels.draws import draws
from bitstore.layer.encoders.base import Fitted
from bitstore.layer.encoders.numbers import Number
from bitstore.layer.features import Feature
from bitstore.layer.group import NodeGroup
from bitstore.layer.mixed import MixedGroup
from bitstore.layer.planning import (
    budget_for,
    count_pairs,
    fit_column,
    lay_out,
    varying_columns,
    without_own_nodes,
)
from bitstore.layer.survey import survey_table
from bitstore.runtime import Plan
from bitstore.tables import Column, Schema, Table

Read = Callable[[list[str]], Table]
"""Gives a table of the named columns."""

# New columns are paired with this many old ones, or with as many as they are. Only those are read.
PARTNERS = 8


def _next_seed(groups: Sequence[NodeGroup]) -> int:
    return int(draws(groups[0].seed, 2**32 + len(groups))[0])


def _whole_words(n_nodes: int) -> int:
    return max(1, -(-n_nodes // 64)) * 64


def _varies(feature: Feature) -> bool:
    """Whether any node reads it. A `pairs` group lists no nodes, and has features only where it does."""
    return feature.n_nodes > 0 or len(getattr(feature, "points", ())) > 1


def for_new_columns(
    groups: Sequence[NodeGroup], old: Schema, schema: Schema, read: Read, plan: Plan
) -> NodeGroup:
    """Nodes for the columns that `old` lacks, and their pairs with each other and with some old columns."""
    seed, new = _next_seed(groups), {c.name for c in schema.columns} - {c.name for c in old.columns}
    names = [
        *dict.fromkeys(
            f.column.name for g in groups for f in g.features if hasattr(f, "points") and _varies(f)
        )
    ]
    partners = {names[at] for at in np.argsort(draws(seed, np.arange(len(names))))[: max(PARTNERS, len(new))]}
    survey = survey_table(read([c.name for c in schema.columns if c.name in new | partners]), plan)
    budget, fitted = budget_for(schema.columns), []
    for column in varying_columns(survey):
        found = fit_column(column, survey, budget)
        fitted += found if column.name in new else [without_own_nodes(each) for each in found if each.weight]
    # As many pairs as would read a new column in a layer that was fitted on all the columns.
    weight = sum(each.weight for each in fitted if each.feature.column.name in new)
    share = 1 - (len(names) / (len(names) + weight or 1)) ** 2
    layout = lay_out(fitted, int(count_pairs(len(names) + weight, survey.n_rows) * share), leading=new)
    return MixedGroup.of(layout, survey, _whole_words(len(layout.owners)), seed)


def for_new_values(groups: Sequence[NodeGroup], table: Table, plan: Plan) -> NodeGroup | None:
    """Nodes for what the table's rows hold and no group tells apart; None if there is too little of it."""
    known: dict[str, list[Feature]] = {}
    for feature in (feature for group in groups for feature in group.features):
        known.setdefault(feature.column.name, []).append(feature)
    survey = survey_table(table, plan)
    columns = varying_columns(survey)
    # The new rows get the share of a column's nodes that they would have in a layer fitted on all rows.
    n_old = sum(int(g.summary.sizes[0]) if g.summary else table.n_rows for g in groups)
    budget = budget_for(columns)
    partial_budget = budget.times(max(1 / 8, table.n_rows / (table.n_rows + n_old)))
    empty = {column.name for group in groups for column in group.schema.columns if column.is_empty}
    fitted: list[Fitted] = []
    for column in columns:
        features = [f for f in known.get(column.name, ()) if f.column.kind == column.kind]
        features = features or _constant(groups, column)
        own = partial_budget if any(map(_varies, features)) else budget
        found = fit_column(
            column, survey, replace(own, known=tuple(features), was_empty=column.name in empty)
        )
        # A feature without nodes still records the value that it had, unless an earlier one has.
        fitted += [replace(each, weight=0.0) for each in found if len(each.order) or not features]
    layout = lay_out(fitted, 0)
    if not len(layout.owners):
        return None
    survey = survey.select({feature.column.name for feature in layout.own_features})
    group = MixedGroup.of(layout, survey, _whole_words(len(layout.owners)), _next_seed(groups))
    return replace(group, cycle=group.cycle[:0])


def _constant(groups: Sequence[NodeGroup], column: Column) -> list[Feature]:
    """A feature without nodes for a column of numbers that has none because it held a single value."""
    first = groups[0]
    if column.kind != "number" or first.summary is None or column.name not in first.schema.number_index:
        return []
    low, high = first.summary.ranges[first.schema.number_index[column.name], :2].tolist()
    none = np.empty(0)
    return [Number(column, none, 0.0, 1.0, low, low, high, none, none)] if low == high else []


def for_more_width(groups: Sequence[NodeGroup], table: Table, n_nodes: int, plan: Plan) -> NodeGroup:
    """Nodes on all the columns, with a seed of their own."""
    return MixedGroup.fit(table, n_nodes, _next_seed(groups), True, plan)
