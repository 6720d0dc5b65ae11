"""Texts and sets: a node for each frequent term, and a few for the length."""

import unicodedata
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bitstore.kernels.draws import draws
from bitstore.kernels.simd import read_only
from bitstore.kernels.terms import (
    FRAGMENTS,
    WHOLE,
    WORDS,
    character_classes,
    index_terms,
    mark_terms,
    split_terms,
)
from bitstore.layer.encoders.numbers import Number
from bitstore.layer.features import NOVEL_SHARE, BitFeature, Budget, Encode, Fitted, spell_name
from bitstore.layer.survey import Survey
from bitstore.matrix import words_for
from bitstore.schema import Column, Schema
from bitstore.tables import Block

# Texts are split about this many bytes at a time.
SLAB_BYTES = 2**17
# A longer text is split in pieces, which overlap so that no pair of words is parted.
PIECE_CHARACTERS, OVERLAP = 2**20, 2**14
# A vocabulary is counted on about this many bytes of the sampled rows at most.
COUNTED_BYTES = 2**21
# A term needs this many of the sampled rows for a node.
LEAST_ROWS = 3
# A vocabulary lists this many times the terms of the default width, for wider layers.
SPARE = 2

_classes = cache(character_classes)


class Split(NamedTuple):
    """Term i is `points[spans[i, 0]:spans[i, 1]]`, and the terms of row r end at `ends[r]`."""

    points: np.ndarray
    spans: np.ndarray
    hashes: np.ndarray
    ends: np.ndarray

    def text(self, term: int) -> str:
        return self.points[slice(*self.spans[term])].astype("<u4").tobytes().decode("utf-32-le")


def _offsets(cells: pa.Array) -> np.ndarray:
    """Where each of Arrow's strings or lists starts, and where the last one ends."""
    size = np.int64 if pa.types.is_large_string(cells.type) else np.int32
    return np.frombuffer(cells.buffers()[1], size)[cells.offset : cells.offset + len(cells) + 1]


