"""A linear model on a row's raw cells. Unlike trees on bits, it follows a number past the training range."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.io.arrays import ascends, collect_each, row_blocks
from bitstore.layer import Layer
from bitstore.layer.encoders.text import Items, Split, Words, hash_terms
from bitstore.layer.survey import SAMPLE_CHARACTERS
from bitstore.matrix import BitMatrix, spans
from bitstore.model.fields import Array, Plain, require
from bitstore.runtime import Plan
from bitstore.schema import MISSING, UNSEEN, Schema
from bitstore.tables import Block

VALUE, LOG, SINE, COSINE, EMPTY = range(5)
"""The forms of a number x with a constant c: x, log(x + c), a wave of period c, or 1 if x is missing."""
_SLAB_CELLS, _SLAB_TEXTS = 2**18, 512


def read_cells(X: BitMatrix, schema: Schema, plan: Plan) -> Iterator[tuple[slice | np.ndarray, Block]]:
    """Blocks of the raw cells behind the bits, after their places in X. Nothing if they are not at hand."""
    if X.origin is None or not len(X):
        return
    if isinstance(X.rows, range):
        for block in X.origin.blocks(schema, X.rows, plan):
            yield slice(block.start, block.start + len(block)), block
        return
    order = np.argsort(X.rows, kind="stable")
    rows, repeats = np.unique(X.rows[order], return_inverse=True)
    for block in X.origin.blocks(schema, rows, plan):
        span = slice(*repeats.searchsorted([block.start, block.start + len(block)]))
        is_plain = span.stop - span.start == len(block)
        yield order[span], block if is_plain else block.take(repeats[span] - block.start)


def map_cells(
    function: Callable[[np.ndarray, Block], Sequence[np.ndarray]], X: BitMatrix, schema: Schema, plan: Plan
) -> list[np.ndarray] | None:
    """The arrays that `function(places in X, cells)` gives, in the order of X. None if cells are lacking."""

    def results() -> Iterator[list[np.ndarray]]:
        for rows in row_blocks(len(X)) if ascends(X.rows) else [slice(0, len(X))]:
            arrays: list[np.ndarray] = []
            n_left = size = rows.stop - rows.start
            for places, block in read_cells(X[rows], schema, plan):
                parts, n_left = function(rows.start + np.r_[places], block), n_left - len(block)
                arrays = arrays or [np.empty((size, *part.shape[1:]), part.dtype) for part in parts]
                for array, part in zip(arrays, parts, strict=True):
                    array[places] = part
            if n_left:
                return
            yield arrays

    arrays = collect_each(results())
    return arrays if arrays and len(arrays[0]) == len(X) else None


def read_numbers(X: BitMatrix, schema: Schema, name: str, plan: Plan) -> np.ndarray | None:
    """A stored column of the cells behind the bits, if they are at hand."""
    schema = replace(schema.select(()), columns=(schema.column(name),))
    found = map_cells(lambda _, block: [numbers_of(block, schema, [name])[:, 0]], X, schema, plan)
    return found[0] if found else None


def numbers_of(block: Block, schema: Schema, names: list[str]) -> np.ndarray:
    """The float64 (rows, names) numbers, or seconds of a date, as a new array."""
    numbers = block.numbers[:, [schema.number_index[name] for name in names]]
    return numbers if isinstance(numbers, np.ndarray) else numbers.toarray()


@dataclass(eq=False)
class NumberTerms(Plain):
    """Term j is the form `forms[j]` of the column `columns[j]`, clipped to `low[j]` and `high[j]`.

    A missing cell is replaced by that of `fills[j]`, which is often the same column. The clipped value less
    `centres[j]` is multiplied by `weights[j]`, and one that is still missing adds nothing.
    """

    columns: list[str]
    fills: list[str]
    forms: Annotated[np.ndarray, Array("u1", "terms")]
    constants: Annotated[np.ndarray, Array("f8", "terms")]
    low: Annotated[np.ndarray, Array("f8", "terms")]
    high: Annotated[np.ndarray, Array("f8", "terms")]
    centres: Annotated[np.ndarray, Array("f8", "terms")]
    weights: Annotated[np.ndarray, Array("f8", "terms", "outputs")]

    def unclipped(self, block: Block, schema: Schema) -> np.ndarray:
        values = numbers_of(block, schema, self.columns)
        if self.fills != self.columns:
            values = np.where(np.isnan(values), numbers_of(block, schema, self.fills), values)
        for form in set(self.forms.tolist()) - {VALUE}:
            x, constants = values[:, self.forms == form], self.constants[self.forms == form]
            if form == LOG:
                x = np.log(np.maximum(x / 2 + constants / 2, 1e-300)) + np.log(2)  # halves cannot overflow
            elif form == EMPTY:
                x = np.isnan(x)
            else:
                x = (np.sin if form == SINE else np.cos)(2 * np.pi * (x % constants / constants))
            values[:, self.forms == form] = x
        return values

    def centred(self, values: np.ndarray) -> np.ndarray:
        values = np.subtract(np.minimum(np.maximum(values, self.low), self.high), self.centres, order="C")
        values[np.isnan(values)] = 0
        return values

    def scores(self, block: Block, schema: Schema) -> np.ndarray:
        # A matrix product would round a row's sum differently beside other rows.
        values = self.centred(self.unclipped(block, schema))
        return np.vecdot(values[:, None], np.ascontiguousarray(self.weights.T))

    def check_state(self) -> None:
        fault, is_wave = "its linear part is malformed", np.isin(self.forms, (SINE, COSINE))
        require(len(self.columns) == len(self.fills) == len(self.forms), fault)
        require((self.forms <= EMPTY).all() and (self.constants[is_wave] > 0).all(), fault)
        require((self.low <= self.high).all(), fault)


@dataclass(eq=False)
class LevelWeights(Plain):
    """A row of `weights` for each code of a column, then one for any other level, and one for an empty cell.

    For a column of whole numbers, the levels are the ascending `values`.
    """

    column: str
    values: Annotated[np.ndarray | None, Array("f8", "values")]
    weights: Annotated[np.ndarray, Array("f4", "levels", "outputs")]

    def codes(self, block: Block, schema: Schema) -> np.ndarray:
        if self.values is None:
            codes = block.codes[:, schema.code_index[self.column]]
            return np.where(codes < len(self.weights) - 2, codes, UNSEEN)
        cells = numbers_of(block, schema, [self.column])[:, 0]
        codes = self.values.searchsorted(cells).clip(max=len(self.values) - 1)
        return np.where(self.values[codes] == cells, codes, np.where(np.isnan(cells), MISSING, UNSEEN))

    def scores(self, block: Block, schema: Schema) -> np.ndarray:
        return self.weights[self.codes(block, schema)]

    def check_state(self) -> None:
        n_levels = len(self.weights) - 2
        require(n_levels > 0 and (self.values is None or len(self.values) == n_levels), "it lacks levels")


def split_cells(cells: pa.Array) -> Split:
    """The items of sets, or the words and pairs of words in the first 1,000 characters of texts."""
    if pa.types.is_list(cells.type):
        return Items.split(cells)
    return Words.split(pc.utf8_slice_codeunits(cells, 0, SAMPLE_CHARACTERS))


@dataclass(eq=False)
class WordWeights(Plain):
    """The weights of the distinct `terms` in a cell, summed and divided by the root of their number."""

    column: str
    terms: list[str]
    weights: Annotated[np.ndarray, Array("f4", "terms", "outputs")]

    def entries(self, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows, terms and values of a sparse matrix, in that order."""
        split = split_cells(block.arrays[self.column])
        terms = _vocabulary(self).get_indexer(split.hashes)
        rows = np.arange(len(block)).repeat(np.diff(split.ends, prepend=0))
        pairs = np.sort((rows * len(self.terms) + terms)[terms >= 0])
        rows, terms = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(self.terms))
        return rows, terms, np.bincount(rows)[rows] ** -0.5

    def scores(self, block: Block, schema: Schema) -> np.ndarray:
        rows, terms, values = self.entries(block)
        return np.column_stack([np.bincount(rows, own[terms] * values, len(block)) for own in self.weights.T])

    def check_state(self) -> None:
        fits = len(self.terms) == len(self.weights) > 0 and _vocabulary(self).is_unique
        require(fits, "its words are malformed")


