"""The columns that matter to a model, found by shuffling each of them in turn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.learners.settings import check_count
from bitstore.learners.targets import has_target
from bitstore.matrix import words_for
from bitstore.messages import option
from bitstore.model.fitted import Model
from bitstore.runtime import Memory, Plan, tell, track
from bitstore.store import Conditions
from bitstore.tables import Block, Schema
from bitstore.workflows.explanation.nodes import column_weights
from bitstore.workflows.explanation.reasons import raw_outputs
from bitstore.workflows.inputs.blocks import (
    positions,
    row_bytes,
    take_columns,
    typical_rows,
    with_column_from,
)
from bitstore.workflows.inputs.models import predicting_model
from bitstore.workflows.inputs.rows import Rows, open_rows

# Trees and neighbours give probabilities of 0, and one such row would outweigh all the others.
LEAST_PROBABILITY = 1e-6
# Without rows to shuffle, about this many made-up ones are predicted in all.
TYPICAL_PREDICTIONS = 40_000

Measure = Callable[[np.ndarray], float]


def column_importance(
    model: Any,
    rows: Any = None,
    target: Any = None,
    *,
    repeats: int = 5,
    max_rows: int = 2000,
    where: Conditions = None,
    seed: int = 0,
    memory: Memory = None,
    **reading: Any,
) -> pd.DataFrame:
    """How much worse the predictions get when one column is shuffled: `column`, `importance` and `spread`.

    `rows` is a table or a store, best one that training did not see, and `max_rows` of them are drawn. The
    measure is the rise in log loss or RMSE or, if the rows have no target, how far the predictions move.
    With no rows, made-up ones that follow each training column are used. `attrs` has the measure's name,
    its value before shuffling and the number of rows. `spread` is the standard deviation over `repeats`.
    """
    check_count("repeats", repeats)
    check_count("max_rows", max_rows, least=2)
    model, generator = predicting_model(model), np.random.default_rng(seed)
    layer, schema, truth, plan = model.known_layer, model.schema, None, Plan.of(memory)
    if rows is not None:
        source = open_rows(model, rows, plan, reading, where=where, labelled=True, target=target)
        n_rows = min(max_rows, source.n_rows)
    elif target is not None or where is not None or reading:
        raise BitstoreError("A target and the options for reading need rows: bitstore explain MODEL FILE.")
    else:
        n_rows = min(max_rows, max(32, TYPICAL_PREDICTIONS // (repeats * len(schema.columns))), 500)
    size = 3 * row_bytes(schema) + layer.cell_bytes + 8 * words_for(len(model.nodes))
    plan = plan.reserve(n_rows * size, f"shuffling {n_rows:,} rows", f"lower {option('max_rows')}")
    if rows is not None:
        sample, truth = _draw(source, n_rows, generator)
    elif (typical := typical_rows(layer, schema, n_rows, seed)) is not None:
        sample = typical
    else:
        weights = column_weights(model)
        return _ranking(schema, weights[:, None], "share of the nodes' weights", 0.0, 0)

    # Shuffling a column that the model does not use would change nothing.
    used = (narrow := model.compact()).schema
    sample, outputs = take_columns(sample, schema, used), partial(raw_outputs, narrow, used, plan=plan)

    unshuffled = outputs(sample)
    name, measure = _change_from(model, unshuffled) if truth is None else _loss_on(model, unshuffled, truth)
    orders = [generator.permutation(len(sample)) for _ in range(repeats)]
    losses = []
    with track("Shuffling columns", len(used.columns)) as advance:
        for column in used.columns:
            shuffles = (with_column_from(sample, used, column.name, order) for order in orders)
            losses.append([measure(outputs(shuffled)) for shuffled in shuffles])
            advance()
    baseline, rises = measure(unshuffled), np.zeros((len(schema.columns), repeats))
    rises[positions(schema, {column.name for column in used.columns})] = np.array(losses) - baseline
    return _ranking(schema, rises, name, baseline, 0 if rows is None else len(sample))


def _ranking(schema: Schema, rises: np.ndarray, measure: str, baseline: float, n_rows: int) -> pd.DataFrame:
    names = [column.name for column in schema.columns]
    frame = pd.DataFrame({"column": names, "importance": rises.mean(axis=1), "spread": rises.std(axis=1)})
    frame = frame.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    frame.attrs = {"measure": measure, "baseline": baseline, "rows": n_rows}
    return frame


def _draw(source: Rows, n_rows: int, generator: np.random.Generator) -> tuple[Block, np.ndarray | None]:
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
