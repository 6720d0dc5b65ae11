"""A layer: node groups laid end to end, over one schema. How one is fitted, and how it is recorded."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bitstore.errors import BitstoreError, LayerMismatchError
from bitstore.kernels.nodes import NO_COLUMN
from bitstore.layer import growth
from bitstore.layer.basic import DenseGroup, PairsGroup
from bitstore.layer.features import SMALL_STEP, Encode, Feature
from bitstore.layer.group import Arrays, NodeGroup
from bitstore.layer.listed import ListedGroup
from bitstore.layer.mixed import MixedGroup
from bitstore.layer.program import Assembly, NodeTable, compile_nodes
from bitstore.layer.summary import Summary, typical_rows
from bitstore.layer.survey import HeldCells, is_narrow
from bitstore.matrix import BitMatrix, as_array, words_for
from bitstore.messages import option
from bitstore.runtime import Memory, Plan, map_tasks, tell
from bitstore.runtime.parallel import locally
from bitstore.schema import Column, Rules, Schema
from bitstore.tables import Block, Part, ReadOptions, Table, open_table, regroup

Nodes = range | np.ndarray | None
"""Numbers of nodes, in any order; None for all."""

KINDS: dict[str, type[NodeGroup]] = {kind.kind: kind for kind in (MixedGroup, PairsGroup, DenseGroup)}
MAX_NODES = 2**27
DEFAULT_KIND = "mixed"
HELD_BYTES = 2**28
# Nodes are described and encoded this many at a time.
NODE_BATCH = 2**16


class FeatureInfo(NamedTuple):
    column: int
    """An index into the columns of the layer's schema."""
    kind: str
    name: str


