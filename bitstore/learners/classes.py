"""A target's classes: sorted, in their natural type, and few enough to be classes."""

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.io.arrays import blockwise, row_blocks
from bitstore.messages import option
from bitstore.schema import Target

MAX_CLASSES = 100_000


def sorted_classes(target: Target, values: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """`encode_target` for a column that is already coded. Labels that no row has are left out."""
    if target.task == "regression":
        return None, values
    present = np.zeros(len(target.labels) + 1, bool)
    for rows in row_blocks(len(values)):
        present[values[rows]] = True
    order = sorted(np.flatnonzero(present[:-1]).tolist(), key=target.labels.__getitem__)
    places = np.full(len(present), -1, np.int32)
    places[order] = np.arange(len(order))
    classes = in_natural_type(np.array([target.labels[code] for code in order], object))
    check_discrete(classes, len(values))
    return classes, blockwise(places.take, values)


def in_natural_type(classes: np.ndarray) -> np.ndarray:
    """An array of objects as one of numbers or booleans, if that rounds nothing."""
    if any(isinstance(label, str) for label in classes):
        return classes
    natural = np.array(classes.tolist())
    return natural if natural.dtype.kind in "biuf" and natural.tolist() == classes.tolist() else classes


def check_discrete(classes: np.ndarray, n_rows: int) -> None:
    fractional = classes.dtype.kind == "f" and (classes % 1 != 0).any()
    if len(classes) > MAX_CLASSES or (fractional and len(classes) > n_rows / 2):
        raise BitstoreError(
            f"Unknown label type: the target has {len(classes):,} different values, which looks continuous "
            f"rather than classes. Use a regressor ({option('task', 'regression')})."
        )
