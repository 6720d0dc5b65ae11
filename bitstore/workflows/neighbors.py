"""`neighbors` and `propagate`: each row's nearest stored rows, and labels spread among them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.learners.classes import sorted_classes
from bitstore.learners.neighbors import NearestNeighbors
from bitstore.matrix import as_array, spans
from bitstore.messages import option
from bitstore.model.search import check_neighbor_count
from bitstore.runtime import Memory, Plan, tell, track
from bitstore.schema import Task
from bitstore.store import At, ColumnNames, Conditions, View
from bitstore.tables import check_output
from bitstore.workflows.frames import FRAME_ROWS, Output, after_ids, deliver, ids_at, row_frames
from bitstore.workflows.rows import InputRows, open_rows
from bitstore.workflows.selection import Selection, as_view, check_not_inputs, require_target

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
    without: ColumnNames = None,
    only: ColumnNames = None,
    where: Conditions = None,
    at: At = None,
    nodes: int | None = None,
    overwrite: bool = False,
    memory: Memory = None,
    **reading: Any,
) -> pd.DataFrame | None:
    """Find the `k` nearest stored rows for each row of a table or a store, or else for each stored row.

    The result has a line for each neighbour, with its id and target, and goes to `output` or is returned.
    Rows are numbered from 0, and neighbours as in the whole store.
    """
    check_not_inputs(output, store, rows)
    check_output(output, overwrite)
    plan = Plan.of(memory)
    view = Selection(target, without, only, where, nodes).of(as_view(store, at), plan)
    check_neighbor_count(k, view.n_rows, of_themselves=rows is None)
    if reading and rows is None:
        raise BitstoreError(
            "The options for reading a table need a FILE of rows. Give one, or leave them out."
        )
    model = NearestNeighbors(k, memory=memory, approximate=approximate).fit_bits(view.bits, plan)
    if rows is None:
        return deliver(_frames(view, _of_stored_rows(model, view, plan), view.n_rows), output, overwrite)
    source = open_rows(model.to_model(), rows, plan, reading)
    return deliver(_frames(view, _of_new_rows(model, source), source.n_rows), output, overwrite)


def _of_stored_rows(model: NearestNeighbors, view: View, plan: Plan) -> Iterator[Found]:
    distances, places = model.predictor_.search(None, model.n_neighbors, plan)
    for span in spans(view.n_rows, max(1, FRAME_ROWS // model.n_neighbors)):
        ids = {} if view.id_name is None else {view.id_name: view.ids_of(span)}
        yield ids, as_array(view.rows[span]), distances[span], places[span]


def _of_new_rows(model: NearestNeighbors, source: InputRows) -> Iterator[Found]:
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


def propagate(
    store: Any,
    output: Output = None,
    *,
    neighbors: int = 7,
    target: str | None = None,
    without: ColumnNames = None,
    only: ColumnNames = None,
    where: Conditions = None,
    at: At = None,
    nodes: int | None = None,
    labels: Any = None,
    overwrite: bool = False,
    memory: Memory = None,
) -> pd.DataFrame | None:
    """Spread the given labels over a graph of nearest rows. Write the result to `output`, or else return it.

    Each row gets a `prediction`, its `confidence`, and its `source`: given, propagated or nearest.
    """
    check_not_inputs(output, store, labels)
    check_output(output, overwrite)
    task: Task | None = None if target is None and labels is None else "classification"
    plan = Plan.of(memory)
    store = as_view(store, at)
    view, found, y = Selection(target, without, only, where, nodes, task).with_target(store, labels, plan)
    if (found := require_target(found)).task == "regression":
        raise BitstoreError(
            f"The target {found.name!r} was read as numbers, and only classes are spread. Name it with "
            f"{option('target')} to take its values as classes."
        )
    classes, codes = sorted_classes(found, y)
    if classes is None or not (given := codes >= 0).any():
        raise BitstoreError("No row has a label, so there is nothing to spread. Label at least one row.")
    from bitstore.learners.propagation import LabelPropagation  # Its solvers are slow to load.

    model = LabelPropagation(neighbors, memory=memory).fit_codes(view.bits, classes, codes, plan)
    source = np.array(["nearest", "propagated", "given"], object)[model.reached_.astype(int) + given]
    columns = {"prediction": model.transduction_, "confidence": model.confidence_, "source": source}
    result = deliver(row_frames(view, columns), output, overwrite)
    tell(f"{given.sum():,} rows had a label, and {(~given).sum():,} were given one.")
    return result
