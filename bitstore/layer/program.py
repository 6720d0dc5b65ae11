"""From a description of some nodes to a function that encodes blocks of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bitstore.kernels.bits import find_runs, place_bits
from bitstore.kernels.nodes import NO_COLUMN, TERM, encode_pairs, project_pairs, update_sparse_rows
from bitstore.kernels.simd import read_only
from bitstore.layer.encoders.numbers import Number, standardise, standardised_slabs
from bitstore.layer.features import BitFeature, Encode, Feature
from bitstore.matrix import words_for
from bitstore.schema import MISSING, UNSEEN, Schema
from bitstore.tables import Block

DRAWN = -1


@dataclass(frozen=True)
class NodeTable:
    """Some nodes of a group. The `column` of a term numbers the group's features."""

    terms: np.ndarray
    thresholds: np.ndarray
    indices: np.ndarray
    """Each node's place in its feature's own list, or DRAWN for any other node."""
    keys: np.ndarray

    @classmethod
    def blank(cls, keys: np.ndarray) -> "NodeTable":
        """Nodes that read nothing yet, and so are always 0."""
        terms = np.zeros((len(keys), 2), TERM)
        terms["column"] = NO_COLUMN
        return cls(terms, np.zeros(len(keys), np.float32), np.full(len(keys), DRAWN), keys)

    @property
    def features(self) -> np.ndarray:
        return self.terms["column"]


class Assembly:
    """Puts the bits of several encoders in their places. Any other bit is 0."""

    def __init__(self, n_nodes: int) -> None:
        self.n_words = words_for(n_nodes)
        self.parts: list[tuple[Encode, np.ndarray]] = []

    def add(self, encode: Encode, sources: np.ndarray, targets: np.ndarray) -> None:
        self.parts.append((encode, find_runs(sources, targets)))

    def __call__(self, block: Block, schema: Schema) -> np.ndarray:
        words = np.zeros((len(block), self.n_words), np.uint64)
        for encode, runs in self.parts:
            place_bits(encode(block, schema), runs, words)
        return words


def compile_nodes(features: Sequence[Feature], table: NodeTable) -> Encode:
    owners = table.features[:, 0]
    assembly, on_cells = Assembly(len(owners)), owners != NO_COLUMN
    for owner in _used(owners).tolist():
        if isinstance(feature := features[owner], BitFeature):
            places = np.flatnonzero(owners == owner)
            indices, firsts, sources = np.unique(
                table.indices[places], return_index=True, return_inverse=True
            )
            assembly.add(feature.encoder(indices, table.keys[places[firsts]]), sources, places)
            on_cells[places] = False
    if on_cells.all():
        return CellNodes(features, table.terms, table.thresholds)
    if len(places := np.flatnonzero(on_cells)):
        encode = CellNodes(features, table.terms.take(places, axis=0), table.thresholds[places])
        assembly.add(encode, np.arange(len(places)), places)
    return assembly


def _used(features: np.ndarray) -> np.ndarray:
    """The distinct features among those that terms name."""
    return np.flatnonzero(np.bincount(features.ravel() - NO_COLUMN)[1:])


