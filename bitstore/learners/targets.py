"""Labels, numbers and weights, from the forms in which a Python program gives them."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.io.arrays import is_on_disk
from bitstore.learners.classes import MAX_CLASSES, check_discrete, in_natural_type
from bitstore.matrix import spans
from bitstore.messages import option
from bitstore.runtime import tell
from bitstore.schema import Target, Task
from bitstore.tables import label_codes, merge_labels

_BLOCK_ROWS = 2**19


def _target_column(y: Any, n_rows: int) -> np.ndarray:
    if y is None:
        raise BitstoreError(
            "This learner requires y to be passed, but the target y is None. Build the store with "
            f"{option('target')}, or give {option('labels')}."
        )
    if isinstance(y, str):
        raise BitstoreError(f"y takes a label for each row, such as frame[{y!r}], not a column's name.")
    if isinstance(y, np.ma.MaskedArray) and y.mask.any():
        y = np.where(y.mask, np.nan, y.data.astype(object))
    if (y := np.asarray(y)).ndim != 1:
        from sklearn.utils.validation import column_or_1d  # takes half a second, which `export` need not pay

        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise BitstoreError(f"There are {len(y):,} labels for {n_rows:,} rows. Give one label a row.")
    if y.dtype.kind == "c":
        raise BitstoreError("Complex data not supported: give labels or real numbers as the target.")
    if y.dtype.kind == "f" and np.isinf(y).any():
        raise BitstoreError(
            f"The target is infinite in row {np.isinf(y).argmax() + 1:,}. Correct or empty it."
        )
    return y


def _label_column(y: Any, n_rows: int) -> np.ndarray:
    """The labels in their own type. Beside a missing one, NumPy would make integers floats and NaN a word."""
    labels = _target_column(y, n_rows)
    column = y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y
    is_numpy = isinstance(getattr(column, "dtype", None), np.dtype)
    if is_numpy or labels.dtype.kind not in "fUS" or not hasattr(column, "__iter__"):
        return labels
    if labels.dtype.kind == "f" and not np.isnan(labels).any() and np.abs(labels).max(initial=0) < 2**53:
        return labels
    objects = np.array(column.to_pylist() if hasattr(column, "to_pylist") else list(column), object).ravel()
    return objects if labels.dtype.kind == "f" or pd.isna(objects).any() else labels


def has_target(y: np.ndarray) -> np.ndarray:
    """For the codes of classes or for numbers, which rows have one."""
    return y >= 0 if y.dtype.kind == "i" else ~np.isnan(y)


def encode_target(y: Any, n_rows: int, task: Task) -> tuple[np.ndarray | None, np.ndarray]:
    """The classes and each row's index among them, or None and each row's number."""
    return encode_classes(y, n_rows) if task == "classification" else (None, encode_numbers(y, n_rows))


def encode_classes(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each row's int32 index among them, which is -1 where the label is missing."""
    if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype) and len(y) == n_rows:
        y = pd.Categorical(y)  # its codes take a byte a row, and its labels as objects eight
        codes, used = _factorized(y.codes)
        present = y.categories[used[used >= 0]]
        labels = _target_column(present, len(present))
        places, classes = _factorized(labels)
        codes = np.append(np.full(len(used) - len(labels), -1, np.int32), places)[codes]
    else:
        codes, classes = _factorized(_label_column(y, n_rows))
    are_texts = [isinstance(label, str) for label in classes[: MAX_CLASSES + 1].tolist()]
    if all(are_texts) and len(classes) <= MAX_CLASSES:
        classes, codes = _with_spellings_merged(classes, codes)
    elif classes.dtype == object:
        classes = in_natural_type(classes)
    check_discrete(classes, n_rows)
    return classes, codes.astype(np.int32, copy=False)


