"""Finding the target among the columns behind the bits: to name it, or to refuse it if the bits read it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.learners.tiles import in_source_order
from bitstore.matrix import BitMatrix, Origin
from bitstore.tables.cells import TRUTH

FEWEST_ROWS = 30
"""On fewer rows, a column may equal the target by chance."""
_NAMING_ROWS = 8192
_FIRST_CELLS, _BLOCK_CELLS = 2**15, 2**19


def check_no_leak(X: BitMatrix, y: np.ndarray, classes: np.ndarray | None) -> None:
    """Refuse a target that equals a column that the nodes read, in every row whose cells are known.

    `y` holds numbers, or indices into `classes`.
    """
    if X.origin is None or X.layer is None or min(len(X), len(X.origin.rows)) < FEWEST_ROWS:
        return
    names = [column.name for column in X.layer.schema_for(X.nodes).columns]
    suspects, compared = _columns_equal_to(X, X.origin, y, classes, names)
    if not suspects:
        return
    # A sample proves nothing if nearly all of it has one value, as a rare class and a rare flag do.
    counts = np.unique(y[compared], return_counts=True)[1]
    if len(counts) > 1 and (compared.all() or counts.sum() - counts.max() >= FEWEST_ROWS):
        way_out = (
            f"Leave it out with store.select(target={suspects[0]!r}) or without=[...] (--target, --without)."
            if X.origin.store
            else f"Drop it from the table, for instance with frame.drop(columns={suspects[0]!r})."
        )
        raise BitstoreError(
            f"The target equals the column {suspects[0]!r}, which these bits were made from, so a model "
            f"would only read it back. {way_out}"
        )


def target_name(X: BitMatrix, y: np.ndarray, classes: np.ndarray | None, given: Any) -> str | None:
    """The stored column that the target is, judged by its first rows, or else the Series' name."""
    name = given.columns[0] if isinstance(given, pd.DataFrame) else getattr(given, "name", None)
    name = name if isinstance(name, str) and name else None
    if X.origin is None or X.layer is None or not X.origin.store or not len(X.origin.rows):
        return name
    schema = X.layer.schema
    read = {column.name for column in X.layer.schema_for(X.nodes).columns}
    stored = [other for other in (schema.target, *(column.name for column in schema.stored)) if other]
    unread = sorted((other for other in stored if other not in read), key=lambda other: other != name)
    equal, _ = _columns_equal_to(X[:_NAMING_ROWS], X.origin, y, classes, unread)
    # A Series keeps its name through arithmetic, so a stored column of that name may hold other values.
    return next((other for other in unread if other in equal), None if name in stored else name)


def _columns_equal_to(
    X: BitMatrix, origin: Origin, y: np.ndarray, classes: np.ndarray | None, names: list[str]
) -> tuple[list[str], np.ndarray]:
    """Those of the columns that equal the target, and a mask of the rows that were compared.

    Most columns differ from it within the first few rows, so little of the table is read.
    """
    meanings, compared, suspects = (
        None if classes is None else _meanings(classes),
        np.zeros(len(X), bool),
        [*names],
    )
    for rows, places in _known_rows(X, origin, suspects):
        distinct, again = np.unique(rows, return_inverse=True)
        cells, target = (
            origin.cells(suspects, distinct),
            y[places] if meanings is None else meanings[y[places]],
        )
        suspects[:] = _equal_columns(cells.iloc[again], target) if cells.shape[1] else []
        compared[places] = True
    return suspects, compared


def _known_rows(X: BitMatrix, origin: Origin, suspects: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of source rows whose cells are known, with their places in X. They grow as suspects go."""
    known, (X, order), start = origin.rows, in_source_order(X), 0
    while start < len(X) and len(known) and suspects:
        size = _BLOCK_CELLS // len(suspects) if start else min(256, _FIRST_CELLS // len(suspects))
        stop = min(len(X), start + max(1, size))
        rows = X[start:stop].source_rows()
        places = np.arange(start, stop) if isinstance(order, slice) else order[start:stop]
        inside = (
            (rows >= known.start) & (rows < known.stop) if isinstance(known, range) else np.isin(rows, known)
        )
        if inside.any():
            yield rows[inside], places[inside]
        start = stop


def _equal_columns(cells: pd.DataFrame, target: np.ndarray) -> list[str]:
    plain = cells.select_dtypes(["number", "bool"], "timedelta")
    numbers = plain.to_numpy(np.float64, na_value=np.nan)
    wanted = pd.to_numeric(target, errors="coerce")[:, None]
    with np.errstate(over="ignore"):  # the target may be a float32 copy of the column
        same = (numbers == wanted) | (numbers.astype(np.float32) == wanted)
    equal = list(plain.columns[same.all(axis=0)])
    for name in cells.columns.difference(plain.columns, sort=False):
        column = cells[name]
        # One cell clears most columns, among them those of lists, which cannot be factorised.
        if pd.api.types.is_scalar(column.iloc[0]) and _meaning(column.iloc[0]) == target[0]:
            codes, values = pd.factorize(column)
            if codes.min() >= 0 and (_meanings(values)[codes] == target).all():
                equal.append(name)
    return equal


def _meanings(values: Any) -> np.ndarray:
    return np.array([_meaning(value) for value in values], object)


def _meaning(value: Any) -> float | str:
    """One form for all that a table and a label may spell alike: 1, "1.0" and True, or "Red" and "red"."""
    text = str(value).strip().lower()
    try:
        return float(TRUTH.get(text, text))
    except ValueError:
        return text
