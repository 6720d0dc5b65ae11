"""Finding the target among the columns behind the bits: to name it, or to refuse it if the bits read it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bitstore.errors import BitstoreError
from bitstore.layer import Layer
from bitstore.learners.tiles import in_source_order
from bitstore.learners.training_data import TrainingData
from bitstore.matrix import BitMatrix, Origin
from bitstore.runtime import tell
from bitstore.tables.cells import TRUTH, as_cells
from bitstore.tables.inference.copies import FEWEST_ROWS
from bitstore.tables.inference.recodings import (
    Pairing,
    Ranking,
    Relation,
    decides_alone,
    extends_name,
    is_named_after,
)

_NAMING_ROWS = 8192
_FIRST_CELLS, _BLOCK_CELLS = 2**15, 2**19


def check_no_leak(X: BitMatrix, y: np.ndarray, classes: np.ndarray | None, name: str | None = None) -> None:
    """Refuse a target that a column of the nodes repeats, in every row whose cells are known.

    `y` holds numbers, or indices into `classes`. `name` is the target's, if that is known.
    """
    if X.origin is None or X.layer is None or min(len(X), len(X.origin.rows)) < FEWEST_ROWS:
        return
    schema = X.layer.schema_for(X.nodes)
    equal, related = (
        [column.name for column in schema.columns],
        _possible_recodings(X, X.layer, classes, name),
    )
    suspects, compared = [*equal], np.zeros(len(X), bool)
    for cells, places in _known_cells(X, X.origin, suspects):
        equal = _equal_columns(cells[cells.columns.intersection(equal)], y[places], classes)
        related = _still_related(related, cells, y[places])
        suspects[:], compared[places] = dict.fromkeys([*equal, *related]), True
    deciding = [column for column, relation in related.items() if relation.is_proven(compared.sum())]
    # A Series keeps its name through arithmetic, so the very same name is no sign of a copy.
    found = [
        (column, "says the same as") for column in deciding if column != name and is_named_after(column, name)
    ]
    # A sample proves nothing if nearly all of it has one value, as a rare class and a rare flag do.
    if equal and len(counts := np.unique(y[compared], return_counts=True)[1]) > 1:
        is_proven = compared.all() or counts.sum() - counts.max() >= FEWEST_ROWS
        found = [(equal[0], "equals")] if is_proven else found
    if found:
        column, relation = found[0]
        way_out = (
            f"Leave it out with store.select(target={column!r}) or without=[...] (--target, --without)."
            if X.origin.store
            else f"Drop it from the table, for instance with frame.drop(columns={column!r})."
        )
        raise BitstoreError(
            f"The target {relation} the column {column!r}, which these bits were made from, so a model "
            f"would only read it back. {way_out}"
        )
    for column in deciding:
        tell(decides_alone(column))


def _possible_recodings(
    X: BitMatrix, layer: Layer, classes: np.ndarray | None, name: str | None
) -> dict[str, Relation]:
    """The columns that may hold the target in other terms, and that no build has judged already."""
    schema, first = layer.schema_for(X.nodes), layer.groups[0].schema
    if len(schema.columns) < 2 or schema.headerless or not schema.rules.finds_leaks:
        return {}
    columns = [c for c in schema.columns if not c.matches_target and (c.kind == "number" or c.has_codes)]
    if name is not None and name == first.target:  # The build has judged its own columns, on all rows.
        built = {column.name for column in first.columns}
        columns = [column for column in columns if column.name not in built]
    if classes is not None:
        return {column.name: Pairing() for column in columns}
    return {column.name: Ranking() for column in columns if extends_name(column.name, name)}


def _still_related(related: dict[str, Relation], cells: pd.DataFrame, y: np.ndarray) -> dict[str, Relation]:
    names = cells.columns.intersection(list(related))
    if y.dtype.kind != "f":  # Nearly every column of numbers varies within a class, which is seen at once.
        plain = cells[names].select_dtypes("number", "timedelta")
        numbers, (_, firsts, places) = plain.to_numpy(np.float64, na_value=np.nan), np.unique(y, True, True)
        in_class = numbers[firsts[places]]
        names = names.difference(
            plain.columns[((numbers < in_class) | (numbers > in_class)).any(axis=0)], sort=False
        )
    return {name: related[name] for name in names if related[name].add(as_cells(cells[name]), pa.array(y))}


def target_name(data: TrainingData, given: Any) -> str | None:
    """The stored column that the target is, judged by its first rows, or else the Series' name."""
    X, y, classes = data.X, data.y, data.classes
    name = given.columns[0] if isinstance(given, pd.DataFrame) else getattr(given, "name", None)
    name = name if isinstance(name, str) and name else None
    if X.origin is None or X.layer is None or not X.origin.store or not len(X.origin.rows):
        return name
    schema = X.layer.schema
    read = {column.name for column in X.layer.schema_for(X.nodes).columns}
    stored = [other for other in (schema.target, *(column.name for column in schema.stored)) if other]
    unread = sorted((other for other in stored if other not in read), key=lambda other: other != name)
    equal = [*unread]
    for cells, places in _known_cells(X[:_NAMING_ROWS], X.origin, equal):
        equal[:] = _equal_columns(cells, y[places], classes)
    # A Series keeps its name through arithmetic, so a stored column of that name may hold other values.
    return next((other for other in unread if other in equal), None if name in stored else name)


def _known_cells(X: BitMatrix, origin: Origin, names: list[str]) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """The known cells of these columns, with their places in X, for as long as the caller leaves any names.

    Most columns differ from a target within the first few rows, so little of the table is read.
    """
    for rows, places in _known_rows(X, origin, names):
        distinct, again = np.unique(rows, return_inverse=True)
        cells = origin.cells(names, distinct)
        yield cells.iloc[again] if cells.shape[1] else pd.DataFrame(index=again), places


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


def _equal_columns(cells: pd.DataFrame, y: np.ndarray, classes: np.ndarray | None) -> list[str]:
    target = y if classes is None else _meanings(classes)[y]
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
