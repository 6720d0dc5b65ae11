"""The effect of one column: the mean prediction for some rows, with that column set to each of some values.

This is the partial dependence of Friedman, and of scikit-learn.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.layer.features import DAY, spell_number, spell_time
from bitstore.layer.summary import local_seconds
from bitstore.matrix import words_for
from bitstore.messages import listing, option, quote
from bitstore.model.fitted import Model
from bitstore.ranges import Count, check
from bitstore.runtime import Plan, map_tasks, tell, track
from bitstore.schema import MISSING, Column, Schema
from bitstore.store import At, Conditions
from bitstore.tables import Block, name_key
from bitstore.tables.cells.levels import is_hidden
from bitstore.workflows.blocks import row_bytes, take_rows, typical_rows, with_column_from
from bitstore.workflows.reasons import raw_outputs, subject_of
from bitstore.workflows.rows import open_rows

TYPICAL_ROWS = 1000
LEFT_OUT_SHARE = 0.01
"""Numbers and dates are taken between this quantile and the one as far from the other end."""
RARE_SHARE = 0.05


def column_effect(
    model: Model,
    name: str,
    rows: Any,
    count: int,
    plan: Plan,
    *,
    max_rows: int = 2000,
    where: Conditions = None,
    at: At = None,
    store: Any = None,
    seed: int = 0,
    **reading: Any,
) -> dict[str, Any]:
    """The effect at `count` of the column's quantiles or commonest levels at most, and of an empty cell."""
    check(option("max_rows"), max_rows, Count(2))
    check(option("top"), count, Count())
    schema, column = model.schema, _column_named(model.schema, name)
    size = 4 * row_bytes(schema) + model.known_layer.cell_bytes + 8 * words_for(len(model.nodes))
    if rows is not None:
        source = open_rows(model, rows, plan, reading, where=where, at=at, store=store)
        n_rows = min(max_rows, source.n_rows)
        plan = source.plan.reserve_tasks(
            n_rows * size, f"the effect on {n_rows:,} rows", f"lower {option('max_rows')}"
        )
        sample = source.take(
            np.sort(np.random.default_rng(seed).choice(source.n_rows, n_rows, replace=False))
        )
    elif where is not None or at is not None or store is not None or reading:
        raise BitstoreError(
            "A condition, a store and the options for reading need rows: bitstore explain MODEL FILE."
        )
    elif (typical := typical_rows(model, schema, min(max_rows, TYPICAL_ROWS), seed)) is not None:
        sample, plan = typical, plan.reserve_tasks(len(typical) * size, "the effect")
    else:
        raise BitstoreError("This model's effects can be shown only on rows: bitstore explain MODEL FILE.")
    if derived := schema.dependents({column.name}):
        tell(f"The effect is that of {quote(column.name)} alone: {listing(derived)} stay as they are.")

    values, cells = _values(model, sample, schema, column, count)
    narrow, points = model.compact(), []
    both = Block.join([sample, cells]).select(schema, narrow.schema)
    changes = ((column.name, np.full(len(both), place)) for place in range(len(sample), len(both)))
    with track("Varying the column", len(values)) as advance:
        for value, outputs in zip(values, varied_outputs(narrow, both, changes, plan), strict=True):
            points.append({"value": value, **_prediction(model, outputs[: len(sample)].mean(axis=0))})
            advance()
    kind = column.form if column.kind == "date" and column.form != "moment" else column.kind
    return {
        "column": column.name,
        "kind": kind,
        "explains": subject_of(model, "each class", "nearness to each cluster"),
        "rows": 0 if rows is None else len(sample),
        "points": points,
    }


def varied_outputs(
    model: Model, block: Block, changes: Iterable[tuple[str, np.ndarray]], plan: Plan
) -> Iterator[np.ndarray]:
    """The outputs for the block after each change: a column, and the rows from which it takes its cells."""
    return map_tasks(_varied, changes, model, model.schema, block, plan, workers=plan.workers)


def _varied(
    change: tuple[str, np.ndarray], model: Model, schema: Schema, block: Block, plan: Plan
) -> np.ndarray:
    return raw_outputs(model, schema, with_column_from(block, schema, *change), plan)


def _column_named(schema: Schema, name: str) -> Column:
    found = [column for column in schema.columns if name_key(column.name) == name_key(str(name))]
    usable = [column.name for column in schema.columns if column.has_numbers or column.has_codes]
    if not found:
        raise BitstoreError(f"The model reads no column {quote(name)}. Choose from: {listing(usable)}.")
    column = next((column for column in found if column.name == name), found[0])
    if column.name not in usable:
        raise BitstoreError(
            f"{option('effect')} takes a number, a date or a category, and {quote(name)} is a {column.kind}. "
            f"For its part in each row's prediction, predict with {option('reasons', 3)}."
        )
    return column


