"""`propagate`: labels for the rows whose target is empty."""

from typing import Any

import numpy as np
import pandas as pd

from bitstore.errors import BitstoreError
from bitstore.io.outputs import check_apart
from bitstore.learners.neighbors.propagation import LabelPropagation
from bitstore.learners.targets import sorted_classes
from bitstore.runtime import Memory, Plan, tell
from bitstore.schema import Task
from bitstore.tables import check_output
from bitstore.workflows.frames import Output, deliver, row_frames
from bitstore.workflows.inputs.selection import Columns, Selection, location_of, require_target


def propagate(
    store: Any,
    output: Output = None,
    *,
    neighbors: int = 7,
    target: str | None = None,
    without: Columns = None,
    only: Columns = None,
    where: str | None = None,
    nodes: int | None = None,
    labels: Any = None,
    overwrite: bool = False,
    memory: Memory = None,
) -> pd.DataFrame | None:
    """Spread the given labels over a graph of nearest rows. Write the result to `output`, or else return it.

    Each row gets a `prediction`, its `confidence`, and its `source`: given, propagated or nearest.
    """
    check_apart(output, [location_of(store), labels])
    check_output(output, overwrite)
    task: Task | None = None if target is None and labels is None else "classification"
    view, found, y = Selection(target, without, only, where, nodes, task).with_target(store, labels, memory)
    if (found := require_target(found)).task == "regression":
        raise BitstoreError(
            f"The target {found.name!r} was read as numbers, and only classes are spread. Name it with "
            "--target to take its values as classes."
        )
    classes, codes = sorted_classes(found, y)
    if classes is None or not (given := codes >= 0).any():
        raise BitstoreError("No row has a label, so there is nothing to spread. Label at least one row.")
    model = LabelPropagation(neighbors, memory=memory).fit_codes(view.bits, classes, codes, Plan.of(memory))
    source = np.array(["nearest", "propagated", "given"], object)[model.reached_.astype(int) + given]
    columns = {"prediction": model.transduction_, "confidence": model.confidence_, "source": source}
    result = deliver(row_frames(view, columns), output, overwrite)
    tell(f"{given.sum():,} rows had a label, and {(~given).sum():,} were given one.")
    return result
