"""`neighbors`: each row's nearest stored rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.io.outputs import check_apart
from bitstore.learners.neighbors import NearestNeighbors
from bitstore.matrix import as_array, spans
from bitstore.model.search import check_neighbor_count
from bitstore.runtime import Memory, Plan, track
from bitstore.store import View
from bitstore.tables import check_output
from bitstore.workflows.frames import FRAME_ROWS, Output, after_ids, deliver, ids_at
from bitstore.workflows.inputs.rows import Rows, open_rows
from bitstore.workflows.inputs.selection import Columns, Selection, location_of

Found = tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, np.ndarray]
"""Some rows' id column and numbers, and the distances and places of their neighbours."""

_SEARCH_CELLS = 2**20


def neighbors(
    store: Any,
    rows: Any = None,
    output: Output = None,
    *,
    k: int = 5,
    approximate: bool = False,
    target: str | None = None,
    without: Columns = None,
    only: Columns = None,
    where: str | None = None,
    nodes: int | None = None,
    overwrite: bool = False,
    memory: Memory = None,
    **reading: Any,
) -> pd.DataFrame | None:
    """Find the `k` nearest stored rows for each row of a table or a store, or else for each stored row.

    The result has a line for each neighbour, with its id and target, and goes to `output` or is returned.
    Rows are numbered from 0, and neighbours as in the whole store.
    """
    check_apart(output, [location_of(store), location_of(rows)])
    check_output(output, overwrite)
    view = Selection(target, without, only, where, nodes).of(store, memory)
    check_neighbor_count(k, view.n_rows, of_themselves=rows is None)
    if reading and rows is None:
        raise BitstoreError(
            "The options for reading a table need a FILE of rows. Give one, or leave them out."
        )
    model = NearestNeighbors(k, memory=memory, approximate=approximate).fit(view.bits)
    if rows is None:
        return deliver(_frames(view, _of_stored_rows(model, view), view.n_rows), output, overwrite)
    source = open_rows(model.to_model(), rows, Plan.of(memory), reading)
    return deliver(_frames(view, _of_new_rows(model, source), source.n_rows), output, overwrite)


def _of_stored_rows(model: NearestNeighbors, view: View) -> Iterator[Found]:
    distances, places = model.kneighbors()
    for span in spans(view.n_rows, max(1, FRAME_ROWS // model.n_neighbors)):
        ids = {} if view.id_name is None else {view.id_name: view.ids_of(span)}
        yield ids, as_array(view.rows[span]), distances[span], places[span]


def _of_new_rows(model: NearestNeighbors, source: Rows) -> Iterator[Found]:
    k, first = model.n_neighbors, 0
    for batch in source.batches():
        for span in spans(len(batch.bits), max(1, _SEARCH_CELLS // k)):
            distances, places = model.kneighbors(batch.bits[span])
            for part in spans(len(distances), max(1, FRAME_ROWS // k)):
                own = {name: values[span][part] for name, values in batch.ids.items()}
                yield own, first + np.arange(part.start, part.stop), distances[part], places[part]
            first += len(distances)


def _frames(view: View, found: Iterator[Found], n_rows: int) -> Iterator[pd.DataFrame]:
    targets, stored_rows = view.target, as_array(view.rows)
    with track("Finding neighbours", n_rows) as advance:
        for ids, numbers, distances, places in found:
            k, near = places.shape[1], places.ravel()
            described = ids_at(view, near)
            if view.target_info and targets is not None:
                described[view.target_info.name] = targets[near]
            columns = {
                "row": np.repeat(numbers, k),
                "rank": np.arange(len(near)) % k + 1,
                "neighbor": stored_rows[near],
                "distance": distances.ravel(),
            } | {f"neighbor_{name}": values for name, values in described.items()}
            yield after_ids({name: np.repeat(values, k) for name, values in ids.items()}, columns)
            advance(len(numbers))
