"""Refusing a target that is one of the columns behind the bits, which would give it away."""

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
_FIRST_CELLS, _BLOCK_CELLS = 2**15, 2**19


def check_no_leak(X: BitMatrix, y: np.ndarray, classes: np.ndarray | None) -> None:
    """Refuse a target that equals a column that the nodes read, in every row whose cells are known.

    `y` holds numbers, or indices into `classes`. Most columns differ from it within the first few rows, so
    little of the table is read.
    """
    if X.origin is None or X.layer is None or min(len(X), len(X.origin.rows)) < FEWEST_ROWS:
        return
    suspects = [column.name for column in X.layer.schema_for(X.nodes).columns]
    meanings, compared = None if classes is None else _meanings(classes), np.zeros(len(X), bool)
    for rows, places in _known_rows(X, X.origin, suspects):
        distinct, again = np.unique(rows, return_inverse=True)
        cells = X.origin.cells(suspects, distinct).iloc[again]
        suspects[:] = _equal_columns(cells, y[places] if meanings is None else meanings[y[places]])
        compared[places] = True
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
    numbers, wanted = (
        plain.to_numpy(np.float64, na_value=np.nan),
        pd.to_numeric(target, errors="coerce")[:, None],
    )
    with np.errstate(over="ignore"):  # the target may be a float32 copy of the column
        equal = list(
            plain.columns[((numbers == wanted) | (numbers.astype(np.float32) == wanted)).all(axis=0)]
        )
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
