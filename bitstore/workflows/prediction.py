"""Predictions for a table or a store of any length."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.layer import Layer
from bitstore.matrix import BitMatrix, spans, words_for
from bitstore.runtime import Memory, Plan, track
from bitstore.store import is_store
from bitstore.tables import ReadOptions, open_table
from bitstore.workflows.labels import as_store

Batch = tuple[BitMatrix, dict[str, np.ndarray]]
"""Some rows' bits, and their id column if there is one."""


def after_ids(ids: dict[str, np.ndarray], columns: dict[str, Any]) -> pd.DataFrame:
    """The id column, renamed if a result has its name, and then the results."""
    return pd.DataFrame({f"id_{name}" if name in columns else name: v for name, v in ids.items()} | columns)


def batches(source: Any, layer: Layer, memory: Memory = None, **reading: Any) -> tuple[int, Iterator[Batch]]:
    """The number of rows in a store or a raw table, and the rows in order, a bounded batch at a time."""
    only = source[0] if isinstance(source, list) and len(source) == 1 else source
    if is_store(only):
        if reading:
            raise BitstoreError("The options for reading a table do not apply to a store. Leave them out.")
        store = as_store(only)
        return store.n_rows, (
            (store.bits[rows], {} if store.id_name is None else {store.id_name: store.ids_of(rows)})
            for rows in spans(store.n_rows, 2**16)
        )
    table = open_table(source, like=layer.schema, options=ReadOptions.of(reading), memory=memory)
    plan = Plan.of(memory).reserve(table.working_bytes, "reading the table")
    step = plan.block_rows(
        table.row_bytes + layer.cell_bytes + 8 * words_for(layer.n_nodes), most=2**15, share=0.2
    )

    def encoded() -> Iterator[Batch]:
        for block in table.blocks(step):
            words = layer.encode(layer.prepare(block), range(layer.n_nodes))
            ids = {} if table.id_name is None else {table.id_name: np.asarray(block.ids)}
            yield BitMatrix.from_words(words, layer.n_nodes, layer), ids

    return table.n_rows, encoded()


def predict(model: Any, source: Any, probabilities: bool = False, **reading: Any) -> Iterator[pd.DataFrame]:
    """Frames with the id, the `prediction` and, if asked, a `probability_LABEL` for each class."""
    if probabilities and not hasattr(model, "predict_proba"):
        raise BitstoreError("This model gives no probabilities. Leave out --probabilities, or train another.")
    if model.layer_ is None:
        raise BitstoreError("This model was trained on bits of no known layer, so it takes only a BitMatrix.")
    n_rows, rows = batches(source, model.layer_, model.memory, **reading)
    with track("Writing predictions", n_rows) as advance:
        for X, ids in rows:
            if probabilities:
                shares = model.predict_proba(X)
                columns = {"prediction": model.classes_[shares.argmax(axis=1)]}
                columns |= {
                    f"probability_{label}": column
                    for label, column in zip(model.classes_, shares.T, strict=True)
                }
            else:
                columns = {"prediction": model.predict(X)}
            yield after_ids(ids, columns)
            advance(len(X))
