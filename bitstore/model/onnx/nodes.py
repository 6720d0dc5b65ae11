"""The bits of a layer's nodes, from the same `NodeTable` that the kernels read.

Every cell, term of a level and bit of a feature becomes a column of one float32 matrix, the pool. A node then
weighs and adds one or two of those, in the kernels' order, so that a row on a threshold falls on their side.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bitstore.kernels.draws import draws, node_keys
from bitstore.kernels.nodes import NO_COLUMN, ROUNDS
from bitstore.layer import Layer
from bitstore.layer.basic import DenseGroup
from bitstore.layer.encoders.categories import LevelCount, Levels
from bitstore.layer.encoders.dates import CalendarPart
from bitstore.layer.encoders.numbers import LARGEST_CELL, Hash, Number
from bitstore.layer.encoders.text import Length, Terms
from bitstore.layer.encoders.vectors import Directions
from bitstore.layer.features import BitFeature, Feature
from bitstore.layer.program import NodeTable
from bitstore.model.onnx.characters import wrapped
from bitstore.model.onnx.columns import Columns
from bitstore.model.onnx.graph import Tensor
from bitstore.model.onnx.text import Sets, Term, Texts
from bitstore.schema import MISSING, UNSEEN

# A category's terms are looked up in a table of up to this size. Those of one with more levels are computed.
TABLE_CELLS = 2**17
_LOW_HALF = 2**32 - 1


def encode(columns: Columns, layer: Layer, nodes: np.ndarray) -> Tensor:
    """The boolean (rows, nodes) bits of some ascending nodes."""
    if isinstance(layer.groups[0], DenseGroup):
        return _dense(columns, layer.groups[0], nodes)
    features, table = layer.describe(nodes)
    pool, terms = _Pool(columns, features, table), table.terms
    # What the pool holds for a level or a feature's bit is the term itself.
    weights = np.where(pool.reading(Number), terms["weight"], np.float32(1))
    is_compared = ~pool.reading(BitFeature)[:, 0] & (table.features[:, 0] != NO_COLUMN)
    cells, sides = pool.fill(), []
    for side in range(1 + (table.features[:, 1] != NO_COLUMN).any()):
        own = cells.take(pool.places[:, side], axis=1)
        sides.append(own.op("IsNaN").choose(terms["missing"][:, side], own * weights[:, side]))
    return sum(sides[1:], sides[0]) > np.where(is_compared, table.thresholds, 0)


def standardise(numbers: Tensor, origins: Any, scales: Any) -> Tensor:
    return ((numbers - origins) / scales).clip(-LARGEST_CELL, LARGEST_CELL).cast(np.float32)


def mix(x: Tensor) -> Tensor:
    """`kernels.draws.mix` on the bits of int64."""
    x = (x ^ x >> 30) * wrapped(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * wrapped(0x94D049BB133111EB)
    return x ^ x >> 31


def unpack(words: Tensor, places: Any) -> Tensor:
    return ~words.masked(np.left_shift(1, places, dtype=np.int64)).equals(0)


def _scramble(items: Any, low: Any, high: Any) -> Any:
    """`kernels.draws.scramble` in int64, for tensors or for arrays."""

    def cut(x: Any) -> Any:
        return x.masked(_LOW_HALF) if isinstance(x, Tensor) else x & _LOW_HALF

    x = cut((items ^ low) * 0x9E3779B1)
    x = cut(((x ^ x // 2**15) + high) * 0x85EBCA6B)
    x = cut((x ^ x // 2**13) * 0xC2B2AE35)
    return x ^ x // 2**16


class _Pool:
    def __init__(self, columns: Columns, features: Sequence[Feature], table: NodeTable) -> None:
        self.columns, self.features, self.table = columns, features, table
        self.parts: list[Tensor] = []
        self.width, self.places = 0, np.full(table.features.shape, -1)
        """For each side of each node, its column of the pool. The last one is 0."""
        order = np.argsort(table.features, axis=None, kind="stable")
        owners, starts = np.unique(table.features.flat[order], return_index=True)
        self.sides = dict(zip(owners.tolist(), np.split(order, starts[1:]), strict=True))
        """For each feature that is read, the flat places of the sides that read it."""
        self.sides.pop(NO_COLUMN, None)

    def reading(self, kind: type) -> np.ndarray:
        return np.array([*(isinstance(each, kind) for each in self.features), False])[self.table.features]

    def _of(self, kind: Any) -> list[tuple[Any, np.ndarray]]:
        return [
            (self.features[at], own) for at, own in self.sides.items() if isinstance(self.features[at], kind)
        ]

    def _append(self, part: Tensor, width: int) -> None:
        self.parts.append(part.cast(np.float32))
        self.width += width

    def _add(self, part: Tensor, readers: Any) -> None:
        """Each column of the part is read by one entry of `readers`: a side, or a list of them."""
        for place, sides in enumerate(readers, self.width):
            self.places.flat[sides] = place
        self._append(part, len(readers))

    def fill(self) -> Tensor:
        columns, table = self.columns, self.table
        self._add_terms()
        self._add_numbers()
        self._add_levels()
        for feature, sides in self._of(Hash):
            hashes = _hash(columns.finite(columns.number(feature.column.name)))
            self._add(unpack(hashes, table.indices[sides // 2]), sides)
        for feature, sides in self._of(Directions):
            (keys, turns), length = (
                np.unique(table.keys[sides // 2], return_inverse=True),
                feature.nodes_per_key,
            )
            places = turns * length + table.indices[sides // 2] % length
            self._add(_rotate(columns, feature, keys).take(places, axis=1), sides)
        return columns.graph.concat([*self.parts, columns.any.filled(np.float32(0), [1])])

    def _add_terms(self) -> None:
        for feature, _ in self._of(Terms | Length):
            self.columns.vocabularies.setdefault(feature.column.name, []).extend(
                getattr(feature, "terms", ())
            )
        wanted: dict[Texts | Sets, dict[Term, list[int]]] = {}
        for feature, own in self._of(Terms):
            sides = wanted.setdefault(self.columns.texts(feature.column.name), {})
            for side, index in zip(own.tolist(), self.table.indices[own // 2].tolist(), strict=True):
                sides.setdefault((feature.column.name, feature.kind, feature.terms[index]), []).append(side)
        for reader, sides in wanted.items():
            self._add(reader.marks([*sides]), [*sides.values()])

    def _add_numbers(self) -> None:
        if not (read := self._of(Number)):
            return
        columns, values = self.columns, []
        dates = dict.fromkeys(f.column.name for f, _ in read if isinstance(f, CalendarPart))
        calendars = {name: columns.calendar(name) for name in dates}
        for feature, _ in read:
            name = feature.column.name
            if isinstance(feature, CalendarPart):
                values.append(calendars[name][feature.kind])
            elif isinstance(feature, LevelCount):
                values.append(self._known([feature]).of(feature.counts.astype(float)))
            else:
                values.append(
                    columns.texts(name).length(name) if isinstance(feature, Length) else columns.number(name)
                )
        origins, scales = zip(*((feature.origin, feature.scale) for feature, _ in read), strict=True)
        cells = standardise(columns.finite(columns.graph.concat(values)), origins, scales)
        self._add(cells, [sides for _, sides in read])

    def _known(self, features: Sequence[Feature]) -> Tensor:
        """The codes that these features see. Levels that a column gained later stay unseen to them."""
        schema, codes = self.columns.schema, self.columns.codes
        slots = [schema.code_index[feature.column.name] for feature in features]
        codes = codes if slots == [*range(len(schema.code_index))] else codes.take(slots, axis=1)
        sizes = [len(feature.column.levels) for feature in features]
        if sizes != [len(schema.column(feature.column.name).levels) for feature in features]:
            codes = (codes < sizes).choose(codes, UNSEEN)
        return codes.at_least(UNSEEN)

    def _add_levels(self) -> None:
        read, terms = [], self.table.terms.ravel()
        for feature, sides in self._of(Levels):
            if feature.column.name in self.columns.schema.code_index:
                read.append((feature, sides))
            else:  # it was empty, and has no codes now
                values = [_projections(feature, term)[MISSING - UNSEEN] for term in terms[sides]]
                self._add(self.columns.any.filled(np.float32(0), [1]) + values, sides)
        width = max((len(sides) for _, sides in read), default=1)
        if tabled := [(f, sides) for f, sides in read if len(f.column.levels) * width <= TABLE_CELLS]:
            tables = [np.array([_projections(f, term) for term in terms[sides]]).T for f, sides in tabled]
            starts = np.cumsum([0, *map(len, tables)])[:-1] - UNSEEN
            table = np.vstack([np.pad(own, ((0, 0), (0, width - own.shape[1]))) for own in tables])
            part = (self._known([f for f, _ in tabled]) + starts).of(table).op("Flatten")
            for at, (_, sides) in enumerate(tabled):
                self.places.flat[sides] = self.width + at * width + np.arange(len(sides))
            self._append(part, len(tabled) * width)
        if others := [(f, sides) for f, sides in read if len(f.column.levels) * width > TABLE_CELLS]:
            features, lists = zip(*others, strict=True)
            codes = self._known(features).take(np.arange(len(lists)).repeat([*map(len, lists)]), axis=1)
            self._add(_level_terms(codes, terms[np.concatenate(lists)]), np.concatenate(lists))


def _projections(feature: Levels, term: Any) -> np.ndarray:
    """A term's value for each code from UNSEEN on."""
    values = feature.projections(term)
    return np.append(values[:-3:-1], values[:-2])