def _buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and offsets of an array of strings without nulls."""
    data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    return read_only(data, np.uint8), read_only(_offsets(texts) if len(texts) else np.zeros(1), np.int64)


def split_texts(texts: pa.Array, mode: int, fold: bool = True) -> Split:
    """The terms of each text, in compatibility form and without case."""
    data, offsets = _buffers(texts := texts.fill_null("") if texts.null_count else texts)
    if fold and data[offsets[0] : offsets[-1]].max(initial=0) > 127:
        foreign = pc.invert(pc.string_is_ascii(texts))
        folded = [
            unicodedata.normalize("NFKC", text).casefold() for text in texts.filter(foreign).to_pylist()
        ]
        data, offsets = _buffers(pc.replace_with_mask(texts, foreign, pa.array(folded, texts.type)))
    return Split(*split_terms(data, offsets, mode, _classes()))


def _slab_edges(cells: pa.Array) -> list[int]:
    """Rows that part texts, or lists of them, into runs of about SLAB_BYTES."""
    if (size := cells.nbytes) <= SLAB_BYTES:
        return [0, len(cells)]
    offsets = _offsets(cells)
    marks = np.linspace(offsets[0], offsets[-1], size // SLAB_BYTES + 2)[1:-1]
    return np.unique([0, *np.searchsorted(offsets, marks), len(cells)]).tolist()


def _in_pieces(slab: pa.Array) -> Iterator[tuple[slice, pa.Array]]:
    """Rows of a slab and their cells. Its last text, which may have any length, is cut at spaces."""
    if pa.types.is_list(slab.type) or len(slab) == 0 or np.diff(_offsets(slab)[-2:])[0] <= PIECE_CHARACTERS:
        yield slice(None), slab
        return
    yield slice(-1), slab[:-1]
    text, start = slab[-1].as_py() or "", 0
    while start >= 0:
        cut = text.find(" ", start + PIECE_CHARACTERS)
        end = text.find(" ", cut + OVERLAP) if cut >= 0 else -1
        yield slice(-1, None), pa.array([text[start : end if end >= 0 else None]], slab.type)
        start = cut


def hash_terms(terms: list[str]) -> np.ndarray:
    return split_texts(pa.array(terms, pa.string()), WHOLE, fold=False).hashes


@dataclass(frozen=True, eq=False)
class Terms(BitFeature):
    """Node i is 1 where the row holds `terms[i]`."""

    array_types: ClassVar[dict[str, str]] = {"shares": "f4"}

    terms: list[str]
    shares: np.ndarray
    """The share of the training rows that held each term."""

    @staticmethod
    @abstractmethod
    def split(cells: pa.Array) -> Split:
        """The terms of each cell."""

    @property
    def n_nodes(self) -> int:
        return len(self.terms)

    def rule(self, index: int, key: np.uint64) -> str:
        return f"{self.terms[index]!r} in {spell_name(self.column.name)}"

    def is_consistent(self) -> bool:
        are_texts = all(type(term) is str and term for term in self.terms)
        return are_texts and len({*self.terms}) == len(self.terms) == len(self.shares)

    def draw(self, generator: np.random.Generator) -> list[str]:
        """The terms of a made-up row, each as likely as it was in training."""
        drawn = np.flatnonzero(generator.random(len(self.shares)) < self.shares)
        return [self.terms[at] for at in generator.permutation(drawn)]

    def encoder(self, indices: np.ndarray, keys: np.ndarray) -> Encode:
        vocabulary = hash_terms([self.terms[index] for index in indices.tolist()])
        return partial(self._encode, vocabulary, index_terms(vocabulary))

    def _encode(self, vocabulary: np.ndarray, slots: np.ndarray, block: Block, schema: Schema) -> np.ndarray:
        cells, places = block.arrays[self.column.name], None
        if self.column.has_codes and len(cells) > 1:  # The levels of a category repeat.
            encoded = cells.dictionary_encode(null_encoding="encode")
            cells, places = encoded.dictionary, encoded.indices.to_numpy()
        words = np.zeros((len(cells), words_for(len(vocabulary))), np.uint64)
        for start, stop in pairwise(_slab_edges(cells)):
            for rows, slab in _in_pieces(cells[start:stop]):
                split = self.split(slab)
                mark_terms(split.hashes, split.ends, vocabulary, slots, words[start:stop][rows])
        return words if places is None else words.take(places, axis=0)

    @classmethod
    def fit(
        cls, column: Column, cells: pa.Array, count: int, budget: Budget, codes: Any = None
    ) -> Iterator[Fitted]:
        """Fit `count` nodes to a sample of cells. With their `codes`, a term must occur in several levels."""
        known = budget.known_as(cls.kind)
        if budget.known and not known:
            return
        rows = np.arange(0, len(cells), max(1, -(-cls.size_of(cells) // COUNTED_BYTES)))
        split = cls.split(cells.take(rows))
        firsts, counts = frequent_terms(split, None if codes is None else codes[rows])
        shares = counts / len(rows)
        if known:
            old = hash_terms([term for feature in known for term in feature.terms])
            is_new = ~np.isin(split.hashes[firsts], old, kind="sort") & (
                counts >= max(20, NOVEL_SHARE * len(rows))
            )
            firsts, shares = firsts[is_new], shares[is_new]
        # Long texts would outweigh the other columns, so they lose their commonest terms.
        distances = np.cumsum(2 * shares * (1 - shares))
        ahead = distances[np.minimum(np.arange(len(firsts)) + count, len(firsts) - 1)] - distances
        skipped = int(np.argmax(ahead <= budget.distance)) if len(firsts) else 0
        if terms := [split.text(first) for first in firsts[skipped:][: SPARE * count]]:
            feature = cls(column, terms, shares[skipped:][: len(terms)].astype(np.float32))
            yield Fitted(feature, np.arange(min(count, len(terms))), continues=True)

    @staticmethod
    def size_of(cells: pa.Array) -> int:
        """The bytes of text in the cells, however Arrow holds them."""
        return pc.sum(pc.binary_length(cells)).as_py() or 0


def least_rows(n_rows: int) -> int:
    """How many of these rows must have a term for it to get a node."""
    return min(LEAST_ROWS, 1 + n_rows // 50)


def frequent_terms(split: Split, codes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The first occurrence of each useful term and its number of rows, the most frequent first."""
    n_rows = len(split.ends)
    if not len(split.hashes):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    # Arrow numbers the terms by hashing, in order of appearance.
    terms = pa.array(split.hashes).dictionary_encode().indices.to_numpy().astype(np.int64)
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(terms), prepend=-1))
    pairs = np.sort(terms * n_rows + np.repeat(np.arange(n_rows), np.diff(split.ends, prepend=0)))
    terms, rows = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], n_rows)
    starts = np.flatnonzero(np.diff(terms, prepend=-1))
    counts = np.diff(starts, append=len(terms))
    useful = (counts >= least_rows(n_rows)) & (counts < n_rows)
    if codes is not None:
        useful &= np.minimum.reduceat(codes[rows], starts) < np.maximum.reduceat(codes[rows], starts)
    chosen = np.flatnonzero(useful)
    if codes is not None:
        # Of the terms that occur in the very same rows, as the parts of a name do, one is enough.
        signatures = np.add.reduceat(draws(0, rows), starts)[chosen]
        chosen = chosen[np.sort(np.unique(signatures, return_index=True)[1])]
    chosen = chosen[np.argsort(-counts[chosen], kind="stable")]
    return firsts[chosen], counts[chosen]


