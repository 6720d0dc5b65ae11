"""Finding the target among the columns behind the bits: to name it, or to refuse it if the bits read it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bitstore.errors import BitstoreError
from bitstore.layer import without_columns
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, Origin
from bitstore.messages import option, quote
from bitstore.model.predictor import in_source_order
from bitstore.runtime import Plan, tell
from bitstore.tables.cells.arrays import as_cells
from bitstore.tables.leaks import LeakCheck, decides_alone

_NAMING_ROWS = 8192
_FIRST_CELLS, _BLOCK_CELLS = 2**15, 2**19


def check_no_leak(
    X: BitMatrix,
    y: np.ndarray,
    classes: np.ndarray | None,
    name: str | None,
    plan: Plan,
    few_labels: bool = False,
) -> None:
    """Refuse a target that a column of the nodes gives away, as `build` would leave that column out.

    `y` holds numbers, or indices into `classes`. `name` is the target's, if that is known.
    A good predictor may match all of `few_labels`, so there an unproven copy draws only a remark.
    """
    if X.origin is None or X.layer is None:
        return
    schema = X.layer.schema_for(X.nodes)
    # What the user kept may resemble any other column, but it cannot be the target itself.
    columns = [c for c in schema.columns if not (c.kept and name not in (None, c.name))]
    # A summary of earlier rows may well equal the target, as the last price of a product often does.
    columns = [c for c in columns if not (c.derived and c.derived.is_summary)]
    recodings = len(schema.columns) > 1 and not schema.headerless and schema.rules.finds_leaks
    check = LeakCheck(name, (column.name for column in columns), recodings)
    _compare(check, X, X.origin, y, classes, plan)
    deciding = check.deciding(classes is not None)
    found = check.found(classes is not None, is_sample=few_labels or check.n_labels < len(X))
    if few_labels:
        deciding = list(dict.fromkeys([*deciding, *check.found(classes is not None)]))
    if recodings and name is not None and name == X.layer.groups[0].schema.target:
        # The build has already judged these against this very target.
        judged = {column.name for column in columns if column.matches_target}
        deciding = [column for column in deciding if column not in judged]
        found = {column: kind for column, kind in found.items() if column not in judged}
    if name is not None and any(name in derived.reads for derived in schema.derived.values()):
        found.setdefault(name, "the target")
    for column, kind in found.items():
        way_out = (
            f"Leave it out with {option('without', column)}."
            if X.origin.store
            else f"Drop it from the table, for instance with frame.drop(columns={column!r})."
        )
        if X.origin.store and (name is None or (name == column and schema.derived)):
            way_out = f"Leave its nodes out with store.select(target={column!r})."
        raise BitstoreError(
            f"The column {quote(column)}, which these bits were made from, is {kind}, so a model would only "
            f"read it back. {way_out}"
        )
    for column in deciding:
        tell(decides_alone(column))


def without_carried_history(X: BitMatrix, target: str | None) -> BitMatrix:
    """A carried column has a history in case it becomes the target. No other model may read that."""
    if X.layer is None or not (schema := X.layer.schema).derived:
        return X
    carried = {column.name for column in schema.carried} - {target}
    return without_columns(
        X, [n for n, d in schema.derived.items() if d.table is None and d.column in carried]
    )


def target_name(data: TrainingData, given: Any, plan: Plan) -> str | None:
    """The stored column that the target is, judged by its first rows, or else the Series' name."""
    name = given.columns[0] if isinstance(given, pd.DataFrame) else getattr(given, "name", None)
    name, X = name if isinstance(name, str) and name else None, data.X
    if X.origin is None or X.layer is None or not X.origin.store or not len(X.origin.rows):
        return name
    schema = X.layer.schema
    read = {column.name for column in X.layer.schema_for(X.nodes).columns}
    given_columns = (c.name for c in schema.stored if not (c.derived and c.derived.is_summary))
    stored = [other for other in (schema.target, *given_columns) if other]
    unread = sorted((other for other in stored if other not in read), key=lambda other: other != name)
    check = LeakCheck(None, unread, recodings=False)
    _compare(check, X[:_NAMING_ROWS], X.origin, data.y, data.classes, plan)
    # A Series keeps its name through arithmetic, so a stored column of that name may hold other values.
    return next(iter(check.equal()), None if name in stored else name)


def _compare(
    check: LeakCheck, X: BitMatrix, origin: Origin, y: np.ndarray, classes: np.ndarray | None, plan: Plan
) -> None:
    """Most columns differ from a target within the first few rows, so little of the table is read."""
    labels = None if classes is None else as_cells(pd.Series(classes))
    for rows, places in _known_rows(X, origin, check):
        distinct, again = np.unique(rows, return_inverse=True)
        frame = origin.cells(check.suspects, distinct, plan)
        frame = frame.iloc[again] if frame.shape[1] else pd.DataFrame(index=again)
        plain = frame.select_dtypes("number", "timedelta")
        check.screen(plain.columns, plain.to_numpy(np.float64, na_value=np.nan), y[places])
        cells = {name: _cells(frame[name], classes is None) for name in check.suspects if name in frame}
        check.add(cells.get, pa.array(y[places]) if labels is None else labels.take(y[places]))


def _cells(column: pd.Series, as_numbers: bool) -> pa.Array:
    """A numeric target holds dates and durations as seconds."""
    if as_numbers and column.dtype.kind in "mM":
        zero = pd.Timedelta(0) if column.dtype.kind == "m" else pd.Timestamp(0, tz=column.dt.tz and "UTC")
        return as_cells((column - zero).dt.total_seconds())
    return as_cells(column)


def _known_rows(X: BitMatrix, origin: Origin, check: LeakCheck) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of source rows whose cells are known, with their places in X. They grow as suspects go."""
    known, (X, order), start = origin.rows, in_source_order(X), 0
    while start < len(X) and len(known) and (n_suspects := len(check.suspects)):
        size = _BLOCK_CELLS // n_suspects if start else min(256, _FIRST_CELLS // n_suspects)
        stop = min(len(X), start + max(1, size))
        rows = X[start:stop].source_rows()
        places = np.arange(start, stop) if isinstance(order, slice) else order[start:stop]
        inside = (
            (rows >= known.start) & (rows < known.stop) if isinstance(known, range) else np.isin(rows, known)
        )
        if inside.any():
            yield rows[inside], places[inside]
        start = stop
