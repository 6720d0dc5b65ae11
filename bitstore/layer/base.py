"""What both kinds of layer share: standardising, identity, records and `transform`."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy.sparse

from bitstore.errors import BitstoreError
from bitstore.matrix import BitMatrix, words_for
from bitstore.runtime import Memory, Plan, map_tasks
from bitstore.runtime.parallel import locally
from bitstore.tables import Block, ReadOptions, Schema, Table, open_table

MAX_NODES = 2**27
# Far outliers are clipped, so that no projection overflows float32.
LARGEST_CELL = 1e30
# Nodes are drawn, and sparse rows filled out, this many at a time.
NODE_BATCH = 2**16
SLAB_CELLS = 2**20


@dataclass(frozen=True)
class Cells:
    """A block ready for encoding: standardised float32 numbers, or sparse ones as they were."""

    numbers: np.ndarray | scipy.sparse.csr_array
    codes: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)


def standardise(numbers: np.ndarray, centres: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Subtract in float64, so that a column near 1e9 keeps its small differences."""
    with np.errstate(over="ignore"):
        cells = numbers - centres
        cells /= scales
    return np.clip(cells, -LARGEST_CELL, LARGEST_CELL, out=cells).astype(np.float32, order="C")


@dataclass(frozen=True, eq=False, repr=False)
class Layer(ABC):
    """A bit depends on the layer and the row alone, and a narrow layer is a prefix of a wide one."""

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type["Layer"]]] = {}
    array_types: ClassVar[dict[str, str]]

    schema: Schema
    n_nodes: int
    seed: int
    scale: bool
    centres: np.ndarray
    scales: np.ndarray

    def __init_subclass__(cls) -> None:
        Layer.kinds[cls.kind] = cls

    def __repr__(self) -> str:
        size = f"{self.n_nodes:,} {self.kind} nodes on {len(self.schema.columns):,} columns"
        return f"<Layer {self.identity[:8]}: {size}>"

    @classmethod
    @abstractmethod
    def fit(cls, table: Table, n_nodes: int, seed: int, scale: bool, plan: Plan) -> "Layer": ...

    @abstractmethod
    def _encode(self, cells: Cells, nodes: range, words: np.ndarray, left: int) -> None:
        """Write the nodes' outputs into C-contiguous `words`, from word `left` of each row on."""

    @abstractmethod
    def _is_consistent(self) -> bool:
        """Whether the arrays of this kind fit the schema, so that no kernel reads out of bounds."""

    @abstractmethod
    def _signature(self) -> list[np.ndarray]:
        """What sets this kind's nodes, beside the common fields and whatever the width."""

    @cached_property
    def identity(self) -> str:
        """Shared by every prefix and every wider copy of this layer, and by no other."""
        columns = [[column.name, column.is_numeric, column.levels] for column in self.schema.columns]
        digest = hashlib.sha256(json.dumps([self.kind, self.seed, self.scale, columns]).encode())
        for array in (self.centres, self.scales, *self._signature()):
            digest.update(array.tobytes())
        return digest.hexdigest()

    @property
    def cell_bytes(self) -> int:
        """The most that one row takes while it is prepared and encoded, beside its words."""
        return 16 * len(self.schema.columns)

    def prefix(self, n_nodes: int) -> "Layer":
        if not 1 <= n_nodes <= self.n_nodes:
            raise BitstoreError(
                f"The layer has {self.n_nodes:,} nodes: take from 1 to that many, not {n_nodes:,}."
            )
        return self if n_nodes == self.n_nodes else replace(self, n_nodes=n_nodes)

    def prepare(self, block: Block) -> Cells:
        if scipy.sparse.issparse(block.numbers):
            return Cells(block.numbers, block.codes)
        return Cells(standardise(block.numbers, self.centres, self.scales), block.codes)

    def encode(self, cells: Cells, nodes: range) -> np.ndarray:
        """The uint64 (rows, words) outputs of a range of nodes that starts on a word."""
        if nodes.start % 64 or not 0 <= nodes.start < nodes.stop <= self.n_nodes:
            raise ValueError(f"{nodes} does not start on a word of this layer's {self.n_nodes} nodes.")
        words = np.empty((len(cells), words_for(len(nodes))), np.uint64)
        self._fill(cells, nodes, words)
        return words

    def _fill(self, cells: Cells, nodes: range, words: np.ndarray) -> None:
        for start in range(0, len(nodes), NODE_BATCH):
            self._encode(cells, nodes[start : start + NODE_BATCH], words, start // 64)

    def _slabs(self, cells: Cells, columns: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Standardised rows. Sparse ones are filled out a few at a time, and in `columns` alone."""
        if isinstance(cells.numbers, np.ndarray):
            yield slice(None), cells.numbers
            return
        numbers, centres, scales = cells.numbers[:, columns], self.centres[columns], self.scales[columns]
        step = max(1, SLAB_CELLS // max(1, len(columns)))
        for start in range(0, len(cells), step):
            rows = slice(start, start + step)
            yield rows, standardise(numbers[rows].toarray(), centres, scales)

    def transform(self, table: Any, memory: Memory = None, **reading: Any) -> BitMatrix:
        """Encode raw rows, from anything that `build` reads, into a `BitMatrix` in memory."""
        rows = open_table(table, like=self.schema, options=ReadOptions.of(reading), memory=memory)
        words_size = 8 * words_for(self.n_nodes)
        plan = Plan.of(memory).reserve(
            rows.n_rows * words_size + rows.working_bytes,
            f"the bits of {rows.n_rows:,} rows",
            "build a store of them with bitstore.build(table, path, like=store)",
        )
        most = max(1024, min(4096, 2**23 // rows.row_bytes))  # the allocator reuses blocks of this size
        step = plan.block_rows(rows.row_bytes + self.cell_bytes, most, share=0.25)
        words = np.empty((rows.n_rows, words_for(self.n_nodes)), np.uint64)
        with locally():  # the rows are read here and the words are wanted here, so tasks write them in place
            list(map_tasks(_encode_block, rows.blocks(step), self, words, workers=plan.workers, ahead=2))
        return BitMatrix.from_words(words, self.n_nodes, self)

    def to_record(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The layer as JSON and flat arrays."""
        settings = {name: getattr(self, name) for name in ("kind", "n_nodes", "seed", "scale", "identity")}
        arrays = {name: getattr(self, name) for name in ("centres", "scales", *self.array_types)}
        return {**settings, "schema": self.schema.to_json()}, arrays

    @staticmethod
    def from_record(record: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Layer":
        """Rebuild a layer from an untrusted record, or raise ValueError."""
        try:
            kind = Layer.kinds[record["kind"]]
            types = {"centres": "f8", "scales": "f8", **kind.array_types}
            checked = {name: np.asarray(arrays[name]).astype(types[name], casting="equiv") for name in types}
            schema = Schema.from_json(record["schema"])
            layer = kind(schema, record["n_nodes"], record["seed"], record["scale"], **checked)
            n_numeric = sum(column.is_numeric for column in schema.columns)
            sound = (
                all(array.ndim == 1 for array in checked.values())
                and type(layer.n_nodes) is type(layer.seed) is int
                and 1 <= layer.n_nodes <= MAX_NODES
                and 0 <= layer.seed < 2**64
                and len(layer.centres) == len(layer.scales) == n_numeric
                and layer._is_consistent()
                and layer.identity == record["identity"]
            )
        except (KeyError, TypeError) as error:
            raise ValueError(f"the layer's record is malformed: {error!r}") from None
        if not sound:
            raise ValueError("the layer's arrays do not match its record")
        return layer


def _encode_block(block: Block, layer: Layer, words: np.ndarray) -> None:
    layer._fill(layer.prepare(block), range(layer.n_nodes), words[block.start : block.start + len(block)])