def _factorized(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`pd.factorize(y, sort=True)` with int32 codes, by blocks, since at once it takes 20 bytes a row."""
    blocks, codes, found, n_found = spans(len(y), _BLOCK_ROWS), np.empty(len(y), np.int32), [y[:0]], 0
    for rows in blocks:
        own, labels = pd.factorize(y[rows])
        codes[rows] = np.where(own < 0, -1, own + n_found)
        found.append(np.asarray(labels, y.dtype))
        n_found += len(labels)
    places, classes = pd.factorize(np.concatenate(found), sort=True)
    places = np.append(places, -1)
    for rows in blocks:
        codes[rows] = places[codes[rows]]
    return codes, np.asarray(classes, y.dtype)


def class_totals(codes: np.ndarray, weights: np.ndarray, n_classes: int) -> np.ndarray:
    """`np.bincount` by blocks, since at once it copies both arrays at 8 bytes a row."""
    parts = (np.bincount(codes[rows], weights[rows], n_classes) for rows in spans(len(codes), _BLOCK_ROWS))
    return sum(parts, np.zeros(n_classes))


def _with_spellings_merged(texts: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Read text labels as `build` does: Churn and churn are one class, and NA among yes and no is missing."""
    counts = class_totals(codes + 1, np.broadcast_to(1.0, len(codes)), len(texts) + 1)[1:].astype(np.int64)
    totals, usual = Counter[str](), {}
    for count, text in sorted(zip(counts.tolist(), texts.tolist(), strict=True)):
        if trimmed := text.strip():  # a label keeps its spaces, so that predictions equal the user's labels
            totals[trimmed] += count
            usual[trimmed] = text
    names = dict(zip(totals, merge_labels(list(totals), totals.values()), strict=True))
    merged = [usual.get(names.get(text.strip()) or "") for text in texts.tolist()]
    if merged == texts.tolist():
        return texts, codes
    changes = [(old, new) for old, new in zip(texts.tolist(), merged, strict=True) if new not in (old, None)]
    if changes:
        (old, new), more = changes[0], ", and others likewise" if changes[1:] else ""
        tell(f"The label {old!r} is read as {new!r}{more}.")
    places, classes = pd.factorize(np.array(merged, object), sort=True)
    return classes.astype(texts.dtype), np.append(places, -1).astype(np.int32)[codes]


def encode_partial_classes(y: Any, n_rows: int, unlabelled: int | None = -1) -> tuple[np.ndarray, np.ndarray]:
    """`encode_classes` for semi-supervised learners, where the number `unlabelled` also marks a row.

    It is a class like any other if missing labels mark the rows, or if the labels are −1 and +1.
    """
    classes, codes = encode_classes(y, n_rows)
    labels = classes.tolist()
    if codes.min() >= 0 and unlabelled in labels and not (unlabelled == -1 and labels == [-1, 1]):
        marker = labels.index(unlabelled)
        classes, codes = np.delete(classes, marker), np.where(codes == marker, -1, codes - (codes > marker))
    if not len(classes):
        raise BitstoreError("No row has a label, so there is nothing to spread. Label at least one row.")
    return classes, codes


def codes_among(known: np.ndarray, classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Indices into `classes` as indices into a model's `known` classes, with -1 for any that it lacks."""
    places = {label: place for place, label in enumerate(known.tolist())}
    found = [places.get(label, -1) for label in classes.tolist()]
    if isinstance(known[0], str):  # the same label may be spelled otherwise here
        sides = (Target("y", "classification", tuple(side.tolist())) for side in (classes, known))
        found = [
            max(place, -1) if old < 0 else old for old, place in zip(found, label_codes(*sides), strict=True)
        ]
    if found and max(found) < 0 and isinstance(classes[0], str) != isinstance(known[0], str):
        raise BitstoreError(
            f"The label {classes.tolist()[0]!r} is not of the same type as the model's, such as "
            f"{known.tolist()[0]!r}. Give the labels as in training."
        )
    return np.array([*found, -1], np.int32)[codes]


def encode_numbers(y: Any, n_rows: int) -> np.ndarray:
    """The target as float64, with NaN where it is missing. Dates and durations are seconds, as in a store."""
    y = _target_column(y, n_rows)
    if y.dtype.kind in "mM":
        return (y - np.zeros((), y.dtype)) / np.timedelta64(1, "s")
    try:
        values = np.asarray(pd.to_numeric(y), np.float64)
    except (ValueError, TypeError) as error:
        raise BitstoreError(f"Regression needs numbers ({error}). For classes, use a classifier.") from None
    return _target_column(values, n_rows)


def row_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """float64 weights, checked. The default is a read-only view of ones that takes no memory."""
    given: Any = 1.0 if sample_weight is None else sample_weight
    weights = given if is_on_disk(given) else np.asarray(given, np.float64)
    if weights.shape not in ((), (n_rows,)):
        raise BitstoreError(
            f"sample_weight has shape {weights.shape}. Give one weight for each of {n_rows:,} rows."
        )
    if not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
        raise BitstoreError(
            "Sample weights must be finite and not negative, and not all weights can be zero."
        )
    return weights if is_on_disk(weights) else np.broadcast_to(weights, n_rows)


def class_factors(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The weight of each class, from "balanced" or a dict by label."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        mass = class_totals(codes, weights, len(classes))
        return mass.sum() / (len(classes) * mass)
    if not isinstance(class_weight, dict):
        raise BitstoreError(f'class_weight must be "balanced" or a dict by label, not {class_weight!r}.')
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    if unknown and any(label not in class_weight for label in labels):
        raise BitstoreError(f"class_weight names {unknown}, but the classes are {labels[:20]}.")
    return row_weights([class_weight.get(label, 1.0) for label in labels], len(labels))