class Original(NamedTuple):
    """The layer that a model's layer is a part of. The model goes on taking the bits of that one."""

    kind: str
    identities: tuple[tuple[int, str], ...]


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    """The threshold nodes that turn a table's rows into bits. `transform` encodes new rows.

    A bit depends on the layer and the row alone, and a narrow layer is a prefix of a wide one.

    The nodes come in groups. The layer's settings and identity are those of the first, so adding a group does
    not change them.
    """

    schema: Schema
    groups: tuple[NodeGroup, ...]
    original: Original | None = None
    former: tuple[str, ...] = ()
    """The identities of the layers that its store had before nodes were taken out or fitted again."""

    def __repr__(self) -> str:
        size = f"{self.n_nodes:,} {self.kind} nodes on {len(self.schema.columns):,} columns"
        return f"<Layer {self.identity[:8]}: {size}>"

    @property
    def kind(self) -> str:
        kind = (self.original or self.groups[0]).kind
        return MixedGroup.kind if kind == ListedGroup.kind else kind

    @property
    def seed(self) -> int:
        return self.groups[0].seed

    @property
    def scale(self) -> bool:
        return self.groups[0].scale

    @property
    def identity(self) -> str:
        return self.original.identities[0][1] if self.original else self.groups[0].identity

    @property
    def identities(self) -> tuple[tuple[int, str], ...]:
        """The first node and the identity of each group."""
        if self.original:
            return self.original.identities
        return tuple(zip(self.starts, (group.identity for group in self.groups), strict=False))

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

    @property
    def compiling_bytes(self) -> int:
        """What a first run takes for the kernels of text, vectors or history, if the layer has those."""
        is_plain = not any(
            c.has_text or c.kind in ("set", "vector") or c.derived for c in self.schema.columns
        )
        return 0 if is_plain else 30_000_000

    def at_most(self, n_nodes: int) -> int:
        """A user's number of first nodes. Where the table set the width, a larger number means them all."""
        if n_nodes <= self.n_nodes or not self.groups[0].has_default_width:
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
            return replace(self, groups=groups)
        names = {column.name for group in groups for column in group.schema.columns}
        schema = replace(self.schema.select(names), carried=self.schema.carried)
        return replace(self, schema=schema, groups=groups, original=None)

    def agrees_with(self, other: "Layer", nodes: Nodes = None) -> bool:
        """Whether both layers have these nodes, and they are the same functions of a row."""
        nodes = range(self.n_nodes) if nodes is None else nodes
        last = max(nodes[0], nodes[-1]) if isinstance(nodes, range) else int(nodes.max())
        if last >= min(self.n_nodes, other.n_nodes):
            return False
        mine, theirs = ([each for each in layer.identities if each[0] <= last] for layer in (self, other))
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

    def schema_for(self, nodes: Nodes, cells: frozenset[str] = frozenset()) -> Schema:
        """The schema of the columns that these nodes read, and of those named in `cells`."""
        if nodes is None or not self.has_rules:
            return self.schema
        return _schema_for(self, _hashable(self._checked(nodes)), cells)

    def by_group(self, nodes: range | np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each group with some of them: its number, their places in `nodes`, and their own numbers."""
        nodes = self._checked(nodes)
        nodes = np.arange(nodes.start, nodes.stop, nodes.step) if isinstance(nodes, range) else nodes
        owners = np.searchsorted(self.starts, nodes, "right") - 1
        for number in np.flatnonzero(np.bincount(owners)).tolist():
            places = np.flatnonzero(owners == number)
            yield number, places, nodes[places] - self.starts[number]

    def describe(self, nodes: np.ndarray) -> tuple[list[Feature], NodeTable]:
        """The features of their groups, and one table over those of some ascending nodes."""
        features: list[Feature] = []
        tables = []
        for number, _, own in self.by_group(nodes):
            tables.append(table := self.groups[number].describe(own))
            table.features[table.features != NO_COLUMN] += len(features)
            features += self.groups[number].features
        return features, NodeTable(
            *map(np.concatenate, zip(*(vars(t).values() for t in tables), strict=True))
        )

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

    def transform(
        self,
        table: Any,
        memory: Memory | Plan = None,
        nodes: Nodes = None,
        cells: frozenset[str] | None = None,
        **reading: Any,
    ) -> BitMatrix:
        """Encode raw rows, from anything that `build` reads, into a `BitMatrix` in memory.

        With `nodes`, the matrix has those alone, and the table needs only the columns that they read.
        The matrix keeps the cells of a narrow table at hand, for a model's linear part. A model names the
        `cells` that it needs instead.
        """
        schema, options = self.schema_for(nodes, cells or frozenset()), ReadOptions.of(reading)
        rows = open_table(table, like=schema, every_row=True, options=options, memory=memory)
        return self.encode_table(rows, table, Plan.of(memory), nodes, None if cells is None else bool(cells))

    def encode_table(
        self, rows: Table, source: Any, plan: Plan, nodes: Nodes = None, keeps_cells: bool | None = None
    ) -> BitMatrix:
        """`transform` for a table that has been opened from `source` already."""
        is_whole, schema, nodes = nodes is None, rows.schema, self._checked(nodes)
        keeps_cells = is_narrow(schema) if keeps_cells is None else keeps_cells
        row_bytes = 8 * words_for(len(nodes)) + keeps_cells * HeldCells.row_bytes(schema)
        plan = plan.reserve(
            rows.n_rows * row_bytes + rows.working_bytes,
            f"the bits of {rows.n_rows:,} rows",
            "build a store of them with bitstore.build(table, path, like=store)",
        )
        most = max(1024, min(4096, 2**23 // rows.usual_row_bytes))  # the allocator reuses blocks of this size
        step = plan.block_rows(rows.usual_row_bytes + self.cell_bytes, most, share=0.25)
        words = np.empty((rows.n_rows, words_for(len(nodes))), np.uint64)
        # A learner that is fitted on these bits checks its target against the table's cells.
        summary = self.groups[0].summary
        is_own = summary is None or summary.n_rows == rows.n_rows
        origin = HeldCells.awaiting(rows, source, is_own, keeps_cells) if is_whole or keeps_cells else None
        blocks = rows.batches() if rows.n_rows == 1 else rows.blocks(step)
        blocks, shared = origin.watch(blocks) if origin else blocks, (self, nodes, schema, words)
        if rows.n_rows == 1:  # starting tasks takes longer than encoding it
            (block,) = blocks
            _encode_block(block, *shared)
        else:
            with locally():  # the rows are read here and their words wanted here, so tasks write in place
                list(map_tasks(_encode_block, blocks, *shared, workers=plan.workers, ahead=2))
        is_prefix = isinstance(nodes, range) and nodes == range(len(nodes))
        bits = BitMatrix.from_words(words, len(nodes), self if is_prefix else None)
        bits.origin = origin
        return bits

    def typical_rows(self, n_rows: int, seed: int = 0) -> Block | None:
        """Made-up rows whose columns are each like those of training; None for a layer of format 1."""
        known = [
            (group.features if self.has_rules else (), group.summary)
            for group in self.groups
            if group.summary
        ]
        return typical_rows(self.schema, known, n_rows, seed) if self.groups[0].summary else None

    def without(self, names: Collection[str]) -> tuple["Layer", np.ndarray]:
        """The layer that knows nothing of these columns, and the numbers of the nodes that it keeps.

        Those give the same bits as before, and close ranks. If no node is left, the layer has no group.
        """
        schema = self.schema.without(names)
        if len(schema.columns) == len(self.schema.columns):
            is_kept = np.ones(self.n_nodes, bool)
        elif self.has_rules:
            is_kept = ~self.nodes_reading(names)
        else:
            raise BitstoreError(
                "Every node of a dense layer weighs every column, so it cannot lose one. Build again without "
                f"it, or build with {option('kind', 'mixed')}."
            )
        groups = []
        for group, own in zip(self.groups, np.split(is_kept, self.starts[1:-1]), strict=True):
            rest = group.schema.without(names)
            if len(rest.columns) == len(group.schema.columns):
                groups.append(replace(group, schema=rest))
            elif own.any() and rest.columns:
                groups.append(ListedGroup.of(group, np.flatnonzero(own), rest))
            else:
                own[:] = False
        former = self.former if schema == self.schema else (*self.former, self.identity)
        return Layer(schema, tuple(groups), former=tuple(dict.fromkeys(former))), np.flatnonzero(is_kept)

    # Gaining groups. The nodes that a layer has never change.

    def added(self, schema: Schema, read: growth.Read, plan: Plan) -> "Layer":
        """With nodes for the new columns of `schema`. `read` gives all the rows of the named columns."""
        if not self.has_rules:
            raise BitstoreError(
                "Every node of a dense layer weighs every column, so it cannot take new ones. "
                f"Build again with them, or build with {option('kind', 'mixed')}."
            )
        return self._with(schema, growth.for_new_columns(self.groups, self.schema, schema, read, plan))

    def grown(self, table: Table, plan: Plan, least_step: float = SMALL_STEP) -> "Layer":
        """With nodes for the values that are new in these rows, or else the layer itself.

        The table's schema is the layer's, with any new levels after the old ones. A small batch must pass
        a column's range by `least_step` of its width.
        """
        group = growth.for_new_values(self.groups, table, plan, least_step) if self.has_rules else None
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
        if self.original:
            raise LayerMismatchError("A model's layer cannot be widened. Use the layer of its store.")
        if isinstance(first, DenseGroup):
            return replace(self, groups=(first.widened(read(names), n_nodes, plan),))
        if len(self.groups) == 1 and not isinstance(first, ListedGroup):
            return replace(self, groups=(first.resized(n_nodes),))
        return self._with(
            self.schema, growth.for_more_width(self.groups, read(names), n_nodes - self.n_nodes, plan)
        )

    def _with(self, schema: Schema, group: NodeGroup) -> "Layer":
        if self.n_nodes + group.n_nodes > MAX_NODES:
            raise BitstoreError(f"A layer cannot have more than {MAX_NODES:,} nodes.")
        return Layer(schema, (*self.groups, group), former=self.former)

    # Records

    def to_record(self) -> tuple[dict[str, Any], Arrays]:
        """The layer as JSON and flat arrays."""
        record, arrays = _to_record(self.schema, self.groups)
        if self.original:
            record["original"] = {"kind": self.kind, "identities": list(map(list, self.identities))}
        if self.former:
            record["former"] = list(self.former)
        return record, arrays

    @staticmethod
    def from_record(record: dict[str, Any], arrays: Arrays) -> "Layer":
        """Rebuild a layer from an untrusted record, or raise ValueError."""
        return _from_record(record, arrays)


def _hashable(nodes: range | np.ndarray) -> range | bytes:
    return nodes if isinstance(nodes, range) else nodes.tobytes()


def _numbers(nodes: range | bytes) -> range | np.ndarray:
    return nodes if isinstance(nodes, range) else np.frombuffer(nodes, np.int64)


# Describing nodes takes far longer than passing a few rows through them, so the last results are kept.
@lru_cache(maxsize=8)
def _encoder(layer: Layer, nodes: range | bytes) -> Encode:
    """The groups after the first are compiled as one, since appends may have left many small ones."""
    numbers = as_array(_numbers(nodes))
    is_first = numbers < layer.starts[1]
    if is_first.all():
        return layer.groups[0].encoder(numbers)
    assembly, first, later = Assembly(len(numbers)), np.flatnonzero(is_first), np.flatnonzero(~is_first)
    if len(first):
        assembly.add(layer.groups[0].encoder(numbers[first]), np.arange(len(first)), first)
    later = later[np.argsort(numbers[later], kind="stable")]
    assembly.add(compile_nodes(*layer.describe(numbers[later])), np.arange(len(later)), later)
    return assembly


@lru_cache(maxsize=8)
def _schema_for(layer: Layer, nodes: range | bytes, cells: frozenset[str]) -> Schema:
    read = np.unique(layer.node_columns(_numbers(nodes)))
    names = cells | {layer.schema.columns[column].name for column in read[read >= 0].tolist()}
    return layer.schema.select(names) if 0 < len(names) < len(layer.schema.columns) else layer.schema


def _encode_block(
    block: Block, layer: Layer, nodes: range | np.ndarray, schema: Schema, words: np.ndarray
) -> None:
    layer._fill(block, nodes, schema, words[block.start : block.start + len(block)])


# From settings and a table to a layer.


def check_settings(n_nodes: int | None, kind: str, seed: int, scale: bool = True) -> None:
    if n_nodes is not None and (not isinstance(n_nodes, Integral) or not 1 <= n_nodes <= MAX_NODES):
        raise BitstoreError(
            f"The number of nodes must be a whole number from 1 to {MAX_NODES:,}, not {n_nodes!r}."
        )
    rules_for(kind)
    if not isinstance(seed, Integral) or not 0 <= seed < 2**64:
        raise BitstoreError(f"The seed must be a whole number from 0 to 2^64 - 1, not {seed!r}.")
    if not scale and kind != "dense":
        raise BitstoreError(f"Only a dense layer can leave numbers unscaled. Add {option('kind', 'dense')}.")


def rules_for(kind: str) -> Rules:
    """The rules with which `open_table` must open a table for a layer of this kind."""
    if kind not in KINDS:
        raise BitstoreError(f"There is no layer kind {kind!r}. Choose from: {', '.join(sorted(KINDS))}.")
    return KINDS[kind].rules


def fit_layer(
    table: Table,
    n_nodes: int | None = None,
    kind: str = DEFAULT_KIND,
    seed: int = 0,
    scale: bool = True,
    *,
    plan: Plan,
) -> Layer:
    """Fit a layer in one pass. The same table and settings give the same identity at any width.

    With no `n_nodes`, a mixed layer's width follows the table, and the other kinds have 8,192 nodes.
    """
    check_settings(n_nodes, kind, seed, scale)
    group = KINDS[kind].fit(table, n_nodes and int(n_nodes), int(seed), bool(scale), plan)
    return Layer(group.schema, (group,))


def fit_and_encode(
    table: Table, source: Any, memory: Memory | Plan, keeps_cells: bool = False, **settings: Any
) -> BitMatrix:
    """The bits of a table under a layer that is fitted to it. A small table is read only once for both."""
    plan = Plan.of(memory)
    if table.n_rows * table.row_bytes <= min(HELD_BYTES, plan.spare // 8):
        table = _HeldTable(table)
    return fit_layer(table, plan=plan, **settings).encode_table(
        table, source, plan, None, keeps_cells or None
    )


class _HeldTable(Table):
    def __init__(self, table: Table) -> None:
        vars(self).update(vars(table))
        self._held = list(table.only_features().blocks(table.n_rows))

    def blocks(self, max_rows: int, start: int = 0) -> Iterator[Block]:
        return regroup((block.rows(start, len(block)) for block in self._held), max_rows, -start)

    def only_features(self) -> Table:
        return self

    def local_parts(self) -> list[Part]:
        return []


# A layer's groups as JSON and flat arrays, for stores and model files.
#
# The first group's fields and arrays stand at the top level, as they do in format 1, which has no other
# group. Later groups are listed under `groups`, and the names of their arrays start with their number.


def _to_record(schema: Schema, groups: Sequence[NodeGroup]) -> tuple[dict[str, Any], Arrays]:
    arrays: Arrays = {}
    records, start = [], 0
    for number, group in enumerate(groups):
        record, own = group.to_record()
        record |= {name: getattr(group, name) for name in ("kind", "seed", "scale", "identity")}
        if group.schema.columns != schema.columns:
            record["own_schema"] = _own_schema_to_json(group.schema, schema)
        if group.summary:
            own |= {f"summary_{name}": array for name, array in group.summary.to_arrays(group.schema).items()}
        records.append(record | {"start": start} if number else record)
        arrays |= {_prefix(number) + name: array for name, array in own.items()}
        start += group.n_nodes
    later = {"groups": records[1:]} if len(records) > 1 else {}
    return records[0] | later | {"n_nodes": start, "schema": schema.to_json()}, arrays


def _own_schema_to_json(own: Schema, schema: Schema) -> dict[str, Any]:
    """Levels that are the first ones of the layer's column are given as their number."""
    record, levels = (
        replace(own, carried=()).to_json(),
        {c.name: c.levels for c in schema.columns if c.levels},
    )
    for entry, column in zip(record["columns"], own.columns, strict=True):
        if column.levels and levels.get(column.name, ())[: len(column.levels)] == column.levels:
            entry["levels"] = len(column.levels)
    return record


def _own_schema_from_json(record: dict[str, Any], schema: Schema) -> Schema:
    def spelled(entry: dict[str, Any]) -> dict[str, Any]:
        if type(count := entry["levels"]) is not int:
            return entry
        return entry | {"levels": list(schema.column(entry["name"]).levels[:count])}

    return Schema.from_json(record | {"columns": list(map(spelled, record["columns"]))})


def _from_record(record: dict[str, Any], arrays: Arrays) -> Layer:
    """Read an untrusted record, or raise ValueError. Groups past its `n_nodes` are left out."""
    try:
        schema, width, later = Schema.from_json(record["schema"]), record["n_nodes"], record.get("groups", [])
        if type(width) is not int or not 1 <= width <= MAX_NODES:
            raise ValueError("its width is out of range")
        entries = [record, *(entry for entry in later if entry["start"] < width)]
        edges = [0, *(entry["start"] for entry in entries[1:]), width]
        by_group = defaultdict[str, Arrays](dict, {"": arrays})
        for name, array in arrays.items():
            number, _, rest = name.partition("_")
            by_group[f"{number}_"][rest] = array
        groups = tuple(
            _read_group(entry, by_group[_prefix(number)], schema, edges[number + 1] - edges[number])
            for number, entry in enumerate(entries)
        )
        if len(groups) > 1 or groups[0].schema is not schema:
            _check_columns(schema, groups)
        original = _read_original(record["original"]) if "original" in record else None
        former = tuple(map(str, record.get("former", ())))
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        reason = error if type(error) is ValueError else repr(error)
        raise ValueError(f"the layer's record is malformed: {reason}") from None
    return Layer(schema, groups, original, former)


def _read_original(record: dict[str, Any]) -> Original:
    identities = tuple((int(start), str(identity)) for start, identity in record["identities"])
    if identities[0][0] != 0:
        raise ValueError("its first group is missing")
    return Original(KINDS[record["kind"]].kind, identities)


def _prefix(number: int) -> str:
    return f"g{number}_" if number else ""


def _own_arrays(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _read_group(record: dict[str, Any], arrays: Arrays, schema: Schema, n_nodes: int) -> NodeGroup:
    kind, seed = (KINDS | {ListedGroup.kind: ListedGroup})[record["kind"]], record["seed"]
    schema = _own_schema_from_json(record["own_schema"], schema) if "own_schema" in record else schema
    summary = Summary.from_arrays(own, schema) if (own := _own_arrays(arrays, "summary_")) else None
    group = kind(schema, n_nodes, seed, record["scale"], summary, **kind.fields_from(record, arrays, schema))
    if isinstance(group, DenseGroup):
        group = group.resized(n_nodes)
    is_sound = (
        type(seed) is type(n_nodes) is int and 0 <= seed < 2**64 and n_nodes > 0 and group.is_consistent()
    )
    if not is_sound or group.identity != record["identity"]:
        raise ValueError("its arrays do not match it")
    return group


def _check_columns(schema: Schema, groups: Sequence[NodeGroup]) -> None:
    """Every column that a node reads must be in the layer's schema, at most with more levels."""
    columns = {column.name: column for column in schema.columns}
    for group in groups:
        if isinstance(group, DenseGroup):
            raise ValueError("a dense group cannot have others beside it")
        for own in {id(feature.column): feature.column for feature in group.features}.values():
            if not own.is_empty and not _extends(columns[own.name], own):
                raise ValueError(f"its groups disagree on the column {own.name!r}")


def _extends(now: Column, own: Column) -> bool:
    parts = ("kind", "size", "has_numbers", "has_text")
    same_parts = all(getattr(now, part) == getattr(own, part) for part in parts)
    return same_parts and now.levels[: len(own.levels)] == own.levels
