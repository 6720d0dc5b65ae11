"""The groups that a layer gains later: for new columns, for new values, and for more width."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bitstore.kernels.draws import draws
from bitstore.layer.encoders.categories import LevelCount
from bitstore.layer.encoders.numbers import Number
from bitstore.layer.features import SMALL_STEP, CellFeature, Feature, Fitted
from bitstore.layer.group import NodeGroup
from bitstore.layer.mixed import (
    WEIGHT_UNIT,
    MixedGroup,
    budget_for,
    count_pairs,
    fit_column,
    varying_columns,
)
from bitstore.layer.survey import survey_table
from bitstore.matrix import words_for
from bitstore.runtime import Plan
from bitstore.schema import Column, Schema
from bitstore.tables import Table

Read = Callable[[list[str]], Table]
"""Gives a table of the named columns."""

# New columns are paired with this many old ones, or with as many as they are. Encoding reads only those.
PARTNERS = 8


def _next_seed(groups: Sequence[NodeGroup]) -> int:
    return int(draws(groups[0].seed, 2**32 + len(groups))[0])


def _varies(feature: Feature) -> bool:
    """Whether any node reads it. A `pairs` group lists no nodes, and has features only where it does."""
    return feature.n_nodes > 0 or (isinstance(feature, CellFeature) and len(feature.points) > 1)


def _pairable(groups: Sequence[NodeGroup], schema: Schema) -> dict[str, list[Fitted]]:
    """For each column, the features that pairs read in the first group that has any, without their nodes."""
    found: dict[str, list[Fitted]] = {}
    for group in groups:
        earlier = set(found)
        if isinstance(group, MixedGroup):
            weights = group.weights / WEIGHT_UNIT
        else:
            weights = np.array(
                [isinstance(f, CellFeature) and len(f.points) > 1 for f in group.features], float
            )
        for feature, weight in zip(group.features, weights.tolist(), strict=True):
            # A table of counts fits only the levels that the column had then.
            if weight and feature.kind != LevelCount.kind and (name := feature.column.name) not in earlier:
                feature = replace(feature, column=schema.column(name))
                found.setdefault(name, []).append(Fitted(feature, np.empty(0, np.int64), weight))
    return found


def for_new_columns(
    groups: Sequence[NodeGroup], old: Schema, schema: Schema, read: Read, plan: Plan
) -> NodeGroup:
    """Nodes for the columns that `old` lacks, and their pairs with each other and with some old columns."""
    seed, known = _next_seed(groups), {column.name for column in old.columns}
    new = [column.name for column in schema.columns if column.name not in known]
    survey, budget = survey_table(read(new), plan), budget_for(schema.columns, schema.rules)
    fitted = [each for column in varying_columns(survey) for each in fit_column(column, survey, budget)]
    others = [*_pairable(groups, schema).values()]
    # As many pairs as would read a new column in a layer that was fitted on all the columns.
    total = len(others) + sum(each.weight for each in fitted)
    n_pairs = int(count_pairs(total, survey.n_rows) * (1 - (len(others) / (total or 1)) ** 2))
    if n_pairs:
        chosen = np.argsort(draws(seed, np.arange(len(others))))[: max(PARTNERS, len(new))]
        fitted += [each for place in np.sort(chosen) for each in others[place]]
    group = MixedGroup.of(fitted, survey, n_pairs, seed, leading=set(new))
    names = [*new, *(each.feature.column.name for each in fitted)]
    return replace(group, schema=schema.select(names), n_nodes=64 * max(1, words_for(group.n_nodes)))


def for_new_values(
    groups: Sequence[NodeGroup], table: Table, plan: Plan, least_step: float
) -> NodeGroup | None:
    """Nodes for what the table's rows hold and no group tells apart; None if there is too little of it."""
    known: dict[str, list[Feature]] = {}
    for feature in (feature for group in groups for feature in group.features):
        known.setdefault(feature.column.name, []).append(feature)
    survey = survey_table(table, plan)
    columns = varying_columns(survey)
    # The new rows get the share of a column's nodes that they would have in a layer fitted on all rows.
    n_old = sum(g.summary.n_rows if g.summary else table.n_rows for g in groups)
    budget, share = budget_for(columns, table.schema.rules), table.n_rows / (table.n_rows + n_old)
    partial_budget = replace(
        budget.times(max(SMALL_STEP, share)), is_small_batch=share < SMALL_STEP, least_step=least_step
    )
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
    if not any(len(each.order) for each in fitted):
        return None
    survey = survey.select({each.feature.column.name for each in fitted})
    group = MixedGroup.of(fitted, survey, 0, _next_seed(groups))
    return replace(group, cycle=group.cycle[:0])


def _constant(groups: Sequence[NodeGroup], column: Column) -> list[Feature]:
    """A feature without nodes for a column of numbers that has none because it held a single value."""
    first = groups[0]
    if column.kind != "number" or first.summary is None or column.name not in first.schema.number_index:
        return []
    low, high = first.summary.ranges[first.schema.number_index[column.name], :2].tolist()
    none = np.empty(0)
    return [Number(column, none, 0.0, 1.0, low, low, high, none, none)] if low == high else []


def crowded_columns(groups: Sequence[NodeGroup], table: Table, plan: Plan) -> list[str]:
    """The columns of numbers in which most of these rows differ, yet lie between the same two cuts."""
    numbers: dict[str, list[Number]] = {column.name: [] for column in table.schema.columns}
    for feature in (feature for group in groups for feature in group.features):
        if isinstance(feature, Number) and not feature.is_derived and len(feature.cuts):
            numbers.get(feature.column.name, []).append(feature)
    if not any(numbers.values()):
        return []
    survey, crowded = survey_table(table, plan), []
    for name, features in numbers.items():
        if features:
            values, counts = np.unique(survey.numbers(table.schema.column(name)), return_counts=True)
            n_rows, cuts = (
                counts[~np.isnan(values)].sum(),
                np.unique(np.concatenate([f.cuts for f in features])),
            )
            # Values past the old range get nodes as those of an append do.
            inside = (min(f.low for f in features) <= values) & (values <= max(f.high for f in features))
            gaps, counts = cuts.searchsorted(values[inside]), counts[inside]
            own = counts[gaps == np.bincount(gaps, counts, 1).argmax()]
            crowded += [name] * bool(2 * (own.sum() - own.max(initial=0)) > n_rows)
    return crowded


def for_more_width(groups: Sequence[NodeGroup], table: Table, n_nodes: int, plan: Plan) -> NodeGroup:
    """Nodes on all the columns, with a seed of their own."""
    return MixedGroup.fit(table, n_nodes, _next_seed(groups), True, plan)