@lru_cache(maxsize=16)
def _vocabulary(words: WordWeights) -> pd.Index:
    index = pd.Index(hash_terms(words.terms))
    index.is_unique  # noqa: B018 (pandas builds its hash table on first use, which is not safe on threads)
    return index


@dataclass(eq=False)
class LinearPart(Plain):
    """Raw scores of `bias` plus those of the numbers, the levels and the words."""

    bias: Annotated[np.ndarray, Array("f8", "outputs")]
    numbers: NumberTerms
    levels: list[LevelWeights]
    words: list[WordWeights]

    @property
    def columns(self) -> set[str]:
        others = [own.column for own in self.levels] + [own.column for own in self.words]
        return {*self.numbers.columns, *self.numbers.fills, *others}

    @property
    def parts(self) -> list[NumberTerms | LevelWeights | WordWeights]:
        return [self.numbers, *self.levels, *self.words]

    @property
    def nbytes(self) -> int:
        return sum(p.weights.nbytes for p in self.parts) + sum(80 * len(own.terms) for own in self.words)

    def mapped(self, matrix: np.ndarray) -> "LinearPart":
        """The model whose scores are these times an (outputs, new outputs) matrix."""
        single = matrix.astype(np.float32)
        return LinearPart(
            self.bias @ matrix,
            replace(self.numbers, weights=self.numbers.weights @ matrix),
            [replace(own, weights=own.weights @ single) for own in self.levels],
            [replace(own, weights=own.weights @ single) for own in self.words],
        )

    def scores(self, block: Block, schema: Schema) -> np.ndarray:
        """The float64 (rows, outputs) scores. A row's are the same in any block."""
        scores = self.bias[None].repeat(len(block), axis=0)
        step = _SLAB_TEXTS if self.words else _SLAB_CELLS // (len(self.numbers.forms) + len(self.bias))
        for rows in spans(len(block), step):
            slab, sums = block if len(block) <= step else block.rows(rows.start, rows.stop), scores[rows]
            for part in self.parts:
                sums += part.scores(slab, schema)
        return scores

    def scores_behind(self, X: BitMatrix, plan: Plan) -> np.ndarray | None:
        """The float32 scores of the cells behind these bits, read as their layer's schema says, or None."""
        if X.layer is None:
            return None
        purpose, schema = f"the results for {len(X):,} rows", _schema_for(self, X.layer)
        plan = plan.reserve(len(X) * (4 * len(self.bias) + 24) + 64 * _SLAB_CELLS, purpose)
        scores, n_read = np.empty((len(X), len(self.bias)), np.float32), 0
        for places, block in read_cells(X, schema, plan):
            scores[places], n_read = self.scores(block, schema).clip(-1e9, 1e9), n_read + len(block)
        return scores if n_read == len(X) else None

    def check_schema(self, schema: Schema) -> None:
        """Refuse a loaded part that reads columns that the model's layer lacks, or in another way."""
        numbers = {*self.numbers.columns, *self.numbers.fills}
        numbers |= {own.column for own in self.levels if own.values is not None}
        codes = {own.column for own in self.levels if own.values is None}
        texts = {column.name for column in schema.columns if column.has_text or column.kind == "set"}
        fits = numbers <= schema.number_index.keys() and codes <= schema.code_index.keys()
        require(fits and {own.column for own in self.words} <= texts, "its layer lacks a column")

    def check_state(self) -> None:
        fits = all(part.weights.shape[1] == len(self.bias) > 0 for part in self.parts)
        require(fits, "its linear part is malformed")


@lru_cache(maxsize=8)
def _schema_for(part: LinearPart, layer: Layer) -> Schema:
    return layer.schema.select(part.columns)
