"""`show`: a store's rows as a table again."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from bitstore.messages import option
from bitstore.runtime import Memory, Plan, tell, track
from bitstore.store import ColumnNames, Conditions, View
from bitstore.store.format.earlier import At
from bitstore.tables import check_output, write_table
from bitstore.tables.output import WORKER_BYTES
from bitstore.workflows.frames import Output
from bitstore.workflows.selection import as_view, check_not_inputs


def show(
    store: Any,
    output: Output = None,
    *,
    where: Conditions = None,
    only: ColumnNames = None,
    at: At = None,
    overwrite: bool = False,
    memory: Memory = None,
) -> pd.DataFrame | None:
    """Write the stored rows to `output`, in the types that they came in, or else return them.

    `where` chooses rows as in `Store.select`. `only` names the columns to give after the id.
    """
    check_not_inputs(output, store)
    check_output(output, overwrite)
    view, columns = shown(store, where, only, at, plan := Plan.of(memory))
    if output is None:
        return view.table(columns, plan)
    # The first worker needs no room of its own, and the others take half of what is spare at most.
    workers = min(plan.workers, 1 + plan.spare // (2 * WORKER_BYTES))
    plan = plan.reserve((workers - 1) * WORKER_BYTES, "writing rows")

    def batches() -> Iterator[pa.RecordBatch]:
        with track("Writing rows", view.n_rows) as advance:
            for batch in view.to_arrow(columns, plan):
                yield batch
                advance(len(batch))

    write_table(output, batches(), overwrite, workers)
    return None


def shown(store: Any, where: Conditions, only: ColumnNames, at: At, plan: Plan) -> tuple[View, list[str]]:
    """The rows, which may be none, and the columns."""
    view = as_view(store, at)
    columns = view.chosen_columns(only)
    if not len(view := view.where(where, plan)):
        tell(f"No row meets {option('where')}.")
    return view, columns
