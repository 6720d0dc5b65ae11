"""Getting a layer at the width that a job needs."""

from dataclasses import replace
from typing import Any

from bitstore import store
from bitstore.errors import LayerMismatchError
from bitstore.layer import Layer, fit_layer
from bitstore.runtime import Memory, Plan
from bitstore.store.format.record import Record
from bitstore.store.format.version import layer_to_arrays
from bitstore.store.operations.inputs import Inputs
from bitstore.tables import Table, Target


def lender(like: Any) -> tuple[Layer, Target | None]:
    """The layer and target of a store, or a bare layer."""
    if isinstance(like, Layer):
        return like, None
    opened = like if isinstance(like, store.Store) else store.open(like)
    return opened.layer, opened.target_info


def resized(layer: Layer, n_nodes: int) -> Layer | None:
    """The same layer at another width, or None if its new nodes depend on the rows that it was fitted on."""
    if n_nodes <= layer.n_nodes:
        return layer.prefix(n_nodes)
    fields, arrays = layer.to_record()
    try:
        return Layer.from_record({**fields, "n_nodes": n_nodes}, arrays)
    except ValueError:
        return None


def recreated(
    record: Record, n_nodes: int, inputs: Inputs, like: Any, memory: Memory
) -> tuple[Layer, dict[int, Table]]:
    """A store's layer, from its lender or its first batch; and that batch, if it was read."""
    settings, tables = record.layer, {}
    if like is not None:
        layer = resized(lender(like)[0], n_nodes)
    elif settings.borrowed:
        layer = None
    else:
        tables[0] = table = inputs.reopen(record, 0, None, memory)
        layer = fit_layer(table, n_nodes, settings.kind, settings.seed, settings.scale, plan=Plan.of(memory))
    if layer is None:
        raise LayerMismatchError(
            f"This store has its layer from another one. Give that store with --like, widened to {n_nodes:,} "
            "nodes or more."
        )
    if layer.identity != settings.identity:
        origin = "The layer of --like" if like is not None else "The layer that these files give"
        raise LayerMismatchError(f"{origin} is not the store's. Give a store with the same layer as --like.")
    return layer, tables


def with_layer(record: Record, layer: Layer) -> Record:
    arrays = {name: (values.dtype.name, len(values)) for name, values in layer_to_arrays(layer).items()}
    return replace(record, nodes=layer.n_nodes, layer_arrays=arrays)
