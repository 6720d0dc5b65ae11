"""Training with an offset. A model of numbers learns a changed target, and so needs to know nothing of it."""

from dataclasses import replace
from typing import Any

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.layer import Layer
from bitstore.layer.survey import spread_rows
from bitstore.learners.training_data import TrainingData
from bitstore.messages import listing, option, quote
from bitstore.model.offset import Offset, read_offsets
from bitstore.runtime import Plan
from bitstore.schema import Column, Schema
from bitstore.tables import name_key

OFFSET_ROW_BYTES = 48
N_QUANTILES, SAMPLE_ROWS = 64, 2**16
WIDEST_LOGS = 40
"""Logarithms that lie farther apart than this are taken for the numbers themselves, given by mistake."""


def fit_offset(data: TrainingData, name: Any, power: float | None, plan: Plan) -> tuple[Offset, np.ndarray]:
    """The offset, and the centred offset of each row. `power` is that of a loss with a log link."""
    column = _offset_column(data, name)
    values = read_offsets(
        data.X, with_column(data.X.layer.schema, data.X.layer.schema, column), column.name, plan
    )
    rows = spread_rows(len(data), SAMPLE_ROWS, 0)
    quantiles = np.quantile(values[rows], (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES, method="nearest")
    if data.classes is None and power is None:
        return Offset(column.name, "identity", 0.0, 0.0, quantiles), values
    if np.ptp(values) > WIDEST_LOGS:
        raise BitstoreError(
            f"An offset is added to the {'logarithm of the prediction' if power else 'log-odds'}, and "
            f"{quote(column.name)} runs from {values.min():.6g} to {values.max():.6g}. Give a column of "
            f"{'logarithms, such as that of the exposure' if power else 'log-odds'}."
        )
    if power:
        offset = Offset(column.name, "log", float(np.median(quantiles)), power, quantiles)
    else:
        offset = Offset(
            column.name, "logit", _logit_centre(values[rows], data.class_shares()[1]), 0.0, quantiles
        )
    return offset, values - offset.centre


def _logit_centre(offsets: np.ndarray, share: float) -> float:
    """The centre with which the second class's own log-odds, plus the offsets, give it this share."""
    low, high = float(offsets.min()), float(offsets.max())
    for _ in range(20):
        centre = (low + high) / 2
        expected = np.mean(share / (share + (1 - share) * np.exp(centre - offsets)))
        low, high = (centre, high) if expected > share else (low, centre)
    return centre


def _offset_column(data: TrainingData, name: Any) -> Column:
    if not isinstance(name, str) or data.X.layer is None:
        raise BitstoreError(f"{option('offset')} is the name of a column, in a table or a store.")
    if not data.X.layer.has_rules:
        raise BitstoreError(f"A dense layer cannot have an offset. Build with {option('kind', 'mixed')}.")
    if data.classes is not None and len(data.classes) > 2:
        raise BitstoreError(
            f"An offset needs a number or two classes, and the target has {len(data.classes):,} classes. "
            f"Leave out {option('offset')}, or set {option('task', 'regression')}."
        )
    schema = data.X.layer.schema
    numbers = {c.name: c for c in schema.stored if c.kind == "number" and c.name != data.name}
    column = numbers.get(name) or next(
        (c for c in numbers.values() if name_key(c.name) == name_key(name)), None
    )
    if column is None:
        raise BitstoreError(
            f"There is no column of numbers {quote(name)} for the offset. Choose from: {listing(numbers)}."
        )
    if column.name in [*data.monotone, *schema.dependents(data.monotone)]:
        raise BitstoreError(
            f"The offset {quote(column.name)} moves the prediction by itself, whatever {option('monotone')} "
            "asks. Leave out one of the two."
        )
    return column


def with_column(schema: Schema, source: Schema, column: Column) -> Schema:
    """The schema with a stored column of the `source` among its own, and spelled as it is there."""
    if column.name in schema.number_index:
        return schema
    styles = schema.styles | {name: style for name, style in source.styles.items() if name == column.name}
    return replace(schema, columns=(*schema.columns, replace(column, levels=())), carried=(), styles=styles)


def with_offset_column(layer: Layer, source: Schema, offset: Offset) -> Layer:
    """A model's layer, which reads the offset's column although no node does."""
    [column] = (column for column in source.stored if column.name == offset.column)
    return replace(layer, schema=with_column(layer.schema, source, column))


def with_offset(
    data: TrainingData, rows: np.ndarray, predicted: np.ndarray, offset: Offset | None
) -> tuple[np.ndarray, TrainingData, np.ndarray]:
    """From predictions of `less_offset`'s targets: the real residuals, and what intervals are fitted to.

    Those targets and predictions are divided by each row's spread, as `Model.bounds` expects.
    """
    if offset is None or data.offsets is None:
        return predicted - data.y[rows], data, predicted
    predicted, spreads = offset.apply(predicted, data.offsets[rows]), offset.spreads(data.offsets)
    return predicted - data.y[rows], replace(data, y=data.y / spreads), predicted / spreads[rows]


def less_offset(data: TrainingData, offset: Offset | None) -> TrainingData:
    """Numbers and weights on which a loss is the same as on the real ones with the offset."""
    if offset is None or data.offsets is None or offset.link == "logit":
        return data
    if offset.link == "identity":
        return replace(data, y=data.y - data.offsets, offsets=None)
    weights = data.weights * np.exp((2 - offset.power) * data.offsets)
    return replace(data, y=data.y * np.exp(-data.offsets), weights=weights, offsets=None)
