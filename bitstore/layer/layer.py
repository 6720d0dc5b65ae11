"""A layer: node groups laid end to end, over one schema."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from bitstore.errors import BitstoreError
from bitstore.layer import growth, records
from bitstore.layer.dense import DenseGroup
from bitstore.layer.features import Encode
from bitstore.layer.group import Arrays, NodeGroup
from bitstore.layer.origin import TableSample
from bitstore.layer.program import Assembly
from bitstore.layer.typical import typical_rows
from bitstore.matrix import BitMatrix, words_for
from bitstore.runtime import Memory, Plan, map_tasks, tell
from bitstore.runtime.parallel import locally
from bitstore.tables import Block, ReadOptions, Schema, Table, open_table

Nodes = range | np.ndarray | None
"""Numbers of nodes, in any order; None for all."""

# Nodes are described and encoded this many at a time.
NODE_BATCH = 2**16


class FeatureInfo(NamedTuple):
    column: int
    """An index into the columns of the layer's schema."""
    kind: str
    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    """The threshold nodes that turn a table's rows into bits. `transform` encodes new rows.

    A bit depends on the layer and the row alone, and a narrow layer is a prefix of a wide one.

    The nodes come in groups. The layer's settings and identity are those of the first, so adding a group does
    not change them.
    """

    schema: Schema
    groups: tuple[NodeGroup, ...]

    def __repr__(self) -> str:
        size = f"{self.n_nodes:,} {self.kind} nodes on {len(self.schema.columns):,} columns"
        return f"<Layer {self.identity[:8]}: {size}>"

    @property
    def kind(self) -> str:
        return self.groups[0].kind

    @property
    def seed(self) -> int:
        return self.groups[0].seed

    @property
    def scale(self) -> bool:
        return self.groups[0].scale

    @property
    def identity(self) -> str:
        return self.groups[0].identity

    @property
    def has_rules(self) -> bool:
        return not isinstance(self.groups[0], DenseGroup)

    @cached_property
    def starts(self) -> list[int]:
        """The first node of each group, and then the width."""
        return np.cumsum([0, *(group.n_nodes for group in self.groups)]).tolist()

    @property
    def n_nodes(self) -> int:
        return self.starts[-1]

    @cached_property
    def cell_bytes(self) -> int:
        """The most that one row takes while it is encoded, beside its words."""
        n_dates = sum(column.kind == "date" for column in self.schema.columns)
        return 16 * (len(self.schema.columns) + 8 * n_dates) + 2 * min(self.n_nodes, NODE_BATCH) // 8

    def at_most(self, n_nodes: int) -> int:
        """A user's number of first nodes. Where the table set the width, a larger number means them all."""
        if n_nodes <= self.n_nodes or not self.groups[0].has_the_tables_width:
            return n_nodes
        tell(f"This table needed only {self.n_nodes:,} nodes, so all of them are used, not {n_nodes:,}.")
        return self.n_nodes

    def prefix(self, n_nodes: int) -> "Layer":
        """The first nodes, without the columns that only later groups brought."""
        if not 1 <= n_nodes <= self.n_nodes:
            raise BitstoreError(
                f"The layer has {self.n_nodes:,} nodes: take from 1 to that many, not {n_nodes:,}."
            )
        if n_nodes == self.n_nodes:
            return self
        *whole, last = (
            group for group, start in zip(self.groups, self.starts, strict=False) if start < n_nodes
        )
        groups = (*whole, last.resized(n_nodes - self.starts[len(whole)]))
        if len(groups) == len(self.groups):
            return Layer(self.schema, groups)
        names = {column.name for group in groups for column in group.schema.columns}
        return Layer(replace(self.schema.select(names), carried=self.schema.carried), groups)

    def agrees_with(self, other: "Layer", nodes: Nodes = None) -> bool:
        """Whether both layers have these nodes, and they are the same functions of a row."""
        nodes = range(self.n_nodes) if nodes is None else nodes
        last = max(nodes[0], nodes[-1]) if isinstance(nodes, range) else int(nodes.max())
        if last >= min(self.n_nodes, other.n_nodes):
            return False
        mine, theirs = (
            [
                (start, group.identity)
                for start, group in zip(layer.starts, layer.groups, strict=False)
                if start <= last
            ]
            for layer in (self, other)
        )
        return mine == theirs

    # What nodes read

    @cached_property
    def _features(self) -> tuple[tuple[FeatureInfo, ...], list[np.ndarray]]:
        """The features, and each group's numbers for them. The last entry of each is -1, for none."""
        places = {column.name: place for place, column in enumerate(self.schema.columns)}
        found: dict[FeatureInfo, int] = {}
        numbers = []
        for group in self.groups:
            infos = (FeatureInfo(places[f.column.name], f.kind, f.name) for f in group.features)
            numbers.append(np.array([*(found.setdefault(info, len(found)) for info in infos), -1], np.int32))
        return tuple(found), numbers

    @property
    def features(self) -> tuple[FeatureInfo, ...]:
        """The ways in which nodes read the columns: a date's hour and its weekday are two features."""
        return self._features[0]

    def node_features(self, nodes: Nodes = None) -> np.ndarray:
        """The (nodes, 2) indices into `features` that each node reads, with -1 for none."""
        numbers, nodes = self._features[1], self._checked(nodes)
        result = np.empty((len(nodes), 2), np.int32)
        for start in range(0, len(nodes), NODE_BATCH):
            for number, places, own in self.by_group(nodes[start : start + NODE_BATCH]):
                result[start + places] = numbers[number][self.groups[number].describe(own).features]
        return result

    def node_columns(self, nodes: Nodes = None) -> np.ndarray:
        """The (nodes, 2) indices into `schema.columns` that each node reads, with -1 for none."""
        columns = np.array([*(info.column for info in self.features), -1], np.int32)[
            self.node_features(nodes)
        ]
        columns[columns[:, 0] == columns[:, 1], 1] = -1
        return columns

    def nodes_reading(self, names: Collection[str]) -> np.ndarray:
        """The mask of the nodes that read at least one of these columns."""
        names = set(names)
        is_named = np.array([*(column.name in names for column in self.schema.columns), False])
        return is_named[self.node_columns()].any(axis=1)

    def schema_for(self, nodes: Nodes) -> Schema:
        """The schema of the columns that these nodes read."""
        if nodes is None or not self.has_rules:
            return self.schema
        return _schema_for(self, _hashable(self._checked(nodes)))

    def by_group(self, nodes: range | np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each group with some of them: its number, their places in `nodes`, and their own numbers."""
        nodes = self._checked(nodes)
        nodes = np.arange(nodes.start, nodes.stop, nodes.step) if isinstance(nodes, range) else nodes
        owners = np.searchsorted(self.starts, nodes, "right") - 1
        for number in np.flatnonzero(np.bincount(owners)).tolist():
            places = np.flatnonzero(owners == number)
            yield number, places, nodes[places] - self.starts[number]

    def _checked(self, nodes: Nodes) -> range | np.ndarray:
        if nodes is None:
            return range(self.n_nodes)
        nodes = nodes if isinstance(nodes, range) else np.asarray(nodes, np.int64)
        if len(nodes):
            for node in (nodes[0], nodes[-1]) if isinstance(nodes, range) else (nodes.min(), nodes.max()):
                if not 0 <= node < self.n_nodes:
                    raise BitstoreError(
                        f"There is no node {node}: the layer has nodes 0 to {self.n_nodes - 1}."
                    )
        return nodes

    # Encoding

    def encode(self, block: Block, nodes: Nodes = None, schema: Schema | None = None) -> np.ndarray:
        """The uint64 (rows, words) outputs of some nodes, for a block of this or of the given schema."""
        nodes, schema = self._checked(nodes), schema or self.schema
        if 0 < len(nodes) <= NODE_BATCH:
            return _encoder(self, _hashable(nodes))(block, schema)
        words = np.empty((len(block), words_for(len(nodes))), np.uint64)
        self._fill(block, nodes, schema, words)
        return words

    def _fill(self, block: Block, nodes: range | np.ndarray, schema: Schema, words: np.ndarray) -> None:
        for start in range(0, len(nodes), NODE_BATCH):
            encode = _encoder(self, _hashable(nodes[start : start + NODE_BATCH]))
            words[:, start // 64 : (start + NODE_BATCH) // 64] = encode(block, schema)

    def transform(self, table: Any, memory: Memory = None, nodes: Nodes = None, **reading: Any) -> BitMatrix:
        """Encode raw rows, from anything that `build` reads, into a `BitMatrix` in memory.

        With `nodes`, the matrix has those alone, and the table needs only the columns that they read.
        """
        rows = open_table(table, like=self.schema_for(nodes), options=ReadOptions.of(reading), memory=memory)
        return self.encode_table(rows, table, memory, nodes)

    def encode_table(self, rows: Table, source: Any, memory: Memory, nodes: Nodes = None) -> BitMatrix:
        """`transform` for a table that has been opened from `source` already."""
        is_whole, schema, nodes = nodes is None, rows.schema, self._checked(nodes)
        plan = Plan.of(memory).reserve(
            rows.n_rows * 8 * words_for(len(nodes)) + rows.working_bytes,
            f"the bits of {rows.n_rows:,} rows",
            "build a store of them with bitstore.build(table, path, like=store)",
        )
        most = max(1024, min(4096, 2**23 // rows.row_bytes))  # the allocator reuses blocks of this size
        step = plan.block_rows(rows.row_bytes + self.cell_bytes, most, share=0.25)
        words = np.empty((rows.n_rows, words_for(len(nodes))), np.uint64)
        # A learner that is fitted on these bits checks its target against the table's cells.
        origin = TableSample(source, schema, rows.n_rows) if is_whole else None
        blocks = origin.watch(rows.blocks(step)) if origin else rows.blocks(step)
        with locally():  # the rows are read here and the words are wanted here, so tasks write them in place
            shared = (self, nodes, schema, words)
            list(map_tasks(_encode_block, blocks, *shared, workers=plan.workers, ahead=2))
        is_prefix = isinstance(nodes, range) and nodes == range(len(nodes))
        bits = BitMatrix.from_words(words, len(nodes), self if is_prefix else None)
        bits.origin = origin
        return bits

    def typical_rows(self, n_rows: int, seed: int = 0) -> Block | None:
        """Made-up rows whose columns are each like those of training; None for a layer of format 1."""
        return typical_rows(self.schema, self.groups, n_rows, seed)

    # Gaining groups. The nodes that a layer has never change.

    def added(self, schema: Schema, read: growth.Read, plan: Plan) -> "Layer":
        """With nodes for the new columns of `schema`. `read` gives all the rows of the named columns."""
        if not self.has_rules:
            raise BitstoreError(
                "Every node of a dense layer weighs every column, so it cannot take new ones. "
                "Build again with them, or build with --kind mixed."
            )
        return self._with(schema, growth.for_new_columns(self.groups, self.schema, schema, read, plan))

    def grown(self, table: Table, plan: Plan) -> "Layer":
        """With nodes for the values that are new in these rows, or else the layer itself.

        The table's schema is the layer's, with any new levels after the old ones.
        """
        group = growth.for_new_values(self.groups, table, plan) if self.has_rules else None
        return self if group is None else self._with(table.schema, group)

    def describe_growth(self, old: "Layer") -> str:
        columns = np.unique(self.node_columns(range(old.n_nodes, self.n_nodes)))
        names = [repr(self.schema.columns[column].name) for column in columns[columns >= 0]]
        more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
        return f"{self.n_nodes - old.n_nodes:,} nodes for new values of {', '.join(names[:5])}{more}"

    def widened(self, n_nodes: int, read: growth.Read, plan: Plan) -> "Layer":
        """At another width. `read` is called for a layer of several groups, and for a dense one.

        It must give all the rows or, for a dense layer, those that it was fitted on.
        """
        first, names = self.groups[0], [column.name for column in self.schema.columns]
        if n_nodes <= self.n_nodes:
            return self.prefix(n_nodes)
        if isinstance(first, DenseGroup):
            return Layer(self.schema, (first.widened(read(names), n_nodes, plan),))
        if len(self.groups) == 1:
            return Layer(self.schema, (first.resized(n_nodes),))
        return self._with(
            self.schema, growth.for_more_width(self.groups, read(names), n_nodes - self.n_nodes, plan)
        )

    def _with(self, schema: Schema, group: NodeGroup) -> "Layer":
        if self.n_nodes + group.n_nodes > records.MAX_NODES:
            raise BitstoreError(f"A layer cannot have more than {records.MAX_NODES:,} nodes.")
        return Layer(schema, (*self.groups, group))

    # Records

    def to_record(self) -> tuple[dict[str, Any], Arrays]:
        """The layer as JSON and flat arrays."""
        return records.to_record(self.schema, self.groups)

    @staticmethod
    def from_record(record: dict[str, Any], arrays: Arrays) -> "Layer":
        """Rebuild a layer from an untrusted record, or raise ValueError."""
        return Layer(*records.from_record(record, arrays))


def _hashable(nodes: range | np.ndarray) -> range | bytes:
    return nodes if isinstance(nodes, range) else nodes.tobytes()


def _numbers(nodes: range | bytes) -> range | np.ndarray:
    return nodes if isinstance(nodes, range) else np.frombuffer(nodes, np.int64)


# Describing nodes takes far longer than passing a few rows through them, so the last results are kept.
@lru_cache(maxsize=8)
def _encoder(layer: Layer, nodes: range | bytes) -> Encode:
    parts = [
        (layer.groups[number].encoder(own), places) for number, places, own in layer.by_group(_numbers(nodes))
    ]
    if len(parts) == 1:
        return parts[0][0]
    assembly = Assembly(len(_numbers(nodes)))
    for encode, places in parts:
        assembly.add(encode, np.arange(len(places)), places)
    return assembly


@lru_cache(maxsize=8)
def _schema_for(layer: Layer, nodes: range | bytes) -> Schema:
    read = np.unique(layer.node_columns(_numbers(nodes)))
    names = [layer.schema.columns[column].name for column in read[read >= 0].tolist()]
    return layer.schema.select(names) if 0 < len(names) < len(layer.schema.columns) else layer.schema


def _encode_block(
    block: Block, layer: Layer, nodes: range | np.ndarray, schema: Schema, words: np.ndarray
) -> None:
    layer._fill(block, nodes, schema, words[block.start : block.start + len(block)])