class CellNodes:
    """Nodes on one or two cells. The kernel gets the plain numbers, then the derived ones, then the codes."""

    def __init__(self, features: Sequence[Any], terms: np.ndarray, thresholds: np.ndarray) -> None:
        used = _used(terms["column"])
        stages = np.array(
            [f.is_derived if isinstance(f, Number) else 2 for f in (features[i] for i in used.tolist())]
        )
        used, self.terms, self.thresholds = used[np.argsort(stages, kind="stable")], terms, thresholds
        places = np.full(used.max() + 2, NO_COLUMN)  # the last entry serves NO_COLUMN
        places[used] = np.arange(len(used))
        terms["column"] = places[terms["column"]]

        chosen = [features[index] for index in used.tolist()]
        n_plain, self.n_numbers = np.count_nonzero(stages == 0), int(np.count_nonzero(stages < 2))
        self.plain, self.derived = chosen[:n_plain], chosen[n_plain : self.n_numbers]
        self.levels = chosen[self.n_numbers :]
        self.origins = np.array([feature.origin for feature in chosen[: self.n_numbers]], float)
        self.scales = np.array([feature.scale for feature in chosen[: self.n_numbers]], float)
        self.n_levels = np.array([len(feature.column.levels) for feature in self.levels], np.int32)
        self._last: tuple[Any, ...] = (None,)

    def _slots(self, schema: Schema) -> tuple[np.ndarray | None, np.ndarray]:
        """Where blocks of this schema hold the plain numbers (None if they hold just those) and the codes."""
        if (last := self._last)[0] is not schema:
            numbers = [schema.number_index[feature.column.name] for feature in self.plain]
            # A column that was empty has no levels, and may since have become one without codes.
            columns, places = (feature.column for feature in self.levels), schema.code_index
            codes = [places.get(c.name, -1) if c.is_empty else places[c.name] for c in columns]
            slots = None if numbers == [*range(len(schema.number_index))] else np.array(numbers, np.intp)
            last = self._last = schema, slots, np.array(codes, np.intp)
        return last[1:]

    def _other_cells(self, block: Block, schema: Schema, slots: np.ndarray) -> list[np.ndarray]:
        cells = []
        if self.derived:
            values, n_plain = np.array([f.values(block, schema) for f in self.derived]).T, len(self.plain)
            cells.append(standardise(values, self.origins[n_plain:], self.scales[n_plain:]).view(np.uint32))
        if self.levels:
            codes = block.codes
            if slots.min() < 0:
                codes = np.column_stack([codes, np.full(len(block), MISSING, np.int32)])
            codes = codes[:, slots]
            # Levels that the table gained after these nodes were fitted stay unseen to them.
            cells.append(np.where(codes < self.n_levels, codes, np.int32(UNSEEN)).view(np.uint32))
        return cells

    def __call__(self, block: Block, schema: Schema) -> np.ndarray:
        (slots, code_slots), numbers = self._slots(schema), block.numbers
        if not isinstance(numbers, np.ndarray):
            numbers, slots = numbers if slots is None else numbers[:, slots], None
            if not self.derived and not self.levels and self._is_sparse(numbers):
                return self._encode_sparse(numbers)
        return self._encode(numbers, slots, self._other_cells(block, schema, code_slots))

    def project(self, block: Block, schema: Schema) -> np.ndarray:
        """The (nodes, 2, rows) terms, if every node has two."""
        slots, code_slots = self._slots(schema)
        slabs = self._cells(block.numbers, slots, self._other_cells(block, schema, code_slots))
        return project_pairs(np.concatenate([cells for _, cells in slabs]), self.n_numbers, self.terms)

    def _cells(
        self, numbers: Any, slots: np.ndarray | None, others: list[np.ndarray]
    ) -> Iterator[tuple[slice, np.ndarray]]:
        origins, scales = self.origins[: len(self.plain)], self.scales[: len(self.plain)]
        for rows, slab in standardised_slabs(numbers, slots, origins, scales):
            cells = slab.view(np.uint32)
            if others:
                cells = np.concatenate([cells, *(other[rows] for other in others)], axis=1)
            yield rows, cells

    def _encode(self, numbers: Any, slots: np.ndarray | None, others: list[np.ndarray]) -> np.ndarray:
        words = np.empty((numbers.shape[0], words_for(len(self.thresholds))), np.uint64)
        for rows, cells in self._cells(numbers, slots, others):
            halves = words[rows].view(np.uint32)
            encode_pairs(read_only(cells, np.uint32), self.n_numbers, self.terms, self.thresholds, halves)
        return words

    @cached_property
    def _readers(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that read each column, as offsets and one list."""
        columns = self.terms["column"].ravel()
        order = np.argsort(columns, kind="stable")
        return np.searchsorted(columns[order], np.arange(self.n_numbers + 1)), order // 2

    def _is_sparse(self, numbers: Any) -> bool:
        """Whether it is quicker to visit the nodes of the stored cells than to fill the rows out."""
        n_visits = np.diff(self._readers[0])[numbers.indices].sum()
        return bool(n_visits < numbers.shape[0] * (self.n_numbers + len(self.thresholds) / 32))

    def _encode_sparse(self, numbers: Any) -> np.ndarray:
        zeros, columns = np.zeros((1, self.n_numbers)), numbers.indices.astype(np.int64)
        words = np.repeat(self._encode(zeros, None, []), numbers.shape[0], axis=0)
        cells = standardise(numbers.data, self.origins[columns], self.scales[columns])
        rows, zero_cells = (
            (numbers.indptr.astype(np.int64), columns, cells),
            standardise(zeros[0], self.origins, self.scales),
        )
        update_sparse_rows(rows, zero_cells, self._readers, self.terms, self.thresholds, words)
        return words
