"""More nodes for a store."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bitstore import store
from bitstore.errors import BitstoreError, LayerMismatchError, StoreError
from bitstore.layer import Layer, check_settings
from bitstore.messages import option
from bitstore.runtime import Memory, Plan
from bitstore.store import Location, Store
from bitstore.store.backends.locations import for_writing
from bitstore.store.format.columns import StoredColumns
from bitstore.store.format.version import Version, with_layer
from bitstore.store.format.writer import writing
from bitstore.store.operations.building import lender, resized
from bitstore.store.operations.inputs import Inputs
from bitstore.store.operations.job import Change
from bitstore.store.operations.table_job import InPlaceJob, check_unedited
from bitstore.tables import Table


def widen(
    location: Location,
    sources: Any = None,
    nodes: int | None = None,
    *,
    like: Location | Layer | None = None,
    memory: Memory = None,
) -> Store:
    """Add nodes up to `nodes`, all or nothing, and open the result. Only the new nodes are computed.

    They come from the stored columns. A store that has none needs `sources`: the table that was built, or a
    list of it and all that were appended, in any order. A dense store that was built `like` another needs
    that one again, widened first.
    """
    if nodes is None:
        raise BitstoreError("Say how many nodes the store should have, as in widen(location, nodes=16384).")
    files, plan = for_writing(location), Plan.of(memory)
    settings = store.open(location).snapshot.record.layer
    check_settings(nodes, settings.kind, settings.seed)
    inputs = Inputs.of_several(sources)
    with writing(files) as writer:
        base = writer.version()
        inputs.check_stored_in(base.record)
        if nodes < base.record.nodes:
            raise StoreError(
                f"{files} has {base.record.nodes:,} nodes already. For fewer, use {option('nodes')} when you "
                "train or copy."
            )
        if nodes > base.record.nodes:
            Widen(base, inputs, plan, int(nodes), like).run(writer)
        return store.open(location)


class Widen(InPlaceJob):
    command = "widen"

    def __init__(self, base: Version, inputs: Inputs, plan: Plan, nodes: int, like: Any) -> None:
        super().__init__(base, inputs, plan)
        self.nodes, self.like = nodes, like
        if not self.old.columns:
            check_unedited(base)
        if not (self.old.columns or inputs.items):
            raise StoreError(
                f"{base.files} does not hold the table's columns, so name every file that was built and "
                "appended, after the store."
            )

    def identity(self) -> Any:
        return self.nodes

    def prepare(self) -> Change:
        old, narrow = self.old, self.old_layer
        for number in range(0 if old.columns else len(old.batches)):
            self.tables[number] = self.inputs.read_batch(old, number, narrow.schema, self.plan, values=False)
        layer = narrow.widened(self.nodes, self._read, self.plan) if self.like is None else self._lent()
        return Change(with_layer(old, layer), layer)

    def _read(self, names: Sequence[str]) -> Table:
        """A dense layer takes its thresholds from the first batch, and a grown one looks at all rows."""
        old, dense = self.old, self.old_layer.kind == "dense"
        if dense and old.layer.borrowed:
            raise LayerMismatchError(
                f"This store has its layer from another one. Give that store with {option('like')}, "
                f"widened to {self.nodes:,} nodes or more."
            )
        if old.columns:
            schema = self.old_layer.schema.select(names)
            rows = range(old.rows)[: old.batches[0].rows if dense else None]
            return StoredColumns.of(self.base).table(schema, rows)
        if dense:
            return self.tables[0]
        raise StoreError(
            "This store's layer has grown, so widening it needs the table's columns. Store them with "
            "`bitstore add STORE FILE...`, or widen the store that this one was copied from."
        )

    def _lent(self) -> Layer:
        narrow, layer = self.old_layer, resized(lender(self.like)[0], self.nodes, self.plan)
        names = [[column.name for column in each.schema.columns] for each in (layer, narrow)]
        if names[0] != names[1] or not layer.agrees_with(narrow, range(narrow.n_nodes)):
            raise LayerMismatchError(
                f"The layer of {option('like')} is not the store's. Give a store with the same layer and "
                "columns."
            )
        # The lender's record of how its table was spelled may differ from this store's.
        return replace(layer, schema=replace(narrow.schema, columns=layer.schema.columns))