def _prediction(model: Model, means: np.ndarray) -> dict[str, Any]:
    if len(means) == 1 or model.positive is not None:
        return {"prediction": float(means[model.positive or 0])}
    return {"predictions": dict(zip(model.labels or range(len(means)), means.tolist(), strict=True))}


def _values(
    model: Model, sample: Block, schema: Schema, column: Column, count: int
) -> tuple[list[Any], Block]:
    """The values as JSON, with None for an empty cell, and a row that holds each of them."""
    name, values, rows = column.name, [], []
    numbers = (
        sample.numbers[:, schema.number_index[name]] if column.is_numeric else np.full(len(sample), np.nan)
    )
    codes = sample.codes[:, schema.code_index[name]] if column.has_codes else np.full(len(sample), MISSING)
    is_number = ~np.isnan(numbers)
    if len(grid := np.unique(numbers[is_number])) > count:
        grid = _quantiles(numbers[is_number], count)
        grid = _in_step(grid, _cycles(model, column)) if column.kind == "date" else _rounded(grid)
    values += [_spelled(column, value) for value in grid.tolist()]
    rows += [is_number.argmax()] * len(grid)

    counts = pd.Series(codes[~is_number]).value_counts(sort=False).sort_values(ascending=False, kind="stable")
    levels = [code for code in counts.index if code >= 0 and not is_hidden(column.levels[code])]
    for code in levels[:count] + [MISSING] * (MISSING in counts.index):
        values.append(None if code == MISSING else column.levels[code])
        rows.append(((codes == code) & ~is_number).argmax())
    if not values:
        raise BitstoreError(f"The model knows none of these rows' values of {quote(name)}. Give other rows.")

    cells = take_rows(sample, np.array(rows))
    if len(grid):
        cells.numbers[: len(grid), schema.number_index[name]] = grid
    if column.zone and name in cells.arrays:
        local = local_seconds(cells.numbers[:, schema.number_index[name]], column.zone)
        cells = replace(cells, arrays=cells.arrays | {name: local})
    return values, cells


def _cycles(model: Model, column: Column) -> list[int]:
    """The lengths in seconds of the short cycles that the model may see in a date."""
    layer = model.known_layer
    features = layer.features if layer.has_rules else ()
    kinds = {feature.kind for feature in features if layer.schema.columns[feature.column].name == column.name}
    return [length for kind, length in (("weekday", 7 * DAY), ("hour", DAY)) if kind in kinds]


def _quantiles(numbers: np.ndarray, count: int) -> np.ndarray:
    shares = np.linspace(LEFT_OUT_SHARE, 1 - LEFT_OUT_SHARE, count) if count > 1 else [0.5]
    # The largest value may be a far one, which made-up rows can hold more often than real ones.
    if (is_largest := numbers == numbers.max()).mean() < RARE_SHARE:
        numbers = numbers[~is_largest]
    grid = np.unique(np.quantile(numbers, shares, method="nearest"))
    if len(grid) > count // 2:
        return grid
    # A few values hold most of the rows, so the others share the rest of the points.
    shares = (np.arange(count - len(grid)) + 0.5) / (count - len(grid))
    return np.union1d(grid, np.quantile(np.unique(numbers), shares, method="nearest"))


def _rounded(grid: np.ndarray) -> np.ndarray:
    """The roundest numbers that are within a tenth of the way to their neighbours."""
    if len(grid) < 2:
        return grid
    gaps = np.pad(np.diff(grid / 10), 1, "edge")
    return np.array([*map(spell_number, grid.tolist(), np.minimum(gaps[:-1], gaps[1:]).tolist())], float)


def _in_step(dates: np.ndarray, cycles: list[int]) -> np.ndarray:
    """Far-apart dates on other weekdays and hours would show those as noise, so they take the median's."""
    middle = dates[len(dates) // 2]
    cycle = next((length for length in cycles if np.ptp(dates) >= len(dates) * length), None)
    return dates if cycle is None else np.unique(middle + np.trunc((dates - middle) / cycle) * cycle)


def _spelled(column: Column, value: float) -> Any:
    if column.kind == "date" and column.form != "duration":
        return spell_time(value, 1e-6, column.form == "time of day", bool(column.zone)).strip("'")
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