# Free text and dirty strings: their frequent words, their length and, if short, fragments of words.

# Up to this mean length, a text has too few whole words, so fragments of them get nodes too.
SHORT_TEXT = 40
MOST_FRAGMENTS = 1024
LENGTH_CUTS = 16


class Words(Terms):
    kind: ClassVar[str] = "words"

    @staticmethod
    def split(cells: pa.Array) -> Split:
        return split_texts(cells, WORDS)

    def is_consistent(self) -> bool:
        return self.column.has_text and super().is_consistent()


class Fragments(Words):
    """The runs of three characters in each word with a space on both sides, and each word's initial."""

    kind: ClassVar[str] = "fragments"

    @staticmethod
    def split(cells: pa.Array) -> Split:
        return split_texts(cells, FRAGMENTS)

    def rule(self, index: int, key: np.uint64) -> str:
        return f"{self.terms[index]!r} in {self.name}"


class Length(Number):
    """The number of characters of a text, or of items in a set; 0 for an empty cell."""

    kind: ClassVar[str] = "length"
    is_derived: ClassVar[bool] = True
    may_be_empty: ClassVar[bool] = False

    @staticmethod
    def of(cells: pa.Array) -> np.ndarray:
        lengths = pc.list_value_length(cells) if pa.types.is_list(cells.type) else pc.utf8_length(cells)
        return np.nan_to_num(lengths.to_numpy(zero_copy_only=False).astype(float))

    def values(self, block: Block, schema: Schema) -> np.ndarray:
        return self.of(block.arrays[self.column.name])

    def is_consistent(self) -> bool:
        return (self.column.has_text or self.column.kind == "set") and super().is_consistent()


def fit_length(column: Column, cells: pa.Array, budget: Budget) -> Iterator[Fitted]:
    """A few cuts and no pairs, so that the length counts for less than the words."""
    if not budget.known:
        own = replace(budget, nodes=min(budget.nodes, LENGTH_CUTS), fill=0)
        yield from (replace(fitted, weight=0.0) for fitted in Length.fit(column, Length.of(cells), own))


def fit_text(column: Column, survey: Survey, budget: Budget) -> Iterator[Fitted]:
    if not column.has_text:
        return
    cells, count = survey.rows.arrays[column.name], budget.level_terms if column.has_codes else budget.terms
    codes = survey.rows.codes[:, survey.schema.code_index[column.name]] if column.has_codes else None
    if Length.of(cells).sum() <= SHORT_TEXT * (len(cells) - cells.null_count):
        budget = replace(budget, distance=budget.distance / 2)
        rows = np.arange(len(cells)) if codes is None else codes
        yield from Fragments.fit(column, cells, min(count, MOST_FRAGMENTS), budget, rows)
    yield from Words.fit(column, cells, count, budget, codes)
    yield from fit_length(column, cells, budget)


# Lists of words, as sets: a node for each frequent item, and the length of the list.


class Items(Terms):
    kind: ClassVar[str] = "items"

    @staticmethod
    def split(cells: pa.Array) -> Split:
        items = split_texts(cells.flatten(), WHOLE)
        last_items = np.cumsum(pc.list_value_length(cells).fill_null(0).to_numpy())
        return items._replace(ends=np.append(0, items.ends)[last_items])

    @staticmethod
    def size_of(cells: pa.Array) -> int:
        return Terms.size_of(cells.flatten())

    def is_consistent(self) -> bool:
        return self.column.kind == "set" and super().is_consistent()


def fit_items(column: Column, survey: Survey, budget: Budget) -> Iterator[Fitted]:
    if column.kind == "set":
        cells = survey.rows.arrays[column.name]
        yield from Items.fit(column, cells, budget.terms, budget)
        yield from fit_length(column, cells, budget)
