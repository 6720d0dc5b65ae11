"""A layer as the store keeps it: its JSON and its arrays, end to end in one file."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
from xxhash import xxh3_64_hexdigest

from bitstore.errors import StoreError
from bitstore.store.format.record import FORMAT, MALFORMED, Record

if TYPE_CHECKING:
    from bitstore.layer import Layer

# A layer is serialised once for its record and once for its file, which takes seconds if it is very wide.
_serialised: WeakKeyDictionary["Layer", dict[str, np.ndarray]] = WeakKeyDictionary()


def _arrays(layer: "Layer") -> dict[str, np.ndarray]:
    if layer not in _serialised:
        fields, arrays = layer.to_record()
        text = json.dumps({name: fields[name] for name in fields if name != "n_nodes"}, sort_keys=True)
        _serialised[layer] = dict(sorted({**arrays, "json": np.frombuffer(text.encode(), np.uint8)}.items()))
    return _serialised[layer]


def join_arrays(arrays: dict[str, np.ndarray]) -> bytes:
    return b"".join(values.astype(values.dtype.newbyteorder("<")).tobytes() for values in arrays.values())


def layer_to_bytes(layer: "Layer") -> bytes:
    return join_arrays(_arrays(layer))


def with_layer(record: Record, layer: "Layer") -> Record:
    """The record of a store that has this layer. It is in the current format, whatever `record` was in."""
    arrays = _arrays(layer)
    return replace(
        record,
        format=FORMAT,
        nodes=layer.n_nodes,
        layer_arrays={name: (values.dtype.name, len(values)) for name, values in arrays.items()},
        layer_file=xxh3_64_hexdigest(join_arrays(arrays)),
        chunks={name: shape for name, shape in record.chunks.items() if name != "layer"},
    )


def layer_from_arrays(record: Record, arrays: dict[str, np.ndarray]) -> "Layer":
    from bitstore.layer import Layer  # It loads Numba, which a plain copy does not need.

    try:
        fields = json.loads(arrays["json"].tobytes())
        numbers = {name: values for name, values in arrays.items() if name != "json"}
        layer = Layer.from_record({**fields, "n_nodes": record.nodes}, numbers)
        if layer.identity != record.layer.identity:
            raise ValueError("it is not the one recorded")
    except MALFORMED as error:
        raise StoreError(f"The store's layer is malformed ({error}). Build the store again.") from None
    return layer