def _level_terms(codes: Tensor, terms: np.ndarray) -> Tensor:
    """What `kernels.nodes` projects each column of codes to, under its term."""
    cells, low = codes.masked(_LOW_HALF), terms["low"].astype(np.int64)
    x = _scramble(cells, low, terms["high"].astype(np.int64))
    drawn = x // 2**21 + (x // 2**10).masked(0x7FF) + x.masked(0x3FF) * 2 - 3070
    drawn = drawn.cast(np.float32) * (codes > UNSEEN).cast(np.float32) * ((terms["weight"] != 0) / 1024)
    return drawn + (cells.equals(low) & (terms["weight"] == 0)).cast(np.float32)


def _hash(values: Tensor) -> Tensor:
    """`Hash` of each double. ONNX cannot view one as a whole number, so its bits are put together."""
    is_empty = values.op("IsNaN") | values.op("IsInf")
    size, powers = is_empty.choose(0, values.op("Abs")), np.ldexp(1.0, np.arange(-1022, 1024))
    near = (size.at_least(powers[0]).op("Log") / np.log(2) + 1022).op("Round").at_most(2045).cast(np.int64)
    exponent = (near - (size < near.of(powers)).cast(np.int64)).at_least(0)
    bits = exponent * 2**52 + (size / exponent.of(powers) * 2**52).cast(np.int64)
    bits = bits ^ (values < 0).choose(-(2**63), 0)
    return is_empty.choose(0, mix(bits + wrapped(0x9E3779B97F4A7C15)))


