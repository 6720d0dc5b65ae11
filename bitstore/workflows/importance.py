"""The columns that matter to a model, found by shuffling each of them in rows that the user gives."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from bitstore.errors import BitstoreError
from bitstore.layer import Cells
from bitstore.learners.settings import check_count
from bitstore.matrix import BitMatrix, words_for
from bitstore.runtime import Memory, Plan, listening, tell, track
from bitstore.runtime.progress import Listener
from bitstore.store import is_store
from bitstore.tables import Block, ReadOptions, Table, Target, check_labels, open_table
from bitstore.workflows.explanation import layer_of, learner_of


def column_importance(
    model: Any,
    rows: Any,
    target: Any = None,
    *,
    repeats: int = 5,
    max_rows: int = 2000,
    seed: int = 0,
    memory: Memory = None,
    **reading: Any,
) -> pd.DataFrame:
    """How much worse the predictions get when one column is shuffled: `column`, `importance` and `spread`.

    `rows` is any table of raw rows, best one that training did not see; `max_rows` of them are drawn. The
    measure is the rise in error or RMSE or, if they have no target, how far the predictions move. `attrs`
    names it, with its value before shuffling and the number of rows. `spread` is its standard deviation.
    """
    check_count("repeats", repeats)
    check_count("max_rows", max_rows, least=2)
    learner, layer = learner_of(model), layer_of(model)
    if not hasattr(learner, "predict"):
        raise BitstoreError(f"A {type(learner).__name__} predicts nothing, so no column matters to it.")
    if any(map(is_store, rows[:1] if isinstance(rows, list) else [rows])):
        raise BitstoreError("A store holds no raw rows to shuffle. Give the table itself.")
    trained = _trained_target(learner, layer.schema.target, target is not None)
    options = ReadOptions.of(reading)
    table = open_table(
        rows, target=target, like=layer.schema, like_target=trained, options=options, memory=memory
    )
    if trained and table.target and trained.task == "classification":
        check_labels(table.target, trained)

    n_rows, generator = min(max_rows, table.n_rows), np.random.default_rng(seed)
    plan = Plan.of(memory).reserve(
        table.working_bytes
        + 10 * table.n_rows
        + n_rows * (2 * layer.cell_bytes + 8 * words_for(layer.n_nodes)),
        f"shuffling {n_rows:,} rows",
        "lower --max-rows",
    )
    sample = _draw_rows(table, n_rows, generator, plan)
    cells = layer.prepare(sample)

    def predict(cells: Cells) -> np.ndarray:
        with listening(Listener()):
            words = layer.encode(cells, range(layer.n_nodes))
            return learner.predict(BitMatrix.from_words(words, layer.n_nodes, layer))

    predictions = predict(cells)
    truth = predictions if sample.target is None else _truth(sample.target, table.target)
    numeric = is_regressor(learner)

    def loss(predictions: np.ndarray) -> float:
        return float(
            np.sqrt(np.mean((predictions - truth) ** 2)) if numeric else np.mean(predictions != truth)
        )

    orders = [generator.permutation(len(cells)) for _ in range(repeats)]
    rises = _shuffled_losses(cells, orders, lambda shuffled: loss(predict(shuffled)) - loss(predictions))
    columns = sorted(layer.schema.columns, key=lambda column: not column.is_numeric)
    frame = pd.DataFrame(
        {"column": [c.name for c in columns], "importance": rises.mean(1), "spread": rises.std(1)}
    )
    frame = frame.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    measures = (
        ("share of predictions changed", "RMS change")
        if sample.target is None
        else ("rise in error", "rise in RMSE")
    )
    frame.attrs = {"measure": measures[numeric], "baseline": loss(predictions), "rows": len(cells)}
    return frame


def _trained_target(learner: Any, name: str | None, asked: bool) -> Target | None:
    """The target to look for in the rows, or to read the given one as."""
    if known := getattr(learner, "target_", None):
        return known
    if is_classifier(learner) and (name or asked):
        return Target(name or "target", "classification", tuple(learner.classes_.tolist()))
    if is_regressor(learner) and (name or asked):
        return Target(name or "target", "regression")
    if asked:
        raise BitstoreError("This model predicts no target, so leave the target out.")
    return None


def _truth(values: np.ndarray, target: Any) -> np.ndarray:
    return values if target.task == "regression" else np.array(target.labels, object)[values]


def _draw_rows(table: Table, n_rows: int, generator: np.random.Generator, plan: Plan) -> Block:
    """A dense block of random rows, from those with a target if any has one."""
    step, known = plan.block_rows(table.row_bytes, most=2**16), np.zeros(table.n_rows, bool)
    for block in table.blocks(step) if table.target else ():
        values = np.asarray(block.target)
        known[block.start : block.start + len(block)] = (
            values >= 0 if values.dtype.kind == "i" else ~np.isnan(values)
        )
    if not (labelled := known.any()):
        tell("These rows have no target, so columns are ranked by how much they change the predictions.")
    candidates = np.flatnonzero(known) if labelled else np.arange(table.n_rows)
    if len(candidates) < 2:
        raise BitstoreError("Shuffling a column takes at least two rows. Give more of them.")
    wanted = np.sort(generator.choice(candidates, min(n_rows, len(candidates)), replace=False))
    parts = []
    for block in table.blocks(step):
        rows = wanted[(wanted >= block.start) & (wanted < block.start + len(block))] - block.start
        numbers = block.numbers[rows]
        dense = numbers if isinstance(numbers, np.ndarray) else numbers.toarray()
        parts.append((dense, block.codes[rows], np.asarray(block.target)[rows] if labelled else rows))
    sample = Block(0, *(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
    return sample if labelled else replace(sample, target=None)


def _shuffled_losses(cells: Cells, orders: list[np.ndarray], measure: Callable[[Cells], float]) -> np.ndarray:
    """(columns, repeats), numeric columns first."""
    columns = [*cells.numbers.view(np.uint32).T, *cells.codes.T]
    losses = np.zeros((len(columns), len(orders)))
    with track("Shuffling columns", len(columns)) as advance:
        for position, column in enumerate(columns):
            original = column.copy()
            for repeat, order in enumerate(orders if original.min() < original.max() else ()):
                column[:] = original[order]
                losses[position, repeat] = measure(cells)
            column[:] = original
            advance()
    return losses
