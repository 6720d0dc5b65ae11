"""Finding out whether a layer holds numbers or words that its table no longer has."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

import numpy as np

from bitstore.layer.encoders.numbers import Number, standardise
from bitstore.layer.encoders.text import Terms
from bitstore.layer.features import Encode
from bitstore.layer.layer import Layer
from bitstore.schema import Schema
from bitstore.tables import Block

Trace = tuple[np.ndarray, Callable[[Block], np.ndarray]]
"""Some values that the layer holds, and how to read a block's values in the same form."""


def holds_other_values(layer: Layer, schema: Schema, blocks: Iterable[Block]) -> bool:
    """Whether the layer has a number or a word of the schema's columns that none of these rows has."""
    traces = list(_traces(layer, schema, {column.name for column in schema.columns}))
    for block in blocks if traces else ():
        rest = ((np.setdiff1d(held, read(block)), read) for held, read in traces)
        if not (traces := [trace for trace in rest if len(trace[0])]):
            break
    return bool(traces)


def _traces(layer: Layer, schema: Schema, names: Collection[str]) -> Iterator[Trace]:
    for group in layer.groups:
        if summary := group.summary:
            for name in summary.schema.number_index.keys() & schema.number_index.keys():
                slot = summary.schema.number_index[name]
                held = np.abs(np.append(summary.numbers[:, slot], summary.ranges[slot]))
                yield held[~np.isnan(held)], partial(_magnitudes, schema.number_index[name])
        for feature in group.features if layer.has_rules else ():
            if feature.column.name not in names:
                continue
            if isinstance(feature, Terms):
                places = np.arange(feature.n_nodes)
                yield places, partial(_terms, feature.encoder(places, places), schema)
            elif isinstance(feature, Number) and not feature.is_derived:
                scaled = partial(standardise, centres=feature.origin, scales=feature.scale)
                # Of a `pairs` group only the points are real values, and of the others only the range.
                is_pairs = layer.kind == "pairs" and group is layer.groups[0]
                ends = scaled(np.array([feature.low, feature.median, feature.high]))
                read = partial(_cells, scaled, schema.number_index[feature.column.name])
                yield feature.points.view(np.float32) if is_pairs else ends, read


def _numbers(slot: int, block: Block) -> np.ndarray:
    cells = block.numbers[:, [slot]]
    return cells if isinstance(cells, np.ndarray) else cells.toarray()


def _magnitudes(slot: int, block: Block) -> np.ndarray:
    return np.abs(_numbers(slot, block))


def _cells(scaled: Callable[[np.ndarray], np.ndarray], slot: int, block: Block) -> np.ndarray:
    return scaled(_numbers(slot, block))


def _terms(encode: Encode, schema: Schema, block: Block) -> np.ndarray:
    found = np.bitwise_or.reduce(encode(block, schema), axis=0)
    return np.flatnonzero(np.unpackbits(found.view(np.uint8), bitorder="little"))