def _rotate(columns: Columns, feature: Directions, keys: np.ndarray) -> Tensor:
    """The coordinates of each vector under each of these keys' rotations, end to end."""
    graph, length, vectors = columns.graph, feature.nodes_per_key, columns.inputs[feature.column.name]
    vectors = vectors.op("IsNaN").choose(0, vectors)
    largest = vectors.op("Abs").reduce("Max", keep=True)
    columns.flag((largest > 1e30) | (largest < 1e-30) & (largest > 0))
    x = vectors.cast(np.float32).op("Pad", [0, 0, 0, length - feature.column.size]).expand()
    for turn in range(ROUNDS):
        is_odd = draws(keys[:, None], turn * length + np.arange(length)) & np.uint64(1)
        x = x * np.where(is_odd, -1, 1)
        # Each step puts the sums of neighbours before their differences, which ends in the natural order.
        for _ in range(length.bit_length() - 1):
            one, other = (x.op("Slice", [start], [length], [2], [2]) for start in (0, 1))
            x = graph.concat([one + other, one - other], axis=2)
    return x.reshape(0, len(keys) * length)


def _dense(columns: Columns, group: DenseGroup, nodes: np.ndarray) -> Tensor:
    graph, schema, keys = columns.graph, group.schema, node_keys(group.seed, nodes).view(np.int64)

    def weights(first: int, count: int) -> np.ndarray:
        bits = _scramble(np.arange(first, first + count)[:, None], keys & _LOW_HALF, keys >> 32)
        return ((bits.astype(np.int32) >> 8) / 2**23).astype(np.float32)

    sums, first = columns.any.filled(np.float32(0), [len(nodes)]), len(schema.number_index)
    for name in schema.code_index:
        count = len(schema.column(name).levels) + 1
        table = np.vstack([np.zeros(len(nodes), np.float32), weights(first, count)])
        sums, first = (
            sums + (columns.code(name).reshape(-1).at_least(UNSEEN) - UNSEEN).of(table),
            first + count,
        )
    if schema.number_index:
        numbers = columns.finite(graph.concat([*map(columns.number, schema.number_index)]))
        cells = standardise(numbers, group.centres, group.scales)
        cells = cells.op("IsNaN").choose(0, cells).op("Transpose").expand(2)
        (sums,) = graph.scan(_fused_multiply_add, [sums], cells, weights(0, len(schema.number_index)))
    return sums > group.thresholds[nodes]


def _fused_multiply_add(sums: Tensor, cells: Tensor, weights: Tensor) -> list[Tensor]:
    """With one rounding. The product is exact in doubles, and the sum's own error settles a false tie."""
    one, other = sums.cast(np.float64), cells.cast(np.float64) * weights.cast(np.float64)
    total = one + other
    part = total - one
    error = (one - (total - part)) + (other - part)
    rounded = total.cast(np.float32)
    gap = total - rounded.cast(np.float64)
    beyond = (total + gap).cast(np.float32)
    is_tie = beyond.cast(np.float64).equals(total + gap)
    return [(is_tie & (error * gap > 0)).choose(beyond, rounded)]
