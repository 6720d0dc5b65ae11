"""`monotonic_cst`: the columns with which a prediction may move only one way."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.layer import node_directions
from bitstore.learners.training_data import TrainingData
from bitstore.messages import listing, option, quote
from bitstore.runtime import tell
from bitstore.tables import name_key


def with_monotone_columns(data: TrainingData, constraints: Any) -> TrainingData:
    """Note the constrained columns. The model will not read those derived from their present values."""
    if constraints is None or not (signs := _column_signs(data, constraints)):
        return data
    if not data.X.layer.has_rules:
        raise BitstoreError(f"A dense layer cannot be monotone. Build with {option('kind', 'mixed')}.")
    derived = data.X.layer.schema.dependents(signs)
    if derived and not data.is_fold:
        tell(
            f"The model does not read {listing(derived)}, since these could move it the wrong way when a "
            "monotone column changes."
        )
    return replace(data, monotone=signs)


def with_directions(data: TrainingData, constraints: Any) -> TrainingData:
    """Note what the constraints ask of each node. Of bits with no layer, each node is a column."""
    if data.monotone:
        directions = node_directions(data.X.layer, data.X.nodes, data.monotone)
    elif constraints is not None and data.X.layer is None and len(constraints):
        directions = np.array(_listed_signs(constraints, data.X.n_nodes, "nodes"), np.float32)
    else:
        return data
    if data.classes is not None and len(data.classes) > 2:
        raise BitstoreError(
            f"A monotone effect needs a number or two classes, and the target has {len(data.classes):,} "
            f"classes. Leave out {option('monotone')}, or set {option('task', 'regression')}."
        )
    if np.isnan(directions).all():
        raise BitstoreError(f"None of these nodes can keep to {option('monotone')}. Train with more nodes.")
    return replace(data, directions=directions)


def _is_sign(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and not isinstance(value, bool) and value in (-1, 0, 1)


def _listed_signs(constraints: Any, count: int, units: str) -> list[int]:
    if np.shape(constraints) != (count,) or not all(map(_is_sign, constraints)):
        raise BitstoreError(
            f"Monotone effects are a list of 1, 0 or -1 for each of the {count:,} {units}"
            + ", or a dict of those by column" * (units == "columns")
            + f", not {quote(constraints)}."
        )
    return list(constraints)


def _column_signs(data: TrainingData, constraints: Any) -> dict[str, int]:
    """The signs that are not 0, by the columns' own names."""
    if (layer := data.X.layer) is None:
        return {}
    schema = layer.schema
    if not isinstance(constraints, Mapping):
        names = [name for name in schema.layout if name != schema.target]
        constraints = dict(zip(names, _listed_signs(constraints, len(names), "columns"), strict=True))
    columns = {column.name: column for column in schema.columns}
    known = {name_key(name): name for name in (*schema.layout, *(column.name for column in schema.stored))}
    signs: dict[str, int] = {}
    for given, sign in constraints.items():
        name = given if given in columns else known.get(name_key(str(given)))
        if name is None or name == data.name:
            others = (name for name, column in columns.items() if column.has_numbers and name != data.name)
            raise BitstoreError(
                f"The model has no input {quote(given)} to be monotone in. Choose from: {listing(others)}."
            )
        if not _is_sign(sign) or signs.setdefault(name, int(sign)) != sign:
            raise BitstoreError(
                f"The monotone effect of {quote(name)} must be one of 1, for rising, and -1, not {sign!r}."
            )
        column = columns.get(name)
        if sign and column and not (column.has_numbers or column.kind == "boolean" or column.is_empty):
            raise BitstoreError(
                f"The column {quote(name)} is a {column.kind}, which has no order to be monotone in. That "
                "takes a number, a date or a boolean, so give its values as numbers."
            )
    return {name: sign for name, sign in signs.items() if sign}
