"""Taking a layer from another store, at the width that a job needs."""

from dataclasses import replace
from typing import Any, NoReturn

from bitstore import store
from bitstore.errors import LayerMismatchError
from bitstore.layer import Layer
from bitstore.runtime import Memory, Plan
from bitstore.tables import Schema, Target


def lender(like: Any) -> tuple[Layer, Target | None]:
    """The layer and target of the store that `like` names. If `like` is a layer, there is no target."""
    if isinstance(like, Layer):
        return like, None
    opened = like.store if isinstance(like, store.View) else store.open(like)
    return opened.layer, opened.target_info


def resized(lent: Layer, n_nodes: int, memory: Memory) -> Layer:
    """A lender's layer at another width, unless its new nodes would depend on the lender's rows."""

    def refuse(_: Any) -> NoReturn:
        raise LayerMismatchError(
            f"The layer of --like has {lent.n_nodes:,} nodes. Widen that store first, or ask for fewer."
        )

    return lent.widened(n_nodes, refuse, Plan.of(memory))


def under_schema(layer: Layer, schema: Schema, carried: bool = True) -> Layer:
    """The layer with a table's schema, whose columns that it does not read are `carried` or else left out."""
    read = {column.name for column in layer.schema.columns}
    columns = tuple(column for column in schema.columns if column.name in read)
    others = tuple(column for column in schema.stored if carried and column.name not in read)
    return replace(layer, schema=replace(schema, columns=columns, carried=others))
